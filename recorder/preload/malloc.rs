//! The malloc family. Each function has the contract of the C function that it replaces.

use core::ffi::c_int;
use core::ptr::null_mut;
use core::sync::atomic::Ordering;

use crate::real::{self, Block};
use crate::session::Session;
use crate::wire::probe::Probe;
use crate::wire::{kind, sys};
use crate::{early, probes};

/// Records `call`, which returns a new block or null. An `align` of 0 is the allocator's own.
#[inline(always)]
fn allocation(size: usize, align: usize, zeroed: bool, call: impl FnOnce() -> Block) -> Block {
    let Some(session) = Session::current() else {
        return call();
    };
    let block = session.in_allocator(call);
    let kept = if zeroed { size } else { 0 };
    // SAFETY: the block is new, and only a zeroed one has contents.
    unsafe { record(session, 0, block, size, align, zeroed, kept) };
    block
}

/// Records a new block. The `pool` is 0, or stands for a further heap.
///
/// # Safety
/// The block must not have reached the program, which may count only on its first `kept` bytes.
#[inline(always)]
pub(crate) unsafe fn record(
    session: Session,
    pool: u64,
    block: Block,
    size: usize,
    align: usize,
    zeroed: bool,
    kept: usize,
) {
    session.local.last_block.set(block);
    let (address, size) = (block as u64, size as u64);
    if pool == 0 && align == 0 && !zeroed {
        session
            .log()
            .write_allocation(kind::MALLOC, [address, size]);
    } else {
        let fields = [pool, address, size, align as u64, zeroed.into()];
        session.log().write_allocation(kind::ALLOC, fields);
    }
    // SAFETY: the caller says so.
    unsafe { probes::after_allocation(session, block, size, kept as u64) };
}

#[unsafe(no_mangle)]
pub(crate) extern "C" fn malloc(size: usize) -> Block {
    // SAFETY: any size may be asked for.
    allocation(size, 0, false, || unsafe { real::malloc(size) })
}

#[unsafe(no_mangle)]
pub(crate) extern "C" fn calloc(count: usize, size: usize) -> Block {
    // SAFETY: any size may be asked for.
    allocation(count.saturating_mul(size), 0, true, || unsafe {
        real::calloc(count, size)
    })
}

#[unsafe(no_mangle)]
pub(crate) extern "C" fn aligned_alloc(align: usize, size: usize) -> Block {
    // SAFETY: any size and alignment may be asked for.
    allocation(size, align, false, || unsafe {
        real::aligned_alloc(align, size)
    })
}

#[unsafe(no_mangle)]
pub(crate) extern "C" fn memalign(align: usize, size: usize) -> Block {
    // SAFETY: any size and alignment may be asked for.
    allocation(size, align, false, || unsafe {
        real::memalign(align, size)
    })
}

#[unsafe(no_mangle)]
pub(crate) extern "C" fn valloc(size: usize) -> Block {
    // SAFETY: any size may be asked for.
    allocation(size, sys::page_size(), false, || unsafe {
        real::valloc(size)
    })
}

#[unsafe(no_mangle)]
pub(crate) extern "C" fn pvalloc(size: usize) -> Block {
    let page = sys::page_size();
    let pages = size.checked_next_multiple_of(page).unwrap_or(size);
    // SAFETY: any size may be asked for.
    allocation(pages, page, false, || unsafe { real::pvalloc(size) })
}

#[unsafe(no_mangle)]
pub(crate) unsafe extern "C" fn posix_memalign(
    result: *mut Block,
    align: usize,
    size: usize,
) -> c_int {
    let mut error = 0;
    // SAFETY: the caller gives a place for the result.
    allocation(size, align, false, || unsafe {
        error = real::posix_memalign(result, align, size);
        if error == 0 { *result } else { null_mut() }
    });
    error
}

#[unsafe(no_mangle)]
pub(crate) unsafe extern "C" fn free(block: Block) {
    if early::owns(block) {
        return;
    }
    // SAFETY: the caller gives a live block or null.
    let call = || unsafe { real::free(block) };
    let Some(session) = Session::current() else {
        return call();
    };
    record_free(session, 0, block);
    session.in_allocator(call);
}

/// To be called before the block is released.
#[inline(always)]
pub(crate) fn record_free(session: Session, pool: u64, block: Block) {
    probes::before_release(session, block);
    match pool {
        0 => session.write(kind::FREE, [block as u64]),
        _ => session.write(kind::POOL_FREE, [pool, block as u64, 0]),
    };
}

#[unsafe(no_mangle)]
unsafe extern "C" fn free_sized(block: Block, _size: usize) {
    // SAFETY: C23 allows the size to be ignored.
    unsafe { free(block) }
}

#[unsafe(no_mangle)]
unsafe extern "C" fn free_aligned_sized(block: Block, _align: usize, _size: usize) {
    // SAFETY: C23 allows the size and alignment to be ignored.
    unsafe { free(block) }
}

/// Records `call`, which resizes `old`.
#[inline(always)]
fn resize(old: Block, size: usize, call: impl FnOnce() -> Block) -> Block {
    let Some(session) = Session::current() else {
        return call();
    };
    // SAFETY: callers give a live block or null.
    let kept = session.in_allocator(|| unsafe { probes::kept_by_realloc(old, size as u64) });
    let resizing = Resizing::begin(session, 0, old, kept);
    let block = session.in_allocator(call);
    // SAFETY: the block is new.
    unsafe { resizing.end(session, block, size, 0) };
    block
}

/// A resize that is under way.
#[derive(Clone, Copy)]
pub(crate) struct Resizing {
    pool: u64,
    old: Block,
    /// How many bytes of the new block the program may count on.
    kept: u64,
    probe: Option<Probe>,
}

impl Resizing {
    #[inline(always)]
    pub(crate) fn begin(session: Session, pool: u64, old: Block, kept: u64) -> Resizing {
        let probe = probes::before_release(session, old);
        if !old.is_null() {
            session
                .log()
                .write_allocation(kind::RESIZING, [pool, old as u64]);
        }
        Resizing {
            pool,
            old,
            kept,
            probe,
        }
    }

    /// # Safety
    /// As for [`record`].
    #[inline(always)]
    pub(crate) unsafe fn end(self, session: Session, block: Block, size: usize, align: usize) {
        if let Some(probe) = self.probe.filter(|_| block.is_null() && size != 0) {
            probes::resume(probe);
        }
        let (old, size) = (self.old as u64, size as u64);
        let fields = [self.pool, old, block as u64, size, align as u64];
        if self.old.is_null() {
            session.log().write_allocation(kind::REALLOC, fields);
        } else {
            session.write(kind::REALLOC, fields);
        }
        // SAFETY: the caller says so.
        unsafe { probes::after_allocation(session, block, size, self.kept) };
    }
}

#[unsafe(no_mangle)]
pub(crate) unsafe extern "C" fn realloc(old: Block, size: usize) -> Block {
    if !early::owns(old) {
        // SAFETY: the caller gives a live block or null.
        return resize(old, size, || unsafe { real::realloc(old, size) });
    }
    // The log never had the block from `early`, so it gets a new allocation and not a realloc.
    let block = malloc(size);
    if !block.is_null() {
        // SAFETY: `old` is early, and the new block has `size` bytes.
        unsafe { early::copy_out(old, block, size) };
    }
    block
}

#[unsafe(no_mangle)]
unsafe extern "C" fn reallocarray(old: Block, count: usize, size: usize) -> Block {
    match count.checked_mul(size) {
        // SAFETY: the caller gives a live block or null.
        Some(total) => unsafe { realloc(old, total) },
        None => resize(old, usize::MAX, || {
            // SAFETY: the location is the calling thread's own.
            unsafe { *sys::__errno_location() = real::ENOMEM };
            null_mut()
        }),
    }
}

/// Some programs call this for every block, so it is only counted, in the thread's slot.
#[unsafe(no_mangle)]
pub(crate) unsafe extern "C" fn malloc_usable_size(block: Block) -> usize {
    if let Some(session) = Session::current() {
        let after_taking_a_ring = || {
            session.write(kind::NOTHING, []);
            session.slot()
        };
        if let Some(slot) = session.slot().or_else(after_taking_a_ring) {
            let calls = &slot.usable_size_calls;
            calls.store(
                calls.load(Ordering::Relaxed).wrapping_add(1),
                Ordering::Relaxed,
            );
        }
    }
    // SAFETY: the caller gives a live block or null.
    unsafe { real::malloc_usable_size(block) }
}

#[unsafe(no_mangle)]
pub(crate) unsafe extern "C" fn mallopt(parameter: c_int, value: c_int) -> c_int {
    if let Some(session) = Session::current() {
        const M_PERTURB: c_int = -6;
        probes::TOLD_TO_FILL.fetch_or(parameter == M_PERTURB, Ordering::Relaxed);
        session.write(kind::MALLOPT, [parameter as u64, value as u64]);
    }
    // SAFETY: these are the caller's arguments.
    unsafe { real::mallopt(parameter, value) }
}

#[unsafe(no_mangle)]
pub(crate) unsafe extern "C" fn malloc_trim(pad: usize) -> c_int {
    if let Some(session) = Session::current() {
        session.write(kind::MALLOC_TRIM, [pad as u64]);
    }
    // SAFETY: this is the caller's argument.
    unsafe { real::malloc_trim(pad) }
}
