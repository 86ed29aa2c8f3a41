//! Works out an MVFF pool's `spare`, which is not logged, from the memory that the pool returns.
//!
//! After a free, MVFF's limit is `spare` times the memory that it holds. If that much is free, it
//! returns grains from its largest free ranges until half the limit is left. So every free bounds
//! the limit, and any `spare` within all the bounds returns just what the pool did.

use std::ops::Range;

use super::ranges::Ranges;
use crate::import::MAX_TABLE_ENTRIES;

pub(super) const DEFAULT_SPARE: f64 = 0.75;

/// Follows a pool's memory through the log. A method gives `None` when the log makes no sense, as
/// with a double free. Saying so is left to the replay.
pub(super) struct SpareBounds {
    grain: u64,
    held: Ranges,
    free: Ranges,
    /// The returns that are logged ahead of the free that caused them.
    returns: Vec<Range<u64>>,
    /// The values that fit all the frees so far.
    possible: Range<f64>,
}

impl SpareBounds {
    pub(super) fn new(grain: u64) -> SpareBounds {
        SpareBounds {
            grain,
            held: Ranges::default(),
            free: Ranges::default(),
            returns: Vec::new(),
            possible: 0.0..1.0_f64.next_up(),
        }
    }

    /// How many nodes the MPS needs for its trees of these ranges.
    pub(super) fn nodes(&self) -> usize {
        self.held.count() + self.free.count()
    }

    /// `preferred` if it fits, and else the value that fits with the fewest digits.
    pub(super) fn choose(&self, preferred: f64) -> Option<f64> {
        let least = self.possible.start;
        let rounded = (0..16).map(|digits| {
            let scale = 10_u64.pow(digits) as f64;
            (least * scale).ceil() / scale
        });
        let mut values = [preferred].into_iter().chain(rounded).chain([least]);
        values.find(|value| self.possible.contains(value))
    }

    pub(super) fn is_contradicted(&self) -> bool {
        self.possible.is_empty()
    }

    pub(super) fn grant(&mut self, extent: Range<u64>) -> Option<()> {
        self.held.insert(extent.clone())?;
        self.free.insert(extent)
    }

    pub(super) fn give_back(&mut self, grains: Range<u64>) -> Option<()> {
        self.returns.push(grains);
        (self.returns.len() < MAX_TABLE_ENTRIES).then_some(())
    }

    pub(super) fn alloc(&mut self, block: Range<u64>) -> Option<()> {
        self.free.remove(block)?;
        (self.nodes() < MAX_TABLE_ENTRIES).then_some(())
    }

    pub(super) fn free(&mut self, block: Range<u64>) -> Option<()> {
        self.free.insert(block)?;
        let (held, free) = (self.held.bytes(), self.free.bytes());
        // The limit is at least `low`, and below `high`.
        let (mut low, mut high) = (0, u64::MAX);
        if self.returns.is_empty() {
            if self.returnable() > 0 {
                low = free.saturating_add(1);
            }
        } else {
            let (mut stopped_short, mut is_from_top) = (false, true);
            for grains in std::mem::take(&mut self.returns) {
                // Memory from elsewhere than the top of the largest range fits no limit.
                let top = self
                    .free
                    .largest()
                    .map(|range| range.end / self.grain * self.grain);
                is_from_top &= top == Some(grains.end);
                stopped_short = grains.end - grains.start < self.returnable();
                self.free.remove(grains.clone())?;
                self.held.remove(grains)?;
            }
            let left = self.free.bytes();
            // The last grain would have stayed, had half the limit been a grain above what is left.
            let last_grain = left.saturating_add(self.grain).saturating_mul(2);
            high = if is_from_top {
                free.saturating_add(1).min(last_grain)
            } else {
                0
            };
            if stopped_short || self.returnable() > 0 {
                low = left.saturating_mul(2);
            }
        }
        let Range { start, end } = self.possible;
        self.possible = start.max(least_spare(low, held))..end.min(least_spare(high, held));
        (self.nodes() < MAX_TABLE_ENTRIES).then_some(())
    }

    /// The bytes in whole grains of the largest free range.
    fn returnable(&self) -> u64 {
        self.free.largest().map_or(0, |Range { start, end }| {
            (end / self.grain).saturating_sub(start.div_ceil(self.grain)) * self.grain
        })
    }
}

/// The least `spare` that gives a pool of `held` bytes this limit, rounding as the MPS does.
fn least_spare(limit: u64, held: u64) -> f64 {
    let near = limit as f64 / held.max(1) as f64;
    let reaches = |&spare: &f64| spare >= 0.0 && (held as f64 * spare) as u64 >= limit;
    let mut nearest = [near.next_down(), near].into_iter();
    nearest.find(reaches).unwrap_or(near.next_up())
}
