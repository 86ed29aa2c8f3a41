//! Why a replay could not be done at all. What an allocator did wrong is a `Finding` instead.

use heapreplay_format::Address;

use crate::steps::Moment;

/// Why a trace could not be replayed: bad input, a limit or a failure of the system.
#[derive(Debug, thiserror::Error)]
#[error(transparent)]
pub(crate) struct Error(pub(crate) Cause);

#[derive(Debug, thiserror::Error)]
pub(crate) enum Cause {
    #[error(transparent)]
    Read(heapreplay_format::Error),
    /// The log contradicts itself, or passes a limit, at this event.
    #[error("{file}: {at}: {}", .refusal.cause)]
    Event {
        file: String,
        at: Moment,
        refusal: Refusal,
    },
    #[error("{what}: {source}")]
    Io {
        what: String,
        source: std::io::Error,
    },
    #[error("{0}")]
    Other(String),
}

/// Why one event cannot be translated.
#[derive(Debug)]
pub(crate) struct Refusal {
    pub(crate) cause: String,
    /// The block, pool or point whose history explains it.
    pub(crate) subject: Address,
}

impl Refusal {
    #[cold]
    pub(crate) fn new(subject: Address, cause: std::fmt::Arguments<'_>) -> Box<Refusal> {
        Box::new(Refusal {
            cause: cause.to_string(),
            subject,
        })
    }
}

impl Error {
    pub(crate) fn new(message: impl Into<String>) -> Error {
        Error(Cause::Other(message.into()))
    }

    /// Whether whoever read our output has stopped, which is no failure of ours.
    pub(crate) fn is_closed_pipe(&self) -> bool {
        matches!(&self.0, Cause::Io { source, .. } if source.kind() == std::io::ErrorKind::BrokenPipe)
    }

    /// For `map_err`: names the file or the action that failed.
    pub(crate) fn io(what: impl std::fmt::Display) -> impl FnOnce(std::io::Error) -> Error {
        move |source| {
            Error(Cause::Io {
                what: what.to_string(),
                source,
            })
        }
    }
}

impl From<heapreplay_format::Error> for Error {
    fn from(error: heapreplay_format::Error) -> Error {
        Error(Cause::Read(error))
    }
}
