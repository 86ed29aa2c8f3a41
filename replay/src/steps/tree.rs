//! A tree of processes on one tape: each one's steps, and the order of their starts and ends.

use serde::{Deserialize, Serialize};

use super::{Moment, ProcessChoice, Shape, Step};

/// The most processes that may be running at once in a tree that is replayed whole.
pub(crate) const MAX_RUNNING: usize = 4096;

pub(crate) struct Tree {
    /// In the order of the summary's processes.
    pub(crate) members: Vec<Member>,
    /// In the logged order.
    pub(crate) cues: Vec<Cue>,
}

/// One process image of a tree.
#[derive(Clone, Copy)]
pub(crate) struct Member {
    pub(crate) name: ProcessChoice,
    /// The shape of its own steps. If it was forked, they go on from its parent's steps before the
    /// fork.
    pub(crate) shape: Shape,
}

/// Something that happens to a tree once all its processes have made the steps before an event.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Cue {
    pub(crate) event: u64,
    /// Its logged time, which never goes back from one cue to the next.
    pub(crate) micros: u64,
    pub(crate) action: Action,
}

/// Members are given by their index.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Action {
    /// The member starts with an empty heap.
    Start(usize),
    Fork {
        parent: usize,
        child: usize,
    },
    End(usize),
    /// One process has just reached the peak of its live bytes.
    ProcessPeak,
    /// The whole tree has just reached the peak of its live bytes.
    TreePeak,
    /// The log is over. Only the ends of the remaining processes follow.
    Finish,
}

/// How far a process may go in one turn.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub(crate) struct Horizon {
    /// The process stops before this event.
    pub(crate) event: u64,
    /// The process makes no step that is logged after this time.
    pub(crate) micros: u64,
}

impl Horizon {
    pub(crate) fn before(cue: &Cue) -> Horizon {
        Horizon {
            event: cue.event,
            micros: u64::MAX,
        }
    }

    pub(crate) fn admits(self, at: Moment) -> bool {
        at.event < self.event && at.micros <= self.micros
    }

    /// How many of the first steps it admits.
    pub(super) fn count(self, steps: &[Step]) -> usize {
        steps.iter().take_while(|it| self.admits(it.at)).count()
    }
}
