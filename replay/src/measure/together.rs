//! Memory while several processes are running, which the supervisor reads between their turns. A
//! page that forks share counts once.
//!
//! Linux tells a process's share only by walking its page tables, which is slow. So a family, which
//! is a worker and all that are forked from it, is read again only once it may have changed enough.

use std::collections::BTreeMap;
use std::time::Duration;

use super::Measurement;
use crate::Error;
use crate::engine::{Fault, Finding, Stop};
use crate::steps::Moment;
use crate::steps::tree::{Milestone, MilestoneKind, TurnEnd};
use crate::system::clock;
use crate::system::resident::Resident;
use crate::system::timeline::{Axis, COLUMNS, Timeline};
use crate::worker::{Conductor, Worker, over_budget};

/// The run is cut into so many equal parts, and memory is read at the end of each.
const PARTS: usize = 2 * COLUMNS;
/// At the logged pace, a part lasts at most this long.
const PACED_PART_MICROS: u64 = 20_000;
/// A family is read again once its memory may have changed by its last reading divided by this...
const PRECISION: u64 = 256;
/// ...or by this, at a start or an end where memory cannot be at its peak.
const ROUGH_PRECISION: u64 = 8;
/// A family that keeps changing has this many members read for each change. So however large it
/// is, the readings take a fixed share of the time.
const READINGS_PER_CHANGE: usize = 4;

#[derive(Default)]
struct ForkFamily {
    members: Vec<usize>,
    /// What its first worker had that is not the allocator's. All its members share that.
    harness_bytes: u64,
    /// The last reading, and about the most by which it may have grown since.
    bytes: u64,
    changed_bytes: u64,
    /// Since then: how many turns, starts and ends have changed it, and whether any was an end.
    changes: usize,
    has_lost_member: bool,
    /// Whether it has changed in this part of the run.
    is_busy: bool,
}

pub(super) struct JointMeter {
    /// Its columns are the parts of the run.
    parts: Axis,
    budget: u64,
    /// Whether the allocator keeps data in a worker's own heap, as our pools do.
    counts_own_heap: bool,
    /// By the index of the process that started each.
    families: BTreeMap<usize, ForkFamily>,
    /// The position up to which the run has been followed.
    reached: u64,
    /// With `--pace`: the real time at which the replay should have reached it.
    due: Option<Duration>,
    /// Anonymous memory. It has gaps where a lone process measured itself.
    pub(super) timeline: Timeline,
    /// The reading as the log ends, unless a lone process takes that.
    pub(super) last: Option<u64>,
}

type Processes<'a, 'b> = &'a mut Conductor<'b, Measurement>;

impl JointMeter {
    pub(super) fn new(worker: &Worker, axis: Axis, is_paced: bool) -> JointMeter {
        let is_paced = is_paced && axis.has_clock;
        let paced_parts = is_paced.then(|| (axis.length() / PACED_PART_MICROS) as usize);
        JointMeter {
            parts: Axis {
                columns: paced_parts.unwrap_or(0).max(PARTS),
                ..axis
            },
            budget: worker.limits.memory,
            counts_own_heap: !worker.allocator.needs_worker(),
            families: BTreeMap::new(),
            reached: axis.start,
            due: is_paced.then(clock::now),
            timeline: Timeline::over(axis),
            last: None,
        }
    }

    /// Follows the memory up to a milestone, and takes note of what that will change.
    pub(super) fn reach(&mut self, all: Processes<'_, '_>, next: Milestone) -> Result<(), Stop> {
        let (Milestone { at, kind }, position) = (next, next.at.on(self.parts).min(self.parts.end));
        if !all.has_lone_process() {
            self.read_up_to(all, next, position)?;
        } else if let MilestoneKind::Start(_) = kind {
            all.advance(TurnEnd::Before(at))?;
        }
        self.reached = self.reached.max(position);
        let (first, member) = match kind {
            MilestoneKind::Start(member) => (member, member),
            MilestoneKind::Fork { parent, child } => (all.running[&parent].family, child),
            MilestoneKind::End(member) => (all.running[&member].family, member),
            _ => return Ok(()),
        };
        let family = self.families.entry(first).or_default();
        (family.changes, family.is_busy) = (family.changes + 1, true);
        match family.members.binary_search(&member) {
            Err(place) => family.members.insert(place, member),
            Ok(_) if family.members.len() == 1 => drop(self.families.remove(&first)),
            Ok(place) => {
                family.members.remove(place);
                family.has_lost_member = true;
            }
        }
        Ok(())
    }

    fn read_up_to(
        &mut self,
        all: Processes<'_, '_>,
        next: Milestone,
        position: u64,
    ) -> Result<(), Stop> {
        while let end = self.parts.start_of(self.parts.column(self.reached) + 1)
            && (self.reached + 1..=position).contains(&end)
        {
            let turn_end = match self.parts.has_clock {
                true => TurnEnd::BeforeTime(Moment {
                    micros: end,
                    ..next.at
                }),
                false => TurnEnd::Before(Moment {
                    event: end,
                    ..next.at
                }),
            };
            self.advance(all, turn_end)?;
            self.read(all, turn_end, |it| {
                let is_stale = it.has_lost_member || it.is_off_by(PRECISION);
                let is_due = is_stale && (it.has_earned_a_reading() || !it.is_busy);
                it.is_busy = false;
                is_due
            })?;
        }
        let end = TurnEnd::Before(next.at);
        self.advance(all, end)?;
        let most: u64 = self
            .families
            .values()
            .map(|it| it.bytes + it.changed_bytes)
            .sum();
        let may_peak = most > self.timeline.peak() + self.timeline.peak() / PRECISION;
        let bytes = self.read(all, end, |it| match next.kind {
            MilestoneKind::TreePeak | MilestoneKind::Finish => it.changes > 0,
            MilestoneKind::End(_) | MilestoneKind::ProcessPeak if may_peak => {
                (it.has_lost_member || it.is_off_by(PRECISION)) && it.has_earned_a_reading()
            }
            _ => it.is_off_by(ROUGH_PRECISION) && it.has_earned_a_reading(),
        })?;
        if next.kind == MilestoneKind::Finish {
            self.last = Some(bytes);
        }
        Ok(())
    }

    fn advance(&mut self, all: Processes<'_, '_>, end: TurnEnd) -> Result<(), Stop> {
        if let Some(due) = &mut self.due {
            // A replay that has fallen behind does not catch up by cutting later pauses short.
            let pause = Duration::from_micros(end.moment().micros.saturating_sub(self.reached));
            *due = (*due + pause).max(clock::now());
            std::thread::sleep(due.saturating_sub(clock::now()));
        }
        all.advance(end)?;
        for (&member, process) in all.running.iter_mut().filter(|it| it.1.changed_bytes > 0) {
            let family = self.families.entry(process.family).or_default();
            family.changed_bytes += std::mem::take(&mut process.changed_bytes);
            (family.changes, family.is_busy) = (family.changes + 1, true);
            if process.family == member {
                family.harness_bytes = process.report.setup_bytes;
            }
        }
        Ok(())
    }

    /// Reads the families that are due, and counts the bytes of all up to the end of the turn.
    fn read(
        &mut self,
        all: Processes<'_, '_>,
        end: TurnEnd,
        mut is_due: impl FnMut(&mut ForkFamily) -> bool,
    ) -> Result<u64, Stop> {
        let mut bytes = 0;
        for (&first, family) in &mut self.families {
            if is_due(family) {
                family.read(all, first, self.counts_own_heap)?;
            }
            bytes += family.bytes;
        }
        let position = end.moment().on(self.parts);
        self.timeline.hold(self.reached..position, bytes);
        self.reached = self.reached.max(position);
        if bytes <= self.budget {
            return Ok(bytes);
        }
        let (event, cause) = (all.latest_event(), over_budget(bytes, self.budget));
        let message = format_args!("the allocator {cause} in all the processes");
        let at = Moment {
            event,
            ..end.moment()
        };
        Err(Finding::new(Fault::MemoryBudget, at, &[], message).into())
    }
}

impl ForkFamily {
    fn is_off_by(&self, precision: u64) -> bool {
        self.changed_bytes > self.bytes / precision
    }

    fn has_earned_a_reading(&self) -> bool {
        self.changes * READINGS_PER_CHANGE >= self.members.len()
    }

    fn read(
        &mut self,
        all: Processes<'_, '_>,
        first: usize,
        counts_own_heap: bool,
    ) -> Result<(), Error> {
        let members = self
            .members
            .iter()
            .map(|member| (*member, &all.running[member]));
        let mut bytes = Resident::of(members.clone().filter_map(|(_, it)| it.pid()))?.anonymous;
        let mut harness_bytes = self.harness_bytes;
        for (member, process) in members {
            bytes += u64::from(counts_own_heap) * process.report.own_heap_growth;
            harness_bytes += u64::from(member != first) * process.report.setup_bytes;
        }
        self.bytes = bytes.saturating_sub(harness_bytes);
        (self.changed_bytes, self.changes, self.has_lost_member) = (0, 0, false);
        Ok(())
    }
}
