//! Sums the records of all of a trace's processes into a profile, as they come.

use std::sync::Arc;

use hashbrown::{HashMap, HashSet};
use heapreplay_format::{Address, Event, Record};

use indexmap::IndexSet;

use super::{Changes, PROFILE_DEPTH, SiteCounts, add_count};
use crate::sites::{Place, ProcessStacks};

#[derive(Default)]
pub(crate) struct Builder {
    running: HashMap<u32, Process>,
    stacks: ProcessStacks,
    sites: IndexSet<Arc<[Place]>>,
    /// By site, since the last [`Builder::take`].
    figures: Vec<SiteCounts>,
}

#[derive(Default)]
struct Process {
    site_of_stack: HashMap<u32, usize>,
    /// The blocks that this process made, by pool and address.
    blocks: HashMap<Address, HashMap<Address, Block>>,
    pools_of_arena: HashMap<Address, HashSet<Address>>,
    arena_of_pool: HashMap<Address, Address>,
    pool_of_point: HashMap<Address, Address>,
    /// For each allocation point, the reserved block that its next commit will make.
    reserved: HashMap<Address, Request>,
    /// Counts the calls.
    clock: u64,
}

struct Request {
    pool: Address,
    address: Address,
    size: u64,
    stack: u32,
}

struct Block {
    site: usize,
    born: u64,
}

impl Builder {
    pub(crate) fn apply(&mut self, record: &Record) {
        self.stacks.apply(record);
        if let Event::ProcessStart { .. } | Event::ProcessEnd { .. } = record.event {
            self.running.remove(&record.process);
            return;
        }
        let process = self.running.entry(record.process).or_default();
        let request = process.apply(&record.event, &mut self.figures);
        let Some(request) = request.filter(|it| !it.address.is_null()) else {
            return;
        };
        let site = *process
            .site_of_stack
            .entry(request.stack)
            .or_insert_with(|| {
                let places = self.stacks.places(record.process, request.stack);
                let site = self
                    .sites
                    .insert_full(places.take(PROFILE_DEPTH).cloned().collect())
                    .0;
                self.figures
                    .resize_with(self.sites.len(), SiteCounts::default);
                site
            });
        process.begin(&request, site, &mut self.figures);
    }

    /// Whether any call so far had a stack.
    pub(crate) fn has_stacks(&self) -> bool {
        self.sites.iter().any(|places| !places.is_empty())
    }

    /// What has happened since the last call of this.
    pub(crate) fn take(&mut self) -> Changes {
        let sites = self.sites.iter().zip(&mut self.figures);
        sites
            .filter(|(_, figures)| **figures != SiteCounts::default())
            .map(|(places, figures)| (places.clone(), std::mem::take(figures)))
            .collect()
    }
}

impl Process {
    /// Ends the blocks that an event ends, and returns the one that it asks for.
    fn apply(&mut self, event: &Event, sites: &mut [SiteCounts]) -> Option<Request> {
        match *event {
            Event::Alloc {
                pool,
                address,
                size,
                stack,
                ..
            } => {
                return Some(Request {
                    pool,
                    address,
                    size,
                    stack,
                });
            }
            Event::Realloc {
                pool,
                old,
                address,
                size,
                stack,
                ..
            } => {
                if !address.is_null() || size == 0 {
                    self.free(pool, old, sites);
                }
                return Some(Request {
                    pool,
                    address,
                    size,
                    stack,
                });
            }
            Event::Reserve {
                point,
                address,
                size,
                stack,
            } => {
                let pool = self.pool_of_point.get(&point).copied().unwrap_or(point);
                self.reserved.insert(
                    point,
                    Request {
                        pool,
                        address,
                        size,
                        stack,
                    },
                );
            }
            Event::Commit { point, .. } => return self.reserved.remove(&point),
            Event::Free { pool, address, .. } => self.free(pool, address, sites),
            Event::PoolCreate { pool, arena, .. } if !pool.is_null() => {
                self.arena_of_pool.insert(pool, arena);
                self.pools_of_arena.entry(arena).or_default().insert(pool);
            }
            Event::PoolReset { pool } => self.empty(pool, sites),
            Event::PoolDestroy { pool } => self.destroy(pool, sites),
            Event::ArenaDestroy { arena } => {
                for pool in self.pools_of_arena.remove(&arena).unwrap_or_default() {
                    self.destroy(pool, sites);
                }
            }
            Event::PointCreate { point, pool, .. } => drop(self.pool_of_point.insert(point, pool)),
            Event::PointDestroy { point } => {
                self.pool_of_point.remove(&point);
                self.reserved.remove(&point);
            }
            _ => {}
        }
        None
    }

    fn begin(&mut self, request: &Request, site: usize, sites: &mut [SiteCounts]) {
        let figures = &mut sites[site];
        figures.calls += 1;
        figures.bytes = figures.bytes.saturating_add(request.size);
        let bound = request.size.checked_next_power_of_two().unwrap_or(u64::MAX);
        add_count(&mut figures.sizes, bound, 1);
        let born = self.clock + 1;
        let blocks = self.blocks.entry(request.pool).or_default();
        // An address that is given out again was freed, though the log missed it.
        if let Some(older) = blocks.insert(request.address, Block { site, born }) {
            self.end(&older, sites);
        }
        self.clock = born;
    }

    fn free(&mut self, pool: Address, address: Address, sites: &mut [SiteCounts]) {
        if let Some(block) = self
            .blocks
            .get_mut(&pool)
            .and_then(|it| it.remove(&address))
        {
            self.end(&block, sites);
        }
    }

    fn empty(&mut self, pool: Address, sites: &mut [SiteCounts]) {
        let blocks = self.blocks.remove(&pool).unwrap_or_default();
        blocks.values().for_each(|block| self.end(block, sites));
    }

    fn destroy(&mut self, pool: Address, sites: &mut [SiteCounts]) {
        self.empty(pool, sites);
        let arena = self.arena_of_pool.remove(&pool);
        if let Some(pools) = arena.and_then(|it| self.pools_of_arena.get_mut(&it)) {
            pools.remove(&pool);
        }
    }

    fn end(&self, block: &Block, sites: &mut [SiteCounts]) {
        let hex_digits = (self.clock - block.born)
            .checked_ilog(16)
            .map_or(0, |power| power + 1);
        let bound = 16_u64.saturating_pow(hex_digits);
        add_count(&mut sites[block.site].lifetimes, bound, 1);
    }
}
