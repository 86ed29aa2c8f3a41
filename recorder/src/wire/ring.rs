//! A ring of words with one writer and one reader. The reading half is in the collector.
//!
//! A record is a header word (ticket, length, kind) and its fields. Tickets come from one counter
//! per process and order the records of its threads.

use super::atomic::{AtomicU64, Ordering};

pub(crate) const KIND_BITS: u32 = 6;
pub(crate) const LENGTH_BITS: u32 = 10;
/// The most words in a record, its header included.
pub(crate) const MAX_RECORD_WORDS: usize = (1 << LENGTH_BITS) - 1;

/// Takes the next ticket. A reader that sees a record with this ticket, or a later one, also sees
/// every record that was published before it was taken. The collector's order rests on this.
#[inline(always)]
pub(crate) fn take_ticket(tickets: &AtomicU64) -> u64 {
    tickets.fetch_add(1, Ordering::AcqRel)
}

/// Keeps a value off the cache lines of its neighbours.
#[repr(C, align(64))]
#[derive(Default)]
pub(crate) struct Padded<T>(pub(crate) T);

/// How far each side of a ring has come. Each side's part has a cache line of its own.
#[repr(C)]
#[derive(Default)]
pub(crate) struct Cursors {
    /// The words that the writer has published since the ring was claimed.
    pub(crate) written: AtomicU64,
    /// The ticket of the last record.
    pub(crate) ticket: AtomicU64,
    /// Words that the reader is done with.
    pub(crate) read: Padded<AtomicU64>,
}

/// A view of one ring.
#[derive(Clone, Copy)]
pub(crate) struct Ring<'a> {
    pub(crate) cursors: &'a Cursors,
    words: &'a [AtomicU64],
}

impl<'a> Ring<'a> {
    pub(crate) fn new(cursors: &'a Cursors, words: &'a [AtomicU64]) -> Ring<'a> {
        assert!(words.len().is_power_of_two());
        Ring { cursors, words }
    }

    pub(crate) fn capacity(&self) -> u64 {
        self.words.len() as u64
    }

    #[inline(always)]
    pub(crate) fn word(&self, position: u64) -> &'a AtomicU64 {
        let index = position as usize & (self.words.len() - 1);
        // SAFETY: the length is a power of two, so the mask keeps the index below it.
        unsafe { self.words.get_unchecked(index) }
    }

    /// The position up to which the writer may store.
    pub(crate) fn writable_end(&self) -> u64 {
        let read = self.cursors.read.0.load(Ordering::Acquire);
        read.wrapping_add(self.capacity())
    }

    /// Publishes a record at `position`, where there must be room for it.
    #[inline(always)]
    pub(crate) fn publish(
        &self,
        position: u64,
        ticket: u64,
        kind: u8,
        fields: impl Iterator<Item = u64>,
    ) {
        let mut end = position + 1;
        fields.for_each(|field| {
            self.word(end).store(field, Ordering::Relaxed);
            end += 1;
        });
        let header = (ticket << LENGTH_BITS | (end - position)) << KIND_BITS | u64::from(kind);
        self.word(position).store(header, Ordering::Relaxed);
        self.cursors.written.store(end, Ordering::Release);
        self.cursors.ticket.store(ticket, Ordering::Release);
    }
}
