//! Buffers, which are the MPS's side of allocation points.
//!
//! MVFF and MVT fill a buffer with room for many blocks. MV fills it by allocating the one block
//! that is wanted, so it logs that memory twice, and only one of the two may count.

use super::super::entry::{Action, Entry};
use super::{LOOKAHEAD, Meaning, Outcome};
use crate::{Address, Event};

const NON_CLIENT: &str = "non-client buffer";

pub(super) struct Buffer {
    discard: Option<&'static str>,
    is_mv: bool,
    /// The end of the memory that it was last filled with.
    limit: u64,
}

impl Meaning {
    pub(super) fn create_buffer(
        &mut self,
        point: Address,
        pool: Address,
        is_mutator: bool,
    ) -> Outcome {
        if self.buffers.contains_key(&point) {
            return Err("duplicate buffer init");
        }
        let is_mv = self.pools.get(&pool).is_some_and(|pool| pool.is_mv);
        let pool = if is_mutator {
            self.client(pool)
        } else {
            Err(NON_CLIENT)
        };
        self.buffers.insert(
            point,
            Buffer {
                discard: pool.err(),
                is_mv,
                limit: 0,
            },
        );
        // Each level of the buffer's class logs its own init, and only the last has the rank.
        let rank = self.entries_ahead().take(4).find_map(|entry| match *entry {
            Entry::BufferInit { buffer, rank, .. } if buffer == point => rank,
            _ => None,
        });
        pool.map(|pool| Event::PointCreate { point, pool, rank })
    }

    pub(super) fn use_buffer(&mut self, point: Address, action: Action) -> Outcome {
        let buffer = self.buffers.get_mut(&point).ok_or(NON_CLIENT)?;
        let Buffer { discard, is_mv, .. } = *buffer;
        match action {
            Action::Fill { address, size, .. } => buffer.limit = address.0.saturating_add(size),
            Action::Finish => _ = self.buffers.remove(&point),
            _ => {}
        }
        discard.map_or(Ok(()), Err)?;
        Ok(match action {
            Action::Reserve { address, size } => Event::Reserve {
                point,
                address,
                size,
                stack: 0,
            },
            Action::Commit { address, size } => Event::Commit {
                point,
                address,
                size,
            },
            Action::Fill {
                needed,
                address,
                size,
            } => {
                self.has_client_allocs = true;
                if is_mv || self.reserve_follows(point, 0) {
                    Event::BufferFill {
                        point,
                        address,
                        size,
                    }
                } else {
                    Event::BufferSpan {
                        point,
                        address,
                        size,
                        needed,
                    }
                }
            }
            Action::Empty { unused } => Event::BufferEmpty { point, unused },
            Action::Finish => Event::PointDestroy { point },
        })
    }

    /// The next record, if it is about a buffer.
    fn next_action(&self) -> Option<(Address, Action)> {
        let mut entries = self.entries_ahead();
        match *entries.find(|entry| !matches!(entry, Entry::ClockSync { .. }))? {
            Entry::Buffer { buffer, action } => Some((buffer, action)),
            _ => None,
        }
    }

    /// Release 1.118 frees the unused end of a buffer just before it says that it is unused.
    pub(super) fn is_unused_end(&self, address: Address, size: u64) -> bool {
        matches!(self.next_action(), Some((point, Action::Empty { unused })) if unused == size
            && self.buffers.get(&point).map(|buffer| buffer.limit) == address.0.checked_add(size))
    }

    /// Whether an allocation fills a buffer, and the reserve of the same block is logged too.
    pub(super) fn is_reserved_next(&mut self, block: Address) -> bool {
        matches!(self.next_action(), Some((point, Action::Fill { address, .. }))
            if address == block && self.reserve_follows(point, 1))
    }

    /// Whether the reserve that caused a fill is logged. If the log ends first, as the last was.
    /// `skipped` is 1 while the fill itself is still ahead.
    fn reserve_follows(&mut self, point: Address, skipped: usize) -> bool {
        let action = |entry: &Entry| match *entry {
            Entry::Buffer { buffer, action } if buffer == point => Some(action),
            _ => None,
        };
        let next = self.entries_ahead().filter_map(action).nth(skipped);
        let is_near_end = self.ahead.len() < LOOKAHEAD;
        self.logs_reserves = next.map_or(is_near_end && self.logs_reserves, |action| {
            matches!(action, Action::Reserve { .. })
        });
        self.logs_reserves
    }
}
