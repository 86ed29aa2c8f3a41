//! Notices that a process's calls were missed, whatever the cause.
//!
//! There are two signs: it frees blocks that the log never saw made, or its heap has far more
//! resident than all its logged requests could fill.

use hashbrown::HashSet;

use crate::collector::blind_spots::Gap;

const BUCKET_BITS: u32 = 11;
/// Remembering every live block would be slow, so addresses are hashed into buckets, and most
/// buckets only count their blocks. A count reveals unknown frees only once it has fallen to zero,
/// which is late in a large heap. So this many buckets keep their blocks' addresses.
const LISTED_BUCKETS: usize = 16;
/// The C library frees a few blocks that it made before the recording began.
const MAX_UNKNOWN_FREES: u32 = 10;
/// An unknown free in a listed bucket stands for many that went unnoticed, so it counts as this many.
const LISTED_WEIGHT: u32 = 4;

#[derive(Clone)]
pub(super) struct Ledger {
    /// How many live blocks' addresses hash to each bucket.
    counts: Box<[u32; 1 << BUCKET_BITS]>,
    listed: HashSet<u64>,
    unknown_frees: u32,
    /// The most that all the blocks ever made could have taken.
    requested: u64,
}

impl Default for Ledger {
    fn default() -> Ledger {
        Ledger {
            counts: Box::new([0; 1 << BUCKET_BITS]),
            listed: HashSet::new(),
            unknown_frees: 0,
            requested: 0,
        }
    }
}

#[inline(always)]
fn bucket(address: u64) -> usize {
    (address.wrapping_mul(0x9e37_79b9_7f4a_7c15) >> (64 - BUCKET_BITS)) as usize
}

impl Ledger {
    #[inline(always)]
    pub(super) fn add(&mut self, address: u64, size: u64, align: u64) {
        let padded = size.wrapping_add(align).wrapping_add(32);
        self.requested = self.requested.wrapping_add(padded);
        match bucket(address) {
            0..LISTED_BUCKETS => self.list(address),
            bucket => self.counts[bucket] = self.counts[bucket].wrapping_add(1),
        }
    }

    #[inline(always)]
    pub(super) fn remove(&mut self, address: u64) {
        let bucket = bucket(address);
        match self.counts[bucket] {
            0 => self.remove_uncounted(address),
            _ => self.counts[bucket] -= 1,
        }
    }

    #[cold]
    fn list(&mut self, address: u64) {
        self.listed.insert(address);
    }

    #[cold]
    fn remove_uncounted(&mut self, address: u64) {
        let weight = match bucket(address) {
            LISTED_BUCKETS.. => 1,
            _ if self.listed.remove(&address) => 0,
            _ => LISTED_WEIGHT,
        };
        self.unknown_frees = self.unknown_frees.saturating_add(weight);
    }

    /// `slack` is what the allocator may have resident for no block at all.
    pub(super) fn missed(&self, peak_heap: u64, slack: u64) -> Option<Gap> {
        if self.unknown_frees > MAX_UNKNOWN_FREES {
            return Some(Gap::UnknownFrees);
        }
        (peak_heap.saturating_sub(slack) / 2 > self.requested).then_some(Gap::UnexplainedMemory)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn unknown_frees_are_noticed_in_a_heap_of_any_size_and_known_ones_never() {
        for (live, unknown) in [(0, 20), (1_000_000, 2000)] {
            let mut ledger = Ledger::default();
            (0..2 * live).for_each(|block| ledger.add(16 * block, 8, 0));
            (live..2 * live).for_each(|block| ledger.remove(16 * block));
            assert_eq!(ledger.unknown_frees, 0);
            (0..unknown).for_each(|block| ledger.remove((1 << 40) + 48 * block));
            assert_eq!(ledger.missed(0, 0), Some(Gap::UnknownFrees), "{live}");
        }
    }
}
