//! Supervision: a replay runs in another process, and its crash, hang or excess of memory becomes
//! a finding at the event that it had reached.

use std::os::unix::process::ExitStatusExt;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::process::ExitStatus;
use std::time::{Duration, Instant};

use serde::Serialize;
use serde::de::DeserializeOwned;

pub(crate) use super::board::{Board, Message};
use crate::Error;
use crate::engine::{Fault, Finding, Progress};
use crate::steps::{Batches, Moment, Op};
use crate::system::child::{Child, depend_on};
use crate::system::units::{Bytes, Seconds};
use crate::system::{machine, wire};

/// How often the supervisor looks.
const TICK: Duration = Duration::from_millis(10);

/// The least time that a process gets to start.
const STARTUP: Duration = Duration::from_secs(3);

/// What a supervised process may use.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Limits {
    /// How long it may make no progress.
    pub(crate) timeout: Duration,
    /// Resident bytes, over what it had when it began to replay.
    pub(crate) memory: u64,
}

/// What a process sent back, or why it could not.
pub(crate) type Supervised<T> = Result<T, Box<Finding>>;

/// Does `work` in a copy of this process. A finding has only its event's number; see [`place`].
pub(crate) fn forked<T: Serialize + DeserializeOwned>(
    limits: Limits,
    work: impl FnOnce(&Progress) -> T,
) -> Result<Supervised<T>, Error> {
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
    if pid == 0 {
        depend_on(parent);
        board.progress().exempt_present_memory();
        let status = answer(&board, || Ok(work(board.progress())));
        // SAFETY: it ends the process without running the parent's exit handlers.
        unsafe { libc::_exit(status) };
    }
    supervise(pid as u32, &board, limits)
}

/// The supervised side: does `work`, posts what came of it, and returns the exit status.
pub(crate) fn answer<T: Serialize>(board: &Board, work: impl FnOnce() -> Result<T, Error>) -> i32 {
    let reply: Result<Supervised<T>, String> = match catch_unwind(AssertUnwindSafe(work)) {
        Ok(result) => result.map(Ok).map_err(|error| error.to_string()),
        Err(panic) => {
            let text = panic.downcast_ref::<String>().map(String::as_str);
            let text = text
                .or(panic.downcast_ref::<&str>().copied())
                .unwrap_or("no message");
            Ok(Err(stopped(
                Fault::Crash,
                board.progress(),
                &format!("panicked: {text}"),
            )))
        }
    };
    let posted =
        wire::encode(&reply).is_ok_and(|message| board.post(Message::Reply, &message).is_ok());
    if posted { 0 } else { 2 }
}

/// Waits for our child `pid` to [`answer`] on `board`. It is gone when this returns.
pub(crate) fn supervise<T: DeserializeOwned>(
    pid: u32,
    board: &Board,
    limits: Limits,
) -> Result<Supervised<T>, Error> {
    let ending = watch(Child::new(pid), board.progress(), limits)?;
    match (
        board
            .take(Message::Reply)
            .map_err(Error::io("reading a worker's reply"))?,
        ending,
    ) {
        (Some(reply), _) => wire::decode::<Result<_, String>>(&reply)?.map_err(Error::new),
        (None, Ok(status)) => Ok(Err(stopped(
            Fault::Crash,
            board.progress(),
            &cause(status)?,
        ))),
        (None, Err(finding)) => Ok(Err(finding)),
    }
}

fn watch(
    mut child: Child,
    progress: &Progress,
    limits: Limits,
) -> Result<Supervised<ExitStatus>, Error> {
    let (mut last_pulse, mut most_resident) = (None, 0);
    let mut still = Duration::ZERO;
    loop {
        let start = Instant::now();
        if let Some(status) = child
            .wait(TICK)
            .map_err(Error::io("waiting for a worker"))?
        {
            return Ok(Ok(status));
        }
        let resident = machine::resident(child.pid()).unwrap_or(0);
        let charged = progress.charged(resident);
        if let Some(charged) = charged.filter(|&charged| charged > limits.memory) {
            let cause = over_budget(charged, limits.memory);
            return Ok(Err(stopped(Fault::MemoryBudget, progress, &cause)));
        }
        // Filling a huge block takes long, and shows only as memory that grows.
        let pulse = progress.pulse();
        if pulse.is_none() || pulse != last_pulse || resident > most_resident {
            (last_pulse, most_resident) = (pulse, resident.max(most_resident));
            still = Duration::ZERO;
        } else {
            // A much longer tick means that we were stopped too, as by Ctrl-Z.
            still += start.elapsed().min(TICK * 4);
        }
        let timeout = if charged.is_some() {
            limits.timeout
        } else {
            limits.timeout.max(STARTUP)
        };
        if still >= timeout {
            let cause = format!("hung: no progress for {}", Seconds(timeout.as_secs_f64()));
            return Ok(Err(stopped(Fault::Hang, progress, &cause)));
        }
    }
}

pub(crate) fn over_budget(resident: u64, budget: u64) -> String {
    format!(
        "passed the memory budget of {}, with {} resident",
        Bytes(budget),
        Bytes(resident)
    )
}

/// Why a process ended without a reply, unless the user ended it.
fn cause(status: ExitStatus) -> Result<String, Error> {
    Ok(match status.signal() {
        Some(libc::SIGINT | libc::SIGTERM | libc::SIGHUP | libc::SIGQUIT) => {
            return Err(Error::new(format!(
                "the worker was interrupted by {status}"
            )));
        }
        Some(libc::SIGKILL) => "was killed, as happens when memory runs out".to_owned(),
        Some(_) => format!("crashed with {status}"),
        None => format!("ended the process with {status}"),
    })
}

fn stopped(fault: Fault, progress: &Progress, cause: &str) -> Box<Finding> {
    let at = Moment {
        event: progress.event(),
        ..Moment::default()
    };
    let when = if at.event == 0 {
        ", before its first call"
    } else {
        ""
    };
    Finding::new(fault, at, &[], format_args!("the allocator {cause}{when}"))
}

/// Gives a finding the time, thread and block of its event.
pub(crate) fn place(finding: &mut Finding, mut batches: impl Batches) -> Result<(), Error> {
    let event = finding.at.event;
    while let batch @ [first, ..] = batches.next()?
        && first.at.event <= event
    {
        // One event may be several steps, as when it is the first of its thread.
        for step in batch.iter().filter(|step| step.at.event == event) {
            finding.at = step.at;
            let block = match &step.op {
                Op::Realloc { old: block, .. } | Op::Truncate { block, .. } => Some(block),
                op => op.born().or(op.died()),
            };
            if finding.blocks.is_empty() {
                finding.blocks.extend(block.map(|block| block.address));
            }
        }
    }
    Ok(())
}
