//! The memory that live blocks occupy, and the pages that it touches.

use std::collections::BTreeMap;
use std::ops::Range;

use hashbrown::HashMap;

use crate::steps::Slot;

/// Fixed, so that the figure is the same on every machine.
pub(crate) const PAGE: u64 = 4096;

#[derive(Default)]
pub(super) struct Ranges {
    /// By start: the end, and the block. A span has one range for each part that is left.
    ranges: BTreeMap<usize, (usize, Slot)>,
    /// How many ranges begin or end in a page. Those in between belong to one range alone.
    edges: HashMap<u64, u32>,
    inner_pages: u64,
    bytes: u64,
}

impl Ranges {
    /// Enters a block, or returns the one that it overlaps and where that one's range starts.
    pub(super) fn insert(&mut self, range: Range<usize>, slot: Slot) -> Result<(), (usize, Slot)> {
        if range.is_empty() {
            return Ok(());
        }
        match self.ranges.range(..range.end).next_back() {
            Some((&start, &(end, other))) if end > range.start => Err((start, other)),
            _ => {
                self.enter(range, slot);
                Ok(())
            }
        }
    }

    /// Takes out a block, or part of one.
    pub(super) fn remove(&mut self, range: Range<usize>) {
        if range.is_empty() {
            return;
        }
        let holder = self.ranges.range(..=range.start).next_back();
        let Some((&start, &(end, slot))) = holder else {
            return;
        };
        self.ranges.remove(&start);
        self.bytes -= (end - start) as u64;
        let (first, last) = pages(&(start..end));
        self.inner_pages -= (last - first).saturating_sub(1);
        for page in [first, last] {
            self.edges
                .entry(page)
                .and_replace_entry_with(|_, n| (n > 1).then(|| n - 1));
        }
        for rest in [start..range.start, range.end..end] {
            if !rest.is_empty() {
                self.enter(rest, slot);
            }
        }
    }

    /// What is left of the block that had this range.
    pub(super) fn parts(&self, range: Range<usize>, slot: Slot) -> Vec<Range<usize>> {
        let own = self
            .ranges
            .range(range)
            .filter(|(_, (_, owner))| *owner == slot);
        own.map(|(&start, &(end, _))| start..end).collect()
    }

    pub(super) fn iter(&self) -> impl Iterator<Item = (Range<usize>, Slot)> {
        self.ranges
            .iter()
            .map(|(&start, &(end, slot))| (start..end, slot))
    }

    pub(super) fn bytes(&self) -> u64 {
        self.bytes
    }

    /// The size of all the pages that hold a live byte.
    pub(super) fn page_bytes(&self) -> u64 {
        (self.inner_pages + self.edges.len() as u64) * PAGE
    }

    fn enter(&mut self, range: Range<usize>, slot: Slot) {
        let (first, last) = pages(&range);
        self.inner_pages += (last - first).saturating_sub(1);
        for page in [first, last] {
            *self.edges.entry(page).or_default() += 1;
        }
        self.bytes += range.len() as u64;
        self.ranges.insert(range.start, (range.end, slot));
    }
}

fn pages(range: &Range<usize>) -> (u64, u64) {
    (range.start as u64 / PAGE, (range.end as u64 - 1) / PAGE)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn neighbours_share_pages_and_a_freed_part_can_be_used_again() {
        let mut ranges = Ranges::default();
        assert_eq!(ranges.insert(100..200, 0), Ok(()));
        assert_eq!(ranges.insert(200..20_000, 1), Ok(()));
        assert_eq!((ranges.bytes(), ranges.page_bytes()), (19_900, 5 * PAGE));
        assert_eq!(ranges.insert(50..101, 2), Err((100, 0)));
        assert_eq!(ranges.insert(19_999..30_000, 2), Err((200, 1)));
        ranges.remove(4096..16_384);
        assert_eq!(ranges.page_bytes(), 2 * PAGE);
        assert_eq!(ranges.insert(4096..16_385, 2), Err((16_384, 1)));
        assert_eq!(ranges.insert(4096..16_384, 2), Ok(()));
        assert_eq!(ranges.page_bytes(), 5 * PAGE);
    }
}
