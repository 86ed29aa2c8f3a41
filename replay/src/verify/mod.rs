//! Verification: a replay that checks every block, in a process of its own.
//!
//! Each block is checked for alignment and overlap as it is returned, filled with a pattern, and
//! inspected before it is given back.

pub(crate) mod history;
mod paint;
mod ranges;
mod subject;
mod trial;
mod verifier;

use std::time::Duration;

pub(crate) use self::subject::Subject;
pub(crate) use self::trial::{Checks, Trial};
use crate::Error;
use crate::engine::{Fault, Outcome, Threads};
use crate::steps::Tape;

/// Each repeat narrows a window 64 times, so this many are enough for any trace.
const MAX_REPEATS: usize = 8;
/// A forked copy's hang is tried again this often, and counts as a hang again after this long.
const HANG_RETRIES: usize = 20;
const RETRY_TIMEOUT: Duration = Duration::from_millis(100);

/// One verified replay. Damage is reported where it was noticed.
pub(crate) fn once(
    subject: &Subject<'_>,
    tape: &Tape,
    timeout: Duration,
) -> Result<Outcome<Checks>, Error> {
    let trial = Trial {
        threads: Threads::InTurn,
        watching: None,
    };
    subject.try_out(tape, trial, timeout)
}

/// A verified replay, repeated as needed to blame the very call that did any damage. Only on one
/// thread are its figures the same whatever the number of processors.
pub(crate) fn verify(
    subject: &Subject<'_>,
    tape: &Tape,
    threads: Threads,
) -> Result<Outcome<Checks>, Error> {
    let _phase = tracing::info_span!("verifying").entered();
    let trial = |watching| try_until_sure(subject, tape, Trial { threads, watching });
    let mut outcome = trial(None)?;
    for _ in 0..MAX_REPEATS {
        let Some(suspect) = outcome.seen.suspect else {
            break;
        };
        let closer = trial(Some(suspect))?;
        if fault(&closer) != fault(&outcome) {
            break;
        }
        outcome = closer;
    }
    Ok(outcome)
}

/// A forked copy hangs if another thread of the program held the allocator's lock at the fork. That
/// is chance, while a true hang comes every time.
fn try_until_sure(
    subject: &Subject<'_>,
    tape: &Tape,
    trial: Trial,
) -> Result<Outcome<Checks>, Error> {
    let (timeout, may_be_chance) = (subject.limits.timeout, subject.may_inherit_a_lock());
    let first = subject.try_out(tape, trial, timeout)?;
    if may_be_chance && fault(&first) == Some(Fault::Hang) {
        for _ in 0..HANG_RETRIES {
            let again = subject.try_out(tape, trial, timeout.min(RETRY_TIMEOUT))?;
            if fault(&again) != Some(Fault::Hang) {
                return Ok(again);
            }
        }
    }
    Ok(first)
}

fn fault(outcome: &Outcome<Checks>) -> Option<Fault> {
    outcome.finding.as_ref().map(|finding| finding.fault)
}
