//! Makes calls that a heap may refuse, and holds the answers to C17, POSIX and `GlobalAlloc`.

use std::alloc::Layout;
use std::fmt::{Arguments as Words, Display};
use std::ops::Range;
use std::ptr::NonNull;

use heapreplay_pools::Heap;

use super::ignored::unless_ignored;
use super::paint::Paint;
use super::ranges::Ranges;
use super::survey::SUPPORTED_ALIGNMENT;
use crate::allocator::{Answer, Arguments, Entry};
use crate::engine::{AdaptedHeap, Breach, Cause, Fault, Finding, Performed, Progress};
use crate::steps::{Attempt, Directive, Function, Moment, size_in_c};

/// An `exhaust` gives up on a heap that has granted this much.
const MOST_EXHAUSTED_BYTES: u64 = 512 << 20;
const MOST_EXHAUSTED_BLOCKS: usize = 1 << 17;
/// After a resize has failed, this many blocks are made to see whether one overlaps the old block.
const RIVAL_BLOCKS: usize = 4;

/// A block that a check has made for itself.
#[derive(Clone, Copy)]
struct OwnBlock {
    start: NonNull<u8>,
    layout: Layout,
    paint: Paint,
}

impl OwnBlock {
    fn range(&self) -> Range<usize> {
        let start = self.start.addr().get();
        start..start.saturating_add(self.layout.size())
    }

    fn damage(&self) -> Option<usize> {
        // SAFETY: by the allocator's word the block is live.
        unsafe { self.paint.damage(self.start, 0..self.layout.size()) }
    }
}

/// Performs one check that makes blocks of its own, and frees them.
pub(super) struct Contract<'a> {
    pub(super) at: Moment,
    pub(super) heap: &'a mut dyn Heap,
    pub(super) is_malloc: bool,
    /// The same heap, if it is one of the user's own in C.
    pub(super) adapted: Option<AdaptedHeap>,
    pub(super) progress: &'a Progress,
    /// Has the trace's blocks, and the check's own while they live.
    pub(super) ranges: &'a mut Ranges,
}

impl Contract<'_> {
    pub(super) fn check(&mut self, directive: Directive) -> Performed {
        match directive {
            Directive::Attempt { attempt, .. } => self.attempt(attempt),
            Directive::Largest { size, .. } => self.largest(size),
            Directive::Exhaust { size, align, .. } => self.exhaust(size, align),
            _ => Ok(()),
        }
    }

    fn fail<T>(&self, fault: Fault, words: Words<'_>) -> Performed<T> {
        Err(Finding::new(fault, self.at, &[], words))
    }

    /// Checks where a new block lies, and enters it. It is not painted yet.
    fn enter(
        &mut self,
        start: NonNull<u8>,
        layout: Layout,
        call: &dyn Display,
    ) -> Performed<OwnBlock> {
        self.progress.beat();
        let paint = Paint::ends(start.addr().get() as u64, layout.size());
        let own = OwnBlock {
            start,
            layout,
            paint,
        };
        if !start.addr().get().is_multiple_of(layout.align()) {
            let words = format_args!("{call} returned a misaligned block");
            self.fail(Fault::Misaligned, words)
                .or_else(unless_ignored)?;
        }
        // SAFETY: by the allocator's word the block is live.
        if self.is_malloc && unsafe { self.heap.usable_size(start, layout) } < layout.size() {
            let words = format_args!("{call} returned a block with a smaller usable size");
            return self.fail(Fault::BrokenContract, words);
        }
        if self.ranges.insert(own.range(), 0).is_err() {
            let words = format_args!("{call} returned a block that overlaps a live one");
            return self.fail(Fault::Overlap, words);
        }
        Ok(own)
    }

    fn allocate(&mut self, layout: Layout, call: &dyn Display) -> Performed<Option<OwnBlock>> {
        let Ok(start) = self.heap.alloc(layout) else {
            return Ok(None);
        };
        let own = self.enter(start, layout, call)?;
        // SAFETY: by the allocator's word the block is live, and it overlaps no other.
        unsafe { own.paint.apply(start) };
        Ok(Some(own))
    }

    fn release(&mut self, own: OwnBlock, after: &dyn Display) -> Performed {
        self.progress.beat();
        if let Some(offset) = own.damage() {
            let size = own.layout.size();
            let words = format_args!(
                "byte {offset} of a live {size}-byte block has been written over after {after}"
            );
            return self.fail(Fault::Overwritten, words);
        }
        self.ranges.remove(own.range());
        // SAFETY: the block is live, and has this layout.
        unsafe { self.heap.free(own.start, own.layout) };
        Ok(())
    }

    fn attempt(&mut self, attempt: Attempt) -> Performed {
        let from = Layout::array::<u8>(attempt.from as usize).ok();
        let Some(layout) = from.filter(|it| it.size() > 0 && attempt.function.is_resize()) else {
            return self.attempt_on(attempt, None);
        };
        // Whether a resize to zero frees its block is left open.
        if attempt.possible_size() == Some(0) {
            return Ok(());
        }
        let old = self.allocate(layout, &"an allocation")?;
        old.map_or(Ok(()), |old| self.attempt_on(attempt, Some(old)))
    }

    fn attempt_on(&mut self, attempt: Attempt, old: Option<OwnBlock>) -> Performed {
        let call = in_c(attempt);
        let answer = self.ask(attempt, old);
        if let Some(breach) = breach(attempt, answer) {
            // Nobody can say whose the old block is now.
            old.iter().for_each(|old| self.ranges.remove(old.range()));
            let words = format_args!("{call} {breach}");
            return self
                .fail(Fault::BrokenContract, words)
                .map_err(|it| it.with_cause(Cause::Breach(attempt.function, breach)))
                .or_else(unless_ignored);
        }
        let Some(start) = answer.block else {
            return old.map_or(Ok(()), |old| self.check_kept(old, &call));
        };
        old.iter().for_each(|old| self.ranges.remove(old.range()));
        // What comes of an alignment that is not valid is left open, so it owes nothing.
        let layout = attempt.valid_alignment().and_then(|align| {
            Layout::from_size_align(attempt.possible_size()? as usize, align as usize).ok()
        });
        let own = self.enter(start, layout.unwrap_or(Layout::new::<()>()), &call)?;
        if let Some(old) = old {
            let kept = 0..old.layout.size().min(own.layout.size());
            // SAFETY: by the allocator's word the block is live, and the range is within it.
            if let Some(offset) = unsafe { old.paint.damage(start, kept) } {
                let words = format_args!("{call} lost byte {offset}");
                self.fail(Fault::LostContents, words)
                    .or_else(unless_ignored)?;
            }
        }
        // SAFETY: as above.
        unsafe { own.paint.apply(start) };
        self.release(own, &call)
    }

    /// A heap in Rust is asked only for what a `Layout` can express.
    fn ask(&mut self, attempt: Attempt, old: Option<OwnBlock>) -> Answer {
        let Attempt { function, size, .. } = attempt;
        if self.is_malloc {
            let arguments = Arguments {
                block: old.map(|old| old.start),
                count: attempt.argument,
                size,
                align: attempt.argument,
            };
            // SAFETY: the only block that is passed is a live one, to a function that resizes.
            let call = |entry: Entry| unsafe { entry.call(arguments) };
            return Entry::of(function).map(call).unwrap_or_default();
        }
        let mut ask = || {
            if let Some(heap) = &self.adapted {
                let (size, align) = attempt.as_plain_request()?;
                let old = old.map(|old| (old.start, old.layout.size()));
                // SAFETY: the block is live, and has this size.
                return unsafe { heap.request(old, size as usize, align as usize) }.ok();
            }
            let count = Some(attempt.argument).filter(|_| function.takes_count());
            let size = size.checked_mul(count.unwrap_or(1))? as usize;
            let layout = Layout::from_size_align(size, attempt.valid_alignment()? as usize).ok()?;
            match (function, old) {
                _ if function.is_release() => None,
                // SAFETY: the block is live, and has this layout.
                (_, Some(old)) => unsafe { self.heap.realloc(old.start, old.layout, layout) }.ok(),
                (Function::Calloc, _) => self.heap.alloc_zeroed(layout).ok(),
                _ => self.heap.alloc(layout).ok(),
            }
        };
        Answer {
            block: ask(),
            ..Answer::default()
        }
    }

    /// A block that could not be resized is still the caller's.
    fn check_kept(&mut self, old: OwnBlock, call: &str) -> Performed {
        let after = format!("the failed {call}");
        let mut rivals = Vec::new();
        for _ in 0..RIVAL_BLOCKS {
            let call = format_args!("after {after}, whose block is still live, an allocation");
            rivals.extend(self.allocate(old.layout, &call)?);
        }
        let mut all = std::iter::once(old).chain(rivals);
        all.try_for_each(|own| self.release(own, &after))
    }

    /// Fills the heap with blocks, tries to grow one, and frees them all.
    fn exhaust(&mut self, size: u64, align: u64) -> Performed {
        let Ok(layout) = Layout::from_size_align(size as usize, align as usize) else {
            return Ok(());
        };
        let most = MOST_EXHAUSTED_BLOCKS.min((MOST_EXHAUSTED_BYTES / (size + align)) as usize);
        let (mut blocks, call) = (Vec::new(), "while the heap was being filled, an allocation");
        self.progress
            .exempt_more(most as u64 * super::BYTES_PER_BLOCK);
        while blocks.len() < most
            && let Some(own) = self.allocate(layout, &call)?
        {
            blocks.push(own);
        }
        if align == 1 && size > 0 && !blocks.is_empty() {
            let growth = Attempt {
                function: Function::Realloc,
                size: 3 * size,
                argument: 0,
                from: size,
            };
            self.attempt_on(growth, Some(blocks.swap_remove(blocks.len() / 2)))?;
        }
        // Every other one goes first, so that the rest must merge on both sides.
        let mut blocks = (blocks.iter().skip(1).step_by(2)).chain(blocks.iter().step_by(2));
        blocks.try_for_each(|&own| self.release(own, &"the heap was filled"))
    }

    fn largest(&mut self, size: u64) -> Performed {
        let layout = Layout::array::<u8>(size as usize).ok();
        let Some(layout) = layout.filter(|_| self.ranges.bytes() == 0) else {
            return Ok(());
        };
        if let Some(own) = self.allocate(layout, &"the largest allocation")? {
            return self.release(own, &"it was allocated");
        }
        let words = format_args!(
            "every block has been freed, and yet the heap refuses {size} bytes, which it grants \
             when it is unused"
        );
        self.fail(Fault::LostSpace, words)
    }
}

/// How an answer breaks the contract, if it does. `errno` is not looked at, as C17 leaves it open.
fn breach(attempt: Attempt, answer: Answer) -> Option<Breach> {
    let (size, align) = (attempt.possible_size(), attempt.valid_alignment());
    let may_be_unsupported = align.is_some_and(|align| align > SUPPORTED_ALIGNMENT);
    Some(match answer.status {
        _ if answer.has_stray_result => Breach::StrayResult,
        Some(libc::ENOMEM) if size.is_none() => return None,
        Some(status) if align.is_none() && status != libc::EINVAL => Breach::BadAlignmentAccepted,
        _ if answer.block.is_some() && size.is_none() => Breach::ImpossibleBlock,
        Some(0) if answer.block.is_none() && size != Some(0) => Breach::NoBlock,
        None | Some(0 | libc::ENOMEM) => return None,
        Some(libc::EINVAL) if align.is_none() || may_be_unsupported => return None,
        Some(_) => Breach::WrongStatus,
    })
}

/// An attempt as it would be written in C.
fn in_c(attempt: Attempt) -> String {
    let block = match attempt.from {
        0 => "NULL".to_owned(),
        size => format!("a {size}-byte block"),
    };
    let numbers = [attempt.argument, attempt.size, attempt.argument].map(size_in_c);
    let arguments = attempt.function.arguments_in_c(&block, &numbers);
    format!("{}({arguments})", attempt.function.name())
}
