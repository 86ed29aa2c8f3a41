//! Pauses a thread while the collector measures memory that is about to go.
//!
//! The program could measure it itself with `mincore`, but a seccomp filter might kill it for that.
//! A pause needs only `futex`, which every threaded program may call.

use core::sync::atomic::{AtomicU64, Ordering};
use core::time::Duration;

use crate::large;
use crate::session::Session;
use crate::wire::segment::{LARGE_BYTES, RINGS, Slot};
use crate::wire::{kind, sys};

const WAIT: Duration = Duration::from_millis(50);
/// How many waits a pause lasts at most, should the collector be stopped or held up.
const WAITS: u64 = 20;
/// Measuring takes time too, so a pause may last one more wait for each this many bytes measured.
const BYTES_PER_WAIT: u64 = 2 << 30;
/// In deciding whether a process is worth a pause at its end, each record counts as this many bytes.
const BYTES_PER_RECORD: u64 = 256;
/// What a forked child has from its parent counts as at most this many. A server's children would
/// otherwise all pause, even those that only go on to exec.
const MAX_INHERITED_BYTES: u64 = 4 << 20;

/// The [`weight`] that this process had when it was forked.
static INHERITED: AtomicU64 = AtomicU64::new(0);

/// How many bytes a process with so many records counts as.
fn weight(records: u64) -> u64 {
    large::live_bytes().saturating_add(records * BYTES_PER_RECORD)
}

/// To be called in a forked child, with the fork's ticket.
pub(crate) fn note_fork(ticket: u64) {
    INHERITED.store(weight(ticket), Ordering::Relaxed);
}

impl Session {
    /// Writes a `MEASURE_` record and waits until the collector has dealt with it. It does neither
    /// if the collector has no time to spare for so few `bytes`.
    #[cold]
    pub(crate) fn pause_for(self, kind: u8, address: u64, bytes: u64) {
        let segment = self.producer.segment;
        if bytes < segment.header.pause_from.load(Ordering::Relaxed)
            || !self.local.thread.can_pause()
        {
            return;
        }
        // This record makes sure that the next goes to the ring whose slot we wait on.
        self.write(kind::NOTHING, []);
        let Some(slot) = self.slot() else {
            return;
        };
        let pause = self.local.pauses.get().wrapping_add(1).max(1);
        self.local.pauses.set(pause);
        slot.pause.store(pause, Ordering::Relaxed);
        self.write(kind, [pause.into(), address]);
        sys::keeping_errno(|| {
            for _ in 0..WAITS + bytes / BYTES_PER_WAIT {
                if slot.pause.load(Ordering::Acquire) != pause || segment.is_closed() {
                    break;
                }
                if segment.header.collector.is_cut() {
                    return segment.close();
                }
                segment.wake_collector();
                sys::wait(&slot.pause, pause, WAIT);
            }
        });
        slot.pause.store(0, Ordering::SeqCst);
    }

    /// The slot of the calling thread's ring, if it has one.
    #[inline(always)]
    pub(crate) fn slot(self) -> Option<&'static Slot> {
        let writer = &self.local.thread.writers[0];
        let has_ring = writer.checkpoint.get() != 0
            && writer.image.get() == self.producer.image.load(Ordering::Relaxed);
        has_ring.then(|| &self.producer.segment.slots[writer.index.get() as usize % RINGS])
    }

    /// To be called when the process is about to exit or exec.
    pub(crate) fn before_end(self) {
        let records = self.write(kind::NOTHING, []);
        let inherited = INHERITED.load(Ordering::Relaxed);
        let bytes = weight(records).saturating_sub(inherited) + inherited.min(MAX_INHERITED_BYTES);
        self.pause_for(kind::MEASURE_PROCESS, 0, bytes.max(LARGE_BYTES));
        self.mark_running_threads(true);
    }

    /// Tells the collector whether the threads that are running now will last as long as the process.
    pub(crate) fn mark_running_threads(self, at_end: bool) {
        let segment = self.producer.segment;
        let image = self.producer.image.load(Ordering::Relaxed);
        for (slots, taken) in segment.slots.chunks(64).zip(&segment.header.taken) {
            let taken = taken.load(Ordering::Relaxed);
            let used = &slots[..(u64::BITS - taken.leading_zeros()) as usize];
            for slot in used {
                if slot.image.load(Ordering::Relaxed) == image && !slot.owner.is_cut() {
                    slot.at_end.store(at_end.into(), Ordering::Release);
                }
            }
        }
    }
}
