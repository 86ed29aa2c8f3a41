//! What a process holds at one moment, and the records that re-create it.

mod conditions;
mod table;

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use crate::{Address, Event, Record};
use conditions::{Conditions, Touches};
use table::SharedTable;

/// The present state of one process, kept by applying its records in order.
///
/// Records that contradict the state are ignored. The unlogged blocks of an
/// [`Event::BufferSpan`] are not kept.
#[derive(Clone, Default)]
pub struct LiveState {
    /// How many records have been applied. Blocks and facts are stamped with it, so that a snapshot
    /// can give them in their first order.
    clock: u64,
    process: u32,
    micros: u64,
    heap: SharedTable<Block>,
    touches: Touches,
    conditions: Conditions,
    /// Ordered by pool and address, to find the block that a truncation falls in.
    pooled: Arc<BTreeMap<(Address, Address), Block>>,
    /// The events that are still in force, such as the creation of a pool that still exists. Each
    /// has the `clock` at which it came.
    facts: BTreeMap<(Address, Fact), (u64, Event)>,
    /// The [membership](LiveState::membership) of every pool and point.
    parts: BTreeSet<(Address, Fact, Address)>,
    /// Module, frame and stack events in their first order. It matters, because a frame's address
    /// refers to the modules that were loaded when the frame was recorded.
    code: rpds::VectorSync<Event>,
    threads: BTreeMap<u32, Thread>,
    last_thread: Option<u32>,
}

#[derive(Clone, Copy)]
struct Block {
    born: u64,
    size: u64,
    align: u64,
    stack: u32,
    thread: u32,
}

#[derive(Clone, Copy)]
struct Thread {
    born: u64,
    tid: Option<u64>,
}

/// The kind of a fact. It is part of the key, since one address can have several facts: an arena
/// and its first pool may even share an address.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Fact {
    Arena,
    CommitLimit,
    Spare,
    Pool,
    Point,
    Reservation,
    Label,
    Extension(u64),
}

impl LiveState {
    /// The state before any record.
    pub fn new() -> LiveState {
        LiveState::default()
    }

    /// Updates the state with the process's next record.
    pub fn apply(&mut self, record: &Record) {
        self.clock += 1;
        (self.process, self.micros) = (record.process, record.micros);
        self.track_thread(record);
        let (born, thread) = (self.clock, record.thread);
        let block = |size, align, stack| Block {
            born,
            size,
            align,
            stack,
            thread,
        };
        match record.event {
            Event::Alloc {
                pool,
                address,
                size,
                align,
                stack,
                ..
            }
            | Event::Live {
                pool,
                address,
                size,
                align,
                stack,
            } => {
                self.add(pool, address, block(size, align, stack));
            }
            Event::Free { pool, address, .. } => self.release(pool, address),
            Event::Touch {
                address,
                offset,
                size,
            } => {
                let limit = self.heap.get(address).map_or(0, |block| block.size);
                self.touches
                    .add(address, offset, offset.saturating_add(size).min(limit));
            }
            Event::Realloc {
                pool,
                old,
                address,
                size,
                align,
                stack,
            } => {
                let mut touches = None;
                if !address.is_null() || size == 0 {
                    touches = pool.is_null().then(|| self.touches.take(old)).flatten();
                    self.release(pool, old);
                }
                self.add(pool, address, block(size, align, stack));
                if let Some(parts) = touches.filter(|_| !address.is_null()) {
                    self.touches.put(address, parts, size);
                }
            }
            Event::Commit { point, .. } => {
                let reserved = self.facts.remove(&(point, Fact::Reservation));
                if let Some((
                    _,
                    Event::Reserve {
                        address,
                        size,
                        stack,
                        ..
                    },
                )) = reserved
                    && let Some(&(_, Event::PointCreate { pool, .. })) =
                        self.facts.get(&(point, Fact::Point))
                {
                    self.add(pool, address, block(size, 0, stack));
                }
            }
            _ => self.apply_rare(&record.event),
        }
    }

    /// The state of a child that is forked now: all of this but the threads and the resident memory.
    pub fn forked(&self) -> LiveState {
        LiveState {
            threads: BTreeMap::new(),
            last_thread: None,
            conditions: self.conditions.forked(),
            ..self.clone()
        }
    }

    /// Records that re-create this state from nothing, with the process and time of the last one
    /// applied. Blocks come in their order of allocation, each on the thread that made it or, if
    /// that has ended, on the first that has not. Each is followed by its touches.
    pub fn snapshot(&self) -> impl Iterator<Item = Record> + '_ {
        self.records(true)
    }

    /// As [`snapshot`](LiveState::snapshot), with no thread events and everything on thread 0.
    pub fn snapshot_without_threads(&self) -> impl Iterator<Item = Record> + '_ {
        self.records(false)
    }

    fn records(&self, with_threads: bool) -> impl Iterator<Item = Record> + '_ {
        let threads = self.threads.iter().filter(move |_| with_threads);
        let first = threads.clone().next().map_or(0, |(&number, _)| number);
        let starts = threads.filter_map(|(&number, thread)| {
            Some((number, Event::ThreadStart { tid: thread.tid? }))
        });

        let mut facts: Vec<_> = self.facts.values().collect();
        facts.sort_unstable_by_key(|(born, _)| born);
        let (reservations, facts): (Vec<_>, Vec<_>) = facts
            .into_iter()
            .map(|(_, event)| event)
            .partition(|event| matches!(event, Event::Reserve { .. }));

        let heap = self
            .heap
            .iter()
            .map(|(address, block)| ((Address::NULL, address), block));
        let pooled = self.pooled.iter().map(|(&key, block)| (key, block));
        let mut blocks: Vec<_> = heap
            .chain(pooled)
            .map(|(key, block)| (block.born, key, block))
            .collect();
        blocks.sort_unstable_by_key(|&(born, ..)| born);
        let blocks = blocks
            .into_iter()
            .flat_map(move |(born, (pool, address), block)| {
                let Block {
                    size,
                    align,
                    stack,
                    thread,
                    ..
                } = *block;
                let maker = self.threads.get(&thread);
                let runs = with_threads && maker.is_some_and(|maker| maker.born <= born);
                let event = Event::Live {
                    pool,
                    address,
                    size,
                    align,
                    stack,
                };
                let thread = if runs { thread } else { first };
                let touches = self.touches.events(address).filter(move |_| pool.is_null());
                std::iter::once(event)
                    .chain(touches)
                    .map(move |event| (thread, event))
            });

        let on_first = move |event: &Event| (first, event.clone());
        starts
            .chain(self.conditions.events().map(on_first))
            .chain(self.code.iter().chain(facts).map(on_first))
            .chain(blocks)
            .chain(reservations.into_iter().map(on_first))
            .map(|(thread, event)| Record {
                process: self.process,
                thread,
                micros: self.micros,
                event,
            })
    }

    fn track_thread(&mut self, record: &Record) {
        let born = self.clock;
        match record.event {
            Event::ThreadStart { tid } => {
                self.threads.insert(
                    record.thread,
                    Thread {
                        born,
                        tid: Some(tid),
                    },
                );
            }
            Event::ThreadEnd {} => {
                self.threads.remove(&record.thread);
                self.last_thread = None;
            }
            _ if self.last_thread == Some(record.thread) => {}
            Event::Touch { .. } | Event::Rewrite { .. } => {}
            ref event if event.is_circumstance() => {}
            _ => {
                self.threads
                    .entry(record.thread)
                    .or_insert(Thread { born, tid: None });
                self.last_thread = Some(record.thread);
            }
        }
    }

    fn add(&mut self, pool: Address, address: Address, block: Block) {
        match (pool, address) {
            (_, Address::NULL) => None,
            (Address::NULL, _) => {
                self.touches.take(address);
                self.heap.set(address, Some(block))
            }
            _ => Arc::make_mut(&mut self.pooled).insert((pool, address), block),
        };
    }

    fn release(&mut self, pool: Address, address: Address) {
        let whole = match pool {
            Address::NULL => {
                self.touches.take(address);
                self.heap.set(address, None)
            }
            _ => Arc::make_mut(&mut self.pooled).remove(&(pool, address)),
        };
        if whole.is_some() {
            self.facts.remove(&(address, Fact::Label));
        } else if !pool.is_null()
            && let Some((&(_, start), block)) = Arc::make_mut(&mut self.pooled)
                .range_mut((pool, Address::NULL)..(pool, address))
                .next_back()
        {
            block.size = block.size.min(address.0 - start.0);
        }
    }

    fn apply_rare(&mut self, event: &Event) {
        let key = match *event {
            Event::ArenaCreate { arena, .. } => (arena, Fact::Arena),
            Event::ArenaExtend { arena, .. } => (arena, Fact::Extension(self.clock)),
            Event::CommitLimit {
                arena,
                refused: false,
                ..
            } => (arena, Fact::CommitLimit),
            Event::SpareLimit { arena, .. } | Event::SpareFraction { arena, .. } => {
                (arena, Fact::Spare)
            }
            Event::PoolCreate { pool, .. } => (pool, Fact::Pool),
            Event::PointCreate { point, .. } => (point, Fact::Point),
            Event::Reserve { point, address, .. } if !address.is_null() => {
                (point, Fact::Reservation)
            }
            Event::Label { address, .. } => (address, Fact::Label),
            Event::ArenaDestroy { arena } => return self.destroy_arena(arena),
            Event::PoolDestroy { pool } => return self.destroy_pool(pool),
            Event::PoolReset { pool } => return self.empty_pool(pool),
            Event::PointDestroy { point } => return self.destroy_point(point),
            Event::ModuleUnload { address } => return self.unload(address),
            Event::ModuleLoad { .. } | Event::Frame { .. } | Event::Stack { .. } => {
                return self.code.push_back_mut(event.clone());
            }
            _ => return self.conditions.apply(event, self.clock),
        };
        if !key.0.is_null() {
            self.forget(key.0, [key.1]);
            self.parts.extend(Self::membership(event));
            self.facts.insert(key, (self.clock, event.clone()));
        }
    }

    fn unload(&mut self, module: Address) {
        // If nothing was recorded since the module was loaded, no frame refers to it.
        let is_load = |event: &Event| matches!(*event, Event::ModuleLoad { address, .. } if address == module);
        match self.code.last().is_some_and(is_load) {
            true => _ = self.code.drop_last_mut(),
            false => (self.code).push_back_mut(Event::ModuleUnload { address: module }),
        }
    }

    fn destroy_arena(&mut self, arena: Address) {
        for pool in self.parts_of(arena, Fact::Pool) {
            self.destroy_pool(pool);
        }
        self.forget(
            arena,
            [Fact::Arena, Fact::CommitLimit, Fact::Spare, Fact::Label],
        );
        let all = (arena, Fact::Extension(0))..=(arena, Fact::Extension(u64::MAX));
        self.facts.extract_if(all, |_, _| true).for_each(drop);
    }

    fn destroy_pool(&mut self, pool: Address) {
        self.empty_pool(pool);
        for point in self.parts_of(pool, Fact::Point) {
            self.destroy_point(point);
        }
        self.forget(pool, [Fact::Pool, Fact::Label]);
    }

    fn destroy_point(&mut self, point: Address) {
        self.forget(point, [Fact::Point, Fact::Reservation, Fact::Label]);
    }

    fn empty_pool(&mut self, pool: Address) {
        if pool.is_null() {
            (self.heap, self.touches) = Default::default();
        }
        for point in self.parts_of(pool, Fact::Point) {
            self.forget(point, [Fact::Reservation]);
        }
        let blocks = (pool, Address::NULL)..=(pool, Address(u64::MAX));
        Arc::make_mut(&mut self.pooled)
            .extract_if(blocks, |_, _| true)
            .for_each(drop);
    }

    fn forget<const N: usize>(&mut self, address: Address, facts: [Fact; N]) {
        for fact in facts {
            if let Some((_, event)) = self.facts.remove(&(address, fact))
                && let Some(membership) = Self::membership(&event)
            {
                self.parts.remove(&membership);
            }
        }
    }

    /// For an event that creates a pool or a point: its owner (an arena or a pool), its kind, and
    /// its own address.
    fn membership(event: &Event) -> Option<(Address, Fact, Address)> {
        match *event {
            Event::PoolCreate { pool, arena, .. } => Some((arena, Fact::Pool, pool)),
            Event::PointCreate { point, pool, .. } => Some((pool, Fact::Point, point)),
            _ => None,
        }
    }

    fn parts_of(&self, owner: Address, sort: Fact) -> Vec<Address> {
        let all = (owner, sort, Address::NULL)..=(owner, sort, Address(u64::MAX));
        self.parts.range(all).map(|&(.., part)| part).collect()
    }
}
