//! Runs a real program, and measures it with every process that it starts.

use std::io;
use std::process::{Command, ExitStatus};
use std::time::{Duration, Instant};

use hashbrown::{HashMap, HashSet};
use rustix::process::{
    Pid, Signal, WaitOptions, getpid, kill_process, set_child_subreaper, waitpid,
};

use super::child::Child;
use super::resident::{self, Counter};
use super::{clock, interrupt};

/// Memory is read this often, unless the reading itself is slow.
const TICK: Duration = Duration::from_millis(4);
/// A reading is followed by a pause this many times as long, so that it hardly slows the program.
const PAUSE_FACTOR: u32 = 20;
/// How long the processes that are left get to end, after each signal.
const GRACE: Duration = Duration::from_secs(1);

/// What one run used, in all of its processes. A page that they share counts once.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct Usage {
    pub(crate) peak_bytes: u64,
    pub(crate) mean_bytes: u64,
    pub(crate) cpu_seconds: f64,
    pub(crate) wall_seconds: f64,
    /// None if we had to end it.
    pub(crate) status: Option<ExitStatus>,
}

impl Usage {
    pub(crate) fn is_success(&self) -> bool {
        self.status.is_some_and(|status| status.success())
    }
}

/// Runs a command until it ends, its time is up, or a caught Ctrl-C comes. Then it ends whatever
/// the command has left running. This process must start no other meanwhile.
pub(crate) fn run(command: &mut Command, patience: Duration) -> io::Result<Usage> {
    // A daemon then becomes our child as it leaves its parent, and so stays in sight.
    set_child_subreaper(Some(getpid()))?;
    let mut tree = Tree {
        outsiders: processes()?,
        members: HashMap::new(),
        next_sharing: Instant::now(),
    };
    let (start, cpu_before) = (Instant::now(), clock::cpu_of_children());
    let mut child = Child::new(command.spawn()?.id())?;
    let (mut usage, mut byte_seconds, mut read_seconds) = (Usage::default(), 0.0, 0.0);
    while start.elapsed() < patience && !interrupt::is_requested() {
        let began = Instant::now();
        tree.follow(Some(child.pid()))?;
        let pause = TICK.max(began.elapsed().min(TICK) * PAUSE_FACTOR / 4);
        let (bytes, peak_of_one) = tree.read();
        usage.peak_bytes = usage.peak_bytes.max(bytes).max(peak_of_one);
        let ending = child.wait(pause)?;
        // A process shows no memory while Linux takes it apart, which is slow for a large one.
        if bytes > 0 {
            let seconds = began.elapsed().as_secs_f64();
            byte_seconds += bytes as f64 * seconds;
            read_seconds += seconds;
        }
        if let Some(ending) = ending {
            usage.status = Some(ending.unwrap_or_default());
            break;
        }
    }
    usage.wall_seconds = start.elapsed().as_secs_f64();
    usage.mean_bytes = (byte_seconds / read_seconds) as u64;
    tree.end()?;
    // If `tree` has already reaped the child, this lets `child` find that out.
    child.wait(Duration::ZERO)?;
    usage.cpu_seconds = (clock::cpu_of_children() - cpu_before).as_secs_f64();
    Ok(usage)
}

struct LiveProcess {
    counter: Counter,
    /// Until it calls exec, a child of `vfork` shows all its parent's pages as its own. So a child
    /// counts only from its second reading.
    readings: u32,
    /// The part of its resident bytes that is other processes' share, as last read.
    shared_bytes: u64,
}

/// Our descendants.
struct Tree {
    members: HashMap<u32, LiveProcess>,
    /// The processes that are known not to be our descendants.
    outsiders: HashSet<u32>,
    /// When the shared bytes are read again.
    next_sharing: Instant,
}

impl Tree {
    /// Finds new members, and reaps those that have ended but for the one that is `awaited`.
    fn follow(&mut self, awaited: Option<u32>) -> io::Result<()> {
        let others = self.members.keys().filter(|&&pid| Some(pid) != awaited);
        for pid in others.filter_map(|&pid| Pid::from_raw(pid as i32)) {
            // This fails for one that has a parent still.
            let _ = waitpid(Some(pid), WaitOptions::NOHANG);
        }
        let (all, before) = (processes()?, self.members.len());
        self.outsiders.retain(|pid| all.contains(pid));
        self.members.retain(|pid, _| all.contains(pid));
        if self.members.len() < before {
            self.next_sharing = Instant::now();
        }
        let is_new = |pid: &u32| !self.members.contains_key(pid) && !self.outsiders.contains(pid);
        let mut new: Vec<u32> = all.into_iter().filter(is_new).collect();
        new.sort_unstable();
        for (pid, parent) in new
            .into_iter()
            .filter_map(|pid| Some((pid, parent_of(pid)?)))
        {
            // If the parent is not yet known as a member or an outsider, the process is looked at
            // again next time.
            if parent == std::process::id() || self.members.contains_key(&parent) {
                let member = |counter| LiveProcess {
                    counter,
                    readings: u32::from(Some(pid) == awaited),
                    shared_bytes: 0,
                };
                self.members
                    .extend(Counter::of(pid).map(|it| (pid, member(it))));
            } else if parent == 0 || self.outsiders.contains(&parent) {
                self.outsiders.insert(pid);
            }
        }
        Ok(())
    }

    /// The resident bytes of all, and the most that any one has had.
    fn read(&mut self) -> (u64, u64) {
        let began = Instant::now();
        let has_newcomer = self.members.values().any(|it| it.readings == 1);
        if has_newcomer || began >= self.next_sharing {
            let is_alone = self.members.len() == 1;
            for (&pid, member) in &mut self.members {
                member.shared_bytes = if is_alone {
                    0
                } else {
                    resident::share_of_others(pid)
                };
            }
            self.next_sharing = Instant::now() + began.elapsed() * PAUSE_FACTOR;
        }
        let (mut bytes, mut peak_of_one) = (0, 0);
        for (&pid, member) in &mut self.members {
            if member.readings > 0 {
                bytes += member.counter.bytes().saturating_sub(member.shared_bytes);
                peak_of_one = resident::peak_of(pid).max(peak_of_one);
            }
            member.readings = member.readings.saturating_add(1);
        }
        (bytes, peak_of_one)
    }

    fn end(&mut self) -> io::Result<()> {
        for signal in [Signal::TERM, Signal::KILL] {
            let (start, mut signalled) = (Instant::now(), HashSet::new());
            self.follow(None)?;
            while !self.members.is_empty() && start.elapsed() < GRACE {
                let new = self.members.keys().filter(|&&pid| signalled.insert(pid));
                for pid in new.filter_map(|&pid| Pid::from_raw(pid as i32)) {
                    // It may have ended just now.
                    let _ = kill_process(pid, signal);
                }
                std::thread::sleep(TICK);
                self.follow(None)?;
            }
        }
        Ok(())
    }
}

fn processes() -> io::Result<HashSet<u32>> {
    let entries = std::fs::read_dir("/proc")?.flatten();
    Ok(entries
        .filter_map(|it| it.file_name().to_str()?.parse().ok())
        .collect())
}

fn parent_of(pid: u32) -> Option<u32> {
    let stat = std::fs::read(format!("/proc/{pid}/stat")).ok()?;
    // The state and the parent follow the name, which is in brackets and may hold anything.
    let rest = stat.rsplit(|&byte| byte == b')').next()?;
    str::from_utf8(rest)
        .ok()?
        .split_whitespace()
        .nth(1)?
        .parse()
        .ok()
}
