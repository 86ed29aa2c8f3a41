//! The search: tries ever smaller and simpler traces, and keeps each that still fails.

use std::collections::BTreeSet;

use hashbrown::HashSet;

use super::judge::Judge;
use super::{Monitor, Phase};
use crate::Error;
use crate::scenario::call::{Action, Call};

/// In a longer trace, calls are simplified only in groups.
const MAX_SIMPLIFIED_SINGLY: usize = 100;

/// Why the search ended early.
pub(super) enum Halt {
    Stopped,
    Failed(Error),
}

type Searched<T = ()> = Result<T, Halt>;

pub(super) struct Search<'a, 'heap> {
    pub(super) best: Vec<Call>,
    pub(super) judge: Judge<'a, 'heap>,
    monitor: &'a dyn Monitor,
    phase: Phase,
    successes: u64,
}

impl<'a, 'heap> Search<'a, 'heap> {
    pub(super) fn new(best: Vec<Call>, judge: Judge<'a, 'heap>, monitor: &'a dyn Monitor) -> Self {
        Search {
            best,
            judge,
            monitor,
            phase: "",
            successes: 0,
        }
    }

    /// Goes on until a whole round changes nothing.
    pub(super) fn run(&mut self) -> Searched {
        loop {
            let before = self.successes;
            self.phase = "times";
            self.attempt_edit(|call| std::mem::take(&mut call.micros) != 0)?;
            self.thin("lifetimes", |call| Some(call.life))?;
            self.thin("threads", |call| Some(call.thread))?;
            self.merge_threads()?;
            if !self.judge.goal.is_exhaustion() {
                self.thin("calls", |call| {
                    let needed = call.action.is_birth() || matches!(call.action, Action::Commit);
                    (!needed).then_some(call.id)
                })?;
            }
            self.simplify("entry points", |call| call.via.take().is_some())?;
            self.simplify("touches", |call| std::mem::take(&mut call.is_sparse))?;
            self.simplify("alignments", |call| match &mut call.action {
                Action::Alloc { align, .. } | Action::Realloc { align, .. } => {
                    std::mem::take(align) != 0
                }
                _ => false,
            })?;
            self.simplify("zeroing", |call| match &mut call.action {
                Action::Alloc { zeroed, .. } => std::mem::take(zeroed),
                _ => false,
            })?;
            self.shrink_sizes()?;
            if self.successes == before {
                return Ok(());
            }
        }
    }

    fn attempt(&mut self, mut candidate: Vec<Call>) -> Searched<bool> {
        let go_on = || {
            self.monitor
                .go_on(self.phase, self.best.len())
                .then_some(())
        };
        go_on().ok_or(Halt::Stopped)?;
        let fails = self.judge.still_fails(&mut candidate);
        // Ctrl-C reaches the trial too, so its result means nothing.
        go_on().ok_or(Halt::Stopped)?;
        if fails.map_err(Halt::Failed)? {
            self.best = candidate;
            self.successes += 1;
            return Ok(true);
        }
        Ok(false)
    }

    /// Tries the best trace with `edit` applied to each call, if that changes any.
    fn attempt_edit(&mut self, edit: impl Fn(&mut Call) -> bool) -> Searched<bool> {
        let mut candidate = self.best.clone();
        let changed = candidate
            .iter_mut()
            .fold(false, |changed, call| edit(call) | changed);
        Ok(changed && self.attempt(candidate)?)
    }

    /// Removes the calls that share a key: half of the keys at a time, then a quarter, down to one.
    fn thin(&mut self, phase: Phase, key: impl Fn(&Call) -> Option<u32>) -> Searched {
        self.phase = phase;
        let mut group = usize::MAX;
        while group > 1 {
            let mut keys: Vec<u32> = self.best.iter().filter_map(&key).collect();
            keys.sort_unstable();
            keys.dedup();
            group = group.min(keys.len()).div_ceil(2).max(1);
            for keys in keys.chunks(group) {
                let doomed = keys[0]..=keys[keys.len() - 1];
                // Calls that say how the trace is run are removed only singly, as a group that held
                // one could seldom be removed.
                let spared = |call: &&Call| {
                    key(call).is_none_or(|key| !doomed.contains(&key))
                        || group > 1 && call.action.is_mode()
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
    fn merge_threads(&mut self) -> Searched {
        let first = self.best[0].thread;
        let others = self
            .best
            .iter()
            .map(|call| call.thread)
            .filter(|&thread| thread != first);
        let others: BTreeSet<u32> = others.collect();
        for only in std::iter::once(None).chain(others.into_iter().map(Some)) {
            let moves = |call: &Call| only.is_none_or(|thread| call.thread == thread);
            if !self
                .best
                .iter()
                .any(|call| moves(call) && call.thread != first)
            {
                continue;
            }
            let mut candidate = self.best.clone();
            candidate.retain(|call| !(moves(call) && call.action.ends_thread()));
            candidate
                .iter_mut()
                .filter(|call| moves(call))
                .for_each(|call| call.thread = first);
            self.attempt(candidate)?;
        }
        Ok(())
    }

    /// The calls that are few enough to be worked on one by one.
    fn single_calls(&self) -> Vec<u32> {
        let few = self.best.len() <= MAX_SIMPLIFIED_SINGLY;
        self.best
            .iter()
            .filter(|_| few)
            .map(|call| call.id)
            .collect()
    }

    /// Applies `edit`, which says whether it changed anything, to all calls or else to each.
    fn simplify(&mut self, phase: Phase, edit: fn(&mut Call) -> bool) -> Searched {
        self.phase = phase;
        self.attempt_edit(edit)?;
        for id in self.single_calls() {
            self.attempt_edit(|call| call.id == id && edit(call))?;
        }
        Ok(())
    }

    /// Blocks of one size go first, and together, since a fault often needs them in one size class.
    fn shrink_sizes(&mut self) -> Searched {
        self.phase = "sizes";
        let sizes: BTreeSet<u64> = self
            .best
            .iter()
            .filter_map(|call| call.action.size())
            .collect();
        for size in sizes.into_iter().rev().take(MAX_SIMPLIFIED_SINGLY) {
            let alike = self
                .best
                .iter()
                .filter(|call| call.action.size() == Some(size));
            let ids: HashSet<u32> = alike.map(|call| call.id).collect();
            if ids.len() > 1 || self.best.len() > MAX_SIMPLIFIED_SINGLY {
                self.lower(&ids, size)?;
            }
        }
        for id in self.single_calls() {
            let call = self.best.iter().find(|call| call.id == id);
            if let Some(size) = call.and_then(|call| call.action.size()) {
                self.lower(&HashSet::from([id]), size)?;
            }
        }
        Ok(())
    }

    /// Bisects for the least size, from 1, at which these calls still fail.
    fn lower(&mut self, ids: &HashSet<u32>, size: u64) -> Searched {
        let (mut passes, mut fails, mut next) = (0, size, 1);
        while passes + 1 < fails {
            let resize = |call: &mut Call| {
                ids.contains(&call.id) && call.action.size_mut().map(|size| *size = next).is_some()
            };
            *(if self.attempt_edit(resize)? {
                &mut fails
            } else {
                &mut passes
            }) = next;
            next = passes.midpoint(fails);
        }
        Ok(())
    }
}
