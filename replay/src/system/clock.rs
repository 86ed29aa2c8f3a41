//! Timing an allocator on a machine that has other work, and keeping a trace's pace.

use std::time::{Duration, Instant};

/// Times `work` on the wall clock, less any time for which this thread was ready but had no
/// processor. If the work itself sleeps, as on a lock, all of its time counts.
#[inline]
pub(crate) fn timed<T>(work: impl FnOnce() -> T) -> (T, Duration) {
    let sleeps = || usage(libc::RUSAGE_THREAD).ru_nvcsw;
    let (sleeps_before, running_before) = (sleeps(), running_time());
    let start = Instant::now();
    let result = work();
    let elapsed = start.elapsed();
    let running = running_time().saturating_sub(running_before);
    let was_displaced = elapsed > running && sleeps() == sleeps_before;
    (result, if was_displaced { running } else { elapsed })
}

/// What reading the clock twice adds to a time.
pub(crate) fn clock_cost() -> Duration {
    let mut costs = [(); 101].map(|()| Instant::now().elapsed());
    costs.sort_unstable();
    costs[costs.len() / 2]
}

/// The page faults of every thread of this process so far.
pub(crate) fn page_faults() -> u64 {
    let usage = usage(libc::RUSAGE_SELF);
    (usage.ru_minflt + usage.ru_majflt) as u64
}

fn usage(whose: libc::c_int) -> libc::rusage {
    // SAFETY: the structure is all integers.
    let mut usage = unsafe { std::mem::zeroed() };
    // SAFETY: the pointer is to a live rusage.
    unsafe { libc::getrusage(whose, &raw mut usage) };
    usage
}

fn running_time() -> Duration {
    let mut time = libc::timespec {
        tv_sec: 0,
        tv_nsec: 0,
    };
    // SAFETY: the pointer is to a live timespec.
    unsafe { libc::clock_gettime(libc::CLOCK_THREAD_CPUTIME_ID, &raw mut time) };
    Duration::new(time.tv_sec as u64, time.tv_nsec as u32)
}

/// Holds a replay to the logged times. One that falls behind does not catch up by cutting the
/// program's pauses short.
pub(crate) struct Pace {
    start: Instant,
    /// The logged time that we have reached, and when it was due.
    reached: Option<(u64, Duration)>,
}

impl Pace {
    /// How much of a gap between two logged times may have been work rather than a pause.
    const GRAIN: Duration = Duration::from_millis(2);

    pub(crate) fn new() -> Pace {
        Pace {
            start: Instant::now(),
            reached: None,
        }
    }

    #[inline]
    pub(crate) fn has_reached(&self, micros: u64) -> bool {
        self.reached.is_some_and(|(reached, _)| micros <= reached)
    }

    pub(crate) fn wait_for(&mut self, micros: u64) {
        let now = self.start.elapsed();
        let (reached, was_due) = self.reached.unwrap_or((micros, now));
        let gap = Duration::from_micros(micros.saturating_sub(reached));
        let due = was_due.max(now.saturating_sub(Pace::GRAIN)) + gap;
        self.reached = Some((micros.max(reached), due));
        std::thread::sleep(due.saturating_sub(now));
    }
}
