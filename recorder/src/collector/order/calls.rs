//! Writes one process's allocations, frees and resizes, keeping the order exact per address.
//!
//! A realloc has a record before the real call and one after, and releases its old block somewhere
//! between them. It is normally logged at the second. But if another thread is given the old
//! address before then, the realloc is logged early, just ahead of that thread's call.

use std::collections::BTreeSet;

use heapreplay_format::{Address, Event};

use super::interner::Interner;
use super::marks::Marks;
use super::thread::ThreadRing;
use crate::collector::memory::Memory;
use crate::collector::output::Output;
use crate::collector::ring_reader::Raw;
use crate::wire::hooks::copy_of;
use crate::wire::kind;

/// Logging one realloc early can require logging another early, whose old block the first was
/// given. Such a chain is followed by recursion, so past this length the last is logged as a free
/// and an allocation instead.
const MAX_CHAIN: u32 = 256;

/// A realloc that has begun.
#[derive(Clone, Copy)]
struct Resize {
    pool: Address,
    old: Address,
    /// `None` if no thread will finish it: its thread has died, or was the parent's and in mid-call
    /// at the fork.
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
pub(super) struct Destination<'a, 'output> {
    pub(super) output: &'a mut Output<'output>,
    pub(super) memory: &'a mut Memory,
    pub(super) rings: &'a [ThreadRing<'a>],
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
    pub(super) marks: Marks,
    /// Whether a rewind to an unknown mark has been warned of.
    pub(super) has_bad_rewind: bool,
    /// Once the process has made a mimalloc heap: its live blocks that it wanted aligned. Such a one may
    /// begin within the block that mimalloc knows.
    pub(super) aligned: Option<BTreeSet<u64>>,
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
            marks: self.marks.clone(),
            has_bad_rewind: self.has_bad_rewind,
            aligned: self.aligned.clone(),
        }
    }

    /// Whether no realloc is under way and no blocks are listed, so that calls need only be written.
    pub(super) fn is_settled(&self) -> bool {
        self.resizes.is_empty() && self.marks.is_empty() && self.aligned.is_none()
    }

    /// Writes a record whose kind is at most [`kind::REALLOC`].
    pub(super) fn write(
        &mut self,
        raw: Raw<'_>,
        thread: u32,
        place: &mut Destination,
    ) -> Result<(), Awaited> {
        let call = match raw.kind() {
            kind::MALLOC => raw.malloc(place.stack),
            kind::ALLOC => raw.alloc(place.stack),
            kind::FREE => raw.free(),
            kind::POOL_FREE => {
                let [pool, mut start, mut size] = raw.fields();
                if let Some(aligned) = self.aligned.as_ref().filter(|_| is_malloc_heap(pool)) {
                    let mut within = aligned.range(start..start.saturating_add(size));
                    (start, size) = (within.next().copied().unwrap_or(start), 0);
                }
                Event::Free {
                    pool: Address(pool),
                    address: Address(start),
                    size,
                }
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
        if let Event::Alloc {
            pool,
            address,
            align,
            ..
        } = call
        {
            self.vacate(pool, address, place)?;
            self.marks.add_block(pool, address);
            self.replace_aligned(pool, Address::NULL, address, align);
        } else if let Event::Free { pool, address, .. } = call {
            self.forget_inherited(pool, address);
            self.marks.remove_block(pool, address);
            self.replace_aligned(pool, address, Address::NULL, 0);
        }
        place.write(thread, call);
        Ok(())
    }

    /// Drops a realloc that was under way in the parent at the fork. The child is using its old
    /// block, so the realloc had not yet released that.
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
        place: &mut Destination,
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
        place: &mut Destination,
    ) -> Result<(), Awaited> {
        // Mark the realloc as written first. Otherwise, if it returned its old address, the search
        // for a realloc that is releasing that address would find this same one.
        self.resizes[index].stage = Stage::Written;
        let stack = self.resizes[index].stack;
        let written = self.write_realloc(raw, raw.address(1), stack, thread, place);
        written.inspect_err(|_| self.resizes[index].stage = Stage::Open)
    }

    fn write_realloc(
        &mut self,
        raw: Raw<'_>,
        old: Address,
        stack: u32,
        thread: u32,
        place: &mut Destination,
    ) -> Result<(), Awaited> {
        self.vacate(raw.address(0), raw.address(2), place)?;
        // mimalloc may leave a block where it is, and aligned as it was.
        if raw.address(2) != old && !raw.address(2).is_null() {
            self.replace_aligned(raw.address(0), old, raw.address(2), raw.field(4));
        }
        place.write(thread, raw.realloc(old, stack));
        Ok(())
    }

    fn replace_aligned(&mut self, pool: Address, old: Address, new: Address, align: u64) {
        if let Some(aligned) = self.aligned.as_mut().filter(|_| is_malloc_heap(pool.0)) {
            aligned.remove(&old.0);
            aligned.extend((align > 8).then_some(new.0));
        }
    }

    /// If a realloc under way has `address` as its old block, logs that realloc now, so that a new
    /// block can be logged there. It removes nothing from `resizes`, so the caller's indices stay
    /// valid.
    fn vacate(
        &mut self,
        pool: Address,
        address: Address,
        place: &mut Destination,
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
    fn write_early(&mut self, index: usize, place: &mut Destination) -> Result<(), Awaited> {
        let Resize {
            pool, old, thread, ..
        } = self.resizes[index];
        let rings = place.rings;
        place.chain += 1;
        if let Some(thread) = thread.filter(|_| place.chain <= MAX_CHAIN)
            && let Some(ring) = rings.iter().find(|ring| ring.thread == Some(thread))
        {
            match ring.reader.ahead().find(|raw| raw.ends_resize(pool, old)) {
                Some(raw) => return self.write_resize(index, raw, thread, place),
                None if place.patient && !ring.ended => return Err(Awaited),
                None => {}
            }
        }
        self.resizes[index].stage = Stage::Freed;
        let free = Event::Free {
            pool,
            address: old,
            size: 0,
        };
        place.write(thread.unwrap_or(0), free);
        Ok(())
    }

    /// Disowns the reallocs that a thread was in when it died, since no second record will come for
    /// them.
    pub(super) fn thread_ended(&mut self, thread: u32) {
        for resize in &mut self.resizes {
            resize.thread.take_if(|it| *it == thread);
        }
    }
}

fn is_malloc_heap(pool: u64) -> bool {
    pool == 0 || copy_of(pool).is_some()
}

impl Destination<'_, '_> {
    fn write(&mut self, thread: u32, mut call: Event) {
        let heap = self.memory.before_any_call(&mut call, thread, self.output);
        self.output
            .write_call(heap.unwrap_or(self.process), thread, call);
    }
}
