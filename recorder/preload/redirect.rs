//! Replaces a library's function after the loader has bound the program to it.
//!
//! Exporting a function of the same name is the usual way. This one serves where the name must
//! stay undefined in a program that lacks the library.

use core::ffi::{c_int, c_void};
use core::slice;

use crate::objects::{self, Object, PT_LOAD};
use crate::real;
use crate::wire::sys::PAGE;

unsafe extern "C" {
    fn mprotect(address: usize, size: usize, access: c_int) -> c_int;
}

/// The part of a writable segment that the loader makes read-only once it has bound it.
const PT_GNU_RELRO: u32 = 0x6474_e552;

/// An `Elf64_Rela`.
#[repr(C)]
struct Relocation {
    offset: usize,
    kind: u32,
    symbol: u32,
    addend: usize,
}

/// Makes every reference to the function at `old`, and every later lookup of it, give `new`.
/// Where the system forbids the change, calls go on reaching `old`.
///
/// # Safety
/// `new` must have the contract of `old`, and no other thread may be loading a library.
pub(crate) unsafe fn redirect(old: *mut c_void, new: *mut c_void) {
    let (symbol, own) = (real::symbol_at(old), real::file_of(new));
    objects::for_each(|object| {
        if let Some(symbol) = symbol.filter(|_| object.holds(old.addr())) {
            // SAFETY: the loader adds the bias to this word when it looks the name up.
            unsafe {
                overwrite(
                    object,
                    symbol.value.as_ptr(),
                    new.addr().wrapping_sub(object.bias),
                )
            };
        }
        if object.identity() == own {
            return;
        }
        for relocation in bindings(object) {
            let place = object.bias.wrapping_add(relocation.offset) as *mut usize;
            // SAFETY: the loader has written an address there.
            unsafe {
                if place.is_aligned() && place.read() == old.addr() {
                    overwrite(object, place, new.addr());
                }
            }
        }
    });
}

/// The relocations by which the loader stores the address of a symbol.
fn bindings(object: &Object) -> impl Iterator<Item = &Relocation> {
    const DT_PLTRELSZ: usize = 2;
    const DT_RELA: usize = 7;
    const DT_RELASZ: usize = 8;
    const DT_JMPREL: usize = 23;
    /// `R_X86_64_64`, `R_X86_64_GLOB_DAT` and `R_X86_64_JUMP_SLOT`.
    const KINDS: [u32; 3] = [1, 6, 7];

    let table = |(start, size)| {
        let start = object.table(start)?;
        let length = object.dynamic(size).next()? / size_of::<Relocation>();
        // SAFETY: the loader has read this table, and keeps it mapped.
        Some(unsafe { slice::from_raw_parts(start as *const Relocation, length) })
    };
    [(DT_RELA, DT_RELASZ), (DT_JMPREL, DT_PLTRELSZ)]
        .into_iter()
        .filter_map(table)
        .flatten()
        .filter(|relocation| KINDS.contains(&relocation.kind))
}

/// Writes a word of `object`, lifting its page's protection meanwhile.
///
/// # Safety
/// The word must be aligned, and `value` fit for it.
unsafe fn overwrite(object: &Object, place: *mut usize, value: usize) {
    const READ: c_int = 1;
    const WRITE: c_int = 2;
    const EXECUTE: c_int = 4;
    const PF_X: u32 = 1;
    const PF_W: u32 = 2;

    let offset = place.addr().wrapping_sub(object.bias);
    let part = |kind| {
        let mut parts = object.headers().iter();
        parts.find(|part| part.kind == kind && offset.wrapping_sub(part.address) < part.size)
    };
    let Some(segment) = part(PT_LOAD) else {
        return;
    };
    // The loader leaves a last, partial page of the read-only part writable.
    let is_sealed =
        part(PT_GNU_RELRO).is_some_and(|part| offset / PAGE < (part.address + part.size) / PAGE);
    let access = READ
        | if segment.flags & PF_X != 0 {
            EXECUTE
        } else {
            0
        };
    let page = place.addr() / PAGE * PAGE;
    // SAFETY: the page keeps all the access that it had, and ends with no more.
    unsafe {
        if segment.flags & PF_W != 0 && !is_sealed {
            place.write_volatile(value);
        } else if mprotect(page, PAGE, access | WRITE) == 0 {
            place.write_volatile(value);
            mprotect(page, PAGE, access);
        }
    }
}
