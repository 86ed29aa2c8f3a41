//! Decides whether a smaller trace still fails in the way that the first one did.

use std::time::{Duration, Instant};

use heapreplay_format::Record;
use serde::Serialize;

use crate::Error;
use crate::engine::{Fault, Finding, Outcome};
use crate::scenario::call::Call;
use crate::scenario::render::render;
use crate::scenario::tape_of;
use crate::steps::{Tape, TraceError};
use crate::system::interrupt;
use crate::verify::{self, Checks, Subject, Trial};

/// Two short timeouts for shrinking a hang. The first is for the call that hung before, and the
/// second for any other call.
const BRIEF_WAIT: Duration = Duration::from_millis(50);
const LONGER_WAIT: Duration = Duration::from_secs(1);

/// A smaller trace that fails only by chance is kept if it fails this many times in `MOST_TRIES`.
const SHOWS_NEEDED: u32 = 2;
const MOST_TRIES: u32 = 5;
/// How many times the final trace is run: the first number while it fails every time, and otherwise
/// the second.
const COUNTED_RUNS: [u32; 2] = [4, 20];
const COUNTING_TIME: Duration = Duration::from_secs(1);

/// How often a trace failed. The names are JSON keys.
#[derive(Clone, Copy, Debug, Default, Serialize)]
pub(crate) struct Frequency {
    pub(crate) failed: u32,
    pub(crate) runs: u32,
}

/// What a shrunk trace has to keep.
#[derive(Clone, Debug)]
pub(super) enum Aim {
    Fault(Box<Finding>),
    /// One race damages the heap in many ways, so any of them will do.
    Damage,
    Ratio {
        bound: f64,
        min_live: u64,
    },
}

fn is_damage(fault: Fault) -> bool {
    use Fault::{Crash, LostContents, Misaligned, NotZeroed, Overlap, Overwritten};
    matches!(
        fault,
        Crash | LostContents | Misaligned | NotZeroed | Overlap | Overwritten
    )
}

impl Aim {
    pub(super) fn of(finding: Box<Finding>, calls: &[Call]) -> Aim {
        match calls.iter().any(Call::is_race) && is_damage(finding.fault) {
            true => Aim::Damage,
            false => Aim::Fault(finding),
        }
    }

    pub(super) fn is_met(&self, outcome: &Outcome<Checks>) -> bool {
        match (self, &outcome.finding) {
            (Aim::Fault(wanted), Some(found)) => found.is_like(wanted),
            (Aim::Damage, Some(found)) => is_damage(found.fault),
            (&Aim::Ratio { bound, min_live }, None) => {
                outcome.seen.usage.peak_live >= min_live.max(1)
                    && outcome.seen.usage.ratio() > bound
            }
            _ => false,
        }
    }

    /// Whether the failure is a lack of room, which leaving out frees would cause on any allocator.
    pub(super) fn is_exhaustion(&self) -> bool {
        use Fault::{FailedCall, Leak, LostSpace, MemoryBudget, RefusedLimit};
        let kinds = [FailedCall, RefusedLimit, MemoryBudget, Leak, LostSpace];
        self.fault().is_some_and(|it| kinds.contains(&it))
    }

    pub(super) fn fault(&self) -> Option<Fault> {
        match self {
            Aim::Fault(finding) => Some(finding.fault),
            _ => None,
        }
    }
}

pub(super) struct Judge<'a, 'heap> {
    pub(super) subject: &'a Subject<'heap>,
    pub(super) goal: &'a Aim,
    /// Whether every hang is waited out in full, and a failure may come by chance.
    pub(super) patient: bool,
    /// The id of the call at which the best trace fails.
    pub(super) culprit: Option<u64>,
    pub(super) trials: u64,
    pub(super) deadline: Instant,
    /// The last outcome that met the goal.
    pub(super) latest: Outcome<Checks>,
}

impl Judge<'_, '_> {
    pub(super) fn is_stopped(&self) -> bool {
        interrupt::is_requested() || Instant::now() > self.deadline
    }

    /// Runs the final trace a few times, to learn how often it meets the goal and at which very
    /// call. Only a search that `finished` has time to wait out a hang.
    pub(super) fn confirm(
        &mut self,
        records: Vec<Record>,
        finished: bool,
    ) -> Result<Frequency, Error> {
        let (tape, subject, trial) = (
            tape_of(records, self.subject.limits.memory)?,
            self.subject,
            Trial::in_turn(),
        );
        let (start, mut count) = (Instant::now(), Frequency::default());
        let timeout = Some(LONGER_WAIT);
        loop {
            let is_new = count.failed == 0;
            let outcome = match is_new && (finished || self.goal.fault() != Some(Fault::Hang)) {
                true => verify::verify(subject, &tape, trial)?,
                false => verify::once(subject, &tape, Trial { timeout, ..trial })?,
            };
            count.runs += 1;
            count.failed += u32::from(self.goal.is_met(&outcome));
            if is_new && count.failed > 0 {
                self.latest = outcome;
            }
            let is_steady = count.failed == count.runs && !matches!(self.goal, Aim::Damage);
            let time = COUNTING_TIME * if count.failed > 0 { 1 } else { 3 };
            if count.runs >= COUNTED_RUNS[usize::from(!is_steady)] || start.elapsed() > time {
                return Ok(count);
            }
        }
    }

    /// Whether these calls still fail in the same way. If so, it removes those that play no part:
    /// calls on objects that are never made, and all calls after the failure.
    pub(super) fn still_fails(&mut self, calls: &mut Vec<Call>) -> Result<bool, Error> {
        let tape = match tape_of(render(calls), self.subject.limits.memory) {
            // Some omissions make a log contradict itself, such as that of a point's destruction.
            Err(error) if error.cause::<TraceError>().is_some() => return Ok(false),
            tape => tape?,
        };
        if !(self.patient || calls.iter().any(Call::is_race)) {
            return self.fails_once(&tape, calls);
        }
        let mut shows = 0;
        for tries in 1..=MOST_TRIES {
            shows += u32::from(self.fails_once(&tape, &mut calls.clone())?);
            // A trace that has not failed in half of the tries is unlikely to fail often enough.
            if shows == SHOWS_NEEDED || shows == 0 && 2 * tries > MOST_TRIES {
                break;
            }
        }
        Ok(shows == SHOWS_NEEDED)
    }

    fn fails_once(&mut self, tape: &Tape, calls: &mut Vec<Call>) -> Result<bool, Error> {
        self.trials += 1;
        let mut trial = Trial::in_turn();
        (trial.deadline, trial.is_quick) = (Some(self.deadline), !self.patient);
        let run = |wait: Duration| {
            let timeout = Some(wait).filter(|_| !self.patient);
            verify::once(self.subject, tape, Trial { timeout, ..trial })
        };
        let (hunts_hang, is_in_order) = (
            self.goal.fault() == Some(Fault::Hang),
            !calls.iter().any(Call::reorders),
        );
        let mut outcome = run(match (hunts_hang, is_in_order) {
            (true, true) => BRIEF_WAIT,
            (true, false) => LONGER_WAIT / 4,
            (false, _) => LONGER_WAIT,
        })?;
        let culprit = |outcome: &Outcome<Checks>| {
            let event = outcome.finding.as_ref().filter(|_| is_in_order)?.at.event;
            let index = calls.partition_point(|call| call.at.event < event);
            Some((index + 1, calls.get(index).filter(|_| event > 0)?.id))
        };
        let moved = is_in_order && culprit(&outcome).map(|(_, id)| id) != self.culprit;
        if hunts_hang && moved && !self.patient && self.goal.is_met(&outcome) {
            outcome = run(LONGER_WAIT)?;
        }
        if !self.goal.is_met(&outcome) {
            return Ok(false);
        }
        if let Some((length, id)) = culprit(&outcome) {
            calls.truncate(length);
            self.culprit = Some(id);
        }
        self.latest = outcome;
        Ok(true)
    }
}
