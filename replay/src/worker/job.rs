//! Work for a supervised process, and what it has to work with.

use std::os::fd::RawFd;

use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use crate::Error;
use crate::allocator::Backend;
use crate::engine::{Apart, Clock, Outcome, Progress, Replay, Threads, Watcher};
use crate::steps::{Shape, Tape};

/// The first argument of a worker whose own data must stay out of malloc.
pub(super) const MALLOC_WORKER: &str = "--worker-on-malloc";
/// The first argument of any other. There the data of our pools counts as in any program.
pub(super) const POOL_WORKER: &str = "--worker-on-pools";

/// Work for a supervised process. Each kind has a line in `cli::jobs`.
pub(crate) trait Job: Serialize + DeserializeOwned {
    const NAME: &str;
    /// What it finds out. After a crash that is the default.
    type Seen: Serialize + DeserializeOwned + Default;

    fn run(self, task: &Task<'_, '_>) -> Result<Outcome<Self::Seen>, Error>;
}

/// What a worker is sent.
#[derive(Serialize, Deserialize)]
pub(super) struct Request {
    pub(super) allocator: String,
    pub(super) apart: Apart,
    pub(super) memory_budget: u64,
    pub(super) tape: (RawFd, Shape),
    pub(super) job_name: String,
    pub(super) job: Vec<u8>,
}

/// What a job has to work with.
pub(crate) struct Task<'a, 'heap> {
    pub(crate) backend: &'a Backend<'heap>,
    pub(crate) apart: &'a Apart,
    pub(crate) memory_budget: u64,
    pub(crate) tape: &'a Tape,
    pub(crate) progress: &'static Progress,
    /// The clock of a replay that does not keep the pace.
    pub(crate) clock: Clock,
}

impl Task<'_, '_> {
    /// Replays the tape. The memory budget applies from the first call.
    pub(crate) fn replay(
        &self,
        threads: Threads,
        clock: Clock,
        watcher: &mut impl Watcher,
    ) -> Result<Outcome, Error> {
        let (shape, budget) = (&self.tape.shape, self.memory_budget);
        let mut player = self.tape.play();
        Replay::supervised(self.backend, budget, shape, self.progress, threads, clock)?
            .setting_apart(self.apart)?
            .run(&mut player, watcher)
    }
}
