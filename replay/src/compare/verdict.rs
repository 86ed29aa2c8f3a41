//! Which allocators came out best, and what to make of that.

use super::{Accuracy, Figure, Measured, Ranking};

/// The rankings of some candidates, which are named by their index in the list of all.
pub(crate) struct Verdict<'a> {
    pub(crate) all: &'a [Measured],
    ranked: Vec<usize>,
    pub(crate) time: Ranking,
    pub(crate) peak: Ranking,
    pub(crate) mean: Ranking,
}

/// The indexes of the allocators that are ranked. That leaves out `null`, any that failed, any with
/// a setting that does nothing, and any that ran on one thread while others ran on real threads.
/// A mere launcher has none ranked.
fn ranked(all: &[Measured]) -> Vec<usize> {
    let counts = |it: &Measured| {
        it.is_whole()
            && it.worker.allocator.has_memory()
            && !it.has_ineffective_setting()
            && !it.is_of_launcher
    };
    let on_threads = all.iter().any(|it| counts(it) && it.is_on_threads);
    let is_ranked = |&index: &usize| counts(&all[index]) && all[index].is_on_threads == on_threads;
    (0..all.len()).filter(is_ranked).collect()
}

impl<'a> Verdict<'a> {
    pub(crate) fn new(all: &'a [Measured]) -> Verdict<'a> {
        Verdict::among(all, ranked(all))
    }

    fn among(all: &'a [Measured], ranked: Vec<usize>) -> Verdict<'a> {
        let [time, peak, mean] = Figure::ALL.map(|figure| Ranking::new(all, &ranked, figure));
        Verdict {
            all,
            ranked,
            time,
            peak,
            mean,
        }
    }

    /// The verdict on those that a program can preload.
    pub(crate) fn of_libraries(&self) -> Verdict<'a> {
        let is_malloc = |&index: &usize| self.all[index].worker.allocator.is_malloc();
        Verdict::among(
            self.all,
            self.ranked.iter().copied().filter(is_malloc).collect(),
        )
    }

    /// The rankings that exist. There is none by time if the timed runs were skipped.
    pub(crate) fn rankings(&self) -> impl Iterator<Item = &Ranking> + Clone {
        let all = [&self.time, &self.peak, &self.mean].into_iter();
        all.filter(|ranking| ranking.best().is_some())
    }

    /// The candidates whose place by one of these figures more runs may change.
    pub(super) fn unsettled(&self, figures: &[Figure]) -> Vec<usize> {
        let libraries = self.of_libraries();
        let rankings = figures
            .iter()
            .flat_map(|&it| [self.ranking(it), libraries.ranking(it)]);
        rankings.flat_map(Ranking::unsettled).collect()
    }

    pub(crate) fn names(&self, ranking: &Ranking) -> Vec<String> {
        ranking
            .leaders()
            .map(|index| self.all[index].name())
            .collect()
    }

    /// Of those that lead by the mean, the one that does best by the peak, and then by time. If that
    /// leaves several, the one that needs the least change to deploy.
    pub(crate) fn leanest(&self) -> Option<usize> {
        self.mean.leaders().min_by_key(|&index| {
            let measured = &self.all[index];
            let variables = measured
                .deployment()
                .and_then(|it| Some(it.line.ok()?.variables.len()));
            let change = (!measured.is_as_recorded, variables.unwrap_or(usize::MAX));
            (!self.peak.leads(index), !self.time.leads(index), change)
        })
    }

    /// The malloc library to run the program with, if several were ranked. Memory is paid for over
    /// time, so the mean decides first.
    pub(crate) fn choice(&self) -> Option<&'a Measured> {
        self.of_libraries().leanest().map(|index| &self.all[index])
    }

    /// The reason, if several were to be ranked but their memory cannot be.
    pub(crate) fn withheld(&self) -> Option<Accuracy> {
        let accuracy = self.all.first().filter(|_| self.ranked.len() > 1)?.accuracy;
        accuracy.is_far_off.then_some(accuracy)
    }

    pub(super) fn is_ranked(&self, index: usize) -> bool {
        self.ranked.contains(&index)
    }

    pub(super) fn ranking(&self, figure: Figure) -> &Ranking {
        match figure {
            Figure::Time => &self.time,
            Figure::Peak => &self.peak,
            Figure::Mean => &self.mean,
        }
    }

    pub(crate) fn ratio(&self, figure: Figure, index: usize, standard: usize) -> f64 {
        figure.pair(&self.all[standard], &self.all[index]).ratio
    }
}
