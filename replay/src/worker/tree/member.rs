//! The worker's side of a tree: it replays its process a turn at a time, and forks when told to.

use serde::{Deserialize, Serialize};

use super::{CONDUCTORS_BELL, Status, WorkerOrder};
use crate::Error;
use crate::engine::{Fault, Outcome, Replay, Stop, Threads, Watcher};
use crate::system::fork::{Side, fork_for};
use crate::system::resident::{Resident, own_heap_bytes};
use crate::system::{clock, wire};
use crate::worker::Task;
use crate::worker::board::{Board, Message};
use crate::worker::supervise::stopped;

const TALKING: &str = "passing a message between replay and its worker";

/// What a worker needs to take part in a tree.
#[derive(Clone, Copy, Serialize, Deserialize)]
pub(crate) struct Membership {
    /// The pid of the process that has the conductor.
    pub(super) supervisor: u32,
    pub(super) bell: usize,
}

/// Follows the conductor's orders until the process is to end. Forked children return from here too.
pub(crate) fn take_turns<'heap, W: Watcher>(
    task: &Task<'_, 'heap>,
    (board, membership): (&Board, Membership),
    threads: Threads,
    make_replay: impl FnOnce() -> Result<Replay<'heap>, Error>,
    watcher: &mut W,
) -> Result<Outcome, Error> {
    // If a fork hangs half way, the conductor can end the half-made child only through its group.
    rustix::process::setpgid(None, None)
        .map_err(|it| Error::io("making a process group")(it.into()))?;
    let mut player = task.tape.play();
    let (replay, setup_bytes) = with_cost(make_replay)?;
    let mut status = Status {
        setup_bytes,
        ..Status::default()
    };
    let (mut bell, mut own_heap) = (membership.bell, own_heap_bytes());
    replay.run_as(watcher, |replay, watcher| {
        board.ring(CONDUCTORS_BELL);
        loop {
            match take_order(board, bell)? {
                WorkerOrder::Play { horizon, micros } => {
                    let faults = clock::page_faults();
                    player.stop_at(horizon);
                    replay.advance(&mut player, micros, watcher)?;
                    status.page_faults = clock::page_faults() - faults;
                    status.upcoming = player.upcoming()?;
                    status.has_background_threads = replay.has_background_threads();
                    status.own_heap_growth = own_heap_bytes() - own_heap;
                    let message = wire::encode(&status).map_err(Error::from)?;
                    (board.post(Message::Status, &message)).map_err(Error::io(TALKING))?;
                }
                WorkerOrder::Fork {
                    shape,
                    bell: childs_bell,
                } => {
                    // SAFETY: the crew sleeps between turns. So does the parent, until the conductor
                    // has heard from the child.
                    let side = unsafe { fork_for(membership.supervisor, board.child_pid()) };
                    match side.map_err(Error::io("forking a worker"))? {
                        Side::Parent => {}
                        Side::ChildDied => {
                            let finding = stopped(Fault::Crash, task.progress, "crashed in a fork");
                            return Err(Stop::Found(finding));
                        }
                        Side::Child => {
                            // SAFETY: the conductor had the parent play up to the fork.
                            unsafe { player.follow_fork(&shape) };
                            let mut go_on = || replay.go_on_in_child(task.backend, &shape, threads);
                            // Only the stacks of threads are anonymous memory.
                            status.setup_bytes = match shape.threads {
                                0 | 1 => go_on().map(|()| 0)?,
                                _ => with_cost(go_on)?.1,
                            };
                            watcher.forked();
                            (bell, own_heap) = (childs_bell, own_heap_bytes());
                            continue;
                        }
                    }
                }
                WorkerOrder::End => return Ok(()),
            }
            board.ring(CONDUCTORS_BELL);
        }
    })
}

/// It allocates nothing until the bell has rung.
fn take_order(board: &Board, bell: usize) -> Result<WorkerOrder, Error> {
    while !board.hear(bell, None) {}
    let order = board.take(Message::Request).map_err(Error::io(TALKING))?;
    Ok(wire::decode(&order.unwrap_or_default())?)
}

/// Also returns how much anonymous memory `work` took.
fn with_cost<T>(work: impl FnOnce() -> Result<T, Error>) -> Result<(T, u64), Error> {
    let before = Resident::exact()?;
    let made = work()?;
    Ok((made, Resident::exact()?.less(before).anonymous))
}
