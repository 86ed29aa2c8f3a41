//! A malloc library's resident memory, read only when that may tell something new.

use super::observer::Observer;
use crate::Error;
use crate::measure::Idle;
use crate::steps::Moment;
use crate::system::resident::resident_apart_from_own_heap;
use crate::worker::{Job, Task};

/// A new peak is looked for once it could pass the last by this part of it...
const GROWTH_PARTS: u64 = 256;
/// ...and by this much, so that a small heap is not read at every call.
const LEAST_GROWTH: u64 = 64 << 10;

pub(super) struct Resident {
    harness_bytes: u64,
    /// The latest reading, and the fewest bytes in used pages since then.
    pub(super) latest: u64,
    least_used: u64,
}

impl Resident {
    /// `bare_bytes` is what a worker starts with when no library is preloaded. Whatever this one
    /// has beyond that is the library's.
    pub(super) fn new(task: &Task, bare_bytes: u64) -> Result<Resident, Error> {
        let fixed_bytes = Idle.run(task)?.saturating_sub(bare_bytes);
        let harness_bytes = resident_apart_from_own_heap()?.saturating_sub(fixed_bytes);
        Ok(Resident {
            harness_bytes,
            latest: fixed_bytes,
            least_used: 0,
        })
    }

    /// The resident bytes before the step at `next`, if they are needed or may be a peak.
    #[inline]
    pub(super) fn sample(
        &mut self,
        observer: &Observer,
        next: Moment,
        may_release: bool,
    ) -> Result<Option<u64>, Error> {
        let (used, peak) = (observer.used_page_bytes(), observer.peak_footprint());
        self.least_used = self.least_used.min(used);
        let new_peak = peak + (peak / GROWTH_PARTS).max(LEAST_GROWTH);
        let may_peak = may_release && self.latest + (used - self.least_used) >= new_peak;
        if !(may_peak || observer.ends_column(next) || observer.is_at_peak_live()) {
            return Ok(None);
        }
        self.least_used = used;
        self.latest = resident_apart_from_own_heap()?.saturating_sub(self.harness_bytes);
        Ok(Some(self.latest))
    }
}
