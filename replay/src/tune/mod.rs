//! Searches allocators and their settings for the set-up that suits some traces best.
//!
//! The [`space`] holds every candidate, and the [`search`] picks among them. It runs them through
//! [`trials`], within a [`schedule`] and perhaps through a [`launcher`].
//! A [`Tuning`] is the result, and [`live`] holds it against the real program. For what is
//! [`untraced`], the same search has live runs as its trials.

mod advice;
mod launcher;
mod live;
mod schedule;
mod search;
mod space;
mod subject;
#[cfg(test)]
mod tests;
mod trials;
mod tuning;
mod untraced;

use std::time::{Duration, Instant};

pub(crate) use self::advice::{Advice, Saving};
pub(crate) use self::launcher::{LaunchedTrial, Launcher};
pub(crate) use self::live::{Confirmation, LiveCommand, LiveVerdict, Unconfirmed};
use self::schedule::Schedule;
use self::space::Space;
pub(crate) use self::subject::TunedTrace;
pub(crate) use self::trials::{LEAST_GAIN, PROGRAM_OVER_ALLOCATOR};
use self::trials::{TraceRuns, Trials};
pub(crate) use self::tuning::{Caveat, Choice, Tradeoff, Tuning};
use crate::Error;
use crate::allocator::{Setting, Target};
use crate::compare::{Figure, Method, Rounds, lost_program};
use crate::system::interrupt;
use crate::worker::{Limits, Worker};

/// Hears what is being done, in a few words.
pub(crate) type OnStatus<'a> = &'a (dyn Fn(&str) + Sync);

/// What to search for, and how.
pub(crate) struct TuneRequest<'a> {
    /// The allocators whose settings are searched. With none, those are the installed libraries, or
    /// the classes of a pool log.
    pub(crate) workers: &'a [Worker],
    /// If there are any, only these settings are searched, and the first worker is the standard.
    pub(crate) varied: &'a [&'static Setting],
    pub(crate) limits: Limits,
    /// What to make as small as it can be.
    pub(crate) goal: Figure,
    /// How much time an allocator may add, as a fraction of the program's.
    pub(crate) bound: f64,
    /// The search has this long from the `start`, and live runs get as long again.
    pub(crate) time_limit: Option<Duration>,
    pub(crate) start: Instant,
    /// The real program, which must bear a recommendation out.
    pub(crate) program: Option<LiveCommand<'a>>,
    /// How many trials of memory are made at once. By default that depends on the machine.
    pub(crate) jobs: Option<usize>,
    pub(crate) launcher: Option<&'a Launcher>,
}

impl TuneRequest<'_> {
    /// The user's limit, or else about the seconds that are wanted.
    fn time_for(&self, seconds: f64) -> Duration {
        let [least, most] = DEFAULT_SECONDS;
        (self.time_limit).unwrap_or_else(|| Duration::from_secs_f64(seconds.clamp(least, most)))
    }
}

/// The least and the most that a time limit is by default.
const DEFAULT_SECONDS: [f64; 2] = [60.0, 900.0];
/// By default there is the time for so many live runs to confirm a change.
const CONFIRMING_RUNS: f64 = 20.0;
/// The share of the time that call sites may take.
const SHARE_FOR_SITES: f64 = 0.25;

/// Searches until nothing promising is left, the time is up, or a caught Ctrl-C comes.
/// There must be a subject or a program.
pub(crate) fn tune(
    subjects: &[TunedTrace],
    request: &TuneRequest<'_>,
    progress: OnStatus<'_>,
) -> Result<Tuning, Error> {
    let lost = subjects
        .iter()
        .find_map(|it| Some((it.name(), lost_program(it.summary())?)));
    let Some(program) = &request.program else {
        if let Some((trace, note)) = lost {
            let advice = "To tune that by live runs, give `-- COMMAND`";
            return Err(Error::new(format!("{trace} has {note}. {advice}")));
        }
        let mut tuning = by_replays(subjects, request, progress)?;
        if tuning.withheld().is_some() {
            tuning.withdraw();
        }
        return Ok(tuning);
    };
    let Some(first) = subjects.first().filter(|_| lost.is_none()) else {
        return untraced::tune(program, None, request, progress);
    };
    let mut tuning = by_replays(subjects, request, progress)?;
    let time_limit = request.time_for(CONFIRMING_RUNS * first.seconds());
    let patience = live::patience(first.seconds()).max(time_limit);
    program.confirm(&mut tuning, Some(first), [time_limit, patience], progress);
    let lacks_heaps = tuning.tradeoffs[0]
        .service()
        .is_some_and(|it| it.lacks_much());
    match lacks_heaps && request.workers.is_empty() && !interrupt::is_requested() {
        true => untraced::tune(program, Some(tuning), request, progress),
        false => Ok(tuning),
    }
}

fn by_replays(
    subjects: &[TunedTrace],
    request: &TuneRequest<'_>,
    progress: OnStatus<'_>,
) -> Result<Tuning, Error> {
    let schedule = Schedule::new(
        request
            .time_for(0.0)
            .saturating_sub(request.start.elapsed()),
    );
    let space = Space::new(subjects, request)?;
    let recorded = &space.bases[0].worker;
    // A serial run is no match for one on real threads, so one pool makes them all serial.
    let method = Method {
        is_serial: !space.workers().all(|it| it.allocator.is_thread_safe()),
        is_paced: false,
    };
    let tracks = subjects.iter().map(|subject| {
        let tape = &subject.translation.tape;
        let mut rounds = Rounds::new(tape, std::slice::from_ref(recorded), method)?;
        rounds.jobs = request.jobs.unwrap_or(rounds.jobs).max(1);
        if let Some(launcher) = request.launcher {
            rounds = launcher.take_over(rounds, subject)?;
        }
        Ok(TraceRuns::new(
            schedule.hold(rounds),
            subject.program_seconds(),
        ))
    });
    let tracks = tracks.collect::<Result<Vec<_>, Error>>()?;
    let mut trials = Trials::begin(space, tracks, request.goal, request.bound, progress)?;

    schedule.allow(SHARE_FOR_SITES);
    let advice = advice::try_sites(&mut trials, &subjects[0])?;
    let result = search::search(&mut trials, &schedule)?;
    let target = Target::of_all(subjects.iter().map(|it| &it.summary().recording));
    let has_threads = subjects.iter().any(|it| it.summary().has_threads());
    Ok(Tuning {
        advice,
        ..Tuning::new(subjects, &trials, &result, target, has_threads)
    })
}
