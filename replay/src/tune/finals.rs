//! The narrow part of the search: the few leaders run until the noise test can judge them.
//!
//! The finalists are chosen afresh after each round. So one whose first run was lucky drops out, and
//! the next takes its place.

use super::schedule::{Phase, Schedule};
use super::trials::{ENOUGH_TIMED_RUNS, Estimate, RECORDED, Trials};
use crate::Error;
use crate::compare::{Difference, FEWEST_RUNS, Figure, Purpose, THREADED_MEMORY_RUNS};

/// After this many timed runs, a finalist that the noise test has not decided is judged by its
/// medians.
const MOST_TIMED_RUNS: usize = 15;

/// How the search came out, in indexes of candidates.
pub(super) struct SearchResult {
    /// The recorded set-up, if nothing beats it.
    pub(super) best: usize,
    /// Those worth showing: the recorded set-up, and then the others by their scores.
    pub(super) choices: Vec<usize>,
    /// False if the time limit or Ctrl-C cut the search short.
    pub(super) is_finished: bool,
}

pub(super) fn hold(trials: &mut Trials<'_>, schedule: &Schedule) -> Result<SearchResult, Error> {
    let mut may_settle = true;
    let is_timing_done = loop {
        let unsettled = if may_settle {
            unsettled(trials)
        } else {
            Vec::new()
        };
        if !unsettled.is_empty() {
            schedule.enter(Phase::Settling);
            may_settle = trials.run(Purpose::Memory, &unsettled)?;
            continue;
        }
        let mut open = finalists(trials);
        open.retain(|&index| needs_timing(trials, index));
        // With no finalist, the recorded set-up is timed only so that its figures are whole.
        let lacks_time = trials.runs(RECORDED, Purpose::Time) == 0 && schedule.has_time_for(20);
        if open.is_empty() && !lacks_time {
            break true;
        }
        schedule.enter(Phase::Timing);
        if !trials.run(Purpose::Time, &open)? {
            break false;
        }
    };
    let best = best(trials).unwrap_or(RECORDED);
    Ok(SearchResult {
        best,
        choices: choices(trials, best),
        is_finished: may_settle && is_timing_done,
    })
}

/// Says whether a candidate, by its index, may take one of the places in the finals.
type FinalistRule<'a> = Box<dyn Fn(usize, &Estimate) -> bool + 'a>;

/// The five places in the finals. Each needs a candidate that gains on some trace and loses on
/// none. The first allows any slowdown. The next three need a slowdown that is possibly, probably
/// and surely within the bound. The last is like the third, but keeps the recorded library.
fn places<'a>(trials: &'a Trials<'_>) -> [FinalistRule<'a>; 5] {
    let (bound, is_good) = (trials.bound, |it: &Estimate| it.gains && !it.loses);
    let keeps_library = |index: usize| trials.space.keeps_library(trials.candidates[index].base);
    [
        Box::new(move |_, it| is_good(it)),
        Box::new(move |_, it| is_good(it) && it.least_cost <= bound),
        Box::new(move |_, it| is_good(it) && it.cost <= bound),
        Box::new(move |_, it| is_good(it) && it.most_cost <= bound),
        Box::new(move |index, it| is_good(it) && it.cost <= bound && keeps_library(index)),
    ]
}

/// The leader for each place, plus the [`fastest_over_bound`] and the [`opposite`], which show the trade-off.
fn finalists(trials: &Trials<'_>) -> Vec<usize> {
    let leaders = places(trials).map(|place| trials.leader(place));
    let others = [fastest_over_bound(trials), opposite(trials)];
    let mut finalists: Vec<usize> = leaders.into_iter().chain(others).flatten().collect();
    finalists.sort_unstable();
    finalists.dedup();
    finalists
}

/// The fastest candidate that gains at least half as much as the best one does. None if it is
/// within the bound on slowdown, as only a candidate past the bound needs this place.
fn fastest_over_bound(trials: &Trials<'_>) -> Option<usize> {
    let good = trials.estimated().filter(|(_, it)| it.gains && !it.loses);
    let lowest = good.clone().map(|(_, it)| it.score).fold(1.0, f64::min);
    let lean = good.filter(|(_, it)| it.score <= lowest.midpoint(1.0));
    let (_, cheapest) = lean.min_by(|a, b| a.1.cost.total_cmp(&b.1.cost))?;
    let is_as_cheap = |it: &Estimate| it.gains && !it.loses && it.cost <= cheapest.most_cost;
    let leader = trials.leader(|_, it| is_as_cheap(it));
    leader.filter(|_| cheapest.cost > trials.bound)
}

/// The figure that the goal is traded against, for a candidate on the first trace: mean RSS if the
/// goal is time, and otherwise time.
fn traded(trials: &Trials<'_>, index: usize) -> f64 {
    let figure = match trials.goal {
        Figure::Time => Figure::Mean,
        _ => Figure::Time,
    };
    trials.tracks[0].samples(index, figure).median()
}

/// The allocator that, with no setting changed, is best by the [`traded`] figure. None unless it
/// beats the recorded set-up there by a tenth.
fn opposite(trials: &Trials<'_>) -> Option<usize> {
    let indexes = trials.estimated().map(|(index, _)| index);
    let unchanged = indexes.filter(|&index| trials.candidates[index].changes.is_empty());
    let best = unchanged.min_by(|&a, &b| traded(trials, a).total_cmp(&traded(trials, b)));
    best.filter(|&index| traded(trials, index) < 0.9 * traded(trials, RECORDED))
}

/// The candidates that still need runs for memory, among the leaders and the variants of each
/// finalist that leave out one of its settings.
fn unsettled(trials: &mut Trials<'_>) -> Vec<usize> {
    let tops = places(trials).map(|place| trials.top(place));
    let mut wanted: Vec<usize> = tops.into_iter().flatten().collect();
    for index in finalists(trials) {
        let candidate = trials.candidates[index].clone();
        let simpler = candidate.changes.iter().map(|&it| candidate.without(it));
        wanted.extend(simpler.map(|it| trials.enter(&it)).chain([index]));
    }
    let is_on_threads = (trials.tracks.iter()).any(|it| it.measured(RECORDED).is_on_threads);
    let needed = match is_on_threads || trials.goal == Figure::Time {
        true => THREADED_MEMORY_RUNS,
        false => 1,
    };
    wanted.retain(|&it| trials.finding(it).is_none() && trials.runs(it, Purpose::Memory) < needed);
    wanted
}

/// Whether a candidate needs more timed runs. One that is surely too slow cannot win, so it needs
/// no exact time.
fn needs_timing(trials: &Trials<'_>, index: usize) -> bool {
    let Some(it) = trials
        .estimate(index)
        .filter(|it| it.least_cost <= trials.bound)
    else {
        return false;
    };
    let is_gain_open = trials
        .differences(index)
        .any(|it| it == Difference::Undecided);
    let needed = match it.gains {
        false => ENOUGH_TIMED_RUNS,
        true if is_gain_open || it.most_cost > trials.bound => MOST_TIMED_RUNS,
        true => FEWEST_RUNS,
    };
    trials.runs(index, Purpose::Time) < needed
}

/// The winner: the leader of the candidates within the bound that gain beyond the noise on some
/// trace, and lose on none. One with too few timed runs is taken only if no other will do.
fn best(trials: &Trials<'_>) -> Option<usize> {
    let wins = |index: usize, it: &Estimate| {
        let is_better = || trials.differences(index).any(|it| it == Difference::Better);
        it.gains && !it.loses && it.cost <= trials.bound && is_better()
    };
    let is_timed = |index| trials.runs(index, Purpose::Time) >= ENOUGH_TIMED_RUNS;
    let timed = trials.leader(|index, it| is_timed(index) && wins(index, it));
    timed.or_else(|| {
        trials
            .leader(wins)
            .filter(|it| finalists(trials).contains(it))
    })
}

/// The candidates to show. A finalist is left out if another beats it in both memory and time,
/// unless it keeps the recorded library and the other does not.
fn choices(trials: &Trials<'_>, best: usize) -> Vec<usize> {
    let score = |index| trials.estimate(index).map_or(f64::INFINITY, |it| it.score);
    let keeps_library = |index: usize| trials.space.keeps_library(trials.candidates[index].base);
    let mut all = [vec![RECORDED, best], finalists(trials)].concat();
    all.sort_by(|&a, &b| {
        let by_score = score(a).total_cmp(&score(b));
        (a != RECORDED)
            .cmp(&(b != RECORDED))
            .then(by_score)
            .then(a.cmp(&b))
    });
    all.dedup();
    let beats = |one: usize, other: usize| {
        score(one) <= score(other)
            && traded(trials, one) < traded(trials, other)
            && (keeps_library(one) || !keeps_library(other))
    };
    let is_shown =
        |&it: &usize| it == RECORDED || it == best || !all.iter().any(|&by| beats(by, it));
    all.iter().copied().filter(is_shown).collect()
}
