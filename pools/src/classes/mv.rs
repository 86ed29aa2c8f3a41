//! MV: manually freed blocks of variable size.

use std::alloc::Layout;
use std::collections::BTreeMap;
use std::ptr::NonNull;

use super::Request;
use crate::arena::Lease;
use crate::error::ensure;
use crate::ranges::{Found, Range, RangeSet};
use crate::size::block_size;
use crate::{Arena, Class, Error, FreeSupport, Heap, Identity};

/// Blocks of any size, from the first gap in the first span with room. Spans are never joined.
pub(super) struct Mv {
    /// Gaps by rank: spans are laid out, apart, in the order in which they are tried, so that one search
    /// does the work of a walk along a list of spans.
    gaps: RangeSet,
    /// Each span's positions, by its first rank.
    spans: BTreeMap<usize, Range>,
    /// Each span's ranks, by its first position.
    ranks: BTreeMap<usize, Range>,
    lease: Lease,
    extend_by: usize,
    align: usize,
    newest_first: bool,
}

/// Converts a rank to a position or back, and gives the whole span in the new terms.
fn convert(spans: &BTreeMap<usize, Range>, from: usize) -> (usize, Range) {
    let (first, &span) = spans
        .range(..=from)
        .next_back()
        .expect("the block is in this pool");
    (span.base + (from - first), span)
}

impl Mv {
    pub(super) fn new(arena: &Arena, class: &Class) -> Result<Mv, Error> {
        Ok(Mv {
            gaps: RangeSet::default(),
            spans: BTreeMap::new(),
            ranks: BTreeMap::new(),
            lease: class.lease(arena)?,
            extend_by: class.extend_by,
            align: class.align,
            newest_first: class.newest_first,
        })
    }

    /// The rank at which a new span begins, unless the ranks have run out.
    fn first_rank(&self, span: Range) -> Option<usize> {
        const MAX_RANK: usize = isize::MAX as usize;
        if self.newest_first {
            let next = self.spans.keys().next().map_or(MAX_RANK, |&rank| rank);
            return next.checked_sub(span.size() + 1);
        }
        let last = self.spans.last_key_value();
        Some(last.map_or(0, |(rank, span)| rank + span.size() + 1)).filter(|&rank| rank <= MAX_RANK)
    }

    fn add_span(&mut self, size: usize) -> Result<Found, Error> {
        let span = self.lease.extend(size, self.extend_by, false)?;
        let Some(first) = self.first_rank(span) else {
            self.lease.give_back(span);
            return Err(Error::OutOfMemory);
        };
        let ranks = Range::at(first, span.size());
        self.spans.insert(first, span);
        self.ranks.insert(span.base, ranks);
        self.gaps.insert(ranks);
        Ok(self.gaps.holding(ranks).expect("it was just added"))
    }

    fn release(&mut self, start: NonNull<u8>, size: usize) {
        let (rank, ranks) = convert(&self.ranks, self.lease.map.position(start));
        self.gaps.insert(Range::at(rank, size));
        if let Some(empty) = self.gaps.holding(ranks)
            && let Some(span) = self.spans.remove(&ranks.base)
        {
            self.gaps.cut(empty, ranks);
            self.ranks.remove(&span.base);
            self.lease.give_back(span);
        }
    }
}

// SAFETY: blocks are cut from the gaps, which cover only leased memory that is in no block.
unsafe impl Heap for Mv {
    fn alloc(&mut self, layout: Layout) -> Result<NonNull<u8>, Error> {
        let request = Request::new(layout, self.align);
        let place = |spans: &_, lease: &Lease, gap: Range| match request.align <= request.pool_align
        {
            true => Some(gap.end(request.size, false)),
            false => request.place(gap, lease.map.address(convert(spans, gap.base).0), false),
        };
        let fit = request.search(&mut self.gaps, false, |gap| {
            place(&self.spans, &self.lease, gap)
        });
        let (found, block) = match fit {
            Some(fit) => fit,
            None => {
                let found = self.add_span(request.padded(self.lease.grain))?;
                let block = place(&self.spans, &self.lease, found.range);
                (found, block.expect("the span was padded"))
            }
        };
        self.gaps.cut(found, block);
        Ok(self.lease.map.pointer(convert(&self.spans, block.base).0))
    }

    unsafe fn free(&mut self, block: NonNull<u8>, layout: Layout) {
        self.release(block, block_size(layout.size(), self.align));
    }

    fn free_support(&self) -> FreeSupport {
        FreeSupport::Truncate
    }

    fn alignment(&self) -> usize {
        self.align
    }

    unsafe fn free_part(&mut self, start: NonNull<u8>, size: usize) {
        if size != 0 {
            self.release(start, size);
        }
    }

    unsafe fn reset(&mut self) -> bool {
        (self.gaps, self.spans, self.ranks) = Default::default();
        self.lease.give_back_all();
        true
    }

    fn footprint(&self) -> Option<usize> {
        Some(self.lease.held().total())
    }

    fn position(&self, block: NonNull<u8>) -> Option<usize> {
        Some(self.lease.map.position(block))
    }

    fn identity(&self) -> Option<Identity> {
        Some(self.lease.identity)
    }

    fn check(&self) -> Result<(), String> {
        self.gaps.check()?;
        let held = self.lease.held();
        let total: usize = self.spans.values().map(|span| span.size()).sum();
        ensure!(
            total == held.total(),
            "the spans cover {total} of {} bytes",
            held.total()
        );
        for (&first, &span) in &self.spans {
            let ranks = Range::at(first, span.size());
            ensure!(
                held.holding(span).is_some(),
                "the span {span:x?} is not the pool's"
            );
            ensure!(
                self.ranks.get(&span.base) == Some(&ranks),
                "the span {span:x?} is misfiled"
            );
            ensure!(
                self.gaps.holding(ranks).is_none(),
                "the empty span {span:x?} was kept"
            );
        }
        for gap in self.gaps.iter() {
            let (position, span) = convert(&self.spans, gap.base);
            let gap = Range::at(position, gap.size());
            ensure!(span.contains(gap), "the gap {gap:x?} leaves its span");
            let aligned = (gap.base | gap.limit).is_multiple_of(self.align);
            ensure!(aligned, "the gap {gap:x?} is misaligned");
        }
        Ok(())
    }
}
