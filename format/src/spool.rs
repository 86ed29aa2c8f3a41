//! A temporary file that cannot fill its disk.

use std::fs::File;
use std::io::{self, ErrorKind, Write};

/// An unnamed file in `TMPDIR`, or else `/var/tmp`. It takes at most nine tenths of the free
/// space, however much others write meanwhile, and is gone once it is closed.
pub struct Spool {
    file: File,
    written: u64,
    free_bytes: fn(&File) -> Option<u64>,
}

impl Spool {
    /// Creates an empty file.
    pub fn new() -> io::Result<Spool> {
        // /tmp is often in memory, and a long trace would take memory from what we measure.
        let file = match std::env::var_os("TMPDIR") {
            Some(_) => tempfile::tempfile(),
            None => tempfile::tempfile_in("/var/tmp").or_else(|_| tempfile::tempfile()),
        };
        Ok(Spool {
            file: file?,
            written: 0,
            free_bytes,
        })
    }

    /// A second handle on the file, for reading it.
    pub fn file(&self) -> io::Result<File> {
        self.file.try_clone()
    }
}

impl Write for Spool {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        let more = bytes.len() as u64;
        let kept_free = (self.written + more) / 9;
        if (self.free_bytes)(&self.file).is_some_and(|free| free < more + kept_free) {
            let cause = format!(
                "stopped at {} MiB, as the disk is nearly full",
                self.written >> 20
            );
            return Err(io::Error::new(ErrorKind::StorageFull, cause));
        }
        let count = self.file.write(bytes)?;
        self.written += count as u64;
        Ok(count)
    }

    fn flush(&mut self) -> io::Result<()> {
        self.file.flush()
    }
}

/// The free space where the file is. `None` if its file system has no fixed size, as with ramfs.
fn free_bytes(file: &File) -> Option<u64> {
    let disk = rustix::fs::fstatvfs(file).ok()?;
    (disk.f_blocks > 0).then(|| disk.f_bavail.saturating_mul(disk.f_frsize))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_tenth_of_the_disk_stays_free() {
        let mut spool = Spool {
            free_bytes: |file| Some((10 << 20) - file.metadata().unwrap().len()),
            ..Spool::new().unwrap()
        };
        let error = io::copy(&mut io::repeat(0), &mut spool).unwrap_err();
        assert_eq!(
            error.to_string(),
            "stopped at 9 MiB, as the disk is nearly full"
        );
        assert_eq!(spool.file().unwrap().metadata().unwrap().len(), 9 << 20);
    }
}
