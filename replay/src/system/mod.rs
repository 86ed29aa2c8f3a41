//! What we ask of Linux: processes, threads, clocks, files, resident memory and limits.

pub(crate) mod child;
pub(crate) mod clock;
#[cfg(feature = "cli")]
pub(crate) mod descendants;
pub(crate) mod disguise;
pub(crate) mod fork;
pub(crate) mod interrupt;
#[cfg(feature = "cli")]
pub(crate) mod live;
#[cfg(feature = "cli")]
pub(crate) mod load;
pub(crate) mod logged_time;
pub(crate) mod machine;
pub(crate) mod output;
#[cfg(feature = "cli")]
pub(crate) mod own_heap;
pub(crate) mod parallel;
pub(crate) mod resident;
pub(crate) mod stalls;
pub(crate) mod thread;
mod thread_table;
pub(crate) mod timeline;

use std::sync::{LockResult, PoisonError};

/// Takes a lock whether or not a panic has poisoned it. The panic itself is reported elsewhere.
pub(crate) fn locked<T>(lock: LockResult<T>) -> T {
    lock.unwrap_or_else(PoisonError::into_inner)
}
