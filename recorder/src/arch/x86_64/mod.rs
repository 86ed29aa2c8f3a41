//! x86-64.

#[allow(unused, reason = "only the preload library has entry points")]
pub(crate) mod entry_points;

use core::arch::asm;
use core::sync::atomic::AtomicU64;

pub(crate) const LARGEST_PAGE: usize = 4 << 10;

/// The registers that unwinding needs, by their DWARF numbers.
pub(crate) mod register {
    /// The frame pointer, `rbp`.
    pub(crate) const BASE: u64 = 6;
    pub(crate) const STACK: u64 = 7;
    pub(crate) const RETURN_ADDRESS: u64 = 16;
    /// The code to which a signal handler returns: `mov rax, 15` and `syscall`.
    pub(crate) const SIGNAL_RETURN: &[u8] = b"\x48\xc7\xc0\x0f\0\0\0\x0f\x05";
    /// Where the registers of [`here`] are, above the stack pointer of that code.
    pub(crate) const IN_SIGNAL_CONTEXT: [u64; 3] = [168, 160, 120];
    /// A call leaves its return address on the stack, and in no register.
    pub(crate) const LINK_IN_SIGNAL_CONTEXT: Option<u64> = None;

    /// The instruction, stack and frame pointers of the function that this is inlined into.
    #[inline(always)]
    pub(crate) fn here() -> [u64; 3] {
        let (address, stack, base);
        // SAFETY: this only copies registers.
        unsafe {
            core::arch::asm!(
                "mov rdx, rbp",
                "mov rcx, rsp",
                "lea rax, [rip]",
                out("rax") address,
                out("rcx") stack,
                out("rdx") base,
                options(nomem, nostack, preserves_flags),
            );
        }
        [address, stack, base]
    }

    /// Return addresses are never signed here.
    pub(crate) fn without_signature(address: u64) -> u64 {
        address
    }
}

/// The address of a symbol that the loader found when the program started, or null. Unlike a
/// `dlsym` that fails, it allocates nothing.
macro_rules! weak_symbol {
    ($name:ident) => {{
        let address: *mut core::ffi::c_void;
        #[allow(unused_unsafe, reason = "some callers are in an unsafe block already")]
        // SAFETY: this reads the symbol's entry in the global offset table.
        unsafe {
            core::arch::asm!(
                concat!(".weak ", stringify!($name)),
                concat!("mov {}, [rip + ", stringify!($name), "@GOTPCREL]"),
                out(reg) address,
                options(nostack, pure, nomem, preserves_flags),
            );
        }
        address
    }};
}
pub(crate) use weak_symbol;

pub(crate) fn thread_pointer() -> u64 {
    let pointer;
    // SAFETY: the ABI keeps the thread pointer in the first word that it points to.
    unsafe {
        asm!("mov {}, fs:[0]", out(reg) pointer, options(nostack, readonly, preserves_flags))
    };
    pointer
}

/// Reads a word whatever owns it, which a Rust read may not.
///
/// # Safety
/// The eight bytes must be readable.
#[inline(always)]
pub(crate) unsafe fn load(address: u64) -> u64 {
    let word;
    // SAFETY: the caller says that it is readable.
    unsafe {
        asm!("mov {}, [{}]", lateout(reg) word, in(reg) address, options(nostack, readonly, preserves_flags));
    }
    word
}

/// Adds one to the counter and returns the old count, or returns `None` if the process may have
/// several threads. The add is one instruction, so a signal handler cannot split it. It has no
/// `lock` prefix, which would make it wait for the program's pending stores.
#[inline(always)]
pub(crate) fn count_if_alone(counter: &AtomicU64) -> Option<u64> {
    // It is null before glibc 2.32.
    let alone = weak_symbol!(__libc_single_threaded).cast::<u8>();
    // SAFETY: glibc clears the flag before a second thread starts, and lets any thread read it.
    if alone.is_null() || unsafe { alone.read_volatile() } == 0 {
        return None;
    }
    let mut count = 1_u64;
    // SAFETY: the counter is live, and glibc knows of no other thread that could use it.
    unsafe { asm!("xadd [{}], {}", in(reg) counter, inout(reg) count, options(nostack)) };
    Some(count)
}

/// The collector runs on another core, and fetching a cache line from there can take longer than
/// the call that is being recorded.
#[inline(always)]
pub(crate) fn prefetch_to_write(word: &AtomicU64) {
    // SAFETY: it is only a hint.
    unsafe { asm!("prefetchw [{}]", in(reg) word, options(nostack, readonly, preserves_flags)) };
}
