//! The live probes. It is a hash table of fixed size with no lock.

use core::sync::atomic::Ordering::{AcqRel, Acquire, Relaxed, Release};
use core::sync::atomic::{AtomicU8, AtomicU32, AtomicU64, fence};

use crate::wire::probe::Probe;

const BUCKET_BITS: u32 = 11;
const BUCKETS: usize = 1 << BUCKET_BITS;
const WAYS: usize = 4;

pub(super) struct Entry {
    /// The probe's number, or 0 while the entry is being changed.
    number: AtomicU32,
    /// How many sweeps the process had made when the probe began.
    pub(super) born: AtomicU32,
    /// How many sweeps after that it is next looked at.
    pub(super) due: AtomicU32,
    fields: [AtomicU64; 4],
}

/// For each bucket, a bit for each entry in use. Most frees read only this, which stays in the cache.
static IN_USE: [AtomicU8; BUCKETS] = [const { AtomicU8::new(0) }; BUCKETS];
/// Each bucket's first entry is in the first array, so that few pages of this are ever touched.
// SAFETY: zeros are valid atomics.
static ENTRIES: [[Entry; BUCKETS]; WAYS] = unsafe { core::mem::zeroed() };

#[inline(always)]
fn bucket(address: u64) -> usize {
    (address.wrapping_mul(0x9e37_79b9_7f4a_7c15) >> (64 - BUCKET_BITS)) as usize
}

#[inline(always)]
pub(super) fn may_hold(address: u64) -> bool {
    IN_USE[bucket(address)].load(Relaxed) != 0
}

fn in_bucket(bucket: usize) -> impl Iterator<Item = (usize, &'static Entry)> {
    let in_use = IN_USE[bucket].load(Relaxed);
    let ways = (0..WAYS).filter(move |way| in_use >> way & 1 != 0);
    ways.map(move |way| (way, &ENTRIES[way][bucket]))
}

pub(super) fn all() -> impl Iterator<Item = &'static Entry> {
    let used = (0..BUCKETS).filter(|&bucket| IN_USE[bucket].load(Relaxed) != 0);
    used.flat_map(in_bucket).map(|(_, entry)| entry)
}

/// The entry of the probe at an address, and its place in its bucket.
pub(super) fn find(address: u64) -> Option<(usize, &'static Entry)> {
    in_bucket(bucket(address))
        .find(|(_, entry)| entry.get().is_some_and(|it| it.address == address))
}

/// Takes an entry for the block at `address`, unless its bucket is full.
pub(super) fn reserve(address: u64) -> Option<&'static Entry> {
    let set_lowest_clear = |bits: u8| Some(bits | (bits + 1)).filter(|bits| bits >> WAYS == 0);
    let before = IN_USE[bucket(address)].fetch_update(AcqRel, Relaxed, set_lowest_clear);
    Some(&ENTRIES[before.ok()?.trailing_ones() as usize % WAYS][bucket(address)])
}

/// Takes out the probe at `address`.
pub(super) fn remove(address: u64) -> Option<Probe> {
    let (way, entry) = find(address)?;
    let probe = entry.get();
    entry.number.store(0, Relaxed);
    IN_USE[bucket(address)].fetch_and(!(1 << way), Release);
    probe
}

impl Entry {
    pub(super) fn set(&self, probe: Probe, born: u32) {
        fence(Release);
        let values = [probe.address, probe.size, probe.kept, probe.fresh_from];
        for (field, value) in self.fields.iter().zip(values) {
            field.store(value, Relaxed);
        }
        self.born.store(born, Relaxed);
        self.due.store(1, Relaxed);
        self.number.store(probe.number, Release);
    }

    /// Another thread may release the block at any moment.
    pub(super) fn get(&self) -> Option<Probe> {
        let number = self.number.load(Acquire);
        let words = self.fields.each_ref().map(|it| it.load(Relaxed));
        fence(Acquire);
        let is_whole = number != 0 && self.number.load(Relaxed) == number;
        is_whole.then(|| Probe::from_words(number, words))
    }
}
