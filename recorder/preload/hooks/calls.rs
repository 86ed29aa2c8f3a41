//! Records the calls that come through hooks.
//!
//! A *hook* is a jump at the start of an entry point. It leads to the dispatcher, which calls
//! [`before`], the entry point as it was, and [`after`]. One entry point often calls another, and
//! only the outermost is recorded.

use core::ffi::{c_int, c_void};
use core::mem::{MaybeUninit, transmute};

use super::options;
use crate::arch::entry_points::dispatcher;
use crate::c_strings::bytes;
use crate::mallctl::{Jemalloc, written};
use crate::malloc::{self, Resizing};
use crate::probes;
use crate::real::Block;
use crate::session::{self, Session};
use crate::wire::hooks::{Action, Hook, PAGE_ALIGNED};
use crate::wire::{kind, sys};

/// A call that is under way. The dispatcher fills in the first two fields.
#[repr(C)]
struct Call {
    arguments: [usize; 6],
    hook: &'static Hook,
    /// Set by `before`, if the call is recorded.
    state: MaybeUninit<(Session, Option<Resizing>)>,
}

/// The function that the dispatcher is to call, and whether [`after`] follows it. They are returned
/// in two registers.
#[repr(C)]
struct Onward(Block, bool);

dispatcher!(dispatch, Call, before, after, unwinding);

/// What a call asks for.
#[derive(Clone, Copy)]
struct Request {
    block: Block,
    size: usize,
    align: usize,
    is_zeroed: bool,
    /// Where the new block goes, if the call does not return it.
    result: Option<*const Block>,
}

impl Hook {
    /// Where an address of its file is in memory. For 0 it is null.
    pub(super) fn locate(&self, address: u64) -> Block {
        let bias = (core::ptr::from_ref(self) as u64).wrapping_sub(self.place);
        match address {
            0 => core::ptr::null_mut(),
            _ => bias.wrapping_add(address) as Block,
        }
    }

    pub(super) fn jemalloc(&self) -> Jemalloc {
        let [by_name, name_to_mib] = self.mallctl.map(|it| self.locate(it));
        Jemalloc {
            pool: self.pool,
            by_name,
            name_to_mib,
        }
    }

    /// Marks the thread as within this allocator, or no longer. A further heap's allocator may call
    /// malloc, as when it starts a thread, and that is recorded.
    fn set_inside(&self, session: Session, is_inside: bool) {
        match self.pool {
            0 => session.local.inside.set(is_inside),
            _ => session.local.in_further_heap.set(is_inside),
        }
    }
}

impl Call {
    #[inline(always)]
    fn request(&self) -> Request {
        const MALLOCX_LG_ALIGN: usize = 0x3f;
        const MALLOCX_ZERO: usize = 0x40;
        let (action, roles) = (self.hook.action, self.hook.arguments);
        let [block, size, count, align, flags, result] =
            roles.map(|index| self.arguments.get(usize::from(index)).copied());
        let (size, flags) = (size.unwrap_or(0), flags.unwrap_or(0));
        Request {
            block: block.unwrap_or(0) as Block,
            size: size.saturating_mul(count.unwrap_or(1)),
            align: match (roles[3], flags & MALLOCX_LG_ALIGN) {
                (PAGE_ALIGNED, _) => sys::page_size(),
                (_, 0) => align.unwrap_or(0),
                (_, bits) => 1 << bits,
            },
            is_zeroed: flags & MALLOCX_ZERO != 0
                || matches!(action, Action::AllocateZeroed | Action::ResizeZeroed),
            result: result.map(|it| it as *const Block),
        }
    }
}

/// Stands in for an entry point that has been called already.
extern "C" fn first_argument(result: usize) -> usize {
    result
}

/// `rate` is the entry point's first argument that is not an integer, if it has one. The dispatcher
/// does not save that, so a call that may have one is made from here.
extern "C" fn before(call: &mut Call, rate: f64) -> Onward {
    let (hook, original) = (call.hook, call.hook.locate(call.hook.original));
    let session = Session::current().filter(|it| hook.pool == 0 || !it.local.in_further_heap.get());
    // The real `new` runs the program's new-handler and throws, and their calls must be recorded.
    let is_retry = |it: &Session| {
        let size = it.local.refused_size.take();
        size != 0 && size == call.arguments[0] && hook.action == Action::Allocate
    };
    if hook.action >= Action::SetOption {
        session.inspect(|&it| hook.set_inside(it, true));
        // SAFETY: these are the caller's arguments.
        call.arguments[0] = unsafe { options::control(session, hook, call.arguments, rate) };
        session.inspect(|&it| hook.set_inside(it, false));
        return Onward(first_argument as Block, false);
    }
    let Some(session) = session.filter(|it| !is_retry(it)) else {
        return Onward(original, false);
    };
    hook.set_inside(session, true);
    let (request, mut resizing) = (call.request(), None);
    match hook.action {
        Action::Free => malloc::record_free(session, hook.pool, request.block),
        Action::Resize | Action::ResizeZeroed => {
            let kept = kept_by_resize(hook, request);
            resizing = Some(Resizing::begin(session, hook.pool, request.block, kept));
        }
        Action::Internal => _ = session.write(kind::HEAP_MADE, []),
        Action::FreeAll => free_all(session, hook, call.arguments[0]),
        _ => {}
    }
    call.state.write((session, resizing));
    Onward(original, true)
}

/// The bytes of a resized block that a probe must leave as they are.
fn kept_by_resize(hook: &Hook, request: Request) -> u64 {
    type UsableSize = Option<unsafe extern "C" fn(Block, c_int) -> u64>;
    let is_large = request.size as u64 >= crate::wire::probe::LARGE_BYTES;
    // SAFETY: the collector found a function with this signature, and the block is live.
    unsafe {
        match transmute::<Block, UsableSize>(hook.locate(hook.usable_size)) {
            _ if !is_large || request.is_zeroed || !options::may_mark(hook) => request.size as u64,
            _ if request.block.is_null() => 0,
            Some(usable_size) => usable_size(request.block, 0),
            None => request.size as u64,
        }
    }
}

/// Returns `result`, which is what the entry point has returned.
extern "C" fn after(call: &mut Call, result: usize) -> usize {
    // SAFETY: the dispatcher comes here only if `before` has set it.
    let (session, resizing) = unsafe { call.state.assume_init() };
    let (hook, request, [a, b, c, d, e, f]) = (call.hook, call.request(), call.arguments);
    let (pool, has_succeeded) = (hook.pool, result as c_int == 0);
    // SAFETY: the arguments are what the action says, and no new block has reached the program.
    unsafe {
        match hook.action {
            Action::Allocate | Action::AllocateZeroed => {
                options::report_if_due(session, hook);
                let block = match request.result {
                    Some(place) if has_succeeded => *place,
                    Some(_) => core::ptr::null_mut(),
                    None => result as Block,
                };
                let (size, align, is_zeroed) = (request.size, request.align, request.is_zeroed);
                let may_mark = !is_zeroed && options::may_mark(hook);
                let kept = if may_mark { 0 } else { size };
                malloc::record(session, pool, block, size, align, is_zeroed, kept);
            }
            Action::NewString if request.block.is_null() && result != 0 => {
                let size = bytes(result as _).len() + 1;
                malloc::record(session, pool, result as Block, size, 0, false, size);
            }
            // It is asked for `b` bytes and up to `c` more. Where it cannot shrink, it gives more still.
            Action::ResizeInPlace if result >= b => {
                let size = result.min(b.saturating_add(c));
                let resizing = Resizing::begin(session, pool, request.block, size as u64);
                resizing.end(session, request.block, size, request.align);
            }
            Action::Mallctl if has_succeeded => {
                let value = written(b as _, d as _, e);
                hook.jemalloc()
                    .record_by_name(session, bytes(a as _), value);
            }
            Action::MallctlByMib if has_succeeded => {
                let mib = core::slice::from_raw_parts(a as *const usize, b);
                let value = written(c as _, e as _, f);
                hook.jemalloc().record_by_mib(session, mib, value);
            }
            _ => {}
        }
        if let Some(resizing) = resizing {
            resizing.end(session, result as Block, request.size, request.align);
        }
    }
    hook.set_inside(session, false);
    result
}

/// The dispatcher's personality routine, which is called as an exception from `new` passes it.
extern "C" fn unwinding(_version: c_int, actions: c_int) -> c_int {
    const CLEANUP_PHASE: c_int = 2;
    const CONTINUE_UNWIND: c_int = 8;
    if actions & CLEANUP_PHASE != 0 {
        session::leave_allocators();
    }
    CONTINUE_UNWIND
}

/// Records a free of each block in one of mimalloc's heaps.
fn free_all(session: Session, hook: &Hook, heap: usize) {
    type Visitor = extern "C" fn(usize, *const c_void, Block, usize, &(Session, u64)) -> bool;
    type Visit = Option<unsafe extern "C" fn(usize, bool, Visitor, &(Session, u64)) -> bool>;
    extern "C" fn free(
        _: usize,
        _: *const c_void,
        block: Block,
        size: usize,
        &(session, pool): &(Session, u64),
    ) -> bool {
        // Each area is visited with no block first. A block that the program wanted aligned may begin
        // further on, and the collector knows where.
        if !block.is_null() {
            let starts =
                (0..=size.max(1).ilog2()).map(|bits| block.addr().next_multiple_of(1 << bits));
            starts.for_each(|start| _ = probes::before_release(session, start as Block));
            session.write(kind::POOL_FREE, [pool, block as u64, size as u64]);
        }
        true
    }
    // SAFETY: the collector found a function with this signature, and the heap is the caller's.
    unsafe {
        match transmute::<Block, Visit>(hook.locate(hook.visit_blocks)) {
            Some(visit) if heap != 0 => drop(visit(heap, true, free, &(session, hook.pool))),
            Some(_) => {}
            None => drop(session.write(kind::UNSEEN_FREES, [])),
        }
    }
}
