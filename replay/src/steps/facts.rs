//! What every result says first about its trace.

use serde::Serialize;

use super::{CallCounts, Source, Summary};

/// The names are JSON keys.
#[derive(Serialize)]
pub(crate) struct TraceFacts {
    trace: String,
    format: String,
    process: String,
    share_of_tree: Option<f64>,
    complete: bool,
    approximate: bool,
    notes: Vec<String>,
    #[serde(flatten)]
    calls: CallCounts,
}

impl TraceFacts {
    pub(crate) fn new(source: &Source, summary: &Summary) -> TraceFacts {
        let share = summary.share_of_tree();
        TraceFacts {
            trace: source.trace.raw_name().to_owned(),
            format: source.trace.format().to_owned(),
            process: summary.choice().to_string(),
            share_of_tree: share.map(|(own, tree)| own as f64 / tree.bytes() as f64),
            complete: summary.incomplete.is_none(),
            approximate: summary.approximate,
            notes: summary.notes.iter().map(ToString::to_string).collect(),
            calls: summary.calls.clone(),
        }
    }
}
