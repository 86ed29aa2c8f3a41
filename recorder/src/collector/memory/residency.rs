//! Follows a process's resident memory from one sample to the next, and finds the heap's peak.

use heapreplay_format::Event;

use super::territory::Division;
use crate::collector::proc::Status;
use crate::collector::sampler::differs_much;

/// Each byte that the program puts in the heap is taken to make at most this many resident.
const MAX_OVERHEAD: u64 = 4;
/// Between censuses, a change is taken to be the heap's if that is this many times the rest.
const DOMINANCE: u64 = 4;

/// What tells whose a sample's memory is.
pub(super) enum Evidence {
    Census(Division),
    /// Nothing, but a census will follow.
    Pending,
    /// Nothing but the program's calls.
    Calls,
}

#[derive(Default)]
pub(super) struct Residency {
    /// It leaves out what a census may yet correct.
    pub(super) peak_heap: u64,
    /// The most that a sample has found resident since `counted`.
    highest_resident: u64,

    /// The part of its shared pages that falls to this process.
    pub(super) shared_fraction: f64,
    /// The bytes of small blocks made, and of large ones used, since `counted`.
    pub(super) growth: u64,
    /// The same between the last two censuses. A call may be logged before its pages are seen.
    earlier_growth: u64,
    /// The bytes of large blocks made, and of those released, since `counted`.
    pub(super) large: (u64, u64),
    /// How many blocks of any size have been made, and released, since `counted`.
    pub(super) blocks: (u64, u64),
    /// The last sample whose memory a census has divided.
    counted: (Status, Division),
    /// The last sample's status, and its bytes of the heap and of the rest.
    latest: (Status, [u64; 2]),
    /// Whether it was forked and has had no census.
    is_inherited: bool,
    logged: [u64; 4],
    logged_peak: u64,
}

impl Residency {
    pub(super) fn forked(&self) -> Residency {
        let (status, whole) = self.latest;
        let status = Status {
            peak_resident: 0,
            ..status
        };
        let shared = whole;
        Residency {
            counted: (status, Division { whole, shared }),
            is_inherited: true,
            ..Residency::default()
        }
    }

    /// The heaps' bytes at the last census, and their growth since.
    pub(super) fn since_census(&self) -> (u64, u64) {
        (self.counted.1.whole[0], self.growth)
    }

    /// Takes in a sample. Returns the events for a peak that came before it, and for the sample.
    /// `least` is what the allocator may take before its first block.
    pub(super) fn take_in(
        &mut self,
        status: Status,
        evidence: Evidence,
        least: u64,
    ) -> [Option<Event>; 2] {
        let (then, [heap, other]) = (self.counted.0, self.counted.1.whole);
        let most = heap.saturating_add(self.growth.saturating_mul(MAX_OVERHEAD));
        let most = most.max(least);
        // Linux's high-water mark says nothing of a peak that is below an earlier one.
        self.highest_resident = match status.peak_resident > then.peak_resident {
            true => status.peak_resident,
            false => self.highest_resident.max(status.resident),
        };
        let top = self.highest_resident;
        let highest = most.saturating_add(self.earlier_growth.saturating_mul(MAX_OVERHEAD));
        let is_pending = matches!(evidence, Evidence::Pending);
        let now = if let Evidence::Census(division) = evidence {
            self.counted = (status, division.without_zero_pages(status.anonymous));
            self.earlier_growth = std::mem::take(&mut self.growth);
            (self.large, self.blocks) = Default::default();
            // What came while this census was being taken is divided by the next.
            (self.is_inherited, self.highest_resident) = (false, status.resident);
            self.counted.1.whole
        } else {
            let all = (heap + other + status.anonymous).saturating_sub(then.anonymous);
            let heap = match is_pending && heap < other.saturating_mul(DOMINANCE) {
                // Only as much of the change is the heap's as its blocks can explain. The
                // small ones that have stayed are taken to be of the mean size.
                true => {
                    let (made, released) = self.large;
                    let stayed = self.blocks.0.saturating_sub(self.blocks.1);
                    let made = made.saturating_add(self.growth / self.blocks.0.max(1) * stayed);
                    let bound = heap.saturating_add(made).saturating_sub(released);
                    all.saturating_sub(other)
                        .clamp(heap.min(bound), heap.max(bound))
                        .min(all)
                }
                false => all.saturating_sub(other).min(most),
            };
            if self.is_inherited {
                self.counted.1.shared = [heap.saturating_sub(self.growth), all - heap];
            }
            [heap, all - heap]
        };
        // There may have been a new peak since the last census. The heap's part is that peak
        // less the process's other memory, but no more than the calls in between could have made
        // resident.
        let ends = [(then, [heap, other]), (status, now)];
        let [before, after] =
            ends.map(|(it, [_, other])| it.resident.saturating_sub(it.anonymous) + other);
        // A census leaves out some pages for good, and those that came while it was being taken.
        let left_out = ends.map(|(it, [heap, other])| it.anonymous.saturating_sub(heap + other));
        let rest = before.max(after) + left_out[0].min(left_out[1]);
        let peak = top.saturating_sub(rest).min(highest);
        let seen = self.peak_heap.max(now[0]);
        let is_missed = !is_pending && peak > seen && differs_much(peak, seen);
        if !is_pending {
            self.peak_heap = if is_missed { peak } else { seen };
        }
        let is_unlogged = is_missed && peak > self.logged_peak;
        self.latest = (status, [peak, now[1]]);
        let missed = is_unlogged.then(|| self.news()).flatten();
        self.latest.1 = now;
        [missed, self.news()]
    }

    /// The event for the last sample, unless little has changed since the last event.
    pub(super) fn news(&mut self) -> Option<Event> {
        let latest = self.latest.1;
        let share = |part: usize| {
            let shared = self.counted.1.shared[part].min(latest[part]);
            latest[part] - shared + (shared as f64 * self.shared_fraction) as u64
        };
        let figures = [latest[0], latest[1], share(0), share(1)];
        let [heap, other, heap_share, other_share] = figures;
        self.logged_peak = self.logged_peak.max(heap);
        let is_news =
            (figures.into_iter().zip(self.logged)).any(|(new, old)| differs_much(new, old));
        is_news.then(|| {
            self.logged = figures;
            Event::Resident {
                heap,
                other,
                heap_share,
                other_share,
            }
        })
    }
}

#[test]
fn between_censuses_the_heap_gets_the_growth_that_its_blocks_explain() {
    let status = |mebibytes: u64| Status {
        anonymous: mebibytes << 20,
        ..Status::default()
    };
    let division = Division {
        whole: [3 << 20, 2 << 20],
        shared: [0; 2],
    };
    let mut residency = Residency::default();
    residency.take_in(status(5), Evidence::Census(division), 0);
    for (made, all, heap) in [(0, 9, 3), (10, 9, 7), (10, 50, 13)] {
        residency.large = (made << 20, 0);
        residency.take_in(status(all), Evidence::Pending, 0);
        assert_eq!(residency.latest.1, [heap << 20, (all - heap) << 20]);
    }
    (residency.growth, residency.blocks) = (32 << 20, (1 << 16, 3 << 14));
    residency.take_in(status(50), Evidence::Pending, 0);
    assert_eq!(residency.latest.1[0], (13 + 8) << 20);
}

#[test]
fn the_peak_leaves_out_growth_that_the_next_census_finds_to_be_the_programs_own() {
    let status = |now: u64, peak: u64| Status {
        resident: now << 20,
        anonymous: now << 20,
        peak_resident: peak << 20,
        ..Status::default()
    };
    let census = |heap: u64, other: u64| {
        let (whole, shared) = ([heap << 20, other << 20], [0; 2]);
        Evidence::Census(Division { whole, shared })
    };
    for earlier_peak in [30, 100] {
        let mut residency = Residency::default();
        residency.take_in(status(30, earlier_peak), census(30, 0), 0);
        (residency.peak_heap, residency.growth) = (30 << 20, 30 << 20);
        residency.take_in(status(76, earlier_peak.max(76)), Evidence::Pending, 0);
        residency.take_in(status(46, earlier_peak.max(76)), census(30, 16), 0);
        assert_eq!(residency.peak_heap, 60 << 20);
    }
}

#[test]
fn what_an_allocator_takes_as_it_starts_is_the_heaps_though_no_census_has_seen_it() {
    let status = Status {
        anonymous: 3 << 20,
        ..Status::default()
    };
    let mut residency = Residency::default();
    residency.take_in(status, Evidence::Calls, 4 << 20);
    assert_eq!(residency.peak_heap, 3 << 20);
}

#[test]
fn the_peak_has_what_came_while_the_last_census_before_it_was_taken() {
    let mut residency = Residency::default();
    for (counted, now, peak) in [(48, 50, 50), (58, 60, 60), (30, 30, 60)] {
        let status = Status {
            resident: now << 20,
            anonymous: now << 20,
            peak_resident: peak << 20,
            ..Status::default()
        };
        let (whole, shared) = ([counted << 20, 0], [0; 2]);
        residency.growth = 10 << 20;
        residency.take_in(status, Evidence::Census(Division { whole, shared }), 0);
    }
    assert_eq!(residency.peak_heap, 60 << 20);
}
