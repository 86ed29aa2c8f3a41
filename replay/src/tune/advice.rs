//! Tries the call sites that pin most pages in pools of their own.

use super::TunedTrace;
use super::trials::Trials;
use crate::Error;
use crate::compare::{Difference, FEWEST_RUNS, Figure, Measured, Paired, Purpose};
use crate::engine::Apart;
use crate::error::is_complete;
use crate::sites::{Frame, Functions};

const MOST_FUNCTIONS: usize = 4;
/// How many functions of each call site are tried, from the innermost outwards.
const FUNCTIONS_OF_A_SITE: usize = 2;
/// A function with more than this share of all calls under it is taken for a wrapper of malloc.
const WRAPPER_SHARE: f64 = 0.5;
/// No smaller saving is worth changing a program for.
const LEAST_SAVING: f64 = 0.05;

/// What a pool of their own would save for the blocks made under one function.
pub(crate) struct Advice {
    pub(crate) frame: Frame,
    /// One for each allocator on which it saves anything, in the order in which they were tried.
    pub(crate) savings: Vec<Saving>,
}

#[derive(serde::Serialize)]
pub(crate) struct Saving {
    pub(crate) allocator: String,
    /// The bytes without the pool and with it. None if that is no gain beyond the noise.
    pub(crate) peak: Option<[u64; 2]>,
    pub(crate) mean: Option<[u64; 2]>,
}

impl Advice {
    /// The fractions that it saves, summed.
    fn worth(&self) -> f64 {
        let cuts = self
            .savings
            .iter()
            .flat_map(|it| [it.peak, it.mean])
            .flatten();
        cuts.map(|[before, after]| 1.0 - after as f64 / before as f64)
            .sum()
    }
}

/// A function that is worth a trial, with the index of its site.
struct CandidateFunction<'a> {
    site: usize,
    frame: &'a Frame,
    apart: Apart,
}

/// At most one piece of advice for each site, from runs on the first trace. The best comes first.
pub(super) fn try_sites(
    trials: &mut Trials<'_>,
    subject: &TunedTrace,
) -> Result<Vec<Advice>, Error> {
    let candidates = candidates(subject);
    if candidates.is_empty() {
        return Ok(Vec::new());
    }
    let (bases, progress) = (trials.space.bases.len(), trials.progress);
    // These runs borrow the first trace's rounds, and are taken out of them again.
    let rounds = &mut trials.tracks[0].rounds;
    let first = rounds.measured.len();
    trials.space.workers().for_each(|worker| rounds.add(worker));
    for candidate in &candidates {
        // Its stacks are those of one process, which has this place in a tree.
        let (mut apart, summary) = (candidate.apart.clone(), subject.summary());
        let before = summary.chosen - summary.replayed.start;
        apart.stacks.splice(..0, vec![Vec::new(); before]);
        let workers = trials.space.workers();
        workers.for_each(|worker| rounds.add(&worker.setting_apart(&apart)));
    }
    let begin = |name: &str| {
        progress(&format!(
            "trying call sites in pools of their own, on {name}"
        ))
    };
    let mut open = Vec::from_iter(first..rounds.measured.len());
    while !open.is_empty()
        && is_complete(rounds.run(Purpose::Memory, |it| open.contains(&it), &begin))?
    {
        // Each is held against its allocator with no pool, for as long as a few runs may show a gain.
        let mixed = |index: usize| first + (index - first) % bases;
        let may_gain = |&index: &usize| {
            let [mixed, apart] = [mixed(index), index].map(|it| &rounds.measured[it]);
            let is_open = |it: &Paired| {
                it.difference() != Difference::Better
                    && it
                        .pairs_to_show_gain()
                        .is_some_and(|pairs| pairs <= FEWEST_RUNS)
            };
            mixed.is_whole()
                && apart.is_whole()
                && apart.memory_varies()
                && gains(mixed, apart).iter().any(is_open)
        };
        open = open
            .into_iter()
            .filter(may_gain)
            .flat_map(|it| [it, mixed(it)])
            .collect();
        open.sort_unstable();
        open.dedup();
    }
    let measured = rounds.measured.split_off(first);
    let (mixed, apart) = measured.split_at(bases);
    let advise = |(candidate, apart): (&CandidateFunction<'_>, &[Measured])| {
        let savings = mixed.iter().zip(apart).filter_map(saving).collect();
        let frame = candidate.frame.clone();
        (candidate.site, Advice { frame, savings })
    };
    let mut all: Vec<_> = candidates
        .iter()
        .zip(apart.chunks(bases))
        .map(advise)
        .collect();
    all.sort_by(|a, b| b.1.worth().total_cmp(&a.1.worth()));
    let mut advised = Vec::new();
    all.retain(|(site, advice)| {
        let is_kept = !advice.savings.is_empty() && !advised.contains(site);
        advised.push(*site);
        is_kept
    });
    Ok(all.into_iter().map(|(_, advice)| advice).collect())
}

fn candidates(subject: &TunedTrace) -> Vec<CandidateFunction<'_>> {
    let sites = &subject.pinning_sites;
    let trace = &subject.translation.source.trace;
    let Some(Some(functions)) = (!sites.is_empty()).then(|| Functions::new(trace, &subject.tally))
    else {
        return Vec::new();
    };
    let mut candidates: Vec<CandidateFunction<'_>> = Vec::new();
    for (site, frames) in sites.iter().enumerate() {
        let of_site = frames.iter().filter_map(|frame| {
            let apart = functions.apart(vec![frame.name()]).ok()?;
            (functions.share_of_calls(&apart) <= WRAPPER_SHARE).then_some(CandidateFunction {
                site,
                frame,
                apart,
            })
        });
        for candidate in of_site.take(FUNCTIONS_OF_A_SITE) {
            if candidates
                .iter()
                .all(|it| it.apart.stacks != candidate.apart.stacks)
            {
                candidates.push(candidate);
            }
        }
    }
    candidates.truncate(MOST_FUNCTIONS);
    candidates
}

/// In the peak, and in the mean.
fn gains(mixed: &Measured, apart: &Measured) -> [Paired; 2] {
    [Figure::Peak, Figure::Mean].map(|figure| figure.pair(mixed, apart).tolerating(LEAST_SAVING))
}

fn saving((mixed, apart): (&Measured, &Measured)) -> Option<Saving> {
    let [peak, mean] = gains(mixed, apart).map(|it| {
        (it.difference() == Difference::Better).then(|| [it.standard as u64, it.candidate() as u64])
    });
    let is_saving = mixed.is_whole() && apart.is_whole() && peak.or(mean).is_some();
    is_saving.then(|| Saving {
        allocator: mixed.name(),
        peak,
        mean,
    })
}
