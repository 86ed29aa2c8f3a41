//! Steps: what events become once their addresses are dense numbers.

use std::alloc::Layout;
use std::ops::Range;

use heapreplay_format::Address;
use heapreplay_pools::Class;
use serde::{Deserialize, Serialize};
use strum::{EnumString, IntoStaticStr};

use crate::steps::{Directive, Moment};

/// Numbers a live block. Like the three kinds of id below, it is used again once free.
pub(crate) type Slot = u32;
pub(crate) type PoolId = u32;
pub(crate) type ArenaId = u32;
pub(crate) type PointId = u32;

/// A live block of the recorded program.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Block {
    /// Where the recorded program had it.
    pub(crate) address: Address,
    pub(crate) size: u64,
    pub(crate) slot: Slot,
    pub(crate) pool: PoolId,
    /// The call stack that made it or last resized it, or 0.
    pub(crate) stack: u32,
    /// The alignment that the program may rely on, whether it asked for it or not.
    pub(crate) align_log2: u8,
    /// Whether the call or its pool's class named that alignment. If not, it is the allocator's own.
    pub(crate) names_alignment: bool,
    /// Whether the program used only the parts that [`Op::Touch`] names, rather than all of it.
    pub(crate) sparse: bool,
    /// Whether its pool is carved out of other blocks, which count its bytes already.
    pub(crate) carved: bool,
}

impl Block {
    #[inline]
    pub(crate) fn layout(&self) -> Layout {
        // Translation bounds both parts, so the fallback is never taken.
        Layout::from_size_align(self.size as usize, 1 << (self.align_log2 & 31))
            .unwrap_or(Layout::new::<()>())
    }

    pub(crate) fn align(&self) -> u64 {
        1 << (self.align_log2 & 31)
    }

    pub(crate) fn end(&self) -> u64 {
        self.address.0.saturating_add(self.size)
    }
}

/// It converts to and from its class in a log.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, EnumString, IntoStaticStr)]
#[strum(ascii_case_insensitive)]
pub(crate) enum ArenaKind {
    #[strum(to_string = "vm", serialize = "")]
    Zoned,
    #[strum(to_string = "vm-unzoned", serialize = "source")]
    Unzoned,
    #[strum(to_string = "client")]
    Client,
}

/// A call by which a program tells its malloc library how to behave.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) enum Control {
    Mallopt {
        parameter: i64,
        value: i64,
    },
    MallocTrim {
        pad: u64,
    },
    /// `width` is the size of the value in bytes, or 0 for a command that takes none.
    Mallctl {
        name: String,
        value: i64,
        width: u64,
    },
}

/// One thing for an allocator to do. A sequence of steps is always consistent: every slot and id
/// that a step uses is live, and blocks are released one by one before their pool goes.
#[derive(Clone, Debug)]
pub(crate) struct Step {
    pub(crate) at: Moment,
    pub(crate) op: Op,
}

impl Step {
    /// Empties a batch. Calls own no memory, and to drop them one by one would be slow.
    #[inline]
    pub(super) fn clear(steps: &mut Vec<Step>) {
        let is_call =
            |step: &&Step| matches!(step.op, Op::Alloc { .. } | Op::Free(_) | Op::Realloc { .. });
        if steps.iter().filter(is_call).count() == steps.len() {
            std::mem::forget(steps.drain(..));
        }
        steps.clear();
    }
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) enum Op {
    Alloc {
        block: Block,
        zeroed: bool,
    },
    Free(Block),
    /// The slot stays the same.
    Realloc {
        old: Block,
        block: Block,
    },
    /// `block` is what is left, and is never empty.
    Truncate {
        old: Block,
        block: Block,
    },
    /// The block goes because its pool is about to be destroyed.
    Release(Block),
    /// The program wrote this part of a sparse block for the first time. It is no call.
    Touch {
        block: Block,
        offset: u64,
        size: u64,
    },
    /// The program wrote this part of a block again, after a fork had shared it. It is no call.
    Rewrite {
        block: Block,
        offset: u64,
        size: u64,
    },
    Control(Box<Control>),
    Directive(Directive),

    /// The block gets its slot as it is committed.
    Reserve {
        point: PointId,
        block: Block,
    },
    /// The point's reservation becomes this block.
    Commit {
        point: PointId,
        block: Block,
    },
    /// The point gives up its buffer, as a failed reserve does.
    Empty {
        point: PointId,
    },
    /// A whole buffer stands for the blocks in it, which the log shows only as they are freed.
    Span {
        block: Block,
        needed: u64,
    },
    /// Frees part of a span. With the `last` part its slot is free.
    FreePart {
        block: Block,
        offset: u64,
        size: u64,
        last: bool,
        /// Whether it is the end that the point gave up, and not a block.
        is_unused: bool,
    },

    ArenaCreate {
        arena: ArenaId,
        kind: ArenaKind,
        size: u64,
        grain: u64,
    },
    ArenaExtend {
        arena: ArenaId,
        size: u64,
    },
    ArenaDestroy {
        arena: ArenaId,
    },
    CommitLimit {
        arena: ArenaId,
        limit: u64,
    },
    SpareLimit {
        arena: ArenaId,
        limit: u64,
    },
    SpareFraction {
        arena: ArenaId,
        fraction: f64,
    },
    /// The malloc heap and a program's own pools have no arena and no class.
    PoolCreate {
        pool: PoolId,
        /// What the log calls it, which is null for the malloc heap.
        address: Address,
        arena: Option<ArenaId>,
        class: Option<Box<Class>>,
        /// The class in the words of the log, for an adapter.
        logged: Box<str>,
    },
    /// The pool is carved. It precedes the pool's first block.
    Carved {
        pool: PoolId,
    },
    /// Follows the frees of the pool's blocks.
    PoolReset {
        pool: PoolId,
    },
    PoolDestroy {
        pool: PoolId,
    },
    PointCreate {
        point: PointId,
        pool: PoolId,
    },
    PointDestroy {
        point: PointId,
    },

    /// Precedes the thread's first step.
    ThreadStart,
    ThreadEnd,

    /// The extent that the recorded arena granted for the next call.
    Extent {
        address: Address,
        size: u64,
    },
    /// The recorded point got a new buffer for its next reserve.
    Fill {
        point: PointId,
    },
    /// A mark, a module, a frame or a stack, for those who describe the trace. Also a `Live`
    /// event, just before its `Alloc`, which is then no call of the program's.
    // It stays last: a variant that is skipped would upset the numbers of those after it.
    #[serde(skip)]
    Annotation(Box<heapreplay_format::Event>),
}

impl Op {
    /// Gives this alignment to each of its blocks for which the log names none.
    pub(crate) fn align_unnamed(&mut self, align: u64) {
        let (old, block) = match self {
            Op::Realloc { old, block } | Op::Truncate { old, block } => (Some(old), block),
            Op::Alloc { block, .. }
            | Op::Span { block, .. }
            | Op::FreePart { block, .. }
            | Op::Free(block)
            | Op::Release(block) => (None, block),
            _ => return,
        };
        for block in old
            .into_iter()
            .chain([block])
            .filter(|it| !it.names_alignment)
        {
            block.align_log2 = align.ilog2() as u8;
        }
    }

    /// The pool, if the step is on a block of a carved one.
    pub(crate) fn carved_pool(&self) -> Option<PoolId> {
        let block = match self {
            Op::FreePart { block, .. } => block,
            _ => self.block()?,
        };
        block.carved.then_some(block.pool)
    }

    /// Whether it makes, changes or ends an arena or a pool.
    #[inline]
    pub(crate) fn is_structural(&self) -> bool {
        matches!(
            self,
            Op::ArenaCreate { .. }
                | Op::ArenaExtend { .. }
                | Op::ArenaDestroy { .. }
                | Op::CommitLimit { .. }
                | Op::SpareLimit { .. }
                | Op::SpareFraction { .. }
                | Op::PoolCreate { .. }
                | Op::PoolReset { .. }
                | Op::PoolDestroy { .. }
        )
    }

    /// The block that this step makes from nothing.
    #[inline]
    pub(crate) fn born(&self) -> Option<&Block> {
        match self {
            Op::Alloc { block, .. } | Op::Commit { block, .. } | Op::Span { block, .. } => {
                Some(block)
            }
            _ => None,
        }
    }

    /// The block that this step leaves in place of another, and that other's size.
    #[inline]
    pub(crate) fn resized(&self) -> Option<(&Block, u64)> {
        match self {
            Op::Realloc { old, block } | Op::Truncate { old, block } => Some((block, old.size)),
            _ => None,
        }
    }

    /// The block that this step makes or resizes.
    #[inline]
    pub(crate) fn placed(&self) -> Option<&Block> {
        self.born().or(self.resized().map(|(block, _)| block))
    }

    /// The block that this step makes, resizes or ends.
    #[inline]
    pub(crate) fn block(&self) -> Option<&Block> {
        self.placed().or(self.died())
    }

    /// The block that this step ends and the one that it makes, if a resize counts as both.
    #[inline]
    pub(crate) fn turnover(&self) -> (Option<&Block>, Option<&Block>) {
        match self {
            Op::Realloc { old, block } => (Some(old), Some(block)),
            _ => (self.died(), self.born()),
        }
    }

    /// The bytes that the program brings into memory just after this step, and their block.
    #[inline(always)]
    pub(crate) fn written(&self) -> Option<(Slot, Range<u64>)> {
        let (block, from) = match self {
            Op::Alloc { block, .. } | Op::Commit { block, .. } | Op::Span { block, .. } => {
                (block, 0)
            }
            Op::Realloc { old, block } => (block, if old.sparse { 0 } else { old.size }),
            Op::Touch {
                block,
                offset,
                size,
            }
            | Op::Rewrite {
                block,
                offset,
                size,
            } => return Some((block.slot, *offset..offset + size)),
            _ => return None,
        };
        (!block.sparse && !block.carved).then_some((block.slot, from..block.size))
    }

    /// The block that this step ends.
    #[inline]
    pub(crate) fn died(&self) -> Option<&Block> {
        match self {
            Op::Free(block)
            | Op::Release(block)
            | Op::FreePart {
                block, last: true, ..
            } => Some(block),
            _ => None,
        }
    }
}

/// One pass over the steps of a trace.
///
/// # Safety
///
/// From its first batch on, the steps are consistent, as [`Step`] describes. An allocator is given
/// back whatever they say, so anything else would free a block twice or with a wrong size.
pub(crate) unsafe trait Batches {
    /// The next few steps, or none at the end. An error comes after all the steps before it.
    fn next_batch(&mut self) -> Result<&[Step], crate::Error>;
}
