//! A trace as a list of calls on numbered objects, so that any call can be left out and the rest
//! still make a valid trace.

use heapreplay_format::{Address, Event};

use crate::steps::{Moment, Via};

/// An event of a trace. In place of its address, each block, arena, pool and point has the
/// [`id`](Call::id) of the call that made it.
#[derive(Clone, Debug)]
pub(super) struct Call {
    /// Its place among the calls that we began with, from 1.
    pub(super) id: u64,
    /// The id of the call that made the object which it works on, or else its own.
    pub(super) life: u64,
    /// Its event has the number that it had when it was last rendered.
    pub(super) at: Moment,
    pub(super) event: Event,
    /// Where in its block a free starts. With no size, the free reaches the end of the block.
    pub(super) offset: u64,
    /// Whether the program uses only the parts of the new block that `touch` events name.
    pub(super) is_sparse: bool,
    pub(super) via: Option<Via>,
}

/// What stands for the address of an object that the next call makes.
pub(super) fn next_object(calls: &[Call]) -> Address {
    Address(calls.len() as u64 + 1)
}

impl Call {
    /// The call that follows `calls`.
    pub(super) fn after(calls: &[Call], at: Moment, mut event: Event) -> Call {
        // A block is younger than its pool or its point, and a pool than its arena.
        let (id, mut youngest) = (next_object(calls).0, 0);
        event.for_each_address(|object| youngest = youngest.max(object.0));
        let is_on_object = youngest > 0 && !matches!(event, Event::Exhaust { .. });
        Call {
            id,
            life: if is_on_object { youngest } else { id },
            at,
            event,
            offset: 0,
            is_sparse: false,
            via: None,
        }
    }

    pub(super) fn is_birth(&self) -> bool {
        self.life == self.id
    }

    /// Whether the allocator is asked for memory.
    pub(super) fn makes_blocks(&self) -> bool {
        use Event::{Alloc, Attempt, BufferSpan, Exhaust, Fork, Largest, Reserve};
        match self.event {
            Alloc { .. } | Reserve { .. } | BufferSpan { .. } => self.is_birth(),
            Attempt { .. } | Exhaust { .. } | Largest { .. } | Fork {} => true,
            _ => false,
        }
    }

    /// Whether it says how the calls after it are run.
    pub(super) fn is_mode(&self) -> bool {
        self.reorders() || matches!(self.event, Event::UsableSizes {} | Event::MayRunOut {})
    }

    pub(super) fn is_race(&self) -> bool {
        matches!(self.event, Event::Race {})
    }

    /// Whether it lets later calls play a part in the failure of an earlier one.
    pub(super) fn reorders(&self) -> bool {
        matches!(self.event, Event::Race {} | Event::Repeat { .. })
    }

    /// For an allocation or a resize: the size, and the alignment or 0 for the allocator's own.
    pub(super) fn request(&self) -> Option<(u64, u64)> {
        match self.event {
            Event::Alloc { size, align, .. } | Event::Realloc { size, align, .. } => {
                Some((size, align))
            }
            _ => None,
        }
    }

    /// The size that it asks for, or that it leaves of a block, if that may be changed.
    pub(super) fn size_mut(&mut self) -> Option<&mut u64> {
        match &mut self.event {
            Event::Alloc { size, .. } | Event::Realloc { size, .. } => Some(size),
            Event::Reserve { size, .. } if self.life == self.id => Some(size),
            Event::Free { size: 0, .. } if self.offset > 0 => Some(&mut self.offset),
            _ => None,
        }
    }
}

/// Gives each call to the thread that `choose` names, and returns whether any moved. The end of a
/// thread is dropped instead, as the other thread must not end for it.
pub(super) fn move_calls(calls: &mut Vec<Call>, choose: impl Fn(&Call) -> u32) -> bool {
    let has_moves = calls.iter().any(|call| choose(call) != call.at.thread);
    calls.retain(|call| call.event != Event::ThreadEnd {} || choose(call) == call.at.thread);
    calls
        .iter_mut()
        .for_each(|call| call.at.thread = choose(call));
    has_moves
}
