//! Translation: the records of each process become [`Step`]s over dense numbers.
//!
//! Every table keyed by a logged address lives here, so none is in an allocator's timings. Memory
//! follows the live set. What becomes of an event never depends on the allocator.

mod ahead;
mod blocks;
mod calls;
mod carving;
mod directives;
mod footprints;
mod holdings;
pub(super) mod lenient;
mod misses;
mod objects;
mod pass;
mod points;
mod process;
mod recording;
mod refusal;
mod roster;
mod shares;
mod shortcut;
mod starts;
mod stream;
mod summary;
mod table;
#[cfg(test)]
mod tests;
mod totals;
mod touches;
mod translator;

use heapreplay_format::Event;

pub(crate) use self::misses::Miss;
pub(crate) use self::process::{Process, ProcessChoice, ProcessEnd, Source, TreePeak};
pub(crate) use self::recording::{Environment, HeapKind, Linkage, RecordedAllocator, Recording};
pub(crate) use self::refusal::TraceError;
pub(crate) use self::stream::{Sink, Steps};
pub(crate) use self::summary::{CallCounts, EventCounts, Leftovers, MAX_LISTED_POOLS, Summary};
use super::{ArenaId, ArenaKind, Batches, Block, Control, Moment, Op, PointId, PoolId, Slot, Step};
use crate::Error;

/// Whether a record has an event number. Remarks about the trace do not.
pub(crate) fn is_counted(event: &Event) -> bool {
    !matches!(
        event,
        Event::Note { .. }
            | Event::Incomplete { .. }
            | Event::Foreign { .. }
            | Event::PlaceName { .. }
            | Event::PoolSettings { .. }
            | Event::PoolUnpredictable { .. }
    )
}

impl Summary {
    /// A replay of nothing must not look like a success.
    pub(crate) fn refuse_empty(self, source: &Source) -> Result<Summary, Error> {
        if self.has_blocks {
            return Ok(self);
        }
        let incomplete = self.incomplete.iter();
        let incomplete = incomplete.map(|reason| format!(" It is incomplete: {reason}."));
        let notes = self.notes.iter().map(|note| format!(" {note}"));
        let (file, remarks) = (
            source.trace.name(),
            String::from_iter(incomplete.chain(notes)),
        );
        let what = match self.leaves_processes_out() {
            true => format!(
                "process {} makes no allocations; `replay stats` lists the others",
                self.choice()
            ),
            false => "it holds no allocations".to_owned(),
        };
        Err(TraceError::Empty(format!("{file}: nothing to replay: {what}.{remarks}")).into())
    }
}
