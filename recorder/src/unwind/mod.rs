//! Captures call stacks, by the unwind tables that every binary carries.
//!
//! A [`Walker`] steps from frame to frame by a `rule::Rule` for each return address. `cfi` works a
//! rule out once from the tables of a `module`, and `cache` keeps it for all threads.
//!
//! The preload library includes this source too, so it uses nothing but `core` and libc. It runs
//! inside malloc, in signal handlers and after fork, so it may not:
//!
//! - allocate, take a lock, wait for another thread or change `errno`;
//! - panic, or read memory that it has not found to be readable;
//! - guess. Where the unwind tables are missing or make no sense, the stack ends.

mod cache;
#[allow(dead_code, reason = "only the preload library groups blocks by caller")]
pub(crate) mod callers;
mod cfi;
mod cursor;
pub(crate) mod image;
mod memory;
pub(crate) mod message;
mod module;
mod rule;
mod slots;
mod walker;

#[allow(
    unused_imports,
    reason = "only the preload library reads its own blocks"
)]
pub(crate) use memory::is_readable;
#[allow(unused, reason = "only the preload library asks about files")]
pub(crate) use module::program_path;
pub(crate) use rule::Registers;
pub(crate) use walker::Walker;

/// Asks the kernel what walks will need to know. A seccomp filter may forbid asking later.
pub(crate) fn prepare() {
    memory::remember_first_thread();
    module::remember_program_path();
}

/// Works out the rules of some instructions just after the start of `tables`, where its index is.
#[cfg(fuzzing)]
pub(crate) fn look_up_rules(tables: &[u8]) {
    let tables = cursor::Cursor(tables);
    for offset in [0, 1, 0x100, 0x104, 0x140, 0x1000, 0x7fff_0000] {
        let rule = cfi::rule_at(tables.address() + offset, tables.address(), |_| {
            Some(tables)
        });
        // The cache relies on this.
        assert!(rule.is_none_or(|rule| (1..1 << rule::Rule::BITS).contains(&u64::from(rule.0))));
    }
}
