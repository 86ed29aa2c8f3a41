//! Measures a process's memory from outside, and logs what a replay needs to predict it: the
//! allocator, the machine, the used pages of large blocks, and what was really resident.
//!
//! Each process is *sampled* now and then while it runs. A thread also *pauses* for a measurement
//! just before memory goes out of sight: at the release of a large block, a fork, an exit or an exec.

mod blocks;
mod procfs;
mod residency;
mod schedule;
mod territory;

use std::io;
use std::time::{Duration, Instant};

use heapreplay_format::{Address, Event, Text};

use super::blind_spots::Pid;
use super::lane::Lane;
use super::output::Output;
use crate::wire::segment::LARGE_BYTES;
use blocks::{LargeBlocks, Touch};
pub(crate) use procfs::Host;
use procfs::{Pagemap, Reading, Status};
use residency::Residency;
pub(super) use schedule::Schedule;
use territory::Territory;

/// A process is sampled at a hundredth of its age, within these bounds.
const PERIODS: (Duration, Duration) = (Duration::from_millis(10), Duration::from_millis(100));

/// What a paused thread wants measured.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Subject {
    /// The large block at this address.
    Block(u64),
    /// Every large block.
    Blocks,
    /// Every large block, and the resident memory.
    Process,
}

/// Whether a process's files in `/proc` can be used.
#[derive(Clone, Copy, PartialEq)]
enum Access {
    /// In another pid namespace, its id would lead to some other process.
    Unchecked,
    Granted,
    Denied,
}

/// What is known of one process image's memory.
pub(super) struct Memory {
    /// None if the recording does not measure memory.
    host: Option<Host>,
    access: Access,
    /// Its number in the log, once it has started there.
    process: Option<u32>,
    pid: Pid,
    /// The allocator and its settings, which are logged again for a forked child.
    allocator: Vec<Event>,
    machine: Option<Event>,
    blocks: LargeBlocks,
    territory: Territory,
    residency: Residency,
    /// Whether the blocks were measured for the fork that comes next.
    ready_to_fork: bool,
    /// Whether a fork may have shared written pages that no measurement had seen.
    has_unseen_shared_pages: bool,
    began: Instant,
    sampled: Instant,
    cpu_micros: u64,
    /// Those of the threads that have ended.
    usable_size_calls: u64,
    logged_usage: Option<Event>,
}

impl Memory {
    pub(super) fn new(host: Option<Host>) -> Memory {
        let now = Instant::now();
        Memory {
            host,
            access: match host {
                Some(host) if host.shows_pages => Access::Unchecked,
                _ => Access::Denied,
            },
            process: None,
            pid: 0,
            allocator: Vec::new(),
            machine: None,
            blocks: LargeBlocks::default(),
            territory: Territory::default(),
            residency: Residency::default(),
            ready_to_fork: false,
            has_unseen_shared_pages: false,
            began: now,
            sampled: now,
            cpu_micros: 0,
            usable_size_calls: 0,
            logged_usage: None,
        }
    }

    /// The state of a child that is forked at this point.
    pub(super) fn forked(&mut self) -> Memory {
        let was_ready = std::mem::take(&mut self.ready_to_fork);
        self.has_unseen_shared_pages |= !was_ready && !self.blocks.is_empty();
        self.residency.is_shared = true;
        Memory {
            access: match self.access {
                Access::Denied => Access::Denied,
                _ => Access::Unchecked,
            },
            allocator: self.allocator.clone(),
            machine: self.machine.clone(),
            blocks: self.blocks.clone(),
            territory: self.territory.clone(),
            residency: self.residency.forked(),
            has_unseen_shared_pages: self.has_unseen_shared_pages,
            ..Memory::new(self.host)
        }
    }

    /// Logs what follows the start of the process.
    pub(super) fn begin(&mut self, process: u32, pid: Pid, output: &mut Output<'_>) {
        let Some(host) = self.host else {
            return;
        };
        (self.process, self.pid) = (Some(process), pid);
        let machine = self.machine.get_or_insert_with(|| host.machine_of(pid));
        for event in self.allocator.iter().chain([&*machine]) {
            output.write(process, 0, event.clone());
        }
        if self.access != Access::Denied {
            let min_size = LARGE_BYTES;
            output.write(process, 0, Event::TouchTracking { min_size });
        } else if process == 0 {
            note_unmeasured(process, "this system does not show them in /proc", output);
        }
    }

    /// Takes in the allocator's name, version and path, and the address of its `malloc`.
    pub(super) fn set_allocator(&mut self, malloc: u64, list: &[Vec<u8>], output: &mut Output<'_>) {
        let [name, version, path] = list else {
            return;
        };
        self.territory.set_allocator(name, malloc);
        self.allocator.clear();
        let event = Event::Allocator {
            name: name.as_slice().into(),
            version: plain_version(name, &String::from_utf8_lossy(version)).into(),
            path: path.as_slice().into(),
        };
        self.describe_allocator(event, output);
    }

    /// Takes in a setting's name and the parts of its value.
    pub(super) fn add_setting(&mut self, list: &[Vec<u8>], output: &mut Output<'_>) {
        if let [name, parts @ ..] = list {
            let (name, value) = (name.as_slice().into(), parts.join(&b':').as_slice().into());
            self.describe_allocator(Event::AllocatorSetting { name, value }, output);
        }
    }

    fn describe_allocator(&mut self, event: Event, output: &mut Output<'_>) {
        if let Some(process) = self.process {
            output.write(process, 0, event.clone());
            self.allocator.push(event);
        }
    }

    /// Writes an allocation, a free or a resize, after any touches that must come before it.
    #[inline(always)]
    pub(super) fn write_call(
        &mut self,
        process: u32,
        thread: u32,
        call: Event,
        output: &mut Output<'_>,
    ) {
        let (released, made, size) = match call {
            Event::Alloc {
                pool: Address::NULL,
                address,
                size,
                ..
            } => (0, address.0, size),
            Event::Free {
                pool: Address::NULL,
                address,
                ..
            } => (address.0, 0, 0),
            Event::Realloc {
                pool: Address::NULL,
                old,
                address,
                size,
                ..
            } if !address.is_null() || size == 0 => (old.0, address.0, size),
            _ => (0, 0, 0),
        };
        if made != 0 {
            self.territory.add_block(made, size);
        }
        if size >= LARGE_BYTES || released != 0 && self.blocks.may_hold(released) {
            self.replace_large_block(released, made, size, output);
        }
        output.write_call(process, thread, call);
    }

    #[cold]
    fn replace_large_block(&mut self, old: u64, new: u64, size: u64, output: &mut Output<'_>) {
        if self.access != Access::Denied {
            let touches = self.blocks.replace(old, new, size);
            self.write_touches(touches, output);
        }
    }

    fn write_touches(&mut self, touches: Vec<Touch>, output: &mut Output<'_>) {
        for Touch { block, part } in touches {
            let (address, offset, size) = (Address(block), part.start, part.end - part.start);
            self.territory.count_growth(size);
            self.write(
                Event::Touch {
                    address,
                    offset,
                    size,
                },
                output,
            );
        }
    }

    fn write(&self, event: Event, output: &mut Output<'_>) {
        if let Some(process) = self.process {
            output.write(process, 0, event);
        }
    }

    /// Whether the process is on its way out, so that the threads that end do not do so by choice.
    pub(super) fn is_dying(&self, lanes: &[Lane<'_>]) -> bool {
        let is_doomed =
            |lane: &Lane<'_>| procfs::is_being_killed(lane.thread_id()) || !lane.is_running();
        self.host.is_some()
            && lanes
                .iter()
                .find(|lane| lane.is_running())
                .is_none_or(is_doomed)
    }

    /// Measures for a thread that has paused. What is read after it has gone on is not trusted.
    pub(super) fn measure(
        &mut self,
        subject: Subject,
        is_paused: impl Fn() -> bool,
        lanes: &[Lane<'_>],
        output: &mut Output<'_>,
    ) {
        self.with_thread(lanes, output, |memory, lane, output| {
            let is_valid = || is_paused() && lane.is_running();
            if !is_valid() {
                return Ok(());
            }
            let is_worthwhile = match subject {
                Subject::Block(address) => {
                    let size = memory.blocks.size_of(address);
                    memory.residency.matters(size)
                        && memory
                            .residency
                            .is_at_new_peak(&Status::read(lane.thread_id())?)
                }
                Subject::Blocks => false,
                Subject::Process => true,
            };
            let reading = is_worthwhile
                .then(|| Reading::take(lane.thread_id()))
                .transpose()?;
            memory.measure_blocks(subject, true, lane, is_valid, output)?;
            memory.ready_to_fork = subject == Subject::Blocks && is_valid();
            if subject == Subject::Process {
                memory.read_cpu_time();
            }
            if let Some(reading) = reading {
                memory.write_residency(&reading, None, lane, output);
            }
            Ok(())
        });
        if subject == Subject::Process {
            self.write_usage(lanes, output);
        }
    }

    fn is_due(&self, now: Instant) -> bool {
        let period = (now.duration_since(self.began) / 100).clamp(PERIODS.0, PERIODS.1);
        self.process.is_some() && self.access != Access::Denied && now >= self.sampled + period
    }

    /// Measures the running process. `generation` changes whenever any process starts or ends.
    fn sample(&mut self, generation: u64, lanes: &[Lane<'_>], output: &mut Output<'_>) {
        self.sampled = Instant::now();
        self.with_thread(lanes, output, |memory, lane, output| {
            let status = Status::read(lane.thread_id())?;
            let has_changed = memory.residency.may_have_changed(&status, generation);
            // This comes first, so that whatever it sees in a block is then found to be the block's.
            let reading = has_changed
                .then(|| Reading::take(lane.thread_id()))
                .transpose()?;
            if memory.read_cpu_time() || memory.blocks.has_unsettled() {
                memory.measure_blocks(
                    Subject::Blocks,
                    false,
                    lane,
                    || lane.is_running(),
                    output,
                )?;
            }
            if let Some(reading) = reading {
                memory.write_residency(&reading, Some(generation), lane, output);
            }
            Ok(())
        });
    }

    /// Runs `read` with a running thread. The first may have ended, and its files are then empty.
    fn with_thread(
        &mut self,
        lanes: &[Lane<'_>],
        output: &mut Output<'_>,
        read: impl FnOnce(&mut Memory, &Lane<'_>, &mut Output<'_>) -> io::Result<()>,
    ) {
        let usable = self
            .host
            .zip(self.process)
            .filter(|_| self.access != Access::Denied);
        let Some(((host, process), lane)) = usable.zip(lanes.iter().find(|lane| lane.is_running()))
        else {
            return;
        };
        let result = match self.access {
            Access::Unchecked => host.check_is_recorded(lane.thread_id()),
            _ => Ok(()),
        };
        match result.and_then(|()| {
            self.access = Access::Granted;
            read(self, lane, output)
        }) {
            Err(error) if lane.is_running() => {
                self.access = Access::Denied;
                let touches = self.blocks.use_all();
                self.write_touches(touches, output);
                self.write(Event::TouchTracking { min_size: 0 }, output);
                note_unmeasured(process, &format!("/proc/{}: {error}", self.pid), output);
            }
            _ => {}
        }
    }

    fn measure_blocks(
        &mut self,
        subject: Subject,
        is_paused: bool,
        lane: &Lane<'_>,
        is_valid: impl Fn() -> bool,
        output: &mut Output<'_>,
    ) -> io::Result<()> {
        let only = match subject {
            Subject::Block(address) => Some(address),
            _ => None,
        };
        let chosen = self.blocks.worth_measuring(only);
        if chosen.is_empty() {
            return Ok(());
        }
        let mut pagemap = Pagemap::open(lane.thread_id(), self.has_unseen_shared_pages)?;
        let mut found = Vec::new();
        for block in chosen {
            found.push((block, pagemap.written(self.blocks.unused_addresses(block))?));
        }
        if is_valid() {
            for (block, written) in found {
                let is_final = is_paused && (only == Some(block) || subject == Subject::Process);
                let touches = self.blocks.take_in(block, &written, is_final);
                self.write_touches(touches, output);
            }
        }
        Ok(())
    }

    /// With a `generation` it is a sample, which is left out if little has changed.
    fn write_residency(
        &mut self,
        reading: &Reading,
        generation: Option<u64>,
        lane: &Lane<'_>,
        output: &mut Output<'_>,
    ) {
        // The files of a thread that has ended may have been cut short.
        if !lane.is_running() {
            return;
        }
        let machine = self.host.map(|host| host.machine(&reading.status));
        if lane.thread_id() == self.pid && machine != self.machine {
            self.machine.clone_from(&machine);
            machine
                .into_iter()
                .for_each(|event| self.write(event, output));
        }
        let resident = self.territory.divide(&reading.mappings, &self.blocks);
        let growth = self.territory.take_growth();
        if self
            .residency
            .take_in(resident, &reading.status, growth, generation)
        {
            self.write(resident.into(), output);
        }
    }

    /// Returns whether the process may have run since the last reading.
    fn read_cpu_time(&mut self) -> bool {
        let micros = procfs::cpu_micros(self.pid);
        micros.is_none_or(|micros| std::mem::replace(&mut self.cpu_micros, micros) != micros)
    }

    pub(super) fn count_ended_thread(&mut self, lane: &Lane<'_>) {
        self.usable_size_calls = self
            .usable_size_calls
            .saturating_add(lane.usable_size_calls());
    }

    /// Logs what comes last, when the process has gone or the recording ends.
    pub(super) fn end(&mut self, lanes: &[Lane<'_>], output: &mut Output<'_>) {
        let touches = self.blocks.settle_at_end();
        self.write_touches(touches, output);
        self.write_usage(lanes, output);
    }

    fn write_usage(&mut self, lanes: &[Lane<'_>], output: &mut Output<'_>) {
        let running = lanes.iter().map(Lane::usable_size_calls);
        let usage = Event::Usage {
            peak_heap: self.residency.peak_heap,
            cpu_micros: self.cpu_micros,
            usable_size_calls: running.fold(self.usable_size_calls, u64::saturating_add),
        };
        if self.logged_usage.replace(usage.clone()).as_ref() != Some(&usage) {
            self.write(usage, output);
        }
    }
}

fn note_unmeasured(process: u32, why: &str, output: &mut Output<'_>) {
    let text =
        format!("resident pages could not be read ({why}), so large blocks count as wholly used");
    let (approximate, text) = (false, Text::from(text));
    output.write(process, 0, Event::Note { approximate, text });
}

/// A version as its makers write it, from what the allocator's own function gives.
fn plain_version(allocator: &[u8], given: &str) -> String {
    match (allocator, given.parse::<u32>()) {
        // mimalloc has 209 for 2.0.9 and, in later releases, 30301 for 3.3.1.
        (b"mimalloc", Ok(number)) => {
            let base = if number < 10000 { 10 } else { 100 };
            format!(
                "{}.{}.{}",
                number / base / base,
                number / base % base,
                number % base
            )
        }
        (b"jemalloc", _) => given.split('-').next().unwrap_or(given).into(),
        _ => given.trim_start_matches("gperftools ").into(),
    }
}
