//! The program and the libraries that the loader has mapped.

use core::ffi::{CStr, c_char, c_int, c_void};
use core::ops::Range;
use core::sync::atomic::AtomicUsize;

use crate::c_strings::bytes;
use crate::unwind::image::{PT_LOAD, PT_NOTE, ProgramHeader};
use crate::wire::hooks::mix;

const PT_DYNAMIC: u32 = 2;
const DT_STRTAB: usize = 5;
const DT_SYMTAB: usize = 6;

unsafe extern "C" {
    fn dl_iterate_phdr(
        visit: extern "C" fn(&Object, usize, *mut c_void) -> c_int,
        data: *mut c_void,
    ) -> c_int;
}

/// The start of `dl_phdr_info`.
#[derive(Clone, Copy)]
#[repr(C)]
pub(crate) struct Object {
    /// What the loader added to the addresses in the file.
    pub(crate) bias: usize,
    /// A C string, which is empty for the program.
    pub(crate) name: *const c_char,
    headers: *const ProgramHeader,
    count: u16,
    /// How many files the process has ever loaded.
    pub(crate) loads: u64,
}

/// An `Elf64_Sym`.
#[repr(C)]
pub(crate) struct Symbol {
    name: u32,
    kind_and_visibility: u16,
    /// 0 if the object only refers to the symbol.
    pub(crate) section: u16,
    /// The address, less the object's bias.
    pub(crate) value: AtomicUsize,
    size: usize,
}

impl Object {
    /// The symbols of this name that it exports: one for each version.
    pub(crate) fn symbols_named(&self, name: &CStr) -> impl Iterator<Item = &Symbol> + Clone {
        let tables = self.table(DT_SYMTAB).zip(self.table(DT_STRTAB));
        let indices = self.hash_chain(name).unwrap_or(0..0);
        indices.filter_map(move |index| {
            let (symbols, strings) = tables?;
            // SAFETY: the hash table gives indices of symbols, whose names are in the strings.
            unsafe {
                let symbol = &*(symbols as *const Symbol).add(index);
                (CStr::from_ptr((strings + symbol.name as usize) as _) == name).then_some(symbol)
            }
        })
    }

    /// The name of a symbol that a relocation gives, if another object must define it.
    pub(crate) fn import(&self, index: u32) -> Option<&[u8]> {
        const STB_GLOBAL: u16 = 1;
        // SAFETY: the loader follows the same index into the same table.
        let symbol = unsafe { &*(self.table(DT_SYMTAB)? as *const Symbol).add(index as usize) };
        let is_required =
            symbol.section == 0 && symbol.kind_and_visibility >> 4 & 0xf == STB_GLOBAL;
        self.string(symbol.name as usize).filter(|_| is_required)
    }

    /// The indices of the symbols in the bucket of `DT_GNU_HASH` that `name` belongs to.
    fn hash_chain(&self, name: &CStr) -> Option<core::ops::Range<usize>> {
        const DT_GNU_HASH: usize = 0x6fff_fef5;
        let table = self.table(DT_GNU_HASH)? as *const u32;
        // SAFETY: the loader follows the same words when it looks the name up.
        let word = |index: usize| unsafe { table.add(index).read() } as usize;
        let mix = |hash: u32, &byte: &u8| hash.wrapping_mul(33).wrapping_add(byte.into());
        let hash = name.to_bytes().iter().fold(5381, mix) as usize;
        // Four words and a filter come before the buckets, and then a word for each hashed symbol.
        let (bucket_count, first_hashed, buckets) = (word(0), word(1), 4 + 2 * word(2));
        let first = word(buckets + hash.checked_rem(bucket_count)?);
        let ends_chain =
            |index: &usize| word(buckets + bucket_count + index - first_hashed) & 1 != 0;
        (first != 0).then(|| Some(first..(first..).find(ends_chain)? + 1))?
    }

    fn headers(&self) -> &[ProgramHeader] {
        // SAFETY: the loader describes an array that it keeps mapped.
        unsafe { core::slice::from_raw_parts(self.headers, self.count.into()) }
    }

    /// As a [`Question`](crate::wire::hooks::Question) has it.
    pub(crate) fn fingerprint(&self) -> u64 {
        let size = size_of_val(self.headers());
        // SAFETY: the loader keeps the table mapped.
        let headers = unsafe { core::slice::from_raw_parts(self.headers.cast(), size) };
        self.contents(PT_NOTE).fold(mix(0, headers), mix)
    }

    /// The addresses and the flags that each of its headers of this kind gives.
    pub(crate) fn parts(&self, kind: u32) -> impl Iterator<Item = (Range<usize>, u32)> {
        (self.headers().iter().filter(move |it| it.kind == kind)).map(|it| {
            let start = self.bias.wrapping_add(it.address as usize);
            (start..start.wrapping_add(it.memory_size as usize), it.flags)
        })
    }

    /// The one of those that has an address.
    pub(crate) fn part_at(&self, kind: u32, address: usize) -> Option<(Range<usize>, u32)> {
        self.parts(kind).find(|(part, _)| part.contains(&address))
    }

    /// The bytes of those, if they are mapped.
    pub(crate) fn contents(&self, kind: u32) -> impl Iterator<Item = &[u8]> {
        (self.parts(kind).map(|(it, _)| (it.start, it.len())))
            .filter(|&(start, size)| self.holds(start) && self.holds(start + size.max(1) - 1))
            // SAFETY: they lie in a segment that the loader has mapped.
            .map(|(start, size)| unsafe { core::slice::from_raw_parts(start as *const u8, size) })
    }

    /// The address of its first segment, which no other object has.
    pub(crate) fn start(&self) -> usize {
        self.parts(PT_LOAD).next().map_or(0, |(it, _)| it.start)
    }

    /// The values that have this tag in the object's dynamic section.
    pub(crate) fn dynamic(&self, wanted: usize) -> impl Iterator<Item = usize> {
        // SAFETY: the segment is mapped, and is an array of tags with their values.
        let entries: &[[usize; 2]] = self
            .parts(PT_DYNAMIC)
            .next()
            .map_or(&[], |(part, _)| unsafe {
                core::slice::from_raw_parts(part.start as _, part.len() / 16)
            });
        let entries = entries.iter().take_while(|[tag, _]| *tag != 0);
        entries.filter_map(move |&[tag, value]| (tag == wanted).then_some(value))
    }

    /// Where the table with this tag is mapped.
    pub(crate) fn table(&self, tag: usize) -> Option<usize> {
        let value = self.dynamic(tag).next()?;
        // The loader has added the bias already, unless the section is read-only.
        let places = [value, value.wrapping_add(self.bias)];
        places.into_iter().find(|&place| self.holds(place))
    }

    /// The names of the libraries that it is linked with.
    pub(crate) fn needed(&self) -> impl Iterator<Item = &[u8]> {
        const DT_NEEDED: usize = 1;
        (self.dynamic(DT_NEEDED)).filter_map(|offset| self.string(offset))
    }

    /// The name by which others are linked with it.
    pub(crate) fn soname(&self) -> Option<&[u8]> {
        const DT_SONAME: usize = 14;
        self.string(self.dynamic(DT_SONAME).next()?)
    }

    /// The path by which it was loaded, which is empty for the program.
    pub(crate) fn path(&self) -> &[u8] {
        // SAFETY: the loader keeps the name for as long as the file is loaded.
        unsafe { bytes(self.name) }
    }

    /// `offset` must be one that the object itself gives.
    fn string(&self, offset: usize) -> Option<&[u8]> {
        // SAFETY: the loader has read these strings, and keeps them mapped.
        Some(unsafe { bytes((self.table(DT_STRTAB)? + offset) as *const c_char) })
    }

    pub(crate) fn holds(&self, address: usize) -> bool {
        self.part_at(PT_LOAD, address).is_some()
    }
}

/// The object that holds an address. Unlike `dladdr`, this reads no symbol table.
pub(crate) fn holding(address: *const c_void) -> Option<Object> {
    let mut found = None;
    for_each(|it| found = found.or_else(|| it.holds(address.addr()).then_some(*it)));
    found
}

pub(crate) fn for_each<F: FnMut(&Object)>(mut visit: F) {
    extern "C" fn call<F: FnMut(&Object)>(object: &Object, _: usize, visit: *mut c_void) -> c_int {
        // SAFETY: it is the closure that `for_each` passed, which nothing else is using.
        unsafe { (*visit.cast::<F>())(object) };
        0
    }
    // SAFETY: the callback has the signature that the loader expects.
    unsafe { dl_iterate_phdr(call::<F>, (&raw mut visit).cast()) };
}
