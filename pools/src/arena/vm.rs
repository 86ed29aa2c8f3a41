//! The space of a virtual-memory arena: zones that grow by chunks, and spare pages.

use super::map::{AddressMap, Chunk};
use super::os::{self, Mapping};
use super::space::{Space, take_end};
use crate::ranges::{Range, RangeSet};
use crate::size::round_up;

const ZONES: usize = 16;
const RESERVATION: usize = 1 << (usize::BITS / 2 + 4);
/// A chunk is aligned to its size, up to this limit. So a block with a large alignment gets the
/// same position in every run.
const MAX_CHUNK_ALIGN: usize = 1 << 30;
const MIN_CHUNK: usize = 1 << 20;

/// A group of chunks. Each pool gets a zone of its own, until there are more pools than zones.
#[derive(Default)]
struct Zone {
    free: RangeSet,
    size: usize,
    tenants: usize,
}

pub(super) struct VmSpace {
    map: AddressMap,
    mappings: Vec<Mapping>,
    zones: Vec<Zone>,
    max_zones: usize,
    /// Free positions whose pages have not gone back to the system.
    spare: RangeSet,
    grain: usize,
    first_chunk: usize,
    next_position: usize,
}

impl VmSpace {
    pub(super) fn new(size: usize, grain: usize, zoned: bool) -> VmSpace {
        let reservation = Mapping::reserve(RESERVATION, MAX_CHUNK_ALIGN);
        let window = |mapping: &Mapping| AddressMap::with_window(mapping.address, RESERVATION);
        let max_zones = if zoned { ZONES } else { 1 };
        VmSpace {
            map: reservation.as_ref().map(window).unwrap_or_default(),
            mappings: reservation.into_iter().collect(),
            zones: Vec::new(),
            max_zones,
            spare: RangeSet::default(),
            grain,
            first_chunk: round_up((size / max_zones).clamp(MIN_CHUNK, RESERVATION / 4), grain),
            next_position: 0,
        }
    }

    /// Adds a chunk that doubles the zone. If the system refuses, it tries smaller ones, down to
    /// `needed` bytes.
    fn grow(&mut self, zone: usize, needed: usize) -> Option<()> {
        let mut size = needed.max(self.first_chunk).max(self.zones[zone].size);
        let chunk = loop {
            match self.add_chunk(size) {
                Some(chunk) => break chunk,
                None if size == needed => return None,
                None => size = round_up(size / 2, self.grain).max(needed),
            }
        };
        self.zones[zone].free.insert(chunk);
        self.zones[zone].size += size;
        Some(())
    }

    fn add_chunk(&mut self, size: usize) -> Option<Range> {
        let align = size.min(MAX_CHUNK_ALIGN).next_power_of_two();
        let position = round_up(self.next_position, align);
        let limit = position.checked_add(size)?;
        if limit > self.map.window_size() {
            let mapping = Mapping::new(size, align)?;
            self.map.add(Chunk {
                position,
                address: mapping.address,
                size,
            });
            self.mappings.push(mapping);
        }
        // The gap keeps chunks from coalescing, whether or not they are neighbours in memory.
        self.next_position = limit + self.grain;
        Some(Range::at(position, size))
    }
}

impl Space for VmSpace {
    fn map(&self) -> &AddressMap {
        &self.map
    }

    fn grant(&mut self, zone: usize, size: usize, high: bool) -> Option<Range> {
        let extent = take_end(&mut self.zones[zone].free, size, high).or_else(|| {
            self.grow(zone, size)?;
            take_end(&mut self.zones[zone].free, size, high)
        })?;
        self.spare.remove(extent);
        Some(extent)
    }

    fn take_back(&mut self, zone: usize, range: Range) {
        self.zones[zone].free.insert(range);
        self.spare.insert(range);
    }

    fn join_zone(&mut self) -> usize {
        if self.zones.len() < self.max_zones && self.zones.iter().all(|zone| zone.tenants > 0) {
            self.zones.push(Zone::default());
        }
        let emptiest = (0..self.zones.len()).min_by_key(|&zone| self.zones[zone].tenants);
        let zone = emptiest.unwrap_or(0);
        self.zones[zone].tenants += 1;
        zone
    }

    fn leave_zone(&mut self, zone: usize) {
        self.zones[zone].tenants -= 1;
    }

    fn spare(&self) -> usize {
        self.spare.total()
    }

    fn shed_spare(&mut self, keep: usize) {
        // Shed the highest spare pages first. Most extents are granted from the low end, so those
        // are the least likely to be needed again.
        while self.spare.total() > keep
            && let Some(found) = self.spare.fit(1, true)
        {
            let excess = round_up(self.spare.total() - keep, self.grain);
            let pages = found.range.end(excess.min(found.range.size()), true);
            self.spare.cut(found, pages);
            // SAFETY: spare pages are free, and lie within one chunk.
            unsafe { os::decommit(self.map.address(pages.base), pages.size()) };
        }
    }
}
