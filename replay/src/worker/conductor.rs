//! The supervisor's side of a replay: it starts a worker for each process, gives them their turns
//! and ends them. Each logged fork is a real one.

use std::collections::BTreeMap;
use std::io;
use std::sync::Arc;
use std::sync::atomic::Ordering::SeqCst;
use std::time::Duration;

use rustix::process::{
    Pid, Resource, Rlimit, Signal, getpid, getrlimit, kill_process_group, set_child_subreaper,
    setrlimit,
};

use super::board::{Board, CONDUCTORS_SIGNAL, Message, lost};
use super::supervise::{conclude, watch};
use super::turns::{Membership, Order, Turn, TurnReport};
use super::{Job, Limits};
use crate::Error;
use crate::engine::{Apart, Finding, Outcome, Stop};
use crate::steps::tree::{Milestone, MilestoneKind, TurnEnd};
use crate::steps::{Moment, Shape, Tape};
use crate::system::child::{Child, Ending};

/// Starts a worker for a member, on the steps of this shape, and returns its pid.
pub(super) type Launch<'a> =
    dyn Fn(usize, Shape, Membership, &Arc<Board>) -> Result<u32, Error> + 'a;

/// A process of the tree that has started and not ended.
#[derive(Default)]
pub(crate) struct RunningProcess {
    /// None until it gets its first order.
    child: Option<Child>,
    signal: usize,
    /// The logged time of its start or of its last turn.
    micros: u64,
    /// The index of the member from which it descends by forks, or its own.
    pub(crate) family: usize,
    pub(crate) report: TurnReport,
    /// What its memory budget leaves out, or 0 until it has started.
    exempt_bytes: u64,
    /// About the most by which it has changed the tree's memory since this was last cleared.
    pub(crate) changed_bytes: u64,
}

impl RunningProcess {
    pub(crate) fn pid(&self) -> Option<u32> {
        self.child.as_ref().map(Child::pid)
    }
}

/// Has each process on a tape do one job. When it is dropped, none of them is left.
pub(crate) struct Conductor<'a, J: Job> {
    launch: &'a Launch<'a>,
    limits: Limits,
    tape: &'a Tape,
    apart: &'a Apart,
    board: Arc<Board>,
    /// By member.
    pub(crate) running: BTreeMap<usize, RunningProcess>,
    /// The signals of processes that have ended.
    free_signals: Vec<usize>,
    /// The position on the tape's axis at which a process last started or ended.
    last_change: u64,
    /// The outcome of the processes that have ended, or of the one that had a finding.
    outcome: Option<Outcome<J::Seen>>,
}

/// Takes a tape's processes from the first milestone to the last, or to a finding. `before` is
/// called ahead of each milestone. Unless it advances them, the processes go each at its own pace.
pub(super) fn conduct<J: Job>(
    job: &J,
    tape: &Tape,
    apart: &Apart,
    limits: Limits,
    launch: &Launch<'_>,
    mut before: impl FnMut(&mut Conductor<'_, J>, Milestone) -> Result<(), Stop>,
) -> Result<Outcome<J::Seen>, Error> {
    let prepare = || -> io::Result<Board> {
        if tape.tree.members.len() > 1 {
            set_child_subreaper(Some(getpid()))?;
            // Each running process takes a descriptor.
            let maximum = getrlimit(Resource::Nofile).maximum;
            let current = maximum;
            setrlimit(Resource::Nofile, Rlimit { current, maximum })?;
        }
        Board::new()
    };
    let mut conductor = Conductor {
        launch,
        limits,
        tape,
        apart,
        board: Arc::new(prepare().map_err(Error::io("making shared memory"))?),
        running: BTreeMap::new(),
        free_signals: Vec::new(),
        last_change: 0,
        outcome: None,
    };
    let followed = tape.tree.milestones.iter().try_for_each(|&milestone| {
        before(&mut conductor, milestone)?;
        conductor.follow(milestone, job.inherits())
    });
    let mut outcome = conductor.outcome.take().unwrap_or_default();
    match followed {
        Err(Stop::Failed(error)) => return Err(error),
        Err(Stop::Found(finding)) => outcome.finding = Some(finding),
        Ok(()) => {}
    }
    Ok(outcome)
}

impl<J: Job> Conductor<'_, J> {
    /// The event that a worker performed last.
    pub(crate) fn latest_event(&self) -> u64 {
        self.board.progress().event()
    }

    /// Whether one process has all the memory, and got none of it by a fork. It can then measure
    /// that memory by itself.
    pub(crate) fn has_lone_process(&self) -> bool {
        self.running.len() == 1 && self.running.iter().all(|(&member, it)| it.family == member)
    }

    /// Has every process make its steps up to the same place.
    pub(crate) fn advance(&mut self, end: TurnEnd) -> Result<(), Stop> {
        let is_alone = self.has_lone_process();
        let due = self.running.iter().filter(|(_, it)| {
            is_alone
                || it.child.is_none()
                || it.report.upcoming.is_some_and(|at| end.admits(at))
                || it.report.has_background_threads && it.micros < end.moment().micros
        });
        let due: Vec<usize> = due.map(|(&member, _)| member).collect();
        due.into_iter()
            .try_for_each(|member| self.play(member, end))
    }

    /// Starts or ends a process, if the milestone says so.
    fn follow(&mut self, Milestone { at, kind }: Milestone, inherits: bool) -> Result<(), Stop> {
        match kind {
            MilestoneKind::Fork { parent, child } if inherits => self.fork(parent, child, at)?,
            MilestoneKind::Start(member) | MilestoneKind::Fork { child: member, .. } => {
                self.enter(member, member, at);
            }
            MilestoneKind::End(member) => {
                self.order(member, Order::End(self.turn(TurnEnd::Before(at))))?;
                let child = self
                    .running
                    .get_mut(&member)
                    .and_then(|it| it.child.as_mut());
                let (progress, limits) = (self.board.progress(), self.limits);
                let ending = watch(child.ok_or_else(lost)?, progress, limits, Child::wait)?;
                self.collect_outcome(member, ending)?;
            }
            _ => return Ok(()),
        }
        self.last_change = at.on(self.tape.shape.axis());
        Ok(())
    }

    fn enter(&mut self, member: usize, family: usize, at: Moment) -> &mut RunningProcess {
        // If no signal is free, the running processes have all the lower numbers.
        let signal = self.free_signals.pop().unwrap_or(self.running.len());
        self.running.entry(member).or_insert(RunningProcess {
            signal,
            micros: at.micros,
            family,
            ..RunningProcess::default()
        })
    }

    fn fork(&mut self, parent: usize, member: usize, at: Moment) -> Result<(), Stop> {
        self.play(parent, TurnEnd::Before(at))?;
        let RunningProcess {
            family,
            exempt_bytes,
            ..
        } = self.running[&parent];
        let (shape, signal) = (
            self.tape.tree.members[member].shape,
            self.enter(member, family, at).signal,
        );
        let apart = self.apart.of(member);
        self.order(
            parent,
            Order::Fork {
                shape,
                signal,
                apart,
            },
        )?;
        self.await_turn(parent)?;
        let child = Child::new(self.board.child_pid().load(SeqCst) as u32);
        let process = self.running.get_mut(&member).ok_or_else(lost)?;
        process.child = Some(child.map_err(Error::io("watching a worker"))?);
        process.exempt_bytes = exempt_bytes;
        // An empty turn, as the parent may not go on until the child has copied its heap.
        self.play(member, TurnEnd::Before(at))
    }

    fn turn(&self, end: TurnEnd) -> Turn {
        let positions = self.last_change..end.moment().on(self.tape.shape.axis());
        let alone = self.has_lone_process().then_some(positions);
        Turn { end, alone }
    }

    fn play(&mut self, member: usize, end: TurnEnd) -> Result<(), Stop> {
        self.order(member, Order::Play(self.turn(end)))?;
        self.await_turn(member)?;
        let process = self.running.get_mut(&member).ok_or_else(lost)?;
        process.report = self.board.take(Message::TurnReport)?.ok_or_else(lost)?;
        process.changed_bytes += process.report.changed_bytes;
        process.micros = end.moment().micros;
        Ok(())
    }

    /// Gives a process an order. Its worker starts with the first.
    fn order(&mut self, member: usize, order: Order) -> Result<(), Error> {
        let (board, event) = (&self.board, self.latest_event());
        let process = self.running.get_mut(&member).ok_or_else(lost)?;
        if process.child.is_some() {
            board.post(Message::Request, &order)?;
            board.progress().hand_over(process.exempt_bytes, event);
            board.wake(process.signal);
            return Ok(());
        }
        let mut shape = self.tape.tree.members[member].shape;
        shape.lifetime[0] = process.micros;
        let membership = Membership {
            supervisor: std::process::id(),
            signal: process.signal,
            apart: self.apart.of(member),
            first_order: order,
        };
        board.progress().hand_over(0, 0);
        let child = Child::new((self.launch)(member, shape, membership, board)?);
        process.child = Some(child.map_err(Error::io("watching a worker"))?);
        Ok(())
    }

    /// Waits until the process has done as it was told.
    fn await_turn(&mut self, member: usize) -> Result<(), Stop> {
        let board = &self.board;
        let process = self.running.get_mut(&member).ok_or_else(lost)?;
        let wakes_us_or_ends =
            |child: &mut Child, time| match board.sleep(CONDUCTORS_SIGNAL, Some(time)) {
                true => Ok(Some(None)),
                false => Ok(child.wait(Duration::ZERO)?.map(Some)),
            };
        let child = process.child.as_mut().ok_or_else(lost)?;
        match watch(child, board.progress(), self.limits, wakes_us_or_ends)?.transpose() {
            None => {
                process.exempt_bytes = board.progress().exempted();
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
    ) -> Result<(), Stop> {
        let process = self.running.remove(&member).ok_or_else(lost)?;
        let group = process.pid().and_then(|pid| Pid::from_raw(pid as i32));
        if let Some(group) = group.filter(|_| ending.is_err()) {
            // The process is still there, so a group with its number can only be its own.
            let _ = kill_process_group(group, Signal::KILL);
        }
        self.free_signals.push(process.signal);
        drop(process);
        let mut own: Outcome<J::Seen> = conclude(&self.board, ending)?;
        if let Some(mut finding) = own.finding.take() {
            let member = self.tape.tree.members[member];
            // SAFETY: the tape is only searched for the event of the finding.
            finding.locate(&unsafe { self.tape.of_member(member.shape) }?)?;
            finding
                .message
                .extend(member.name.map(|it| format!(", in process {it}")));
            self.outcome = Some(own);
            return Err(Stop::Found(finding));
        }
        self.outcome = Some(match self.outcome.take() {
            Some(earlier) => earlier.joined(own, J::join),
            None => own,
        });
        Ok(())
    }
}
