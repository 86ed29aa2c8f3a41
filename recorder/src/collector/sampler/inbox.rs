//! What the sampler and the collector share about one process.

use std::collections::BTreeMap;
use std::io;
use std::sync::atomic::AtomicU32;
use std::sync::{Mutex, MutexGuard, PoisonError};
use std::time::Instant;

use super::census::Census;
use crate::collector::proc::{Pid, Status};
use crate::wire::probe::{Found, Probe};

/// What was found of a process at one moment.
pub(crate) struct Sample {
    /// The thread through which it was read.
    pub(crate) thread: Pid,
    pub(crate) status: Option<Status>,
    pub(crate) cpu_micros: Option<u64>,
    /// Taken just before the status, so that growth meanwhile is not counted twice.
    /// No more follow one that has failed.
    pub(crate) census: Option<io::Result<Census>>,
}

/// What a look at a probe has found.
pub(crate) struct Look {
    pub(crate) address: u64,
    pub(crate) number: u32,
    pub(crate) found: Vec<Found>,
}

#[derive(Default)]
pub(crate) struct Post {
    pub(crate) looks: Vec<Look>,
    pub(crate) samples: Vec<Sample>,
    /// The part of its shared pages that falls to the process. It comes with all post.
    pub(crate) shared_fraction: Option<f64>,
}

impl Post {
    pub(super) fn append(&mut self, later: &mut Post) {
        self.looks.append(&mut later.looks);
        self.samples.append(&mut later.samples);
        self.shared_fraction = later.shared_fraction.take().or(self.shared_fraction);
    }
}

/// A live probe, as the sampler knows it.
#[derive(Clone, Copy)]
pub(super) struct Watched {
    pub(super) probe: Probe,
    pub(super) born: Instant,
    pub(super) looked: Instant,
    /// How many bytes the last look found used.
    pub(super) found: Option<u64>,
}

/// The sampler follows a process for as long as the collector keeps this.
#[derive(Default)]
pub(crate) struct Inbox {
    /// How many censuses have begun that the collector has not taken in.
    pub(crate) censuses_under_way: AtomicU32,
    post: Mutex<Post>,
    probes: Mutex<BTreeMap<u32, Watched>>,
}

impl Inbox {
    pub(super) fn post(&self) -> MutexGuard<'_, Post> {
        self.post.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// The live probes, by number.
    pub(super) fn probes(&self) -> MutexGuard<'_, BTreeMap<u32, Watched>> {
        self.probes.lock().unwrap_or_else(PoisonError::into_inner)
    }

    pub(crate) fn forked(&self) -> Inbox {
        Inbox {
            probes: self.probes().clone().into(),
            ..Inbox::default()
        }
    }

    /// If the sampler is adding to the post, that is left for the next time.
    pub(crate) fn empty_into(&self, post: &mut Post) {
        if let Ok(mut new) = self.post.try_lock() {
            post.append(&mut new);
        }
    }

    pub(crate) fn watch(&self, probe: Probe) {
        let now = Instant::now();
        let watched = Watched {
            probe,
            born: now,
            looked: now,
            found: None,
        };
        self.probes().insert(probe.number, watched);
    }

    pub(crate) fn forget(&self, number: u32) {
        self.probes().remove(&number);
    }
}
