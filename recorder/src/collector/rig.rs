//! A collector with no program, for tests and fuzzing. The caller writes the rings.

use std::sync::atomic::{AtomicU32, Ordering};
use std::sync::mpsc;

use heapreplay_format::{LogFile, Record};

use super::{Collector, Host, Measuring, Output};
use crate::shared_memory::SharedMemory;
use crate::wire::segment::Segment;
use crate::wire::sys;

pub(crate) struct Rig<'a> {
    pub(crate) segment: &'a Segment,
    collector: Collector<'a>,
}

/// Runs `script`, ends the recording, and returns all that was logged. With `measures`, memory is
/// logged as for a command, though no sampler runs.
pub(crate) fn collect(measures: bool, script: impl FnOnce(&mut Rig<'_>)) -> Vec<Record> {
    let memory = SharedMemory::new().expect("shared memory can be made");
    let mut records = Vec::new();
    let mut watcher = |record: Option<&Record>| records.extend(record.cloned());
    let log = LogFile::create("/dev/null", None).expect("/dev/null can be written");
    // SAFETY: the memory is new, and the line is let go below.
    unsafe { memory.become_collector(false) }.expect("there are robust futexes");
    let (segment, host, (sampler, _)) = (memory.segment(), Host::inspect(), mpsc::channel());
    let measuring = measures.then_some(Measuring { host, sampler });
    let collector = Collector::new(segment, Output::new(log, Some(&mut watcher)), measuring);
    let mut rig = Rig { segment, collector };
    script(&mut rig);
    rig.settle();
    rig.collector.finish();
    drop(rig);
    memory.segment().header.collector.let_go();
    records
}

impl Rig<'_> {
    /// Starts a thread of an image, and returns its ring.
    pub(crate) fn start_thread(&self, image: u32) -> usize {
        let ring = self.segment.take_ring().expect("a ring is free");
        let slot = &self.segment.slots[ring];
        slot.image.store(image, Ordering::Relaxed);
        slot.thread_id.store(sys::thread_id(), Ordering::Relaxed);
        self.set_running(ring, true);
        self.segment.header.announced[ring / 64].fetch_or(1 << (ring % 64), Ordering::Release);
        ring
    }

    /// Sets the ring's lifeline as the kernel would.
    pub(crate) fn set_running(&self, ring: usize, is_running: bool) {
        let mutex = self.segment.slots[ring].owner.mutex.get();
        // SAFETY: the mutex is larger than this, aligned, and used by nobody else.
        let words = unsafe { &*mutex.cast::<[AtomicU32; 2]>() };
        words
            .iter()
            .for_each(|word| word.store(is_running.into(), Ordering::Release));
    }

    pub(crate) fn write(&self, ring: usize, ticket: u64, kind: u8, fields: &[u64]) {
        let ring = self.segment.ring(ring);
        let position = ring.cursors.written.load(Ordering::Relaxed);
        ring.publish(position, ticket, kind, fields.iter().copied());
    }

    /// Does enough rounds for all that is in the rings to be written, unless it is held.
    pub(crate) fn settle(&mut self) {
        for _ in 0..6 {
            self.collector.round();
        }
    }
}
