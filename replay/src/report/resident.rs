//! A malloc library's resident memory, read only when that may tell something new.

use super::observer::Observer;
use crate::steps::Moment;
use crate::system::resident::Gauge;

/// A new peak is looked for once it could pass the last by this part of it...
const GROWTH_PARTS: u64 = 256;
/// ...and by this much, so that a small heap is not read at every call.
const LEAST_GROWTH: u64 = 64 << 10;

pub(super) struct Sampler {
    pub(super) gauge: Gauge,
    /// The latest reading, and the fewest bytes in used pages since then.
    latest: u64,
    least_used: u64,
}

impl Sampler {
    pub(super) fn new(gauge: Gauge) -> Sampler {
        Sampler {
            latest: gauge.quick(),
            gauge,
            least_used: 0,
        }
    }

    /// The resident bytes before the step at `next`, if they are needed or may be a peak.
    #[inline]
    pub(super) fn sample(
        &mut self,
        observer: &Observer,
        next: Moment,
        may_release: bool,
    ) -> Option<u64> {
        let (used, peak) = (observer.used_page_bytes(), observer.peak_footprint());
        self.least_used = self.least_used.min(used);
        let new_peak = peak + (peak / GROWTH_PARTS).max(LEAST_GROWTH);
        let may_peak = may_release && self.latest + (used - self.least_used) >= new_peak;
        if !(may_peak || observer.ends_column(next) || observer.is_at_peak_live()) {
            return None;
        }
        self.least_used = used;
        self.latest = self.gauge.quick();
        Some(self.latest)
    }
}
