//! This process's resident memory: making pages resident, and counting them.

use std::ffi::{c_int, c_void};
use std::ptr::NonNull;

use crate::Error;

/// No page is smaller.
const PAGE: usize = 4096;

/// Writes a byte in each page that the bytes `from..to` of a block lie in.
///
/// # Safety
///
/// The range may be written.
#[inline]
pub(crate) unsafe fn touch(block: NonNull<u8>, from: u64, to: u64) {
    let mut offset = from as usize;
    while offset < to as usize {
        // SAFETY: the offset is within the range.
        unsafe { block.add(offset).write_volatile(1) };
        offset += PAGE - (block.addr().get() + offset) % PAGE;
    }
}

/// An empty vector whose room for `capacity` items is resident already.
pub(crate) fn resident_vec<T>(capacity: usize) -> Vec<T> {
    let mut items = Vec::with_capacity(capacity);
    let room = items.spare_capacity_mut();
    let bytes = size_of_val(room) as u64;
    // SAFETY: spare capacity may hold anything.
    unsafe { touch(NonNull::from(room).cast(), 0, bytes) };
    items
}

/// Makes all of this program and the C library resident. Otherwise the code that a replay runs
/// would count as the allocator's memory.
pub(crate) fn load_own_code() {
    unsafe extern "C" fn load(object: *mut libc::dl_phdr_info, _: usize, _: *mut c_void) -> c_int {
        // SAFETY: the loader passes the description of a loaded object.
        let object = unsafe { &*object };
        // SAFETY: as above.
        let headers =
            unsafe { std::slice::from_raw_parts(object.dlpi_phdr, object.dlpi_phnum.into()) };
        let readable = |header: &&libc::Elf64_Phdr| {
            header.p_type == libc::PT_LOAD && header.p_flags & libc::PF_R != 0
        };
        let segments = headers.iter().filter(readable).map(|header| {
            let start = (object.dlpi_addr + header.p_vaddr) as usize;
            start..start + header.p_filesz as usize
        });
        let ours = [load_own_code as *const (), libc::getppid as *const ()];
        if segments
            .clone()
            .any(|segment| ours.iter().any(|code| segment.contains(&code.addr())))
        {
            for address in segments.flat_map(|segment| segment.step_by(PAGE)) {
                // SAFETY: the address is in a readable segment.
                unsafe { std::ptr::with_exposed_provenance::<u8>(address).read_volatile() };
            }
        }
        0
    }
    // SAFETY: the callback has the right type, and ignores its data.
    unsafe { libc::dl_iterate_phdr(Some(load), std::ptr::null_mut()) };
}

/// The resident bytes, counted from the page tables. It is exact, and slower the more there are.
pub(crate) fn exact_resident() -> Result<u64, Error> {
    read_size("/proc/self/smaps_rollup", "Rss:")
}

/// The most resident bytes so far. Linux notes them before it takes any page away, but from
/// counters that each leave out up to 32 pages for each processor, or more past 16 processors.
pub(crate) fn high_water() -> Result<u64, Error> {
    read_size("/proc/self/status", "VmHWM:")
}

/// The resident bytes less the data of a worker that measures malloc, however that grows. It is
/// quick to ask. The rest of the harness stays the same once [`load_own_code`] has run.
pub(crate) fn resident_apart_from_own_heap() -> Result<u64, Error> {
    Ok(read_size("/proc/self/status", "RssAnon:")? + read_size("/proc/self/status", "RssFile:")?)
}

fn read_size(path: &str, key: &str) -> Result<u64, Error> {
    let text = std::fs::read_to_string(path).map_err(Error::io(path))?;
    let value = text
        .lines()
        .find_map(|line| line.strip_prefix(key)?.strip_suffix("kB"));
    let kibibytes = value.and_then(|value| value.trim().parse::<u64>().ok());
    kibibytes
        .map(|size| size << 10)
        .ok_or_else(|| Error::new(format!("{path} has no {key} line")))
}
