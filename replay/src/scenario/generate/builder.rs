//! Writes calls, and keeps them within what the allocator can hold.

use std::ops::RangeInclusive;

use fastrand::Rng;
use heapreplay_format::{Address, Event};

use super::Traits;
use crate::scenario::call::{Call, next_object};
use crate::steps::{Function, Moment, Via, malloc_alignment};
use crate::verify::survey::GROWING_HEAP_BYTES;

/// The most bytes that a trace has live, apart from sparse blocks.
const MOST_LIVE: u64 = 64 << 20;
/// What an allocator is taken to add to each block.
const OVERHEAD: u64 = 32;

/// A live block. Freeing it takes this, so that none is freed twice.
pub(super) struct HeldBlock {
    address: Address,
    pub(super) size: u64,
    align: u64,
    maker: Function,
    /// What it counts for against the room.
    cost: u64,
}

/// A block to be made. An alignment of 0 is the allocator's own.
#[derive(Clone, Copy, Default)]
pub(super) struct NewBlock {
    pub(super) size: u64,
    pub(super) align: u64,
    pub(super) zeroed: bool,
    pub(super) via: Option<Function>,
}

impl From<u64> for NewBlock {
    fn from(size: u64) -> NewBlock {
        NewBlock {
            size,
            ..NewBlock::default()
        }
    }
}

pub(in crate::scenario) struct Builder<'a> {
    pub(super) traits: &'a Traits,
    pub(super) rng: Rng,
    pub(super) turn: u64,
    /// The thread, the time and the pool of the next calls.
    pub(super) at: Moment,
    pub(super) pool: Address,
    /// From this size up, blocks are only sampled, and so take little memory.
    pub(super) sparse_from: u64,
    /// The most bytes that may be live.
    pub(super) room: u64,
    live: u64,
    pub(in crate::scenario) calls: Vec<Call>,
}

impl<'a> Builder<'a> {
    /// The same arguments give the same trace. `turn` counts a workload's traces, and the room is
    /// halved so many times.
    pub(in crate::scenario) fn new(
        traits: &'a Traits,
        seed: u64,
        turn: u64,
        halvings: u32,
    ) -> Self {
        Builder {
            traits,
            rng: Rng::with_seed(seed),
            turn,
            at: Moment::default(),
            pool: Address::NULL,
            sparse_from: u64::MAX,
            room: (traits.room / 2).min(MOST_LIVE) >> halvings,
            live: 0,
            calls: Vec::new(),
        }
    }

    pub(super) fn push(&mut self, event: Event) -> &mut Call {
        let index = self.calls.len();
        self.calls.push(Call::after(&self.calls, self.at, event));
        &mut self.calls[index]
    }

    /// Adds the call that makes an object.
    pub(super) fn make(&mut self, event: impl FnOnce(Address) -> Event) -> Address {
        Address(self.push(event(next_object(&self.calls))).id)
    }

    /// Has a malloc library's blocks used up to their usable size.
    pub(super) fn use_usable_sizes(&mut self) {
        if self.traits.is_malloc {
            self.push(Event::UsableSizes {});
        }
    }

    pub(super) fn end_thread(&mut self, thread: u32) {
        self.at.thread = thread;
        self.push(Event::ThreadEnd {});
        self.at.thread = 0;
    }

    /// Completes the last call, which asks for this size through this function.
    fn make_via(&mut self, function: Option<Function>, size: u64) {
        let divisors = [size.max(1), 2, 3, 4, 8, 24];
        let count = self.pick(&divisors);
        let count = if size.is_multiple_of(count) { count } else { 0 };
        if let Some(call) = self.calls.last_mut() {
            call.is_sparse = size >= self.sparse_from;
            call.via = function.filter(|_| self.traits.is_malloc).map(|function| {
                let count = if function.takes_count() { count } else { 0 };
                Via { function, count }
            });
        }
    }

    /// Counts a block against the room, and returns its cost if it fits.
    fn admit(&mut self, size: u64, align: u64) -> Option<u64> {
        let is_free_of_charge = self.traits.room >= GROWING_HEAP_BYTES && size >= self.sparse_from;
        let cost = if is_free_of_charge {
            0
        } else {
            size + align + OVERHEAD
        };
        let is_granted = size <= self.traits.largest && align <= self.traits.alignment;
        (is_granted && self.live + cost <= self.room).then(|| {
            self.live += cost;
            cost
        })
    }

    fn give_back(&mut self, cost: u64) {
        self.live -= if self.traits.takes_back { cost } else { 0 };
    }

    /// Makes a block, unless that is more than the allocator can be asked for.
    pub(super) fn alloc(&mut self, request: impl Into<NewBlock>) -> Option<HeldBlock> {
        let NewBlock {
            size,
            mut align,
            zeroed,
            via,
        } = request.into();
        let zeroed = zeroed && self.traits.has(Function::Calloc);
        // Rust code asks for all the small alignments.
        if align == 0 && !self.traits.has_own_alignment {
            align = self
                .pick(&[1, 1, 2, 4, 8, 8, 16])
                .min(self.traits.alignment);
        }
        let cost = self.admit(size, align)?;
        let (pool, stack) = (self.pool, 0);
        let address = self.make(|address| Event::Alloc {
            pool,
            address,
            size,
            align,
            zeroed,
            stack,
        });
        let owed = if align == 0 {
            malloc_alignment(size)
        } else {
            align
        };
        let via = via.filter(|&it| self.can_use(it) && it.can_make(size, owed, zeroed));
        self.make_via(via, size);
        Some(HeldBlock {
            address,
            size,
            align,
            maker: via.unwrap_or(Function::usual(size, owed, zeroed)),
            cost,
        })
    }

    /// Has an allocation point make a block.
    pub(super) fn reserve(&mut self, point: Address, size: u64) -> Option<HeldBlock> {
        let (align, maker) = (self.traits.alignment.min(8), Function::Malloc);
        let cost = self.admit(size, align)?;
        let address = self.make(|address| Event::Reserve {
            point,
            address,
            size,
            stack: 0,
        });
        self.push(Event::Commit {
            point,
            address,
            size: 0,
        });
        Some(HeldBlock {
            address,
            size,
            align,
            maker,
            cost,
        })
    }

    fn can_use(&self, function: Function) -> bool {
        let has = |function| self.traits.is_malloc && self.traits.has(function);
        has(function) && function.deleter().is_none_or(has)
    }

    /// Resizes a block, if it may be and there is room.
    pub(super) fn resize(&mut self, block: &mut HeldBlock, size: u64) {
        self.resize_via(block, size, None);
    }

    pub(super) fn resize_via(&mut self, block: &mut HeldBlock, size: u64, via: Option<Function>) {
        if size == 0 || block.maker.deleter().is_some() || !self.traits.has(Function::Realloc) {
            return;
        }
        // Malloc's realloc keeps no alignment but its own.
        let align = if self.traits.is_malloc {
            0
        } else {
            block.align
        };
        let Some(cost) = self.admit(size, align) else {
            return;
        };
        self.give_back(block.cost);
        (block.size, block.align, block.maker, block.cost) = (size, align, Function::Realloc, cost);
        self.push(Event::Realloc {
            pool: self.pool,
            old: block.address,
            address: block.address,
            size,
            align,
            stack: 0,
        });
        self.make_via(via.filter(|&it| self.can_use(it)), size);
    }

    pub(super) fn free(&mut self, block: HeldBlock) {
        self.free_via(block, None);
    }

    /// Rendering puts a function that suits the block in the place of one that does not.
    pub(super) fn free_via(&mut self, block: HeldBlock, via: Option<Function>) {
        self.give_back(block.cost);
        self.cut(&block, 0);
        self.make_via(via.filter(|&it| self.can_use(it)), 0);
    }

    /// Frees all but the first `kept` bytes of a block.
    pub(super) fn cut(&mut self, block: &HeldBlock, kept: u64) {
        let (pool, address, size) = (self.pool, block.address, 0);
        self.push(Event::Free {
            pool,
            address,
            size,
        })
        .offset = kept;
    }

    pub(super) fn free_all(&mut self, blocks: impl IntoIterator<Item = HeldBlock>) {
        blocks.into_iter().for_each(|block| self.free(block));
    }

    /// Frees through any function that may release the block, but for a resize to zero.
    pub(super) fn free_anyhow(&mut self, block: HeldBlock) {
        let via = self.any_function(|it| {
            it.is_release() && it.can_release(block.maker, block.size, block.align.max(1))
        });
        self.free_via(block, via);
    }

    /// Stops counting blocks that were released along with their pool.
    pub(super) fn forget(&mut self, blocks: impl IntoIterator<Item = HeldBlock>) {
        self.live -= blocks.into_iter().map(|block| block.cost).sum::<u64>();
    }

    pub(super) fn any_function(&mut self, suits: impl Fn(Function) -> bool) -> Option<Function> {
        let all = self.traits.functions.iter().copied();
        let suitable: Vec<Function> = all.filter(|&it| suits(it)).collect();
        self.rng.choice(suitable)
    }

    pub(super) fn pick<T: Copy>(&mut self, choices: &[T]) -> T {
        choices[self.rng.usize(..choices.len())]
    }

    pub(super) fn one_in(&mut self, count: u32) -> bool {
        self.rng.u32(..count) == 0
    }

    pub(super) fn take_any(&mut self, blocks: &mut Vec<HeldBlock>) -> Option<HeldBlock> {
        (!blocks.is_empty()).then(|| blocks.swap_remove(self.rng.usize(..blocks.len())))
    }

    /// The largest size of which a few blocks fit.
    pub(super) fn most_size(&self) -> u64 {
        self.traits.largest.min(self.room / 4).max(1)
    }

    /// A size of which each doubling is as likely as any other. One in three is near a boundary.
    pub(super) fn size(&mut self, range: RangeInclusive<u64>) -> u64 {
        let most = self.most_size().min(*range.end());
        let least = (*range.start()).clamp(1, most);
        let shift = self.rng.u32(least.ilog2()..=most.ilog2());
        let mut size = self.rng.u64(1 << shift..2 << shift);
        if self.one_in(3) {
            let boundaries = &self.traits.boundaries;
            let next = boundaries.get(boundaries.partition_point(|&it| it < size));
            size = (next.unwrap_or(&size) + self.rng.u64(..3)).saturating_sub(1);
        }
        size.clamp(least, most)
    }

    /// A request of any kind, and mostly a plain one.
    pub(super) fn request(&mut self, sizes: RangeInclusive<u64>) -> NewBlock {
        let mut request = NewBlock::from(self.size(sizes));
        match self.rng.u32(..16) {
            0 | 1 => request.zeroed = true,
            2 => request.align = self.traits.alignment.min(1 << self.rng.u32(3..13)),
            _ => {}
        }
        request
    }

    /// As [`Builder::request`], and one in four goes through any entry point that suits it.
    pub(super) fn any_request(&mut self, sizes: RangeInclusive<u64>) -> NewBlock {
        let mut request = self.request(sizes);
        if request.align > 0 || self.one_in(4) {
            let NewBlock {
                size,
                align,
                zeroed,
                ..
            } = request;
            let is_aligned = |it: Function| it.takes_alignment() || it.can_make(1, 4096, false);
            request.via = self.any_function(|it| {
                it.can_make(size, align, zeroed) && is_aligned(it) == (align > 0)
            });
        }
        request
    }
}
