//! A profile's file. A writer waits for its lock, reads it, adds its own figures and replaces it.

use std::fs::{self, File};
use std::io::{self, Write};
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use atomic_write_file::AtomicWriteFile;
use heapreplay_format::Destination;
use sha2::{Digest, Sha256};

use super::Profile;
use crate::Error;

const MAX_FILE_BYTES: u64 = 1 << 28;

pub(crate) struct Store {
    /// Absolute and with symbolic links resolved, so that all writers agree on it.
    path: PathBuf,
}

impl Store {
    /// Fails unless the file is a profile or is absent, so that no work is done in vain.
    pub(crate) fn new(name: &Path) -> Result<Store, Error> {
        match Destination::of(name).map_err(Error::io(name.display()))? {
            Destination::File(path) if name != "-" => {
                path.exists().then(|| read(&path)).transpose()?;
                Ok(Store { path })
            }
            _ => Err(Error::about(
                name,
                "a profile is added to, so it must be a regular file",
            )),
        }
    }

    /// Adds figures, once no other writer has the file.
    pub(crate) fn add(&self, more: &Profile) -> Result<(), Error> {
        let failed = || Error::io(self.path.display());
        let _lock = self.lock().map_err(failed())?;
        let (mut profile, pending) = read(&self.path)?;
        profile.merge(more);
        let text = profile.to_string();
        if text.len() as u64 > MAX_FILE_BYTES {
            let cause =
                format!("would pass the limit of {MAX_FILE_BYTES} bytes; start another profile");
            return Err(Error::about(&self.path, cause));
        }
        let mut file = AtomicWriteFile::open(&self.path).map_err(failed())?;
        // The new file is locked too, so that no writer finds the pending files counted and still there.
        let new_lock = file.as_file().try_clone().map_err(failed())?;
        (new_lock
            .lock()
            .and_then(|()| file.write_all(text.as_bytes())))
        .and_then(|()| file.commit())
        .map_err(failed())?;
        pending.iter().for_each(|path| drop(fs::remove_file(path)));
        Ok(())
    }

    fn lock(&self) -> io::Result<File> {
        loop {
            let file = File::options().append(true).create(true).open(&self.path)?;
            file.lock()?;
            // Otherwise it was replaced since we opened it, and the lock guards nothing.
            if file.metadata()?.ino() == fs::metadata(&self.path)?.ino() {
                return Ok(file);
            }
        }
    }
}

impl Profile {
    pub(crate) fn read(path: &Path) -> Result<Profile, Error> {
        Ok(read(&fs::canonicalize(path).map_err(Error::io(path.display()))?)?.0)
    }
}

/// A profile's figures, and the pending files that belong to it.
///
/// A stored profile may have more figures beside it, in `NAME.pending-*`. Those of a file whose name
/// ends with the digest of the profile's text are in the profile already.
fn read(path: &Path) -> Result<(Profile, Vec<PathBuf>), Error> {
    let parse = |path: &Path| {
        let text = heapreplay_format::read_text(path, MAX_FILE_BYTES)?;
        let named = |cause| Error::about(path, cause);
        Ok::<_, Error>((Profile::parse(&text).map_err(named)?, text))
    };
    let (mut profile, text) = parse(path)?;
    let prefix = format!("{}.pending-", path.display());
    let beside = path.parent().into_iter().flat_map(fs::read_dir).flatten();
    let mut pending: Vec<_> = beside.flatten().map(|entry| entry.path()).collect();
    pending.retain(|it| it.to_string_lossy().starts_with(&prefix) && it.is_file());
    for path in &pending {
        let counted = format!("-in-{:.16x}", Sha256::digest(&text));
        if !path.to_string_lossy().ends_with(&counted) {
            profile.merge(&parse(path)?.0);
        }
    }
    Ok((profile, pending))
}
