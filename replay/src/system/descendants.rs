//! Follows a command, and every process that comes of it.

use std::io;
use std::path::PathBuf;
use std::time::{Duration, Instant};

use hashbrown::{HashMap, HashSet};
use procfs_core::process::{MMPermissions, MMapPath, MemoryMaps, Stat};
use procfs_core::{FromBufRead, FromRead};
use rustix::process::{
    Pid, Signal, WaitOptions, getpid, kill_process, set_child_subreaper, waitpid,
};

use super::resident::Counter;

/// How long the processes that are left get to end, after each signal.
const GRACE: Duration = Duration::from_secs(1);
const TICK: Duration = Duration::from_millis(4);

pub(super) struct Descendant {
    pub(super) counter: Counter,
    /// How often it has been found. Until it calls exec, a child of `vfork` shows all its parent's
    /// pages as its own.
    sightings: u32,
    /// Whether it comes of the load, and not of the command.
    is_load: bool,
}

/// The processes that we start from now on, and theirs. They are ended when this is dropped.
pub(super) struct Descendants {
    members: HashMap<u32, Descendant>,
    /// The processes that are known not to be among them.
    outsiders: HashSet<u32>,
    /// The command and its load, which their owners reap.
    pub(super) command: Option<u32>,
    pub(super) load: Option<u32>,
}

impl Descendants {
    pub(super) fn new() -> io::Result<Descendants> {
        // A daemon then becomes our child as it leaves its parent, and so stays in sight.
        set_child_subreaper(Some(getpid()))?;
        Ok(Descendants {
            members: HashMap::new(),
            outsiders: processes()?,
            command: None,
            load: None,
        })
    }

    /// Finds new members, and reaps those that have ended.
    pub(super) fn follow(&mut self) -> io::Result<()> {
        let is_owned = |pid: u32| [self.command, self.load].contains(&Some(pid));
        for (&pid, member) in &mut self.members {
            member.sightings = member.sightings.saturating_add(1);
            if let Some(pid) = Pid::from_raw(pid as i32).filter(|_| !is_owned(pid)) {
                // This fails for one that has a parent still.
                let _ = waitpid(Some(pid), WaitOptions::NOHANG);
            }
        }
        let all = processes()?;
        self.outsiders.retain(|pid| all.contains(pid));
        self.members.retain(|pid, _| all.contains(pid));
        let is_new = |pid: &u32| !self.members.contains_key(pid) && !self.outsiders.contains(pid);
        let mut new: Vec<u32> = all.into_iter().filter(is_new).collect();
        new.sort_unstable();
        for (pid, parent) in new
            .into_iter()
            .filter_map(|pid| Some((pid, stat(pid)?.ppid as u32)))
        {
            // If the parent is not yet known as a member or an outsider, the process is looked at
            // again next time.
            let of_load = self.members.get(&parent).map(|it| it.is_load);
            if parent == std::process::id() || of_load.is_some() {
                let member = |counter| Descendant {
                    counter,
                    sightings: 1 + u32::from(is_owned(pid)),
                    is_load: of_load.unwrap_or(self.load == Some(pid)),
                };
                self.members
                    .extend(Counter::of(pid).map(|it| (pid, member(it))));
            } else if parent == 0 || self.outsiders.contains(&parent) {
                self.outsiders.insert(pid);
            }
        }
        Ok(())
    }

    /// The processes of the command, and not those of its load.
    pub(super) fn of_command(&self) -> impl Iterator<Item = u32> {
        (self.members.iter()).filter_map(|(&pid, it)| (!it.is_load).then_some(pid))
    }

    /// Those of them whose memory counts.
    pub(super) fn counted(&self) -> impl Iterator<Item = (u32, &Counter)> {
        let counted = self
            .members
            .iter()
            .filter(|(_, it)| it.sightings > 1 && !it.is_load);
        counted.map(|(&pid, it)| (pid, &it.counter))
    }

    pub(super) fn signal(&self, signal: Signal) {
        for pid in self
            .members
            .keys()
            .filter_map(|&pid| Pid::from_raw(pid as i32))
        {
            // It may have ended just now.
            let _ = kill_process(pid, signal);
        }
    }
}

impl Drop for Descendants {
    fn drop(&mut self) {
        (self.command, self.load) = (None, None);
        let (start, mut is_asked) = (Instant::now(), false);
        while self.follow().is_ok() && !self.members.is_empty() && start.elapsed() < 2 * GRACE {
            if start.elapsed() >= GRACE {
                self.signal(Signal::KILL);
            } else if !std::mem::replace(&mut is_asked, true) {
                self.signal(Signal::TERM);
            }
            std::thread::sleep(TICK);
        }
    }
}

fn processes() -> io::Result<HashSet<u32>> {
    let entries = std::fs::read_dir("/proc")?.flatten();
    Ok(entries
        .filter_map(|it| it.file_name().to_str()?.parse().ok())
        .collect())
}

pub(super) fn stat(pid: u32) -> Option<Stat> {
    Stat::from_file(format!("/proc/{pid}/stat")).ok()
}

/// The files whose code a process has mapped, by its own paths. There are none once it has ended.
pub(crate) fn code_files(pid: u32) -> Vec<PathBuf> {
    // A path may hold any bytes.
    let bytes = std::fs::read(format!("/proc/{pid}/maps")).unwrap_or_default();
    let maps = MemoryMaps::from_buf_read(String::from_utf8_lossy(&bytes).as_bytes());
    let files = maps
        .into_iter()
        .flatten()
        .filter_map(|it| match it.pathname {
            MMapPath::Path(path) if it.perms.contains(MMPermissions::EXECUTE) => Some(path),
            _ => None,
        });
    files.collect()
}
