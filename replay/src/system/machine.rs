//! The machine that a replay is as on, and what this one has to offer it.

use heapreplay_format::Event;
use once_cell::race::OnceBox;
use rustix::mm::{Advice, madvise};
use rustix::param::page_size;
use rustix::process::{Resource, getrlimit};
use serde::{Deserialize, Serialize};
use sysinfo::{Pid, Process, ProcessRefreshKind, ProcessesToUpdate, System};

use super::disguise::Disguise;

/// The most cores that Linux can have.
pub(crate) const MAX_CORES: u64 = 8192;

/// When a process gets transparent huge pages, in the order of Linux's file.
#[derive(
    Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, strum::Display, strum::EnumString,
)]
#[serde(rename_all = "lowercase")]
#[strum(serialize_all = "lowercase", ascii_case_insensitive)]
pub(crate) enum HugePages {
    Always,
    Madvise,
    Never,
}

/// What an allocator's memory depends on, as far as it is known. The names are JSON keys.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Machine {
    /// Those that the process may use.
    pub(crate) cores: Option<u64>,
    pub(crate) online_cores: Option<u64>,
    pub(crate) huge_pages: Option<HugePages>,
    /// Whether the process turns them off for itself, as MariaDB and Redis do.
    pub(crate) refuses_huge_pages: bool,
    pub(crate) page_size: Option<u64>,
}

/// What this machine cannot give a replay.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(crate) enum Shortfall {
    Cores,
    HugePages,
    PageSize,
}

impl Machine {
    /// It is read as the recorder reads it. Without that, nothing is known of it.
    pub(crate) fn here() -> Machine {
        static HERE: OnceBox<Machine> = OnceBox::new();
        *HERE.get_or_init(|| {
            #[cfg(feature = "cli")]
            let events = heapreplay_recorder::Host::inspect().describe(std::process::id());
            #[cfg(not(feature = "cli"))]
            let events: [Event; 0] = [];
            let mut machine = Machine::default();
            events.iter().for_each(|event| machine.note(event));
            if machine.has_no_huge_pages() || machine.huge_pages.is_none() {
                (machine.huge_pages, machine.refuses_huge_pages) = (Some(HugePages::Never), false);
            }
            Box::new(machine)
        })
    }

    pub(crate) fn note(&mut self, event: &Event) {
        let count = |cores: u64| (cores > 0).then_some(cores.min(MAX_CORES));
        match event {
            Event::Host {
                cores,
                huge_pages,
                page_size,
            } => {
                self.online_cores = count(*cores);
                self.huge_pages = huge_pages.to_string().parse().ok();
                self.page_size = Some(*page_size).filter(|&bytes| bytes > 0);
            }
            Event::Machine { cores, huge_pages } => {
                // Allocators count the cores as they start, before a program pins its threads.
                self.cores = self.cores.or(count(*cores));
                let own = huge_pages.to_string().parse().ok();
                self.huge_pages = self.huge_pages.or(own);
                self.refuses_huge_pages |= own == Some(HugePages::Never) && own != self.huge_pages;
                // The releases that logged no host ran only on x86-64.
                self.page_size = self.page_size.or(Some(4096));
            }
            _ => {}
        }
    }

    /// With whatever `other` knows and this does not.
    pub(crate) fn or(self, other: Machine) -> Machine {
        let cores = self.cores.or(other.cores);
        Machine {
            cores,
            online_cores: self.online_cores.or(other.online_cores).max(cores),
            huge_pages: self.huge_pages.or(other.huge_pages),
            refuses_huge_pages: self.refuses_huge_pages || other.refuses_huge_pages,
            page_size: self.page_size.or(other.page_size),
        }
    }

    /// As it is replayed: what is not known is as here.
    pub(crate) fn or_here(self) -> Machine {
        self.or(Machine::here())
    }

    pub(crate) fn has_no_huge_pages(self) -> bool {
        self.refuses_huge_pages || self.huge_pages == Some(HugePages::Never)
    }

    /// What makes this machine look like that one, if they differ and it can be done.
    pub(crate) fn disguise(self) -> Option<Disguise> {
        let (it, here) = (self.or_here(), Machine::here());
        let differs = (it.cores, it.online_cores, it.huge_pages)
            != (here.cores, here.online_cores, here.huge_pages);
        let advice = match (it.huge_pages?, here.huge_pages?) {
            _ if it.refuses_huge_pages => 0,
            (HugePages::Always, HugePages::Madvise) => libc::MADV_HUGEPAGE,
            (HugePages::Madvise, HugePages::Always) => libc::MADV_NOHUGEPAGE,
            _ => 0,
        };
        (differs && Disguise::is_possible()).then_some(Disguise {
            cores: it.cores?,
            online: it.online_cores?,
            mode: it.huge_pages? as u64,
            advice: advice as u64,
        })
    }

    /// What a replay as on that machine lacked here, if its memory depends on it. It `is_bare` if it
    /// had no disguise.
    pub(crate) fn shortfall(
        self,
        is_bare: bool,
        has_threads: bool,
        asks_for_huge_pages: bool,
    ) -> Option<Shortfall> {
        let (it, here) = (self.or_here(), Machine::here());
        let uses_huge_pages = asks_for_huge_pages || it.huge_pages == Some(HugePages::Always);
        let is_other_mode = !it.has_no_huge_pages() && it.huge_pages != here.huge_pages;
        if it.page_size != here.page_size {
            Some(Shortfall::PageSize)
        } else if is_other_mode && (is_bare || uses_huge_pages && here.has_no_huge_pages()) {
            Some(Shortfall::HugePages)
        } else {
            let is_other_count = (it.cores, it.online_cores) != (here.cores, here.online_cores);
            (is_bare && has_threads && is_other_count).then_some(Shortfall::Cores)
        }
    }
}

/// The default memory budget: the machine's memory, or less if a control group above this process
/// or a limit on its address space allows less.
pub(crate) fn memory() -> u64 {
    static BYTES: OnceBox<u64> = OnceBox::new();
    *BYTES.get_or_init(|| {
        let limits = [allowed_memory(), getrlimit(Resource::As).current];
        Box::new(limits.into_iter().flatten().min().unwrap_or(u64::MAX))
    })
}

fn allowed_memory() -> Option<u64> {
    let (mut system, us) = (System::new().ok()?, Pid::from_u32(std::process::id()));
    system.refresh_memory();
    let nothing_more = ProcessRefreshKind::nothing().without_tasks();
    system.refresh_processes_specifics(ProcessesToUpdate::Some(&[us]), false, nothing_more);
    let group = system.process(us).and_then(Process::cgroup_limits);
    let bytes = group.map_or(system.total_memory(), |group| group.total_memory);
    (bytes > 0).then_some(bytes)
}

/// Whether `ulimit -v` or `-d` is in force, so that what one mapping takes another cannot have.
pub(crate) fn has_address_space_limit() -> bool {
    let limits = [Resource::As, Resource::Data].map(getrlimit);
    limits.iter().any(|limit| limit.current.is_some())
}

/// Asks for huge pages under a large block of ours. Tables are used at random, so with small pages
/// most lookups miss the TLB. It is only advice, and harmless on a null block.
#[inline]
pub(crate) fn prefer_huge_pages(block: *mut u8, size: usize) {
    if size >= 4 << 20 {
        let slack = block.addr() % page_size();
        let start = block.wrapping_sub(slack).cast();
        // SAFETY: this advice changes neither the contents nor the protection of any memory.
        let _ = unsafe { madvise(start, size + slack, Advice::LinuxHugepage) };
    }
}
