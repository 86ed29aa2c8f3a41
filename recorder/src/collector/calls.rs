//! Writes one process's allocations, frees and resizes, keeping the order exact per address.
//!
//! A realloc releases its old block somewhere between its two records. It is written at the
//! second, unless another thread is given the old address first: then it goes just before that.

use heapreplay_format::{Address, Event};

use super::interner::Interner;
use super::lane::Lane;
use super::memory::Memory;
use super::output::Output;
use super::ring_reader::Raw;
use crate::wire::kind;

/// Each realloc in a chain is given the old block of the next. Past this many, the last is written
/// as a free and an allocation, since following a chain takes stack.
const MAX_CHAIN: u32 = 256;

/// A realloc that has begun.
#[derive(Clone, Copy)]
struct Resize {
    pool: Address,
    old: Address,
    /// `None` if the thread is the parent's, and was in mid-call at the fork.
    thread: Option<u32>,
    stage: Stage,
    stack: u32,
}

#[derive(Clone, Copy, PartialEq)]
enum Stage {
    Open,
    /// Written ahead of its second record.
    Written,
    /// Its result never came in time, so the old block was written as freed.
    Freed,
}

/// The result of a realloc is needed, and its thread has yet to publish it.
pub(super) struct Awaited;

/// Where a record is being written.
pub(super) struct Place<'a, 'ring, 'output> {
    pub(super) output: &'a mut Output<'output>,
    pub(super) memory: &'a mut Memory,
    pub(super) lanes: &'a [Lane<'ring>],
    pub(super) process: u32,
    /// Whether to wait for a realloc's result.
    pub(super) patient: bool,
    /// The last stack that the record's thread sent.
    pub(super) stack: u32,
    /// How many reallocs have been written early to make way for it.
    pub(super) chain: u32,
}

/// What is known of one process's heap.
#[derive(Default)]
pub(super) struct Calls {
    resizes: Vec<Resize>,
    pub(super) interner: Interner,
}

impl Calls {
    /// The state in which a child forked at this point begins.
    pub(super) fn forked(&self) -> Calls {
        let open = self
            .resizes
            .iter()
            .filter(|resize| resize.stage == Stage::Open);
        Calls {
            resizes: open
                .map(|&resize| Resize {
                    thread: None,
                    ..resize
                })
                .collect(),
            interner: self.interner.clone(),
        }
    }

    /// Whether no realloc is under way, so that each call can be written as it comes.
    pub(super) fn is_settled(&self) -> bool {
        self.resizes.is_empty()
    }

    /// Writes a record whose kind is at most [`kind::REALLOC`].
    pub(super) fn write(
        &mut self,
        raw: Raw<'_>,
        thread: u32,
        place: &mut Place<'_, '_, '_>,
    ) -> Result<(), Awaited> {
        let (pool, address, call) = match raw.kind() {
            kind::MALLOC => (Address::NULL, raw.address(0), raw.malloc(place.stack)),
            kind::ALLOC => (raw.address(0), raw.address(1), raw.alloc(place.stack)),
            kind::FREE => {
                self.free(Address::NULL, raw.address(0), 0, thread, place);
                return Ok(());
            }
            kind::POOL_FREE => {
                self.free(raw.address(0), raw.address(1), raw.field(2), thread, place);
                return Ok(());
            }
            kind::RESIZING => {
                let (pool, old) = (raw.address(0), raw.address(1));
                self.forget_inherited(pool, old);
                self.resizes.push(Resize {
                    pool,
                    old,
                    thread: Some(thread),
                    stage: Stage::Open,
                    stack: place.stack,
                });
                return Ok(());
            }
            _ => return self.end_resize(raw, thread, place),
        };
        self.vacate(pool, address, place)?;
        place.write(thread, call);
        Ok(())
    }

    fn free(
        &mut self,
        pool: Address,
        address: Address,
        size: u64,
        thread: u32,
        place: &mut Place<'_, '_, '_>,
    ) {
        self.forget_inherited(pool, address);
        place.write(
            thread,
            Event::Free {
                pool,
                address,
                size,
            },
        );
    }

    /// The child uses the block, so the parent's realloc had not released it.
    fn forget_inherited(&mut self, pool: Address, address: Address) {
        if !self.resizes.is_empty() {
            self.resizes
                .retain(|resize| (resize.thread, resize.pool, resize.old) != (None, pool, address));
        }
    }

    fn end_resize(
        &mut self,
        raw: Raw<'_>,
        thread: u32,
        place: &mut Place<'_, '_, '_>,
    ) -> Result<(), Awaited> {
        let key = (Some(thread), raw.address(0), raw.address(1));
        let Some(index) = self
            .resizes
            .iter()
            .rposition(|resize| (resize.thread, resize.pool, resize.old) == key)
        else {
            return self.write_realloc(raw, raw.address(1), place.stack, thread, place);
        };
        match self.resizes[index].stage {
            Stage::Open => self.write_resize(index, raw, thread, place)?,
            Stage::Freed => {
                self.write_realloc(raw, Address::NULL, self.resizes[index].stack, thread, place)?
            }
            Stage::Written => {}
        }
        self.resizes.remove(index);
        Ok(())
    }

    fn write_resize(
        &mut self,
        index: usize,
        raw: Raw<'_>,
        thread: u32,
        place: &mut Place<'_, '_, '_>,
    ) -> Result<(), Awaited> {
        // Marked first, so that making way for its new block cannot lead back to it.
        self.resizes[index].stage = Stage::Written;
        let written = self.write_realloc(
            raw,
            raw.address(1),
            self.resizes[index].stack,
            thread,
            place,
        );
        written.inspect_err(|_| self.resizes[index].stage = Stage::Open)
    }

    fn write_realloc(
        &mut self,
        raw: Raw<'_>,
        old: Address,
        stack: u32,
        thread: u32,
        place: &mut Place<'_, '_, '_>,
    ) -> Result<(), Awaited> {
        self.vacate(raw.address(0), raw.address(2), place)?;
        place.write(thread, raw.realloc(old, stack));
        Ok(())
    }

    /// Makes way for a new block at `address`. It only changes stages, so indices stay good.
    fn vacate(
        &mut self,
        pool: Address,
        address: Address,
        place: &mut Place<'_, '_, '_>,
    ) -> Result<(), Awaited> {
        let holds = |resize: &Resize| {
            (resize.old, resize.pool, resize.stage) == (address, pool, Stage::Open)
        };
        match self.resizes.iter().position(holds) {
            Some(index) => self.write_early(index, place),
            None => Ok(()),
        }
    }

    #[cold]
    fn write_early(&mut self, index: usize, place: &mut Place<'_, '_, '_>) -> Result<(), Awaited> {
        let Resize {
            pool, old, thread, ..
        } = self.resizes[index];
        let lanes = place.lanes;
        place.chain += 1;
        if let Some(thread) = thread.filter(|_| place.chain <= MAX_CHAIN)
            && let Some(lane) = lanes.iter().find(|lane| lane.thread == Some(thread))
        {
            match lane.reader.ahead().find(|raw| raw.ends_resize(pool, old)) {
                Some(raw) => return self.write_resize(index, raw, thread, place),
                None if place.patient && !lane.ended => return Err(Awaited),
                None => {}
            }
        }
        self.resizes[index].stage = Stage::Freed;
        place.write(
            thread.unwrap_or(0),
            Event::Free {
                pool,
                address: old,
                size: 0,
            },
        );
        Ok(())
    }

    /// Closes the reallocs of a thread that died in them. Nothing will end them now.
    pub(super) fn thread_ended(&mut self, thread: u32) {
        for resize in self
            .resizes
            .iter_mut()
            .filter(|resize| resize.thread == Some(thread))
        {
            resize.thread = None;
        }
    }
}

impl Place<'_, '_, '_> {
    fn write(&mut self, thread: u32, call: Event) {
        self.memory
            .write_call(self.process, thread, call, self.output);
    }
}
