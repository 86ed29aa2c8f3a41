//! The worker's side of a replay: it plays its process a turn at a time, and forks when told to.
//!
//! The [`Conductor`](super::Conductor) gives one worker an [`Order`], and waits for its
//! [`TurnReport`] while all the others sleep. So they can all share one board.

use std::ops::Range;

use serde::{Deserialize, Serialize};

use super::Task;
use super::board::{CONDUCTORS_SIGNAL, Message, lost};
use super::supervise::stopped;
use crate::Error;
use crate::engine::{Apart, Fault, Outcome, Replay, Threads, Watcher};
use crate::steps::tree::TurnEnd;
use crate::steps::{Moment, Shape, TapeSteps};
use crate::system::clock;
use crate::system::fork::{Side, fork_for};
use crate::system::resident::{Counter, Resident, own_heap_bytes};

#[derive(Clone, Serialize, Deserialize)]
pub(super) enum Order {
    Play(Turn),
    /// The child sleeps on this signal.
    Fork {
        shape: Shape,
        signal: usize,
        apart: Apart,
    },
    /// Make all the remaining steps in this turn, and finish the job.
    End(Turn),
}

#[derive(Clone, Serialize, Deserialize)]
pub(super) struct Turn {
    pub(super) end: TurnEnd,
    /// If the process has the whole tree's memory to itself: the positions on the tree's axis from
    /// when that began to the end of the turn.
    pub(super) alone: Option<Range<u64>>,
}

/// What a worker needs to take its turns.
#[derive(Clone, Serialize, Deserialize)]
pub(super) struct Membership {
    /// The pid of the process that has the conductor.
    pub(super) supervisor: u32,
    /// The number of the signal on the board that wakes it.
    pub(super) signal: usize,
    pub(super) apart: Apart,
    /// If it is to end, the worker never waits for the conductor.
    pub(super) first_order: Order,
}

/// What a process says at the end of a turn.
#[derive(Clone, Copy, Default, Serialize, Deserialize)]
pub(crate) struct TurnReport {
    /// Of its next step.
    pub(super) upcoming: Option<Moment>,
    /// Whether the allocator has threads, for which time must pass even between steps.
    pub(super) has_background_threads: bool,
    /// About the most by which it changed the tree's memory in this turn.
    pub(super) changed_bytes: u64,
    /// The anonymous memory that it took for the replay itself, as it started or was forked.
    pub(crate) setup_bytes: u64,
    /// How much its own heap has grown since then. Our pools keep their tables there.
    pub(crate) own_heap_growth: u64,
}

/// Follows the conductor's orders until the process is to end. Forked children return from here too.
pub(super) fn take_turns<'heap, 'tape>(
    task: &Task<'_, 'heap>,
    replay: Replay<'heap>,
    threads: Threads,
    steps: &mut impl TapeSteps<'tape>,
    watcher: &mut impl Watcher,
) -> Result<Outcome, Error> {
    let (board, membership) = (task.board, &task.membership);
    let (mut signal, mut order) = (membership.signal, membership.first_order.clone());
    let (mut own_heap, mut resident) = (own_heap_bytes(), 0);
    replay.run_as(watcher, |replay, watcher| {
        let mut setup_bytes = watcher.setup_bytes();
        loop {
            match order {
                Order::End(Turn { end, alone }) => {
                    steps.player().stop_at(None);
                    return replay.play_turn(steps, end.moment().micros, alone, watcher);
                }
                Order::Play(Turn { end, alone }) => {
                    let faults = clock::page_faults();
                    steps.player().stop_at(Some(end));
                    replay.play_turn(steps, end.moment().micros, alone, watcher)?;
                    // A write to a shared page shows only as a fault, and a release only in the size.
                    let faulted =
                        (clock::page_faults() - faults) * rustix::param::page_size() as u64;
                    let now = Counter::of(std::process::id()).map_or(0, |it| it.bytes());
                    let report = TurnReport {
                        upcoming: steps.player().upcoming()?,
                        has_background_threads: replay.has_background_threads(),
                        changed_bytes: faulted.max(now.abs_diff(resident)),
                        setup_bytes,
                        own_heap_growth: own_heap_bytes() - own_heap,
                    };
                    resident = now;
                    board.post(Message::TurnReport, &report)?;
                    board.wake(CONDUCTORS_SIGNAL);
                }
                Order::Fork {
                    shape,
                    signal: childs_signal,
                    // Borrowed, since the parent must not free it while the child copies the heap.
                    ref apart,
                } => match fork(task)? {
                    Side::Parent => board.wake(CONDUCTORS_SIGNAL),
                    Side::ChildDied => {
                        return Err(
                            stopped(Fault::Crash, task.progress, "crashed in a fork").into()
                        );
                    }
                    Side::Child => {
                        // SAFETY: the conductor had the parent play up to the fork.
                        unsafe { steps.player().follow_fork(&shape) };
                        let mut go_on = || replay.go_on_in_child(task.backend, &shape, threads);
                        // Only the stacks of threads are anonymous memory.
                        setup_bytes = match shape.threads {
                            0 | 1 => go_on().map(|()| 0)?,
                            _ => anonymous_cost(go_on)?,
                        };
                        replay.set_apart(apart)?;
                        watcher.forked();
                        (signal, own_heap) = (childs_signal, own_heap_bytes());
                        resident = Counter::of(std::process::id()).map_or(0, |it| it.bytes());
                    }
                },
            }
            // Nothing is allocated or freed until it has been woken.
            while !board.sleep(signal, None) {}
            order = board.take(Message::Request)?.ok_or_else(lost)?;
        }
    })
}

fn fork(task: &Task<'_, '_>) -> Result<Side, Error> {
    let fork = || {
        // If a fork hangs half way, the conductor can end the half-made child only through its group.
        rustix::process::setpgid(None, None)?;
        // SAFETY: the crew sleeps between turns. So does the parent, until the conductor has heard
        // from the child.
        unsafe { fork_for(task.membership.supervisor, task.board.child_pid()) }
    };
    fork().map_err(Error::io("forking a worker"))
}

/// How much anonymous memory `work` takes.
fn anonymous_cost(work: impl FnOnce() -> Result<(), Error>) -> Result<u64, Error> {
    let before = Resident::exact()?;
    work()?;
    Ok(Resident::exact()?.less(before).anonymous)
}
