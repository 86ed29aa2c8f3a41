//! Reports the options that a hooked allocator really has, whoever set them, and the calls of its controls.

use core::ffi::{CStr, c_char, c_long};
use core::mem::transmute;
use core::ptr::null;
use core::sync::atomic::Ordering::Relaxed;
use core::sync::atomic::{AtomicBool, AtomicU32};

use crate::c_strings::bytes;
use crate::environment::first_variables;
use crate::real::Block;
use crate::session::Session;
use crate::wire::hooks::{Action, Hook, MAX_COPIES};
use crate::wire::{kind, sys};

/// A program mostly sets mimalloc's options early on, by calls that may have no hooks. So they are read
/// again each time that the count of allocations doubles, up to this many.
const LAST_READING: u32 = 1 << 16;

const NUMBERS: [&CStr; 7] = [
    c"opt.narenas",
    c"opt.dirty_decay_ms",
    c"opt.muzzy_decay_ms",
    c"opt.max_background_threads",
    c"opt.oversize_threshold",
    c"opt.lg_extent_max_active_fit",
    c"opt.tcache_max",
];
const FLAGS: [&CStr; 5] = [
    c"opt.background_thread",
    c"opt.tcache",
    c"opt.retain",
    c"opt.cache_oblivious",
    c"opt.zero",
];
const WORDS: [&CStr; 3] = [c"opt.percpu_arena", c"opt.thp", c"opt.metadata_thp"];

struct State {
    allocations: AtomicU32,
    /// Whether the allocator is known not to promise a value for the bytes of a new block.
    may_mark: AtomicBool,
}

// SAFETY: zeros are valid atomics.
static STATES: [State; MAX_COPIES] = unsafe { core::mem::zeroed() };

/// An entry of mimalloc's table.
#[repr(C)]
struct MimallocOption {
    value: c_long,
    /// 2 if a variable or the program has set it.
    state: u32,
    _index: u32,
    name: *const c_char,
    old_name: *const c_char,
}

#[inline(always)]
fn state_of(hook: &Hook) -> &'static State {
    &STATES[hook.copy as usize % MAX_COPIES]
}

#[inline(always)]
pub(super) fn may_mark(hook: &Hook) -> bool {
    hook.is_trusted && state_of(hook).may_mark.load(Relaxed)
}

/// To be called after each allocation, by when the allocator has read its settings.
#[inline(always)]
pub(super) fn report_if_due(session: Session, hook: &Hook) {
    let state = state_of(hook);
    if state.allocations.load(Relaxed) < LAST_READING {
        let count = state.allocations.fetch_add(1, Relaxed) + 1;
        if count == 1 || count.is_power_of_two() && hook.options[1] > 0 {
            sys::keeping_errno(|| report(session, hook));
        }
    }
}

/// With `is_fixed`, the program has set it, and no variable can.
fn write(session: Session, hook: &Hook, name: &[u8], number: i64, word: &[u8], is_fixed: bool) {
    let fields = [hook.pool, number as u64, is_fixed.into()];
    session.log().write_list(kind::OPTION, fields, [name, word]);
}

/// Makes a call of one of the controls of mimalloc or tcmalloc, and records it. Returns its result.
///
/// # Safety
/// These must be its arguments. `rate` is the first that is not an integer.
#[cold]
pub(super) unsafe fn control(
    session: Option<Session>,
    hook: &Hook,
    [a, b, c, ..]: [usize; 6],
    rate: f64,
) -> usize {
    type Control = unsafe extern "C" fn(usize, usize, usize, f64) -> usize;
    // SAFETY: each argument is passed on in its register, and the names are C strings.
    unsafe {
        let result = transmute::<Block, Control>(hook.locate(hook.original))(a, b, c, rate);
        let Some(session) = session else {
            return result;
        };
        let fix = |name, number| write(session, hook, name, number, b"", true);
        let command = |name: &[u8], value| {
            session
                .log()
                .write_list(kind::MALLCTL, [value, 8, hook.pool], [name])
        };
        let is_in_use = hook.pool == 0 || state_of(hook).allocations.load(Relaxed) > 0;
        match hook.action {
            Action::Collect | Action::Release if !is_in_use => {}
            Action::Collect => command(b"mi_collect", (a as u8).into()),
            Action::Release => command(b"ReleaseToSystem", b.min(isize::MAX as usize) as u64),
            Action::SetReleaseRate => fix(b"release_rate", rate.to_bits() as i64),
            Action::SetProperty => match bytes(b as _).strip_prefix(b"tcmalloc.") {
                Some(b"aggressive_memory_decommit") => fix(b"aggressive_decommit", (c != 0).into()),
                name => name.into_iter().for_each(|name| fix(name, c as i64)),
            },
            _ => report(session, hook),
        }
        result
    }
}

#[cold]
fn report(session: Session, hook: &Hook) {
    let has_variable = |name: &[u8]| {
        let mut all = first_variables()
            .filter_map(|it| it.split(|&byte| byte == b'=').next()?.split_at_checked(9));
        all.any(|(start, rest)| {
            start.eq_ignore_ascii_case(b"mimalloc_") && rest.eq_ignore_ascii_case(name)
        })
    };
    let (table, jemalloc) = (
        hook.locate(hook.options[0]).cast::<MimallocOption>(),
        hook.jemalloc(),
    );
    // SAFETY: `record` has checked the table, and each control is read as its own type.
    unsafe {
        for option in (0..hook.options[1] as usize).map(|at| table.add(at).read_volatile()) {
            let names = [option.name, option.old_name].map(|it| bytes(it));
            let is_fixed = option.state == 2 && !names.into_iter().any(has_variable);
            write(session, hook, names[0], option.value, b"", is_fixed);
        }
        let write = |name, number, word| write(session, hook, name, number, word, false);
        for name in NUMBERS {
            let narrow = || jemalloc.read(name, 0_u32).map(i64::from);
            if let Some(number) = jemalloc.read(name, 0_i64).or_else(narrow) {
                write(name.to_bytes(), number, b"");
            }
        }
        for (name, is_set) in FLAGS
            .iter()
            .filter_map(|it| Some((it, jemalloc.read(it, false)?)))
        {
            write(name.to_bytes(), 0, if is_set { b"true" } else { b"false" });
        }
        for (name, word) in WORDS
            .iter()
            .filter_map(|it| Some((it, jemalloc.read(it, null())?)))
        {
            write(name.to_bytes(), 0, bytes(word));
        }
        state_of(hook)
            .may_mark
            .store(!jemalloc.fills_new_blocks(), Relaxed);
    }
}
