//! The two ways to get a trace's steps: [`Steps`] are asked for, and a [`Sink`] is given them.

use std::thread::{self, Scope};

use heapreplay_format::Reader;

use super::ahead::Ahead;
use super::pass::Pass;
use super::{Batches, Source, Step, Summary};
use crate::Error;
use crate::steps::tree::Milestone;

/// Takes the steps of each process that is replayed. It knows them by their places among those.
pub(crate) trait Sink {
    /// Whether it can do without the steps before the trace's first module, frame or stack.
    const SKIPS_TO_CALL_SITES: bool = false;

    /// The process starts. If it was forked, it has so many slots of its parent's.
    fn start(&mut self, _process: usize, _parent: Option<usize>, _slots: usize) {}

    fn write(&mut self, _process: usize, _steps: &[Step]) -> Result<(), Error> {
        Ok(())
    }

    /// `summary` is of that process alone.
    fn end(&mut self, _process: usize, _summary: &Summary) -> Result<(), Error> {
        Ok(())
    }
}

impl Sink for () {}

/// A closure sees the steps, whichever process they are of.
impl<F: FnMut(&[Step])> Sink for F {
    fn write(&mut self, _: usize, steps: &[Step]) -> Result<(), Error> {
        self(steps);
        Ok(())
    }
}

impl Source {
    /// Gives `sink` the steps of each process. A lone process has no milestones.
    pub(crate) fn translate<S: Sink>(
        &self,
        sink: &mut S,
    ) -> Result<(Summary, Vec<Milestone>), Error> {
        // With no steps to make, a second thread would cost more than it saves.
        thread::scope(|scope| {
            let mut steps =
                Steps::of_each_process(self, (!S::SKIPS_TO_CALL_SITES).then_some(scope))?;
            steps.pass.keeps_steps = !S::SKIPS_TO_CALL_SITES;
            while !steps.fill(sink)?.is_empty() {}
            Ok(steps.pass.close())
        })
    }
}

enum Records {
    Here(Reader),
    Ahead(Ahead),
}

/// One pass over a trace, as steps.
pub(crate) struct Steps {
    records: Records,
    pub(super) pass: Pass,
    failure: Option<Error>,
}

impl Steps {
    /// It refuses several processes, as each of them has slots of its own. Given a scope, it decodes
    /// on a thread of that.
    pub(crate) fn new<'a>(
        source: &Source,
        scope: Option<&'a Scope<'a, '_>>,
    ) -> Result<Steps, Error> {
        source.refuse_tree()?;
        Steps::of_each_process(source, scope)
    }

    fn of_each_process<'a>(
        source: &Source,
        scope: Option<&'a Scope<'a, '_>>,
    ) -> Result<Steps, Error> {
        let records = match (scope, source.trace.reader()?) {
            (Some(scope), reader) => Records::Ahead(Ahead::new(scope, reader)?),
            (None, reader) => Records::Here(reader),
        };
        Ok(Steps {
            records,
            pass: Pass::new(source),
            failure: None,
        })
    }

    /// The next steps, which `sink` has seen, or none at the end. A failure is kept until the steps
    /// before it have been taken.
    fn fill(&mut self, sink: &mut impl Sink) -> Result<&[Step], Error> {
        Step::clear(&mut self.pass.steps);
        while self.pass.steps.is_empty() {
            self.failure.take().map_or(Ok(()), Err)?;
            let records = match &mut self.records {
                Records::Here(reader) => reader.next_batch()?,
                Records::Ahead(ahead) => ahead.next_batch()?,
            };
            if records.is_empty() {
                self.pass.end_all(sink)?;
                break;
            }
            self.failure = self.pass.take_all(records, sink).err();
        }
        Ok(&self.pass.steps)
    }

    /// Translates whatever is left, and returns the counts for the whole trace.
    pub(crate) fn finish(mut self) -> Result<Summary, Error> {
        self.pass.keeps_steps = false;
        while !self.next_batch()?.is_empty() {}
        Ok(self.pass.close().0)
    }
}

// SAFETY: translation refuses whatever is not consistent, and a property test holds it to that.
unsafe impl Batches for Steps {
    fn next_batch(&mut self) -> Result<&[Step], Error> {
        self.fill(&mut ())
    }
}
