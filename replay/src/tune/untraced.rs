//! The search with no trace, or for the heaps that a trace lacks. Each trial is a live run.

use std::path::PathBuf;
use std::time::{Duration, Instant};

use super::live::patience;
use super::schedule::{Schedule, given_up};
use super::space::{self, Space};
use super::trials::{TraceRuns, Trials};
use super::{Caveat, LiveCommand, OnStatus, TuneRequest, Tuning, Unconfirmed, search};
use crate::Error;
use crate::allocator::{Allocator, Deployment, MappedAllocator, Target};
use crate::compare::Rounds;
use crate::engine::{Fault, Outcome};
use crate::measure::{Memory, Reading, RunSettings};
use crate::system::live::LiveRun;
use crate::worker::Worker;

/// By default the search has the time for so many runs.
const USUAL_RUNS: f64 = 40.0;
/// By default the first run is given up after this long.
const FIRST_PATIENCE: Duration = Duration::from_secs(600);
/// The least that counts as the program's time, as starting any process takes about this long.
const LEAST_SECONDS: f64 = 0.01;
/// An allocator whose traced heap is smaller may have been called in ways that the trace lacks.
const LEAST_TRACED_BYTES: u64 = 4 << 20;

/// Runs the program once to find its allocators, and searches their settings. With an `earlier`
/// search by replays, it begins from the answer of that, and leaves alone the heaps that it tuned.
pub(super) fn tune(
    program: &LiveCommand<'_>,
    earlier: Option<Tuning>,
    request: &TuneRequest<'_>,
    progress: OnStatus<'_>,
) -> Result<Tuning, Error> {
    let (target, present) = match &earlier {
        Some(it) => (it.target.clone(), it.workers[1].clone()),
        None => (
            Target::live(),
            Worker::plain(&Allocator::of_environment(), request.limits),
        ),
    };
    let run = |worker: &Worker, patience| {
        program.run(Deployment::new(&target, &worker.setup).as_ref(), patience)
    };
    progress("a live run, to find the program's allocators");
    // An allocator that the earlier answer preloads is not the program's own.
    let first = match run(
        earlier.as_ref().map_or(&present, |it| &it.workers[0]),
        request.time_limit.unwrap_or(FIRST_PATIENCE),
    ) {
        Ok(first) if first.status.is_some() => Ok(first),
        Ok(first) => Err(Error::new(format!(
            "the command {first}; give a server its --load, or give a longer --time-limit"
        ))),
        Err(Unconfirmed::Unmeasured(cause) | Unconfirmed::WrongSetup(cause)) => {
            Err(Error::new(cause))
        }
        Err(_) => Err(Error::Stopped),
    };
    let found = first.and_then(|first| {
        Ok((
            space_of(&first, &present, earlier.as_ref(), request)?,
            first,
        ))
    });
    let (((space, mapped), first), earlier) = match (found, earlier) {
        (Ok(((_, mapped), _)), Some(earlier)) if mapped.is_empty() => return Ok(earlier),
        (Err(error), Some(mut earlier)) => {
            earlier
                .caveats
                .push(Caveat::NoLiveSearch(error.to_string()));
            return Ok(earlier);
        }
        (found, earlier) => (found?, earlier),
    };
    let (time_limit, patience) = (
        request.time_for(USUAL_RUNS * first.wall_seconds),
        patience(first.wall_seconds),
    );
    let runner = |worker: &Worker, _: RunSettings| {
        let left = worker
            .limits
            .deadline
            .map(|it| it.saturating_duration_since(Instant::now()));
        match run(worker, left.map_or(patience, |it| it.min(patience))) {
            Ok(ran) if ran.is_success() || ran.status == first.status => Ok(outcome(&ran)),
            Ok(ran) if ran.status.is_some() => {
                Ok(given_up(Fault::Crash, &format!("the command {ran}")))
            }
            Err(Unconfirmed::Unmeasured(cause) | Unconfirmed::WrongSetup(cause)) => {
                Ok(given_up(Fault::Unmeasured, &cause))
            }
            _ => Err(Error::Stopped),
        }
    };
    let schedule = Schedule::new(time_limit);
    let rounds = Rounds::with_runner(Box::new(runner), std::slice::from_ref(&present));
    let track = TraceRuns::new(
        schedule.hold(rounds),
        Some(first.cpu_seconds.max(LEAST_SECONDS)),
    );
    let mut trials = Trials::begin(space, vec![track], request.goal, request.bound, progress)?;
    let result = search::search(&mut trials, &schedule)?;
    let mut tuning = Tuning::new(&[], &trials, &result, target.clone(), first.has_threads);
    (tuning.mapped, tuning.earlier) = (mapped, earlier.map(Box::new));
    tuning
        .caveats
        .extend((!first.is_success()).then(|| Caveat::CommandFails(first.clone())));
    // The runs for which it was picked may have been lucky, so fresh ones decide.
    program.confirm(&mut tuning, None, [time_limit, patience], progress);
    Ok(tuning)
}

/// The candidates, and the program's own allocators among them. Other libraries are tried only on a
/// program that has none of its own, as a preload does not replace those.
fn space_of(
    first: &LiveRun,
    present: &Worker,
    earlier: Option<&Tuning>,
    request: &TuneRequest<'_>,
) -> Result<(Space, Vec<MappedAllocator>), Error> {
    let family = |worker: &Worker| worker.setup.identity().map(|it| it.family);
    let mut mapped = MappedAllocator::in_files(first.files.iter().map(PathBuf::as_path));
    let (mut workers, mut caveats) = (request.workers.to_vec(), Vec::new());
    let is_named = !workers.is_empty();
    if let Some(earlier) = earlier {
        let traced = earlier.tradeoffs[0]
            .comparison
            .iter()
            .map(|it| &it.summary.recording);
        let heaps = traced.flat_map(|main| main.beside.iter().chain([main]));
        let heaps = heaps.filter(|it| it.resident.peak() >= LEAST_TRACED_BYTES);
        mapped.retain(|own| !heaps.clone().any(|it| own.is_allocator_of(it)));
    } else if is_named {
        mapped.retain(|own| {
            workers
                .iter()
                .any(|it| family(it) == Some(own.identity.family))
        });
        workers.retain(|it| {
            mapped
                .iter()
                .all(|own| family(it) != Some(own.identity.family))
        });
    } else {
        workers.push(present.clone());
        if mapped.is_empty() {
            workers.extend(space::installed(request.limits, &mut caveats)?);
        }
    }
    let mut space = Space::of(present.clone(), &workers, is_named, first.has_threads);
    space.make_live(&mapped, first.has_threads, request.goal);
    space.caveats = caveats;
    Ok((space, mapped))
}

fn outcome(run: &LiveRun) -> Outcome<Reading> {
    Outcome::<()>::default().with(Reading {
        seconds: run.cpu_seconds,
        memory: Memory {
            peak: run.peak_bytes,
            mean: run.mean_bytes,
            ..Memory::default()
        },
        ..Reading::default()
    })
}
