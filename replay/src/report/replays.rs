//! Feeds an observer: with the recorded addresses, or with those of a replay in a worker.

use serde::{Deserialize, Serialize};

use super::observer::{Observation, Observer, Plan};
use super::pieces::Placed;
use super::resident::Resident;
use crate::allocator::AllocatorKind;
use crate::engine::{Engine, Performed, Watcher};
use crate::steps::{Block, Moment, Op, Step, Tape};
use crate::system::machine;
use crate::system::resident::touch;
use crate::worker::supervise::Supervised;
use crate::worker::{self, Job, Task, Worker};
use crate::{Error, measure};

/// What the recorded addresses show, and whether their blocks overlap.
pub(super) fn as_recorded(tape: &Tape, plan: Plan) -> Result<(Observation, bool), Error> {
    let mut observer = Observer::new(plan, tape.shape.slots, false);
    let mut player = tape.play();
    while let batch @ [_, ..] = player.next_batch()? {
        for step in batch {
            if observer.is_settled_by(step.at) {
                observer.settle(Some(observer.used_page_bytes()), step.at);
            }
            observer.apply(step, |block| Placed {
                address: block.address.0,
                usable: block.size,
            });
        }
    }
    observer.settle(Some(observer.used_page_bytes()), observer.end());
    let overlaps = observer.overlaps;
    Ok((observer.finish(), overlaps))
}

pub(super) fn on_worker(
    worker: &Worker,
    tape: &Tape,
    plan: Plan,
) -> Result<Supervised<Observation>, Error> {
    let bare_bytes = match worker.allocator.kind {
        AllocatorKind::Library { .. } => Some(measure::bare_bytes(worker, tape)?),
        _ => None,
    };
    let mut seen = worker.run(tape, &Observe { plan, bare_bytes })?.flatten();
    if let Err(finding) = &mut seen {
        worker::place(finding, tape)?;
    }
    Ok(seen)
}

/// The job of replaying under an observer.
#[derive(Serialize, Deserialize)]
pub(crate) struct Observe {
    plan: Plan,
    /// For a malloc library: what a worker has resident when none is preloaded.
    bare_bytes: Option<u64>,
}

impl Job for Observe {
    const NAME: &str = "observe";
    type Reply = Supervised<Observation>;

    fn run(self, task: &Task) -> Result<Self::Reply, Error> {
        let resident = self
            .bare_bytes
            .map(|bare| Resident::new(task, bare))
            .transpose()?;
        let observer = Observer::new(self.plan, task.tape.shape.slots, resident.is_some());
        let mut engine = task.engine();
        task.progress().exempt_present_memory();
        let mut watch = Watch {
            task,
            observer,
            resident,
            pool_peak: 0,
            failure: None,
        };
        let finding = task.replay(&mut engine, &mut watch)?;
        watch.failure.map_or(Ok(()), Err)?;
        Ok(finding.map_or_else(
            || Ok(task.progress().resting(|| watch.observer.finish())),
            Err,
        ))
    }
}

struct Watch<'task> {
    task: &'task Task,
    observer: Observer,
    /// None on our pools, which count what they hold.
    resident: Option<Resident>,
    pool_peak: u64,
    failure: Option<Error>,
}

impl Watch<'_> {
    #[inline]
    fn settle(&mut self, engine: &Engine<'_>, next: Moment, may_release: bool) {
        let footprint = match &mut self.resident {
            Some(resident) => {
                let sample = resident.sample(&self.observer, next, may_release);
                sample
                    .map_err(|error| self.failure = Some(error))
                    .unwrap_or(None)
            }
            // A pool may peak within a call, as it does while a resize holds two blocks.
            None => match engine.peak_footprint() {
                Some(peak) if peak > self.pool_peak => {
                    self.pool_peak = peak;
                    Some(peak)
                }
                _ => engine.footprint(),
            },
        };
        if self.observer.ends_column(next) {
            // Neither the time nor the memory of the observer is the allocator's fault.
            self.task
                .progress()
                .resting(|| self.observer.settle(footprint, next));
            let library = self.resident.as_ref().map_or(0, |resident| resident.latest);
            let all = machine::resident(std::process::id()).unwrap_or(0);
            self.task.progress().exempt(all.saturating_sub(library));
        } else {
            self.observer.settle(footprint, next);
        }
    }
}

impl Watcher for Watch<'_> {
    #[inline]
    fn before(&mut self, step: &Step, engine: &Engine<'_>) -> Performed {
        if self.observer.is_settled_by(step.at) {
            self.settle(engine, step.at, step.op.born().is_none());
        }
        Ok(())
    }

    #[inline]
    fn after(&mut self, step: &Step, engine: &Engine<'_>) -> Performed {
        let grown = match &step.op {
            Op::Realloc { old, block } => Some((block, old.size)),
            op => op.born().map(|block| (block, 0)),
        };
        if let Some((block, kept)) = grown.filter(|_| self.resident.is_some()) {
            // SAFETY: the block is live on a malloc library, and has this size.
            unsafe { touch(engine.pointer(block.slot), kept, block.size) };
        }
        self.observer
            .apply(step, |block| placed(engine, block, &step.op));
        Ok(())
    }

    fn finish(&mut self, engine: &Engine<'_>) -> Performed {
        self.settle(engine, self.observer.end(), true);
        Ok(())
    }
}

#[inline]
fn placed(engine: &Engine<'_>, block: &Block, op: &Op) -> Placed {
    let pointer = engine.pointer(block.slot);
    let usable = match op {
        Op::Span { .. } => block.size,
        // SAFETY: the step has just made or resized this block.
        _ => unsafe { engine.heap(block.pool).usable_size(pointer, block.layout()) as u64 },
    };
    Placed {
        address: pointer.addr().get() as u64,
        usable,
    }
}
