//! The loop: it cuts the steps into runs, and has each run performed on the right thread.

use std::cell::RefCell;
use std::ops::Range;

use serde::{Deserialize, Serialize};

use super::apart::{Apart, ApartPools};
use super::crew::{Crew, MAIN};
use super::pointers::{self, Pointers};
use super::time::{self, Timekeeper};
use super::window::Window;
use super::{Clock, Engine, Fault, Outcome, Performed, Progress, Stop, Watcher};
use crate::Error;
use crate::allocator::Backend;
use crate::steps::{Batches, Moment, Op, PoolId, Shape, Step};

/// Which threads make the calls.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) enum Threads {
    /// The calling thread makes them all, in the logged order.
    #[default]
    One,
    /// Each logged thread has a real one, and they take turns in the logged order.
    InTurn,
    /// Each has a real one, and they run at once through a [`Window`] of the log at a time.
    Together,
    /// As `Together`, and a process with one thread has a window too. A watcher then sees all the
    /// calls of a family alike, whoever inherits their blocks.
    AlwaysTogether,
}

pub(crate) struct Replay<'heap> {
    engine: Engine<'heap>,
    progress: &'static Progress,
    /// None on one thread.
    crew: Option<Crew>,
    /// Only where threads run together.
    window: Option<Window<'heap>>,
    time: Timekeeper,
    /// The last step that was performed, or put into the window.
    last: Moment,
    /// Whether the replay has a process of its own. If so, the engine is not torn down at the end.
    is_supervised: bool,
    /// Whether a call that fails ends the replay with no finding.
    may_run_out: bool,
}

impl<'heap> Replay<'heap> {
    /// A replay in the caller's own process and thread, in real time. Its watcher writes to no block.
    pub(crate) fn here(mut engine: Engine<'heap>) -> Replay<'heap> {
        engine.is_unwritten = true;
        Replay {
            engine,
            progress: Progress::unwatched(),
            crew: None,
            window: None,
            time: Timekeeper::new(Clock::Real, &Shape::default()),
            last: Moment::default(),
            is_supervised: false,
            may_run_out: false,
        }
    }

    /// A replay in a process of its own. It takes all its own memory now, so that none counts as
    /// the allocator's. An allocator that is not thread-safe gets one thread.
    pub(crate) fn supervised(
        backend: &Backend<'heap>,
        budget: u64,
        shape: &Shape,
        progress: &'static Progress,
        threads: Threads,
        clock: Clock,
    ) -> Result<Replay<'heap>, Error> {
        let mut engine = Engine::new(backend, budget);
        engine.blocks = Pointers::Own(pointers::vacant(shape.slots));
        let (crew, window) = start_crew(backend, shape, progress, threads)?;
        Ok(Replay {
            engine,
            progress,
            crew,
            window,
            time: Timekeeper::new(clock, shape),
            last: Moment::default(),
            is_supervised: true,
            may_run_out: shape.may_run_out,
        })
    }

    /// Gives some blocks pools of their own.
    pub(crate) fn set_apart(&mut self, apart: &Apart) -> Result<(), Error> {
        if !apart.functions.is_empty() {
            self.engine.apart = Some(ApartPools::new(apart, &self.engine)?);
            for engine in self.window.iter_mut().flat_map(Window::engines) {
                engine.apart = self.engine.apart.clone();
            }
        }
        Ok(())
    }

    /// Performs every step, or all up to the first finding. `steps` has not been started on. No
    /// time passes after the last.
    pub(crate) fn run(
        self,
        steps: &mut impl Batches,
        watcher: &mut impl Watcher,
    ) -> Result<Outcome, Error> {
        self.run_as(watcher, |it, watcher| it.play_turn(steps, 0, None, watcher))
    }

    /// As [`Replay::run`], but the closure `direct` drives the replay, by calling
    /// [`Replay::play_turn`] as often as it likes.
    pub(crate) fn run_as<W: Watcher>(
        mut self,
        watcher: &mut W,
        direct: impl FnOnce(&mut Self, &mut W) -> Result<(), Stop>,
    ) -> Result<Outcome, Error> {
        if self.is_supervised {
            self.progress.exempt_present_memory();
        }
        watcher.start()?;
        let directed = direct(&mut self, watcher);
        if let Some(crew) = self
            .crew
            .as_mut()
            .filter(|_| W::ENDS_THREADS && directed.is_ok())
        {
            crew.end_all(self.last);
        }
        let mut adapted = self.engine.adapted.iter();
        let stop = directed
            .and_then(|()| watcher.finish(&self.engine))
            .and_then(|()| Ok(adapted.try_for_each(|it| it.check_buffer(self.last))?))
            .err();
        let (peak_footprint, pools) = self.engine.footprints();
        let has_threads_in_real_time = self.time.has_threads_in_real_time(self.crew.as_ref());
        let (has_restless_threads, may_run_out) =
            (self.time.has_given_up_waiting, self.may_run_out);
        if self.is_supervised {
            // A damaged allocator could crash as it is torn down, and so hide its first fault.
            std::mem::forget(self);
        }
        let finding = match stop {
            Some(Stop::Failed(error)) => return Err(error),
            Some(Stop::Found(finding)) if may_run_out && finding.fault == Fault::FailedCall => None,
            Some(Stop::Found(finding)) => Some(finding),
            None => None,
        };
        Ok(Outcome {
            finding,
            peak_footprint,
            pools,
            has_threads_in_real_time,
            has_restless_threads,
            seen: (),
        })
    }

    /// Goes on in a child that has just been forked between two turns, with threads of its own.
    pub(crate) fn go_on_in_child(
        &mut self,
        backend: &Backend<'heap>,
        shape: &Shape,
        threads: Threads,
    ) -> Result<(), Error> {
        // The parent's threads are gone, in whatever state they were.
        std::mem::forget(self.crew.take());
        self.window = None;
        self.engine.blocks.widen(shape.slots);
        (self.crew, self.window) = start_crew(backend, shape, self.progress, threads)?;
        self.lend_heaps(0..self.engine.heaps.len() as PoolId);
        Ok(())
    }

    /// Whether the allocator has threads of its own.
    pub(crate) fn has_background_threads(&self) -> bool {
        time::has_background_threads(self.crew.as_ref())
    }

    /// Performs steps until they run out, and lets the logged time pass until `micros`. They go on
    /// from those of any earlier turn. `alone` is as for [`Watcher::turn_starts`].
    pub(crate) fn play_turn(
        &mut self,
        steps: &mut impl Batches,
        micros: u64,
        alone: Option<Range<u64>>,
        watcher: &mut impl Watcher,
    ) -> Result<(), Stop> {
        // While there are other processes, the supervisor waits out the pauses for them all.
        self.time
            .skip_pause(alone.as_ref().map_or(micros, |it| it.start));
        watcher.turn_starts(alone);
        while let mut batch @ [_, ..] = steps.next_batch()? {
            while let Some(first) = batch.first() {
                self.prepare(first, watcher)?;
                let length = self.run_length(batch, watcher.next_checkpoint());
                let done = self.perform(&batch[..length], watcher)?;
                self.last = batch[done - 1].at;
                batch = &batch[done..];
            }
        }
        self.checkpoint(self.last.event + 1, watcher)?;
        (self.time).pass(micros, self.crew.as_ref(), self.progress, watcher);
        watcher.turn_ends();
        Ok(())
    }

    /// Does what must come before a run that starts with this step.
    fn prepare(&mut self, step: &Step, watcher: &mut impl Watcher) -> Result<(), Stop> {
        let is_later = step.at.micros >= self.time.next_tick();
        let can_go_on = self.window.as_ref().is_some_and(|window| !window.is_full())
            && !is_later
            && step.at.event < watcher.next_checkpoint()
            && !matches!(step.op, Op::ThreadEnd | Op::Control(_))
            && !self.is_performed_alone(step);
        if !can_go_on {
            self.checkpoint(step.at.event, watcher)?;
        }
        if is_later {
            (self.time).pass(step.at.micros, self.crew.as_ref(), self.progress, watcher);
        }
        match (&step.op, &mut self.crew) {
            (Op::ThreadStart, Some(crew)) => crew.start(step.at)?,
            (Op::ThreadEnd, Some(crew)) => crew.end(step.at),
            _ => {}
        }
        Ok(())
    }

    /// How many of these steps can be performed without preparing again. The first always can.
    #[inline]
    fn run_length(&self, steps: &[Step], next_checkpoint: u64) -> usize {
        let (next_tick, has_crew) = (self.time.next_tick(), self.crew.is_some());
        if (next_tick, next_checkpoint, has_crew) == (u64::MAX, u64::MAX, false) {
            return steps.len();
        }
        let in_turn = has_crew && self.window.is_none();
        let ends_run = |step: &Step| {
            step.at.micros >= next_tick
                || step.at.event >= next_checkpoint
                || has_crew && matches!(step.op, Op::ThreadStart | Op::ThreadEnd | Op::Control(_))
                || self.is_performed_alone(step)
                || in_turn && step.at.thread != steps[0].at.thread
        };
        if self.is_performed_alone(&steps[0]) {
            return 1;
        }
        1 + steps[1..].iter().take_while(|step| !ends_run(step)).count()
    }

    /// Whether the threads that run together must wait for a step, as it changes their heaps.
    #[inline]
    fn is_performed_alone(&self, step: &Step) -> bool {
        self.window.is_some() && self.engine.adapted.is_some() && step.op.is_structural()
    }

    /// Gives the threads that run together the present heaps of these pools.
    fn lend_heaps(&mut self, pools: Range<PoolId>) {
        if let Some((adapted, window)) = self.engine.adapted.as_ref().zip(self.window.as_mut()) {
            for engine in window.engines() {
                pools
                    .clone()
                    .for_each(|pool| adapted.lend(pool, &mut engine.heaps));
            }
        }
    }

    /// Performs a run, or puts as much of it as fits into the window. Returns how many steps that is.
    fn perform(&mut self, run: &[Step], watcher: &mut impl Watcher) -> Result<usize, Stop> {
        let is_alone = self.is_performed_alone(&run[0]);
        if self.window.is_none() {
            self.engine.blocks.prefetch(run);
        }
        let (engine, progress) = (&mut self.engine, self.progress);
        // SAFETY: `Batches` promises consistent steps, and the loop stops at the first failure.
        let mut perform =
            |crew_index| unsafe { engine.perform(run, progress.cursor(crew_index), watcher) };
        match (&self.crew, &mut self.window) {
            _ if is_alone => {
                perform(MAIN)?;
                if let Op::PoolCreate { pool, .. } = run[0].op {
                    self.lend_heaps(pool..pool + 1);
                }
            }
            (Some(crew), Some(window)) => {
                let taken = window.fill(run, crew, &self.engine.blocks);
                watcher.queued(&run[..taken]);
                return Ok(taken);
            }
            (Some(crew), None) => {
                let turn: RefCell<(_, Performed)> = RefCell::new((perform, Ok(())));
                let work = |crew_index, _| {
                    let (perform, performed) = &mut *turn.borrow_mut();
                    *performed = perform(crew_index);
                };
                // SAFETY: only one thread is at work, the allocator is thread-safe, and the rest of
                // the engine and of a watcher is plain data.
                unsafe { crew.run([(crew.index_of(run[0].at.thread), 0..0)], &work) };
                turn.into_inner().1?;
            }
            (None, _) => perform(MAIN)?,
        }
        Ok(run.len())
    }

    /// Finishes all the steps so far, and tells the watcher.
    fn checkpoint(&mut self, next: u64, watcher: &mut impl Watcher) -> Result<(), Stop> {
        if let (Some(crew), Some(window)) = (&self.crew, &mut self.window) {
            let on_thread = watcher.on_each_thread();
            // SAFETY: the window was filled with the steps in their order, and none has failed.
            unsafe { window.flush(crew, self.progress, &self.engine.blocks, &on_thread) }?;
        }
        self.progress.reach(self.last.event);
        watcher.checkpoint(self.last, next)
    }
}

/// The threads for some steps, if they need several, and the window if those are to run together.
fn start_crew<'heap>(
    backend: &Backend<'heap>,
    shape: &Shape,
    progress: &'static Progress,
    threads: Threads,
) -> Result<(Option<Crew>, Option<Window<'heap>>), Error> {
    let needs_crew =
        threads == Threads::AlwaysTogether || threads != Threads::One && shape.threads > 1;
    let has_crew = needs_crew && backend.is_thread_safe();
    let crew = has_crew.then(|| Crew::new(shape, progress)).transpose()?;
    let window = crew.as_ref().filter(|_| threads != Threads::InTurn);
    let window = window.map(|crew| Window::new(backend, shape, crew.size()));
    Ok((crew, window))
}
