//! Keeps our system calls away from a seccomp filter that the program has added, which may kill it
//! for any of them. Even asking whether there is a filter is such a call.
//!
//! A filter that was there at the exec shows in the status. A later one is seen as it is installed,
//! through `prctl` or `syscall`. One that the program installs with its own assembly code is seen
//! only at the sampler's next look.

use core::ffi::c_int;
use core::sync::atomic::Ordering::{Relaxed, SeqCst};
use core::sync::atomic::{AtomicBool, AtomicU32};
use core::time::Duration;

use crate::arch::call;
use crate::session::Session;
use crate::wire::sys;
use crate::{environment, real, status};

const PR_SET_SECCOMP: u64 = 22;
const PR_CAPBSET_DROP: u64 = 24;
const PR_SET_SECUREBITS: u64 = 28;
const LANDLOCK_RESTRICT_SELF: i64 = 446;
/// The flags of `clone` for a new mount, user or pid namespace.
pub(crate) const NEW_NAMESPACES: u64 = 0x3002_0000;

/// Not zero if the program has added a filter, or is adding one.
static FILTERS: AtomicU32 = AtomicU32::new(0);
static HAS_READ_STATUS: AtomicBool = AtomicBool::new(false);
/// How many threads are in [`if_unfiltered`].
static WORKING: AtomicU32 = AtomicU32::new(0);

/// Whether the process is known to be under a filter that the program has added.
pub(crate) fn is_filtered(session: Session) -> bool {
    if FILTERS.load(Relaxed) != 0 {
        return true;
    }
    !HAS_READ_STATUS.load(Relaxed) && if_unfiltered(session, || ()).is_none()
}

/// Does `work`, which may make system calls and change errno, unless there is such a filter.
pub(crate) fn if_unfiltered<T>(session: Session, work: impl FnOnce() -> T) -> Option<T> {
    WORKING.fetch_add(1, SeqCst);
    if session
        .slot()
        .is_some_and(|slot| slot.is_filtered.load(Relaxed) != 0)
    {
        FILTERS.store(1 << 31, SeqCst);
    }
    if FILTERS.load(SeqCst) == 0 && !HAS_READ_STATUS.load(SeqCst) {
        // The loader has opened and read files under any filter that came through the exec.
        let allowed = session.producer.segment.header.filters.load(Relaxed);
        if status::filters().is_none_or(|filters| filters > allowed) {
            FILTERS.store(1 << 31, SeqCst);
        }
        HAS_READ_STATUS.store(true, SeqCst);
    }
    let result = (FILTERS.load(SeqCst) == 0).then(|| sys::keeping_errno(work));
    WORKING.fetch_sub(1, SeqCst);
    result
}

/// To be called before the process gives up rights without which its programs could not join.
pub(crate) fn before_confinement() {
    if let Some((session, pass)) = Session::current().zip(environment::pass()) {
        if_unfiltered(session, || pass.carry());
    }
}

/// To be called in a forked child, which has none of the threads that were working.
pub(crate) fn note_fork() {
    WORKING.store(0, SeqCst);
}

/// Runs `install` once no other thread is making our calls, since a filter can apply to all threads.
#[cold]
fn installing(install: impl FnOnce() -> i64) -> i64 {
    let is_first = FILTERS.fetch_add(1, SeqCst) == 0;
    // The wait has a limit, as the thread that is working may be this one, under a signal handler.
    for _ in 0..1000 {
        match WORKING.load(SeqCst) {
            working @ 1.. if is_first => {
                sys::keeping_errno(|| sys::wait(&WORKING, working, Duration::from_millis(1)))
            }
            _ => break,
        }
    }
    let result = install();
    if result < 0 {
        FILTERS.fetch_sub(1, SeqCst);
    }
    result
}

// These two are variadic. On Linux, integers come in the same places either way.

#[unsafe(no_mangle)]
unsafe extern "C" fn prctl(option: c_int, a: u64, b: u64, c: u64, d: u64) -> c_int {
    // SAFETY: these are the caller's arguments.
    let call = || unsafe { real::prctl(option, a, b, c, d) };
    match option as u64 {
        PR_SET_SECCOMP => installing(|| call().into()) as c_int,
        PR_CAPBSET_DROP | PR_SET_SECUREBITS => {
            before_confinement();
            call()
        }
        _ => call(),
    }
}

#[unsafe(no_mangle)]
unsafe extern "C" fn syscall(number: i64, a: u64, b: u64, c: u64, d: u64, e: u64, f: u64) -> i64 {
    // SAFETY: these are the caller's arguments.
    let call = move || unsafe { real::syscall(number, a, b, c, d, e, f) };
    if [call::CAPSET, LANDLOCK_RESTRICT_SELF].contains(&number)
        || number == call::CLONE && a & NEW_NAMESPACES != 0
    {
        before_confinement();
    }
    // The first two operations of `seccomp` set a mode, and the others only ask.
    match (number as i32 as i64, u64::from(a as u32)) {
        (call::PRCTL, PR_SET_SECCOMP) | (call::SECCOMP, 0 | 1) => installing(call),
        _ => call(),
    }
}
