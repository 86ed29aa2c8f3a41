//! What the log says about the blocks and the thread of a failed replay.

use std::collections::VecDeque;
use std::fmt;

use hashbrown::HashMap;
use heapreplay_format::{Address, Event, Record};
use serde::Serialize;

use crate::Error;
use crate::engine::Finding;
use crate::steps::{Source, TraceError, Translation, is_counted};

/// How many events each history shows.
const DEPTH: usize = 5;

/// The last few events that concern one block or thread.
#[derive(Debug, Default, Serialize)]
pub(crate) struct PastEvents {
    subject: String,
    /// Newest first.
    events: VecDeque<PastEvent>,
}

#[derive(Debug, Serialize)]
struct PastEvent {
    event: u64,
    #[serde(serialize_with = "crate::units::as_text")]
    text: Record,
}

impl PastEvents {
    fn push(&mut self, event: u64, record: &Record) {
        self.events.truncate(DEPTH - 1);
        self.events.push_front(PastEvent {
            event,
            text: record.clone(),
        });
    }
}

impl fmt::Display for PastEvents {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "History of {}, newest first:", self.subject)?;
        let width = self
            .events
            .front()
            .map_or(0, |newest| newest.event.to_string().len());
        let line =
            |PastEvent { event, text }: &PastEvent| write!(f, "\n  event {event:>width$}  {text}");
        self.events.iter().try_for_each(line)
    }
}

/// A finding, with the histories of its blocks and its thread.
#[derive(Debug, Serialize)]
pub(crate) struct Explained {
    #[serde(flatten, serialize_with = "as_reported")]
    pub(crate) finding: Box<Finding>,
    pub(crate) histories: Vec<PastEvents>,
    /// The allocator's frames at a crash, innermost first.
    pub(crate) backtrace: Vec<String>,
}

fn as_reported<S: serde::Serializer>(finding: &Finding, serializer: S) -> Result<S::Ok, S::Error> {
    finding.reported().serialize(serializer)
}

impl Explained {
    pub(crate) fn new(source: &Source, finding: Box<Finding>) -> Result<Explained, Error> {
        let histories = collect(source, finding.at.event, &finding.blocks, Reach::ThisBlock)?;
        let backtrace = super::backtrace::lines(&finding.backtrace);
        Ok(Explained {
            finding,
            histories,
            backtrace,
        })
    }
}

impl fmt::Display for Explained {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}", self.finding)?;
        if !self.backtrace.is_empty() {
            write!(f, "\nBacktrace:\n  {}", self.backtrace.join("\n  "))?;
        }
        self.histories
            .iter()
            .try_for_each(|history| write!(f, "\n{history}"))
    }
}

/// Translates a trace. If it contradicts itself, the error has the histories that show how.
pub(crate) fn translate(source: &Source) -> Result<Translation, Error> {
    Translation::new(source).map_err(|error| explain_error(source, error))
}

/// Adds the histories to an error, if it is about one event of the log.
pub(crate) fn explain_error(source: &Source, error: Error) -> Error {
    let Some(TraceError::Event { at, refusal, .. }) = error.cause() else {
        return error;
    };
    let Ok(histories) = collect(source, at.event, &[refusal.subject], Reach::EveryUse) else {
        return error;
    };
    let histories = String::from_iter(histories.iter().map(|it| format!("\n{it}")));
    Error::new(format!("{error}{histories}"))
}

/// How far back the history of an address goes.
#[derive(Clone, Copy, PartialEq)]
enum Reach {
    /// What the recorded allocator put there earlier says nothing about the replayed one.
    ThisBlock,
    EveryUse,
}

fn collect(
    source: &Source,
    last: u64,
    addresses: &[Address],
    reach: Reach,
) -> Result<Vec<PastEvents>, Error> {
    let source = source.alone_at(last)?;
    let addresses = addresses.iter().filter(|address| !address.is_null());
    let mut blocks = Vec::from_iter(addresses.map(|&it| (it, PastEvents::default())));
    let (mut threads, mut thread) = (HashMap::<u32, PastEvents>::new(), 0);
    let (mut reader, mut number) = (source.trace.reader()?, 0);
    while number < last
        && let records @ [_, ..] = reader.next_batch()?
    {
        let counted = records.iter().filter(|record| is_counted(&record.event));
        let numbered = (number + 1..=last).zip(counted).inspect(|it| number = it.0);
        for (number, record) in numbered.filter(|it| source.includes(it.1)) {
            let event = &record.event;
            for (address, history) in blocks.iter_mut().filter(|it| event.mentions(it.0)) {
                if reach == Reach::ThisBlock && makes(event, *address) {
                    history.events.clear();
                }
                history.push(number, record);
            }
            thread = record.thread;
            if !matches!(
                event,
                Event::Discarded { .. } | Event::Frame { .. } | Event::Stack { .. }
            ) {
                threads.entry(thread).or_default().push(number, record);
            }
        }
    }
    let blocks = blocks.into_iter().map(|(it, past)| (it.to_string(), past));
    let thread = threads
        .remove(&thread)
        .map(|it| (format!("thread {thread}"), it));
    let all = blocks.chain(thread).filter(|it| !it.1.events.is_empty());
    Ok(Vec::from_iter(
        all.map(|(subject, it)| PastEvents { subject, ..it }),
    ))
}

/// Whether an event puts a new block at an address.
fn makes(event: &Event, wanted: Address) -> bool {
    match *event {
        Event::Alloc { address, .. }
        | Event::Live { address, .. }
        | Event::Reserve { address, .. }
        | Event::BufferSpan { address, .. } => address == wanted,
        Event::Realloc { old, address, .. } => address == wanted && old != wanted,
        _ => false,
    }
}
