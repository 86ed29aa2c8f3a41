//! Feeds a [`Tracker`]: with the logged addresses, or with those of a replay in a worker.

use std::sync::Mutex;

use hashbrown::HashMap;
use serde::{Deserialize, Serialize};

use super::Analysis;
use super::pieces::Location;
use super::pools::PoolCurves;
use super::tracker::{Observation, Tracker, ViewingPlan};
use crate::Error;
use crate::compare::{Figure, Measured};
use crate::engine::{Engine, Outcome, Performed, Progress, Stop, Threads, Watcher};
use crate::steps::{Batches, Block, Moment, Op, PoolId, Step, Tape};
use crate::system::timeline::Axis;
use crate::system::{locked, parallel};
use crate::worker::{Job, Task};

/// What the logged addresses show, and whether their blocks overlap.
pub(super) fn logged(tape: &Tape, schedule: &ViewingPlan) -> Result<(Observation, bool), Error> {
    let mut tracker = Tracker::new(schedule.clone(), None);
    let mut player = tape.play();
    while let batch @ [_, ..] = player.next_batch()? {
        for step in batch {
            if tracker.is_event_over(step.at.event) {
                tracker.note_footprint(tracker.used_page_bytes());
            }
            tracker.draw_before(step.at.event);
            tracker.apply(step, |block| Location {
                address: block.address.0,
                usable: block.size,
            });
        }
    }
    tracker.note_footprint(tracker.used_page_bytes());
    Ok(tracker.finish())
}

/// Whether an allocator is drawn by its resident memory, as no footprint can be followed call by call.
pub(super) fn is_resident(measured: &Measured) -> bool {
    let has_footprint = measured.outcome.peak_footprint.is_some() && !measured.is_on_threads;
    measured.worker.allocator.needs_worker() && !has_footprint
}

/// What one more replay of each measured allocator shows. One that has failed keeps its finding.
pub(super) fn replayed(
    analysis: &Analysis,
    tape: &Tape,
    begin: &(dyn Fn(&str) + Sync),
) -> Result<Vec<Outcome<Observation>>, Error> {
    let all = &analysis.comparison.measured;
    let Some(first) = all.first() else {
        return Ok(Vec::new());
    };
    // Replays run side by side only while a few times the largest peak fits for each of them.
    let largest = all.iter().map(|it| it.median(Figure::Peak) as u64).max();
    let room = first.worker.limits.memory / largest.unwrap_or(0).saturating_mul(8).max(1);
    let jobs = parallel::default_jobs().min(room as usize);
    let outcomes = parallel::map(all, jobs, |measured| {
        begin(&measured.name());
        let resident = is_resident(measured).then(|| analysis.resident(measured));
        let job = Observe {
            schedule: analysis.schedule.clone(),
            threads: match measured.is_on_threads {
                true => Threads::Together,
                false => Threads::One,
            },
            resident_peak: resident.map(|it| (analysis.peak_event(&it), it.peak)),
        };
        match &measured.outcome.finding {
            Some(finding) => Ok(finding.clone().into()),
            None => measured.worker.run(tape, &job),
        }
    });
    outcomes.into_iter().collect()
}

/// The job of a replay that follows where the blocks go. It has the threads and the clock of a
/// measured run, but it reads no resident memory, and so writes to no block.
#[derive(Serialize, Deserialize)]
pub(crate) struct Observe {
    schedule: ViewingPlan,
    threads: Threads,
    /// For a malloc library: the event and the bytes of the peak that the measured runs found.
    resident_peak: Option<(u64, u64)>,
}

impl Job for Observe {
    const NAME: &str = "observe";
    const HAS_HUGE_PAGES: bool = true;
    type Seen = Observation;

    fn run(self, task: &Task<'_, '_>) -> Result<Outcome<Observation>, Error> {
        let axis = self.schedule.axis;
        let mut watch = BlockWatcher {
            progress: task.progress,
            axis,
            pools: PoolCurves::new(&self.schedule.pools, axis),
            tracker: Tracker::new(self.schedule, self.resident_peak),
            is_on_pools: self.resident_peak.is_none(),
            pool_peak: 0,
            queued: Vec::new(),
            located: Mutex::default(),
        };
        let outcome = task.replay(self.threads, task.clock, &mut watch)?;
        if outcome.finding.is_some() {
            return Ok(outcome.with(Observation::default()));
        }
        let (mut seen, _) = task.progress.waiting(|| watch.tracker.finish());
        if watch.is_on_pools {
            seen.pools = watch.pools.finish(axis);
        }
        Ok(outcome.with(seen))
    }
}

/// Names the step that placed a block. One event may place many, as a fork does.
type Placing = (u64, PoolId, u64);

fn placing(at: Moment, block: &Block) -> Placing {
    (at.event, block.pool, block.address.0)
}

struct BlockWatcher {
    progress: &'static Progress,
    tracker: Tracker,
    pools: PoolCurves,
    axis: Axis,
    /// Our pools count what they hold.
    is_on_pools: bool,
    pool_peak: u64,
    /// Where threads run together: the steps since the last checkpoint, and where their blocks went.
    queued: Vec<Step>,
    located: Mutex<HashMap<Placing, Location>>,
}

impl BlockWatcher {
    #[inline]
    fn note_held(&mut self, engine: &Engine<'_>) {
        // A pool may peak within a call, as it does while a resize holds two blocks.
        if let Some(peak) = engine.peak_footprint().filter(|&it| it > self.pool_peak) {
            self.pool_peak = peak;
            self.tracker.note_footprint(peak);
        }
        self.tracker.note_footprint(engine.footprint().unwrap_or(0));
    }
}

impl Watcher for BlockWatcher {
    fn start(&mut self) -> Result<(), Error> {
        // The measured runs kept to the budget, and the tracker's memory is not the allocator's.
        self.progress.exempt(u64::MAX);
        Ok(())
    }

    #[inline]
    fn before(&mut self, step: &Step, engine: &Engine<'_>) -> Performed {
        if self.is_on_pools && self.tracker.is_event_over(step.at.event) {
            self.note_held(engine);
        }
        Ok(())
    }

    #[inline]
    fn after(&mut self, step: &Step, engine: &Engine<'_>) -> Performed {
        self.tracker
            .apply(step, |block| locate(engine, block, &step.op));
        if self.is_on_pools
            && let Some((pool, curve)) = self.pools.changed_by(&step.op)
        {
            let held = engine.heap(pool).footprint().unwrap_or(0);
            curve.set(step.at.on(self.axis), held as u64);
        }
        Ok(())
    }

    fn on_each_thread(&self) -> impl Watcher + Clone + Sync {
        ThreadLocator {
            all: &self.located,
            own: Vec::new(),
        }
    }

    fn queued(&mut self, steps: &[Step]) {
        self.queued.extend_from_slice(steps);
    }

    fn next_checkpoint(&self) -> u64 {
        self.tracker.next_stop()
    }

    fn checkpoint(&mut self, _: Moment, next: u64) -> Result<(), Stop> {
        let mut located = locked(self.located.lock());
        for step in self.queued.drain(..) {
            self.tracker.apply(&step, |block| {
                (located.get(&placing(step.at, block)).copied()).unwrap_or_default()
            });
        }
        located.clear();
        self.progress.waiting(|| self.tracker.draw_before(next));
        Ok(())
    }

    fn finish(&mut self, engine: &Engine<'_>) -> Result<(), Stop> {
        if self.is_on_pools {
            self.note_held(engine);
        }
        Ok(())
    }
}

/// One thread's watcher. It notes where each block is at once, as it may be gone by the next checkpoint.
#[derive(Clone)]
struct ThreadLocator<'a> {
    all: &'a Mutex<HashMap<Placing, Location>>,
    own: Vec<(Placing, Location)>,
}

impl Watcher for ThreadLocator<'_> {
    fn around(&mut self, perform: impl FnOnce(&mut Self) -> Performed) -> Performed {
        let performed = perform(self);
        locked(self.all.lock()).extend(self.own.drain(..));
        performed
    }

    #[inline]
    fn after(&mut self, step: &Step, engine: &Engine<'_>) -> Performed {
        if let Some(block) = step.op.placed() {
            let location = locate(engine, block, &step.op);
            self.own.push((placing(step.at, block), location));
        }
        Ok(())
    }
}

#[inline]
fn locate(engine: &Engine<'_>, block: &Block, op: &Op) -> Location {
    let pointer = engine.pointer(block.slot);
    let usable = match op {
        Op::Span { .. } => block.size,
        // SAFETY: the step has just made or resized this block.
        _ => unsafe { engine.heap(block.pool).usable_size(pointer, block.layout()) as u64 },
    };
    Location {
        address: pointer.addr().get() as u64,
        usable,
    }
}
