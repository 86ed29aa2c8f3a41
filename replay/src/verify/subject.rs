//! An allocator under test, of which every trial gets a fresh copy in a process of its own.

use std::time::Duration;

use super::trial::{Checks, Trial};
use crate::Error;
use crate::allocator::{Allocator, Backend, Setup};
use crate::engine::Outcome;
use crate::steps::Tape;
use crate::system::thread;
use crate::worker::{Limits, Worker, run_forked};

#[derive(Debug, thiserror::Error)]
#[error("`{0}` has no memory to verify; choose another allocator")]
struct NoMemory(String);

pub(crate) struct Subject<'a> {
    pub(crate) name: String,
    pub(crate) limits: Limits,
    backend: Backend<'a>,
    /// Without one, trials are forked copies of this process.
    worker: Option<Box<Worker>>,
}

impl<'a> Subject<'a> {
    /// An allocator that `-a` names.
    pub(crate) fn in_worker(allocator: &Allocator, limits: Limits) -> Result<Subject<'a>, Error>
    where
        'a: 'static,
    {
        let name = allocator.to_string();
        if !allocator.has_memory() {
            return Err(NoMemory(name).into());
        }
        Ok(Subject {
            worker: Some(Box::new(Worker::new(allocator, limits)?)),
            ..Subject::in_this_program(&name, allocator.backend(), limits)
        })
    }

    pub(crate) fn in_this_program(name: &str, backend: Backend<'a>, limits: Limits) -> Subject<'a> {
        Subject {
            name: name.to_owned(),
            limits,
            backend,
            worker: None,
        }
    }

    /// Discards whatever the allocator prints in a worker.
    pub(crate) fn quiet(self) -> Subject<'a> {
        Subject {
            worker: self.worker.map(|worker| Box::new(worker.quiet())),
            ..self
        }
    }

    /// None for an allocator of this program.
    pub(crate) fn setup(&self) -> Option<&Setup> {
        self.worker.as_ref().map(|worker| &worker.setup)
    }

    /// Its worker, for measuring it without finding its library again.
    pub(crate) fn into_worker(self) -> Option<Worker> {
        self.worker.map(|worker| *worker)
    }

    /// Whether it may be called from any thread.
    pub(crate) fn is_thread_safe(&self) -> bool {
        self.backend.is_thread_safe()
    }

    /// Whether it is our pools, which need no frees before they are destroyed.
    pub(crate) fn is_pools(&self) -> bool {
        matches!(self.backend, Backend::Pools(_))
    }

    /// Whether a trial may start with a lock held by a thread that is not in the copy.
    pub(super) fn may_inherit_a_lock(&self) -> bool {
        self.worker.is_none() && thread::count() > 1
    }

    pub(super) fn try_out(
        &self,
        tape: &Tape,
        trial: Trial,
        timeout: Duration,
    ) -> Result<Outcome<Checks>, Error> {
        let limits = Limits {
            timeout,
            ..self.limits
        };
        let Some(worker) = &self.worker else {
            return run_forked(&self.backend, limits, tape, trial);
        };
        let mut worker = Worker::clone(worker);
        worker.limits = limits;
        worker.run(tape, &trial)
    }
}
