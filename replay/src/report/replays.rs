//! Feeds an observer: with the recorded addresses, or with those of a replay in a worker.

use serde::{Deserialize, Serialize};

use super::observer::{Observation, Observer, Plan};
use super::pieces::Placed;
use super::resident::Sampler;
use crate::engine::{Engine, Finding, Outcome, Performed, Stop, Threads, Watcher};
use crate::steps::{Batches, Block, Moment, Op, Step, Tape};
use crate::system::resident::{Gauge, Resident, touch};
use crate::worker::{Job, Task, Worker};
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

/// What a replay shows, or why it failed.
pub(super) fn on_worker(
    worker: &Worker,
    tape: &Tape,
    plan: Plan,
) -> Result<Result<Observation, Box<Finding>>, Error> {
    let bare = worker
        .allocator
        .is_malloc()
        .then(|| measure::bare_worker(worker, tape));
    let bare = bare.transpose()?;
    let outcome = worker.run(tape, &Observe { plan, bare })?;
    Ok(outcome.finding.map_or(Ok(outcome.seen), Err))
}

/// The job of replaying under an observer.
#[derive(Serialize, Deserialize)]
pub(crate) struct Observe {
    plan: Plan,
    /// For a malloc library: what a worker has resident when none is preloaded.
    bare: Option<Resident>,
}

impl Job for Observe {
    const NAME: &str = "observe";
    type Seen = Observation;

    fn run(self, task: &Task<'_, '_>) -> Result<Outcome<Observation>, Error> {
        let entry = Resident::at_entry()?;
        let library = self.bare.map(|bare| entry.less(bare));
        let mut watch = Watch {
            task,
            observer: Observer::new(self.plan, task.tape.shape.slots, library.is_some()),
            library,
            resident: None,
            pool_peak: 0,
        };
        let outcome = task.replay(Threads::One, task.clock, &mut watch)?;
        let seen = outcome
            .finding
            .is_none()
            .then(|| task.progress.waiting(|| watch.observer.finish()));
        Ok(outcome.with(seen.unwrap_or_default()))
    }
}

struct Watch<'task, 'heap> {
    task: &'task Task<'task, 'heap>,
    observer: Observer,
    /// What a malloc library cost before its first call.
    library: Option<Resident>,
    /// None on our pools, which count what they hold.
    resident: Option<Sampler>,
    pool_peak: u64,
}

impl Watch<'_, '_> {
    #[inline]
    fn settle(&mut self, engine: &Engine<'_>, next: Moment, may_release: bool) {
        let footprint = match &mut self.resident {
            Some(resident) => resident.sample(&self.observer, next, may_release),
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
            let progress = self.task.progress;
            progress.waiting(|| self.observer.settle(footprint, next));
            match &self.resident {
                Some(resident) => progress.exempt(resident.gauge.harness_bytes()),
                None => progress.exempt_present_memory(),
            }
        } else {
            self.observer.settle(footprint, next);
        }
    }
}

impl Watcher for Watch<'_, '_> {
    fn start(&mut self) -> Result<(), Error> {
        self.resident = self.library.map(Gauge::new).transpose()?.map(Sampler::new);
        Ok(())
    }

    #[inline]
    fn before(&mut self, step: &Step, engine: &Engine<'_>) -> Performed {
        if self.observer.is_settled_by(step.at) {
            self.settle(engine, step.at, step.op.born().is_none());
        }
        Ok(())
    }

    #[inline]
    fn after(&mut self, step: &Step, engine: &Engine<'_>) -> Performed {
        if let Some((slot, bytes)) = step.op.written().filter(|_| self.resident.is_some()) {
            // SAFETY: the block is live on a malloc library, and the bytes are within it.
            unsafe { touch(engine.pointer(slot), bytes.start, bytes.end) };
        }
        self.observer
            .apply(step, |block| placed(engine, block, &step.op));
        Ok(())
    }

    fn finish(&mut self, engine: &Engine<'_>) -> Result<(), Stop> {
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
