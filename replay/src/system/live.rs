//! Runs a real program, and measures it with every process that it starts.

use std::collections::BTreeSet;
use std::ffi::OsStr;
use std::fmt;
use std::fs::File;
use std::io::{Read, Seek, SeekFrom};
use std::path::PathBuf;
use std::process::{Command, ExitStatus, Stdio};
use std::time::{Duration, Instant};

use hashbrown::HashMap;

use super::child::Child;
use super::descendants::{Descendants, code_files, stat};
use super::load::{FailedLoad, Load, as_stopped};
use super::resident::{self, Resident};
use super::timeline::Timeline;
use super::{clock, interrupt};
use crate::Error;
use crate::units::{Seconds, shortened};

/// Memory is read this often, unless the reading itself is slow.
const TICK: Duration = Duration::from_millis(4);
/// A reading is followed by a pause this many times as long, so that it hardly slows the program.
const PAUSE_FACTOR: u32 = 20;
/// A process is loading its libraries until it has the C library, or is larger than this.
const LOADER_BYTES: u64 = 2 << 20;

/// What one run used, in all of its processes. A page that they share counts once.
#[derive(Clone, Debug, Default, PartialEq)]
pub(crate) struct LiveRun {
    pub(crate) peak_bytes: u64,
    pub(crate) mean_bytes: u64,
    /// The most that was seen of memory which is no file's.
    pub(crate) anonymous_bytes: u64,
    pub(crate) cpu_seconds: f64,
    pub(crate) wall_seconds: f64,
    /// None if we had to end it.
    pub(crate) status: Option<ExitStatus>,
    /// As [`last_words`] gives them.
    pub(crate) last_words: String,
    /// The programs and libraries that its processes ran.
    pub(crate) files: BTreeSet<PathBuf>,
    pub(crate) has_threads: bool,
}

impl LiveRun {
    pub(crate) fn is_success(&self) -> bool {
        self.status.is_some_and(|status| status.success())
    }
}

/// How it ended, to follow "the command".
impl fmt::Display for LiveRun {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.status {
            None => write!(f, "did not end within {}", Seconds(self.wall_seconds)),
            Some(status) => write!(f, "ended with {status}{}", self.last_words),
        }
    }
}

/// A library or a variable that was given to a command, and did not reach the program.
#[derive(Debug, thiserror::Error)]
#[error("the command's largest process ran without {0}")]
pub(crate) struct Lacks(String);

/// Runs a command until it ends, its time is up, or a caught signal comes. With a `load`, the command
/// is a server, and is stopped after that. Then it ends whatever is left running. It is an error unless
/// the largest process has the variables that the command sets, and the libraries that they preload.
/// This process must start no other meanwhile.
pub(crate) fn run(
    command: &mut Command,
    load: Option<&OsStr>,
    patience: Duration,
) -> Result<LiveRun, Error> {
    let name = format!("running {:?}", command.get_program());
    let failed = || Error::io(&name);
    let copy = |file: &File| file.try_clone().map_err(failed());
    let mut errors = tempfile::tempfile().map_err(failed())?;
    let mut load_output = tempfile::tempfile().map_err(failed())?;
    let mut load = load
        .zip(Some(copy(&load_output)?))
        .map(|(it, output)| Load::new(it, output));
    command
        .stdin(Stdio::null())
        .stdout(Stdio::null())
        .stderr(copy(&errors)?);
    let mut all = Descendants::new().map_err(failed())?;
    let (start, cpu_before) = (Instant::now(), clock::cpu_of_children());
    let mut child = (command.spawn().and_then(|it| Child::new(it.id()))).map_err(failed())?;
    all.command = Some(child.pid());
    let (mut meter, mut status) = (LiveMeter::default(), None);
    while start.elapsed() < patience && !interrupt::is_requested() {
        let began = Instant::now();
        all.follow().map_err(failed())?;
        let is_over = match &mut load {
            Some(load) => !load.step(&mut all).map_err(failed())?,
            None => false,
        };
        let pause = TICK.max(began.elapsed().min(TICK) * PAUSE_FACTOR / 4);
        meter.read(&all, start.elapsed().as_micros() as u64)?;
        meter.inspect(&all, command);
        match status {
            None => {
                status = child
                    .wait(pause)
                    .map_err(failed())?
                    .map(Option::unwrap_or_default)
            }
            Some(_) => std::thread::sleep(pause),
        }
        if is_over || load.is_none() && status.is_some() {
            meter.run.status = status.map(|it| if is_over { as_stopped(it) } else { it });
            break;
        }
    }
    let (run, wall_seconds) = (meter.run, start.elapsed().as_secs_f64());
    drop(all);
    // If `all` has already reaped the child, this lets `child` find that out.
    child.wait(Duration::ZERO).map_err(failed())?;
    let cpu_of_load = load.as_ref().map_or(Duration::ZERO, |it| it.cpu);
    if let Some(failure) = load
        .and_then(|it| it.result.err())
        .filter(|_| run.status.is_some())
    {
        let is_own = matches!(failure, FailedLoad::Failed(_));
        let words = last_words(if is_own {
            &mut load_output
        } else {
            &mut errors
        });
        return Err(Error::new(format!("{failure}{words}")));
    }
    // A command that fails at once may never have started the program.
    meter
        .lack
        .filter(|_| run.is_success())
        .map_or(Ok(()), Err)?;
    let cpu = (clock::cpu_of_children() - cpu_before).saturating_sub(cpu_of_load);
    Ok(LiveRun {
        peak_bytes: meter.memory.peak().max(run.peak_bytes),
        mean_bytes: meter.memory.mean(0..meter.end),
        cpu_seconds: cpu.as_secs_f64(),
        wall_seconds,
        last_words: last_words(&mut errors),
        ..run
    })
}

/// What is known of a run so far.
#[derive(Default)]
struct LiveMeter {
    run: LiveRun,
    memory: Timeline,
    /// The time of the last reading that showed any memory.
    end: u64,
    /// By how much the sum of the resident bytes counts shared pages too often, among which
    /// processes, and when that is read again.
    shared_bytes: u64,
    sharers: BTreeSet<u32>,
    next_sharing: Option<Instant>,
    /// The size of each process when it was last inspected, and the largest of those.
    inspected: HashMap<u32, u64>,
    largest_bytes: u64,
    /// What the largest lacked.
    lack: Option<Error>,
}

impl LiveMeter {
    fn read(&mut self, all: &Descendants, micros: u64) -> Result<(), Error> {
        let (began, pids) = (
            Instant::now(),
            BTreeSet::from_iter(all.counted().map(|it| it.0)),
        );
        let resident = || {
            all.counted()
                .map(|(_, counter)| counter.bytes())
                .sum::<u64>()
        };
        let sum = resident();
        if pids != self.sharers || Some(began) >= self.next_sharing {
            let exact = Resident::of(pids.iter().copied())?;
            // One may end while they are read, and its pages are not shared for that.
            let excess = sum.min(resident()).saturating_sub(exact.total);
            self.shared_bytes = if pids.len() > 1 { excess } else { 0 };
            self.run.anonymous_bytes = self.run.anonymous_bytes.max(exact.anonymous);
            self.next_sharing = Some(Instant::now() + began.elapsed() * PAUSE_FACTOR);
        }
        let peaks = pids.iter().copied().map(resident::peak_of);
        (self.run.peak_bytes, self.sharers) = (peaks.fold(self.run.peak_bytes, u64::max), pids);
        // A process shows no memory while Linux takes it apart, which is slow for a large one.
        if sum > self.shared_bytes {
            self.end = micros;
            self.memory.set(micros, sum - self.shared_bytes);
        }
        Ok(())
    }

    /// Looks into each process whose size has changed by a quarter, as it does at an exec.
    fn inspect(&mut self, all: &Descendants, command: &Command) {
        for (pid, counter) in all.counted() {
            let (bytes, before) = (counter.bytes(), self.inspected.entry(pid).or_default());
            if bytes.abs_diff(*before) <= *before / 4 {
                continue;
            }
            let files = code_files(pid);
            if bytes <= LOADER_BYTES
                && !files
                    .iter()
                    .any(|it| it.to_string_lossy().contains("/libc."))
            {
                continue;
            }
            self.run.has_threads |= stat(pid).is_some_and(|it| it.num_threads > 1);
            let lack = check_variables(pid, &files, command).err();
            self.run.files.extend(files);
            *before = bytes;
            // What we saw counts only if the process has not ended or called exec meanwhile.
            if bytes >= self.largest_bytes && counter.bytes() >= bytes {
                (self.largest_bytes, self.lack) = (bytes, lack);
            }
        }
    }
}

/// The allocator that wins in a list of preloads, as in `libtcmalloc`.
fn first_malloc(preloads: &str) -> Option<&str> {
    let files = preloads.split([':', ' ']);
    let mut names = files.filter_map(|it| it.rsplit('/').next()?.split(['.', '_', '-']).next());
    names.find(|it| it.ends_with("malloc"))
}

/// Whether a process has the variables that its command sets. A script may drop them, and so does
/// the loader for a program with privileges.
fn check_variables(pid: u32, files: &[PathBuf], command: &Command) -> Result<(), Error> {
    for (name, value) in command
        .get_envs()
        .filter_map(|(name, value)| Some((name, value?)))
    {
        let [name, value] = [name, value].map(|it| it.to_string_lossy());
        let path = format!("/proc/{pid}/environ");
        let environment = std::fs::read(&path).map_err(Error::io(path))?;
        let environment = String::from_utf8_lossy(&environment);
        if name == "LD_PRELOAD" {
            for library in value.split([':', ' ']).filter(|it| it.starts_with('/')) {
                let real = std::fs::canonicalize(library).unwrap_or_else(|_| library.into());
                if !files.contains(&real) {
                    return Err(Lacks(library.to_owned()).into());
                }
            }
            let mut entries = environment.split('\0');
            let actual = entries.find_map(|it| it.strip_prefix("LD_PRELOAD="));
            if let Some((ours, first)) = first_malloc(&value).zip(actual.and_then(first_malloc))
                && ours != first
            {
                return Err(Lacks(format!("{ours}, as it preloads {first} ahead of that")).into());
            }
            continue;
        }
        // A server that sets its title writes over this, and then it shows nothing.
        let is_intact = environment
            .split_terminator('\0')
            .all(|it| it.contains('='));
        // glibc puts a null in the place of each colon between its tunables.
        let entries = format!(":{}", environment.replace('\0', ":"));
        if is_intact && !entries.contains(&format!(":{name}={value}:")) {
            return Err(Lacks(format!("{name}={value}")).into());
        }
    }
    Ok(())
}

/// The last line of what a command wrote to a file, to end a sentence with.
pub(crate) fn last_words(file: &mut File) -> String {
    let mut end = Vec::new();
    // Whatever cannot be read is only missing from a message.
    let _ = file
        .seek(SeekFrom::End(-4096))
        .or_else(|_| file.seek(SeekFrom::Start(0)));
    let _ = file.read_to_end(&mut end);
    let end = String::from_utf8_lossy(&end);
    let line = end.lines().map(str::trim).rfind(|line| !line.is_empty());
    line.map_or(String::new(), |it| {
        format!(", saying {:?}", shortened(it.to_owned(), 200))
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_first_allocator_among_the_preloads_wins_by_any_of_its_names() {
        let first = first_malloc("/a.so libtcmalloc_minimal.so.4:/lib/libjemalloc.so.2");
        assert_eq!(first, Some("libtcmalloc"));
        assert_eq!(first_malloc("/opt/malloc/libstdc++.so.6"), None);
    }
}
