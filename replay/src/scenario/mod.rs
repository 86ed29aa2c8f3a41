//! Traces that we make ourselves.
//!
//! `generate` and `shrink` both work on [`call::Call`]s, which are events that `render` gives their
//! addresses. `fuzz` runs what is generated and shrinks what fails. `program` writes a trace as a test.

mod call;
pub(crate) mod fuzz;
mod generate;
pub(crate) mod program;
mod render;
pub(crate) mod shrink;

use std::time::{Duration, Instant};

use heapreplay_format::{Record, Trace};

use crate::Error;
use crate::steps::{Source, Tape, Translation};

/// Is told what a search is doing.
pub(crate) type Observer<'a> = &'a dyn Fn(&str);

/// When this time has passed. No clock reaches much further than the limit here.
fn deadline_in(time: Duration) -> Instant {
    Instant::now() + time.min(Duration::from_secs(u32::MAX.into()))
}

/// Records of ours as a trace to translate.
fn source_of(records: Vec<Record>) -> Result<Source, Error> {
    Source::new(Trace::from_records("the generated trace", records), None)
}

fn tape_of(records: Vec<Record>, memory_budget: u64) -> Result<Tape, Error> {
    let mut source = source_of(records)?;
    source.memory_budget = memory_budget;
    Ok(Translation::new(&source)?.tape)
}
