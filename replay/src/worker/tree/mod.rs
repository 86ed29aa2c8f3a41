//! Replaying a tree of processes: one worker for each, and a real fork for each logged one.
//!
//! The workers take turns. A [`Conductor`] in the supervisor gives one of them an [`WorkerOrder`], and
//! waits for its [`Status`] while all the others sleep. So they can all share one board.

mod conductor;
mod member;

use serde::{Deserialize, Serialize};

pub(crate) use self::conductor::{Conductor, Running};
pub(super) use self::member::{Membership, take_turns};
use crate::steps::tree::{Horizon, MAX_RUNNING};
use crate::steps::{Moment, Shape};

/// Each running process has a bell on the board, and the conductor has the last.
const CONDUCTORS_BELL: usize = MAX_RUNNING;

#[derive(Serialize, Deserialize)]
enum WorkerOrder {
    /// Make the steps up to the horizon, and let the time pass until `micros`.
    Play {
        horizon: Horizon,
        micros: u64,
    },
    Fork {
        shape: Shape,
        bell: usize,
    },
    /// Finish the job.
    End,
}

/// What a process says at the end of a turn.
#[derive(Clone, Copy, Default, Serialize, Deserialize)]
pub(crate) struct Status {
    /// Of its next step.
    upcoming: Option<Moment>,
    /// Whether the allocator has threads, for which time must pass even between steps.
    has_background_threads: bool,
    /// In this turn.
    page_faults: u64,
    /// The anonymous memory that it took for the replay itself, as it started or was forked.
    pub(crate) setup_bytes: u64,
    /// How much its own heap has grown since then. Our pools keep their tables there.
    pub(crate) own_heap_growth: u64,
}
