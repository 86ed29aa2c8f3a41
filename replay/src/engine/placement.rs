//! `--check-placement`: given the logged extents, do our pools choose the logged addresses?

use std::collections::VecDeque;
use std::ptr::NonNull;
use std::sync::{Arc, Mutex};

use hashbrown::{HashMap, HashSet};
use heapreplay_format::Address;
use serde::Serialize;

use super::arenas::OwnPools;
use super::extents::{Coverage, Script, SharedScript};
use super::{ClassChoice, Engine, Performed, Watcher, put};
use crate::Error;
use crate::engine::{Fault, Finding};
use crate::steps::{Moment, Op, PointId, PoolId, Source, Step, Steps};

/// The names are JSON keys.
#[derive(Clone, Copy, Debug, Default, Serialize)]
pub(crate) struct Placements {
    /// Allocations, resizes and buffer fills.
    pub(crate) placements: u64,
    pub(crate) placement_mismatches: u64,
}

pub(crate) struct PlacementCheck {
    script: SharedScript,
    budget: u64,
    /// By pool: whether the log shows where its memory came from.
    comparable: Vec<bool>,
    /// The points whose next reserve got a new buffer in the recording.
    fills: HashSet<PointId>,
    /// By thread: the logged extents of its next call.
    extents: HashMap<u32, VecDeque<(Address, u64)>>,
    counts: Placements,
    first_mismatch: Option<Box<Finding>>,
}

impl PlacementCheck {
    /// Reads the trace once to learn where its extents lie.
    pub(crate) fn new(source: &Source) -> Result<PlacementCheck, Error> {
        let mut coverage = Coverage::default();
        let mut steps = Steps::new(source)?;
        while let batch @ [_, ..] = steps.next_batch()? {
            for step in batch {
                if let Op::Extent { address, size } = step.op {
                    coverage.add(address, size);
                }
            }
        }
        steps.finish_replay()?;
        let name = source.trace.name();
        if coverage.is_empty() {
            return Err(Error::new(format!(
                "{name}: --check-placement needs a pool log with its detail events, and this one \
                 shows no extents"
            )));
        }
        let script = Script::new(coverage).map_err(Error::io(format!("{name}: its extents")))?;
        Ok(PlacementCheck {
            script: SharedScript(Arc::new(Mutex::new(script))),
            budget: source.memory_budget,
            comparable: Vec::new(),
            fills: HashSet::new(),
            extents: HashMap::new(),
            counts: Placements::default(),
            first_mismatch: None,
        })
    }

    /// The engine for this check to watch.
    pub(crate) fn engine<'heap>(&self, choice: &ClassChoice) -> Engine<'heap> {
        let own = OwnPools::new(choice.clone(), self.budget, Some(self.script.clone()));
        Engine::new(Vec::new(), Some(own))
    }

    pub(crate) fn finish(self) -> (Placements, Option<Box<Finding>>) {
        (self.counts, self.first_mismatch)
    }

    fn begin_call(&mut self, at: Moment, needed: u64) {
        let extents = self.extents.remove(&at.thread).unwrap_or_default();
        self.script.lock().begin_call(needed, extents);
    }

    fn matches(&self, logged: Address, placed: NonNull<u8>) -> bool {
        self.script.lock().logged(placed) == Some(logged)
    }

    fn compare(&mut self, at: Moment, pool: PoolId, logged: Address, placed: NonNull<u8>) {
        if !self.comparable[pool as usize] {
            return;
        }
        self.counts.placements += 1;
        if self.matches(logged, placed) {
            return;
        }
        self.counts.placement_mismatches += 1;
        self.first_mismatch.get_or_insert_with(|| {
            let place = self.script.lock().logged(placed);
            let place = place.map_or("in an extent of its own".to_owned(), |at| {
                format!("at {at}")
            });
            let message = format_args!("the log has this block at {logged}; the replay, {place}");
            Finding::new(Fault::Misplaced, at, &[logged], message)
        });
    }
}

impl Watcher for PlacementCheck {
    fn before(&mut self, step: &Step, _: &Engine<'_>) -> Performed {
        match step.op {
            Op::Extent { address, size } => {
                self.extents
                    .entry(step.at.thread)
                    .or_default()
                    .push_back((address, size));
            }
            Op::Fill { point } => drop(self.fills.insert(point)),
            Op::PoolCreate {
                pool, ref class, ..
            } => {
                // Bump pools take their chunks from the system, so no arena can grant them.
                let from_arena = class.as_ref().is_some_and(|class| class.name() != "bump");
                put(&mut self.comparable, pool, from_arena);
            }
            Op::Alloc { block, .. } | Op::Realloc { block, .. } => {
                self.begin_call(step.at, block.size);
            }
            Op::Reserve { layout, .. } => self.begin_call(step.at, layout.size() as u64),
            Op::Span { needed, .. } => self.begin_call(step.at, needed),
            _ => {}
        }
        Ok(())
    }

    fn after(&mut self, step: &Step, engine: &Engine<'_>) -> Performed {
        match step.op {
            Op::Alloc { block, .. } | Op::Realloc { block, .. } | Op::Span { block, .. } => {
                self.compare(
                    step.at,
                    block.pool,
                    block.address,
                    engine.pointer(block.slot),
                );
            }
            Op::Reserve { point, address, .. } => {
                // A block that follows the last in its buffer is no choice of the pool's, so it
                // counts only when it is wrong.
                let filled = self.fills.remove(&point);
                let (pool, placed, buffered) = engine.reservation(point);
                if filled || !buffered || !self.matches(address, placed) {
                    self.compare(step.at, pool, address, placed);
                }
            }
            _ => {}
        }
        Ok(())
    }
}
