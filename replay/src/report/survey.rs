//! What a trace shows whatever the allocator: sizes, lifetimes, threads, marks and stacks.

use heapreplay_format::Event;
use serde::Serialize;

use super::shorten;
use super::traffic::Traffic;
use crate::Error;
use crate::allocator::Family;
use crate::sites::Tally;
use crate::steps::pages::PAGE;
use crate::steps::{
    Lifetimes, Lives, MAX_LISTED_POOLS, Moment, Op, Source, Step, Summary, Translation,
};

const MAX_MARKS: usize = 500;
const SMALLEST_CLASS: u32 = 3;

/// The log2 of the least power of two that holds `size`.
#[inline]
pub(super) fn size_class(size: u64) -> u32 {
    size.next_power_of_two().ilog2().max(SMALLEST_CLASS)
}

/// Blocks and their bytes, by class.
#[derive(Default, Serialize)]
pub(super) struct ClassCounts(Vec<(u64, u64)>);

impl ClassCounts {
    #[inline]
    fn count(&mut self, class: u32, size: u64) {
        if class as usize >= self.0.len() {
            self.0.resize(class as usize + 1, (0, 0));
        }
        let (blocks, bytes) = &mut self.0[class as usize];
        (*blocks, *bytes) = (*blocks + 1, bytes.saturating_add(size));
    }
}

#[derive(Default)]
pub(crate) struct TraceSurvey {
    /// The tree that the surveyed process stands for, if one was asked for.
    pub(super) tree: Option<Translation>,
    pub(super) tally: Tally,
    /// Requests by [`size_class`].
    pub(super) sizes: ClassCounts,
    /// Freed blocks by how many allocations they lived through: 0, 1, 2 to 3, 4 to 7, and so on.
    pub(super) lifetimes: ClassCounts,
    pub(super) traffic: Traffic,
    pub(super) marks: Vec<(Moment, String)>,
    pub(super) marks_left_out: u64,
    /// Where a log has no addresses, its importer numbers the blocks from 1. We take an address in
    /// the first page as a sign of that, since no real block lies there.
    pub(super) has_made_up_addresses: bool,
    /// The class that the log names for each pool, in order of creation.
    pub(super) pool_classes: Vec<Option<String>>,
    clock: Lifetimes,
}

impl TraceSurvey {
    /// Surveys a trace while it is translated. Of a process tree it takes the largest process.
    pub(crate) fn take(source: &Source) -> Result<(TraceSurvey, Translation), Error> {
        let (mut survey, mut lives) = (TraceSurvey::default(), Lives::default());
        let tree = (source.replayed.len() > 1)
            .then(|| Translation::new(source))
            .transpose()?;
        let one = tree
            .as_ref()
            .map_or(source.alone(), |it| source.only(largest(&it.summary)));
        let translation = Translation::showing(&one, |steps| {
            steps.iter().for_each(|step| survey.apply(step, &mut lives));
        })?;
        survey.tree = tree;
        Ok((survey, translation))
    }

    /// What a report replays on, if the user names nothing.
    pub(crate) fn default_allocators(&self) -> Vec<&'static str> {
        match self.has_pool_classes() {
            true => vec!["recorded"],
            false => [&Family::ALL.map(Family::name)[..], &["mvff"]].concat(),
        }
    }

    /// Whether the trace says which of our pool classes it ran on.
    pub(super) fn has_pool_classes(&self) -> bool {
        self.pool_classes.iter().any(Option::is_some)
    }

    /// `threads` has the thread that made each block, or last resized it.
    #[inline]
    fn apply(&mut self, Step { at, op }: &Step, threads: &mut Lives<u32>) {
        self.tally.apply(op);
        let (ended, requested) = self.clock.apply(op);
        if let Some(ended) = ended {
            let class = u64::BITS - ended.lifetime.leading_zeros();
            self.lifetimes.count(class, ended.block.size);
        }
        if let Some((maker, block)) = threads.apply(op, |_| at.thread).zip(op.died()) {
            self.traffic.count(maker, at.thread, block.size);
        }
        match op {
            Op::Alloc { block, .. } | Op::Commit { block, .. } | Op::Realloc { block, .. } => {
                if requested.is_some() {
                    self.sizes.count(size_class(block.size), block.size);
                }
                self.has_made_up_addresses |= block.address.0 < PAGE;
                if let Some(maker) = threads.note_mut(block) {
                    *maker = at.thread;
                }
            }
            Op::PoolCreate { class, .. } if self.pool_classes.len() < MAX_LISTED_POOLS => {
                self.pool_classes
                    .push(class.as_ref().map(ToString::to_string));
            }
            Op::Annotation(event) => match &**event {
                Event::Mark { text } if self.marks.len() < MAX_MARKS => {
                    self.marks.push((*at, shorten(text.to_string())));
                }
                Event::Mark { .. } => self.marks_left_out += 1,
                _ => {}
            },
            _ => {}
        }
    }
}

/// The largest of the processes that the allocators on trial serve. If there are pools, it is the
/// busiest, as pools are not in a heap's peak.
fn largest(tree: &Summary) -> usize {
    let (all, busiest) = (&tree.processes, &tree.processes[tree.chosen]);
    let is_served =
        |&index: &usize| all[index].allocs > 0 && all[index].linked_heap() == busiest.linked_heap();
    let candidates = (0..all.len())
        .rev()
        .filter(is_served)
        .filter(|_| tree.pools.iter().all(|it| it.address.is_null()));
    (candidates.max_by_key(|&it| (all[it].peak_bytes, all[it].allocs))).unwrap_or(tree.chosen)
}
