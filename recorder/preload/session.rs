//! Joins the recording at the first call into the library, and says which calls to record.

use core::cell::{Cell, UnsafeCell};
use core::iter::empty;
use core::sync::atomic::{AtomicBool, AtomicPtr, AtomicU8, Ordering};

use crate::arch::entry_points::thread_state;
use crate::unwind::callers::StackPages;
use crate::wire::hooks::Answers;
use crate::wire::producer::{Emitter, Producer, Thread};
use crate::wire::segment::{RINGS, Slot};
use crate::wire::sys;
use crate::{environment, real};

/// What each thread keeps. It starts as all zeros.
pub(crate) struct Local {
    /// Whether this thread is inside the real allocator or our own set-up, whose calls are not
    /// recorded.
    pub(crate) inside: Cell<bool>,
    /// Whether it is inside an allocator that is linked in beside malloc.
    pub(crate) in_further_heap: Cell<bool>,
    /// The ticket of the last fork that this thread made.
    pub(crate) last_fork: Cell<u64>,
    /// The last block that this thread was given by a recorded call.
    pub(crate) last_block: Cell<real::Block>,
    /// The size for which the real `new` is about to be called, as malloc has refused it; or 0.
    pub(crate) refused_size: Cell<usize>,
    /// These two serve to choose probes.
    pub(crate) random: Cell<u64>,
    pub(crate) stack: Cell<StackPages>,
    pub(crate) thread: Thread,
}

core::arch::global_asm!(
    ".section .tbss,\"awT\",@nobits",
    ".balign 64",
    ".globl heapreplay_local",
    ".hidden heapreplay_local",
    "heapreplay_local: .zero {size}",
    ".text",
    // The precompiled `core` refers to this, though nothing here unwinds.
    ".globl rust_eh_personality",
    ".hidden rust_eh_personality",
    "rust_eh_personality: .zero 4",
    size = const size_of::<Local>(),
);

#[inline(always)]
fn local() -> &'static Local {
    // SAFETY: zeros are a valid `Local`. It is not `Sync`, so the reference stays with its thread.
    unsafe { &*thread_state().cast() }
}

const NEW: u8 = 0;
/// Starting, or there is no recording to join.
const PASSIVE: u8 = 1;
const RECORDING: u8 = 2;
/// The recording has ended, and the program runs on.
const OVER: u8 = 3;

struct Joined(UnsafeCell<Option<Producer>>);

// SAFETY: it is written once, before `STATE` lets anyone read it.
unsafe impl Sync for Joined {}

static STATE: AtomicU8 = AtomicU8::new(NEW);
static PRODUCER: Joined = Joined(UnsafeCell::new(None));
static ANSWERS: AtomicPtr<Answers> = AtomicPtr::new(core::ptr::null_mut());
/// Whether the real allocator may call our functions, as a realloc made of malloc and free does.
/// Such inner calls are not recorded. glibc's never does, so with glibc a call that arrives during
/// another must be a signal handler's, and is recorded.
static CALLS_ITSELF: AtomicBool = AtomicBool::new(true);

/// The means to record a call of the program's.
#[derive(Clone, Copy)]
pub(crate) struct Session {
    pub(crate) producer: &'static Producer,
    pub(crate) local: &'static Local,
}

impl Session {
    /// `None` if the call is not to be recorded. Either way the real functions can then be called.
    #[inline(always)]
    pub(crate) fn current() -> Option<Session> {
        if STATE.load(Ordering::Acquire) != RECORDING && !start() {
            return None;
        }
        // SAFETY: the state has been `RECORDING`.
        unsafe { Session::joined() }
    }

    /// As [`current`](Self::current), and also once the recording has ended.
    pub(crate) fn current_or_past() -> Option<Session> {
        // SAFETY: the state has been `RECORDING`.
        let past = || (STATE.load(Ordering::Acquire) == OVER).then(|| unsafe { Session::joined() });
        Session::current().or_else(|| past()?)
    }

    #[inline(always)]
    unsafe fn joined() -> Option<Session> {
        let local = local();
        // SAFETY: the caller has seen that the producer is there, and it will not change.
        let producer = unsafe { (*PRODUCER.0.get()).as_ref().unwrap_unchecked() };
        (!local.inside.get()).then_some(Session { producer, local })
    }

    pub(crate) fn answers(self) -> &'static Answers {
        // SAFETY: it was set before there was any session.
        unsafe { &*ANSWERS.load(Ordering::Relaxed) }
    }

    #[inline(always)]
    pub(crate) fn log(self) -> Emitter<'static> {
        self.producer.on(&self.local.thread)
    }

    /// As [`Emitter::write`], and notices that the recording is over. Returns the record's ticket, or 0.
    #[inline(always)]
    pub(crate) fn write<const N: usize>(self, kind: u8, fields: [u64; N]) -> u64 {
        let ticket = self.log().write_with_tail(kind, fields, empty());
        if ticket == 0 && self.producer.segment.is_closed() {
            STATE.store(OVER, Ordering::Release);
        }
        ticket
    }

    /// The slot of the calling thread's ring, if it has one.
    #[inline(always)]
    pub(crate) fn slot(self) -> Option<&'static Slot> {
        let writer = &self.local.thread.writers[0];
        let has_ring = writer.checkpoint.get() != 0
            && writer.image.get() == self.producer.image.load(Ordering::Relaxed);
        has_ring.then(|| &self.producer.segment.slots[writer.index.get() as usize % RINGS])
    }

    /// Makes a call to the real allocator, leaving out any calls that it makes to itself.
    #[inline(always)]
    pub(crate) fn in_allocator<T>(self, call: impl FnOnce() -> T) -> T {
        self.local.inside.set(CALLS_ITSELF.load(Ordering::Relaxed));
        let result = call();
        self.local.inside.set(false);
        result
    }
}

/// Does work of our own that may allocate.
pub(crate) fn unrecorded(work: impl FnOnce()) {
    let was_inside = local().inside.replace(true);
    sys::keeping_errno(work);
    local().inside.set(was_inside);
}

/// To be called when an exception leaves an allocator.
pub(crate) fn leave_allocators() {
    local().inside.set(false);
    local().in_further_heap.set(false);
}

/// Makes sure that the real functions have been looked up.
#[inline(always)]
pub(crate) fn start_if_new() {
    Session::current();
}

/// Returns whether this call began the recording.
#[cold]
fn start() -> bool {
    if STATE.load(Ordering::Relaxed) != NEW || STATE.swap(PASSIVE, Ordering::Relaxed) != NEW {
        return false;
    }
    let Some(producer) = sys::keeping_errno(|| {
        real::resolve();
        CALLS_ITSELF.store(!real::allocator_is_libcs(), Ordering::Relaxed);
        join()
    }) else {
        return false;
    };
    // SAFETY: only one thread gets here, and nobody reads this yet.
    unsafe { *PRODUCER.0.get() = Some(producer) };
    STATE.store(RECORDING, Ordering::Release);
    true
}

fn join() -> Option<Producer> {
    let (segment, answers) = environment::read_session()?.attach()?;
    ANSWERS.store(core::ptr::from_ref(answers).cast_mut(), Ordering::Relaxed);
    sys::keep_out_of_core_dumps(segment);
    let own_malloc = real::linked_in_malloc().is_some();
    let (thread, arguments) = (&local().thread, environment::arguments());
    // SAFETY: the segment is never unmapped.
    let mut producer = unsafe { Producer::join(segment, thread, arguments, own_malloc) }?;
    producer.hides_module = true;
    Some(producer)
}
