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
use crate::steps::{Source, Steps};
use crate::system::output;
use crate::system::units::{Count, counted};
use crate::verify::{self, Subject, history};

/// How long the search goes on, unless the user says otherwise.
pub(crate) const DEFAULT_TIME: Duration = Duration::from_secs(60);
/// One tiny block has a huge ratio on any allocator, so some of the heap has to stay.
const DEFAULT_MIN_LIVE: u64 = 256 << 10;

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
    subject: &dyn Subject,
    source: &Source,
    waste: Option<Waste>,
    monitor: impl FnOnce() -> M,
) -> Result<Shrunk, Error> {
    let summary = Steps::new(source)?.finish_replay();
    let summary = summary.map_err(|error| history::explain_error(source, error))?;
    let goal = goal(subject, source, waste)?;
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
        let (file, name) = (source.trace.name(), subject.name());
        return Err(Error::new(format!(
            "{file}: nothing to shrink: {name} fails before any allocation, at {finding}"
        )));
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
        let verdict = search.judge.confirm(records.clone(), finished)?;
        if goal.is_met(&verdict) {
            let (original_events, ratio) = (summary.events.total, verdict.usage.ratio());
            let finding = verdict.finding;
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
    let (file, name) = (source.trace.name(), subject.name());
    Err(Error::new(format!(
        "{file}: {name} does not fail on the same calls every time, so they cannot be shrunk"
    )))
}

fn goal(subject: &dyn Subject, source: &Source, waste: Option<Waste>) -> Result<Goal, Error> {
    let verdict = verify::once(subject, source, subject.timeout())?;
    let (peak, ratio) = (verdict.usage.peak_live, verdict.usage.ratio());
    let name = subject.name();
    let cause = match (waste, &verdict.finding) {
        (None, Some(finding)) if finding.at.event > 0 => return Ok(Goal::Fault(finding.clone())),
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
            if goal.is_met(&verdict) {
                return Ok(goal);
            }
            format!("the footprint ratio on {name} is only {ratio:.3}, over {peak} live bytes")
        }
    };
    Err(Error::new(format!(
        "{}: nothing to shrink: {cause}",
        source.trace.name()
    )))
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
