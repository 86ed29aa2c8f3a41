//! The one rule for every file that a command writes.
//!
//! A command calls [`check`] before its work, and [`write_file`] once it has the result.

use std::fs::{self, File};
use std::io::{self, BufWriter, Read, Write};
use std::os::fd::BorrowedFd;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use atomic_write_file::AtomicWriteFile;
use heapreplay_format::{Destination, LogFile, Text, Trace};
use rustix::fs::{Access, OFlags, access, fcntl_getfl};

use crate::Error;

/// What an output will hold, which decides what it may replace.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Content {
    /// Anything but a trace. It never replaces one.
    Report,
    Trace,
    /// The log of `record`, which takes another name beside a recording in progress.
    Recording,
}

/// A file's name for a message, with its control characters spelled out.
pub(crate) fn printable(path: &Path) -> String {
    Text::from(path.as_os_str().as_encoded_bytes()).to_string()
}

/// Refuses an output that cannot be written, or that would replace something it must not. Standard
/// input, and any program or library, is safe without being listed among `inputs`.
pub(crate) fn check(
    path: &Path,
    content: Content,
    inputs: &[impl AsRef<Path>],
) -> Result<(), Error> {
    let file = if path == "-" {
        Path::new("/dev/stdout")
    } else {
        path
    };
    let mut inputs = (inputs.iter().map(AsRef::as_ref)).chain([Path::new("/dev/stdin")]);
    if file.is_file() && inputs.any(|input| is_same(file, input)) {
        return Err(protected(file, "also an input"));
    }
    let writable = match destination(path, content)? {
        Destination::Descriptor(number) => stream(number).map(drop),
        Destination::Device => access(path, Access::WRITE_OK).map_err(Into::into),
        // A log is written in place, and opened before its program starts.
        Destination::File(_) if content == Content::Recording => Ok(()),
        Destination::File(real) => AtomicWriteFile::open(real).map(drop),
    };
    writable.map_err(Error::io(path.display()))
}

/// As [`check`], for a folder of outputs that is made only when there are some.
pub(crate) fn check_folder(path: &Path) -> Result<(), Error> {
    let there = path.ancestors().find(|it| it.symlink_metadata().is_ok());
    let probe = tempfile::tempfile_in(there.unwrap_or(Path::new(".")));
    probe.map(drop).map_err(Error::io(path.display()))
}

/// Whether two names lead to one file, which need not exist yet, or to pieces of one recording.
pub(crate) fn is_same(one: &Path, other: &Path) -> bool {
    let identity = |path: &Path| {
        let file = fs::metadata(LogFile::recording_of(path).as_deref().unwrap_or(path));
        let file = file.ok().filter(fs::Metadata::is_file)?;
        Some((file.dev(), file.ino()))
    };
    match [one, other].map(Destination::of) {
        [Ok(Destination::File(one)), Ok(Destination::File(other))] if one == other => true,
        _ => identity(one).is_some_and(|it| identity(other) == Some(it)),
    }
}

/// Whether an output is standard output, which then has no room for anything else.
pub(crate) fn is_stdout(path: &Path) -> bool {
    path == "-" || Destination::of(path).is_ok_and(|it| it == Destination::Descriptor(1))
}

/// Has `write` fill a file, which gets its name only if that succeeds. `-` is standard output.
pub(crate) fn write_file<T>(
    path: &Path,
    write: impl FnOnce(&mut dyn Write) -> Result<T, Error>,
) -> Result<T, Error> {
    let failed = || Error::io(path.display());
    match destination(path, Content::Trace)? {
        Destination::Descriptor(number) => buffered(stream(number).map_err(failed())?, path, write),
        Destination::Device => buffered(File::create(path).map_err(failed())?, path, write),
        Destination::File(real) => {
            let mut file = AtomicWriteFile::open(real).map_err(failed())?;
            let result = buffered(&mut file, path, write)?;
            // A recording may have begun there meanwhile.
            destination(path, Content::Trace)?;
            file.commit().map_err(failed())?;
            Ok(result)
        }
    }
}

/// Where an output goes, unless that is a file which it must not replace.
fn destination(path: &Path, content: Content) -> Result<Destination, Error> {
    if path == "-" {
        return Ok(Destination::Descriptor(1));
    }
    let destination = Destination::of(path).map_err(Error::io(path.display()))?;
    if let Destination::File(file) = &destination
        && let Some(what) = protection(file, content)
    {
        return Err(protected(path, what));
    }
    Ok(destination)
}

fn protected(path: &Path, what: &str) -> Error {
    let name = printable(path);
    Error::new(format!("{name} is {what}; choose another output file"))
}

/// What a file is, if that keeps it from being replaced.
fn protection(file: &Path, content: Content) -> Option<&'static str> {
    let is_read_only = file.metadata().ok()?.permissions().readonly();
    let mut head = Vec::new();
    let _ = File::open(file).and_then(|file| file.take(16).read_to_end(&mut head));
    let starts = |signs: &[&str]| signs.iter().any(|sign| head.starts_with(sign.as_bytes()));
    // Our own reports quote events, and so can pass for the text form.
    let is_trace =
        || !starts(&["<?xml", "<!doctype", "## replay ", "/*"]) && Trace::open(file).is_ok();
    if is_read_only || access(file, Access::WRITE_OK).is_err() {
        Some("read-only")
    } else if starts(&["\x7fELF", "#!"]) {
        Some("a program or a library, and may be an input")
    } else if LogFile::recording_of(file).is_some() {
        Some("a piece of a rotated log")
    } else if content != Content::Recording && LogFile::is_in_progress(file) {
        Some("a recording in progress")
    } else {
        (content == Content::Report && is_trace()).then_some("a trace")
    }
}

/// A copy of a descriptor. It writes where the original would, which opening its name does not.
fn stream(number: i32) -> io::Result<File> {
    // SAFETY: the descriptor is a standard one or was just seen open, and is only duplicated.
    let copy = unsafe { BorrowedFd::borrow_raw(number) }.try_clone_to_owned()?;
    match fcntl_getfl(&copy)? & OFlags::ACCMODE {
        OFlags::RDONLY => Err(rustix::io::Errno::BADF.into()),
        _ => Ok(copy.into()),
    }
}

/// The files that a command line may read: its program, and what its arguments name.
pub(crate) fn inputs_of(command: &[impl AsRef<std::ffi::OsStr>]) -> Vec<PathBuf> {
    let words = command.iter().map(AsRef::as_ref);
    let values = (words.clone()).filter_map(|word| Some(word.to_str()?.split_once('=')?.1.into()));
    let program = command.first().and_then(|name| which::which(name).ok());
    words
        .map(PathBuf::from)
        .chain(values)
        .chain(program)
        .collect()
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
