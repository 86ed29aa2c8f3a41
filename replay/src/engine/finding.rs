//! What an allocator did wrong.

use std::fmt;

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
        })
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
