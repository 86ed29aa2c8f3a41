//! Feeds a [`Tracker`]: with the logged addresses, or with those of a replay in a worker.

use std::sync::Mutex;

use hashbrown::HashMap;
use serde::{Deserialize, Serialize};

use super::pieces::Location;
use super::pools::PoolCurves;
use super::tracker::{Observation, Schedule, Tracker};
use crate::compare::{Figure, Measured};
use crate::engine::{Engine, Outcome, Performed, Progress, Stop, Threads, Watcher};
use crate::steps::{Batches, Block, Moment, Op, PoolId, Step, Tape};
use crate::system::resident::{Gauge, Resident, touch};
use crate::system::{locked, parallel};
use crate::worker::{Job, Task};
use crate::{Error, measure};

/// Resident memory is read before a free if it could have passed its peak by this part of it...
const GROWTH_PARTS: u64 = 256;
/// ...and by this much, so that a small heap is not read at every call.
const LEAST_GROWTH: u64 = 64 << 10;

/// What the logged addresses show, and whether their blocks overlap.
pub(super) fn logged(tape: &Tape, schedule: &Schedule) -> Result<(Observation, bool), Error> {
    let mut tracker = Tracker::new(schedule.clone(), false);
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

/// What one more replay of each measured allocator shows. One that has failed keeps its finding.
pub(super) fn replayed(
    all: &[Measured],
    tape: &Tape,
    schedule: &Schedule,
    begin: &(dyn Fn(&str) + Sync),
) -> Result<Vec<Outcome<Observation>>, Error> {
    let Some(first) = all.first() else {
        return Ok(Vec::new());
    };
    let bare = measure::bare_worker(&first.worker, tape)?;
    // Replays run side by side only while a few times the largest peak fits for each of them.
    let largest = all.iter().map(|it| it.median(Figure::Peak) as u64).max();
    let room = first.worker.limits.memory / largest.unwrap_or(0).saturating_mul(8).max(1);
    let jobs = parallel::default_jobs().min(room as usize);
    let outcomes = parallel::map(all, jobs, |measured| {
        begin(&measured.name());
        let job = Observe {
            schedule: schedule.clone(),
            threads: match measured.is_on_threads {
                true => Threads::Together,
                false => Threads::One,
            },
            bare: measured.worker.allocator.is_malloc().then_some(bare),
        };
        match &measured.outcome.finding {
            Some(finding) => Ok(finding.clone().into()),
            None => measured.worker.run(tape, &job),
        }
    });
    outcomes.into_iter().collect()
}

/// The job of a replay that follows where the blocks go. It is made as a measured run is: on the
/// same threads and clock, and touching the same pages.
#[derive(Serialize, Deserialize)]
pub(crate) struct Observe {
    schedule: Schedule,
    threads: Threads,
    /// For a malloc library: what a worker has resident when none is preloaded.
    bare: Option<Resident>,
}

impl Job for Observe {
    const NAME: &str = "observe";
    type Seen = Observation;

    fn run(self, task: &Task<'_, '_>) -> Result<Outcome<Observation>, Error> {
        let (entry, axis) = (Resident::at_entry()?, self.schedule.axis);
        let library = self.bare.map(|bare| entry.less(bare));
        let mut watch = Watch {
            progress: task.progress,
            pools: PoolCurves::new(&self.schedule.pools),
            tracker: Tracker::new(self.schedule, library.is_some()),
            library,
            resident: None,
            pool_peak: 0,
            queued: Vec::new(),
            located: Mutex::default(),
        };
        let outcome = task.replay(self.threads, task.clock, &mut watch)?;
        if outcome.finding.is_some() {
            return Ok(outcome.with(Observation::default()));
        }
        // The allocator is done, so the memory that we take from here on is no fault of its own.
        task.progress.exempt(u64::MAX);
        let (mut seen, _) = task.progress.waiting(|| watch.tracker.finish());
        if library.is_none() {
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

struct Watch {
    progress: &'static Progress,
    tracker: Tracker,
    pools: PoolCurves,
    /// What a malloc library cost before its first call.
    library: Option<Resident>,
    /// None on our pools, which count what they hold.
    resident: Option<Sampler>,
    pool_peak: u64,
    /// Where threads run together: the steps since the last rest, and where their blocks went.
    queued: Vec<Step>,
    located: Mutex<HashMap<Placing, Location>>,
}

impl Watch {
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

impl Watcher for Watch {
    fn start(&mut self) -> Result<(), Error> {
        self.resident = self.library.map(Gauge::new).transpose()?.map(Sampler::new);
        if self.resident.is_none() {
            // Our pools keep to the budget by themselves, and the tracker's memory is not theirs.
            self.progress.exempt(u64::MAX);
        }
        Ok(())
    }

    #[inline]
    fn before(&mut self, step: &Step, engine: &Engine<'_>) -> Performed {
        if self.tracker.is_event_over(step.at.event) {
            match &mut self.resident {
                Some(resident) if step.op.born().is_none() => {
                    resident.read_if_it_may_peak(&mut self.tracker);
                }
                Some(_) => {}
                None => self.note_held(engine),
            }
        }
        Ok(())
    }

    #[inline]
    fn after(&mut self, step: &Step, engine: &Engine<'_>) -> Performed {
        self.tracker
            .apply(step, |block| locate(engine, block, &step.op));
        if self.resident.is_some() {
            write_pages(step, engine);
        } else if let Some((pool, curve)) = self.pools.changed_by(&step.op) {
            let held = engine.heap(pool).footprint().unwrap_or(0);
            curve.note(self.tracker.column, held as u64);
        }
        Ok(())
    }

    fn on_each_thread(&self) -> impl Watcher + Clone + Sync {
        OnThread {
            all: &self.located,
            own: Vec::new(),
        }
    }

    fn queued(&mut self, steps: &[Step]) {
        self.queued.extend_from_slice(steps);
    }

    fn next_rest(&self) -> u64 {
        self.tracker.next_stop()
    }

    fn rest(&mut self, _: Moment, next: u64) -> Result<(), Stop> {
        let mut located = locked(self.located.lock());
        for step in self.queued.drain(..) {
            self.tracker.apply(&step, |block| {
                (located.get(&placing(step.at, block)).copied()).unwrap_or_default()
            });
        }
        located.clear();
        self.progress.waiting(|| self.tracker.draw_before(next));
        if let Some(resident) = &mut self.resident {
            self.progress.exempt(resident.gauge.harness_bytes());
            if self.tracker.is_event_over(next) {
                resident.read(&mut self.tracker);
            }
        }
        Ok(())
    }

    fn finish(&mut self, engine: &Engine<'_>) -> Result<(), Stop> {
        if self.resident.is_none() {
            self.note_held(engine);
        }
        Ok(())
    }
}

/// One thread's watcher. It notes where each block is at once, as it may be gone by the next rest.
#[derive(Clone)]
struct OnThread<'a> {
    all: &'a Mutex<HashMap<Placing, Location>>,
    own: Vec<(Placing, Location)>,
}

impl Watcher for OnThread<'_> {
    fn around(&mut self, perform: impl FnOnce(&mut Self) -> Performed) -> Performed {
        let performed = perform(self);
        locked(self.all.lock()).extend(self.own.drain(..));
        performed
    }

    #[inline]
    fn after(&mut self, step: &Step, engine: &Engine<'_>) -> Performed {
        if let Some(block) = (step.op.born()).or(step.op.resized().map(|(block, _)| block)) {
            let location = locate(engine, block, &step.op);
            self.own.push((placing(step.at, block), location));
        }
        write_pages(step, engine);
        Ok(())
    }
}

/// Makes resident what the program wrote to after this step.
#[inline]
fn write_pages(step: &Step, engine: &Engine<'_>) {
    if let Some((slot, bytes)) = step.op.written().filter(|_| engine.has_memory()) {
        // SAFETY: the block is live, and the bytes are within it.
        unsafe { touch(engine.pointer(slot), bytes.start, bytes.end) };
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

/// Reads a malloc library's resident memory, to find the moment of its peak.
struct Sampler {
    gauge: Gauge,
    /// The latest reading, and the fewest bytes in used pages since then.
    latest: u64,
    least_used: u64,
}

impl Sampler {
    fn new(gauge: Gauge) -> Sampler {
        Sampler {
            latest: gauge.quick(),
            gauge,
            least_used: 0,
        }
    }

    fn read(&mut self, tracker: &mut Tracker) {
        (self.latest, self.least_used) = (self.gauge.quick(), tracker.used_page_bytes());
        tracker.note_footprint(self.latest);
    }

    #[inline]
    fn read_if_it_may_peak(&mut self, tracker: &mut Tracker) {
        let (used, peak) = (tracker.used_page_bytes(), tracker.peak_footprint());
        self.least_used = self.least_used.min(used);
        let new_peak = peak + (peak / GROWTH_PARTS).max(LEAST_GROWTH);
        if self.latest + (used - self.least_used) >= new_peak {
            self.read(tracker);
        }
    }
}
