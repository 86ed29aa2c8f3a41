//! Where each live block lies, now and at one earlier moment.

use std::collections::BTreeMap;
use std::ops::Range;

use crate::steps::pages::{PAGE, Pages};
use crate::steps::{Block, Op, Slot, Step};

/// Where an allocator put a block, and the bytes that it set aside for it.
pub(super) struct Placed {
    pub(super) address: u64,
    pub(super) usable: u64,
}

/// A block, or a part of a span.
#[derive(Clone, Copy, Default)]
pub(super) struct Piece {
    address: u64,
    pub(super) size: u64,
    rounding: u32,
    pub(super) stack: u32,
    /// The event that put it there.
    since: u64,
}

impl Piece {
    #[inline]
    fn new(block: &Block, Placed { address, usable }: Placed, since: u64) -> Piece {
        // Nobody touches the pages past the last byte asked for, so they count as free ones.
        let page_left = address.wrapping_add(block.size.max(1)).wrapping_neg() % PAGE;
        let rounding = usable
            .min(block.size.max(1) + page_left)
            .saturating_sub(block.size) as u32;
        Piece {
            address,
            size: block.size,
            rounding,
            stack: block.stack,
            since,
        }
    }

    #[inline]
    pub(super) fn bytes(&self) -> Range<u64> {
        self.address
            ..self
                .address
                .saturating_add(self.size + u64::from(self.rounding))
    }
}

#[derive(Default)]
pub(super) struct Pieces {
    pub(super) pages: Pages,
    pub(super) live_bytes: u64,
    pub(super) rounding_bytes: u64,
    /// By slot. A vacant slot, and that of a span, has an empty piece.
    blocks: Vec<Piece>,
    /// What is left of the spans, by slot and offset.
    parts: BTreeMap<(Slot, u64), Piece>,
    /// The event whose heap is remembered, and those of its pieces that have gone since.
    remembered: u64,
    departed: Vec<Piece>,
}

impl Pieces {
    pub(super) fn new(slots: usize) -> Pieces {
        Pieces {
            blocks: vec![Piece::default(); slots],
            ..Pieces::default()
        }
    }

    #[inline]
    pub(super) fn apply(&mut self, step: &Step, place: impl FnOnce(&Block) -> Placed) {
        let event = step.at.event;
        match &step.op {
            Op::Alloc { block, .. }
            | Op::Commit { block, .. }
            | Op::Realloc { block, .. }
            | Op::Truncate { block, .. } => {
                self.replace(block.slot, Piece::new(block, place(block), event));
            }
            Op::Free(block) => self.replace(block.slot, Piece::default()),
            Op::Release(block) => {
                self.replace(block.slot, Piece::default());
                while self.take_part(block.slot, u64::MAX).is_some() {}
            }
            Op::Span { block, .. } => {
                self.add_part(block.slot, 0, Piece::new(block, place(block), event));
            }
            Op::FreePart {
                block,
                offset,
                size,
                ..
            } => self.cut(block.slot, *offset, *size, event),
            _ => {}
        }
    }

    /// Remembers the heap as it is after `event`, the latest one. This takes no time.
    #[inline]
    pub(super) fn remember(&mut self, event: u64) {
        self.remembered = event;
        self.departed.clear();
    }

    pub(super) fn remembered(&self) -> impl Iterator<Item = &Piece> + Clone {
        let live = self.blocks.iter().chain(self.parts.values());
        live.filter(|piece| piece.since <= self.remembered)
            .chain(&self.departed)
    }

    #[inline]
    fn replace(&mut self, slot: Slot, piece: Piece) {
        let older = std::mem::replace(&mut self.blocks[slot as usize], piece);
        self.leave(older);
        self.enter(piece);
    }

    fn cut(&mut self, slot: Slot, offset: u64, size: u64, since: u64) {
        let Some((start, part)) = self.take_part(slot, offset) else {
            return;
        };
        for (from, to) in [(start, offset), (offset + size, start + part.size)] {
            if from < to {
                let address = part.address + (from - start);
                self.add_part(
                    slot,
                    from,
                    Piece {
                        address,
                        size: to - from,
                        since,
                        ..part
                    },
                );
            }
        }
    }

    fn add_part(&mut self, slot: Slot, offset: u64, part: Piece) {
        self.parts.insert((slot, offset), part);
        self.enter(part);
    }

    /// Removes the last part that starts at `offset` or before.
    fn take_part(&mut self, slot: Slot, offset: u64) -> Option<(u64, Piece)> {
        let (&key, &part) = self.parts.range((slot, 0)..=(slot, offset)).next_back()?;
        self.parts.remove(&key);
        self.leave(part);
        Some((key.1, part))
    }

    #[inline]
    fn enter(&mut self, piece: Piece) {
        self.live_bytes += piece.size;
        self.rounding_bytes += u64::from(piece.rounding);
        if !piece.bytes().is_empty() {
            self.pages.add(&piece.bytes());
        }
    }

    #[inline]
    fn leave(&mut self, piece: Piece) {
        self.live_bytes -= piece.size;
        self.rounding_bytes -= u64::from(piece.rounding);
        if !piece.bytes().is_empty() {
            self.pages.remove(&piece.bytes());
            if piece.since <= self.remembered {
                self.departed.push(piece);
            }
        }
    }
}
