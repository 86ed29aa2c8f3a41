//! Traces that we make ourselves.
//!
//! `generate` and `shrink` both work on [`call::Call`]s, which `render` turns into records. `fuzz`
//! runs what is generated and shrinks what fails. `program` writes a trace as a test.

mod call;
pub(crate) mod fuzz;
mod generate;
pub(crate) mod program;
mod render;
pub(crate) mod shrink;

use heapreplay_format::{Record, Trace};

use crate::Error;
use crate::steps::Source;

/// Records of ours as a trace to translate.
fn source_of(records: Vec<Record>, memory_budget: u64) -> Result<Source, Error> {
    let mut source = Source::new(Trace::from_records("the generated trace", records), None)?;
    source.memory_budget = memory_budget;
    Ok(source)
}
