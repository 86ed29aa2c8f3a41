//! Follows a process's resident memory from one measurement to the next, and finds the heap's peak.

use std::time::{Duration, Instant};

use heapreplay_format::Event;

use super::procfs::Status;

/// A change counts if it is over this fraction of the figure, and over [`MIN_CHANGE_BYTES`].
const MIN_CHANGE_DIVISOR: u64 = 256;
const MIN_CHANGE_BYTES: u64 = 32 << 10;
/// How often a shared process's mappings are read again. Its share of a page changes when a parent
/// or child writes to that page, and no counter in its status shows that.
const SHARE_PERIOD: Duration = Duration::from_millis(500);
/// A block smaller than the peak divided by this is not worth reading the mappings for when it is
/// released.
const BLOCK_DIVISOR: u64 = 8;
/// Each byte that the program puts in the heap is taken to make at most this many resident.
const MAX_OVERHEAD: u64 = 4;

/// The fields of an [`Event::Resident`].
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub(super) struct Resident {
    pub(super) heap: u64,
    pub(super) other: u64,
    pub(super) heap_share: u64,
    pub(super) other_share: u64,
}

impl Resident {
    fn differs_much(self, from: Resident) -> bool {
        let figures = |of: Resident| [of.heap, of.other, of.heap_share, of.other_share];
        figures(self)
            .into_iter()
            .zip(figures(from))
            .any(|(new, old)| differs_much(new, old))
    }
}

fn differs_much(new: u64, old: u64) -> bool {
    new.abs_diff(old) > (old / MIN_CHANGE_DIVISOR).max(MIN_CHANGE_BYTES)
}

impl From<Resident> for Event {
    fn from(
        Resident {
            heap,
            other,
            heap_share,
            other_share,
        }: Resident,
    ) -> Event {
        Event::Resident {
            heap,
            other,
            heap_share,
            other_share,
        }
    }
}

#[derive(Clone, Copy)]
struct Measurement {
    heap: u64,
    status: Status,
    generation: Option<u64>,
    at: Instant,
}

#[derive(Default)]
pub(super) struct Residency {
    /// Whether the process has forked or been forked.
    pub(super) is_shared: bool,
    pub(super) peak_heap: u64,
    last: Option<Measurement>,
    logged: Option<Resident>,
}

impl Residency {
    pub(super) fn forked(&self) -> Residency {
        Residency {
            is_shared: true,
            ..Residency::default()
        }
    }

    /// Whether a block is large enough for its release to end a peak that is worth measuring.
    pub(super) fn matters(&self, size: u64) -> bool {
        size >= (self.peak_heap / BLOCK_DIVISOR).max(4 << 20)
    }

    pub(super) fn is_at_new_peak(&self, status: &Status) -> bool {
        let other = self.logged.map_or(0, |logged| logged.other);
        let heap = status.anonymous.saturating_sub(other);
        heap > self.peak_heap && differs_much(heap, self.peak_heap)
    }

    /// Whether the mappings are worth reading again, which costs far more than the status did.
    pub(super) fn may_have_changed(&self, status: &Status, generation: u64) -> bool {
        self.last.is_none_or(|last| {
            let shares_are_stale =
                last.generation != Some(generation) || last.at.elapsed() >= SHARE_PERIOD;
            differs_much(status.anonymous, last.status.anonymous)
                || differs_much(status.peak_resident, last.status.peak_resident)
                || self.is_shared && shares_are_stale
        })
    }

    /// Takes in a measurement, and returns whether to log it. One with no `generation` was
    /// made in a pause, and is always logged. `growth` is how much the program has put in the heap since the one before.
    pub(super) fn take_in(
        &mut self,
        resident: Resident,
        status: &Status,
        growth: u64,
        generation: Option<u64>,
    ) -> bool {
        let heap = resident.heap;
        let last = self.last.replace(Measurement {
            heap,
            status: *status,
            generation,
            at: Instant::now(),
        });
        let (last_heap, last_status) = last
            .map(|last| (last.heap, last.status))
            .unwrap_or_default();
        self.peak_heap = self.peak_heap.max(heap);
        if status.peak_resident > last_status.peak_resident {
            // The kernel saw a new peak between the two measurements. The heap's part is that peak
            // less the process's other memory, but no more than the calls in between could have
            // made resident.
            let rest = status.resident.saturating_sub(heap);
            let rest = rest.max(last_status.resident.saturating_sub(last_heap));
            let most = last_heap
                .max(heap)
                .saturating_add(growth.saturating_mul(MAX_OVERHEAD));
            self.peak_heap = self
                .peak_heap
                .max(status.peak_resident.saturating_sub(rest).min(most));
        }
        let is_news = generation.is_none()
            || self
                .logged
                .is_none_or(|logged| resident.differs_much(logged));
        if is_news {
            self.logged = Some(resident);
        }
        is_news
    }
}
