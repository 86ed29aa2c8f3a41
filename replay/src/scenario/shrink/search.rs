//! The search: tries ever smaller and simpler traces, and keeps each that still fails.

use std::collections::BTreeSet;

use hashbrown::HashSet;
use heapreplay_format::Event;

use super::judge::Judge;
use crate::Error;
use crate::scenario::Observer;
use crate::scenario::call::{Call, move_calls};
use crate::units::counted;

/// In a longer trace, calls are simplified only in groups.
const MAX_SIMPLIFIED_SINGLY: usize = 100;

pub(super) struct Shrinker<'a, 'heap> {
    pub(super) best: Vec<Call>,
    pub(super) judge: Judge<'a, 'heap>,
    pub(super) observer: Observer<'a>,
    /// What it is trying to remove.
    pub(super) phase: &'static str,
    pub(super) successes: u64,
}

impl Shrinker<'_, '_> {
    /// Goes on until a whole round changes nothing, or it is [stopped](Error::Stopped).
    pub(super) fn run(&mut self) -> Result<(), Error> {
        loop {
            let before = self.successes;
            self.go_on()?;
            self.phase = "times";
            self.attempt_edit(|call| std::mem::take(&mut call.at.micros) != 0)?;
            self.thin("lifetimes", |call| Some(call.life))?;
            self.thin("threads", |call| Some(call.at.thread.into()))?;
            self.merge_threads()?;
            if !self.judge.goal.is_exhaustion() {
                self.thin("calls", |call| {
                    let needed = call.is_birth() || matches!(call.event, Event::Commit { .. });
                    (!needed).then_some(call.id)
                })?;
            }
            self.simplify("entry points", |call| call.via.take().is_some())?;
            self.simplify("touches", |call| std::mem::take(&mut call.is_sparse))?;
            self.simplify("alignments", |call| match &mut call.event {
                Event::Alloc { align, .. } | Event::Realloc { align, .. } => {
                    std::mem::take(align) > 0
                }
                _ => false,
            })?;
            self.simplify("zeroing", |call| match &mut call.event {
                Event::Alloc { zeroed, .. } => std::mem::take(zeroed),
                _ => false,
            })?;
            self.shrink_sizes()?;
            if self.successes == before {
                return Ok(());
            }
        }
    }

    fn go_on(&self) -> Result<(), Error> {
        let left = counted(self.best.len() as u64, "event");
        (self.observer)(&format!("{left} left; shrinking {}", self.phase));
        (!self.judge.is_stopped())
            .then_some(())
            .ok_or(Error::Stopped)
    }

    fn attempt(&mut self, mut candidate: Vec<Call>) -> Result<bool, Error> {
        self.go_on()?;
        let fails = self.judge.still_fails(&mut candidate);
        // A trial that was stopped has no result.
        if fails.or_else(|error| self.go_on().and(Err(error)))? {
            self.best = candidate;
            self.successes += 1;
            return Ok(true);
        }
        Ok(false)
    }

    /// Tries the best trace with `edit` applied to each call, if that changes any.
    fn attempt_edit(&mut self, edit: impl Fn(&mut Call) -> bool) -> Result<bool, Error> {
        let mut candidate = self.best.clone();
        let changed = candidate
            .iter_mut()
            .fold(false, |changed, call| edit(call) | changed);
        Ok(changed && self.attempt(candidate)?)
    }

    /// Removes the calls that share a key: half of the keys at a time, then a quarter, down to one.
    fn thin(
        &mut self,
        phase: &'static str,
        key: impl Fn(&Call) -> Option<u64>,
    ) -> Result<(), Error> {
        self.phase = phase;
        let mut group = usize::MAX;
        while group > 1 {
            let mut keys: Vec<u64> = self.best.iter().filter_map(&key).collect();
            keys.sort_unstable();
            keys.dedup();
            group = group.min(keys.len()).div_ceil(2).max(1);
            for keys in keys.chunks(group) {
                let doomed = keys[0]..=keys[keys.len() - 1];
                // Calls that say how the trace is run are removed only singly, as a group that held
                // one could seldom be removed.
                let spared = |call: &&Call| {
                    key(call).is_none_or(|key| !doomed.contains(&key))
                        || group > 1 && call.is_mode()
                };
                let candidate: Vec<Call> = self.best.iter().filter(spared).cloned().collect();
                if (1..self.best.len()).contains(&candidate.len()) {
                    self.attempt(candidate)?;
                }
            }
        }
        Ok(())
    }

    /// Gives the calls of other threads to the first: all at once, or else thread by thread.
    fn merge_threads(&mut self) -> Result<(), Error> {
        let first = self.best[0].at.thread;
        let threads = BTreeSet::from_iter(self.best.iter().map(|call| call.at.thread));
        for only in [None].into_iter().chain(threads.into_iter().map(Some)) {
            let mut candidate = self.best.clone();
            let stays = |thread: &u32| only.is_some_and(|only| only != *thread);
            if move_calls(&mut candidate, |it| {
                Some(it.at.thread).filter(stays).unwrap_or(first)
            }) {
                self.attempt(candidate)?;
            }
        }
        Ok(())
    }

    /// The calls that are few enough to be worked on one by one.
    fn single_calls(&self) -> Vec<u64> {
        let few = self.best.len() <= MAX_SIMPLIFIED_SINGLY;
        let calls = self.best.iter().filter(|_| few);
        calls.map(|call| call.id).collect()
    }

    /// Applies `edit`, which says whether it changed anything, to all calls or else to each.
    fn simplify(&mut self, phase: &'static str, edit: fn(&mut Call) -> bool) -> Result<(), Error> {
        self.phase = phase;
        self.attempt_edit(edit)?;
        for id in self.single_calls() {
            self.attempt_edit(|call| call.id == id && edit(call))?;
        }
        Ok(())
    }

    /// Blocks of one size go first, and together, since a fault often needs them in one size class.
    fn shrink_sizes(&mut self) -> Result<(), Error> {
        self.phase = "sizes";
        let sizes = BTreeSet::from_iter(self.sizes().map(|(_, size)| size));
        for size in sizes.into_iter().rev().take(MAX_SIMPLIFIED_SINGLY) {
            let ids = HashSet::from_iter(self.sizes().filter(|it| it.1 == size).map(|it| it.0));
            if ids.len() > 1 || self.best.len() > MAX_SIMPLIFIED_SINGLY {
                self.lower(&ids, size)?;
            }
        }
        for id in self.single_calls() {
            let size = self.sizes().find(|it| it.0 == id).map_or(0, |it| it.1);
            self.lower(&HashSet::from([id]), size)?;
        }
        Ok(())
    }

    /// The id and the size of each call that has one.
    fn sizes(&mut self) -> impl Iterator<Item = (u64, u64)> {
        (self.best.iter_mut()).filter_map(|call| Some((call.id, *call.size_mut()?)))
    }

    /// Bisects for the least size, from 1, at which these calls still fail.
    fn lower(&mut self, ids: &HashSet<u64>, size: u64) -> Result<(), Error> {
        let (mut passes, mut fails, mut next) = (0, size, 1);
        while passes + 1 < fails {
            let resize = |it: &mut Call| {
                ids.contains(&it.id) && it.size_mut().map(|it| *it = next).is_some()
            };
            match self.attempt_edit(resize)? {
                true => fails = next,
                false => passes = next,
            }
            next = passes.midpoint(fails);
        }
        Ok(())
    }
}
