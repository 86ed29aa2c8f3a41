//! Runs candidates on every trace, and says how each stands to the recorded set-up.

use super::OnStatus;
use super::space::{Candidate, Space};
use crate::Error;
use crate::compare::{Difference, Figure, Margin, Measured, Paired, Purpose, Rounds, Samples};
use crate::engine::Finding;
use crate::error::is_complete;

/// The index of the recorded set-up.
pub(super) const RECORDED: usize = 0;
/// A smaller gain is not worth a change, as a replay does not match the live program that closely.
pub(crate) const LEAST_GAIN: f64 = 0.03;
/// Each thing that a user has to change must gain this much.
const GAIN_FOR_EACH_CHANGE: f64 = 0.02;
/// The time of one run that was made beside others may be out by this fraction.
const ROUGHNESS: f64 = 0.3;
/// If a trace has no times, the program is assumed to run this many times as long as its allocator
/// calls take.
pub(crate) const PROGRAM_OVER_ALLOCATOR: f64 = 10.0;

/// The runs on one trace. Its allocators are the candidates, in their order.
pub(super) struct TraceRuns<'a> {
    pub(super) rounds: Rounds<'a>,
    program_seconds: Option<f64>,
    /// For each run of each candidate, the index of the recorded set-up's run beside it.
    beside: Vec<Vec<usize>>,
}

impl<'a> TraceRuns<'a> {
    /// `rounds` has the recorded set-up alone.
    pub(super) fn new(rounds: Rounds<'a>, program_seconds: Option<f64>) -> TraceRuns<'a> {
        TraceRuns {
            rounds,
            program_seconds,
            beside: Vec::new(),
        }
    }

    pub(super) fn measured(&self, index: usize) -> &Measured {
        &self.rounds.measured[index]
    }

    /// Runs the candidates that are `wanted`, and the recorded set-up beside them.
    fn run(
        &mut self,
        purpose: Purpose,
        wanted: &[usize],
        begin: OnStatus<'_>,
    ) -> Result<(), Error> {
        let result = self
            .rounds
            .run(purpose, |it| it == RECORDED || wanted.contains(&it), begin);
        let standard = self
            .measured(RECORDED)
            .runs
            .iter()
            .rposition(|run| run.0 == purpose);
        self.beside.resize(self.rounds.measured.len(), Vec::new());
        for (measured, beside) in self.rounds.measured.iter_mut().zip(&mut self.beside) {
            match standard {
                Some(standard) => beside.resize(measured.runs.len(), standard),
                // The round was stopped before there was anything to hold its runs against.
                None => measured.runs.truncate(beside.len()),
            }
        }
        result
    }

    /// A figure of the recorded set-up and of a candidate, in the candidate's runs of one kind.
    fn pairs(&self, index: usize, figure: Figure, purpose: Purpose) -> [Samples; 2] {
        let runs = self.measured(index).runs.iter().zip(&self.beside[index]);
        let runs = runs.filter(|(own, _)| own.0 == purpose);
        let standard = runs
            .clone()
            .map(|(_, &it)| &self.measured(RECORDED).runs[it]);
        [
            standard.map(|it| figure.of(&it.1)).collect(),
            runs.map(|(it, _)| figure.of(&it.1)).collect(),
        ]
    }

    /// The best runs that a candidate has for its time.
    fn best_timed(&self, index: usize) -> Purpose {
        self.measured(index)
            .timed()
            .next()
            .map_or(Purpose::Memory, |_| Purpose::Time)
    }

    fn recorded_seconds(&self) -> f64 {
        let [seconds, _] = self.pairs(RECORDED, Figure::Time, self.best_timed(RECORDED));
        seconds.median().max(f64::MIN_POSITIVE)
    }

    pub(super) fn program_seconds(&self) -> f64 {
        let guess = || PROGRAM_OVER_ALLOCATOR * self.recorded_seconds();
        self.program_seconds.unwrap_or_else(guess)
    }

    /// By how much each of a candidate's runs was longer than the recorded set-up's beside it.
    pub(super) fn added_seconds(&self, index: usize) -> Samples {
        let [standard, own] = self.pairs(index, Figure::Time, self.best_timed(index));
        let pairs = standard.values().iter().zip(own.values());
        pairs.map(|(standard, own)| own - standard).collect()
    }

    /// The medians of the recorded set-up and of a candidate.
    fn medians(&self, index: usize, figure: Figure) -> [f64; 2] {
        [RECORDED, index].map(|it| match figure {
            Figure::Time => (self.recorded_seconds() + self.added_seconds(it).median()).max(0.0),
            _ => self.measured(it).median(figure),
        })
    }

    /// The program's time under a candidate against its recorded time.
    pub(super) fn slowdown(&self, index: usize, bound: f64) -> Paired {
        let (whole, added) = (self.program_seconds(), self.added_seconds(index));
        let [standard, own] =
            [0.0, 1.0].map(|on| added.values().iter().map(|it| whole + on * it).collect());
        Paired::new(
            &standard,
            &own,
            Margin {
                tolerance: bound,
                ..Figure::Time.margin()
            },
        )
    }
}

pub(super) struct Trials<'a> {
    pub(super) space: Space,
    pub(super) goal: Figure,
    /// How much time a candidate may add, as a fraction of the program's.
    pub(super) bound: f64,
    pub(super) tracks: Vec<TraceRuns<'a>>,
    /// The candidates that have been entered. Elsewhere they are named by their index in this list.
    pub(super) candidates: Vec<Candidate>,
    /// Whether the schedule has cut any round short.
    pub(super) was_stopped: bool,
    pub(super) progress: OnStatus<'a>,
}

impl<'a> Trials<'a> {
    /// Makes the first run of the recorded set-up.
    pub(super) fn begin(
        space: Space,
        tracks: Vec<TraceRuns<'a>>,
        goal: Figure,
        bound: f64,
        progress: OnStatus<'a>,
    ) -> Result<Trials<'a>, Error> {
        let candidates = vec![Candidate::unchanged(RECORDED)];
        let mut trials = Trials {
            space,
            goal,
            bound,
            tracks,
            candidates,
            was_stopped: false,
            progress,
        };
        match trials.run(Purpose::Memory, &[])? {
            true => Ok(trials),
            false => Err(Error::Stopped),
        }
    }

    /// Runs once each of these candidates that has not run. Returns whether any now has.
    pub(super) fn try_new(&mut self, candidates: Vec<Candidate>) -> Result<bool, Error> {
        for candidate in &candidates {
            if !self.candidates.contains(candidate) {
                let worker = self.space.worker(candidate);
                self.tracks.iter_mut().for_each(|it| it.rounds.add(&worker));
                self.candidates.push(candidate.clone());
            }
        }
        let ranked = self.ranked();
        let is_new = |index: &usize| {
            candidates.contains(&self.candidates[*index])
                && !ranked.contains(index)
                && self.finding(*index).is_none()
        };
        let new = Vec::from_iter((0..self.candidates.len()).filter(is_new));
        // A candidate counts once it has run on every trace, so with several the rounds are short.
        let size = if self.tracks.len() > 1 {
            4 * self.tracks[0].rounds.jobs.max(2)
        } else {
            usize::MAX
        };
        new.chunks(size)
            .try_for_each(|it| self.run(Purpose::Memory, it).map(|_| ()))?;
        Ok(self.ranked().len() > ranked.len())
    }

    /// Runs these candidates once on each trace. Returns false if the schedule cut that short.
    pub(super) fn run(&mut self, purpose: Purpose, wanted: &[usize]) -> Result<bool, Error> {
        let doing = if purpose == Purpose::Time {
            "timing"
        } else {
            "trying"
        };
        let (progress, count) = (self.progress, self.candidates.len());
        let begin = |name: &str| progress(&format!("{count} set-ups so far; {doing} {name}"));
        let (mut wanted, mut is_whole) = (wanted.to_vec(), true);
        for track in &mut self.tracks {
            is_whole &= is_complete(track.run(purpose, &wanted, &begin))?;
            wanted.retain(|&index| track.measured(index).is_whole());
        }
        if let Some(finding) = self.finding(RECORDED) {
            let name = self.tracks[0].measured(RECORDED).name();
            let cause = "nothing can be compared with the recorded set-up";
            return Err(Error::new(format!(
                "{cause}, {name}, as it fails: {finding}"
            )));
        }
        self.was_stopped |= !is_whole;
        Ok(is_whole)
    }

    pub(super) fn finding(&self, index: usize) -> Option<&Finding> {
        let mut outcomes = self.tracks.iter().map(|it| &it.measured(index).outcome);
        outcomes.find_map(|outcome| outcome.finding.as_deref())
    }

    /// How many timed runs a candidate has had on every trace.
    pub(super) fn timed_runs(&self, index: usize) -> usize {
        let counts = self
            .tracks
            .iter()
            .map(|it| it.measured(index).timed().count());
        counts.min().unwrap_or(0)
    }

    /// A candidate's median by the goal over the recorded set-up's, averaged over the traces. Each
    /// change counts against it, so a setting ranks ahead of its absence only if it matters.
    pub(super) fn score(&self, index: usize) -> f64 {
        let (least, effort) = (
            self.goal.margin().least,
            self.space.effort(&self.candidates[index]),
        );
        let ratios = self.tracks.iter().map(|track| {
            let [standard, own] = track.medians(index, self.goal);
            (own + least + effort as f64 * least.max(GAIN_FOR_EACH_CHANGE * own))
                / (standard + least)
        });
        ratios.sum::<f64>() / self.tracks.len() as f64
    }

    /// The median time that it adds as a fraction of the program's, on the trace where that is most.
    pub(super) fn cost(&self, index: usize) -> f64 {
        let costs = self
            .tracks
            .iter()
            .map(|it| it.added_seconds(index).median() / it.program_seconds());
        costs.fold(f64::NEG_INFINITY, f64::max)
    }

    /// Until it has the runs for a test, a candidate gets the benefit of the doubt.
    fn seems_too_slow(&self, index: usize) -> bool {
        let share =
            1.0 - self.timed_runs(index) as f64 / Figure::Time.margin().fewest_pairs() as f64;
        self.tracks.iter().any(|it| {
            let doubt = ROUGHNESS * share.max(0.0) * it.recorded_seconds();
            it.added_seconds(index).median() - doubt > self.bound * it.program_seconds()
        })
    }

    /// Whether on some trace its median is clearly higher (for a `sign` of 1) or lower (for -1).
    fn differs(&self, index: usize, sign: f64) -> bool {
        self.tracks.iter().any(|track| {
            let [standard, own] = track.medians(index, self.goal);
            sign * (own - standard) > self.goal.margin().least.max(LEAST_GAIN * standard.min(own))
        })
    }

    /// Whether by its medians it gains on some trace, and loses on none.
    pub(super) fn seems_to_gain(&self, index: usize) -> bool {
        self.differs(index, -1.0) && !self.differs(index, 1.0)
    }

    /// The candidates that have run on every trace and failed on none, the most promising first.
    pub(super) fn ranked(&self) -> Vec<usize> {
        let has_run = |&index: &usize| {
            self.finding(index).is_none()
                && self
                    .tracks
                    .iter()
                    .all(|it| !it.measured(index).runs.is_empty())
        };
        let mut ranked: Vec<usize> = (0..self.candidates.len()).filter(has_run).collect();
        // A score is positive, so its bits sort as it does.
        ranked.sort_by_cached_key(|&it| {
            (
                self.seems_too_slow(it),
                self.differs(it, 1.0),
                self.score(it).to_bits(),
            )
        });
        ranked
    }

    pub(super) fn needs_rebuild(&self, index: usize) -> bool {
        self.space.bases[self.candidates[index].base].needs_rebuild
    }

    /// Those of them that may be recommended.
    pub(super) fn contenders(&self) -> Vec<usize> {
        let mut ranked = self.ranked();
        ranked.retain(|&it| {
            self.seems_to_gain(it) && !self.seems_too_slow(it) && !self.needs_rebuild(it)
        });
        ranked
    }

    fn gains_in(&self, index: usize, purpose: Purpose) -> impl Iterator<Item = Paired> {
        let margin = Margin {
            tolerance: LEAST_GAIN,
            ..self.goal.margin()
        };
        self.tracks.iter().map(move |track| {
            let [standard, own] = track.pairs(index, self.goal, purpose);
            Paired::new(&standard, &own, margin)
        })
    }

    /// The noise test of its gain on each trace. The run for which it was picked may have been lucky,
    /// so only the timed runs count.
    pub(super) fn gains(&self, index: usize) -> impl Iterator<Item = Paired> {
        self.gains_in(index, Purpose::Time)
    }

    pub(super) fn has_shown_gain(&self, index: usize) -> bool {
        self.gains(index)
            .any(|it| it.difference() == Difference::Better)
    }

    /// Whether on some trace it has gained in every run, however few those were.
    pub(super) fn has_always_gained(&self, index: usize) -> bool {
        let gains = |it: Paired| it.runs == 0 || it.repeating().difference() == Difference::Better;
        let mut traces = self.gains(index).zip(self.gains_in(index, Purpose::Memory));
        self.has_shown_gain(index) || traces.any(|(timed, first)| gains(timed) && gains(first))
    }

    /// Whether the noise test has shown its gain, and put its time on one side of the bound.
    pub(super) fn is_decided(&self, index: usize) -> bool {
        let mut slowdowns = self.tracks.iter().map(|it| it.slowdown(index, self.bound));
        self.has_shown_gain(index) && slowdowns.all(|it| it.difference() != Difference::Undecided)
    }
}
