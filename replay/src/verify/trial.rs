//! One verified replay, as it happens inside a supervised process.

use std::mem::ManuallyDrop;

use serde::{Deserialize, Serialize};

use super::relay::Relay;
use super::verifier::{Suspect, Usage, Verifier};
use crate::Error;
use crate::engine::{Engine, Finding, Performed, Progress, Watcher};
use crate::steps::{Batches, Op, Step};

/// How to replay.
#[derive(Clone, Copy, Debug, Default, Serialize, Deserialize)]
pub(crate) struct Trial {
    /// Whether each logged thread gets a real one. Only for an allocator that is thread-safe.
    pub(super) threads: bool,
    pub(super) watching: Option<Suspect>,
}

/// What came of a trial.
#[derive(Debug, Default, Serialize, Deserialize)]
pub(crate) struct Verdict {
    pub(crate) finding: Option<Box<Finding>>,
    /// Present if the finding may be later than its cause.
    pub(super) suspect: Option<Suspect>,
    pub(crate) usage: Usage,
    /// The peak footprint of each of our pools, in order of creation, and its class.
    pub(crate) pools: Vec<(String, u64)>,
}

impl From<Box<Finding>> for Verdict {
    fn from(finding: Box<Finding>) -> Verdict {
        Verdict {
            finding: Some(finding),
            ..Verdict::default()
        }
    }
}

impl Trial {
    /// Nothing is torn down afterwards: a damaged allocator could crash there and hide its fault.
    pub(super) fn replay(
        self,
        engine: &mut ManuallyDrop<Engine<'_>>,
        mut batches: impl Batches,
        progress: &Progress,
    ) -> Result<Verdict, Error> {
        let mut relay = self.threads.then(|| ManuallyDrop::new(Relay::default()));
        let mut verifier = Verifier::new(progress, self.watching);
        let mut watcher = progress.watch(&mut verifier);
        let mut result = Ok(());
        while result.is_ok()
            && let steps @ [_, ..] = batches.next()?
        {
            progress.beat();
            result = match &mut relay {
                Some(relay) => on_threads(relay, engine, steps, &mut watcher),
                None => engine.perform(steps, &mut watcher),
            };
        }
        let finding = result.and_then(|()| watcher.finish(engine)).err();
        let Verifier { suspect, usage, .. } = verifier;
        Ok(Verdict {
            finding,
            suspect,
            usage,
            pools: Vec::new(),
        })
    }
}

fn on_threads(
    relay: &mut Relay,
    engine: &mut Engine<'_>,
    steps: &[Step],
    watcher: &mut impl Watcher,
) -> Performed {
    for turn in steps.chunk_by(|one, next| one.at.thread == next.at.thread) {
        let thread = turn[0].at.thread;
        if turn.iter().any(|step| matches!(step.op, Op::ThreadStart)) {
            relay.start(thread);
        }
        let mut result = Ok(());
        // SAFETY: a trial has threads only if its allocator is thread-safe, and the rest of the
        // engine and the watcher are plain data.
        unsafe { relay.run(thread, &mut || result = engine.perform(turn, watcher)) };
        result?;
        if turn.iter().any(|step| matches!(step.op, Op::ThreadEnd)) {
            relay.end(thread);
        }
    }
    Ok(())
}
