//! Ctrl-C, for a search that should then give the best that it has found.

use std::sync::atomic::{AtomicBool, Ordering};

static IS_REQUESTED: AtomicBool = AtomicBool::new(false);

/// From now on, SIGINT and SIGTERM do not end this process. They are only noted.
pub(crate) fn catch() {
    extern "C" fn note(_: libc::c_int) {
        IS_REQUESTED.store(true, Ordering::Relaxed);
    }
    for signal in [libc::SIGINT, libc::SIGTERM] {
        // SAFETY: the handler has the right type, and is async-signal-safe.
        unsafe { libc::signal(signal, note as *const () as libc::sighandler_t) };
    }
}

/// Whether one of them has been [caught](catch).
pub(crate) fn is_requested() -> bool {
    IS_REQUESTED.load(Ordering::Relaxed)
}
