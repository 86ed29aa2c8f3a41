//! Watches one placement of the blocks from first event to last, in a single pass.

use serde::{Deserialize, Serialize};

use super::heap_map::{Bands, HeapMap, Overlap};
use super::peak::{Peak, PeakSearch};
use super::pieces::{Pieces, Placed};
use super::pins::{self, Origin, Share};
use super::timeline::{Axis, Series};
use crate::steps::{Block, Moment, Step};

/// What an observer must know beforehand.
#[derive(Clone, Copy, Serialize, Deserialize)]
pub(crate) struct Plan {
    pub(super) axis: Axis,
    pub(super) peak_live_event: u64,
    /// The event at which to look for pinned pages, if not where they are most.
    pub(super) pins_at: Option<u64>,
}

/// The moment at which pinned pages are charged to their survivors.
#[derive(Clone, Copy, Default, Serialize, Deserialize)]
pub(crate) struct Pinning {
    pub(crate) event: u64,
    pub(crate) micros: u64,
    pub(crate) bytes: u64,
    /// All the bytes of all pages in use then.
    pub(crate) used_page_bytes: u64,
}

/// All that was seen of one placement.
#[derive(Default, Serialize, Deserialize)]
pub(crate) struct Observation {
    pub(crate) peak: Peak,
    pub(crate) pinning: Pinning,
    /// The pinned bytes, averaged over all events.
    pub(crate) mean_pinned: u64,
    pub(super) shares: Vec<(Origin, Share)>,
    /// The next four have a value for each column.
    pub(super) micros: Vec<u64>,
    pub(super) live: Vec<u64>,
    pub(super) footprint: Vec<u64>,
    pub(super) pinned: Vec<u64>,
    pub(super) map: HeapMap,
}

pub(super) struct Observer {
    plan: Plan,
    pieces: Pieces,
    /// The event whose steps are being applied.
    now: Moment,
    column_end: u64,
    peak: PeakSearch,
    pinning: Pinning,
    pinned_sum: u128,
    micros: Vec<u64>,
    live: Series,
    footprint: Series,
    pinned: Series,
    bands: Bands,
    /// Once blocks overlap, no more is drawn and the figures mean nothing.
    pub(super) overlaps: bool,
}

impl Observer {
    pub(super) fn new(plan: Plan, slots: usize, is_resident: bool) -> Observer {
        Observer {
            plan,
            pieces: Pieces::new(slots),
            now: Moment {
                event: plan.axis.first,
                ..Moment::default()
            },
            column_end: plan.axis.end_of(0),
            peak: PeakSearch::new(is_resident),
            pinning: Pinning::default(),
            pinned_sum: 0,
            micros: Vec::new(),
            live: Series::default(),
            footprint: Series::default(),
            pinned: Series::default(),
            bands: Bands::new(plan.axis.columns()),
            overlaps: false,
        }
    }

    /// Whether `next` follows the event in hand. The heap between one event's steps never existed.
    #[inline]
    pub(super) fn is_settled_by(&self, next: Moment) -> bool {
        next.event > self.now.event
    }

    #[inline]
    pub(super) fn ends_column(&self, next: Moment) -> bool {
        next.event >= self.column_end
    }

    #[inline]
    pub(super) fn is_at_peak_live(&self) -> bool {
        self.now.event == self.plan.peak_live_event
    }

    pub(super) fn used_page_bytes(&self) -> u64 {
        self.pieces.pages.bytes_in_use()
    }

    pub(super) fn peak_footprint(&self) -> u64 {
        self.peak.greatest
    }

    /// A moment after every event.
    pub(super) fn end(&self) -> Moment {
        Moment {
            event: self.plan.axis.last + 1,
            ..self.now
        }
    }

    /// Takes the figures of the event in hand, and goes on to `next`.
    #[inline]
    pub(super) fn settle(&mut self, footprint: Option<u64>, next: Moment) {
        if let Some(footprint) = footprint {
            self.note_footprint(footprint);
        }
        let (Moment { event, micros, .. }, bytes) = (self.now, self.pieces.pages.pinned_bytes());
        self.live.note(self.pieces.live_bytes);
        self.pinned.note(bytes);
        self.pinned_sum += u128::from(bytes) * u128::from(next.event - event);
        if self
            .plan
            .pins_at
            .map_or(bytes > self.pinning.bytes, |wanted| event <= wanted)
        {
            let used_page_bytes = self.used_page_bytes();
            self.pinning = Pinning {
                event,
                micros,
                bytes,
                used_page_bytes,
            };
            self.pieces.remember(event);
        }
        while self.ends_column(next) {
            self.end_column();
        }
        self.now = next;
    }

    #[inline]
    pub(super) fn apply(&mut self, step: &Step, place: impl FnOnce(&Block) -> Placed) {
        self.now = step.at;
        self.pieces.apply(step, place);
    }

    pub(super) fn finish(self) -> Observation {
        let events = self.plan.axis.last - self.plan.axis.first + 1;
        Observation {
            peak: self.peak.finish(),
            pinning: self.pinning,
            mean_pinned: (self.pinned_sum / u128::from(events)) as u64,
            shares: pins::attribute(self.pieces.remembered()),
            micros: self.micros,
            live: self.live.columns,
            footprint: self.footprint.columns,
            pinned: self.pinned.columns,
            map: self.bands.finish(),
        }
    }

    #[inline]
    fn note_footprint(&mut self, measured: u64) {
        let (live, rounding) = (self.pieces.live_bytes, self.pieces.rounding_bytes);
        let footprint = measured.max(live + rounding);
        self.footprint.note(footprint);
        if self.peak.wants(footprint, live) {
            // An allocator whose memory is not whole pages holds only part of its outermost ones.
            let used = self.used_page_bytes().clamp(live + rounding, footprint);
            let (holes, free_pages) = (used - live - rounding, footprint - used);
            let Moment { event, micros, .. } = self.now;
            self.peak.add(Peak {
                event,
                micros,
                footprint,
                live,
                rounding,
                holes,
                free_pages,
            });
        }
    }

    #[cold]
    fn end_column(&mut self) {
        let column = self.pinned.columns.len();
        self.micros.push(self.now.micros);
        self.live.end_column();
        self.footprint.end_column();
        self.pinned.end_column();
        if !self.overlaps {
            self.overlaps = matches!(self.bands.draw(column, &self.pieces.pages), Err(Overlap));
        }
        let is_last = column + 1 == self.plan.axis.columns();
        self.column_end = if is_last {
            u64::MAX
        } else {
            self.plan.axis.end_of(column + 1)
        };
    }
}
