//! What this machine has to offer a replay.

/// The default memory budget: the machine's memory, or this process's share if that is less.
pub(crate) fn memory() -> u64 {
    // SAFETY: sysconf only reads system settings.
    let pages = unsafe { libc::sysconf(libc::_SC_PHYS_PAGES) };
    let physical = (pages as u64).saturating_mul(page_size());
    let mut address_space = libc::rlimit {
        rlim_cur: u64::MAX,
        rlim_max: u64::MAX,
    };
    // SAFETY: the pointer is to a live rlimit, which a failure leaves as it is.
    unsafe { libc::getrlimit(libc::RLIMIT_AS, &raw mut address_space) };
    // In a container this is the container's limit. It holds `max` where there is none.
    let container = std::fs::read_to_string("/sys/fs/cgroup/memory.max").unwrap_or_default();
    physical
        .min(address_space.rlim_cur)
        .min(container.trim().parse().unwrap_or(u64::MAX))
}

/// Roughly how many bytes a process has resident. It is quick to ask.
pub(crate) fn resident(pid: u32) -> Option<u64> {
    let sizes = std::fs::read_to_string(format!("/proc/{pid}/statm")).ok()?;
    let pages: u64 = sizes.split(' ').nth(1)?.parse().ok()?;
    Some(pages * page_size())
}

fn page_size() -> u64 {
    // SAFETY: sysconf only reads system settings.
    unsafe { libc::sysconf(libc::_SC_PAGESIZE) as u64 }
}

/// Asks for huge pages under a large block of ours. Tables are used at random, so with small pages
/// most lookups miss the TLB. It is only advice, and harmless on a null block.
#[inline]
pub(crate) fn prefer_huge_pages(block: *mut u8, size: usize) {
    if size >= 4 << 20 {
        let slack = block.addr() % page_size() as usize;
        let start = block.wrapping_sub(slack).cast();
        // SAFETY: this advice changes neither the contents nor the protection of any memory.
        unsafe { libc::madvise(start, size + slack, libc::MADV_HUGEPAGE) };
    }
}
