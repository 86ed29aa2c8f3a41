//! Adds up what each site of one process allocated.

use hashbrown::HashMap;
use heapreplay_format::Event;

use super::{Names, Site, Stacks};
use crate::steps::{Block, Op};

/// A block is short-lived if it is gone before this many more have been allocated.
pub(crate) const SHORT_LIFE: u64 = 16;

/// A resize counts as a call that ends one block and makes another.
#[derive(Clone, Copy, Default, serde::Serialize)]
pub(crate) struct Totals {
    pub(crate) calls: u64,
    pub(crate) bytes: u64,
    pub(crate) short_lived_blocks: u64,
    /// Still live when the trace ends.
    pub(crate) leaked_blocks: u64,
    pub(crate) leaked_bytes: u64,
    /// Live when the live bytes of the whole process first reach their peak.
    pub(crate) peak_blocks: u64,
    pub(crate) peak_bytes: u64,
}

/// One stack's totals while the trace is read. Until the end, `leaked` means live now.
#[derive(Clone, Copy, Default)]
struct Running {
    totals: Totals,
    /// The peak that its peak figures are for. Visiting every stack at each new peak would be slow,
    /// so a stack's figures are brought up to date only just before its live blocks change.
    peak_number: u64,
}

impl Running {
    fn at_peak(&mut self, peak_number: u64) -> &mut Totals {
        if std::mem::replace(&mut self.peak_number, peak_number) != peak_number {
            self.totals.peak_blocks = self.totals.leaked_blocks;
            self.totals.peak_bytes = self.totals.leaked_bytes;
        }
        &mut self.totals
    }
}

impl Totals {
    fn add(&mut self, other: &Totals) {
        self.calls += other.calls;
        self.bytes = self.bytes.saturating_add(other.bytes);
        self.short_lived_blocks += other.short_lived_blocks;
        self.leaked_blocks += other.leaked_blocks;
        self.leaked_bytes += other.leaked_bytes;
        self.peak_blocks += other.peak_blocks;
        self.peak_bytes += other.peak_bytes;
    }
}

#[derive(Clone, Copy, Default)]
struct Life {
    /// The number of the call that made the block, or 0 if that was before the trace began.
    born: u64,
    /// Its bytes that have not been freed.
    size: u64,
}

/// The totals of each stack. It does nothing until it has seen one.
#[derive(Default)]
pub(crate) struct Tally {
    stacks: Stacks,
    totals: HashMap<u32, Running>,
    /// By slot; none for a block made before the first stack.
    lives: Vec<Option<Life>>,
    calls: u64,
    /// By how much the live bytes have grown since the first stack, now and at most.
    growth: i64,
    greatest_growth: i64,
    /// How many times the live bytes have reached a new peak.
    peak_number: u64,
    /// Whether the next block was made before the trace began.
    next_is_inherited: bool,
}

impl Tally {
    #[inline]
    pub(crate) fn apply(&mut self, op: &Op) {
        if let Op::Annotation(event) = op {
            self.stacks.apply(event);
            self.next_is_inherited =
                matches!(**event, Event::Live { .. }) && !self.stacks.is_empty();
        } else if !self.stacks.is_empty() {
            self.count(op);
            if self.growth > self.greatest_growth {
                self.greatest_growth = self.growth;
                self.peak_number += 1;
            }
        }
    }

    /// Names the stacks; none if the trace has none.
    pub(crate) fn names(&self) -> Option<Names> {
        (!self.stacks.is_empty()).then(|| self.stacks.resolve(self.totals.keys().copied()))
    }

    pub(crate) fn stacks(&self) -> &Stacks {
        &self.stacks
    }

    /// The totals of each stack, in the order of their numbers.
    pub(crate) fn by_stack(&self) -> impl Iterator<Item = (u32, Totals)> {
        let mut stacks: Vec<_> = self
            .totals
            .iter()
            .map(|(&id, &(mut running))| (id, *running.at_peak(self.peak_number)))
            .collect();
        stacks.sort_unstable_by_key(|&(id, _)| id);
        stacks.into_iter()
    }

    /// The totals of each site of `depth` frames, in the order of the sites.
    pub(crate) fn by_site<'a>(&self, names: &'a Names, depth: usize) -> Vec<(Site<'a>, Totals)> {
        let mut sites = HashMap::<_, Totals>::new();
        for (stack, totals) in self.by_stack() {
            let site = names.site(self.stacks.places(stack), depth);
            sites.entry(site).or_default().add(&totals);
        }
        let mut sites: Vec<_> = sites.into_iter().collect();
        sites.sort_unstable_by(|(one, _), (other, _)| one.cmp(other));
        sites
    }

    fn count(&mut self, op: &Op) {
        match *op {
            Op::Realloc { ref old, ref block } => {
                self.end(old);
                self.begin(block);
            }
            Op::Truncate {
                ref block,
                old_size,
            } => self.shrink(block, old_size - block.size),
            Op::FreePart {
                ref block,
                size,
                last: false,
                ..
            } => self.shrink(block, size),
            _ => match (op.born(), op.died()) {
                (Some(block), _) => self.begin(block),
                (_, Some(block)) => self.end(block),
                _ => {}
            },
        }
    }

    fn begin(&mut self, block: &Block) {
        self.growth += block.size as i64;
        let totals = self
            .totals
            .entry(block.stack)
            .or_default()
            .at_peak(self.peak_number);
        totals.leaked_blocks += 1;
        totals.leaked_bytes += block.size;
        let mut life = Life {
            born: 0,
            size: block.size,
        };
        if !std::mem::take(&mut self.next_is_inherited) {
            totals.calls += 1;
            totals.bytes = totals.bytes.saturating_add(block.size);
            self.calls += 1;
            life.born = self.calls;
        }
        let slot = block.slot as usize;
        if slot >= self.lives.len() {
            self.lives.resize(slot + 1, None);
        }
        self.lives[slot] = Some(life);
    }

    fn shrink(&mut self, block: &Block, bytes: u64) {
        self.growth -= bytes as i64;
        if let Some(Some(life)) = self.lives.get_mut(block.slot as usize) {
            let bytes = bytes.min(life.size);
            life.size -= bytes;
            let running = self.totals.entry(block.stack).or_default();
            running.at_peak(self.peak_number).leaked_bytes -= bytes;
        }
    }

    fn end(&mut self, block: &Block) {
        let life = self
            .lives
            .get_mut(block.slot as usize)
            .and_then(Option::take);
        self.growth -= life.map_or(block.size, |life| life.size) as i64;
        if let Some(life) = life {
            let totals = self
                .totals
                .entry(block.stack)
                .or_default()
                .at_peak(self.peak_number);
            totals.leaked_blocks -= 1;
            totals.leaked_bytes -= life.size;
            let is_short = life.born != 0 && self.calls - life.born < SHORT_LIFE;
            totals.short_lived_blocks += u64::from(is_short);
        }
    }
}
