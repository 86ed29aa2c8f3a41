//! The events for calls of the malloc family.

use super::Fault;
use crate::{Address, Event};

/// No format logs the page size, to which valloc aligns.
pub(super) const PAGE_BYTES: u64 = 4096;

pub(super) const MADE_UP_NOTE: &str =
    "This format does not keep the blocks' addresses, so those shown are made up.";

/// Makes up an address for the block with this number. Low numbers give addresses too low to be
/// mistaken for real ones.
pub(super) fn made_up_address(id: u64) -> Result<u64, Fault> {
    const MAX_IDS: usize = 1 << 31;
    Fault::unless_below(id.try_into().unwrap_or(MAX_IDS), MAX_IDS, "block ids")?;
    Ok((id + 1) * 16)
}

fn alloc(address: u64, size: u64, align: u64, zeroed: bool) -> Event {
    Event::Alloc {
        pool: Address::NULL,
        address: Address(address),
        size,
        align,
        zeroed,
        stack: 0,
    }
}

pub(super) fn malloc(result: u64, size: u64) -> Event {
    alloc(result, size, 0, false)
}

pub(super) fn calloc(result: u64, count: u64, each: u64) -> Event {
    alloc(result, count.saturating_mul(each), 0, true)
}

pub(super) fn memalign(result: u64, align: u64, size: u64) -> Event {
    // glibc, bionic and mozjemalloc all round an alignment up to a power of two.
    let rounded = align.checked_next_power_of_two().filter(|_| align != 0);
    alloc(result, size, rounded.unwrap_or(align), false)
}

pub(super) fn realloc(result: u64, old: u64, size: u64) -> Event {
    let (old, address) = (Address(old), Address(result));
    Event::Realloc {
        pool: Address::NULL,
        old,
        address,
        size,
        align: 0,
        stack: 0,
    }
}

pub(super) fn free(address: u64) -> Event {
    Event::Free {
        pool: Address::NULL,
        address: Address(address),
        size: 0,
    }
}

/// A call of a function that we do not know.
pub(super) fn unknown(text: &[u8]) -> Event {
    Event::Unknown {
        code: 0,
        data: super::output::shortened(text),
    }
}
