//! A record, which is an event with its place in a trace, and what all events have in common.

use crate::field::Value;
use crate::{Address, Event, Text};

/// An event, with where and when it happened. Like an [`Event`], it will never gain a field.
#[derive(Clone, Debug, PartialEq)]
pub struct Record {
    /// The process image, numbered from 0. An exec starts a new one.
    pub process: u32,
    /// The thread, numbered from 0 within its process.
    pub thread: u32,
    /// Microseconds since the trace began, or 0 where it has no clock.
    pub micros: u64,
    /// What happened.
    pub event: Event,
}

impl From<Event> for Record {
    /// Places the event on the first thread of the first process, at time 0.
    fn from(event: Event) -> Record {
        Record {
            process: 0,
            thread: 0,
            micros: 0,
            event,
        }
    }
}

// Records are moved in bulk; each should fit one cache line.
const _: () = assert!(size_of::<Record>() <= 64);

impl Event {
    /// The most of an [`Event::Rewrite`] that counts, which bounds the work that one record makes.
    pub const MAX_REWRITE_BYTES: u64 = 16 << 10;

    /// An [`Event::Note`] that leaves a replay's figures exact.
    pub fn note(text: impl Into<Text>) -> Event {
        let (approximate, text) = (false, text.into());
        Event::Note { approximate, text }
    }

    /// An [`Event::Note`] that makes them approximate.
    pub fn approximation(text: impl Into<Text>) -> Event {
        let (approximate, text) = (true, text.into());
        Event::Note { approximate, text }
    }

    /// Whether it describes the process, its allocator or its machine, and so belongs to no thread.
    pub fn is_circumstance(&self) -> bool {
        matches!(
            self,
            Event::Allocator { .. }
                | Event::AllocatorSetting { .. }
                | Event::AllocatorOption { .. }
                | Event::LinkedIn { .. }
                | Event::Linkage { .. }
                | Event::Environment { .. }
                | Event::LibcBound {}
                | Event::Variable { .. }
                | Event::Foreign { .. }
                | Event::Machine { .. }
                | Event::Host { .. }
                | Event::TouchTracking { .. }
                | Event::Resident { .. }
                | Event::Usage { .. }
        )
    }

    /// Whether any address field is `wanted`, or the range given by `address` and `size` holds it.
    pub fn mentions(&self, wanted: Address) -> bool {
        let ((start, size), mut named) = (self.extent(), false);
        self.for_each_field(|name, value| {
            // In other fields null stands for "none", as in the pool of a malloc call.
            let counts = name == "address" || !wanted.is_null();
            named |= counts && matches!(value, Value::Address(&address) if address == wanted);
        });
        let offset = wanted.0.checked_sub(start.0);
        named || !start.is_null() && offset.is_some_and(|offset| offset < size)
    }

    /// Its fields `address` and `size`, or 0 for those that it lacks.
    pub(crate) fn extent(&self) -> (Address, u64) {
        let mut extent = (Address::NULL, 0);
        self.for_each_field(|name, value| match (name, value) {
            ("address", Value::Address(&address)) => extent.0 = address,
            ("size", Value::Number(&size)) => extent.1 = size,
            _ => {}
        });
        extent
    }
}
