//! What translation counts.

use std::collections::BTreeMap;

use heapreplay_format::{Address, Text};
use serde::Serialize;

use super::{Moment, Process, Recording};

/// How many unknown events are kept to be shown.
const UNKNOWN_SHOWN: usize = 11;
/// How many notes, and how many reasons for discarding, are told apart.
const MAX_REMARKS: usize = 100;
/// How many pools get figures of their own. The totals cover them all.
pub(crate) const MAX_LISTED_POOLS: usize = 4096;

/// The calls of the chosen process, and its live heap. The names are JSON keys.
#[derive(Clone, Debug, Default, Serialize)]
pub(crate) struct Calls {
    pub(crate) allocs: u64,
    pub(crate) frees: u64,
    pub(crate) reallocs: u64,
    pub(crate) truncations: u64,
    pub(crate) unmatched_frees: u64,
    pub(crate) unmatched_reallocs: u64,
    pub(crate) null_frees: u64,
    pub(crate) failed: u64,
    pub(crate) reused_live: u64,
    pub(crate) threads: u64,
    pub(crate) peak_live_bytes: u64,
    pub(crate) end_live_bytes: u64,
    pub(crate) end_live_blocks: u64,
}

/// What became of the records of the input. The last three add up to the first.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize)]
pub(crate) struct EventCounts {
    pub(crate) total: u64,
    pub(crate) replayed: u64,
    pub(crate) discarded: u64,
    pub(crate) unknown: u64,
}

/// What the program never destroyed, and the blocks that it left to their pool's destruction.
#[derive(Clone, Copy, Debug, Default, Serialize)]
pub(crate) struct Leftovers {
    pub(crate) arenas: u64,
    pub(crate) pools: u64,
    pub(crate) allocation_points: u64,
    pub(crate) blocks_destroyed_with_pool: u64,
}

/// One pool, in order of creation.
#[derive(Clone, Debug)]
pub(crate) struct PoolUsage {
    /// Null for the malloc heap.
    pub(crate) address: Address,
    pub(crate) label: Option<Text>,
    pub(crate) peak_live_bytes: u64,
}

/// What a trace says of how to reproduce one pool's addresses.
#[derive(Clone, Debug, Default)]
pub(crate) struct PlacementRemarks {
    /// To add to its class.
    pub(crate) settings: Text,
    /// The event after which it cannot be done, and why.
    pub(crate) unpredictable: Option<(u64, Text)>,
}

/// The reasons for which translation itself discards an event.
#[derive(Clone, Copy)]
pub(super) enum Discard {
    OtherProcess,
    ProcessBoundary,
    FailedCall,
    NullFree,
    UnmatchedFree,
    RefusedLimit,
    Detail,
    Label,
    CallSite,
    NotReached,
    Circumstance,
}

const DISCARD_NAMES: [&str; 11] = [
    "other process",
    "process start or end",
    "failed call",
    "null free",
    "unmatched free",
    "refused limit",
    "detail",
    "label",
    "call site",
    "not reached",
    "circumstance",
];

/// Everything that translation learned about a trace, whatever the allocator.
#[derive(Clone, Debug, Default)]
pub(crate) struct Summary {
    pub(crate) calls: Calls,
    pub(crate) events: EventCounts,
    pub(crate) discards: BTreeMap<String, u64>,
    /// The first few unknown events, with their codes.
    pub(crate) unknown: Vec<(Moment, u64)>,
    pub(crate) leftovers: Leftovers,
    pub(crate) pools: Vec<PoolUsage>,
    pub(super) pools_created: usize,
    /// By each pool's place in the order of creation.
    pub(crate) placement: BTreeMap<usize, PlacementRemarks>,
    /// The peak of the live bytes, less those of sparse blocks that were not touched. No allocator
    /// can do with less.
    pub(crate) peak_used_bytes: u64,
    /// The event at which that was first reached.
    pub(crate) peak_event: u64,
    /// The time of the last record.
    pub(crate) micros: u64,
    /// The times at which the chosen process first made a step, and at which it ended.
    pub(crate) lifetime: [u64; 2],
    pub(crate) recording: Recording,
    /// Why the trace ends early, if it does.
    pub(crate) incomplete: Option<Text>,
    pub(crate) approximate: bool,
    pub(crate) notes: Vec<Text>,
    pub(crate) processes: Vec<Process>,
    /// The index in `processes` of the one that was translated.
    pub(crate) chosen: usize,
    /// Whether any block was made, even one that was inherited.
    pub(crate) has_blocks: bool,
    pub(super) own_discards: [u64; DISCARD_NAMES.len()],
}

impl Summary {
    #[inline]
    pub(super) fn discard(&mut self, reason: Discard) {
        self.own_discards[reason as usize] += 1;
    }

    /// Notes that so many bytes are live after this event.
    #[inline]
    pub(super) fn reach(&mut self, live_bytes: u64, untouched_bytes: u64, event: u64) {
        self.calls.peak_live_bytes = self.calls.peak_live_bytes.max(live_bytes);
        if live_bytes - untouched_bytes > self.peak_used_bytes {
            (self.peak_used_bytes, self.peak_event) = (live_bytes - untouched_bytes, event);
        }
    }

    #[inline]
    pub(super) fn reach_in_pool(&mut self, serial: usize, live_bytes: u64) {
        if let Some(usage) = self.pools.get_mut(serial) {
            usage.peak_live_bytes = usage.peak_live_bytes.max(live_bytes);
        }
    }

    /// Counts a record that an importer discarded.
    pub(super) fn discard_imported(&mut self, reason: &Text) {
        let known = str::from_utf8(reason.as_bytes()).ok();
        if let Some(count) = known.and_then(|reason| self.discards.get_mut(reason)) {
            *count += 1;
            return;
        }
        let room = self.discards.len() < MAX_REMARKS && !reason.as_bytes().is_empty();
        let name = if room {
            reason.to_string()
        } else {
            "other".to_owned()
        };
        *self.discards.entry(name).or_default() += 1;
    }

    pub(super) fn count_unknown(&mut self, at: Moment, code: u64) {
        self.events.unknown += 1;
        if self.unknown.len() < UNKNOWN_SHOWN {
            self.unknown.push((at, code));
        }
    }

    pub(super) fn note(&mut self, approximate: bool, text: Text) {
        self.approximate |= approximate;
        if self.notes.len() < MAX_REMARKS && !self.notes.contains(&text) {
            self.notes.push(text);
        }
    }

    /// Settles the event counts, once `total` records have been read.
    pub(super) fn close(&mut self, total: u64) {
        for (name, count) in DISCARD_NAMES.into_iter().zip(self.own_discards) {
            if count > 0 {
                *self.discards.entry(name.to_owned()).or_default() += count;
            }
        }
        self.events.total = total;
        self.events.discarded = self.discards.values().sum();
        self.events.replayed = total - self.events.discarded - self.events.unknown;
    }
}
