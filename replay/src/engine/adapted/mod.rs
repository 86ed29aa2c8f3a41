//! Re-creates a log's arenas and pools through an adapter to the user's own heap.

mod buffer;
mod heap;

use std::ffi::{CString, c_int};
use std::fmt::Arguments;
use std::ptr;
use std::sync::Arc;

use heapreplay_pools::Heap;

use self::buffer::GuardedBuffer;
pub(crate) use self::heap::AdaptedHeap;
use super::meter::Meter;
use super::{Fault, Finding, HeapList, Performed, put};
use crate::allocator::Null;
use crate::allocator::adapter::{Adapter, BufferSize, Functions, Pointer};
use crate::steps::{ArenaId, ArenaKind, Moment, Op, PoolId};

pub(super) struct AdaptedPools {
    functions: &'static Functions,
    settings: CString,
    alignment: usize,
    buffer_size: BufferSize,
    pub(super) meter: Arc<Meter>,
    /// By id. Null where the adapter has no arenas.
    arenas: Vec<Pointer>,
    /// By id, for the pools that are live.
    pools: Vec<Option<AdaptedHeap>>,
    /// The heap over the buffer, once a pool has needed it.
    shared: Option<AdaptedHeap>,
}

// SAFETY: an arena is only a name that is handed back, by one thread at a time.
unsafe impl Send for AdaptedPools {}

/// The text up to any null byte.
fn c_text(text: &str) -> CString {
    CString::new(text.split('\0').next().unwrap_or_default()).unwrap_or_default()
}

fn refused(at: Moment, fault: Fault, what: Arguments<'_>) -> Box<Finding> {
    Finding::new(fault, at, &[], format_args!("the heap refuses {what}"))
}

impl AdaptedPools {
    /// It calls nothing yet, so that a failure has an event to blame.
    pub(super) fn new(adapter: &Adapter, buffer_size: BufferSize) -> AdaptedPools {
        AdaptedPools {
            functions: Functions::opened(),
            settings: c_text(&adapter.settings),
            alignment: adapter.alignment() as usize,
            buffer_size,
            meter: Arc::default(),
            arenas: Vec::new(),
            pools: Vec::new(),
            shared: None,
        }
    }

    /// Whether each pool has a heap to itself.
    pub(super) fn are_separate(&self) -> bool {
        self.functions.init.is_none()
    }

    /// Whether a pool's blocks need no frees before it is destroyed.
    pub(super) fn destroys_blocks(&self) -> bool {
        self.are_separate() && self.functions.destroy.is_some()
    }

    pub(super) fn has_footprint(&self) -> bool {
        !self.are_separate() || self.functions.footprint.is_some()
    }

    pub(super) fn of_pool(&self, pool: PoolId) -> Option<&AdaptedHeap> {
        self.pools.get(pool as usize)?.as_ref()
    }

    /// Puts a pool's heap into an engine's list.
    pub(super) fn lend(&self, pool: PoolId, heaps: &mut HeapList<'_>) {
        match self.of_pool(pool) {
            Some(heap) => put(heaps, pool, Box::new(heap.clone())),
            None => put(heaps, pool, Box::new(Null)),
        }
    }

    pub(super) fn check(&self) -> Result<(), String> {
        match &self.shared {
            Some(heap) => heap.check(),
            None => self.pools.iter().flatten().try_for_each(Heap::check),
        }
    }

    /// Every replay ends with this, as the footprint of a heap that leaves its buffer is false.
    pub(super) fn check_buffer(&self, at: Moment) -> Performed {
        let checked = self.shared.iter().try_for_each(AdaptedHeap::check_buffer);
        checked.map_err(|broken| {
            let message = format_args!("an invariant of the allocator is broken: {broken}");
            Finding::new(Fault::BrokenInvariant, at, &[], message)
        })
    }

    pub(super) fn perform(&mut self, at: Moment, op: &Op, heaps: &mut HeapList<'_>) -> Performed {
        let functions = self.functions;
        match *op {
            Op::ArenaCreate {
                arena,
                kind,
                size,
                grain,
            } => {
                let made = self.create_arena(at, kind, size as usize, grain as usize)?;
                put(&mut self.arenas, arena, made);
            }
            Op::ArenaDestroy { arena } => {
                if let Some(destroy) = functions.arena_destroy {
                    // SAFETY: steps are consistent, so the arena is live and its pools are gone.
                    unsafe { destroy(self.arenas[arena as usize]) };
                }
            }
            Op::ArenaExtend { arena, size }
                if !self.set(functions.arena_extend, arena, size as usize) =>
            {
                let what = format_args!("to extend an arena by {size} bytes");
                return Err(refused(at, Fault::FailedCall, what));
            }
            Op::CommitLimit { arena, limit }
                if !self.set(functions.arena_commit_limit, arena, limit as usize) =>
            {
                let what = format_args!("a commit limit of {limit} bytes");
                return Err(refused(at, Fault::RefusedLimit, what));
            }
            Op::SpareLimit { arena, limit }
                if !self.set(functions.arena_spare_limit, arena, limit as usize) =>
            {
                let what = format_args!("a spare limit of {limit} bytes");
                return Err(refused(at, Fault::RefusedLimit, what));
            }
            Op::SpareFraction { arena, fraction }
                if !self.set(functions.arena_spare_fraction, arena, fraction) =>
            {
                let what = format_args!("a spare fraction of {fraction}");
                return Err(refused(at, Fault::RefusedLimit, what));
            }
            Op::PoolCreate {
                pool,
                arena,
                ref logged,
                ..
            } => {
                let heap = match &self.shared {
                    Some(shared) => shared.clone(),
                    None if self.are_separate() => self.create(at, arena, logged)?,
                    None => self.shared.insert(self.init(at)?).clone(),
                };
                put(&mut self.pools, pool, Some(heap));
                self.lend(pool, heaps);
            }
            Op::Carved { pool } if self.are_separate() => {
                self.of_pool(pool).inspect(|heap| heap.set_carved());
            }
            Op::PoolReset { pool } => {
                // SAFETY: earlier steps freed the pool's blocks and emptied its buffers.
                unsafe { heaps[pool as usize].reset() };
            }
            Op::PoolDestroy { pool } => {
                if let Some(heap) = self.pools[pool as usize]
                    .take()
                    .filter(|_| self.are_separate())
                {
                    // SAFETY: steps are consistent, so none uses the pool again.
                    unsafe { heap.destroy() };
                }
                self.lend(pool, heaps);
            }
            _ => {}
        }
        Ok(())
    }

    /// Returns false if the adapter has the function, and refuses.
    fn set<T>(
        &self,
        function: Option<unsafe extern "C" fn(Pointer, T) -> c_int>,
        arena: ArenaId,
        value: T,
    ) -> bool {
        // SAFETY: steps are consistent, so the arena is live.
        function.is_none_or(|set| unsafe { set(self.arenas[arena as usize], value) } != 0)
    }

    fn create_arena(
        &self,
        at: Moment,
        kind: ArenaKind,
        size: usize,
        grain: usize,
    ) -> Performed<Pointer> {
        let Some(create) = self.functions.arena_create else {
            return Ok(ptr::null_mut());
        };
        // An adapter may keep the text.
        let kind = c_text(kind.into()).into_raw();
        // SAFETY: the kind is a C string.
        let arena = unsafe { create(kind, size, grain) };
        match arena.is_null() {
            true => Err(refused(
                at,
                Fault::FailedCall,
                format_args!("an arena of {size} bytes"),
            )),
            false => Ok(arena),
        }
    }

    fn create(&self, at: Moment, arena: Option<ArenaId>, class: &str) -> Performed<AdaptedHeap> {
        let arena = arena.map_or(ptr::null_mut(), |id| self.arenas[id as usize]);
        // An adapter may keep the text.
        let (logged, settings) = (c_text(class).into_raw(), self.settings.as_ptr());
        // SAFETY: the arena is live or null, and the texts are C strings.
        let heap = unsafe {
            match (self.functions.create_in, self.functions.create) {
                (Some(create_in), _) => create_in(arena, logged, settings),
                (None, Some(create)) if self.settings.is_empty() => create(logged),
                (None, create) => create.map_or(ptr::null_mut(), |create| create(settings)),
            }
        };
        if heap.is_null() {
            let what = format_args!("to create a pool, whose logged class is {class:?}");
            return Err(refused(at, Fault::FailedCall, what));
        }
        // SAFETY: it has just been made.
        Ok(unsafe { AdaptedHeap::new(heap, None, self.alignment, &self.meter) })
    }

    fn init(&self, at: Moment) -> Performed<AdaptedHeap> {
        for size in self.buffer_size.to_try() {
            let (Ok(buffer), Some(init)) = (GuardedBuffer::new(size as usize), self.functions.init)
            else {
                continue;
            };
            let memory = buffer.start.as_ptr().cast();
            // SAFETY: the buffer is the heap's from now on, and the settings are a C string.
            let heap = unsafe { init(memory, buffer.size, self.settings.as_ptr()) };
            if !heap.is_null() {
                // SAFETY: it has just been made over that buffer.
                return Ok(unsafe {
                    AdaptedHeap::new(heap, Some(buffer), self.alignment, &self.meter)
                });
            }
        }
        let (size, others) = match self.buffer_size {
            BufferSize::Given(size) => (size, ""),
            BufferSize::Ample(size) => (size, ", and smaller ones"),
        };
        let what = format_args!("a buffer of {size} bytes{others}");
        Err(refused(at, Fault::FailedCall, what))
    }
}
