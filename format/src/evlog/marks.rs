//! Lets the encoder search a size class's 16 recent frees without a loop, by comparing a one-byte
//! hash (a *mark*) of each at once.

const ONES: u64 = u64::MAX / 0xff;

/// A byte for each entry of the list: a hash of its address, or 0 once it has been used.
#[derive(Clone, Copy, Default)]
pub(super) struct Marks {
    front: u64,
    back: u64,
}

#[inline(always)]
fn mark(address: u64) -> u64 {
    address.wrapping_mul(0x9e37_79b9_7f4a_7c15) >> 56 | 1
}

/// The place of the lowest byte that is `mark`.
#[inline(always)]
fn position(bytes: u64, mark: u64) -> Option<u8> {
    let differences = bytes ^ (mark * ONES);
    let zeros = differences.wrapping_sub(ONES) & !differences & (ONES << 7);
    (zeros != 0).then(|| (zeros.trailing_zeros() / 8) as u8)
}

#[inline(always)]
fn without(bytes: u64, place: u8) -> u64 {
    let from_place = u64::MAX << (8 * place);
    bytes & !from_place | bytes >> 8 & from_place
}

impl Marks {
    #[inline(always)]
    pub(super) fn push(&mut self, address: u64) {
        self.back = self.back << 8 | self.front >> 56;
        self.front = self.front << 8 | mark(address);
    }

    /// Finds the first entry with the mark of `address`. If `is_at` confirms the address at that
    /// depth, removes the entry and returns the depth. Another address with the same mark can hide
    /// the right one, which only costs a few bytes.
    #[inline(always)]
    pub(super) fn take(&mut self, address: u64, is_at: impl Fn(u8) -> bool) -> Option<u8> {
        let mark = mark(address);
        if let Some(depth) = position(self.front, mark).filter(|&depth| is_at(depth)) {
            self.front = without(self.front, depth) | self.back << 56;
            self.back >>= 8;
            return Some(depth);
        }
        let place = position(self.back, mark).filter(|&place| is_at(8 + place))?;
        self.back = without(self.back, place);
        Some(8 + place)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_entry_is_found_at_every_depth_once_and_the_rest_close_up() {
        // Their marks differ.
        let mut addresses: Vec<u64> = (1..64).map(|number| number << 4).collect();
        addresses.sort_by_key(|&address| mark(address));
        addresses.dedup_by_key(|address| mark(*address));
        for depth in 0..16 {
            let (mut marks, mut list) = (Marks::default(), addresses[..17].to_vec());
            list.iter().rev().for_each(|&address| marks.push(address));
            assert_eq!(marks.take(list.remove(16), |_| true), None);
            let taken = list.remove(depth.into());
            assert_eq!(marks.take(taken, |_| false), None);
            assert_eq!(marks.take(taken, |_| true), Some(depth));
            assert_eq!(marks.take(taken, |_| true), None);
            for (depth, &address) in (0..).zip(&list) {
                assert_eq!({ marks }.take(address, |_| true), Some(depth));
            }
        }
    }
}
