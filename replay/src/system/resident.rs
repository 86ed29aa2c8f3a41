//! Resident memory: making pages resident, and counting them.
//!
//! Linux leaves reserved huge pages (hugetlb) out of both RSS and PSS. Every count here has them.

use std::ffi::{c_int, c_void};
use std::fs::File;
use std::io::{self, Read};
use std::os::unix::fs::FileExt;
use std::ptr::NonNull;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;

use once_cell::race::OnceBool;
use serde::{Deserialize, Serialize};

use crate::Error;

/// No page is smaller.
const PAGE: usize = 4096;

/// The size of the heap in which a worker keeps its own data apart from malloc. All is resident.
pub(super) static OWN_HEAP_BYTES: AtomicU64 = AtomicU64::new(0);

pub(crate) fn own_heap_bytes() -> u64 {
    OWN_HEAP_BYTES.load(Relaxed)
}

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
fn load_own_code() {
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

/// Some resident memory, in bytes.
#[derive(Clone, Copy, Debug, Default, Serialize, Deserialize)]
pub(crate) struct Resident {
    pub(crate) total: u64,
    /// The part that is neither a file's nor shared.
    pub(crate) anonymous: u64,
}

impl Resident {
    /// What this process has apart from its own heap, once all of its own code is loaded.
    pub(crate) fn at_entry() -> Result<Resident, Error> {
        load_own_code();
        Resident::exact()
    }

    /// Counts from the page tables, which is slower the more there are.
    pub(crate) fn exact() -> Result<Resident, Error> {
        let keys = ["Rss:", "Anonymous:", "Private_Hugetlb:", "Shared_Hugetlb:"];
        let [total, anonymous, private, shared] = sizes("/proc/self/smaps_rollup", keys)?;
        Ok(Resident {
            total: (total + private + shared).saturating_sub(own_heap_bytes()),
            anonymous: anonymous + private + shared,
        })
    }

    /// What some processes have together, from their page tables. A page that they share counts
    /// once. One that has ended has nothing, and one that we may not read is an error.
    pub(crate) fn of(pids: impl IntoIterator<Item = u32>) -> Result<Resident, Error> {
        let (mut sum, mut shared_huge) = (Resident::default(), 0);
        for pid in pids {
            let has_ended = || Counter::of(pid).map_or(0, |counter| counter.bytes()) == 0;
            let (own, shared) = match share_in(&format!("/proc/{pid}")) {
                Err(_) if has_ended() => continue,
                share => share?,
            };
            sum.total += own.total;
            sum.anonymous += own.anonymous;
            // Linux does not divide these among their holders. Forks hold the same ones.
            shared_huge = shared.max(shared_huge);
        }
        Ok(Resident {
            total: sum.total + shared_huge,
            anonymous: sum.anonymous + shared_huge,
        })
    }

    pub(crate) fn less(self, other: Resident) -> Resident {
        Resident {
            total: self.total.saturating_sub(other.total),
            anonymous: self.anonymous.saturating_sub(other.anonymous),
        }
    }
}

/// Tells in about a microsecond how much a process has resident. Linux's counters may leave out 32
/// pages for each processor, or more past 16 processors.
pub(crate) struct Counter {
    statm: File,
    /// Only this slower file counts reserved huge pages. It is read if the machine has any.
    status: Option<String>,
}

fn has_reserved_huge_pages() -> bool {
    static HAS: OnceBool = OnceBool::new();
    // Before Linux 4.16 this line is missing, and then there may be some.
    let has_some = || sizes("/proc/meminfo", ["Hugetlb:"]).ok() != Some([0]);
    let on_demand = || std::fs::read("/proc/sys/vm/nr_overcommit_hugepages");
    HAS.get_or_init(|| on_demand().is_ok_and(|it| it != b"0\n" || has_some()))
}

impl Counter {
    pub(crate) fn of(pid: u32) -> io::Result<Counter> {
        Ok(Counter {
            statm: File::open(format!("/proc/{pid}/statm"))?,
            status: has_reserved_huge_pages().then(|| format!("/proc/{pid}/status")),
        })
    }

    /// Zero once the process has ended.
    pub(crate) fn bytes(&self) -> u64 {
        self.read().total
    }

    fn read(&self) -> Resident {
        let mut buffer = [0; 160];
        let length = self.statm.read_at(&mut buffer, 0).unwrap_or(0);
        let line = str::from_utf8(&buffer[..length]).unwrap_or_default();
        let page = rustix::param::page_size() as u64;
        let size = |index| line.split(' ').nth(index).and_then(|it| it.parse().ok());
        let [total, shared] = [1, 2].map(|index| size(index).unwrap_or(0) * page);
        let huge = self
            .status
            .iter()
            .flat_map(|it| sizes(it, ["HugetlbPages:"]));
        let total = total + huge.flatten().sum::<u64>();
        let anonymous = total.saturating_sub(shared);
        Resident { total, anonymous }
    }
}

/// The most that a process has had resident since its last exec. Zero once it has ended.
pub(crate) fn peak_of(pid: u32) -> u64 {
    sizes(&format!("/proc/{pid}/status"), ["VmHWM:"]).map_or(0, |[most]| most)
}

/// Tells how much of this process's memory is the allocator's. No reading allocates.
pub(crate) struct Gauge {
    counter: Counter,
    /// What is ours, apart from our own heap.
    harness: Resident,
}

impl Gauge {
    /// Counts all that is resident now as the harness's, except for `library`, which is what the
    /// malloc library has taken so far.
    pub(crate) fn new(library: Resident) -> Result<Gauge, Error> {
        Ok(Gauge {
            counter: Counter::of(std::process::id()).map_err(Error::io("/proc/self/statm"))?,
            harness: Resident::exact()?.less(library),
        })
    }

    /// All the resident bytes that are not the allocator's.
    pub(crate) fn harness_bytes(&self) -> u64 {
        self.harness.total + OWN_HEAP_BYTES.load(Relaxed)
    }

    /// The anonymous part of them.
    pub(crate) fn anonymous_harness_bytes(&self) -> u64 {
        self.harness.anonymous
    }

    /// From the [`Counter`].
    pub(crate) fn quick(&self) -> u64 {
        let mut all = self.counter.read();
        all.total = all.total.saturating_sub(OWN_HEAP_BYTES.load(Relaxed));
        self.allocators_part(all).total
    }

    pub(crate) fn exact(&self) -> Result<Resident, Error> {
        Ok(self.allocators_part(Resident::exact()?))
    }

    /// Linux may drop pages of the harness's code at any time, which takes nothing from the heap.
    fn allocators_part(&self, all: Resident) -> Resident {
        let Resident { total, anonymous } = all.less(self.harness);
        let total = total.max(anonymous);
        Resident { total, anonymous }
    }

    /// The allocator's peak so far, provided that the harness has not grown. Linux updates its peak
    /// before it takes any page away.
    pub(crate) fn peak(&self) -> Result<u64, Error> {
        let [most] = sizes("/proc/self/status", ["VmHWM:"])?;
        Ok(most.saturating_sub(self.harness_bytes()))
    }
}

/// From a process's folder in `/proc`: its share of memory, with each page divided among those that
/// have it, and apart from that the reserved huge pages that it shares.
fn share_in(folder: &str) -> Result<(Resident, u64), Error> {
    let keys = ["Pss:", "Pss_Anon:", "Private_Hugetlb:", "Shared_Hugetlb:"];
    let rollup = format!("{folder}/smaps_rollup");
    let [total, anonymous, private, shared] = optional_sizes(&rollup, keys)?;
    let anonymous = anonymous.map_or_else(|| anonymous_share(&format!("{folder}/smaps")), Ok)?;
    let own = Resident {
        total: total.ok_or_else(|| unreadable(&rollup))? + private.unwrap_or(0),
        anonymous: anonymous + private.unwrap_or(0),
    };
    Ok((own, shared.unwrap_or(0)))
}

/// What `Pss_Anon` gives since Linux 5.3: the anonymous part of each mapping's share, summed.
fn anonymous_share(smaps: &str) -> Result<u64, Error> {
    let (mut sum, mut resident, mut share) = (0, 0, 0);
    each_size(smaps, |key, bytes| match key {
        "Rss:" => resident = u128::from(bytes),
        "Pss:" => share = u128::from(bytes),
        "Anonymous:" => sum += (share * u128::from(bytes) / resident.max(1)) as u64,
        _ => {}
    })?;
    Ok(sum)
}

/// The bytes that some lines of a file in `/proc` give.
fn sizes<const N: usize>(path: &str, keys: [&str; N]) -> Result<[u64; N], Error> {
    let sizes = optional_sizes(path, keys)?;
    match sizes.contains(&None) {
        true => Err(unreadable(path)),
        false => Ok(sizes.map(Option::unwrap_or_default)),
    }
}

fn unreadable(path: &str) -> Error {
    Error::io(path)(io::ErrorKind::InvalidData.into())
}

fn optional_sizes<const N: usize>(path: &str, keys: [&str; N]) -> Result<[Option<u64>; N], Error> {
    let mut sizes = [None; N];
    each_size(path, |key, bytes| {
        if let Some(index) = keys.iter().position(|&it| it == key) {
            sizes[index] = Some(bytes);
        }
    })?;
    Ok(sizes)
}

/// Visits the lines like `Rss: 12 kB` in a file of any length. It does not allocate, as that would
/// change what a worker measures.
fn each_size(path: &str, mut visit: impl FnMut(&str, u64)) -> Result<(), Error> {
    let mut file = File::open(path).map_err(Error::io(path))?;
    let (mut buffer, mut kept) = ([0; PAGE], 0);
    while let read @ 1.. = file.read(&mut buffer[kept..]).map_err(Error::io(path))? {
        let end = kept + read;
        let mut lines = buffer[..end].split(|&byte| byte == b'\n');
        // A line that fills the buffer, as a user's groups may, gives no size and is dropped.
        kept = lines.next_back().map_or(0, <[u8]>::len) % PAGE;
        for line in lines.flat_map(str::from_utf8) {
            let parts = line
                .strip_suffix(" kB")
                .and_then(|it| it.rsplit_once([' ', '\t']));
            if let Some((key, Ok(size))) = parts.map(|(key, it)| (key, it.parse::<u64>())) {
                visit(key.trim_end(), size << 10);
            }
        }
        buffer.copy_within(end - kept..end, 0);
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_size_is_found_after_any_number_of_groups() {
        let file = tempfile::NamedTempFile::new().unwrap();
        let path = file.path().to_str().unwrap();
        for bytes in (PAGE - 60..PAGE + 10).chain([0, 700_000]) {
            let groups = "7".repeat(bytes);
            let status = format!("Rss: 1 kB\nGroups:\t{groups}\nVmHWM:\t  1234 kB\n");
            std::fs::write(path, status).unwrap();
            assert_eq!(sizes(path, ["VmHWM:", "Rss:"]).unwrap(), [1234 << 10, 1024]);
            assert!(sizes(path, ["Absent:"]).is_err());
        }
    }

    #[test]
    fn a_share_has_reserved_huge_pages_and_needs_only_what_linux_4_14_tells() {
        let folder = tempfile::tempdir().unwrap();
        let rollup =
            "Rss: 900 kB\nPss: 350 kB\nShared_Hugetlb: 4096 kB\nPrivate_Hugetlb: 2048 kB\n";
        let smaps = "Rss: 500 kB\nPss: 50 kB\nAnonymous: 0 kB\n\
                     Rss: 400 kB\nPss: 300 kB\nAnonymous: 400 kB\n";
        std::fs::write(folder.path().join("smaps_rollup"), rollup).unwrap();
        std::fs::write(folder.path().join("smaps"), smaps).unwrap();
        let (own, shared) = share_in(folder.path().to_str().unwrap()).unwrap();
        let kibibytes = [own.total, own.anonymous, shared].map(|bytes| bytes >> 10);
        assert_eq!(kibibytes, [350 + 2048, 300 + 2048, 4096]);
    }
}
