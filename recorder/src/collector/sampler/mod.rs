//! Reads the memory of the recorded processes, on a thread of its own. Nobody waits for it.
//!
//! A process's status is cheap enough to read always, and shows how much memory it has. A
//! [`Census`] shows whose that memory is. It costs more the more there is, so it is taken only when
//! the status has changed. A [`Look`] shows how much of a probed block has been used by now. Each of
//! the three gets only a small share of the time.

mod census;
mod inbox;
mod process;
mod sharing;

use std::collections::BTreeMap;
use std::sync::mpsc::{self, Receiver, RecvTimeoutError, Sender};
use std::time::{Duration, Instant};

pub(super) use census::Census;
pub(super) use inbox::{Inbox, Look, Post};
pub(super) use process::{Followed, differs_much};
use process::{LONGEST_PERIOD, SHORTEST_PERIOD};
use rustix::time::{ClockId, clock_gettime};

use crate::shared_memory::SharedMemory;
use crate::wire::segment::ImageId;

/// Statuses, censuses and looks may each take one part in this many of the time that passes.
const SHARE: u32 = 60;
/// How much unspent time each may save up for a burst.
const SAVINGS: Duration = Duration::from_millis(10);

/// Starts the sampler's thread, which follows each process that it is sent. It stops once every
/// sender is gone, or the recording has stopped.
pub(crate) fn start(memory: &'static SharedMemory) -> Sender<Followed> {
    let (sender, newcomers) = mpsc::channel();
    let sampler = Sampler {
        memory,
        newcomers,
        processes: Vec::new(),
    };
    std::thread::spawn(|| sampler.run());
    sender
}

/// Processor time that has been spent. It is a debt, which is paid off as time passes.
#[derive(Default)]
struct Spending(Duration);

impl Spending {
    fn has_room(&self) -> bool {
        self.0 < SAVINGS
    }

    fn on<T>(&mut self, work: impl FnOnce() -> T) -> T {
        let spent =
            || Duration::try_from(clock_gettime(ClockId::ThreadCPUTime)).unwrap_or_default();
        let (before, result) = (spent(), work());
        self.0 += spent().saturating_sub(before);
        result
    }
}

struct Sampler {
    memory: &'static SharedMemory,
    newcomers: Receiver<Followed>,
    /// Parents come before their children.
    processes: Vec<Followed>,
}

impl Sampler {
    fn run(mut self) {
        let [mut statuses, mut censuses, mut looks] = <[Spending; 3]>::default();
        let mut last = Instant::now();
        while !self.memory.segment().is_closed() {
            let now = Instant::now();
            for spending in [&mut statuses, &mut censuses, &mut looks] {
                spending.0 = spending.0.saturating_sub((now - last) / SHARE);
            }
            last = now;
            let mut families = self.take_in_changes();
            if statuses.has_room() {
                let due = self
                    .processes
                    .iter_mut()
                    .filter(|process| process.due <= now);
                statuses.on(|| due.for_each(|process| process.sample(self.memory, false, now)));
            }
            while censuses.has_room()
                && let Some(process) = longest_without_census(&mut self.processes, now)
            {
                censuses.on(|| process.sample(self.memory, true, now));
                families.push(process.family);
            }
            censuses.on(|| self.divide_shared_pages(&families));
            if looks.has_room() {
                self.look_at_probes(&mut looks, now);
            }
            self.deliver(now, !families.is_empty());

            let due = self.processes.iter().map(|process| process.due).min();
            let wait = due.map_or(LONGEST_PERIOD, |due| {
                (due - Instant::now()).max(SHORTEST_PERIOD)
            });
            match self.newcomers.recv_timeout(wait) {
                Ok(process) => self.add(process),
                Err(RecvTimeoutError::Timeout) => {}
                Err(RecvTimeoutError::Disconnected) => return,
            }
        }
    }

    /// Adds the processes that have begun, and drops those that have ended. Returns the families of
    /// the latter.
    fn take_in_changes(&mut self) -> Vec<ImageId> {
        while let Ok(process) = self.newcomers.try_recv() {
            self.add(process);
        }
        let gone = (self.processes).extract_if(.., |it| it.inbox.strong_count() == 0);
        gone.map(|process| process.family).collect()
    }

    fn add(&mut self, mut process: Followed) {
        let parent = self
            .processes
            .iter_mut()
            .find(|it| Some(it.image) == process.parent);
        if let Some(parent) = parent {
            process.descend_from(parent);
        }
        self.processes.push(process);
    }

    /// Takes the probes that have waited longest first.
    fn look_at_probes(&mut self, spending: &mut Spending, now: Instant) {
        let mut due = Vec::new();
        spending.on(|| {
            for (index, process) in self.processes.iter().enumerate() {
                due.extend(process.due_probes(now).into_iter().map(|it| (index, it)));
            }
            due.sort_by_key(|(_, watched)| watched.looked);
        });
        for (index, watched) in due {
            if !spending.has_room() {
                return;
            }
            spending.on(|| self.processes[index].look(self.memory, watched.probe, now));
        }
    }

    fn divide_shared_pages(&mut self, changed: &[ImageId]) {
        let mut families: BTreeMap<_, _> = changed.iter().map(|&it| (it, Vec::new())).collect();
        for process in &mut self.processes {
            if let Some(family) = families.get_mut(&process.family) {
                family.push(process);
            }
        }
        for family in families.into_values() {
            let shared: Vec<_> = family.iter().map(|it| it.shared.as_slice()).collect();
            let fractions = sharing::fractions(&shared);
            for (process, fraction) in family.into_iter().zip(fractions) {
                process.shared_fraction = fraction;
            }
        }
    }

    /// `to_all` also tells those with no other post of their shared fraction.
    fn deliver(&mut self, now: Instant, to_all: bool) {
        for process in &mut self.processes {
            let post = &mut process.unsent;
            if (to_all || !post.samples.is_empty() || !post.looks.is_empty())
                && let Some(inbox) = process.inbox.upgrade()
            {
                post.shared_fraction = Some(process.shared_fraction);
                inbox.post().append(post);
            }
        }
        if to_all || self.processes.iter().any(|it| it.changed == now) {
            self.memory.segment().wake_collector();
        }
    }
}

/// Of those whose censuses are equally old, it gives the first, so that parents go before children.
fn longest_without_census(processes: &mut [Followed], now: Instant) -> Option<&mut Followed> {
    let waiting = (processes.iter_mut().rev()).filter_map(|it| Some((it.census_age(now)?, it)));
    Some(waiting.max_by_key(|&(age, _)| age)?.1)
}
