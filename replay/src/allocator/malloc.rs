//! Whichever malloc this process has, as a heap.

use std::alloc::Layout;
use std::ffi::c_void;
use std::ptr::{self, NonNull};
use std::sync::LazyLock;

use heapreplay_pools::{Error, Heap};

use super::library::object_of;

#[derive(Clone, Copy)]
pub(crate) struct Malloc;

/// Whether plain `malloc` promises the alignment. A small block may get only what fits in it.
#[inline]
fn is_plain(layout: Layout) -> bool {
    layout.align() <= (layout.size() | 1).min(align_of::<libc::max_align_t>())
}

/// C lets `malloc(0)` return null. The recorded program got a block, so we ask for a byte.
#[inline]
fn block(size: usize, allocate: impl Fn(usize) -> *mut c_void) -> Result<NonNull<u8>, Error> {
    let block = NonNull::new(allocate(size));
    let block = block.or_else(|| (size == 0).then(|| NonNull::new(allocate(1)))?);
    block.map(NonNull::cast).ok_or(Error::OutOfMemory)
}

// SAFETY: these are malloc's own promises. Catching a library that breaks them is what a worker
// process is for.
unsafe impl Heap for Malloc {
    #[inline]
    fn alloc(&mut self, layout: Layout) -> Result<NonNull<u8>, Error> {
        if is_plain(layout) {
            // SAFETY: any size may be asked for.
            return block(layout.size(), |size| unsafe { libc::malloc(size) });
        }
        block(layout.size(), |size| {
            let (mut block, align) = (ptr::null_mut(), layout.align().max(size_of::<usize>()));
            // SAFETY: the alignment is a power of two, and at least a pointer's size.
            let status = unsafe { libc::posix_memalign(&raw mut block, align, size) };
            if status == 0 { block } else { ptr::null_mut() }
        })
    }

    #[inline]
    fn alloc_zeroed(&mut self, layout: Layout) -> Result<NonNull<u8>, Error> {
        if is_plain(layout) {
            // SAFETY: any size may be asked for.
            return block(layout.size(), |size| unsafe { libc::calloc(1, size) });
        }
        let block = self.alloc(layout)?;
        // SAFETY: the block was just allocated with this size.
        unsafe { block.write_bytes(0, layout.size()) };
        Ok(block)
    }

    #[inline]
    unsafe fn realloc(
        &mut self,
        old: NonNull<u8>,
        old_layout: Layout,
        layout: Layout,
    ) -> Result<NonNull<u8>, Error> {
        if is_plain(layout) {
            // SAFETY: the caller's promise. A size of 0 would free the block.
            return block(layout.size().max(1), |size| unsafe {
                libc::realloc(old.as_ptr().cast(), size)
            });
        }
        let moved = self.alloc(layout)?;
        // SAFETY: both blocks are live, and each holds the bytes that are copied.
        unsafe {
            moved.copy_from_nonoverlapping(old, old_layout.size().min(layout.size()));
            self.free(old, old_layout);
        }
        Ok(moved)
    }

    unsafe fn usable_size(&self, block: NonNull<u8>, layout: Layout) -> usize {
        static IS_ITS_OWN: LazyLock<bool> = LazyLock::new(|| {
            object_of(libc::malloc as *const c_void)
                == object_of(libc::malloc_usable_size as *const c_void)
        });
        // If the malloc library lacks the function, the C library's would be called, and would
        // misread the block.
        if !*IS_ITS_OWN {
            return layout.size();
        }
        // SAFETY: the caller's promise.
        unsafe { libc::malloc_usable_size(block.as_ptr().cast()) }
    }

    #[inline]
    unsafe fn free(&mut self, block: NonNull<u8>, _: Layout) {
        // SAFETY: the caller's promise.
        unsafe { libc::free(block.as_ptr().cast()) };
    }
}
