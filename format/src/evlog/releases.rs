//! The `releases` column, decoded in advance.
//!
//! The column holds long steps: distances from one freed allocation's number to the next. They lead
//! to old parts of the history, which are seldom in the cache. With the steps decoded early, those
//! parts can be prefetched.

use super::bytes::{Cursor, Malformed, take_step};

const LOOKAHEAD: usize = 12;

#[derive(Default)]
pub(super) struct Releases {
    /// Running totals of the steps, from 0. The final total is there [`LOOKAHEAD`] times, so that
    /// looking ahead never passes the end.
    sums: Vec<u32>,
    taken: usize,
}

impl Releases {
    pub(super) fn load(&mut self, mut column: Cursor<'_>) -> Result<(), Malformed> {
        let mut sum = 0;
        self.sums.clear();
        self.taken = 0;
        while !column.0.is_empty() {
            self.sums.push(sum);
            sum = take_step(sum.into(), column.wide_number()?) as u32;
        }
        self.sums.extend([sum; LOOKAHEAD]);
        Ok(())
    }

    /// The next step, and the sum of the next [`LOOKAHEAD`] steps, which says what to prefetch.
    #[inline(always)]
    pub(super) fn next(&mut self) -> Result<(u32, u32), Malformed> {
        let Some(&[now, next, .., later]) = self.sums.get(self.taken..self.taken + LOOKAHEAD + 1)
        else {
            return Err(Malformed);
        };
        self.taken += 1;
        Ok((next.wrapping_sub(now), later.wrapping_sub(now)))
    }

    pub(super) fn is_spent(&self) -> bool {
        self.taken + LOOKAHEAD >= self.sums.len()
    }
}
