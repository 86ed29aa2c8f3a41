//! What an allocator did wrong.

use std::fmt;
use std::ptr::NonNull;

use heapreplay_format::Address;
use serde::{Deserialize, Serialize};

use crate::Error;
use crate::steps::{Batches, Moment, Op, Tape};

/// The ways in which a replay fails where the recording did not. The names are JSON values.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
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
}

impl Fault {
    /// As JSON has it.
    pub(crate) fn name(self) -> String {
        let name = toml::Value::try_from(self).ok();
        name.and_then(|it| it.as_str().map(str::to_owned))
            .unwrap_or_default()
    }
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
    pub(crate) at: Moment,
    pub(crate) message: String,
    /// The logged addresses of the blocks involved.
    #[serde(with = "crate::system::wire::addresses")]
    pub(crate) blocks: Vec<Address>,
    /// Where the first of those blocks were in the replay.
    pub(crate) pointers: Vec<usize>,
    /// After a crash in verification, innermost first.
    pub(crate) backtrace: Vec<CodeAddress>,
}

impl Finding {
    #[cold]
    pub(crate) fn new(
        fault: Fault,
        at: Moment,
        blocks: &[Address],
        message: fmt::Arguments<'_>,
    ) -> Box<Finding> {
        Box::new(Finding {
            fault,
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

    /// Whether the two look like one fault. The words tell one signal, panic or breach from
    /// another, while the numbers among them may change.
    pub(crate) fn is_like(&self, other: &Finding) -> bool {
        let words = |finding: &Finding| {
            let words = finding
                .message
                .split(|c: char| !c.is_alphanumeric() && c != '_');
            let is_plain = |word: &&str| !word.contains(char::is_numeric) && *word != "SIZE_MAX";
            words.filter(is_plain).collect::<String>()
        };
        let has_kinds = matches!(self.fault, Fault::Crash | Fault::BrokenContract);
        self.fault == other.fault && (!has_kinds || words(self) == words(other))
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
                    Op::Realloc { old: block, .. }
                    | Op::Truncate { block, .. }
                    | Op::Touch { block, .. } => Some(block),
                    op => op.born().or(op.died()),
                };
                if self.blocks.is_empty() {
                    self.blocks.extend(block.map(|block| block.address));
                }
            }
        }
        Ok(())
    }
}

impl fmt::Display for Finding {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}: {}", self.at, self.message)
    }
}
