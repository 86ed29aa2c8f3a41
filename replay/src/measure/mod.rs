//! Measuring allocators: interleaved passes over one tape, each in a fresh worker.

mod observer;
mod pass;
mod samples;
mod threads;

pub(crate) use self::observer::Latency;
use self::observer::{Brief, Observed};
pub(crate) use self::pass::{Idle, Pass};
pub(crate) use self::samples::{Resolution, Samples};
use crate::Error;
use crate::allocator::AllocatorKind;
use crate::engine::{Finding, MAX_THREADS, PoolFigures};
use crate::steps::{Summary, Tape};
use crate::worker::{self, Worker};

/// On real threads the live bytes stay within this part of their peak of the log's...
const SLACK_PARTS: u64 = 64;
/// ...or within this much, so that a small heap does not make threads take turns at every call.
const LEAST_SLACK_BYTES: u64 = 256 << 10;

#[derive(Clone, Copy, Debug)]
pub(crate) struct Plan {
    pub(crate) time_runs: usize,
    pub(crate) memory_runs: usize,
    /// One thread, even where the allocator and the trace allow more.
    pub(crate) serial: bool,
    /// The memory passes keep the logged idle time.
    pub(crate) pace: bool,
}

/// One allocator's figures. After a finding it gets no more runs.
#[derive(Clone, Debug, Default)]
pub(crate) struct Measured {
    pub(crate) on_threads: bool,
    pub(crate) seconds: Samples,
    /// The page faults that are in those times.
    pub(crate) timed_page_faults: Samples,
    pub(crate) peak_rss: Samples,
    pub(crate) final_rss: Samples,
    pub(crate) page_faults: Samples,
    /// Each figure is the median of the memory passes'.
    pub(crate) latency: Latency,
    pub(crate) peak_footprint: Option<u64>,
    pub(crate) pools: Vec<PoolFigures>,
    pub(crate) finding: Option<Box<Finding>>,
}

/// Measures each worker's allocator. `begin` hears whose pass is next, or would be.
pub(crate) fn measure(
    tape: &Tape,
    summary: &Summary,
    workers: &[Worker],
    plan: &Plan,
    begin: &mut dyn FnMut(&str),
) -> Result<Vec<Measured>, Error> {
    let Some(first) = workers.first() else {
        return Ok(Vec::new());
    };
    let brief = Brief {
        bare_bytes: bare_bytes(first, tape)?,
        peak_event: summary.peak_event,
        pace_until: plan.pace.then_some(summary.micros),
    };
    let slack_bytes = (summary.calls.peak_live_bytes / SLACK_PARTS).max(LEAST_SLACK_BYTES);
    let threaded = !plan.serial && has_room_for_threads(tape);
    let mut entrants: Vec<Entrant<'_>> = (workers.iter())
        .map(|worker| {
            // Our pools have no locks.
            let shareable = !matches!(worker.allocator.kind, AllocatorKind::Pools(_));
            Entrant::new(worker, (threaded && shareable).then_some(slack_bytes))
        })
        .collect();
    for (runs, memory) in [(plan.memory_runs, Some(brief)), (plan.time_runs, None)] {
        for round in 0..runs {
            // Each takes its turn at going first.
            for place in 0..workers.len() {
                let entrant = &mut entrants[(round + place) % workers.len()];
                begin(&entrant.worker.allocator.to_string());
                entrant.run(tape, memory)?;
            }
        }
    }
    Ok(entrants.into_iter().map(Entrant::conclude).collect())
}

fn has_room_for_threads(tape: &Tape) -> bool {
    let at_once = tape.shape.most_threads_at_once;
    if at_once >= MAX_THREADS {
        let limit = MAX_THREADS - 1;
        tracing::warn!("{at_once} threads at once is past the limit of {limit}: replaying on one");
    }
    tape.shape.threads > 1 && at_once < MAX_THREADS
}

/// What a worker has resident as it starts, when no library is preloaded.
pub(crate) fn bare_bytes(like: &Worker, tape: &Tape) -> Result<u64, Error> {
    let bare = Worker::new(&"system".parse().map_err(Error::new)?, like.limits)?;
    bare.run(tape, &Idle)?
        .map_err(|finding| Error::new(format!("an idle worker failed: {finding}")))
}

struct Entrant<'worker> {
    worker: &'worker Worker,
    slack_bytes: Option<u64>,
    /// The seconds and the page faults of each timed run.
    timed: Vec<(f64, f64)>,
    observed: Vec<Observed>,
    measured: Measured,
}

impl<'worker> Entrant<'worker> {
    fn new(worker: &'worker Worker, slack_bytes: Option<u64>) -> Self {
        let measured = Measured {
            on_threads: slack_bytes.is_some(),
            ..Measured::default()
        };
        Entrant {
            worker,
            slack_bytes,
            timed: Vec::new(),
            observed: Vec::new(),
            measured,
        }
    }

    fn run(&mut self, tape: &Tape, memory: Option<Brief>) -> Result<(), Error> {
        let measured = &mut self.measured;
        if measured.finding.is_some() {
            return Ok(());
        }
        let figures = match self.worker.run(
            tape,
            &Pass {
                memory,
                slack_bytes: self.slack_bytes,
            },
        )? {
            Ok(figures) => figures,
            Err(finding) => {
                measured.finding = Some(finding);
                return Ok(());
            }
        };
        (measured.peak_footprint, measured.pools) = figures.footprints;
        measured.finding = figures.finding;
        match (&mut measured.finding, figures.observed) {
            (Some(finding), _) => worker::place(finding, tape)?,
            (None, Some(observed)) => self.observed.push(observed),
            (None, None) => self
                .timed
                .push((figures.time.as_secs_f64(), figures.page_faults as f64)),
        }
        Ok(())
    }

    fn conclude(self) -> Measured {
        let samples = |figure: fn(&Observed) -> u64| -> Samples {
            self.observed
                .iter()
                .map(|observed| figure(observed) as f64)
                .collect()
        };
        let median = |figure| samples(figure).median() as u64;
        Measured {
            seconds: self.timed.iter().map(|&(seconds, _)| seconds).collect(),
            timed_page_faults: self.timed.iter().map(|&(_, faults)| faults).collect(),
            peak_rss: samples(|observed| observed.peak_rss),
            final_rss: samples(|observed| observed.final_rss),
            page_faults: samples(|observed| observed.page_faults),
            latency: Latency {
                p50: median(|observed| observed.latency.p50),
                p99: median(|observed| observed.latency.p99),
                p999: median(|observed| observed.latency.p999),
                max: median(|observed| observed.latency.max),
            },
            ..self.measured
        }
    }
}
