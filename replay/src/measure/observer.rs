//! What a memory pass notes: resident memory, page faults and the time of each call.

use std::time::{Duration, Instant};

use hdrhistogram::Histogram;
use serde::{Deserialize, Serialize};

use crate::Error;
use crate::engine::{Engine, Fault, Finding, Performed, Watcher};
use crate::steps::{Moment, Op, Step};
use crate::system::clock::{self, Pace};
use crate::system::machine;
use crate::system::resident::{exact_resident, high_water, touch};
use crate::worker::{Task, supervise};

/// The budget is checked after so many bytes have been asked for.
const BYTES_BETWEEN_CHECKS: u64 = 1 << 20;
/// About as fast as a processor clears pages.
const BYTES_PER_NANOSECOND: u64 = 8;
const LONGEST_CALL_NANOS: u64 = 1 << 40;

/// What the parent tells a memory pass.
#[derive(Clone, Copy, Serialize, Deserialize)]
pub(super) struct Brief {
    /// What a worker has resident as it starts, when no library is preloaded.
    pub(super) bare_bytes: u64,
    /// The event at which the live bytes peak.
    pub(super) peak_event: u64,
    /// If the pace is kept, the logged time at which the trace ends.
    pub(super) pace_until: Option<u64>,
}

/// The time of one call, in nanoseconds. The names are JSON keys.
#[derive(Clone, Copy, Debug, Default, Serialize, Deserialize)]
pub(crate) struct Latency {
    pub(crate) p50: u64,
    pub(crate) p99: u64,
    pub(crate) p999: u64,
    pub(crate) max: u64,
}

#[derive(Clone, Copy, Serialize, Deserialize)]
pub(super) struct Observed {
    pub(super) peak_rss: u64,
    pub(super) final_rss: u64,
    pub(super) page_faults: u64,
    pub(super) latency: Latency,
}

pub(super) struct Observer<'task> {
    task: &'task Task,
    brief: Brief,
    /// What the library cost before its first call.
    fixed_bytes: u64,
    /// The part of the resident memory that is ours. It stays the same from `start` on.
    harness_bytes: u64,
    /// Counted exactly just after the live bytes peaked.
    resident_at_peak: Option<u64>,
    unchecked_bytes: u64,
    faults_before: u64,
    nanos: Histogram<u64>,
    clock_cost: Duration,
    call_start: Instant,
    pace: Option<Pace>,
    latest: Moment,
}

impl<'task> Observer<'task> {
    /// `entry_bytes` is what was resident before the harness took any memory.
    pub(super) fn new(task: &'task Task, brief: Brief, entry_bytes: u64) -> Result<Self, Error> {
        let nanos = Histogram::new_with_max(LONGEST_CALL_NANOS, 2);
        let mut nanos = nanos.map_err(|error| Error::new(error.to_string()))?;
        // This writes every counter, and so makes them resident.
        nanos.reset();
        Ok(Observer {
            task,
            brief,
            fixed_bytes: entry_bytes.saturating_sub(brief.bare_bytes),
            harness_bytes: 0,
            resident_at_peak: None,
            unchecked_bytes: 0,
            faults_before: 0,
            nanos,
            clock_cost: clock::clock_cost(),
            call_start: Instant::now(),
            pace: brief.pace_until.map(|_| Pace::new()),
            latest: Moment::default(),
        })
    }

    /// To be called once the harness has all the memory that it will use.
    pub(super) fn start(&mut self) -> Result<(), Error> {
        self.harness_bytes = exact_resident()?.saturating_sub(self.fixed_bytes);
        self.task.progress().exempt(self.harness_bytes);
        self.faults_before = clock::page_faults();
        Ok(())
    }

    /// Whether all earlier steps must be done, and `pause` called, before the step at `at`.
    #[inline]
    pub(super) fn wants_pause(&self, at: Moment) -> bool {
        self.awaits_sample(at)
            || self
                .pace
                .as_ref()
                .is_some_and(|pace| !pace.has_reached(at.micros))
    }

    #[inline]
    fn awaits_sample(&self, at: Moment) -> bool {
        self.resident_at_peak.is_none() && at.event > self.brief.peak_event
    }

    #[cold]
    pub(super) fn pause(&mut self, at: Moment) {
        if self.awaits_sample(at) {
            self.resident_at_peak = Some(exact_resident().unwrap_or(0));
        }
        self.wait_for(at.micros);
    }

    fn wait_for(&mut self, micros: u64) {
        if let Some(pace) = &mut self.pace {
            self.task.progress().resting(|| pace.wait_for(micros));
        }
    }

    /// Notes a call that took `time`, and asked for `bytes` that have been touched.
    #[inline]
    pub(super) fn note_call(&mut self, time: Duration, bytes: u64) {
        let nanos = time.saturating_sub(self.clock_cost).as_nanos() as u64;
        self.nanos.saturating_record(nanos);
        // A call may take more than it was asked for, but hardly more than it had time to fill.
        self.unchecked_bytes += bytes + nanos * BYTES_PER_NANOSECOND;
    }

    /// Every call up to the one at `at` is done. Checks the budget, if that is due.
    #[inline]
    pub(super) fn reach(&mut self, at: Moment) -> Performed {
        self.latest = at;
        if self.unchecked_bytes < BYTES_BETWEEN_CHECKS {
            return Ok(());
        }
        self.unchecked_bytes = 0;
        self.check_budget(machine::resident(std::process::id()).unwrap_or(0))
    }

    fn check_budget(&self, resident: u64) -> Performed {
        let (charged, budget) = (
            resident.saturating_sub(self.harness_bytes),
            self.task.memory_budget,
        );
        if charged <= budget {
            return Ok(());
        }
        let cause = supervise::over_budget(charged, budget);
        Err(Finding::new(
            Fault::MemoryBudget,
            self.latest,
            &[],
            format_args!("the allocator {cause}"),
        ))
    }

    pub(super) fn conclude(mut self) -> Result<Result<Observed, Box<Finding>>, Error> {
        let page_faults = clock::page_faults() - self.faults_before;
        // If the live bytes peak at the last event, a purge while we wait must not hide that.
        self.pause(Moment {
            event: u64::MAX,
            micros: self.brief.pace_until.unwrap_or(0),
            thread: 0,
        });
        let last = exact_resident()?;
        let peak = high_water()?
            .max(last)
            .max(self.resident_at_peak.unwrap_or(0));
        let [p50, p99, p999, max] =
            [0.5, 0.99, 0.999, 1.0].map(|q| self.nanos.value_at_quantile(q));
        Ok(self.check_budget(peak).map(|()| Observed {
            peak_rss: peak.saturating_sub(self.harness_bytes),
            final_rss: last.saturating_sub(self.harness_bytes),
            page_faults,
            latency: Latency {
                p50,
                p99,
                p999,
                max,
            },
        }))
    }
}

impl Watcher for Observer<'_> {
    #[inline]
    fn before(&mut self, step: &Step, _: &Engine<'_>) -> Performed {
        if self.wants_pause(step.at) {
            self.pause(step.at);
        }
        self.call_start = Instant::now();
        Ok(())
    }

    #[inline]
    fn after(&mut self, step: &Step, engine: &Engine<'_>) -> Performed {
        let time = self.call_start.elapsed();
        let (block, kept) = match &step.op {
            Op::Alloc { block, .. } | Op::Commit { block, .. } | Op::Span { block, .. } => {
                (block, 0)
            }
            Op::Realloc { old, block } => (block, old.size),
            Op::Free(_)
            | Op::Release(_)
            | Op::FreePart { .. }
            | Op::Truncate { .. }
            | Op::Reserve { .. } => {
                self.note_call(time, 0);
                return self.reach(step.at);
            }
            _ => return Ok(()),
        };
        if engine.has_memory() {
            // SAFETY: the block is live, and has this size.
            unsafe { touch(engine.pointer(block.slot), kept, block.size) };
        }
        self.note_call(time, block.size);
        self.reach(step.at)
    }
}
