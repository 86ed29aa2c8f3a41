//! Verification: a replay that checks every block, in a process of its own.
//!
//! Each block is checked for alignment and overlap as it is returned, filled with a pattern, and
//! inspected before it is given back.

mod backtrace;
mod block;
mod contract;
mod cycles;
mod dealer;
mod fork;
pub(crate) mod history;
mod ignored;
mod paint;
mod racer;
mod ranges;
#[cfg(feature = "cli")]
pub(crate) mod recorded;
mod subject;
pub(crate) mod survey;
mod trend;
mod trial;
mod verifier;
mod via;

pub(crate) use self::dealer::THREADS as DEALT_THREADS;
pub(crate) use self::ignored::Ignored;
pub(crate) use self::racer::Racing;
pub(crate) use self::subject::Subject;
pub(crate) use self::trial::{Checks, Trial, opens_with};
use crate::Error;
use crate::engine::{Fault, Outcome};
use crate::steps::Tape;
use crate::system::machine;
use crate::units::{Bytes, counted};

/// Each repeat makes the range of suspect steps 64 times shorter, so this many are enough for any
/// trace.
const MAX_REPEATS: usize = 8;
/// The most that our own tables take for a live block. It does not count against the allocator.
const BYTES_PER_BLOCK: u64 = 144;
/// Tables up to this size count as part of the program, and not against the memory budget.
const FREE_TABLE_BYTES: u64 = 16 << 20;

/// One verified replay. Damage is reported where it was noticed.
pub(crate) fn once(
    subject: &Subject<'_>,
    tape: &Tape,
    trial: Trial,
) -> Result<Outcome<Checks>, Error> {
    let (blocks, mut limits) = (tape.shape.slots as u64, subject.limits);
    let no_room = || {
        Error::new(format!(
            "there is too little memory to verify {}: our own tables take up to {} of the budget of {}, \
             which leaves the allocator too little; `--memory-budget` or `ulimit -v` raises it",
            counted(blocks, "live block"),
            Bytes(blocks * BYTES_PER_BLOCK),
            Bytes(subject.limits.memory)
        ))
    };
    let tables = (blocks * BYTES_PER_BLOCK).saturating_sub(FREE_TABLE_BYTES);
    if tables > 0 && tables + tape.shape.peak_used_bytes > limits.memory {
        return Err(no_room());
    }
    limits.memory -= tables;
    limits.timeout = trial.timeout.unwrap_or(limits.timeout).min(limits.timeout);
    limits.deadline = trial.deadline.or(limits.deadline);
    let ignored = subject.ignored;
    let outcome = subject.run(tape, &Trial { ignored, ..trial }, limits)?;
    let is_for_want_of_memory = match fault(&outcome) {
        Some(Fault::MemoryBudget) => true,
        Some(Fault::FailedCall) => machine::has_address_space_limit(),
        _ => false,
    };
    if tables > 0 && is_for_want_of_memory {
        return Err(no_room());
    }
    Ok(outcome)
}

/// A verified replay, repeated as needed to blame the very call that did any damage. Only on one
/// thread are its figures the same whatever the number of processors.
pub(crate) fn verify(
    subject: &Subject<'_>,
    tape: &Tape,
    trial: Trial,
) -> Result<Outcome<Checks>, Error> {
    let _phase = tracing::info_span!("verifying").entered();
    let trial = |watching| once(subject, tape, Trial { watching, ..trial });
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

/// Verifies a trace and, if it passes, races its threads.
pub(crate) fn verify_and_race(
    subject: &Subject<'_>,
    tape: &Tape,
    racing: Racing,
) -> Result<Outcome<Checks>, Error> {
    let mut outcome = verify(subject, tape, Trial::in_turn())?;
    if outcome.finding.is_none() {
        outcome.finding = racing.run(subject, tape)?;
    }
    Ok(outcome)
}

/// Becomes a process that verifies with no supervisor, and aborts at a finding. A supervised replay
/// comes first, to learn which call to stop at. It returns only if that cannot be done.
#[cfg(feature = "cli")]
pub(crate) fn become_trial(subject: Subject<'_>, tape: &Tape, trial: Trial) -> Result<(), Error> {
    let worker = subject.worker().cloned();
    let trial = Trial {
        watching: verify(&subject.quiet(), tape, trial)?.seen.watched,
        ..trial
    };
    worker.map_or(Ok(()), |worker| worker.replace_this_process(tape, &trial))
}

fn fault<Seen>(outcome: &Outcome<Seen>) -> Option<Fault> {
    outcome.finding.as_ref().map(|finding| finding.fault)
}
