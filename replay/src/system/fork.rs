//! Forking a worker, so that the copy is its supervisor's child and has a heap of its own.

use std::io;
use std::ops::Range;
use std::os::unix::process::parent_id;
use std::ptr;
use std::sync::Mutex;
use std::sync::atomic::AtomicI32;
use std::sync::atomic::Ordering::SeqCst;
use std::time::Duration;

use rustix::io::retry_on_intr;
use rustix::mm::{MapFlags, MremapFlags, ProtFlags, mmap_anonymous, mremap_fixed};
use rustix::process::{Pid, WaitOptions, waitpid};

use super::child::depend_on;
use super::{locked, logged_time};

/// The most separate ranges of addresses that a worker's own heap may have when it forks.
const MAX_REGIONS: usize = 1 << 14;

/// The own heap's ranges, and their count. A count past the limit means that some are missing.
static REGIONS: Mutex<([Range<usize>; MAX_REGIONS], usize)> =
    Mutex::new(([const { 0..0 }; MAX_REGIONS], 0));

/// Maps pages for a worker's own heap. They are all resident. They are mapped as shared only so that
/// Linux neither merges them with the allocator's mappings nor counts them as anonymous.
fn map_shared(size: usize) -> io::Result<*mut u8> {
    let (access, flags) = (
        ProtFlags::READ | ProtFlags::WRITE,
        MapFlags::SHARED | MapFlags::POPULATE,
    );
    // SAFETY: the kernel picks an address that is not in use.
    Ok(unsafe { mmap_anonymous(ptr::null_mut(), size, access, flags) }?.cast())
}

/// New pages for a worker's own heap, of which a forked copy gets a copy. They are never unmapped.
pub(super) fn map_own_pages(size: usize) -> io::Result<*mut u8> {
    let start = map_shared(size)?;
    let region = start.expose_provenance()..start.addr() + size;
    let (regions, count) = &mut *locked(REGIONS.lock());
    // Linux mostly puts a mapping just below the last.
    match regions.get_mut(count.wrapping_sub(1)) {
        Some(last) if last.start == region.end => last.start = region.start,
        _ => {
            regions
                .get_mut(*count)
                .into_iter()
                .for_each(|it| *it = region.clone());
            *count += 1;
        }
    }
    Ok(start)
}

/// Replaces the pages of the own heap, which a fork has left shared with the parent, by copies.
fn copy_own_pages() -> io::Result<()> {
    let (regions, count) = &*locked(REGIONS.lock());
    for region in regions.get(..*count).ok_or(io::ErrorKind::OutOfMemory)? {
        let (place, size) = (
            ptr::with_exposed_provenance_mut::<u8>(region.start),
            region.len(),
        );
        let copy = map_shared(size)?;
        // SAFETY: both ranges are mapped, and the copy takes the place of the same bytes.
        unsafe {
            ptr::copy_nonoverlapping(place, copy, size);
            mremap_fixed(copy.cast(), size, size, MremapFlags::MAYMOVE, place.cast())?;
        }
    }
    Ok(())
}

/// Which process returns from [`fork_for`].
pub(crate) enum Side {
    Parent,
    Child,
    /// The parent, when the copy died in the allocator's handlers for a fork.
    ChildDied,
}

/// Forks, and leaves the child's pid in `child_pid`, which is in shared memory.
///
/// It goes by way of a process that ends at once. So the child is adopted by `supervisor`, which
/// must be a subreaper, and can outlive its parent. The child has only the calling thread.
///
/// # Safety
///
/// No other thread is at work on the global allocator. On the parent's side nothing uses that
/// allocator, or writes to its blocks, until the child has returned from here.
pub(crate) unsafe fn fork_for(supervisor: u32, child_pid: &AtomicI32) -> io::Result<Side> {
    let fork = || {
        // SAFETY: the caller's promise. The C library's fork runs the allocator's handlers.
        match unsafe { libc::fork() } {
            ..0 => Err(io::Error::last_os_error()),
            pid => Ok(Pid::from_raw(pid)),
        }
    };
    child_pid.store(0, SeqCst);
    if let Some(go_between) = fork()? {
        // If SIGCHLD is ignored this fails, but only once the process has ended.
        let _ = retry_on_intr(|| waitpid(Some(go_between), WaitOptions::empty()));
        return match child_pid.load(SeqCst) {
            0 => Ok(Side::ChildDied),
            1.. => Ok(Side::Parent),
            negated => Err(io::Error::from_raw_os_error(-negated)),
        };
    }
    let go_between = std::process::id();
    if let Some(forked) = fork().transpose() {
        let negated = |error: io::Error| -error.raw_os_error().unwrap_or(libc::EAGAIN);
        child_pid.store(forked.map_or_else(negated, Pid::as_raw_pid), SeqCst);
        // SAFETY: it ends the process without running any exit handler.
        unsafe { libc::_exit(0) };
    }
    while parent_id() == go_between {
        std::thread::sleep(Duration::from_micros(50));
    }
    depend_on(supervisor);
    if copy_own_pages().is_err() {
        // Reporting the cause would write to the parent's heap. So the child dies as it would if
        // Linux had run out of memory.
        let _ =
            rustix::process::kill_process(rustix::process::getpid(), rustix::process::Signal::KILL);
    }
    logged_time::forget_sleepers();
    Ok(Side::Child)
}
