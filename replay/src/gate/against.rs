//! Two builds compared on time and RSS, in interleaved runs.

use std::time::{Duration, Instant};

use super::config::{Percent, Tolerance};
use super::diff::{Change, Judgement, Value};
use super::{Checked, Standing, standing_after};
use crate::Error;
use crate::measure::{Plan, Samples, measure};
use crate::steps::{Source, Tape};
use crate::verify::history::Explained;
use crate::worker::Worker;

/// The runs are doubled from the first of these to the second, until the interval decides.
const FEWEST_RUNS: usize = 8;
const MOST_RUNS: usize = 128;
/// No more runs are begun on a trace after this long.
const PATIENCE: Duration = Duration::from_secs(30);
/// The chance that an interval misses the true ratio.
const RISK: f64 = 0.01;
/// Less than this can come from where a build's code and data happen to lie.
const LEAST_SECONDS: f64 = 50e-6;
const LEAST_BYTES: f64 = 32.0 * 1024.0;

pub(crate) struct Contest {
    /// The standard, then the build under test.
    pub(crate) workers: [Worker; 2],
    pub(crate) serial: bool,
}

/// One figure of both builds. Runs with the same index were made side by side.
struct Paired {
    runs: [Vec<f64>; 2],
    tolerance: Percent,
    least: f64,
}

impl Contest {
    pub(super) fn hold(
        &self,
        source: &Source,
        tolerance: &Tolerance,
        checked: &mut Checked,
    ) -> Result<Standing, Error> {
        let (tape, summary) = Tape::record(source)?;
        let mut time = Paired::new(tolerance.time, LEAST_SECONDS);
        let mut rss = Paired::new(tolerance.rss, LEAST_BYTES);
        let start = Instant::now();
        loop {
            let (time_runs, memory_runs) = (time.runs_wanted(), rss.runs_wanted());
            if time_runs + memory_runs == 0 || start.elapsed() > PATIENCE {
                break;
            }
            let plan = Plan {
                time_runs,
                memory_runs,
                serial: self.serial,
                pace: false,
            };
            let results = measure(&tape, &summary, &self.workers, &plan, &mut |_| ())?;
            for (side, measured) in results.into_iter().enumerate() {
                if let Some(finding) = measured.finding {
                    if side == 0 {
                        let standard = &self.workers[0].allocator;
                        return Err(Error::new(format!("{standard} itself fails at {finding}")));
                    }
                    checked.fault = Some(Explained::new(source, finding)?);
                    return Ok(Standing::Failed);
                }
                time.runs[side].extend(measured.seconds.values());
                rss.runs[side].extend(measured.peak_rss.values());
            }
        }
        let bytes: fn(f64) -> Value = |bytes| Value::Count(bytes as u64);
        let figures = [
            ("allocator_seconds", time, Value::Seconds as _),
            ("peak_rss_bytes", rss, bytes),
        ];
        for (figure, paired, value) in figures {
            let [before, after] = paired.medians().map(value);
            let judgement = paired.judgement().unwrap_or_else(|| {
                let (runs, Percent(limit)) = (paired.runs[0].len(), paired.tolerance);
                checked.remarks.push(format!(
                    "After {runs} runs, {figure} may be on either side of its +{limit}% tolerance."
                ));
                Judgement::Tolerated
            });
            let (figure, interval) = (figure.to_owned(), Some(paired.interval()));
            checked.changes.push(Change {
                figure,
                before,
                after,
                judgement,
                interval,
            });
        }
        Ok(standing_after(&checked.changes))
    }
}

impl Paired {
    fn new(tolerance: Percent, least: f64) -> Paired {
        Paired {
            runs: Default::default(),
            tolerance,
            least,
        }
    }

    fn runs_wanted(&self) -> usize {
        match self.runs[0].len() {
            0 => FEWEST_RUNS,
            made @ ..MOST_RUNS if self.judgement().is_none() => made,
            _ => 0,
        }
    }

    fn medians(&self) -> [f64; 2] {
        self.runs
            .each_ref()
            .map(|runs| runs.iter().copied().collect::<Samples>().median())
    }

    /// Holds the median ratio of a pair of runs, whatever the noise is like: the sign test's.
    fn interval(&self) -> [f64; 2] {
        let [before, after] = &self.runs;
        let tiny = self.least / 1000.0;
        let ratio = |(before, after): (&f64, &f64)| after.max(tiny) / before.max(tiny);
        let mut ratios: Vec<f64> = before.iter().zip(after).map(ratio).collect();
        ratios.sort_by(f64::total_cmp);
        let count = ratios.len();
        // The chance that exactly, and that at most, `trimmed` ratios lie below the median.
        let mut exactly = 0.5_f64.powi(count as i32);
        let (mut at_most, mut trimmed) = (exactly, 0);
        loop {
            exactly *= (count - trimmed) as f64 / (trimmed + 1) as f64;
            at_most += exactly;
            if 2.0 * at_most > RISK {
                return [ratios[trimmed], ratios[count - 1 - trimmed]];
            }
            trimmed += 1;
        }
    }

    /// Nothing while the interval straddles the threshold.
    fn judgement(&self) -> Option<Judgement> {
        let ([low, high], [before, after]) = (self.interval(), self.medians());
        let threshold = 1.0 + self.tolerance.0 / 100.0;
        if before.max(after) <= self.least || (low > threshold && after - before <= self.least) {
            Some(Judgement::Tolerated)
        } else if low > threshold {
            Some(Judgement::Worse)
        } else if high < 1.0 / threshold && before - after > self.least {
            Some(Judgement::Better)
        } else {
            (high <= threshold).then_some(Judgement::Tolerated)
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn paired(ratios: impl IntoIterator<Item = f64>) -> Paired {
        let after: Vec<f64> = ratios.into_iter().collect();
        Paired {
            runs: [vec![1.0; after.len()], after],
            tolerance: Percent(10.0),
            least: 0.001,
        }
    }

    #[test]
    fn the_interval_has_the_ranks_of_the_sign_test() {
        let ranks = |count: u32| paired((1..=count).map(f64::from)).interval();
        assert_eq!(
            [ranks(8), ranks(16), ranks(32)],
            [[1.0, 8.0], [3.0, 14.0], [9.0, 24.0]]
        );
    }

    #[test]
    fn only_a_whole_interval_past_the_threshold_fails() {
        assert_eq!(paired([1.25; 8]).judgement(), Some(Judgement::Worse));
        assert_eq!(paired([1.09; 8]).judgement(), Some(Judgement::Tolerated));
        assert_eq!(paired([0.8; 8]).judgement(), Some(Judgement::Better));
        let one_lucky_run = |count| paired([1.0].into_iter().chain(vec![1.25; count]));
        assert_eq!(
            (one_lucky_run(7).judgement(), one_lucky_run(7).runs_wanted()),
            (None, 8)
        );
        assert_eq!(one_lucky_run(15).judgement(), Some(Judgement::Worse));
    }
}
