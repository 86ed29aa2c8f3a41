//! Decodes and translates on a second thread, a little ahead of whoever takes the steps.

use std::sync::mpsc::{self, Receiver, Sender};

use super::{Batches, Step, Steps};
use crate::Error;

/// Enough steps that to wake a thread for each batch costs little.
const BATCH_STEPS: usize = 4096;
const QUEUED_BATCHES: usize = 2;

/// The steps, as the second thread hands them over.
pub(crate) struct Ahead {
    translated: Receiver<Result<Vec<Step>, Error>>,
    /// Takes each batch back, to be filled again.
    spent: Sender<Vec<Step>>,
    batch: Vec<Step>,
}

impl Steps {
    /// Gives `take` all the steps. If it stops early, some more may have been translated.
    pub(crate) fn translate_ahead<T>(
        &mut self,
        take: impl FnOnce(&mut Ahead) -> Result<T, Error>,
    ) -> Result<T, Error> {
        let (hand_over, translated) = mpsc::sync_channel(QUEUED_BATCHES);
        let (spent, reusable) = mpsc::channel();
        let translate = move || {
            loop {
                self.feed.translator.steps = reusable.try_recv().unwrap_or_default();
                let filled = self.fill(BATCH_STEPS);
                let batch = filled.map(|()| std::mem::take(&mut self.feed.translator.steps));
                let is_last = !batch.as_ref().is_ok_and(|it| !it.is_empty());
                if hand_over.send(batch).is_err() || is_last {
                    return;
                }
            }
        };
        std::thread::scope(|scope| {
            let started = std::thread::Builder::new().spawn_scoped(scope, translate);
            started.map_err(Error::io("starting a thread to translate the trace"))?;
            take(&mut Ahead {
                translated,
                spent,
                batch: Vec::new(),
            })
        })
    }
}

// SAFETY: these are the steps of one translation, in their order.
unsafe impl Batches for Ahead {
    fn next_batch(&mut self) -> Result<&[Step], Error> {
        Step::clear(&mut self.batch);
        // Both calls fail only once the second thread has handed over the last batch.
        let _ = self.spent.send(std::mem::take(&mut self.batch));
        self.batch = self.translated.recv().unwrap_or(Ok(Vec::new()))?;
        Ok(&self.batch)
    }
}
