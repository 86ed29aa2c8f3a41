//! What `run` and `compare` share when they measure in workers: flags and words.

use std::num::NonZeroU16;

use super::terminal;
use crate::compare::{Comparison, Figure, Measured, Method, Samples, Timing};
use crate::report::doubts::{Trust, trust_lines};
use crate::report::escape::plain;
use crate::steps::Summary;
use crate::units::{Bytes, Count, Seconds, counted, percent};

#[derive(clap::Args)]
pub(super) struct MeasureArgs {
    /// Give the blocks made under this function a pool; may be repeated
    #[arg(long, value_name = "FUNCTION")]
    pub(super) apart: Vec<String>,
    /// How many timed runs [default: 1; `compare` goes on until decided]
    #[arg(long, value_name = "N")]
    runs: Option<NonZeroU16>,
    /// Replay on one thread, in the logged order
    #[arg(long)]
    pub(super) serial: bool,
    /// Wait out the logged pauses in real time while memory is measured
    #[arg(long)]
    pace: bool,
}

impl MeasureArgs {
    /// Whether a flag was given that only a measured run can honour.
    pub(super) fn needs_worker(&self) -> bool {
        self.runs.is_some() || self.pace
    }

    pub(super) fn method(&self) -> Method {
        Method {
            is_serial: self.serial,
            is_paced: self.pace,
        }
    }

    /// `default` applies unless the user gave a number of runs.
    pub(super) fn timing(&self, default: Timing) -> Timing {
        self.runs
            .map_or(default, |runs| Timing::Runs(runs.get().into()))
    }
}

/// Shows which run is under way, when it is called with the allocator's name.
pub(super) fn show_runs() -> impl Fn(&str) + Sync {
    let spinner = std::sync::LazyLock::new(terminal::spinner);
    move |name| {
        spinner.inc(1);
        spinner.set_message(plain(&format!("run {}, on {name}", spinner.position())));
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

/// Peak RSS less the most that the program used, with its share, as in `4.20 MiB (13%)`.
pub(super) fn waste(summary: &Summary, measured: &Measured) -> String {
    let peak = measured.median(Figure::Peak) as u64;
    let waste = peak.saturating_sub(summary.peak_used_bytes);
    format!("{} ({})", Bytes(waste), percent(waste, peak))
}

/// For JSON. Its warnings also go to standard error.
pub(super) fn trust_with_warnings(comparison: &Comparison) -> Trust {
    let trust = Trust::new(comparison);
    for warning in &trust.warnings {
        terminal::tell(&format!("warning: {warning}"));
    }
    trust
}

/// As in `4 real threads`.
pub(super) fn mode(summary: &Summary, measured: &Measured) -> String {
    let replayed = summary.processes[summary.replayed.clone()].iter();
    let processes = Count(replayed.filter(|it| !it.is_further_heap).count() as u64);
    let threads = Count(summary.calls.threads);
    match measured.is_on_threads {
        true if processes.0 > 1 => format!("{threads} real threads in {processes} processes"),
        true => format!("{threads} real threads"),
        false => "serial, on one thread".to_owned(),
    }
}

/// How the figures were taken.
pub(super) fn method(summary: &Summary, all: &[Measured]) -> String {
    let runs = all
        .iter()
        .filter(|it| it.is_whole())
        .map(|it| it.runs.len() as u64);
    let runs = match (runs.clone().min().unwrap_or(0), runs.max().unwrap_or(0)) {
        (fewest, most) if fewest == most => counted(most, "run"),
        (fewest, most) => format!("{fewest} to {most} runs"),
    };
    let pages = match summary.recording.has_touches {
        true => "the pages that the program used",
        false => "every page of each block",
    };
    let pace = match all.iter().any(|it| it.is_paced) {
        true => "; memory at the logged pace",
        false => "",
    };
    let apart = all.iter().take(1).flat_map(|it| &it.worker.apart.functions);
    let apart: String = apart
        .map(|it| {
            format!(
                "\nThe blocks made under {it} have a pool of their own, which the figures include."
            )
        })
        .collect();
    format!("Medians of {runs}, touching {pages}{pace}.{apart}")
}

/// What `run` says of a measured allocator, a sentence each.
pub(super) fn sentences(comparison: &Comparison, measured: &Measured) -> Vec<String> {
    let summary = &comparison.summary;
    let mut lines = vec![format!("Mode: {}.", mode(summary, measured))];
    if !measured.is_whole() {
        return lines;
    }
    let (times, latency) = (
        measured.samples(Figure::Time),
        measured.latency().unwrap_or_default(),
    );
    let time = format!("{} {}", Seconds(times.median()), spread(&times));
    let [p50, p99, p999, max] = [latency.p50, latency.p99, latency.p999, latency.max].map(nanos);
    lines.extend([
        method(summary, &comparison.measured),
        format!(
            "Allocator time ({}): {}. Per call: p50 {p50}, p99 {p99}, p99.9 {p999}, max {max}.",
            measured.label(),
            time.trim_end()
        ),
        format!(
            "Peak RSS: {}, of which waste {}. Mean RSS: {}. Final RSS: {}. Page faults: {}.",
            bytes(&measured.samples(Figure::Peak)),
            waste(summary, measured),
            bytes(&measured.samples(Figure::Mean)),
            bytes(&measured.memory(|it| it.memory.last)),
            Count(measured.memory(|it| it.page_faults).median() as u64)
        ),
    ]);
    lines.extend(trust_lines(comparison));
    lines
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_call_too_quick_for_the_clock_is_not_said_to_take_no_time() {
        assert_eq!([0, 9, 10].map(nanos), ["<10 ns", "<10 ns", "10 ns"]);
    }
}
