//! What stable Rust cannot say: initial-exec thread-local storage, weak symbols, variadic
//! functions, and functions that return twice.

use core::arch::{asm, global_asm, naked_asm};

use crate::session::Local;
use crate::{launch, lifecycle, real};

global_asm!(
    ".section .tbss,\"awT\",@nobits",
    ".balign 64",
    ".globl heapreplay_local",
    ".hidden heapreplay_local",
    "heapreplay_local: .zero {size}",
    ".text",
    // The precompiled `core` refers to this, though nothing here unwinds.
    ".globl rust_eh_personality",
    ".hidden rust_eh_personality",
    "rust_eh_personality: ud2",
    size = const size_of::<Local>(),
);

/// The calling thread's state. It is not `Sync`, so the reference cannot outlive the thread.
#[inline(always)]
pub(crate) fn local() -> &'static Local {
    let address: *const Local;
    // SAFETY: this is the ABI's sequence for the storage above, and all zeros is a valid `Local`.
    unsafe {
        asm!(
            "mov {0}, qword ptr fs:[0]",
            "add {0}, qword ptr [rip + heapreplay_local@GOTTPOFF]",
            out(reg) address,
            options(nostack, pure, nomem),
        );
        &*address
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
                options(nostack, pure, nomem),
            );
        }
        address
    }};
}
pub(crate) use weak_symbol;

/// Defines the variadic `name(path, ...)` to call `target(path, list)`. To make the list, it pops
/// the return address and pushes the five arguments that came in registers, so that they lie just
/// below those that came on the stack.
macro_rules! list_as_array {
    ($($name:ident => $target:path,)*) => {$(
        #[unsafe(naked)]
        #[unsafe(no_mangle)]
        unsafe extern "C" fn $name() {
            naked_asm!(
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
            )
        }
    )*};
}

list_as_array! {
    execl => launch::execv,
    execlp => launch::execvp,
    execle => launch::execv_with_environment_after_arguments,
}

/// Defines `name` to note that it was called, and to jump to the real function. A call would not
/// do: the child returns first, and would wreck the frame that the parent has yet to return through.
macro_rules! sharing_memory {
    ($($name:ident => $real:path,)*) => {$(
        #[unsafe(naked)]
        #[unsafe(no_mangle)]
        unsafe extern "C" fn $name() {
            naked_asm!(
                "mov byte ptr [rip + {flag}], 1",
                "jmp qword ptr [rip + {real}]",
                flag = sym lifecycle::MAY_SHARE_MEMORY,
                real = sym $real,
            )
        }
    )*};
}

sharing_memory! {
    vfork => real::VFORK,
    clone => real::CLONE,
}
