//! One node of the tree. Leaves and branches have the same shape.

use super::Range;

pub(super) const WIDTH: usize = 32;
pub(super) const NO_PARENT: u32 = u32::MAX;

/// A size, capped so that several can be compared in one instruction. Vacant slots have 0.
pub(super) type Key = i32;

#[inline]
pub(super) fn key_of(size: usize) -> Key {
    size.min(Key::MAX as usize) as Key
}

const VACANT: Range = Range {
    base: usize::MAX,
    limit: usize::MAX,
};

#[repr(C)]
pub(super) struct Node {
    /// `low` and `high` are a leaf's *fences*: its ranges lie wholly between them. Each leaf's
    /// `high` is the next leaf's `low`.
    pub low: usize,
    pub high: usize,
    pub parent: u32,
    /// This node's place in its parent.
    pub slot: u32,
    pub len: u32,
    pub is_leaf: bool,
    /// In a leaf, each range's size. In a branch, no less than any key in that child.
    pub keys: [Key; WIDTH],
    /// In a branch, `limit` is the child's index and `base` its low fence, unused in slot 0.
    pub entries: [Range; WIDTH],
}

impl Node {
    pub(super) fn new(is_leaf: bool) -> Node {
        Node {
            low: 0,
            high: usize::MAX,
            parent: NO_PARENT,
            slot: 0,
            len: 0,
            is_leaf,
            keys: [0; WIDTH],
            entries: [VACANT; WIDTH],
        }
    }

    #[inline]
    pub(super) fn len(&self) -> usize {
        self.len as usize
    }

    #[inline]
    pub(super) fn child(&self, slot: usize) -> usize {
        self.entries[slot % WIDTH].limit
    }

    #[inline]
    pub(super) fn max_key(&self) -> Key {
        self.keys.iter().fold(0, |max, &key| max.max(key))
    }

    /// The last slot that starts at or below `position`, or else 0. The search has no conditional
    /// jumps for the processor to mispredict.
    #[inline(always)]
    pub(super) fn slot_for(&self, position: usize) -> usize {
        let passed = |slot: usize| usize::from(self.entries[slot % WIDTH].base <= position);
        let group = 4 * (1..WIDTH / 4).map(|group| passed(4 * group)).sum::<usize>();
        group + passed(group + 1) + passed(group + 2) + passed(group + 3)
    }

    /// Adds an entry to a node that is not full.
    #[inline]
    pub(super) fn insert(&mut self, slot: usize, entry: Range, key: Key) {
        let len = self.len();
        self.entries.copy_within(slot..len, slot + 1);
        self.keys.copy_within(slot..len, slot + 1);
        self.entries[slot] = entry;
        self.keys[slot] = key;
        self.len += 1;
    }

    #[inline]
    pub(super) fn remove(&mut self, slot: usize) {
        let len = self.len();
        self.entries.copy_within(slot + 1..len, slot);
        self.keys.copy_within(slot + 1..len, slot);
        self.entries[len - 1] = VACANT;
        self.keys[len - 1] = 0;
        self.len -= 1;
    }

    /// Moves the upper half of a full node to a new one.
    pub(super) fn split(&mut self) -> Node {
        const HALF: usize = WIDTH / 2;
        let mut upper = Node::new(self.is_leaf);
        upper.entries[..HALF].swap_with_slice(&mut self.entries[HALF..]);
        upper.keys[..HALF].swap_with_slice(&mut self.keys[HALF..]);
        (self.len, upper.len) = (HALF as u32, HALF as u32);
        (upper.low, upper.high) = (upper.entries[0].base, self.high);
        self.high = upper.low;
        upper
    }
}
