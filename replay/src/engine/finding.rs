//! What an allocator did wrong.

use std::fmt;

use heapreplay_format::Address;
use serde::{Deserialize, Serialize};

use crate::steps::Moment;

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
}

impl fmt::Display for Finding {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}: {}", self.at, self.message)
    }
}
