//! Which allocators came out best, and what to make of that.

use std::fmt;

use super::measuring::Entry;
use crate::measure::{Measured, Resolution, Samples};
use crate::system::units::Count;

/// Fresh processes differ by a few percent in time, and by a few cache misses however short.
const TIME: Resolution = Resolution {
    absolute: 50e-6,
    relative: 0.03,
};
/// Linux's peak is out by about this much.
const MEMORY: Resolution = Resolution {
    absolute: 256.0 * 1024.0,
    relative: 0.01,
};
/// Fewer timed runs than this say nothing of the noise.
const LEAST_RUNS: usize = 3;
/// At about a microsecond each, this many page faults in a second are a tenth of it.
const NOTABLE_FAULTS_PER_SECOND: f64 = 1e5;

/// The entries that are ranked, by one figure.
pub(super) struct Ranking<'a> {
    /// The best, and then those that tie with it.
    leaders: Vec<&'a Entry>,
    figure: fn(&Measured) -> &Samples,
}

impl<'a> Ranking<'a> {
    fn new(
        ranked: &[&'a Entry],
        figure: fn(&Measured) -> &Samples,
        resolution: Resolution,
    ) -> Self {
        let mut leaders = if ranked.len() > 1 {
            ranked.to_vec()
        } else {
            Vec::new()
        };
        leaders.sort_by(|a, b| {
            figure(&a.measured)
                .median()
                .total_cmp(&figure(&b.measured).median())
        });
        if let Some(&best) = leaders.first() {
            leaders
                .retain(|entry| figure(&entry.measured).ties(figure(&best.measured), resolution));
        }
        Ranking { leaders, figure }
    }

    fn leads(&self, entry: &Entry) -> bool {
        self.leaders
            .iter()
            .any(|&leader| std::ptr::eq(leader, entry))
    }

    pub(super) fn names(&self) -> Vec<&str> {
        self.leaders.iter().map(|entry| entry.name()).collect()
    }

    pub(super) fn mark(&self, entry: &Entry) -> &'static str {
        match (self.leads(entry), self.leaders.len()) {
            (false, _) => "",
            (true, 1) => "best",
            (true, _) => "tie",
        }
    }

    fn median(&self, entry: &Entry) -> f64 {
        (self.figure)(&entry.measured).median()
    }
}

pub(super) struct Verdict<'a> {
    ranked: Vec<&'a Entry>,
    pub(super) fastest: Ranking<'a>,
    pub(super) smallest: Ranking<'a>,
}

impl<'a> Verdict<'a> {
    /// The control is not ranked, and nor is a serial run against runs on real threads.
    pub(super) fn new(entries: &'a [Entry]) -> Verdict<'a> {
        let mut ranked: Vec<&Entry> = entries
            .iter()
            .filter(|entry| entry.whole().is_some() && !entry.is_control())
            .collect();
        let on_threads = ranked.iter().any(|entry| entry.measured.on_threads);
        ranked.retain(|entry| entry.measured.on_threads == on_threads);
        Verdict::among(ranked)
    }

    fn among(ranked: Vec<&'a Entry>) -> Verdict<'a> {
        Verdict {
            fastest: Ranking::new(&ranked, |measured| &measured.seconds, TIME),
            smallest: Ranking::new(&ranked, |measured| &measured.peak_rss, MEMORY),
            ranked,
        }
    }

    /// An allocator that writes beside its blocks is timed for faults that another leaves to the
    /// program. Says so if that sets one back against the fastest.
    pub(super) fn caveat(&self) -> Option<String> {
        let faults = |entry: &Entry| entry.measured.timed_page_faults.median();
        let quick = self.fastest.leaders.first()?;
        let excess = |entry: &Entry| (faults(entry) - faults(quick)) / self.fastest.median(entry);
        let worst = self
            .ranked
            .iter()
            .max_by(|a, b| excess(a).total_cmp(&excess(b)))?;
        (excess(worst) >= NOTABLE_FAULTS_PER_SECOND).then(|| {
            format!(
                "Note: {}'s time includes {} page faults, and {}'s {}. A program takes such faults \
                 itself when it uses its blocks, so the live gap may be smaller.",
                worst.name(),
                Count(faults(worst) as u64),
                quick.name(),
                Count(faults(quick) as u64),
            )
        })
    }

    /// Writes nothing unless two allocators were ranked.
    fn write(&self, opening: &str, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Verdict {
            fastest, smallest, ..
        } = self;
        let (Some(quick), Some(lean)) = (fastest.leaders.first(), smallest.leaders.first()) else {
            return Ok(());
        };
        let unbeaten = fastest.leaders.iter().filter(|entry| smallest.leads(entry));
        match &unbeaten.map(|entry| entry.name()).collect::<Vec<_>>()[..] {
            [] => {
                let time = fastest.median(quick) / fastest.median(lean);
                let memory = smallest.median(lean) / smallest.median(quick);
                let (quick, lean) = (quick.name(), lean.name());
                write!(
                    f,
                    "{opening}: {quick} for speed, with {time:.2} times the allocator time of {lean}; \
                     {lean} for memory, with {memory:.2} times the peak RSS of {quick}."
                )?;
            }
            [only] => write!(
                f,
                "{opening}: {only}. Beyond the noise, no other is faster or smaller."
            )?,
            [others @ .., last] => {
                let others = others.join(", ");
                write!(
                    f,
                    "{opening}: {others} and {last} tie, in both time and peak RSS."
                )?;
            }
        }
        Ok(())
    }
}

/// Empty unless two allocators were ranked.
impl fmt::Display for Verdict<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.write("Verdict", f)?;
        let mut leaders = self.fastest.leaders.iter().chain(&self.smallest.leaders);
        if leaders.any(|entry| !entry.is_library()) {
            let libraries = self.ranked.iter().copied().filter(|it| it.is_library());
            let opening = "\nOf the malloc libraries, which a program can preload";
            Verdict::among(libraries.collect()).write(opening, f)?;
        }
        let runs = |entry: &&Entry| entry.measured.seconds.values().len();
        if self
            .fastest
            .leaders
            .first()
            .is_some_and(|it| runs(it) < LEAST_RUNS)
        {
            write!(
                f,
                " It takes --runs {LEAST_RUNS} or more to tell a difference from noise."
            )?;
        }
        Ok(())
    }
}
