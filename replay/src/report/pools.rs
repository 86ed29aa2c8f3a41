//! The pools of a pool log, one by one.

use std::cmp::Reverse;

use hashbrown::HashMap;
use serde::Serialize;

use super::{Analysis, Row};
use crate::engine::Outcome;
use crate::run::ReplayedPool;
use crate::steps::{Op, PoolId, Summary};
use crate::system::timeline::{Axis, Timeline, raise_highest};

/// Only so many pools get curves: those with the most live bytes.
pub(super) const MAX_CURVES: usize = 64;

/// The pools that get curves, by their number in the order of creation. There are none if the log
/// has only the malloc heap.
pub(super) fn with_curves(summary: &Summary) -> Vec<usize> {
    if summary.pools.iter().all(|pool| pool.address.is_null()) {
        return Vec::new();
    }
    let mut serials: Vec<usize> = (0..summary.pools.len()).collect();
    serials.sort_by_key(|&serial| Reverse(summary.pools[serial].peak_live_bytes));
    serials.truncate(MAX_CURVES);
    serials
}

/// A curve for each of some pools, while the steps go by.
pub(super) struct PoolCurves {
    serials: Vec<usize>,
    curves: Vec<Timeline>,
    created: usize,
    /// Where each pool that exists now is in the two lists.
    indexes: HashMap<PoolId, usize>,
}

impl PoolCurves {
    pub(super) fn new(serials: &[usize], axis: Axis) -> PoolCurves {
        PoolCurves {
            serials: serials.to_vec(),
            curves: vec![Timeline::over(axis); serials.len()],
            created: 0,
            indexes: HashMap::new(),
        }
    }

    /// The pool that a step acts on, and its curve. This must be shown every step.
    #[inline]
    pub(super) fn changed_by(&mut self, op: &Op) -> Option<(PoolId, &mut Timeline)> {
        if self.serials.is_empty() {
            return None;
        }
        let pool = match *op {
            Op::PoolCreate { pool, .. } => {
                match self.serials.iter().position(|&it| it == self.created) {
                    Some(index) => self.indexes.insert(pool, index),
                    None => self.indexes.remove(&pool),
                };
                self.created += 1;
                pool
            }
            Op::PoolReset { pool } | Op::PoolDestroy { pool } => pool,
            Op::FreePart { block, .. } => block.pool,
            _ => op.block()?.pool,
        };
        Some((pool, &mut self.curves[*self.indexes.get(&pool)?]))
    }

    pub(super) fn finish(self, axis: Axis) -> Vec<Vec<u64>> {
        self.curves.into_iter().map(|it| it.curve(axis)).collect()
    }
}

/// One pool in one replay. The names are JSON keys.
#[derive(Serialize)]
pub(crate) struct PoolRow {
    /// With no replay on our classes, its class is the one that the log names.
    #[serde(flatten)]
    pub(crate) pool: ReplayedPool,
    /// The peak footprint over the peak of the live bytes.
    pub(crate) ratio: Option<f64>,
    pub(crate) live_curve: Option<Vec<u64>>,
    pub(crate) footprint_curve: Option<Vec<u64>>,
    /// What to call it in a table.
    #[serde(skip)]
    pub(crate) name: String,
}

impl PoolRow {
    /// The most that it held. The log knows that better than our model does.
    pub(super) fn held(&self) -> Option<u64> {
        let (pool, replayed) = (&self.pool, self.pool.peak_footprint_bytes);
        let own = replayed.filter(|_| !pool.is_model);
        own.or(pool.logged_footprint_bytes).or(replayed)
    }
}

impl Analysis {
    /// The replays that gave each pool of a pool log an allocator to itself.
    pub(crate) fn pool_replays(&self) -> impl Iterator<Item = &Row> {
        let has_pools = !self.schedule.pools.is_empty();
        self.observed()
            .filter(move |row| has_pools && !row.outcome.pools.is_empty())
    }

    /// The pools in order of creation, with what they held in `replay`.
    pub(crate) fn pools(&self, replay: Option<&Row>) -> Vec<PoolRow> {
        let none = Outcome::default();
        let pools = ReplayedPool::all(&self.process, replay.map_or(&none, |it| &it.outcome));
        let rows = pools.into_iter().enumerate().map(|(serial, mut pool)| {
            let index = self.schedule.pools.iter().position(|&it| it == serial);
            let (footprint, live) = (pool.peak_footprint_bytes, pool.peak_live_bytes);
            let curve = index.and_then(|index| replay?.seen.pools.get(index).cloned());
            let unlabelled = match pool.address.is_null() {
                true => "the malloc heap".to_owned(),
                false => pool.address.to_string(),
            };
            pool.class = pool
                .class
                .or_else(|| self.survey.pool_classes.get(serial)?.clone());
            PoolRow {
                name: super::shorten(pool.label.clone().unwrap_or(unlabelled)),
                pool,
                ratio: footprint
                    .filter(|_| live > 0)
                    .map(|it| it as f64 / live as f64),
                live_curve: index.map(|index| self.live.pools[index].clone()),
                footprint_curve: curve.zip(footprint).map(reaching_peak),
            }
        });
        rows.filter(|_| !self.schedule.pools.is_empty()).collect()
    }

    /// The first of the [pools](Analysis::pools) by their waste.
    pub(crate) fn worst_pools(&self, replay: Option<&Row>) -> Vec<PoolRow> {
        let mut pools = self.pools(replay);
        pools.sort_by_key(|it| {
            let live = it.pool.peak_live_bytes;
            Reverse((it.held().map(|held| held.saturating_sub(live)), live))
        });
        pools.truncate(MAX_CURVES);
        pools
    }
}

/// A curve is sampled between calls, but a pool may peak within one, as during a resize.
fn reaching_peak((mut curve, peak): (Vec<u64>, u64)) -> Vec<u64> {
    raise_highest(&mut curve, peak);
    curve
}
