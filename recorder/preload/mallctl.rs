//! Records the calls of jemalloc's `mallctl` that change how memory is kept or returned.
//!
//! Programs look for `mallctl` to learn whether they run on jemalloc, so this library must not
//! export that name. Where a loaded jemalloc is the allocator, its functions are redirected instead,
//! which needs no change to its code. A copy that is linked in has hooks.

use core::ffi::{CStr, c_char, c_int, c_void};
use core::mem::transmute;
use core::ptr::{null, null_mut};
use core::sync::atomic::{AtomicPtr, Ordering};

use crate::arch::weak_symbol;
use crate::c_strings::{bytes, decimal};
use crate::real::Block;
use crate::redirect::redirect;
use crate::session::Session;
use crate::wire::kind;

type ByName = unsafe extern "C" fn(*const c_char, Block, *mut usize, Block, usize) -> c_int;
type ByMib = unsafe extern "C" fn(*const usize, usize, Block, *mut usize, Block, usize) -> c_int;
type NameToMib = unsafe extern "C" fn(*const c_char, *mut usize, *mut usize) -> c_int;

static BY_NAME: AtomicPtr<c_void> = AtomicPtr::new(null_mut());

/// The controls that are recorded. Arena 0 stands for any arena.
const CONTROLS: [&CStr; 11] = [
    c"background_thread",
    c"max_background_threads",
    c"arenas.dirty_decay_ms",
    c"arenas.muzzy_decay_ms",
    c"arena.0.dirty_decay_ms",
    c"arena.0.muzzy_decay_ms",
    c"arena.0.decay",
    c"arena.0.purge",
    c"thread.tcache.enabled",
    c"thread.tcache.flush",
    c"thread.idle",
];

/// Sends the program's calls of `mallctl`, which is at `address`, through this module.
///
/// # Safety
/// The address must be that of jemalloc's function.
pub(crate) unsafe fn intercept(address: *mut c_void) {
    BY_NAME.store(address, Ordering::Relaxed);
    let replacements = [
        (c"mallctl", address, by_name as ByName as _),
        (c"mallctlbymib", weak_symbol!(mallctlbymib), by_mib as _),
    ];
    let can_name_mibs = !weak_symbol!(mallctlnametomib).is_null();
    // SAFETY: each has the contract of the function that it passes its calls on to.
    unsafe { redirect(&replacements[..1 + usize::from(can_name_mibs)]) };
}

/// The functions of one copy of jemalloc, either of which may be null.
#[derive(Clone, Copy)]
pub(crate) struct Jemalloc {
    /// What its calls have as their pool.
    pub(crate) pool: u64,
    pub(crate) by_name: *mut c_void,
    pub(crate) name_to_mib: *mut c_void,
}

/// The one that [`intercept`] was given, if any.
pub(crate) fn loaded() -> Jemalloc {
    Jemalloc {
        pool: 0,
        by_name: BY_NAME.load(Ordering::Relaxed),
        name_to_mib: weak_symbol!(mallctlnametomib),
    }
}

unsafe extern "C" fn by_name(
    name: *const c_char,
    old: Block,
    old_size: *mut usize,
    new: Block,
    new_size: usize,
) -> c_int {
    // SAFETY: these are the caller's arguments, and jemalloc has accepted them before we read any.
    unsafe {
        let error =
            transmute::<*mut c_void, ByName>(loaded().by_name)(name, old, old_size, new, new_size);
        if let Some(session) = Session::current().filter(|_| error == 0) {
            loaded().record_by_name(session, bytes(name), written(old, new, new_size));
        }
        error
    }
}

/// A "MIB" is a control's name with a number in place of each word.
unsafe extern "C" fn by_mib(
    mib: *const usize,
    length: usize,
    old: Block,
    old_size: *mut usize,
    new: Block,
    new_size: usize,
) -> c_int {
    // SAFETY: as in `by_name`.
    unsafe {
        let real = transmute::<*mut c_void, ByMib>(weak_symbol!(mallctlbymib));
        let error = real(mib, length, old, old_size, new, new_size);
        if let Some(session) = Session::current().filter(|_| error == 0) {
            let mib = core::slice::from_raw_parts(mib, length);
            loaded().record_by_mib(session, mib, written(old, new, new_size));
        }
        error
    }
}

/// The value that a call gives its control, which is empty for a command. None if it only reads.
///
/// # Safety
/// These must be arguments that jemalloc has accepted.
pub(crate) unsafe fn written<'a>(old: Block, new: Block, size: usize) -> Option<&'a [u8]> {
    match new.is_null() {
        true => old.is_null().then_some(&[]),
        // SAFETY: the caller says so.
        false => Some(unsafe { core::slice::from_raw_parts(new.cast(), size.min(8)) }),
    }
}

/// What follows `arena.N.` in a name.
fn in_arena(name: &[u8]) -> Option<&[u8]> {
    let rest = name.strip_prefix(b"arena.")?;
    rest.splitn(2, |&byte| byte == b'.').nth(1)
}

impl Jemalloc {
    /// The value of a control, if there is one of that name and size.
    ///
    /// # Safety
    /// If `T` has the control's size, it must be its type.
    pub(crate) unsafe fn read<T>(self, name: &CStr, mut value: T) -> Option<T> {
        let mut size = size_of::<T>();
        // SAFETY: the function is `mallctl`, and there is room for the value.
        let error = unsafe {
            let by_name = transmute::<*mut c_void, Option<ByName>>(self.by_name)?;
            let old = (&raw mut value).cast();
            by_name(name.as_ptr(), old, &mut size, null_mut(), 0)
        };
        (error == 0).then_some(value)
    }

    /// Whether it has been told to fill new blocks, with zeros or with junk.
    pub(crate) fn fills_new_blocks(self) -> bool {
        // SAFETY: these are the controls' types.
        unsafe {
            let junk = bytes(self.read(c"opt.junk", null()).unwrap_or(null()));
            self.read(c"opt.zero", false) == Some(true) || matches!(junk, b"true" | b"alloc")
        }
    }

    pub(crate) fn record_by_name(self, session: Session, name: &[u8], value: Option<&[u8]>) {
        if matches!(in_arena(name), Some(b"reset" | b"destroy")) {
            session.write(kind::UNSEEN_FREES, []);
        }
        let is_named = |control: &&CStr| match in_arena(control.to_bytes()) {
            Some(last) => in_arena(name) == Some(last),
            None => name == control.to_bytes(),
        };
        if let Some(value) = value
            && let Some(control) = CONTROLS.into_iter().find(is_named)
        {
            let index = name.split(|&byte| byte == b'.').nth(1).unwrap_or_default();
            let arena = str::from_utf8(index).ok().and_then(|it| it.parse().ok());
            self.record(session, control, arena.unwrap_or(0), value);
        }
    }

    /// # Safety
    /// `name_to_mib` must be there.
    pub(crate) unsafe fn record_by_mib(
        self,
        session: Session,
        wanted: &[usize],
        value: Option<&[u8]>,
    ) {
        let arena = wanted.get(1).copied().unwrap_or(0);
        let has_mib = |control: &&CStr| {
            let (mut mib, mut length) = ([0; 3], 3);
            // SAFETY: the caller says that the function is there, and the array has that length.
            let error = unsafe {
                let look_up = transmute::<*mut c_void, NameToMib>(self.name_to_mib);
                look_up(control.as_ptr(), mib.as_mut_ptr(), &mut length)
            };
            if in_arena(control.to_bytes()).is_some() {
                mib[1] = arena;
            }
            error == 0 && mib.get(..length) == Some(wanted)
        };
        if let Some(value) = value
            && let Some(control) = CONTROLS.into_iter().find(has_mib)
        {
            self.record(session, control, arena as u32, value);
        }
    }

    /// Records a call of `control`, with `arena` in place of its arena if it has one.
    fn record(self, session: Session, control: &CStr, arena: u32, value: &[u8]) {
        const ALL_ARENAS: u32 = 4096;
        let name = control.to_bytes();
        let is_command = matches!(
            name.rsplit(|&byte| byte == b'.').next(),
            Some(b"decay" | b"purge" | b"flush" | b"idle")
        );
        if value.is_empty() && !is_command {
            return;
        }
        let number = (value.iter().rev()).fold(0, |number, &byte| number << 8 | u64::from(byte));
        let fields = [number, value.len() as u64, self.pool];
        let Some(last) = in_arena(name) else {
            return session.log().write_list(kind::MALLCTL, fields, [name]);
        };
        // An index one past the last arena means them all, and a replay may have another count.
        // SAFETY: the control gives an `unsigned`.
        let is_all = Some(arena) == unsafe { self.read(c"arenas.narenas", 0) };
        let mut digits = [0; 10];
        let arena = decimal(if is_all { ALL_ARENAS } else { arena }, &mut digits);
        session
            .log()
            .write_list(kind::MALLCTL, fields, [b"arena", arena, last]);
    }
}
