//! Forks, exits and waits: how processes begin and end.

use core::ffi::{c_int, c_void};
use core::ptr::null_mut;
use core::sync::atomic::{AtomicBool, Ordering};

use crate::arch::entry_points::flag_and_jump;
use crate::real::Block;
use crate::session::{self, Session};
use crate::wire::{kind, sys};
use crate::{probes, real, sandbox, status};

unsafe extern "C" {
    /// What `pthread_atfork` calls. That itself is not in the shared C library.
    safe fn __register_atfork(
        before: extern "C" fn(),
        parent: extern "C" fn(),
        child: extern "C" fn(),
        library: *mut c_void,
    ) -> c_int;
    safe fn on_exit(handler: extern "C" fn(c_int, *mut c_void), argument: *mut c_void) -> c_int;
}

/// Set when the program calls `vfork` or `clone`, whose child may run in its memory.
static MAY_SHARE_MEMORY: AtomicBool = AtomicBool::new(false);

flag_and_jump!(vfork => MAY_SHARE_MEMORY, real::VFORK);

#[unsafe(no_mangle)]
unsafe extern "C" fn clone(
    start: Block,
    stack: Block,
    flags: c_int,
    a: Block,
    b: Block,
    c: Block,
    d: Block,
) -> c_int {
    session::start_if_new();
    MAY_SHARE_MEMORY.store(true, Ordering::Relaxed);
    if flags as u64 & sandbox::NEW_NAMESPACES != 0 {
        sandbox::before_confinement();
    }
    // SAFETY: these are the caller's arguments. The child starts in its own function.
    unsafe { real::clone(start, stack, flags, a, b, c, d) }
}

/// Registers handlers for fork and exit. Unlike our wrappers, they also see the forks and exits
/// that the C library makes itself, as in `daemon`.
pub(crate) fn register_handlers() {
    __register_atfork(before_fork, after_fork, after_fork_in_child, null_mut());
    on_exit(exiting, null_mut());
}

extern "C" fn before_fork() {
    if let Some(session) = Session::current() {
        probes::before_fork(session);
        session.log().before_fork();
    }
}

extern "C" fn after_fork() {
    if let Some(session) = Session::current() {
        session.local.last_fork.set(session.log().after_fork());
    }
}

extern "C" fn after_fork_in_child() {
    sandbox::note_fork();
    probes::note_fork();
    after_fork();
}

/// To be called when the process is about to exit or exec. The sampler would come too late to see
/// what it last did with its memory.
pub(crate) fn before_end(session: Session) {
    const CLOCK_PROCESS_CPUTIME_ID: c_int = 2;
    if session.write(kind::NOTHING, []) == 0 {
        return;
    }
    probes::before_end(session);
    sandbox::if_unfiltered(session, || {
        let micros = sys::read_clock(CLOCK_PROCESS_CPUTIME_ID)
            .unwrap_or_default()
            .as_micros();
        let write = |text: &[u8]| {
            session
                .log()
                .write_text(kind::LAST_STATUS, [micros as u64], text)
        };
        status::read(write);
        write(b"");
    });
    mark_running_threads(session, true);
}

/// Tells the collector whether the threads that are running now will last as long as the process.
pub(crate) fn mark_running_threads(session: Session, at_end: bool) {
    let image = session.producer.image.load(Ordering::Relaxed);
    for slot in session.producer.segment.running_slots(image) {
        slot.at_end.store(at_end.into(), Ordering::Release);
    }
}

#[unsafe(no_mangle)]
unsafe extern "C" fn fork() -> c_int {
    let session = Session::current();
    // SAFETY: the caller asked for it.
    let pid = unsafe { real::fork() };
    if let Some(session) = session.filter(|_| pid < 0) {
        session.write(kind::FORK_FAILED, [session.local.last_fork.get()]);
    }
    pid
}

extern "C" fn exiting(status: c_int, _: *mut c_void) {
    let Some(session) = Session::current() else {
        return;
    };
    // The child of a raw fork is in the log only if it has made a call.
    let has_joined = session.producer.image.load(Ordering::Relaxed) != 0;
    let is_vfork_child = MAY_SHARE_MEMORY.load(Ordering::Relaxed)
        && sys::getpid() != session.producer.pid.load(Ordering::Relaxed);
    if has_joined && !is_vfork_child {
        before_end(session);
        session.write(kind::EXITING, [u64::from(status as u8)]);
    }
}

#[unsafe(no_mangle)]
extern "C" fn _exit(status: c_int) -> ! {
    exiting(status, null_mut());
    // SAFETY: it takes any status.
    unsafe { real::_exit(status) };
    real::abort()
}

#[unsafe(no_mangle)]
extern "C" fn _Exit(status: c_int) -> ! {
    _exit(status)
}

/// Runs one of the wait functions, and reports a child that a signal killed. The collector cannot
/// learn that signal in any other way.
unsafe fn waiting(status: *mut c_int, wait: impl FnOnce(*mut c_int) -> c_int) -> c_int {
    const STOPPED: c_int = 0x7f;
    let session = Session::current();
    let mut unwanted = 0;
    let status = if status.is_null() {
        &raw mut unwanted
    } else {
        status
    };
    let pid = wait(status);
    if let Some(session) = session.filter(|_| pid > 0) {
        // SAFETY: the kernel has just written it.
        let signal = unsafe { *status } & 0x7f;
        if signal != 0 && signal != STOPPED {
            session.write(kind::CHILD_KILLED, [pid as u64, signal as u64]);
        }
    }
    pid
}

#[unsafe(no_mangle)]
unsafe extern "C" fn wait4(
    pid: c_int,
    status: *mut c_int,
    options: c_int,
    usage: *mut c_void,
) -> c_int {
    // SAFETY: these are the caller's arguments.
    unsafe { waiting(status, |status| real::wait4(pid, status, options, usage)) }
}

#[unsafe(no_mangle)]
unsafe extern "C" fn waitpid(pid: c_int, status: *mut c_int, options: c_int) -> c_int {
    // SAFETY: these are the caller's arguments.
    unsafe { waiting(status, |status| real::waitpid(pid, status, options)) }
}

#[unsafe(no_mangle)]
unsafe extern "C" fn wait3(status: *mut c_int, options: c_int, usage: *mut c_void) -> c_int {
    // SAFETY: it is defined as this.
    unsafe { wait4(-1, status, options, usage) }
}

#[unsafe(no_mangle)]
unsafe extern "C" fn wait(status: *mut c_int) -> c_int {
    // SAFETY: it is defined as this.
    unsafe { waitpid(-1, status, 0) }
}
