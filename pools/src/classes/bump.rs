//! Bump allocation, on bumpalo.

use std::alloc::Layout;
use std::collections::HashMap;
use std::ptr::NonNull;

use crate::arena::Lease;
use crate::error::ensure;
use crate::ranges::Range;
use crate::size::try_round_up;
use crate::{Arena, Error, FreeSupport, Heap, Identity};

/// Chunks are aligned to this much. Every block is too, so that padding is alike in every run.
pub(super) const ALIGN: usize = 16;

/// Blocks of any size that are freed only all at once.
///
/// Its chunks come from the global allocator, but count against the arena and its commit limit.
pub(super) struct Bump {
    /// Its allocation limit is kept at its present size, so that it gets a new chunk only in
    /// [`Bump::grow`].
    bump: bumpalo::Bump,
    /// The address range of each chunk, oldest first.
    chunks: Vec<Range>,
    /// The bytes skipped before each block that needed more alignment, by its address.
    skipped: HashMap<usize, usize>,
    lease: Lease,
}

impl Bump {
    pub(super) fn new(arena: &Arena) -> Bump {
        let bump = bumpalo::Bump::new();
        bump.set_allocation_limit(Some(0));
        Bump {
            bump,
            chunks: Vec::new(),
            skipped: HashMap::new(),
            lease: Lease::new(arena),
        }
    }

    #[cold]
    fn grow(&mut self, layout: Layout) -> Result<NonNull<u8>, Error> {
        let (bump, mut block) = (&self.bump, Err(Error::OutOfMemory));
        let had = bump.allocated_bytes();
        let chunk = self.lease.charge(|headroom| {
            bump.set_allocation_limit(Some(had.saturating_add(headroom)));
            let limited = headroom < layout.size().saturating_mul(2).saturating_add(4096)
                && headroom <= isize::MAX as usize;
            let error = if limited {
                Error::CommitLimit
            } else {
                Error::OutOfMemory
            };
            block = bump.try_alloc_layout(layout).map_err(|_| error);
            bump.set_allocation_limit(Some(bump.allocated_bytes()));
            // A chunk is used from the top down, and this block is the first in it.
            let limit = block?.addr().get() + layout.size();
            Ok(Range {
                base: limit - (bump.allocated_bytes() - had),
                limit,
            })
        })?;
        self.chunks.push(chunk);
        block
    }
}

impl Drop for Bump {
    fn drop(&mut self) {
        self.chunks
            .drain(..)
            .for_each(|chunk| self.lease.refund(chunk));
    }
}

// SAFETY: each block lies within its own allocation from bumpalo.
unsafe impl Heap for Bump {
    fn alloc(&mut self, layout: Layout) -> Result<NonNull<u8>, Error> {
        let padding = layout.align().saturating_sub(ALIGN);
        let size = try_round_up(layout.size().max(1).saturating_add(padding), ALIGN)?;
        let padded = Layout::from_size_align(size, ALIGN).map_err(|_| Error::OutOfMemory)?;
        let start = match self.bump.try_alloc_layout(padded) {
            Ok(start) => start,
            Err(_) => self.grow(padded)?,
        };
        if padding == 0 {
            return Ok(start);
        }
        let skip = start.addr().get().wrapping_neg() & (layout.align() - 1);
        self.skipped.insert(start.addr().get() + skip, skip);
        // SAFETY: `start` is aligned to `ALIGN`, so `skip` is at most `padding`.
        Ok(unsafe { start.add(skip) })
    }

    unsafe fn free(&mut self, _block: NonNull<u8>, _layout: Layout) {}

    fn free_support(&self) -> FreeSupport {
        FreeSupport::None
    }

    fn alignment(&self) -> usize {
        ALIGN
    }

    unsafe fn reset(&mut self) -> bool {
        // bumpalo keeps its newest chunk.
        self.bump.reset();
        self.bump
            .set_allocation_limit(Some(self.bump.allocated_bytes()));
        self.skipped.clear();
        let older = self.chunks.len().saturating_sub(1);
        self.chunks
            .drain(..older)
            .for_each(|chunk| self.lease.refund(chunk));
        true
    }

    fn footprint(&self) -> Option<usize> {
        Some(self.bump.allocated_bytes())
    }

    fn position(&self, block: NonNull<u8>) -> Option<usize> {
        let address = block.addr().get();
        let address = address - self.skipped.get(&address).unwrap_or(&0);
        let mut earlier = self.bump.allocated_bytes();
        self.chunks.iter().rev().find_map(|chunk| {
            earlier -= chunk.size();
            (chunk.base..chunk.limit)
                .contains(&address)
                .then(|| earlier + (address - chunk.base))
        })
    }

    fn identity(&self) -> Option<Identity> {
        Some(self.lease.identity)
    }

    fn check(&self) -> Result<(), String> {
        let charged: usize = self.chunks.iter().map(|chunk| chunk.size()).sum();
        let held = self.bump.allocated_bytes();
        ensure!(
            charged == held,
            "{charged} bytes are charged to the arena, but {held} are held"
        );
        Ok(())
    }
}
