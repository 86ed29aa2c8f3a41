//! A profile's file, which several writers may add to without waiting for each other.
//!
//! A writer locks the file, reads it, adds its own figures and replaces it. One that finds it
//! locked keeps its figures for next time or, if there is no next time, leaves them in a pending
//! file beside it. Whoever holds the lock takes those in, and looks for more after letting go.
//!
//! Replacing the profile and deleting a pending file are two steps, and a writer may be killed
//! between them. So it first adds the new profile's digest to the pending file's name. A pending
//! file is *spent*, and is ignored, while the profile has the digest in its name. That way every
//! figure is counted once.

use std::fs::{self, File, TryLockError};
use std::io::{self, Write};
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use atomic_write_file::AtomicWriteFile;
use sha2::{Digest, Sha256};

use super::Profile;
use crate::Error;

#[derive(Debug, thiserror::Error)]
enum StoreError {
    #[error("{}: a profile must be a regular file", .0.display())]
    NotAFile(PathBuf),
    #[error("{} would pass the limit of {MAX_FILE_BYTES} bytes; start another profile", .0.display())]
    TooLarge(PathBuf),
    #[error("{}: {}", .0.display(), .1)]
    Invalid(PathBuf, String),
}

const MAX_FILE_BYTES: u64 = 1 << 28;
/// Comes before the digest in the name of a pending file.
const MERGED_INTO: &str = "-in-";

/// Where figures went.
pub(crate) enum Saved {
    InProfile,
    /// Into this pending file, since the profile is locked.
    Pending(PathBuf),
}

#[derive(PartialEq)]
pub(crate) struct Store {
    /// Absolute and with symbolic links resolved, so that all writers agree on it.
    path: PathBuf,
}

impl Store {
    pub(crate) fn new(path: &Path) -> Result<Store, Error> {
        let real = fs::canonicalize(path).or_else(|_| {
            let path = std::path::absolute(path)?;
            let folder = fs::canonicalize(path.parent().unwrap_or(&path))?;
            Ok(folder.join(path.file_name().unwrap_or_default()))
        });
        let store = Store {
            path: real.map_err(Error::io(path.display()))?,
        };
        if store.path.exists() && !store.path.is_file() {
            return Err(StoreError::NotAFile(path.to_owned()).into());
        }
        Ok(store)
    }

    /// The profile, with any figures that are pending.
    pub(crate) fn read(&self) -> Result<Profile, Error> {
        loop {
            let pending = self.pending();
            let read = self.read_with(&pending);
            // A writer may have taken them in meanwhile.
            if read.is_ok() || pending.iter().all(|path| path.exists()) {
                return read.map(|(profile, _)| profile);
            }
        }
    }

    /// Fails if figures could not be added, so that no work is done in vain.
    pub(crate) fn check(&self) -> Result<(), Error> {
        drop(AtomicWriteFile::open(&self.path).map_err(self.failed())?);
        if self.path.exists() {
            self.read_with(&[]).map(drop)
        } else {
            Ok(())
        }
    }

    /// Adds figures unless the file is locked, and says whether it did.
    pub(crate) fn try_add(&self, more: &Profile) -> Result<bool, Error> {
        if !self.merge_under_lock(more)? {
            return Ok(false);
        }
        // Another writer may have left figures while we held the lock. If taking them in fails
        // they stay pending, and ours are saved all the same.
        while !self.pending().is_empty()
            && self.merge_under_lock(&Profile::default()).unwrap_or(false)
        {}
        Ok(true)
    }

    /// Adds figures whether or not the file is locked.
    pub(crate) fn add(&self, more: &Profile) -> Result<Saved, Error> {
        if self.try_add(more)? {
            return Ok(Saved::InProfile);
        }
        let pending = self.leave_pending(more).map_err(self.failed())?;
        // The holder may have looked for pending files just before ours appeared.
        self.try_add(&Profile::default())?;
        Ok(if pending.exists() {
            Saved::Pending(pending)
        } else {
            Saved::InProfile
        })
    }

    fn merge_under_lock(&self, more: &Profile) -> Result<bool, Error> {
        let Some(_old_lock) = self.try_lock().map_err(self.failed())? else {
            return Ok(false);
        };
        let pending = self.pending();
        let (mut profile, digest) = self.read_with(&pending)?;
        let (spent, pending): (Vec<_>, Vec<_>) =
            pending.into_iter().partition(|it| is_spent(it, &digest));
        spent
            .iter()
            .try_for_each(fs::remove_file)
            .map_err(self.failed())?;
        profile.merge(more);
        let text = profile.to_string();
        if text.len() as u64 > MAX_FILE_BYTES {
            return Err(StoreError::TooLarge(self.path.clone()).into());
        }
        let (_new_lock, spent) = self.replace(&text, &pending).map_err(self.failed())?;
        // The figures are saved whether or not this works, and the next writer tries again.
        let _ = spent.iter().try_for_each(fs::remove_file);
        Ok(true)
    }

    fn try_lock(&self) -> io::Result<Option<File>> {
        loop {
            let file = File::options().append(true).create(true).open(&self.path)?;
            match file.try_lock() {
                Err(TryLockError::WouldBlock) => return Ok(None),
                result => result?,
            }
            // Otherwise it was replaced since we opened it, and the lock guards nothing.
            if file.metadata()?.ino() == fs::metadata(&self.path)?.ino() {
                return Ok(Some(file));
            }
        }
    }

    /// Returns a lock on the new file, and the names that the `merged` files have now.
    fn replace(&self, text: &str, merged: &[PathBuf]) -> io::Result<(File, Vec<PathBuf>)> {
        let mut file = AtomicWriteFile::open(&self.path)?;
        file.write_all(text.as_bytes())?;
        let new_lock = file.as_file().try_clone()?;
        new_lock.try_lock()?;
        let ((folder, prefix), digest) = (self.pending_prefix(), digest(text));
        let mut spent = Vec::new();
        for path in merged {
            // The new name has the inode number in it, so it cannot replace another file.
            let inode = fs::metadata(path)?.ino();
            let renamed = folder.join(format!("{prefix}{inode}{MERGED_INTO}{digest}"));
            fs::rename(path, &renamed)?;
            spent.push(renamed);
        }
        file.commit()?;
        Ok((new_lock, spent))
    }

    fn leave_pending(&self, more: &Profile) -> io::Result<PathBuf> {
        let (folder, prefix) = self.pending_prefix();
        // The name is taken first, by an empty file, which does not count as pending.
        let (_, path) = tempfile::Builder::new()
            .prefix(&prefix)
            .tempfile_in(folder)?
            .keep()?;
        fs::set_permissions(&path, fs::metadata(&self.path)?.permissions())?;
        let mut file = AtomicWriteFile::open(&path)?;
        file.write_all(more.to_string().as_bytes())?;
        file.commit()?;
        Ok(path)
    }

    fn pending(&self) -> Vec<PathBuf> {
        let (folder, prefix) = self.pending_prefix();
        let entries = fs::read_dir(folder).into_iter().flatten().flatten();
        let named =
            entries.filter(|entry| entry.file_name().to_string_lossy().starts_with(&prefix));
        let whole = named.filter(|it| {
            it.metadata()
                .is_ok_and(|file| file.is_file() && file.len() > 0)
        });
        whole.map(|entry| entry.path()).collect()
    }

    fn pending_prefix(&self) -> (&Path, String) {
        let name = self.path.file_name().unwrap_or_default().to_string_lossy();
        (
            self.path.parent().unwrap_or(&self.path),
            format!("{name}.pending-"),
        )
    }

    /// The profile with those of `pending` that are not spent, and the digest of its own file.
    fn read_with(&self, pending: &[PathBuf]) -> Result<(Profile, String), Error> {
        let (mut profile, digest) = read(&self.path)?;
        for path in pending {
            if !is_spent(path, &digest) {
                profile.merge(&read(path)?.0);
            }
        }
        Ok((profile, digest))
    }

    fn failed(&self) -> impl FnOnce(io::Error) -> Error {
        Error::io(self.path.display())
    }
}

/// A file's figures and its digest.
fn read(path: &Path) -> Result<(Profile, String), Error> {
    let text = heapreplay_format::read_text(path, MAX_FILE_BYTES)?;
    let named = |cause| StoreError::Invalid(path.to_owned(), cause);
    Ok((Profile::parse(&text).map_err(named)?, digest(&text)))
}

fn digest(text: &str) -> String {
    format!("{:.16x}", Sha256::digest(text))
}

fn is_spent(pending: &Path, digest: &str) -> bool {
    pending
        .to_string_lossy()
        .ends_with(&format!("{MERGED_INTO}{digest}"))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_writer_killed_before_or_after_it_replaces_the_file_leaves_each_figure_once() {
        let text = |calls| {
            format!(
                "heapreplay-profile 1\nsite calls={calls} bytes=0 sizes=- lifetimes=- at\nend\n"
            )
        };
        for has_replaced in [false, true] {
            let folder = tempfile::tempdir().unwrap();
            let store = Store::new(&folder.path().join("p")).unwrap();
            fs::write(&store.path, text(1)).unwrap();
            let pending = store
                .leave_pending(&Profile::parse(&text(10)).unwrap())
                .unwrap();
            let (lock, _) = store.replace(&text(11), &[pending]).unwrap();
            lock.unlock().unwrap();
            if !has_replaced {
                fs::write(&store.path, text(1)).unwrap();
            }
            assert_eq!(store.pending().len(), 1);
            assert_eq!(store.read().unwrap().total().calls, 11);
            store.add(&Profile::parse(&text(100)).unwrap()).unwrap();
            assert_eq!(fs::read_to_string(&store.path).unwrap(), text(111));
            assert!(store.pending().is_empty());
        }
    }
}
