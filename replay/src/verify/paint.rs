//! The pattern that fills each live block, so that a change to its contents shows.

use std::ops::Range;
use std::ptr::NonNull;

/// In a block that is not painted whole, the pattern covers `HEAD` bytes at the start, some
/// stripes, and `TAIL` bytes at the end.
const HEAD: usize = 4 << 10;
const TAIL: usize = 256;
const STRIPE: usize = 64;
const STRIPES_PER_DOUBLING: usize = 8;
const PAGE: usize = 4096;

/// Every pattern is this sequence, from some place in it. The length is a prime, so that contents
/// which are moved by a round number of bytes do not match.
const PERIOD: usize = 16_381;
const SCATTER: u64 = 0x9e37_79b9_7f4a_7c15;
static SEQUENCE: [u8; PERIOD] = {
    let (mut bytes, mut state, mut index) = ([0; PERIOD], 1_u64, 0);
    while index < PERIOD {
        state = (state ^ state >> 29).wrapping_mul(SCATTER);
        // No byte is zero, so a calloc that hands old contents back is caught.
        bytes[index] = (state >> 56) as u8 | 1;
        index += 1;
    }
    bytes
};
static ZEROS: [u8; PERIOD] = [0; PERIOD];

/// What one block should hold.
#[derive(Clone, Copy)]
pub(super) struct Paint {
    size: usize,
    /// Where in the sequence it starts.
    shift: u16,
    /// How many stripes it has for each doubling of the offset, unless it is covered whole.
    stripes: Option<u8>,
}

/// Decides which blocks are covered whole, so that huge ones cannot make a replay take hours.
pub(super) struct Allowance {
    bytes: usize,
    /// For blocks that the program used only in part. Painting them takes memory that it did not.
    sparse_bytes: usize,
}

impl Allowance {
    const AT_FIRST: usize = 256 << 20;
    const EARNED_PER_BLOCK: usize = 2 << 10;
    const LARGEST_BLOCK: usize = 64 << 20;
    const FOR_SPARSE: u64 = 16 << 20;

    pub(super) fn new(memory_budget: u64) -> Allowance {
        Allowance {
            bytes: Allowance::AT_FIRST,
            sparse_bytes: Allowance::FOR_SPARSE.min(memory_budget / 16) as usize,
        }
    }

    /// A pattern for a new block. Each `serial` gives another.
    pub(super) fn paint(&mut self, serial: u64, size: usize, is_sparse: bool) -> Paint {
        self.bytes = self.bytes.saturating_add(Allowance::EARNED_PER_BLOCK);
        let (left, stripes) = match is_sparse {
            true => (&mut self.sparse_bytes, 1),
            false => (&mut self.bytes, STRIPES_PER_DOUBLING as u8),
        };
        let cost = size.saturating_sub(HEAD);
        let is_whole = cost <= *left && size <= Allowance::LARGEST_BLOCK;
        *left -= if is_whole { cost } else { 0 };
        Paint {
            stripes: (!is_whole).then_some(stripes),
            ..Paint::whole(serial, size)
        }
    }
}

impl Paint {
    pub(super) fn whole(serial: u64, size: usize) -> Paint {
        let shift = (serial.wrapping_mul(SCATTER) >> 32) as usize % PERIOD;
        Paint {
            size,
            shift: shift as u16,
            stripes: None,
        }
    }

    /// It covers a small block whole, and of a large one little more than the ends.
    pub(super) fn ends(serial: u64, size: usize) -> Paint {
        Paint {
            stripes: (size > HEAD + TAIL).then_some(1),
            ..Paint::whole(serial, size)
        }
    }

    pub(super) fn size(&self) -> usize {
        self.size
    }

    /// The most memory that painting it can make resident.
    pub(super) fn page_bytes(&self) -> u64 {
        let parts = self.covered(0..self.size);
        parts.map(|part| (part.len() + 2 * PAGE) as u64).sum()
    }

    /// Fills the block.
    ///
    /// # Safety
    ///
    /// `block` is a live block of this size, which nothing else uses meanwhile.
    pub(super) unsafe fn apply(&self, block: NonNull<u8>) {
        self.find_in_pieces(0..self.size, |offset, piece| {
            // SAFETY: the piece lies in the block.
            unsafe {
                block
                    .add(offset)
                    .as_ptr()
                    .copy_from(piece.as_ptr(), piece.len())
            };
            None
        });
    }

    /// The first offset in `range` that does not hold the pattern.
    ///
    /// # Safety
    ///
    /// That range of `block` is live.
    pub(super) unsafe fn damage(&self, block: NonNull<u8>, range: Range<usize>) -> Option<usize> {
        // SAFETY: each piece lies in the range.
        self.find_in_pieces(range, |offset, piece| unsafe {
            difference(block, offset, piece)
        })
    }

    /// The first offset below `size` that is not zero, among those that this pattern would cover.
    ///
    /// # Safety
    ///
    /// As for [`Paint::apply`].
    pub(super) unsafe fn first_nonzero(&self, block: NonNull<u8>, size: usize) -> Option<usize> {
        // SAFETY: each piece lies in the block.
        self.find_in_pieces(0..size, |offset, piece| unsafe {
            difference(block, offset, &ZEROS[..piece.len()])
        })
    }

    /// Shows `visit` each piece of the pattern in `range`, with its offset, until it gives a result.
    fn find_in_pieces(
        &self,
        range: Range<usize>,
        mut visit: impl FnMut(usize, &[u8]) -> Option<usize>,
    ) -> Option<usize> {
        let mut in_part = |mut part: Range<usize>| {
            while part.start < part.end {
                let from = (usize::from(self.shift) + part.start) % PERIOD;
                let piece = &SEQUENCE[from..PERIOD.min(from + (part.end - part.start))];
                if let found @ Some(_) = visit(part.start, piece) {
                    return found;
                }
                part.start += piece.len();
            }
            None
        };
        match self.stripes {
            None => in_part(range.start..range.end.min(self.size)),
            Some(_) => self.covered(range).find_map(in_part),
        }
    }

    /// The parts of `range` that hold the pattern.
    fn covered(&self, range: Range<usize>) -> impl Iterator<Item = Range<usize>> {
        let tail = self.stripes.map_or(0, |_| self.size.saturating_sub(TAIL));
        let per_doubling = self.stripes.map_or(1, usize::from);
        let next = move |at: &usize| at.checked_add((1 << at.ilog2()) / per_doubling);
        let stripes = std::iter::successors(Some(HEAD), next).take_while(move |&at| at < tail);
        std::iter::once(0..HEAD.min(tail))
            .chain(stripes.map(|at| at..at + STRIPE))
            .chain(std::iter::once(tail..self.size))
            .map(move |part| part.start.max(range.start)..part.end.min(range.end))
            .filter(|part| !part.is_empty())
    }
}

/// The first offset, from `offset` on, at which a block does not hold these bytes.
///
/// # Safety
///
/// That part of the block is live.
unsafe fn difference(block: NonNull<u8>, offset: usize, expected: &[u8]) -> Option<usize> {
    // SAFETY: the caller's promise.
    let held = unsafe { std::slice::from_raw_parts(block.add(offset).as_ptr(), expected.len()) };
    if held == expected {
        return None;
    }
    // Another thread that was given the same memory may have changed it again.
    let index = held.iter().zip(expected).position(|(a, b)| a != b);
    Some(offset + index.unwrap_or(0))
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Paints a block, changes one byte, and looks for damage in `range`.
    fn found(paint: Paint, changed: usize, range: Range<usize>) -> Option<usize> {
        let mut memory = vec![0_u8; paint.size];
        let block = NonNull::new(memory.as_mut_ptr()).unwrap();
        // SAFETY: the vector is the block, and `changed` is inside it.
        unsafe {
            paint.apply(block);
            assert_eq!(paint.damage(block, 0..paint.size), None);
            block.add(changed).write(0);
            paint.damage(block, range)
        }
    }

    #[test]
    fn a_change_to_any_byte_is_found_by_every_range_that_holds_it() {
        let paint = Paint::whole(7, 29);
        for (changed, start, end) in (0..29 * 29 * 30).map(|n| (n % 29, n / 29 % 29, n / 841)) {
            let expected = (start..end).contains(&changed).then_some(changed);
            assert_eq!(found(paint, changed, start..end), expected);
        }
    }

    #[test]
    fn a_huge_block_is_sampled_at_its_ends_and_between() {
        let size = 1 << 30;
        let paint = Allowance::new(u64::MAX).paint(1, size, false);
        assert!(paint.covered(0..size).map(|part| part.len()).sum::<usize>() < 16 << 10);
        for changed in [0, HEAD - 1, size / 2, size - 1] {
            assert_eq!(found(paint, changed, 0..size), Some(changed));
        }
    }
}
