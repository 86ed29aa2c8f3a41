//! Keeps the one block that glibc needs for a new thread out of the heap under test.
//!
//! The loader takes each thread's table of thread-local storage from `calloc`, and gives it to `free`
//! when the thread is joined. A heap of a few KiB has no room for many, and no trace asked for them.
//! The loader calls both through pointers in its own data, so we put our functions there.

use std::cell::Cell;
use std::ffi::{c_int, c_void};
use std::ptr;
use std::sync::Once;

use rustix::mm::{MprotectFlags, mprotect};

/// Room for one thread's table. It takes 16 bytes for each library that has such storage.
pub(super) type ThreadTable = [u128; 128];

thread_local! {
    static LENT: Cell<*mut ThreadTable> = const { Cell::new(ptr::null_mut()) };
    /// Whether `calloc` has given it out. If the thread cannot start, it comes straight back to `free`.
    static IS_GIVEN: Cell<bool> = const { Cell::new(false) };
}

/// Has `call` start or join the thread whose table this is.
pub(super) fn lending<T>(table: *mut ThreadTable, call: impl FnOnce() -> T) -> T {
    static REDIRECT: Once = Once::new();
    // Elsewhere our own data is on malloc too, and a forked test may find the loader locked.
    if super::resident::own_heap_bytes() > 0 {
        // SAFETY: the callback has the right type, and takes no data.
        let redirect = || unsafe { libc::dl_iterate_phdr(Some(redirect), ptr::null_mut()) };
        REDIRECT.call_once(|| _ = redirect());
    }
    LENT.set(table);
    IS_GIVEN.set(false);
    let result = call();
    LENT.take();
    result
}

unsafe extern "C" fn calloc(count: usize, size: usize) -> *mut c_void {
    let table = LENT.get();
    let is_free = !table.is_null() && !IS_GIVEN.replace(true);
    // SAFETY: a table that is lent belongs to no thread yet, and any size may be asked of `calloc`.
    unsafe {
        if !is_free || count.saturating_mul(size) > size_of::<ThreadTable>() {
            return libc::calloc(count, size);
        }
        table.write_bytes(0, 1);
    }
    table.cast()
}

unsafe extern "C" fn free(block: *mut c_void) {
    if block != LENT.get().cast() {
        // SAFETY: any other block came from malloc.
        unsafe { libc::free(block) };
    }
}

/// If this object is the loader, replaces its pointers to `calloc` and `free`.
unsafe extern "C" fn redirect(object: *mut libc::dl_phdr_info, _: usize, _: *mut c_void) -> c_int {
    // SAFETY: the loader passes the description of an object, and so many of its headers.
    let (base, headers, loader) = unsafe {
        let headers = std::slice::from_raw_parts((*object).dlpi_phdr, (*object).dlpi_phnum.into());
        ((*object).dlpi_addr, headers, libc::getauxval(libc::AT_BASE))
    };
    let is_data =
        |it: &&libc::Elf64_Phdr| it.p_type == libc::PT_LOAD && it.p_flags & libc::PF_W > 0;
    for data in headers.iter().filter(is_data).filter(|_| base == loader) {
        let start = (base + data.p_vaddr) as usize;
        let (page, end) = (rustix::param::page_size(), start + data.p_memsz as usize);
        let (first, access) = (
            start / page * page,
            MprotectFlags::READ | MprotectFlags::WRITE,
        );
        // SAFETY: it only undoes the protection that part of the data got after relocation.
        if unsafe { mprotect(ptr::with_exposed_provenance_mut(first), end - first, access) }
            .is_err()
        {
            continue;
        }
        for address in (start.next_multiple_of(8)..end / 8 * 8).step_by(8) {
            let word = ptr::with_exposed_provenance_mut::<*const ()>(address);
            // SAFETY: the word is in the data, and each function has the type of the one it replaces.
            unsafe {
                match word.read() {
                    code if code == libc::calloc as *const () => word.write(calloc as *const ()),
                    code if code == libc::free as *const () => word.write(free as *const ()),
                    _ => {}
                }
            }
        }
    }
    0
}
