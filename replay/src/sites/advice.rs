//! What to tell a user whose trace has no stacks.

use crate::Error;
use crate::steps::{Source, Summary};

/// The error for a trace that was given to something that needs its stacks.
pub(crate) fn no_stacks(source: &Source, summary: &Summary) -> Error {
    let (trace, advice) = (
        source.trace.name(),
        no_stacks_advice(source.trace.format(), summary),
    );
    Error::new(format!(
        "{trace}: call stacks are needed for this. {advice}"
    ))
}

/// A sentence or two that fit the trace's format and the way in which it was recorded.
pub(crate) fn no_stacks_advice(format: &str, summary: &Summary) -> String {
    let has_pools = summary.pools.iter().any(|pool| !pool.address.is_null());
    let is_from_record_command = summary.recording.allocator.is_some();
    match format {
        "mps" | "mps-text" => "MPS telemetry has no stacks, so it cannot show call sites.".to_owned(),
        "android" | "logalloc" | "rep" | "sgen" => {
            format!("The {format} format has no stacks, so it cannot show call sites.")
        }
        "heaptrack" | "mtrace" | "valgrind" => format!(
            "Stacks are not read from {format} traces. To get call sites, run the program under \
             `replay record --stacks`."
        ),
        _ if has_pools && !is_from_record_command => {
            "This trace has no stacks. A program that records its pools with a `Recorder` gets them \
             with `RecorderSettings::stacks(true)`."
                .to_owned()
        }
        _ if is_from_record_command => {
            "This trace has no stacks. To get call sites, record with `replay record --stacks`."
                .to_owned()
        }
        _ => "This trace has no stacks. To get call sites, record with `replay record --stacks` or, \
              if the program uses `RecordedGlobal`, set `HEAPREPLAY_STACKS=1`."
            .to_owned(),
    }
}
