//! A table that is cheap to clone, so that a fork does not copy all that its parent has.

use std::sync::Arc;

use hashbrown::HashMap;

use crate::Address;

/// A table takes a copy of the entries that it shares once it has changed one in this many.
const CHANGED_SHARE: usize = 8;

/// A hash table whose clones share their entries, each keeping its own changes on the side.
#[derive(Clone)]
pub(super) struct SharedTable<T> {
    entries: Arc<HashMap<Address, T>>,
    /// `None` stands for a removal.
    changes: HashMap<Address, Option<T>>,
}

impl<T> Default for SharedTable<T> {
    fn default() -> SharedTable<T> {
        SharedTable {
            entries: Arc::default(),
            changes: HashMap::new(),
        }
    }
}

impl<T: Copy> SharedTable<T> {
    pub(super) fn get(&self, key: Address) -> Option<&T> {
        match self.changes.get(&key) {
            Some(changed) => changed.as_ref(),
            None => self.entries.get(&key),
        }
    }

    /// Sets or removes an entry, and returns what it was.
    pub(super) fn set(&mut self, key: Address, value: Option<T>) -> Option<T> {
        let is_shared = Arc::strong_count(&self.entries) > 1;
        if is_shared && self.changes.len() <= self.entries.len() / CHANGED_SHARE {
            let shared = self.entries.get(&key).copied();
            let changed = match (shared, value) {
                (None, None) => self.changes.remove(&key),
                _ => self.changes.insert(key, value),
            };
            return changed.unwrap_or(shared);
        }
        let entries = Arc::make_mut(&mut self.entries);
        let mut put = |(key, value)| match value {
            Some(value) => entries.insert(key, value),
            None => entries.remove(&key),
        };
        if !self.changes.is_empty() {
            for change in std::mem::take(&mut self.changes) {
                put(change);
            }
        }
        put((key, value))
    }

    pub(super) fn iter(&self) -> impl Iterator<Item = (Address, &T)> {
        let entries = self.entries.iter().map(|(&key, value)| (key, value));
        let changed = self.changes.iter();
        entries
            .filter(|(key, _)| !self.changes.contains_key(key))
            .chain(changed.filter_map(|(&key, value)| Some((key, value.as_ref()?))))
    }
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeMap;

    use super::*;

    #[test]
    fn clones_of_a_table_change_apart_as_plain_maps_do() {
        let mut family = vec![(SharedTable::default(), BTreeMap::new())];
        let mut state = 1_u64;
        let mut random = |below: usize| {
            state = state.wrapping_mul(6364136223846793005).wrapping_add(1);
            (state >> 33) as usize % below
        };
        for step in 0..20_000 {
            let (member, key) = (random(family.len()), Address(random(300) as u64));
            match random(200) {
                0 => family.push(family[member].clone()),
                1 if family.len() > 1 => drop(family.remove(member)),
                choice => {
                    let (table, model) = &mut family[member];
                    assert_eq!(table.get(key), model.get(&key));
                    match choice % 2 {
                        0 => assert_eq!(table.set(key, Some(step)), model.insert(key, step)),
                        _ => assert_eq!(table.set(key, None), model.remove(&key)),
                    }
                    assert_eq!(table.iter().count(), model.len());
                }
            }
        }
    }

    #[test]
    fn a_few_changes_to_a_clone_copy_no_entries() {
        let mut parent = SharedTable::default();
        (0..1000).for_each(|key| _ = parent.set(Address(key), Some(key)));
        let mut child = parent.clone();
        (0..50).for_each(|key| {
            _ = (
                parent.set(Address(key), None),
                child.set(Address(!key), Some(0)),
            )
        });
        assert!(Arc::ptr_eq(&parent.entries, &child.entries));
    }
}
