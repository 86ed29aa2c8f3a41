//! A Rust `GlobalAlloc`, as a heap.

use std::alloc::{GlobalAlloc, Layout};
use std::ptr::NonNull;

use heapreplay_pools::{Error, Heap};

pub(super) struct Global<'a, A>(pub(super) &'a A);

/// `GlobalAlloc` has no empty blocks.
fn nonzero(layout: Layout) -> Layout {
    Layout::from_size_align(layout.size().max(1), layout.align()).unwrap_or(layout)
}

fn returned(block: *mut u8) -> Result<NonNull<u8>, Error> {
    NonNull::new(block).ok_or(Error::OutOfMemory)
}

// SAFETY: `GlobalAlloc` makes the same promises.
unsafe impl<A: GlobalAlloc> Heap for Global<'_, A> {
    fn alloc(&mut self, layout: Layout) -> Result<NonNull<u8>, Error> {
        // SAFETY: the size is not zero.
        returned(unsafe { self.0.alloc(nonzero(layout)) })
    }

    fn alloc_zeroed(&mut self, layout: Layout) -> Result<NonNull<u8>, Error> {
        // SAFETY: the size is not zero.
        returned(unsafe { self.0.alloc_zeroed(nonzero(layout)) })
    }

    unsafe fn free(&mut self, block: NonNull<u8>, layout: Layout) {
        // SAFETY: the block is live, and this is the layout that it was given.
        unsafe { self.0.dealloc(block.as_ptr(), nonzero(layout)) }
    }

    unsafe fn realloc(
        &mut self,
        block: NonNull<u8>,
        old: Layout,
        new: Layout,
    ) -> Result<NonNull<u8>, Error> {
        if old.align() == new.align() {
            let size = nonzero(new).size();
            // SAFETY: as in `free`, and the size is that of a layout with this alignment.
            return returned(unsafe { self.0.realloc(block.as_ptr(), nonzero(old), size) });
        }
        // `GlobalAlloc::realloc` cannot change a block's alignment.
        let moved = self.alloc(new)?;
        // SAFETY: both blocks are live and hold this many bytes.
        unsafe { moved.copy_from(block, old.size().min(new.size())) };
        // SAFETY: the caller's promise.
        unsafe { self.free(block, old) };
        Ok(moved)
    }
}
