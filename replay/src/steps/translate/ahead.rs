//! Decodes a trace on a second thread, a little ahead of its translation.

use std::sync::mpsc::{self, Receiver, Sender};
use std::thread::Scope;

use heapreplay_format::{Reader, Record};

use crate::Error;

/// Enough records that to wake a thread for each batch costs little.
const BATCH_RECORDS: usize = 8192;
/// A batch is given out in pieces of this many, whose steps stay in the processor's cache.
const PIECE_RECORDS: usize = 256;

/// The records, as the second thread hands them over.
pub(super) struct Ahead {
    decoded: Receiver<Result<Vec<Record>, heapreplay_format::Error>>,
    /// Takes each batch back, to be filled again.
    spent: Sender<Vec<Record>>,
    batch: Vec<Record>,
    given: usize,
}

impl Ahead {
    /// The thread ends with the trace, or soon after this is dropped.
    pub(super) fn new<'a>(scope: &'a Scope<'a, '_>, mut reader: Reader) -> Result<Ahead, Error> {
        let (hand_over, decoded) = mpsc::sync_channel(2);
        let (spent, reusable) = mpsc::channel::<Vec<Record>>();
        let decode = move || loop {
            let mut batch = reusable.try_recv().unwrap_or_default();
            batch.clear();
            while batch.len() < BATCH_RECORDS {
                match reader.next_batch() {
                    Ok(records @ [_, ..]) => batch.extend_from_slice(records),
                    last => {
                        hand_over.send(Ok(batch)).ok()?;
                        return hand_over.send(last.map(|_| Vec::new())).ok();
                    }
                }
            }
            hand_over.send(Ok(batch)).ok()?;
        };
        let started = std::thread::Builder::new().spawn_scoped(scope, decode);
        started.map_err(Error::io("starting a thread to decode the trace"))?;
        Ok(Ahead {
            decoded,
            spent,
            batch: Vec::new(),
            given: 0,
        })
    }

    /// As [`Reader::next_batch`].
    pub(super) fn next_batch(&mut self) -> Result<&[Record], heapreplay_format::Error> {
        while self.given == self.batch.len()
            && let Ok(batch) = self.decoded.recv()
        {
            // It fails only once the second thread has handed over the last batch.
            let _ = self.spent.send(std::mem::replace(&mut self.batch, batch?));
            self.given = 0;
        }
        let start = self.given;
        self.given = self.batch.len().min(start + PIECE_RECORDS);
        Ok(&self.batch[start..self.given])
    }
}
