//! Forks at a moment when no other thread holds a lock that the allocator needs. Even a heap that is
//! made anew may need one, such as that of the program's global allocator.
//!
//! In a copy nobody would release that lock, and the first call would look like a hang. So each
//! copy first has a copy of its own make a few calls, and is discarded if those do not return. That
//! is settled before the job begins, so a hang in the job is never tried again.

use std::alloc::Layout;
use std::hint::black_box;
use std::io::{self, Read, Write};
use std::os::unix::net::UnixStream;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::time::Duration;

use crate::allocator::Backend;
use crate::system::child::{Child, depend_on, in_a_copy};
use crate::system::thread;

/// After this many, the allocator is taken to be slow or to hang by itself. Later forks then try once.
const MOST_DISCARDED: usize = 20;
const PATIENCE: Duration = Duration::from_millis(250);

/// Returns the child's pid, or 0 in the child, which has done `settle` and ends with this thread.
/// `has_given_up` says that no copy of this allocator answered the last time.
///
/// # Safety
///
/// The child leaves by `_exit`, and never returns into the program's own code.
pub(super) unsafe fn fork(
    backend: &Backend<'_>,
    has_given_up: &AtomicBool,
    settle: impl Fn(),
) -> io::Result<u32> {
    let parent = std::process::id();
    // SAFETY: the caller's promise.
    let fork = || match unsafe { libc::fork() } {
        ..0 => Err(io::Error::last_os_error()),
        0 => {
            depend_on(parent);
            settle();
            Ok(0)
        }
        pid => Ok(pid as u32),
    };
    let tries = if has_given_up.load(Relaxed) {
        1
    } else {
        MOST_DISCARDED
    };
    for tried in (1..=tries).filter(|_| thread::count() > 1) {
        let (mut to_child, mut to_parent) = UnixStream::pair()?;
        to_child.set_read_timeout(Some(PATIENCE))?;
        let pid = fork()?;
        if pid == 0 {
            in_a_copy(|| catch_unwind(AssertUnwindSafe(|| make_calls(backend))).is_ok());
            // The parent either answers or kills us.
            let _ = (to_parent.write_all(&[0]), to_parent.read_exact(&mut [0]));
            return Ok(0);
        }
        if to_child.read_exact(&mut [0]).is_ok() && to_child.write_all(&[0]).is_ok() {
            has_given_up.store(false, Relaxed);
            return Ok(pid);
        }
        has_given_up.fetch_or(tried == MOST_DISCARDED, Relaxed);
        drop(Child::new(pid)?);
    }
    fork()
}

fn make_calls(backend: &Backend<'_>) {
    let Backend::Single(single) = backend else {
        return;
    };
    let mut heap = (single.make)();
    for layout in (3..=12).flat_map(|log2| Layout::from_size_align(1 << log2, 8)) {
        if let Ok(block) = heap.alloc(layout) {
            // SAFETY: the block was just allocated with this layout.
            unsafe { heap.free(black_box(block), layout) };
        }
    }
}
