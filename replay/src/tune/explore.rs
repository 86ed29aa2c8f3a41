//! The wide part of the search: one run of each candidate that looks promising.
//!
//! It climbs. Each allocator has a few *parents*, its best candidates so far, and what is tried next
//! is a parent with one more change. The likeliest come first, since the time may end at any point.
//! An allocator that stays far behind after its major settings is dropped.

use hashbrown::HashMap;

use super::space::{Candidate, SettingChange};
use super::trials::{Estimate, Trials};
use crate::Error;
use crate::compare::Purpose;

/// Major settings are tried on a parent whose score is within this factor of the best score...
const NEAR: f64 = 2.0;
/// ...and all settings on one within this factor.
const CLOSE: f64 = 1.2;
/// A change helps if it has lowered some candidate's score by this factor.
const HELPS: f64 = 0.98;
/// A change that has not helped in so many tries is dropped.
const TRIES: usize = 2;
/// A round has this many runs for each job, so that jobs seldom wait for its last run.
const RUNS_FOR_EACH_JOB: usize = 4;

/// Returns false if the schedule ended it while there was more to try.
pub(super) fn explore(trials: &mut Trials<'_>) -> Result<bool, Error> {
    // The recorded set-up takes one place in each round.
    let size = trials.tracks[0]
        .rounds
        .jobs
        .saturating_mul(RUNS_FOR_EACH_JOB)
        .max(8)
        - 1;
    loop {
        let mut round = Vec::new();
        for candidate in proposals(trials) {
            let is_taken = |it: usize| trials.is_tried(it) || round.contains(&it);
            if round.len() < size && !trials.index(&candidate).is_some_and(is_taken) {
                round.push(trials.enter(&candidate));
            }
        }
        if round.is_empty() {
            return Ok(true);
        }
        if !trials.run(Purpose::Memory, &round)? {
            return Ok(false);
        }
    }
}

/// What to try, the likeliest first. Some of it has been tried.
fn proposals(trials: &Trials<'_>) -> Vec<Candidate> {
    let (space, effects) = (&trials.space, effects(trials));
    let mut bases: Vec<Candidate> = (0..space.bases.len()).map(Candidate::unchanged).collect();
    bases.sort_by(|a, b| score(trials, a).total_cmp(&score(trials, b)));
    // What needs no other library comes first of all.
    let recorded = Candidate::unchanged(0);
    let first_changes = space
        .changes(0)
        .into_iter()
        .filter(|&it| it.value == 0 && space.is_major(0, it));
    let mut proposals: Vec<Candidate> = first_changes.map(|it| recorded.with(it)).collect();
    proposals.extend(bases.iter().cloned());
    // An allocator that fails as it is gets no further.
    bases.retain(|base| {
        trials
            .index(base)
            .is_none_or(|it| trials.finding(it).is_none())
    });
    let [near, close] = [NEAR, CLOSE].map(|within| parents(trials, within));
    let effect = |parent: &Candidate, change| {
        let known = effects.get(&(parent.base, change));
        known.copied().unwrap_or(Effect::UNKNOWN)
    };
    let mut propose =
        |parents: &[Candidate], is_wanted: &dyn Fn(&Candidate, SettingChange) -> bool| {
            let mut children = Vec::new();
            for parent in parents {
                let mut changes = space.changes(parent.base);
                changes.retain(|&change| is_wanted(parent, change));
                changes
                    .sort_by(|&a, &b| effect(parent, a).ratio.total_cmp(&effect(parent, b).ratio));
                let changed = changes.into_iter().map(|change| parent.with(change));
                children.extend(changed.enumerate());
            }
            // Each parent's first child comes before any parent's second.
            children.sort_by_key(|&(rank, _)| rank);
            proposals.extend(children.into_iter().map(|(_, child)| child));
        };
    let is_major = |parent: &Candidate, change| space.is_major(parent.base, change);
    let is_set = |parent: &Candidate, change| parent.without(change) != *parent;
    let helps = |parent: &Candidate, change| effect(parent, change).ratio < HELPS;
    let is_open = |parent: &Candidate, change| effect(parent, change).tries < TRIES;
    propose(&bases, &|base, it| is_major(base, it) && it.value == 0);
    propose(&near, &|parent, it| {
        helps(parent, it) && !is_set(parent, it)
    });
    propose(&near, &is_set);
    propose(&near, &|parent, it| {
        is_major(parent, it) && is_open(parent, it)
    });
    propose(&close, &is_open);
    // A threshold does nothing until it passes the program's sizes, so one value tells little.
    propose(&bases, &is_major);
    proposals
}

fn score(trials: &Trials<'_>, candidate: &Candidate) -> f64 {
    let estimate = trials.index(candidate).and_then(|it| trials.estimate(it));
    estimate.map_or(f64::INFINITY, |it| it.score)
}

/// The best candidates of each allocator, best first, if their scores are `within` a factor of the
/// best of all. A candidate that is too slow still counts, as a milder value of its setting may be
/// fast enough.
fn parents(trials: &Trials<'_>, within: f64) -> Vec<Candidate> {
    let may_be_fast = |it: &Estimate| it.least_cost <= trials.bound;
    let may_win = |it: &Estimate| may_be_fast(it) && !it.loses;
    let best = trials.estimated().filter(|(_, it)| may_win(it));
    let best = best.map(|(_, it)| it.score).fold(1.0, f64::min);
    let kinds: [&dyn Fn(&Estimate) -> bool; 3] = [&may_win, &may_be_fast, &|_| true];
    let mut parents = Vec::new();
    for base in 0..trials.space.bases.len() {
        for is_of_kind in kinds {
            let leader =
                trials.leader(|index, it| trials.candidates[index].base == base && is_of_kind(it));
            let leader = leader.map(|index| trials.candidates[index].clone());
            let is_new = |it: &Candidate| !parents.contains(it);
            parents.extend(leader.filter(|it| is_new(it) && score(trials, it) <= best * within));
        }
    }
    parents.sort_by(|a, b| score(trials, a).total_cmp(&score(trials, b)));
    parents
}

/// What a change has done to the candidates that it was tried on.
#[derive(Clone, Copy)]
struct Effect {
    tries: usize,
    /// The lowest score with it over the score without it.
    ratio: f64,
}

impl Effect {
    const UNKNOWN: Effect = Effect {
        tries: 0,
        ratio: 1.0,
    };
}

/// The effect of each change so far, by the index of its base and the change.
fn effects(trials: &Trials<'_>) -> HashMap<(usize, SettingChange), Effect> {
    let mut effects = HashMap::new();
    for candidate in &trials.candidates {
        for &change in &candidate.changes {
            let without = score(trials, &candidate.without(change));
            let is_tried = trials
                .index(candidate)
                .is_some_and(|it| trials.is_tried(it));
            if is_tried && without.is_finite() {
                let effect = effects.entry((candidate.base, change));
                let effect: &mut Effect = effect.or_insert(Effect::UNKNOWN);
                effect.tries += 1;
                effect.ratio = effect.ratio.min(score(trials, candidate) / without);
            }
        }
    }
    effects
}
