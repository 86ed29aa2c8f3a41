//! Shortcuts that x86-64 offers. Elsewhere the rings work the same, only slower.
//!
//! The collector runs on another core, and fetching a cache line from there can take longer than
//! the call that is being recorded.

#[cfg(target_arch = "x86_64")]
use core::arch::asm;
use core::sync::atomic::AtomicU64;

/// Adds one to the counter and returns the old count, or returns `None` if the process may have
/// several threads. The add is one instruction, so a signal handler cannot split it. It has no
/// `lock` prefix, which would make it wait for the program's pending stores.
#[cfg(target_arch = "x86_64")]
#[inline(always)]
pub(crate) fn count_if_alone(counter: &AtomicU64) -> Option<u64> {
    let alone: *const u8;
    // SAFETY: this reads the symbol's entry in the global offset table: null before glibc 2.32.
    unsafe {
        asm!(
            ".weak __libc_single_threaded",
            "mov {}, [rip + __libc_single_threaded@GOTPCREL]",
            out(reg) alone,
            options(nostack, pure, nomem, preserves_flags),
        );
    }
    // SAFETY: glibc clears the flag before a second thread starts, and lets any thread read it.
    if alone.is_null() || unsafe { alone.read_volatile() } == 0 {
        return None;
    }
    let mut count = 1_u64;
    // SAFETY: the counter is live, and glibc knows of no other thread that could use it.
    unsafe { asm!("xadd [{}], {}", in(reg) counter, inout(reg) count, options(nostack)) };
    Some(count)
}

#[cfg(not(target_arch = "x86_64"))]
pub(crate) fn count_if_alone(_: &AtomicU64) -> Option<u64> {
    None
}

#[inline(always)]
pub(crate) fn prefetch_to_write(_word: &AtomicU64) {
    #[cfg(target_arch = "x86_64")]
    // SAFETY: it is only a hint.
    unsafe {
        asm!("prefetchw [{}]", in(reg) _word, options(nostack, readonly, preserves_flags));
    }
}
