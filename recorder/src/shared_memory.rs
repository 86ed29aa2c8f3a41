//! Makes the memory that a recording's processes share with its collector.
//!
//! For a command it is a file in memory, whose descriptor can follow a process to another user or
//! namespace. Otherwise it is a System V segment, which needs no descriptor that a program could
//! lose, and which `ulimit -f` does not limit. Only this user can open either, and neither can be left
//! behind.

use std::fs::{File, Permissions};
use std::hash::{BuildHasher, RandomState};
use std::io::{self, Write};
use std::os::fd::{AsRawFd, IntoRawFd};
use std::os::unix::fs::{MetadataExt, PermissionsExt};
use std::ptr::{NonNull, null_mut};
use std::sync::atomic::Ordering;

use rustix::fs::{MemfdFlags, SealFlags, fcntl_add_seals, memfd_create};
use rustix::process::{DumpableBehavior, Resource, dumpable_behavior, getrlimit};

use crate::Error;
use crate::wire::hooks::Answers;
use crate::wire::segment::Segment;
use crate::wire::sys;

/// The address space that a recording takes in each of a command's processes.
pub(crate) const MAPPED_BYTES: usize = size_of::<Segment>() + size_of::<Answers>();

pub(crate) struct SharedMemory {
    /// What a process's list of mappings gives as its inode.
    pub(crate) id: u64,
    segment: NonNull<Segment>,
}

// SAFETY: it owns the mapping, and a `Segment` is `Sync`.
unsafe impl Send for SharedMemory {}
// SAFETY: as above.
unsafe impl Sync for SharedMemory {}

/// What a command's processes share with us. It is never unmapped. To do that we would have to unlock
/// the collector's lifeline, which follows pointers that the command can overwrite.
pub(crate) struct CommandMemory {
    pub(crate) rings: &'static SharedMemory,
    /// The processes can only read these.
    pub(crate) answers: &'static Answers,
    /// How a process finds them: the session's variable, up to the library's path.
    pub(crate) address: String,
}

/// A new mapping, and its id.
type Mapping = (NonNull<libc::c_void>, u64);

fn system_v<T>() -> Result<Mapping, Error> {
    let failure = || {
        let (error, size) = (io::Error::last_os_error(), MAPPED_BYTES.div_ceil(1 << 20));
        let why = format!(
            "{error}; it takes {size} MiB, within ulimit -v and the limits that ipcs -l shows"
        );
        Error::system("make shared memory")(io::Error::new(error.kind(), why))
    };
    let flags = libc::SHM_NORESERVE | 0o600;
    // SAFETY: it only makes a new segment.
    let id @ 0.. = (unsafe { libc::shmget(libc::IPC_PRIVATE, size_of::<T>(), flags) }) else {
        return Err(failure());
    };
    let address = sys::attach(id, true)
        .and_then(NonNull::new)
        .ok_or_else(failure);
    // SAFETY: this takes no buffer. Linux still lets processes attach until the last has left.
    unsafe { libc::shmctl(id, libc::IPC_RMID, null_mut()) };
    Ok((address?, id as u64))
}

/// The rings, the answers, and the paths of those and of a copy of the preload `library`.
fn in_files(library: &[u8]) -> io::Result<(Mapping, Mapping, String)> {
    let is_too_large =
        (getrlimit(Resource::Fsize).current).is_some_and(|it| it < MAPPED_BYTES as u64);
    if is_too_large || dumpable_behavior()? != DumpableBehavior::Dumpable {
        return Err(io::ErrorKind::Unsupported.into());
    }
    let create = |name, size: usize, mode| {
        let file = File::from(memfd_create(
            name,
            MemfdFlags::CLOEXEC | MemfdFlags::ALLOW_SEALING,
        )?);
        file.set_len(size as u64)?;
        file.set_permissions(Permissions::from_mode(mode))?;
        // Whoever gets a descriptor cannot cut the file short under us.
        fcntl_add_seals(&file, SealFlags::SHRINK | SealFlags::GROW)?;
        io::Result::Ok(file)
    };
    let map = |file: &File| {
        let status = file.metadata()?;
        let address = sys::map_file(file.as_raw_fd(), status.len() as usize, true);
        let address = address
            .and_then(NonNull::new)
            .ok_or(io::ErrorKind::OutOfMemory)?;
        io::Result::Ok((address, status.ino()))
    };
    let rings = create("heapreplay", size_of::<Segment>(), 0o600)?;
    let answers = create("hooks-of-heapreplay", size_of::<Answers>(), 0o400)?;
    let mut copy = create("libheapreplay.so", library.len(), 0o444)?;
    copy.write_all(library)?;
    fcntl_add_seals(&copy, SealFlags::WRITE)?;
    let own = format!("/proc/{}/fd", std::fs::read_link("/proc/self")?.display());
    File::open(format!("{own}/{}", rings.as_raw_fd()))?;
    let mappings = (map(&rings)?, map(&answers)?);
    // The mode keeps other users from writing. From Linux 5.1 on, this stops even our own.
    _ = fcntl_add_seals(&answers, SealFlags::FUTURE_WRITE);
    let paths = [rings, answers, copy].map(|it| format!("{own}/{}", it.into_raw_fd()));
    Ok((mappings.0, mappings.1, paths.join(":")))
}

impl CommandMemory {
    pub(crate) fn new(library: &[u8]) -> Result<CommandMemory, Error> {
        let (rings, answers, places) = in_files(library).or_else(|_| {
            let (rings, answers) = (system_v::<Segment>()?, system_v::<Answers>()?);
            Ok::<_, Error>((rings, answers, format!("{}:{}:", rings.1, answers.1)))
        })?;
        let rings = &*Box::leak(Box::new(SharedMemory::at(rings)));
        let key = rings.segment().header.key.load(Ordering::Relaxed);
        // SAFETY: the mapping has this size and stays, and zeros are valid there.
        let answers = unsafe { answers.0.cast::<Answers>().as_ref() };
        answers.key.store(key, Ordering::Relaxed);
        Ok(CommandMemory {
            rings,
            answers,
            address: format!("{places}:{key}:"),
        })
    }
}

impl SharedMemory {
    pub(crate) fn new() -> Result<SharedMemory, Error> {
        system_v::<Segment>().map(SharedMemory::at)
    }

    fn at((address, id): Mapping) -> SharedMemory {
        let memory = SharedMemory {
            id,
            segment: address.cast(),
        };
        let key = RandomState::new().hash_one(id);
        memory.segment().header.key.store(key, Ordering::Relaxed);
        sys::keep_out_of_core_dumps(memory.segment());
        memory
    }

    pub(crate) fn segment(&self) -> &Segment {
        // SAFETY: the mapping lasts as long as `self`, and any bytes are a valid `Segment`.
        unsafe { self.segment.as_ref() }
    }

    /// Makes the calling thread the collector, and says whether allocations get their stacks.
    ///
    /// # Safety
    /// To be called once, before any thread writes to a ring. The memory must last until the
    /// calling thread ends or lets go of the collector's line.
    pub(crate) unsafe fn become_collector(&self, stacks: bool) -> Result<(), Error> {
        let header = &self.segment().header;
        header.wants_stacks.store(stacks.into(), Ordering::Relaxed);
        // SAFETY: nobody uses the line yet, and the caller keeps it mapped.
        if unsafe { header.collector.hold() } {
            return Ok(());
        }
        let why = "this system has no robust futexes";
        Err(Error::system("share memory")(io::Error::new(
            io::ErrorKind::Unsupported,
            why,
        )))
    }
}

impl Drop for SharedMemory {
    fn drop(&mut self) {
        // SAFETY: every borrow of the segment has ended.
        unsafe { sys::munmap(self.segment.as_ptr().cast(), size_of::<Segment>()) };
    }
}

impl sys::Lifeline {
    /// Lets go, if the calling thread holds it.
    pub(crate) fn let_go(&self) {
        // SAFETY: a robust mutex refuses an unlock by anyone but its owner.
        unsafe { libc::pthread_mutex_unlock(self.mutex.get().cast()) };
    }
}
