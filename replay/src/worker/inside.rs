//! The worker's side: from its start to its job.

use std::ffi::{CStr, c_char, c_int};
use std::fs::File;
use std::os::fd::FromRawFd;

use super::board::{Board, Message};
use super::identify::Identify;
use super::job::{MALLOC_WORKER, POOL_WORKER, WorkerRequest};
use super::supervise;
use super::{Job, Task};
use crate::Error;
use crate::allocator::adapter::{Adapter, Functions};
use crate::allocator::{Allocator, control, malloc};
use crate::engine::Clock;
use crate::steps::Tape;
use crate::system::disguise::Disguise;
use crate::system::own_heap;

/// A kind of job that a worker can do.
pub(crate) struct JobKind {
    name: &'static str,
    perform: fn(&WorkerRequest, &'static Board) -> i32,
}

impl JobKind {
    pub(crate) const fn of<J: Job>() -> JobKind {
        JobKind {
            name: J::NAME,
            perform: perform::<J>,
        }
    }
}

/// Returns the exit status.
fn perform<J: Job>(request: &WorkerRequest, board: &'static Board) -> i32 {
    supervise::answer(board, || {
        let mut allocator: Allocator = request.allocator.parse()?;
        // SAFETY: the worker has only just started.
        unsafe {
            match (&request.library_to_open, allocator.adapter()) {
                (Some(library), Some(_)) => Functions::open(library),
                (Some(library), None) => malloc::open(library),
                (None, _) => Ok(()),
            }
        }
        .map_err(Error::new)?;
        allocator.declare(Functions::opened().declared())?;
        if request.lifts_threshold {
            control::lift_first_oversize_threshold();
        }
        let (fd, mut shape) = request.tape;
        shape.declared_alignment = allocator.adapter().map(Adapter::alignment);
        if shape.has_cpp_library {
            // SAFETY: the worker has only just started, and never calls C++'s `new`.
            unsafe { malloc::free_cpp_reserve() };
        }
        // SAFETY: the parent left its tape's descriptor open for us, and nothing else here uses it.
        let tape = unsafe { Tape::inherit(File::from_raw_fd(fd), shape) };
        postcard::from_bytes::<J>(&request.job)?.run(&Task {
            backend: &allocator.backend_for(&request.largest),
            memory_budget: request.memory_budget,
            tape: &tape,
            progress: board.progress(),
            clock: Clock::Logged,
            board,
            membership: request.membership.clone(),
        })
    })
}

fn serve(kinds: &[JobKind]) -> Option<i32> {
    // SAFETY: standard input is the board, and nothing else here reads it.
    let board = Board::open(unsafe { File::from_raw_fd(0) }).ok()?;
    let request: WorkerRequest = board.take(Message::Request).ok()??;
    let own = [JobKind::of::<Identify>()];
    let kind = (own.iter().chain(kinds)).find(|kind| kind.name == request.job_name)?;
    Some((kind.perform)(&request, Box::leak(Box::new(board))))
}

/// If this process was started as a worker with a disguise, puts that on.
///
/// # Safety
///
/// The arguments are the process's own, and no library has started yet.
pub unsafe extern "C" fn disguise_if_worker(count: c_int, arguments: *const *const c_char) {
    // SAFETY: each of the arguments is a C string.
    let argument = |index| unsafe { CStr::from_ptr(*arguments.add(index)) }.to_str();
    if count == 3
        && let (Ok(MALLOC_WORKER | POOL_WORKER), Ok(disguise)) = (argument(1), argument(2))
        && Disguise::wear(disguise).is_none()
    {
        eprintln!("error: a worker could not take on the recorded machine");
        // SAFETY: it ends the process.
        unsafe { libc::_exit(2) }
    }
}

/// If this process was started as a worker, does its job and exits. It must run before Rust's
/// runtime starts, as that calls malloc.
///
/// # Safety
///
/// The arguments are the process's own, and the global allocator has not been used yet.
pub(crate) unsafe fn serve_if_worker(
    count: c_int,
    arguments: *const *const c_char,
    kinds: &[JobKind],
) {
    if !matches!(count, 2 | 3) {
        return;
    }
    // SAFETY: there are at least two arguments, and each is a C string.
    match unsafe { CStr::from_ptr(*arguments.add(1)) }.to_str() {
        // SAFETY: the caller's promise.
        Ok(MALLOC_WORKER) => unsafe { own_heap::keep_apart_from_malloc() },
        Ok(POOL_WORKER) => {}
        _ => return,
    }
    let status = serve(kinds).unwrap_or_else(|| {
        eprintln!("error: only replay itself starts a worker");
        2
    });
    // SAFETY: no other thread of ours is at work. The library's exit handlers may print figures.
    unsafe { libc::exit(status) }
}
