//! Workers: fresh processes, each of which does one job on one allocator.
//!
//! A worker is this binary started again, with any malloc library preloaded. It reads its request
//! from shared memory and its steps from a [`Tape`], and leaves its reply where the request was.

mod board;
mod conductor;
mod forked;
mod heaps;
mod identify;
#[cfg(feature = "cli")]
mod inside;
mod job;
mod last_words;
mod supervise;
mod turns;
mod unlocked;

use std::fs::File;
use std::io;
use std::os::fd::{AsRawFd, BorrowedFd};
use std::os::unix::process::CommandExt;
use std::process::{Command, Stdio};
use std::sync::Arc;

use rustix::io::{FdFlags, fcntl_setfd};

use self::board::{Board, Message};
pub(crate) use self::conductor::Conductor;
pub(crate) use self::forked::run_forked;
pub(crate) use self::heaps::Heaps;
#[cfg(feature = "cli")]
pub use self::inside::disguise_if_worker;
#[cfg(feature = "cli")]
pub(crate) use self::inside::{JobKind, serve_if_worker};
pub(crate) use self::job::{Job, Task};
use self::job::{MALLOC_WORKER, POOL_WORKER, WorkerRequest};
pub(crate) use self::last_words::touching_a_block;
pub(crate) use self::supervise::{Limits, over_budget};
use self::turns::{Membership, Order, Turn};
use crate::Error;
use crate::allocator::library::{self, Library, Loading};
use crate::allocator::{Allocator, Setup, sanitizer};
use crate::engine::{Apart, Outcome, Stop};
use crate::steps::tree::{Milestone, TurnEnd};
use crate::steps::{Moment, Shape, Tape};
use crate::system::child::depend_on;
use crate::system::disguise::Disguise;
use crate::system::machine::Machine;

/// Starts workers on one allocator.
#[derive(Clone)]
pub(crate) struct Worker {
    pub(crate) allocator: Allocator,
    pub(crate) setup: Setup,
    pub(crate) limits: Limits,
    /// The blocks that do not go to the allocator. Its stacks are those of one trace.
    pub(crate) apart: Arc<Apart>,
    /// The file that a preloaded library was found in.
    pub(crate) library: Option<String>,
    /// With the default, it serves every heap on a tape just as it is.
    pub(crate) heaps: Arc<Heaps>,
    to_load: Option<Library>,
    quiet: bool,
    /// These two do for a stand-in what the recorded version of its library did by itself.
    lifts_threshold: bool,
    refuses_huge_pages: bool,
}

impl Worker {
    /// Finds the allocator's library, if it has one, and confirms that it replaces malloc.
    pub(crate) fn new(allocator: &Allocator, limits: Limits) -> Result<Worker, Error> {
        Worker::if_installed(allocator, limits)?.inspect(|worker| worker.setup.warn())
    }

    /// As [`Worker::new`], but it leaves warnings to [`Worker::with_heaps`].
    /// The inner error is that of a well-known library that is not installed.
    pub(crate) fn if_installed(
        allocator: &Allocator,
        limits: Limits,
    ) -> Result<Result<Worker, Error>, Error> {
        identify::find(allocator, limits)
    }

    /// A worker that preloads nothing.
    pub(crate) fn plain(allocator: &Allocator, limits: Limits) -> Worker {
        Worker {
            allocator: allocator.clone(),
            setup: Setup::new(allocator, None, None),
            limits,
            apart: Arc::default(),
            library: None,
            heaps: Arc::default(),
            to_load: None,
            quiet: false,
            lifts_threshold: false,
            refuses_huge_pages: false,
        }
    }

    /// A worker with the same limits, on the C library's malloc.
    pub(crate) fn without_library(&self) -> Worker {
        Worker::plain(&Allocator::system(), self.limits)
    }

    /// A worker on the same library or pool class, which `allocator` gives other settings.
    pub(crate) fn with_settings(&self, allocator: Allocator) -> Worker {
        let mut worker = Worker {
            setup: Setup::new(&allocator, self.setup.identity(), self.library.as_deref()),
            allocator,
            ..self.clone()
        };
        worker.stand_in();
        worker
    }

    /// The same worker, with pools of their own for some blocks.
    pub(crate) fn setting_apart(&self, apart: &Apart) -> Worker {
        Worker {
            apart: Arc::new(apart.clone()),
            ..self.clone()
        }
    }

    /// Whether its library was built with a sanitizer.
    pub(crate) fn is_sanitized(&self) -> bool {
        (self.to_load.iter()).any(|it| matches!(it.loading, Loading::Opened(Some(_))))
    }

    /// Discards whatever the allocator prints.
    pub(crate) fn quiet(self) -> Worker {
        Worker {
            quiet: true,
            ..self
        }
    }

    /// Does a job in a new process for each process on the tape.
    pub(crate) fn run<J: Job>(&self, tape: &Tape, job: &J) -> Result<Outcome<J::Seen>, Error> {
        self.conduct(tape, job, |_, _| Ok(()))
    }

    /// As [`Worker::run`], and calls `before` ahead of each of the tree's milestones.
    pub(crate) fn conduct<J: Job>(
        &self,
        tape: &Tape,
        job: &J,
        before: impl FnMut(&mut Conductor<'_, J>, Milestone) -> Result<(), Stop>,
    ) -> Result<Outcome<J::Seen>, Error> {
        let _phase = tracing::info_span!("worker", job = J::NAME, on = %self.allocator).entered();
        let launch = |member: usize, shape, membership, board: &Arc<Board>| {
            let own = self.serving(tape.tree.heaps.get(member));
            let worker = own.as_ref().unwrap_or(self);
            worker.post_request(board, tape, shape, job, membership)?;
            let command = worker.command::<J>(tape, shape.machine, board);
            (command.and_then(|it| worker.start(it))).map_err(Error::io("starting a worker"))
        };
        conductor::conduct(job, tape, &self.apart, self.limits, &launch, before)
    }

    fn post_request<J: Job>(
        &self,
        board: &Board,
        tape: &Tape,
        shape: Shape,
        job: &J,
        membership: Membership,
    ) -> Result<(), Error> {
        let opened = (self.to_load.as_ref()).filter(|it| matches!(it.loading, Loading::Opened(_)));
        let request = WorkerRequest {
            library_to_open: opened.map(|library| library.name.clone()),
            allocator: self.allocator.name_in_worker().to_owned(),
            lifts_threshold: self.lifts_threshold,
            memory_budget: self.limits.memory,
            tape: (tape.file().as_raw_fd(), shape),
            largest: tape.largest_member(),
            membership,
            job_name: J::NAME.to_owned(),
            job: postcard::to_stdvec(job)?,
        };
        board.post(Message::Request, &request)
    }

    /// Makes this process the worker, with no supervisor, so that a debugger or a core file sees the
    /// job. It returns only if that fails.
    pub(crate) fn replace_this_process<J: Job>(&self, tape: &Tape, job: &J) -> Result<(), Error> {
        let end = TurnEnd::Before(Moment {
            micros: tape.shape.lifetime[1],
            ..Moment::default()
        });
        let membership = Membership {
            supervisor: 0,
            signal: 0,
            apart: self.apart.of(0),
            first_order: Order::End(Turn { end, alone: None }),
        };
        let board = Board::new().map_err(Error::io("making shared memory"))?;
        self.post_request(&board, tape, tape.shape, job, membership)?;
        if tape.shape.machine.disguise().is_some() {
            tracing::warn!(
                "SIGSYS shows the allocator the recorded machine; tell gdb `handle SIGSYS nostop noprint`"
            );
        }
        let command = self.command::<J>(tape, tape.shape.machine, &board);
        (command.and_then(|mut it| Err(it.exec()))).map_err(Error::io("starting a worker"))
    }

    fn command<J: Job>(
        &self,
        tape: &Tape,
        mut machine: Machine,
        board: &Board,
    ) -> io::Result<Command> {
        // This path holds even if the binary has been replaced since we started.
        let mut command = Command::new("/proc/self/exe");
        command
            .arg0("replay")
            .env_remove("LD_PRELOAD")
            .stdin(board.file.try_clone()?);
        command.arg(if self.allocator.needs_worker() || tape.tree.has_forks() {
            MALLOC_WORKER
        } else {
            POOL_WORKER
        });
        if !J::HAS_HUGE_PAGES {
            (machine.huge_pages, machine.refuses_huge_pages) = (None, true);
        }
        machine.refuses_huge_pages |= self.refuses_huge_pages;
        // A sanitizer takes over the calls that put a disguise on, before it is ready for them.
        let disguise = machine.disguise().filter(|_| !self.is_sanitized());
        command.args(disguise.map(Disguise::to_argument));
        if machine.has_no_huge_pages() {
            let refuse = || {
                // It fails only where there are none.
                let _ = rustix::thread::disable_transparent_huge_pages(true);
                Ok(())
            };
            // SAFETY: the closure only makes a system call.
            unsafe { command.pre_exec(refuse) };
        }
        self.setup.configure(&mut command);
        let mut libraries = Vec::new();
        if let Some(library) = &self.to_load {
            (library.file.iter()).for_each(|file| pass_on(file, &mut command));
            match &library.loading {
                Loading::Preloaded => libraries.push(library.name.as_str()),
                Loading::Opened(runtime) => {
                    libraries.extend(runtime.as_deref());
                    sanitizer::configure(&mut command);
                }
            }
        }
        // The idle worker that gives the starting memory then loads libstdc++ too, so an allocator
        // that needs it is not charged for it.
        if tape.shape.has_cpp_library && self.allocator.needs_worker() {
            libraries.push(library::CPP_LIBRARY);
        }
        if library::has_global_preloads() {
            libraries.push(library::C_LIBRARY);
        }
        if !libraries.is_empty() {
            command.env("LD_PRELOAD", libraries.join(":"));
        }
        pass_on(tape.file(), &mut command);
        Ok(command)
    }

    fn start(&self, mut command: Command) -> io::Result<u32> {
        // Standard output is for our results.
        let output = || {
            if self.quiet {
                Stdio::null()
            } else {
                io::stderr().into()
            }
        };
        // A library's constructor runs before any code of the worker's, and may never return.
        let parent = std::process::id();
        let depend = move || {
            depend_on(parent);
            Ok(())
        };
        // SAFETY: `depend_on` only makes system calls.
        unsafe { command.pre_exec(depend) };
        Ok(command.stdout(output()).stderr(output()).spawn()?.id())
    }
}

/// Lets this command inherit a file, and no other. The file must stay open until it has started.
fn pass_on(file: &File, command: &mut Command) {
    let descriptor = file.as_raw_fd();
    let keep_open = move || {
        // SAFETY: the child has its own copy of the descriptor, which it never closes.
        let file = unsafe { BorrowedFd::borrow_raw(descriptor) };
        Ok(fcntl_setfd(file, FdFlags::empty())?)
    };
    // SAFETY: the closure only makes a system call.
    unsafe { command.pre_exec(keep_open) };
}
