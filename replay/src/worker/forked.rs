//! A job on an allocator of this program, in a forked copy of the process.
//!
//! Other threads may have held any lock at the fork, and in the copy nobody will release it. So the
//! trace is translated beforehand, and the copy starts no thread in Rust's way and prints nothing.
//! A `LazyLock` is a lock too: what both sides work out once goes in a cell of `once_cell::race`.

use std::panic;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Once};

use super::board::Board;
use super::conductor::conduct;
use super::last_words::FIRST_PANIC;
use super::turns::Membership;
use super::{Job, Limits, Task, supervise, unlocked};
use crate::Error;
use crate::allocator::Backend;
use crate::engine::{Apart, Clock, Outcome};
use crate::steps::Tape;

static IS_COPY: AtomicBool = AtomicBool::new(false);

/// Does a job in a copy of this process, which has the allocator as it is now.
pub(crate) fn run_forked<J: Job + Copy>(
    backend: &Backend<'_>,
    has_given_up: &AtomicBool,
    limits: Limits,
    tape: &Tape,
    job: J,
) -> Result<Outcome<J::Seen>, Error> {
    mute_panics_in_copies();
    let launch = |_, shape, membership: Membership, board: &Arc<Board>| {
        // SAFETY: the child leaves by `_exit` below.
        let pid = unsafe {
            unlocked::fork(backend, has_given_up, || {
                IS_COPY.store(true, Ordering::Relaxed)
            })
        };
        let pid = pid.map_err(Error::io("starting a worker"))?;
        if pid > 0 {
            return Ok(pid);
        }
        let board: &'static Board = Box::leak(Box::new(board.clone()));
        board.progress().exempt_present_memory();
        let status = supervise::answer(board, || {
            let task = Task {
                backend,
                memory_budget: limits.memory,
                // SAFETY: the conductor gives the shape of a member, and starts it as the job asks.
                tape: &unsafe { tape.of_member(shape) }?,
                progress: board.progress(),
                clock: Clock::Real,
                board,
                membership,
            };
            job.run(&task)
        });
        // SAFETY: it ends the process without running the parent's exit handlers.
        unsafe { libc::_exit(status) }
    };
    conduct(
        &job,
        tape,
        &Apart::default(),
        limits,
        &launch,
        |_, _| Ok(()),
    )
}

/// The usual hook may print a backtrace. That is slow enough to look like a hang, and takes a lock
/// that another test may have held when we forked. Outside our copies it works as before.
fn mute_panics_in_copies() {
    static INSTALL: Once = Once::new();
    INSTALL.call_once(|| {
        let usual = panic::take_hook();
        panic::set_hook(Box::new(move |info| {
            if !IS_COPY.load(Ordering::Relaxed) {
                usual(info);
            } else if let Some((text, place)) = info.payload_as_str().zip(info.location()) {
                FIRST_PANIC.get_or_init(|| (text.to_owned(), place.to_string()));
            }
        }));
    });
}
