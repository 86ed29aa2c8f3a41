//! Shrinking: reduces a trace to a small one on which an allocator fails in the same way.

mod collect;
mod judge;
mod search;

use std::path::Path;
use std::time::{Duration, Instant};

use heapreplay_format::{Event, Record, TextWriter, Writer};
use serde::{Serialize, Serializer};

pub(crate) use self::judge::Frequency;
use self::judge::{Aim, Judge};
use self::search::Shrinker;
use super::call::{Call, move_calls};
use super::render::render;
use super::{Observer, deadline_in};
use crate::Error;
use crate::engine::{Finding, Outcome, Threads};
use crate::error::is_complete;
use crate::steps::{Directive, Moment, Source, Tape, Translation};
use crate::system::{interrupt, output};
use crate::units::{Count, counted};
use crate::verify::{self, Checks, DEALT_THREADS, Racing, Subject, Trial, history};

/// How long it may take, unless the user says otherwise.
pub(crate) const DEFAULT_TIME: Duration = Duration::from_secs(60);
/// One tiny block has a huge ratio on any allocator, so some of the heap has to stay.
const DEFAULT_MIN_LIVE: u64 = 256 << 10;

/// A trace that passes is tried again this often, within this time, in case it fails by chance.
const MOST_ROUNDS: usize = 10;
const RETRYING_TIME: Duration = Duration::from_secs(3);
/// A longer result than this is not run again once the time is up.
const MOST_CONFIRMED_LATE: usize = 100_000;
/// A result this short is shown as well.
const EVENTS_SHOWN: usize = 30;

/// Shrink for waste rather than for a fault.
#[derive(Clone, Copy)]
pub(crate) struct Waste {
    /// What the peak footprint over the peak of live bytes must stay above.
    pub(crate) ratio: f64,
    pub(crate) min_live: Option<u64>,
}

/// The names are JSON keys.
#[derive(Debug, Default, Serialize)]
pub(crate) struct Shrunk {
    /// The file, once it is written.
    output: String,
    pub(super) events: u64,
    #[serde(skip)]
    pub(super) records: Vec<Record>,
    pub(super) original_events: u64,
    trials: u64,
    /// False if the search was ended early.
    finished: bool,
    pub(super) frequency: Frequency,
    /// How the result fails, or else its footprint ratio.
    #[serde(serialize_with = "as_reported")]
    pub(super) finding: Option<Box<Finding>>,
    ratio: Option<f64>,
}

fn as_reported<S: Serializer>(finding: &Option<Box<Finding>>, to: S) -> Result<S::Ok, S::Error> {
    finding.as_ref().map(|it| it.reported()).serialize(to)
}

/// The `time` includes the first replay of the whole trace, but does not cut that short. Only after
/// it is there a result to keep, and is the `observer` called.
pub(crate) fn shrink(
    subject: &Subject<'_>,
    source: &Source,
    waste: Option<Waste>,
    time: Duration,
    observer: Observer<'_>,
) -> Result<Shrunk, Error> {
    let deadline = deadline_in(time);
    let Translation { summary, tape, .. } = history::translate(source)?;
    let (file, name) = (source.trace.name(), &subject.name);
    let nothing = |cause| Error::new(format!("{file}: nothing to shrink: {cause}"));
    let (mut threads, mut outcome) = first_outcome(subject, &tape, waste.is_none())?;
    let is_dealt = waste.is_none() && outcome.finding.is_none();
    if is_dealt {
        (threads, outcome.finding) = (Threads::Together, Racing::AtLength.run(subject, &tape)?);
    }
    let goal = goal(name, &outcome, waste).map_err(nothing)?;
    observer("reading the calls");
    let is_reordered = threads == Threads::Together
        || verify::opens_with(&tape, |it| {
            matches!(it, Directive::Race | Directive::Repeat { .. })
        })?;
    let last = outcome.finding.as_ref().filter(|_| !is_reordered);
    let last = last.map_or(u64::MAX, |finding| finding.at.event);
    let mut calls = collect::collect(source, last, subject.is_pools())?;
    let race = Call::after(&calls, Moment::default(), Event::Race {});
    if is_dealt {
        calls.retain(|call| call.event != Event::ThreadEnd {});
        move_calls(&mut calls, |call| (call.life - 1) as u32 % DEALT_THREADS);
    }
    // The result must fail when it is verified in the usual way.
    match threads {
        Threads::InTurn => {}
        Threads::One => _ = move_calls(&mut calls, |_| 0),
        Threads::Together | Threads::AlwaysTogether => calls.insert(0, race),
    }
    let goal = match goal {
        Aim::Fault(finding) if !calls.iter().any(Call::makes_blocks) => {
            let cause = format!("{name} fails before any allocation, at {finding}");
            return Err(nothing(cause));
        }
        Aim::Fault(finding) => Aim::of(finding, &calls),
        goal => goal,
    };
    let mut shrunk = reduce(subject, calls, &goal, outcome, deadline, observer)?;
    if shrunk.frequency.failed == 0 {
        let cause = "failed once and not again on the same calls, so they cannot be shrunk";
        return Err(Error::new(format!("{file}: {name} {cause}")));
    }
    shrunk.original_events = summary.events.total;
    Ok(shrunk)
}

/// Shrinks rendered calls that have failed with this finding. If they never do so again, they are
/// the result as they are.
pub(super) fn shrink_calls(
    subject: &Subject<'_>,
    mut calls: Vec<Call>,
    finding: Box<Finding>,
    time: Duration,
    observer: Observer<'_>,
) -> Result<Shrunk, Error> {
    let original_events = calls.last().map_or(0, |call| call.at.event);
    if !calls.iter().any(Call::reorders) {
        calls.truncate(calls.partition_point(|call| call.at.event < finding.at.event) + 1);
    }
    let (goal, first) = (Aim::of(finding.clone(), &calls), finding.into());
    let mut shrunk = reduce(subject, calls, &goal, first, deadline_in(time), observer)?;
    if shrunk.frequency.failed == 0 {
        shrunk.frequency.failed += 1;
        shrunk.frequency.runs += 1;
    }
    shrunk.original_events = original_events;
    Ok(shrunk)
}

/// Shrinks calls that had the `first` outcome. If no result meets the goal again, it returns them.
fn reduce(
    subject: &Subject<'_>,
    mut calls: Vec<Call>,
    goal: &Aim,
    mut first: Outcome<Checks>,
    deadline: Instant,
    observer: Observer<'_>,
) -> Result<Shrunk, Error> {
    let mut shrunk = Shrunk::default();
    // The first, quick search can mistake a busy machine for a hang, or a chance failure for a
    // steady one. If its result does not fail again, search again patiently.
    for patient in [false, true] {
        let mut search = Shrinker {
            judge: Judge {
                subject,
                goal,
                patient,
                culprit: calls.last().map(|call| call.id),
                trials: shrunk.trials,
                deadline,
                latest: Outcome::default(),
            },
            best: calls.clone(),
            observer,
            phase: "",
            successes: 0,
        };
        shrunk.finished = is_complete(search.run())?;
        let mut judge = search.judge;
        (shrunk.records, shrunk.trials) = (render(&mut search.best), judge.trials);
        let is_too_late = !shrunk.finished && shrunk.records.len() > MOST_CONFIRMED_LATE;
        let confirm = || judge.confirm(shrunk.records.clone(), shrunk.finished);
        let counted = (!is_too_late && !interrupt::is_requested()).then(confirm);
        // Ctrl-C reaches a run too, and the result must not be lost to that.
        let counted = counted.filter(|it| it.is_ok() || !interrupt::is_requested());
        shrunk.frequency = counted.unwrap_or(Ok(Frequency { failed: 1, runs: 1 }))?;
        if shrunk.frequency.failed > 0 {
            first = Some(judge.latest)
                .filter(|it| goal.is_met(it))
                .unwrap_or(first);
            break;
        }
        shrunk.records = render(&mut calls);
    }
    shrunk.ratio = first.finding.is_none().then(|| first.seen.usage.ratio());
    (shrunk.finding, shrunk.events) = (first.finding, shrunk.records.len() as u64);
    Ok(shrunk)
}

/// Verifies a trace. If it `must_fail` and does not, it is run in the other ways that `check` has.
fn first_outcome(
    subject: &Subject<'_>,
    tape: &Tape,
    must_fail: bool,
) -> Result<(Threads, Outcome<Checks>), Error> {
    let run = |threads| verify::once(subject, tape, Trial::on(threads));
    let (start, first) = (Instant::now(), run(Threads::InTurn)?);
    let has_threads = subject.is_thread_safe() && tape.shape.threads > 1;
    let ways = [Threads::One, Threads::Together, Threads::InTurn];
    let ways = &ways[if has_threads { 0 } else { 2 }..];
    for round in (0..MOST_ROUNDS).filter(|_| must_fail && first.finding.is_none()) {
        for &threads in ways
            .iter()
            .filter(|_| round == 0 || start.elapsed() < RETRYING_TIME)
        {
            let outcome = run(threads)?;
            if outcome.finding.is_some() {
                return Ok((threads, outcome));
            }
        }
    }
    Ok((Threads::InTurn, first))
}

/// What a shrunk trace has to keep, or why there is no such thing.
fn goal(name: &str, outcome: &Outcome<Checks>, waste: Option<Waste>) -> Result<Aim, String> {
    let (peak, ratio) = (outcome.seen.usage.peak_live, outcome.seen.usage.ratio());
    let cause = match (waste, &outcome.finding) {
        (None, Some(finding)) if finding.at.event > 0 => {
            return Ok(Aim::Fault(finding.clone()));
        }
        (_, Some(finding)) => format!("{name} fails first, at {finding}"),
        (None, None) => {
            format!("{name} passes; --ratio shrinks for waste, and its ratio is {ratio:.2}")
        }
        (Some(waste), None) => {
            let min_live = waste.min_live.unwrap_or(peak.min(DEFAULT_MIN_LIVE));
            let goal = Aim::Ratio {
                bound: waste.ratio,
                min_live,
            };
            if goal.is_met(outcome) {
                return Ok(goal);
            }
            format!("the footprint ratio on {name} is only {ratio:.3}, over {peak} live bytes")
        }
    };
    Err(cause)
}

impl Shrunk {
    pub(crate) fn describe(&self) -> String {
        let from = counted(self.original_events, "event");
        let (to, output) = (Count(self.events), self.output.as_str());
        let output = match output::is_stdout(output.as_ref()) {
            true => "standard output".to_owned(),
            false => output::printable(output.as_ref()),
        };
        let trials = counted(self.trials, "trial");
        let mut lines = vec![format!(
            "Shrank {from} to {to} in {trials}, and wrote them to {output}."
        )];
        lines.extend(self.caveats());
        lines.push(match &self.finding {
            Some(finding) => format!("It fails at {finding}"),
            None => format!("Its footprint ratio is {:.3}.", self.ratio.unwrap_or(0.0)),
        });
        lines.join("\n")
    }

    pub(super) fn caveats(&self) -> Vec<String> {
        let Frequency { failed, runs } = self.frequency;
        let early = "The search was ended early. `replay shrink` can take the result further.";
        let chance = format!("It does not fail every time: it did in {failed} of {runs} runs.");
        let caveats = [(!self.finished, early.to_owned()), (failed < runs, chance)];
        let caveats = caveats.into_iter().filter(|&(applies, _)| applies);
        caveats.map(|(_, text)| text).collect()
    }

    /// Its events, each on a line of its own, if they are few.
    pub(crate) fn listing(&self) -> String {
        let shown = self
            .records
            .iter()
            .filter(|_| self.records.len() <= EVENTS_SHOWN);
        shown.map(|record| format!("\n  {record}")).collect()
    }

    /// Writes text to standard output or to a name that ends in `.txt`, and else an `.evlog`.
    pub(crate) fn write(&mut self, path: &Path) -> Result<(), Error> {
        self.output = path.to_string_lossy().into_owned();
        let is_text = (path.extension()).is_some_and(|it| it.eq_ignore_ascii_case("txt"));
        let mut records = self.records.iter();
        let mut write = |file: &mut dyn std::io::Write| {
            if is_text || output::is_stdout(path) {
                let mut writer = TextWriter::new(file)?;
                return records.try_for_each(|record| writer.write(record));
            }
            let mut writer = Writer::new(file)?;
            records.try_for_each(|record| writer.write(record))?;
            writer.finish().map(drop)
        };
        output::write_file(path, |file| {
            write(file).map_err(Error::io(output::printable(path)))
        })
    }
}
