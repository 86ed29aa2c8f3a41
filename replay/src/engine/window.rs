//! A window: the next few calls of the log, which their threads make at once.
//!
//! The calls are sorted into rounds, so that a free comes a round after its allocation on another
//! thread, and nothing waits within a round. A *lane* is one thread's calls in one round. No thread
//! starts on a window until all have finished the last, which keeps the heap close to the logged one.
//!
//! The log gives a freed block's slot to the next new one, perhaps on another thread. So that this
//! does not make one wait for the other, each block gets a slot of the window's own, called a cell.

use std::ops::Range;
use std::sync::Mutex;
use std::sync::atomic::AtomicPtr;
use std::sync::atomic::Ordering::Relaxed;

use super::crew::{Crew, CrewIndex, MAIN};
use super::pointers::{self, Pointers};
use super::{Engine, Finding, Performed, Progress, Watcher};
use crate::allocator::Backend;
use crate::steps::{Block, Directive, Op, Shape, Slot, Step};
use crate::system::locked;
use crate::system::resident::resident_vec;

/// The most calls in a window.
const CAPACITY: usize = 4096;
/// Each cell has a cache line to itself, as neighbours may belong to different threads.
const CELL_SPACING: usize = 8;
/// A window ends once the bytes that it allocates and frees reach the peak of the live bytes
/// divided by this...
const SLACK_PARTS: u64 = 64;
/// ...and at least this many, so that a small heap does not make threads take turns at every call.
const LEAST_SLACK_BYTES: u64 = 256 << 10;

/// When and where a step is performed.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
struct ThreadTurn {
    round: u16,
    crew_index: CrewIndex,
    index: u16,
}

pub(super) struct Window<'heap> {
    /// In the logged order, with cells for slots.
    steps: Vec<Step>,
    /// One for each step, in the same order until the window is flushed.
    turns: Vec<ThreadTurn>,
    /// For each step: its block's slot in the log, and its cell.
    homes: Vec<Option<(Slot, Slot)>>,
    cells: &'static [AtomicPtr<u8>],
    /// By slot: one more than the index of the last step in the window that used its block, or 0.
    latest: Vec<u16>,
    /// By crew index: the round of its last step.
    rounds: Vec<u16>,
    /// By crew index. They all call the one allocator.
    engines: Vec<Mutex<Engine<'heap>>>,
    /// The bytes that the window's calls allocate and free. In whatever order they run, the live
    /// bytes differ from the log's by no more than this.
    traffic: u64,
    slack_bytes: u64,
}

fn zeros(count: usize) -> Vec<u16> {
    let mut values = resident_vec(count);
    values.resize(count, 0);
    values
}

impl<'heap> Window<'heap> {
    pub(super) fn new(
        backend: &Backend<'heap>,
        shape: &Shape,
        crew_indexes: usize,
    ) -> Window<'heap> {
        let cells = &*pointers::vacant(CAPACITY * CELL_SPACING).leak();
        let engine = |_| {
            let mut engine = Engine::new(backend, u64::MAX);
            engine.blocks = Pointers::Shared(cells);
            Mutex::new(engine)
        };
        let slack_bytes = (shape.peak_used_bytes / SLACK_PARTS).max(LEAST_SLACK_BYTES);
        Window {
            steps: resident_vec(CAPACITY),
            turns: resident_vec(CAPACITY),
            homes: resident_vec(CAPACITY),
            cells,
            latest: zeros(shape.slots),
            rounds: zeros(crew_indexes),
            engines: (0..crew_indexes).map(engine).collect(),
            // The first call fills the first window. glibc's malloc sets itself up with no lock, since
            // a real program has called it by the time that it has a second thread.
            traffic: slack_bytes,
            slack_bytes,
        }
    }

    /// Each thread's engine.
    pub(super) fn engines(&mut self) -> impl Iterator<Item = &mut Engine<'heap>> {
        self.engines.iter_mut().map(|it| locked(it.get_mut()))
    }

    pub(super) fn is_full(&self) -> bool {
        self.steps.len() == CAPACITY || self.traffic > self.slack_bytes
    }

    /// Takes steps until it is full, and returns how many. `blocks` has those of earlier windows.
    pub(super) fn fill(&mut self, steps: &[Step], crew: &Crew, blocks: &Pointers) -> usize {
        for (index, step) in steps.iter().enumerate() {
            if self.is_full() {
                return index;
            }
            self.add(step, crew.index_of(step.at.thread), blocks);
        }
        steps.len()
    }

    #[inline]
    fn add(&mut self, step: &Step, mut crew_index: CrewIndex, blocks: &Pointers) {
        let Some(mut op) = as_call(&step.op) else {
            return;
        };
        self.traffic = self.traffic.saturating_add(traffic(&op));
        let (index, ends_block) = (self.steps.len(), op.died().is_some());
        let is_touch = matches!(op, Op::Touch { .. } | Op::Rewrite { .. });
        let (mut round, mut home) = (0, None);
        if let Some(block) = block_of(&mut op) {
            let slot = block.slot as usize;
            let earlier = self.latest[slot].checked_sub(1).map(usize::from);
            self.latest[slot] = if ends_block { 0 } else { index as u16 + 1 };
            let turn = earlier.map(|earlier| self.turns[earlier]);
            // The log does not say which thread touched a block, so the touch goes to a thread that
            // can make it without waiting.
            if is_touch {
                crew_index = turn.map_or(MAIN, |turn| turn.crew_index);
            }
            round = turn.map_or(0, |turn| {
                turn.round + u16::from(turn.crew_index != crew_index)
            });
            let cell = match earlier.and_then(|earlier| self.homes[earlier]) {
                Some((_, cell)) => cell,
                None => {
                    let pointer = blocks.slots()[slot].load(Relaxed);
                    self.cells[index * CELL_SPACING].store(pointer, Relaxed);
                    (index * CELL_SPACING) as Slot
                }
            };
            home = Some((std::mem::replace(&mut block.slot, cell), cell));
        }
        let last_round = &mut self.rounds[usize::from(crew_index)];
        *last_round = round.max(*last_round);
        self.turns.push(ThreadTurn {
            round: *last_round,
            crew_index,
            index: index as u16,
        });
        self.homes.push(home);
        self.steps.push(Step { at: step.at, op });
    }

    /// Makes every call, notes in `blocks` where the blocks are now, and opens the next window.
    ///
    /// # Safety
    ///
    /// It was filled with the next steps of a consistent sequence, and all before them succeeded.
    pub(super) unsafe fn flush(
        &mut self,
        crew: &Crew,
        progress: &Progress,
        blocks: &Pointers,
        watcher: &(impl Watcher + Clone + Sync),
    ) -> Performed {
        // The first window stays open for the first call, whatever comes before that.
        if self.steps.is_empty() {
            return Ok(());
        }
        self.turns.sort_unstable();
        let earliest: Mutex<Option<Box<Finding>>> = Mutex::new(None);
        let perform_lane = |crew_index: CrewIndex, lane: Range<usize>| {
            let steps = self.turns[lane].iter();
            let steps = steps.map(|turn| &self.steps[usize::from(turn.index)]);
            steps.clone().for_each(|step| self.fetch(step));
            let mut engine = locked(self.engines[usize::from(crew_index)].lock());
            // SAFETY: all the steps that these depend on were in this lane or in earlier rounds.
            let performed =
                unsafe { engine.perform(steps, progress.cursor(crew_index), &mut watcher.clone()) };
            if let Err(finding) = performed {
                let mut earliest = locked(earliest.lock());
                *earliest = earliest
                    .take()
                    .into_iter()
                    .chain([finding])
                    .min_by_key(|it| it.at.event);
            }
        };
        let mut end = 0;
        for round in self.turns.chunk_by(|a, b| a.round == b.round) {
            let lanes = round
                .chunk_by(|a, b| a.crew_index == b.crew_index)
                .map(|lane| {
                    end += lane.len();
                    (lane[0].crew_index, end - lane.len()..end)
                });
            // SAFETY: the allocator is thread-safe, and the lanes of a round share no block.
            unsafe { crew.run(lanes, &perform_lane) };
            locked(earliest.lock()).take().map_or(Ok(()), Err)?;
        }
        for (slot, cell) in self.homes.drain(..).flatten() {
            blocks.slots()[slot as usize].store(self.cells[cell as usize].load(Relaxed), Relaxed);
            self.latest[slot as usize] = 0;
        }
        for turn in self.turns.drain(..) {
            self.rounds[usize::from(turn.crew_index)] = 0;
        }
        self.steps.clear();
        self.traffic = 0;
        Ok(())
    }

    /// Brings a step and its cell into this processor's cache, which is no part of an allocator's time.
    #[inline]
    fn fetch(&self, step: &Step) {
        if let Some(block) = step.op.born().or(step.op.died()) {
            let cell = &self.cells[block.slot as usize];
            cell.store(cell.load(Relaxed), Relaxed);
        }
        std::hint::black_box(step.at.event);
    }
}

/// The step as a plain malloc-style call, if it can be made as one.
#[inline]
fn as_call(op: &Op) -> Option<Op> {
    Some(match *op {
        Op::Alloc { .. } | Op::Realloc { .. } | Op::Touch { .. } | Op::Control(_) => op.clone(),
        Op::Rewrite { .. } | Op::Directive(Directive::Fork) => op.clone(),
        Op::Commit { block, .. } | Op::Span { block, .. } => Op::Alloc {
            block,
            zeroed: false,
        },
        Op::Truncate { old, block } => Op::Realloc { old, block },
        _ => Op::Free(*op.died()?),
    })
}

#[inline]
fn block_of(call: &mut Op) -> Option<&mut Block> {
    match call {
        Op::Alloc { block, .. }
        | Op::Free(block)
        | Op::Realloc { block, .. }
        | Op::Touch { block, .. }
        | Op::Rewrite { block, .. } => Some(block),
        _ => None,
    }
}

/// The most by which a call changes the bytes in use.
#[inline]
fn traffic(call: &Op) -> u64 {
    match call {
        Op::Alloc { block, .. } | Op::Free(block) => block.size.max(1),
        Op::Realloc { old, block } => old.size.abs_diff(block.size),
        Op::Touch { size, .. } => *size,
        // It acts on the calls of every thread, so it has a window to itself.
        Op::Control(_) => u64::MAX,
        _ => 0,
    }
}
