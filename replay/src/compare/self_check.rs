//! The self-check: a replay on the recorded allocator, held against what the program really used.

use std::fmt;

use serde::Serialize;

use super::{Accuracy, Figure, Measured};
use crate::Error;
use crate::allocator::{Allocator, Identity};
use crate::engine::Apart;
use crate::steps::{Recording, Summary};
use crate::units::Bytes;
use crate::worker::{Heaps, Limits, Worker};

/// A larger error in the peak, or in the mean, is a warning.
const PEAK_TOLERANCE: f64 = 0.05;
const MEAN_TOLERANCE: f64 = 0.10;
/// With a larger error in either, and of more than a few pages, no allocator is named the leanest.
const MAX_ERROR: (f64, u64) = (0.10, 1 << 20);
/// A sample can come this late. What that does to the recorded mean is no error of the replay.
const SAMPLE_LATENESS_MICROS: f64 = 100_000.0;
/// A shorter recording has too few samples for a mean...
const SHORT_MICROS: u64 = 500_000;
/// ...and may end before one has told this much of the program's own memory from its heap.
const UNTOLD_BYTES: u64 = 4 << 20;

/// The names are JSON keys. The sizes leave out the library's own code, as the recorder does.
#[derive(Clone, Debug, Serialize)]
pub(crate) struct SelfCheck {
    pub(crate) allocator: String,
    pub(crate) recorded_peak_bytes: u64,
    pub(crate) replayed_peak_bytes: u64,
    /// How far the replayed peak is from the recorded one, as a fraction of that.
    pub(crate) error: f64,
    pub(crate) recorded_mean_bytes: Option<u64>,
    pub(crate) replayed_mean_bytes: u64,
    /// If it is too far off: what that means, and the cause if the log shows one.
    #[serde(skip)]
    pub(crate) warning: Option<String>,
    #[serde(skip)]
    pub(crate) accuracy: Accuracy,
}

/// The allocator that the program ran on, with its settings, if we know it and have it here. A path
/// in a trace is loaded only if it is that of a worker which the user has `named`.
pub(crate) fn recorded_worker(
    recording: &Recording,
    named: &[Worker],
    limits: Limits,
) -> Result<Option<Worker>, Error> {
    let (allocator, heaps) = (
        recorded_allocator(recording),
        Heaps::find(recording, limits)?,
    );
    let path = recording.allocator.as_ref().map(|it| it.path.to_string());
    if let Some(own) = path.and_then(|path| named.iter().find(|it| it.setup.loads(&path))) {
        let allocator = own.allocator.with_settings_of(allocator.as_ref());
        return Ok(Some(
            own.with_settings(allocator)
                .with_heaps(&heaps)
                .setting_apart(&Apart::default()),
        ));
    }
    let worker = allocator.map(|allocator| Worker::if_installed(&allocator, limits));
    Ok(worker
        .transpose()?
        .and_then(Result::ok)
        .map(|it| it.with_heaps(&heaps)))
}

fn recorded_allocator(recording: &Recording) -> Option<Allocator> {
    let it = recording.allocator.as_ref()?;
    Allocator::recorded(
        &it.name.to_string(),
        &it.path.to_string(),
        &recording.settings,
    )
}

/// Whether a replayed size is off by more than a share of the recorded one, and by more than Linux's
/// counts can be.
fn is_off(recorded: u64, replayed: u64, tolerance: f64) -> bool {
    let least = Figure::Peak.margin().least;
    recorded.abs_diff(replayed) as f64 > least.max(tolerance * recorded as f64)
}

impl SelfCheck {
    /// None if the log does not say what the program used, or the replay failed.
    pub(super) fn new(summary: &Summary, replayed: &Measured) -> Option<SelfCheck> {
        let recorded_peak = summary
            .recording
            .peak_bytes()
            .filter(|_| replayed.is_whole())?;
        let code = replayed.memory(|reading| reading.memory.code).median();
        let [peak, mean] =
            [Figure::Peak, Figure::Mean].map(|it| (replayed.median(it) - code) as u64);
        let [start, end] = summary.lifetime;
        let recorded_mean = summary.recording.mean_bytes(summary.lifetime);
        let recorded_mean = recorded_mean.filter(|_| end - start >= SHORT_MICROS);
        let is_too_short = (1..SHORT_MICROS).contains(&(end - start))
            && (peak..=peak + UNTOLD_BYTES).contains(&recorded_peak);
        let figures = [
            (
                Figure::Peak,
                "peak",
                Some(recorded_peak),
                peak,
                PEAK_TOLERANCE,
            ),
            (Figure::Mean, "mean", recorded_mean, mean, MEAN_TOLERANCE),
        ];
        let warning = figures.into_iter().find_map(|(figure, name, recorded, bytes, tolerance)| {
            let recorded = recorded.filter(|&it| !is_too_short && is_off(it, bytes, tolerance))?;
            let [least, most] = replayed.samples(figure).range();
            let cause = if figure == Figure::Peak && fell_between_samples(&summary.recording, peak) {
                Some("the recorded peak fell between two samples, so it may include other memory".to_owned())
            } else if most - least >= recorded.abs_diff(bytes) as f64 {
                Some("the timing of the threads, which moves the replays by as much".to_owned())
            } else {
                known_cause(summary, replayed, bytes > recorded)
            };
            Some(format!(
                "The self-check is off by {:.0}% in the {name}, so the other figures may be off too. {}",
                100.0 * fraction(recorded, bytes).abs(),
                cause.map_or("The log does not show why.".to_owned(), |it| format!("The likely cause: {it}."))
            ))
        });
        // The mean of a log from before probes may itself be what is wrong.
        let sound_mean = recorded_mean.filter(|_| !summary.recording.is_by_residency);
        let sound_mean = sound_mean.unwrap_or(mean);
        let of_lateness =
            recorded_peak as f64 * SAMPLE_LATENESS_MICROS / (end - start).max(1) as f64;
        let peak_bytes = recorded_peak.abs_diff(peak);
        let mean_bytes = sound_mean.abs_diff(mean).saturating_sub(of_lateness as u64);
        let errors = [(peak_bytes, recorded_peak), (mean_bytes, sound_mean)];
        let is_far_off = !is_too_short
            && errors.iter().any(|&(error, recorded)| {
                error > MAX_ERROR.1 && error as f64 > MAX_ERROR.0 * recorded as f64
            });
        Some(SelfCheck {
            allocator: replayed.name(),
            recorded_peak_bytes: recorded_peak,
            replayed_peak_bytes: peak,
            error: fraction(recorded_peak, peak).abs(),
            recorded_mean_bytes: recorded_mean,
            replayed_mean_bytes: mean,
            warning,
            accuracy: Accuracy {
                peak_bytes,
                mean_bytes,
                is_far_off,
                shortfall: None,
            },
        })
    }
}

/// As in `-3.2%`.
pub(crate) fn off_by(recorded: u64, replayed: u64) -> String {
    format!("{:+.1}%", 100.0 * fraction(recorded, replayed))
}

fn fraction(recorded: u64, replayed: u64) -> f64 {
    (replayed as f64 - recorded as f64) / recorded.max(1) as f64
}

/// Whether the recorded peak is above the replayed one, though the heap's highest sample agrees with it.
fn fell_between_samples(recording: &Recording, replayed: u64) -> bool {
    let sampled = recording.resident.highest_sample();
    recording.resident.peak() > replayed
        && sampled.is_some_and(|it| !is_off(it, replayed, PEAK_TOLERANCE))
}

/// A known difference between the live run and the replay, if the log shows one.
fn known_cause(summary: &Summary, replayed: &Measured, is_too_high: bool) -> Option<String> {
    let (recording, calls) = (&summary.recording, &summary.calls);
    let there = recording
        .allocator
        .as_ref()
        .map(|it| it.version.to_string());
    let here = replayed.worker.setup.identity().map(Identity::version_text);
    if let (Some(there), Some(here)) = (there, here)
        && !there.starts_with(&here)
        && !here.starts_with(&there)
    {
        return Some(format!(
            "the program ran on version {there} of its allocator, and this is {here}"
        ));
    }
    let causes = [
        (
            summary.rebuilds_inherited_heap(),
            "this process was forked, and its replay lacks the history of the heap that it inherited",
        ),
        (
            recording.lacks_history,
            "the log has lost the heap's history",
        ),
        (
            calls.unmatched_frees * 100 > calls.frees || summary.incomplete.is_some(),
            "the log lacks some of the program's calls",
        ),
        (
            summary.has_threads() && !replayed.is_on_threads,
            "the program's threads were replayed on one",
        ),
        (
            is_too_high && !recording.has_touches,
            "the log does not show which pages the program left untouched",
        ),
        (
            replayed.outcome.has_threads_in_real_time,
            "the allocator's own threads did not follow the log's time",
        ),
        (
            recording.is_by_residency && (is_too_high || summary.replayed.len() > 1),
            "an earlier release made the log, which counted blocks under 128 KiB whole, missed writes to \
             pages that a fork had shared, and could leave gaps between its samples",
        ),
    ];
    let mut causes = causes.into_iter();
    causes.find_map(|(holds, cause)| holds.then(|| cause.to_owned()))
}

impl fmt::Display for SelfCheck {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let figures = |recorded: u64, replayed: u64| {
            let error = off_by(recorded, replayed);
            format!("{} for {} ({error})", Bytes(replayed), Bytes(recorded))
        };
        let peak = figures(self.recorded_peak_bytes, self.replayed_peak_bytes);
        write!(
            f,
            "Self-check on {}, replayed for recorded: peak {peak}",
            self.allocator
        )?;
        if let Some(recorded) = self.recorded_mean_bytes {
            write!(f, ", mean {}", figures(recorded, self.replayed_mean_bytes))?;
        }
        let is_small = self.warning.is_none() && self.error > PEAK_TOLERANCE;
        f.write_str(if is_small {
            ". So small a heap is not counted more closely."
        } else {
            "."
        })
    }
}
