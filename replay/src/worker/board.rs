//! The memory that a supervised process shares with its supervisor.

use std::fs::File;
use std::io;
use std::os::unix::fs::FileExt;
use std::sync::atomic::Ordering::{Relaxed, SeqCst};
use std::sync::atomic::{AtomicI32, AtomicU32, AtomicU64};
use std::time::Duration;

use memmap2::{MmapOptions, MmapRaw};
use rustix::fs::{MemfdFlags, memfd_create};
use rustix::thread::futex;
use serde::Serialize;
use serde::de::DeserializeOwned;

use crate::Error;
use crate::engine::Progress;
use crate::steps::tree::MAX_RUNNING;

const TALKING: &str = "passing a message between replay and its worker";

/// Each running process has a signal to sleep on, and the conductor has the last.
pub(super) const CONDUCTORS_SIGNAL: usize = MAX_RUNNING;

#[derive(Clone, Copy)]
pub(super) enum Message {
    Reply,
    Request,
    TurnReport,
    /// They have a place of their own, as a process may crash after its reply.
    LastWords,
}

#[repr(C)]
struct BoardHeader {
    /// The length of the message that follows this structure in the file, by its kind, or 0.
    lengths: [AtomicU64; 4],
    progress: Progress,
    /// The pid of the latest forked child, and a futex for each process to sleep on.
    child_pid: AtomicI32,
    signals: [AtomicU32; MAX_RUNNING + 1],
}

/// An unnamed file in memory, holding a [`Progress`] and one message at a time. Both ends are the
/// same build, so no message is a stored format.
pub(super) struct Board {
    pub(super) file: File,
    map: MmapRaw,
}

impl Board {
    const MESSAGE_AT: u64 = size_of::<BoardHeader>() as u64;

    pub(super) fn new() -> io::Result<Board> {
        let file = File::from(memfd_create(c"replay-progress", MemfdFlags::CLOEXEC)?);
        file.set_len(Board::MESSAGE_AT)?;
        Board::open(file)
    }

    pub(super) fn open(file: File) -> io::Result<Board> {
        if file.metadata()?.len() < Board::MESSAGE_AT {
            return Err(io::ErrorKind::InvalidInput.into());
        }
        let map = MmapOptions::new()
            .len(size_of::<BoardHeader>())
            .map_raw(&file)?;
        Ok(Board { file, map })
    }

    fn place(kind: Message) -> u64 {
        match kind {
            Message::LastWords => Board::MESSAGE_AT,
            _ => Board::MESSAGE_AT + super::last_words::MOST_BYTES as u64,
        }
    }

    fn shared(&self) -> &BoardHeader {
        // SAFETY: the mapping is page-aligned and large enough, and holds only atomics, which are
        // valid as zeros.
        unsafe { &*self.map.as_ptr().cast() }
    }

    pub(super) fn progress(&self) -> &Progress {
        &self.shared().progress
    }

    pub(super) fn child_pid(&self) -> &AtomicI32 {
        &self.shared().child_pid
    }

    pub(super) fn wake(&self, signal: usize) {
        let signal = &self.shared().signals[signal];
        signal.store(1, SeqCst);
        // It fails only for a bad address.
        let _ = futex::wake(signal, futex::Flags::empty(), 1);
    }

    /// Waits for a signal for up to `time`, and returns whether it came. It may return early.
    pub(super) fn sleep(&self, signal: usize, time: Option<Duration>) -> bool {
        let (signal, time) = (
            &self.shared().signals[signal],
            time.and_then(|it| it.try_into().ok()),
        );
        let _ = futex::wait(signal, futex::Flags::empty(), 0, time.as_ref());
        signal.swap(0, SeqCst) != 0
    }

    pub(super) fn post(&self, kind: Message, value: &impl Serialize) -> Result<(), Error> {
        let message = postcard::to_stdvec(value)?;
        self.post_bytes(kind, &message).map_err(Error::io(TALKING))
    }

    /// It allocates nothing.
    pub(super) fn post_bytes(&self, kind: Message, message: &[u8]) -> io::Result<()> {
        self.file.write_all_at(message, Board::place(kind))?;
        self.shared().lengths[kind as usize].store(message.len() as u64, Relaxed);
        Ok(())
    }

    /// Removes the message, if there is a whole one.
    pub(super) fn take<T: DeserializeOwned>(&self, kind: Message) -> Result<Option<T>, Error> {
        let (length, place) = (
            self.shared().lengths[kind as usize].swap(0, Relaxed),
            Board::place(kind),
        );
        // A faulty allocator may have written over the length.
        let size = self.file.metadata().map_err(Error::io(TALKING))?.len();
        if length == 0 || length > size.saturating_sub(place) {
            return Ok(None);
        }
        let mut message = vec![0; length as usize];
        (self.file.read_exact_at(&mut message, place)).map_err(Error::io(TALKING))?;
        postcard::from_bytes(&message).map(Some).map_err(|_| lost())
    }
}

/// The error for a state that translation rules out. It can still arise, as a faulty allocator may
/// write over anything.
pub(super) fn lost() -> Error {
    Error::new("a worker and its supervisor have lost step")
}
