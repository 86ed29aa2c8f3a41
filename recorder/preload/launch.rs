//! The exec and spawn families. They keep the new program in the recording, and tell the
//! collector to expect it, so that one that never joins is reported.
//!
//! Each function has the contract of the C function that it replaces.

use core::ffi::{c_char, c_int};
use core::sync::atomic::Ordering;

use crate::environment::{bytes, entries, handing_on};
use crate::real::{self, Block, Strings};
use crate::session::Session;
use crate::wire::{kind, sys};

unsafe extern "C" {
    static mut environ: Strings;
}

unsafe fn exec(
    name: *const c_char,
    environment: Strings,
    call: impl FnOnce(Strings) -> c_int,
) -> c_int {
    let Some(session) = Session::current() else {
        return call(environment);
    };
    let pid = sys::getpid();
    // The child of a vfork leaves its parent's memory and threads as they are.
    if pid == session.producer.pid.load(Ordering::Relaxed) {
        session.before_end();
    }
    let pid = pid as u64;
    // SAFETY: the caller gives a C string and an environment.
    let result = unsafe {
        session.write_text(kind::LAUNCH, [pid], bytes(name));
        handing_on(session, environment, call)
    };
    session.mark_running_threads(false);
    session.write(kind::LAUNCH_FAILED, [pid]);
    result
}

#[unsafe(no_mangle)]
unsafe extern "C" fn execve(
    path: *const c_char,
    arguments: Strings,
    environment: Strings,
) -> c_int {
    // SAFETY: these are the caller's arguments.
    unsafe {
        exec(path, environment, |environment| {
            real::execve(path, arguments, environment)
        })
    }
}

#[unsafe(no_mangle)]
unsafe extern "C" fn execvpe(
    file: *const c_char,
    arguments: Strings,
    environment: Strings,
) -> c_int {
    // SAFETY: these are the caller's arguments.
    unsafe {
        exec(file, environment, |environment| {
            real::execvpe(file, arguments, environment)
        })
    }
}

#[unsafe(no_mangle)]
unsafe extern "C" fn fexecve(fd: c_int, arguments: Strings, environment: Strings) -> c_int {
    // SAFETY: these are the caller's arguments.
    unsafe {
        let name = entries(arguments).first().copied().unwrap_or_default();
        exec(name, environment, |environment| {
            real::fexecve(fd, arguments, environment)
        })
    }
}

#[unsafe(no_mangle)]
unsafe extern "C" fn execveat(
    fd: c_int,
    path: *const c_char,
    arguments: Strings,
    environment: Strings,
    flags: c_int,
) -> c_int {
    // SAFETY: these are the caller's arguments.
    unsafe {
        let name = entries(arguments).first().copied().unwrap_or(path);
        exec(name, environment, |environment| {
            real::execveat(fd, path, arguments, environment, flags)
        })
    }
}

#[unsafe(no_mangle)]
pub(crate) unsafe extern "C" fn execv(path: *const c_char, arguments: Strings) -> c_int {
    // SAFETY: it is defined as this.
    unsafe { execve(path, arguments, environ) }
}

#[unsafe(no_mangle)]
pub(crate) unsafe extern "C" fn execvp(file: *const c_char, arguments: Strings) -> c_int {
    // SAFETY: it is defined as this.
    unsafe { execvpe(file, arguments, environ) }
}

pub(crate) unsafe extern "C" fn execv_with_environment_after_arguments(
    path: *const c_char,
    list: Strings,
) -> c_int {
    // SAFETY: `execle` takes the environment after the null that ends the arguments.
    unsafe { execve(path, list, *list.add(entries(list).len() + 1).cast()) }
}

macro_rules! spawns {
    ($($name:ident),*) => {$(
        #[unsafe(no_mangle)]
        unsafe extern "C" fn $name(
            pid: *mut c_int,
            name: *const c_char,
            actions: Block,
            attributes: Block,
            arguments: Strings,
            environment: Strings,
        ) -> c_int {
            let mut unwanted = 0;
            let pid = if pid.is_null() { &raw mut unwanted } else { pid };
            // SAFETY: these are the caller's arguments.
            unsafe {
                let call = |environment| real::$name(pid, name, actions, attributes, arguments, environment);
                let Some(session) = Session::current() else {
                    return call(environment);
                };
                let error = handing_on(session, environment, call);
                if error == 0 {
                    session.write_text(kind::LAUNCH, [*pid as u64], bytes(name));
                }
                error
            }
        }
    )*};
}

spawns!(posix_spawn, posix_spawnp);

/// The C library starts these shells itself, from `environ`. All we can do is say if one is lost.
unsafe fn before_shell(command: *const c_char) {
    if let Some(session) = Session::current() {
        // SAFETY: the caller gives a C string or null, and `environ` is an environment.
        unsafe {
            let environment = environ;
            if handing_on(session, environment, |mended| mended != environment) {
                session.write_text(kind::LAUNCH, [0], bytes(command));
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
