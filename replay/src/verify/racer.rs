//! Checks blocks on threads that run at once.
//!
//! The threads share no table, since a lock of ours would keep them out of the allocator together.
//! A block's pattern follows from its logged address, and two blocks that overlap spoil each other's.

use super::block::check_new_block;
use super::paint::Paint;
use super::probes;
use crate::engine::{Engine, Fault, Finding, Performed, Watcher};
use crate::steps::{Block, Op, Probe, Step};
use crate::system::stalls::with_stalls;

#[derive(Clone, Copy)]
pub(super) struct Racer;

fn paint_of(block: &Block) -> Paint {
    Paint::ends(block.address.0, block.size as usize)
}

impl Watcher for Racer {
    fn around(&mut self, perform: impl FnOnce(&mut Self) -> Performed) -> Performed {
        with_stalls(|| perform(self))
    }

    fn before(&mut self, step: &Step, engine: &Engine<'_>) -> Performed {
        // Of a resize's two blocks, only the new one has the window's slot.
        let (block, slot) = match &step.op {
            Op::Free(block) => (block, block.slot),
            Op::Realloc { old, block } => (old, block.slot),
            Op::Probe(Probe::Fork) if engine.is_malloc() => return probes::fork(step.at),
            _ => return Ok(()),
        };
        let (start, Block { address, size, .. }) = (engine.pointer(slot), *block);
        // SAFETY: by the allocator's word the block is live.
        let Some(offset) = (unsafe { paint_of(block).damage(start, 0..size as usize) }) else {
            return Ok(());
        };
        let message = format_args!(
            "byte {offset} of the live {size}-byte block {address} has been written over by now"
        );
        Err(Finding::new(Fault::Overwritten, step.at, &[address], message).with_pointers(&[start]))
    }

    fn after(&mut self, step: &Step, engine: &Engine<'_>) -> Performed {
        let (block, old) = match &step.op {
            Op::Alloc { block, .. } => (block, None),
            Op::Realloc { old, block } => (block, Some(paint_of(old))),
            _ => return Ok(()),
        };
        let start = engine.pointer(block.slot);
        // SAFETY: by the allocator's word the block is live, and this thread's alone.
        unsafe { check_new_block(step, block, start, paint_of(block), old) }
    }
}
