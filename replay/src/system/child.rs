//! A child process that never outlives its supervisor.

use std::io;
use std::os::fd::{AsRawFd, FromRawFd, OwnedFd};
use std::os::unix::process::ExitStatusExt;
use std::process::ExitStatus;
use std::time::Duration;

/// Killed and reaped when dropped.
pub(crate) struct Child {
    pid: libc::pid_t,
    /// Becomes readable when the child ends. Before Linux 5.3 there is none, and waits run out.
    ending: Option<OwnedFd>,
    reaped: bool,
}

impl Child {
    pub(crate) fn new(pid: u32) -> Child {
        // SAFETY: pidfd_open takes no pointers.
        let fd = unsafe { libc::syscall(libc::SYS_pidfd_open, pid, 0) };
        // SAFETY: the descriptor is new, so nothing else owns it.
        let ending = (fd >= 0).then(|| unsafe { OwnedFd::from_raw_fd(fd as i32) });
        Child {
            pid: pid as libc::pid_t,
            ending,
            reaped: false,
        }
    }

    pub(crate) fn pid(&self) -> u32 {
        self.pid as u32
    }

    /// Its status, if it ends within `time`.
    pub(crate) fn wait(&mut self, time: Duration) -> io::Result<Option<ExitStatus>> {
        let fd = self.ending.as_ref().map_or(-1, AsRawFd::as_raw_fd);
        let mut ending = libc::pollfd {
            fd,
            events: libc::POLLIN,
            revents: 0,
        };
        // SAFETY: the pointer is to one live pollfd.
        unsafe { libc::poll(&raw mut ending, 1, time.as_millis() as i32) };
        let mut status = 0;
        // SAFETY: the pointer is to a live integer.
        let pid = unsafe { libc::waitpid(self.pid, &raw mut status, libc::WNOHANG) };
        self.reaped = pid != 0;
        if pid < 0 {
            return Err(io::Error::last_os_error());
        }
        Ok(self.reaped.then(|| ExitStatus::from_raw(status)))
    }
}

impl Drop for Child {
    fn drop(&mut self) {
        if !self.reaped {
            // SAFETY: an unreaped child keeps its pid, and the status may be null.
            unsafe {
                libc::kill(self.pid, libc::SIGKILL);
                libc::waitpid(self.pid, std::ptr::null_mut(), 0);
            }
        }
    }
}

/// Makes this process end with the thread that started it, and end cheaply: it leaves no core
/// file, and is the first to go if memory runs out. All of that outlasts an exec.
///
/// It runs just after a fork, so it must not allocate or take a lock.
pub(crate) fn depend_on(parent: u32) {
    // A limit of one byte, unlike one of none, also stops a core from being piped to a program.
    let core = libc::rlimit {
        rlim_cur: 1,
        rlim_max: 1,
    };
    // SAFETY: the only pointer is to a live rlimit.
    unsafe {
        libc::prctl(libc::PR_SET_PDEATHSIG, libc::SIGKILL as libc::c_ulong);
        libc::setrlimit(libc::RLIMIT_CORE, &raw const core);
    }
    if std::os::unix::process::parent_id() != parent {
        // SAFETY: the parent is gone already, so there is nobody to work for.
        unsafe { libc::_exit(2) };
    }
    let _ = std::fs::write("/proc/self/oom_score_adj", "1000");
}
