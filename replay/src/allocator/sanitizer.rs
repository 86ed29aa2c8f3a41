//! Libraries that were built with AddressSanitizer or ThreadSanitizer.
//!
//! Such a library cannot be preloaded: the sanitizer calls malloc as it starts, before instrumented
//! code can run. So only the sanitizer's runtime is preloaded, and the library is
//! [opened](super::malloc::open) afterwards.

use std::ffi::OsString;
use std::fs::File;
use std::process::Command;

use object::{Object, ObjectSection};

use super::optional::{TSAN_ACQUIRE, TSAN_RELEASE};

/// What a worker that opens a library needs. A report must end the replay at its event.
const OPTIONS: [(&str, &str); 3] = [
    ("ASAN_OPTIONS", "detect_leaks=0:abort_on_error=1"),
    // Our own code is not instrumented, so its calls of `memcpy` would look like races.
    (
        "TSAN_OPTIONS",
        "halt_on_error=1:ignore_interceptors_accesses=1",
    ),
    // Allocators use the kind of thread-local storage that must be reserved at the start.
    ("GLIBC_TUNABLES", "glibc.rtld.optional_static_tls=32768"),
];

/// Readies a worker for opening a library. The user's own options come last, and so prevail.
pub(crate) fn configure(command: &mut Command) {
    for (variable, ours) in OPTIONS {
        let given = command.get_envs().find(|(name, _)| *name == variable);
        let given = given.and_then(|(_, value)| value.map(ToOwned::to_owned));
        let given = given
            .or(std::env::var_os(variable))
            .filter(|it| !it.is_empty());
        // A colon at the end of the tunables would hide all later variables from a sanitizer.
        let parts: Vec<OsString> = [ours.into()].into_iter().chain(given).collect();
        command.env(variable, parts.join(":".as_ref()));
    }
}

/// The runtime of the sanitizer that a library was built with.
pub(super) fn runtime_of(library: &File) -> Option<String> {
    const RUNTIMES: [&str; 4] = [
        "libasan.so",
        "libtsan.so",
        "libclang_rt.asan",
        "libclang_rt.tsan",
    ];
    let contents = object::ReadCache::new(library);
    let elf = object::File::parse(&contents).ok()?;
    // Among these strings are the names of the libraries that it needs.
    let strings = elf.section_by_name(".dynstr")?.data().ok()?;
    let mut names = strings
        .split(|&byte| byte == 0)
        .filter_map(|it| str::from_utf8(it).ok());
    let runtime = names.find(|name| RUNTIMES.iter().any(|it| name.starts_with(it)));
    runtime.map(str::to_owned)
}

/// The stack that ThreadSanitizer needs for each thread, if it is there.
pub(crate) fn stack_bytes() -> usize {
    TSAN_ACQUIRE.map_or(0, |_| 4 << 20)
}

/// Tells ThreadSanitizer that this thread hands its work over through `lock`. It cannot see Rust's
/// locks, and would take each block that changes threads for a race.
pub(crate) fn hand_over<T>(lock: &T) {
    if let Some(release) = TSAN_RELEASE {
        // SAFETY: the address only names the lock.
        unsafe { release(std::ptr::from_ref(lock).cast()) };
    }
}

/// The other side of [`hand_over`].
pub(crate) fn take_over<T>(lock: &T) {
    if let Some(acquire) = TSAN_ACQUIRE {
        // SAFETY: the address only names the lock.
        unsafe { acquire(std::ptr::from_ref(lock).cast()) };
    }
}
