//! A *probe* finds out which bytes of one large block the program uses.
//!
//! A page that is not resident has not been used. A page that is resident when the block is handed
//! out may be so because of an earlier block, so it is *marked*: filled with a pattern, as a new
//! block's contents are anyone's. A *look* later finds the pages that have become resident or have
//! lost the pattern. No page is made resident or given back, so the program's memory stays as it was.
//!
//! A block is divided into a few hundred *cells*, and only the first resident page of each is marked
//! and read. That page speaks for the other resident pages of its cell.

use core::ops::Range;

use super::sys::{self, Unreadable};
use crate::arch::LARGEST_PAGE;

/// From this size on, the log says which parts of a block were used.
pub(crate) const LARGE_BYTES: u64 = 8 << 10;
/// After this much with no resident page, the rest of a range is taken to have none either. A block
/// of terabytes would otherwise take minutes.
pub(crate) const MAX_EMPTY_BYTES: u64 = 64 << 30;
const CELLS: u64 = 256;
/// It is no address, no text and no likely number.
const PATTERN: u64 = 0xa5c3_96e1_8bd2_f487;

/// Memory is marked and read in *pieces*, each of which is what one page has of a block.
pub(crate) type Piece = [u64; LARGEST_PAGE / 8];

fn page() -> u64 {
    sys::page_size() as u64
}

/// Offsets count from `address`, which is a multiple of 8.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Probe {
    /// It counts the probes of a process and of those that it was forked from. It is never 0 in a live one.
    pub(crate) number: u32,
    pub(crate) address: u64,
    pub(crate) size: u64,
    /// The bytes at its start that the allocator has promised a value for, as `calloc` and `realloc`
    /// do. They are never marked.
    pub(crate) kept: u64,
    /// Where the first page lay that was not resident when the block was handed out.
    pub(crate) fresh_from: u64,
}

/// Some resident bytes.
#[derive(Clone)]
pub(crate) struct Run {
    pub(crate) addresses: Range<u64>,
    /// Whether they are known to have been written. A page that was only read can be resident too.
    pub(crate) is_written: bool,
}

/// A part of a block that a look has found used.
#[derive(Clone, Debug, PartialEq)]
pub(crate) struct Found {
    pub(crate) offsets: Range<u64>,
    /// Whether it only became resident, and is all zeros. It may have come with a huge page.
    pub(crate) is_blank: bool,
}

impl Probe {
    pub(crate) fn from_words(number: u32, [address, size, kept, fresh_from]: [u64; 4]) -> Probe {
        Probe {
            number,
            address,
            size,
            kept,
            fresh_from,
        }
    }

    /// The block's whole words.
    pub(crate) fn addresses(&self) -> Range<u64> {
        self.address..self.address.saturating_add(self.size / 8 * 8)
    }

    /// Where the cell that holds `address` ends.
    fn cell_end(&self, address: u64) -> u64 {
        let (first, end) = (self.address / page(), self.addresses().end);
        let (index, count) = (address / page() - first, end.div_ceil(page()) - first);
        let length = (self.size / page()).div_ceil(CELLS).max(1);
        // The bounds are uneven, so that no stride can keep in step with them.
        let bound =
            |cell: u64| cell * length + (cell.wrapping_mul(0x9e37_79b9_7f4a_7c15) >> 32) % length;
        let mut next = bound(index / length);
        if next <= index {
            next = bound(index / length + 1);
        }
        // Many blocks are used only at one end, so cells get smaller towards both.
        if index < 2 * length {
            next = next.min((index + 1).next_power_of_two());
        }
        if count - index <= 2 * length {
            next = next.min(count - (count - index).next_power_of_two() / 2);
        }
        end.min((first + next).saturating_mul(page()))
    }

    /// Splits `runs` where cells end. The first part in each cell comes with its first piece.
    fn parts(
        &self,
        runs: impl Iterator<Item = Run>,
    ) -> impl Iterator<Item = (Run, Option<Range<u64>>)> {
        let (mut runs, mut cell_end, block) = (runs, 0, self.addresses());
        let mut rest: Option<Run> = None;
        core::iter::from_fn(move || {
            let clip = |run: Run| Run {
                addresses: run.addresses.start.max(block.start)..run.addresses.end.min(block.end),
                ..run
            };
            let mut all = rest.take().into_iter().chain(runs.by_ref().map(clip));
            let run = all.find(|run| !run.addresses.is_empty())?;
            let Range { start, end } = run.addresses;
            let piece = (start >= cell_end).then(|| {
                cell_end = self.cell_end(start);
                start..end.min((start / page() + 1).saturating_mul(page()))
            });
            let middle = end.min(cell_end);
            rest = Some(Run {
                addresses: middle..end,
                ..run
            });
            Some((
                Run {
                    addresses: start..middle,
                    ..run
                },
                piece,
            ))
        })
    }

    /// Marks a block that is being handed out, given its resident parts in order. Returns how many
    /// bytes the marked pages have.
    ///
    /// # Safety
    /// The block must be the caller's, and its bytes from `kept` on must be free to change.
    #[allow(dead_code, reason = "only the preload library marks")]
    pub(crate) unsafe fn mark(&mut self, runs: impl Iterator<Item = Run>) -> u64 {
        let (mut resident_to, mut marked) = (self.address, 0);
        for (part, piece) in self.parts(runs) {
            if part.addresses.start == resident_to {
                resident_to = part.addresses.end;
            }
            let Some(piece) = piece.filter(|piece| piece.start - self.address >= self.kept) else {
                continue;
            };
            let length = (piece.end - piece.start) as usize / 8;
            // SAFETY: these are aligned words of the block.
            let words = unsafe { core::slice::from_raw_parts_mut(piece.start as *mut u64, length) };
            // A block that is new from the kernel is resident only where it shares a page with the
            // allocator's header. Some programs wrongly count on such a block being zero.
            if length == page() as usize / 8 || words.iter().any(|&word| word != 0) {
                words.fill(PATTERN);
                marked += page();
            }
        }
        self.fresh_from = resident_to - self.address;
        marked
    }

    /// Reports the used parts in order, given the block's resident parts and a way to `read` those.
    /// Returns false if it could not tell.
    pub(crate) fn look(
        &self,
        runs: impl Iterator<Item = Run>,
        buffer: &mut Piece,
        mut read: impl FnMut(u64, &mut [u64]) -> Result<(), Unreadable>,
        mut report: impl FnMut(Found),
    ) -> bool {
        // What the piece that speaks for this cell showed.
        let mut of_cell: Option<Found> = None;
        // What has yet to be reported, and the address at which its last page ends.
        let mut open: Option<(Found, u64)> = None;
        for (part, piece) in self.parts(runs) {
            let whole = part.addresses.start - self.address..part.addresses.end - self.address;
            let is_one_piece = piece.as_ref() == Some(&part.addresses);
            if let Some(piece) = piece {
                let words = &mut buffer[..(piece.end - piece.start) as usize / 8];
                of_cell = match read(piece.start, words) {
                    Ok(()) => self.judge(whole.start, words, part.is_written),
                    Err(Unreadable::Process) if self.fresh_from >= page() => return false,
                    // A block that was fresh has no marks, so its resident pages tell enough.
                    Err(Unreadable::Process) if part.is_written => Some(Found {
                        offsets: whole.clone(),
                        is_blank: false,
                    }),
                    Err(_) => None,
                };
            }
            let Some(mut found) = of_cell.clone() else {
                continue;
            };
            if !is_one_piece {
                found.offsets = whole;
            }
            if found.offsets.end == self.size / 8 * 8 {
                found.offsets.end = self.size;
            }
            match open.take() {
                Some((last, end))
                    if (end, last.is_blank) == (part.addresses.start, found.is_blank) =>
                {
                    found.offsets.start = last.offsets.start;
                }
                Some((last, _)) => report(last),
                None => {}
            }
            open = Some((found, part.addresses.end));
        }
        open.into_iter().for_each(|(last, _)| report(last));
        true
    }

    /// The used part of the resident piece at `offset`.
    fn judge(&self, offset: u64, words: &[u64], is_written: bool) -> Option<Found> {
        let (has_pattern, is_kept) = (words.contains(&PATTERN), offset < self.kept);
        let shows_zeros = has_pattern && !is_kept;
        let is_used = |&word: &u64| word != PATTERN && (word != 0 || shows_zeros);
        let at = |index: usize| offset + 8 * index as u64;
        if let Some((first, last)) = words
            .iter()
            .position(is_used)
            .zip(words.iter().rposition(is_used))
        {
            return Some(Found {
                offsets: at(first)..at(last + 1),
                is_blank: false,
            });
        }
        // It is all zeros. Among kept bytes, the allocator may have written those, or the program
        // may only have read them.
        let is_fresh = offset >= self.fresh_from;
        let is_programs = !is_kept || is_fresh && is_written;
        let is_whole = words.len() == page() as usize / 8;
        // Zeros do not show in the pages that the block shares with others, so a run of them that
        // comes up to such a page is taken to go on.
        let start = if offset < page() { 0 } else { offset };
        let end = Some(at(words.len())).filter(|end| end + page() <= self.size);
        (!has_pattern && is_programs && is_whole).then(|| Found {
            offsets: start..end.unwrap_or(self.size),
            is_blank: is_fresh,
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const PAGES: u64 = 4096;

    /// The pages found used in a block that was all resident, once `is_written` have been written.
    fn pages_found(is_written: impl Fn(u64) -> bool) -> u64 {
        let mut memory = vec![7_u64; (PAGES * page() / 8) as usize];
        let address = memory.as_mut_ptr().expose_provenance() as u64;
        let mut probe = Probe::from_words(1, [address, PAGES * page(), 0, 0]);
        let all = Run {
            addresses: probe.addresses(),
            is_written: true,
        };
        // SAFETY: the block is ours.
        let marked = unsafe { probe.mark([all.clone()].into_iter()) };
        assert!(marked < 2 * CELLS * page(), "{marked}");
        for (index, word) in memory.iter_mut().enumerate() {
            if is_written((address + 8 * index as u64) / page() - address / page()) {
                *word = 1;
            }
        }
        let read = |at: u64, words: &mut [u64]| {
            words.copy_from_slice(&memory[(at - address) as usize / 8..][..words.len()]);
            Ok(())
        };
        let mut bytes = 0;
        let count = |found: Found| bytes += found.offsets.end - found.offsets.start;
        assert!(probe.look([all].into_iter(), &mut [0; _], read, count));
        bytes.div_ceil(page())
    }

    #[test]
    fn a_few_hundred_pages_speak_for_a_large_block_however_it_is_used() {
        assert_eq!(pages_found(|_| false), 0);
        assert_eq!(pages_found(|_| true), PAGES);
        assert_eq!(pages_found(|page| page < 2), 2);
        assert!((1..=2).contains(&pages_found(|page| page >= PAGES - 1)));
        assert!(pages_found(|page| page < 1000).abs_diff(1000) <= 32);
        assert!(pages_found(|page| page % 4 == 1).abs_diff(PAGES / 4) <= PAGES / 16);
    }
}
