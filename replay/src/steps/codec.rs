//! Steps as bytes. The three common steps are coded by hand, against the step before.

use heapreplay_format::Address;

use crate::steps::{Block, Moment, Op, Step};

const ALLOC: u8 = 0;
const ALLOC_ZEROED: u8 = 1;
const FREE: u8 = 2;
const REALLOC: u8 = 3;
const RARE: u8 = 4;
/// Set in the tag unless the step is the next event, on the same thread at the same time.
const JUMP: u8 = 8;

/// What the next step is coded against. A new one starts each chunk.
#[derive(Default)]
pub(super) struct Coder {
    at: Moment,
    address: u64,
    slot: u32,
}

/// The alignment of most blocks of this size.
#[inline]
fn usual_alignment(size: u64) -> u8 {
    (size | 1).min(16).ilog2() as u8
}

impl Coder {
    #[inline]
    pub(super) fn encode(&mut self, step: &Step, out: &mut Vec<u8>) -> postcard::Result<()> {
        let kind = match step.op {
            Op::Alloc { zeroed: false, .. } => ALLOC,
            Op::Alloc { zeroed: true, .. } => ALLOC_ZEROED,
            Op::Free(_) => FREE,
            Op::Realloc { .. } => REALLOC,
            _ => RARE,
        };
        self.at.event += 1;
        if step.at == self.at {
            out.push(kind);
        } else {
            out.push(kind | JUMP);
            put_change(out, self.at.event, step.at.event);
            put_change(out, self.at.micros, step.at.micros);
            put(out, step.at.thread.into());
            self.at = step.at;
        }
        match &step.op {
            Op::Alloc { block, .. } | Op::Free(block) => self.put_block(block, out),
            Op::Realloc { old, block } => {
                self.put_block(old, out);
                self.put_block(block, out);
            }
            op => drop(postcard::to_io(op, out)?),
        }
        Ok(())
    }

    #[inline]
    fn put_block(&mut self, block: &Block, out: &mut Vec<u8>) {
        let usual = (block.pool, block.stack, block.sparse) == (0, 0, false)
            && block.align_log2 == usual_alignment(block.size);
        put(out, block.size << 1 | u64::from(usual));
        put_change(out, self.slot.into(), block.slot.into());
        put_change(out, self.address, block.address.0);
        (self.slot, self.address) = (block.slot, block.address.0);
        if !usual {
            put(
                out,
                u64::from(block.pool) << 6
                    | u64::from(block.sparse) << 5
                    | u64::from(block.align_log2),
            );
            put(out, block.stack.into());
        }
    }

    /// Takes one step from the front of `bytes`.
    #[inline]
    pub(super) fn decode(&mut self, bytes: &mut &[u8]) -> Option<Step> {
        let tag = *bytes.split_off_first()?;
        self.at.event += 1;
        if tag & JUMP != 0 {
            self.at.event = take_change(bytes, self.at.event)?;
            self.at.micros = take_change(bytes, self.at.micros)?;
            self.at.thread = take(bytes)? as u32;
        }
        let op = match tag & !JUMP {
            kind @ (ALLOC | ALLOC_ZEROED) => Op::Alloc {
                block: self.take_block(bytes)?,
                zeroed: kind == ALLOC_ZEROED,
            },
            FREE => Op::Free(self.take_block(bytes)?),
            REALLOC => Op::Realloc {
                old: self.take_block(bytes)?,
                block: self.take_block(bytes)?,
            },
            _ => {
                let (op, rest) = postcard::take_from_bytes(bytes).ok()?;
                *bytes = rest;
                op
            }
        };
        Some(Step { at: self.at, op })
    }

    #[inline(always)]
    fn take_block(&mut self, bytes: &mut &[u8]) -> Option<Block> {
        let first = take(bytes)?;
        let (size, usual) = (first >> 1, first & 1 != 0);
        self.slot = take_change(bytes, self.slot.into())? as u32;
        self.address = take_change(bytes, self.address)?;
        let (placing, stack) = if usual {
            (usual_alignment(size).into(), 0)
        } else {
            (take(bytes)?, take(bytes)?)
        };
        Some(Block {
            address: Address(self.address),
            size,
            slot: self.slot,
            pool: (placing >> 6) as u32,
            stack: stack as u32,
            align_log2: placing as u8 & 31,
            sparse: placing & 32 != 0,
        })
    }
}

#[inline]
fn put(out: &mut Vec<u8>, mut number: u64) {
    while number >= 0x80 {
        out.push(number as u8 | 0x80);
        number >>= 7;
    }
    out.push(number as u8);
}

#[inline]
fn take(bytes: &mut &[u8]) -> Option<u64> {
    let mut number = 0;
    for shift in (0..64).step_by(7) {
        let byte = *bytes.split_off_first()?;
        number |= u64::from(byte & 0x7f) << shift;
        if byte < 0x80 {
            return Some(number);
        }
    }
    None
}

/// A difference, with its sign in the lowest bit.
#[inline]
fn put_change(out: &mut Vec<u8>, from: u64, to: u64) {
    let change = to.wrapping_sub(from) as i64;
    put(out, (change << 1 ^ change >> 63) as u64);
}

#[inline]
fn take_change(bytes: &mut &[u8], from: u64) -> Option<u64> {
    let folded = take(bytes)?;
    Some(from.wrapping_add(folded >> 1 ^ (folded & 1).wrapping_neg()))
}
