//! The exec and spawn families. They keep the new program in the recording, and tell the
//! collector to expect it, so that one that never joins is reported.
//!
//! Each function has the contract of the C function that it replaces.

use core::ffi::{c_char, c_int};
use core::mem::transmute;
use core::sync::atomic::Ordering;

use crate::arch::entry_points::list_as_array;
use crate::arch::weak_symbol;
use crate::c_strings::{Strings, bytes, entries};
use crate::environment::{forget_closed_library, handing_on};
use crate::real::{self, Block};
use crate::redirect::redirect;
use crate::session::Session;
use crate::wire::{kind, sys};
use crate::{confinement, lifecycle, sandbox};

unsafe extern "C" {
    static mut environ: Strings;
}

fn announce(session: Session, pid: u64, name: &[u8]) {
    let is_filtered = sandbox::is_filtered(session).into();
    (session.log()).write_text(kind::LAUNCH, [pid, is_filtered], name);
}

unsafe fn exec(
    name: *const c_char,
    searches_path: bool,
    environment: Strings,
    call: impl FnOnce(Strings) -> c_int,
) -> c_int {
    let Some(session) = Session::current_or_past() else {
        return call(environment);
    };
    let pid = sys::getpid();
    // The child of a vfork leaves its parent's memory and threads as they are.
    if pid == session.producer.pid.load(Ordering::Relaxed) {
        lifecycle::before_end(session);
    }
    let pid = pid as u64;
    // SAFETY: the caller gives a C string and an environment.
    let result = unsafe {
        announce(session, pid, bytes(name));
        let may_change_user = confinement::before_launch(bytes(name), searches_path);
        handing_on(session.producer.segment, environment, may_change_user, call)
    };
    lifecycle::mark_running_threads(session, false);
    session.write(kind::LAUNCH_FAILED, [pid]);
    result
}

/// Defines each function to run the real one through [`exec`], with the arguments given after it.
macro_rules! execs {
    ($(fn $name:ident($($argument:ident: $sort:ty),*) => ($program:expr, $searches_path:expr, $environment:ident);)*) => {$(
        #[unsafe(no_mangle)]
        unsafe extern "C" fn $name($($argument: $sort),*) -> c_int {
            // SAFETY: these are the caller's arguments.
            unsafe { exec($program, $searches_path, $environment, |$environment| real::$name($($argument),*)) }
        }
    )*};
}

execs! {
    fn execve(path: *const c_char, arguments: Strings, environment: Strings)
        => (path, false, environment);
    fn execvpe(file: *const c_char, arguments: Strings, environment: Strings)
        => (file, true, environment);
    fn fexecve(fd: c_int, arguments: Strings, environment: Strings)
        => (entries(arguments).first().copied().unwrap_or_default(), false, environment);
    fn execveat(fd: c_int, path: *const c_char, arguments: Strings, environment: Strings, flags: c_int)
        => (entries(arguments).first().copied().unwrap_or(path), false, environment);
}

#[unsafe(no_mangle)]
unsafe extern "C" fn execv(path: *const c_char, arguments: Strings) -> c_int {
    // SAFETY: it is defined as this.
    unsafe { execve(path, arguments, environ) }
}

#[unsafe(no_mangle)]
unsafe extern "C" fn execvp(file: *const c_char, arguments: Strings) -> c_int {
    // SAFETY: it is defined as this.
    unsafe { execvpe(file, arguments, environ) }
}

unsafe extern "C" fn execv_with_environment_after_arguments(
    path: *const c_char,
    list: Strings,
) -> c_int {
    // SAFETY: `execle` takes the environment after the null that ends the arguments.
    unsafe { execve(path, list, *list.add(entries(list).len() + 1).cast()) }
}

list_as_array!(execl => execv);
list_as_array!(execlp => execvp);
list_as_array!(execle => execv_with_environment_after_arguments);

/// Defines each function to call the real one, which gives the child's descriptor or else its pid.
macro_rules! spawns {
    ($($(#[$export:meta])? $name:ident: $real:expr, gives_descriptor = $gives_descriptor:literal;)*) => {$(
        $(#[$export])?
        unsafe extern "C" fn $name(
            child: *mut c_int,
            name: *const c_char,
            actions: Block,
            attributes: Block,
            arguments: Strings,
            environment: Strings,
        ) -> c_int {
            // SAFETY: these are the caller's arguments.
            unsafe {
                let mut unwanted = 0;
                let child = if child.is_null() && !$gives_descriptor { &raw mut unwanted } else { child };
                let call = |environment| $real(child, name, actions, attributes, arguments, environment);
                let Some(session) = Session::current_or_past() else {
                    return call(environment);
                };
                let may_change_user = confinement::before_launch(bytes(name), stringify!($name).ends_with('p'));
                let error = handing_on(session.producer.segment, environment, may_change_user, call);
                if error == 0
                    && let Some(&child) = child.as_ref()
                    && let pid @ 1.. = if $gives_descriptor { pid_of(child) } else { child }
                {
                    announce(session, pid as u64, bytes(name));
                }
                error
            }
        }
    )*};
}

type Spawn =
    unsafe extern "C" fn(*mut c_int, *const c_char, Block, Block, Strings, Strings) -> c_int;

fn pid_of(descriptor: c_int) -> c_int {
    // SAFETY: the symbol is null or this function.
    let pid_of: Option<extern "C" fn(c_int) -> c_int> =
        unsafe { transmute(weak_symbol!(pidfd_getpid)) };
    pid_of.map_or(0, |pid_of| sys::keeping_errno(|| pid_of(descriptor)))
}

spawns! {
    #[unsafe(no_mangle)] posix_spawn: real::posix_spawn, gives_descriptor = false;
    #[unsafe(no_mangle)] posix_spawnp: real::posix_spawnp, gives_descriptor = false;
    pidfd_spawn: transmute::<Block, Spawn>(weak_symbol!(pidfd_spawn)), gives_descriptor = true;
    pidfd_spawnp: transmute::<Block, Spawn>(weak_symbol!(pidfd_spawnp)), gives_descriptor = true;
}

/// glibc has these from 2.39 on. Programs test for them, so they cannot simply be exported.
pub(crate) fn intercept_pidfd_spawn() {
    let (by_path, by_name) = (weak_symbol!(pidfd_spawn), weak_symbol!(pidfd_spawnp));
    let replacements = [
        (c"pidfd_spawn", by_path, pidfd_spawn as Block),
        (c"pidfd_spawnp", by_name, pidfd_spawnp as Block),
    ];
    // SAFETY: each has the contract of the function that it passes its calls on to.
    unsafe { redirect(&replacements) };
}

/// For `system` and `popen`, the C library starts the shell itself, with `environ`, which we cannot
/// mend. So we only tell the collector if the shell will go unrecorded.
unsafe fn before_shell(command: *const c_char) {
    // SAFETY: `environ` is an environment.
    unsafe { forget_closed_library(environ) };
    if let Some(session) = Session::current() {
        // SAFETY: the caller gives a C string or null, and `environ` is an environment.
        unsafe {
            let environment = environ;
            if handing_on(session.producer.segment, environment, false, |mended| {
                mended != environment
            }) {
                announce(session, 0, bytes(command));
            }
        }
    }
}

#[unsafe(no_mangle)]
unsafe extern "C" fn system(command: *const c_char) -> c_int {
    // SAFETY: this is the caller's argument.
    unsafe {
        before_shell(command);
        real::system(command)
    }
}

#[unsafe(no_mangle)]
unsafe extern "C" fn popen(command: *const c_char, mode: *const c_char) -> Block {
    // SAFETY: these are the caller's arguments.
    unsafe {
        before_shell(command);
        real::popen(command, mode)
    }
}
