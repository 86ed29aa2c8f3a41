//! Two builds compared on time and RSS, in runs that take turns.

use std::time::{Duration, Instant};

use super::config::{Percent, Tolerance};
use super::diff::{Change, Judgement, Value};
use super::{Checked, Standing, standing_after};
use crate::Error;
use crate::allocator::Allocator;
use crate::compare::{Difference, Figure, Margin, Measured, Method, Paired, Purpose, Rounds};
use crate::steps::Translation;
use crate::verify::history::Explained;
use crate::worker::{Limits, Worker};

/// Runs go on until the noise test decides, or there have been this many.
const MOST_RUNS: usize = 128;
/// An undecided trace gets this many runs however long they take, and no more after the time limit.
const SURE_RUNS: usize = 8;
const TIME_LIMIT: Duration = Duration::from_secs(30);
/// The chance that an interval ever misses the true ratio.
const RISK: f64 = 0.01;
/// A smaller difference in time can come just from where a build's code and data happen to lie.
const LEAST_SECONDS: f64 = 50e-6;
const LEAST_BYTES: f64 = 32.0 * 1024.0;
/// The mean is read from Linux's counters, which lag by about this much.
const LEAST_MEAN_BYTES: f64 = 256.0 * 1024.0;

pub(crate) struct Against {
    /// The standard, then the build under test.
    pub(crate) workers: [Worker; 2],
    method: Method,
}

/// A figure that is judged, with its key in JSON.
struct Criterion {
    key: &'static str,
    figure: Figure,
    margin: Margin,
}

impl Against {
    /// `builds` are the standard, and then the one under test.
    pub(crate) fn new(
        builds: [&Allocator; 2],
        limits: Limits,
        is_serial: bool,
    ) -> Result<Against, Error> {
        let workers = [
            Worker::new(builds[0], limits)?,
            Worker::new(builds[1], limits)?,
        ];
        // If one of the two runs on one thread, so must the other.
        let is_serial = is_serial || !workers.iter().all(|it| it.allocator.is_thread_safe());
        let method = Method {
            is_serial,
            is_paced: false,
        };
        Ok(Against { workers, method })
    }

    pub(super) fn hold(
        &self,
        translation: &Translation,
        tolerance: &Tolerance,
        checked: &mut Checked,
    ) -> Result<Standing, Error> {
        let mut rounds = Rounds::new(&translation.tape, &self.workers, self.method)?;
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
    let criterion = |key, figure, Percent(percent), least| Criterion {
        key,
        figure,
        margin: Margin {
            tolerance: percent / 100.0,
            least,
            risk: RISK,
        },
    };
    let criteria = [
        criterion(
            "allocator_seconds",
            Figure::Time,
            tolerance.time,
            LEAST_SECONDS,
        ),
        criterion("peak_rss_bytes", Figure::Peak, tolerance.rss, LEAST_BYTES),
        criterion(
            "mean_rss_bytes",
            Figure::Mean,
            tolerance.mean_rss,
            LEAST_MEAN_BYTES,
        ),
    ];
    let (start, fewest) = (Instant::now(), criteria[0].margin.fewest_pairs());
    for made in 1..=MOST_RUNS {
        rounds.run(Purpose::Time, |_| true, &|_| ())?;
        let builds = &mut rounds.measured;
        if let Some(finding) = builds[0].outcome.finding.take() {
            return Err(Error::new(format!(
                "{} itself fails at {finding}\nThere is nothing to measure against. Keep such a \
                 trace in another folder, and check that with --verify-only.",
                builds[0].name()
            )));
        }
        if !builds[1].is_whole() {
            return Ok(Standing::Failed);
        }
        let is_open = |it: &Criterion| it.pair(builds).difference() == Difference::Undecided;
        let is_late = made >= SURE_RUNS && start.elapsed() > TIME_LIMIT;
        if made >= fewest && !criteria.iter().any(is_open) || is_late {
            break;
        }
    }
    let may_be_worse = criteria.map(|it| it.report(&rounds.measured, checked));
    Ok(match standing_after(&checked.changes) {
        Standing::Improved if may_be_worse.contains(&true) => Standing::Passed,
        standing => standing,
    })
}

impl Criterion {
    fn pair(&self, builds: &[Measured]) -> Paired {
        let [standard, own] = [0, 1].map(|it| builds[it].samples(self.figure));
        Paired::new(&standard, &own, self.margin)
    }

    /// Returns whether the figure seems to be past its tolerance, though the noise leaves that open.
    fn report(&self, builds: &[Measured], checked: &mut Checked) -> bool {
        let (paired, key) = (self.pair(builds), self.key);
        // One disturbed run widens the interval. But if every pair is past the tolerance, the sign
        // test decides: with `SURE_RUNS` pairs, that comes by chance once in 256.
        let difference = match (paired.difference(), paired.repeating().difference()) {
            (Difference::Undecided, Difference::Worse) => Difference::Worse,
            (difference, _) => difference,
        };
        let judgement = match difference {
            Difference::Better => Judgement::Better,
            Difference::Level | Difference::Undecided => Judgement::Tolerated,
            Difference::Worse => Judgement::Worse,
        };
        let is_open = difference == Difference::Undecided;
        if is_open {
            let (runs, limit) = (paired.runs, (100.0 * self.margin.tolerance) as f32);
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
            judgement,
            interval: Some(paired.interval),
        });
        is_open && paired.ratio > 1.0 + self.margin.tolerance
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::compare::tests::{Given, rounds};

    /// The standing, what was noted, and how many runs it took.
    fn judged(given: [Given<'_>; 2], tolerance: &Tolerance) -> (Standing, Checked, usize) {
        let (mut rounds, mut checked) = (rounds(&given), Checked::default());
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
        assert_eq!(timed(&[1.0], &[1.25]).2, 4);
        let (standing, _, runs) = timed(&[1.0], &[&[1.0][..], &[1.25; 99]].concat());
        assert_eq!((standing, runs), (Standing::Failed, 12));
        let (standing, checked, runs) = timed(&[1.0], &[0.9, 1.3]);
        assert_eq!((standing, runs), (Standing::Passed, MOST_RUNS));
        assert!(
            checked.remarks[0].contains("either side"),
            "{:?}",
            checked.remarks
        );
    }

    #[test]
    fn a_build_that_was_slower_in_every_pair_fails_when_time_runs_out() {
        let slow = [2.0, 2.0, 2.0, 9.0, 2.0, 2.0, 2.0, 2.0];
        let given: [Given<'_>; 2] = [("system", &[1.0], [9, 9]), ("jemalloc", &slow, [9, 9])];
        let (mut rounds, mut checked) = (rounds(&given), Checked::default());
        for _ in 0..SURE_RUNS {
            rounds.run(Purpose::Time, |_| true, &|_| ()).unwrap();
        }
        let time = Criterion {
            key: "time",
            figure: Figure::Time,
            margin: Margin {
                tolerance: 0.1,
                least: LEAST_SECONDS,
                risk: RISK,
            },
        };
        let difference = time.pair(&rounds.measured).difference();
        assert_eq!(difference, Difference::Undecided);
        time.report(&rounds.measured, &mut checked);
        assert_eq!(standing_after(&checked.changes), Standing::Failed);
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
    fn a_mean_that_has_grown_fails_by_default_whatever_else_is_better() {
        let builds: [Given<'_>; 2] = [("system", &[1.0], [90, 40]), ("jemalloc", &[0.5], [90, 80])];
        let (standing, checked, _) = judged(builds, &Tolerance::default());
        assert_eq!(
            (standing, &checked.changes[2].after),
            (Standing::Failed, &Value::Count(80 << 20))
        );
        let tolerance = Tolerance {
            mean_rss: Percent(150.0),
            ..Tolerance::default()
        };
        assert_eq!(judged(builds, &tolerance).0, Standing::Improved);
    }

    #[test]
    fn a_build_that_may_be_much_slower_is_no_improvement() {
        let erratic: Given<'_> = ("jemalloc", &[0.1, 3.0, 4.0], [40, 40]);
        let builds = [("system", &[1.0][..], [90, 90]), erratic];
        assert_eq!(judged(builds, &Tolerance::default()).0, Standing::Passed);
    }
}
