//! Two builds compared on time and RSS, in runs that take turns.

use std::time::{Duration, Instant};

use super::config::{Percent, Tolerance};
use super::diff::{Change, Judgement, Value};
use super::{Checked, Standing, standing_after};
use crate::Error;
use crate::compare::{Difference, Figure, Margin, Measured, Method, Paired, Purpose, Rounds};
use crate::engine::Finding;
use crate::steps::Translation;
use crate::verify::history::Explained;
use crate::worker::Worker;

/// The number of runs starts at `FEWEST_RUNS`, and doubles up to the limit below until the noise
/// test decides.
const FEWEST_RUNS: usize = 8;
const MOST_RUNS: usize = 128;
/// No more runs are begun on a trace after this long.
const TIME_LIMIT: Duration = Duration::from_secs(30);
/// The chance that an interval misses the true ratio.
const RISK: f64 = 0.01;
/// A smaller difference in time can come just from where a build's code and data happen to lie.
const LEAST_SECONDS: f64 = 50e-6;
const LEAST_BYTES: f64 = 32.0 * 1024.0;
/// The mean is read from Linux's counters, which lag by about this much.
const LEAST_MEAN_BYTES: f64 = 256.0 * 1024.0;

#[derive(Debug, thiserror::Error)]
#[error(
    "{0} itself fails at {1}\nThere is nothing to measure against. Keep such a trace in another \
     folder, and check that with --verify-only."
)]
struct StandardFails(String, Box<Finding>);

pub(crate) struct Against {
    /// The standard, then the build under test.
    pub(crate) workers: [Worker; 2],
    pub(crate) is_serial: bool,
}

/// One figure that is shown. It can fail only if it has a tolerance.
struct Criterion {
    key: &'static str,
    figure: Figure,
    tolerance: Option<Percent>,
    least: f64,
}

impl Against {
    pub(super) fn hold(
        &self,
        translation: &Translation,
        tolerance: &Tolerance,
        checked: &mut Checked,
    ) -> Result<Standing, Error> {
        // If one of the two runs on one thread, so must the other.
        let has_locks = self.workers.iter().all(|it| it.allocator.is_thread_safe());
        let method = Method {
            is_serial: self.is_serial || !has_locks,
            is_paced: false,
        };
        let mut rounds = Rounds::new(&translation.tape, &self.workers, method)?;
        let standing = judge(&mut rounds, tolerance, checked)?;
        if let Some(finding) = rounds.measured[1].outcome.finding.take() {
            checked.fault = Some(Explained::new(&translation.source, finding)?);
        }
        Ok(standing)
    }
}

fn judge(
    rounds: &mut Rounds<'_>,
    tolerance: &Tolerance,
    checked: &mut Checked,
) -> Result<Standing, Error> {
    let criteria = [
        (
            "allocator_seconds",
            Figure::Time,
            Some(tolerance.time),
            LEAST_SECONDS,
        ),
        (
            "peak_rss_bytes",
            Figure::Peak,
            Some(tolerance.rss),
            LEAST_BYTES,
        ),
        (
            "mean_rss_bytes",
            Figure::Mean,
            tolerance.mean_rss,
            LEAST_MEAN_BYTES,
        ),
    ];
    let criteria = criteria.map(|(key, figure, tolerance, least)| Criterion {
        key,
        figure,
        tolerance,
        least,
    });
    let start = Instant::now();
    for made in 1..=MOST_RUNS {
        rounds.run(Purpose::Time, |_| true, &|_| ())?;
        let builds = &mut rounds.measured;
        if let Some(finding) = builds[0].outcome.finding.take() {
            return Err(StandardFails(builds[0].name(), finding).into());
        }
        if !builds[1].is_whole() {
            return Ok(Standing::Failed);
        }
        // Each use of the noise test is another chance of a false result, so it is used only now
        // and then.
        let is_time_to_look = made >= FEWEST_RUNS && made.is_power_of_two();
        let is_decided = || criteria.iter().all(|it| it.judgement(builds).is_some());
        if is_time_to_look && (is_decided() || start.elapsed() > TIME_LIMIT) {
            break;
        }
    }
    for criterion in &criteria {
        criterion.report(&rounds.measured, checked);
    }
    let [.., mean] = criteria;
    let as_peak = Criterion {
        tolerance: Some(tolerance.rss),
        ..mean
    };
    if mean.tolerance.is_none() && as_peak.judgement(&rounds.measured) == Some(Judgement::Worse) {
        let advice = "The mean has grown, but cannot fail unless you set `mean_rss` under \
                      [tolerance] in replay-check.toml.";
        checked.remarks.push(advice.to_owned());
    }
    Ok(standing_after(&checked.changes))
}

impl Criterion {
    fn pair(&self, builds: &[Measured]) -> Paired {
        let margin = Margin {
            tolerance: self
                .tolerance
                .map_or(0.0, |Percent(percent)| percent / 100.0),
            least: self.least,
            risk: RISK,
        };
        Paired::new(
            &builds[0].samples(self.figure),
            &builds[1].samples(self.figure),
            margin,
        )
    }

    /// The result of the comparison, or `None` while the interval straddles the tolerance.
    fn judgement(&self, builds: &[Measured]) -> Option<Judgement> {
        match self.pair(builds).difference() {
            _ if self.tolerance.is_none() => Some(Judgement::Detail),
            Difference::Better => Some(Judgement::Better),
            Difference::Level => Some(Judgement::Tolerated),
            Difference::Worse => Some(Judgement::Worse),
            Difference::Undecided => None,
        }
    }

    fn report(&self, builds: &[Measured], checked: &mut Checked) {
        let (paired, key) = (self.pair(builds), self.key);
        let judgement = self.judgement(builds);
        if let (None, Some(Percent(limit))) = (judgement, self.tolerance) {
            let runs = paired.runs;
            checked.remarks.push(format!(
                "After {runs} runs, {key} may be on either side of its +{limit}% tolerance."
            ));
        }
        let [before, after] =
            [paired.standard, paired.candidate()].map(|figure| match self.figure {
                Figure::Time => Value::Seconds(figure),
                Figure::Peak | Figure::Mean => Value::Count(figure.round() as u64),
            });
        checked.changes.push(Change {
            figure: key.to_owned(),
            before,
            after,
            judgement: judgement.unwrap_or(Judgement::Tolerated),
            interval: Some(paired.interval),
        });
    }
}

#[cfg(test)]
mod tests {
    use std::path::Path;

    use super::*;
    use crate::compare::tests::{Given, rounds};

    /// The standing, what was noted, and how many runs it took.
    fn judged(given: [Given<'_>; 2], tolerance: &Tolerance) -> (Standing, Checked, usize) {
        let (mut rounds, mut checked) = (rounds(&given), Checked::new(Path::new("t")));
        let standing = judge(&mut rounds, tolerance, &mut checked).unwrap();
        (standing, checked, rounds.measured[0].timed().count())
    }

    fn timed(old: &[f64], new: &[f64]) -> (Standing, Checked, usize) {
        judged(
            [("system", old, [9, 9]), ("jemalloc", new, [9, 9])],
            &Tolerance::default(),
        )
    }

    #[test]
    fn a_build_fails_on_time_only_when_it_is_slower_than_the_tolerance_allows() {
        let standing = |new| timed(&[1.0], &[new]).0;
        assert_eq!(
            [1.25, 1.09, 0.8].map(standing),
            [Standing::Failed, Standing::Passed, Standing::Improved]
        );
    }

    #[test]
    fn noise_brings_more_runs_and_then_a_remark() {
        assert_eq!(timed(&[1.0], &[1.25]).2, 8);
        let (standing, _, runs) = timed(&[1.0], &[&[1.0][..], &[1.25; 99]].concat());
        assert_eq!((standing, runs), (Standing::Failed, 16));
        let (standing, checked, runs) = timed(&[1.0], &[0.9, 1.3]);
        assert_eq!((standing, runs), (Standing::Passed, MOST_RUNS));
        assert!(
            checked.remarks[0].contains("either side"),
            "{:?}",
            checked.remarks
        );
    }

    #[test]
    fn the_figure_that_is_shown_is_the_one_that_was_judged() {
        // The ratio of the two medians is 1.092, though all pairs but one differ by 12%.
        let old = [&[1.0; 8][..], &[2.0; 7], &[1.05]].concat();
        let new = [&[1.12; 8][..], &[2.24; 7], &[1.12]].concat();
        let (standing, checked, _) = timed(
            &[&old[8..], &old[..8]].concat(),
            &[&new[8..], &new[..8]].concat(),
        );
        assert_eq!(standing, Standing::Failed);
        assert!(
            checked.changes[0].cells()[3].starts_with("+12.0%"),
            "{:?}",
            checked.changes
        );
    }

    #[test]
    fn the_mean_is_shown_and_fails_only_where_it_has_a_tolerance() {
        let builds: [Given<'_>; 2] = [("system", &[1.0], [90, 40]), ("jemalloc", &[1.0], [90, 80])];
        let (standing, checked, _) = judged(builds, &Tolerance::default());
        assert_eq!(
            (standing, &checked.changes[2].after),
            (Standing::Passed, &Value::Count(80 << 20))
        );
        assert!(checked.remarks[0].starts_with("The mean has grown"));
        let tolerance = Tolerance {
            mean_rss: Some(Percent(5.0)),
            ..Tolerance::default()
        };
        assert_eq!(judged(builds, &tolerance).0, Standing::Failed);
    }
}
