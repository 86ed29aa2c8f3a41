//! A set of coalesced ranges that finds the lowest, highest or largest fit in logarithmic time.
//!
//! It is a B+-tree in address order. For each child, a branch keeps a *bound*: a size that no range
//! in that child exceeds. A bound is raised as soon as a range outgrows it. It is lowered only when
//! a search finds it too high, so most cuts change nothing but their leaf.

mod node;
mod scan;
mod shape;
#[cfg(test)]
mod tests;

use node::{Key, NO_PARENT, Node, WIDTH, key_of};

/// The positions from `base` up to, but not including, `limit`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Range {
    pub base: usize,
    pub limit: usize,
}

impl Range {
    #[inline]
    pub(crate) fn at(base: usize, size: usize) -> Range {
        Range {
            base,
            limit: base + size,
        }
    }

    #[inline]
    pub(crate) fn size(self) -> usize {
        self.limit - self.base
    }

    /// The lowest or highest `size` bytes.
    #[inline]
    pub(crate) fn end(self, size: usize, high: bool) -> Range {
        Range::at(if high { self.limit - size } else { self.base }, size)
    }

    pub(crate) fn contains(self, part: Range) -> bool {
        self.base <= part.base && part.limit <= self.limit
    }
}

/// A range of the set and where it is stored, valid until the set next changes.
#[derive(Clone, Copy)]
pub(crate) struct Found {
    pub range: Range,
    leaf: usize,
    slot: usize,
}

pub(crate) struct RangeSet {
    nodes: Vec<Node>,
    unused_nodes: Vec<usize>,
    root: usize,
    /// The leaf that was last added to. The next addition is often near it.
    finger: usize,
    count: usize,
    total: usize,
}

impl Default for RangeSet {
    fn default() -> RangeSet {
        RangeSet {
            nodes: vec![Node::new(true)],
            unused_nodes: Vec::new(),
            root: 0,
            finger: 0,
            count: 0,
            total: 0,
        }
    }
}

impl RangeSet {
    /// The sum of the sizes.
    #[inline]
    pub(crate) fn total(&self) -> usize {
        self.total
    }

    /// The ranges, lowest first.
    pub(crate) fn iter(&self) -> impl Iterator<Item = Range> {
        std::iter::successors(self.next_from(0), |last| self.next_from(last.range.limit))
            .map(|found| found.range)
    }

    /// The range that holds `position`, or else the next above it.
    pub(crate) fn next_from(&self, position: usize) -> Option<Found> {
        let leaf = self.leaf_for(position);
        let node = &self.nodes[leaf];
        let slot = node.slot_for(position);
        let slot = slot + usize::from(node.entries[slot].limit <= position);
        if slot < node.len() {
            return Some(self.found(leaf, slot));
        }
        (node.high != usize::MAX).then(|| self.found(self.leaf_for(node.high), 0))
    }

    /// The range that holds all of `part`.
    pub(crate) fn holding(&self, part: Range) -> Option<Found> {
        self.next_from(part.base)
            .filter(|found| found.range.contains(part))
    }

    /// The lowest or highest range of `size` bytes or more. `size` is not 0.
    #[inline(always)]
    pub(crate) fn fit(&mut self, size: usize, highest: bool) -> Option<Found> {
        if size >= Key::MAX as usize {
            return self.fit_huge(size, highest);
        }
        let mut index = self.root;
        loop {
            let node = &self.nodes[index];
            let fits = scan::at_least(&node.keys, size as Key);
            if fits == 0 {
                index = self.lower_bound(index)?;
                continue;
            }
            let slot = if highest {
                fits.ilog2()
            } else {
                fits.trailing_zeros()
            } as usize;
            if node.is_leaf {
                return Some(self.found(index, slot));
            }
            index = node.child(slot);
        }
    }

    /// The largest range, and the lowest among equals, if it has `size` bytes or more.
    pub(crate) fn largest(&mut self, size: usize) -> Option<Found> {
        loop {
            let bound = self.nodes[self.root].max_key();
            if bound < key_of(size) {
                return None;
            }
            // If this finds nothing, it has lowered the bound, and the loop tries again with the
            // new one.
            let found = match bound {
                Key::MAX => self.huge().into_iter().rev().max_by_key(|f| f.range.size()),
                _ => self.fit(bound as usize, false),
            };
            if let Some(found) = found {
                return (found.range.size() >= size).then_some(found);
            }
        }
    }

    /// Adds a range that is not empty and overlaps none of the set.
    #[inline(always)]
    pub(crate) fn insert(&mut self, range: Range) {
        let leaf = self.leaf_for(range.base);
        let node = &self.nodes[leaf];
        if range.base == node.low || range.limit >= node.high {
            return self.insert_at_fence(range);
        }
        self.insert_in(leaf, range);
    }

    /// Removes `part` from the range that holds it.
    #[inline(always)]
    pub(crate) fn cut(&mut self, found: Found, part: Range) {
        let Found { range, leaf, slot } = found;
        let below = Range {
            base: range.base,
            limit: part.base,
        };
        let above = Range {
            base: part.limit,
            limit: range.limit,
        };
        self.total -= part.size();
        if part == range {
            return self.remove_entry(leaf, slot);
        }
        let rest = if below.size() == 0 { above } else { below };
        let node = &mut self.nodes[leaf];
        node.entries[slot % WIDTH] = rest;
        node.keys[slot % WIDTH] = key_of(rest.size());
        if below.size() != 0 && above.size() != 0 {
            self.add_second_half(leaf, slot + 1, above);
        }
    }

    /// Removes `part` if all of it is in the set.
    #[inline]
    pub(crate) fn take(&mut self, part: Range) -> bool {
        // Point the finger at this leaf. If `part` is not free, the caller will soon free the block
        // just below it.
        self.finger = self.leaf_for(part.base);
        let slot = self.nodes[self.finger].slot_for(part.base);
        let found = self.found(self.finger, slot);
        let held = found.range.contains(part);
        if held {
            self.cut(found, part);
        }
        held
    }

    /// Removes whatever of `range` is in the set.
    pub(crate) fn remove(&mut self, range: Range) {
        while let Some(found) = self.next_from(range.base) {
            let base = found.range.base.max(range.base);
            let limit = found.range.limit.min(range.limit);
            if base < limit {
                self.cut(found, Range { base, limit });
            }
            if limit == range.limit {
                break;
            }
        }
    }

    #[inline(always)]
    fn found(&self, leaf: usize, slot: usize) -> Found {
        let range = self.nodes[leaf].entries[slot % WIDTH];
        Found { range, leaf, slot }
    }

    #[inline(always)]
    fn leaf_for(&self, position: usize) -> usize {
        let near = &self.nodes[self.finger];
        if position.wrapping_sub(near.low) < near.high - near.low {
            return self.finger;
        }
        let mut index = self.root;
        while !self.nodes[index].is_leaf {
            let node = &self.nodes[index];
            index = node.child(node.slot_for(position));
        }
        index
    }

    /// Lowers the parent's bound for this node to the node's largest key. Returns the parent.
    #[inline]
    fn lower_bound(&mut self, index: usize) -> Option<usize> {
        let node = &self.nodes[index];
        if node.parent == NO_PARENT {
            return None;
        }
        let (parent, slot, max) = (node.parent as usize, node.slot as usize, node.max_key());
        self.nodes[parent].keys[slot % WIDTH] = max;
        Some(parent)
    }

    #[inline(always)]
    fn raise_bounds(&mut self, mut index: usize, key: Key) {
        loop {
            let Node { parent, slot, .. } = self.nodes[index];
            index = parent as usize;
            let Some(parent) = self.nodes.get_mut(index) else {
                return;
            };
            let bound = &mut parent.keys[slot as usize % WIDTH];
            if *bound >= key {
                return;
            }
            *bound = key;
        }
    }

    /// Adds a range that touches no range of another leaf.
    #[inline(always)]
    fn insert_in(&mut self, leaf: usize, mut range: Range) {
        self.finger = leaf;
        self.total += range.size();
        let node = &mut self.nodes[leaf];
        let mut slot = node.slot_for(range.base);
        let near = node.entries[slot % WIDTH];
        let next = slot + usize::from(near.base < range.base);
        let joins_below = near.limit == range.base;
        // Past the last slot this wraps to the first, which lies below and so does not match.
        let above = node.entries[next % WIDTH];
        let joins_above = above.base == range.limit;
        if !joins_below && !joins_above {
            return self.add_entry(leaf, next, range);
        }
        if joins_below {
            range.base = near.base;
        } else {
            slot = next;
        }
        if joins_above {
            range.limit = above.limit;
        }
        let key = key_of(range.size());
        node.entries[slot % WIDTH] = range;
        node.keys[slot % WIDTH] = key;
        if joins_below && joins_above {
            node.remove(next);
            self.count -= 1;
        }
        self.raise_bounds(leaf, key);
    }

    /// Adds a range that reaches a fence of its leaf. It first joins the range to any neighbours in
    /// other leaves, and raises the fence if the range crosses it.
    #[inline(never)]
    fn insert_at_fence(&mut self, mut range: Range) {
        let below = range
            .base
            .checked_sub(1)
            .and_then(|last| self.next_from(last));
        if let Some(below) = below.filter(|found| found.range.limit == range.base) {
            range.base = below.range.base;
            self.cut(below, below.range);
        }
        let above = self.next_from(range.limit);
        if let Some(above) = above.filter(|found| found.range.base == range.limit) {
            range.limit = above.range.limit;
            self.cut(above, above.range);
        }
        let leaf = self.leaf_for(range.base);
        if range.limit > self.nodes[leaf].high {
            self.raise_fence(leaf);
        }
        self.insert_in(leaf, range);
    }

    #[inline(always)]
    fn add_entry(&mut self, mut leaf: usize, mut slot: usize, range: Range) {
        if self.nodes[leaf].len() == WIDTH {
            (leaf, slot) = self.make_room(leaf, slot);
        }
        let key = key_of(range.size());
        self.nodes[leaf].insert(slot, range, key);
        self.count += 1;
        self.raise_bounds(leaf, key);
    }

    #[inline(never)]
    fn add_second_half(&mut self, leaf: usize, slot: usize, range: Range) {
        self.add_entry(leaf, slot, range);
    }

    #[inline(always)]
    fn remove_entry(&mut self, leaf: usize, slot: usize) {
        let node = &mut self.nodes[leaf];
        node.remove(slot);
        self.count -= 1;
        if node.len == 0 && node.parent != NO_PARENT {
            self.remove_leaf(leaf);
        }
    }

    #[cold]
    fn fit_huge(&mut self, size: usize, highest: bool) -> Option<Found> {
        let mut fits = self.huge().into_iter().filter(|f| f.range.size() >= size);
        if highest {
            fits.next_back()
        } else {
            fits.next()
        }
    }

    /// The ranges whose keys are capped, lowest first. Each is 2 GiB or more, so there are few.
    #[cold]
    fn huge(&mut self) -> Vec<Found> {
        let mut all = Vec::new();
        self.collect_huge(self.root, &mut all);
        all
    }

    fn collect_huge(&mut self, index: usize, all: &mut Vec<Found>) {
        for slot in 0..WIDTH {
            let node = &self.nodes[index];
            match node.keys[slot] {
                Key::MAX if node.is_leaf => all.push(self.found(index, slot)),
                Key::MAX => self.collect_huge(node.child(slot), all),
                _ => {}
            }
        }
        self.lower_bound(index);
    }
}
