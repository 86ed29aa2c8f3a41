//! The one test of whether a difference is beyond the noise.
//!
//! Two allocators run in turns, so a slow spell of the machine slows both, and each pair of runs
//! gives a ratio. The sign test bounds the median of those ratios whatever the noise is like, and
//! its interval narrows with more runs.

use super::Samples;

/// How much of a difference counts, and how sure we must be of it.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Margin {
    /// The least difference that counts, as a fraction of the figure that is compared against.
    pub(crate) tolerance: f64,
    /// No smaller difference counts, in the figure's own unit.
    pub(crate) least: f64,
    /// The chance that an interval misses the true ratio.
    pub(crate) risk: f64,
}

/// How a candidate's figure compares with that of the standard, which is the allocator that it is
/// compared against. A lower figure is better.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Difference {
    Better,
    /// It is no worse than the tolerance allows.
    Level,
    Worse,
    /// The interval still straddles the tolerance.
    Undecided,
}

/// A candidate's runs against those of the standard that were made beside them.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Paired {
    pub(crate) runs: usize,
    /// The standard's median over those runs.
    pub(crate) standard: f64,
    /// The median of the candidate's figure over the standard's. This is what is judged.
    pub(crate) ratio: f64,
    /// Where the true ratio lies. With too few runs for the risk, it is the range of the ratios.
    pub(crate) interval: [f64; 2],
    margin: Margin,
}

impl Paired {
    pub(crate) fn new(standard: &Samples, candidate: &Samples, margin: Margin) -> Paired {
        let pairs = standard.values().iter().zip(candidate.values());
        let tiny = (margin.least / 1000.0).max(f64::MIN_POSITIVE);
        let ratio = |(standard, candidate): (&f64, &f64)| candidate.max(tiny) / standard.max(tiny);
        let mut ratios: Vec<f64> = pairs.clone().map(ratio).collect();
        ratios.sort_by(f64::total_cmp);
        let runs = ratios.len();
        let inner = &ratios[trimmed(runs, margin.risk)..runs - trimmed(runs, margin.risk)];
        Paired {
            runs,
            standard: Samples::from_iter(pairs.map(|(&it, _)| it.max(tiny))).median(),
            ratio: Samples::from_iter(ratios.iter().copied()).median(),
            interval: [
                *inner.first().unwrap_or(&0.0),
                *inner.last().unwrap_or(&f64::INFINITY),
            ],
            margin,
        }
    }

    /// The candidate's figure, estimated as the standard's median times the median ratio.
    pub(crate) fn candidate(&self) -> f64 {
        self.standard * self.ratio
    }

    pub(crate) fn difference(&self) -> Difference {
        let ([low, high], Margin { least, .. }) = (self.interval, self.margin);
        let (threshold, excess) = (
            1.0 + self.margin.tolerance,
            self.candidate() - self.standard,
        );
        let is_slight = (high - 1.0) * self.standard <= least;
        if low > threshold && excess > least {
            Difference::Worse
        } else if high < 1.0 / threshold && -excess > least {
            Difference::Better
        } else if high <= threshold
            || low > threshold
            || is_slight
            || self.standard.max(self.candidate()) <= least
        {
            Difference::Level
        } else {
            Difference::Undecided
        }
    }
}

/// How many of the lowest ratios, and as many of the highest, lie outside the interval.
fn trimmed(runs: usize, risk: f64) -> usize {
    // `exactly` is the logarithm of the chance that exactly a given number of ratios lie below the
    // true median. Summing those chances gives the chance that at most that many do.
    let mut exactly = runs as f64 * 0.5_f64.ln();
    let mut at_most = exactly.exp();
    let too_many = (0..runs / 2).find(|&trimmed| {
        exactly += ((runs - trimmed) as f64 / (trimmed + 1) as f64).ln();
        at_most += exactly.exp();
        2.0 * at_most > risk
    });
    too_many.unwrap_or(0)
}

#[cfg(test)]
mod tests {
    use super::*;

    const MARGIN: Margin = Margin {
        tolerance: 0.1,
        least: 0.001,
        risk: 0.01,
    };

    fn paired(ratios: impl IntoIterator<Item = f64>) -> Paired {
        let candidate = Samples::from_iter(ratios);
        Paired::new(
            &candidate.values().iter().map(|_| 1.0).collect(),
            &candidate,
            MARGIN,
        )
    }

    #[test]
    fn the_interval_has_the_ranks_of_the_sign_test() {
        let ranks = |count: u32| paired((1..=count).map(f64::from)).interval;
        assert_eq!(
            [1, 8, 16, 32, 2000].map(ranks),
            [
                [1.0, 1.0],
                [1.0, 8.0],
                [3.0, 14.0],
                [9.0, 24.0],
                [942.0, 1059.0]
            ]
        );
    }

    #[test]
    fn only_a_whole_interval_past_the_threshold_is_worse() {
        assert_eq!(paired([1.25; 8]).difference(), Difference::Worse);
        assert_eq!(paired([1.09; 8]).difference(), Difference::Level);
        assert_eq!(paired([0.8; 8]).difference(), Difference::Better);
        let one_lucky_run = |count| paired([1.0].into_iter().chain(vec![1.25; count])).difference();
        assert_eq!(
            [7, 15].map(one_lucky_run),
            [Difference::Undecided, Difference::Worse]
        );
    }

    #[test]
    fn one_disturbed_run_moves_neither_the_median_nor_the_ratio() {
        let disturbed = Samples::from_iter([100.0, 101.0, 900.0, 99.0, 100.0]);
        let other = Samples::from_iter([120.0, 121.0, 119.0, 120.0, 122.0]);
        assert_eq!(disturbed.median(), 100.0);
        assert_eq!(Paired::new(&disturbed, &other, MARGIN).candidate(), 120.0);
    }

    #[test]
    fn a_difference_below_the_least_that_counts_is_level() {
        let [small, twice] = [0.0008, 0.0016].map(|it| Samples::from_iter([it; 8]));
        assert_eq!(
            Paired::new(&small, &twice, MARGIN).difference(),
            Difference::Level
        );
    }
}
