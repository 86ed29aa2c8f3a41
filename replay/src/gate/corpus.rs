//! Finds the traces under the paths that the user names.

use std::collections::HashSet;
use std::fs;
use std::io::ErrorKind;
use std::path::{Path, PathBuf};

use heapreplay_format::LogFile;
use walkdir::WalkDir;

use super::config::Config;
use super::{baseline, printable};
use crate::Error;

/// What else lives in a corpus: its documents, settings, profiles and the programs that made it.
const OTHER_EXTENSIONS: [&str; 13] = [
    "md", "toml", "profile", "html", "json", "xml", "sh", "py", "pl", "sql", "c", "rs", "so",
];
const OTHER_STEMS: [&str; 4] = ["readme", "license", "licence", "makefile"];

/// A trace, and the settings that apply to it.
#[derive(Clone, Debug)]
pub(crate) struct Member {
    pub(crate) path: PathBuf,
    pub(crate) config: Config,
}

impl Member {
    /// The trace and its baseline.
    #[cfg(feature = "cli")]
    pub(crate) fn files(&self) -> [PathBuf; 2] {
        [self.path.clone(), baseline::path_for(&self.path)]
    }
}

/// Every trace, once each, in an order that is the same on every machine.
pub(crate) fn find(paths: &[impl AsRef<Path>]) -> Result<Vec<Member>, Error> {
    let mut members = Vec::new();
    for path in paths.iter().map(AsRef::as_ref) {
        let found = fs::metadata(path);
        if path == "-" || found.as_ref().is_ok_and(|it| !it.is_file() && !it.is_dir()) {
            return Err(Error::new(
                "a trace to check must be a file: its baseline sits beside it",
            ));
        }
        // A shell's `corpus/*` brings baselines and documents along.
        if paths.len() > 1 && found.is_ok() && is_other(path)? {
            continue;
        }
        let before = members.len();
        search(path, &mut members)?;
        if members.len() == before {
            return Err(Error::about(path, "no traces there"));
        }
    }
    if members.is_empty() {
        return Err(Error::new("no traces among those files"));
    }
    members.sort_by(|one, other| one.path.cmp(&other.path));
    members.dedup_by(|one, other| one.path == other.path);
    // A rotated log is read from its pieces. One of them counts too only if it has a baseline.
    let real = |member: &Member| member.path.canonicalize().ok();
    let found: HashSet<PathBuf> = members.iter().filter_map(real).collect();
    members.retain(|Member { path, .. }| {
        baseline::path_for(path).exists()
            || !LogFile::recording_of(path).is_some_and(|log| found.contains(&log))
    });
    Ok(members)
}

/// Adds the traces at or under a path. Pipes, sockets and devices are passed over.
fn search(root: &Path, members: &mut Vec<Member>) -> Result<(), Error> {
    // By depth: the settings for what lies that deep.
    let mut configs = vec![Config::above(root)?];
    let mut entries = WalkDir::new(root).follow_links(true).into_iter();
    while let Some(entry) = entries.next() {
        let (path, depth) = match &entry {
            Ok(entry) => (entry.path().to_owned(), entry.depth()),
            Err(error) if error.loop_ancestor().is_some() => continue,
            Err(error) => (error.path().unwrap_or(root).to_owned(), error.depth()),
        };
        configs.truncate(depth + 1);
        let config = configs.last().cloned().unwrap_or_default();
        let name = path.file_name().unwrap_or_default().to_string_lossy();
        if depth > 0 && (name.starts_with('.') || config.ignores(&name) || is_other(&path)?) {
            if entry.is_ok_and(|entry| entry.file_type().is_dir()) {
                entries.skip_current_dir();
            }
            continue;
        }
        let cause =
            |error: walkdir::Error| error.into_io_error().unwrap_or(ErrorKind::Other.into());
        let kind = entry
            .map_err(cause)
            .map_err(Error::io(printable(&path)))?
            .file_type();
        if kind.is_dir() {
            configs.push(Config::within(&path)?.unwrap_or(config));
        } else if kind.is_file() {
            members.push(Member { path, config });
        }
    }
    Ok(())
}

/// Whether a file is something other than a trace. A file with a baseline counts as a trace,
/// whatever its name.
fn is_other(path: &Path) -> Result<bool, Error> {
    if let Some(trace) = baseline::trace_of(path) {
        let gone = || Error::about(path, "its trace is gone; restore it, or delete this");
        return trace.exists().then_some(true).ok_or_else(gone);
    }
    let among = |part: Option<&std::ffi::OsStr>, known: &[&str]| {
        part.is_some_and(|part| known.iter().any(|word| part.eq_ignore_ascii_case(word)))
    };
    let is_named_so = among(path.extension(), &OTHER_EXTENSIONS)
        || (among(path.file_stem(), &OTHER_STEMS) && !among(path.extension(), &["evlog"]));
    Ok(is_named_so && !path.is_dir() && !baseline::path_for(path).exists())
}
