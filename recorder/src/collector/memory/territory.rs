//! Tells the allocator's mappings, its *territory*, from the program's other memory.
//!
//! A mapping is the allocator's if a block has lain in it. That rule alone would go wrong in two
//! ways. glibc maps each large block by itself, and the kernel merges those mappings with the
//! program's own; so only the block counts there. And some allocators keep their own records in
//! mappings with no block; these are recognised by their place and their size.

use std::ops::Range;

use hashbrown::{HashMap, HashSet};
use procfs_core::process::{MMapPath, MemoryMap};
use rangemap::{RangeMap, RangeSet};
use rustix::param::page_size;

use crate::collector::proc::Holders;
use crate::collector::sampler::Census;

/// One block's address is kept for each region of 2^this bytes.
const REGION_BITS: u32 = 20;
const RECENT_REGIONS: usize = 512;
/// By default, glibc maps a block by itself from this size on at the earliest, its header included.
const GLIBC_MAPS_FROM: u64 = (128 << 10) - 32;
/// jemalloc maps its records in aligned multiples of this.
const JEMALLOC_RECORDS_BYTES: u64 = 2 << 20;
/// Linux aligns a program's own mappings so too. Records are told from those by how little of them is
/// resident: at most this much, and one part in so many of the process's memory.
const LEAST_RECORDS_BYTES: u64 = 2 * JEMALLOC_RECORDS_BYTES;
const RECORDS_PARTS: u64 = 16;

/// The index of a further heap, or None for the malloc heap.
pub(super) type Owner = Option<usize>;

#[derive(Clone, Copy, Default, PartialEq)]
enum Allocator {
    /// Also any allocator until it is known.
    #[default]
    Glibc,
    Jemalloc,
    Tcmalloc,
    Mimalloc,
    Other,
}

/// Resident anonymous bytes: those of all the heaps, and then the rest.
#[derive(Clone, Copy, Default)]
pub(super) struct Division {
    pub(super) whole: [u64; 2],
    /// The part of those that other processes have too.
    pub(super) shared: [u64; 2],
}

impl Division {
    /// A page that has only been read looks shared, but is not among the `anonymous` bytes that
    /// Linux counts for the process.
    pub(super) fn without_zero_pages(mut self, anonymous: u64) -> Division {
        let [whole, shared] = [self.whole, self.shared].map(|[heap, other]| heap + other);
        let excess = whole.saturating_sub(anonymous).min(shared);
        for part in [0, 1] {
            let less =
                u128::from(self.shared[part]) * u128::from(excess) / u128::from(shared.max(1));
            self.whole[part] -= less as u64;
            self.shared[part] -= less as u64;
        }
        self
    }
}

#[derive(Clone)]
pub(super) struct Territory {
    allocator: Allocator,
    /// The address of the allocator's `malloc`.
    code: u64,

    /// The further heap, if any, that has jemalloc's records.
    pub(super) further_jemalloc: Owner,
    /// For each region in which a block has lain, that block's address and heap.
    witnesses: HashMap<u64, (u64, Owner)>,
    /// The regions whose witnesses may be newer than a census that is under way.
    pub(super) young: HashSet<u64>,
    /// Some of the regions in `witnesses`, each at its number modulo the length.
    recent: Box<[u64; RECENT_REGIONS]>,
}

impl Default for Territory {
    fn default() -> Territory {
        Territory {
            allocator: Allocator::default(),
            code: 0,
            further_jemalloc: None,
            witnesses: HashMap::new(),
            young: HashSet::new(),
            recent: Box::new([u64::MAX; RECENT_REGIONS]),
        }
    }
}

impl Territory {
    pub(super) fn set_allocator(&mut self, name: &[u8], code: u64) {
        self.code = code;
        self.allocator = match name {
            b"system" => Allocator::Glibc,
            b"jemalloc" => Allocator::Jemalloc,
            b"tcmalloc" => Allocator::Tcmalloc,
            b"mimalloc" => Allocator::Mimalloc,
            _ => Allocator::Other,
        };
    }

    #[inline(always)]
    pub(super) fn add_block(&mut self, address: u64, size: u64, align: u64, owner: Owner) {
        let region = address >> REGION_BITS;
        if self.recent[region as usize % RECENT_REGIONS] != region {
            self.add_witness(address, size, align, owner);
        }
    }

    #[cold]
    fn add_witness(&mut self, address: u64, size: u64, align: u64, owner: Owner) {
        // A block that glibc maps by itself follows a header at the start of a page, unless it has
        // an alignment.
        let may_be_alone =
            size >= GLIBC_MAPS_FROM && (align != 0 || address % page_size() as u64 == 16);
        if !may_be_alone || self.allocator != Allocator::Glibc || owner.is_some() {
            let region = address >> REGION_BITS;
            self.recent[region as usize % RECENT_REGIONS] = region;
            self.witnesses.insert(region, (address, owner));
            self.young.insert(region);
        }
    }

    /// The regions in which blocks have lain.
    pub(super) fn regions(&self) -> RangeSet<u64> {
        let starts = self.witnesses.keys().map(|region| region << REGION_BITS);
        let regions = starts.map(|start| start..start.saturating_add(1 << REGION_BITS));
        regions.collect()
    }

    /// About the most that the allocator takes as it starts. tcmalloc comes close to it.
    pub(super) fn startup_bytes(&self) -> u64 {
        if self.has_own_library() { 4 << 20 } else { 0 }
    }

    /// Whether the heap has the variables of an allocator's library. One that we do not know may be
    /// part of the program, with calls that we never see, and then none of it is replayed.
    fn has_own_library(&self) -> bool {
        match self.allocator {
            Allocator::Glibc => false,
            Allocator::Other => !self.witnesses.is_empty(),
            _ => true,
        }
    }

    /// A generous bound on what the allocator has resident before any block is in use.
    pub(super) fn slack(&self, threads: u32, has_huge_pages: bool) -> u64 {
        match self.allocator {
            Allocator::Glibc
                if !has_huge_pages && self.witnesses.values().all(|it| it.1.is_none()) =>
            {
                (4 << 20) + u64::from(threads) * (128 << 10)
            }
            _ => (32 << 20) + u64::from(threads) * (8 << 20),
        }
    }

    /// The addresses that are the heaps'.
    pub(super) fn owned(&mut self, census: &Census) -> RangeMap<u64, Owner> {
        let mappings = &census.mappings;
        let find = |address: u64| {
            let index = mappings.partition_point(|mapping| mapping.address.1 <= address);
            (mappings.get(index)?.address.0 <= address).then_some(index)
        };
        let range = |it: &MemoryMap| it.address.0..it.address.1;
        let most_records = LEAST_RECORDS_BYTES + resident(census, 0..u64::MAX) / RECORDS_PARTS;
        let is_light = |it: &MemoryMap| resident(census, range(it)) <= most_records;
        let likely = mappings
            .iter()
            .filter_map(|it| Some((range(it), self.likely_owner(it, is_light)?)));
        let mut owned = RangeMap::from_iter(likely);
        // An address that has been unmapped may next be the program's own.
        self.witnesses
            .retain(|region, it| find(it.0).is_some() || self.young.contains(region));
        self.recent.fill(u64::MAX);
        // The kernel may have merged the mappings of two heaps. Each then begins at its first block.
        let (mut witnesses, mut last) = (Vec::from_iter(self.witnesses.values().copied()), None);
        witnesses.sort_unstable();
        for (address, owner) in witnesses {
            let Some(index) = find(address) else { continue };
            let (start, end) = mappings[index].address;
            match last.replace((index, owner)) {
                Some(before) if before == (index, owner) => {}
                Some((before, _)) if before == index => owned.insert(address..end, owner),
                _ => owned.insert(start..end, owner),
            }
        }
        // The library's variables follow its code. The last of them are in no file.
        if let Some(code) = find(self.code).filter(|_| self.has_own_library()) {
            let parts = mappings[code..]
                .iter()
                .take_while(|part| part.inode == mappings[code].inode);
            let end = code + parts.count();
            let has_tail = mappings.get(end).is_some_and(|next| {
                next.inode == 0 && next.address.0 == mappings[end - 1].address.1
            });
            owned.extend(
                mappings[code..end + usize::from(has_tail)]
                    .iter()
                    .map(|it| (range(it), None)),
            );
        }
        owned
    }

    fn likely_owner(
        &self,
        mapping: &MemoryMap,
        is_light: impl Fn(&MemoryMap) -> bool,
    ) -> Option<Owner> {
        let (start, end) = mapping.address;
        let is_like_records = (start | end).is_multiple_of(JEMALLOC_RECORDS_BYTES)
            && end - start <= 8 * JEMALLOC_RECORDS_BYTES
            && is_light(mapping);
        match self.allocator {
            Allocator::Glibc | Allocator::Tcmalloc if mapping.pathname == MMapPath::Heap => {
                Some(None)
            }
            Allocator::Jemalloc => is_like_records.then_some(None),
            _ => self.further_jemalloc.filter(|_| is_like_records).map(Some),
        }
    }
}

/// Divides a census into the `heaps` and the rest. `large` are the malloc heap's large blocks that
/// were live at some time during it. Each of `further` gets the bytes of that heap, and the shared
/// ones among those.
pub(super) fn divide(
    census: &Census,
    mut heaps: RangeMap<u64, Owner>,
    large: impl Iterator<Item = Range<u64>>,
    further: &mut [[u64; 2]],
) -> Division {
    let page = page_size() as u64;
    let large = large.filter(|block| block.end - block.start >= GLIBC_MAPS_FROM);
    let pages =
        large.map(|block| block.start / page * page..block.end.div_ceil(page).saturating_mul(page));
    heaps.extend(pages.filter(|it| !it.is_empty()).map(|it| (it, None)));
    let mut division = Division::default();
    for (run, holders) in &census.runs {
        let (is_shared, mut other) = (u64::from(*holders == Holders::Several), run.end - run.start);
        for (part, owner) in heaps.overlapping(run) {
            let bytes = part.end.min(run.end) - part.start.max(run.start);
            other -= bytes;
            if let Some([whole, shared]) = owner.and_then(|index| further.get_mut(index)) {
                (*whole, *shared) = (*whole + bytes, *shared + is_shared * bytes);
            }
        }
        for (part, bytes) in [(0, run.end - run.start - other), (1, other)] {
            division.whole[part] += bytes;
            division.shared[part] += is_shared * bytes;
        }
    }
    division
}

/// The resident bytes among some addresses.
fn resident(census: &Census, within: Range<u64>) -> u64 {
    let first = (census.runs).partition_point(|(run, _)| run.end <= within.start);
    let runs = census.runs[first..].iter().map(|(run, _)| run);
    runs.take_while(|run| run.start < within.end)
        .map(|run| run.end.min(within.end) - run.start.max(within.start))
        .sum()
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::collector::proc::parse_mappings;

    /// Each mapping has a power of two of bytes resident, so that a sum shows which were counted.
    fn heap_bytes(allocator: &str, blocks: &[(u64, u64)]) -> u64 {
        let lines = [
            "00100000-00200000 rw-p 0 00:00 0 [heap]",
            "10000000-10200000 rw-p 0 00:00 0 ",
            "20001000-20100000 rw-p 0 00:00 0 ",
            "20100000-20180000 rw-p 0 00:00 0 ",
            "20180000-30000000 rw-p 0 00:00 0 ",
            "40000000-40001000 r-xp 0 08:01 77 /lib/a b.so",
            "40001000-40002000 rw-p 0 08:01 77 /lib/a b.so",
            "40002000-40003000 rw-p 0 00:00 0 ",
        ];
        let mappings = parse_mappings(&lines.join("\n")).unwrap();
        let run = |(index, it): (usize, &MemoryMap)| {
            (it.address.0..it.address.0 + (1 << index), Holders::One)
        };
        let runs = mappings.iter().enumerate().map(run).collect();
        let mut territory = Territory::default();
        territory.set_allocator(allocator.as_bytes(), 0x4000_0100);
        blocks
            .iter()
            .for_each(|&(address, size)| territory.add_block(address, size, 0, None));
        let census = Census { mappings, runs };
        let heaps = territory.owned(&census);
        let [heap, other] = divide(&census, heaps, std::iter::empty(), &mut []).whole;
        assert_eq!(heap + other, 255);
        heap
    }

    #[test]
    fn a_census_forgets_an_unmapped_block_only_if_that_is_older() {
        let (mut territory, mappings, runs) = (Territory::default(), Vec::new(), Vec::new());
        territory.add_block(1 << 30, 8, 0, None);
        territory.young.clear();
        territory.add_block(2 << 30, 8, 0, None);
        territory.owned(&Census { mappings, runs });
        let starts = territory.regions().into_iter().map(|it| it.start);
        assert_eq!(Vec::from_iter(starts), [2 << 30]);
    }

    #[test]
    fn a_mapping_that_grew_while_it_was_read_counts_once() {
        let entry = |end: u64| format!("1000-{end}000 rw-p 0 00:00 0 \n");
        let mappings = parse_mappings(&[2, 3, 4].map(entry).concat()).unwrap();
        assert_eq!(
            Vec::from_iter(mappings.iter().map(|it| it.address.1)),
            [0x4000]
        );
    }

    #[test]
    fn each_allocator_has_the_mappings_of_its_blocks_and_of_its_own_records() {
        let (small, large) = ((0x2000_2000, 8), (0x2100_0010, 128 << 10));
        assert_eq!(heap_bytes("system", &[small, large]), 0b101);
        assert_eq!(heap_bytes("system", &[(0x1000_08d0, 128 << 10)]), 0b11);
        assert_eq!(heap_bytes("jemalloc", &[small]), 0b1110_0110);
        assert_eq!(heap_bytes("mimalloc", &[large]), 0b1111_0000);
        assert_eq!(heap_bytes("tcmalloc", &[]), 0b1110_0001);
        assert_eq!(heap_bytes("other", &[small]), 0b1110_0100);
        assert_eq!(heap_bytes("other", &[]), 0);
    }
}
