//! Reads one process, and knows when that is due.

use std::fs::File;
use std::ops::Range;
use std::os::unix::fs::FileExt;
use std::sync::Weak;
use std::sync::atomic::Ordering;
use std::time::{Duration, Instant};

use super::census::{Census, outer_pid};
use super::inbox::{Inbox, Look, Post, Sample, Watched};
use crate::collector::proc::{self, Holders, Pagemap, Pid, Status};
use crate::shared_memory::SharedMemory;
use crate::wire::probe::{Probe, Run};
use crate::wire::segment::ImageId;
use crate::wire::sys::Unreadable;

/// A process or a probe is read at this fraction of its age. For a process, that is at least as often
/// as `CHANGING_PERIOD`, and then at this fraction of the time for which it has not changed.
const PERIOD_DIVISOR: u32 = 20;
pub(super) const SHORTEST_PERIOD: Duration = Duration::from_millis(2);
const CHANGING_PERIOD: Duration = Duration::from_millis(10);
pub(super) const LONGEST_PERIOD: Duration = Duration::from_millis(100);
/// A change of less than this fraction waits for its census until `LONGEST_PERIOD` after the last.
const PRESSING_DIVISOR: u64 = 32;
/// How often a process with shared pages gets a census regardless. A page stops being shared when a
/// parent or child writes to it, and no status shows that.
const SHARING_PERIOD: Duration = Duration::from_millis(500);

/// Whether a size has changed by enough to matter.
pub(crate) fn differs_much(new: u64, old: u64) -> bool {
    new.abs_diff(old) > (old / 256).max(32 << 10)
}

fn has_changed(new: &Status, old: &Status) -> bool {
    differs_much(new.anonymous, old.anonymous) || differs_much(new.peak_resident, old.peak_resident)
}

/// A process that the sampler follows.
pub(crate) struct Followed {
    pub(super) image: ImageId,
    pub(super) parent: Option<ImageId>,
    /// The image that it descends from by forks alone, or else its own.
    pub(super) family: ImageId,
    pid: Pid,
    /// The pid that it has for us, if it is in a pid namespace. It is then read through that.
    outer_pid: Option<Pid>,
    pub(super) inbox: Weak<Inbox>,
    began: Instant,
    /// When its memory was last found changed, and when it was last found to have run.
    pub(super) changed: Instant,
    ran: Instant,
    /// When its status is next to be read.
    pub(super) due: Instant,
    status: Status,
    cpu_micros: Option<u64>,
    /// Its status before the last census, and the time of that. None if a fork has outdated it.
    pub(super) counted: Option<(Status, Instant)>,
    /// Whether its ids are known to lead to the right process. A census shows that.
    is_recognised: bool,
    /// So does its having this parent, which is far quicker to see. A child may be gone before there
    /// is time for its census.
    parent_pid: Option<Pid>,
    /// Whether a census has failed.
    is_hidden: bool,
    /// Its shared pages at the last census, and the part of those that falls to it.
    pub(super) shared: Vec<Range<u64>>,
    pub(super) shared_fraction: f64,
    /// Samples wait here until the fraction that goes with them is known.
    pub(super) unsent: Post,
}

impl Followed {
    /// `parent` is the image that it was forked from.
    pub(crate) fn new(
        image: ImageId,
        parent: Option<ImageId>,
        pid: Pid,
        inbox: Weak<Inbox>,
    ) -> Followed {
        let now = Instant::now();
        Followed {
            image,
            parent,
            family: image,
            pid,
            outer_pid: None,
            inbox,
            began: now,
            changed: now,
            ran: now,
            due: now,
            status: Status::default(),
            cpu_micros: None,
            counted: None,
            is_recognised: false,
            parent_pid: None,
            is_hidden: false,
            shared: Vec::new(),
            shared_fraction: 0.0,
            unsent: Post::default(),
        }
    }

    /// A fork shares its parent's pages, which outdates the last census of that.
    pub(super) fn descend_from(&mut self, parent: &mut Followed) {
        (self.family, parent.counted) = (parent.family, None);
        self.parent_pid =
            (parent.is_recognised && parent.outer_pid.is_none()).then_some(parent.pid);
    }

    /// The age of its last census, if that is out of date.
    pub(super) fn census_age(&self, now: Instant) -> Option<Duration> {
        let Some((then, at)) = self.counted else {
            return (!self.is_hidden).then_some(Duration::MAX);
        };
        let may_have_written =
            !self.shared.is_empty() && self.ran > at && now - at >= SHARING_PERIOD;
        let change = self.status.anonymous.abs_diff(then.anonymous);
        let is_pressing = change > then.anonymous / PRESSING_DIVISOR || now - at >= LONGEST_PERIOD;
        let is_stale = !self.is_recognised
            || is_pressing && has_changed(&self.status, &then)
            || may_have_written;
        (is_stale && !self.is_hidden && at < now).then(|| now - at)
    }

    /// Runs `read` with one of the process's running threads, as the first may have ended. Gives
    /// nothing if the thread then ends or execs, as its files were cut short or are another program's.
    fn through_thread<T>(&self, memory: &SharedMemory, read: impl FnOnce(Pid) -> T) -> Option<T> {
        let slot = memory.segment().running_slots(self.image).next()?;
        let thread = slot.thread_id.load(Ordering::Relaxed);
        let result = read(self.outer_pid.unwrap_or(thread));
        (slot.is_running_in(self.image) && slot.thread_id.load(Ordering::Relaxed) == thread)
            .then_some(result)
    }

    pub(super) fn sample(&mut self, memory: &SharedMemory, with_census: bool, now: Instant) {
        let period = ((now - self.began) / PERIOD_DIVISOR).clamp(SHORTEST_PERIOD, CHANGING_PERIOD);
        self.due = now + ((now - self.changed) / PERIOD_DIVISOR).clamp(period, LONGEST_PERIOD);
        if let Some(parent) = self.parent_pid.take() {
            self.is_recognised = proc::parent_of(self.pid) == Some(parent);
        }
        if with_census {
            self.counted = Some((self.status, now));
        }
        let Some(inbox) = self
            .inbox
            .upgrade()
            .filter(|_| with_census || self.is_recognised)
        else {
            return;
        };
        // A process that has not run has not changed, which is far quicker to find out.
        let cpu_micros = proc::cpu_micros(self.outer_pid.unwrap_or(self.pid));
        if !with_census && cpu_micros.is_some() && cpu_micros == self.cpu_micros {
            return;
        }
        let under_way = &inbox.censuses_under_way;
        under_way.fetch_add(with_census.into(), Ordering::SeqCst);
        let Some(mut sample) = self.through_thread(memory, |thread| Sample {
            thread,
            census: with_census.then(|| Census::take(thread, memory.id)),
            status: Status::read(thread).ok(),
            cpu_micros,
        }) else {
            under_way.fetch_sub(with_census.into(), Ordering::SeqCst);
            return;
        };
        if matches!(sample.census, Some(Err(_))) && !self.is_recognised && self.outer_pid.is_none()
        {
            let found = self.through_thread(memory, |_| outer_pid(self.pid, memory.id));
            // The failure stands only if the process ran all through a search that did not find it.
            if found != Some(None) {
                self.outer_pid = found.flatten();
                self.counted.take_if(|_| found.is_some());
                under_way.fetch_sub(1, Ordering::SeqCst);
                return;
            }
        }
        if let Some(census) = &sample.census {
            (self.is_recognised, self.is_hidden) =
                (self.is_recognised || census.is_ok(), census.is_err());
            self.shared = census.as_ref().map(Census::shared_runs).unwrap_or_default();
        }
        if !self.is_recognised {
            (sample.status, sample.cpu_micros) = (None, None);
        }
        let status = sample.status.unwrap_or(self.status);
        if status.filters > memory.segment().header.filters.load(Ordering::Relaxed) {
            let slots = memory.segment().running_slots(self.image);
            slots.for_each(|slot| slot.is_filtered.store(1, Ordering::Relaxed));
        }
        if has_changed(&status, &self.status) {
            (self.changed, self.due) = (now, now + period);
        }
        if with_census {
            // This tells better of the same moment.
            self.unsent.samples.clear();
        }
        if with_census || (status, sample.cpu_micros) != (self.status, self.cpu_micros) {
            (self.status, self.cpu_micros, self.ran) = (status, sample.cpu_micros, now);
            self.unsent.samples.push(sample);
        }
    }

    /// The probes that may have been used since they were last looked at, and are due for a look.
    pub(super) fn due_probes(&self, now: Instant) -> Vec<Watched> {
        let is_due = |it: &Watched| {
            let period = ((now - it.born) / PERIOD_DIVISOR).max(SHORTEST_PERIOD);
            now - it.looked >= period && (it.found.is_none() || self.ran > it.looked)
        };
        match self.inbox.upgrade() {
            Some(inbox) if self.is_recognised && !self.is_hidden => {
                inbox.probes().values().copied().filter(is_due).collect()
            }
            _ => Vec::new(),
        }
    }

    pub(super) fn look(&mut self, memory: &SharedMemory, probe: Probe, now: Instant) {
        let look = |thread| {
            let runs = Pagemap::open(thread)
                .and_then(|mut it| it.runs(probe.addresses()))
                .ok()?;
            let runs = runs.into_iter().map(|(addresses, holders)| Run {
                addresses,
                is_written: holders == Holders::One,
            });
            // Unlike `process_vm_readv`, this file does not copy a page that a fork has shared.
            let file = File::open(format!("/proc/{thread}/mem"));
            let read = |address, words: &mut [u64]| {
                let file = file.as_ref().map_err(|_| Unreadable::Process)?;
                // SAFETY: any words are valid bytes, and any bytes valid words.
                let (_, bytes, _) = unsafe { words.align_to_mut() };
                file.read_exact_at(bytes, address)
                    .map_err(|_| Unreadable::Page)
            };
            let mut found = Vec::new();
            probe
                .look(runs, &mut [0; _], read, |part| found.push(part))
                .then_some(found)
        };
        let found = self.through_thread(memory, look).flatten();
        let Some(inbox) = self.inbox.upgrade() else {
            return;
        };
        let sizes = found
            .iter()
            .flatten()
            .map(|it| it.offsets.end - it.offsets.start);
        let (bytes, mut probes) = (sizes.sum(), inbox.probes());
        let Some(watched) = probes.get_mut(&probe.number) else {
            return;
        };
        watched.looked = now;
        if watched.found.replace(bytes) != Some(bytes)
            && let Some(found) = found
        {
            self.unsent.looks.push(Look {
                address: probe.address,
                number: probe.number,
                found,
            });
            self.changed = now;
        }
        if bytes == probe.size {
            probes.remove(&probe.number);
        }
    }
}
