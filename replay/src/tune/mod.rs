//! Searches allocators and their settings for the set-up that suits some traces best.
//!
//! The [`space`] holds every candidate. [`explore`] tries the promising ones once each, side by
//! side. Then the [`finals`] time the few that are left, alone, and pick the best. Both run their
//! candidates through [`trials`], within a [`schedule`] and perhaps through a [`launcher`].
//! A [`Tuning`] is the result, and [`live`] holds it against the real program.

mod advice;
mod explore;
mod finals;
mod launcher;
mod live;
mod schedule;
mod space;
mod subject;
#[cfg(test)]
mod tests;
mod trials;
mod tuning;

use std::time::Duration;

pub(crate) use self::advice::{Advice, Saving};
pub(crate) use self::launcher::{Launcher, Order};
pub(crate) use self::live::{Live, LiveResult, Program};
use self::schedule::{Phase, Schedule};
use self::space::Space;
pub(crate) use self::subject::TunedTrace;
pub(crate) use self::trials::LEAST_GAIN;
use self::trials::{Track, Trials};
pub(crate) use self::tuning::{Choice, Tradeoff, Tuning};
use crate::Error;
use crate::compare::{Figure, Method, Rounds};
use crate::sites::Frame;
use crate::worker::{Limits, Worker};

/// Hears what is being done, in a few words.
pub(crate) type OnStatus<'a> = &'a (dyn Fn(&str) + Sync);

/// What to search for, and how.
pub(crate) struct Request<'a> {
    /// The allocators whose settings are searched. With none, those are the installed libraries, or
    /// the classes of a pool log.
    pub(crate) workers: &'a [Worker],
    pub(crate) limits: Limits,
    /// What to make as small as it can be.
    pub(crate) goal: Figure,
    /// How much time an allocator may add, as a fraction of the program's.
    pub(crate) bound: f64,
    pub(crate) time_limit: Duration,
    /// How many trials of memory are made at once. By default that depends on the machine.
    pub(crate) jobs: Option<usize>,
    pub(crate) launcher: Option<&'a Launcher>,
    /// The sites of the first trace that pin most pages, worst first, each from its innermost frame.
    pub(crate) pinning_sites: &'a [Vec<Frame>],
}

impl<'a> Request<'a> {
    /// The least mean RSS, for at most 5% more time, as far as a minute's search finds it.
    pub(crate) fn new(workers: &'a [Worker], limits: Limits) -> Request<'a> {
        Request {
            workers,
            limits,
            goal: Figure::Mean,
            bound: 0.05,
            time_limit: Duration::from_secs(60),
            jobs: None,
            launcher: None,
            pinning_sites: &[],
        }
    }
}

/// Searches until nothing promising is left, the time is up, or a caught Ctrl-C comes.
/// There must be at least one subject.
pub(crate) fn tune(
    subjects: &[TunedTrace],
    request: &Request<'_>,
    progress: OnStatus<'_>,
) -> Result<Tuning, Error> {
    let schedule = Schedule::new(
        request.time_limit,
        subjects.len(),
        request.jobs.unwrap_or(1),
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
        let rounds = Rounds::new(tape, std::slice::from_ref(recorded), method)?;
        let mut rounds = match request.launcher {
            Some(launcher) => launcher.take_over(rounds, subject, &schedule)?,
            None => schedule.take_over(rounds),
        };
        rounds.jobs = request.jobs.unwrap_or(rounds.jobs).max(1);
        Ok(Track::new(rounds, subject.program_seconds()))
    });
    let tracks = tracks.collect::<Result<Vec<_>, Error>>()?;
    let mut trials = Trials::begin(space, tracks, request, progress)?;

    schedule.enter(Phase::Sites);
    let advice = advice::try_sites(&mut trials, &subjects[0], request.pinning_sites)?;
    let result = search(&mut trials, &schedule)?;
    Ok(Tuning::new(subjects, &trials, &result, advice))
}

fn search(trials: &mut Trials<'_>, schedule: &Schedule) -> Result<finals::SearchResult, Error> {
    loop {
        let tried = trials.tried();
        schedule.enter(Phase::Exploring);
        let is_explored = explore::explore(trials)?;
        let mut result = finals::hold(trials, schedule)?;
        // The finals may leave time in which to explore further.
        if is_explored || trials.tried() == tried || !schedule.has_time_for(2) {
            result.is_finished &= is_explored;
            return Ok(result);
        }
    }
}
