//! Why a trace cannot be translated.

use heapreplay_format::Address;

use super::{Moment, Source};
use crate::Error;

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

    pub(super) fn at(self, at: Moment, source: &Source) -> Error {
        let (file, refusal) = (source.trace.name().to_owned(), self);
        TraceError::Event { file, at, refusal }.into()
    }
}

#[derive(Debug, thiserror::Error)]
pub(crate) enum TraceError {
    /// The log contradicts itself, or passes a limit, at this event.
    #[error("{file}: {at}: {}", .refusal.cause)]
    Event {
        file: String,
        at: Moment,
        refusal: Refusal,
    },
    /// It holds no allocations, as this says.
    #[error("{0}")]
    Empty(String),
}
