//! Keeps a profile's file current while a program is being recorded.
//!
//! The program waits whenever the collector does, so each save has a thread of its own.

use std::sync::{Arc, Mutex, PoisonError};
use std::thread::{self, JoinHandle};
use std::time::{Duration, Instant};

use heapreplay_format::Record;

use super::{Builder, Changes, Profile, Saved, Store};
use crate::Error;

const SAVE_INTERVAL: Duration = Duration::from_millis(500);

pub(crate) struct LiveProfile {
    builder: Builder,
    backlog: Arc<Mutex<Backlog>>,
    saver: Option<JoinHandle<()>>,
    /// When a save was last seen to be under way.
    last_busy: Instant,
}

/// The figures that are not yet in the file.
struct Backlog {
    store: Store,
    fresh: Changes,
    unsaved: Profile,
}

impl LiveProfile {
    pub(crate) fn new(store: Store) -> LiveProfile {
        let (builder, fresh, unsaved) = Default::default();
        LiveProfile {
            builder,
            backlog: Arc::new(Mutex::new(Backlog {
                store,
                fresh,
                unsaved,
            })),
            saver: None,
            last_busy: Instant::now(),
        }
    }

    /// Takes in the next record or, given none, starts a save if it is time to.
    pub(crate) fn observe(&mut self, record: Option<&Record>) {
        if let Some(record) = record {
            self.builder.apply(record);
        } else if self.saver.is_some() {
            self.saver.take_if(|saver| saver.is_finished());
            self.last_busy = Instant::now();
        } else if self.last_busy.elapsed() >= SAVE_INTERVAL {
            self.start_save();
            self.last_busy = Instant::now();
        }
    }

    fn start_save(&mut self) {
        let changes = self.builder.take();
        let has_news = with(&self.backlog, |backlog| {
            backlog.fresh.extend(changes);
            !(backlog.fresh.is_empty() && backlog.unsaved.is_empty())
        });
        if has_news {
            // The thread inherits our signal mask, so it takes none of the signals meant for the collector.
            let backlog = self.backlog.clone();
            let save = move || with(&backlog, Backlog::try_save);
            self.saver = thread::Builder::new().spawn(save).ok();
        }
    }

    pub(crate) fn finish(mut self) -> Result<Saved, Error> {
        self.saver.take().map(JoinHandle::join);
        with(&self.backlog, |backlog| {
            backlog.fresh.extend(self.builder.take());
            match backlog.gather() {
                true => backlog.store.add(&backlog.unsaved),
                false => Ok(Saved::InProfile),
            }
        })
    }
}

impl Backlog {
    /// Sums the fresh figures into the unsaved ones, and says whether there are any.
    fn gather(&mut self) -> bool {
        self.unsaved.merge(&std::mem::take(&mut self.fresh).into());
        !self.unsaved.is_empty()
    }

    /// After a failure the figures stay for next time, and `finish` reports one that lasts.
    fn try_save(&mut self) {
        if self.gather() && self.store.try_add(&self.unsaved).unwrap_or(false) {
            self.unsaved = Profile::default();
        }
    }
}

fn with<T>(backlog: &Mutex<Backlog>, work: impl FnOnce(&mut Backlog) -> T) -> T {
    work(&mut backlog.lock().unwrap_or_else(PoisonError::into_inner))
}

#[cfg(test)]
mod tests {
    use std::fs::{self, File};
    use std::process::Command;

    use heapreplay_format::{Address, Event};

    use super::*;

    #[test]
    fn a_stuck_save_holds_up_no_record_and_loses_none() {
        let folder = tempfile::tempdir().unwrap();
        let (path, aside) = (folder.path().join("p"), folder.path().join("aside"));
        let mut live = LiveProfile::new(Store::new(&path).unwrap());
        // Opening a FIFO to write waits for a reader.
        assert!(
            Command::new("mkfifo")
                .arg(&path)
                .status()
                .unwrap()
                .success()
        );
        for address in [0x10, 0x20].map(Address) {
            let event = Event::Alloc {
                pool: Address(0),
                address,
                size: 8,
                align: 0,
                zeroed: false,
                stack: 0,
            };
            live.observe(Some(&Record {
                process: 0,
                thread: 0,
                micros: 0,
                event,
            }));
            live.last_busy -= SAVE_INTERVAL;
            live.observe(None);
            assert!(live.saver.is_some());
        }
        fs::rename(&path, &aside).unwrap();
        let _reader = File::options().read(true).write(true).open(aside).unwrap();
        live.finish().unwrap();
        assert_eq!(Store::new(&path).unwrap().read().unwrap().total().calls, 2);
    }
}
