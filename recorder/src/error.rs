//! Why a recording could not be made.

use std::io;
use std::path::{Path, PathBuf};

use heapreplay_format::Text;

/// Why a recording could not be made, or is incomplete.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum Error {
    /// The log could not be written.
    #[error("cannot write {}: {source}", printable(path))]
    #[non_exhaustive]
    Log {
        /// The log.
        path: PathBuf,
        /// The system's reason.
        source: io::Error,
    },
    /// The command could not be started.
    #[doc(hidden)]
    #[error("cannot run {}: {source}", printable(program))]
    #[non_exhaustive]
    Run {
        /// The program, as it was given.
        program: PathBuf,
        /// The system's reason.
        source: io::Error,
    },
    /// The program does not load the preload library.
    #[doc(hidden)]
    #[error("cannot record {}: {reason}", printable(program))]
    #[non_exhaustive]
    Unrecordable {
        /// The program.
        program: PathBuf,
        /// Why not, and what to do instead.
        reason: &'static str,
    },
    /// The system refused something that recording needs.
    #[error("cannot {action}: {source}")]
    #[non_exhaustive]
    System {
        /// What was being done.
        action: &'static str,
        /// The system's reason.
        source: io::Error,
    },
}

/// A file's name with its control characters spelled out.
fn printable(path: &Path) -> Text {
    path.as_os_str().as_encoded_bytes().into()
}

impl Error {
    pub(crate) fn run(program: impl Into<PathBuf>) -> impl FnOnce(io::Error) -> Error {
        let program = program.into();
        move |source| Error::Run { program, source }
    }

    pub(crate) fn system(action: &'static str) -> impl FnOnce(io::Error) -> Error {
        move |source| Error::System { action, source }
    }
}
