//! Writes files whole or not at all, and never over an input.

use std::fs::{self, File};
use std::io::{self, BufWriter, Write};
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use atomic_write_file::AtomicWriteFile;

use crate::Error;

#[derive(Debug, thiserror::Error)]
#[error("{} is also an input; choose another output file", .0.display())]
struct OutputIsInput(PathBuf);

/// Refuses an output that is one of the inputs, under any name. Call it before long work.
pub(crate) fn refuse_input(output: &Path, inputs: &[impl AsRef<Path>]) -> Result<(), Error> {
    let identity = |path: &Path| {
        let file = fs::metadata(path).ok().filter(fs::Metadata::is_file)?;
        Some((file.dev(), file.ino()))
    };
    let Some(target) = identity(output) else {
        return Ok(());
    };
    let opened = |input: &Path| {
        identity(if input == "-" {
            Path::new("/dev/stdin")
        } else {
            input
        })
    };
    if inputs
        .iter()
        .any(|input| opened(input.as_ref()) == Some(target))
    {
        return Err(OutputIsInput(output.to_owned()).into());
    }
    Ok(())
}

/// Has `write` fill a file, which gets its name only if that succeeds. `-` is standard output.
pub(crate) fn write_file<T>(
    path: &Path,
    write: impl FnOnce(&mut dyn Write) -> Result<T, Error>,
) -> Result<T, Error> {
    let failed = || Error::io(path.display());
    if path == "-" {
        return buffered(io::stdout().lock(), path, write);
    }
    // A device or a pipe must not be replaced by a file.
    if fs::metadata(path).is_ok_and(|file| !file.is_file()) {
        return buffered(File::create(path).map_err(failed())?, path, write);
    }
    let behind_links = fs::canonicalize(path).unwrap_or_else(|_| path.to_owned());
    let mut file = AtomicWriteFile::open(behind_links).map_err(failed())?;
    let result = buffered(&mut file, path, write)?;
    file.commit().map_err(failed())?;
    Ok(result)
}

fn buffered<T>(
    file: impl Write,
    path: &Path,
    write: impl FnOnce(&mut dyn Write) -> Result<T, Error>,
) -> Result<T, Error> {
    let mut buffer = BufWriter::with_capacity(1 << 16, file);
    let result = write(&mut buffer)?;
    buffer.flush().map_err(Error::io(path.display()))?;
    Ok(result)
}
