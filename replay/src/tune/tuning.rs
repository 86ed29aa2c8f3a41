//! What a search found, and how far to trust that.

use serde::Serialize;

use super::search::SearchResult;
use super::trials::{LEAST_GAIN, RECORDED, TraceRuns, Trials};
use super::{Advice, Confirmation, LiveVerdict, TunedTrace, Unconfirmed};
use crate::allocator::{Deployment, MappedAllocator, Setting, Target};
use crate::compare::{Accuracy, Comparison, Figure, Measured, Service};
use crate::engine::Finding;
use crate::system::live::LiveRun;
use crate::system::machine::Machine;
use crate::worker::Worker;

/// A set-up that is worth showing, with its figures on one trace.
#[derive(Clone, Debug, Default, Serialize)]
pub(crate) struct Choice {
    /// As `-a` takes it.
    #[serde(rename = "allocator")]
    pub(crate) name: String,
    #[serde(rename = "mean_rss_bytes")]
    pub(crate) mean_bytes: u64,
    #[serde(rename = "peak_rss_bytes")]
    pub(crate) peak_bytes: u64,
    /// Its time less the recorded set-up's time. It is negative for a faster one.
    pub(crate) added_seconds: f64,
    #[serde(rename = "within_bound")]
    pub(crate) is_within_bound: bool,
    #[serde(rename = "best")]
    pub(crate) is_best: bool,
    #[serde(rename = "recorded")]
    pub(crate) is_recorded: bool,
    #[serde(skip)]
    pub(crate) needs_rebuild: bool,
}

impl Choice {
    /// The memory that matters for a goal.
    pub(crate) fn bytes(&self, goal: Figure) -> u64 {
        if goal == Figure::Peak {
            self.peak_bytes
        } else {
            self.mean_bytes
        }
    }
}

/// The choices on one trace, or on the live program. Every trace has the same ones, and the recorded set-up is the first.
pub(crate) struct Tradeoff {
    pub(crate) choices: Vec<Choice>,
    /// Has the replays of each choice, in the same order. There is none if the runs were live.
    pub(crate) comparison: Option<Comparison>,
    /// The program's time, and how much an allocator may add to it.
    pub(crate) program_seconds: f64,
    pub(crate) allowed_seconds: f64,
}

impl Tradeoff {
    fn new(
        subject: Option<&TunedTrace>,
        track: &TraceRuns<'_>,
        trials: &Trials<'_>,
        result: &SearchResult,
        ran_on_first: bool,
    ) -> Self {
        let allowed_seconds = trials.bound * track.program_seconds();
        let choice = |&index: &usize| {
            let (measured, added_seconds) =
                (track.measured(index), track.added_seconds(index).median());
            Choice {
                name: measured.name(),
                mean_bytes: measured.median(Figure::Mean) as u64,
                peak_bytes: measured.median(Figure::Peak) as u64,
                added_seconds,
                is_within_bound: added_seconds <= allowed_seconds,
                is_best: index == result.best,
                is_recorded: index == RECORDED,
                needs_rebuild: trials.needs_rebuild(index),
            }
        };
        let measured = result.choices.iter().map(|&index| Measured {
            is_as_recorded: index == RECORDED && ran_on_first,
            ..track.measured(index).clone()
        });
        Tradeoff {
            choices: result.choices.iter().map(choice).collect(),
            comparison: subject.map(|it| {
                let must_check = ran_on_first || trials.space.is_recorded_assumed;
                Comparison::of(&it.translation, measured.collect(), None, must_check)
            }),
            program_seconds: track.program_seconds(),
            allowed_seconds,
        }
    }

    /// The name of its trace.
    pub(crate) fn name(&self) -> &str {
        (self.comparison.as_ref()).map_or("live runs", |it| it.source.trace.name())
    }

    /// What all the processes held under the present set-up, if that is known.
    pub(crate) fn service(&self) -> Option<Service> {
        let live = Service {
            peak_bytes: self.choices[RECORDED].peak_bytes,
            mean_bytes: self.choices[RECORDED].mean_bytes,
            replayed_share: 0.0,
        };
        self.comparison.as_ref().map_or(Some(live), |it| it.service)
    }

    /// Whether the program's threads have more cores than those that were timed.
    pub(crate) fn has_more_cores(&self) -> bool {
        (self.comparison.iter()).any(|it| it.machine.has_more_cores() && it.summary.has_threads())
    }

    /// What follows a choice's added time, if the program's cores would make that more.
    pub(crate) fn time_suffix(&self, index: usize) -> &'static str {
        let limits_threads =
            (self.comparison.iter()).any(|it| it.measured[index].worker.setup.limits_threads());
        if limits_threads && index != RECORDED && self.has_more_cores() {
            " or more"
        } else {
            ""
        }
    }

    /// The best one's place among the choices.
    pub(crate) fn best(&self) -> usize {
        let best = self.choices.iter().position(|it| it.is_best);
        best.unwrap_or(RECORDED)
    }
}

pub(crate) struct Tuning {
    pub(crate) goal: Figure,
    pub(crate) bound: f64,
    /// One for each trace.
    pub(crate) tradeoffs: Vec<Tradeoff>,
    /// What the search changed in the best one.
    pub(crate) settings: Vec<(&'static Setting, &'static str)>,
    /// How to give a program the best one. A pool has no such way.
    pub(crate) deployment: Option<Deployment>,
    /// The program that it is for, the recorded set-up and the best one.
    pub(super) target: Target,
    pub(super) workers: [Worker; 2],
    /// The allocators that live runs found in the program, and searched.
    pub(crate) mapped: Vec<MappedAllocator>,
    /// If this search was by live runs: the search by replays whose answer it began from.
    pub(crate) earlier: Option<Box<Tuning>>,
    /// The candidates that were passed over, by name.
    pub(crate) failures: Vec<(String, Finding)>,
    pub(crate) advice: Vec<Advice>,
    pub(crate) live: Option<Confirmation>,
    /// What the search could not see. Each trace's comparison has more.
    pub(crate) caveats: Vec<Caveat>,
    /// How many set-ups were tried, with the recorded one.
    pub(crate) tried: usize,
    /// False if the time limit or Ctrl-C ended the search.
    pub(crate) is_finished: bool,
}

impl Tuning {
    /// With no `subjects`, the trials were live runs.
    pub(super) fn new(
        subjects: &[TunedTrace],
        trials: &Trials<'_>,
        result: &SearchResult,
        target: Target,
        has_threads: bool,
    ) -> Tuning {
        let (space, first) = (&trials.space, &trials.tracks[0]);
        let workers = [RECORDED, result.best].map(|it| first.measured(it).worker.clone());
        let failure = |index| Some((first.measured(index).name(), trials.finding(index)?.clone()));
        let failures: Vec<_> = (0..trials.candidates.len()).filter_map(failure).collect();
        let tradeoffs = trials.tracks.iter().enumerate().map(|(index, track)| {
            let ran_on_first = space.ran_on_first.get(index) == Some(&true);
            Tradeoff::new(subjects.get(index), track, trials, result, ran_on_first)
        });
        Tuning {
            goal: trials.goal,
            bound: trials.bound,
            tradeoffs: tradeoffs.collect(),
            settings: space.settings(&trials.candidates[result.best]),
            deployment: Deployment::new(&target, &workers[1].setup),
            target,
            workers,
            mapped: Vec::new(),
            earlier: None,
            tried: trials.ranked().len() + failures.len(),
            failures,
            advice: Vec::new(),
            live: None,
            caveats: caveats(subjects, trials, result.best, has_threads),
            is_finished: result.is_finished,
        }
    }

    /// The search by replays and that by live runs, whichever were made.
    pub(crate) fn stages(&self) -> impl DoubleEndedIterator<Item = &Tuning> {
        self.earlier.as_deref().into_iter().chain([self])
    }

    /// The last of those that recommends a change, and so has all the changes.
    pub(crate) fn decisive(&self) -> Option<&Tuning> {
        self.stages().rfind(|it| it.recommends_change())
    }

    /// Whether the best one is not the recorded one.
    pub(crate) fn recommends_change(&self) -> bool {
        self.tradeoffs[0].best() != RECORDED
    }

    /// The fastest choice that is past the bound but needs a tenth less memory than any within it, with
    /// those bytes and the fraction of time that it adds.
    pub(crate) fn leaner_past_bound(&self) -> Option<(&Choice, u64, f64)> {
        let first = &self.tradeoffs[0];
        let all = first.choices.iter().enumerate().map(|(index, choice)| {
            let costs = self
                .tradeoffs
                .iter()
                .map(|it| it.choices[index].added_seconds / it.program_seconds);
            (choice, choice.bytes(self.goal), costs.fold(0.0, f64::max))
        });
        let all = all.filter(|it| !it.0.needs_rebuild);
        let best = all
            .clone()
            .filter(|it| it.2 <= self.bound)
            .map(|it| it.1)
            .min()?;
        let may_choose = self.goal != Figure::Time && self.withheld().is_none();
        let leaner = all.filter(|it| may_choose && it.1 < best / 10 * 9);
        leaner.min_by(|a, b| a.2.total_cmp(&b.2))
    }

    /// The reason, if replays alone cannot name the leanest.
    pub(crate) fn withheld(&self) -> Option<Accuracy> {
        let all = self.tradeoffs.iter().flat_map(|it| &it.comparison);
        let mut accuracies = all.map(|it| it.measured[RECORDED].accuracy);
        accuracies.find(|it| it.is_far_off && self.goal != Figure::Time)
    }

    /// Whether a live run lacked what it was to try, which is an error.
    pub(crate) fn has_wrong_live_setup(&self) -> bool {
        (self.stages().flat_map(|it| &it.live))
            .any(|it| matches!(it.verdict, LiveVerdict::Unknown(Unconfirmed::WrongSetup(_))))
    }

    /// Makes the recorded set-up the best one after all.
    pub(super) fn withdraw(&mut self) {
        for choice in self.tradeoffs.iter_mut().flat_map(|it| &mut it.choices) {
            choice.is_best = choice.is_recorded;
        }
        (self.settings, self.workers[1]) = (Vec::new(), self.workers[0].clone());
        self.deployment = Deployment::new(&self.target, &self.workers[0].setup);
    }
}

/// What the search could not see.
#[derive(Clone)]
pub(crate) enum Caveat {
    /// A library was not tried, as this sentence of the catalogue says.
    LeftOut(String),
    /// A trace was recorded on its `own` set-up, and is held against that of the `first`.
    OtherSetup {
        trace: String,
        own: String,
        first: String,
    },
    /// Rebuilt with this library, the program may do better than the best by this fraction.
    Rebuild {
        library: String,
        gain: f64,
    },
    /// The trace names no allocator that we have.
    RecordedAssumed,
    /// The user's own settings were searched, and held against this allocator.
    Varied(String),
    NoCpuTime {
        trace: String,
        has_clock: bool,
    },
    /// The heaps that the trace lacks were not searched, for this cause.
    NoLiveSearch(String),
    /// The command fails under its present set-up, as this run did.
    CommandFails(LiveRun),
    /// The search ended before the noise test had shown the best one's gain.
    TooFewRuns,
    /// The best may add this fraction of the program's time, which is past the bound.
    NoisyTime(f64),
    /// Threads may contend more than on the `cores` that timed them, all the more if the best one `limits_threads`.
    FewCores {
        cores: u64,
        limits_threads: bool,
    },
}

fn caveats(
    subjects: &[TunedTrace],
    trials: &Trials<'_>,
    best: usize,
    has_threads: bool,
) -> Vec<Caveat> {
    let mut caveats = trials.space.caveats.clone();
    caveats.extend(
        trials
            .space
            .is_recorded_assumed
            .then_some(Caveat::RecordedAssumed),
    );
    let untimed = subjects
        .iter()
        .filter(|it| it.summary().recording.cpu_micros.is_none());
    caveats.extend(untimed.map(|it| Caveat::NoCpuTime {
        trace: it.name().to_owned(),
        has_clock: it.program_seconds().is_some(),
    }));
    if let Some(rebuilt) = trials
        .ranked()
        .into_iter()
        .find(|&it| trials.needs_rebuild(it))
    {
        let library = trials.tracks[0].measured(rebuilt).name();
        let gain = 1.0 - trials.score(rebuilt) / trials.score(best);
        caveats.extend((gain > LEAST_GAIN).then_some(Caveat::Rebuild { library, gain }));
    }
    if best == RECORDED {
        return caveats;
    }
    let slowdowns = trials
        .tracks
        .iter()
        .map(|it| it.slowdown(best, trials.bound));
    let most = slowdowns.map(|it| it.interval[1] - 1.0).fold(0.0, f64::max);
    if !trials.has_shown_gain(best) || most.is_infinite() {
        caveats.push(Caveat::TooFewRuns);
    } else if most > trials.bound {
        caveats.push(Caveat::NoisyTime(most));
    }
    if has_threads {
        let settings = trials.space.settings(&trials.candidates[best]);
        let runs = &trials.tracks[0].measured(best).runs;
        let cores = runs.iter().filter_map(|it| it.1.cores).min();
        caveats.push(Caveat::FewCores {
            cores: cores.or(Machine::here().cores).unwrap_or(1),
            limits_threads: settings.iter().any(|(it, _)| it.is_for_threads),
        });
    }
    caveats
}
