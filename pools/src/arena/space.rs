//! Where an arena's extents come from, and the two kinds of space that the caller supplies.

use std::mem::MaybeUninit;
use std::ptr::NonNull;

use super::map::{AddressMap, Chunk};
use crate::Error;
use crate::ranges::{Range, RangeSet};
use crate::size::round_up;

pub(super) type Block = Box<dyn AsMut<[MaybeUninit<u8>]> + Send>;

/// Free memory, by position. Sizes are whole grains. The arena does the accounting.
pub(super) trait Space: Send {
    fn map(&self) -> &AddressMap;
    fn grant(&mut self, zone: usize, size: usize, high: bool) -> Option<Range>;
    fn take_back(&mut self, zone: usize, range: Range);

    /// Adds a caller's block, and returns its size.
    fn extend(&mut self, _block: Block) -> Result<usize, Error> {
        Err(Error::InvalidSetting)
    }

    fn join_zone(&mut self) -> usize {
        0
    }

    fn leave_zone(&mut self, _zone: usize) {}

    /// The free bytes that are still committed.
    fn spare(&self) -> usize {
        0
    }

    fn shed_spare(&mut self, _keep: usize) {}
}

/// Removes and returns `size` contiguous bytes, as low in the set as possible, or as high.
pub(super) fn take_end(free: &mut RangeSet, size: usize, high: bool) -> Option<Range> {
    let found = free.fit(size, high)?;
    let extent = found.range.end(size, high);
    free.cut(found, extent);
    Some(extent)
}

/// Owns a caller's block through a raw pointer, as a `Box` would claim sole access to it.
struct Owner(NonNull<dyn AsMut<[MaybeUninit<u8>]> + Send>);

// SAFETY: it owns its pointee, which is `Send`.
unsafe impl Send for Owner {}

impl Drop for Owner {
    fn drop(&mut self) {
        // SAFETY: the pointer came from a box, and the arena's pools are gone.
        drop(unsafe { Box::from_raw(self.0.as_ptr()) });
    }
}

pub(super) struct ClientSpace {
    map: AddressMap,
    free: RangeSet,
    owners: Vec<Owner>,
    grain: usize,
    next_position: usize,
}

impl ClientSpace {
    pub(super) fn new(grain: usize) -> ClientSpace {
        let (map, free, owners) = Default::default();
        ClientSpace {
            map,
            free,
            owners,
            grain,
            next_position: 0,
        }
    }
}

impl Space for ClientSpace {
    fn map(&self) -> &AddressMap {
        &self.map
    }

    fn grant(&mut self, _zone: usize, size: usize, high: bool) -> Option<Range> {
        take_end(&mut self.free, size, high)
    }

    fn take_back(&mut self, _zone: usize, range: Range) {
        self.free.insert(range);
    }

    fn extend(&mut self, block: Block) -> Result<usize, Error> {
        let mut owner = Owner(NonNull::from(Box::leak(block)));
        // SAFETY: the owner is live, and is not touched again until it is dropped.
        let bytes = unsafe { owner.0.as_mut() }.as_mut();
        // Room for aligning is set aside even if none is needed, so that the capacity does not
        // depend on the block's address.
        let size = bytes.len().saturating_sub(self.grain - 1) & !(self.grain - 1);
        if size == 0 {
            return Err(Error::OutOfMemory);
        }
        let address = round_up(bytes.as_mut_ptr().expose_provenance(), self.grain);
        let (position, given) = (self.next_position, bytes.len());
        match position {
            0 => self.map = AddressMap::with_window(address, size),
            _ => self.map.add(Chunk {
                position,
                address,
                size,
            }),
        }
        self.free.insert(Range::at(position, size));
        self.next_position += size + self.grain;
        self.owners.push(owner);
        Ok(given)
    }
}

/// Supplies the extents of an arena made by [`Arena::over`](crate::Arena::over).
///
/// # Safety
///
/// An extent is aligned to the arena's grain, overlaps no other that is out, and stays valid for
/// reading and writing until it is taken back. Pools join extents that touch, so those must be
/// parts of one allocation. `take_back` does not panic.
pub unsafe trait ExtentSource: Send {
    /// Supplies exactly the extent that a pool asks for: `size` bytes, in whole grains.
    fn grant(&mut self, size: usize) -> Option<NonNull<u8>>;

    /// Takes back whole grains, which may be part of an extent or span several.
    fn take_back(&mut self, base: NonNull<u8>, size: usize);
}

/// The source decides where extents lie, so here a position is just an address.
pub(super) struct SourceSpace {
    map: AddressMap,
    source: Box<dyn ExtentSource>,
}

impl SourceSpace {
    pub(super) fn new(source: Box<dyn ExtentSource>) -> SourceSpace {
        SourceSpace {
            map: AddressMap::with_window(0, usize::MAX),
            source,
        }
    }
}

impl Space for SourceSpace {
    fn map(&self) -> &AddressMap {
        &self.map
    }

    fn grant(&mut self, _zone: usize, size: usize, _high: bool) -> Option<Range> {
        let base = self.source.grant(size)?;
        Some(Range::at(base.as_ptr().expose_provenance(), size))
    }

    fn take_back(&mut self, _zone: usize, range: Range) {
        self.source
            .take_back(self.map.pointer(range.base), range.size());
    }
}
