//! Room on both sides of each block, where the MPS's debugging pools keep their fenceposts.

use std::alloc::Layout;
use std::ptr::NonNull;

use crate::size::{block_size, round_up};
use crate::{Class, Error, Heap, Identity};

/// A heap whose blocks lie in the middle of larger blocks of another. The fences are not written.
pub(super) struct Fenced<Inner> {
    inner: Inner,
    /// A multiple of the alignment.
    fence: usize,
}

impl<Inner: Heap> Fenced<Inner> {
    pub(super) fn new(inner: Inner, class: &Class) -> Fenced<Inner> {
        let fence = round_up(class.fence, class.align);
        Fenced { inner, fence }
    }

    /// The inner heap's block for `layout`, and the offset in it of the caller's.
    fn around(&self, layout: Layout) -> Option<(Layout, usize)> {
        let offset = self.fence.checked_next_multiple_of(layout.align())?;
        let size = block_size(layout.size(), self.alignment());
        let size = size.checked_add(offset)?.checked_add(self.fence)?;
        Some((Layout::from_size_align(size, layout.align()).ok()?, offset))
    }
}

// SAFETY: each block lies inside a block of the inner heap, at an offset that keeps its alignment.
unsafe impl<Inner: Heap> Heap for Fenced<Inner> {
    fn alloc(&mut self, layout: Layout) -> Result<NonNull<u8>, Error> {
        let (outer, offset) = self.around(layout).ok_or(Error::OutOfMemory)?;
        let start = self.inner.alloc(outer)?;
        // SAFETY: the offset is inside the block that was just allocated.
        Ok(unsafe { start.add(offset) })
    }

    unsafe fn free(&mut self, block: NonNull<u8>, layout: Layout) {
        if let Some((outer, offset)) = self.around(layout)
            && let Some(start) = NonNull::new(block.as_ptr().wrapping_sub(offset))
        {
            // SAFETY: `alloc` got this block of the inner heap for the same layout.
            unsafe { self.inner.free(start, outer) };
        }
    }

    fn alignment(&self) -> usize {
        self.inner.alignment()
    }

    unsafe fn reset(&mut self) -> bool {
        // SAFETY: the caller's promise.
        unsafe { self.inner.reset() }
    }

    fn footprint(&self) -> Option<usize> {
        self.inner.footprint()
    }

    fn position(&self, block: NonNull<u8>) -> Option<usize> {
        self.inner.position(block)
    }

    fn identity(&self) -> Option<Identity> {
        self.inner.identity()
    }

    fn check(&self) -> Result<(), String> {
        self.inner.check()
    }
}
