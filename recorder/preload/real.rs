//! The functions that the program would have called without us.

use core::ffi::{CStr, c_char, c_int, c_void};
use core::ptr::null_mut;
use core::sync::atomic::{AtomicPtr, AtomicUsize, Ordering};

use crate::{early, environment, objects};

pub(crate) type Block = *mut c_void;
pub(crate) type Strings = *const *const c_char;

unsafe extern "C" {
    fn dlsym(handle: *mut c_void, name: *const c_char) -> *mut c_void;
    fn dlopen(name: *const c_char, flags: c_int) -> *mut c_void;
    fn dladdr1(
        address: *mut c_void,
        info: &mut [usize; 4],
        symbol: &mut Option<&Symbol>,
        flags: c_int,
    ) -> c_int;
    safe fn getauxval(kind: u64) -> u64;
    safe fn dlerror() -> *const c_char;
}

fn find(handle: *mut c_void, name: &CStr) -> *mut c_void {
    // SAFETY: the handle is a pseudo-handle or came from dlopen.
    let address = unsafe { dlsym(handle, name.as_ptr()) };
    // The program must not find our error. The second call frees the message.
    while address.is_null() && !dlerror().is_null() {}
    address
}

/// The definition that ours hides, or null.
pub(crate) fn next(name: &CStr) -> *mut c_void {
    find(usize::MAX as *mut c_void, name)
}

/// The program's own definition of `malloc`, if it has one. Its calls then never reach ours.
pub(crate) fn linked_in_malloc() -> Option<*mut c_void> {
    let first = find(null_mut(), c"malloc");
    // A program built without -fPIE has an address even for a function that it only refers to.
    let is_defined = || symbol_at(first).is_some_and(|symbol| symbol.section != 0);
    (file_of(first) != file_of(find as *const c_void) && is_defined()).then_some(first)
}

/// The `malloc` that serves the program in the end.
pub(crate) fn programs_malloc() -> *mut c_void {
    linked_in_malloc().unwrap_or(malloc::ADDRESS.load(Ordering::Relaxed))
}

/// The start of `Elf64_Sym`.
#[repr(C)]
pub(crate) struct Symbol {
    name: u32,
    kind_and_visibility: u16,
    section: u16,
    pub(crate) value: AtomicUsize,
}

/// The entry for `address` in its file's table of dynamic symbols.
pub(crate) fn symbol_at(address: *mut c_void) -> Option<&'static Symbol> {
    const RTLD_DL_SYMENT: c_int = 1;
    let mut symbol = None;
    // SAFETY: the call fills in a `Dl_info`, which is four words, and the symbol.
    unsafe { dladdr1(address, &mut [0; 4], &mut symbol, RTLD_DL_SYMENT) };
    symbol
}

/// The definition in a library that is already loaded, perhaps privately, or null.
pub(crate) fn in_library(library: &CStr, name: &CStr) -> *mut c_void {
    const LAZY_NOLOAD: c_int = 5;
    // SAFETY: with these flags no code runs.
    let handle = unsafe { dlopen(library.as_ptr(), LAZY_NOLOAD) };
    if handle.is_null() {
        handle
    } else {
        find(handle, name)
    }
}

/// A number that is the same for two addresses just if one file holds both.
/// Unlike `dladdr` it reads no symbol table.
pub(crate) fn file_of(address: *const c_void) -> usize {
    let mut found = 0;
    objects::for_each(|object| {
        if object.holds(address.addr()) {
            found = object.identity();
        }
    });
    found
}

/// The path by which the file that holds `address` was loaded. It must be one that stays loaded.
pub(crate) fn path_of(address: *const c_void) -> &'static [u8] {
    const AT_EXECFN: u64 = 31;
    let mut path: &[u8] = b"";
    objects::for_each(|object| {
        if object.holds(address.addr()) {
            // SAFETY: the loader keeps the name for as long as the file is loaded.
            path = unsafe { environment::bytes(object.name) };
        }
    });
    match path {
        // SAFETY: the kernel puts the program's path on the first stack.
        b"" => unsafe { environment::bytes(getauxval(AT_EXECFN) as _) },
        _ => path,
    }
}

/// Turns a literal into a C string.
macro_rules! c_name {
    ($name:ident) => {
        const {
            match core::ffi::CStr::from_bytes_with_nul(concat!(stringify!($name), "\0").as_bytes())
            {
                Ok(name) => name,
                Err(_) => unreachable!(),
            }
        }
    };
}
pub(crate) use c_name;

/// Declares a function that calls the real one, and a module of the same name with its address.
macro_rules! functions {
    ($list:ident: $(fn $name:ident($($argument:ident: $sort:ty),*) $(-> $result:ty)? = $at_first:expr;)*) => {
        $(
            mod $name {
                use super::*;
                pub(super) static ADDRESS: AtomicPtr<c_void> = AtomicPtr::new($at_first as *mut c_void);
            }

            #[inline(always)]
            pub(crate) unsafe fn $name($($argument: $sort),*) $(-> $result)? {
                type Function = unsafe extern "C" fn($($sort),*) $(-> $result)?;
                let address = $name::ADDRESS.load(Ordering::Relaxed);
                // SAFETY: the address is of a function with this signature; the caller keeps its contract.
                unsafe { core::mem::transmute::<*mut c_void, Function>(address)($($argument),*) }
            }
        )*
        static $list: &[(&CStr, &AtomicPtr<c_void>)] = &[$((c_name!($name), &$name::ADDRESS)),*];
    };
}

extern "C" fn no_block() -> Block {
    null_mut()
}

extern "C" fn no_memory() -> c_int {
    crate::malloc::ENOMEM
}

/// Stands in for a function that this C library is too old to have.
extern "C" fn missing() -> c_int {
    const ENOSYS: c_int = 38;
    // SAFETY: the location is the calling thread's own.
    unsafe { *crate::wire::sys::__errno_location() = ENOSYS };
    -1
}

functions! { ALLOCATOR:
    fn free(block: Block) = early::free;
    fn realloc(block: Block, size: usize) -> Block = early::realloc;
    fn malloc(size: usize) -> Block = early::malloc;
    fn calloc(count: usize, size: usize) -> Block = early::calloc;
    fn posix_memalign(result: *mut Block, align: usize, size: usize) -> c_int = no_memory;
    fn aligned_alloc(align: usize, size: usize) -> Block = no_block;
    fn memalign(align: usize, size: usize) -> Block = no_block;
    fn valloc(size: usize) -> Block = no_block;
    fn pvalloc(size: usize) -> Block = no_block;
}

functions! { CONTROLS:
    fn malloc_usable_size(block: Block) -> usize = no_block;
    fn mallopt(parameter: c_int, value: c_int) -> c_int = no_block;
    fn malloc_trim(pad: usize) -> c_int = no_block;
}

functions! { PROCESS:
    fn fork() -> c_int = missing;
    fn _exit(status: c_int) -> c_int = missing;
    fn wait4(pid: c_int, status: *mut c_int, options: c_int, usage: *mut c_void) -> c_int = missing;
    fn waitpid(pid: c_int, status: *mut c_int, options: c_int) -> c_int = missing;
    fn execve(path: *const c_char, arguments: Strings, environment: Strings) -> c_int = missing;
    fn execvpe(file: *const c_char, arguments: Strings, environment: Strings) -> c_int = missing;
    fn system(command: *const c_char) -> c_int = missing;
    fn popen(command: *const c_char, mode: *const c_char) -> Block = no_block;
    fn fexecve(fd: c_int, arguments: Strings, environment: Strings) -> c_int = missing;
    fn execveat(fd: c_int, path: *const c_char, arguments: Strings, environment: Strings, flags: c_int) -> c_int = missing;
    fn posix_spawn(pid: *mut c_int, path: *const c_char, actions: Block, attributes: Block, arguments: Strings, environment: Strings) -> c_int = missing;
    fn posix_spawnp(pid: *mut c_int, file: *const c_char, actions: Block, attributes: Block, arguments: Strings, environment: Strings) -> c_int = missing;
}

/// Finds the real functions. Returns whether the allocator is wholly the C library's.
pub(crate) fn resolve() -> bool {
    for (name, address) in ALLOCATOR.iter().chain(CONTROLS).chain(PROCESS) {
        let found = next(name);
        if !found.is_null() {
            address.store(found, Ordering::Relaxed);
        }
    }
    let libc = file_of(next(c"gnu_get_libc_version"));
    ALLOCATOR
        .iter()
        .all(|(_, address)| file_of(address.load(Ordering::Relaxed)) == libc)
}
