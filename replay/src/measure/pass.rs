//! The jobs that measure: each is one pass over a tape, in a worker.

use std::time::Duration;

use serde::{Deserialize, Serialize};

use super::observer::{Brief, Observed, Observer};
use super::threads::Threads;
use crate::Error;
use crate::engine::{Engine, Finding, PoolFigures, Watcher};
use crate::steps::Player;
use crate::system::clock::{page_faults, timed};
use crate::system::resident::{exact_resident, load_own_code};
use crate::worker::{Job, Task};

/// Replays nothing, and tells how much a worker has resident as it starts.
#[derive(Serialize, Deserialize)]
pub(crate) struct Idle;

impl Job for Idle {
    const NAME: &str = "idle";
    type Reply = u64;

    fn run(self, _: &Task) -> Result<u64, Error> {
        load_own_code();
        exact_resident()
    }
}

/// A time pass times calls by the batch and touches no block. A memory pass times each call alone,
/// then touches its block.
#[derive(Serialize, Deserialize)]
pub(crate) struct Pass {
    /// Makes it a memory pass.
    pub(super) memory: Option<Brief>,
    /// Puts it on real threads, whose live bytes may differ from the log's by this much.
    pub(super) slack_bytes: Option<u64>,
}

#[derive(Default, Serialize, Deserialize)]
pub(crate) struct PassFigures {
    pub(super) time: Duration,
    pub(super) page_faults: u64,
    pub(super) observed: Option<Observed>,
    pub(super) footprints: (Option<u64>, Vec<PoolFigures>),
    pub(super) finding: Option<Box<Finding>>,
}

impl Job for Pass {
    const NAME: &str = "pass";
    type Reply = PassFigures;

    fn run(self, task: &Task) -> Result<PassFigures, Error> {
        // In a time pass this keeps faults on our own code out of the time.
        let entry_bytes = Idle.run(task)?;
        let observer = self
            .memory
            .map(|brief| Observer::new(task, brief, entry_bytes));
        let mut observer = observer.transpose()?;
        let mut player = task.tape.play();
        let mut figures = PassFigures::default();
        // These outlive the observer, which counts what is still resident at the end.
        let (mut threads, mut engine);
        let start = |observer: &mut Option<Observer<'_>>| {
            task.progress().exempt_present_memory();
            observer.as_mut().map_or(Ok(()), Observer::start)?;
            Ok::<_, Error>(page_faults())
        };
        let faults_before;
        if let Some(slack_bytes) = self.slack_bytes {
            threads = Threads::new(task, slack_bytes, observer.is_some())?;
            faults_before = start(&mut observer)?;
            figures.finding = threads.replay(&mut player, observer.as_mut())?.err();
            figures.time = threads.time();
        } else {
            engine = task.engine();
            faults_before = start(&mut observer)?;
            (figures.finding, figures.time) = match &mut observer {
                Some(observer) => replay(task, &mut player, &mut engine, observer)?,
                None => replay(task, &mut player, &mut engine, &mut ())?,
            };
            figures.footprints = engine.footprints();
        }
        figures.page_faults = page_faults() - faults_before;
        if let (Some(observer), None) = (observer, &figures.finding) {
            match observer.conclude()? {
                Ok(observed) => figures.observed = Some(observed),
                Err(finding) => figures.finding = Some(finding),
            }
        }
        Ok(figures)
    }
}

fn replay(
    task: &Task,
    player: &mut Player<'_>,
    engine: &mut Engine<'_>,
    watcher: &mut impl Watcher,
) -> Result<(Option<Box<Finding>>, Duration), Error> {
    let mut watcher = task.progress().watch(watcher);
    let (mut finding, mut total) = (None, Duration::ZERO);
    while finding.is_none()
        && let batch @ [_, ..] = player.next_batch()?
    {
        task.progress().beat();
        let (performed, time) = timed(|| engine.perform(batch, &mut watcher));
        (finding, total) = (performed.err(), total + time);
    }
    Ok((finding, total))
}
