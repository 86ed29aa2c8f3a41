//! An allocator under test, of which every trial gets a fresh copy in a process of its own.

use std::sync::atomic::AtomicBool;

use super::{Ignored, Trial};
use crate::Error;
#[cfg(feature = "cli")]
use crate::allocator::Allocator;
use crate::allocator::adapter::{Adapter, BufferSize, LEAST_AMPLE_BYTES};
use crate::allocator::{Backend, Setup};
use crate::engine::{Fault, Outcome};
use crate::steps::Tape;
use crate::worker::{Job, Limits, Worker, run_forked};

pub(crate) struct Subject<'a> {
    pub(crate) name: String,
    pub(crate) limits: Limits,
    /// A trial goes on past findings of these kinds, where it can.
    pub(crate) ignored: Ignored,
    backend: Backend<'a>,
    /// Without one, trials are forked copies of this process.
    worker: Option<Worker>,
    /// Whether every copy hung the last time that one was tried for held locks.
    has_given_up: AtomicBool,
}

impl<'a> Subject<'a> {
    /// An allocator that `-a` names.
    #[cfg(feature = "cli")]
    pub(crate) fn in_worker(allocator: &Allocator, limits: Limits) -> Result<Subject<'a>, Error> {
        if !allocator.has_memory() {
            let advice = "has no memory to verify; choose another allocator";
            return Err(Error::new(format!("`{allocator}` {advice}")));
        }
        Worker::new(allocator, limits).map(Subject::of_worker)
    }

    #[cfg(feature = "cli")]
    pub(crate) fn of_worker(worker: Worker) -> Subject<'a> {
        let backend = worker.allocator.backend_for(&Default::default());
        let subject =
            Subject::in_this_program(&worker.allocator.to_string(), backend, worker.limits);
        let worker = Some(worker);
        Subject { worker, ..subject }
    }

    pub(crate) fn in_this_program(name: &str, backend: Backend<'a>, limits: Limits) -> Subject<'a> {
        Subject {
            name: name.to_owned(),
            limits,
            ignored: Ignored::default(),
            backend,
            worker: None,
            has_given_up: AtomicBool::new(false),
        }
    }

    /// Gives a heap over a buffer one size for every trace: the user's, or the first of the ample
    /// ones that it takes.
    pub(crate) fn in_fixed_buffer(mut self) -> Result<Subject<'a>, Error> {
        let is_unsized = |it: &&Worker| {
            it.allocator.adapter().is_some_and(Adapter::has_buffer)
                && it.allocator.buffer().is_none()
        };
        let Some(worker) = self.worker().filter(is_unsized) else {
            return Ok(self);
        };
        let tape = Tape::of_text("pool-create pool=0x1\nlargest size=0\n".into())?;
        for size in BufferSize::Ample(LEAST_AMPLE_BYTES).to_try() {
            let sized = worker.with_settings(worker.allocator.in_buffer(size));
            let finding = sized.run(&tape, &Trial::default())?.finding;
            if finding.is_none_or(|it| it.fault != Fault::FailedCall) {
                (self.name, self.worker) = (sized.allocator.to_string(), Some(sized));
                break;
            }
        }
        Ok(self)
    }

    /// Discards whatever the allocator prints in a worker.
    #[cfg(feature = "cli")]
    pub(crate) fn quiet(self) -> Subject<'a> {
        Subject {
            worker: self.worker.map(Worker::quiet),
            ..self
        }
    }

    /// None for an allocator of this program.
    pub(crate) fn setup(&self) -> Option<&Setup> {
        self.worker.as_ref().map(|worker| &worker.setup)
    }

    /// Its worker, for measuring it without finding its library again.
    #[cfg(feature = "cli")]
    pub(crate) fn into_worker(self) -> Option<Worker> {
        self.worker
    }

    /// Whether it may be called from any thread.
    pub(crate) fn is_thread_safe(&self) -> bool {
        self.backend.is_thread_safe()
    }

    /// Whether it is our pools, which need no frees before they are destroyed.
    pub(crate) fn is_pools(&self) -> bool {
        matches!(self.backend, Backend::Pools(..))
    }

    /// Whether it is a process's malloc, with all the entry points that it may have.
    pub(crate) fn is_malloc(&self) -> bool {
        matches!(&self.backend, Backend::Single(single) if single.is_malloc)
    }

    pub(crate) fn worker(&self) -> Option<&Worker> {
        self.worker.as_ref()
    }

    /// Does a job on a fresh copy of the allocator.
    pub(crate) fn run<J: Job + Copy>(
        &self,
        tape: &Tape,
        job: &J,
        limits: Limits,
    ) -> Result<Outcome<J::Seen>, Error> {
        if let Some(worker) = &self.worker {
            let mut worker = Worker::clone(worker);
            worker.limits = limits;
            return worker.run(tape, job);
        }
        run_forked(&self.backend, &self.has_given_up, limits, tape, *job)
    }
}
