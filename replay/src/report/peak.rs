//! The peak: of the moments with the greatest footprint, the first with the most live bytes.

use serde::{Deserialize, Serialize};

use crate::steps::Moment;

/// Resident memory creeps up by a few pages even while the program frees. So that the peak does not
/// move to where nothing is live, footprints within a 50th of each other count as equal.
const RESIDENT_TIE_PARTS: u64 = 50;

/// A moment's footprint, and its parts.
#[derive(Clone, Copy, Default, Serialize, Deserialize)]
pub(crate) struct Peak {
    pub(crate) at: Moment,
    /// The bytes of live blocks that the program had not touched. They are in no other figure.
    pub(crate) untouched: u64,
    /// The next four add up to this.
    pub(crate) footprint: u64,
    pub(crate) live: u64,
    pub(crate) rounding: u64,
    pub(crate) holes: u64,
    pub(crate) free_pages: u64,
}

impl Peak {
    /// Makes the parts add up to a footprint. Free pages are what the other parts leave. If those
    /// are too large, as when a pool holds only part of its outermost pages, the holes shrink first.
    pub(super) fn with_footprint(self, footprint: u64) -> Peak {
        let live = self.live.min(footprint);
        let rounding = self.rounding.min(footprint - live);
        let holes = self.holes.min(footprint - live - rounding);
        Peak {
            footprint,
            live,
            rounding,
            holes,
            free_pages: footprint - live - rounding - holes,
            ..self
        }
    }
}

pub(super) struct PeakSearch {
    is_resident: bool,
    pub(super) greatest: u64,
    /// The moments that may yet be the peak: their footprint ties with the greatest, and no other
    /// moment has both as large a footprint and as many live bytes.
    candidates: Vec<Peak>,
}

impl PeakSearch {
    pub(super) fn new(is_resident: bool) -> PeakSearch {
        PeakSearch {
            is_resident,
            greatest: 0,
            candidates: Vec::new(),
        }
    }

    /// Whether a moment with these figures may turn out to be the peak.
    #[inline]
    pub(super) fn wants(&self, footprint: u64, live: u64) -> bool {
        let beats = |other: &Peak| other.footprint >= footprint && other.live >= live;
        footprint >= self.least_tie() && !self.candidates.iter().any(beats)
    }

    /// Takes a moment that it [wants](Self::wants). Returns the earlier events that may still win.
    pub(super) fn add(&mut self, peak: Peak) -> Vec<u64> {
        self.greatest = self.greatest.max(peak.footprint);
        let least = self.least_tie();
        let is_beaten = |other: &Peak| other.footprint <= peak.footprint && other.live <= peak.live;
        self.candidates
            .retain(|other| other.footprint >= least && !is_beaten(other));
        let earlier = self.candidates.iter().map(|it| it.at.event).collect();
        self.candidates.push(peak);
        earlier
    }

    pub(super) fn finish(self) -> Peak {
        self.candidates
            .into_iter()
            .max_by_key(|peak| peak.live)
            .unwrap_or_default()
    }

    #[inline]
    fn least_tie(&self) -> u64 {
        self.greatest
            - if self.is_resident {
                self.greatest / RESIDENT_TIE_PARTS
            } else {
                0
            }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn peak_event(is_resident: bool, moments: &[(u64, u64)]) -> u64 {
        let mut search = PeakSearch::new(is_resident);
        for (event, &(footprint, live)) in (1..).zip(moments) {
            if search.wants(footprint, live) {
                search.add(Peak {
                    at: Moment {
                        event,
                        ..Moment::default()
                    },
                    footprint,
                    live,
                    ..Peak::default()
                });
            }
        }
        search.finish().at.event
    }

    #[test]
    fn only_resident_footprints_tie_when_they_are_close() {
        let moments = [
            (970, 900),
            (990, 800),
            (990, 800),
            (1000, 10),
            (1000, 20),
            (1000, 20),
        ];
        assert_eq!(peak_event(true, &moments), 2);
        assert_eq!(peak_event(false, &moments), 5);
    }
}
