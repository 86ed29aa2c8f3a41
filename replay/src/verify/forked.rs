//! An allocator in this program, tried out in a forked copy of the process.

use std::alloc::{GlobalAlloc, Layout};
use std::mem::ManuallyDrop;
use std::panic::{self, AssertUnwindSafe};
use std::ptr::NonNull;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Once, OnceLock};
use std::time::Duration;

use heapreplay_pools::{Error as HeapError, Heap};

use super::trial::Trial;
use super::{Subject, Verdict};
use crate::Error;
use crate::engine::Engine;
use crate::steps::{Source, Steps};
use crate::worker::supervise::{self, Limits};

const DEFAULT_TIMEOUT: Duration = Duration::from_secs(10);

static IS_COPY: AtomicBool = AtomicBool::new(false);
/// The first panic in a forked copy.
static PANIC: OnceLock<String> = OnceLock::new();

pub(crate) struct Forked<'a> {
    name: String,
    make: Box<dyn Fn() -> Box<dyn Heap + 'a> + Sync + 'a>,
    thread_safe: bool,
    pub(crate) timeout: Duration,
}

impl<'a> Forked<'a> {
    pub(crate) fn heap<H: Heap + 'a>(name: &str, make: impl Fn() -> H + Sync + 'a) -> Forked<'a> {
        let make = Box::new(move || Box::new(make()) as Box<dyn Heap>);
        Forked {
            name: name.to_owned(),
            make,
            thread_safe: false,
            timeout: DEFAULT_TIMEOUT,
        }
    }

    pub(crate) fn global(name: &str, allocator: &'a (impl GlobalAlloc + Sync)) -> Forked<'a> {
        Forked {
            thread_safe: true,
            ..Forked::heap(name, move || Global(allocator))
        }
    }
}

impl Subject for Forked<'_> {
    fn name(&self) -> &str {
        &self.name
    }

    fn is_thread_safe(&self) -> bool {
        self.thread_safe
    }

    fn timeout(&self) -> Duration {
        self.timeout
    }

    fn try_out(&self, source: &Source, trial: Trial, timeout: Duration) -> Result<Verdict, Error> {
        let limits = Limits {
            timeout,
            memory: source.memory_budget,
        };
        mute_panics_in_copies();
        let replied = supervise::forked(limits, |progress| {
            IS_COPY.store(true, Ordering::Relaxed);
            let replay = || {
                trial.replay(
                    &mut ManuallyDrop::new(Engine::on_heap((self.make)())),
                    Steps::new(source)?,
                    progress,
                )
            };
            locating_panic(replay).map_err(|error| error.to_string())
        })?;
        let mut finding = match replied {
            Ok(verdict) => return verdict.map_err(Error::new),
            Err(finding) => finding,
        };
        supervise::place(&mut finding, Steps::new(source)?)?;
        Ok(finding.into())
    }
}

/// The usual hook may print a backtrace. That is slow enough to look like a hang, and takes a lock
/// that another test may have held when we forked. Outside our copies it works as before.
fn mute_panics_in_copies() {
    static INSTALL: Once = Once::new();
    INSTALL.call_once(|| {
        let usual = panic::take_hook();
        panic::set_hook(Box::new(move |info| {
            if !IS_COPY.load(Ordering::Relaxed) {
                usual(info);
            } else if let Some((text, place)) = info.payload_as_str().zip(info.location()) {
                PANIC.get_or_init(|| format!("{text} ({place})"));
            }
        }));
    });
}

/// Adds its place in the source to the message of any panic in `work`.
fn locating_panic<T>(work: impl FnOnce() -> T) -> T {
    panic::catch_unwind(AssertUnwindSafe(work)).unwrap_or_else(|payload| {
        panic::resume_unwind(
            PANIC
                .get()
                .map_or(payload, |located| Box::new(located.clone())),
        )
    })
}

struct Global<'a, A>(&'a A);

/// `GlobalAlloc` has no empty blocks.
fn nonzero(layout: Layout) -> Layout {
    Layout::from_size_align(layout.size().max(1), layout.align()).unwrap_or(layout)
}

fn returned(block: *mut u8) -> Result<NonNull<u8>, HeapError> {
    NonNull::new(block).ok_or(HeapError::OutOfMemory)
}

// SAFETY: `GlobalAlloc` makes the same promises.
unsafe impl<A: GlobalAlloc> Heap for Global<'_, A> {
    fn alloc(&mut self, layout: Layout) -> Result<NonNull<u8>, HeapError> {
        // SAFETY: the size is not zero.
        returned(unsafe { self.0.alloc(nonzero(layout)) })
    }

    fn alloc_zeroed(&mut self, layout: Layout) -> Result<NonNull<u8>, HeapError> {
        // SAFETY: the size is not zero.
        returned(unsafe { self.0.alloc_zeroed(nonzero(layout)) })
    }

    unsafe fn free(&mut self, block: NonNull<u8>, layout: Layout) {
        // SAFETY: the block is live, and this is the layout that it was given.
        unsafe { self.0.dealloc(block.as_ptr(), nonzero(layout)) }
    }

    unsafe fn realloc(
        &mut self,
        block: NonNull<u8>,
        old: Layout,
        new: Layout,
    ) -> Result<NonNull<u8>, HeapError> {
        if old.align() == new.align() {
            let size = nonzero(new).size();
            // SAFETY: as in `free`, and the size is that of a layout with this alignment.
            return returned(unsafe { self.0.realloc(block.as_ptr(), nonzero(old), size) });
        }
        // `GlobalAlloc::realloc` cannot change a block's alignment.
        let moved = self.alloc(new)?;
        // SAFETY: both blocks are live and hold this many bytes.
        unsafe { moved.copy_from(block, old.size().min(new.size())) };
        // SAFETY: the caller's promise.
        unsafe { self.free(block, old) };
        Ok(moved)
    }
}
