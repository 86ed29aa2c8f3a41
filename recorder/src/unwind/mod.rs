//! Captures call stacks.
//!
//! The preload library includes this source too, so it uses nothing but `core` and libc. It runs
//! inside malloc, in signal handlers and after fork, so it may not:
//!
//! - allocate, take a lock, wait for another thread or change `errno`;
//! - panic, or read memory that it has not found to be readable;
//! - guess. Where the unwind tables are missing or make no sense, the stack ends.

pub(crate) mod message;
#[cfg_attr(target_arch = "x86_64", path = "x86_64/mod.rs")]
#[cfg_attr(not(target_arch = "x86_64"), path = "unsupported.rs")]
mod processor;

#[cfg(all(fuzzing, target_arch = "x86_64"))]
pub(crate) use processor::look_up_rules;
pub(crate) use processor::{Registers, Walker, prepare};
