//! Measuring one run of an allocator: its time, its latency and its memory.

mod calls;
mod memory;
mod together;

use std::time::Duration;

use serde::{Deserialize, Serialize};

use self::calls::CallTimes;
pub(crate) use self::calls::Latency;
pub(crate) use self::memory::Memory;
use self::memory::RunMeter;
use self::together::JointMeter;
use crate::Error;
use crate::engine::{Clock, Outcome, Performed, Threads, Watcher};
use crate::steps::Tape;
use crate::system::machine::{Machine, Shortfall};
use crate::system::resident::Resident;
use crate::system::timeline::{Axis, Timeline};
use crate::system::{clock, disguise};
use crate::worker::{Job, Task, Worker};

/// How one measured run is made. Every run writes to the pages that the program used, so each
/// allocator pays in time and in memory for the pages that it brings in.
#[derive(Clone, Copy, Serialize, Deserialize)]
pub(crate) struct RunSettings {
    /// What a worker has resident as it starts, when no library is preloaded.
    pub(crate) bare: Resident,
    pub(crate) threads: Threads,
    /// Whether the log's pauses are kept in real time.
    pub(crate) is_paced: bool,
    /// Whether single calls are timed and the budget is checked between them. That slows the
    /// calls, so the run's total time is of no use.
    pub(crate) times_single_calls: bool,
}

/// What a measured run saw.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub(crate) struct Reading {
    /// In the calls and in the first writes to their blocks, summed over the threads.
    pub(crate) seconds: f64,
    pub(crate) page_faults: u64,
    pub(crate) latency: Latency,
    pub(crate) memory: Memory,
    /// How many cores the run really had.
    pub(crate) cores: Option<u64>,
    pub(crate) shortfall: Option<Shortfall>,
}

impl RunSettings {
    /// Measures an allocator on all the processes of a tape.
    pub(crate) fn on(self, worker: &Worker, tape: &Tape) -> Result<Outcome<Reading>, Error> {
        let (axis, steps) = (tape.shape.axis(), tape.shape.steps);
        let mut joint = JointMeter::new(worker, axis, self.is_paced);
        let job = Measurement {
            run: self,
            axis,
            steps,
        };
        let outcome = worker.conduct(tape, &job, |all, next| joint.reach(all, next))?;
        let (outcome, seen) = outcome.replace(());
        joint.timeline.raise(seen.code);
        joint.timeline.join(&seen.timeline);
        Ok(outcome.with(Reading {
            seconds: seen.time.as_secs_f64(),
            page_faults: seen.page_faults,
            latency: Latency::of(seen.latencies),
            cores: Machine::here().cores,
            shortfall: (tape.shape.machine).shortfall(
                seen.is_bare,
                tape.shape.threads > 1,
                seen.asks_for_huge_pages,
            ),
            memory: Memory {
                last: joint.last.map_or(seen.last, |bytes| bytes + seen.code),
                code: seen.code,
                ..Memory::of(&joint.timeline, axis)
            },
        }))
    }
}

/// The job of each process in a measured run.
#[derive(Serialize, Deserialize)]
pub(crate) struct Measurement {
    run: RunSettings,
    /// Of the whole tree. The calls that are timed alone are spread over all its steps.
    axis: Axis,
    steps: u64,
}

/// What some of a run's processes saw.
#[derive(Default, Serialize, Deserialize)]
pub(crate) struct PartialReading {
    time: Duration,
    page_faults: u64,
    latencies: Vec<u32>,
    /// The memory while one of them was alone.
    timeline: Timeline,
    /// As in a [`Memory`], for the one that ended last.
    last: u64,
    code: u64,
    is_bare: bool,
    asks_for_huge_pages: bool,
}

impl Job for Measurement {
    const NAME: &str = "measure";
    const HAS_HUGE_PAGES: bool = true;
    type Seen = PartialReading;

    fn run(self, task: &Task<'_, '_>) -> Result<Outcome<PartialReading>, Error> {
        let Measurement { run, axis, steps } = self;
        let library = Resident::at_entry()?.less(run.bare);
        let calls = CallTimes::new(steps, run.times_single_calls);
        let mut meter = RunMeter::new(task, &calls, axis, library, run.times_single_calls)?;
        let clock = if run.is_paced {
            Clock::Paced
        } else {
            task.clock
        };
        let outcome = task.replay(run.threads, clock, &mut meter)?;
        let last = meter.last;
        Ok(outcome.with(PartialReading {
            time: calls.time(),
            page_faults: meter.page_faults,
            latencies: calls.latencies(),
            timeline: meter.timeline,
            last: last.total,
            code: last.total.saturating_sub(last.anonymous),
            is_bare: !disguise::is_worn(),
            asks_for_huge_pages: disguise::has_asked_for_huge_pages(),
        }))
    }

    fn join(mut sum: PartialReading, more: PartialReading) -> PartialReading {
        sum.time += more.time;
        sum.is_bare &= more.is_bare;
        sum.asks_for_huge_pages |= more.asks_for_huge_pages;
        sum.page_faults += more.page_faults;
        sum.latencies.extend(more.latencies);
        sum.timeline.join(&more.timeline);
        // All the processes share one copy of the library's code.
        (sum.last, sum.code) = (more.last, sum.code.max(more.code));
        sum
    }
}

/// Times the calls of a replay in this process, which touches no block.
#[derive(Default)]
pub(crate) struct Stopwatch(pub(crate) Duration);

impl Watcher for Stopwatch {
    #[inline]
    fn around(&mut self, perform: impl FnOnce(&mut Self) -> Performed) -> Performed {
        let start = clock::now();
        let performed = perform(self);
        self.0 += clock::now() - start;
        performed
    }
}

/// The job that replays nothing, and tells how much a worker has resident as it starts.
#[derive(Serialize, Deserialize)]
pub(crate) struct Idle;

impl Job for Idle {
    const NAME: &str = "idle";
    const HAS_HUGE_PAGES: bool = true;
    type Seen = Resident;

    fn run(self, _: &Task<'_, '_>) -> Result<Outcome<Resident>, Error> {
        Ok(Outcome::<()>::default().with(Resident::at_entry()?))
    }
}

/// What a worker has resident as it starts, when no library is preloaded.
pub(crate) fn bare_worker(like: &Worker, tape: &Tape) -> Result<Resident, Error> {
    // SAFETY: this job performs no steps.
    let one_process = unsafe { tape.of_member(tape.shape) }?;
    let outcome = like.without_library().run(&one_process, &Idle)?;
    match outcome.finding {
        Some(finding) => Err(Error::new(format!("an idle worker failed: {finding}"))),
        None => Ok(outcome.seen),
    }
}
