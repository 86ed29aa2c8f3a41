//! One replay: a trace's steps on one allocator, and the figures that come of it.

use std::time::{Duration, Instant};

use crate::Error;
use crate::engine::{Engine, Finding, PoolFigures, Watcher};
use crate::steps::{Source, Steps, Summary};

/// The figures of one replay. After a finding they cover the events before it.
#[derive(Clone, Debug)]
pub(crate) struct Outcome {
    pub(crate) summary: Summary,
    pub(crate) allocator: String,
    /// Without decoding and translation, but with whatever the watcher does. NaN if not timed.
    pub(crate) allocator_seconds: f64,
    /// The most that our pools held from their arenas. Other allocators have none.
    pub(crate) peak_footprint: Option<u64>,
    /// Matches the summary's pools one for one, or is empty if they shared one allocator.
    pub(crate) pools: Vec<PoolFigures>,
    pub(crate) finding: Option<Box<Finding>>,
}

/// Replays in this process and on this thread, in the logged order.
pub(crate) fn replay(
    source: &Source,
    allocator: &str,
    mut engine: Engine<'_>,
    watcher: &mut impl Watcher,
) -> Result<Outcome, Error> {
    let mut steps = Steps::new(source)?;
    let mut elapsed = Duration::ZERO;
    let mut finding = None;
    while finding.is_none()
        && let batch @ [_, ..] = steps.next_batch()?
    {
        let start = Instant::now();
        finding = engine.perform(batch, watcher).err();
        elapsed += start.elapsed();
    }
    finding = finding.or_else(|| watcher.finish(&engine).err());
    let (peak_footprint, pools) = engine.footprints();
    Ok(Outcome {
        summary: summarise(source, steps, finding.as_deref())?,
        allocator: allocator.to_owned(),
        allocator_seconds: elapsed.as_secs_f64(),
        peak_footprint,
        pools,
        finding,
    })
}

/// The counts of a replay that went to its end, or that stopped at a finding.
pub(crate) fn summarise(
    source: &Source,
    steps: Steps,
    finding: Option<&Finding>,
) -> Result<Summary, Error> {
    let Some(finding) = finding else {
        return steps.finish_replay();
    };
    summary_before(source, finding)
}

/// The counts of the events before a finding.
pub(crate) fn summary_before(source: &Source, finding: &Finding) -> Result<Summary, Error> {
    // Translation runs ahead of the allocator, so only a second pass can stop at the event.
    let mut reached = source.clone();
    reached.stop_at = finding.at.event;
    Steps::new(&reached)?.finish()
}
