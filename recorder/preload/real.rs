//! The functions that the program would have called without us.

use core::ffi::{CStr, c_char, c_int, c_void};
use core::ptr::null_mut;
use core::sync::atomic::{AtomicBool, AtomicPtr, AtomicUsize, Ordering};

use crate::arch::call;
use crate::arch::entry_points::{VERSIONS, system_call};
use crate::c_strings::{Strings, bytes};
use crate::early;
use crate::objects::{self, Symbol};

pub(crate) type Block = *mut c_void;

pub(crate) const ENOMEM: c_int = 12;

unsafe extern "C" {
    fn dlsym(handle: *mut c_void, name: *const c_char) -> *mut c_void;
    fn dlvsym(handle: *mut c_void, name: *const c_char, version: *const c_char) -> *mut c_void;
    pub(crate) safe fn abort() -> !;
    fn __vfork();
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

const RTLD_NEXT: *mut c_void = usize::MAX as _;

fn find(handle: *mut c_void, name: &CStr) -> *mut c_void {
    // SAFETY: the handle is a pseudo-handle or came from dlopen.
    let address = unsafe { dlsym(handle, name.as_ptr()) };
    // A failed lookup leaves a message that the program's own `dlerror` must not see. One call
    // takes it, and a second frees it.
    while address.is_null() && !dlerror().is_null() {}
    address
}

/// The definition that ours hides, or null.
pub(crate) fn next(name: &CStr) -> *mut c_void {
    find(RTLD_NEXT, name)
}

/// The program's own definition of `malloc`, if it has one. Its calls then never reach ours.
pub(crate) fn linked_in_malloc() -> Option<*mut c_void> {
    linked_in(c"malloc")
}

pub(crate) fn linked_in(name: &CStr) -> Option<*mut c_void> {
    let first = find(null_mut(), name);
    // A program built without -fPIE has an address even for a function that it only refers to.
    let is_defined = || symbol_at(first).is_some_and(|symbol| symbol.section != 0);
    (file_of(first) != file_of(find as *const c_void) && is_defined()).then_some(first)
}

/// The `malloc` that serves the program in the end.
pub(crate) fn programs_malloc() -> *mut c_void {
    linked_in_malloc().unwrap_or(malloc::REAL.address())
}

/// The entry for `address` in its file's table of dynamic symbols.
fn symbol_at(address: *mut c_void) -> Option<&'static Symbol> {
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

/// Two addresses get the same number only if they are in the same loaded file.
pub(crate) fn file_of(address: *const c_void) -> usize {
    objects::holding(address).map_or(0, |it| it.start())
}

/// The path by which the file that holds `address` was loaded. It must be one that stays loaded.
pub(crate) fn path_of(address: *const c_void) -> &'static [u8] {
    // SAFETY: the loader keeps the name for as long as the file is loaded.
    match objects::holding(address).map(|it| unsafe { bytes(it.name) }) {
        None | Some(b"") => programs_path(),
        Some(path) => path,
    }
}

/// The path by which the program was started.
pub(crate) fn programs_path() -> &'static [u8] {
    const AT_EXECFN: u64 = 31;
    // SAFETY: the kernel puts that path on the first stack.
    unsafe { bytes(getauxval(AT_EXECFN) as _) }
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

/// A function that ours hides. The address comes first, for the sake of assembly code.
#[repr(C)]
pub(crate) struct Real {
    /// The real function's address. Until [`resolve`] has run, it is the address of a stand-in.
    address: AtomicPtr<c_void>,
    pub(crate) name: &'static CStr,
    is_allocators_own: AtomicBool,
}

impl Real {
    const fn new(name: &'static CStr, stand_in: *mut c_void) -> Real {
        Real {
            address: AtomicPtr::new(stand_in),
            name,
            is_allocators_own: AtomicBool::new(false),
        }
    }

    #[inline(always)]
    pub(crate) fn address(&self) -> *mut c_void {
        self.address.load(Ordering::Relaxed)
    }

    /// Whether this function is in the same library as the real `malloc`. The C library's string
    /// functions do not count.
    pub(crate) fn is_allocators_own(&self) -> bool {
        self.is_allocators_own.load(Ordering::Relaxed)
    }
}

/// Declares a function that calls the real one, and a module of the same name with its [`Real`].
macro_rules! functions {
    ($list:ident: $(fn $name:ident($($argument:ident: $sort:ty),*) $(-> $result:ty)? = $stand_in:expr;)*) => {
        $(
            pub(crate) mod $name {
                use super::*;
                pub(crate) static REAL: Real = Real::new(c_name!($name), $stand_in as *mut c_void);
            }

            #[inline(always)]
            pub(crate) unsafe fn $name($($argument: $sort),*) $(-> $result)? {
                type Function = unsafe extern "C" fn($($sort),*) $(-> $result)?;
                let address = $name::REAL.address();
                // SAFETY: the address is of a function with this signature; the caller keeps its contract.
                unsafe { core::mem::transmute::<*mut c_void, Function>(address)($($argument),*) }
            }
        )*
        static $list: &[&Real] = &[$(&$name::REAL),*];
    };
}

extern "C" fn no_block() -> Block {
    null_mut()
}

extern "C" fn no_memory() -> c_int {
    ENOMEM
}

/// Stands in for a function that this C library is too old to have.
extern "C" fn missing() -> c_int {
    const ENOSYS: c_int = 38;
    // SAFETY: the location is the calling thread's own.
    unsafe { *crate::wire::sys::__errno_location() = ENOSYS };
    -1
}

/// Stands in for `syscall`, which an allocator may call before anything has been looked up.
unsafe extern "C" fn early_syscall(
    number: i64,
    a: u64,
    b: u64,
    c: u64,
    d: u64,
    e: u64,
    f: u64,
) -> i64 {
    // SAFETY: these are the caller's arguments, and errno is the calling thread's own.
    unsafe {
        let result = system_call(number, [a, b, c, d, e, f]);
        if !(-4095..0).contains(&result) {
            return result;
        }
        *crate::wire::sys::__errno_location() = -result as c_int;
    }
    -1
}

unsafe extern "C" fn early_prctl(option: c_int, a: u64, b: u64, c: u64, d: u64) -> c_int {
    // SAFETY: it is defined as this.
    unsafe { early_syscall(call::PRCTL, option as u64, a, b, c, d, 0) as c_int }
}

unsafe extern "C" fn early_close(file: c_int) -> c_int {
    // SAFETY: it is defined as this.
    unsafe { early_syscall(call::CLOSE, file as u64, 0, 0, 0, 0, 0) as c_int }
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

functions! { STRINGS:
    fn strdup(text: *const c_char) -> Block = early::strdup;
    fn strndup(text: *const c_char, length: usize) -> Block = no_block;
    fn realpath(path: *const c_char, buffer: *mut c_char) -> Block = no_block;
}

// Only assembly code can pass this on.
pub(crate) static VFORK: Real = Real::new(c"vfork", __vfork as *mut c_void);

functions! { PROCESS:
    fn syscall(number: i64, a: u64, b: u64, c: u64, d: u64, e: u64, f: u64) -> i64 = early_syscall;
    fn prctl(option: c_int, a: u64, b: u64, c: u64, d: u64) -> c_int = early_prctl;
    fn close(file: c_int) -> c_int = early_close;
    fn fork() -> c_int = missing;
    fn clone(start: Block, stack: Block, flags: c_int, a: Block, b: Block, c: Block, d: Block) -> c_int = missing;
    fn setuid(a: usize, b: usize, c: usize) -> c_int = missing;
    fn setreuid(a: usize, b: usize, c: usize) -> c_int = missing;
    fn setresuid(a: usize, b: usize, c: usize) -> c_int = missing;
    fn setgid(a: usize, b: usize, c: usize) -> c_int = missing;
    fn setregid(a: usize, b: usize, c: usize) -> c_int = missing;
    fn setresgid(a: usize, b: usize, c: usize) -> c_int = missing;
    fn capset(a: usize, b: usize, c: usize) -> c_int = missing;
    fn unshare(a: usize, b: usize, c: usize) -> c_int = missing;
    fn setns(a: usize, b: usize, c: usize) -> c_int = missing;
    fn chroot(a: usize, b: usize, c: usize) -> c_int = missing;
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

/// The C library, as [`file_of`] gives it.
static LIBC: AtomicUsize = AtomicUsize::new(0);

/// Finds the real functions.
pub(crate) fn resolve() {
    LIBC.store(file_of(next(c"gnu_get_libc_version")), Ordering::Relaxed);
    let lists = [ALLOCATOR, CONTROLS, STRINGS, PROCESS, &[&VFORK]];
    for function in lists.into_iter().flatten() {
        let mut found = next(function.name);
        if let Some((name, version)) = VERSIONS.iter().find(|(name, _)| *name == function.name)
            && is_in_libc(found)
        {
            // SAFETY: these are C strings.
            found = unsafe { dlvsym(RTLD_NEXT, name.as_ptr(), version.as_ptr()) };
        }
        if !found.is_null() {
            function.address.store(found, Ordering::Relaxed);
        }
    }
    let malloc = malloc::REAL.address();
    let strings = STRINGS.iter().filter(|_| !is_in_libc(malloc));
    for function in strings.chain([&&malloc_usable_size::REAL]) {
        let is_own = file_of(function.address()) == file_of(malloc);
        function.is_allocators_own.store(is_own, Ordering::Relaxed);
    }
}

pub(crate) fn is_in_libc(address: *const c_void) -> bool {
    file_of(address) == LIBC.load(Ordering::Relaxed)
}

/// Whether every function of the allocator is the C library's.
pub(crate) fn allocator_is_libcs() -> bool {
    ALLOCATOR
        .iter()
        .all(|function| is_in_libc(function.address()))
}
