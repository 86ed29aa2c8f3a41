//! Turns the ring records that need no context into events.

use heapreplay_format::{Address, Event, Text};

use super::ring_reader::Raw;
use super::sampler::Look;
use crate::wire::kind;
use crate::wire::probe::Found;

impl Raw<'_> {
    /// Its first fields.
    pub(crate) fn fields<const N: usize>(&self) -> [u64; N] {
        std::array::from_fn(|index| self.field(index as u64))
    }

    #[inline]
    pub(crate) fn address(&self, index: u64) -> Address {
        Address(self.field(index))
    }

    /// The call in a [`kind::MALLOC`].
    #[inline(always)]
    pub(crate) fn malloc(&self, stack: u32) -> Event {
        Event::Alloc {
            pool: Address::NULL,
            address: self.address(0),
            size: self.field(1),
            align: 0,
            zeroed: false,
            stack,
        }
    }

    /// The call in a [`kind::FREE`].
    #[inline(always)]
    pub(crate) fn free(&self) -> Event {
        Event::Free {
            pool: Address::NULL,
            address: self.address(0),
            size: 0,
        }
    }

    /// The call in a [`kind::ALLOC`].
    #[inline(always)]
    pub(crate) fn alloc(&self, stack: u32) -> Event {
        Event::Alloc {
            pool: self.address(0),
            address: self.address(1),
            size: self.field(2),
            align: self.field(3),
            zeroed: self.field(4) != 0,
            stack,
        }
    }

    /// The call in a [`kind::REALLOC`], as if it had been given `old`.
    #[inline(always)]
    pub(crate) fn realloc(&self, old: Address, stack: u32) -> Event {
        Event::Realloc {
            pool: self.address(0),
            old,
            address: self.address(2),
            size: self.field(3),
            align: self.field(4),
            stack,
        }
    }

    #[inline]
    pub(crate) fn ends_resize(&self, pool: Address, old: Address) -> bool {
        (self.kind(), self.address(0), self.address(1)) == (kind::REALLOC, pool, old)
    }

    /// The bytes of the text that starts at a field.
    pub(crate) fn bytes(&self, index: u64) -> Vec<u8> {
        let words = (index + 1..self.words() - 1).map(|index| self.field(index));
        words
            .flat_map(u64::to_le_bytes)
            .take(self.field(index) as usize)
            .collect()
    }

    /// The items of the list that starts at a field.
    pub(crate) fn list(&self, index: u64) -> Vec<Vec<u8>> {
        let bytes = self.bytes(index);
        let items = bytes.strip_suffix(b"\0").unwrap_or(&bytes);
        items.split(|&byte| byte == 0).map(Vec::from).collect()
    }

    pub(crate) fn text(&self, index: u64) -> Text {
        self.bytes(index).as_slice().into()
    }
}

/// What a [`kind::LOOK`] says.
pub(crate) fn look(raw: Raw<'_>) -> Look {
    let found = |at: u64| Found {
        offsets: raw.field(at)..raw.field(at + 1),
        is_blank: raw.field(at + 2) != 0,
    };
    Look {
        address: raw.field(0),
        number: raw.field(1) as u32,
        found: (2..raw.words().saturating_sub(3))
            .step_by(3)
            .map(found)
            .collect(),
    }
}

/// The event in a record, or `None` if its kind is unknown.
#[rustfmt::skip]
pub(crate) fn event(raw: Raw<'_>, stack: u32) -> Option<Event> {
    use Event::*;
    use crate::arena_kind::*;
    let (arena, pool, point) = (raw.address(0), raw.address(0), raw.address(0));
    let (address, size) = (raw.address(1), raw.field(2));
    Some(match raw.kind() {
        kind::POOL_CREATE => PoolCreate { pool, arena: raw.address(1), class: raw.text(2) },
        kind::LABEL => Label { address: raw.address(0), text: raw.text(1) },
        kind::MARK => Mark { text: raw.text(0) },
        kind::MALLOPT => Mallopt { parameter: raw.field(0) as i64, value: raw.field(1) as i64 },
        kind::MALLOC_TRIM => MallocTrim { pad: raw.field(0) },
        kind::MALLCTL => {
            let name = raw.list(3).join(&b'.').as_slice().into();
            Mallctl { name, value: raw.field(0) as i64, width: raw.field(1) }
        }
        ARENA_CREATE =>
            ArenaCreate { arena, size: raw.field(1), grain: raw.field(2), class: raw.text(3) },
        ARENA_DESTROY => ArenaDestroy { arena },
        ARENA_EXTEND => ArenaExtend { arena, size: raw.field(1) },
        COMMIT_LIMIT => CommitLimit { arena, limit: raw.field(1), refused: raw.field(2) != 0 },
        SPARE_LIMIT => SpareLimit { arena, limit: raw.field(1) },
        SPARE_FRACTION => SpareFraction { arena, fraction: f64::from_bits(raw.field(1)) },
        kind::EXTENT_GRANT => ExtentGrant { pool, address, size },
        kind::EXTENT_RETURN => ExtentReturn { pool, address, size },
        POINT_CREATE =>
            PointCreate { point, pool: raw.address(1), rank: raw.field(2).try_into().ok() },
        POINT_DESTROY => PointDestroy { point },
        RESERVE => Reserve { point, address, size, stack },
        COMMIT => Commit { point, address, size },
        BUFFER_FILL => BufferFill { point, address, size },
        BUFFER_EMPTY => BufferEmpty { point, unused: raw.field(1) },
        _ => return None,
    })
}
