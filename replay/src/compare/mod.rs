//! Comparing allocators: runs in turns, the test of what is beyond the noise, and the verdict.

mod comparison;
pub(crate) mod noise;
mod ranges;
mod ranking;
mod rounds;
mod samples;
mod self_check;
mod service;
#[cfg(test)]
pub(crate) mod tests;
mod verdict;

use std::time::{Duration, Instant};

pub(crate) use self::comparison::{Comparison, ComparisonPlan, ReplayedMachine, workers};
pub(crate) use self::noise::{Difference, Margin, Paired};
pub(crate) use self::ranges::RangeVerdict;
pub(crate) use self::ranking::{Mark, Rank, Ranking};
pub(crate) use self::rounds::{Accuracy, Figure, Measured, Method, Purpose, Rounds};
pub(crate) use self::samples::Samples;
pub(crate) use self::self_check::{SelfCheck, off_by, recorded_worker};
pub(crate) use self::service::{LEAST_MICROS_FOR_MEAN, Service, lost_program};
pub(crate) use self::verdict::Verdict;
use crate::Error;
use crate::system::parallel;

/// An allocator whose place is undecided gets this many runs however long they take, and then more
/// while there is time.
pub(crate) const FEWEST_RUNS: usize = 5;
const MOST_RUNS: usize = 41;
/// There is time until the measuring has taken this many times the program's own CPU time, but for
/// at most half as long again as the first runs took...
const PATIENCE_FACTOR: u32 = 5;
/// ...though a comparison may always take this long.
const LEAST_TIME: Duration = Duration::from_secs(2);
/// Runs that are made at once share the last cache, and more of them would crowd it.
const MOST_TIMED_AT_ONCE: usize = 2;

/// How many timed runs to make.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Timing {
    None,
    Runs(usize),
    /// One, and no run for latency.
    Once,
    /// As many as the noise test needs, within a time limit. Those on one thread go side by side.
    UntilDecided,
}

/// Measures each allocator. `begin` is called with the allocator's name before each run.
fn measure(
    mut rounds: Rounds<'_>,
    timing: Timing,
    program_time: Option<Duration>,
    begin: &(dyn Fn(&str) + Sync),
) -> Result<Vec<Measured>, Error> {
    let _phase = tracing::info_span!("measuring").entered();
    let start = Instant::now();
    // Every allocator gets the first runs. The rest go to those that the noise test has not placed.
    let (purpose, first_runs, most_runs, figures) = match timing {
        Timing::None => (Purpose::Memory, 1, FEWEST_RUNS, &Figure::ALL[1..]),
        Timing::Runs(count) => (Purpose::Time, count, count, &[][..]),
        Timing::Once => (Purpose::Time, 1, 1, &[][..]),
        Timing::UntilDecided => (Purpose::Time, 2, MOST_RUNS, &Figure::ALL[..]),
    };
    if timing == Timing::UntilDecided {
        rounds.timed_jobs = parallel::whole_cores().min(MOST_TIMED_AT_ONCE);
    }
    if purpose == Purpose::Time && timing != Timing::Once {
        rounds.run(Purpose::Latency, |_| true, begin)?;
    }
    let bearable = program_time.map_or(Duration::MAX, |it| it.saturating_mul(PATIENCE_FACTOR));
    let (mut open, mut time) = (Vec::from_iter(0..rounds.measured.len()), Duration::MAX);
    for made in 1..=most_runs {
        rounds.run(purpose, |index| open.contains(&index), begin)?;
        if made >= first_runs {
            // An allocator that has missed a round stays out, as its later runs could not be paired
            // with the others'.
            let unsettled = Verdict::new(&rounds.measured).unsettled(figures);
            open.retain(|index| unsettled.contains(index));
        }
        if made == FEWEST_RUNS && timing == Timing::UntilDecided {
            time = (start.elapsed() * 3 / 2).min(bearable).max(LEAST_TIME);
        }
        if made >= first_runs && open.len() < 2 || start.elapsed() > time {
            break;
        }
    }
    Ok(rounds.measured)
}
