//! Why a command could not be done at all. What an allocator did wrong is a `Finding` instead.

use std::fmt::Display;
use std::io;
use std::path::Path;

use heapreplay_format::Text;

#[derive(Debug)]
pub(crate) enum Error {
    /// A deadline or a signal ended a run, through no fault of the allocator's. A search goes on
    /// to its result without that run.
    Stopped,
    /// Bad input, a limit, or a failure of the system. It has a type of its own only if a caller tells it from others.
    Failed(Box<dyn std::error::Error + Send + Sync>),
}

/// A file or an action that the system refused.
#[derive(Debug, thiserror::Error)]
#[error("{what}: {source}")]
struct Io {
    what: String,
    source: io::Error,
}

impl Error {
    /// A failure that no caller needs to tell from others.
    pub(crate) fn new(message: impl Display) -> Error {
        Error::Failed(message.to_string().into())
    }

    /// As [`Error::new`], after the name of the file that is at fault.
    pub(crate) fn about(file: &Path, cause: impl Display) -> Error {
        Error::new(format!(
            "{}: {cause}",
            Text::from(file.as_os_str().as_encoded_bytes())
        ))
    }

    /// For `map_err`: names the file or the action that failed.
    pub(crate) fn io(what: impl Display) -> impl FnOnce(io::Error) -> Error {
        move |source| {
            let what = Text::from(what.to_string()).to_string();
            Io { what, source }.into()
        }
    }

    /// The cause, if it is of this type.
    pub(crate) fn cause<T: std::error::Error + 'static>(&self) -> Option<&T> {
        match self {
            Error::Stopped => None,
            Error::Failed(cause) => cause.downcast_ref(),
        }
    }

    /// Whether whoever read our output has stopped, which is no failure of ours.
    #[cfg(feature = "cli")]
    pub(crate) fn is_closed_pipe(&self) -> bool {
        self.cause::<Io>()
            .is_some_and(|io| io.source.kind() == io::ErrorKind::BrokenPipe)
    }
}

/// Whether some work came to its end. That it was [stopped](Error::Stopped) is no error.
pub(crate) fn is_complete(work: Result<(), Error>) -> Result<bool, Error> {
    match work {
        Err(Error::Stopped) => Ok(false),
        work => work.map(|()| true),
    }
}

impl<T: std::error::Error + Send + Sync + 'static> From<T> for Error {
    fn from(cause: T) -> Error {
        Error::Failed(Box::new(cause))
    }
}

/// So that an argument of the command may parse to one.
impl From<Error> for Box<dyn std::error::Error + Send + Sync> {
    fn from(error: Error) -> Self {
        error.to_string().into()
    }
}

impl Display for Error {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        match self {
            Error::Stopped => f.write_str("stopped before the first run had ended"),
            Error::Failed(cause) => cause.fmt(f),
        }
    }
}
