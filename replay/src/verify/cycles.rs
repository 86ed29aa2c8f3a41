//! Plays the calls after a `repeat` again and again, and reads the memory for a [`Trend`] to judge.

use std::collections::BTreeMap;
use std::time::Duration;

use super::trend::{Outlook, Trend};
use crate::Error;
use crate::engine::{Fault, Finding};
use crate::steps::{Batches, Block, Directive, Lives, Op, Player, Slot, Step, TapeSteps};
use crate::system::clock;
use crate::system::resident::Resident;
use crate::units::{Bytes, Count};

const MOST_STEPS: usize = 1 << 20;
/// Work is counted in calls. Painting this many bytes counts as one call.
const BYTES_PER_CALL: u64 = 1024;
const CALLS_PER_TURN: u64 = 30;
const CALLS_PER_THREAD: u64 = 200;
const CALLS_PER_FORK: u64 = 2000;
/// The memory is first read after this much work, and this many cycles.
const WARM_UP_WORK: u64 = 1 << 15;
const WARM_UP_CYCLES: u64 = 4;

/// The steps after a `repeat`.
#[derive(Default)]
struct Cycle {
    steps: Vec<Step>,
    /// Its blocks that it has not freed.
    live: BTreeMap<Slot, Block>,
    work: u64,
    lives: Lives<()>,
    peak_bytes: u64,
}

impl Cycle {
    fn add(&mut self, step: &Step) -> Result<(), Error> {
        let is_valid = match &step.op {
            Op::Alloc { block, .. } => self.live.insert(block.slot, *block).is_none(),
            Op::Realloc { block, .. } => self.live.insert(block.slot, *block).is_some(),
            Op::Free(block) => self.live.remove(&block.slot).is_some(),
            // The malloc heap is made for its first call, and stays.
            Op::PoolCreate { .. } | Op::Touch { .. } => return Ok(()),
            Op::ThreadStart | Op::ThreadEnd | Op::Control(_) | Op::Directive(_) => true,
            _ => false,
        };
        if !is_valid || self.steps.len() >= MOST_STEPS {
            let (at, most) = (step.at, Count(MOST_STEPS as u64));
            return Err(Error::new(format!(
                "{at}: `repeat` can be followed only by calls on the malloc heap, on blocks made after \
                 it, and by at most {most} of them"
            )));
        }
        let is_new_turn = (self.steps.last()).is_some_and(|it| it.at.thread != step.at.thread);
        self.work += u64::from(is_new_turn) * CALLS_PER_TURN;
        self.work += match &step.op {
            Op::Alloc { block, .. } | Op::Realloc { block, .. } => 1 + block.size / BYTES_PER_CALL,
            Op::ThreadEnd => CALLS_PER_THREAD,
            Op::Directive(Directive::Fork) => CALLS_PER_FORK,
            _ => 1,
        };
        self.lives.apply(&step.op, |_| ());
        self.peak_bytes = self.peak_bytes.max(self.lives.bytes);
        self.steps.push(step.clone());
        Ok(())
    }

    /// Adds the frees that it lacks, and returns where they start.
    fn close(&mut self) -> usize {
        let (end, last) = (self.steps.len(), self.steps.last().map(|step| step.at));
        let frees = std::mem::take(&mut self.live).into_values().map(Op::Free);
        (self.steps).extend(frees.filter_map(|op| Some(Step { at: last?, op })));
        end
    }
}

/// A pass over some steps, with the repeats that they ask for.
pub(super) struct Cycles<'tape> {
    first_pass: Player<'tape>,
    is_first_pass_over: bool,
    /// With the `times` of the `repeat`, once that has come.
    cycle: Option<(Cycle, u64)>,
    trend: Trend,
    /// When to stop, without a verdict.
    deadline: Option<Duration>,
    done: u64,
    pub(super) played: u64,
    /// The cycles that were done at the latest reading, and the bytes.
    reading: Option<(u64, u64)>,
    leak: Option<Box<Finding>>,
    /// The batch of the first pass that is being played.
    batch: Vec<Step>,
}

impl<'tape> Cycles<'tape> {
    pub(super) fn new(first_pass: Player<'tape>, is_quick: bool, time: Option<Duration>) -> Self {
        Cycles {
            first_pass,
            is_first_pass_over: false,
            cycle: None,
            trend: Trend::new(is_quick),
            deadline: time.map(|time| clock::now().saturating_add(time)),
            done: 0,
            played: 0,
            reading: None,
            leak: None,
            batch: Vec::new(),
        }
    }

    /// The finding of the whole replay, given the one that stopped it.
    pub(super) fn conclude(self, finding: Option<Box<Finding>>) -> Option<Box<Finding>> {
        let Some(mut finding) = finding else {
            return self.leak;
        };
        let seeks_leak = matches!(self.cycle, Some((_, 0)));
        if finding.fault == Fault::FailedCall && seeks_leak && self.done > WARM_UP_CYCLES {
            let cycle = Count(self.done);
            finding.fault = Fault::Leak;
            finding.message = format!(
                "the heap ran out in cycle {cycle}, though each cycle frees all its blocks"
            );
        }
        Some(finding)
    }

    /// Reads the next batch of the first pass. Returns false at its end.
    fn read(&mut self) -> Result<bool, Error> {
        self.batch.clear();
        self.batch.extend_from_slice(self.first_pass.next_batch()?);
        for step in &self.batch {
            match (&mut self.cycle, &step.op) {
                (Some((cycle, _)), _) => cycle.add(step)?,
                (None, &Op::Directive(Directive::Repeat { times })) => {
                    self.cycle = Some((Cycle::default(), times));
                }
                (None, _) => {}
            }
        }
        if self.first_pass.upcoming()?.is_some() {
            // The batch is empty if only the turn is over.
            return Ok(true);
        }
        if let (Some((cycle, _)), []) = (&mut self.cycle, &self.batch[..]) {
            let end = cycle.close();
            self.batch.extend_from_slice(&cycle.steps[end..]);
            self.is_first_pass_over = true;
        }
        Ok(!self.batch.is_empty())
    }

    /// Whether to play the cycle once more, now that `done` are over.
    fn goes_on(&mut self) -> Result<bool, Error> {
        let Some((cycle, times)) = &self.cycle else {
            return Ok(false);
        };
        let is_late = self.deadline.is_some_and(|end| clock::now() > end);
        let Some(last) = cycle.steps.last().filter(|_| !is_late) else {
            return Ok(false);
        };
        if *times > 0 {
            return Ok(self.done < *times);
        }
        let (cycles, work) = (self.done, self.done.saturating_mul(cycle.work));
        let is_due = match self.reading {
            None => work >= WARM_UP_WORK && cycles >= WARM_UP_CYCLES,
            Some((earlier, _)) => cycles >= 2 * earlier,
        };
        if !is_due {
            return Ok(true);
        }
        let bytes = Resident::exact()?.anonymous;
        let Some((earlier, bytes_then)) = self.reading.replace((cycles, bytes)) else {
            return Ok(true);
        };
        let growth = bytes.saturating_sub(bytes_then);
        match self.trend.judge(growth, work, cycle.peak_bytes) {
            Outlook::Level => return Ok(false),
            Outlook::Undecided => return Ok(true),
            Outlook::Leak => {}
        }
        let (growth, from, to) = (Bytes(growth), Count(earlier), Count(cycles));
        let message = format_args!(
            "the memory does not level off: it grew by {growth} from cycle {from} to cycle {to}, \
             though each cycle frees all its blocks"
        );
        self.leak = Some(Finding::new(Fault::Leak, last.at, &[], message));
        Ok(false)
    }
}

impl<'tape> TapeSteps<'tape> for Cycles<'tape> {
    fn player(&mut self) -> &mut Player<'tape> {
        &mut self.first_pass
    }
}

// SAFETY: a cycle uses only blocks that it has made, in a pool that stays, and frees them all. So
// it is as consistent each time as the first.
unsafe impl Batches for Cycles<'_> {
    fn next_batch(&mut self) -> Result<&[Step], Error> {
        let steps = if !self.is_first_pass_over && self.read()? {
            &self.batch[..]
        } else {
            self.done += 1;
            match (self.goes_on()?, &self.cycle) {
                (true, Some((cycle, _))) => &cycle.steps[..],
                _ => &[],
            }
        };
        self.played += steps.len() as u64;
        Ok(steps)
    }
}
