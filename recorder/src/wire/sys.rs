//! What the writing side needs from Linux and its C library.

use core::cell::UnsafeCell;
use core::ffi::{c_int, c_long, c_void};
use core::ptr::null_mut;
use core::sync::atomic::{AtomicU32, Ordering};
use core::time::Duration;

use crate::arch::{LARGEST_PAGE, call};

unsafe extern "C" {
    pub(crate) safe fn getpid() -> c_int;
    safe fn clock_gettime(clock: c_int, time: &mut [i64; 2]) -> c_int;
    fn process_vm_readv(
        thread: c_int,
        to: &[u64; 2],
        count: usize,
        from: &[u64; 2],
        count: usize,
        flags: usize,
    ) -> isize;
    safe fn getpagesize() -> c_int;
    pub(crate) safe fn getppid() -> c_int;
    pub(crate) safe fn __errno_location() -> *mut c_int;
    pub(crate) fn syscall(number: c_long, ...) -> c_long;
    fn mmap(
        at: *mut c_void,
        size: usize,
        access: c_int,
        flags: c_int,
        fd: c_int,
        offset: i64,
    ) -> *mut c_void;
    fn madvise(at: *mut c_void, size: usize, advice: c_int) -> c_int;
    pub(crate) fn munmap(at: *mut c_void, size: usize) -> c_int;
    safe fn getrlimit(resource: c_int, limits: &mut [u64; 2]) -> c_int;
    fn shmat(id: c_int, at: *const c_void, flags: c_int) -> *mut c_void;
    safe fn pthread_self() -> usize;
    fn pthread_getcpuclockid(thread: usize, clock: &mut c_int) -> c_int;
    fn pthread_mutexattr_init(attributes: *mut u64) -> c_int;
    fn pthread_mutexattr_setpshared(attributes: *mut u64, shared: c_int) -> c_int;
    fn pthread_mutexattr_setrobust(attributes: *mut u64, robust: c_int) -> c_int;
    fn pthread_mutex_init(mutex: *mut c_void, attributes: *const u64) -> c_int;
    fn pthread_mutex_trylock(mutex: *mut c_void) -> c_int;
}

#[inline(always)]
pub(crate) fn page_size() -> usize {
    match LARGEST_PAGE {
        4096 => LARGEST_PAGE,
        _ => getpagesize() as usize,
    }
}

/// The calling thread's id as the C library has it, which takes no system call. In the child of a
/// vfork or a raw clone, that is still the parent's.
pub(crate) fn thread_id() -> u32 {
    let mut clock = 0;
    // SAFETY: the thread is this one.
    unsafe { pthread_getcpuclockid(pthread_self(), &mut clock) };
    // Linux names a thread's clock by the complement of its id, above three bits of flags.
    !(clock >> 3) as u32
}

/// The calling thread's id as the kernel has it.
pub(crate) fn true_thread_id() -> u32 {
    // SAFETY: gettid takes no arguments.
    unsafe { syscall(call::GETTID) as u32 }
}

/// What `ulimit -v` allows, in bytes.
pub(crate) fn address_space_limit() -> u64 {
    const RLIMIT_AS: c_int = 9;
    let mut limits = [u64::MAX; 2];
    getrlimit(RLIMIT_AS, &mut limits);
    limits[0]
}

/// The time, to a few milliseconds. It takes no system call.
pub(crate) fn coarse_time() -> Duration {
    const CLOCK_MONOTONIC_COARSE: c_int = 6;
    read_clock(CLOCK_MONOTONIC_COARSE).unwrap_or_default()
}

pub(crate) fn read_clock(clock: c_int) -> Option<Duration> {
    let mut time = [0; 2];
    (clock_gettime(clock, &mut time) == 0).then(|| Duration::new(time[0] as u64, time[1] as u32))
}

/// Why memory could not be read.
pub(crate) enum Unreadable {
    /// The program has protected or unmapped this page.
    Page,
    Process,
}

/// Reads words of a thread's process, which may be this one. Unlike a load, it cannot fault.
pub(crate) fn read_memory(thread: u32, address: u64, words: &mut [u64]) -> Result<(), Unreadable> {
    const EFAULT: c_int = 14;
    let size = size_of_val(words) as u64;
    let to = [words.as_mut_ptr() as u64, size];
    // SAFETY: the kernel writes only to `words`, and errno is the calling thread's own.
    unsafe {
        match process_vm_readv(thread as c_int, &to, 1, &[address, size], 1, 0) {
            read if read as u64 == size => Ok(()),
            -1 if *__errno_location() != EFAULT => Err(Unreadable::Process),
            _ => Err(Unreadable::Page),
        }
    }
}

/// Runs `work` and puts errno back as it was.
pub(crate) fn keeping_errno<T>(work: impl FnOnce() -> T) -> T {
    let errno = __errno_location();
    // SAFETY: the location is valid for as long as this thread lives.
    let saved = unsafe { *errno };
    let result = work();
    // SAFETY: as above.
    unsafe { *errno = saved };
    result
}

/// Sleeps while `word` is `expected`, until a [`wake`], a signal or the timeout.
pub(crate) fn wait(word: &AtomicU32, expected: u32, timeout: Duration) {
    const FUTEX_WAIT: c_long = 0;
    let time = [timeout.as_secs() as i64, timeout.subsec_nanos().into()];
    // SAFETY: the kernel only reads the word and the timespec.
    unsafe { syscall(call::FUTEX, word, FUTEX_WAIT, expected, &time) };
}

/// Wakes the threads, in any process, that sleep on `word`.
pub(crate) fn wake(word: &AtomicU32) {
    const FUTEX_WAKE: c_long = 1;
    // SAFETY: the address only names the queue of sleepers.
    unsafe { syscall(call::FUTEX, word, FUTEX_WAKE, c_int::MAX) };
}

fn mapped(address: *mut c_void) -> Option<*mut c_void> {
    (address as isize != -1).then_some(address)
}

/// Maps private, zeroed memory.
pub(crate) fn map(size: usize) -> Option<*mut c_void> {
    map_at(0, size)
}

/// As [`map`], at `address` if that is free.
pub(crate) fn map_at(address: usize, size: usize) -> Option<*mut c_void> {
    const READ_WRITE: c_int = 3;
    const PRIVATE_ANONYMOUS: c_int = 0x22;
    // SAFETY: a new mapping at an address of the kernel's choice disturbs nothing.
    mapped(unsafe { mmap(address as _, size, READ_WRITE, PRIVATE_ANONYMOUS, -1, 0) })
}

/// Maps a page that is zero again in the child of any kind of fork.
pub(crate) fn map_page_wiped_on_fork() -> Option<*mut c_void> {
    const MADV_WIPEONFORK: c_int = 18;
    // SAFETY: the page is new and ours.
    map(page_size()).filter(|&page| unsafe { madvise(page, page_size(), MADV_WIPEONFORK) } == 0)
}

/// Maps a file to share it.
pub(crate) fn map_file(file: c_int, size: usize, is_writable: bool) -> Option<*mut c_void> {
    const READ: c_int = 1;
    const READ_WRITE: c_int = 3;
    const SHARED: c_int = 1;
    let access = if is_writable { READ_WRITE } else { READ };
    // SAFETY: as in `map`.
    mapped(unsafe { mmap(null_mut(), size, access, SHARED, file, 0) })
}

/// Maps a System V segment.
pub(crate) fn attach(id: c_int, is_writable: bool) -> Option<*mut c_void> {
    const SHM_RDONLY: c_int = 0o10_000;
    // SAFETY: as in `map`.
    mapped(unsafe { shmat(id, null_mut(), if is_writable { 0 } else { SHM_RDONLY }) })
}

pub(crate) fn keep_out_of_core_dumps<T>(mapping: &T) {
    const MADV_DONTDUMP: c_int = 16;
    let address = core::ptr::from_ref(mapping).cast_mut().cast();
    // SAFETY: this advice changes no memory.
    unsafe { madvise(address, size_of::<T>(), MADV_DONTDUMP) };
}

/// Shows other processes whether a thread still lives, at no cost to that thread.
///
/// It is a robust mutex that the thread holds for life. The kernel marks it when the thread ends,
/// is killed or is replaced by an exec.
#[repr(C)]
pub(crate) struct Lifeline {
    pub(crate) mutex: UnsafeCell<[u64; 6]>,
    /// The kernel's `robust_list_head` and one entry, for a thread that has no list.
    list: UnsafeCell<[usize; 4]>,
}

// SAFETY: the contents are written only by the holder and the kernel; others make atomic loads.
unsafe impl Sync for Lifeline {}

impl Lifeline {
    /// Locks the lifeline for the calling thread. Returns whether the system could.
    ///
    /// # Safety
    /// Nobody else may use it meanwhile. It must stay mapped until the thread ends or lets go.
    pub(crate) unsafe fn hold(&self) -> bool {
        let mut attributes = 0;
        // SAFETY: both objects are at least as large as the C library's types.
        unsafe {
            pthread_mutexattr_init(&mut attributes);
            pthread_mutexattr_setpshared(&mut attributes, 1);
            pthread_mutexattr_setrobust(&mut attributes, 1);
            pthread_mutex_init(self.mutex.get().cast(), &attributes) == 0
                && pthread_mutex_trylock(self.mutex.get().cast()) == 0
        }
    }

    /// As [`hold`](Self::hold), for the first thread of a process that a raw clone made. There the
    /// kernel has forgotten glibc's list of robust mutexes, so this gives it a list of our own.
    pub(crate) unsafe fn hold_without_libc(&self, thread_id: u32) -> bool {
        let (mutex, head) = (self.mutex.get(), self.list.get());
        let length = 3 * size_of::<usize>();
        let entry = head.addr() + length;
        // SAFETY: as for `hold`. The first word of glibc's mutex is the owner's id.
        unsafe {
            mutex.cast::<u32>().write(thread_id);
            head.write([entry, mutex.addr().wrapping_sub(entry), 0, head.addr()]);
            syscall(call::SET_ROBUST_LIST, head, length) == 0
        }
    }

    /// Whether the thread that held it has ended or let go.
    ///
    /// It only reads the mutex's owner. To try the lock would have the C library write through
    /// pointers that are kept in the mutex, where a less privileged process may have changed them.
    pub(crate) fn is_cut(&self) -> bool {
        const FUTEX_TID_MASK: u32 = 0x3fff_ffff;
        const FUTEX_WORD: usize = if cfg!(target_env = "musl") { 1 } else { 0 };
        // SAFETY: the word is inside the mutex and aligned.
        let word = unsafe { AtomicU32::from_ptr(self.mutex.get().cast::<u32>().add(FUTEX_WORD)) };
        word.load(Ordering::Acquire) & FUTEX_TID_MASK == 0
    }
}
