//! What an allocator did wrong.

use std::fmt;
use std::ptr::NonNull;

use heapreplay_format::Address;
use serde::{Deserialize, Serialize};

use crate::Error;
use crate::steps::{Batches, Function, Moment, Op, Tape};

/// The ways in which a replay fails where the recording did not. The names are JSON values.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, strum::Display)]
#[serde(rename_all = "snake_case")]
#[strum(serialize_all = "snake_case")]
pub(crate) enum Fault {
    /// An allocation, or the creation of an arena or a pool, failed.
    FailedCall,
    RefusedLimit,
    Misplaced,
    Crash,
    Hang,
    MemoryBudget,
    Overlap,
    Misaligned,
    NotZeroed,
    /// A resize did not keep the block's contents.
    LostContents,
    /// A live block was written over.
    Overwritten,
    BrokenInvariant,
    /// An answer that C17, POSIX or `GlobalAlloc` forbids.
    BrokenContract,
    /// The memory does not level off as a cycle is repeated.
    Leak,
    /// A fixed heap that is empty again refuses a block that it granted when it was unused.
    LostSpace,
    /// Only in a search: a trial gave no figures, which need not be the allocator's fault.
    Unmeasured,
}

/// What tells one crash, or one broken contract, from another.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) enum Cause {
    /// The process ended with this status from `wait`, if that is known.
    Ended(Option<i32>),
    /// At this place in the source, if that is known.
    Panic(Option<String>),
    /// Touching a block that the allocator returned ended the process.
    UnusableBlock,
    Breach(Function, Breach),
}

/// An answer that a function may not give.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, thiserror::Error)]
pub(crate) enum Breach {
    #[error("failed, and yet stored a pointer")]
    StrayResult,
    #[error("must return EINVAL, as the alignment is not valid")]
    BadAlignmentAccepted,
    #[error("returned a block, though none can be that large")]
    ImpossibleBlock,
    #[error("returned 0, and no block")]
    NoBlock,
    #[error("must return 0 or ENOMEM")]
    WrongStatus,
}

/// A return address in a backtrace.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct CodeAddress {
    pub(crate) file: String,
    /// From where the file was loaded.
    pub(crate) offset: u64,
}

/// A fault at one event.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct Finding {
    pub(crate) fault: Fault,
    pub(crate) cause: Option<Cause>,
    pub(crate) at: Moment,
    pub(crate) message: String,
    /// The logged addresses of the blocks involved.
    pub(crate) blocks: Vec<Address>,
    /// Where the first of those blocks were in the replay.
    pub(crate) pointers: Vec<usize>,
    /// After a crash in verification, innermost first.
    pub(crate) backtrace: Vec<CodeAddress>,
}

/// A finding as JSON has it.
#[derive(Serialize)]
pub(crate) struct Reported {
    kind: Fault,
    event: u64,
    seconds: f64,
    message: String,
    blocks: Vec<String>,
}

impl Finding {
    pub(crate) fn reported(&self) -> Reported {
        Reported {
            kind: self.fault,
            event: self.at.event,
            seconds: self.at.micros as f64 / 1e6,
            message: self.message.clone(),
            blocks: self.blocks.iter().map(ToString::to_string).collect(),
        }
    }

    #[cold]
    pub(crate) fn new(
        fault: Fault,
        at: Moment,
        blocks: &[Address],
        message: fmt::Arguments<'_>,
    ) -> Box<Finding> {
        Box::new(Finding {
            fault,
            cause: None,
            at,
            message: message.to_string(),
            blocks: blocks.to_vec(),
            pointers: Vec::new(),
            backtrace: Vec::new(),
        })
    }

    pub(crate) fn with_pointers(mut self: Box<Finding>, pointers: &[NonNull<u8>]) -> Box<Finding> {
        self.pointers = pointers.iter().map(|it| it.addr().get()).collect();
        self
    }

    pub(crate) fn with_cause(mut self: Box<Finding>, cause: Cause) -> Box<Finding> {
        self.cause = Some(cause);
        self
    }

    /// Whether the two are one fault, wherever each showed.
    pub(crate) fn is_like(&self, other: &Finding) -> bool {
        (self.fault, &self.cause) == (other.fault, &other.cause)
    }

    /// Fills in the time, the thread and the block of its event, which a crash does not tell.
    pub(crate) fn locate(&mut self, tape: &Tape) -> Result<(), Error> {
        let (event, mut player) = (self.at.event, tape.play());
        while let batch @ [first, ..] = player.next_batch()?
            && first.at.event <= event
        {
            // One event may be several steps, as when it is the first of its thread.
            for step in batch.iter().filter(|step| step.at.event == event) {
                self.at = step.at;
                let block = match &step.op {
                    Op::Realloc { old: block, .. } | Op::Touch { block, .. } => Some(block),
                    op => op.block(),
                };
                if self.blocks.is_empty() {
                    self.blocks.extend(block.map(|block| block.address));
                }
            }
        }
        Ok(())
    }
}

impl fmt::Display for Reported {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "event {}: {}", self.event, self.message)
    }
}

impl fmt::Display for Finding {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}: {}", self.at, self.message)
    }
}
