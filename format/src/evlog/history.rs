//! Tables of recent allocations, which are numbered in order. A free is stored as such a number, so
//! the encoder looks up numbers by address, and the decoder addresses by number.

use std::fmt::Debug;

use prefetch_index::prefetch_index;

use super::model::HISTORY;

/// The address and size class of each of the last [`HISTORY`] allocations.
pub(super) struct ByNumber {
    addresses: Box<[u64; HISTORY]>,
    classes: Box<[u8; HISTORY]>,
}

impl ByNumber {
    pub(super) fn new() -> ByNumber {
        ByNumber {
            addresses: zeros(),
            classes: zeros(),
        }
    }

    #[inline(always)]
    pub(super) fn add(&mut self, number: u32, address: u64, class: u8) {
        let slot = number as usize % HISTORY;
        (self.addresses[slot], self.classes[slot]) = (address, class);
    }

    #[inline(always)]
    pub(super) fn get(&self, number: u32) -> (u64, u8) {
        let slot = number as usize % HISTORY;
        (self.addresses[slot], self.classes[slot])
    }

    /// Starts loading an allocation into the cache.
    #[inline(always)]
    pub(super) fn prefetch(&self, number: u32) {
        prefetch_index(&self.addresses[..], number as usize % HISTORY);
        prefetch_index(&self.classes[..], number as usize % HISTORY);
    }
}

/// A zeroed array, whose pages become resident only once they are written.
fn zeros<T: Copy + Debug + From<u8>, const N: usize>() -> Box<[T; N]> {
    vec![0.into(); N].try_into().expect("it has that length")
}

const SLOTS: usize = 1 << 20;
/// An entry holds this many bits of a number, so the table is emptied whenever they wrap.
const NUMBER_BITS: u32 = 27;
const NUMBER_MASK: u32 = (1 << NUMBER_BITS) - 1;
const TAG_SHIFT: u32 = NUMBER_BITS + u8::BITS;

/// The last allocation at each address. A collision can make it forget one, but never give a wrong
/// one.
///
/// A lookup costs one cache miss: an entry is the address's tag, the class and the number.
pub(super) struct ByAddress(Box<[u64; SLOTS]>);

/// Neighbouring blocks get neighbouring slots, so that the table is as local as the heap.
#[inline]
fn slot_of(address: u64) -> usize {
    let region = (address >> 24).wrapping_mul(0x9e37_79b9_7f4a_7c15) >> 40;
    ((address >> 4) + region) as usize % SLOTS
}

/// What tells apart the addresses that share a slot: their other bits, and a low 1 so that no tag
/// matches an empty entry. An address over 48 bits wide has a tag that matches no entry.
#[inline]
fn tag_of(address: u64) -> u64 {
    (address >> 24) << 5 | (address & 15) << 1 | 1
}

impl ByAddress {
    pub(super) fn new() -> ByAddress {
        ByAddress(zeros())
    }

    /// Numbers must be added in order.
    #[inline]
    pub(super) fn add(&mut self, number: u32, address: u64, class: u8) {
        if address >> 48 == 0 {
            self.0[slot_of(address)] = tag_of(address) << TAG_SHIFT
                | u64::from(class) << NUMBER_BITS
                | u64::from(number & NUMBER_MASK);
        }
        if number & NUMBER_MASK == NUMBER_MASK {
            self.0.fill(0);
        }
    }

    /// The number and class of the allocation at `address`. `None` if it is so old that the decoder
    /// will have dropped it once allocation `next` is added.
    #[inline]
    pub(super) fn find(&self, address: u64, next: u32) -> Option<(u32, u8)> {
        let entry = self.0[slot_of(address)];
        let number = next & !NUMBER_MASK | entry as u32 & NUMBER_MASK;
        let recent = (next.wrapping_sub(number) as usize) < HISTORY;
        (entry >> TAG_SHIFT == tag_of(address) && recent)
            .then_some((number, (entry >> NUMBER_BITS) as u8))
    }

    /// Starts loading an address's entry into the cache.
    #[inline]
    pub(super) fn prefetch(&self, address: u64) {
        prefetch_index(&self.0[..], slot_of(address));
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_allocation_is_found_only_at_its_address_and_while_a_decoder_has_it() {
        let (mut table, address) = (ByAddress::new(), 0x7fff_1234_5670);
        table.add(5, address, 200);
        assert_eq!(table.find(address, 6), Some((5, 200)));
        assert_eq!(table.find(address, 4 + HISTORY as u32), Some((5, 200)));
        assert_eq!(table.find(address, 5 + HISTORY as u32), None);
        for bit in 0..64 {
            assert_eq!(table.find(address ^ 1 << bit, 6), None, "bit {bit}");
        }
        assert_eq!(table.find(0, 1), None);

        table.add(NUMBER_MASK, 0x10, 1);
        assert_eq!(table.find(address, NUMBER_MASK + 7), None);
        table.add(NUMBER_MASK + 8, address, 3);
        assert_eq!(
            table.find(address, NUMBER_MASK + 9),
            Some((NUMBER_MASK + 8, 3))
        );
    }
}
