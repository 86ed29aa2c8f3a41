//! Reads what Linux tells about another process. `/proc/TID` serves for any of its threads.
//!
//! Nothing here holds a process's memory map for long, so `smaps` is not read: that walks all the
//! pages of a mapping in one go, while `maps` lets go after a few lines, and `pagemap` after each
//! page table.

use std::fs::{self, File};
use std::io;
use std::ops::Range;
use std::os::unix::fs::FileExt;
use std::path::PathBuf;
use std::sync::LazyLock;

use heapreplay_format::Event;
use procfs_core::process::{self, MemoryMap, MemoryMaps, MemoryPageFlags, Stat};
use procfs_core::{FromBufRead, FromRead};
use rustix::param::page_size;

use crate::wire::probe::MAX_EMPTY_BYTES;
use crate::wire::sys;

pub(super) type Pid = u32;

/// What holds for every process of a recording.
#[derive(Clone, Copy)]
pub struct Host {
    huge_pages: &'static str,
    /// The collector's own status. The command starts with the same cores and seccomp filters.
    own: Status,
}

impl Host {
    /// Reads it now.
    pub fn inspect() -> Host {
        let mode_in = |folder: &str| {
            let path = format!("/sys/kernel/mm/transparent_hugepage/{folder}/enabled");
            let modes = fs::read_to_string(path).ok()?;
            let is_chosen = |mode: &&str| modes.contains(&format!("[{mode}]"));
            ["always", "madvise", "never"].into_iter().find(is_chosen)
        };
        // From Linux 6.8 each size has a mode of its own, unless that says `inherit`.
        let kibibytes = page_size() / 8 * page_size() / 1024;
        let chosen = mode_in(&format!("hugepages-{kibibytes}kB")).or_else(|| mode_in("."));
        Host {
            huge_pages: chosen.unwrap_or(""),
            own: Status::read(std::process::id()).unwrap_or_default(),
        }
    }

    /// How many seccomp filters the command is under before it adds any.
    pub(crate) fn filters(&self) -> u32 {
        self.own.filters
    }

    pub(super) fn machine(&self, status: &Status) -> Event {
        let huge_pages = status.refuses_huge_pages.then_some("never");
        Event::Machine {
            cores: status.cores,
            huge_pages: huge_pages.unwrap_or(self.huge_pages).into(),
        }
    }

    /// Describes the machine as the process sees it or, if the process has gone, as the collector
    /// does.
    pub fn describe(&self, pid: Pid) -> [Event; 2] {
        let whole = Event::Host {
            cores: online_cores(),
            huge_pages: self.huge_pages.into(),
            page_size: page_size() as u64,
        };
        [whole, self.machine(&Status::read(pid).unwrap_or(self.own))]
    }
}

/// `sysconf` will not do, as in glibc 2.34 it counts only the cores that we may use.
fn online_cores() -> u64 {
    static COUNT: LazyLock<Option<u64>> = LazyLock::new(|| {
        let list = fs::read_to_string("/sys/devices/system/cpu/online").ok()?;
        let counts = list.trim().split(',').map(|range| {
            let (first, last) = range.split_once('-').unwrap_or((range, range));
            (last.parse::<u64>().ok()? + 1).checked_sub(first.parse().ok()?)
        });
        counts.sum()
    });
    // SAFETY: it only asks.
    COUNT.unwrap_or_else(|| unsafe { libc::sysconf(libc::_SC_NPROCESSORS_ONLN) } as u64)
}

fn read_text(thread: Pid, name: &str) -> io::Result<String> {
    // A path or a thread's name may hold any bytes.
    let bytes = fs::read(format!("/proc/{thread}/{name}"))?;
    Ok(String::from_utf8_lossy(&bytes).into())
}

/// From `/proc/TID/status`, which takes microseconds and no lock. Sizes are in bytes.
#[derive(Clone, Copy, Default, PartialEq)]
pub(crate) struct Status {
    pub(super) resident: u64,
    pub(super) peak_resident: u64,
    pub(super) anonymous: u64,
    pub(super) filters: u32,
    pub(super) cores: u64,
    pub(super) refuses_huge_pages: bool,
}

impl Status {
    pub(super) fn read(thread: Pid) -> io::Result<Status> {
        Status::parse(&read_text(thread, "status")?)
    }

    pub(super) fn parse(text: &str) -> io::Result<Status> {
        let status = process::Status::from_buf_read(text.as_bytes()).map_err(io::Error::other)?;
        // Reserved huge pages are in none of Linux's other figures.
        let bytes = |size: Option<u64>| {
            let kibibytes = (size.unwrap_or(0)).saturating_add(status.hugetlbpages.unwrap_or(0));
            kibibytes.min(1 << 50) << 10
        };
        let allowed = status.cpus_allowed.iter().flatten();
        let allowed: u64 = allowed.map(|bits| u64::from(bits.count_ones())).sum();
        // Before Linux 5.9 there is only the mode, and no count.
        let count = (text.lines()).find_map(|line| line.strip_prefix("Seccomp_filters:"));
        let count = count.and_then(|count| count.trim().parse().ok());
        Ok(Status {
            resident: bytes(status.vmrss),
            peak_resident: bytes(status.vmhwm),
            anonymous: bytes(status.rssanon),
            filters: count.unwrap_or(status.seccomp.unwrap_or(0).min(1)),
            // The mask can name cores that are not there.
            cores: allowed.min(online_cores()),
            refuses_huge_pages: status.thp_enabled == Some(false),
        })
    }
}

/// The processes that have this pid in a namespace below ours.
pub(super) fn with_inner_pid(inner: Pid) -> impl Iterator<Item = Pid> {
    let entries = fs::read_dir("/proc").into_iter().flatten().flatten();
    entries.filter_map(move |entry| {
        let pid = entry.file_name().to_str()?.parse().ok()?;
        let status = read_text(pid, "status").ok()?;
        let pids = process::Status::from_buf_read(status.as_bytes())
            .ok()?
            .nspid?;
        (*pids.get(1..)?.last()? as Pid == inner).then_some(pid)
    })
}

/// Whether a fatal signal is taking the thread down.
pub(super) fn is_being_killed(thread: Pid) -> bool {
    /// The kernel's flag for a thread that has taken a fatal signal.
    const PF_SIGNALED: u32 = 0x400;
    let stat = Stat::from_file(format!("/proc/{thread}/stat"));
    stat.is_ok_and(|stat| {
        stat.flags & PF_SIGNALED != 0 || stat.signal & 1 << (libc::SIGKILL - 1) != 0
    })
}

pub(super) fn parent_of(pid: Pid) -> Option<Pid> {
    let stat = Stat::from_file(format!("/proc/{pid}/stat")).ok()?;
    stat.ppid.try_into().ok()
}

pub(super) fn exists(pid: Pid) -> bool {
    let pid = rustix::process::Pid::from_raw(pid.try_into().unwrap_or(0));
    pid.is_some_and(|pid| rustix::process::test_kill_process(pid) != Err(rustix::io::Errno::SRCH))
}

/// The folder that a relative path means to the thread or, if it has gone, to the collector.
pub(super) fn working_folder(thread: Pid) -> io::Result<PathBuf> {
    fs::read_link(format!("/proc/{thread}/cwd")).or_else(|_| std::env::current_dir())
}

/// The processor time that a process has used.
pub(super) fn cpu_micros(pid: Pid) -> Option<u64> {
    let mut clock = 0;
    // SAFETY: it writes the clock's id.
    let is_found = unsafe { libc::clock_getcpuclockid(pid as libc::pid_t, &mut clock) } == 0;
    Some(sys::read_clock(is_found.then_some(clock)?)?.as_micros() as u64)
}

/// The mappings of a process, in order.
pub(super) fn mappings(thread: Pid) -> io::Result<Vec<MemoryMap>> {
    parse_mappings(&read_text(thread, "maps")?)
}

pub(super) fn parse_mappings(text: &str) -> io::Result<Vec<MemoryMap>> {
    let mut mappings: Vec<MemoryMap> = Vec::new();
    for next in MemoryMaps::from_buf_read(text.as_bytes()).map_err(io::Error::other)? {
        // A mapping that grows while the file is read is listed again, and the last counts.
        while (mappings.pop_if(|last| last.address.1 > next.address.0)).is_some() {}
        mappings.push(next);
    }
    Ok(mappings)
}

/// Whose an anonymous page is.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Holders {
    One,
    /// Other processes have it too, or it is the kernel's zero page, having only been read.
    Several,
}

/// `/proc/TID/pagemap`, which has an entry for each page of the address space.
pub(super) struct Pagemap {
    file: File,
    /// The pages whose entries are in the buffer.
    buffered: Range<u64>,
    buffer: Vec<u8>,
}

impl Pagemap {
    pub(super) fn open(thread: Pid) -> io::Result<Pagemap> {
        Ok(Pagemap {
            file: File::open(format!("/proc/{thread}/pagemap"))?,
            buffered: 0..0,
            buffer: Vec::new(),
        })
    }

    /// The runs of resident anonymous pages that `range` overlaps, in order.
    pub(super) fn runs(&mut self, range: Range<u64>) -> io::Result<Vec<(Range<u64>, Holders)>> {
        let size = page_size() as u64;
        let mut runs: Vec<(Range<u64>, Holders)> = Vec::new();
        let (mut first, end) = (range.start / size, range.end.div_ceil(size));
        let mut last_found = first;
        while first < end && first - last_found < MAX_EMPTY_BYTES / size {
            let entries = self.entries(first..end)?;
            for (page, entry) in (first..).zip(entries) {
                let Some(holders) = holders(u64::from_ne_bytes(*entry)) else {
                    continue;
                };
                last_found = page;
                match runs.last_mut() {
                    Some((run, same)) if (run.end, *same) == (page * size, holders) => {
                        run.end += size
                    }
                    _ => runs.push((page * size..(page + 1) * size, holders)),
                }
            }
            first += entries.len() as u64;
        }
        Ok(runs)
    }

    /// The entries of one or more of `pages`, from the first on.
    fn entries(&mut self, pages: Range<u64>) -> io::Result<&[[u8; 8]]> {
        if !self.buffered.contains(&pages.start) {
            // Reading a little ahead saves a call for each of many small ranges.
            let count = (pages.end - pages.start).clamp(64, 1 << 14);
            self.buffer.resize(count as usize * 8, 0);
            let length = self.file.read_at(&mut self.buffer, pages.start * 8)? as u64 / 8;
            if length == 0 {
                return Err(io::ErrorKind::UnexpectedEof.into());
            }
            self.buffered = pages.start..pages.start + length;
        }
        let (start, end) = (self.buffered.start, self.buffered.end.min(pages.end));
        Ok(&self.buffer.as_chunks().0[(pages.start - start) as usize..(end - start) as usize])
    }
}

/// None if the entry is not that of a resident anonymous page.
#[inline(always)]
fn holders(entry: u64) -> Option<Holders> {
    const PRESENT: u64 = MemoryPageFlags::PRESENT.bits();
    const FILE: u64 = MemoryPageFlags::FILE.bits();
    const EXCLUSIVE: u64 = MemoryPageFlags::MMAP_EXCLUSIVE.bits();
    match entry & (PRESENT | FILE) {
        PRESENT if entry & EXCLUSIVE != 0 => Some(Holders::One),
        PRESENT => Some(Holders::Several),
        _ => None,
    }
}

#[test]
fn a_status_of_any_length_is_read_and_reserved_huge_pages_count() {
    let groups: String = (0..20_000).map(|group| format!("{group} ")).collect();
    let line = |line: &str| match line.split(':').next() {
        Some("Groups") => format!("Groups:\t{groups}\n"),
        Some("RssAnon") => "RssAnon:\t100 kB\n".into(),
        Some("HugetlbPages") => String::new(),
        _ => format!("{line}\n"),
    };
    let own = read_text(std::process::id(), "status").unwrap();
    let text = own.lines().map(line).collect::<String>() + "HugetlbPages:\t2048 kB\n";
    assert_eq!(Status::parse(&text).unwrap().anonymous, 2148 << 10);
}
