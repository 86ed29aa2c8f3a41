//! `--check-placement`: given the logged extents, do our pools choose the logged addresses?

use std::collections::VecDeque;
use std::ptr::NonNull;
use std::sync::{Arc, Mutex};

use hashbrown::{HashMap, HashSet};
use heapreplay_format::Address;
use heapreplay_pools::Class;
use serde::Serialize;

use super::arenas::OwnPools;
use super::extents::{ExtentCoverage, Script, SharedScript};
use super::{ClassChoice, Engine, Outcome, Performed, Replay, Watcher, put};
use crate::Error;
use crate::engine::{Fault, Finding};
use crate::steps::{MAX_LISTED_POOLS, Moment, Op, PointId, PoolId, Step, Summary, Translation};
use crate::system::locked;

/// The names are JSON keys.
#[derive(Clone, Debug, Default, Serialize)]
pub(crate) struct Placements {
    /// Allocations, resizes and buffer fills.
    pub(crate) placements: u64,
    pub(crate) placement_mismatches: u64,
    pub(crate) placement_left_out: Vec<LeftOut>,
}

/// A pool whose addresses cannot be reproduced. The names are JSON keys.
#[derive(Clone, Debug, Serialize)]
pub(crate) struct LeftOut {
    /// Numbered from 1, in order of creation.
    pub(crate) pool: usize,
    pub(crate) address: Option<String>,
    /// The first event that was not compared.
    pub(crate) from_event: u64,
    /// How many of its placements were compared before that.
    pub(crate) compared: u64,
    pub(crate) reason: String,
}

/// How one live pool is checked.
struct CheckedPool {
    serial: usize,
    fence_bytes: u64,
    /// The event after which its addresses may differ through no fault of its class, and why.
    excuse: Option<(u64, String)>,
    compared: u64,
    is_left_out: bool,
}

pub(crate) struct PlacementCheck {
    script: SharedScript,
    summary: Summary,
    pools: Vec<CheckedPool>,
    pools_created: usize,
    /// Each allocation point's pool.
    points: Vec<PoolId>,
    /// The points whose next reserve got a new buffer in the recording.
    fills: HashSet<PointId>,
    /// By thread: the logged extents of its next call.
    extents: HashMap<u32, VecDeque<(Address, u64)>>,
    counts: Placements,
    first_mismatch: Option<Box<Finding>>,
}

impl PlacementCheck {
    /// Replays on the logged extents. The first block that goes elsewhere is the finding.
    pub(crate) fn run(
        coverage: ExtentCoverage,
        translation: &Translation,
        choice: &ClassChoice,
    ) -> Result<(Outcome, Placements), Error> {
        let (name, budget) = (
            translation.source.trace.name(),
            translation.source.memory_budget,
        );
        if coverage.0.is_empty() {
            let cause = "needs a pool log with its detail events, and this one shows no extents";
            return Err(Error::new(format!("{name}: --check-placement {cause}")));
        }
        let script = Script::new(coverage).map_err(Error::io(format!("{name}: its extents")))?;
        let mut check = PlacementCheck {
            script: Arc::new(Mutex::new(script)),
            summary: translation.summary.clone(),
            pools: Vec::new(),
            pools_created: 0,
            points: Vec::new(),
            fills: HashSet::new(),
            extents: HashMap::new(),
            counts: Placements::default(),
            first_mismatch: None,
        };
        let own = OwnPools::new(choice.clone(), budget, Some(check.script.clone()));
        let mut outcome =
            Replay::here(Engine::on_pools(own)).run(&mut translation.tape.play(), &mut check)?;
        outcome.finding = outcome.finding.or(check.first_mismatch);
        Ok((outcome, check.counts))
    }

    fn create_pool(&mut self, pool: PoolId, logged: Option<&Class>) {
        let serial = self.pools_created;
        self.pools_created += 1;
        let remarks = self.summary.placement.get(&serial).cloned();
        let remarks = remarks.unwrap_or_default();
        let class = match logged {
            None => Err("the log names no class for it".to_owned()),
            Some(class) if class.name() == "bump" => {
                Err("a bump pool takes its chunks from the system".to_owned())
            }
            Some(class) => (class.with_settings(&remarks.settings.to_string()))
                .map_err(|error| error.to_string()),
        };
        let excuse = match &class {
            Ok(_) => (remarks.unpredictable).map(|(event, reason)| (event, reason.to_string())),
            Err(reason) => Some((0, reason.clone())),
        };
        let checked = CheckedPool {
            serial,
            fence_bytes: class.as_ref().map_or(0, Class::fence_bytes) as u64,
            excuse,
            compared: 0,
            is_left_out: false,
        };
        put(&mut self.pools, pool, checked);
        locked(self.script.lock()).next_class = class.ok();
    }

    fn begin_call(&mut self, at: Moment, pool: PoolId, size: u64) {
        let pool = &self.pools[pool as usize];
        let extents = self.extents.remove(&at.thread).unwrap_or_default();
        let (needed, may_stray) = (size + pool.fence_bytes, pool.excuse.is_some());
        locked(self.script.lock()).begin_call(needed, extents, may_stray);
    }

    fn matches(&self, logged: Address, placed: NonNull<u8>) -> bool {
        locked(self.script.lock()).logged(placed) == Some(logged)
    }

    fn compare(&mut self, at: Moment, pool: PoolId, logged: Address, placed: NonNull<u8>) {
        let matches = self.matches(logged, placed);
        let pool = &mut self.pools[pool as usize];
        if pool.is_left_out {
            return;
        }
        // Past the event in its `excuse`, a pool that has matched the log so far is still compared,
        // until its first difference.
        if let Some((_, reason)) = (pool.excuse.as_ref()).filter(|(event, _)| *event < at.event)
            && (!matches || pool.compared == 0)
        {
            pool.is_left_out = true;
            let usage = self.summary.pools.get(pool.serial);
            let listed = &mut self.counts.placement_left_out;
            listed.extend((listed.len() < MAX_LISTED_POOLS).then(|| LeftOut {
                pool: pool.serial + 1,
                address: usage.map(|usage| usage.address.to_string()),
                from_event: at.event,
                compared: pool.compared,
                reason: reason.clone(),
            }));
            return;
        }
        pool.compared += 1;
        self.counts.placements += 1;
        if matches {
            return;
        }
        self.counts.placement_mismatches += 1;
        self.first_mismatch.get_or_insert_with(|| {
            let place = locked(self.script.lock()).logged(placed);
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
            } => self.create_pool(pool, class.as_deref()),
            Op::PointCreate { point, pool } => put(&mut self.points, point, pool),
            Op::Alloc { block, .. } | Op::Realloc { block, .. } => {
                self.begin_call(step.at, block.pool, block.size);
            }
            Op::Reserve { point, block } => {
                self.begin_call(step.at, self.points[point as usize], block.size);
            }
            Op::Span { block, needed } => self.begin_call(step.at, block.pool, needed),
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
            Op::Reserve { point, block } => {
                // A block that follows the last in its buffer is no choice of the pool's, so it
                // counts only when it is wrong.
                let filled = self.fills.remove(&point);
                let (pool, placed, buffered) = engine.reservation(point);
                if filled || !buffered || !self.matches(block.address, placed) {
                    self.compare(step.at, pool, block.address, placed);
                }
            }
            _ => {}
        }
        Ok(())
    }
}
