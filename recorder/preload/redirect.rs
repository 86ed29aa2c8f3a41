//! Replaces a library's function in ways that exporting one of the same name cannot.
//!
//! An exported name is there even in a program that lacks the real function, and programs test
//! for that. It also goes unseen by a lookup in the library itself, as with `dlsym` on a handle.
//! Where the system forbids the changes made here, calls go on reaching the library.

use core::ffi::{CStr, c_int, c_void};
use core::ops::RangeInclusive;
use core::slice;
use core::sync::atomic::Ordering;

use crate::arch::entry_points::{BINDING_RELOCATIONS, code_protection};
use crate::objects::{self, Object};
use crate::unwind::image::PT_LOAD;
use crate::wire::sys;

unsafe extern "C" {
    pub(crate) fn mprotect(address: usize, size: usize, access: c_int) -> c_int;
}

/// The part of a writable segment that the loader makes read-only once it has filled it in.
const PT_GNU_RELRO: u32 = 0x6474_e552;
const PT_GNU_PROPERTY: u32 = 0x6474_e553;
const PF_W: u32 = 2;

/// A function's name, its address in some library or else null, and the address of ours, which passes
/// its calls on to that.
pub(crate) type Replacement = (&'static CStr, *mut c_void, *mut c_void);

/// An `Elf64_Rela`.
#[repr(C)]
struct Relocation {
    offset: usize,
    kind: u32,
    symbol: u32,
    addend: usize,
}

/// Makes later lookups of the functions give the new ones, by changing their libraries' symbols.
///
/// # Safety
/// Each new function must have the contract of the old one.
pub(crate) unsafe fn redirect_lookups(replacements: &[Replacement]) {
    objects::for_each(|object| {
        let own =
            (replacements.iter()).filter(|(_, old, _)| !old.is_null() && object.holds(old.addr()));
        let changes = own.flat_map(|&(name, old, new)| {
            let [old, new] = [old, new].map(|it| it.addr().wrapping_sub(object.bias));
            let values = object.symbols_named(name).map(|symbol| &symbol.value);
            let values = values.filter(move |value| value.load(Ordering::Relaxed) == old);
            values.map(move |value| (value, new))
        });
        let places = changes.clone().map(|(value, _)| value.as_ptr().addr());
        if let Some((first, last)) = places.clone().min().zip(places.max()) {
            with_writable(object, first..=last, || {
                changes.for_each(|(value, new)| value.store(new, Ordering::Relaxed));
            });
        }
    });
}

/// As [`redirect_lookups`], and also changes the references that the loader has already bound.
///
/// # Safety
/// As for [`redirect_lookups`].
pub(crate) unsafe fn redirect(replacements: &[Replacement]) {
    if replacements.iter().all(|(_, old, _)| old.is_null()) {
        return;
    }
    // SAFETY: the caller says so.
    unsafe { redirect_lookups(replacements) };
    objects::for_each(|object| {
        if object.holds((redirect as *const ()).addr()) {
            return;
        }
        for relocation in bindings(object) {
            let place = object.bias.wrapping_add(relocation.offset) as *mut *mut c_void;
            // SAFETY: the loader has written an address there.
            let bound = unsafe { place.read_unaligned() };
            if let Some(&(.., new)) = replacements.iter().find(|(_, old, _)| *old == bound)
                && !bound.is_null()
                && place.is_aligned()
            {
                // SAFETY: the word is writable by then, and the caller vouches for the function.
                let write = || unsafe { place.write_volatile(new) };
                with_writable(object, place.addr()..=place.addr(), write);
            }
        }
    });
}

/// The names of the symbols that an object cannot do without, and that another must define.
pub(crate) fn imports(object: &Object) -> impl Iterator<Item = &[u8]> {
    bindings(object).filter_map(|relocation| object.import(relocation.symbol))
}

/// Whether the loader has begun to fill in its addresses. Until then, none of its code has run.
pub(crate) fn is_relocated(object: &Object) -> bool {
    let places = bindings(object).map(|it| object.bias.wrapping_add(it.offset) as *const usize);
    // SAFETY: the loader writes a word to each place, so that is mapped.
    let mut words = places
        .map(|place| unsafe { place.read_unaligned() })
        .peekable();
    words.peek().is_none() || words.any(|word| word >= object.bias)
}

/// Has the loader call `new` in place of `old`, whose address it keeps among its data.
///
/// # Safety
/// As for [`redirect_lookups`].
pub(crate) unsafe fn redirect_loader(old: usize, new: usize) {
    objects::for_each(|object| {
        let is_loader = object
            .soname()
            .is_some_and(|it| it.starts_with(b"ld-linux"));
        let data = (object.parts(PT_LOAD)).filter(|(_, flags)| is_loader && flags & PF_W != 0);
        for (part, _) in data {
            for at in (part.start.next_multiple_of(8)..part.end / 8 * 8).step_by(8) {
                let word = at as *mut usize;
                // SAFETY: the word is mapped, then writable, and the caller vouches for the function.
                unsafe {
                    if word.read_volatile() == old {
                        with_writable(object, at..=at, || word.write_volatile(new));
                    }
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
    /// How many at the start of `DT_RELA` name no symbol. A large program has millions.
    const DT_RELACOUNT: usize = 0x6fff_fff9;

    let table = |(start, size, skipped)| {
        let start = object.table(start)?;
        let length = object.dynamic(size).next()? / size_of::<Relocation>();
        // SAFETY: the loader has read this table, and keeps it mapped.
        unsafe { slice::from_raw_parts(start as *const Relocation, length) }.get(skipped..)
    };
    let relative = object.dynamic(DT_RELACOUNT).next().unwrap_or(0);
    [(DT_RELA, DT_RELASZ, relative), (DT_JMPREL, DT_PLTRELSZ, 0)]
        .into_iter()
        .filter_map(table)
        .flatten()
        .filter(|relocation| BINDING_RELOCATIONS.contains(&relocation.kind))
}

/// Runs `write` if the words at `places`, in one segment of `object`, can be made writable.
pub(crate) fn with_writable(object: &Object, places: RangeInclusive<usize>, write: impl FnOnce()) {
    const READ: c_int = 1;
    const WRITE: c_int = 2;
    const EXECUTE: c_int = 4;
    const PF_X: u32 = 1;

    let page = sys::page_size();
    let Some((_, flags)) = object.part_at(PT_LOAD, *places.start()) else {
        return;
    };
    let read_only = object.part_at(PT_GNU_RELRO, *places.start());
    // The loader leaves a last, partial page of the read-only part writable.
    let is_sealed = read_only.is_some_and(|(part, _)| places.start() / page < part.end / page);
    if flags & PF_W != 0 && !is_sealed {
        return write();
    }
    let properties = object.contents(PT_GNU_PROPERTY).next().unwrap_or_default();
    let access = match flags & PF_X {
        0 => READ,
        _ => READ | EXECUTE | code_protection(properties),
    };
    let start = places.start() / page * page;
    let size = places.end() + 1 - start;
    // SAFETY: the pages keep all the access that they had, and end with no more.
    unsafe {
        if mprotect(start, size, access | WRITE) == 0 {
            write();
            mprotect(start, size, access);
        }
    }
}
