//! One thread's ring, with what the collector knows of that thread.

use std::sync::atomic::Ordering;

use super::interner::ThreadStacks;
use crate::collector::ring_reader::RingReader;
use crate::wire::segment::{Segment, Slot};
use crate::wire::sys;

pub(crate) struct ThreadRing<'a> {
    segment: &'a Segment,
    index: usize,
    pub(crate) reader: RingReader<'a>,
    /// The thread's number in the log, once it has a record there.
    pub(crate) thread: Option<u32>,
    /// Whether the thread had ended before the reader's last refresh.
    pub(crate) ended: bool,
    /// Whether it ended only because its whole process did.
    pub(crate) ended_with_process: bool,
    pub(super) stacks: ThreadStacks,
}

impl<'a> ThreadRing<'a> {
    pub(crate) fn new(segment: &'a Segment, index: usize) -> ThreadRing<'a> {
        let reader = RingReader::new(segment.ring(index));
        ThreadRing {
            segment,
            index,
            reader,
            thread: None,
            ended: false,
            ended_with_process: false,
            stacks: ThreadStacks::default(),
        }
    }

    fn slot(&self) -> &'a Slot {
        &self.segment.slots[self.index]
    }

    pub(crate) fn thread_id(&self) -> u32 {
        self.slot().thread_id.load(Ordering::Relaxed)
    }

    /// Whether the thread is running at this moment.
    pub(crate) fn is_running(&self) -> bool {
        !self.slot().owner.is_cut()
    }

    /// Whether the thread was running when its process began to exit or exec.
    pub(crate) fn was_running_at_end(&self) -> bool {
        self.slot().at_end.load(Ordering::Acquire) != 0
    }

    pub(crate) fn usable_size_calls(&self) -> u64 {
        self.slot().usable_size_calls.load(Ordering::Relaxed)
    }

    #[inline]
    pub(crate) fn is_spent(&self) -> bool {
        self.ended && self.reader.is_empty()
    }

    /// Lets the thread reuse what has been read.
    pub(crate) fn release(&self) {
        let waiting = &self.slot().waiting;
        if self.reader.release() && waiting.swap(0, Ordering::AcqRel) != 0 {
            sys::wake(waiting);
        }
    }

    /// Offers the ring to other threads. Its own must be gone.
    pub(crate) fn recycle(&self) {
        let slot = self.slot();
        slot.at_end.store(0, Ordering::Relaxed);
        slot.is_filtered.store(0, Ordering::Relaxed);
        slot.usable_size_calls.store(0, Ordering::Relaxed);
        slot.cursors.written.store(0, Ordering::Relaxed);
        slot.cursors.ticket.store(0, Ordering::Relaxed);
        slot.cursors.read.0.store(0, Ordering::Relaxed);
        self.segment.header.taken[self.index / 64]
            .fetch_and(!(1 << (self.index % 64)), Ordering::Release);
    }
}
