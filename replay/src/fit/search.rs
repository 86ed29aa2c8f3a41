//! Searches for the smallest size that works, where a larger one may still fail.
//!
//! It climbs from the live bytes until a size works, and bisects. Bisection finds only one edge, so
//! it then samples the sizes below that, and bisects again under any that works. Last it samples
//! the sizes above.

use std::collections::BTreeMap;
use std::time::{Duration, Instant};

use crate::Error;
use crate::engine::{Fault, Finding};
use crate::system::parallel;

/// The climb has steps of this part of the size, up to `FINE_CLIMB` times the live bytes. Some heaps
/// have a largest size, so long steps could pass over all that work.
const FINE_STEP: u64 = 16;
const FINE_CLIMB: u64 = 4;
/// From there it has steps of half the size, up to this many times the live bytes, or these bytes.
const HIGHEST_FACTOR: u64 = 4096;
const LEAST_HIGHEST: u64 = 64 << 20;
/// A hang that this many times the room does not move is not for want of room.
const AMPLE_FACTOR: u64 = 8;
/// How many sizes are sampled on each side.
const SAMPLES: u64 = 24;

/// Why a size does not work, if it does not.
pub(super) type Failure = Option<Box<Finding>>;

/// The event at which it hung, if it did.
fn hang_of(failure: &Failure) -> Option<u64> {
    (failure.as_ref().filter(|it| it.fault == Fault::Hang)).map(|it| it.at.event)
}

pub(super) struct Search<'a> {
    /// Every size is a multiple of this.
    pub(super) unit: u64,
    pub(super) live_bytes: u64,
    /// No larger size is tried, as a heap may write to all of its buffer.
    pub(super) most_bytes: u64,
    /// How long sampling may take, half on each side. A bisection is always finished.
    pub(super) time: Duration,
    pub(super) attempt: &'a (dyn Fn(u64) -> Result<Failure, Error> + Sync),
    pub(super) tried: BTreeMap<u64, Failure>,
}

impl Search<'_> {
    pub(super) fn run(&mut self) -> Result<(), Error> {
        let (live, unit) = (self.live_bytes, self.unit);
        let highest = live.saturating_mul(HIGHEST_FACTOR).max(LEAST_HIGHEST);
        let highest = highest
            .min(self.most_bytes)
            .max(live)
            .next_multiple_of(unit);
        let (mut size, mut probed) = (live.max(1).next_multiple_of(unit), None);
        while self.smallest().is_none() && size <= highest {
            self.try_sizes([size])?;
            // Each hang is a long wait. If it is not for want of room, no size will help.
            if let Some(event) = hang_of(&self.tried[&size])
                && probed.replace(event) != Some(event)
                && hang_of(&(self.attempt)(
                    size.saturating_mul(AMPLE_FACTOR).min(highest),
                )?) == Some(event)
            {
                break;
            }
            let parts = if size / FINE_CLIMB < live {
                FINE_STEP
            } else {
                2
            };
            size = (size + 1 + size / parts).next_multiple_of(unit);
        }
        self.bisect()?;
        let (mut sampled, start) = (None, Instant::now());
        while let Some(smallest) = self.bisect()?
            && sampled.replace(smallest) != Some(smallest)
        {
            let distances = self.distances(smallest.saturating_sub(live));
            self.sample(
                distances.map(|distance| smallest.saturating_sub(distance)),
                start,
            )?;
        }
        if let Some(smallest) = sampled {
            let distances = self.distances(smallest / 4);
            self.sample(
                distances.map(|distance| smallest + distance),
                Instant::now(),
            )?;
        }
        Ok(())
    }

    pub(super) fn smallest(&self) -> Option<u64> {
        let mut working = self.tried.iter().filter(|(_, failure)| failure.is_none());
        working.next().map(|(&size, _)| size)
    }

    /// The size from which all that were tried work, unless the largest failed.
    pub(super) fn all_work_from(&self) -> Option<u64> {
        let from_the_top = self.tried.iter().rev();
        let working = from_the_top.take_while(|(_, failure)| failure.is_none());
        working.last().map(|(&size, _)| size)
    }

    /// Goes on until the size just below the smallest that works is known to fail.
    fn bisect(&mut self) -> Result<Option<u64>, Error> {
        while let Some(works) = self.smallest() {
            let fails = self.tried.range(..works).next_back().map_or(0, |it| *it.0);
            if works - fails <= self.unit {
                return Ok(Some(works));
            }
            self.try_sizes([fails + (works - fails) / self.unit / 2 * self.unit])?;
        }
        Ok(None)
    }

    /// Distances from one unit up to `most`, in whole units, and closer together near the start. Near
    /// and far ones take turns, in case time runs out.
    fn distances(&self, most: u64) -> impl Iterator<Item = u64> + use<> {
        let (unit, units) = (self.unit, most / self.unit);
        let cubed = move |n: u64| (units as f64 * (n as f64 / SAMPLES as f64).powi(3)) as u64;
        let mixed = (0..SAMPLES).map(|turn| SAMPLES - turn * 7 % SAMPLES);
        mixed
            .filter(move |&n| n <= units)
            .map(move |n| cubed(n).max(n) * unit)
    }

    fn sample(&mut self, sizes: impl Iterator<Item = u64>, start: Instant) -> Result<(), Error> {
        for some in Vec::from_iter(sizes).chunks(parallel::default_jobs()) {
            if start.elapsed() < self.time / 2 {
                self.try_sizes(some.iter().copied())?;
            }
        }
        Ok(())
    }

    fn try_sizes(&mut self, sizes: impl IntoIterator<Item = u64>) -> Result<(), Error> {
        let is_new = |size: &u64| *size > 0 && !self.tried.contains_key(size);
        let (sizes, attempt) = (
            Vec::from_iter(sizes.into_iter().filter(is_new)),
            self.attempt,
        );
        let failures = parallel::map(&sizes, sizes.len(), |&size| attempt(size));
        for (size, failure) in sizes.into_iter().zip(failures) {
            self.tried.insert(size, failure?);
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::steps::Moment;

    const MOST_BYTES: u64 = 100 << 20;

    /// The smallest size, and the one from which all work, with 100,000 bytes live.
    fn searched(works: impl Fn(u64) -> bool + Sync) -> (Option<u64>, Option<u64>) {
        let refusal = || Finding::new(Fault::FailedCall, Moment::default(), &[], format_args!(""));
        let mut search = Search {
            unit: 8,
            live_bytes: 100_000,
            most_bytes: MOST_BYTES,
            time: Duration::MAX,
            attempt: &|size| Ok((!works(size)).then(refusal)),
            tried: BTreeMap::new(),
        };
        search.run().unwrap();
        assert!(search.tried.len() < 150);
        (search.smallest(), search.all_work_from())
    }

    #[test]
    fn the_edge_is_found_to_the_unit() {
        for edge in [8, 99_992, 100_000, 123_456, 30_000_000] {
            assert_eq!(searched(|size| size >= edge - 3), (Some(edge), Some(edge)));
        }
        assert_eq!(searched(|_| false), (None, None));
    }

    #[test]
    fn a_size_that_works_is_found_below_some_that_fail() {
        let (smallest, from) =
            searched(|size| size >= 130_000 || (128_000..129_000).contains(&size));
        assert_eq!((smallest, from), (Some(128_000), Some(130_000)));
    }

    #[test]
    fn a_hang_ends_the_search_only_if_more_room_does_not_end_it() {
        let hang = || Finding::new(Fault::Hang, Moment::default(), &[], format_args!(""));
        for (edge, smallest, most_tried) in [(u64::MAX, None, 1), (131_072, Some(131_072), 80)] {
            let mut search = Search {
                unit: 8,
                live_bytes: 100_000,
                most_bytes: MOST_BYTES,
                time: Duration::MAX,
                attempt: &|size| Ok((size < edge).then(hang)),
                tried: BTreeMap::new(),
            };
            search.run().unwrap();
            assert_eq!(search.smallest(), smallest);
            assert!(search.tried.len() <= most_tried);
        }
    }

    #[test]
    fn no_size_past_the_limit_is_tried() {
        assert_eq!(searched(|size| size > MOST_BYTES), (None, None));
    }

    #[test]
    fn a_heap_with_a_largest_size_is_not_passed_over() {
        let works = |size| (150_000..165_000).contains(&size);
        assert_eq!(searched(works), (Some(150_000), None));
    }
}
