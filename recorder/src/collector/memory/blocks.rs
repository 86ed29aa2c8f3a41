//! The live large blocks of one process, and the parts of each that are not yet logged as used.

use std::collections::BTreeMap;
use std::ops::Range;

use crate::wire::segment::LARGE_BYTES;

const FILTER_BITS: u32 = 10;
/// A pause for one block also measures others, up to this many times its size. They were most
/// likely filled while it was live, and the peak would be missed if they were logged after its free.
const NEIGHBOUR_SHARE: u64 = 16;
/// More than this is not taken as used on a guess when a process is killed.
const MAX_GUESS_BYTES: u64 = 64 << 20;

/// A part of a block that is to be logged as used.
#[derive(Debug, PartialEq)]
pub(super) struct Touch {
    pub(super) block: u64,
    pub(super) part: Range<u64>,
}

#[derive(Clone, Copy, PartialEq)]
enum Activity {
    /// It has not been measured since it was made or resized.
    Unknown,
    /// The program may be filling it.
    Growing,
    /// The last measurement found no newly written page, or the program can write no more to it.
    Settled,
}

#[derive(Clone)]
struct Block {
    size: u64,
    /// Offsets, in order.
    unused: Vec<Range<u64>>,
    activity: Activity,
}

impl Block {
    fn unused_bytes(&self) -> u64 {
        self.unused.iter().map(|part| part.end - part.start).sum()
    }

    fn use_all(&mut self, block: u64) -> impl Iterator<Item = Touch> + use<> {
        let parts = std::mem::take(&mut self.unused);
        parts.into_iter().map(move |part| Touch { block, part })
    }
}

#[derive(Clone)]
pub(super) struct LargeBlocks {
    blocks: BTreeMap<u64, Block>,
    /// How many blocks' addresses have each hash, so that most frees need no search.
    filter: Box<[u32; 1 << FILTER_BITS]>,
}

impl Default for LargeBlocks {
    fn default() -> LargeBlocks {
        LargeBlocks {
            blocks: BTreeMap::new(),
            filter: Box::new([0; 1 << FILTER_BITS]),
        }
    }
}

#[inline(always)]
fn hash(address: u64) -> usize {
    (address.wrapping_mul(0x9e37_79b9_7f4a_7c15) >> (64 - FILTER_BITS)) as usize
}

impl LargeBlocks {
    pub(super) fn is_empty(&self) -> bool {
        self.blocks.is_empty()
    }

    #[inline(always)]
    pub(super) fn may_hold(&self, address: u64) -> bool {
        self.filter[hash(address)] != 0
    }

    /// Follows a call that releases `old` and makes `new`, either of which may be 0 or small.
    /// Returns the touches to log before it: an old block that was not measured counts as used.
    pub(super) fn replace(&mut self, old: u64, new: u64, size: u64) -> Vec<Touch> {
        let (mut touches, mut unused, mut kept) = (Vec::new(), Vec::new(), 0);
        if let Some(mut block) = self.blocks.remove(&old) {
            self.filter[hash(old)] -= 1;
            if block.activity != Activity::Settled {
                touches.extend(block.use_all(old));
            }
            (unused, kept) = (block.unused, block.size.min(size));
        }
        if size < LARGE_BYTES || new == 0 || new.checked_add(size).is_none() {
            return touches;
        }
        unused.retain(|part| part.start < kept);
        match unused.last_mut() {
            Some(last) if last.end >= kept => last.end = size,
            _ => unused.extend((kept < size).then_some(kept..size)),
        }
        let activity = Activity::Unknown;
        if self
            .blocks
            .insert(
                new,
                Block {
                    size,
                    unused,
                    activity,
                },
            )
            .is_none()
        {
            self.filter[hash(new)] += 1;
        }
        touches
    }

    pub(super) fn size_of(&self, address: u64) -> u64 {
        self.blocks.get(&address).map_or(0, |block| block.size)
    }

    fn incomplete(&self) -> impl Iterator<Item = (u64, &Block)> {
        let blocks = self.blocks.iter().map(|(&address, block)| (address, block));
        blocks.filter(|(_, block)| !block.unused.is_empty())
    }

    /// Whether any block is unmeasured or was still growing. Such a block is worth measuring even
    /// if the process has not run since the last measurement.
    pub(super) fn has_unsettled(&self) -> bool {
        self.incomplete()
            .any(|(_, block)| block.activity != Activity::Settled)
    }

    /// The blocks to measure: all that have unused parts or, with `only`, that one and a few others.
    pub(super) fn worth_measuring(&self, only: Option<u64>) -> Vec<u64> {
        let mut allowance = only.map_or(u64::MAX, |address| {
            self.size_of(address).saturating_mul(NEIGHBOUR_SHARE)
        });
        let mut affords = |block: &Block| {
            let rest = allowance.checked_sub(block.unused_bytes().max(LARGE_BYTES));
            rest.map(|rest| allowance = rest).is_some()
        };
        self.incomplete()
            .filter(|&(address, block)| only.is_none_or(|only| only == address) || affords(block))
            .map(|(address, _)| address)
            .collect()
    }

    pub(super) fn unused_addresses(&self, address: u64) -> impl Iterator<Item = Range<u64>> {
        let parts = self
            .blocks
            .get(&address)
            .into_iter()
            .flat_map(|block| &block.unused);
        parts.map(move |part| address + part.start..address + part.end)
    }

    /// Takes in which of a block's [unused addresses](Self::unused_addresses) have been written.
    /// The measurement `is_final` if the program will do no more with the block.
    pub(super) fn take_in(
        &mut self,
        address: u64,
        written: &[Range<u64>],
        is_final: bool,
    ) -> Vec<Touch> {
        let Some(block) = self.blocks.get_mut(&address) else {
            return Vec::new();
        };
        let offsets = |part: &Range<u64>| part.start - address..part.end - address;
        let mut used = written.iter().map(offsets).peekable();
        for mut part in std::mem::take(&mut block.unused) {
            while let Some(used) = used.next_if(|used| used.start < part.end) {
                block
                    .unused
                    .extend((part.start < used.start).then_some(part.start..used.start));
                part.start = used.end;
            }
            block.unused.extend((!part.is_empty()).then_some(part));
        }
        let is_still = written.is_empty() && block.activity != Activity::Unknown;
        block.activity = if is_final || is_still {
            Activity::Settled
        } else {
            Activity::Growing
        };
        let touch = |part| Touch {
            block: address,
            part,
        };
        written.iter().map(offsets).map(touch).collect()
    }

    /// Gives up on measuring: every block counts as used, and is forgotten.
    pub(super) fn use_all(&mut self) -> Vec<Touch> {
        let blocks = std::mem::take(self).blocks.into_iter();
        blocks
            .flat_map(|(address, mut block)| block.use_all(address))
            .collect()
    }

    /// Counts as used the blocks that the process may have been filling when it ended unmeasured.
    pub(super) fn settle_at_end(&mut self) -> Vec<Touch> {
        let is_open = |block: &Block| {
            block.activity != Activity::Settled && block.unused_bytes() <= MAX_GUESS_BYTES
        };
        let open = self.blocks.iter_mut().filter(|(_, block)| is_open(block));
        open.flat_map(|(&address, block)| block.use_all(address))
            .collect()
    }

    /// The bytes of blocks within `range` that are used, or may be.
    pub(super) fn used_within(&self, range: &Range<u64>) -> u64 {
        let overlap = |part: Range<u64>| {
            part.end
                .min(range.end)
                .saturating_sub(part.start.max(range.start))
        };
        let blocks = self.blocks.range(..range.end).rev();
        blocks
            .take_while(|&(address, block)| address + block.size > range.start)
            .map(|(&address, block)| {
                let unused = match block.activity {
                    Activity::Unknown => 0,
                    _ => self.unused_addresses(address).map(overlap).sum(),
                };
                overlap(address..address + block.size) - unused
            })
            .fold(0, u64::saturating_add)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const KIB: u64 = 1 << 10;

    #[test]
    fn each_byte_is_touched_once_through_measurements_and_resizes() {
        let (mut blocks, old, new) = (LargeBlocks::default(), 1 << 30, 1 << 31);
        assert_eq!(blocks.replace(0, old, 400 * KIB), []);
        let written = [old..old + 4 * KIB, old + 100 * KIB..old + 300 * KIB];
        let touches = blocks.take_in(old, &written, true);
        let parts: Vec<_> = touches.into_iter().map(|touch| touch.part).collect();
        assert_eq!(parts, [0..4 * KIB, 100 * KIB..300 * KIB]);

        assert_eq!(blocks.replace(old, new, 200 * KIB), [], "it was measured");
        assert_eq!(blocks.take_in(new, &[], true), []);
        assert_eq!(blocks.replace(new, new, 500 * KIB), []);
        let rest = [4 * KIB..100 * KIB, 200 * KIB..500 * KIB];
        assert_eq!(
            blocks.replace(new, 0, 0),
            rest.map(|part| Touch { block: new, part })
        );
        assert!(blocks.is_empty() && !blocks.may_hold(old) && !blocks.may_hold(new));
    }
}
