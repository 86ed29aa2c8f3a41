//! Keeps track of the programs that ran unrecorded, or whose allocator could not be seen.

use std::collections::{BTreeMap, BTreeSet};
use std::time::{Duration, Instant};

use hashbrown::{HashMap, HashSet};
use heapreplay_format::Text;

use super::output::Output;
use super::proc::{Pid, exists};
use crate::linked::LoadedCopy;
use crate::shared_memory::MAPPED_BYTES;

/// How long a launched program may take to join.
const JOIN_DELAY: Duration = Duration::from_secs(1);
/// The most programs that one warning names.
const NAMED: usize = 3;

/// Why a program or a file is named in a warning.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Gap {
    /// It ran and never joined.
    Unseen,
    /// The same, under a seccomp filter.
    Filtered,
    /// These two are signs that some calls of a recorded program were missed.
    UnknownFrees,
    UnexplainedMemory,
    /// It loses over a tenth of its address space to the rings.
    Cramped,
    /// A loaded file could not be searched for allocators.
    Unread,
    /// Its own malloc hides ours.
    OwnMalloc,
}

impl Gap {
    fn warning(self, names: &str) -> String {
        let missed = |sign| {
            format!(
                "some calls were missed, since the program {sign}: {names}; it may call __libc_malloc, or have its allocator's functions inlined, and neither can be seen; `replay tune -- COMMAND` needs no calls"
            )
        };
        let rings = MAPPED_BYTES.div_ceil(1 << 20);
        match self {
            Gap::Unseen => format!(
                "ran but could not be recorded, being static, setuid, 32-bit, short of address space or cut off from the preload library: {names}"
            ),
            Gap::Filtered => format!(
                "ran but could not be recorded, under a seccomp filter: {names}; to be recorded, a program must be allowed to map shared memory as it starts, so allow that or turn the filter off"
            ),
            Gap::UnknownFrees => missed("frees blocks that the log never saw made"),
            Gap::UnexplainedMemory => {
                missed("has far more in its heap than the logged blocks explain")
            }
            Gap::Cramped => format!(
                "recording took {rings} MiB of the address space that ulimit -v allows: {names}; if it ran out of memory, raise the limit by that much"
            ),
            Gap::Unread => {
                format!("could not be read, so any allocator in it was not recorded: {names}")
            }
            Gap::OwnMalloc => format!(
                "an allocator that we do not know is linked in, whose calls cannot be seen: {names}; link it as a shared library to record them"
            ),
        }
    }
}

/// A program that is expected to join.
pub(super) struct Launch {
    pub(super) path: Text,
    /// The number in the log of the process that launched it.
    pub(super) by: u32,
    /// What to say if it does not.
    pub(super) gap: Gap,
    pub(super) at: Instant,
}

impl Launch {
    pub(super) fn may_yet_join(&self, pid: Pid) -> bool {
        self.at.elapsed() < JOIN_DELAY && exists(pid)
    }
}

#[derive(Default)]
pub(super) struct BlindSpots {
    expected: HashMap<Pid, Launch>,
    /// Processes that joined before the record of their launch was read.
    unexpected: HashSet<Pid>,
    gaps: BTreeMap<Gap, BTreeSet<Text>>,
    /// The allocators that were not recorded, by their numbers: what to say, and how much memory lay
    /// outside the recorded heaps.
    unseen_heaps: BTreeMap<usize, (String, u64)>,
}

impl BlindSpots {
    /// Keeps one more name than a warning shows, so that it can say that there were more.
    pub(super) fn add(&mut self, gap: Gap, name: &[u8]) {
        let names = self.gaps.entry(gap).or_default();
        if names.len() <= NAMED {
            names.insert(name.into());
        }
    }

    /// A new process is to run a program. With a pid of 0, it is known that it will not join.
    pub(super) fn expect(&mut self, pid: Pid, launch: Launch) {
        if pid == 0 {
            self.never_joined(Some(launch));
        } else if !self.unexpected.remove(&pid) {
            let earlier = self.expected.insert(pid, launch);
            self.never_joined(earlier);
        }
    }

    pub(super) fn cancel(&mut self, pid: Pid) {
        self.expected.remove(&pid);
    }

    /// A new process has joined. Returns who launched it, if that is known.
    pub(super) fn joined(&mut self, pid: Pid) -> Option<u32> {
        let launch = self.expected.remove(&pid);
        if launch.is_none() {
            self.unexpected.insert(pid);
        }
        launch.map(|launch| launch.by)
    }

    pub(super) fn never_joined(&mut self, launch: Option<Launch>) {
        if let Some(launch) = launch {
            self.add(launch.gap, launch.path.as_bytes());
        }
    }

    /// The malloc in this command's program is one that we know.
    pub(super) fn knows_own_malloc(&mut self, command: &[u8]) {
        let programs = self.gaps.entry(Gap::OwnMalloc).or_default();
        programs.retain(|program| !command.starts_with(program.as_bytes()));
    }

    pub(super) fn missed_heap(&mut self, copy: &LoadedCopy, reason: &str, bytes: u64) {
        let (name, path) = (copy.allocator.name, &copy.path);
        let text = format!("the calls of the {name} in {path} were not recorded, as {reason}");
        let most = &mut self.unseen_heaps.entry(copy.number).or_insert((text, 0)).1;
        *most = bytes.max(*most);
    }

    /// Notes what a program says of itself as it joins.
    pub(super) fn started(&mut self, program: &[u8], own_malloc: bool, address_space: u64) {
        if own_malloc {
            self.add(Gap::OwnMalloc, program);
        }
        if address_space / 10 < MAPPED_BYTES as u64 {
            self.add(Gap::Cramped, program);
        }
    }

    pub(super) fn awaits_any(&self) -> bool {
        self.expected
            .iter()
            .any(|(&pid, launch)| launch.may_yet_join(pid))
    }

    /// Warns of all that the log lacks. `running` are the processes that outlive the recording.
    pub(super) fn report(
        &mut self,
        running: &BTreeSet<Pid>,
        peak_rss: u64,
        output: &mut Output<'_>,
    ) {
        /// Memory that needs no explaining: code, stacks and our own rings.
        const UNREMARKABLE_BYTES: u64 = 32 << 20;

        for launch in std::mem::take(&mut self.expected).into_values() {
            self.never_joined(Some(launch));
        }
        let advice = "; --wait records until every process has ended";
        report_running(running, advice, output);
        let own_mallocs = self.gaps.remove(&Gap::OwnMalloc).unwrap_or_default();
        for (&gap, names) in &mut self.gaps {
            // A malloc that we cannot see explains these.
            if matches!(gap, Gap::UnknownFrees | Gap::UnexplainedMemory) {
                names.retain(|program| !own_mallocs.contains(program));
            }
            if let Some(names) = list(names) {
                output.warn(gap.warning(&names));
            }
        }
        let mut heaps = Vec::from_iter(self.unseen_heaps.values());
        heaps.sort_by_key(|(_, bytes)| std::cmp::Reverse(bytes));
        for (text, bytes) in heaps.into_iter().take(NAMED) {
            let size = bytes.div_ceil(1 << 20);
            output.warn(format!("{text}; its heap is among the {size} MiB that the process had outside the recorded heaps, and `replay tune -- COMMAND` can tune it by live runs"));
        }
        let requested = output.requested_bytes;
        if let Some(programs) = list(&own_mallocs) {
            output.warn(Gap::OwnMalloc.warning(&programs));
        } else if self.unseen_heaps.is_empty()
            && peak_rss.saturating_sub(UNREMARKABLE_BYTES) / 4 > requested
        {
            output.warn(format!(
                "the program used {} MiB but asked malloc for only {} KiB in all; it maps memory itself or has an allocator of its own, and neither can be seen",
                peak_rss >> 20,
                requested >> 10,
            ));
        }
    }
}

pub(super) fn report_running(running: &BTreeSet<Pid>, advice: &str, output: &mut Output<'_>) {
    if let Some(pids) = list(running) {
        output.warn(format!(
            "still running, and no longer recorded: pid {pids}{advice}"
        ));
    }
}

fn list(items: &BTreeSet<impl ToString>) -> Option<String> {
    let named: Vec<_> = items.iter().take(NAMED).map(ToString::to_string).collect();
    let rest = if items.len() > NAMED { " and more" } else { "" };
    (!items.is_empty()).then(|| named.join(", ") + rest)
}
