//! The worker's side: from its start to its job.

use std::ffi::{CStr, c_char, c_int};
use std::fs::File;
use std::os::fd::{FromRawFd, RawFd};

use serde::{Deserialize, Serialize};

use super::Job;
use super::identify::Identify;
use crate::Error;
use crate::allocator::{Allocator, AllocatorKind, Malloc};
use crate::engine::{Engine, Finding, Progress, Watcher};
use crate::steps::{Shape, Tape};
use crate::system::wire;
use crate::worker::supervise::{self, Board, Message};

/// The first argument of a worker whose own data must stay out of malloc.
pub(super) const MALLOC_WORKER: &str = "--worker-on-malloc";
/// The first argument of any other. There the data of our pools counts as in any program.
pub(super) const POOL_WORKER: &str = "--worker-on-pools";

#[derive(Serialize, Deserialize)]
pub(super) struct Request {
    pub(super) allocator: String,
    pub(super) memory_budget: u64,
    pub(super) tape: (RawFd, Shape),
    pub(super) job_name: String,
    pub(super) job: Vec<u8>,
}

/// What a job has to work with.
pub(crate) struct Task {
    pub(crate) allocator: Allocator,
    pub(crate) memory_budget: u64,
    pub(crate) tape: Tape,
    board: &'static Board,
}

impl Task {
    /// An engine on the worker's allocator. Its table of blocks is resident from the start.
    pub(crate) fn engine(&self) -> Engine<'static> {
        let mut engine = match &self.allocator.kind {
            AllocatorKind::Pools(choice) => Engine::on_pools(choice, self.memory_budget),
            AllocatorKind::Null => Engine::on_null(),
            AllocatorKind::Library { .. } => Engine::on_heap(Box::new(Malloc)),
        };
        engine.expect_slots(self.tape.shape.slots);
        engine
    }

    pub(crate) fn progress(&self) -> &'static Progress {
        self.board.progress()
    }

    /// Performs every step, in the logged order and on this thread.
    pub(crate) fn replay(
        &self,
        engine: &mut Engine<'_>,
        watcher: &mut impl Watcher,
    ) -> Result<Option<Box<Finding>>, Error> {
        let mut watcher = self.progress().watch(watcher);
        let mut player = self.tape.play();
        while let batch @ [_, ..] = player.next_batch()? {
            self.progress().beat();
            if let Err(finding) = engine.perform(batch, &mut watcher) {
                return Ok(Some(finding));
            }
        }
        Ok(watcher.finish(engine).err())
    }
}

/// A kind of job that a worker can do.
pub(crate) struct Skill {
    name: &'static str,
    perform: fn(&Request, &'static Board) -> i32,
}

impl Skill {
    pub(crate) const fn of<J: Job>() -> Skill {
        Skill {
            name: J::NAME,
            perform: perform::<J>,
        }
    }
}

/// Returns the exit status.
fn perform<J: Job>(request: &Request, board: &'static Board) -> i32 {
    supervise::answer(board, || {
        let (fd, shape) = request.tape;
        // SAFETY: the parent left this descriptor open for us, and nothing else here uses it.
        let file = unsafe { File::from_raw_fd(fd) };
        let tape = Tape { file, shape };
        let allocator = request.allocator.parse().map_err(Error::new)?;
        let task = Task {
            allocator,
            memory_budget: request.memory_budget,
            tape,
            board,
        };
        wire::decode::<J>(&request.job)?.run(&task)
    })
}

fn serve(skills: &[Skill]) -> Option<i32> {
    // SAFETY: standard input is the board, and nothing else here reads it.
    let board = Board::open(unsafe { File::from_raw_fd(0) }).ok()?;
    let request: Request = wire::decode(&board.take(Message::Request).ok()??).ok()?;
    let own = [Skill::of::<Identify>()];
    let mut skills = own.iter().chain(skills);
    let skill = skills.find(|skill| skill.name == request.job_name)?;
    Some((skill.perform)(&request, Box::leak(Box::new(board))))
}

/// If this process was started as a worker, does its job and exits. It must run before Rust's
/// runtime starts, as that calls malloc.
///
/// # Safety
///
/// The arguments are the process's own, and the global allocator has not been used yet.
#[cfg(feature = "cli")]
pub(crate) unsafe fn serve_if_worker(
    count: c_int,
    arguments: *const *const c_char,
    skills: &[Skill],
) {
    if count != 2 {
        return;
    }
    // SAFETY: there are two arguments, and each is a C string.
    match unsafe { CStr::from_ptr(*arguments.add(1)) }.to_str() {
        // SAFETY: the caller's promise.
        Ok(MALLOC_WORKER) => unsafe { super::own_heap::keep_apart_from_malloc() },
        Ok(POOL_WORKER) => {}
        _ => return,
    }
    let status = serve(skills).unwrap_or_else(|| {
        eprintln!("error: only replay itself starts a worker");
        2
    });
    // SAFETY: no other thread of ours is at work. The library's exit handlers may print figures.
    unsafe { libc::exit(status) }
}
