//! Races a trace's threads, and checks blocks while they run at once.
//!
//! The threads share no table, since a lock of ours would keep them out of the allocator together.
//! A block's pattern follows from its step alone, and two blocks that overlap spoil each other's.

use super::block::check_new_block;
use super::dealer::Dealer;
use super::fork::fork;
use super::paint::Paint;
use super::{Subject, Trial, once, opens_with};
use crate::Error;
use crate::engine::{Clock, Engine, Fault, Finding, Outcome, Performed, Threads, Watcher};
use crate::steps::{Block, Directive, Op, Shape, Step, Tape};
use crate::system::stalls::with_stalls;
use crate::worker::Task;

/// A brief race has as many rounds as make up these steps, from one to `MOST_ROUNDS`. No clock decides,
/// so a busy machine races no less.
const STEPS_PER_EFFORT: u64 = 160_000;
const MOST_ROUNDS: u64 = 4;

/// How long a trace's threads are raced. A race shows only by chance.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) enum Racing {
    Never,
    #[default]
    Briefly,
    AtLength,
}

impl Racing {
    /// What `--race` and `--serial` ask for.
    pub(crate) fn asked(race: bool, serial: bool) -> Racing {
        match (race, serial) {
            (true, _) => Racing::AtLength,
            (false, true) => Racing::Never,
            (false, false) => Racing::Briefly,
        }
    }

    /// Runs the threads at once a few times: as they were logged, and with the calls dealt out.
    pub(crate) fn run(
        self,
        subject: &Subject<'_>,
        tape: &Tape,
    ) -> Result<Option<Box<Finding>>, Error> {
        let is_made_race = opens_with(tape, |it| *it == Directive::Race)?;
        let effort = match self {
            _ if !subject.is_thread_safe() || tape.shape.threads < 2 => return Ok(None),
            _ if is_made_race => 3,
            Racing::Never => return Ok(None),
            Racing::Briefly => 1,
            Racing::AtLength => 5,
        };
        let rounds = effort * (STEPS_PER_EFFORT / tape.shape.steps.max(1)).clamp(1, MOST_ROUNDS);
        // A dealt race starts each process afresh, and a forked one then lacks an adapter's pools.
        let is_adapter = (subject.worker()).is_some_and(|it| it.allocator.adapter().is_some());
        let ways: &[bool] = if is_made_race || is_adapter && tape.tree.has_forks() {
            &[false]
        } else {
            &[false, true]
        };
        let threads = match tape.tree.has_forks() {
            true => Threads::AlwaysTogether,
            false => Threads::Together,
        };
        for &is_dealt in (0..rounds).flat_map(|_| ways) {
            let trial = Trial {
                is_dealt,
                ..Trial::on(threads)
            };
            let finding = once(subject, tape, trial)?.finding;
            // Out of their order, the calls may need more room than a fixed heap has.
            let must_serve = is_made_race || self == Racing::AtLength && !is_dealt;
            let finding = finding.filter(|it| must_serve || it.fault != Fault::FailedCall);
            if let Some(mut finding) = finding {
                finding.message += match is_dealt {
                    true => ", in a race with the calls dealt out to threads that overlap",
                    false if is_made_race => "",
                    false => ", in a race of the trace's threads",
                };
                return Ok(Some(finding));
            }
        }
        Ok(None)
    }
}

/// Replays the calls as a [`Dealer`] gives them out.
pub(super) fn race_dealt(task: &Task<'_, '_>, shape: Shape) -> Result<Outcome, Error> {
    let (mut steps, shape) = (Dealer::new(task.tape), Dealer::shape(shape));
    let replay = task.start(&shape, Threads::Together, Clock::Real);
    replay?.run(&mut steps, &mut Racer { is_dealt: true })
}

#[derive(Clone, Copy, Default)]
pub(super) struct Racer {
    is_dealt: bool,
}

impl Racer {
    fn paint_of(self, block: &Block) -> Paint {
        let serial = match self.is_dealt {
            true => block.stack.into(),
            false => block.address.0,
        };
        Paint::ends(serial, block.size as usize)
    }
}

impl Watcher for Racer {
    const ENDS_THREADS: bool = true;

    fn on_each_thread(&self) -> impl Watcher + Clone + Sync {
        *self
    }

    fn around(&mut self, perform: impl FnOnce(&mut Self) -> Performed) -> Performed {
        with_stalls(|| perform(self))
    }

    fn before(&mut self, step: &Step, engine: &Engine<'_>) -> Performed {
        // Of a resize's two blocks, only the new one has the window's slot.
        let (block, slot) = match &step.op {
            Op::Free(block) => (block, block.slot),
            Op::Realloc { old, block } => (old, block.slot),
            Op::Directive(Directive::Fork) if engine.is_malloc() => return fork(step.at),
            _ => return Ok(()),
        };
        let (start, Block { address, size, .. }) = (engine.pointer(slot), *block);
        // SAFETY: by the allocator's word the block is live.
        let Some(offset) = (unsafe { self.paint_of(block).damage(start, 0..size as usize) }) else {
            return Ok(());
        };
        let message = format_args!(
            "byte {offset} of the live {size}-byte block {address} has been written over by now"
        );
        Err(Finding::new(Fault::Overwritten, step.at, &[address], message).with_pointers(&[start]))
    }

    fn after(&mut self, step: &Step, engine: &Engine<'_>) -> Performed {
        let (block, old) = match &step.op {
            Op::Alloc { block, .. } => (block, None),
            Op::Realloc { old, block } => (block, Some(self.paint_of(old))),
            _ => return Ok(()),
        };
        let start = engine.pointer(block.slot);
        // SAFETY: by the allocator's word the block is live, and this thread's alone.
        unsafe { check_new_block(step, block, start, self.paint_of(block), old) }
    }
}
