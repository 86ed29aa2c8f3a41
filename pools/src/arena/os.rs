//! Virtual memory. All that is particular to an operating system is here.

use std::ptr;
use std::sync::atomic::{AtomicUsize, Ordering};

use once_cell::race::OnceBool;

use crate::size::round_up;

/// How many large reservations exist. Their number is limited, so that most of the address space is
/// left to the program.
static RESERVATIONS: AtomicUsize = AtomicUsize::new(0);
const MAX_RESERVATIONS: usize = 512;

pub(super) fn page_size() -> usize {
    // SAFETY: it only reads a setting.
    unsafe { libc::sysconf(libc::_SC_PAGESIZE) as usize }
}

/// Under strict overcommit Linux ignores `MAP_NORESERVE`, and a reservation that it granted would
/// count against what every program on the machine can allocate.
fn overcommit_is_strict() -> bool {
    // It takes no lock, which a fork could leave held.
    static STRICT: OnceBool = OnceBool::new();
    STRICT.get_or_init(|| {
        std::fs::read("/proc/sys/vm/overcommit_memory").is_ok_and(|mode| mode.starts_with(b"2"))
    })
}

fn address_space_is_limited() -> bool {
    [libc::RLIMIT_AS, libc::RLIMIT_DATA]
        .into_iter()
        .any(|resource| {
            let mut limit = libc::rlimit {
                rlim_cur: 0,
                rlim_max: 0,
            };
            // SAFETY: `limit` is writable. If the call fails it stays 0, which counts as a limit.
            unsafe { libc::getrlimit(resource, &mut limit) };
            limit.rlim_cur != libc::RLIM_INFINITY
        })
}

/// Writable address space, whose pages become resident when they are touched.
pub(super) struct Mapping {
    pub address: usize,
    size: usize,
    is_reservation: bool,
}

impl Mapping {
    /// Maps memory that will be used. The system may refuse a size that it could not supply.
    pub(super) fn new(size: usize, align: usize) -> Option<Mapping> {
        Mapping::map(size, align, 0)
    }

    /// Reserves address space, most of which will never be used. `None` if address space is scarce.
    pub(super) fn reserve(size: usize, align: usize) -> Option<Mapping> {
        let is_scarce = address_space_is_limited() || overcommit_is_strict();
        if is_scarce || RESERVATIONS.load(Ordering::Relaxed) >= MAX_RESERVATIONS {
            return None;
        }
        let mut mapping = Mapping::map(size, align, libc::MAP_NORESERVE)?;
        RESERVATIONS.fetch_add(1, Ordering::Relaxed);
        mapping.is_reservation = true;
        Some(mapping)
    }

    fn map(size: usize, align: usize, flags: libc::c_int) -> Option<Mapping> {
        let padded = size.checked_add(align)?;
        let flags = flags | libc::MAP_PRIVATE | libc::MAP_ANONYMOUS;
        let access = libc::PROT_READ | libc::PROT_WRITE;
        // SAFETY: a new anonymous mapping disturbs nothing.
        let start = unsafe { libc::mmap(ptr::null_mut(), padded, access, flags, -1, 0) };
        if start == libc::MAP_FAILED {
            return None;
        }
        // Huge pages would make one touched grain cost 2 MiB.
        // SAFETY: the advice changes no contents.
        unsafe { libc::madvise(start, padded, libc::MADV_NOHUGEPAGE) };
        let start = start.expose_provenance();
        let address = round_up(start, align);
        // SAFETY: the padding on either side is ours, and nothing points into it.
        unsafe {
            unmap(start, address - start);
            unmap(address + size, start + align - address);
        }
        Some(Mapping {
            address,
            size,
            is_reservation: false,
        })
    }
}

impl Drop for Mapping {
    fn drop(&mut self) {
        // SAFETY: an arena outlives its pools, so no block is left in its mappings.
        unsafe { unmap(self.address, self.size) };
        RESERVATIONS.fetch_sub(usize::from(self.is_reservation), Ordering::Relaxed);
    }
}

/// # Safety
///
/// The pages are mapped, and are never used again.
unsafe fn unmap(address: usize, size: usize) {
    if size != 0 {
        // SAFETY: the caller's promise.
        unsafe { libc::munmap(ptr::with_exposed_provenance_mut(address), size) };
    }
}

/// Gives pages back to the system. They stay mapped.
///
/// # Safety
///
/// They lie in a [`Mapping`] and hold nothing of value.
pub(super) unsafe fn decommit(address: usize, size: usize) {
    let start = ptr::with_exposed_provenance_mut(address);
    // SAFETY: the caller's promise.
    unsafe { libc::madvise(start, size, libc::MADV_DONTNEED) };
}
