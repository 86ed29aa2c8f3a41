//! How full each page is that holds a live block.

use std::ops::Range;

use hashbrown::HashMap;
use hashbrown::hash_map::Entry;

/// Traces do not say how large their pages were, and figures must be the same on every machine.
pub(crate) const PAGE: u64 = 4096;
/// A page is mostly empty if its blocks take up no more than this.
const MOSTLY_EMPTY: u64 = PAGE / 4;

/// The unused bytes of a page in use, if it is mostly empty.
#[inline]
pub(crate) fn pinned(taken: u64) -> u64 {
    if (1..=MOSTLY_EMPTY).contains(&taken) {
        PAGE - taken
    } else {
        0
    }
}

/// Splits a range of bytes into the pages that it covers in part, with its bytes on each, and the
/// pages that it covers whole.
#[inline]
pub(crate) fn split(bytes: &Range<u64>) -> (impl Iterator<Item = (u64, u64)> + use<>, Range<u64>) {
    let whole = bytes.start.div_ceil(PAGE)..bytes.end / PAGE;
    let (head, tail) = if whole.start > whole.end {
        (bytes.end - bytes.start, 0)
    } else {
        (bytes.start.wrapping_neg() % PAGE, bytes.end % PAGE)
    };
    let shared = [(bytes.start / PAGE, head), (whole.end, tail)];
    (shared.into_iter().filter(|&(_, taken)| taken > 0), whole)
}

/// The pages in use. Neither time nor memory depends on the size of a block.
#[derive(Default)]
pub(crate) struct Pages {
    /// By page number, the bytes taken of each page that no one block fills.
    shared: HashMap<u64, u64>,
    /// Runs of pages that one block fills, each with the number of blocks that do. That can be more
    /// than one, as a log's blocks may overlap.
    runs: HashMap<Range<u64>, u64>,
    pages_in_runs: u64,
    pinned: u64,
}

impl Pages {
    #[inline]
    pub(crate) fn add(&mut self, bytes: &Range<u64>) {
        let (shared, whole) = split(bytes);
        for (page, more) in shared {
            let taken = self.shared.entry(page).or_default();
            self.pinned = self.pinned - pinned(*taken) + pinned(*taken + more);
            *taken += more;
        }
        if !whole.is_empty() {
            self.pages_in_runs += whole.end - whole.start;
            *self.runs.entry(whole).or_default() += 1;
        }
    }

    /// Takes back bytes that were added.
    #[inline]
    pub(crate) fn remove(&mut self, bytes: &Range<u64>) {
        let (shared, whole) = split(bytes);
        for (page, less) in shared {
            let taken = subtract(self.shared.entry(page), less);
            self.pinned = self.pinned - pinned(taken + less) + pinned(taken);
        }
        if !whole.is_empty() {
            self.pages_in_runs -= whole.end - whole.start;
            subtract(self.runs.entry(whole), 1);
        }
    }

    pub(crate) fn bytes_in_use(&self) -> u64 {
        (self.shared.len() as u64 + self.pages_in_runs) * PAGE
    }

    /// The unused bytes of all mostly empty pages.
    pub(crate) fn pinned_bytes(&self) -> u64 {
        self.pinned
    }

    /// Runs of pages, with the bytes taken of each page in the run.
    pub(crate) fn iter(&self) -> impl Iterator<Item = (Range<u64>, u64)> {
        let shared = self
            .shared
            .iter()
            .map(|(&page, &taken)| (page..page + 1, taken));
        shared.chain(
            self.runs
                .iter()
                .map(|(run, blocks)| (run.clone(), blocks * PAGE)),
        )
    }
}

/// Lowers a count, forgets it at zero, and returns what is left.
#[inline]
fn subtract<K, S>(entry: Entry<'_, K, u64, S>, less: u64) -> u64 {
    let Entry::Occupied(mut entry) = entry else {
        return 0;
    };
    *entry.get_mut() -= less;
    if *entry.get() == 0 {
        entry.remove()
    } else {
        *entry.get()
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::*;

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), ..Default::default() })]

        #[test]
        fn the_totals_are_those_of_counting_every_byte(
            blocks in prop::collection::vec((0..12_u64, 0..12_u32, 0..9_u64, any::<bool>()), 0..30),
        ) {
            let (mut pages, mut bytes, mut freed) = (Pages::default(), Vec::new(), Vec::new());
            for (gap, scale, factor, stays) in blocks {
                let start = bytes.len() as u64 + gap * 512;
                let block = start..start + (factor << scale);
                bytes.resize(block.start as usize, false);
                bytes.resize(block.end as usize, stays);
                pages.add(&block);
                freed.extend((!stays).then_some(block));
            }
            freed.iter().for_each(|block| pages.remove(block));
            let taken = bytes.chunks(4096).map(|page| page.iter().filter(|&&it| it).count() as u64);
            let in_use: Vec<u64> = taken.filter(|&taken| taken > 0).collect();
            let unused = in_use.iter().filter(|&&taken| taken <= 1024).map(|taken| 4096 - taken);
            prop_assert_eq!(pages.bytes_in_use(), in_use.len() as u64 * 4096);
            prop_assert_eq!(pages.pinned_bytes(), unused.sum::<u64>());
        }
    }
}
