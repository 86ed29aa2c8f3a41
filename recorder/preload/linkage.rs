//! Tells the collector what decides whether the program can be given another allocator.

use core::ffi::c_void;
use core::sync::atomic::{AtomicBool, Ordering};

use crate::objects::{self, Object};
use crate::real::{self, Block};
use crate::redirect::{self, redirect_lookups};
use crate::session::Session;
use crate::wire::kind;
use crate::wire::segment::SESSION_VARIABLE;
use crate::{environment, malloc};

/// Records how the program is linked, and what its environment has that a line to deploy must
/// keep. `malloc` is the one that serves the program.
pub(crate) fn report(session: Session, malloc: *mut c_void) {
    let ours = report as *const c_void;
    let preloads = environment::first_value("LD_PRELOAD").split(|byte| b": ".contains(byte));
    let preloads = preloads.filter(|it| !it.is_empty() && *it != real::path_of(ours));

    let (mut needs_libstdcxx, mut needs_libcxx) = (false, false);
    let (mut has_linked_malloc, mut uses_own_interface) = (false, false);
    let is_on_libc = real::is_in_libc(malloc);
    objects::for_each(|object| {
        if object.holds(ours.addr()) {
            return;
        }
        // Some allocators bring the C++ library with them, though the program has no need of it.
        if !object.holds(malloc.addr()) {
            needs_libstdcxx |= object.needed().any(|name| name == b"libstdc++.so.6");
            needs_libcxx |= object.needed().any(|name| name == b"libc++.so.1");
            uses_own_interface |= !is_on_libc && redirect::imports(object).any(is_allocators_own);
        }
        if !is_on_libc && replaces_malloc(object) {
            let is_preloaded =
                (preloads.clone()).any(|it| file_name(it) == file_name(object.path()));
            has_linked_malloc |= !is_preloaded || is_needed(object);
        }
    });
    // Only libstdc++ can be preloaded to take `new` and `delete` back from a linked allocator.
    let is_tied = real::linked_in_malloc().is_some()
        || uses_own_interface
        || (has_linked_malloc && needs_libcxx);
    let flags = [needs_libstdcxx, has_linked_malloc, is_tied].map(u64::from);
    session
        .log()
        .write_text(kind::LINKAGE, flags, real::programs_path());

    let is_ours = |entry: &&[u8]| entry.starts_with(SESSION_VARIABLE.as_bytes());
    let variables = environment::first_variables().filter(|it| !is_ours(it));
    session
        .log()
        .write_list(kind::ENVIRONMENT, [variables.count() as u64], preloads);
}

/// Whether it has a `malloc`, and is neither the C library nor the loader.
fn replaces_malloc(object: &Object) -> bool {
    let defines = |name| object.symbols_named(name).any(|it| it.section != 0);
    defines(c"malloc") && !defines(c"gnu_get_libc_version") && !defines(c"__tls_get_addr")
}

fn is_needed(library: &Object) -> bool {
    let mut is_needed = false;
    objects::for_each(|object| is_needed |= object.needed().any(|it| Some(it) == library.soname()));
    is_needed
}

fn file_name(path: &[u8]) -> &[u8] {
    path.rsplit(|&byte| byte == b'/').next().unwrap_or(path)
}

/// Whether a function makes or takes blocks that only its own allocator's `free` understands.
fn is_allocators_own(name: &[u8]) -> bool {
    let has = |word: &&[u8]| name.windows(word.len()).any(|part| part == *word);
    let words: [&[u8]; 5] = [b"alloc", b"align", b"free", b"new", b"dup"];
    match name {
        [b'm', b'i', b'_', ..] | [b't', b'c', b'_', ..] => words.iter().any(has),
        _ => name.ends_with(b"allocx") && name != b"nallocx",
    }
}

/// Records, once, that some code has called a function that it found in the C library itself.
/// Such code would stay on that heap if another allocator were preloaded.
#[inline(always)]
fn report_libc_bound() {
    static IS_REPORTED: AtomicBool = AtomicBool::new(false);
    if !IS_REPORTED.load(Ordering::Relaxed)
        && let Some(session) = Session::current()
    {
        IS_REPORTED.store(true, Ordering::Relaxed);
        session.write(kind::LIBC_BOUND, []);
    }
}

/// Defines what a lookup in the C library itself gives in place of each function.
macro_rules! libc_bound {
    ($(fn $name:ident($($argument:ident: $sort:ty),*) $(-> $result:ty)?;)*) => {$(
        #[allow(unused_unsafe, reason = "only some of the functions are unsafe")]
        pub(crate) unsafe extern "C" fn $name($($argument: $sort),*) $(-> $result)? {
            report_libc_bound();
            // SAFETY: these are the caller's arguments.
            unsafe { malloc::$name($($argument),*) }
        }
    )*};
}

libc_bound! {
    fn malloc(size: usize) -> Block;
    fn calloc(count: usize, size: usize) -> Block;
    fn realloc(block: Block, size: usize) -> Block;
    fn free(block: Block);
}

/// Makes `dlsym` on the C library's own handle return our functions. Foreign-function interfaces,
/// such as Python's ctypes, find `malloc` that way, and so do libraries loaded with
/// `RTLD_DEEPBIND`. `allocator` is the `malloc` that serves the program.
pub(crate) fn intercept_lookups_in_libc(allocator: Block) {
    macro_rules! replacements {
        ($($module:ident: $($name:ident)*;)*) => {
            [$($((real::$name::REAL.name, real::$name::REAL.address(), $module::$name as Block),)*)*]
        };
    }
    // If the program runs on another allocator, the C library's `malloc` is a separate heap, which
    // is not recorded.
    if real::is_in_libc(allocator) && real::allocator_is_libcs() {
        let replacements = replacements! {
            self: malloc calloc realloc free;
            malloc: posix_memalign aligned_alloc memalign valloc pvalloc malloc_usable_size mallopt malloc_trim;
        };
        // SAFETY: each has the contract of the function that it passes its calls on to.
        unsafe { redirect_lookups(&replacements) };
    }
}
