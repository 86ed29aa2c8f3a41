//! Holds a recommendation against the real program, which runs under both set-ups in turns.

use std::ffi::{OsStr, OsString};
use std::process::Command;
use std::time::{Duration, Instant};

use super::schedule::A_YEAR;
use super::{Caveat, Choice, OnStatus, TunedTrace, Tuning};
use crate::Error;
use crate::allocator::Deployment;
use crate::compare::{Difference, Figure, Margin, Paired, Samples};
use crate::system::interrupt;
use crate::system::live::{self, LiveRun};

/// The chance that we accept of confirming a change that does nothing.
const RISK: f64 = 0.01;
/// Pairs of runs go on to the first number while anything is undecided, and to the second while they
/// promise to show a gain.
const USUAL_PAIRS: usize = 9;
const MOST_PAIRS: usize = 40;
/// Starting a process, and loading a library into it, varies by this much.
const LEAST_SECONDS: f64 = 0.01;
/// Where the runs are too noisy to decide, a median this far past the bound is too slow.
const FAR_PAST_BOUND: f64 = 0.1;
/// A live run is killed after this many times its usual length, plus a minute.
const PATIENCE_FACTOR: f64 = 10.0;

/// The real program.
pub(crate) struct LiveCommand<'a> {
    name: &'a OsStr,
    arguments: &'a [OsString],
    /// If it is a server, the shell command that loads it.
    load: Option<&'a OsStr>,
}

/// What the live runs say of a recommendation.
#[derive(Clone, Debug, PartialEq)]
pub(crate) enum LiveVerdict {
    Confirmed,
    /// The figure of the goal did not fall beyond the noise.
    NoGain,
    TooSlow,
    /// The program ended in another way under the change.
    Broken(LiveRun),
    Unknown(Unconfirmed),
}

/// Why the live runs neither bear a recommendation out nor refute it.
#[derive(Clone, Debug, PartialEq)]
pub(crate) enum Unconfirmed {
    Interrupted,
    /// To show a gain would take about so many pairs of runs in all, and so long.
    TooFewRuns {
        pairs: usize,
        seconds: f64,
    },
    /// The command's memory is far from the recording's.
    OtherWork {
        live_bytes: u64,
        recorded_bytes: u64,
    },
    /// The command did not end under its present set-up.
    Endless(LiveRun),
    /// A run could not be made or measured, as this error says.
    Unmeasured(String),
    /// A run lacked the library or a setting that it was to have, as this error says.
    WrongSetup(String),
}

pub(crate) struct Confirmation {
    /// The recorded set-up and the recommended one, as the search has them.
    pub(crate) predicted: [Choice; 2],
    /// The runs under each. There are as many of the one as of the other.
    pub(crate) runs: [Vec<LiveRun>; 2],
    pub(crate) verdict: LiveVerdict,
    /// Whether the runs were many and steady enough to hold the time to its bound.
    pub(crate) has_judged_time: bool,
}

/// What the live runs are held to.
pub(super) struct LiveRules {
    pub(super) goal: Figure,
    pub(super) bound: f64,
    pub(super) time_limit: Duration,
    /// The peak of the recorded heap, and that of all that the recorded processes held.
    pub(super) heap_bytes: u64,
    pub(super) whole_bytes: Option<u64>,
}

/// How long a live run may take, if it usually takes so many seconds.
pub(super) fn patience(seconds: f64) -> Duration {
    Duration::try_from_secs_f64(60.0 + PATIENCE_FACTOR * seconds)
        .map_or(A_YEAR, |it| it.min(A_YEAR))
}

impl<'a> LiveCommand<'a> {
    /// Fails now, and not after the search, if there is no such program. None for no words.
    pub(crate) fn new(
        words: &'a [OsString],
        load: Option<&'a OsStr>,
    ) -> Result<Option<LiveCommand<'a>>, Error> {
        let Some((name, arguments)) = words.split_first() else {
            return Ok(None);
        };
        which::which(name)
            .map_err(|_| Error::new(format!("there is no program {name:?} to run")))?;
        Ok(Some(LiveCommand {
            name,
            arguments,
            load,
        }))
    }

    /// Withdraws a recommendation unless live runs bear it out within the time limit. `subject` is the
    /// trace that it comes from, if any.
    pub(super) fn confirm(
        &self,
        tuning: &mut Tuning,
        subject: Option<&TunedTrace>,
        [time_limit, patience]: [Duration; 2],
        progress: OnStatus<'_>,
    ) {
        if !tuning.recommends_change() {
            return;
        }
        let (first, summary) = (&tuning.tradeoffs[0], subject.map(TunedTrace::summary));
        let deployments =
            (tuning.workers.each_ref()).map(|it| Deployment::new(&tuning.target, &it.setup));
        let predicted = [0, first.best()].map(|index| first.choices[index].clone());
        let rules = LiveRules {
            goal: tuning.goal,
            bound: tuning.bound,
            time_limit,
            heap_bytes: summary.map_or(0, |it| {
                it.recording.peak_bytes().unwrap_or(it.peak_used_bytes)
            }),
            whole_bytes: first.service().map(|it| it.peak_bytes),
        };
        let live = Confirmation::new(predicted.clone(), &rules, |side, pair| {
            progress(&format!(
                "live run {}, on {}",
                pair + 1,
                predicted[side].name
            ));
            // If the trace names no allocator that we have, the command's own is the present one.
            let is_own = side == 0
                && tuning
                    .caveats
                    .iter()
                    .any(|it| matches!(it, Caveat::RecordedAssumed));
            self.run(deployments[side].as_ref().filter(|_| !is_own), patience)
        });
        if live.verdict != LiveVerdict::Confirmed {
            tuning.withdraw();
        }
        tuning.live = Some(live);
    }

    pub(super) fn run(
        &self,
        deployment: Option<&Deployment>,
        patience: Duration,
    ) -> Result<LiveRun, Unconfirmed> {
        let mut command = Command::new(self.name);
        command.args(self.arguments);
        let configured = deployment
            .iter()
            .try_for_each(|it| it.configure(&mut command));
        configured.map_err(|error| Unconfirmed::WrongSetup(error.to_string()))?;
        let ran = live::run(&mut command, self.load, patience);
        if interrupt::is_requested() {
            return Err(Unconfirmed::Interrupted);
        }
        ran.map_err(|error| match error.cause::<live::Lacks>() {
            Some(_) => Unconfirmed::WrongSetup(error.to_string()),
            None => Unconfirmed::Unmeasured(error.to_string()),
        })
    }
}

impl Confirmation {
    /// Makes pairs of runs until they decide, or cannot within the time limit. `run` is told the side,
    /// which is 0 for the present set-up, and the number of the pair.
    pub(super) fn new(
        predicted: [Choice; 2],
        rules: &LiveRules,
        run: impl FnMut(usize, usize) -> Result<LiveRun, Unconfirmed>,
    ) -> Confirmation {
        let mut live = Confirmation {
            predicted,
            runs: Default::default(),
            verdict: LiveVerdict::NoGain,
            has_judged_time: false,
        };
        if let Err(reason) = live.take_turns(rules, run) {
            live.verdict = LiveVerdict::Unknown(reason);
        }
        live
    }

    fn take_turns(
        &mut self,
        rules: &LiveRules,
        mut run: impl FnMut(usize, usize) -> Result<LiveRun, Unconfirmed>,
    ) -> Result<(), Unconfirmed> {
        let start = Instant::now();
        for pair in 0..MOST_PAIRS {
            let mut ran = [LiveRun::default(), LiveRun::default()];
            for side in [pair % 2, 1 - pair % 2] {
                ran[side] = run(side, pair)?;
                if side == 0 && ran[0].status.is_none() {
                    return Err(Unconfirmed::Endless(ran[0].clone()));
                }
            }
            let [present, changed] = ran;
            if changed.status != present.status && !changed.is_success() {
                self.verdict = LiveVerdict::Broken(changed);
                break;
            }
            self.runs[0].push(present);
            self.runs[1].push(changed);
            self.check_the_work(rules)?;
            let each = start.elapsed().as_secs_f64() / (pair + 1) as f64;
            let wanted = self.judge(rules, each);
            if wanted.is_none_or(|pairs| each * pairs as f64 > rules.time_limit.as_secs_f64()) {
                break;
            }
        }
        Ok(())
    }

    /// A command does other work than was recorded if it has under half of the recorded heap, or less
    /// than the change is to save, or several times all that the recorded processes had.
    fn check_the_work(&self, rules: &LiveRules) -> Result<(), Unconfirmed> {
        /// What a script, and the tools that it runs, may add.
        const SLACK_BYTES: u64 = 32 << 20;
        let median = |figure| self.medians(figure)[0] as u64;
        let (peak, mean) = (
            median(|it| it.peak_bytes as f64),
            median(|it| it.mean_bytes as f64),
        );
        let anonymous = median(|it| it.anonymous_bytes as f64);
        let [recorded, best] = self.predicted.each_ref().map(|it| it.mean_bytes);
        let most = |whole: u64| whole.saturating_mul(4).saturating_add(SLACK_BYTES);
        let (live_bytes, recorded_bytes) = match rules.whole_bytes {
            _ if peak < rules.heap_bytes / 2 => (peak, rules.heap_bytes),
            _ if rules.goal == Figure::Mean && mean < recorded.saturating_sub(best) / 4 * 3 => {
                (mean, recorded)
            }
            Some(whole) if anonymous > most(whole) => (anonymous, whole),
            _ => return Ok(()),
        };
        Err(Unconfirmed::OtherWork {
            live_bytes,
            recorded_bytes,
        })
    }

    /// Gives the verdict so far. If more runs may change it, returns the fewest pairs in all that can.
    fn judge(&mut self, rules: &LiveRules, seconds_of_pair: f64) -> Option<usize> {
        let paired = |figure, tolerance, least| {
            let [present, changed] = self.samples(figure);
            Paired::new(
                &present,
                &changed,
                Margin {
                    tolerance,
                    least,
                    risk: RISK,
                },
            )
        };
        let margin = Margin {
            risk: RISK,
            ..rules.goal.margin()
        };
        let gain = match rules.goal {
            Figure::Mean => paired(|it| it.mean_bytes as f64, margin.tolerance, margin.least),
            Figure::Peak => paired(|it| it.peak_bytes as f64, margin.tolerance, margin.least),
            Figure::Time => paired(|it| it.cpu_seconds, 0.0, LEAST_SECONDS),
        };
        // Threads that wait for a lock take no CPU time, so the clock is judged too.
        let times: [fn(&LiveRun) -> f64; 2] = [|it| it.cpu_seconds, |it| it.wall_seconds];
        let times = times.map(|time| paired(time, rules.bound, LEAST_SECONDS));
        let is_too_slow = |it: &Paired| match it.difference() {
            Difference::Undecided => it.ratio > 1.0 + rules.bound + FAR_PAST_BOUND,
            difference => difference == Difference::Worse,
        };
        let (made, fewest) = (gain.runs, margin.fewest_pairs());
        let needed = gain.pairs_to_show_gain().filter(|&it| it <= MOST_PAIRS);
        self.has_judged_time = times
            .iter()
            .all(|it| it.difference() != Difference::Undecided);
        let is_open;
        (self.verdict, is_open) = match (
            gain.difference(),
            needed.or((made < fewest).then_some(fewest)),
        ) {
            (Difference::Better, _) if times.iter().any(is_too_slow) => {
                (LiveVerdict::TooSlow, !self.has_judged_time)
            }
            (Difference::Better, _) => (LiveVerdict::Confirmed, !self.has_judged_time),
            (_, Some(pairs)) => {
                let seconds = seconds_of_pair * pairs as f64;
                self.verdict = LiveVerdict::Unknown(Unconfirmed::TooFewRuns { pairs, seconds });
                return Some(fewest.max(made + 1));
            }
            (difference, None) => (LiveVerdict::NoGain, difference == Difference::Undecided),
        };
        (is_open && made < USUAL_PAIRS).then_some(made + 1)
    }

    fn samples(&self, figure: fn(&LiveRun) -> f64) -> [Samples; 2] {
        self.runs
            .each_ref()
            .map(|runs| runs.iter().map(figure).collect())
    }

    /// Under the present set-up, and under the change.
    pub(crate) fn medians(&self, figure: fn(&LiveRun) -> f64) -> [f64; 2] {
        self.samples(figure).map(|it| it.median())
    }

    /// A run under the present set-up that did not end with success.
    pub(crate) fn failure(&self) -> Option<&LiveRun> {
        self.runs[0].iter().rfind(|it| !it.is_success())
    }
}
