//! The checks of a new block that need no knowledge of the others.

use std::ptr::NonNull;

use super::ignored::unless_ignored;
use super::paint::Paint;
use crate::engine::{Fault, Finding, Performed};
use crate::steps::{Block, Op, Step};
use crate::worker::touching_a_block;

pub(super) fn fault_of(
    step: &Step,
    block: &Block,
    start: NonNull<u8>,
    fault: Fault,
    what: std::fmt::Arguments<'_>,
) -> Box<Finding> {
    let Block { size, address, .. } = *block;
    let message = format_args!("the {size}-byte block {address} {what}");
    Finding::new(fault, step.at, &[address], message).with_pointers(&[start])
}

pub(super) fn check_alignment(step: &Step, block: &Block, start: NonNull<u8>) -> Performed {
    let align = block.align();
    let excess @ 1.. = start.addr().get() as u64 & (align - 1) else {
        return Ok(());
    };
    let what = format_args!("is misaligned: it is {excess} past a multiple of {align}");
    unless_ignored(fault_of(step, block, start, Fault::Misaligned, what))
}

/// Checks the alignment and the contents of a block that a step has returned, and paints it. `old`
/// is its pattern before a resize. Only the bytes that were asked for need be kept, or be zero.
///
/// # Safety
///
/// The block is live at `start`, with the size of `paint`, and nothing else uses it meanwhile.
pub(super) unsafe fn check_new_block(
    step: &Step,
    block: &Block,
    start: NonNull<u8>,
    paint: Paint,
    old: Option<Paint>,
) -> Performed {
    check_alignment(step, block, start)?;
    touching_a_block(|| {
        if matches!(step.op, Op::Alloc { zeroed: true, .. })
        // SAFETY: the caller's promise.
        && let Some(offset) = unsafe { paint.first_nonzero(start, block.size as usize) }
        {
            let what = format_args!("should be zero, but its byte {offset} is not");
            unless_ignored(fault_of(step, block, start, Fault::NotZeroed, what))?;
        }
        if let Some((old, (_, held))) = old.zip(step.op.resized())
        // SAFETY: as above, and the range is within the new size.
        && let Some(offset) = unsafe { old.damage(start, 0..held.min(block.size) as usize) }
        {
            let what = format_args!("lost byte {offset} when it was resized from {held} bytes");
            let mut finding = fault_of(step, block, start, Fault::LostContents, what);
            if let Op::Realloc { old, .. } = step.op
                && old.address != block.address
            {
                finding.blocks.push(old.address);
            }
            unless_ignored(finding)?;
        }
        // SAFETY: the caller's promise.
        unsafe { paint.apply(start) };
        Ok(())
    })
}
