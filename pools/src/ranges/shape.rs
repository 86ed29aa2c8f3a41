//! The rare changes to the tree's shape, and its invariants.

use super::node::{Key, NO_PARENT, Node, WIDTH, key_of};
use super::{Range, RangeSet};
use crate::error::ensure;

impl RangeSet {
    /// Splits a full node, and says where an entry that was meant for `slot` now goes.
    #[cold]
    pub(super) fn make_room(&mut self, index: usize, slot: usize) -> (usize, usize) {
        if index == self.root {
            let mut root = Node::new(false);
            root.insert(
                0,
                Range {
                    base: 0,
                    limit: index,
                },
                self.nodes[index].max_key(),
            );
            self.root = self.store(root);
            self.adopt_children(self.root);
        }
        let Node {
            parent,
            slot: place,
            ..
        } = self.nodes[index];
        let (mut parent, mut place) = (parent as usize, place as usize + 1);
        if self.nodes[parent].len() == WIDTH {
            (parent, place) = self.make_room(parent, place);
        }
        let upper = self.nodes[index].split();
        let (fence, bound) = (upper.low, upper.max_key());
        let upper = self.store(upper);
        self.adopt_children(upper);
        self.nodes[parent].insert(
            place,
            Range {
                base: fence,
                limit: upper,
            },
            bound,
        );
        self.adopt_children(parent);
        self.lower_bound(index);
        if slot <= WIDTH / 2 {
            (index, slot)
        } else {
            (upper, slot - WIDTH / 2)
        }
    }

    /// Moves a leaf's high fence up to the first range of the next leaf.
    pub(super) fn raise_fence(&mut self, leaf: usize) {
        let mut next = self.leaf_for(self.nodes[leaf].high);
        let fence = self.nodes[next].entries[0].base;
        self.nodes[leaf].high = fence;
        self.nodes[next].low = fence;
        while self.nodes[next].slot == 0 {
            next = self.nodes[next].parent as usize;
        }
        let Node { parent, slot, .. } = self.nodes[next];
        self.nodes[parent as usize].entries[slot as usize].base = fence;
    }

    /// Removes an empty leaf, with any branches that hold nothing else.
    #[cold]
    pub(super) fn remove_leaf(&mut self, leaf: usize) {
        let Node { low, high, .. } = self.nodes[leaf];
        let mut index = leaf;
        let slot = loop {
            self.unused_nodes.push(index);
            let Node { parent, slot, .. } = self.nodes[index];
            index = parent as usize;
            if self.nodes[index].len > 1 {
                break slot as usize;
            }
        };
        self.nodes[index].remove(slot);
        self.adopt_children(index);
        // A neighbour takes over the positions between this leaf's fences. Close those fences
        // first, so that `leaf_for` cannot find the removed leaf through the finger.
        self.nodes[leaf].high = low;
        self.finger = leaf;
        self.finger = self.leaf_for(low);
        let heir = &mut self.nodes[self.finger];
        (heir.low, heir.high) = (heir.low.min(low), heir.high.max(high));

        while !self.nodes[self.root].is_leaf && self.nodes[self.root].len == 1 {
            self.unused_nodes.push(self.root);
            self.root = self.nodes[self.root].child(0);
            self.nodes[self.root].parent = NO_PARENT;
        }
        // Nodes are never merged. Instead the tree is rebuilt once its nodes are mostly empty. That
        // takes many removals, so the cost for each removal is small.
        let nodes = self.nodes.len() - self.unused_nodes.len();
        if nodes > 4 && self.count < nodes * (WIDTH / 8) {
            let thin = std::mem::take(self);
            thin.iter().for_each(|range| self.insert(range));
        }
    }

    fn store(&mut self, node: Node) -> usize {
        match self.unused_nodes.pop() {
            Some(index) => {
                self.nodes[index] = node;
                index
            }
            None => {
                self.nodes.push(node);
                self.nodes.len() - 1
            }
        }
    }

    fn adopt_children(&mut self, index: usize) {
        if self.nodes[index].is_leaf {
            return;
        }
        for slot in 0..self.nodes[index].len() {
            let child = self.nodes[index].child(slot);
            self.nodes[child].parent = index as u32;
            self.nodes[child].slot = slot as u32;
        }
    }

    /// Describes the first broken invariant.
    pub(crate) fn check(&self) -> Result<(), String> {
        self.check_node(
            self.root,
            Range {
                base: 0,
                limit: usize::MAX,
            },
            Key::MAX,
        )?;
        let (mut count, mut total, mut last) = (0, 0, None);
        for range in self.iter() {
            ensure!(
                last < Some(range.base),
                "{range:x?} touches the range below it"
            );
            (count, total, last) = (count + 1, total + range.size(), Some(range.limit));
        }
        ensure!(
            (count, total) == (self.count, self.total),
            "{count} ranges hold {total} bytes, but {} and {} are counted",
            self.count,
            self.total
        );
        Ok(())
    }

    fn check_node(&self, index: usize, span: Range, bound: Key) -> Result<(), String> {
        let node = &self.nodes[index];
        ensure!(
            node.len > 0 || index == self.root,
            "the node for {span:x?} is empty"
        );
        ensure!(
            node.max_key() <= bound,
            "a size in {span:x?} passes its bound of {bound}"
        );
        let entries = &node.entries[..node.len()];
        if node.is_leaf {
            let fences = Range {
                base: node.low,
                limit: node.high,
            };
            ensure!(
                fences == span,
                "the leaf for {span:x?} has fences {fences:x?}"
            );
            for (range, key) in entries.iter().zip(node.keys) {
                ensure!(range.base < range.limit, "{range:x?} is empty");
                ensure!(span.contains(*range), "{range:x?} lies outside {span:x?}");
                ensure!(
                    key == key_of(range.size()),
                    "{range:x?} is filed under size {key}"
                );
            }
            return Ok(());
        }
        for (slot, entry) in entries.iter().enumerate() {
            let child = &self.nodes[entry.limit];
            let link = (child.parent as usize, child.slot as usize);
            ensure!(
                link == (index, slot),
                "a node in {span:x?} has lost its parent"
            );
            let base = if slot == 0 { span.base } else { entry.base };
            let limit = entries.get(slot + 1).map_or(span.limit, |next| next.base);
            self.check_node(entry.limit, Range { base, limit }, node.keys[slot])?;
        }
        Ok(())
    }
}
