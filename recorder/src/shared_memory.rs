//! Makes the memory that a recording's processes share with its collector.
//!
//! It is a System V segment, open to this user alone and marked for removal from the start. So it
//! needs no descriptor or path that a program could lose, and it cannot be left behind.

use std::hash::{BuildHasher, RandomState};
use std::io;
use std::marker::PhantomData;
use std::ptr::{NonNull, null_mut};
use std::sync::atomic::Ordering;

use crate::Error;
use crate::wire::segment::{Segment, WITH_STACKS};
use crate::wire::sys;

pub(crate) struct SharedMemory {
    pub(crate) id: libc::c_int,
    segment: NonNull<Segment>,
}

// SAFETY: it owns the mapping, and a `Segment` is `Sync`.
unsafe impl Send for SharedMemory {}
// SAFETY: as above.
unsafe impl Sync for SharedMemory {}

impl SharedMemory {
    pub(crate) fn new() -> Result<SharedMemory, Error> {
        SharedMemory::make().map_err(|error| {
            let size = size_of::<Segment>().div_ceil(1 << 20);
            let why = format!(
                "{error}; it takes {size} MiB, within ulimit -v and the limits that ipcs -l shows"
            );
            Error::system("make shared memory")(io::Error::new(error.kind(), why))
        })
    }

    fn make() -> io::Result<SharedMemory> {
        let size = size_of::<Segment>();
        // SAFETY: it only makes a new segment.
        let id = unsafe { libc::shmget(libc::IPC_PRIVATE, size, libc::SHM_NORESERVE | 0o600) };
        if id < 0 {
            return Err(io::Error::last_os_error());
        }
        let segment = sys::attach(id).and_then(|address| NonNull::new(address.cast()));
        let segment = segment.ok_or_else(io::Error::last_os_error);
        // SAFETY: this takes no buffer. Linux still lets processes attach until the last has left.
        unsafe { libc::shmctl(id, libc::IPC_RMID, null_mut()) };
        let memory = SharedMemory {
            id,
            segment: segment?,
        };
        memory
            .segment()
            .header
            .key
            .store(RandomState::new().hash_one(id), Ordering::Relaxed);
        sys::keep_out_of_core_dumps(memory.segment());
        Ok(memory)
    }

    pub(crate) fn segment(&self) -> &Segment {
        // SAFETY: the mapping lasts as long as `self`, and any bytes are a valid `Segment`.
        unsafe { self.segment.as_ref() }
    }

    /// Makes the calling thread the collector.
    ///
    /// # Safety
    /// To be called once, before any thread writes to a ring. The memory must last until the
    /// calling thread ends or lets go of the collector's line.
    pub(crate) unsafe fn own(&self) -> io::Result<Ownership<'_>> {
        // SAFETY: nobody uses the line yet, and the caller keeps it mapped.
        if unsafe { self.segment().header.collector.hold() } {
            Ok(Ownership(self.segment(), PhantomData))
        } else {
            Err(io::Error::new(
                io::ErrorKind::Unsupported,
                "this system has no robust futexes",
            ))
        }
    }
}

impl Drop for SharedMemory {
    fn drop(&mut self) {
        // SAFETY: every borrow of the segment has ended.
        unsafe { sys::shmdt(self.segment.as_ptr().cast()) };
    }
}

/// Held by the collector. While it lives, a thread with a full ring waits for the collector to read
/// it.
pub(crate) struct Ownership<'a>(&'a Segment, PhantomData<*const ()>);

impl<'a> Ownership<'a> {
    pub(crate) fn segment(&self) -> &'a Segment {
        self.0
    }
}

impl Drop for Ownership<'_> {
    fn drop(&mut self) {
        self.0.close();
    }
}

impl Segment {
    /// Says whether allocations get their stacks. It must come before any process joins.
    pub(crate) fn set_stacks(&self, stacks: bool) {
        let flags = if stacks { WITH_STACKS } else { 0 };
        self.header.flags.fetch_or(flags, Ordering::Relaxed);
    }
}

impl sys::Lifeline {
    /// Lets go, if the calling thread holds it.
    pub(crate) fn let_go(&self) {
        // SAFETY: a robust mutex refuses an unlock by anyone but its owner.
        unsafe { libc::pthread_mutex_unlock(self.mutex.get().cast()) };
    }
}
