//! The smallest buffer in which a heap runs a trace.

mod search;

use std::collections::BTreeMap;
use std::time::Duration;

use serde::{Deserialize, Serialize};

use self::search::Search;
use crate::Error;
use crate::engine::{Clock, Fault, Outcome, Reported, Threads};
use crate::steps::Translation;
use crate::verify::history::Explained;
use crate::verify::{self, Subject, Trial};
use crate::worker::{Job, Task, Worker};

/// What one heap needs. The names are JSON keys.
#[derive(Serialize)]
pub(crate) struct Fitted {
    pub(crate) allocator: String,
    /// Every size that was tried is a multiple of it.
    pub(crate) alignment: u64,
    pub(crate) smallest_heap_bytes: Option<u64>,
    /// None if the largest size that was tried failed.
    pub(crate) all_work_from_bytes: Option<u64>,
    /// The first size above the smallest that failed.
    pub(crate) fails_again_at_bytes: Option<u64>,
    pub(crate) sizes_tried: usize,
    pub(crate) largest_tried_bytes: u64,
    /// What fails just below the smallest size.
    pub(crate) fails_below: Option<Reported>,
    /// Why no size works, or a fault in the smallest or in a larger one.
    pub(crate) finding: Option<Explained>,
}

/// Refuses an allocator that cannot be given a buffer. Otherwise returns the unit of its sizes.
pub(crate) fn unit_of(worker: &Worker) -> Result<u64, Error> {
    let heap = &worker.allocator;
    heap.buffer_unit().ok_or_else(|| {
        Error::new(format!(
            "{heap} has no buffer to size: `fit` takes a pool class, or a library that exports \
             heapreplay_heap_init"
        ))
    })
}

/// `begin` hears of each size. Sampling around the answer stops after `time`.
pub(crate) fn fit(
    worker: &Worker,
    translation: &Translation,
    time: Duration,
    begin: &(dyn Fn(u64) + Sync),
) -> Result<Fitted, Error> {
    let sized = |size| {
        worker
            .with_settings(worker.allocator.in_buffer(size))
            .quiet()
    };
    let mut search = Search {
        unit: unit_of(worker)?,
        live_bytes: translation.tape.largest_member().peak_live_bytes,
        most_bytes: worker.limits.memory / 2,
        time,
        attempt: &|size| {
            begin(size);
            Ok(sized(size).run(&translation.tape, &Fitting)?.finding)
        },
        tried: BTreeMap::new(),
    };
    search.run()?;
    let (smallest, tried) = (search.smallest(), &search.tried);
    let failed = |sizes| (tried.range(sizes)).filter_map(|(&size, it)| Some((size, it.as_ref()?)));
    let finding = match smallest {
        // A heap that lets blocks overlap would fit in very little.
        Some(size) => {
            let subject = Subject::of_worker(sized(size));
            let verified = verify::verify(&subject, &translation.tape, Trial::on(Threads::One))?;
            // A larger buffer may be refused, but nothing worse may happen in it.
            let mut above = failed(size..u64::MAX).map(|(_, it)| it);
            let fault = above.find(|it| it.fault != Fault::FailedCall);
            verified.finding.or(fault.cloned())
        }
        // The size that got furthest says most, and a fault says more than a refusal.
        None => (failed(0..u64::MAX).map(|(_, it)| it))
            .max_by_key(|it| (it.at.event, it.fault != Fault::FailedCall))
            .cloned(),
    };
    let below = smallest.and_then(|size| failed(0..size).next_back());
    Ok(Fitted {
        allocator: worker.allocator.to_string(),
        alignment: search.unit,
        smallest_heap_bytes: smallest,
        all_work_from_bytes: search.all_work_from(),
        fails_again_at_bytes: smallest.and_then(|size| Some(failed(size..u64::MAX).next()?.0)),
        sizes_tried: tried.len(),
        largest_tried_bytes: tried.keys().next_back().copied().unwrap_or(0),
        fails_below: below.map(|(_, finding)| finding.reported()),
        finding: (finding.map(|it| Explained::new(&translation.source, it))).transpose()?,
    })
}

/// The job of one size: the calls alone, on one thread.
#[derive(Serialize, Deserialize)]
pub(crate) struct Fitting;

impl Job for Fitting {
    const NAME: &str = "fit";
    type Seen = ();

    fn run(self, task: &Task<'_, '_>) -> Result<Outcome, Error> {
        task.replay(Threads::One, Clock::Real, &mut ())
    }
}
