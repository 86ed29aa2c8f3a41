//! Workers: fresh processes, each of which does one job on one allocator.
//!
//! A worker is this binary started again, with any malloc library preloaded. It reads its request
//! from shared memory and its steps from a [`Tape`], and leaves its reply where the request was.

mod board;
mod identify;
mod inside;
#[cfg(feature = "cli")]
mod own_heap;
pub(crate) mod supervise;

use std::fs::File;
use std::io;
use std::os::fd::AsRawFd;
use std::os::unix::process::CommandExt;
use std::process::{Command, Stdio};

use serde::Serialize;
use serde::de::DeserializeOwned;

use self::identify::Identify;
#[cfg(feature = "cli")]
pub(crate) use self::inside::serve_if_worker;
use self::inside::{MALLOC_WORKER, POOL_WORKER, Request};
pub(crate) use self::inside::{Skill, Task};
#[cfg(feature = "cli")]
pub use self::own_heap::OwnHeap;
use self::supervise::{Board, Limits, Message, Supervised};
use crate::Error;
use crate::allocator::library::{Known, Preload};
use crate::allocator::{Allocator, AllocatorKind};
use crate::engine::Finding;
use crate::steps::Tape;
use crate::system::child::depend_on;
use crate::system::wire;

/// Work for a worker. Each kind has a line in `cli::jobs`.
pub(crate) trait Job: Serialize + DeserializeOwned {
    const NAME: &str;
    type Reply: Serialize + DeserializeOwned;

    /// Runs in the worker. The memory budget applies once it has exempted its own memory.
    fn run(self, task: &Task) -> Result<Self::Reply, Error>;
}

/// Starts workers on one allocator.
#[derive(Clone)]
pub(crate) struct Worker {
    pub(crate) allocator: Allocator,
    pub(crate) limits: Limits,
    /// The file that a preloaded library was found in.
    pub(crate) library: Option<String>,
    preload: Option<Preload>,
    quiet: bool,
}

impl Worker {
    /// Finds the allocator's library, if it has one, and confirms that it replaces malloc.
    pub(crate) fn new(allocator: &Allocator, limits: Limits) -> Result<Worker, Error> {
        Worker::if_installed(allocator, limits)?
    }

    /// As [`Worker::new`]. The inner error is that of a well-known library that is not installed.
    pub(crate) fn if_installed(
        allocator: &Allocator,
        limits: Limits,
    ) -> Result<Result<Worker, Error>, Error> {
        let plain = || Worker {
            allocator: allocator.clone(),
            limits,
            library: None,
            preload: None,
            quiet: false,
        };
        let library = match &allocator.kind {
            AllocatorKind::Library { library, .. } if library != "system" => library,
            _ => return Ok(Ok(plain())),
        };
        let Some(known) = Known::named(library) else {
            let confirmed = plain().preloading(Preload::of_path(library)?)?;
            return confirmed.map(Ok).ok_or_else(|| {
                Error::new(format!(
                    "{library} does not replace malloc: it must be a shared library for this \
                     machine that exports malloc and free, and `ldd` must find all that it needs"
                ))
            });
        };
        for file in known.files {
            let preload = Preload {
                name: (*file).to_owned(),
                file: None,
            };
            if let Some(worker) = plain().preloading(preload)? {
                return Ok(Ok(worker));
            }
        }
        Ok(Err(known.missing()))
    }

    /// The loader carries on without a library that it cannot load, so we try it.
    fn preloading(self, preload: Preload) -> Result<Option<Worker>, Error> {
        let mut worker = Worker {
            preload: Some(preload),
            quiet: true,
            ..self
        };
        let reply = worker.run(&Tape::from_steps(&[])?, &Identify)?;
        worker.quiet = false;
        // If it crashes or hangs as it loads, it did load, and that will be its finding.
        let Ok(objects) = reply else {
            return Ok(Some(worker));
        };
        let is_library = |object: &String| worker.preload.iter().any(|preload| preload.is(object));
        // Without its own malloc, the figures would be the C library's under another name.
        let [library, ..] = &objects;
        if !is_library(library) {
            return Ok(None);
        }
        let functions = Identify::FUNCTIONS.into_iter().zip(&objects);
        let absent: Vec<&str> = functions
            .filter(|(_, object)| !is_library(object))
            .map(|(name, _)| name)
            .collect();
        if !absent.is_empty() {
            let (allocator, absent) = (&worker.allocator, absent.join(", "));
            tracing::warn!("{allocator} leaves {absent} to the C library");
        }
        worker.library = Some(library.clone()).filter(|name| !name.starts_with("/proc/"));
        Ok(Some(worker))
    }

    /// Discards whatever the allocator prints.
    pub(crate) fn quiet(self) -> Worker {
        Worker {
            quiet: true,
            ..self
        }
    }

    /// Does a job in a new process.
    pub(crate) fn run<J: Job>(&self, tape: &Tape, job: &J) -> Result<Supervised<J::Reply>, Error> {
        let request = wire::encode(&Request {
            allocator: self.allocator.to_string(),
            memory_budget: self.limits.memory,
            tape: (tape.file.as_raw_fd(), tape.shape),
            job_name: J::NAME.to_owned(),
            job: wire::encode(job)?,
        })?;
        let (pid, board) = self
            .start(tape, &request)
            .map_err(Error::io("starting a worker"))?;
        let mut reply = supervise::supervise(pid, &board, self.limits)?;
        if let Err(finding) = &mut reply {
            place(finding, tape)?;
        }
        Ok(reply)
    }

    fn start(&self, tape: &Tape, request: &[u8]) -> io::Result<(u32, Board)> {
        let board = Board::new()?;
        board.post(Message::Request, request)?;
        // This path holds even if the binary has been replaced since we started.
        let mut command = Command::new("/proc/self/exe");
        command
            .arg0("replay")
            .env_remove("LD_PRELOAD")
            .stdin(board.file.try_clone()?);
        match &self.allocator.kind {
            AllocatorKind::Library { settings, .. } => {
                command.arg(MALLOC_WORKER).envs(settings.iter().cloned())
            }
            _ => command.arg(POOL_WORKER),
        };
        if let Some(preload) = &self.preload {
            command.env("LD_PRELOAD", &preload.name);
            preload.file.iter().try_for_each(|file| bequeath(file))?;
        }
        // Standard output is for our results.
        let output = || {
            if self.quiet {
                Stdio::null()
            } else {
                io::stderr().into()
            }
        };
        bequeath(&tape.file)?;
        // A library's constructor runs before any code of the worker's, and may never return.
        let parent = std::process::id();
        let depend = move || {
            depend_on(parent);
            Ok(())
        };
        // SAFETY: `depend_on` only makes system calls.
        unsafe { command.pre_exec(depend) };
        Ok((
            command.stdout(output()).stderr(output()).spawn()?.id(),
            board,
        ))
    }
}

/// Lets workers inherit a descriptor.
fn bequeath(file: &File) -> io::Result<()> {
    // SAFETY: the descriptor is open, and only its close-on-exec flag changes.
    match unsafe { libc::fcntl(file.as_raw_fd(), libc::F_SETFD, 0) } {
        0 => Ok(()),
        _ => Err(io::Error::last_os_error()),
    }
}

/// Gives a finding the time, thread and block of its event.
pub(crate) fn place(finding: &mut Finding, tape: &Tape) -> Result<(), Error> {
    supervise::place(finding, tape.play())
}
