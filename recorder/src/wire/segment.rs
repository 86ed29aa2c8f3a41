//! The layout of the memory that all processes of a recording share with its collector.
//!
//! It starts as zeros, and only the pages in use ever become resident.

use core::sync::atomic::{AtomicU32, AtomicU64, Ordering};
use core::time::Duration;

use super::ring::{Cursors, Padded, Ring};
use super::sys::{self, Lifeline};

/// An image's number in the shared memory. They rise in the order of joining.
pub(crate) type ImageId = u32;

/// The most threads that can be recorded at one moment.
pub(crate) const RINGS: usize = 8192;
/// The three sizes of ring, as a count and a length in words. Threads take the largest that is
/// free. A large ring holds a busy thread's calls for the tens of milliseconds that a loaded
/// machine may keep the collector waiting. The many small ones are for programs with thousands of
/// threads.
const TIERS: [(usize, usize); 3] = [(8, 1 << 19), (56, 1 << 16), (RINGS - 64, 1 << 11)];
const WORDS: usize = extent(RINGS).0;

/// Where a ring starts among the words, and its length.
const fn extent(mut index: usize) -> (usize, usize) {
    let (mut tier, mut start) = (0, 0);
    while tier + 1 < TIERS.len() && index >= TIERS[tier].0 {
        let (count, length) = TIERS[tier];
        (tier, index, start) = (tier + 1, index - count, start + count * length);
    }
    (start + index * TIERS[tier].1, TIERS[tier].1)
}

/// Names the recording to its processes, as `rings:answers:sealed library:key:library`. The key is a
/// number, and the others are paths. With System V memory, the first two are ids and the third is empty.
pub(crate) const SESSION_VARIABLE: &str = "HEAPREPLAY_SESSION";
/// Where a process that has changed its user or its namespaces finds the preload library.
pub(crate) const CARRIED_LIBRARY: &core::ffi::CStr = c"/proc/self/fd/1001";

/// A bit of [`Header::losses`]: a thread found every ring taken.
pub(crate) const LOST_THREAD: u32 = 1;
/// A bit of [`Header::losses`]: signal handlers interrupted the recording of each other's calls.
pub(crate) const LOST_CALL: u32 = 2;
/// A bit of [`Header::losses`]: a thread waited for the collector for [`MAX_WAIT`], and gave up.
pub(crate) const LOST_COLLECTOR: u32 = 4;

/// The longest that a thread waits for a collector that takes nothing from it.
pub(crate) const MAX_WAIT: Duration = Duration::from_secs(2);

#[repr(C)]
pub(crate) struct Header {
    /// Random, so that a later segment with the same id is not mistaken for this one.
    pub(crate) key: AtomicU64,
    /// Not zero if allocations are recorded with their stacks. It is set before any process attaches.
    pub(crate) wants_stacks: AtomicU32,
    /// Not zero once nothing more will be read.
    pub(crate) closed: AtomicU32,
    pub(crate) losses: AtomicU32,
    /// How many process images have joined.
    pub(crate) images: AtomicU32,
    /// How many seccomp filters the command began under, or 0 if those forbid a probe's calls.
    pub(crate) filters: AtomicU32,
    pub(crate) collector: Lifeline,
    /// Not zero while the collector is idle and sleeps for long spells. A thread that writes a
    /// record must then wake it.
    pub(crate) dozing: Padded<AtomicU32>,
    /// The futex on which the collector sleeps between rounds. Storing 0 and waking it starts a
    /// round.
    pub(crate) sleeping: Padded<AtomicU32>,
    /// A bit per ring: set by the thread that takes it, cleared by the collector.
    pub(crate) taken: [AtomicU64; RINGS / 64],
    /// A bit per ring that is set up and that the collector has yet to notice.
    pub(crate) announced: [AtomicU64; RINGS / 64],
}

/// A ring's cursors and its owner.
#[repr(C)]
pub(crate) struct Slot {
    pub(crate) cursors: Cursors,
    pub(crate) owner: Lifeline,
    pub(crate) image: AtomicU32,
    pub(crate) thread_id: AtomicU32,
    /// The futex on which the owner sleeps while the ring is full.
    pub(crate) waiting: AtomicU32,
    /// Not zero if the owner was still running when its process began to exit or exec.
    pub(crate) at_end: AtomicU32,
    /// Not zero once the sampler has seen the process under a seccomp filter of its own.
    pub(crate) is_filtered: AtomicU32,
    pub(crate) usable_size_calls: AtomicU64,
}

impl Slot {
    pub(crate) fn is_running_in(&self, image: ImageId) -> bool {
        self.image.load(Ordering::Relaxed) == image && !self.owner.is_cut()
    }
}

#[repr(C)]
pub(crate) struct Segment {
    pub(crate) header: Header,
    pub(crate) slots: [Slot; RINGS],
    words: [AtomicU64; WORDS],
}

impl Segment {
    pub(crate) fn ring(&self, index: usize) -> Ring<'_> {
        let (start, length) = extent(index);
        Ring::new(&self.slots[index].cursors, &self.words[start..][..length])
    }

    /// The slots of an image's running threads.
    pub(crate) fn running_slots(&self, image: ImageId) -> impl Iterator<Item = &Slot> {
        let groups = self.slots.chunks(64).zip(&self.header.taken);
        let used = groups.flat_map(|(slots, taken)| {
            &slots[..(u64::BITS - taken.load(Ordering::Relaxed).leading_zeros()) as usize]
        });
        used.filter(move |slot| slot.is_running_in(image))
    }

    /// Takes the first free ring.
    pub(crate) fn take_ring(&self) -> Option<usize> {
        let set_lowest_clear = |bits: u64| Some(bits | bits.checked_add(1)?);
        (self.header.taken.iter().enumerate()).find_map(|(group, bits)| {
            let before = bits.fetch_update(Ordering::Acquire, Ordering::Relaxed, set_lowest_clear);
            Some(group * 64 + before.ok()?.trailing_ones() as usize)
        })
    }

    pub(crate) fn note_loss(&self, loss: u32) {
        self.header.losses.fetch_or(loss, Ordering::Relaxed);
    }

    pub(crate) fn has_loss(&self, loss: u32) -> bool {
        self.header.losses.load(Ordering::Relaxed) & loss != 0
    }

    pub(crate) fn is_closed(&self) -> bool {
        self.header.closed.load(Ordering::Acquire) != 0
    }

    pub(crate) fn close(&self) {
        self.header.closed.store(1, Ordering::Release);
    }

    /// Makes the collector look at the rings now.
    #[cold]
    pub(crate) fn wake_collector(&self) {
        if self.header.dozing.0.load(Ordering::Relaxed) != 0 {
            self.header.dozing.0.store(0, Ordering::Relaxed);
        }
        if self.header.sleeping.0.swap(0, Ordering::AcqRel) != 0 {
            sys::keeping_errno(|| sys::wake(&self.header.sleeping.0));
        }
    }
}
