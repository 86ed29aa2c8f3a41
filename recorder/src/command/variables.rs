//! What the command's environment has that ours does not.

use std::ffi::{CString, OsStr, OsString};
use std::io;
use std::os::unix::ffi::OsStringExt;
use std::os::unix::process::CommandExt;
use std::path::Path;
use std::process::Command;

use super::library;
use crate::wire::segment::SESSION_VARIABLE;

/// Has the command preload `library`, which finds the recording at `address`.
///
/// The variables are set after the fork, as some name the command's pid. So nobody may give `command`
/// any of its own, or it would start with those in place of these.
pub(super) fn set_in(command: &mut Command, library: &Path, address: &str) {
    let mut preloads = OsString::from(library);
    let others = std::env::var_os("LD_PRELOAD").unwrap_or_default();
    // The library of a recording around this one would log every call a second time.
    for other in std::env::split_paths(&others).filter(|other| !library::is_ours(other)) {
        if !other.as_os_str().is_empty() {
            preloads.extend([OsStr::new(":"), other.as_os_str()]);
        }
    }
    let mut session = OsString::from(address);
    session.push(library);
    // systemd's sockets and watchdog are only for the process that these variables name.
    let is_us = |name: &&str| std::env::var(name) == Ok(std::process::id().to_string());
    let naming_us = Vec::from_iter(["LISTEN_PID", "WATCHDOG_PID"].into_iter().filter(is_us));
    let set_all = move || {
        for &name in &naming_us {
            set(name, std::process::id().to_string().into())?;
            // SAFETY: as in `set`. This one names us too, and may be left out.
            unsafe { libc::unsetenv(c"LISTEN_PIDFDID".as_ptr()) };
        }
        set("LD_PRELOAD", preloads.clone()).and_then(|()| set(SESSION_VARIABLE, session.clone()))
    };
    // SAFETY: glibc's malloc works after a fork, and no thread of ours changes the environment.
    unsafe { command.pre_exec(set_all) };
}

/// Rust's own function would wait for a lock that is held over the fork.
fn set(name: &str, value: OsString) -> io::Result<()> {
    let (name, value) = (CString::new(name)?, CString::new(value.into_vec())?);
    // SAFETY: both are C strings, and the process has one thread.
    match unsafe { libc::setenv(name.as_ptr(), value.as_ptr(), 1) } {
        0 => Ok(()),
        _ => Err(io::Error::last_os_error()),
    }
}
