//! The processes of a trace, and the choice of the one to replay.

use std::fmt;
use std::str::FromStr;

use hashbrown::HashMap;
use heapreplay_format::{Event, Record, Text, Trace};

use super::{Steps, Summary, TraceError, is_counted};
use crate::Error;

/// The most process images that a trace may have.
const MAX_PROCESSES: usize = 1 << 22;

/// One process image.
#[derive(Clone, Debug, Default)]
pub(crate) struct Process {
    /// Its number in the records.
    pub(crate) number: u32,
    pub(crate) pid: Option<u64>,
    /// Counts, from 1, the images that have had this pid.
    pub(crate) image: u32,
    /// The index of its parent in the list.
    pub(crate) parent: Option<usize>,
    pub(crate) forked: bool,
    pub(crate) command: Text,
    pub(crate) allocs: u64,
    pub(crate) ending: Option<Ending>,
    /// The time of its last record.
    pub(crate) end_micros: u64,
}

#[derive(Clone, Copy, Debug)]
pub(crate) enum Ending {
    Exit(u32),
    Signal(u32),
    Exec,
}

impl fmt::Display for Ending {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Ending::Exit(status) => write!(f, "exit {status}"),
            Ending::Signal(signal) => write!(f, "signal {signal}"),
            Ending::Exec => write!(f, "exec"),
        }
    }
}

impl Process {
    /// What to give `--process` to get this image. One without a pid goes by its number.
    pub(crate) fn choice(&self) -> ProcessChoice {
        ProcessChoice {
            pid: self.pid.unwrap_or(self.number.into()),
            image: Some(self.image),
        }
    }
}

/// A pid, and which of its images if it had several: `4100` or `4100:2`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct ProcessChoice {
    pub(crate) pid: u64,
    pub(crate) image: Option<u32>,
}

impl ProcessChoice {
    fn matches(self, process: &Process) -> bool {
        process.choice().pid == self.pid && self.image.is_none_or(|image| image == process.image)
    }
}

impl FromStr for ProcessChoice {
    type Err = String;

    fn from_str(text: &str) -> Result<ProcessChoice, String> {
        let parsed = match text.trim().split_once(':') {
            Some((pid, image)) => pid.parse().ok().zip(image.parse().ok().map(Some)),
            None => text.trim().parse().ok().zip(Some(None)),
        };
        let (pid, image) = parsed.ok_or("give a pid, or PID:N for its Nth image")?;
        Ok(ProcessChoice { pid, image })
    }
}

impl fmt::Display for ProcessChoice {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.image {
            Some(image) => write!(f, "{}:{image}", self.pid),
            None => write!(f, "{}", self.pid),
        }
    }
}

/// Lists the processes whose records it is shown.
#[derive(Default)]
pub(super) struct Census {
    pub(super) processes: Vec<Process>,
    indexes: HashMap<u32, usize>,
    images: HashMap<u64, u32>,
    latest: usize,
}

impl Census {
    pub(super) fn count(&mut self, record: &Record) {
        if !is_counted(&record.event) {
            return;
        }
        let index = self.index_of(record.process);
        self.processes[index].end_micros = record.micros;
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
                }
            }
            Event::ProcessEnd {
                status,
                signal,
                exec,
            } => {
                let ending = signal.map(Ending::Signal).or(status.map(Ending::Exit));
                self.processes[index].ending = ending.or(exec.then_some(Ending::Exec));
            }
            _ => {}
        }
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
                    ..Process::default()
                });
                self.processes.len() - 1
            });
        }
        self.latest
    }
}

/// A trace, and which of its processes to replay.
#[derive(Clone)]
pub(crate) struct Source {
    pub(crate) trace: Trace,
    /// Empty if the trace is known to have one process, which saves a pass over it.
    pub(super) processes: Vec<Process>,
    pub(super) chosen: usize,
    /// The most live bytes that translation accepts.
    pub(crate) memory_budget: u64,
    /// This event and all later ones are discarded as not reached.
    pub(crate) stop_at: u64,
}

impl Source {
    /// Takes the process that allocates most, among those that `choice` allows.
    pub(crate) fn new(trace: Trace, choice: Option<ProcessChoice>) -> Result<Source, Error> {
        let mut source = Source {
            trace,
            processes: Vec::new(),
            chosen: 0,
            memory_budget: u64::MAX,
            stop_at: u64::MAX,
        };
        if choice.is_none() && !source.trace.may_have_several_processes() {
            return Ok(source);
        }
        source.processes = list(&source.trace)?;
        let allowed = |process: &Process| choice.is_none_or(|choice| choice.matches(process));
        let candidates = source
            .processes
            .iter()
            .enumerate()
            .filter(|(_, process)| allowed(process));
        match (
            candidates.rev().max_by_key(|(_, process)| process.allocs),
            choice,
        ) {
            (Some((index, _)), _) => source.chosen = index,
            (None, Some(process)) => {
                let file = source.trace.name().to_owned();
                return Err(TraceError::NoSuchProcess { file, process }.into());
            }
            (None, None) => {}
        }
        Ok(source)
    }

    /// The counts of the events before this one, which is where a replay failed.
    pub(crate) fn summary_before(&self, event: u64) -> Result<Summary, Error> {
        // Translation runs ahead of the allocator, so only a second pass can stop at the event.
        let reached = Source {
            stop_at: event,
            ..self.clone()
        };
        Steps::new(&reached)?.finish()
    }

    /// Whether a record belongs to the chosen process.
    #[inline]
    pub(crate) fn includes(&self, record: &Record) -> bool {
        self.processes
            .get(self.chosen)
            .is_none_or(|process| process.number == record.process)
    }

    /// The chosen process, then the parent whose heap it inherited, and so on.
    pub(super) fn lineage(&self) -> Vec<u32> {
        let forked_from = |child: &&Process| {
            child
                .parent
                .filter(|_| child.forked)
                .map(|parent| &self.processes[parent])
        };
        let family = std::iter::successors(self.processes.get(self.chosen), forked_from);
        family.map(|process| process.number).collect()
    }
}

fn list(trace: &Trace) -> Result<Vec<Process>, Error> {
    let mut census = Census::default();
    let mut reader = trace.reader()?;
    while let records @ [_, ..] = reader.next_batch()? {
        records.iter().for_each(|record| census.count(record));
        if census.processes.len() > MAX_PROCESSES {
            let (file, limit) = (trace.name().to_owned(), MAX_PROCESSES);
            return Err(TraceError::TooManyProcesses { file, limit }.into());
        }
    }
    Ok(census.processes)
}
