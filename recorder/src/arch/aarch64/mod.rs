//! aarch64.

#[allow(unused, reason = "only the preload library has entry points")]
pub(crate) mod entry_points;

use core::arch::asm;
use core::sync::atomic::AtomicU64;

pub(crate) const LARGEST_PAGE: usize = 64 << 10;

/// The registers that unwinding needs, by their DWARF numbers.
pub(crate) mod register {
    /// The frame pointer, `x29`.
    pub(crate) const BASE: u64 = 29;
    pub(crate) const STACK: u64 = 31;
    pub(crate) const RETURN_ADDRESS: u64 = 30;
    /// The code to which a signal handler returns: `mov x8, #139` and `svc #0`.
    pub(crate) const SIGNAL_RETURN: &[u8] = b"\x68\x11\x80\xd2\x01\x00\x00\xd4";
    /// Where the registers of [`here`] are, above the stack pointer of that code.
    pub(crate) const IN_SIGNAL_CONTEXT: [u64; 3] = [568, 560, 544];
    /// Where the register is in which a call leaves its return address.
    pub(crate) const LINK_IN_SIGNAL_CONTEXT: Option<u64> = Some(552);

    /// The instruction, stack and frame pointers of the function that this is inlined into.
    #[inline(always)]
    pub(crate) fn here() -> [u64; 3] {
        let (address, stack, base);
        // SAFETY: this only copies registers. Its use of `x30` makes the function save that first.
        unsafe {
            core::arch::asm!(
                "mov x0, x29",
                "mov x1, sp",
                "adr x30, . + 4",
                out("x0") base,
                out("x1") stack,
                out("x30") address,
                options(nomem, nostack, preserves_flags),
            );
        }
        [address, stack, base]
    }

    /// Takes off the signature that pointer authentication puts in a return address's high bits.
    #[inline(always)]
    pub(crate) fn without_signature(mut address: u64) -> u64 {
        // SAFETY: it changes only this register, and nothing on a processor without the feature.
        unsafe {
            core::arch::asm!("xpaclri", inout("x30") address, options(pure, nomem, nostack));
        }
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
                concat!("adrp {0}, :got:", stringify!($name)),
                concat!("ldr {0}, [{0}, :got_lo12:", stringify!($name), "]"),
                out(reg) address,
                options(nostack, pure, nomem, preserves_flags),
            );
        }
        address
    }};
}
pub(crate) use weak_symbol;

#[inline(always)]
pub(crate) fn thread_pointer() -> u64 {
    let pointer;
    // SAFETY: this only copies a register.
    unsafe { asm!("mrs {}, tpidr_el0", out(reg) pointer, options(nostack, pure, nomem)) };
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
    unsafe { asm!("ldr {}, [{}]", lateout(reg) word, in(reg) address, options(nostack, readonly)) };
    word
}

/// Only an atomic add is safe from signal handlers here, so a lone thread has no quicker way.
#[inline(always)]
pub(crate) fn count_if_alone(_: &AtomicU64) -> Option<u64> {
    None
}

#[inline(always)]
pub(crate) fn prefetch_to_write(word: &AtomicU64) {
    // SAFETY: it is only a hint.
    unsafe { asm!("prfm pstl1keep, [{}]", in(reg) word, options(nostack, readonly)) };
}
