//! One verified replay, as it happens inside a supervised process.

use std::time::{Duration, Instant};

use serde::{Deserialize, Serialize};

use super::Ignored;
use super::cycles::Cycles;
use super::verifier::{Occupancy, Suspect, Verifier};
use crate::Error;
use crate::engine::{Finding, Outcome, Threads};
use crate::steps::{Batches, Directive, Op, Shape, Tape};
use crate::worker::{Job, Task};

/// Threads wait for each other more often the smaller the heap is. In a race they run as if it were
/// this large.
const LEAST_RACING_BYTES: u64 = 1 << 30;
/// The same for a trace that was made as a race. Its large blocks are hardly touched.
const MADE_RACE_BYTES: u64 = 64 << 30;

/// How to replay.
#[derive(Clone, Copy, Debug, Default, Serialize, Deserialize)]
pub(crate) struct Trial {
    pub(crate) threads: Threads,
    /// Whether the calls are dealt out to other threads than made them.
    pub(crate) is_dealt: bool,
    /// Whether less growth is enough to call a leak, as when one is known to be there.
    pub(crate) is_quick: bool,
    /// How long a `repeat` may go on.
    pub(crate) time: Option<Duration>,
    pub(crate) ignored: Ignored,
    /// When the supervisor stops it, unless a signal comes first.
    #[serde(skip)]
    pub(crate) deadline: Option<Instant>,
    /// A shorter wait for a hang than the subject's.
    pub(crate) timeout: Option<Duration>,
    pub(crate) watching: Option<Suspect>,
}

impl Trial {
    /// The trace's threads take turns, unless it asks for a race.
    pub(crate) fn in_turn() -> Trial {
        Trial::on(Threads::InTurn)
    }

    pub(crate) fn on(threads: Threads) -> Trial {
        Trial {
            threads,
            ..Trial::default()
        }
    }
}

/// What a trial saw.
#[derive(Debug, Default, Serialize, Deserialize)]
pub(crate) struct Checks {
    /// Present if the finding may be later than its cause.
    pub(super) suspect: Option<Suspect>,
    /// What the trial was watching.
    pub(super) watched: Option<Suspect>,
    pub(crate) usage: Occupancy,
    /// How many steps were played, with all repeats.
    pub(crate) steps: u64,
}

/// Whether a directive that `is_wanted` comes before the tape's first block.
pub(crate) fn opens_with(tape: &Tape, is_wanted: fn(&Directive) -> bool) -> Result<bool, Error> {
    let mut player = tape.play();
    let steps = player.next_batch()?.iter().map(|step| &step.op);
    let mut opening = steps.take_while(|op| op.born().is_none());
    Ok(opening.any(|op| matches!(op, Op::Directive(directive) if is_wanted(directive))))
}

impl Job for Trial {
    const NAME: &str = "verify";
    type Seen = Checks;

    fn inherits(&self) -> bool {
        !self.is_dealt
    }

    fn run(self, task: &Task<'_, '_>) -> Result<Outcome<Checks>, Error> {
        self.ignored.apply_to_this_trial();
        // One painted byte would make a whole huge page resident. It fails only where there are none.
        let _ = rustix::thread::disable_transparent_huge_pages(true);
        let tape = task.tape;
        let is_made_race = opens_with(tape, |it| *it == Directive::Race)?;
        let threads = match self.threads {
            Threads::InTurn if is_made_race => Threads::Together,
            threads => threads,
        };
        let least_bytes = match is_made_race {
            true => MADE_RACE_BYTES,
            false => LEAST_RACING_BYTES,
        };
        let shape = Shape {
            peak_used_bytes: tape.shape.peak_used_bytes.max(least_bytes),
            ..tape.shape
        };
        if self.is_dealt {
            return Ok(super::racer::race_dealt(task, shape)?.with(Checks::default()));
        }
        task.trace_crashes();
        let mut verifier = Verifier::new(task, self.watching);
        // The blocks of carved pools are more work to verify, where there is room for them.
        let mut player = tape.play();
        player.skips_carved = shape.has_carved_pools && task.backend.has_sized_buffer();
        let mut steps = Cycles::new(player, self.is_quick, self.time);
        let mut outcome =
            task.replay_steps(&shape, &mut steps, threads, task.clock, &mut verifier)?;
        let played = steps.played;
        outcome.finding = steps.conclude(outcome.finding);
        if !task.is_supervised() {
            conclude_alone(outcome.finding.as_deref());
        }
        let Verifier {
            suspect, mut usage, ..
        } = verifier;
        // Our pools' peak may fall within a call, where no watcher sees it.
        usage.peak_footprint = outcome.peak_footprint.or(usage.peak_footprint);
        Ok(outcome.with(Checks {
            suspect,
            watched: self.watching,
            usage,
            steps: played,
        }))
    }
}

/// Aborts at a finding, for a debugger to see. No call has been made since, so the heap is as it was.
fn conclude_alone(finding: Option<&Finding>) {
    let Some(finding) = finding else {
        return println!("Verified: no faults.");
    };
    eprintln!("FAILED: {finding}");
    for (logged, pointer) in finding
        .blocks
        .iter()
        .zip(&finding.pointers)
        .filter(|(_, at)| **at != 0)
    {
        eprintln!("The block {logged} of the trace is at {pointer:#x} in this process.");
    }
    std::process::abort();
}
