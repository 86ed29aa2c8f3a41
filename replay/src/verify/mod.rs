//! Verification: a replay that checks every block, in a process of its own.
//!
//! Each block is checked for alignment and overlap as it is returned, filled with a pattern, and
//! inspected before it is given back.

mod forked;
pub(crate) mod history;
mod paint;
mod ranges;
mod relay;
mod trial;
mod verifier;
#[cfg(feature = "cli")]
mod worker;

use std::time::Duration;

pub(crate) use self::forked::Forked;
pub(crate) use self::ranges::PAGE;
pub(crate) use self::trial::{Trial, Verdict};
#[cfg(feature = "cli")]
pub(crate) use self::worker::InWorker;
use crate::Error;
use crate::steps::Source;

/// An allocator under test, of which every trial gets a fresh copy.
pub(crate) trait Subject: Sync {
    fn name(&self) -> &str;

    /// Whether it may be called from any thread.
    fn is_thread_safe(&self) -> bool;

    /// Whether it is our pools, which need no frees before they are destroyed.
    fn is_pools(&self) -> bool {
        false
    }

    /// How long one call may take.
    fn timeout(&self) -> Duration;

    fn try_out(&self, source: &Source, trial: Trial, timeout: Duration) -> Result<Verdict, Error>;
}

/// One verified replay. Damage is reported where it was noticed.
pub(crate) fn once(
    subject: &dyn Subject,
    source: &Source,
    timeout: Duration,
) -> Result<Verdict, Error> {
    subject.try_out(
        source,
        Trial {
            threads: subject.is_thread_safe(),
            watching: None,
        },
        timeout,
    )
}

/// A verified replay on one thread, whose figures do not depend on the number of processors.
pub(crate) fn serially(subject: &dyn Subject, source: &Source) -> Result<Verdict, Error> {
    pinpoint(subject, source, false)
}

/// A verified replay, repeated as needed to blame the very call that did any damage.
pub(crate) fn verify(subject: &dyn Subject, source: &Source) -> Result<Verdict, Error> {
    pinpoint(subject, source, subject.is_thread_safe())
}

fn pinpoint(subject: &dyn Subject, source: &Source, threads: bool) -> Result<Verdict, Error> {
    /// Each narrows a window 64 times, so this many are enough for any trace.
    const MAX_REPEATS: usize = 8;
    let trial = |watching| subject.try_out(source, Trial { threads, watching }, subject.timeout());
    let fault = |verdict: &Verdict| verdict.finding.as_ref().map(|finding| finding.fault);
    let mut verdict = trial(None)?;
    for _ in 0..MAX_REPEATS {
        let Some(suspect) = verdict.suspect else {
            break;
        };
        let closer = trial(Some(suspect))?;
        if fault(&closer) != fault(&verdict) {
            break;
        }
        verdict = closer;
    }
    Ok(verdict)
}
