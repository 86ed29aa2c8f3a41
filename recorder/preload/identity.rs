//! Tells the collector which allocator the program has, and with which settings.

use core::ffi::{c_char, c_int, c_void};
use core::mem::transmute;
use core::ptr::{null, null_mut};

use crate::arch::weak_symbol;
use crate::c_strings::{bytes, decimal};
use crate::environment;
use crate::session::Session;
use crate::wire::kind;
use crate::{mallctl, real};

unsafe extern "C" {
    safe fn gnu_get_libc_version() -> *const c_char;
}

const GLIBC_VARIABLES: [&[u8]; 9] = [
    b"GLIBC_TUNABLES",
    b"MALLOC_ARENA_MAX",
    b"MALLOC_ARENA_TEST",
    b"MALLOC_CHECK_",
    b"MALLOC_MMAP_MAX_",
    b"MALLOC_MMAP_THRESHOLD_",
    b"MALLOC_PERTURB_",
    b"MALLOC_TOP_PAD_",
    b"MALLOC_TRIM_THRESHOLD_",
];

/// Records the allocator that has `malloc`, and its settings. It also has jemalloc's `mallctl` recorded from now on.
pub(crate) fn report(session: Session, malloc: *mut c_void) {
    let is_the_allocators = |address: *mut c_void| {
        !address.is_null() && real::file_of(address) == real::file_of(malloc)
    };
    let (jemalloc, mimalloc) = (weak_symbol!(mallctl), weak_symbol!(mi_version));
    let tcmalloc = weak_symbol!(tc_version);
    let (mut digits, mut variables_read) = ([0; 10], usize::MAX);
    // SAFETY: each function has the signature that its allocator documents, and gives a C string.
    let (name, version): (&[u8], &[u8]) = unsafe {
        if is_the_allocators(jemalloc) && real::linked_in_malloc().is_none() {
            mallctl::intercept(jemalloc);
            let version = mallctl::loaded().read(c"version", null());
            (b"jemalloc", bytes(version.unwrap_or(null())))
        } else if is_the_allocators(mimalloc) {
            let number = transmute::<*mut c_void, extern "C" fn() -> c_int>(mimalloc)();
            // Before 1.8 and 2.1, it never sees a setting that comes later in the environment.
            if matches!(number, ..180 | 200..210) {
                variables_read = 256;
            }
            (b"mimalloc", decimal(number as u32, &mut digits))
        } else if is_the_allocators(tcmalloc) {
            type Version = extern "C" fn(*mut c_int, *mut c_int, Block) -> *const c_char;
            type Block = *mut c_void;
            let version = transmute::<*mut c_void, Version>(tcmalloc);
            (
                b"tcmalloc",
                bytes(version(null_mut(), null_mut(), null_mut())),
            )
        } else if real::is_in_libc(malloc) {
            (b"system", bytes(gnu_get_libc_version()))
        } else {
            (b"other", b"")
        }
    };
    let parts = [name, version, real::path_of(malloc)];
    session
        .log()
        .write_list(kind::ALLOCATOR, [malloc as u64], parts);

    let symbol = weak_symbol!(malloc_conf).cast::<*const c_char>();
    // SAFETY: jemalloc documents the symbol as a C string or null.
    let options = unsafe { bytes(symbol.as_ref().copied().unwrap_or(null())) };
    if !options.is_empty() {
        session
            .log()
            .write_list(kind::SETTING, [1], [b"malloc_conf", options]);
    }
    for (index, entry) in environment::first_variables().enumerate() {
        let mut parts = entry.splitn(2, |&byte| byte == b'=');
        if let Some((variable, value)) = parts.next().zip(parts.next())
            && let Some(reader) = reader_of(variable)
        {
            let is_read = reader == name && index < variables_read;
            write_variable(session, variable, value, is_read);
        }
    }
}

/// The name of the allocator that reads a variable.
fn reader_of(variable: &[u8]) -> Option<&'static [u8]> {
    let start = variable.get(..9)?;
    Some(match variable {
        b"MALLOC_CONF" => b"jemalloc",
        _ if variable.ends_with(b"MALLOC_CONF") => b"a jemalloc that is linked in",
        _ if GLIBC_VARIABLES.contains(&variable) => b"system",
        // mimalloc takes its variables in either case.
        _ if start.eq_ignore_ascii_case(b"MIMALLOC_") => b"mimalloc",
        _ if start == b"TCMALLOC_" => b"tcmalloc",
        _ => return None,
    })
}

/// Of glibc's tunables only malloc's are settings, so the whole is also written as not read.
fn write_variable(session: Session, variable: &[u8], value: &[u8], is_read: bool) {
    let is_tunables = variable == b"GLIBC_TUNABLES";
    let fields = [u64::from(is_read && !is_tunables)];
    session
        .log()
        .write_list(kind::SETTING, fields, [variable, value]);
    let tunables = value.split(|&byte| byte == b':');
    let of_malloc = tunables.filter(|tunable| tunable.starts_with(b"glibc.malloc."));
    if is_read && is_tunables && of_malloc.clone().next().is_some() {
        let parts = core::iter::once(variable).chain(of_malloc);
        session.log().write_list(kind::SETTING, [1], parts);
    }
}
