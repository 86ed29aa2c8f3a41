//! Runs a command with the preload library, and collects what its processes record.

mod descriptors;
mod filters;
mod library;
mod program;
mod signals;
mod variables;

use std::ffi::OsString;
use std::io;
use std::os::unix::process::ExitStatusExt;
use std::path::{Path, PathBuf};
use std::process::{Child, Command, ExitStatus};
use std::sync::OnceLock;
use std::sync::atomic::Ordering;
use std::thread;
use std::time::{Duration, Instant};

use heapreplay_format::{Event, LogFile};
use rustix::process::Pid;

use crate::Error;
use crate::collector::{Annotator, Collector, Host, Measuring, Output, Watcher, sampler};
use crate::linked::Planner;
use crate::shared_memory::CommandMemory;
use crate::wire::segment::Segment;
use signals::Signals;

/// How long processes that outlive the command are still recorded, unless we wait for them.
const GRACE: Duration = Duration::from_secs(1);

/// Records a command and every process that it starts, without rebuilding them.
///
/// It makes this process a stand-in for the command, which gets its descriptors and signals, so
/// call it once, before starting other threads. Warnings go to `tracing`.
#[derive(Default)]
pub struct CommandRecorder<'a> {
    /// The log.
    pub path: PathBuf,
    /// Rotates the log through pieces of about this many bytes, and keeps the last two.
    pub max_size: Option<u64>,
    /// Ends the log after this long. The command runs on, and is still waited for.
    pub time_limit: Option<Duration>,
    /// Goes on until every process has ended, not for just a second after the command has.
    pub waits_for_all: bool,
    /// Records the call stack of each allocation.
    pub stacks: bool,
    /// Is shown each record as it is written, and `None` several times a second, even while the
    /// program is idle. A slow watcher slows the program, and a very slow one ends the recording.
    pub watcher: Option<Watcher<'a>>,
    /// Adds events to the log.
    pub annotator: Option<Box<dyn Annotator>>,
    /// Starts the command in our place.
    pub companion: Option<&'a mut dyn Companion>,
}

/// Work that goes on beside a recorded command, such as a load on a server.
pub trait Companion {
    /// Starts the command, and the work. It sets none of the command's variables, and the recorder reaps it.
    fn start(&mut self, command: &mut Command) -> io::Result<Child>;

    /// Waits for the work to end. If it failed, this says how, and the log is marked incomplete.
    fn finish(&mut self) -> Option<String>;
}

/// How a recorded command went.
#[derive(Debug)]
#[non_exhaustive]
pub struct Outcome {
    /// How the command ended.
    pub status: ExitStatus,
    /// The log. Its name has our pid added if another recording held the one asked for.
    pub path: PathBuf,
    /// The log's size.
    pub bytes: u64,
    /// The allocations, frees and resizes recorded.
    pub calls: u64,
    /// The process images recorded.
    pub processes: u32,
    /// False if recording stopped early, as on a full disk.
    pub complete: bool,
}

impl CommandRecorder<'_> {
    /// Runs `program` to its end, with our standard streams, folder and environment.
    pub fn run(mut self, program: &Path, arguments: &[OsString]) -> Result<Outcome, Error> {
        let unrecordable = |reason| Error::Unrecordable {
            program: program.into(),
            reason,
        };
        if library::LIBRARY.is_empty() {
            return Err(unrecordable(
                "the preload library needs Linux on x86-64 or aarch64 with glibc",
            ));
        }
        let mut command = program::command(program.as_ref(), arguments)?;
        let inherited = descriptors::inherited();
        let signals = Signals::hold(&inherited).map_err(Error::system("start a process"))?;
        let library = library::install().map_err(Error::system("store the preload library"))?;
        let shared = CommandMemory::new(library::LIBRARY)?;
        let segment = shared.rings.segment();
        // SAFETY: the memory is new, and is never dropped.
        unsafe { shared.rings.become_collector(self.stacks) }?;
        let host = Host::inspect();
        if host.filters() > 0 && filters::allow_probes() {
            (segment.header.filters).store(host.filters(), Ordering::Relaxed);
        }
        let log = crate::opened_log(&self.path, LogFile::reserve(&self.path, self.max_size))?;
        let path = log.path().to_owned();

        variables::set_in(&mut command, &library, &shared.address);
        signals.restore_in(&mut command);
        descriptors::restore_in(&mut command);
        let child = match &mut self.companion {
            Some(companion) => companion.start(&mut command),
            None => command.spawn(),
        };
        let pid = Pid::from_child(&child.map_err(Error::run(program))?);
        descriptors::release(&inherited);
        let sampler = sampler::start(shared.rings);
        let output = Output::new(log, self.watcher.take().map(|it| it as _));
        let mut collector = Collector::new(segment, output, Some(Measuring { host, sampler }));
        collector.output.annotator = self.annotator.take();
        collector.family.planner = Planner::start(shared.answers);
        let status = collect(&self, &mut collector, &signals, pid);

        let failure = self.companion.and_then(|it| it.finish());
        if collector.family.processes == 0 && !segment.is_closed() {
            return Err(unrecordable(
                "it never loaded the preload library, and may not have started at all; look for a message from the loader above. It must be dynamically linked with glibc 2.28 or later, and all its libraries must be found",
            ));
        }
        if !collector.family.may_run_on {
            if let Some(reason) = failure.as_deref().map(Into::into) {
                collector.output.write(0, 0, Event::Incomplete { reason });
            }
            collector.finish();
        }
        Ok(Outcome {
            status,
            path,
            bytes: collector.output.log_bytes,
            calls: collector.output.calls,
            processes: collector.family.processes,
            complete: collector.output.error().is_none() && failure.is_none(),
        })
    }
}

/// Closes the recording if the collector panics. The panic waits for the command to end, and the
/// command would otherwise wait for ever for room in its rings.
struct CloseOnPanic<'a>(&'a Segment);

impl Drop for CloseOnPanic<'_> {
    fn drop(&mut self) {
        if thread::panicking() {
            self.0.close();
        }
    }
}

/// Collects until the command has ended, and then for a while for any processes that outlive it. At
/// the time limit it ends the log, and only waits.
fn collect(
    settings: &CommandRecorder,
    collector: &mut Collector,
    signals: &Signals,
    pid: Pid,
) -> ExitStatus {
    let (segment, wait) = (collector.segment, settings.waits_for_all);
    collector.family.root = Some(pid.as_raw_pid() as u32);
    let began = Instant::now();
    // Returns whether the recording goes on. It does at least until the command has joined it.
    let step = |collector: &mut Collector<'_>| {
        let is_due = |limit: &Duration| began.elapsed() >= *limit && collector.family.processes > 0;
        match settings.time_limit.filter(is_due) {
            Some(limit) => collector.finish_early(format!(
                "the recording ended at its time limit of {} s, and the program ran on",
                limit.as_secs_f64()
            )),
            None => collector.step(),
        }
        !collector.family.may_run_on
    };
    let ending = OnceLock::new();
    thread::scope(|scope| {
        scope.spawn(|| {
            ending.get_or_init(|| supervise(signals, pid));
            segment.wake_collector();
        });
        let _guard = CloseOnPanic(segment);
        while ending.get().is_none() && step(collector) {}
    });
    let ending = *ending.wait();
    let is_interrupted = |timeout| {
        let signal = signals.next(timeout);
        signal.is_some_and(|signal| signals::STOPPING.contains(&signal.number))
    };
    if !collector.family.may_run_on {
        collector.family.root_ending = Some(ending);
        collector.catch_up();
        let ended = Instant::now();
        while collector.family.is_active()
            && !segment.is_closed()
            && (wait || ended.elapsed() < GRACE)
            && !is_interrupted(Duration::ZERO)
            && step(collector)
        {}
    }
    if collector.family.may_run_on {
        let has_threads = || segment.slots.iter().any(|slot| !slot.owner.is_cut());
        while wait && has_threads() && !is_interrupted(Duration::from_millis(100)) {}
    } else {
        collector.catch_up();
    }
    ending.0
}

/// Passes signals on to the command until it ends. Returns its status and peak memory.
fn supervise(signals: &Signals, pid: Pid) -> (ExitStatus, u64) {
    loop {
        let mut status = 0;
        // SAFETY: zeros are a valid `rusage`.
        let mut usage: libc::rusage = unsafe { std::mem::zeroed() };
        // SAFETY: both places can be written.
        if unsafe { libc::wait4(pid.as_raw_pid(), &mut status, libc::WNOHANG, &mut usage) } != 0 {
            return (ExitStatus::from_raw(status), usage.ru_maxrss as u64 * 1024);
        }
        // SIGCHLD normally ends this wait. The timeout is for a caller with other threads, which
        // may take it.
        let signal = signals.next(Duration::from_millis(250));
        if let Some(signal) = signal.filter(|signal| signal.number != libc::SIGCHLD) {
            signals.pass_on(signal, pid);
        }
    }
}
