//! The figures of one allocator on one trace. The names of the fields are JSON keys.

use std::collections::BTreeMap;

use heapreplay_format::Address;
use serde::Serialize;

use crate::Error;
use crate::allocator::Setup;
use crate::compare::{Comparison, Figure, Measured, Samples};
use crate::engine::{Fault, Finding, Outcome};
use crate::measure::Latency;
use crate::steps::{EventCounts, Leftovers, Source, Summary, TraceFacts};
use crate::units::as_text;

#[derive(Serialize)]
pub(crate) struct RunFigures {
    /// After a finding, its counts cover only the events before that.
    #[serde(skip)]
    pub(crate) summary: Summary,
    /// Each command tells of it in its own detail.
    #[serde(skip)]
    pub(crate) finding: Option<Box<Finding>>,
    #[serde(flatten)]
    trace: TraceFacts,
    events: EventCounts,
    discards: BTreeMap<String, u64>,
    leftovers: Leftovers,
    pub(crate) allocator: String,
    pub(crate) allocator_seconds: Option<f64>,
    pub(crate) peak_footprint_bytes: Option<u64>,
    logged_footprint_bytes: Option<u64>,
    pub(crate) pools: Vec<ReplayedPool>,
    #[serde(flatten)]
    measured: Option<MeasuredFigures>,
}

/// One pool in one replay.
#[derive(Serialize)]
pub(crate) struct ReplayedPool {
    #[serde(serialize_with = "as_text")]
    pub(crate) address: Address,
    pub(crate) label: Option<String>,
    /// The class that it was replayed on, with its settings.
    pub(crate) class: Option<String>,
    pub(crate) peak_live_bytes: u64,
    /// None where one allocator served several pools, or cannot tell its footprint.
    pub(crate) peak_footprint_bytes: Option<u64>,
    /// The most that it really held, if the log has its extents.
    pub(crate) logged_footprint_bytes: Option<u64>,
    /// Whether the replayed figures are of our model of someone else's pool.
    pub(crate) is_model: bool,
    pub(crate) is_carved: bool,
}

/// What runs in a worker add.
#[derive(Serialize)]
struct MeasuredFigures {
    allocator_seconds_spread: Option<f64>,
    allocator_seconds_runs: Vec<f64>,
    timed_page_faults: Option<u64>,
    latency_nanos: Option<Latency>,
    peak_rss_bytes: Option<u64>,
    mean_rss_bytes: Option<u64>,
    final_rss_bytes: Option<u64>,
    peak_used_bytes: u64,
    waste_bytes: Option<u64>,
    page_faults: Option<u64>,
    library: Option<String>,
    setup: Setup,
    apart: Vec<String>,
    mode: &'static str,
    touching: &'static str,
    paced: bool,
    threads_in_real_time: bool,
}

impl ReplayedPool {
    /// In order of creation.
    pub(crate) fn all(summary: &Summary, outcome: &Outcome) -> Vec<ReplayedPool> {
        let pools = summary.pools.iter().enumerate().map(|(serial, pool)| {
            let replayed = outcome.pools.get(serial);
            let class = replayed.and_then(|it| it.class.as_ref());
            ReplayedPool {
                address: pool.address,
                label: pool.label.as_ref().map(ToString::to_string),
                class: class.map(ToString::to_string),
                peak_live_bytes: pool.peak_live_bytes,
                peak_footprint_bytes: replayed.map(|it| it.peak_footprint),
                logged_footprint_bytes: pool.logged_footprint,
                is_model: class.is_some() && summary.is_foreign(pool),
                is_carved: pool.is_carved,
            }
        });
        pools.collect()
    }
}

impl RunFigures {
    /// `whole` is not looked at if a finding stopped the replay.
    pub(super) fn new(
        source: &Source,
        whole: &Summary,
        allocator: String,
        outcome: &Outcome,
        seconds: Option<f64>,
    ) -> Result<RunFigures, Error> {
        let summary = match &outcome.finding {
            // A misplaced block is the one finding that does not stop a replay.
            Some(it) if it.fault != Fault::Misplaced => source.summary_before(it.at.event)?,
            _ => whole.clone(),
        };
        Ok(RunFigures {
            finding: outcome.finding.clone(),
            trace: TraceFacts::new(source, &summary),
            events: summary.events,
            discards: summary.discards.clone(),
            leftovers: summary.leftovers,
            allocator,
            allocator_seconds: seconds,
            peak_footprint_bytes: outcome.peak_footprint,
            logged_footprint_bytes: summary.logged_footprint,
            pools: ReplayedPool::all(&summary, outcome),
            measured: None,
            summary,
        })
    }

    /// Those of one allocator of a comparison.
    pub(crate) fn measured(of: &Comparison, it: &Measured) -> Result<RunFigures, Error> {
        let is_taken = |samples: &Samples| it.is_whole() && !samples.values().is_empty();
        let median = |samples: Samples| is_taken(&samples).then(|| samples.median() as u64);
        let (times, peak) = (it.samples(Figure::Time), median(it.samples(Figure::Peak)));
        let seconds = is_taken(&times).then(|| times.median());
        let mut run = RunFigures::new(&of.source, &of.summary, it.name(), &it.outcome, seconds)?;
        run.measured = Some(MeasuredFigures {
            allocator_seconds_spread: seconds.map(|_| times.spread()),
            allocator_seconds_runs: times.values().to_vec(),
            timed_page_faults: median(it.timed().map(|it| it.page_faults as f64).collect()),
            latency_nanos: it.latency().filter(|_| it.is_whole()),
            peak_rss_bytes: peak,
            mean_rss_bytes: median(it.samples(Figure::Mean)),
            final_rss_bytes: median(it.memory(|it| it.memory.last)),
            peak_used_bytes: run.summary.peak_used_bytes,
            waste_bytes: peak.map(|it| it.saturating_sub(run.summary.peak_used_bytes)),
            page_faults: median(it.memory(|it| it.page_faults)),
            library: it.worker.library.clone(),
            setup: it.worker.setup.clone(),
            apart: it.worker.apart.functions.clone(),
            mode: if it.is_on_threads {
                "threads"
            } else {
                "serial"
            },
            touching: match run.summary.recording.has_touches {
                true => "as_recorded",
                false => "every_page",
            },
            paced: it.is_paced,
            threads_in_real_time: it.outcome.has_threads_in_real_time,
        });
        Ok(run)
    }
}
