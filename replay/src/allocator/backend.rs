//! What the rest of the crate needs to know of an allocator, whatever its kind.

use std::alloc::GlobalAlloc;
use std::path::Path;

use heapreplay_pools::Heap;

use super::adapter::{Adapter, BufferSize, Declared};
use super::global::Global;
use super::{Allocator, AllocatorKind, ClassChoice, Malloc, Null};
use crate::Error;
use crate::steps::Shape;

/// Where a replay gets its blocks.
pub(crate) enum Backend<'a> {
    /// One of our pools for each pool of the log, perhaps all in one buffer of this size.
    Pools(ClassChoice, Option<u64>),
    /// The user's own heap, which only a worker can open.
    Adapter(Adapter, BufferSize),
    /// One allocator for all the pools.
    Single(Single<'a>),
}

pub(crate) struct Single<'a> {
    pub(crate) make: Box<dyn Fn() -> Box<dyn Heap + 'a> + Sync + 'a>,
    /// Whether every heap that `make` returns is the same allocator, which threads may call at
    /// once.
    pub(crate) is_thread_safe: bool,
    /// Whether its blocks may be read and written.
    pub(crate) has_memory: bool,
    /// Whether it is this process's malloc, which is what a program's `mallopt` would reach.
    pub(crate) is_malloc: bool,
}

impl<'a> Single<'a> {
    fn new<H: Heap + 'a>(make: impl Fn() -> H + Sync + 'a, is_thread_safe: bool) -> Single<'a> {
        Single {
            make: Box::new(move || Box::new(make())),
            is_thread_safe,
            has_memory: true,
            is_malloc: false,
        }
    }
}

impl<'a> Backend<'a> {
    /// The heaps that `make` returns, each for one thread.
    pub(crate) fn heap<H: Heap + 'a>(make: impl Fn() -> H + Sync + 'a) -> Backend<'a> {
        Backend::Single(Single::new(make, false))
    }

    pub(crate) fn global(allocator: &'a (impl GlobalAlloc + Sync)) -> Backend<'a> {
        Backend::Single(Single::new(move || Global(allocator), true))
    }

    /// Whether it lies in a buffer whose size was given.
    pub(crate) fn has_sized_buffer(&self) -> bool {
        matches!(
            self,
            Backend::Pools(_, Some(_)) | Backend::Adapter(_, BufferSize::Given(_))
        )
    }

    /// Whether all the pools of a log take their blocks from one heap, or from one buffer.
    pub(crate) fn has_one_heap(&self) -> bool {
        match self {
            Backend::Pools(_, buffer) => buffer.is_some(),
            Backend::Adapter(adapter, _) => adapter.has_buffer(),
            Backend::Single(_) => true,
        }
    }

    pub(crate) fn is_thread_safe(&self) -> bool {
        match self {
            Backend::Pools(..) => false,
            Backend::Adapter(adapter, _) => adapter.is_thread_safe(),
            Backend::Single(single) => single.is_thread_safe,
        }
    }
}

impl Allocator {
    /// The C library's malloc, with no settings.
    pub(crate) fn system() -> Allocator {
        Allocator::of_library("system", Vec::new())
    }

    /// What it is called inside a worker, where any library has become the system's malloc.
    pub(crate) fn name_in_worker(&self) -> &str {
        if self.is_malloc() {
            "system"
        } else {
            &self.name
        }
    }

    /// Any buffer is sized for steps of this shape. For a malloc library it is the process's own
    /// malloc, so it is of use only in a worker.
    pub(crate) fn backend_for<'a>(&self, shape: &Shape) -> Backend<'a> {
        match &self.kind {
            AllocatorKind::Adapter(adapter) => {
                Backend::Adapter(adapter.clone(), BufferSize::new(self.buffer, shape))
            }
            AllocatorKind::Pools(choice) => Backend::Pools(choice.clone(), self.buffer),
            AllocatorKind::Null => Backend::Single(Single {
                has_memory: false,
                ..Single::new(|| Null, true)
            }),
            AllocatorKind::Library { .. } => Backend::Single(Single {
                is_malloc: true,
                ..Single::new(|| Malloc, true)
            }),
        }
    }

    /// Whether it is a malloc library. If so, a program can be run with it.
    pub(crate) fn is_malloc(&self) -> bool {
        matches!(self.kind, AllocatorKind::Library { .. })
    }

    /// Whether it is a malloc library or an adapter. Only a worker loads those.
    pub(crate) fn needs_worker(&self) -> bool {
        self.is_malloc() || self.adapter().is_some()
    }

    /// Whether its blocks may be read and written. Only those of `null` may not.
    pub(crate) fn has_memory(&self) -> bool {
        !matches!(self.kind, AllocatorKind::Null)
    }

    /// Whether any threads may call it at once. Our pools have no locks.
    pub(crate) fn is_thread_safe(&self) -> bool {
        self.backend_for(&Shape::default()).is_thread_safe()
    }

    /// The adapter, if it is a heap of the user's own.
    pub(crate) fn adapter(&self) -> Option<&Adapter> {
        match &self.kind {
            AllocatorKind::Adapter(adapter) => Some(adapter),
            _ => None,
        }
    }

    /// Takes note of what its adapter says of itself.
    pub(crate) fn declare(&mut self, declared: Declared) -> Result<(), Error> {
        match &mut self.kind {
            AllocatorKind::Adapter(adapter) => adapter.declare(declared),
            _ => Ok(()),
        }
    }

    /// The classes that stand in for the log's pools, if it gives each a pool of ours.
    pub(crate) fn classes(&self) -> Option<&ClassChoice> {
        match &self.kind {
            AllocatorKind::Pools(choice) => Some(choice),
            _ => None,
        }
    }

    /// Its entry in a baseline: the same for every spelling, and wherever its library was built.
    pub(crate) fn baseline_name(&self) -> String {
        let typed = self.to_string();
        let (AllocatorKind::Library { library, .. }
        | AllocatorKind::Adapter(Adapter { library, .. })) = &self.kind
        else {
            return typed.replace(char::is_whitespace, "").to_ascii_lowercase();
        };
        let file = Path::new(library).file_name().unwrap_or_default();
        let settings = typed.find(':').map_or("", |colon| &typed[colon..]);
        format!("{}{settings}", file.to_string_lossy())
    }
}
