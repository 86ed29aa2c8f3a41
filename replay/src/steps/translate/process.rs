//! The processes of a trace, and the choice of the one to replay.

use std::collections::BTreeMap;
use std::fmt;
use std::ops::Range;
use std::str::FromStr;

use heapreplay_format::{Record, Text, Trace};

use super::roster::{Roster, ServiceMemory};
use super::{HeapKind, Summary, is_counted};
use crate::Error;
use crate::system::machine::Machine;
use crate::system::timeline::Timeline;

/// The pass that finds each process's peak of live bytes gives up once forks have copied this many
/// slots for each event of the trace.
const COPIED_SLOTS_PER_EVENT: u64 = 64;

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
    pub(crate) heap: HeapKind,
    /// Whether it stands for one more heap of another image, and is no process of its own.
    pub(crate) is_further_heap: bool,
    pub(crate) allocs: u64,
    pub(crate) ending: Option<ProcessEnd>,
    /// The latest time among its records.
    pub(crate) end_micros: u64,
    /// Its peak memory, including what it inherited. [`TreePeak`] says which kind of memory.
    pub(crate) peak_bytes: Option<u64>,
    /// The numbers of its first and last events. A later fork from it counts as its last event.
    pub(super) events: [u64; 2],
    pub(super) has_ended: bool,
    /// Whether any process was forked from it.
    pub(super) has_forked: bool,
    /// Whether it made pools that have no class of ours. It is known only once it is translated.
    pub(crate) has_own_pools: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, strum::Display)]
pub(crate) enum ProcessEnd {
    #[strum(to_string = "exit {0}")]
    Exit(u32),
    #[strum(to_string = "signal {0}")]
    Signal(u32),
    #[strum(to_string = "exec")]
    Exec,
}

impl Process {
    /// What to give `--process` to get this image. One without a pid goes by its number.
    pub(crate) fn choice(&self) -> ProcessChoice {
        ProcessChoice::Pid {
            pid: self.pid_or_number(),
            image: Some(self.image),
        }
    }

    /// The kind of its heap, if the allocator of that is linked in. One preload serves all the others.
    pub(crate) fn linked_heap(&self) -> Option<&HeapKind> {
        self.heap.linked.is_some().then_some(&self.heap)
    }

    /// Whether it is worth the shortcut among others. That makes a translator's tables large, which
    /// each fork would copy.
    pub(super) fn is_large_leaf(&self) -> bool {
        self.allocs >= 1 << 14 && !self.has_forked
    }

    pub(crate) fn pid_or_number(&self) -> u64 {
        self.pid.unwrap_or(self.number.into())
    }
}

/// The most that all the processes of a trace had at once, with what they shared counted once.
#[derive(Clone, Copy, Debug)]
pub(crate) enum TreePeak {
    /// What their heaps really had resident.
    Resident(u64),
    /// Their live bytes, where the trace shows no resident memory.
    Live(u64),
}

impl TreePeak {
    pub(crate) fn bytes(self) -> u64 {
        let (TreePeak::Resident(bytes) | TreePeak::Live(bytes)) = self;
        bytes
    }
}

/// What `--process` takes.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum ProcessChoice {
    /// The whole tree.
    All,
    /// A pid, and which of its images if it had several: `4100` or `4100:2`.
    Pid { pid: u64, image: Option<u32> },
}

impl ProcessChoice {
    fn matches(self, process: &Process) -> bool {
        match self {
            ProcessChoice::All => true,
            ProcessChoice::Pid { pid, image } => {
                process.pid_or_number() == pid && image.is_none_or(|it| it == process.image)
            }
        }
    }
}

impl FromStr for ProcessChoice {
    type Err = String;

    fn from_str(text: &str) -> Result<ProcessChoice, String> {
        if text.trim().eq_ignore_ascii_case("all") {
            return Ok(ProcessChoice::All);
        }
        let parsed = match text.trim().split_once(':') {
            Some((pid, image)) => pid.parse().ok().zip(image.parse().ok().map(Some)),
            None => text.trim().parse().ok().zip(Some(None)),
        };
        let (pid, image) = parsed.ok_or("give a pid, PID:N for its Nth image, or all")?;
        Ok(ProcessChoice::Pid { pid, image })
    }
}

impl fmt::Display for ProcessChoice {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            ProcessChoice::All => write!(f, "all"),
            ProcessChoice::Pid { pid, image: None } => write!(f, "{pid}"),
            ProcessChoice::Pid {
                pid,
                image: Some(image),
            } => write!(f, "{pid}:{image}"),
        }
    }
}

/// A trace, and which of its processes to replay.
#[derive(Clone)]
pub(crate) struct Source {
    pub(crate) trace: Trace,
    pub(super) processes: Vec<Process>,
    /// False if the trace is known to have one process, which saves the pass that describes them.
    pub(super) has_roster: bool,
    /// The indexes of the processes to replay, which are one or all, and of the busiest of those.
    pub(crate) replayed: Range<usize>,
    pub(super) chosen: usize,
    /// How many slots all the forks together may copy.
    pub(super) most_copied_slots: usize,
    /// The resident memory of all the processes together.
    pub(super) tree_resident: Timeline,
    pub(super) tree_peak: Option<TreePeak>,
    /// None if the trace is known to have one process.
    pub(crate) held: Option<ServiceMemory>,
    /// The most live bytes that translation accepts.
    pub(crate) memory_budget: u64,
    /// What replaces a part of the recorded machine.
    pub(crate) what_if: Machine,
    /// This event and all later ones are discarded as not reached.
    pub(crate) stop_at: u64,
}

impl Source {
    /// Takes the process that allocates most, among those that `choice` allows, or else them all.
    pub(crate) fn new(trace: Trace, choice: Option<ProcessChoice>) -> Result<Source, Error> {
        let mut source = Source {
            trace,
            processes: vec![Process {
                image: 1,
                events: [1, u64::MAX],
                ..Process::default()
            }],
            has_roster: false,
            replayed: 0..1,
            chosen: 0,
            most_copied_slots: usize::MAX,
            tree_resident: Timeline::default(),
            tree_peak: None,
            held: None,
            memory_budget: u64::MAX,
            what_if: Machine::default(),
            stop_at: u64::MAX,
        };
        let is_all = choice == Some(ProcessChoice::All);
        if (choice.is_none() || is_all) && !source.trace.may_have_several_processes() {
            return Ok(source);
        }
        let processes;
        (processes, source.tree_resident, source.held) = Roster::take(&source.trace)?;
        if !processes.is_empty() {
            (source.processes, source.has_roster) = (processes, true);
        }
        if source.processes.len() > 1 {
            source.tree_peak =
                Some(TreePeak::Resident(source.tree_resident.peak())).filter(|it| it.bytes() > 0);
        }
        let main = is_all.then(|| source.largest_heap());
        let allowed = |process: &Process| {
            choice.is_none_or(|choice| choice.matches(process))
                && main.is_none_or(|main| main == process.linked_heap())
        };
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
            (None, Some(process @ ProcessChoice::Pid { .. })) => {
                let cause = format!("no process {process}; `replay stats` lists them");
                return Err(Error::new(format!("{}: {cause}", source.trace.name())));
            }
            (None, _) => {}
        }
        source.replayed = match is_all {
            true => 0..source.processes.len(),
            false => source.chosen..source.chosen + 1,
        };
        Ok(source)
    }

    /// The [`linked_heap`](Process::linked_heap) whose processes' peaks add up to most.
    fn largest_heap(&self) -> Option<&HeapKind> {
        let mut sums = BTreeMap::<_, u128>::new();
        for process in &self.processes {
            *sums.entry(process.linked_heap()).or_default() +=
                u128::from(process.peak_bytes.unwrap_or(0));
        }
        sums.into_iter().rev().max_by_key(|it| it.1)?.0
    }

    /// The same trace with all its processes, if this leaves any out.
    pub(crate) fn with_all_processes(&self) -> Option<Source> {
        (self.processes.len() > self.replayed.len()).then(|| Source {
            replayed: 0..self.processes.len(),
            ..self.clone()
        })
    }

    /// The same, but with only the busiest process.
    pub(crate) fn alone(&self) -> Source {
        self.only(self.chosen)
    }

    /// The same, but with only the process of this index.
    pub(crate) fn only(&self, chosen: usize) -> Source {
        Source {
            chosen,
            replayed: chosen..chosen + 1,
            ..self.clone()
        }
    }

    /// The same, but with only the process that made this event, if that is replayed.
    pub(crate) fn alone_at(&self, event: u64) -> Result<Source, Error> {
        let (mut reader, mut before) = (self.trace.reader()?, event.saturating_sub(1) as usize);
        while self.replayed.len() > 1
            && let records @ [_, ..] = reader.next_batch()?
        {
            let counted = records.iter().filter(|record| is_counted(&record.event));
            if let Some(record) = counted.clone().nth(before) {
                let owner = self
                    .processes
                    .iter()
                    .position(|it| it.number == record.process);
                return Ok(self.only(owner.unwrap_or(self.chosen)));
            }
            before -= counted.count();
        }
        Ok(self.alone())
    }

    /// For work that can follow only one process.
    pub(crate) fn refuse_tree(&self) -> Result<(), Error> {
        match self.replayed.len() > 1 {
            true => Err(Error::new(format!(
                "{} has several processes, and this works on one at a time: give --process a pid, as \
                 `replay stats` lists them",
                self.trace.name()
            ))),
            false => Ok(()),
        }
    }

    /// If there are several processes and the log has no peaks for them, makes an extra pass to
    /// find each one's peak of live bytes.
    pub(crate) fn with_peaks(mut self) -> Source {
        if let Some(mut all) = self
            .with_all_processes()
            .filter(|_| self.tree_peak.is_none())
        {
            let events = self.processes.iter().map(|it| it.events[1]).max();
            all.most_copied_slots =
                events.unwrap_or(0).saturating_mul(COPIED_SLOTS_PER_EVENT) as usize;
            // A fault in another process is no reason to refuse the chosen one.
            if let Ok((all, _)) = all.translate(&mut ()) {
                (self.processes, self.tree_peak) = (all.processes, all.tree_peak);
            }
        }
        self
    }

    /// The counts of the events before this one, which is where a replay failed.
    pub(crate) fn summary_before(&self, event: u64) -> Result<Summary, Error> {
        // Translation runs ahead of the allocator, so only a second pass can stop at the event.
        let reached = Source {
            stop_at: event,
            ..self.clone()
        };
        Ok(reached.translate(&mut ())?.0)
    }

    /// Whether a record belongs to a process that is replayed.
    #[inline]
    pub(crate) fn includes(&self, record: &Record) -> bool {
        self.replayed.len() == self.processes.len()
            || self.processes[self.chosen].number == record.process
    }

    /// The first process that is replayed, then the parent whose heap it inherited, and so on.
    pub(super) fn lineage(&self) -> Vec<u32> {
        let forked_from = |child: &&Process| {
            child
                .parent
                .filter(|_| child.forked)
                .map(|parent| &self.processes[parent])
        };
        let family = std::iter::successors(self.processes.get(self.replayed.start), forked_from);
        family.map(|process| process.number).collect()
    }
}
