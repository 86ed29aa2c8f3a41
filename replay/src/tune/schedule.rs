//! Shares the time limit among the parts of a search, and ends the runs that overstay it.

use std::sync::{Mutex, OnceLock};
use std::time::{Duration, Instant};

use crate::Error;
use crate::compare::Rounds;
use crate::engine::{Fault, Finding, Outcome};
use crate::measure::Reading;
use crate::steps::Moment;
use crate::system::{interrupt, locked};
use crate::units::Seconds;

/// Stands for no limit, and cannot overflow a clock.
pub(super) const A_YEAR: Duration = Duration::from_secs(365 * 24 * 3600);
/// A run is given up once it has taken this many times as long as the recorded set-up's first,
/// and once more for each job that it may have had to wait for...
const PATIENCE_FACTOR: u32 = 10;
/// ...and this much more, which a busy machine or a cluster's queue may add to any run.
const LEAST_PATIENCE: Duration = Duration::from_secs(15);

pub(super) struct Schedule {
    start: Instant,
    end: Instant,
    /// No run of the current part of the search begins after this.
    last_start: Mutex<Instant>,
}

impl Schedule {
    pub(super) fn new(limit: Duration) -> Schedule {
        let start = Instant::now();
        let end = start + limit.min(A_YEAR);
        let last_start = Mutex::new(end);
        Schedule {
            start,
            end,
            last_start,
        }
    }

    /// Lets runs begin until this share of all the time has passed.
    pub(super) fn allow(&self, share: f64) {
        *locked(self.last_start.lock()) = self.start + (self.end - self.start).mul_f64(share);
    }

    /// Holds the runs of these rounds to the schedule. One that comes too late gives [`Error::Stopped`].
    /// The first has no limit, as nothing can be said without it.
    pub(super) fn hold<'a>(&'a self, rounds: Rounds<'a>) -> Rounds<'a> {
        let (recorded, jobs) = (rounds.measured[0].name(), rounds.jobs as u32);
        let patience = OnceLock::<Duration>::new();
        rounds.through(move |runner, worker, run| {
            let (start, mut worker) = (Instant::now(), worker.clone());
            let is_past = |time| {
                patience.get().is_some() && Instant::now() >= time || interrupt::is_requested()
            };
            if is_past(*locked(self.last_start.lock())) {
                return Err(Error::Stopped);
            }
            let deadline = patience
                .get()
                .map_or(start + A_YEAR, |&it| self.end.min(start + it));
            worker.limits.deadline = Some(deadline);
            let outcome = runner(&worker, run);
            match outcome {
                // Ctrl-C reaches the worker too, whose death we may see before our own signal.
                Err(_) if is_past(self.end) => Err(Error::Stopped),
                // Every candidate is compared with the recorded set-up, so that cannot be passed over.
                Err(Error::Stopped) if worker.setup.name() != recorded => {
                    let waited = Seconds(start.elapsed().as_secs_f64());
                    Ok(given_up(
                        Fault::Hang,
                        &format!("it hung or was very slow, and was given up after {waited}"),
                    ))
                }
                outcome => {
                    patience.get_or_init(|| {
                        start.elapsed() * (PATIENCE_FACTOR + jobs) + LEAST_PATIENCE
                    });
                    outcome
                }
            }
        })
    }
}

/// The outcome of a candidate that is passed over for this cause.
pub(super) fn given_up(fault: Fault, cause: &str) -> Outcome<Reading> {
    Finding::new(fault, Moment::default(), &[], format_args!("{cause}")).into()
}
