//! Adds up what each site allocated, in one process or in all those of a tree.

use std::collections::BTreeMap;

use hashbrown::HashMap;
use heapreplay_format::Trace;
use itertools::Itertools;

use super::{Names, Place, ProcessStacks, Site, Stacks, StoredNames};
use crate::Error;
use crate::steps::{
    Block, Lifetimes, Op, ProcessBlocks, SharedBlocks, Sink, Slot, Source, Step, Summary,
};

/// A block is short-lived if it is gone before this many more have been allocated.
pub(crate) const SHORT_LIFE: u64 = 16;

/// A resize counts as a call that ends one block and makes another.
#[derive(Clone, Copy, Default, PartialEq, serde::Serialize)]
pub(crate) struct Totals {
    pub(crate) calls: u64,
    pub(crate) bytes: u64,
    pub(crate) short_lived_blocks: u64,
    /// Still live when the trace ends, or the last process that has them.
    pub(crate) leaked_blocks: u64,
    pub(crate) leaked_bytes: u64,
    /// Live when all the live bytes together first reach their peak.
    pub(crate) peak_blocks: u64,
    pub(crate) peak_bytes: u64,
}

impl Totals {
    pub(crate) fn add(&mut self, other: &Totals) {
        self.calls += other.calls;
        self.bytes = self.bytes.saturating_add(other.bytes);
        self.short_lived_blocks += other.short_lived_blocks;
        self.leaked_blocks += other.leaked_blocks;
        self.leaked_bytes = self.leaked_bytes.saturating_add(other.leaked_bytes);
        self.peak_blocks += other.peak_blocks;
        self.peak_bytes += other.peak_bytes;
    }
}

/// One stack's totals while the trace is read.
#[derive(Clone, Copy, Default)]
struct StackTotals {
    totals: Totals,
    live_blocks: u64,
    live_bytes: u64,
    /// The peak that its peak figures are for. Visiting every stack at each new peak would be slow,
    /// so a stack's figures are brought up to date only just before its live blocks change.
    peak_number: u64,
}

impl StackTotals {
    fn at_peak(&mut self, peak_number: u64) -> &mut StackTotals {
        if std::mem::replace(&mut self.peak_number, peak_number) != peak_number {
            (self.totals.peak_blocks, self.totals.peak_bytes) = (self.live_blocks, self.live_bytes);
        }
        self
    }
}

#[derive(Clone, Copy, Default)]
struct TalliedBlock {
    stack: u32,
    /// Those that have not been freed.
    bytes: u64,
}

#[derive(Default)]
struct TalliedProcess {
    /// It lacks those that were made before the first stack.
    blocks: ProcessBlocks,
    lifetimes: Lifetimes,
    /// In a tree, from its own numbers for stacks to the tally's.
    stacks: HashMap<u32, u32>,
    forked_from: Option<usize>,
}

/// By a stack's innermost place and its caller's number.
type StackNumbers = HashMap<(Place, u32), u32>;

/// The totals of each stack. It does nothing until it has seen one.
#[derive(Default)]
pub(crate) struct Tally {
    /// One process keeps its numbers. A tree's stacks are numbered anew, and equal ones are one.
    stacks: Stacks,
    /// A tree's own stacks, and their new numbers.
    tree: Option<(ProcessStacks, StackNumbers)>,
    has_stacks: bool,
    totals: HashMap<u32, StackTotals>,
    /// By index.
    processes: Vec<TalliedProcess>,
    blocks: SharedBlocks<TalliedBlock>,
    /// By how much the live bytes have grown since the first stack, now and at most.
    growth: i64,
    greatest_growth: i64,
    /// How many times the live bytes have reached a new peak.
    peak_number: u64,
}

impl Tally {
    /// An empty one, to be the [`Sink`] for this source.
    pub(crate) fn new(source: &Source) -> Tally {
        Tally {
            tree: (source.replayed.len() > 1).then(Default::default),
            ..Tally::default()
        }
    }

    /// Takes a step of the only process.
    #[inline]
    pub(crate) fn apply(&mut self, op: &Op) {
        self.apply_in(0, op);
    }

    #[inline]
    fn apply_in(&mut self, process: usize, op: &Op) {
        if let Op::Annotation(event) = op {
            match &mut self.tree {
                Some((own, _)) => own.annotate(process as u32, event),
                None => self.stacks.apply(event),
            }
            self.has_stacks |= matches!(**event, heapreplay_format::Event::Stack { .. });
        }
        if self.has_stacks {
            self.count(process, op);
            if self.growth > self.greatest_growth {
                self.greatest_growth = self.growth;
                self.peak_number += 1;
            }
        }
    }

    /// Names the stacks of this trace; none if it has none.
    pub(crate) fn names(&self, trace: &Trace) -> Option<Names> {
        let stored = (!self.stacks.is_empty()).then(|| StoredNames::read(trace))?;
        Some(self.stacks.resolve(&stored, self.totals.keys().copied()))
    }

    /// Some of its stacks as each process numbers them, in order, each with its value here.
    pub(super) fn in_each_process(&self, chosen: HashMap<u32, usize>) -> Vec<Vec<(u32, usize)>> {
        if self.tree.is_none() {
            return vec![chosen.into_iter().sorted().collect()];
        }
        let mut all = Vec::<Vec<(u32, usize)>>::new();
        for TalliedProcess {
            stacks,
            forked_from,
            ..
        } in &self.processes
        {
            let own = stacks
                .iter()
                .filter_map(|(&own, it)| Some((own, *chosen.get(it)?)));
            // After the fork, the parent and the child give the same numbers to different stacks.
            let inherited = forked_from.iter().flat_map(|&parent| all[parent].clone());
            let inherited = inherited.filter(|it| !stacks.contains_key(&it.0));
            all.push(own.chain(inherited).sorted().collect());
        }
        all
    }

    pub(crate) fn stacks(&self) -> &Stacks {
        &self.stacks
    }

    /// The totals of each stack, in the order of their numbers.
    pub(crate) fn by_stack(&self) -> impl Iterator<Item = (u32, Totals)> {
        let settled = |(&id, &(mut running)): (&u32, &StackTotals)| {
            let mut totals = running.at_peak(self.peak_number).totals;
            totals.leaked_blocks += running.live_blocks;
            totals.leaked_bytes = totals.leaked_bytes.saturating_add(running.live_bytes);
            (id, totals)
        };
        let mut stacks: Vec<_> = self.totals.iter().map(settled).collect();
        stacks.sort_unstable_by_key(|&(id, _)| id);
        stacks.into_iter()
    }

    /// The totals of each site of `depth` frames, in the order of the sites.
    pub(crate) fn by_site<'a>(&self, names: &'a Names, depth: usize) -> Vec<(Site<'a>, Totals)> {
        let mut sites = BTreeMap::<_, Totals>::new();
        for (stack, totals) in self.by_stack() {
            let site = names.site(self.stacks.places(stack), depth);
            sites.entry(site).or_default().add(&totals);
        }
        sites.into_iter().collect()
    }

    fn process(&mut self, index: usize) -> &mut TalliedProcess {
        if index >= self.processes.len() {
            self.processes.resize_with(index + 1, Default::default);
        }
        &mut self.processes[index]
    }

    fn totals_of(&mut self, stack: u32) -> &mut StackTotals {
        (self.totals.entry(stack).or_default()).at_peak(self.peak_number)
    }

    fn count(&mut self, process: usize, op: &Op) {
        let (ended, requested) = self.process(process).lifetimes.apply(op);
        match (ended, op) {
            (Some(ended), _) => match self.let_go(process, ended.block.slot) {
                Some(_) if ended.is_inherited || ended.lifetime >= SHORT_LIFE => {}
                Some((block, _)) => self.totals_of(block.stack).totals.short_lived_blocks += 1,
                None => self.growth -= ended.block.size as i64,
            },
            (_, Op::Truncate { old, block }) => self.shrink(process, block, old.size - block.size),
            (_, Op::FreePart { block, size, .. }) => self.shrink(process, block, *size),
            _ => {}
        }
        if let (_, Some(block)) = op.turnover() {
            let stack = self.number(process, block.stack);
            let totals = self.hold(process, block.slot, stack, block.size);
            if requested.is_some() {
                totals.calls += 1;
                totals.bytes = totals.bytes.saturating_add(block.size);
            }
        }
    }

    /// The tally's number for a stack of one process.
    fn number(&mut self, process: usize, stack: u32) -> u32 {
        let Some((own, numbers)) = &mut self.tree else {
            return stack;
        };
        let known = self.processes[process].stacks.entry(stack);
        *known.or_insert_with(|| {
            let places = Vec::from_iter(own.places(process as u32, stack));
            places.into_iter().rfold(0, |caller, place| {
                let number = numbers.entry((place.clone(), caller));
                *number.or_insert_with(|| self.stacks.push(place.clone(), caller))
            })
        })
    }

    fn hold(&mut self, process: usize, slot: Slot, stack: u32, bytes: u64) -> &mut Totals {
        let held = &mut self.processes[process].blocks;
        self.blocks.add(held, slot, TalliedBlock { stack, bytes });
        self.growth += bytes as i64;
        let running = self.totals_of(stack);
        running.live_blocks += 1;
        running.live_bytes += bytes;
        &mut running.totals
    }

    /// Returns the block, and whether it is gone, as no other process has it.
    fn let_go(&mut self, process: usize, slot: Slot) -> Option<(TalliedBlock, bool)> {
        let held = &mut self.processes[process].blocks;
        let (block, is_gone) = self.blocks.let_go(held, slot)?;
        if is_gone {
            self.growth -= block.bytes as i64;
            let running = self.totals_of(block.stack);
            running.live_blocks -= 1;
            running.live_bytes -= block.bytes;
        }
        Some((block, is_gone))
    }

    fn shrink(&mut self, process: usize, block: &Block, bytes: u64) {
        match self.let_go(process, block.slot) {
            Some((old, _)) => {
                self.hold(process, block.slot, old.stack, old.bytes - bytes);
            }
            None => self.growth -= bytes as i64,
        }
    }
}

impl Sink for Tally {
    const SKIPS_TO_CALL_SITES: bool = true;
    fn start(&mut self, process: usize, parent: Option<usize>, _: usize) {
        if let Some((own, _)) = &mut self.tree {
            own.start(process as u32, parent.map(|it| it as u32));
        }
        let inherited = parent.map(|it| self.blocks.fork(&self.processes[it].blocks));
        let child = self.process(process);
        (child.blocks, child.forked_from) = (inherited.unwrap_or_default(), parent);
    }

    fn write(&mut self, process: usize, steps: &[Step]) -> Result<(), Error> {
        steps.iter().for_each(|it| self.apply_in(process, &it.op));
        Ok(())
    }

    fn end(&mut self, process: usize, _: &Summary) -> Result<(), Error> {
        for slot in 0..self.process(process).blocks.slots() {
            if let Some((block, true)) = self.let_go(process, slot as Slot) {
                let totals = &mut self.totals_of(block.stack).totals;
                totals.leaked_blocks += 1;
                totals.leaked_bytes = totals.leaked_bytes.saturating_add(block.bytes);
            }
        }
        let ended = &mut self.processes[process];
        (ended.blocks, ended.lifetimes) = Default::default();
        if let Some((own, _)) = &mut self.tree {
            own.end(process as u32);
        }
        Ok(())
    }
}
