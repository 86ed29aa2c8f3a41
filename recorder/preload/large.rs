//! Remembers the live large blocks, so that the collector can measure one just before its release.
//!
//! It is a hash table of fixed size with no lock. A block whose bucket is full is left out, and the
//! collector then estimates how much of it was used.

use core::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use core::sync::atomic::{AtomicU8, AtomicU64};

use crate::real::Block;
use crate::session::Session;
use crate::wire::kind;
use crate::wire::segment::LARGE_BYTES;

const BUCKET_BITS: u32 = 11;
const BUCKETS: usize = 1 << BUCKET_BITS;

struct Entry {
    address: AtomicU64,
    size: AtomicU64,
}

/// For each bucket, a bit for each entry in use. Most frees read only this, which stays in the cache.
static IN_USE: [AtomicU8; BUCKETS] = [const { AtomicU8::new(0) }; BUCKETS];
// SAFETY: zeros are valid atomics.
static ENTRIES: [[Entry; 8]; BUCKETS] = unsafe { core::mem::zeroed() };
static LIVE_BYTES: AtomicU64 = AtomicU64::new(0);

#[inline(always)]
fn bucket(address: u64) -> usize {
    (address.wrapping_mul(0x9e37_79b9_7f4a_7c15) >> (64 - BUCKET_BITS)) as usize
}

/// The sizes of the blocks in the table, added up.
pub(crate) fn live_bytes() -> u64 {
    LIVE_BYTES.load(Relaxed)
}

/// To be called with every new block, or null.
#[inline(always)]
pub(crate) fn after_allocation(block: Block, size: u64) {
    if size >= LARGE_BYTES && !block.is_null() {
        add(block as u64, size);
    }
}

#[cold]
fn add(address: u64, size: u64) {
    let bucket = bucket(address);
    let set_lowest_clear = |bits: u8| Some(bits | bits.checked_add(1)?);
    if let Ok(before) = IN_USE[bucket].fetch_update(Acquire, Relaxed, set_lowest_clear) {
        let entry = &ENTRIES[bucket][before.trailing_ones() as usize % 8];
        entry.size.store(size, Relaxed);
        entry.address.store(address, Relaxed);
        LIVE_BYTES.fetch_add(size, Relaxed);
    }
}

/// To be called before a free or a realloc is recorded. Returns the block's size if it is large,
/// and else 0.
#[inline(always)]
pub(crate) fn before_release(session: Session, block: Block) -> u64 {
    match IN_USE[bucket(block as u64)].load(Relaxed) {
        0 => 0,
        _ => remove(session, block as u64),
    }
}

#[cold]
fn remove(session: Session, address: u64) -> u64 {
    let bucket = bucket(address);
    let holds = |entry: &Entry| address != 0 && entry.address.load(Relaxed) == address;
    let Some(index) = ENTRIES[bucket].iter().position(holds) else {
        return 0;
    };
    let entry = &ENTRIES[bucket][index];
    let size = entry.size.load(Relaxed);
    entry.address.store(0, Relaxed);
    IN_USE[bucket].fetch_and(!(1 << index), Release);
    LIVE_BYTES.fetch_sub(size, Relaxed);
    session.pause_for(kind::MEASURE_BLOCK, address, size);
    size
}
