//! Decides whether a smaller trace still fails in the way that the first one did.

use std::time::Duration;

use heapreplay_format::{Record, Trace};

use super::call::Call;
use super::render::render;
use crate::Error;
use crate::engine::{Fault, Finding, Outcome, Threads};
use crate::steps::{Source, Tape, TraceError, Translation};
use crate::verify::{self, Checks, Subject};

/// The call that hung before is taken to hang again after this long, and any other after that long.
const BRIEF_WAIT: Duration = Duration::from_millis(50);
const LONGER_WAIT: Duration = Duration::from_secs(1);

/// What a shrunk trace has to keep.
#[derive(Clone, Debug)]
pub(super) enum Goal {
    Fault(Box<Finding>),
    Ratio { bound: f64, min_live: u64 },
}

impl Goal {
    pub(super) fn is_met(&self, outcome: &Outcome<Checks>) -> bool {
        // The words tell one signal or panic from another. The numbers in them may change.
        let words = |finding: &Finding| finding.message.replace(|c: char| !c.is_alphabetic(), "");
        match (self, &outcome.finding) {
            (Goal::Fault(wanted), Some(found)) => {
                found.fault == wanted.fault
                    && (found.fault != Fault::Crash || words(found) == words(wanted))
            }
            (&Goal::Ratio { bound, min_live }, None) => {
                outcome.seen.usage.peak_live >= min_live.max(1)
                    && outcome.seen.usage.ratio() > bound
            }
            _ => false,
        }
    }

    /// Whether the failure is a lack of room, which leaving out frees would cause on any allocator.
    pub(super) fn is_exhaustion(&self) -> bool {
        matches!(
            self.fault(),
            Some(Fault::FailedCall | Fault::RefusedLimit | Fault::MemoryBudget)
        )
    }

    pub(super) fn fault(&self) -> Option<Fault> {
        if let Goal::Fault(finding) = self {
            Some(finding.fault)
        } else {
            None
        }
    }
}

pub(super) struct Judge<'a, 'heap> {
    pub(super) subject: &'a Subject<'heap>,
    pub(super) goal: &'a Goal,
    pub(super) memory_budget: u64,
    /// Whether every hang is waited out in full.
    pub(super) patient: bool,
    /// The id of the call at which the best trace fails.
    pub(super) culprit: Option<u32>,
    pub(super) trials: u64,
}

impl Judge<'_, '_> {
    fn tape(&self, records: Vec<Record>) -> Result<Tape, Error> {
        let mut source = Source::new(Trace::from_records("the shrunk trace", records), None)?;
        source.memory_budget = self.memory_budget;
        Ok(Translation::new(&source)?.tape)
    }

    /// The last word on the result. Only a search that `finished` has time to wait out a hang.
    pub(super) fn confirm(
        &self,
        records: Vec<Record>,
        finished: bool,
    ) -> Result<Outcome<Checks>, Error> {
        let tape = self.tape(records)?;
        if finished {
            return verify::verify(self.subject, &tape, Threads::InTurn);
        }
        verify::once(
            self.subject,
            &tape,
            LONGER_WAIT.min(self.subject.limits.timeout),
        )
    }

    /// If they do, the calls that play no part are taken out: orphans, and all after the failure.
    pub(super) fn still_fails(&mut self, calls: &mut Vec<Call>) -> Result<bool, Error> {
        self.trials += 1;
        let tape = match self.tape(render(calls)) {
            // Some omissions make a log contradict itself, such as that of a point's destruction.
            Err(error) if error.cause::<TraceError>().is_some() => return Ok(false),
            tape => tape?,
        };
        let full = self.subject.limits.timeout;
        let wait = |time: Duration| if self.patient { full } else { time.min(full) };
        let hunts_hang = self.goal.fault() == Some(Fault::Hang);
        let first_wait = wait(if hunts_hang { BRIEF_WAIT } else { LONGER_WAIT });
        let mut outcome = verify::once(self.subject, &tape, first_wait)?;
        let culprit = |outcome: &Outcome<Checks>| {
            let event = outcome.finding.as_ref()?.at.event;
            Some((
                event as usize,
                calls.get((event as usize).checked_sub(1)?)?.id,
            ))
        };
        let moved = culprit(&outcome).map(|(_, id)| id) != self.culprit;
        if hunts_hang && moved && !self.patient && self.goal.is_met(&outcome) {
            outcome = verify::once(self.subject, &tape, wait(LONGER_WAIT))?;
        }
        if !self.goal.is_met(&outcome) {
            return Ok(false);
        }
        if let Some((length, id)) = culprit(&outcome) {
            calls.truncate(length);
            self.culprit = Some(id);
        }
        Ok(true)
    }
}
