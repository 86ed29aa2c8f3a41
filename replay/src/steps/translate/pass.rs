//! One pass over a trace, which gives each record to the translator of its process.
//!
//! A forked child starts with a copy of its parent's translator, so its steps use the slots of the
//! blocks that it inherited. If the parent is not replayed, the child's first steps make those blocks.

use hashbrown::HashMap;
use heapreplay_format::{Event, LiveState, Record};

use super::roster::Roster;
use super::summary::Discard;
use super::totals::TreeTotals;
use super::translator::{Translator, is_boundary};
use super::{Moment, Op, Process, Sink, Source, Step, Summary, is_counted};
use crate::Error;
use crate::steps::tree::Milestone;

pub(super) struct Pass {
    source: Source,
    /// From the numbers that the replayed processes have in the records to their indexes.
    indexes: HashMap<u32, usize>,
    running: HashMap<usize, Box<Translator>>,
    /// Until a process whose parent is not replayed is forked: its ancestors that are still to come,
    /// eldest last, and the heap that it will inherit.
    inheritance: Option<(Vec<u32>, LiveState)>,
    /// One process shares nothing, so it goes without this and the time that it takes.
    totals: Option<TreeTotals>,
    /// Describes the process of a trace that had no first pass.
    roster: Roster,
    /// The latest event. Its time never goes back.
    at: Moment,
    /// If not, that saves the making of steps until the trace's next module, frame or stack.
    pub(super) keeps_steps: bool,
    pub(super) takes_shortcuts: bool,
    /// The latest that were made.
    pub(super) steps: Vec<Step>,
    /// Of the processes that have ended, and of the records that belong to none.
    summary: Summary,
}

impl Pass {
    pub(super) fn new(source: &Source) -> Pass {
        let (replayed, lineage) = (source.replayed.clone(), source.lineage());
        Pass {
            indexes: replayed
                .map(|it| (source.processes[it].number, it))
                .collect(),
            running: HashMap::new(),
            inheritance: (lineage.len() > 1).then(|| (lineage, LiveState::new())),
            totals: (source.replayed.len() > 1).then(|| TreeTotals::new(source)),
            roster: Roster::default(),
            at: Moment::default(),
            keeps_steps: true,
            takes_shortcuts: true,
            steps: Vec::new(),
            summary: Summary::default(),
            source: source.clone(),
        }
    }

    pub(super) fn take_all(
        &mut self,
        mut records: &[Record],
        sink: &mut impl Sink,
    ) -> Result<(), Error> {
        if let Some(busiest) = self.running.get(&self.source.chosen) {
            busiest.prefetch(records);
        }
        while !records.is_empty() {
            records = &records[self.take(records, sink)?..];
        }
        Ok(())
    }

    /// Takes the first record, with any that follow it in its process. Returns how many.
    fn take(&mut self, records: &[Record], sink: &mut impl Sink) -> Result<usize, Error> {
        let record = &records[0];
        let index = self.indexes.get(&record.process).copied();
        if !is_counted(&record.event) {
            self.summary.remark(&record.event);
            if let Some(translator) = index.and_then(|it| self.running.get_mut(&it)) {
                translator.remark_on_placement(&record.event);
            }
            return Ok(1);
        }
        if is_boundary(&record.event) && !self.source.has_roster {
            self.roster.count(record);
        }
        self.at.event += 1;
        // A line of the text form that gives no time has time 0, so the last may not be the latest.
        self.at.micros = self.at.micros.max(record.micros);
        let Some(reached @ 1..) = self.source.stop_at.checked_sub(self.at.event) else {
            self.summary.discard(Discard::NotReached);
            return Ok(1);
        };
        let Some(index) = index else {
            self.follow_lineage(record);
            self.summary.discard(Discard::OtherProcess);
            return Ok(1);
        };
        if self.at.event == self.source.processes[index].events[0] {
            self.start(index, sink)?;
        }
        let taken = self.advance(index, &records[..records.len().min(reached as usize)], sink)?;
        // A parent that ended before its child's start was logged is kept until then.
        for index in self.source.processes[index]
            .parent
            .into_iter()
            .chain([index])
        {
            let process = &self.source.processes[index];
            if process.has_ended && process.events[1] <= self.at.event {
                self.end(index, sink)?;
            }
        }
        Ok(taken)
    }

    fn advance(
        &mut self,
        index: usize,
        records: &[Record],
        sink: &mut impl Sink,
    ) -> Result<usize, Error> {
        let Some(translator) = self.running.get_mut(&index) else {
            return Ok(1);
        };
        let (steps, start) = (&mut self.steps, self.at);
        let (first, process) = (steps.len(), &self.source.processes[index]);
        let takes_shortcuts =
            self.takes_shortcuts && (self.totals.is_none() || process.is_large_leaf());
        (translator.at.event, translator.at.micros) = (start.event, records[0].micros);
        translator.keeps_steps = self.keeps_steps || self.totals.is_some();
        std::mem::swap(steps, &mut translator.steps);
        let inherited = (self.inheritance.take()).map_or(Ok(()), |it| translator.inherit(&it.1));
        let taken = inherited.and_then(|()| translator.translate_run(records, takes_shortcuts));
        std::mem::swap(steps, &mut translator.steps);
        self.keeps_steps = translator.keeps_steps;
        // All notes are kept in one list, in the order in which they came.
        for note in translator.summary.notes.drain(..) {
            self.summary.note(translator.summary.approximate, note);
        }
        self.at.event = translator.at.event;
        self.at.micros = start.micros.max(translator.summary.lifetime[1]);
        let (peak_event, at) = (translator.summary.peak_event, translator.at);
        if let Event::Rewrite { .. } = records[0].event {
            // A page also seems to be copied when the parent has let go of it.
            let parent = process.parent.and_then(|it| self.running.get(&it));
            let is_void = |step: &mut Step| match &step.op {
                Op::Rewrite { block, .. } => parent.is_none_or(|it| !it.has_block(block)),
                _ => false,
            };
            steps.extract_if(first.., is_void).for_each(drop);
        }
        sink.write(index - self.source.replayed.start, &steps[first..])?;
        if let Some(totals) = &mut self.totals {
            let followed = totals.follow(index, &steps[first..], peak_event, start.micros);
            followed.map_err(|(at, refusal)| refusal.at(at, &self.source))?;
        }
        taken.map_err(|refusal| refusal.at(at, &self.source))
    }

    fn follow_lineage(&mut self, record: &Record) {
        if let Some((lineage, state)) = &mut self.inheritance {
            match lineage[..] {
                [.., parent] if parent == record.process => state.apply(record),
                [.., child, _] if child == record.process => drop(lineage.pop()),
                _ => {}
            }
        }
    }

    fn start(&mut self, index: usize, sink: &mut impl Sink) -> Result<(), Error> {
        let process = &self.source.processes[index];
        let parent = (process.parent).filter(|it| process.forked && self.running.contains_key(it));
        let translator = match parent {
            Some(parent) => self.running[&parent].fork(),
            None => Translator::new(self.source.memory_budget),
        };
        let slots = match &mut self.totals {
            Some(totals) => totals.start(index, parent, self.at, translator.max_blocks),
            None => Ok(0),
        };
        let slots = slots.map_err(|refusal| refusal.at(self.at, &self.source))?;
        sink.start(index - self.source.replayed.start, parent, slots);
        self.running.insert(index, Box::new(translator));
        Ok(())
    }

    fn end(&mut self, index: usize, sink: &mut impl Sink) -> Result<(), Error> {
        let Some(mut own) = self.running.remove(&index).map(|it| it.finish()) else {
            return Ok(());
        };
        let process = &mut self.source.processes[index];
        if !self.source.has_roster {
            *process = Process {
                allocs: own.calls.allocs,
                image: 1,
                end_micros: self.at.micros,
                peak_bytes: (own.recording.peak_bytes()).or(Some(own.calls.peak_live_bytes)),
                ..self.roster.processes.pop().unwrap_or_default()
            };
        }
        process.has_own_pools = (own.pools.iter()).any(|it| !it.address.is_null() && !it.has_class);
        own.lifetime[1] = process.end_micros.max(own.lifetime[0]);
        sink.end(index - self.source.replayed.start, &own)?;
        if let Some(totals) = &mut self.totals {
            totals.end(index, &mut own, &mut self.source, self.at);
        }
        // What cannot be added up, such as the circumstances, is that of the busiest process.
        if index == self.source.chosen {
            std::mem::swap(&mut self.summary, &mut own);
        }
        self.summary.add(own);
        Ok(())
    }

    pub(super) fn end_all(&mut self, sink: &mut impl Sink) -> Result<(), Error> {
        let mut remaining = Vec::from_iter(self.running.keys().copied());
        remaining.sort_unstable();
        if let Some(totals) = &mut self.totals {
            totals.finish(self.at);
        }
        remaining.into_iter().try_for_each(|it| self.end(it, sink))
    }

    /// The counts for the whole trace, and the milestones of several processes.
    pub(super) fn close(self) -> (Summary, Vec<Milestone>) {
        let (source, mut summary) = (self.source, self.summary);
        summary.close(self.at);
        summary.tree_peak = source.tree_peak;
        let milestones = self.totals.map(|it| it.close(&mut summary, &source));
        (summary.processes, summary.replayed) = (source.processes, source.replayed);
        summary.chosen = source.chosen;
        (summary, milestones.unwrap_or_default())
    }
}
