//! An allocator that `-a` names, tried out in a worker process.

use std::mem::ManuallyDrop;
use std::time::Duration;

use super::trial::Trial;
use super::{Subject, Verdict};
use crate::Error;
use crate::allocator::{Allocator, AllocatorKind};
use crate::engine::PoolFigures;
use crate::steps::{Source, Tape};
use crate::worker::supervise::Limits;
use crate::worker::{Job, Task, Worker};

pub(crate) struct InWorker {
    name: String,
    worker: Worker,
}

impl InWorker {
    pub(crate) fn new(allocator: &Allocator, limits: Limits) -> Result<InWorker, Error> {
        if matches!(allocator.kind, AllocatorKind::Null) {
            return Err(Error::new(
                "`null` has no memory to verify; choose another allocator",
            ));
        }
        Ok(InWorker {
            name: allocator.to_string(),
            worker: Worker::new(allocator, limits)?,
        })
    }

    /// Discards whatever the allocator prints.
    pub(crate) fn quiet(self) -> InWorker {
        InWorker {
            worker: self.worker.quiet(),
            ..self
        }
    }
}

impl Subject for InWorker {
    fn name(&self) -> &str {
        &self.name
    }

    fn is_thread_safe(&self) -> bool {
        matches!(self.worker.allocator.kind, AllocatorKind::Library { .. })
    }

    fn is_pools(&self) -> bool {
        matches!(self.worker.allocator.kind, AllocatorKind::Pools(_))
    }

    fn timeout(&self) -> Duration {
        self.worker.limits.timeout
    }

    fn try_out(&self, source: &Source, trial: Trial, timeout: Duration) -> Result<Verdict, Error> {
        let (tape, _) = Tape::record(source)?;
        let mut worker = self.worker.clone();
        worker.limits.timeout = timeout;
        Ok(worker.run(&tape, &trial)?.unwrap_or_else(Verdict::from))
    }
}

impl Job for Trial {
    const NAME: &str = "verify";
    type Reply = Verdict;

    fn run(self, task: &Task) -> Result<Verdict, Error> {
        let mut engine = ManuallyDrop::new(task.engine());
        task.progress().exempt_present_memory();
        let mut verdict = self.replay(&mut engine, task.tape.play(), task.progress())?;
        // Our pools' peak may fall within a call, where no watcher sees it.
        let (peak, pools) = engine.footprints();
        verdict.usage.peak_footprint = peak;
        let figures = |pool: &PoolFigures| (pool.class.name().to_owned(), pool.peak_footprint);
        verdict.pools = pools.iter().map(figures).collect();
        Ok(verdict)
    }
}
