//! How far a supervised process has got, as it shows its supervisor.

use std::cell::Cell;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicU64, AtomicUsize};

use super::crew::CrewIndex;
use crate::system::resident::Counter;

/// The most threads that a supervised process may replay on at once.
pub(crate) const MAX_THREADS: usize = 8192;

thread_local! {
    /// Where this thread writes its number if it takes a fatal signal, and that number.
    static ON_CRASH: Cell<Option<(&'static AtomicUsize, usize)>> = const { Cell::new(None) };
}

/// The event that one thread is at, or 0. Each has a cache line to itself.
#[repr(C, align(64))]
pub(crate) struct Cursor(AtomicU64);

impl Cursor {
    #[inline]
    pub(crate) fn set(&self, event: u64) {
        self.0.store(event, Relaxed);
    }
}

/// All zeros is its state at the start.
#[repr(C)]
pub(crate) struct Progress {
    beats: AtomicU64,
    /// The event to blame while no thread is at one.
    reached: AtomicU64,
    /// Not zero during a wait that must not count as a hang.
    waits: AtomicU64,
    /// The resident bytes that the budget leaves out. It applies once this is set.
    harness_bytes: AtomicU64,
    /// One more than the crew index of the thread that took a fatal signal.
    crashed: AtomicUsize,
    /// The highest index in `cursors` that is in use.
    last_crew_index: AtomicUsize,
    cursors: [Cursor; MAX_THREADS],
}

/// The supervised side.
impl Progress {
    /// For a replay that nobody supervises.
    pub(super) fn unwatched() -> &'static Progress {
        // SAFETY: it holds only atomic integers.
        static UNWATCHED: Progress = unsafe { std::mem::zeroed() };
        &UNWATCHED
    }

    /// Shows that work goes on, though the event stays the same.
    pub(crate) fn beat(&self) {
        self.beats.fetch_add(1, Relaxed);
    }

    /// Gives the event to blame for a failure outside any call.
    pub(super) fn reach(&self, event: u64) {
        self.reached.store(event, Relaxed);
        self.beat();
    }

    /// Runs `wait`, which does not count as a hang however long it takes.
    pub(crate) fn waiting<T>(&self, wait: impl FnOnce() -> T) -> T {
        self.waits.store(1, Relaxed);
        let result = wait();
        self.waits.store(0, Relaxed);
        result
    }

    /// Starts the memory budget, leaving `harness_bytes` of resident memory out of it.
    pub(crate) fn exempt(&self, harness_bytes: u64) {
        self.harness_bytes.store(harness_bytes.max(1), Relaxed);
    }

    /// Leaves `harness_bytes` more out of the budget, once that has started.
    pub(crate) fn exempt_more(&self, harness_bytes: u64) {
        self.harness_bytes.fetch_add(harness_bytes, Relaxed);
    }

    /// As [`Progress::exempt`], for all that this process has now.
    pub(crate) fn exempt_present_memory(&self) {
        self.exempt(Counter::of(std::process::id()).map_or(0, |counter| counter.bytes()));
    }

    #[inline]
    pub(super) fn cursor(&self, crew_index: CrewIndex) -> &Cursor {
        &self.cursors[usize::from(crew_index)]
    }

    /// Readies the cursors of `count` threads.
    pub(super) fn expect_threads(&self, count: usize) {
        self.cursors[..count].iter().for_each(|it| it.set(0));
        self.last_crew_index.fetch_max(count - 1, Relaxed);
    }

    /// Notes that the calling thread has this crew index.
    pub(super) fn register_thread(&'static self, crew_index: CrewIndex) {
        ON_CRASH.set(Some((&self.crashed, usize::from(crew_index) + 1)));
    }

    /// Says that the calling thread has taken a fatal signal. It is async-signal-safe.
    pub(crate) fn note_crash() {
        if let Some((crashed, number)) = ON_CRASH.get() {
            let _ = crashed.compare_exchange(0, number, Relaxed, Relaxed);
        }
    }
}

/// The supervisor's side.
impl Progress {
    /// How much of the process's resident memory counts towards its budget, once it has started.
    pub(crate) fn charged(&self, resident: u64) -> Option<u64> {
        match self.harness_bytes.load(Relaxed) {
            0 => None,
            harness => Some(resident.saturating_sub(harness)),
        }
    }

    /// What the budget leaves out, or 0 until the process has started.
    pub(crate) fn exempted(&self) -> u64 {
        self.harness_bytes.load(Relaxed)
    }

    /// Readies it for another process of a tree. `exempted` is what that process's budget [leaves
    /// out](Progress::exempted), and `event` is blamed until the process reaches an event itself.
    pub(crate) fn hand_over(&self, exempted: u64, event: u64) {
        self.harness_bytes.store(exempted, Relaxed);
        self.reach(event);
    }

    /// A number that changes with any progress, or nothing during a wait that is no hang.
    pub(crate) fn pulse(&self) -> Option<u64> {
        let pulse = self
            .events()
            .fold(self.beats.load(Relaxed), u64::wrapping_add);
        (self.waits.load(Relaxed) == 0).then_some(pulse)
    }

    /// The event of the thread that crashed, or else the earliest that is under way.
    pub(crate) fn event(&self) -> u64 {
        let crew_index = self.crashed.load(Relaxed).checked_sub(1);
        let crashed = crew_index.and_then(|crew_index| self.events().nth(crew_index));
        let earliest = || self.events().filter(|&event| event > 0).min();
        let under_way = crashed.filter(|&event| event > 0).or_else(earliest);
        under_way.unwrap_or(self.reached.load(Relaxed))
    }

    fn events(&self) -> impl Iterator<Item = u64> {
        let crew_indexes = self.last_crew_index.load(Relaxed).saturating_add(1);
        self.cursors
            .iter()
            .take(crew_indexes)
            .map(|it| it.0.load(Relaxed))
    }
}
