//! The binary's global allocator, which keeps a worker's own data out of the malloc under test.

use std::alloc::{GlobalAlloc, Layout, System};
use std::ptr;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Mutex, OnceLock};

use dlmalloc::Dlmalloc;

use super::resident::OWN_HEAP_BYTES;
use super::{fork, locked, machine};

static APART: AtomicBool = AtomicBool::new(false);
static HEAP: Mutex<Dlmalloc<SharedPages>> = Mutex::new(Dlmalloc::new_with_allocator(SharedPages));

/// Called when the kernel refuses us memory. The abort that follows is not the allocator's fault.
pub(crate) static ON_EXHAUSTION: OnceLock<fn()> = OnceLock::new();

/// From now on, takes memory straight from the kernel.
///
/// # Safety
///
/// The global allocator has not been used yet.
pub(crate) unsafe fn keep_apart_from_malloc() {
    APART.store(true, Ordering::Relaxed);
}

/// Malloc, except in a worker that measures malloc.
pub struct OwnHeap;

/// Implements a method with the system's method of that name, or with a call on `HEAP`.
macro_rules! forward {
    ($method:ident($($argument:ident: $type:ty),*) $(-> $result:ty, $size:expr)?; $apart:ident $given:tt) => {
        #[inline]
        unsafe fn $method(&self, $($argument: $type),*) $(-> $result)? {
            // SAFETY: the caller's promises are passed on.
            unsafe {
                if APART.load(Ordering::Relaxed) {
                    locked(HEAP.lock()).$apart $given
                } else {
                    let result = System.$method($($argument),*);
                    $(machine::prefer_huge_pages(result, $size);)?
                    result
                }
            }
        }
    };
}

// SAFETY: one of two allocators serves every call, as the choice is made before the first.
unsafe impl GlobalAlloc for OwnHeap {
    forward!(alloc(layout: Layout) -> *mut u8, layout.size(); malloc(layout.size(), layout.align()));
    forward!(alloc_zeroed(layout: Layout) -> *mut u8, layout.size(); calloc(layout.size(), layout.align()));
    forward!(dealloc(block: *mut u8, layout: Layout); free(block, layout.size(), layout.align()));
    forward!(
        realloc(block: *mut u8, layout: Layout, size: usize) -> *mut u8, size;
        realloc(block, layout.size(), layout.align(), size)
    );
}

/// Every page is resident from the start and is counted, so a job whose own data grows can still
/// tell how much the allocator has.
struct SharedPages;

// SAFETY: each region is a new mapping of the size asked for, and stays to the end.
unsafe impl dlmalloc::Allocator for SharedPages {
    fn alloc(&self, size: usize) -> (*mut u8, usize, u32) {
        let Ok(start) = fork::map_own_pages(size) else {
            ON_EXHAUSTION.get().inspect(|tell| tell());
            return (ptr::null_mut(), 0, 0);
        };
        OWN_HEAP_BYTES.fetch_add(size as u64, Ordering::Relaxed);
        (start, size, 0)
    }

    fn remap(&self, _: *mut u8, _: usize, _: usize, _: bool) -> *mut u8 {
        ptr::null_mut()
    }

    fn free_part(&self, _: *mut u8, _: usize, _: usize) -> bool {
        false
    }

    fn free(&self, _: *mut u8, _: usize) -> bool {
        false
    }

    fn can_release_part(&self, _: u32) -> bool {
        false
    }

    fn allocates_zeros(&self) -> bool {
        true
    }

    fn page_size(&self) -> usize {
        // The largest that Linux has on any common processor.
        64 << 10
    }
}
