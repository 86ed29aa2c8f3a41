//! The reading half of a ring. The writer's process may have scribbled on it, so nothing in it
//! is trusted.

use crate::wire::atomic::{AtomicU64, Ordering};
use crate::wire::ring::{KIND_BITS, LENGTH_BITS, MAX_RECORD_WORDS, Ring};

/// A ring holds what no writer of ours would have stored.
#[derive(Debug, PartialEq)]
pub(crate) struct Damaged;

/// A record that is still in its ring.
#[derive(Clone, Copy)]
pub(crate) struct Raw<'a> {
    ring: Ring<'a>,
    position: u64,
    header: u64,
}

impl Raw<'_> {
    #[inline]
    pub(crate) fn ticket(&self) -> u64 {
        self.header >> (LENGTH_BITS + KIND_BITS)
    }

    #[inline]
    pub(crate) fn kind(&self) -> u8 {
        (self.header % (1 << KIND_BITS)) as u8
    }

    /// Its length, with the header.
    #[inline]
    pub(crate) fn words(&self) -> u64 {
        self.header >> KIND_BITS & MAX_RECORD_WORDS as u64
    }

    #[inline]
    pub(crate) fn field(&self, index: u64) -> u64 {
        self.word(1 + index).load(Ordering::Relaxed)
    }

    /// A word of the ring, counted from this record's header.
    #[inline]
    pub(crate) fn word(&self, offset: u64) -> &AtomicU64 {
        self.ring.word(self.position + offset)
    }
}

#[derive(Clone)]
pub(crate) struct RingReader<'a> {
    ring: Ring<'a>,
    position: u64,
    end: u64,
}

impl<'a> RingReader<'a> {
    pub(crate) fn new(ring: Ring<'a>) -> RingReader<'a> {
        RingReader {
            ring,
            position: 0,
            end: 0,
        }
    }

    /// One more than the last ticket published here.
    ///
    /// After a [`refresh`](Self::refresh) of every ring of the process, a record below this
    /// ticket is missing only if its call was still unfinished, so that none of the others can
    /// depend on it. A thread that stalls or dies in mid-record therefore holds nobody up.
    pub(crate) fn horizon(&self) -> u64 {
        let last = self.ring.cursors.ticket.load(Ordering::Acquire);
        last.saturating_add(1)
    }

    /// Takes in what has been published. Returns whether that is a good part of the ring.
    pub(crate) fn refresh(&mut self) -> Result<bool, Damaged> {
        let end = self.ring.cursors.written.load(Ordering::Acquire);
        if end < self.end || end - self.position > self.ring.capacity() {
            return Err(Damaged);
        }
        self.end = end;
        Ok(end - self.position > self.ring.capacity() / 4)
    }

    pub(crate) fn is_empty(&self) -> bool {
        self.position == self.end
    }

    #[inline]
    pub(crate) fn front(&self) -> Result<Option<Raw<'a>>, Damaged> {
        let position = self.position;
        if position == self.end {
            return Ok(None);
        }
        let header = self.ring.word(position).load(Ordering::Relaxed);
        let raw = Raw {
            ring: self.ring,
            position,
            header,
        };
        if raw.words().wrapping_sub(1) < self.end - position {
            Ok(Some(raw))
        } else {
            Err(Damaged)
        }
    }

    /// The record that follows `front`.
    #[inline]
    pub(crate) fn after(&self, front: Raw<'_>) -> Result<Option<Raw<'a>>, Damaged> {
        let mut reader = self.clone();
        reader.pop(front);
        reader.front()
    }

    /// Moves past `front`.
    #[inline]
    pub(crate) fn pop(&mut self, front: Raw<'_>) {
        self.position += front.words();
    }

    /// The records that are waiting, in order.
    #[inline]
    pub(crate) fn ahead(&self) -> impl Iterator<Item = Raw<'a>> + use<'a> {
        let mut reader = self.clone();
        std::iter::from_fn(move || {
            let raw = reader.front().ok()??;
            reader.pop(raw);
            Some(raw)
        })
    }

    /// Lets the writer reuse the words of the popped records. Returns whether there were any.
    pub(crate) fn release(&self) -> bool {
        let read = &self.ring.cursors.read.0;
        read.load(Ordering::Relaxed) != self.position && {
            read.store(self.position, Ordering::Release);
            true
        }
    }
}
