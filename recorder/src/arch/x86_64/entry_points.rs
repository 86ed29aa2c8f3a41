//! What the preload library needs and stable Rust cannot say: initial-exec thread-local storage,
//! variadic functions, functions that return twice, and frames that exceptions pass through.

use core::ffi::{CStr, c_int};

/// The relocations by which the loader stores a symbol's address: `R_X86_64_64`,
/// `R_X86_64_GLOB_DAT` and `R_X86_64_JUMP_SLOT`.
pub(crate) const BINDING_RELOCATIONS: [u32; 3] = [1, 6, 7];

/// The present versions of the functions that glibc also has in an older form, which behaves
/// differently. Before glibc 2.36, `dlsym` with `RTLD_NEXT` gives the older one.
pub(crate) const VERSIONS: [(&CStr, &CStr); 3] = [
    (c"posix_spawn", c"GLIBC_2.15"),
    (c"posix_spawnp", c"GLIBC_2.15"),
    (c"realpath", c"GLIBC_2.3"),
];

/// The length of the jump that starts a hook, and how far that can go.
pub(crate) const JUMP_BYTES: usize = 5;
pub(crate) const JUMP_REACH: usize = 1 << 31;

/// Makes the processor see new instructions at these bytes, which this one does by itself.
pub(crate) unsafe fn code_has_changed(_address: usize, _size: usize) {}

/// What the loader adds to the protection of a file's code, given its note of properties.
pub(crate) fn code_protection(_properties: &[u8]) -> c_int {
    0
}

/// Makes a system call without the C library. A failure gives the negated error number.
///
/// # Safety
/// The call must be sound with these arguments.
pub(crate) unsafe fn system_call(number: i64, arguments: [u64; 6]) -> i64 {
    let result;
    // SAFETY: this is the kernel's calling convention, and the caller answers for the call.
    unsafe {
        core::arch::asm!(
            "syscall",
            inlateout("rax") number => result,
            in("rdi") arguments[0],
            in("rsi") arguments[1],
            in("rdx") arguments[2],
            in("r10") arguments[3],
            in("r8") arguments[4],
            in("r9") arguments[5],
            out("rcx") _,
            out("r11") _,
            options(nostack),
        );
    }
    result
}

/// The address of the calling thread's own `heapreplay_local`.
#[inline(always)]
pub(crate) fn thread_state() -> *const u8 {
    let address;
    // SAFETY: this is the ABI's sequence for initial-exec storage.
    unsafe {
        core::arch::asm!(
            "mov {0}, qword ptr fs:[0]",
            "add {0}, qword ptr [rip + heapreplay_local@GOTTPOFF]",
            out(reg) address,
            options(nostack, pure, nomem),
        );
    }
    address
}

/// Defines the variadic `name(path, ...)` to call `target(path, list)`. To make the list, it pops
/// the return address and pushes the five arguments that came in registers, so that they lie just
/// below those that came on the stack.
macro_rules! list_as_array {
    ($name:ident => $target:path) => {
        crate::arch::exported!($name:
            "pop rax",
            "push r9", "push r8", "push rcx", "push rdx", "push rsi",
            "mov rsi, rsp",
            "push rax",
            "call {target}",
            "pop rcx",
            "add rsp, 40",
            "push rcx",
            "ret",
            target = sym $target,
        );
    };
}

/// Defines `name` to set the `AtomicBool` in `flag`, and to jump to the address in `real`. A call
/// would not do for `vfork`: the child returns first, and would wreck the frame that the parent has
/// yet to return through.
macro_rules! flag_and_jump {
    ($name:ident => $flag:path, $real:path) => {
        crate::arch::exported!($name:
            "mov byte ptr [rip + {flag}], 1",
            "jmp qword ptr [rip + {real}]",
            flag = sym $flag,
            real = sym $real,
        );
    };
}

/// Defines `name` to jump to `target`, with the address `offset` bytes into `table` as a fourth
/// argument.
macro_rules! with_fourth_argument {
    ($name:ident => $target:path, $table:path, $offset:expr) => {
        crate::arch::exported!($name:
            "lea rcx, [rip + {table} + {offset}]",
            "jmp {target}",
            table = sym $table,
            offset = const $offset,
            target = sym $target,
        );
    };
}

/// Defines `name` as any `new`, with its operator as a fourth argument. If the operator's first
/// word is not null, it jumps there. Otherwise `try_new` gives a block and a real operator. If
/// there is such an operator, it is called, and `after_real_new` gets its block as a third argument.
macro_rules! operator_new {
    ($name:ident, $try_new:path, $after_real_new:path) => {
        #[unsafe(naked)]
        unsafe extern "C" fn $name() {
            core::arch::naked_asm!(
                ".cfi_startproc",
                "mov rax, [rcx]",
                "test rax, rax",
                "jz 2f",
                "jmp rax",
                "2: sub rsp, 40",
                ".cfi_def_cfa_offset 48",
                "mov [rsp], rdi",
                "mov [rsp + 8], rsi",
                "mov [rsp + 16], rdx",
                "mov [rsp + 24], rcx",
                "call {try_new}",
                "test rdx, rdx",
                "jz 3f",
                "mov rax, rdx",
                "mov rdi, [rsp]",
                "mov rsi, [rsp + 8]",
                "mov rdx, [rsp + 16]",
                "call rax",
                "mov rdi, [rsp]",
                "mov rsi, [rsp + 8]",
                "mov rdx, rax",
                "mov rcx, [rsp + 24]",
                "call {after_real_new}",
                "3: add rsp, 40",
                ".cfi_def_cfa_offset 8",
                "ret",
                ".cfi_endproc",
                try_new = sym $try_new,
                after_real_new = sym $after_real_new,
            )
        }
    };
}

/// Defines `name()` to call `target` with the address that it is to return to.
macro_rules! with_return_address {
    ($name:ident => $target:path) => {
        crate::arch::exported!($name: "mov rdi, [rsp]", "jmp {target}", target = sym $target);
    };
}

/// Defines `name`, to which hooks lead with their descriptions in `r11`. It puts the six arguments
/// and that in a `frame`, and `before` gives the original function and whether to call `after` with
/// its result. An exception that passes calls the `personality` routine.
macro_rules! dispatcher {
    ($name:ident, $frame:ty, $before:path, $after:path, $personality:path) => {
        #[unsafe(naked)]
        pub(super) unsafe extern "C" fn $name() {
            core::arch::naked_asm!(
                ".cfi_startproc",
                ".cfi_personality 0x1b, {personality}",
                "endbr64",
                "sub rsp, {size}",
                ".cfi_adjust_cfa_offset {size}",
                "mov [rsp], rdi", "mov [rsp + 8], rsi", "mov [rsp + 16], rdx",
                "mov [rsp + 24], rcx", "mov [rsp + 32], r8", "mov [rsp + 40], r9",
                "mov [rsp + 48], r11",
                "mov rdi, rsp",
                "call {before}",
                "test dl, dl",
                "mov rdi, [rsp]", "mov rsi, [rsp + 8]", "mov rdx, [rsp + 16]",
                "mov rcx, [rsp + 24]", "mov r8, [rsp + 32]", "mov r9, [rsp + 40]",
                "jz 2f",
                "call rax",
                "mov rdi, rsp",
                "mov rsi, rax",
                "call {after}",
                "add rsp, {size}",
                ".cfi_adjust_cfa_offset -{size}",
                "ret",
                ".cfi_adjust_cfa_offset {size}",
                "2: add rsp, {size}",
                ".cfi_adjust_cfa_offset -{size}",
                "jmp rax",
                ".cfi_endproc",
                size = const size_of::<$frame>() | 8,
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
