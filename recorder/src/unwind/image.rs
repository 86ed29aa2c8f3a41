//! Finds the module that holds an address, without the loader's locks.

use core::ffi::{CStr, c_char, c_int, c_ulong};
use core::slice;

use super::cfi;
use super::cursor::Cursor;
use super::memory::{SMALLEST_PAGE, getauxval, is_readable};
use super::rule::Rule;
use crate::arch::register::SIGNAL_RETURN;
use crate::arch::{load, weak_symbol};

pub(crate) const PT_LOAD: u32 = 1;
pub(crate) const PT_NOTE: u32 = 4;
const PT_GNU_EH_FRAME: u32 = 0x6474_e550;
const PF_R: u32 = 4;
const NT_GNU_BUILD_ID: u64 = 3;
const AT_PHDR: c_ulong = 3;
const ELF_MAGIC: u32 = u32::from_le_bytes(*b"\x7fELF");
const LONGEST_BUILD_ID: usize = 64;
/// Ends a walk of the loader's list that a concurrent `dlclose` has led astray.
const LONGEST_LIST: usize = 1 << 16;

/// `Elf64_Phdr`.
#[repr(C)]
pub(crate) struct ProgramHeader {
    pub(crate) kind: u32,
    pub(crate) flags: u32,
    file_offset: u64,
    pub(crate) address: u64,
    _physical_address: u64,
    file_size: u64,
    pub(crate) memory_size: u64,
    align: u64,
}

/// The public part of `struct link_map`.
#[repr(C)]
#[derive(Clone, Copy)]
struct LinkMap {
    bias: u64,
    name: *const c_char,
    dynamic: u64,
    next: *const LinkMap,
}

/// `struct dl_find_object`.
#[repr(C)]
struct FoundObject {
    _flags: u64,
    start: u64,
    _end: u64,
    link_map: *const LinkMap,
    _rest: [u64; 8],
}

type FindObject = unsafe extern "C" fn(u64, *mut FoundObject) -> c_int;

/// `_dl_find_object`, which glibc has from 2.35 on. It takes no lock.
#[inline(always)]
fn find_object() -> Option<FindObject> {
    let address = weak_symbol!(_dl_find_object) as u64;
    // SAFETY: the symbol is that function, and 0 is None.
    unsafe { core::mem::transmute::<u64, Option<FindObject>>(address) }
}

/// Where the shared object that holds `instruction` starts, and the loader's entry for it.
#[inline(always)]
fn ask(find_object: FindObject, instruction: u64) -> Option<(u64, *const LinkMap)> {
    let mut found = core::mem::MaybeUninit::<FoundObject>::uninit();
    let found = found.as_mut_ptr();
    // SAFETY: it takes any address, and sets these two fields when it returns 0.
    unsafe { (find_object(instruction, found) == 0).then(|| ((*found).start, (*found).link_map)) }
}

/// Whether `header` can be read, given that `instruction` was in the module that began there.
#[inline(always)]
pub(super) fn is_header_mapped(header: u64, instruction: u64) -> bool {
    match find_object() {
        Some(find) => ask(find, instruction).is_some_and(|(start, _)| start == header),
        None => is_readable(header),
    }
}

/// As [`ask`], from the list that the loader keeps for debuggers, where there is no better way.
fn search_loader_list(instruction: u64) -> Option<(u64, *const LinkMap)> {
    let debug = Some(weak_symbol!(_r_debug) as u64).filter(|&address| address != 0)?;
    // SAFETY: the second word of `struct r_debug` is the head of the list.
    let mut entry = unsafe { load(debug + 8) } as *const LinkMap;
    for _ in 0..LONGEST_LIST {
        let last_byte = (entry as u64).wrapping_add(size_of::<LinkMap>() as u64 - 1);
        if !entry.is_aligned() || !is_readable(entry as u64) || !is_readable(last_byte) {
            break;
        }
        // SAFETY: it is readable, even if another thread has just freed it.
        let module = unsafe { entry.read_volatile() };
        // Code lies between a module's header and its dynamic section.
        if module.bias != 0 && (module.bias..module.dynamic).contains(&instruction) {
            return Some((module.bias, entry));
        }
        entry = module.next;
    }
    None
}

/// A module in memory. It is used only while a frame of this thread is in it, so it stays there.
#[derive(Clone, Copy)]
pub(super) struct ElfImage {
    pub(super) header: u64,
    pub(super) bias: u64,
    segments: &'static [ProgramHeader],
}

impl ElfImage {
    /// The module that holds `instruction`, and the loader's name for it unless it is the program.
    pub(super) fn find(instruction: u64) -> Option<(ElfImage, Option<&'static [u8]>)> {
        let holds = |image: &ElfImage| image.segment(instruction).is_some();
        if let Some(program) =
            ElfImage::probe(getauxval(AT_PHDR) & !(SMALLEST_PAGE - 1)).filter(holds)
        {
            return Some((program, None));
        }
        let (start, entry) = match find_object() {
            Some(find_object) => ask(find_object, instruction),
            None => search_loader_list(instruction),
        }?;
        // SAFETY: the entry of a module that is in use stays.
        let entry = unsafe { entry.as_ref() }?;
        let name = Some(entry.name).filter(|name| !name.is_null())?;
        // SAFETY: so does its name, which is a C string.
        let name = unsafe { CStr::from_ptr(name) }.to_bytes();
        // For a module with gaps, `start` is only that of the instruction's segment.
        let image = ElfImage::probe(start).or_else(|| ElfImage::probe(entry.bias));
        Some((image.filter(holds)?, Some(name)))
    }

    fn probe(header: u64) -> Option<ElfImage> {
        let is_there = header.is_multiple_of(SMALLEST_PAGE) && is_readable(header);
        // SAFETY: the page is readable.
        is_there.then(|| unsafe { ElfImage::at(header) })?
    }

    /// # Safety
    /// `header` must be the start of a readable page.
    pub(super) unsafe fn at(header: u64) -> Option<ElfImage> {
        // SAFETY: these are the fields `e_ident`, `e_phoff` and `e_phnum`, within the page.
        let [magic, offset, count] = [0, 32, 56].map(|at| unsafe { load(header + at) });
        let count = usize::from(count as u16);
        let end = offset.checked_add((count * size_of::<ProgramHeader>()) as u64)?;
        if magic as u32 != ELF_MAGIC || end > SMALLEST_PAGE || !offset.is_multiple_of(8) {
            return None;
        }
        // SAFETY: they are aligned and within the page, and any bits are a valid `ProgramHeader`.
        let segments =
            unsafe { slice::from_raw_parts((header + offset) as *const ProgramHeader, count) };
        let first = segments.iter().find(|segment| segment.kind == PT_LOAD)?;
        let bias = header.wrapping_sub(first.address.wrapping_sub(first.file_offset));
        Some(ElfImage {
            header,
            bias,
            segments,
        })
    }

    fn of_kind(&self, kind: u32) -> impl Iterator<Item = (u64, &'static ProgramHeader)> {
        let segments = self.segments.iter().filter(move |it| it.kind == kind);
        segments.map(|segment| (self.bias.wrapping_add(segment.address), segment))
    }

    /// The bytes of the readable segment that holds `address`.
    pub(super) fn segment(&self, address: u64) -> Option<Cursor<'static>> {
        let (start, segment) = self.of_kind(PT_LOAD).find(|(start, segment)| {
            segment.flags & PF_R != 0 && address.wrapping_sub(*start) < segment.file_size
        })?;
        // SAFETY: the loader has mapped the segment there.
        let bytes =
            unsafe { slice::from_raw_parts(start as *const u8, segment.file_size as usize) };
        Some(Cursor(bytes))
    }

    pub(super) fn rule_at(&self, instruction: u64) -> Option<Rule> {
        // On aarch64, the way back from a signal handler has no unwind table.
        let next = self.segment(instruction)?.at(instruction + 1)?;
        if next.0.starts_with(SIGNAL_RETURN) {
            return Some(Rule::SIGNAL);
        }
        let (index, _) = self.of_kind(PT_GNU_EH_FRAME).next()?;
        cfi::rule_at(instruction, index, |address| self.segment(address))
    }

    pub(super) fn size(&self) -> u64 {
        let ends = self.of_kind(PT_LOAD);
        let end = ends.map(|(start, it)| start.wrapping_add(it.memory_size));
        end.max().unwrap_or(0).saturating_sub(self.header)
    }

    pub(super) fn build_id(&self) -> &'static [u8] {
        let in_segment = |(start, segment): (u64, &ProgramHeader)| {
            let mut notes = self.segment(start)?.at(start)?.take(segment.file_size)?;
            let padding = |rest: &Cursor| rest.address().wrapping_neg() % segment.align.max(4);
            loop {
                let (name_size, size, kind) = (notes.fixed(4)?, notes.fixed(4)?, notes.fixed(4)?);
                let name = notes.take(name_size)?.0;
                notes.take(padding(&notes))?;
                let contents = notes.take(size)?.0;
                if kind == NT_GNU_BUILD_ID && name == b"GNU\0" {
                    return Some(contents).filter(|id| id.len() <= LONGEST_BUILD_ID);
                }
                notes.take(padding(&notes))?;
            }
        };
        self.of_kind(PT_NOTE).find_map(in_segment).unwrap_or(&[])
    }

    /// Tells this module from any other that is loaded at its address at another time.
    pub(super) fn identity(&self, name: Option<&[u8]>) -> u64 {
        let sizes = self.segments.iter().map(|segment| segment.file_size);
        let bytes = self.build_id().iter().chain(name.unwrap_or(&[]));
        let mix = |hash: u64, part: u64| {
            (hash.rotate_left(29) ^ part).wrapping_mul(0x9e37_79b9_7f4a_7c15)
        };
        sizes.chain(bytes.map(|&byte| byte.into())).fold(1, mix)
    }
}
