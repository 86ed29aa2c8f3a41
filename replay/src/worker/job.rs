//! Work for a supervised process, and what it has to work with.

use std::os::fd::RawFd;

use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use super::board::Board;
use super::turns::{Membership, take_turns};
use crate::Error;
use crate::allocator::Backend;
use crate::engine::{Clock, Outcome, Progress, Replay, Threads, Watcher};
use crate::steps::{Shape, Tape, TapeSteps};

/// The first argument of a worker whose own data must stay out of malloc. Every worker of a tree with
/// forks gets it, since data that forks share could not be told from the allocator's.
pub(super) const MALLOC_WORKER: &str = "--worker-on-malloc";
/// The first argument of any other worker. There our pools' own tables are on the malloc heap, and
/// count as they would in any program.
pub(super) const POOL_WORKER: &str = "--worker-on-pools";

/// Work for a supervised process. Each kind has a line in `cli::jobs`.
pub(crate) trait Job: Serialize + DeserializeOwned {
    const NAME: &str;
    /// Whether it gets the huge pages of the recorded machine. If not, it gets none.
    const HAS_HUGE_PAGES: bool = false;
    /// What it finds out. After a crash that is the default.
    type Seen: Serialize + DeserializeOwned + Default;

    fn run(self, task: &Task<'_, '_>) -> Result<Outcome<Self::Seen>, Error>;

    /// Whether a process that was forked goes on with its parent's heap. If not, it starts afresh,
    /// and the job must cope with steps on blocks that it has not made.
    fn inherits(&self) -> bool {
        true
    }

    /// What two processes saw together. The second ended later.
    fn join(_first: Self::Seen, second: Self::Seen) -> Self::Seen {
        second
    }
}

/// What a worker is sent.
#[derive(Serialize, Deserialize)]
pub(super) struct WorkerRequest {
    pub(super) allocator: String,
    pub(super) library_to_open: Option<String>,
    pub(super) lifts_threshold: bool,
    pub(super) memory_budget: u64,
    pub(super) tape: (RawFd, Shape),
    /// The process with the most live bytes. A buffer is sized for that, as a fork inherits it.
    pub(super) largest: Shape,
    pub(super) membership: Membership,
    pub(super) job_name: String,
    pub(super) job: Vec<u8>,
}

/// What a job has to work with.
pub(crate) struct Task<'a, 'heap> {
    pub(crate) backend: &'a Backend<'heap>,
    pub(crate) memory_budget: u64,
    pub(crate) tape: &'a Tape,
    pub(crate) progress: &'static Progress,
    /// The clock to use without `--pace`.
    pub(crate) clock: Clock,
    pub(super) board: &'static Board,
    pub(super) membership: Membership,
}

impl<'heap> Task<'_, 'heap> {
    /// Replays the tape. The memory budget applies from the first call. A heap that serves all the
    /// pools gets no calls of the carved ones, as it has served their hosts.
    pub(crate) fn replay(
        &self,
        threads: Threads,
        clock: Clock,
        watcher: &mut impl Watcher,
    ) -> Result<Outcome, Error> {
        let (shape, mut player) = (&self.tape.shape, self.tape.play());
        player.skips_carved = shape.has_carved_pools && self.backend.has_one_heap();
        self.replay_steps(shape, &mut player, threads, clock, watcher)
    }

    /// As [`Task::replay`], for steps that are made from the tape's.
    pub(crate) fn replay_steps<'tape>(
        &self,
        shape: &Shape,
        steps: &mut impl TapeSteps<'tape>,
        threads: Threads,
        clock: Clock,
        watcher: &mut impl Watcher,
    ) -> Result<Outcome, Error> {
        let mut replay = self.start(shape, threads, clock)?;
        replay.set_apart(&self.membership.apart)?;
        take_turns(self, replay, threads, steps, watcher)
    }

    pub(crate) fn is_supervised(&self) -> bool {
        self.membership.supervisor != 0
    }

    /// From now on a crash leaves last words, if there is a supervisor to read them.
    pub(crate) fn trace_crashes(&self) {
        if self.is_supervised() {
            super::last_words::trace_crashes();
        }
    }

    /// Readies this process for a replay.
    pub(crate) fn start(
        &self,
        shape: &Shape,
        threads: Threads,
        clock: Clock,
    ) -> Result<Replay<'heap>, Error> {
        // A process may have turned them off after it was forked.
        if shape.machine.has_no_huge_pages() {
            // It fails only where there are none.
            let _ = rustix::thread::disable_transparent_huge_pages(true);
        }
        // Of several threads at their events, only the one that crashes can say that it was.
        if threads != Threads::One {
            self.trace_crashes();
        }
        let budget = self.memory_budget;
        Replay::supervised(self.backend, budget, shape, self.progress, threads, clock)
    }
}
