//! Reads this process's own status, which takes microseconds and may be of any length.

use crate::files::{self, O_RDONLY};

/// Passes the status to `take` in pieces. Returns None unless it was all read.
pub(crate) fn read(mut take: impl FnMut(&[u8])) -> Option<()> {
    files::with_file(c"/proc/thread-self/status", O_RDONLY, |file| {
        let mut buffer = [0; 512];
        while let piece @ [_, ..] = files::read(file, &mut buffer)? {
            take(piece);
        }
        Some(())
    })
}

/// How many seccomp filters the thread is under. Before Linux 5.9, any count above 0 shows as 1.
pub(crate) fn filters() -> Option<u32> {
    let (mut line, mut length, mut filters) = ([0; 32], 0, 0);
    read(|text| {
        for &byte in text {
            if byte != b'\n' {
                line[length] = byte;
                length = (length + 1).min(line.len() - 1);
                continue;
            }
            let line = str::from_utf8(&line[..core::mem::take(&mut length)]).unwrap_or_default();
            match line.split_once(":\t") {
                Some(("Seccomp", mode)) => filters = (mode != "0").into(),
                Some(("Seccomp_filters", count)) => filters = count.parse().unwrap_or(u32::MAX),
                _ => {}
            }
        }
    })?;
    Some(filters)
}
