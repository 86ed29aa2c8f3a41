//! Converts between addresses and *positions*. A position is the offset that a byte would have if
//! the arena's chunks lay one after another, in the order in which they were made.
//!
//! Arenas and pools decide by position, so where the system put a chunk changes no placement.

use std::ptr::{self, NonNull};
use std::sync::Arc;

#[derive(Clone, Copy)]
pub(super) struct Chunk {
    pub position: usize,
    pub address: usize,
    pub size: usize,
}

#[derive(Clone, Default)]
struct Chunks {
    by_position: Vec<Chunk>,
    by_address: Vec<Chunk>,
}

/// Most positions lie in one large mapping, the *window*, and convert by one addition. The rest
/// need a search of the chunks beyond it.
#[derive(Clone, Default)]
pub(crate) struct AddressMap {
    window_address: usize,
    window_size: usize,
    beyond: Arc<Chunks>,
}

impl AddressMap {
    /// A map whose first `size` positions lie at `address`.
    pub(super) fn with_window(address: usize, size: usize) -> AddressMap {
        AddressMap {
            window_address: address,
            window_size: size,
            beyond: Arc::default(),
        }
    }

    pub(super) fn window_size(&self) -> usize {
        self.window_size
    }

    /// Adds a chunk whose position is above all others.
    pub(super) fn add(&mut self, chunk: Chunk) {
        // This chunk did not fit in the window, so the window must end before its position.
        self.window_size = self.window_size.min(chunk.position);
        let chunks = Arc::make_mut(&mut self.beyond);
        chunks.by_position.push(chunk);
        let index = chunks
            .by_address
            .partition_point(|other| other.address < chunk.address);
        chunks.by_address.insert(index, chunk);
    }

    /// The position of an address in the arena.
    #[inline]
    pub(crate) fn position(&self, pointer: NonNull<u8>) -> usize {
        let offset = pointer.addr().get().wrapping_sub(self.window_address);
        if offset < self.window_size {
            return offset;
        }
        self.position_beyond(pointer.addr().get())
    }

    /// The address of a position in the arena.
    #[inline]
    pub(crate) fn address(&self, position: usize) -> usize {
        if position < self.window_size {
            return self.window_address + position;
        }
        self.address_beyond(position)
    }

    /// A pointer to a position in the arena.
    #[inline]
    pub(crate) fn pointer(&self, position: usize) -> NonNull<u8> {
        let pointer = ptr::with_exposed_provenance_mut(self.address(position));
        NonNull::new(pointer).expect("no arena holds address 0")
    }

    /// The position of an address beyond the window, or `isize::MAX` if no chunk holds it.
    #[cold]
    fn position_beyond(&self, address: usize) -> usize {
        let chunks = &self.beyond.by_address;
        let below = chunks[..chunks.partition_point(|chunk| chunk.address <= address)].last();
        below
            .filter(|chunk| address - chunk.address < chunk.size)
            .map_or(isize::MAX as usize, |chunk| {
                chunk.position + (address - chunk.address)
            })
    }

    #[cold]
    fn address_beyond(&self, position: usize) -> usize {
        let chunks = &self.beyond.by_position;
        let chunk = chunks[chunks.partition_point(|chunk| chunk.position <= position) - 1];
        chunk.address + (position - chunk.position)
    }
}
