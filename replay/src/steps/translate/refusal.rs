//! Why a trace cannot be translated.

use heapreplay_format::Address;

use super::{Moment, ProcessChoice};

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

#[derive(Debug, thiserror::Error)]
pub(crate) enum TraceError {
    /// The log contradicts itself, or passes a limit, at this event.
    #[error("{file}: {at}: {}", .refusal.cause)]
    Event {
        file: String,
        at: Moment,
        refusal: Refusal,
    },
    /// `remarks` are the trace's own, which may say why.
    #[error("{file}: nothing to replay: it holds no allocations.{remarks}")]
    Empty { file: String, remarks: String },
    #[error(
        "{file}: nothing to replay: process {process} makes no allocations; `replay stats` lists \
         the others.{remarks}"
    )]
    EmptyProcess {
        file: String,
        process: ProcessChoice,
        remarks: String,
    },
    #[error("{file}: no process {process}; `replay stats` lists them")]
    NoSuchProcess {
        file: String,
        process: ProcessChoice,
    },
    #[error(
        "{file} has several processes, and this works on one at a time: give --process a pid, as \
         `replay stats` lists them"
    )]
    Tree { file: String },
    #[error("{file}: more than {limit} processes, which is the limit")]
    TooManyProcesses { file: String, limit: usize },
}
