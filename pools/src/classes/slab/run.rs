//! Runs, and the table that finds a block's run. Both are kept outside the memory that they describe.

use std::collections::HashMap;

use crate::error::ensure;

pub(super) const RUN_SIZE: usize = 32 << 10;
pub(super) const ALIGN: usize = 16;
const NO_RUN: u32 = u32::MAX;
/// The first cells are kept in an array: this many, and so many more for each run's worth of memory
/// that the pool holds. A small pool in a large arena would otherwise pay for all of the arena.
const LEAST_DENSE_CELLS: usize = 256;
const DENSE_CELLS_PER_RUN: usize = 32;

/// `RUN_SIZE` bytes, cut into blocks of one size.
pub(super) struct Run {
    pub position: usize,
    /// Where its bitmap, with a bit for each free block, starts among all the runs' bitmaps.
    bitmap: u32,
    /// A bit for each word of the bitmap that is not zero.
    pub words: u32,
    /// `2^32 / size`, rounded up. Multiplying by it and shifting divides any offset in a run by the
    /// size.
    reciprocal: u32,
    /// Its neighbours, while it is in a queue.
    before: u32,
    after: u32,
    /// The blocks that are live or claimed.
    pub taken: u16,
    pub class: u8,
    /// Whether its class is allocating from it.
    pub is_current: bool,
}

impl Run {
    /// An empty run that has no memory yet. `None` if the index of its bitmap would overflow.
    pub(super) fn new(class: usize, size: usize, bitmaps: &mut Vec<u64>) -> Option<Run> {
        let blocks = RUN_SIZE / size;
        let words = blocks.div_ceil(64);
        let bitmap = u32::try_from(bitmaps.len())
            .ok()
            .filter(|&start| start != NO_RUN)?;
        bitmaps.resize(bitmaps.len() + words - 1, u64::MAX);
        bitmaps.push(u64::MAX >> (words * 64 - blocks));
        Some(Run {
            position: 0,
            bitmap,
            words: u32::MAX >> (32 - words),
            reciprocal: (1u64 << 32).div_ceil(size as u64) as u32,
            before: NO_RUN,
            after: NO_RUN,
            taken: 0,
            class: class as u8,
            is_current: false,
        })
    }

    /// Takes the lowest word that has free blocks: the number of its first block, and its bits.
    #[inline]
    pub(super) fn claim(&mut self, bitmaps: &mut [u64]) -> (usize, u64) {
        let word = self.words.trailing_zeros() as usize;
        self.words &= self.words - 1;
        let bits = std::mem::take(&mut bitmaps[self.bitmap as usize + word]);
        self.taken += bits.count_ones() as u16;
        (word * 64, bits)
    }

    #[inline]
    pub(super) fn release(&mut self, position: usize, bitmaps: &mut [u64]) {
        let offset = (position - self.position) as u64;
        let block = ((offset * u64::from(self.reciprocal)) >> 32) as usize;
        bitmaps[self.bitmap as usize + block / 64] |= 1 << (block % 64);
        self.words |= 1 << (block / 64 % 32);
        self.taken -= 1;
    }

    pub(super) fn check(&self, size: usize, bitmaps: &[u64]) -> Result<(), String> {
        let (at, taken, blocks) = (self.position, self.taken as usize, RUN_SIZE / size);
        let bitmap = &bitmaps[self.bitmap as usize..][..blocks.div_ceil(64)];
        let free: usize = bitmap.iter().map(|word| word.count_ones() as usize).sum();
        ensure!(
            free + taken == blocks,
            "the run at {at:#x} has {free} free and {taken} taken of {blocks}"
        );
        let words = bitmap
            .iter()
            .rev()
            .fold(0, |bits, &word| bits << 1 | u32::from(word != 0));
        ensure!(
            words == self.words,
            "the run at {at:#x} has a wrong summary"
        );
        Ok(())
    }
}

/// A first-in, first-out queue of runs, linked by their `before` and `after` fields.
#[derive(Clone, Copy)]
pub(super) struct Queue {
    first: u32,
    last: u32,
}

impl Queue {
    pub(super) const EMPTY: Queue = Queue {
        first: NO_RUN,
        last: NO_RUN,
    };

    #[inline]
    pub(super) fn push(&mut self, runs: &mut [Run], index: u32) {
        self.link(runs, self.last, index);
        self.link(runs, index, NO_RUN);
    }

    #[inline]
    pub(super) fn pop(&mut self, runs: &mut [Run]) -> Option<u32> {
        let first = Some(self.first).filter(|&first| first != NO_RUN)?;
        self.remove(runs, first);
        Some(first)
    }

    #[inline]
    pub(super) fn remove(&mut self, runs: &mut [Run], index: u32) {
        let Run { before, after, .. } = runs[index as usize];
        self.link(runs, before, after);
    }

    pub(super) fn iter(self, runs: &[Run]) -> impl Iterator<Item = usize> {
        let valid = |index: u32| (index != NO_RUN).then_some(index as usize);
        std::iter::successors(valid(self.first), move |&index| valid(runs[index].after))
    }

    #[inline]
    fn link(&mut self, runs: &mut [Run], before: u32, after: u32) {
        *runs
            .get_mut(before as usize)
            .map_or(&mut self.first, |run| &mut run.after) = after;
        *runs
            .get_mut(after as usize)
            .map_or(&mut self.last, |run| &mut run.before) = before;
    }
}

/// A `RUN_SIZE` stretch of positions. Runs need not be aligned, so two may share it.
#[derive(Clone, Copy)]
struct Cell {
    /// The run that reaches in from below, and the one that starts here.
    runs: [u32; 2],
    /// The offset at which the second starts.
    boundary: u32,
}

const EMPTY: Cell = Cell {
    runs: [0; 2],
    boundary: 0,
};

#[derive(Default)]
pub(super) struct RunTable {
    dense: Vec<Cell>,
    sparse: HashMap<usize, Cell>,
}

impl RunTable {
    /// Adds a run. Any entry that this overwrites belonged to a run that is gone.
    pub(super) fn insert(&mut self, position: usize, run: u32, held_bytes: usize) {
        let (index, offset) = (position / RUN_SIZE, (position % RUN_SIZE) as u32);
        if index < LEAST_DENSE_CELLS + held_bytes / RUN_SIZE * DENSE_CELLS_PER_RUN {
            let sparse = &mut self.sparse;
            let more = self.dense.len()..index + 2;
            self.dense
                .extend(more.map(|cell| sparse.remove(&cell).unwrap_or(EMPTY)));
        }
        let first = self.cell_mut(index);
        (first.runs[1], first.boundary) = (run, offset);
        if offset != 0 {
            let second = self.cell_mut(index + 1);
            (second.runs[0], second.boundary) = (run, second.boundary.max(offset));
        }
    }

    /// The run that holds a live block.
    #[inline]
    pub(super) fn find(&self, position: usize) -> usize {
        let index = position / RUN_SIZE;
        let cell = self
            .dense
            .get(index)
            .unwrap_or_else(|| self.sparse_cell(index));
        cell.runs[usize::from((position % RUN_SIZE) as u32 >= cell.boundary)] as usize
    }

    #[cold]
    fn sparse_cell(&self, index: usize) -> &Cell {
        self.sparse.get(&index).expect("the block is in this pool")
    }

    fn cell_mut(&mut self, index: usize) -> &mut Cell {
        let sparse = &mut self.sparse;
        (self.dense.get_mut(index)).unwrap_or_else(|| sparse.entry(index).or_insert(EMPTY))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_table_grows_with_its_pool_and_not_with_the_arena() {
        let (mut table, far) = (RunTable::default(), 5000 * RUN_SIZE + 4096);
        table.insert(far, 7, RUN_SIZE);
        assert_eq!((table.dense.len(), table.sparse.len()), (0, 2));
        table.insert(far + RUN_SIZE, 8, 1000 * RUN_SIZE);
        assert!(table.sparse.is_empty());
        let found = [0, RUN_SIZE - 1, RUN_SIZE].map(|offset| table.find(far + offset));
        assert_eq!(found, [7, 7, 8]);
    }
}
