//! The processes of a recording: who started whom, and how each ended.

use std::collections::BTreeMap;
use std::os::unix::process::ExitStatusExt;
use std::process::ExitStatus;
use std::time::{Duration, Instant};

use hashbrown::HashMap;
use heapreplay_format::{Event, Text};

use super::calls::Calls;
use crate::collector::blind_spots::{BlindSpots, Gap, Launch, report_running};
use crate::collector::memory::Memory;
use crate::collector::output::Output;
use crate::collector::proc::{Pid, exists};
use crate::collector::ring_reader::Raw;
use crate::linked::Planner;
use crate::wire::kind;
use crate::wire::segment::ImageId;

/// How long after a process is gone its parent may take to say what killed it.
const REPORT_DELAY: Duration = Duration::from_millis(100);
const INEXACT_FORK: &str = "a fork's place among its parent's calls is not known, so the heap that the child inherits may be a little off";

/// An image that has started in the log and not yet ended.
#[derive(Default)]
struct Member {
    pid: Pid,
    process: u32,
    command: Text,
    /// Whether every record in its rings has been logged.
    drained: bool,
    has_threads: bool,
    /// When it ended, once it has: the time at which its last thread was found gone and its rings
    /// empty.
    micros: u64,
    status: Option<u32>,
    exec: Option<Launch>,
    /// The round in which it was found to have exited, and when.
    gone: Option<(u64, Instant)>,
}

/// What a forked child starts with.
pub(super) struct Inheritance {
    pub(super) calls: Calls,
    pub(super) memory: Memory,
}

/// A forked child that waits for its parent's log to reach the fork.
struct Unborn {
    child: ImageId,
    pid: Pid,
    parent: ImageId,
    /// The ticket of the parent's FORKING record.
    marker: u64,
    /// The parent's first ticket after the fork.
    place: u64,
}

#[derive(Default)]
pub(crate) struct Family {
    members: BTreeMap<ImageId, Member>,
    /// Images that have joined but not started, with the round of joining and the pid if known.
    waiting: BTreeMap<ImageId, (u64, Option<Pid>)>,
    unborn: Vec<Unborn>,
    /// Forked children that have started in the log, until their images take over.
    born: HashMap<ImageId, Inheritance>,
    /// The signals that killed processes, as their parents reported them.
    signals: HashMap<Pid, u32>,
    /// The command that we ran.
    pub(crate) root: Option<Pid>,
    /// How it ended, and its peak memory.
    pub(crate) root_ending: Option<(ExitStatus, u64)>,
    /// Whether processes are meant to outlive the recording.
    pub(crate) may_run_on: bool,
    pub(super) blind_spots: BlindSpots,
    pub(crate) planner: Planner,
    pub(crate) round: u64,
    pub(crate) processes: u32,
}

impl Family {
    pub(crate) fn join(&mut self, id: ImageId) {
        self.waiting.insert(id, (self.round, None));
    }

    pub(crate) fn knows(&self, id: ImageId) -> bool {
        self.members.contains_key(&id) || self.waiting.contains_key(&id)
    }

    pub(crate) fn update(&mut self, id: ImageId, drained: bool, has_threads: bool, micros: u64) {
        if let Some(member) = self.members.get_mut(&id) {
            if member.has_threads || !member.drained {
                member.micros = micros;
            }
            (member.drained, member.has_threads) = (drained, has_threads);
            member.gone.take_if(|_| has_threads);
        } else if drained && !has_threads {
            // It was killed before its first record.
            self.waiting.remove(&id);
        }
    }

    /// Starts the image whose first record is `raw`, unless it must wait for a relative.
    pub(super) fn start(
        &mut self,
        id: ImageId,
        raw: Raw<'_>,
        output: &mut Output<'_>,
    ) -> Option<(u32, Option<Inheritance>)> {
        if let Some(inheritance) = self.born.remove(&id) {
            return Some((self.members.get(&id)?.process, Some(inheritance)));
        }
        let pid = raw.field(0) as Pid;
        let is_new = self.waiting.get_mut(&id)?.1.replace(pid).is_none();
        let process = match raw.kind() {
            kind::START => self.start_program(id, pid, raw, output)?,
            kind::FORKED
                if self.knows(raw.field(1) as ImageId) && (raw.field(1) as ImageId) < id =>
            {
                let (parent, marker, place) = (raw.field(1) as ImageId, raw.field(2), raw.ticket());
                self.unborn.extend(is_new.then_some(Unborn {
                    child: id,
                    pid,
                    parent,
                    marker,
                    place,
                }));
                return None;
            }
            _ => {
                let process = self.add(id, pid, None, false, Text::default(), output);
                output.write(process, 0, Event::approximation(INEXACT_FORK));
                process
            }
        };
        Some((process, None))
    }

    fn start_program(
        &mut self,
        id: ImageId,
        pid: Pid,
        raw: Raw<'_>,
        output: &mut Output<'_>,
    ) -> Option<u32> {
        let parent_pid = raw.field(1) as Pid;
        if self
            .waiting
            .range(..id)
            .any(|(_, &(_, other))| other == Some(pid) || other == Some(parent_pid))
        {
            return None;
        }
        // An exec keeps the pid, so this image replaces an earlier one with that pid. But if that
        // one is still running and announced no exec, it is another process in another pid
        // namespace.
        let replaced =
            |member: &Member| member.pid == pid && (member.exec.is_some() || !member.has_threads);
        let parent = match self.members.iter().rfind(|(_, member)| replaced(member)) {
            Some((_, member)) if !member.drained => return None,
            Some((&earlier, _)) => {
                let process = self.members.remove(&earlier)?.process;
                let end = Event::ProcessEnd {
                    status: None,
                    signal: None,
                    exec: true,
                };
                output.write(process, 0, end);
                Some(process)
            }
            None => self.blind_spots.joined(pid).or_else(|| {
                let mut members = self.members.values();
                Some(members.rfind(|member| member.pid == parent_pid)?.process)
            }),
        };
        let bytes = raw.bytes(4);
        let arguments = Vec::from_iter(bytes.split(|&byte| byte == 0));
        (self.blind_spots).started(arguments[0], raw.field(2) != 0, raw.field(3));
        let command = arguments.join(&b' ').as_slice().into();
        Some(self.add(id, pid, parent, false, command, output))
    }

    fn add(
        &mut self,
        id: ImageId,
        pid: Pid,
        parent: Option<u32>,
        forked: bool,
        command: Text,
        output: &mut Output<'_>,
    ) -> u32 {
        let process = output.new_process();
        self.processes += 1;
        self.waiting.remove(&id);
        let start = Event::ProcessStart {
            pid: pid.into(),
            parent,
            forked,
            command: command.clone(),
        };
        output.write(process, 0, start);
        let member = Member {
            pid,
            process,
            command,
            has_threads: true,
            micros: output.micros(),
            ..Member::default()
        };
        self.members.insert(id, member);
        process
    }

    /// For each forked child that is not yet in the log, its parent's first ticket after the fork.
    pub(crate) fn fork_places(&self, parent: ImageId) -> impl Iterator<Item = u64> {
        self.unborn
            .iter()
            .filter(move |child| child.parent == parent)
            .map(|child| child.place)
    }

    pub(crate) fn has_child(&self, parent: ImageId, marker: u64) -> bool {
        self.unborn
            .iter()
            .any(|child| (child.parent, child.marker) == (parent, marker))
    }

    /// Starts the child that was forked just before the parent's ticket `place`. The fork is
    /// `exact` unless later records of the parent have been logged already.
    pub(super) fn fork(
        &mut self,
        parent: ImageId,
        place: u64,
        exact: bool,
        mut inheritance: Inheritance,
        output: &mut Output<'_>,
    ) {
        let is_next = |child: &mut Unborn| (child.parent, child.place) == (parent, place);
        let Some(Unborn { child, pid, .. }) = self.unborn.extract_if(.., is_next).next() else {
            return;
        };
        let command = self.command(parent).into();
        let parent = self.members.get(&parent).map(|it| it.process);
        let process = self.add(child, pid, parent, true, command, output);
        inheritance.memory.begin(child, process, pid, output);
        self.born.insert(child, inheritance);
        if !exact {
            output.write(process, 0, Event::approximation(INEXACT_FORK));
        }
    }

    pub(crate) fn launch(&mut self, id: ImageId, pid: Pid, path: Text, is_filtered: bool) {
        let Some(member) = self.members.get_mut(&id) else {
            return;
        };
        let gap = if is_filtered {
            Gap::Filtered
        } else {
            Gap::Unseen
        };
        let launch = Launch {
            path,
            by: member.process,
            gap,
            at: Instant::now(),
        };
        if member.pid == pid {
            member.exec = Some(launch);
        } else {
            self.blind_spots.expect(pid, launch);
        }
    }

    pub(crate) fn launch_failed(&mut self, id: ImageId, pid: Pid) {
        match self.members.get_mut(&id) {
            Some(member) if member.pid == pid => member.exec = None,
            _ => self.blind_spots.cancel(pid),
        }
    }

    pub(crate) fn exiting(&mut self, id: ImageId, status: u32) {
        if let Some(member) = self.members.get_mut(&id) {
            member.status = Some(status);
        }
    }

    /// An image's command line, or an empty one if it is not in the log.
    pub(super) fn command(&self, id: ImageId) -> &[u8] {
        (self.members.get(&id)).map_or(&[], |it| it.command.as_bytes())
    }

    pub(crate) fn killed(&mut self, pid: Pid, signal: u32) {
        self.signals.insert(pid, signal);
    }

    /// Whether any process may still have something to record.
    pub(crate) fn is_active(&self) -> bool {
        let active = |member: &Member| {
            let joining = |launch: &Launch| launch.may_yet_join(member.pid);
            member.has_threads || !member.drained || member.exec.as_ref().is_some_and(joining)
        };
        !self.waiting.is_empty()
            || self.members.values().any(active)
            || self.blind_spots.awaits_any()
    }

    /// Ends the images that are known to be over.
    pub(crate) fn sweep(&mut self, now: Instant, output: &mut Output<'_>) {
        // A process that seems gone may yet turn out to have another thread, or to have run a new
        // program. Either shows as a new ring within a round. So an image ends only once that round
        // is over and every image found by then has started.
        let settled = self
            .waiting
            .values()
            .map(|&(round, _)| round)
            .fold(self.round, u64::min);
        let mut over = Vec::new();
        for (&id, member) in &mut self.members {
            let is_root = self.root == Some(member.pid);
            let awaits_status = is_root && self.root_ending.is_none();
            if member.has_threads
                || !member.drained
                || awaits_status
                || self.unborn.iter().any(|child| child.parent == id)
            {
                continue;
            }
            let exited =
                is_root || member.status.is_some() || self.signals.contains_key(&member.pid);
            match member.gone {
                Some((round, at))
                    if round + 1 < settled && (exited || now - at >= REPORT_DELAY) =>
                {
                    over.push(id)
                }
                None if exited || !exists(member.pid) => member.gone = Some((self.round, now)),
                _ => {}
            }
        }
        for id in over {
            self.end(id, output);
        }
    }

    fn end(&mut self, id: ImageId, output: &mut Output<'_>) {
        let Some(member) = self.members.remove(&id) else {
            return;
        };
        let root = self.root_ending.filter(|_| self.root == Some(member.pid));
        let (status, signal) = match root {
            Some((root, _)) => (
                root.code().map(|code| code as u32),
                root.signal().map(|signal| signal as u32),
            ),
            None => (
                member.status,
                self.signals
                    .remove(&member.pid)
                    .filter(|_| member.status.is_none()),
            ),
        };
        let exec = member.exec.is_some();
        self.blind_spots.never_joined(member.exec);
        let end = Event::ProcessEnd {
            status,
            signal,
            exec,
        };
        output.write_at(member.micros, member.process, end);
    }

    /// Ends the images that have stopped, and reports what was not recorded.
    pub(crate) fn finish(&mut self, output: &mut Output<'_>) {
        let stopped = self
            .members
            .iter()
            .filter(|(_, member)| !member.has_threads);
        for id in stopped.map(|(&id, _)| id).collect::<Vec<_>>() {
            self.end(id, output);
        }
        if output.error().is_some() {
            return;
        }
        // A Rust program that records itself is process 0, and is always still running when its log
        // ends.
        let outlives =
            |member: &&Member| !self.may_run_on && (self.root.is_some() || member.process != 0);
        let running = self.members.values().filter(outlives);
        let running = running.map(|member| member.pid).collect();
        match self.root_ending {
            Some((_, peak_rss)) => self.blind_spots.report(&running, peak_rss, output),
            None if self.may_run_on => self.blind_spots.report(&running, 0, output),
            None => report_running(&running, "", output),
        }
    }
}
