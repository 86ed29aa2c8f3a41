//! Records allocator-api2 allocators, each as a pool.

use std::alloc::Layout;
use std::ptr::NonNull;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

use allocator_api2::alloc::{AllocError, Allocator};
use bumpalo::Bump;

use super::recorder::Recorder;
use super::session::Session;
use crate::wire::kind;

type Allocation = Result<NonNull<[u8]>, AllocError>;

/// One pool in the log. Empty blocks are left out: many can share one address.
struct PoolLog {
    session: Arc<Session>,
    pool: u64,
}

impl PoolLog {
    fn new(recorder: &Recorder, class: &str, name: &str) -> PoolLog {
        // Far above the numbers by which arenas name their pools.
        static NEXT: AtomicU64 = AtomicU64::new(1 << 48);
        let pool = NEXT.fetch_add(1, Ordering::Relaxed);
        let session = recorder.session.clone();
        session.emit(|log| {
            log.write_text(kind::POOL_CREATE, [pool, 0], class.as_bytes());
            log.write_text(kind::LABEL, [pool], name.as_bytes());
        });
        PoolLog { session, pool }
    }

    #[inline]
    fn allocated(&self, layout: Layout, zeroed: bool, result: Allocation) -> Allocation {
        if layout.size() != 0 {
            let (size, align) = (layout.size() as u64, layout.align() as u64);
            let fields = [self.pool, address(result), size, align, zeroed.into()];
            (self.session).emit(|log| log.write_allocation(kind::ALLOC, fields));
        }
        result
    }

    #[inline]
    fn freeing(&self, block: NonNull<u8>, layout: Layout) {
        // The size is left out, as it may be anything up to what the allocator granted.
        if layout.size() != 0 {
            let fields = [self.pool, block.addr().get() as u64, 0];
            self.session.emit(|log| log.write(kind::POOL_FREE, fields));
        }
    }

    #[inline]
    fn resize(
        &self,
        block: NonNull<u8>,
        old: Layout,
        new: Layout,
        call: impl FnOnce() -> Allocation,
    ) -> Allocation {
        if old.size() == 0 {
            return self.allocated(new, false, call());
        }
        let block = block.addr().get() as u64;
        (self.session).emit(|log| log.write_allocation(kind::RESIZING, [self.pool, block]));
        let result = call();
        let (address, size) = match (new.size(), result) {
            (0, Ok(_)) => (0, 0),
            // A failure with size 0 would read as a free.
            (size, _) => (address(result), size.max(1) as u64),
        };
        let fields = [self.pool, block, address, size, new.align() as u64];
        self.session.emit(|log| log.write(kind::REALLOC, fields));
        result
    }

    fn resetting(&self) {
        (self.session).emit(|log| log.write(kind::POOL_RESET, [self.pool]));
    }
}

impl Drop for PoolLog {
    fn drop(&mut self) {
        (self.session).emit(|log| log.write(kind::POOL_DESTROY, [self.pool]));
    }
}

fn address(result: Allocation) -> u64 {
    result.map_or(0, |block| block.addr().get() as u64)
}

/// An allocator whose calls are logged, as a pool of the program's own.
///
/// ```
/// use allocator_api2::{alloc::Global, vec::Vec};
/// use heapreplay_recorder::{Recorded, Recorder};
///
/// # let folder = tempfile::tempdir()?;
/// # let path = folder.path().join("trace.evlog");
/// let recorder = Recorder::create(path)?;
/// let allocator = Recorded::new(Global, &recorder, "tokens");
/// Vec::new_in(&allocator).extend(0..1000);
/// # Ok::<(), Box<dyn std::error::Error>>(())
/// ```
pub struct Recorded<A> {
    log: PoolLog,
    inner: A,
}

impl<A> Recorded<A> {
    /// Wraps `inner`, which gets the label `name` in the log.
    pub fn new(inner: A, recorder: &Recorder, name: &str) -> Recorded<A> {
        Recorded {
            log: PoolLog::new(recorder, "", name),
            inner,
        }
    }

    /// Calls `reset`, which releases every block at once, and logs that.
    pub fn reset_with(&mut self, reset: impl FnOnce(&mut A)) {
        self.log.resetting();
        reset(&mut self.inner);
    }
}

/// A [`Bump`] whose calls and resets are logged, as a pool of class `bump`.
pub struct RecordedBump {
    log: PoolLog,
    inner: Bump,
}

impl RecordedBump {
    /// Wraps `bump`, which gets the label `name` in the log.
    pub fn new(bump: Bump, recorder: &Recorder, name: &str) -> RecordedBump {
        RecordedBump {
            log: PoolLog::new(recorder, "bump", name),
            inner: bump,
        }
    }

    /// As [`Bump::alloc`].
    pub fn alloc<T>(&self, value: T) -> &mut T {
        allocator_api2::boxed::Box::leak(allocator_api2::boxed::Box::new_in(value, self))
    }

    /// As [`Bump::reset`].
    pub fn reset(&mut self) {
        self.log.resetting();
        self.inner.reset();
    }
}

macro_rules! forward_and_log {
    () => {
        #[inline]
        fn allocate(&self, layout: Layout) -> Allocation {
            self.log.allocated(layout, false, Allocator::allocate(&&self.inner, layout))
        }

        #[inline]
        fn allocate_zeroed(&self, layout: Layout) -> Allocation {
            self.log.allocated(layout, true, Allocator::allocate_zeroed(&&self.inner, layout))
        }

        #[inline]
        unsafe fn deallocate(&self, block: NonNull<u8>, layout: Layout) {
            self.log.freeing(block, layout);
            // SAFETY: the block came from the inner allocator, whose contract the caller keeps.
            unsafe { Allocator::deallocate(&&self.inner, block, layout) }
        }

        forward_and_log!(grow, grow_zeroed, shrink);
    };
    ($($resize:ident),*) => {$(
        #[inline]
        unsafe fn $resize(&self, block: NonNull<u8>, old: Layout, new: Layout) -> Allocation {
            // SAFETY: the block came from the inner allocator, whose contract the caller keeps.
            let call = || unsafe { Allocator::$resize(&&self.inner, block, old, new) };
            self.log.resize(block, old, new, call)
        }
    )*};
}

// SAFETY: every block is the inner allocator's, and lasts as long as that says.
unsafe impl<A: Allocator> Allocator for Recorded<A> {
    forward_and_log!();
}

// SAFETY: a bump's blocks are in chunks that do not move with it, and a reset needs `&mut self`.
unsafe impl Allocator for RecordedBump {
    forward_and_log!();
}
