//! Reads files by raw system calls. The C library's functions would let the thread be cancelled.

use core::ffi::CStr;

use crate::arch::{call, entry_points};

pub(crate) const O_RDONLY: u64 = 0;
pub(crate) const O_RDWR: u64 = 2;

/// # Safety
/// The call must be sound with these arguments.
unsafe fn system_call(number: i64, arguments: &[u64]) -> i64 {
    let all = core::array::from_fn(|at| arguments.get(at).copied().unwrap_or(0));
    // SAFETY: the caller says so.
    unsafe { entry_points::system_call(number, all) }
}

/// Runs `work` on an open file.
pub(crate) fn with_file<T>(
    path: &CStr,
    mode: u64,
    work: impl FnOnce(u64) -> Option<T>,
) -> Option<T> {
    const AT_FDCWD: u64 = -100_i64 as u64;
    const NOCTTY_NONBLOCK_CLOEXEC: u64 = 0o2_004_400;
    let (path, flags) = (path.as_ptr() as u64, mode | NOCTTY_NONBLOCK_CLOEXEC);
    // SAFETY: the kernel only reads the path.
    let file =
        u64::try_from(unsafe { system_call(call::OPENAT, &[AT_FDCWD, path, flags]) }).ok()?;
    let result = work(file);
    close(file);
    result
}

/// As [`with_file`], for a path that is in parts.
pub(crate) fn with_path<T>(
    parts: &[&[u8]],
    mode: u64,
    work: impl FnOnce(u64) -> Option<T>,
) -> Option<T> {
    let mut path = [0_u8; 512];
    for (at, &byte) in parts.iter().copied().flatten().enumerate() {
        *path.get_mut(at)? = byte;
    }
    with_file(CStr::from_bytes_until_nul(&path).ok()?, mode, work)
}

pub(crate) fn close(file: u64) {
    // SAFETY: each caller has just made this descriptor.
    unsafe { system_call(call::CLOSE, &[file]) };
}

pub(crate) fn control(file: u64, command: u64, argument: u64) -> i64 {
    // SAFETY: the commands that we give take no address.
    unsafe { system_call(call::FCNTL, &[file, command, argument]) }
}

/// Returns the bytes that were read, which are none at the end.
pub(crate) fn read(file: u64, buffer: &mut [u8]) -> Option<&[u8]> {
    let arguments = [file, buffer.as_mut_ptr() as u64, buffer.len() as u64];
    // SAFETY: the kernel writes only to the buffer.
    buffer.get(..unsafe { system_call(call::READ, &arguments) } as usize)
}

/// They are zeros where the file has none.
pub(crate) fn first_words<const N: usize>(file: u64) -> [u64; N] {
    let mut words = [0; N];
    let arguments = [file, words.as_mut_ptr() as u64, 8 * N as u64, 0];
    // SAFETY: the kernel writes only to `words`.
    unsafe { system_call(call::PREAD, &arguments) };
    words
}
