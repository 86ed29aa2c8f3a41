//! The program and the libraries that the loader has mapped.

use core::ffi::{c_char, c_int, c_void};

pub(crate) const PT_LOAD: u32 = 1;
const PT_DYNAMIC: u32 = 2;

unsafe extern "C" {
    fn dl_iterate_phdr(
        visit: extern "C" fn(&Object, usize, *mut c_void) -> c_int,
        data: *mut c_void,
    ) -> c_int;
}

/// The start of `dl_phdr_info`.
#[repr(C)]
pub(crate) struct Object {
    /// What the loader added to the addresses in the file.
    pub(crate) bias: usize,
    /// A C string, which is empty for the program.
    pub(crate) name: *const c_char,
    headers: *const ProgramHeader,
    count: u16,
}

/// An `Elf64_Phdr`.
#[repr(C)]
pub(crate) struct ProgramHeader {
    pub(crate) kind: u32,
    pub(crate) flags: u32,
    offset: usize,
    pub(crate) address: usize,
    physical_address: usize,
    file_size: usize,
    pub(crate) size: usize,
    align: usize,
}

impl Object {
    pub(crate) fn headers(&self) -> &[ProgramHeader] {
        // SAFETY: the loader describes an array that it keeps mapped.
        unsafe { core::slice::from_raw_parts(self.headers, self.count.into()) }
    }

    /// A number that no other object has.
    pub(crate) fn identity(&self) -> usize {
        self.headers.addr()
    }

    /// The values that have this tag in the object's dynamic section.
    pub(crate) fn dynamic(&self, wanted: usize) -> impl Iterator<Item = usize> {
        let section = self.headers().iter().find(|part| part.kind == PT_DYNAMIC);
        // SAFETY: the segment is mapped, and is an array of tags with their values.
        let entries: &[[usize; 2]] = section.map_or(&[], |part| unsafe {
            core::slice::from_raw_parts(self.bias.wrapping_add(part.address) as _, part.size / 16)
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
        const DT_STRTAB: usize = 5;
        let strings = self.table(DT_STRTAB);
        let names = self
            .dynamic(DT_NEEDED)
            .filter_map(move |offset| Some(strings? + offset));
        // SAFETY: the loader has read these strings, and keeps them mapped.
        names.map(|name| unsafe { crate::environment::bytes(name as *const c_char) })
    }

    pub(crate) fn holds(&self, address: usize) -> bool {
        let offset = address.wrapping_sub(self.bias);
        let mut parts = self.headers().iter();
        parts.any(|part| part.kind == PT_LOAD && offset.wrapping_sub(part.address) < part.size)
    }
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
