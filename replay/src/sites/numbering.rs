//! Tables that hold each value once, for formats that refer to values by number.

use std::hash::Hash;

use hashbrown::HashMap;

/// Numbers distinct values from 0, in order of first appearance.
pub(crate) struct Numbering<T> {
    pub(crate) items: Vec<T>,
    numbers: HashMap<T, usize>,
}

impl<T> Default for Numbering<T> {
    fn default() -> Numbering<T> {
        Numbering {
            items: Vec::new(),
            numbers: HashMap::new(),
        }
    }
}

impl<T: Clone + Eq + Hash> Numbering<T> {
    pub(crate) fn number(&mut self, item: T) -> usize {
        *self.numbers.entry(item).or_insert_with_key(|item| {
            self.items.push(item.clone());
            self.items.len() - 1
        })
    }
}
