//! Reads the two variables that lead a process to the recording, and hands them on.

use core::cell::UnsafeCell;
use core::ffi::{c_char, c_int};
use core::ptr::null;
use core::slice;

use crate::access::Pass;
use crate::c_strings::{Strings, bytes, entries};
use crate::wire::segment::{CARRIED_LIBRARY, SESSION_VARIABLE, Segment};
use crate::wire::sys;

unsafe extern "C" {
    /// Where the kernel put argc, argv and envp. Unlike `environ`, it is set before any code runs.
    safe static __libc_stack_end: *const usize;
    fn access(path: *const c_char, mode: c_int) -> c_int;
}

const PRELOAD_VARIABLE: &str = "LD_PRELOAD";
const SAVED_BYTES: usize = 4096;

/// Our own copy of the session's entry, since servers overwrite theirs to set a title.
struct Saved(UnsafeCell<[u8; SAVED_BYTES]>);

// SAFETY: it is written once, before the library starts to record.
unsafe impl Sync for Saved {}

static SESSION: Saved = Saved(UnsafeCell::new([0; SAVED_BYTES]));

fn value<'a>(entry: &'a [u8], name: &str) -> Option<&'a [u8]> {
    entry.strip_prefix(name.as_bytes())?.strip_prefix(b"=")
}

/// The process's first arguments, with a NUL between each and the next.
pub(crate) fn arguments() -> &'static [u8] {
    // SAFETY: argv follows argc, and holds C strings.
    let list = unsafe { entries(__libc_stack_end.add(1).cast()) };
    let Some(&first) = list.first() else {
        return b"";
    };
    let mut length = 0;
    for &argument in list {
        // They lie end to end unless the program has already replaced some.
        if argument != first.wrapping_add(length) {
            break;
        }
        // SAFETY: as above.
        length += unsafe { bytes(argument) }.len() + 1;
    }
    // SAFETY: the loop has been over these bytes.
    unsafe { slice::from_raw_parts(first.cast(), length - 1) }
}

/// The environment that the process began with, as `NAME=VALUE`.
pub(crate) fn first_variables() -> impl Iterator<Item = &'static [u8]> {
    // SAFETY: envp follows argc, argv and a null.
    let list = unsafe { entries(__libc_stack_end.add(*__libc_stack_end + 2).cast()) };
    // SAFETY: it holds C strings.
    list.iter().map(|&entry| unsafe { bytes(entry) })
}

/// The value that a variable had as the process began, or an empty one.
pub(crate) fn first_value(name: &str) -> &'static [u8] {
    let values = first_variables().filter_map(|entry| value(entry, name));
    values.last().unwrap_or_default()
}

/// Saves the session's entry, and reads it.
pub(crate) fn read_session() -> Option<Pass<'static>> {
    let entry = first_variables().find(|entry| value(entry, SESSION_VARIABLE).is_some())?;
    // SAFETY: only the thread that starts the library gets here.
    let saved = unsafe { &mut *SESSION.0.get() };
    saved[..SAVED_BYTES - 1]
        .get_mut(..entry.len())?
        .copy_from_slice(entry);
    pass()
}

fn saved_session() -> &'static [u8] {
    // SAFETY: it ends with a NUL, and no longer changes.
    unsafe { bytes(SESSION.0.get().cast()) }
}

pub(crate) fn pass() -> Option<Pass<'static>> {
    Pass::read(value(saved_session(), SESSION_VARIABLE)?)
}

/// The path by which a new program can load this library, if there is one.
fn loadable(pass: Pass<'static>, may_change_user: bool) -> Option<&'static [u8]> {
    const R_OK: c_int = 4;
    // SAFETY: each path is the end of a C string.
    let is_readable =
        |path: &&[u8]| sys::keeping_errno(|| unsafe { access(path.as_ptr().cast(), R_OK) } == 0);
    let carried = || {
        pass.is_carried()
            .then_some(CARRIED_LIBRARY.to_bytes())
            .filter(is_readable)
    };
    let usual = || Some(pass.library).filter(is_readable);
    if may_change_user {
        carried().or_else(usual)
    } else {
        usual().or_else(carried)
    }
}

/// Strikes the carried library from `LD_PRELOAD` in place if the program has closed it. Another file
/// may have its descriptor by now, and must not be loaded.
///
/// # Safety
/// `environment` must be as `execve` needs it.
pub(crate) unsafe fn forget_closed_library(environment: Strings) {
    let path = CARRIED_LIBRARY.to_bytes();
    // SAFETY: the caller says so.
    for &entry in unsafe { entries(environment) } {
        // SAFETY: each entry is a C string.
        let preloads = value(unsafe { bytes(entry) }, PRELOAD_VARIABLE).unwrap_or_default();
        if let Some(at) = preloads.windows(path.len()).position(|it| it == path)
            && !pass().is_some_and(Pass::is_carried)
        {
            // SAFETY: the path was put in this entry as the program ran, so the entry can be written.
            unsafe {
                entry
                    .cast_mut()
                    .add(PRELOAD_VARIABLE.len() + 1 + at)
                    .write_bytes(b':', path.len())
            };
        }
    }
}

/// Calls `launch` with an environment that brings the new program into this recording. That is
/// `environment` itself, unless our two variables are gone from it or our library is no longer
/// first in `LD_PRELOAD`. If the recording is over, or the library cannot be read, the variables
/// are taken out instead, so that the loader does not complain.
///
/// # Safety
/// `environment` must be as `execve` needs it.
pub(crate) unsafe fn handing_on<T>(
    segment: &Segment,
    environment: Strings,
    may_change_user: bool,
    launch: impl FnOnce(Strings) -> T,
) -> T {
    let is_over = segment.is_closed();
    // SAFETY: the caller says so.
    let (list, session) = (unsafe { entries(environment) }, saved_session());
    // SAFETY: each entry is a C string.
    let texts = list.iter().map(|&entry| unsafe { bytes(entry) });
    let library = pass()
        .filter(|_| !is_over)
        .and_then(|it| loadable(it, may_change_user));
    let is_ours = |path: &[u8]| {
        path == CARRIED_LIBRARY.to_bytes() || pass().is_some_and(|it| it.library == path)
    };
    let preloads = texts
        .clone()
        .rev()
        .find_map(|entry| value(entry, PRELOAD_VARIABLE));
    let preloads = preloads
        .unwrap_or_default()
        .split(|byte| b": ".contains(byte));
    let unchanged = match texts
        .clone()
        .find(|entry| value(entry, SESSION_VARIABLE).is_some())
    {
        Some(other) if other != session => true,
        Some(_) => library.is_some() && preloads.clone().next() == library,
        None => false,
    };
    if unchanged {
        return launch(environment);
    }

    let others = preloads.filter(|&path| !is_ours(path) && !path.is_empty());
    let paths = library.into_iter().chain(others);
    let kept = texts.filter(|entry| {
        value(entry, PRELOAD_VARIABLE)
            .or(value(entry, SESSION_VARIABLE))
            .is_none()
    });
    let text_bytes =
        PRELOAD_VARIABLE.len() + 2 + paths.clone().map(|path| path.len() + 1).sum::<usize>();
    let slots = list.len() + 3;
    with_scratch(slots + text_bytes.div_ceil(8), |scratch| {
        let Some(scratch) = scratch else {
            return launch(environment);
        };
        let (mended, text) = scratch.split_at_mut(slots);
        // SAFETY: these words were set aside for that many bytes.
        let text = unsafe { slice::from_raw_parts_mut(text.as_mut_ptr().cast::<u8>(), text_bytes) };
        let separators = core::iter::once(b"=").chain(core::iter::repeat(b":"));
        let joined = separators
            .zip(paths.clone())
            .flat_map(|(separator, path)| separator.iter().chain(path));
        for (place, &byte) in text
            .iter_mut()
            .zip(PRELOAD_VARIABLE.as_bytes().iter().chain(joined))
        {
            *place = byte;
        }
        let added = [
            paths.count().gt(&0).then_some(&*text),
            library.map(|_| session),
        ];
        for (place, entry) in mended
            .iter_mut()
            .zip(kept.chain(added.into_iter().flatten()))
        {
            *place = entry.as_ptr().cast();
        }
        launch(mended.as_ptr())
    })
}

/// Calls `work` with a buffer of `words` zeroed words. It is on the stack if it fits, because a
/// mapping made between a vfork and its exec would be left behind in the parent.
fn with_scratch<T>(words: usize, work: impl FnOnce(Option<&mut [*const c_char]>) -> T) -> T {
    if let Some(scratch) = [null(); 512].get_mut(..words) {
        return work(Some(scratch));
    }
    let Some(address) = sys::map(words * 8) else {
        return work(None);
    };
    // SAFETY: the mapping is new, zeroed and this long.
    let result = work(Some(unsafe {
        slice::from_raw_parts_mut(address.cast(), words)
    }));
    // SAFETY: `work` has returned, so nothing refers to the mapping.
    sys::keeping_errno(|| unsafe { sys::munmap(address, words * 8) });
    result
}
