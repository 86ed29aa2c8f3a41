//! The live bytes over time, in all and in each pool. No allocator changes them.

use super::axis::{Axis, ColumnFinder, Series};
use super::pieces::{Location, Pieces};
use super::pools::PoolCurves;
use crate::Error;
use crate::steps::{Batches, Moment, Tape};

/// Each list has a value for each column of the axis.
pub(super) struct LiveCurve {
    /// The most live bytes, less the parts of large blocks that the program never touched.
    pub(super) bytes: Vec<u64>,
    /// The event after which there were that many. The heap maps show the heap at these events.
    pub(super) fullest_events: Vec<u64>,
    /// The live bytes of each pool that was asked for.
    pub(super) pools: Vec<Vec<u64>>,
}

impl LiveCurve {
    /// `pools` are numbered in order of creation.
    pub(super) fn new(tape: &Tape, axis: Axis, pools: &[usize]) -> Result<LiveCurve, Error> {
        let (mut heap, mut pools) = (Pieces::without_pages(), PoolCurves::new(pools));
        let (mut bytes, mut fullest_events) = (Series::default(), Vec::new());
        let mut earlier_event = 0;
        let mut end_event = |event, column, used| {
            fullest_events.resize(column + 1, earlier_event);
            if bytes.note(column, used) {
                fullest_events[column] = event;
            }
            // Columns that were skipped keep the event that came before them.
            earlier_event = event;
        };
        let (mut finder, mut now, mut column) = (ColumnFinder::new(axis), Moment::default(), 0);
        let mut player = tape.play();
        while let batch @ [_, ..] = player.next_batch()? {
            for step in batch {
                if step.at.event > now.event && now.event > 0 {
                    end_event(now.event, column, heap.live_bytes);
                }
                (now, column) = (step.at, finder.column(step.at));
                let before = heap.requested_bytes();
                heap.apply(step, |_| Location::default());
                if let Some((_, curve)) = pools.changed_by(&step.op) {
                    curve.note(column, curve.latest + heap.requested_bytes() - before);
                }
            }
        }
        end_event(now.event, column, heap.live_bytes);
        fullest_events.resize(axis.columns(), now.event);
        Ok(LiveCurve {
            bytes: bytes.finish(axis),
            fullest_events,
            pools: pools.finish(axis),
        })
    }
}
