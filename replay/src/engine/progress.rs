//! How far a supervised process has got, as it shows its supervisor.

mod threads;

use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicU64, AtomicUsize};

use crate::engine::{Engine, Performed, Watcher};
use crate::steps::Step;
use crate::system::machine;

/// The most threads that a supervised process may replay on at once.
pub(crate) const MAX_THREADS: usize = 8192;

/// The event that one thread is at, or 0. Each has a cache line to itself.
#[repr(C, align(64))]
pub(crate) struct Cursor(AtomicU64);

impl Cursor {
    #[inline]
    pub(crate) fn set(&self, event: u64) {
        self.0.store(event, Relaxed);
    }
}

/// How far a supervised process has got. All zeros is its state at the start.
#[repr(C)]
pub(crate) struct Progress {
    beats: AtomicU64,
    /// The event to blame while no thread is at one.
    pub(crate) reached: AtomicU64,
    pub(crate) resting: AtomicU64,
    /// The resident bytes that the budget leaves out. It applies once this is set.
    harness_bytes: AtomicU64,
    /// One more than the index of the thread that took a fatal signal.
    pub(crate) culprit: AtomicUsize,
    /// The highest index in `cursors` that is in use.
    pub(crate) last_thread: AtomicUsize,
    pub(crate) cursors: [Cursor; MAX_THREADS],
}

impl Progress {
    /// Shows that work goes on, though the event stays the same.
    pub(crate) fn beat(&self) {
        self.beats.fetch_add(1, Relaxed);
    }

    /// Wraps the watcher of a serial replay, so that each event's number is shown.
    pub(crate) fn watch<'a, W>(&'a self, watcher: &'a mut W) -> Counting<'a, W> {
        Counting {
            cursor: &self.cursors[0],
            watcher,
        }
    }

    /// Counts the memory budget from this many resident bytes.
    pub(crate) fn exempt(&self, harness_bytes: u64) {
        self.harness_bytes.store(harness_bytes.max(1), Relaxed);
    }

    /// Leaves so many more bytes out of the budget, once that applies.
    pub(crate) fn exempt_more(&self, harness_bytes: u64) {
        self.harness_bytes.fetch_add(harness_bytes, Relaxed);
    }

    /// As [`Progress::exempt`], for all that this process has now.
    pub(crate) fn exempt_present_memory(&self) {
        self.exempt(machine::resident(std::process::id()).unwrap_or(0));
    }

    /// How much of the process's resident memory counts towards its budget, once it has started.
    pub(crate) fn charged(&self, resident: u64) -> Option<u64> {
        match self.harness_bytes.load(Relaxed) {
            0 => None,
            harness => Some(resident.saturating_sub(harness)),
        }
    }

    /// A number that changes with any progress, or nothing during a rest.
    pub(crate) fn pulse(&self) -> Option<u64> {
        let pulse = self
            .events()
            .fold(self.beats.load(Relaxed), u64::wrapping_add);
        (self.resting.load(Relaxed) == 0).then_some(pulse)
    }

    /// The event of the thread that crashed, or else the earliest that is under way.
    pub(crate) fn event(&self) -> u64 {
        let culprit = self.culprit.load(Relaxed).checked_sub(1);
        let signed = culprit
            .and_then(|index| self.events().nth(index))
            .filter(|&event| event > 0);
        let earliest = || self.events().filter(|&event| event > 0).min();
        signed
            .or_else(earliest)
            .unwrap_or(self.reached.load(Relaxed))
    }

    fn events(&self) -> impl Iterator<Item = u64> {
        let cursors = self
            .cursors
            .iter()
            .take(self.last_thread.load(Relaxed).saturating_add(1));
        cursors.map(|cursor| cursor.0.load(Relaxed))
    }
}

/// See [`Progress::watch`].
pub(crate) struct Counting<'a, W> {
    cursor: &'a Cursor,
    watcher: &'a mut W,
}

impl<W: Watcher> Watcher for Counting<'_, W> {
    #[inline]
    fn before(&mut self, step: &Step, engine: &Engine<'_>) -> Performed {
        self.cursor.set(step.at.event);
        self.watcher.before(step, engine)
    }

    #[inline]
    fn after(&mut self, step: &Step, engine: &Engine<'_>) -> Performed {
        self.watcher.after(step, engine)
    }

    fn finish(&mut self, engine: &Engine<'_>) -> Performed {
        self.watcher.finish(engine)
    }
}
