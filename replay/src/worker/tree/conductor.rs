//! The supervisor's side of a tree: it starts the workers, gives them their turns and ends them.

use std::collections::BTreeMap;
use std::io;
use std::sync::atomic::Ordering::SeqCst;
use std::time::Duration;

use rustix::process::{
    Pid, Resource, Rlimit, Signal, getpid, getrlimit, kill_process_group, set_child_subreaper,
    setrlimit,
};

use super::{CONDUCTORS_BELL, Membership, Status, WorkerOrder};
use crate::Error;
use crate::engine::{Finding, Outcome, Stop};
use crate::steps::Tape;
use crate::steps::tree::{Action, Cue, Horizon, MAX_RUNNING, Tree};
use crate::system::child::{Child, Ending};
use crate::system::resident::Counter;
use crate::system::wire;
use crate::worker::board::{Board, Message};
use crate::worker::supervise::{WorkerError, conclude, watch};
use crate::worker::{Job, Worker};

const CONDUCTING: &str = "replaying a tree of processes";

/// A worker that plays one member of the tree.
pub(crate) struct Running {
    child: Child,
    bell: usize,
    /// The pid of the worker from which it descends by forks, or its own. That is also its process
    /// group.
    group: u32,
    /// The index of the member that the worker `group` played.
    pub(crate) family: usize,
    pub(crate) status: Status,
    /// What its memory budget leaves out, or 0 until it has started.
    exempt_bytes: u64,
    resident_bytes: u64,
    /// About the most by which it has changed the tree's memory since this was last cleared.
    pub(crate) changed_bytes: u64,
}

impl Running {
    pub(crate) fn pid(&self) -> u32 {
        self.child.pid()
    }
}

/// Has each process of a tree do one job. When it is dropped, none of them is left.
pub(crate) struct Conductor<'a, J> {
    worker: &'a Worker,
    tape: &'a Tape,
    tree: &'a Tree,
    job: &'a J,
    board: Board,
    /// By member.
    pub(crate) running: BTreeMap<usize, Running>,
    free_bells: Vec<usize>,
}

impl<'a, J: Job> Conductor<'a, J> {
    pub(crate) fn new(
        worker: &'a Worker,
        tape: &'a Tape,
        tree: &'a Tree,
        job: &'a J,
    ) -> Result<Conductor<'a, J>, Error> {
        let prepare = || -> io::Result<Board> {
            set_child_subreaper(Some(getpid()))?;
            // Each running process takes a descriptor.
            let maximum = getrlimit(Resource::Nofile).maximum;
            let current = maximum;
            setrlimit(Resource::Nofile, Rlimit { current, maximum })?;
            Board::new()
        };
        Ok(Conductor {
            worker,
            tape,
            tree,
            job,
            board: prepare().map_err(Error::io(CONDUCTING))?,
            running: BTreeMap::new(),
            free_bells: (0..MAX_RUNNING).rev().collect(),
        })
    }

    /// The event that a worker performed last.
    pub(crate) fn latest_event(&self) -> u64 {
        self.board.progress().event()
    }

    /// Has every process make its steps up to the horizon, and reach this time.
    pub(crate) fn advance(&mut self, horizon: Horizon, micros: u64) -> Result<(), Stop> {
        let is_due = |status: &Status| {
            status.has_background_threads || status.upcoming.is_some_and(|at| horizon.admits(at))
        };
        let due = self.running.iter().filter(|(_, it)| is_due(&it.status));
        for member in due.map(|(&member, _)| member).collect::<Vec<_>>() {
            self.play(member, horizon, micros)?;
        }
        Ok(())
    }

    /// Starts or ends a process, if the cue says so. All have been advanced to it. Returns the
    /// outcome of a process that ended.
    pub(crate) fn follow(&mut self, cue: &Cue) -> Result<Option<Outcome<J::Seen>>, Stop> {
        match cue.action {
            Action::Start(member) => self.start(member, cue)?,
            Action::Fork { parent, child } => self.fork(parent, child, cue)?,
            Action::End(member) => return self.end(member).map(Some),
            Action::ProcessPeak | Action::TreePeak | Action::Finish => {}
        }
        Ok(None)
    }

    fn start(&mut self, member: usize, cue: &Cue) -> Result<(), Stop> {
        let mut shape = self.tree.members[member].shape;
        shape.lifetime[0] = cue.micros;
        let membership = Membership {
            supervisor: std::process::id(),
            bell: self.take_bell()?,
        };
        let request = (self.worker).request(self.tape, shape, self.job, Some(membership))?;
        self.board.progress().hand_over(0, 0);
        let pid = (self.worker).start(self.tape, &request, &self.board);
        let pid = pid.map_err(Error::io("starting a worker"))?;
        self.enter(member, pid, membership.bell, (member, pid), 0)?;
        // Its first order would take the place of the request on the board.
        self.await_turn(member)?;
        self.play_nothing(member, cue)
    }

    fn fork(&mut self, parent: usize, member: usize, cue: &Cue) -> Result<(), Stop> {
        let (shape, bell) = (self.tree.members[member].shape, self.take_bell()?);
        self.order(parent, &WorkerOrder::Fork { shape, bell })?;
        self.await_turn(parent)?;
        let pid = self.board.child_pid().load(SeqCst) as u32;
        let parent = &self.running[&parent];
        let descent = (parent.family, parent.group);
        self.enter(member, pid, bell, descent, parent.exempt_bytes)?;
        self.play_nothing(member, cue)
    }

    fn end(&mut self, member: usize) -> Result<Outcome<J::Seen>, Stop> {
        self.order(member, &WorkerOrder::End)?;
        let (progress, limits) = (self.board.progress(), self.worker.limits);
        let running = self.running.get_mut(&member).ok_or_else(lost)?;
        let ending = watch(&mut running.child, progress, limits, Child::wait)?;
        self.collect_outcome(member, ending)
    }

    fn take_bell(&mut self) -> Result<usize, Error> {
        self.free_bells.pop().ok_or_else(lost)
    }

    fn enter(
        &mut self,
        member: usize,
        pid: u32,
        bell: usize,
        (family, group): (usize, u32),
        exempt_bytes: u64,
    ) -> Result<(), Error> {
        let running = Running {
            child: Child::new(pid).map_err(Error::io("watching a worker"))?,
            bell,
            group,
            family,
            status: Status::default(),
            exempt_bytes,
            resident_bytes: 0,
            changed_bytes: 0,
        };
        self.running.insert(member, running);
        Ok(())
    }

    /// A new process's first turn, which only gets its status.
    fn play_nothing(&mut self, member: usize, cue: &Cue) -> Result<(), Stop> {
        self.play(member, Horizon::before(cue), cue.micros)?;
        let running = self.running.get_mut(&member).ok_or_else(lost)?;
        running.changed_bytes = 0;
        Ok(())
    }

    fn play(&mut self, member: usize, horizon: Horizon, micros: u64) -> Result<(), Stop> {
        self.order(member, &WorkerOrder::Play { horizon, micros })?;
        self.await_turn(member)?;
        let message = self.board.take(Message::Status);
        let message = message.map_err(Error::io(CONDUCTING))?.unwrap_or_default();
        let running = self.running.get_mut(&member).ok_or_else(lost)?;
        running.status = wire::decode(&message).map_err(Error::from)?;
        // A write to a shared page shows only as a fault, and a release only as a change in size.
        let faulted = running.status.page_faults * rustix::param::page_size() as u64;
        let resident = Counter::of(running.pid()).map_or(0, |counter| counter.bytes());
        running.changed_bytes += faulted.max(resident.abs_diff(running.resident_bytes));
        running.resident_bytes = resident;
        Ok(())
    }

    fn order(&mut self, member: usize, order: &WorkerOrder) -> Result<(), Error> {
        let running = self.running.get(&member).ok_or_else(lost)?;
        let posted = self.board.post(Message::Request, &wire::encode(order)?);
        posted.map_err(Error::io(CONDUCTING))?;
        (self.board.progress()).hand_over(running.exempt_bytes, self.latest_event());
        self.board.ring(running.bell);
        Ok(())
    }

    /// Waits until the process has done as it was told.
    fn await_turn(&mut self, member: usize) -> Result<(), Stop> {
        let (board, limits) = (&self.board, self.worker.limits);
        let running = self.running.get_mut(&member).ok_or_else(lost)?;
        let rings_or_ends = |child: &mut Child, time| match board.hear(CONDUCTORS_BELL, Some(time))
        {
            true => Ok(Some(None)),
            false => Ok(child.wait(Duration::ZERO)?.map(Some)),
        };
        match watch(&mut running.child, board.progress(), limits, rings_or_ends)?.transpose() {
            None => {
                running.exempt_bytes = board.progress().exempted();
                Ok(())
            }
            Some(ending) => self.collect_outcome(member, ending).and(Err(lost().into())),
        }
    }

    /// Takes the outcome of a process that has ended, or that must be ended for a finding.
    fn collect_outcome(
        &mut self,
        member: usize,
        ending: Result<Ending, Box<Finding>>,
    ) -> Result<Outcome<J::Seen>, Stop> {
        let running = self.running.remove(&member).ok_or_else(lost)?;
        if let Some(group) = Pid::from_raw(running.group as i32).filter(|_| ending.is_err()) {
            // The process is still there, so the group is still ours.
            let _ = kill_process_group(group, Signal::KILL);
        }
        self.free_bells.push(running.bell);
        drop(running);
        let member = &self.tree.members[member];
        // SAFETY: the tape is only searched for the event of a finding.
        let tape = unsafe { self.tape.of_member(member.shape) }?;
        let mut outcome = conclude(&self.board, ending, &tape)?;
        if let Some(mut finding) = outcome.finding.take() {
            finding.message += &format!(", in process {}", member.name);
            return Err(Stop::Found(finding));
        }
        Ok(outcome)
    }
}

/// The error for a state that translation rules out. It can still arise, as a faulty allocator may
/// write over anything.
fn lost() -> Error {
    WorkerError::Reported("a worker and its supervisor have lost step".to_owned()).into()
}
