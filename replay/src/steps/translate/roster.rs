//! The first pass over a trace, which lists its processes.

use hashbrown::HashMap;
use heapreplay_format::{Event, Record, Trace};

use super::process::ProcessEnd;
use super::shares::Shares;
use super::{Process, is_counted};
use crate::Error;
use crate::system::timeline::Timeline;

/// The most process images that a trace may have.
const MAX_PROCESSES: usize = 1 << 22;

/// All the anonymous memory of some processes, with the first and last times of their records.
pub(crate) type ServiceMemory = (Timeline, [u64; 2]);

/// Lists the processes whose records it is shown.
#[derive(Default)]
pub(super) struct Roster {
    pub(super) processes: Vec<Process>,
    indexes: HashMap<u32, usize>,
    images: HashMap<u64, u32>,
    latest: usize,
    events: u64,
    shares: Shares,
    /// As `shares`, with the memory outside the heaps too, and the first and last times.
    held: Shares,
    span: Option<[u64; 2]>,
}

impl Roster {
    /// The processes of a trace, their heaps' resident memory together, and all that they held.
    pub(super) fn take(
        trace: &Trace,
    ) -> Result<(Vec<Process>, Timeline, Option<ServiceMemory>), Error> {
        let mut roster = Roster::default();
        let mut reader = trace.reader()?;
        while let records @ [_, ..] = reader.next_batch()? {
            records.iter().for_each(|record| roster.count(record));
            if roster.processes.len() > MAX_PROCESSES {
                let cause = format!("more than {MAX_PROCESSES} processes, which is the limit");
                return Err(Error::new(format!("{}: {cause}", trace.name())));
            }
        }
        let mut resident = roster.shares.finish();
        // The samples may miss a peak, but the tree had at least what any one process had.
        let peaks = roster.processes.iter().filter_map(|it| it.peak_bytes);
        peaks.for_each(|bytes| resident.reach(bytes));
        let mut held = roster.held.finish();
        held.reach(resident.peak());
        Ok((
            roster.processes,
            resident,
            roster.span.map(|span| (held, span)),
        ))
    }

    pub(super) fn count(&mut self, record: &Record) {
        if !is_counted(&record.event) {
            return;
        }
        self.events += 1;
        let span = self.span.get_or_insert([record.micros; 2]);
        span[1] = span[1].max(record.micros);
        let index = self.index_of(record.process);
        self.processes[index].events[1] = self.events;
        let end = &mut self.processes[index].end_micros;
        *end = record.micros.max(*end);
        match &record.event {
            Event::Alloc { address, .. } | Event::Reserve { address, .. } => {
                self.processes[index].allocs += u64::from(!address.is_null());
            }
            Event::Realloc { old, address, .. } => {
                self.processes[index].allocs += u64::from(old.is_null() && !address.is_null());
            }
            Event::ProcessStart {
                pid,
                parent,
                forked,
                command,
            } => {
                // A parent that is listed earlier keeps the family free of cycles.
                let parent = parent.and_then(|number| self.indexes.get(&number).copied());
                let process = &mut self.processes[index];
                if process.pid.is_none() {
                    let image = self.images.entry(*pid).or_default();
                    *image += 1;
                    (process.pid, process.image) = ((*pid != 0).then_some(*pid), *image);
                    process.parent = parent.filter(|&parent| parent < index);
                    process.forked = *forked && process.parent.is_some();
                    process.command = command.clone();
                    self.shares.start(index, record.micros);
                    self.held.start(index, record.micros);
                    if let Some(parent) = process.parent.filter(|_| process.forked) {
                        let parent = &mut self.processes[parent];
                        (parent.events[1], parent.has_forked) = (self.events, true);
                    }
                }
            }
            Event::ProcessEnd {
                status,
                signal,
                exec,
            } => {
                let ending = signal
                    .map(ProcessEnd::Signal)
                    .or(status.map(ProcessEnd::Exit));
                self.processes[index].ending = ending.or(exec.then_some(ProcessEnd::Exec));
                self.processes[index].has_ended = true;
                self.shares.set(index, record.micros, 0);
                self.held.set(index, record.micros, 0);
            }
            Event::Resident {
                heap,
                heap_share,
                other_share,
                ..
            } => {
                self.reach(index, *heap);
                self.shares.set(index, record.micros, *heap_share);
                self.held.set(
                    index,
                    record.micros,
                    heap_share.saturating_add(*other_share),
                );
            }
            Event::Allocator { name, .. } => self.processes[index].heap.allocator = name.clone(),
            Event::LinkedIn { variable, further } => {
                self.processes[index].is_further_heap = *further;
                self.processes[index].heap.linked = Some(variable.clone())
            }
            Event::Usage { peak_heap, .. } => self.reach(index, *peak_heap),
            _ => {}
        }
    }

    fn reach(&mut self, index: usize, bytes: u64) {
        let peak = &mut self.processes[index].peak_bytes;
        *peak = Some(bytes).filter(|&bytes| bytes > 0).max(*peak);
    }

    fn index_of(&mut self, number: u32) -> usize {
        if self
            .processes
            .get(self.latest)
            .is_none_or(|process| process.number != number)
        {
            self.latest = *self.indexes.entry(number).or_insert_with(|| {
                self.processes.push(Process {
                    number,
                    image: 1,
                    events: [self.events; 2],
                    ..Process::default()
                });
                self.processes.len() - 1
            });
        }
        self.latest
    }
}
