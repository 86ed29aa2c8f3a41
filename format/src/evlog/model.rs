//! The state from which the encoder and the decoder both predict the next address, and the ops that
//! say which prediction was right.
//!
//! The model only predicts: a poor guess costs bytes, never exactness. So all processes share one,
//! and its size is fixed however many of them there are.

use crate::Address;

/// The columns of a block, in their stored order.
pub(super) const COLUMNS: usize = 7;

/// The first column has one byte, an *op*, for each record. It gives the kind of call, and says how
/// to work out the call's address.
pub(super) mod op {
    /// An op below [`RELEASE`] makes a block, and is `shape * PLACES + place`. The *shape* is the
    /// kind of call, and the *place* says where the new block lies.
    pub(crate) const PLACES: u8 = 24;
    pub(crate) const ALLOC: u8 = 0;
    pub(crate) const ALLOC_ZEROED: u8 = 1;
    pub(crate) const REALLOC: u8 = 2;
    pub(crate) const LIVE: u8 = 3;
    /// Added to a shape if the call has a stack.
    pub(crate) const WITH_STACK: u8 = 4;

    /// A place below this one reuses a freed address: it is an index into the size class's list of
    /// recent frees, newest first.
    pub(crate) const AT_LANE_END: u8 = 16;
    pub(crate) const AT_CLASS_END: u8 = 17;
    pub(crate) const NEAR_LANE_END: u8 = 18;
    pub(crate) const NEAR_CLASS_END: u8 = 19;
    pub(crate) const AT_LAST_FREE: u8 = 20;
    pub(crate) const UNALIGNED: u8 = 21;
    pub(crate) const IN_PLACE: u8 = 22;
    pub(crate) const FAILED: u8 = 23;

    /// An op that releases a block is this plus a *way*, which says how to find the block.
    pub(crate) const RELEASE: u8 = 192;
    pub(crate) const WITH_SIZE: u8 = 16;
    /// A way below this one is the block's age: 0 is the newest allocation. From this one up to
    /// [`LONG_STEP`], it is a small step from the lane's `released`.
    pub(crate) const SHORT_STEP: u8 = 6;
    pub(crate) const LONG_STEP: u8 = 12;
    pub(crate) const BY_ADDRESS: u8 = 13;
    pub(crate) const NULL: u8 = 14;
    /// Not a release: an event in the general encoding.
    pub(crate) const GENERAL: u8 = RELEASE + 15;

    /// Comes before a record whose [`Context`](super::Context) differs from the last. The bits
    /// below are added to it, to say what has changed.
    pub(crate) const CONTEXT: u8 = 224;
    pub(crate) const TIME: u8 = 1;
    pub(crate) const PROCESS: u8 = 2;
    pub(crate) const THREAD: u8 = 4;
    pub(crate) const POOL: u8 = 8;
    pub(crate) const ALIGN: u8 = 16;
}

/// How many allocations back a release can refer.
pub(super) const HISTORY: usize = 1 << 20;
const RECENT: usize = op::AT_LANE_END as usize;
const LANES: usize = 256;
pub(super) const CLASSES: usize = 256;

/// Where and when records happen, until an [`op::CONTEXT`] says otherwise.
#[derive(Clone, Copy, Default)]
pub(super) struct Context {
    pub(super) micros: u64,
    pub(super) process: u32,
    pub(super) thread: u32,
    pub(super) pool: Address,
}

/// The predictions for one thread. Threads are hashed to a fixed number of lanes.
#[derive(Clone, Copy, Default)]
pub(super) struct Lane {
    /// The number of the allocation that the last short or long step led to. The next step starts
    /// from it.
    pub(super) released: u32,
    /// Where the next block would lie if it came straight after the last *fresh* one: the last that
    /// did not reuse a recent free.
    pub(super) end: u64,
    pub(super) last_free: u64,
}

/// The predictions for each size class. Each field is an array by class, which is quicker to index
/// than an array of structs.
pub(super) struct Classes {
    /// As [`Lane::end`].
    pub(super) ends: [u64; CLASSES],
    /// Freed addresses, in no order.
    recent: [[u64; RECENT]; CLASSES],
    /// The order of `recent`, as sixteen 4-bit indexes into it. The lowest bits give the front of
    /// the list.
    orders: [u64; CLASSES],
}

impl Classes {
    /// Puts an address at the front of the class's list, and drops the last.
    #[inline(always)]
    pub(super) fn push(&mut self, class: u8, address: u64) {
        let order = &mut self.orders[usize::from(class)];
        *order = order.rotate_left(4);
        self.recent[usize::from(class)][*order as usize % RECENT] = address;
    }

    #[inline(always)]
    pub(super) fn peek(&self, class: u8, depth: u8) -> u64 {
        let place = self.orders[usize::from(class)] >> (4 * depth);
        self.recent[usize::from(class)][place as usize % RECENT]
    }

    /// Moves an entry to the back of the class's list.
    #[inline(always)]
    pub(super) fn demote(&mut self, class: u8, depth: u8) {
        let order = &mut self.orders[usize::from(class)];
        let from_depth = u64::MAX << (4 * depth);
        *order = *order & !from_depth | *order >> 4 & from_depth | *order >> (4 * depth) << 60;
    }
}

/// Sizes that glibc serves from the same bin share a class; above 2 KiB, eight to a doubling.
#[inline]
pub(super) fn class_of(size: u64) -> u8 {
    if size <= 2040 {
        return ((size + 7) / 16).max(1) as u8;
    }
    let log = size.ilog2();
    (48 + 8 * u64::from(log) + (size >> (log - 3) & 7)).min(255) as u8
}

pub(super) struct Model {
    pub(super) context: Context,
    /// A working copy of the current thread's lane. It is written back to `lanes` when the context
    /// changes.
    pub(super) lane: Lane,
    lanes: [Lane; LANES],
    pub(super) classes: Classes,
    /// The number that the next allocation gets.
    pub(super) allocations: u32,
}

impl Model {
    pub(super) fn new() -> Box<Model> {
        Box::new(Model {
            context: Context::default(),
            lane: Lane::default(),
            lanes: [Lane::default(); LANES],
            classes: Classes {
                ends: [0; CLASSES],
                recent: [[0; RECENT]; CLASSES],
                orders: [0xfedc_ba98_7654_3210; CLASSES],
            },
            allocations: 0,
        })
    }

    #[inline]
    pub(super) fn enter(&mut self, context: Context) {
        let lane_of = |context: Context| {
            let lane = context
                .process
                .wrapping_mul(37)
                .wrapping_add(context.thread);
            lane as usize % LANES
        };
        self.lanes[lane_of(self.context)] = self.lane;
        self.lane = self.lanes[lane_of(context)];
        self.context = context;
    }

    /// Notes an allocation at an address that was not among the recent frees.
    #[inline]
    pub(super) fn fresh(&mut self, address: u64, size: u64, class: u8) {
        let span = match self.context.pool {
            Address::NULL => size.max(9).wrapping_add(23) & !15,
            _ => size.wrapping_add(7) & !7,
        };
        self.lane.end = address.wrapping_add(span);
        self.classes.ends[usize::from(class)] = self.lane.end;
    }

    /// Notes that a block is free. Its class is `None` if the release gave its address, and not its
    /// allocation's number.
    #[inline]
    pub(super) fn freed(&mut self, address: u64, class: Option<u8>) {
        if let Some(class) = class {
            self.classes.push(class, address);
        }
        if address != 0 {
            self.lane.last_free = address;
        }
    }
}
