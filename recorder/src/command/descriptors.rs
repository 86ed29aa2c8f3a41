//! Leaves the descriptors that we inherited to the command, just as they came.

use std::fs::{self, File};
use std::os::fd::{AsRawFd, RawFd};
use std::os::unix::process::CommandExt;
use std::process::Command;
use std::sync::atomic::{AtomicBool, Ordering};

static STREAM_WAS_CLOSED: [AtomicBool; 3] = [const { AtomicBool::new(false) }; 3];

/// Rust's runtime opens any closed standard stream before `main` starts, so this runs earlier to
/// see which were closed.
#[used]
#[unsafe(link_section = ".init_array")]
static NOTE_FIRST_STATE: extern "C" fn() = {
    extern "C" fn note() {
        for (fd, closed) in (0..).zip(&STREAM_WAS_CLOSED) {
            closed.store(flags(fd) < 0, Ordering::Relaxed);
        }
    }
    note
};

fn flags(fd: RawFd) -> libc::c_int {
    // SAFETY: it only asks.
    unsafe { libc::fcntl(fd, libc::F_GETFD) }
}

/// Makes `command` start without the streams that we started without.
pub(super) fn restore_in(command: &mut Command) {
    // SAFETY: closing is allowed between fork and exec.
    unsafe {
        command.pre_exec(|| {
            for (fd, closed) in (0..).zip(&STREAM_WAS_CLOSED) {
                if closed.load(Ordering::Relaxed) {
                    libc::close(fd);
                }
            }
            Ok(())
        })
    };
}

/// The descriptors that the command inherits. Our own all close at an exec.
pub(super) fn inherited() -> Vec<RawFd> {
    let entries = fs::read_dir("/proc/self/fd")
        .into_iter()
        .flatten()
        .flatten();
    entries
        .filter_map(|entry| entry.file_name().to_str()?.parse().ok())
        .filter(|&fd| flags(fd) == 0)
        .collect()
}

/// Lets go of all but standard error, so that a pipe, socket or lock ends when the command closes it.
pub(super) fn release(inherited: &[RawFd]) {
    let Ok(null) = File::options().read(true).write(true).open("/dev/null") else {
        return;
    };
    for &fd in inherited.iter().filter(|&&fd| fd != libc::STDERR_FILENO) {
        // SAFETY: the descriptor stays open, for anything that still uses its number.
        unsafe { libc::dup2(null.as_raw_fd(), fd) };
    }
}
