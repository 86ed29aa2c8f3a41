//! A window: the next few calls of the log, sorted into rounds that need no waiting within them.

use std::alloc::Layout;
use std::ops::Range;
use std::ptr::{self, NonNull};
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicPtr, AtomicU64};
use std::time::{Duration, Instant};

use heapreplay_pools::Heap;

use crate::steps::{Block, Op, Shape, Slot, Step};
use crate::system::resident::{resident_vec, touch};

/// The most calls in a window.
const CAPACITY: usize = 4096;

/// Numbers a running thread. It is used again once that has ended.
pub(super) type Seat = u16;

#[derive(Clone, Copy, PartialEq, Eq)]
enum Kind {
    Alloc,
    AllocZeroed,
    Realloc,
    Free,
}

/// Each has a cache line to itself, as neighbours may belong to different threads.
#[repr(align(64))]
pub(super) struct Call {
    pub(super) event: u64,
    /// After the call: 0 for a free.
    pub(super) size: u64,
    old_size: u64,
    /// The block before the call, if an earlier window made it; and then the block after it.
    pointer: AtomicPtr<u8>,
    nanos: AtomicU64,
    slot: Slot,
    /// The call in this window that made the block.
    maker: Option<u16>,
    round: u16,
    seat: Seat,
    kind: Kind,
    align_log2: u8,
    old_align_log2: u8,
}

impl Call {
    pub(super) fn time(&self) -> Duration {
        Duration::from_nanos(self.nanos.load(Relaxed))
    }
}

/// The calls that one thread makes in one round.
pub(super) struct Lane {
    pub(super) round: u16,
    pub(super) seat: Seat,
    pub(super) places: Range<usize>,
}

/// What is done besides the calls.
#[derive(Clone, Copy)]
pub(super) struct Duties {
    pub(super) time_each: bool,
    pub(super) touch: bool,
}

pub(super) struct Window {
    pub(super) calls: Vec<Call>,
    /// The round, seat and index of each call, in that order.
    order: Vec<(u16, Seat, u16)>,
    /// What its calls allocate and free. Any order of them keeps the live bytes this near the log's.
    traffic: u64,
    slack_bytes: u64,
    /// By slot: where its block was as the window opened.
    blocks: Vec<AtomicPtr<u8>>,
    /// By slot: one more than the index of the last call in the window that gave it a block, or 0.
    makers: Vec<u16>,
    /// By seat: the round of its last call.
    rounds: Vec<u16>,
}

fn zeros<T: Default>(count: usize) -> Vec<T> {
    let mut values = resident_vec(count);
    values.resize_with(count, T::default);
    values
}

impl Window {
    pub(super) fn new(shape: &Shape, seats: usize, slack_bytes: u64) -> Window {
        Window {
            calls: resident_vec(CAPACITY),
            order: resident_vec(CAPACITY),
            traffic: 0,
            slack_bytes,
            blocks: zeros(shape.slots),
            makers: zeros(shape.slots),
            rounds: zeros(seats),
        }
    }

    pub(super) fn is_full(&self) -> bool {
        self.calls.len() == CAPACITY || self.traffic > self.slack_bytes
    }

    /// Adds the malloc call that stands for a step, if any does.
    #[inline]
    pub(super) fn add(&mut self, step: &Step, seat: Seat) {
        let empty = |block: &Block| Block { size: 0, ..*block };
        let (kind, old, new) = match (&step.op, step.op.born(), step.op.died()) {
            (
                Op::Alloc {
                    block,
                    zeroed: true,
                },
                ..,
            ) => (Kind::AllocZeroed, empty(block), *block),
            (_, Some(block), _) => (Kind::Alloc, empty(block), *block),
            (_, _, Some(block)) => (Kind::Free, *block, empty(block)),
            (Op::Realloc { old, block }, ..) => (Kind::Realloc, *old, *block),
            (&Op::Truncate { block, old_size }, ..) => (
                Kind::Realloc,
                Block {
                    size: old_size,
                    ..block
                },
                block,
            ),
            _ => return,
        };
        let (slot, index) = (new.slot as usize, self.calls.len() as u16);
        let maker = self.makers[slot].checked_sub(1);
        self.makers[slot] = if kind == Kind::Free { 0 } else { index + 1 };
        let round = &mut self.rounds[usize::from(seat)];
        if let Some(maker) = maker.map(|maker| &self.calls[usize::from(maker)]) {
            *round = (*round).max(maker.round + u16::from(maker.seat != seat));
        }
        self.order.push((*round, seat, index));
        self.traffic += old.size.abs_diff(new.size);
        self.calls.push(Call {
            event: step.at.event,
            size: new.size,
            old_size: old.size,
            pointer: AtomicPtr::new(self.blocks[slot].load(Relaxed)),
            nanos: AtomicU64::new(0),
            slot: new.slot,
            maker,
            round: *round,
            seat,
            kind,
            align_log2: new.align_log2,
            old_align_log2: old.align_log2,
        });
    }

    /// Readies the lanes, once every call is added.
    pub(super) fn close(&mut self) {
        self.order.sort_unstable();
    }

    /// By round, and within it by seat.
    pub(super) fn lanes(&self) -> impl Iterator<Item = Lane> {
        let mut end = 0;
        self.order
            .chunk_by(|a, b| (a.0, a.1) == (b.0, b.1))
            .map(move |lane| {
                end += lane.len();
                Lane {
                    round: lane[0].0,
                    seat: lane[0].1,
                    places: end - lane.len()..end,
                }
            })
    }

    pub(super) fn calls_at(&self, places: Range<usize>) -> impl Iterator<Item = &Call> {
        self.order[places]
            .iter()
            .map(|&(.., index)| &self.calls[usize::from(index)])
    }

    /// Brings a lane into this processor's cache, which is no part of an allocator's time.
    pub(super) fn fetch(&self, places: Range<usize>) {
        self.calls_at(places)
            .for_each(|call| call.nanos.store(0, Relaxed));
    }

    /// Makes a call, and returns whether it succeeded.
    ///
    /// # Safety
    ///
    /// Each call is made once, on the same allocator, after those of earlier rounds and those before
    /// it in its lane have succeeded. `duties` asks for touching only if blocks have memory.
    #[inline]
    pub(super) unsafe fn make(&self, call: &Call, heap: &mut dyn Heap, duties: Duties) -> bool {
        let holder = call
            .maker
            .map_or(call, |maker| &self.calls[usize::from(maker)]);
        let old = NonNull::new(holder.pointer.load(Relaxed)).unwrap_or(NonNull::dangling());
        // Translation bounds sizes and alignments, so the fallback is never taken.
        let layout = |size: u64, align_log2: u8| {
            Layout::from_size_align(size as usize, 1 << align_log2).unwrap_or(Layout::new::<()>())
        };
        let (before, after) = (
            layout(call.old_size, call.old_align_log2),
            layout(call.size, call.align_log2),
        );
        let start = duties.time_each.then(Instant::now);
        let result = match call.kind {
            Kind::Alloc => heap.alloc(after),
            Kind::AllocZeroed => heap.alloc_zeroed(after),
            // SAFETY: steps are consistent, and the call that made the block is done.
            Kind::Realloc => unsafe { heap.realloc(old, before, after) },
            Kind::Free => {
                // SAFETY: as above.
                unsafe { heap.free(old, before) };
                Ok(old)
            }
        };
        if let Some(start) = start {
            call.nanos.store(start.elapsed().as_nanos() as u64, Relaxed);
        }
        call.pointer
            .store(result.map_or(ptr::null_mut(), NonNull::as_ptr), Relaxed);
        if let (Ok(block), true) = (result, duties.touch) {
            // SAFETY: the block is live and has this size, or the range is empty.
            unsafe { touch(block, call.old_size, call.size) };
        }
        result.is_ok()
    }

    /// Notes where the blocks are now, and opens the next window.
    pub(super) fn advance(&mut self) {
        for call in self.calls.drain(..) {
            *self.blocks[call.slot as usize].get_mut() = call.pointer.into_inner();
            self.makers[call.slot as usize] = 0;
            self.rounds[usize::from(call.seat)] = 0;
        }
        self.order.clear();
        self.traffic = 0;
    }
}
