//! Shrinking: reduces a trace to a small one on which an allocator fails in the same way.

mod call;
mod judge;
mod render;
mod search;

use std::path::Path;
use std::time::{Duration, Instant};

use heapreplay_format::{Record, TextWriter, Writer};

use self::call::Action;
use self::judge::{Goal, Judge};
use self::render::render;
use self::search::{Halt, Search};
use crate::Error;
use crate::engine::Finding;
use crate::steps::{Source, Tape, Translation};
use crate::system::output;
use crate::system::units::{Count, counted};
use crate::verify::{self, Subject, history};

/// How long the search goes on, unless the user says otherwise.
pub(crate) const DEFAULT_TIME: Duration = Duration::from_secs(60);
/// One tiny block has a huge ratio on any allocator, so some of the heap has to stay.
const DEFAULT_MIN_LIVE: u64 = 256 << 10;

#[derive(Debug, thiserror::Error)]
enum ShrinkError {
    #[error("{file}: nothing to shrink: {cause}")]
    Nothing { file: String, cause: String },
    #[error("{file}: {name} does not fail on the same calls every time, so they cannot be shrunk")]
    Unsteady { file: String, name: String },
    #[error("{file}: more than {} events to shrink, which is the limit", Count(*.limit))]
    TooLong { file: String, limit: u64 },
}

/// What the search is trying to remove.
pub(crate) type Phase = &'static str;

/// Follows the search.
pub(crate) trait Monitor {
    /// Returns false to end the search with the best trace so far.
    fn go_on(&self, phase: Phase, events: usize) -> bool;
}

/// A deadline.
impl Monitor for Instant {
    fn go_on(&self, _: Phase, _: usize) -> bool {
        Instant::now() < *self
    }
}

/// Shrink for waste rather than for a fault.
#[derive(Clone, Copy)]
pub(crate) struct Waste {
    /// What the peak footprint over the peak of live bytes must stay above.
    pub(crate) ratio: f64,
    pub(crate) min_live: Option<u64>,
}

pub(crate) struct Shrunk {
    pub(crate) records: Vec<Record>,
    pub(crate) original_events: u64,
    pub(crate) trials: u64,
    /// False if the search was ended early.
    pub(crate) finished: bool,
    /// How the result fails, or else its footprint ratio.
    pub(crate) finding: Option<Box<Finding>>,
    pub(crate) ratio: f64,
}

/// `monitor` is called when the search begins.
pub(crate) fn shrink<M: Monitor>(
    subject: &Subject<'_>,
    source: &Source,
    waste: Option<Waste>,
    monitor: impl FnOnce() -> M,
) -> Result<Shrunk, Error> {
    let Translation { summary, tape, .. } = history::translate(source)?;
    let (file, name) = (source.trace.name().to_owned(), subject.name.clone());
    let goal = goal(subject, &tape, waste)?.map_err(|cause| ShrinkError::Nothing {
        file: file.clone(),
        cause,
    })?;
    let last = if let Goal::Fault(finding) = &goal {
        finding.at.event
    } else {
        u64::MAX
    };
    let mut calls = call::collect(source, &summary, last, subject.is_pools())?;
    render(&mut calls);
    if let Goal::Fault(finding) = &goal
        && (calls.iter()).all(|call| matches!(call.action, Action::Object(_)))
    {
        let cause = format!("{name} fails before any allocation, at {finding}");
        return Err(ShrinkError::Nothing { file, cause }.into());
    }
    let monitor = monitor();
    let mut trials = 0;
    // A brief wait can take a busy machine for a hang. If that happened, start again without haste.
    for patient in [false, true] {
        let Some(culprit) = calls.last().map(|call| call.id) else {
            break;
        };
        let (goal, memory_budget, culprit) = (&goal, source.memory_budget, Some(culprit));
        let judge = Judge {
            subject,
            goal,
            memory_budget,
            patient,
            culprit,
            trials,
        };
        let mut search = Search::new(calls.clone(), judge, &monitor);
        let finished = match search.run() {
            Ok(()) => true,
            Err(Halt::Stopped) => false,
            Err(Halt::Failed(error)) => return Err(error),
        };
        trials = search.judge.trials;
        let records = render(&mut search.best);
        let outcome = search.judge.confirm(records.clone(), finished)?;
        if goal.is_met(&outcome) {
            let (original_events, ratio) = (summary.events.total, outcome.seen.usage.ratio());
            let finding = outcome.finding;
            return Ok(Shrunk {
                records,
                original_events,
                trials,
                finished,
                finding,
                ratio,
            });
        }
    }
    Err(ShrinkError::Unsteady { file, name }.into())
}

/// What a shrunk trace has to keep, or why there is no such thing.
fn goal(
    subject: &Subject<'_>,
    tape: &Tape,
    waste: Option<Waste>,
) -> Result<Result<Goal, String>, Error> {
    let outcome = verify::once(subject, tape, subject.limits.timeout)?;
    let (peak, ratio) = (outcome.seen.usage.peak_live, outcome.seen.usage.ratio());
    let name = &subject.name;
    let cause = match (waste, &outcome.finding) {
        (None, Some(finding)) if finding.at.event > 0 => {
            return Ok(Ok(Goal::Fault(finding.clone())));
        }
        (_, Some(finding)) => format!("{name} fails first, at {finding}"),
        (None, None) => {
            format!("{name} passes; --ratio shrinks for waste, and its ratio is {ratio:.2}")
        }
        (Some(waste), None) => {
            let min_live = waste.min_live.unwrap_or(peak.min(DEFAULT_MIN_LIVE));
            let goal = Goal::Ratio {
                bound: waste.ratio,
                min_live,
            };
            if goal.is_met(&outcome) {
                return Ok(Ok(goal));
            }
            format!("the footprint ratio on {name} is only {ratio:.3}, over {peak} live bytes")
        }
    };
    Ok(Err(cause))
}

impl Shrunk {
    pub(crate) fn describe(&self, output: &str) -> String {
        let (from, to) = (
            counted(self.original_events, "event"),
            Count(self.records.len() as u64),
        );
        let trials = counted(self.trials, "trial");
        let mut lines = vec![format!(
            "Shrank {from} to {to} in {trials}, and wrote them to {output}."
        )];
        if !self.finished {
            lines.push(
                "The search was ended early. Shrinking the result takes it further.".to_owned(),
            );
        }
        lines.push(match &self.finding {
            Some(finding) => format!("It fails at {finding}"),
            None => format!("Its footprint ratio is {:.3}.", self.ratio),
        });
        lines.join("\n")
    }

    pub(crate) fn write(&self, path: &Path, as_text: bool) -> Result<(), Error> {
        output::write_file(path, |file| {
            let written = if as_text {
                TextWriter::new(file).and_then(|mut writer| {
                    self.records
                        .iter()
                        .try_for_each(|record| writer.write(record))
                })
            } else {
                Writer::new(file).and_then(|mut writer| {
                    self.records
                        .iter()
                        .try_for_each(|record| writer.write(record))?;
                    writer.finish().map(drop)
                })
            };
            written.map_err(Error::io(path.display()))
        })
    }
}
