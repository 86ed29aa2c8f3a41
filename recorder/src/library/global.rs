//! Records a Rust program's global allocator.

use std::alloc::{GlobalAlloc, Layout};
use std::cell::Cell;
use std::ffi::{CStr, OsStr};
use std::io::{self, Write};
use std::os::unix::ffi::OsStrExt;
use std::path::Path;
use std::sync::OnceLock;
use std::sync::atomic::{AtomicBool, Ordering};

use super::session::Session;
use super::settings::RecorderSettings;
use crate::wire::producer::{Producer, Thread};
use crate::wire::{kind, sys};

const OUTPUT_VARIABLE: &CStr = c"HEAPREPLAY_OUTPUT";
const STACKS_VARIABLE: &CStr = c"HEAPREPLAY_STACKS";

static TRIED: AtomicBool = AtomicBool::new(false);
static SESSION: OnceLock<Session> = OnceLock::new();

// Neither has a destructor, so both can still be used while the thread's other destructors run.
thread_local! {
    static THREAD: Thread = const { Thread::new() };
    /// Whether this thread's calls are the recorder's own, or the inner allocator's.
    static MUTED: Cell<bool> = const { Cell::new(false) };
}

/// A global allocator that logs its calls when `HEAPREPLAY_OUTPUT` names a file.
///
/// It serves programs that `replay record` cannot see into: static ones, and those with an
/// allocator linked in. The log runs from the first allocation until the process exits. Without
/// the variable, a call costs two more loads. With `HEAPREPLAY_STACKS=1` each allocation gets its
/// call stack. Errors go to standard error. A setuid or setgid program is never recorded.
///
/// ```
/// use heapreplay_recorder::RecordedGlobal;
/// use std::alloc::System;
///
/// #[global_allocator]
/// static ALLOCATOR: RecordedGlobal<System> = RecordedGlobal::new(System);
/// # fn main() {}
/// ```
#[derive(Debug)]
pub struct RecordedGlobal<A>(A);

impl<A> RecordedGlobal<A> {
    /// Wraps `inner`.
    pub const fn new(inner: A) -> RecordedGlobal<A> {
        RecordedGlobal(inner)
    }
}

/// The producer, if this call is to be recorded.
#[inline]
fn producer() -> Option<&'static Producer> {
    let session = SESSION.get().or_else(|| {
        if TRIED.load(Ordering::Relaxed) {
            None
        } else {
            start()
        }
    })?;
    (!MUTED.get()).then_some(&session.connection.producer)
}

#[cold]
fn start() -> Option<&'static Session> {
    if TRIED.swap(true, Ordering::Relaxed) {
        return None;
    }
    // In a setuid program, the variable would let any user overwrite its owner's files.
    // SAFETY: it only reads what the kernel gave the process.
    if unsafe { libc::getauxval(libc::AT_SECURE) } != 0 {
        return None;
    }
    let variable = |name: &CStr| {
        // SAFETY: the value is a C string, and is used before anyone could change it. Unlike std's
        // functions this takes no lock that the caller may hold.
        let value = unsafe { CStr::from_ptr(libc::getenv(name.as_ptr()).as_ref()?) };
        Some(OsStr::from_bytes(value.to_bytes())).filter(|value| !value.is_empty())
    };
    let path = Path::new(variable(OUTPUT_VARIABLE)?);
    let stacks = variable(STACKS_VARIABLE).is_some_and(|value| value != "0");
    let settings = RecorderSettings::default().stacks(stacks);
    sys::keeping_errno(|| {
        // SAFETY: the session is never dropped.
        let session = THREAD
            .with(|thread| unsafe { Session::start(path, &settings, thread, || MUTED.set(true)) });
        let session = session
            .inspect_err(|error| tell(format_args!("{error}")))
            .ok()?;
        if session.path != path {
            tell(format_args!(
                "another recording holds {}; this one goes to {}",
                path.display(),
                session.path.display()
            ));
        }
        // SAFETY: the handlers are functions of this program, and may run at any time.
        unsafe {
            libc::pthread_atfork(Some(before_fork), Some(after_fork), Some(after_fork));
            libc::atexit(finish);
        }
        Some(SESSION.get_or_init(|| session))
    })
}

fn tell(text: std::fmt::Arguments<'_>) {
    _ = writeln!(io::stderr(), "heapreplay: {text}");
}

extern "C" fn before_fork() {
    if let Some(producer) = producer() {
        THREAD.with(|thread| producer.on(thread).before_fork());
    }
}

extern "C" fn after_fork() {
    if let Some(producer) = producer() {
        THREAD.with(|thread| producer.on(thread).after_fork());
    }
}

extern "C" fn finish() {
    MUTED.set(true);
    if let Some(Err(error)) = SESSION.get().map(Session::finish) {
        tell(format_args!("{error}"));
    }
}

#[inline]
fn muted<T>(call: impl FnOnce() -> T) -> T {
    MUTED.set(true);
    let result = call();
    MUTED.set(false);
    result
}

#[inline]
fn allocation(layout: Layout, zeroed: bool, call: impl FnOnce() -> *mut u8) -> *mut u8 {
    let Some(producer) = producer() else {
        return call();
    };
    let block = muted(call);
    let (size, align) = (layout.size() as u64, layout.align() as u64);
    let fields = [0, block as u64, size, align, zeroed.into()];
    THREAD.with(|it| producer.on(it).write_allocation(kind::ALLOC, fields));
    block
}

// SAFETY: every call goes to the inner allocator unchanged, and the logging does not unwind.
unsafe impl<A: GlobalAlloc> GlobalAlloc for RecordedGlobal<A> {
    #[inline]
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        // SAFETY: the caller keeps the contract.
        allocation(layout, false, || unsafe { self.0.alloc(layout) })
    }

    #[inline]
    unsafe fn alloc_zeroed(&self, layout: Layout) -> *mut u8 {
        // SAFETY: the caller keeps the contract.
        allocation(layout, true, || unsafe { self.0.alloc_zeroed(layout) })
    }

    #[inline]
    unsafe fn dealloc(&self, block: *mut u8, layout: Layout) {
        // SAFETY: the caller keeps the contract.
        let call = || unsafe { self.0.dealloc(block, layout) };
        let Some(producer) = producer() else {
            return call();
        };
        THREAD.with(|it| producer.on(it).write(kind::FREE, [block as u64]));
        muted(call);
    }

    #[inline]
    unsafe fn realloc(&self, old: *mut u8, layout: Layout, size: usize) -> *mut u8 {
        // SAFETY: the caller keeps the contract.
        let call = || unsafe { self.0.realloc(old, layout, size) };
        let Some(producer) = producer() else {
            return call();
        };
        let (old, size, align) = (old as u64, size as u64, layout.align() as u64);
        THREAD.with(|thread| {
            let log = producer.on(thread);
            log.write_allocation(kind::RESIZING, [0, old]);
            let block = muted(call);
            log.write(kind::REALLOC, [0, old, block as u64, size, align]);
            block
        })
    }
}
