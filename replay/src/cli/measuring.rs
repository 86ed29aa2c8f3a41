//! What `run` and `compare` share when they measure in workers.

use std::num::NonZeroU16;
use std::time::Duration;

use serde_json::{Value, json};

use super::input::TimeoutArgs;
use super::{figures, terminal};
use crate::Error;
use crate::allocator::AllocatorKind;
use crate::engine::run::{self, Outcome};
use crate::measure::{self, Measured, Plan, Samples};
use crate::steps::{Source, Summary, Tape};
use crate::system::units::{Bytes, Count, Seconds, counted, percent};
use crate::worker::Worker;

/// Past this many steps a run is long enough to be steady, and fewer are made.
const LONG_TRACE_STEPS: u64 = 20_000_000;
/// Resident memory repeats much better than time does.
const MEMORY_RUNS: usize = 3;

#[derive(clap::Args)]
pub(super) struct MeasureArgs {
    /// How many timed runs to make [default: 1, or for `compare` 7, or 3 past 20 million events]
    #[arg(long, value_name = "N")]
    runs: Option<NonZeroU16>,
    /// Replay on one thread, in the logged order
    #[arg(long)]
    serial: bool,
    /// Keep the logged idle time while memory is measured, so that delayed purging shows
    #[arg(long)]
    pace: bool,
    #[command(flatten)]
    pub(super) timeout: TimeoutArgs,
}

/// One allocator's result.
pub(super) struct Entry {
    pub(super) outcome: Outcome,
    pub(super) measured: Measured,
    kind: AllocatorKind,
    library: Option<String>,
    paced: bool,
}

impl MeasureArgs {
    /// Whether a flag was given that only a measured run can honour.
    pub(super) fn needs_worker(&self) -> bool {
        self.runs.is_some() || self.pace
    }

    /// Returns the figures of the whole trace, and an entry for each worker.
    pub(super) fn measure(
        &self,
        source: &Source,
        workers: &[Worker],
        comparing: bool,
    ) -> Result<(Summary, Vec<Entry>), Error> {
        let bar = terminal::progress(1).with_message("translating");
        if !bar.is_hidden() {
            bar.enable_steady_tick(Duration::from_secs(1));
        }
        let (tape, summary) = Tape::record(source)?;
        let usual = match (comparing, tape.shape.steps > LONG_TRACE_STEPS) {
            (false, _) => 1,
            (true, true) => 3,
            (true, false) => 7,
        };
        let time_runs: usize = self.runs.map_or(usual, |runs| runs.get().into());
        let memory_runs = if self.pace {
            1
        } else {
            time_runs.div_ceil(3).min(MEMORY_RUNS)
        };
        let plan = Plan {
            time_runs,
            memory_runs,
            serial: self.serial,
            pace: self.pace,
        };
        bar.set_length(((time_runs + memory_runs) * workers.len()) as u64);
        let mut passes = 0..;
        let mut begin = |name: &str| {
            bar.set_position(passes.next().unwrap_or(0));
            bar.set_message(name.to_owned());
        };
        let results = measure::measure(&tape, &summary, workers, &plan, &mut begin)?;
        let entry = |(worker, measured): (&Worker, Measured)| {
            let outcome = Outcome {
                summary: match &measured.finding {
                    Some(finding) => run::summary_before(source, finding)?,
                    None => summary.clone(),
                },
                allocator: worker.allocator.to_string(),
                allocator_seconds: measured.seconds.median(),
                peak_footprint: measured.peak_footprint,
                pools: measured.pools.clone(),
                finding: measured.finding.clone(),
            };
            Ok(Entry {
                outcome,
                measured,
                kind: worker.allocator.kind.clone(),
                library: worker.library.clone(),
                paced: self.pace,
            })
        };
        let entries = workers
            .iter()
            .zip(results)
            .map(entry)
            .collect::<Result<_, Error>>()?;
        Ok((summary, entries))
    }
}

/// The median of some sizes.
pub(super) fn bytes(samples: &Samples) -> Bytes {
    Bytes(samples.median() as u64)
}

/// The time of one call. Taking off the cost of reading the clock leaves a few nanoseconds in doubt.
pub(super) fn nanos(count: u64) -> String {
    match count {
        ..10 => "<10 ns".to_owned(),
        10..1000 => format!("{count} ns"),
        _ => Seconds(count as f64 / 1e9).to_string(),
    }
}

/// The spread of some times, as in `±2.1%`, or nothing if there is only one.
pub(super) fn spread(samples: &Samples) -> String {
    match samples.values() {
        [] | [_] => String::new(),
        _ => format!(
            "±{:.1}%",
            100.0 * samples.spread() / samples.median().max(f64::MIN_POSITIVE)
        ),
    }
}

impl Entry {
    pub(super) fn name(&self) -> &str {
        &self.outcome.allocator
    }

    pub(super) fn is_control(&self) -> bool {
        matches!(self.kind, AllocatorKind::Null)
    }

    pub(super) fn is_library(&self) -> bool {
        matches!(self.kind, AllocatorKind::Library { .. })
    }

    /// Its figures, unless a finding cut them short.
    pub(super) fn whole(&self) -> Option<&Measured> {
        self.outcome.finding.is_none().then_some(&self.measured)
    }

    /// Peak RSS less the peak of the live bytes.
    fn waste(&self) -> u64 {
        bytes(&self.measured.peak_rss)
            .0
            .saturating_sub(self.outcome.summary.calls.peak_live_bytes)
    }

    /// With its share of the peak RSS, as in `4.20 MiB (13%)`.
    pub(super) fn waste_text(&self) -> String {
        let (waste, peak) = (self.waste(), bytes(&self.measured.peak_rss).0);
        format!("{} ({})", Bytes(waste), percent(waste, peak))
    }

    /// The object that `run` prints, with all that a worker measured.
    pub(super) fn json(&self, source: &Source) -> Value {
        let whole = self.whole();
        let median = |samples: &Samples| whole.map(|_| samples.median() as u64);
        let measured = &self.measured;
        let mut object = figures::outcome_json(source, &self.outcome);
        let more = json!({
            "allocator_seconds": whole.map(|measured| measured.seconds.median()),
            "allocator_seconds_spread": whole.map(|measured| measured.seconds.spread()),
            "allocator_seconds_runs": measured.seconds.values(),
            "timed_page_faults": median(&measured.timed_page_faults),
            "latency_nanos": whole.map(|measured| measured.latency),
            "peak_rss_bytes": median(&measured.peak_rss),
            "final_rss_bytes": median(&measured.final_rss),
            "waste_bytes": whole.map(|_| self.waste()),
            "page_faults": median(&measured.page_faults),
            "library": self.library,
            "mode": if measured.on_threads { "threads" } else { "serial" },
            "touching": "every_page",
            "paced": self.paced,
        });
        figures::merge(&mut object, more);
        object
    }

    /// As in `4 real threads`.
    pub(super) fn mode(&self, summary: &Summary) -> String {
        match self.measured.on_threads {
            true => format!("{} real threads", Count(summary.calls.threads)),
            false => "serial, on one thread".to_owned(),
        }
    }

    /// How the figures were taken.
    pub(super) fn method(&self) -> String {
        let runs = |samples: &Samples| counted(samples.values().len() as u64, "run");
        let (timed, touched) = (runs(&self.measured.seconds), runs(&self.measured.peak_rss));
        let pace = if self.paced {
            ", at the logged pace"
        } else {
            ""
        };
        format!(
            "Time: {timed} with memory untouched. Latency and memory: {touched} touching every \
             page of each block{pace}."
        )
    }

    /// What `run` says of a measured allocator, a sentence each.
    pub(super) fn sentences(&self) -> Vec<String> {
        let mut lines = vec![format!("Mode: {}.", self.mode(&self.outcome.summary))];
        let Some(measured) = self.whole() else {
            return lines;
        };
        let (time, latency) = (Seconds(measured.seconds.median()), measured.latency);
        let time = format!("{time} {}", spread(&measured.seconds));
        let [p50, p99, p999, max] =
            [latency.p50, latency.p99, latency.p999, latency.max].map(nanos);
        lines.extend([
            self.method(),
            format!(
                "Allocator time ({}): {}. Per call: p50 {p50}, p99 {p99}, p99.9 {p999}, max {max}.",
                self.name(),
                time.trim_end()
            ),
            format!(
                "Peak RSS: {}, of which waste {}. Final RSS: {}. Page faults: {}.",
                bytes(&measured.peak_rss),
                self.waste_text(),
                bytes(&measured.final_rss),
                Count(measured.page_faults.median() as u64)
            ),
        ]);
        lines
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::allocator::Allocator;
    use crate::cli::verdict::Verdict;

    fn entry(name: &str, seconds: [f64; 3], peak_rss: f64) -> Entry {
        Entry {
            outcome: Outcome {
                summary: Summary::default(),
                allocator: name.to_owned(),
                allocator_seconds: seconds[1],
                peak_footprint: None,
                pools: Vec::new(),
                finding: None,
            },
            measured: Measured {
                seconds: seconds.into_iter().collect(),
                peak_rss: [peak_rss].into_iter().collect(),
                ..Measured::default()
            },
            kind: "slab".parse::<Allocator>().unwrap().kind,
            library: None,
            paced: false,
        }
    }

    #[test]
    fn the_verdict_names_the_lowest_median_among_those_that_tie() {
        let entries = [
            entry("tied", [8.0, 10.0, 12.0], 2e7),
            entry("quick", [5.0, 7.0, 9.0], 3e7),
            entry("lean", [70.0; 3], 1e7),
        ];
        let verdict = Verdict::new(&entries);
        assert_eq!(verdict.fastest.names(), ["quick", "tied"]);
        let said = verdict.to_string();
        assert!(
            said.starts_with("Verdict: quick for speed, with 0.10"),
            "{said}"
        );
    }

    #[test]
    fn where_a_pool_wins_the_verdict_also_ranks_the_malloc_libraries() {
        let library = |name: &str, seconds, peak_rss| Entry {
            kind: "system".parse::<Allocator>().unwrap().kind,
            ..entry(name, [seconds; 3], peak_rss)
        };
        let said = |pool| {
            let entries = [pool, library("a", 2.0, 2e7), library("b", 3.0, 3e7)];
            Verdict::new(&entries).to_string()
        };
        assert_eq!(
            said(entry("slab", [1.0; 3], 1e7)),
            "Verdict: slab. Beyond the noise, no other is faster or smaller.\n\
             Of the malloc libraries, which a program can preload: a. Beyond the noise, no other is \
             faster or smaller."
        );
        assert_eq!(said(entry("slab", [9.0; 3], 9e7)).lines().count(), 1);
    }

    #[test]
    fn page_faults_are_named_where_they_may_explain_a_gap_in_time() {
        let caveat = |faults: f64| {
            let mut entries = [
                entry("eager", [0.01; 3], 1e7),
                entry("lazy", [0.001; 3], 1e7),
            ];
            entries[0].measured.timed_page_faults = [faults].into_iter().collect();
            entries[1].measured.timed_page_faults = [10.0].into_iter().collect();
            Verdict::new(&entries).caveat()
        };
        assert_eq!(caveat(100.0), None);
        let said = caveat(3600.0).unwrap();
        assert!(said.contains("3,600 page faults, and lazy's 10"), "{said}");
    }

    #[test]
    fn a_call_too_quick_for_the_clock_is_not_said_to_take_no_time() {
        assert_eq!([0, 9, 10].map(nanos), ["<10 ns", "<10 ns", "10 ns"]);
    }
}
