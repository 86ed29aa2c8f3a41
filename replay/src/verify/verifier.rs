//! Watches a replay for the allocator's faults, and takes the figures that repeat.

use std::ops::Range;
use std::ptr::NonNull;

use heapreplay_format::Address;
use serde::{Deserialize, Serialize};

use super::BYTES_PER_BLOCK;
use super::block::{check_alignment, check_new_block, fault_of};
use super::contract::Contract;
use super::fork::fork;
use super::ignored::unless_ignored;
use super::paint::{Allowance, Paint};
use super::racer::Racer;
use super::ranges::Ranges;
use super::via::call_via;
use crate::engine::{Engine, Fault, Finding, Performed, Progress, Stop, Watcher};
use crate::steps::{Block, Directive, Moment, Op, Slot, Step, Via};
use crate::worker::Task;

/// Invariants are checked after every step for this many steps, and ever more rarely from then on.
const CLOSELY_CHECKED_STEPS: u64 = 1024;
/// How many times one replay checks the invariants within a range of steps that is known to break
/// them.
const CHECKS_PER_WINDOW: u64 = 64;

/// No process has the address space for a block of this size.
const IMPOSSIBLE_SIZE: u64 = 1 << 48;

/// Damage that was noticed some time after it was done. Another replay can watch for it.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub(crate) enum Suspect {
    /// This byte of the block that was painted at this step.
    Byte {
        slot: Slot,
        painted: u64,
        offset: usize,
    },
    /// The invariants held after the first of these steps, and not after the second.
    Invariant { good: u64, bad: u64 },
}

/// The figures that are the same in every replay of a trace on one allocator.
#[derive(Clone, Copy, Debug, Default, Serialize, Deserialize)]
pub(crate) struct Occupancy {
    pub(crate) peak_live: u64,
    /// The most that the allocator held, if it can tell.
    pub(crate) peak_footprint: Option<u64>,
    /// The most memory in pages that held a live byte.
    pub(crate) peak_page_bytes: u64,
    /// A digest of where each block went, if the allocator can tell.
    pub(crate) placements: Option<u64>,
}

impl Occupancy {
    /// The peak footprint, or what stands in for it, over the peak of live bytes.
    pub(crate) fn ratio(&self) -> f64 {
        self.peak_footprint.unwrap_or(self.peak_page_bytes) as f64 / self.peak_live.max(1) as f64
    }
}

#[derive(Clone, Copy)]
struct LiveBlock {
    start: NonNull<u8>,
    address: Address,
    paint: Paint,
    /// The step that painted it.
    painted: u64,
    /// How many bytes no other block may overlap. Even an empty block from malloc takes one.
    extent: u64,
}

impl LiveBlock {
    fn range(&self, part: Range<usize>) -> Range<usize> {
        let start = self.start.addr().get();
        start.saturating_add(part.start)..start.saturating_add(part.end)
    }
}

/// Touching a block that is no real memory crashes, so this runs only in a supervised process.
pub(super) struct Verifier<'a> {
    progress: &'a Progress,
    /// By slot. A vacant slot keeps its last block.
    blocks: Vec<LiveBlock>,
    ranges: Ranges,
    allowance: Allowance,
    /// What painting has made resident of the live sparse blocks, now and at most.
    sparse_bytes: u64,
    most_sparse_bytes: u64,
    /// How the next call is to be made, and how this one was.
    via: Option<Via>,
    made_via: Option<Via>,
    uses_usable_sizes: bool,
    /// How many steps are done, and the moment of the last.
    steps: u64,
    at: Moment,
    pools: u64,
    last_check: u64,
    watching: Option<Suspect>,
    pub(super) suspect: Option<Suspect>,
    pub(super) usage: Occupancy,
}

impl Verifier<'_> {
    pub(super) fn new(task: &Task<'_, '_>, watching: Option<Suspect>) -> Self {
        Verifier {
            progress: task.progress,
            blocks: Vec::with_capacity(task.tape.shape.slots),
            ranges: Ranges::default(),
            allowance: Allowance::new(task.memory_budget),
            sparse_bytes: 0,
            most_sparse_bytes: 0,
            via: None,
            made_via: None,
            uses_usable_sizes: false,
            steps: 0,
            at: Moment::default(),
            pools: 0,
            last_check: 0,
            watching,
            suspect: None,
            usage: Occupancy::default(),
        }
    }

    /// Part of a block is about to be given back, so this is the last chance to inspect it.
    fn retire(&mut self, at: Moment, slot: Slot, offset: u64, size: u64) -> Performed {
        self.stop_watching(slot, offset..offset + size);
        let part = offset as usize..(offset + size) as usize;
        self.inspect(at, slot, part.clone())?;
        self.ranges.remove(self.blocks[slot as usize].range(part));
        Ok(())
    }

    /// A block goes with its pool. If it is a span, other blocks may lie in its freed parts.
    fn release(&mut self, at: Moment, block: &Block) -> Performed {
        let live = self.blocks[block.slot as usize];
        let whole = live.range(0..live.extent as usize);
        for part in self.ranges.parts(whole.clone(), block.slot) {
            self.retire(
                at,
                block.slot,
                (part.start - whole.start) as u64,
                part.len() as u64,
            )?;
        }
        Ok(())
    }

    fn inspect(&mut self, at: Moment, slot: Slot, part: Range<usize>) -> Performed {
        let live = self.blocks[slot as usize];
        let (start, address, paint, painted) = (live.start, live.address, live.paint, live.painted);
        // SAFETY: by the allocator's word, this part of the block is live.
        let Some(offset) = (unsafe { paint.damage(start, part) }) else {
            return Ok(());
        };
        self.suspect = Some(Suspect::Byte {
            slot,
            painted,
            offset,
        });
        let size = paint.size();
        let message = format_args!(
            "byte {offset} of the live {size}-byte block {address} has been written over by now"
        );
        Err(Finding::new(Fault::Overwritten, at, &[address], message).with_pointers(&[start]))
    }

    /// How much of a new block is the caller's.
    fn held_size(&self, step: &Step, block: &Block, engine: &Engine<'_>) -> Performed<u64> {
        let is_call = matches!(step.op, Op::Alloc { .. } | Op::Realloc { .. });
        if !(self.uses_usable_sizes && is_call) {
            return Ok(block.size);
        }
        let owed = (self.made_via).map_or(block.size, |via| via.function.owed_size(block.size));
        let start = engine.pointer(block.slot);
        // SAFETY: by the allocator's word the block is live.
        let usable = unsafe { engine.heap(block.pool).usable_size(start, block.layout()) } as u64;
        let what = match usable {
            _ if usable < owed => "less than was asked for",
            IMPOSSIBLE_SIZE.. => "more than any block can have",
            _ => return Ok(usable),
        };
        let what = format_args!("has a usable size of {usable}, which is {what}");
        unless_ignored(fault_of(step, block, start, Fault::BrokenContract, what))?;
        Ok(block.size)
    }

    /// Checks a block that the allocator has just returned, and paints it.
    fn admit(&mut self, step: &Step, block: &Block, engine: &Engine<'_>) -> Performed {
        let start = engine.pointer(block.slot);
        check_alignment(step, block, start)?;
        let size = self.held_size(step, block, engine)?;
        let paint = (self.allowance).paint(self.steps, size as usize, block.sparse);
        let live = LiveBlock {
            start,
            address: block.address,
            paint,
            painted: self.steps,
            extent: size.max(self.uses_usable_sizes.into()),
        };
        let range = live.range(0..live.extent as usize);
        if let Err((from, other)) = self.ranges.insert(range.clone(), block.slot) {
            let other = self.blocks[other as usize];
            let offset = from.max(range.start) - other.start.addr().get();
            let (held, owner) = (other.paint.size(), other.address);
            let slack = (size > block.size).then(|| format!("with its usable size of {size} "));
            let slack = slack.unwrap_or_default();
            let what = format_args!(
                "{slack}overlaps the live {held}-byte block {owner} at its byte {offset}"
            );
            let mut finding = fault_of(step, block, start, Fault::Overlap, what);
            finding.blocks.push(owner);
            return Err(finding.with_pointers(&[start, other.start]));
        }
        if block.sparse {
            self.sparse_bytes += paint.page_bytes();
            let more = self.sparse_bytes.saturating_sub(self.most_sparse_bytes);
            self.most_sparse_bytes += more;
            self.progress.exempt_more(more);
        }
        let old = step
            .op
            .resized()
            .map(|_| self.blocks[block.slot as usize].paint);
        // SAFETY: by the allocator's word the block is live, and it overlaps no other.
        unsafe { check_new_block(step, block, start, paint, old) }?;
        match self.blocks.get_mut(block.slot as usize) {
            Some(place) => *place = live,
            None => {
                self.progress.exempt_more(BYTES_PER_BLOCK);
                self.blocks.resize(block.slot as usize + 1, live);
            }
        }
        self.tally(engine.heap(block.pool).position(start));
        Ok(())
    }

    fn tally(&mut self, position: Option<usize>) {
        let usage = &mut self.usage;
        usage.peak_live = usage.peak_live.max(self.ranges.bytes());
        usage.peak_page_bytes = usage.peak_page_bytes.max(self.ranges.page_bytes());
        if let Some(position) = position {
            // Baselines store the result, so this arithmetic is part of their format.
            let mixed = usage.placements.unwrap_or(0).rotate_left(23) ^ !(position as u64);
            usage.placements = Some(mixed.wrapping_mul(0x9e37_79b9_7f4a_7c15));
        }
    }

    /// Whether to check the invariants now. A check takes time in proportion to the live blocks, so
    /// the gap between checks grows with their number.
    fn invariants_are_due(&self) -> bool {
        let gap = match self.watching {
            Some(Suspect::Invariant { good, bad }) if self.steps >= good && self.steps <= bad => {
                let edge = self.steps == good || self.steps == bad;
                if edge {
                    0
                } else {
                    (bad - good) / CHECKS_PER_WINDOW
                }
            }
            _ if self.steps <= CLOSELY_CHECKED_STEPS => 0,
            _ => (self.blocks.len() as u64 + self.pools).max(self.steps / CLOSELY_CHECKED_STEPS),
        };
        self.steps - self.last_check >= gap
    }

    fn judge_invariants(&mut self, checked: Result<(), String>) -> Performed {
        let Err(broken) = checked else { return Ok(()) };
        let (good, bad) = (self.last_check, self.steps);
        self.suspect = (bad > good + 1).then_some(Suspect::Invariant { good, bad });
        let when = if self.suspect.is_some() {
            "has been broken by now"
        } else {
            "is broken"
        };
        let message = format_args!("an invariant of the allocator {when}: {broken}");
        Err(Finding::new(Fault::BrokenInvariant, self.at, &[], message))
    }

    /// Blames this step if the suspect byte has just changed.
    fn watch(&mut self, step: &Step) -> Performed {
        let Some(Suspect::Byte {
            slot,
            painted,
            offset,
        }) = self.watching
        else {
            return Ok(());
        };
        // Another process of the tree may have a smaller block there.
        let is_victim = |live: &&LiveBlock| live.painted == painted && offset < live.paint.size();
        let Some(live) = self.blocks.get(slot as usize).filter(is_victim) else {
            return Ok(());
        };
        let (start, address, paint) = (live.start, live.address, live.paint);
        // SAFETY: watching ends before the block is given back.
        if unsafe { paint.damage(start, offset..offset + 1) }.is_none() {
            return Ok(());
        }
        let own = step.op.block().map(|block| block.address);
        let blocks: Vec<_> = own.into_iter().chain([address]).collect();
        let size = paint.size();
        let message = format_args!(
            "this call wrote over byte {offset} of the live {size}-byte block {address}"
        );
        let mut finding = Finding::new(Fault::Overwritten, step.at, &blocks, message);
        // A block that has just been freed has no place any more, so only the victim's is given.
        finding.pointers = vec![0; blocks.len() - 1];
        finding.pointers.push(start.addr().get());
        Err(finding)
    }

    /// The suspect byte is no longer ours to read once it is given back.
    fn stop_watching(&mut self, freed: Slot, part: Range<u64>) {
        if let Some(Suspect::Byte {
            slot,
            painted,
            offset,
        }) = self.watching
            && slot == freed
            && self.blocks[slot as usize].painted == painted
            && part.contains(&(offset as u64))
        {
            self.watching = None;
        }
    }
}

impl Watcher for Verifier<'_> {
    const ENDS_THREADS: bool = true;

    fn on_each_thread(&self) -> impl Watcher + Clone + Sync {
        Racer::default()
    }

    fn performs(&mut self, step: &Step, engine: &mut Engine<'_>) -> Performed<bool> {
        let is_malloc = engine.is_malloc();
        let directive = match step.op {
            Op::Directive(directive) => directive,
            Op::ThreadStart | Op::PoolCreate { .. } => return Ok(false),
            // The gate's footprint has every pool in it, so that it sees any of them grow.
            Op::Carved { .. } => return Ok(true),
            _ => {
                self.made_via = match self.via.take() {
                    Some(via) if call_via(via, step, engine)? => Some(via),
                    _ => None,
                };
                return Ok(self.made_via.is_some());
            }
        };
        let at = step.at;
        match directive {
            Directive::Via(via) => self.via = is_malloc.then_some(via),
            Directive::UsableSizes => self.uses_usable_sizes = is_malloc,
            Directive::Fork if is_malloc => fork(at)?,
            Directive::Attempt { pool, .. }
            | Directive::Largest { pool, .. }
            | Directive::Exhaust { pool, .. } => {
                let mut contract = Contract {
                    at,
                    is_malloc,
                    adapted: engine.adapted_heap(pool),
                    heap: engine.heap_mut(pool),
                    progress: self.progress,
                    ranges: &mut self.ranges,
                };
                contract.check(directive)?;
            }
            Directive::Fork | Directive::Repeat { .. } | Directive::Race | Directive::MayRunOut => {
            }
        }
        Ok(true)
    }

    fn before(&mut self, step: &Step, engine: &Engine<'_>) -> Performed {
        let (block, offset, size) = match (&step.op, step.op.resized()) {
            (Op::Free(block), _) | (Op::Realloc { old: block, .. }, _) | (_, Some((block, _))) => {
                let live = &self.blocks[block.slot as usize];
                if block.sparse {
                    self.sparse_bytes -= live.paint.page_bytes();
                }
                (block, 0, live.extent)
            }
            (Op::Release(block), _) => return self.release(step.at, block),
            (
                Op::FreePart {
                    block,
                    offset,
                    size,
                    ..
                },
                _,
            ) => (block, *offset, *size),
            (Op::PoolDestroy { pool } | Op::PoolReset { pool }, _) if engine.has_own_pools() => {
                return self.judge_invariants(engine.heap(*pool).check());
            }
            _ => return Ok(()),
        };
        self.retire(step.at, block.slot, offset, size)
    }

    fn after(&mut self, step: &Step, engine: &Engine<'_>) -> Performed {
        (self.steps, self.at) = (self.steps + 1, step.at);
        if let Some(block) = step.op.placed() {
            self.admit(step, block, engine)?;
        }
        match step.op {
            Op::PoolCreate { .. } => self.pools += 1,
            Op::PoolDestroy { .. } => self.pools -= 1,
            _ => {}
        }
        self.usage.peak_footprint = self.usage.peak_footprint.max(engine.footprint());
        self.watch(step)?;
        if self.invariants_are_due() {
            self.judge_invariants(engine.check())?;
            self.last_check = self.steps;
        }
        Ok(())
    }

    fn finish(&mut self, engine: &Engine<'_>) -> Result<(), Stop> {
        self.judge_invariants(engine.check())?;
        for (range, slot) in std::mem::take(&mut self.ranges).iter() {
            self.progress.beat();
            let offset = range.start - self.blocks[slot as usize].start.addr().get();
            self.inspect(self.at, slot, offset..offset + range.len())?;
        }
        Ok(())
    }
}
