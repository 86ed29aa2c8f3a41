//! The numbers of the system calls that we make without the C library, or look out for.

/// x86-64 has a table of its own. Linux gives all its newer ports the other.
const fn number(x86_64: i64, newer: i64) -> i64 {
    [newer, x86_64][cfg!(target_arch = "x86_64") as usize]
}

pub(crate) const CAPSET: i64 = number(126, 91);
pub(crate) const CLONE: i64 = number(56, 220);
pub(crate) const CLOSE: i64 = number(3, 57);
pub(crate) const FCNTL: i64 = number(72, 25);
pub(crate) const FUTEX: i64 = number(202, 98);
pub(crate) const GETTID: i64 = number(186, 178);
pub(crate) const OPENAT: i64 = number(257, 56);
pub(crate) const PRCTL: i64 = number(157, 167);
pub(crate) const PREAD: i64 = number(17, 67);
pub(crate) const READ: i64 = number(0, 63);
pub(crate) const READLINKAT: i64 = number(267, 78);
pub(crate) const RT_SIGPROCMASK: i64 = number(14, 135);
pub(crate) const SECCOMP: i64 = number(317, 277);
pub(crate) const SET_ROBUST_LIST: i64 = number(273, 99);
