//! What a measuring worker adds to its progress: rests, and the events of several threads.

use std::cell::Cell;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;

use super::{Cursor, Progress};

thread_local! {
    /// Where this thread signs if it takes a fatal signal, and with what.
    static SIGNATURE: Cell<Option<(&'static AtomicUsize, usize)>> = const { Cell::new(None) };
}

impl Progress {
    /// Shows that every event before this one is done.
    pub(crate) fn reach(&self, event: u64) {
        self.reached.store(event, Relaxed);
        self.beat();
    }

    /// Runs a wait that is no hang, however long it takes.
    pub(crate) fn resting<T>(&self, wait: impl FnOnce() -> T) -> T {
        self.resting.store(1, Relaxed);
        let result = wait();
        self.resting.store(0, Relaxed);
        result
    }

    /// Gives the calling thread the cursor at `index`. A crash on this thread is put at its event.
    pub(crate) fn enlist(&'static self, index: usize) -> &'static Cursor {
        SIGNATURE.set(Some((&self.culprit, index + 1)));
        &self.cursors[index]
    }

    /// The thread that had this cursor has ended.
    pub(crate) fn dismiss(&self, index: usize) {
        self.cursors[index].set(0);
    }

    /// Readies the cursors of so many threads, and notes which of them takes a fatal signal.
    pub(crate) fn expect_threads(&self, count: usize) {
        extern "C" fn sign(signal: libc::c_int) {
            if let Some((culprit, signature)) = SIGNATURE.get() {
                let _ = culprit.compare_exchange(0, signature, Relaxed, Relaxed);
            }
            // SAFETY: both calls are async-signal-safe. The signal arrives as this returns.
            unsafe {
                libc::signal(signal, libc::SIG_DFL);
                libc::raise(signal);
            }
        }
        self.cursors[..count]
            .iter()
            .for_each(|cursor| cursor.set(0));
        self.last_thread.store(count - 1, Relaxed);
        for signal in [
            libc::SIGSEGV,
            libc::SIGBUS,
            libc::SIGILL,
            libc::SIGFPE,
            libc::SIGABRT,
        ] {
            // SAFETY: the handler has the right type, and is async-signal-safe.
            unsafe { libc::signal(signal, sign as *const () as libc::sighandler_t) };
        }
    }
}
