//! A job on an allocator of this program, in a forked copy of the process.
//!
//! Other threads may have held any lock at the fork, and in the copy nobody will release it. So the
//! trace is translated beforehand, and the copy starts no thread in Rust's way and prints nothing.

use std::panic::{self, AssertUnwindSafe};
use std::sync::Once;
use std::sync::atomic::{AtomicBool, Ordering};

use super::board::Board;
use super::last_words::PANIC_MESSAGE;
use super::{Job, Limits, Task, supervise};
use crate::Error;
use crate::allocator::Backend;
use crate::engine::{Apart, Clock, Outcome};
use crate::steps::Tape;
use crate::system::child::depend_on;

static IS_COPY: AtomicBool = AtomicBool::new(false);

/// Does a job in a copy of this process, which has the allocator as it is now.
pub(crate) fn run_forked<J: Job>(
    backend: &Backend<'_>,
    limits: Limits,
    tape: &Tape,
    job: J,
) -> Result<Outcome<J::Seen>, Error> {
    mute_panics_in_copies();
    let board = Board::new().map_err(Error::io("making shared memory"))?;
    let parent = std::process::id();
    // SAFETY: the child leaves by `_exit` and never returns into the caller. If it waits for a lock
    // that another thread held, that is seen as a hang.
    let pid = unsafe { libc::fork() };
    if pid < 0 {
        return Err(Error::io("starting a process")(
            std::io::Error::last_os_error(),
        ));
    }
    if pid > 0 {
        return supervise::supervise(pid as u32, &board, limits, tape);
    }
    depend_on(parent);
    IS_COPY.store(true, Ordering::Relaxed);
    let board: &'static Board = Box::leak(Box::new(board));
    board.progress().exempt_present_memory();
    let task = Task {
        apart: &Apart::default(),
        backend,
        memory_budget: limits.memory,
        tape,
        progress: board.progress(),
        clock: Clock::Real,
        tree: None,
    };
    let status = supervise::answer(board, || locating_panic(|| job.run(&task)));
    // SAFETY: it ends the process without running the parent's exit handlers.
    unsafe { libc::_exit(status) }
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
                PANIC_MESSAGE.get_or_init(|| format!("{text} ({place})"));
            }
        }));
    });
}

/// Adds its place in the source to the message of any panic in `work`.
fn locating_panic<T>(work: impl FnOnce() -> T) -> T {
    panic::catch_unwind(AssertUnwindSafe(work)).unwrap_or_else(|payload| {
        panic::resume_unwind(
            PANIC_MESSAGE
                .get()
                .map_or(payload, |located| Box::new(located.clone())),
        )
    })
}
