//! A set of addresses, kept as ranges that are joined where they touch.

use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet};
use std::ops::Range;

#[derive(Default)]
pub(super) struct Ranges {
    /// Each range's end, by its start.
    ends: BTreeMap<u64, u64>,
    /// Each range's size and start, such that the last is the lowest of the largest.
    by_size: BTreeSet<(u64, Reverse<u64>)>,
    bytes: u64,
}

impl Ranges {
    pub(super) fn count(&self) -> usize {
        self.ends.len()
    }

    pub(super) fn bytes(&self) -> u64 {
        self.bytes
    }

    /// The largest range, and of equals the lowest.
    pub(super) fn largest(&self) -> Option<Range<u64>> {
        let &(size, Reverse(start)) = self.by_size.last()?;
        Some(start..start + size)
    }

    /// Gives `None`, and changes nothing, if part of `range` is in the set already.
    pub(super) fn insert(&mut self, range: Range<u64>) -> Option<()> {
        let Range { mut start, mut end } = range;
        if let Some((&below, &below_end)) = self.ends.range(..end).next_back() {
            if below_end > start {
                return None;
            }
            if below_end == start {
                self.unfile(below..below_end);
                start = below;
            }
        }
        if let Some(&above_end) = self.ends.get(&end) {
            self.unfile(end..above_end);
            end = above_end;
        }
        self.file(start..end);
        Some(())
    }

    /// Gives `None`, and changes nothing, unless all of `range` is in the set.
    pub(super) fn remove(&mut self, range: Range<u64>) -> Option<()> {
        let (&start, &end) = self.ends.range(..=range.start).next_back()?;
        (range.end <= end).then(|| {
            self.unfile(start..end);
            self.file(start..range.start);
            self.file(range.end..end);
        })
    }

    fn file(&mut self, Range { start, end }: Range<u64>) {
        if start < end {
            self.ends.insert(start, end);
            self.by_size.insert((end - start, Reverse(start)));
            self.bytes += end - start;
        }
    }

    fn unfile(&mut self, Range { start, end }: Range<u64>) {
        self.ends.remove(&start);
        self.by_size.remove(&(end - start, Reverse(start)));
        self.bytes -= end - start;
    }
}
