//! Supervision: a replay runs in another process, and its crash, hang or excess of memory becomes
//! a finding at the event that it had reached.

use std::io;
use std::os::unix::process::ExitStatusExt;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::process::ExitStatus;
use std::time::{Duration, Instant};

use serde::Serialize;
use serde::de::DeserializeOwned;

use super::board::{Board, Message};
use super::last_words::{self, FIRST_PANIC, LastWords};
use crate::Error;
use crate::engine::{Cause, Fault, Finding, Outcome, Progress};
use crate::steps::Moment;
use crate::system::child::{Child, Ending};
use crate::system::interrupt;
use crate::system::resident::Counter;
use crate::units::{Bytes, Seconds};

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
    /// In a search: when the process is [`Error::Stopped`], unless Ctrl-C comes first.
    pub(crate) deadline: Option<Instant>,
}

/// An error in the worker, in its own words.
#[derive(Debug, thiserror::Error)]
#[error("{0}")]
pub(super) struct WorkerError(pub(super) String);

const OUT_OF_MEMORY: &str = "replay itself ran out of memory, which is no fault of the allocator's; \
    raise any limit such as `ulimit -v`, or use a smaller trace";

/// The supervised side: does `work`, posts what came of it, and returns the exit status.
pub(super) fn answer<Seen: Serialize + Default>(
    board: &'static Board,
    work: impl FnOnce() -> Result<Outcome<Seen>, Error>,
) -> i32 {
    last_words::leave_on(board);
    let reply = match catch_unwind(AssertUnwindSafe(work)) {
        Ok(result) => result.map_err(|error| error.to_string()),
        Err(panic) => {
            let text = panic.downcast_ref::<String>().map(String::as_str);
            let text = text.or(panic.downcast_ref::<&str>().copied());
            let place = FIRST_PANIC.get().map(|(_, place)| place.clone());
            let mut words = format!("panicked: {}", text.unwrap_or("no message"));
            words.extend(place.iter().map(|it| format!(" ({it})")));
            let finding = stopped(Fault::Crash, board.progress(), &words);
            Ok(finding.with_cause(Cause::Panic(place)).into())
        }
    };
    board.post(Message::Reply, &reply).map_or(2, |()| 0)
}

/// The outcome of a process that is gone, from how it ended or why we ended it.
pub(super) fn conclude<Seen: DeserializeOwned + Default>(
    board: &Board,
    ending: Result<Ending, Box<Finding>>,
) -> Result<Outcome<Seen>, Error> {
    let reply: Option<Result<Outcome<Seen>, String>> = board.take(Message::Reply)?;
    // If a faulty allocator has spoiled them, its crash is still a finding.
    let words = board.take::<LastWords>(Message::LastWords);
    let words = words.unwrap_or_default().unwrap_or_default();
    Ok(match (reply.transpose().map_err(WorkerError)?, ending) {
        (Some(outcome), _) if outcome.finding.is_some() => outcome,
        (Some(outcome), Ok(status)) if status.is_none_or(|it| it.success()) => outcome,
        _ if words.is_out_of_memory => return Err(Error::new(OUT_OF_MEMORY)),
        (reply, ending) => {
            let mut finding = match ending {
                Ok(status) => crashed(status, words, board.progress())?,
                Err(finding) => finding,
            };
            // The allocator's exit handlers run after the reply.
            if reply.is_some() {
                finding.message += ", as the process was exiting";
            }
            finding.into()
        }
    })
}

/// Calls `wait`, which takes at most the time that it is given, until that has a result. Returns
/// the result, or else why the child must be ended.
pub(super) fn watch<T>(
    child: &mut Child,
    progress: &Progress,
    limits: Limits,
    mut wait: impl FnMut(&mut Child, Duration) -> io::Result<Option<T>>,
) -> Result<Result<T, Box<Finding>>, Error> {
    let (mut last_pulse, mut most_resident) = (None, 0);
    let counter = Counter::of(child.pid());
    let (mut still, mut had_time) = (Duration::ZERO, None);
    loop {
        let start = Instant::now();
        if (limits.deadline).is_some_and(|it| it < start || interrupt::is_requested()) {
            return Err(Error::Stopped);
        }
        if let Some(status) = wait(child, TICK).map_err(Error::io("waiting for a worker"))? {
            return Ok(Ok(status));
        }
        let resident = counter.as_ref().map_or(0, Counter::bytes);
        let charged = progress.charged(resident);
        if let Some(charged) = charged.filter(|&charged| charged > limits.memory) {
            let cause = over_budget(charged, limits.memory);
            return Ok(Err(stopped(Fault::MemoryBudget, progress, &cause)));
        }
        // Filling a huge block takes long, and shows only as memory that grows.
        let pulse = progress.pulse();
        if pulse.is_none() || pulse != last_pulse || resident > most_resident {
            (last_pulse, most_resident) = (pulse, resident.max(most_resident));
            (still, had_time) = (Duration::ZERO, None);
        } else {
            // A much longer tick means that we were stopped too, as by Ctrl-Z.
            let tick = start.elapsed().min(TICK * 4);
            // To wait for a processor on a busy machine is no hang.
            let has_time = child.time_if_runnable();
            let ran = has_time.map(|it| it.saturating_sub(had_time.unwrap_or(it)));
            (still, had_time) = (still + ran.map_or(tick, |it| it.min(tick)), has_time);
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

fn crashed(ending: Ending, words: LastWords, progress: &Progress) -> Result<Box<Finding>, Error> {
    let (text, cause) = match &words.panic {
        Some((text, place)) => (
            format!("panicked and aborted: {text} ({place})"),
            Cause::Panic(Some(place.clone())),
        ),
        None if words.is_block_unusable => (
            format!(
                "returned a block that cannot all be used: touching it {}",
                cause(ending)?
            ),
            Cause::UnusableBlock,
        ),
        None => (
            cause(ending)?,
            Cause::Ended(ending.map(ExitStatus::into_raw)),
        ),
    };
    let mut finding = stopped(Fault::Crash, progress, &text).with_cause(cause);
    finding.backtrace = words.backtrace();
    Ok(finding)
}

/// Why a process ended without a reply, unless the user ended it.
fn cause(ending: Ending) -> Result<String, Error> {
    let Some(status) = ending else {
        return Ok("ended the process (how is not known, as SIGCHLD is ignored)".to_owned());
    };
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

pub(super) fn stopped(fault: Fault, progress: &Progress, cause: &str) -> Box<Finding> {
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
