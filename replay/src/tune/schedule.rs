//! Shares the time limit among the phases of a search, and ends the runs that overstay it.

use std::sync::Mutex;
use std::time::{Duration, Instant};

use crate::Error;
use crate::compare::Rounds;
use crate::engine::{Fault, Finding, Outcome};
use crate::measure::Reading;
use crate::steps::Moment;
use crate::system::units::Seconds;
use crate::system::{interrupt, locked};
use crate::worker::{Stopped, Worker};

/// Stands for no limit, and cannot overflow a clock.
pub(super) const A_YEAR: Duration = Duration::from_secs(365 * 24 * 3600);
/// A run is given up once it has taken this many times as long as the recorded set-up's first,
/// and once more for each job that it may have had to wait for...
const PATIENCE_FACTOR: u32 = 10;
/// ...and this much more, which a busy machine or a cluster's queue may add to any run.
const TIME_LIMIT: Duration = Duration::from_secs(15);

#[derive(Clone, Copy)]
pub(super) enum Phase {
    /// Call sites are tried in pools of their own.
    Sites,
    Exploring,
    /// The leaders are run again, and without each of their settings.
    Settling,
    Timing,
}

impl Phase {
    /// What is kept back for the phases after this one: about how many runs they need, and the
    /// largest share of the time that they may get.
    fn reserve(self) -> (u32, f64) {
        match self {
            Phase::Sites => (200, 0.7),
            Phase::Exploring => (60, 0.5),
            Phase::Settling => (35, 0.35),
            Phase::Timing => (0, 0.0),
        }
    }
}

pub(super) struct Schedule {
    end: Instant,
    /// The time that was left when the search began, or last began to explore. The phases share it.
    span: Mutex<Duration>,
    traces: u32,
    jobs: u32,
    /// The deadline of the current phase. Before the first phase there is none, as nothing can be
    /// said without one run.
    deadline: Mutex<Instant>,
    /// The longest that the recorded set-up's first run took on any trace.
    usual_run: Mutex<Duration>,
}

impl Schedule {
    pub(super) fn new(limit: Duration, traces: usize, jobs: usize) -> Schedule {
        Schedule {
            end: Instant::now() + limit.min(A_YEAR),
            span: Mutex::new(limit.min(A_YEAR)),
            traces: traces as u32,
            jobs: jobs as u32,
            deadline: Mutex::new(Instant::now() + A_YEAR),
            usual_run: Mutex::default(),
        }
    }

    pub(super) fn enter(&self, phase: Phase) {
        let (runs, share) = phase.reserve();
        let mut span = locked(self.span.lock());
        if matches!(phase, Phase::Exploring) {
            *span = self.left();
        }
        *locked(self.deadline.lock()) = self.end - self.time_for(runs).min(span.mul_f64(share));
    }

    /// Whether there is time left for `runs` runs on each trace.
    pub(super) fn has_time_for(&self, runs: u32) -> bool {
        self.left() > self.time_for(runs) && !interrupt::is_requested()
    }

    fn left(&self) -> Duration {
        self.end.saturating_duration_since(Instant::now())
    }

    /// About how long `runs` runs on each trace take, one after the other.
    fn time_for(&self, runs: u32) -> Duration {
        *locked(self.usual_run.lock()) * runs * self.traces
    }

    /// Makes one run with `make`, which must end it at the deadline that it is given, or at Ctrl-C.
    /// Returns none if the run overstayed, and [`Stopped`] if the phase is over. `is_first` says that
    /// it is a trace's first run, which shows how long one takes.
    pub(super) fn run<T>(
        &self,
        is_first: bool,
        make: impl FnOnce(Instant) -> Result<T, Error>,
    ) -> Result<Option<T>, Error> {
        let (start, deadline) = (Instant::now(), *locked(self.deadline.lock()));
        if start >= deadline || interrupt::is_requested() {
            return Err(Stopped.into());
        }
        // A run that is under way may finish after its phase, but not after the time limit.
        let deadline = (deadline + self.time_for(2)).min(self.end.max(deadline));
        let is_over = || Instant::now() >= deadline || interrupt::is_requested();
        let patience = if is_first { A_YEAR } else { self.patience() };
        match make(deadline.min(start + patience)) {
            // Ctrl-C reaches the worker too, whose death we may see before our own signal.
            Err(_) if is_over() => Err(Stopped.into()),
            Err(error) if error.cause::<Stopped>().is_some() => Ok(None),
            made => {
                if is_first {
                    let mut usual = locked(self.usual_run.lock());
                    *usual = start.elapsed().max(*usual);
                }
                made.map(Some)
            }
        }
    }

    fn patience(&self) -> Duration {
        *locked(self.usual_run.lock()) * (PATIENCE_FACTOR + self.jobs) + TIME_LIMIT
    }

    /// Holds the runs of these rounds, which are made on this machine, to the schedule.
    pub(super) fn take_over<'a>(&'a self, rounds: Rounds<'a>) -> Rounds<'a> {
        let is_first = Mutex::new(true);
        let recorded = rounds.measured[0].name();
        rounds.through(move |runner, worker, run| {
            let is_first = std::mem::take(&mut *locked(is_first.lock()));
            let outcome = self.run(is_first, |deadline| {
                let mut worker: Worker = worker.clone();
                worker.limits.deadline = Some(deadline);
                runner(&worker, run)
            })?;
            match outcome {
                Some(outcome) => Ok(outcome),
                // Every candidate is compared with the recorded set-up, so that cannot be skipped.
                None if worker.setup.name() == recorded => Err(Stopped.into()),
                None => Ok(given_up(&format!(
                    "it hung or was very slow, and was given up after {}",
                    Seconds(self.patience().as_secs_f64())
                ))),
            }
        })
    }
}

/// The outcome of a candidate that is passed over for this cause.
pub(super) fn given_up(cause: &str) -> Outcome<Reading> {
    Finding::new(Fault::Hang, Moment::default(), &[], format_args!("{cause}")).into()
}
