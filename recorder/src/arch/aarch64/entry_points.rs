//! What the preload library needs and stable Rust cannot say. x86-64's module describes each item.
//!
//! The library is not marked for branch target identification, so its functions need no `bti`.

use core::arch::asm;
use core::ffi::{CStr, c_int, c_ulong};

/// `R_AARCH64_ABS64`, `R_AARCH64_GLOB_DAT` and `R_AARCH64_JUMP_SLOT`.
pub(crate) const BINDING_RELOCATIONS: [u32; 3] = [257, 1025, 1026];
pub(crate) const VERSIONS: [(&CStr, &CStr); 0] = [];
pub(crate) const JUMP_BYTES: usize = 4;
pub(crate) const JUMP_REACH: usize = 1 << 27;

/// Cleans the data cache and then drops the instruction cache, as the architecture's manual lays down.
pub(crate) unsafe fn code_has_changed(address: usize, size: usize) {
    /// No cache line is shorter.
    const LINE: usize = 16;
    let lines = (address / LINE * LINE..address + size).step_by(LINE);
    // SAFETY: the caller has just written these bytes, and Linux lets any process do this.
    unsafe {
        (lines.clone()).for_each(|line| asm!("dc cvau, {}", in(reg) line));
        asm!("dsb ish");
        lines.for_each(|line| asm!("ic ivau, {}", in(reg) line));
        asm!("dsb ish", "isb");
    }
}

/// `PROT_BTI`, if the file asks for branch target identification and the processor has it.
pub(crate) fn code_protection(properties: &[u8]) -> c_int {
    const AT_HWCAP2: c_ulong = 26;
    const HWCAP2_BTI: c_ulong = 1 << 17;
    unsafe extern "C" {
        safe fn getauxval(kind: c_ulong) -> c_ulong;
    }
    // `GNU_PROPERTY_AARCH64_FEATURE_1_AND` and its length come before the bits of the features.
    let asks = |words: &[[u8; 8]]| words[0] == *b"\0\0\0\xc0\x04\0\0\0" && words[1][0] & 1 != 0;
    let is_asked = properties.as_chunks().0.windows(2).any(asks);
    c_int::from(is_asked && getauxval(AT_HWCAP2) & HWCAP2_BTI != 0) << 4
}

pub(crate) unsafe fn system_call(number: i64, [a, b, c, d, e, f]: [u64; 6]) -> i64 {
    let result;
    // SAFETY: this is the kernel's calling convention, and the caller answers for the call.
    unsafe {
        asm!(
            "svc 0",
            in("x8") number,
            inlateout("x0") a => result, in("x1") b, in("x2") c, in("x3") d, in("x4") e, in("x5") f,
            options(nostack),
        );
    }
    result
}

#[inline(always)]
pub(crate) fn thread_state() -> *const u8 {
    let offset: u64;
    // SAFETY: this is the ABI's sequence for initial-exec storage.
    unsafe {
        asm!(
            "adrp {0}, :gottprel:heapreplay_local",
            "ldr {0}, [{0}, :gottprel_lo12:heapreplay_local]",
            out(reg) offset,
            options(nostack, pure, nomem),
        );
    }
    super::thread_pointer().wrapping_add(offset) as *const u8
}

/// It stores the seven arguments that came in registers just below those that came on the stack.
macro_rules! list_as_array {
    ($name:ident => $target:path) => {
        crate::arch::exported!($name:
            "stp x30, x1, [sp, -64]!",
            "stp x2, x3, [sp, 16]", "stp x4, x5, [sp, 32]", "stp x6, x7, [sp, 48]",
            "add x1, sp, 8",
            "bl {target}",
            "ldr x30, [sp], 64",
            "ret",
            target = sym $target,
        );
    };
}

macro_rules! flag_and_jump {
    ($name:ident => $flag:path, $real:path) => {
        crate::arch::exported!($name:
            "mov w17, 1",
            "adrp x16, {flag}", "strb w17, [x16, :lo12:{flag}]",
            "adrp x16, {real}", "ldr x16, [x16, :lo12:{real}]",
            "br x16",
            flag = sym $flag,
            real = sym $real,
        );
    };
}

macro_rules! with_fourth_argument {
    ($name:ident => $target:path, $table:path, $offset:expr) => {
        crate::arch::exported!($name:
            "adrp x3, {table} + {offset}",
            "add x3, x3, :lo12:{table} + {offset}",
            "b {target}",
            table = sym $table,
            offset = const $offset,
            target = sym $target,
        );
    };
}

// A function that checks its callers can be jumped to only through `x16` or `x17`.
macro_rules! operator_new {
    ($name:ident, $try_new:path, $after_real_new:path) => {
        #[unsafe(naked)]
        unsafe extern "C" fn $name() {
            core::arch::naked_asm!(
                ".cfi_startproc",
                "ldr x16, [x3]",
                "cbz x16, 2f",
                "br x16",
                "2: stp x29, x30, [sp, -48]!",
                ".cfi_def_cfa_offset 48", ".cfi_offset x29, -48", ".cfi_offset x30, -40",
                "mov x29, sp",
                "stp x0, x1, [sp, 16]", "stp x2, x3, [sp, 32]",
                "bl {try_new}",
                "cbz x1, 3f",
                "mov x16, x1",
                "ldp x0, x1, [sp, 16]", "ldr x2, [sp, 32]",
                "blr x16",
                "mov x2, x0",
                "ldp x0, x1, [sp, 16]", "ldr x3, [sp, 40]",
                "bl {after_real_new}",
                "3: ldp x29, x30, [sp], 48",
                ".cfi_def_cfa_offset 0", ".cfi_restore x29", ".cfi_restore x30",
                "ret",
                ".cfi_endproc",
                try_new = sym $try_new,
                after_real_new = sym $after_real_new,
            )
        }
    };
}

macro_rules! with_return_address {
    ($name:ident => $target:path) => {
        crate::arch::exported!($name: "mov x0, x30", "b {target}", target = sym $target);
    };
}

/// Hooks bring their descriptions in `x17`.
macro_rules! dispatcher {
    ($name:ident, $frame:ty, $before:path, $after:path, $personality:path) => {
        #[unsafe(naked)]
        pub(super) unsafe extern "C" fn $name() {
            core::arch::naked_asm!(
                ".cfi_startproc",
                ".cfi_personality 0x1b, {personality}",
                "stp x29, x30, [sp, -{size}]!",
                ".cfi_def_cfa_offset {size}", ".cfi_offset x29, -{size}", ".cfi_offset x30, 8 - {size}",
                "mov x29, sp",
                "stp x0, x1, [sp, 16]", "stp x2, x3, [sp, 32]", "stp x4, x5, [sp, 48]",
                "str x17, [sp, 64]",
                "add x0, sp, 16",
                "bl {before}",
                "mov x16, x0",
                "tst w1, 1",
                "ldp x0, x1, [sp, 16]", "ldp x2, x3, [sp, 32]", "ldp x4, x5, [sp, 48]",
                "b.eq 2f",
                "blr x16",
                "mov x1, x0",
                "add x0, sp, 16",
                "bl {after}",
                "adr x16, 3f",
                "2: ldp x29, x30, [sp], {size}",
                ".cfi_def_cfa_offset 0", ".cfi_restore x29", ".cfi_restore x30",
                "br x16",
                "3: ret",
                ".cfi_endproc",
                size = const size_of::<$frame>().next_multiple_of(16) + 16,
                before = sym $before,
                after = sym $after,
                personality = sym $personality,
            )
        }
    };
}

pub(crate) use {
    dispatcher, flag_and_jump, list_as_array, operator_new, with_fourth_argument,
    with_return_address,
};
