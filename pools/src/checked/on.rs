//! The hooks of checked mode. Each check comes before the call changes anything.

use std::alloc::Layout;
use std::collections::{BTreeMap, HashMap};
use std::ptr::NonNull;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::thread;

use super::history::{State, Subject, note, violation};
use crate::{Error, Identity};

#[derive(Default)]
struct Ledger {
    /// The latest block at each address. Freed ones stay, to tell a double free from a stray one.
    blocks: HashMap<usize, State>,
    points: usize,
}

/// One table for all pools, so that a block given to the wrong pool can be traced to its own.
fn ledgers() -> MutexGuard<'static, BTreeMap<Identity, Ledger>> {
    static LEDGERS: Mutex<BTreeMap<Identity, Ledger>> = Mutex::new(BTreeMap::new());
    LEDGERS.lock().unwrap_or_else(PoisonError::into_inner)
}

/// Runs `change` on the pool's ledger. There is none once the pool's last handle is dropped, and
/// any point that outlives it has been reported by then.
fn with_ledger<T>(pool: Identity, change: impl FnOnce(&mut Ledger) -> T) -> Option<T> {
    ledgers().get_mut(&pool).map(change)
}

fn set_block(pool: Identity, block: NonNull<u8>, state: State) -> State {
    let before = with_ledger(pool, |ledger| {
        ledger.blocks.insert(block.addr().get(), state)
    });
    before.flatten().unwrap_or(State::Absent)
}

/// Dropped with a pool's last handle.
struct Handles {
    pool: Identity,
    align: usize,
}

impl Drop for Handles {
    fn drop(&mut self) {
        let points = ledgers()
            .remove(&self.pool)
            .map_or(0, |ledger| ledger.points);
        let (subject, actual) = (Subject::Pool(self.pool), State::Points(points));
        if points != 0 && !thread::panicking() {
            let fault = "pool destroyed under a live allocation point";
            violation(fault, "destroy", subject, State::Points(0), actual);
        }
        note("destroy", subject, actual, State::Absent);
    }
}

#[derive(Clone)]
pub(crate) struct PoolChecks(Arc<Handles>);

impl PoolChecks {
    pub(crate) fn new(pool: Identity, align: usize) -> PoolChecks {
        ledgers().insert(pool, Ledger::default());
        note("create", Subject::Pool(pool), State::Absent, State::Empty);
        PoolChecks(Arc::new(Handles { pool, align }))
    }

    fn live(&self, layout: Layout) -> State {
        State::Live {
            size: layout.size(),
            align: layout.align().max(self.0.align),
        }
    }

    fn subject(&self, block: NonNull<u8>) -> Subject {
        Subject::Block {
            pool: self.0.pool,
            address: block.addr().get(),
        }
    }

    pub(crate) fn allocated(&self, call: &'static str, block: NonNull<u8>, layout: Layout) {
        let live = self.live(layout);
        note(
            call,
            self.subject(block),
            set_block(self.0.pool, block, live),
            live,
        );
    }

    pub(crate) fn expect_live(&self, call: &'static str, block: NonNull<u8>, layout: Layout) {
        let (expected, ledgers) = (self.live(layout), ledgers());
        let state = |ledger: &Ledger| ledger.blocks.get(&block.addr().get()).copied();
        let here = ledgers
            .get(&self.0.pool)
            .and_then(state)
            .unwrap_or(State::Absent);
        if here == expected {
            return;
        }
        let is_live = |ledger| matches!(state(ledger), Some(State::Live { .. }));
        let owner = ledgers
            .iter()
            .find_map(|(&pool, ledger)| is_live(ledger).then_some(pool));
        let (fault, actual) = match (here, owner) {
            (State::Live { size, .. }, _) if size != layout.size() => ("wrong size", here),
            (State::Live { .. }, _) => ("wrong alignment", here),
            (State::Reserved { .. }, _) => ("block not committed", here),
            (_, Some(pool)) => ("wrong pool", State::LiveIn(pool)),
            (State::Freed, _) if call == "free" => ("double free", here),
            (State::Freed, _) => ("block already freed", here),
            _ => ("no such block", here),
        };
        drop(ledgers);
        violation(fault, call, self.subject(block), expected, actual);
    }

    pub(crate) fn freed(&self, call: &'static str, block: NonNull<u8>) {
        let before = set_block(self.0.pool, block, State::Freed);
        note(call, self.subject(block), before, State::Freed);
    }

    pub(crate) fn reset(&self) {
        with_ledger(self.0.pool, |ledger| ledger.blocks.clear());
        note(
            "reset",
            Subject::Pool(self.0.pool),
            State::Ready,
            State::Empty,
        );
    }

    pub(crate) fn point(&self, point: Identity) -> PointChecks {
        let Handles { pool, align } = *self.0;
        with_ledger(pool, |ledger| ledger.points += 1);
        note("create", Subject::Point(point), State::Absent, State::Ready);
        PointChecks {
            subject: Subject::Point(point),
            pool,
            align,
            reserved: None,
        }
    }
}

pub(crate) struct PointChecks {
    subject: Subject,
    pool: Identity,
    align: usize,
    reserved: Option<(NonNull<u8>, usize)>,
}

// SAFETY: the pointer is only compared.
unsafe impl Send for PointChecks {}

impl PointChecks {
    fn state(&self) -> State {
        self.reserved
            .map_or(State::Ready, |(_, size)| State::Reserved { size })
    }

    pub(crate) fn expect_ready(&self) {
        if self.reserved.is_some() {
            violation(
                "reserve twice",
                "reserve",
                self.subject,
                State::Ready,
                self.state(),
            );
        }
    }

    pub(crate) fn reserved(&mut self, block: Result<NonNull<u8>, Error>, size: usize) {
        if let Ok(block) = block {
            self.reserved = Some((block, size));
            set_block(self.pool, block, self.state());
        }
        note("reserve", self.subject, State::Ready, self.state());
    }

    pub(crate) fn commit(&mut self) {
        let Some((block, size)) = self.reserved.take() else {
            violation(
                "commit without reserve",
                "commit",
                self.subject,
                State::Reserving,
                State::Ready,
            );
        };
        set_block(
            self.pool,
            block,
            State::Live {
                size,
                align: self.align,
            },
        );
        note(
            "commit",
            self.subject,
            State::Reserved { size },
            State::Ready,
        );
    }
}

impl Drop for PointChecks {
    fn drop(&mut self) {
        with_ledger(self.pool, |ledger| ledger.points -= 1);
        if self.reserved.is_some() && !thread::panicking() {
            let fault = "reserve without commit";
            violation(fault, "destroy", self.subject, State::Ready, self.state());
        }
        note("destroy", self.subject, self.state(), State::Absent);
    }
}
