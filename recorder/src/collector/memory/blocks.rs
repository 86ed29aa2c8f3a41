//! The live large blocks of one process, and the parts of each that the log says are used.
//!
//! A probed block is used as looks find it. Every other block *follows* the latest probe of its
//! group: it is used as that is, and when.

use std::collections::BTreeMap;
use std::ops::Range;

use hashbrown::{HashMap, HashSet};
use rangemap::RangeSet;

use super::territory::Owner;
use crate::wire::probe::LARGE_BYTES;

const FILTER_BITS: u32 = 12;
/// More than this is not taken as used on a guess when a process is killed.
const MAX_GUESS_BYTES: u64 = 64 << 20;
/// Less than this is not worth an event of its own, as when a string grows by a few bytes.
const MIN_GROWTH_BYTES: u64 = 256;

/// A part of a block that is to be logged as used.
#[derive(Clone, Debug, PartialEq)]
pub(super) struct Touch {
    pub(super) block: u64,
    pub(super) part: Range<u64>,
    pub(super) owner: Owner,
}

/// A block's size, and the offsets in it that are used.
#[derive(Clone)]
struct Use {
    size: u64,
    parts: RangeSet<u64>,
}

#[derive(Clone)]
enum ProbeRole {
    /// It follows the probe at this address, if that is still live.
    Follower(u64),
    Probe {
        number: u32,
        followers: HashSet<u64>,
    },
}

#[derive(Clone)]
struct LargeBlock {
    used: Use,
    owner: Owner,
    group: u64,
    role: ProbeRole,
    /// Whether a look at it, or at a probe of its group, has said how it is used.
    is_known: bool,
}

#[derive(Clone, Default)]
struct Group {
    /// The address of its latest probe, while that is live.
    leader: Option<u64>,
    /// How one of its probes was used: the last to be released, or else the first to be looked at.
    example: Option<Use>,
}

#[derive(Clone)]
pub(super) struct LargeBlocks {
    blocks: BTreeMap<u64, LargeBlock>,
    groups: HashMap<u64, Group>,
    /// How many blocks' addresses have each hash, so that most frees need no search.
    filter: Box<[u32; 1 << FILTER_BITS]>,
    /// What is yet to be logged.
    pub(super) touches: Vec<Touch>,
}

impl Default for LargeBlocks {
    fn default() -> LargeBlocks {
        LargeBlocks {
            blocks: BTreeMap::new(),
            groups: HashMap::new(),
            filter: Box::new([0; 1 << FILTER_BITS]),
            touches: Vec::new(),
        }
    }
}

#[inline(always)]
fn hash(address: u64) -> usize {
    (address.wrapping_mul(0x9e37_79b9_7f4a_7c15) >> (64 - FILTER_BITS)) as usize
}

/// What a call has released.
pub(super) struct Released {
    pub(super) addresses: Range<u64>,
    pub(super) probe: Option<u32>,
}

impl LargeBlocks {
    #[inline(always)]
    pub(super) fn may_hold(&self, address: u64) -> bool {
        self.filter[hash(address)] != 0
    }

    pub(super) fn addresses(&self) -> impl Iterator<Item = (Range<u64>, Owner)> {
        (self.blocks.iter()).map(|(&start, block)| (start..start + block.used.size, block.owner))
    }

    /// Adds the used parts of the blocks to a set of addresses, and takes out their other parts.
    pub(super) fn used_among(&self, mut addresses: RangeSet<u64>) -> RangeSet<u64> {
        for (&start, LargeBlock { used, .. }) in &self.blocks {
            addresses.remove(start..start + used.size);
            addresses.extend(used.parts.iter().map(|it| start + it.start..start + it.end));
        }
        addresses
    }

    /// The start of the block that holds this address.
    pub(super) fn around(&self, address: u64) -> Option<u64> {
        let (&start, block) = self.blocks.range(..=address).next_back()?;
        (address - start < block.used.size).then_some(start)
    }

    /// Follows a call that releases `old` and makes `new`, either of which may be 0 or small.
    pub(super) fn replace(
        &mut self,
        old: u64,
        new: u64,
        size: u64,
        owner: Owner,
    ) -> Option<Released> {
        let (released, parts) = self.remove(old).unzip();
        if size >= LARGE_BYTES
            && new != 0
            && new.checked_add(size).is_some_and(|end| end < u64::MAX)
        {
            let mut parts = parts.unwrap_or_default();
            parts.remove(size..u64::MAX);
            let block = LargeBlock {
                used: Use { size, parts },
                owner,
                group: 0,
                role: ProbeRole::Follower(0),
                is_known: false,
            };
            if self.blocks.insert(new, block).is_none() {
                self.filter[hash(new)] += 1;
            }
        }
        released
    }

    fn remove(&mut self, address: u64) -> Option<(Released, RangeSet<u64>)> {
        let was_known = self.blocks.get(&address)?.is_known;
        if !was_known {
            self.guess(address);
        }
        let block = self.blocks.remove(&address)?;
        self.filter[hash(address)] -= 1;
        let probe = match block.role {
            ProbeRole::Follower(leader) => {
                self.followers(leader)
                    .map(|followers| followers.remove(&address));
                None
            }
            ProbeRole::Probe { number, .. } => {
                let group = self.groups.entry(block.group).or_default();
                // An older probe that lives on says less of new blocks than the latest did.
                if group.leader.take_if(|leader| *leader == address).is_some() && was_known {
                    group.example = Some(block.used.clone());
                }
                Some(number)
            }
        };
        let addresses = address..address + block.used.size;
        Some((Released { addresses, probe }, block.used.parts))
    }

    fn followers(&mut self, leader: u64) -> Option<&mut HashSet<u64>> {
        match &mut self.blocks.get_mut(&leader)?.role {
            ProbeRole::Probe { followers, .. } => Some(followers),
            ProbeRole::Follower(_) => None,
        }
    }

    /// Makes a new block the latest probe of its group, and returns its size.
    pub(super) fn lead(&mut self, address: u64, group: u64, number: u32) -> Option<u64> {
        let block = self.blocks.get_mut(&address)?;
        let followers = HashSet::new();
        (block.group, block.role) = (group, ProbeRole::Probe { number, followers });
        self.groups.entry(group).or_default().leader = Some(address);
        Some(block.used.size)
    }

    /// Makes a new block follow the latest probe of its group.
    pub(super) fn follow(&mut self, address: u64, key: u64) {
        let (Some(block), Some(group)) = (self.blocks.get_mut(&address), self.groups.get(&key))
        else {
            return;
        };
        let leader = group.leader;
        (block.group, block.role) = (key, ProbeRole::Follower(leader.unwrap_or(0)));
        let model = match leader.and_then(|leader| self.blocks.get(&leader)) {
            Some(leader) => leader.is_known.then(|| leader.used.clone()),
            None => group.example.clone(),
        };
        self.followers(leader.unwrap_or(0))
            .map(|followers| followers.insert(address));
        if let Some(model) = model {
            self.add(address, model.size, model.parts.into_iter());
        }
    }

    /// Takes in what a look has found, unless the probe has been released since.
    pub(super) fn take_in(&mut self, address: u64, number: u32, parts: &[Range<u64>]) {
        let is_probe = |it: &&LargeBlock| matches!(it.role, ProbeRole::Probe { number: own, .. } if own == number);
        let Some(block) = self.blocks.get(&address).filter(is_probe) else {
            return;
        };
        let (size, group) = (block.used.size, block.group);
        // Parts that meet take one event.
        let parts = RangeSet::from_iter(parts.iter().filter(|it| !it.is_empty()).cloned());
        self.add_with_followers(address, size, &Vec::from_iter(parts));
        let example = &mut self.groups.entry(group).or_default().example;
        example.get_or_insert_with(|| self.blocks[&address].used.clone());
    }

    /// Nothing has said how a block is used. It is as its group's example or, with none, all used.
    fn guess(&mut self, address: u64) {
        let example = self.groups.get(&self.blocks[&address].group);
        let whole = 0..1;
        match example.and_then(|group| group.example.clone()) {
            Some(example) => {
                self.add_with_followers(address, example.size, &Vec::from_iter(example.parts))
            }
            None => self.add_with_followers(address, 1, &[whole]),
        }
    }

    /// Guesses at the blocks that are still unknown when the process has ended.
    pub(super) fn guess_the_rest(&mut self) {
        let is_open = |block: &LargeBlock| !block.is_known && block.used.size <= MAX_GUESS_BYTES;
        let open = self.blocks.iter().filter(|(_, block)| is_open(block));
        for address in open.map(|(&address, _)| address).collect::<Vec<_>>() {
            if !self.blocks[&address].is_known {
                self.guess(address);
            }
        }
    }

    fn add_with_followers(&mut self, address: u64, size: u64, parts: &[Range<u64>]) {
        let was_known = self.blocks[&address].is_known;
        if !self.add(address, size, parts.iter().cloned()) && was_known {
            return;
        }
        let mut followers = Vec::from_iter(
            self.followers(address)
                .into_iter()
                .flat_map(|it| it.iter().copied()),
        );
        followers.sort_unstable();
        for follower in followers {
            self.add(follower, size, parts.iter().cloned());
        }
    }

    /// Marks as used the same shares of a block as `parts` are of `size`. Returns whether any is new.
    fn add(&mut self, address: u64, size: u64, parts: impl Iterator<Item = Range<u64>>) -> bool {
        let Some(block) = self.blocks.get_mut(&address) else {
            return false;
        };
        block.is_known = true;
        let (own, used, before) = (block.used.size, &mut block.used.parts, self.touches.len());
        let scaled = |offset: u64| {
            (u128::from(offset.min(size)) * u128::from(own) / u128::from(size)) as u64
        };
        for part in parts.map(|part| scaled(part.start)..scaled(part.end)) {
            if part.is_empty() {
                continue;
            }
            let first = self.touches.len();
            let is_growth = |gap: &Range<u64>| gap.start > 0 && used.contains(&(gap.start - 1));
            let is_news =
                |gap: &Range<u64>| gap.end - gap.start >= MIN_GROWTH_BYTES || !is_growth(gap);
            let news = used.gaps(&part).filter(is_news);
            self.touches.extend(news.map(|part| Touch {
                block: address,
                part,
                owner: block.owner,
            }));
            used.extend(self.touches[first..].iter().map(|touch| touch.part.clone()));
        }
        self.touches.len() > before
    }
}

#[cfg(test)]
#[expect(
    clippy::single_range_in_vec_init,
    reason = "looks find lists of ranges"
)]
mod tests {
    use super::*;

    const KIB: u64 = 1 << 10;
    const A: u64 = 1 << 30;
    const B: u64 = 2 << 30;
    const C: u64 = 3 << 30;

    fn touches(blocks: &mut LargeBlocks) -> Vec<(u64, Range<u64>)> {
        let in_kibibytes = |it: Touch| (it.block, it.part.start / KIB..it.part.end / KIB);
        blocks.touches.drain(..).map(in_kibibytes).collect()
    }

    #[test]
    fn each_byte_is_touched_once_through_looks_and_resizes() {
        let mut blocks = LargeBlocks::default();
        blocks.replace(0, A, 400 * KIB, None);
        blocks.lead(A, 7, 1);
        blocks.take_in(A, 1, &[0..4 * KIB, 100 * KIB..300 * KIB]);
        assert_eq!(touches(&mut blocks), [(A, 0..4), (A, 100..300)]);

        blocks.replace(A, B, 200 * KIB, None);
        blocks.lead(B, 8, 2);
        blocks.take_in(B, 2, &[0..4 * KIB]);
        blocks.replace(B, B, 500 * KIB, None);
        blocks.take_in(B, 2, &[0..9 * KIB]);
        assert_eq!(
            touches(&mut blocks),
            [],
            "the last look is of a block that has gone"
        );
        blocks.replace(B, 0, 0, None);
        assert_eq!(touches(&mut blocks), [(B, 4..100), (B, 200..500)]);
        assert!(!blocks.may_hold(A) && !blocks.may_hold(B));
    }

    #[test]
    fn a_block_is_used_as_the_latest_probe_of_its_group_is_and_when() {
        let mut blocks = LargeBlocks::default();
        blocks.replace(0, A, 100 * KIB, None);
        blocks.lead(A, 7, 1);
        blocks.take_in(A, 1, &[0..10 * KIB]);
        blocks.replace(0, B, 110 * KIB, None);
        blocks.follow(B, 7);
        assert_eq!(touches(&mut blocks), [(A, 0..10), (B, 0..11)]);

        blocks.take_in(A, 1, &[0..100 * KIB]);
        assert_eq!(touches(&mut blocks), [(A, 10..100), (B, 11..110)]);

        blocks.replace(A, C, 105 * KIB, None);
        blocks.follow(C, 7);
        assert_eq!(touches(&mut blocks), [(C, 100..105)]);
    }
}
