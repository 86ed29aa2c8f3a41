//! Comparing allocators: runs in turns, the test of what is beyond the noise, and the verdict.

mod comparison;
mod doubts;
mod noise;
mod ranges;
mod ranking;
mod rounds;
mod samples;
mod self_check;
#[cfg(test)]
pub(crate) mod tests;
mod verdict;

use std::time::{Duration, Instant};

pub(crate) use self::comparison::{Comparison, Request, workers};
pub(crate) use self::doubts::Doubts;
pub(crate) use self::noise::{Difference, Margin, Paired};
pub(crate) use self::ranges::RangeVerdict;
pub(crate) use self::ranking::{Place, Ranking};
pub(crate) use self::rounds::{Figure, Measured, Method, Purpose, Rounds};
pub(crate) use self::samples::Samples;
pub(crate) use self::self_check::{SelfCheck, recorded_worker};
pub(crate) use self::verdict::Verdict;
use crate::Error;

/// Fewer timed runs than this cannot tell a difference from noise.
pub(crate) const FEWEST_RUNS: usize = 5;
const MOST_RUNS: usize = 41;
/// While the ranking is undecided, extra runs go on until the measuring has taken this many times
/// the program's own CPU time, but for at most half as long as the first runs took...
const PATIENCE_FACTOR: u32 = 8;
/// ...though a comparison may always take this long.
const LEAST_TIME: Duration = Duration::from_secs(3);
/// Memory varies from run to run only on threads, and then this many runs are made for it. Allocators
/// that come out close get [`FEWEST_RUNS`].
pub(crate) const THREADED_MEMORY_RUNS: usize = 3;

/// How many timed runs to make.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Timing {
    None,
    Runs(usize),
    /// As many as the noise test needs, within a time limit.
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
    match timing {
        Timing::None => {
            let varies = |it: &Measured| it.is_on_threads && !it.is_paced;
            let varies: Vec<bool> = rounds.measured.iter().map(varies).collect();
            for round in 0..FEWEST_RUNS {
                let close = (round >= THREADED_MEMORY_RUNS)
                    .then(|| Verdict::new(&rounds.measured).close_in_memory());
                let is_wanted =
                    |index| varies[index] && close.as_ref().is_none_or(|it| it.contains(&index));
                rounds.run(
                    Purpose::Memory,
                    |index| round == 0 || is_wanted(index),
                    begin,
                )?;
            }
        }
        Timing::Runs(count) => {
            rounds.run(Purpose::Latency, |_| true, begin)?;
            (0..count).try_for_each(|_| rounds.run(Purpose::Time, |_| true, begin))?;
        }
        Timing::UntilDecided => {
            rounds.run(Purpose::Latency, |_| true, begin)?;
            let mut open: Vec<usize> = (0..rounds.measured.len()).collect();
            for made in 0..FEWEST_RUNS {
                if made >= 2 {
                    let contenders = Verdict::new(&rounds.measured).contenders();
                    open.retain(|index| contenders.contains(index));
                }
                rounds.run(Purpose::Time, |index| open.contains(&index), begin)?;
            }
            let bearable = program_time.map(|it| it.saturating_mul(PATIENCE_FACTOR));
            let time = (start.elapsed() * 3 / 2).min(bearable.unwrap_or(Duration::MAX));
            time_until_decided(&mut rounds, start + time.max(LEAST_TIME), begin)?;
        }
    }
    Ok(rounds.measured)
}

fn time_until_decided(
    rounds: &mut Rounds<'_>,
    deadline: Instant,
    begin: &(dyn Fn(&str) + Sync),
) -> Result<(), Error> {
    for made in FEWEST_RUNS..MOST_RUNS {
        let mut open = Verdict::new(&rounds.measured).unsettled();
        // An allocator that has missed a round stays out, as its later runs could not be paired
        // with the others'.
        open.retain(|&index| rounds.measured[index].timed().count() == made);
        if open.len() < 2 || Instant::now() > deadline {
            break;
        }
        rounds.run(Purpose::Time, |index| open.contains(&index), begin)?;
    }
    Ok(())
}
