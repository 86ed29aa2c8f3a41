//! Follows each block from its allocation to its end. A resize does not end a block.

use crate::steps::{Block, Op};

/// The live blocks, each with whatever its user noted at its birth.
pub(crate) struct Lives<T> {
    /// By slot: the bytes that are left of the block, and the note.
    slots: Vec<Option<(u64, T)>>,
    pub(crate) bytes: u64,
    pub(crate) blocks: u64,
}

impl<T> Default for Lives<T> {
    fn default() -> Lives<T> {
        Lives {
            slots: Vec::new(),
            bytes: 0,
            blocks: 0,
        }
    }
}

impl<T> Lives<T> {
    /// Takes in a step, and returns the note of the block that it ends.
    #[inline]
    pub(crate) fn apply(&mut self, op: &Op, note: impl FnOnce(&Block) -> T) -> Option<T> {
        if let Some(block) = op.born() {
            let slot = block.slot as usize;
            if slot >= self.slots.len() {
                self.slots.resize_with(slot + 1, || None);
            }
            self.slots[slot] = Some((block.size, note(block)));
            self.bytes += block.size;
            self.blocks += 1;
        } else if let Some(block) = op.died() {
            let (size, note) = self.slots[block.slot as usize].take()?;
            self.bytes -= size;
            self.blocks -= 1;
            return Some(note);
        } else if let Op::Realloc { block, .. } | Op::Truncate { block, .. } = op {
            self.resize(block, |_| block.size);
        } else if let Op::FreePart { block, size, .. } = op {
            self.resize(block, |left| left - size);
        }
        None
    }

    pub(crate) fn note_mut(&mut self, block: &Block) -> Option<&mut T> {
        self.slots[block.slot as usize]
            .as_mut()
            .map(|(_, note)| note)
    }

    /// The size and the note of each live block.
    pub(crate) fn iter(&self) -> impl Iterator<Item = &(u64, T)> {
        self.slots.iter().flatten()
    }

    fn resize(&mut self, block: &Block, resized: impl FnOnce(u64) -> u64) {
        if let Some((size, _)) = &mut self.slots[block.slot as usize] {
            self.bytes -= *size;
            *size = resized(*size);
            self.bytes += *size;
        }
    }
}
