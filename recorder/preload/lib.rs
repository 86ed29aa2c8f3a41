//! The library that `replay record` preloads into a program. `build.rs` compiles it on its own.
//!
//! This code runs inside malloc, in signal handlers, between vfork and exec, and before and after
//! `main`. So it may not:
//!
//! - allocate, or call anything that does, outside `session::start` and `session::unrecorded`;
//! - use `thread_local!`, whose first use can call malloc;
//! - take a lock that a fork could leave held;
//! - keep a file descriptor but those of `access`, print, or change errno or a signal's handling;
//! - make a system call after start-up that `docs/recording.md` does not list, since the program's
//!   seccomp filter may kill it for one, except through `sandbox::if_unfiltered`;
//! - use a function that glibc 2.28 lacks, other than through `weak_symbol!`;
//! - hold a value with a destructor across a real call, as thread cancellation unwinds through
//!   these frames.

#![no_std]

mod access;
#[path = "../src/arch/mod.rs"]
mod arch;
mod c_strings;
mod confinement;
mod cpp;
mod early;
mod environment;
mod files;
mod hooks;
mod identity;
mod launch;
mod lifecycle;
mod linkage;
mod mallctl;
mod malloc;
mod objects;
mod pools;
mod probes;
mod real;
mod redirect;
mod sandbox;
mod session;
mod startup;
mod status;
mod strings;
#[path = "../src/unwind/mod.rs"]
mod unwind;
#[path = "../src/wire/mod.rs"]
mod wire;

#[panic_handler]
fn panic(_: &core::panic::PanicInfo) -> ! {
    real::abort()
}
