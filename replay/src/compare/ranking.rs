//! Which allocators are best by one figure, beyond the noise.

use super::{Difference, FEWEST_RUNS, Figure, Margin, Measured, Paired};

/// The chance that we accept of placing a candidate wrongly.
const RISK: f64 = 0.05;
/// A candidate that may be this much worse than the best is never called a tie.
const MUCH_WORSE: f64 = 1.1;

impl Figure {
    pub(crate) fn margin(self) -> Margin {
        let (tolerance, least) = match self {
            // Fresh processes differ by a few percent in time, and by a few cache misses however short.
            Figure::Time => (0.03, 50e-6),
            // Linux's counts are out by about this much.
            Figure::Peak | Figure::Mean => (0.01, 256.0 * 1024.0),
        };
        Margin {
            tolerance,
            least,
            risk: RISK,
        }
    }

    pub(crate) fn pair(self, standard: &Measured, candidate: &Measured) -> Paired {
        let [theirs, own] = [standard, candidate].map(|it| it.samples(self));
        let paired = Paired::new(&theirs, &own, self.margin());
        match self == Figure::Time || standard.memory_varies() || candidate.memory_varies() {
            true => paired,
            false => paired.repeating(),
        }
    }
}

/// How a candidate stands to the best.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Rank {
    /// The best itself, or as good as far as the runs can tell.
    Leading,
    /// It seems much worse, but the runs were too noisy to be sure.
    Doubtful,
    Behind,
}

/// What a table shows beside a candidate's figure.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, strum::Display)]
#[strum(serialize_all = "lowercase")]
pub(crate) enum Mark {
    Best,
    Tie,
    #[strum(serialize = "?")]
    Doubtful,
    #[default]
    #[strum(serialize = "")]
    None,
}

/// Where one candidate came. The index is into the list of all candidates.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Placed {
    pub(crate) index: usize,
    pub(crate) place: Rank,
    /// Its figure over the best one's.
    pub(crate) ratio: f64,
    /// Whether it is worse only by less than the self-check is off, and so ties.
    pub(crate) is_within_error: bool,
    /// Whether more runs could hardly change its place.
    pub(crate) is_settled: bool,
}

/// The best first. It is empty unless two candidates were ranked, by a figure that can be trusted.
#[derive(Clone, Debug, Default)]
pub(crate) struct Ranking(pub(crate) Vec<Placed>);

impl Ranking {
    pub(crate) fn new(all: &[Measured], ranked: &[usize], figure: Figure) -> Ranking {
        let pair = |standard: usize, other: usize| figure.pair(&all[standard], &all[other]);
        let better = |best, other| {
            if pair(best, other).ratio < 1.0 {
                other
            } else {
                best
            }
        };
        let is_trusted = |&best: &usize| figure == Figure::Time || !all[best].accuracy.is_far_off;
        let best = ranked.iter().copied().reduce(better).filter(is_trusted);
        let Some(best) = best.filter(|&best| ranked.len() > 1 && pair(best, best).runs > 0) else {
            return Ranking::default();
        };
        let placed = |&index: &usize| {
            let paired = pair(best, index);
            let difference = paired.difference();
            let is_much_worse = paired.ratio > MUCH_WORSE
                && paired.candidate() - paired.standard > figure.margin().least;
            let error = match figure {
                Figure::Time => 0,
                Figure::Peak => all[best].accuracy.peak_bytes,
                Figure::Mean => all[best].accuracy.mean_bytes,
            };
            let is_within_error = difference == Difference::Worse
                && paired.candidate() - paired.standard <= error as f64;
            Placed {
                index,
                is_within_error,
                place: match difference {
                    _ if is_within_error => Rank::Leading,
                    Difference::Worse => Rank::Behind,
                    Difference::Undecided if is_much_worse => Rank::Doubtful,
                    _ => Rank::Leading,
                },
                ratio: paired.ratio,
                is_settled: index == best
                    || difference != Difference::Undecided
                    || paired.interval[1] <= MUCH_WORSE && paired.runs >= FEWEST_RUNS
                    || figure != Figure::Time && !all[index].memory_varies(),
            }
        };
        let mut places: Vec<Placed> = ranked.iter().map(placed).collect();
        places.sort_by(|a, b| {
            (a.index != best)
                .cmp(&(b.index != best))
                .then(a.ratio.total_cmp(&b.ratio))
        });
        Ranking(places)
    }

    pub(crate) fn best(&self) -> Option<usize> {
        self.0.first().map(|placed| placed.index)
    }

    /// The best, and then those that tie with it.
    pub(crate) fn leaders(&self) -> impl Iterator<Item = usize> + Clone {
        let leading = self.0.iter().filter(|placed| placed.place == Rank::Leading);
        leading.map(|placed| placed.index)
    }

    pub(crate) fn leads(&self, index: usize) -> bool {
        self.leaders().any(|leader| leader == index)
    }

    pub(crate) fn mark(&self, index: usize) -> Mark {
        let placed = self.0.iter().find(|placed| placed.index == index);
        match placed.map(|placed| placed.place) {
            Some(Rank::Leading) if self.leaders().count() == 1 => Mark::Best,
            Some(Rank::Leading) => Mark::Tie,
            Some(Rank::Doubtful) => Mark::Doubtful,
            _ => Mark::None,
        }
    }

    /// The candidates that need more runs: those not settled, and then the best as their standard.
    pub(crate) fn unsettled(&self) -> Vec<usize> {
        let open = self.0.iter().filter(|placed| !placed.is_settled);
        let open: Vec<usize> = open.map(|placed| placed.index).collect();
        let standard = self.best().filter(|_| !open.is_empty());
        open.into_iter().chain(standard).collect()
    }
}
