//! Reads a trace's steps as calls.

use std::rc::Rc;

use hashbrown::HashMap;

use crate::Error;
use crate::scenario::call::{Action, Call, Life};
use crate::steps::{Batches, Op, Probe, Source, Step, Steps, Summary, Via};

/// Shrinking holds the trace in memory, at about 200 bytes for each event.
const MAX_CALLS: usize = 1 << 25;

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
enum Name {
    Block(u32),
    Arena(u32),
    Pool(u32),
    Point(u32),
    /// What this point has reserved.
    Reserved(u32),
    /// The latest point of this pool. A span's step does not say which it came through.
    PointOfPool(u32),
    /// What belongs to no block or object.
    Nothing,
}

struct Collector<'a> {
    summary: &'a Summary,
    /// Whether the blocks of a destroyed pool go with it, rather than being freed one by one.
    own_pools: bool,
    lives: HashMap<Name, Life>,
    pools_made: usize,
    via: Option<Via>,
    calls: Vec<Call>,
}

/// The calls of the chosen process, up to and including event `last`.
pub(super) fn collect(
    source: &Source,
    summary: &Summary,
    last: u64,
    own_pools: bool,
) -> Result<Vec<Call>, Error> {
    let (lives, calls) = Default::default();
    let mut collector = Collector {
        summary,
        own_pools,
        lives,
        pools_made: 0,
        via: None,
        calls,
    };
    let mut steps = Steps::new(source)?;
    while let batch @ [first, ..] = steps.next_batch()?
        && first.at.event <= last
    {
        batch
            .iter()
            .filter(|step| step.at.event <= last)
            .for_each(|step| collector.take(step));
        if collector.calls.len() > MAX_CALLS {
            let (file, limit) = (source.trace.name().to_owned(), MAX_CALLS as u64);
            return Err(super::ShrinkError::TooLong { file, limit }.into());
        }
    }
    Ok(collector.calls)
}

impl Collector<'_> {
    fn take(&mut self, step: &Step) {
        use Name::{Arena, Block, Point, PointOfPool, Pool, Reserved};
        let object = || Action::Object(Rc::new(step.op.clone()));
        let id = self.calls.len() as u32;
        // Every alignment is spelled out at first, and dropped later where it does not matter.
        let (name, parent, action) = match step.op {
            Op::Alloc { block, zeroed } => {
                let action = Action::Alloc {
                    size: block.size,
                    align: 1 << block.align_log2,
                    zeroed,
                };
                (Block(block.slot), Some(Pool(block.pool)), action)
            }
            Op::Realloc { block, .. } => {
                let action = Action::Realloc {
                    size: block.size,
                    align: 1 << block.align_log2,
                };
                (Block(block.slot), None, action)
            }
            Op::Truncate { block, .. } => (
                Block(block.slot),
                None,
                Action::Truncate { size: block.size },
            ),
            Op::Release(_) if self.own_pools => return,
            Op::Free(block) | Op::Release(block) => (Block(block.slot), None, Action::Free),
            Op::Reserve { point, layout, .. } => (
                Reserved(point),
                Some(Point(point)),
                Action::Reserve {
                    size: layout.size() as u64,
                },
            ),
            Op::Commit { point, block } => {
                self.alias(Block(block.slot), Reserved(point));
                (Block(block.slot), Some(Point(point)), Action::Commit)
            }
            Op::Span { block, needed } => {
                let action = Action::Span {
                    size: block.size,
                    needed,
                };
                (Block(block.slot), Some(PointOfPool(block.pool)), action)
            }
            Op::FreePart {
                block,
                offset,
                size,
                ..
            } => (Block(block.slot), None, Action::FreePart { offset, size }),
            Op::ArenaCreate { arena, .. }
            | Op::ArenaExtend { arena, .. }
            | Op::ArenaDestroy { arena }
            | Op::CommitLimit { arena, .. }
            | Op::SpareLimit { arena, .. }
            | Op::SpareFraction { arena, .. } => (Arena(arena), None, object()),
            Op::PoolCreate { pool, arena, .. } => {
                let listed = self.summary.pools.get(self.pools_made);
                self.pools_made += 1;
                if listed.is_some_and(|pool| pool.address.is_null()) {
                    // The malloc heap is always there.
                    self.lives.remove(&Pool(pool));
                    return;
                }
                (Pool(pool), arena.map(Arena), object())
            }
            Op::PoolReset { pool } | Op::PoolDestroy { pool } => (Pool(pool), None, object()),
            Op::PointCreate { point, pool } => {
                self.lives.insert(PointOfPool(pool), id);
                (Point(point), Some(Pool(pool)), object())
            }
            Op::PointDestroy { point } | Op::Empty { point } => (Point(point), None, object()),
            Op::ThreadEnd | Op::Control(_) => (Name::Nothing, None, object()),
            Op::Touch {
                block,
                offset,
                size,
            } => (Block(block.slot), None, Action::Touch { offset, size }),
            Op::Probe(Probe::Via(via)) => return self.via = Some(via),
            Op::Probe(probe @ Probe::Exhaust { pool, .. }) => {
                (Name::Nothing, Some(Pool(pool)), Action::Probe(probe))
            }
            Op::Probe(probe) => (Name::Nothing, None, Action::Probe(probe)),
            _ => return,
        };
        if action.is_birth() {
            self.lives.insert(name, id);
        }
        let Some(&life) = self.lives.get(&name) else {
            return;
        };
        let parent = parent.and_then(|parent| self.lives.get(&parent).copied());
        let block = step.op.born().or(step.op.resized().map(|(block, _)| block));
        self.calls.push(Call {
            micros: step.at.micros,
            via: self.via.take_if(|_| !matches!(action, Action::Probe(_))),
            is_sparse: block.is_some_and(|block| block.sparse),
            ..Call::new(id, step.at.thread, life, parent, action)
        });
    }

    fn alias(&mut self, name: Name, other: Name) {
        if let Some(&life) = self.lives.get(&other) {
            self.lives.insert(name, life);
        }
    }
}
