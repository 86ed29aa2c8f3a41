//! Logs what a replay needs to predict a process's memory: the allocator, the machine, the used parts
//! of large blocks, and what was really resident.
//!
//! It reads no memory itself. It joins the process's calls with what the sampler has found, and with
//! what the process has said of itself.

mod blocks;
mod description;
mod heaps;
mod ledger;
mod residency;
mod rewrites;
mod territory;

use std::io;
use std::ops::Range;
use std::sync::Arc;
use std::sync::atomic::Ordering;
use std::sync::mpsc::Sender;

use heapreplay_format::{Address, Event};
use rangemap::{RangeMap, RangeSet};

use super::blind_spots::BlindSpots;
use super::output::Output;
use super::proc::{Host, Pid, Status};
use super::ring_reader::Raw;
use super::sampler::{Census, Followed, Inbox, Look, Post};
use crate::linked::{LoadedCopy, Role};
use crate::wire::probe::{Found, LARGE_BYTES, Probe};
use crate::wire::segment::ImageId;
use crate::wire::sys::page_size;
use blocks::{LargeBlocks, Touch};
use description::Description;
use heaps::Heaps;
use ledger::Ledger;

use residency::{Evidence, Residency};
use rewrites::Rewrites;
use territory::{Owner, Territory};

/// More than any status has, even with the most groups that a user can be in.
const MAX_STATUS_BYTES: usize = 1 << 20;

/// What a recording needs in order to measure memory.
#[derive(Clone)]
pub(crate) struct Measuring {
    pub(crate) host: Host,
    pub(crate) sampler: Sender<Followed>,
}

/// What is known of one process image's memory.
#[derive(Default)]
pub(super) struct Memory {
    /// None if the recording does not measure memory.
    measuring: Option<Measuring>,
    /// Its number in the log, once it has started there.
    process: Option<u32>,
    pid: Pid,
    /// The thread that last made a large block. Touches are logged as its own, which takes least room.
    thread: u32,
    /// Its image or, until it begins, the one that it was forked from.
    image: Option<ImageId>,
    description: Description,
    heaps: Heaps,

    ledger: Ledger,
    blocks: LargeBlocks,
    territory: Territory,
    residency: Residency,
    rewrites: Rewrites,
    inbox: Arc<Inbox>,
    /// What has come from the inbox, and waits for the calls that came before it.
    post: Post,
    /// The large blocks that have been released while a census was under way.
    released: RangeSet<u64>,
    /// Whether a census has failed, so that no more will come.
    is_hidden: bool,
    /// The status that the process is writing at its end, and then what that says and the
    /// thread that wrote it.
    last_text: Vec<u8>,
    last_status: Option<(Status, Pid)>,
    cpu_micros: u64,
    /// The calls of `malloc_usable_size` made by threads that have ended.
    usable_size_calls: u64,
    logged_usage: Option<Event>,
}

impl Memory {
    pub(super) fn new(measuring: Option<Measuring>) -> Memory {
        Memory {
            measuring,
            ..Memory::default()
        }
    }

    /// The state of a child that is forked at this point.
    pub(super) fn forked(&self) -> Memory {
        Memory {
            measuring: self.measuring.clone(),
            image: self.image,
            description: self.description.clone(),
            heaps: self.heaps.clone(),
            ledger: self.ledger.clone(),
            blocks: self.blocks.clone(),
            territory: self.territory.clone(),
            residency: self.residency.forked(),
            rewrites: Rewrites::of(self.blocks.used_among(self.territory.regions())),
            inbox: Arc::new(self.inbox.forked()),
            ..Memory::default()
        }
    }

    /// Logs what follows the start of the process, and has it sampled.
    pub(super) fn begin(
        &mut self,
        image: ImageId,
        process: u32,
        pid: Pid,
        output: &mut Output<'_>,
    ) {
        let Some(Measuring { host, sampler }) = &self.measuring else {
            return;
        };
        (self.process, self.pid) = (Some(process), pid);
        let inbox = Arc::downgrade(&self.inbox);
        _ = sampler.send(Followed::new(image, self.image.replace(image), pid, inbox));
        self.description.start_on(|| host.describe(pid));
        let described = self.description.events();
        described
            .iter()
            .for_each(|it| output.write(process, 0, it.clone()));
        self.heaps.malloc_peak = 0;
        for heap in self.heaps.in_use() {
            heap.begin(pid, process, &described, output);
        }
    }

    /// Takes in what came of hooking a copy of an allocator.
    pub(super) fn add_allocator(
        &mut self,
        copy: &Arc<LoadedCopy>,
        outcome: u64,
        malloc: u64,
        output: &mut Output<'_>,
    ) {
        self.heaps.add(copy, outcome);
        let name = copy.allocator.name.as_bytes();
        // The process says so too, but only once the library's constructors have taken memory.
        if copy.role == Role::LoadedMalloc {
            self.territory.set_allocator(name, malloc);
        } else if copy.role == Role::LinkedMalloc {
            self.territory.set_allocator(name, 0);
            for event in self.description.set_linked(copy) {
                self.write(event, output);
            }
        }
    }

    /// The number in the log of the further heap that a record's pool stands for, if any.
    pub(super) fn process_of(&mut self, pool: u64, output: &mut Output<'_>) -> Option<u32> {
        let index = self.heaps.index_of(pool)?;
        let heap = &mut self.heaps.further[index];
        if heap.process.is_none() {
            heap.begin(self.pid, self.process?, &self.description.events(), output);
            if heap.copy.allocator.name == "jemalloc" {
                self.territory.further_jemalloc.get_or_insert(index);
            }
        }
        heap.process
    }

    /// Takes in an [`OPTION`](crate::wire::kind::OPTION) record.
    pub(super) fn set_option(&mut self, raw: Raw<'_>, output: &mut Output<'_>) {
        let heap = self.heaps.index_of(raw.field(0));
        let (process, options) = match heap.map(|index| &mut self.heaps.further[index]) {
            Some(heap) => (heap.process, &mut heap.options),
            None => (self.process, &mut self.description.options),
        };
        if let Some((process, event)) = process.zip(options.set(raw)) {
            output.write(process, 0, event);
        }
    }

    pub(super) fn thread_ended(&mut self, thread: u32, output: &mut Output<'_>) {
        for heap in &mut self.heaps.further {
            if let Some(process) = heap.process.filter(|_| heap.threads.remove(&thread)) {
                output.write(process, thread, Event::ThreadEnd {});
            }
        }
    }

    /// As [`before_call`](Self::before_call), for a call that may be a further heap's. It then makes
    /// that a call of malloc, and returns the heap's number in the log.
    pub(super) fn before_any_call(
        &mut self,
        call: &mut Event,
        thread: u32,
        output: &mut Output<'_>,
    ) -> Option<u32> {
        let (Event::Alloc { pool, .. } | Event::Free { pool, .. } | Event::Realloc { pool, .. }) =
            call
        else {
            return None;
        };
        let (process, index) = (self.process_of(pool.0, output), self.heaps.index_of(pool.0));
        let Some(index) = index.filter(|_| process.is_some()) else {
            self.before_call(call, None, output);
            return None;
        };
        *pool = Address::NULL;
        self.before_call(call, Some(index), output);
        let heap = &mut self.heaps.further[index];
        if let Event::Alloc { size, .. } | Event::Realloc { size, .. } = *call {
            heap.growth = heap.growth.wrapping_add(size.min(LARGE_BYTES) + 16);
        }
        heap.threads.insert(thread);
        process
    }

    /// Takes in the address of the allocator's `malloc`, and its name, version and path.
    pub(super) fn set_allocator(&mut self, malloc: u64, list: &[Vec<u8>]) -> Option<Event> {
        let name = list.first().filter(|_| !self.description.is_linked())?;
        self.territory.set_allocator(name, malloc);
        self.description.set_allocator(list)
    }

    /// Takes in a record that describes the process.
    pub(super) fn describe(&mut self, raw: Raw<'_>, output: &mut Output<'_>) {
        let event = self.description.add(raw, self.pid);
        self.write(event, output);
    }

    /// Logs the touches that must come before an allocation, a free or a resize, and takes note of
    /// the call. The caller then logs it.
    #[inline(always)]
    pub(super) fn before_call(&mut self, call: &Event, owner: Owner, output: &mut Output<'_>) {
        let (released, made, size, align) = match *call {
            Event::Alloc {
                pool: Address::NULL,
                address,
                size,
                align,
                ..
            } => (0, address.0, size, align),
            Event::Free {
                pool: Address::NULL,
                address,
                ..
            } => (address.0, 0, 0, 0),
            Event::Realloc {
                pool: Address::NULL,
                old,
                address,
                size,
                ..
            } if !address.is_null() || size == 0 => (old.0, address.0, size, 0),
            _ => (0, 0, 0, 0),
        };
        if released != 0 {
            self.ledger.remove(released);
            self.residency.blocks.1 += 1;
        }
        if made != 0 {
            self.ledger.add(made, size, align);
            self.residency.blocks.0 += 1;
            // Even an empty block takes some memory.
            let growth = &mut self.residency.growth;
            *growth = growth.wrapping_add(size.min(LARGE_BYTES) + 16);
            self.territory.add_block(made, size, align, owner);
        }
        if size >= LARGE_BYTES || released != 0 && self.blocks.may_hold(released) {
            self.replace_large_block(released, made, size, owner, output);
        }
    }

    #[cold]
    fn replace_large_block(
        &mut self,
        old: u64,
        new: u64,
        size: u64,
        owner: Owner,
        output: &mut Output,
    ) {
        if self.process.is_none() {
            return;
        }
        let (made, gone) = &mut self.residency.large;
        if size >= LARGE_BYTES && new != 0 {
            *made = made.saturating_add(size);
        }
        if let Some(released) = self.blocks.replace(old, new, size, owner) {
            *gone = gone.saturating_add(released.addresses.end - released.addresses.start);
            released.probe.inspect(|&number| self.inbox.forget(number));
            if owner.is_none() && self.inbox.censuses_under_way.load(Ordering::SeqCst) > 0 {
                self.released.insert(released.addresses);
            }
        }
        self.write_touches(output);
    }

    /// Takes in a [`LARGE`](crate::wire::kind::LARGE) record.
    pub(super) fn place_in_group(&mut self, raw: Raw<'_>, thread: u32, output: &mut Output<'_>) {
        let [address, group, number, kept, fresh_from] = raw.fields();
        self.thread = thread;
        if number == 0 {
            self.blocks.follow(address, group);
        } else if let Some(size) = self.blocks.lead(address, group, number as u32) {
            let probe = Probe::from_words(number as u32, [address, size, kept, fresh_from]);
            self.inbox.watch(probe);
        }
        self.write_touches(output);
    }

    pub(super) fn take_in_look(&mut self, look: Look, output: &mut Output<'_>) {
        // One write can bring in a whole huge page, so only such a page that is blank throughout
        // shows that the program has written zeros.
        let has_huge_pages =
            look.found.iter().any(|it| it.is_blank) && self.description.may_have_huge_pages();
        // A huge page is what one page of the page table maps, at eight bytes an entry.
        let page = page_size() as u64;
        let huge_page = page / 8 * page;
        let counts = |it: &Found| {
            !(it.is_blank && has_huge_pages)
                || it.offsets.end.saturating_sub(it.offsets.start) >= huge_page
        };
        // A lone blank page may hold a single zero. As a whole page it would span two in a block
        // that lies otherwise.
        let offsets = |Found { offsets, is_blank }| match is_blank
            && offsets.end.wrapping_sub(offsets.start) == page
        {
            true => offsets.start..offsets.start.saturating_add(8),
            false => offsets,
        };
        let parts: Vec<Range<u64>> = look.found.into_iter().filter(counts).map(offsets).collect();
        self.blocks.take_in(look.address, look.number, &parts);
        self.write_touches(output);
    }

    fn write_touches(&mut self, output: &mut Output<'_>) {
        for Touch { block, part, owner } in self.blocks.touches.drain(..) {
            let (address, offset, size) = (Address(block), part.start, part.end - part.start);
            self.residency.growth = self.residency.growth.saturating_add(size);
            let mut process = self.process;
            if let Some(index) = owner {
                let heap = &mut self.heaps.further[index];
                (process, heap.growth) = (heap.process, heap.growth.saturating_add(size));
            }
            let touch = Event::Touch {
                address,
                offset,
                size,
            };
            output.write(process.unwrap_or(0), self.thread, touch);
        }
    }

    /// Logs an event for the process, and what it says of each further heap for that.
    fn write(&mut self, event: impl Into<Option<Event>>, output: &mut Output<'_>) {
        let Some((process, event)) = self.process.zip(event.into()) else {
            return;
        };
        for heap in &self.heaps.further {
            if let Some((process, event)) = heap.process.zip(heap.version_of(&event)) {
                output.write(process, 0, event);
            }
        }
        let event = self.heaps.divide(event, &self.residency, output);
        output.write(process, 0, event);
    }

    /// Collects what the sampler has found so far. It can be [taken in](Self::take_in_post) once the
    /// calls that have finished by now are logged.
    pub(super) fn collect_post(&mut self) {
        self.inbox.empty_into(&mut self.post);
    }

    pub(super) fn take_in_post(&mut self, output: &mut Output<'_>) {
        let post = std::mem::take(&mut self.post);
        let Some(shared_fraction) = post.shared_fraction else {
            return;
        };
        self.residency.shared_fraction = shared_fraction;
        for look in post.looks {
            self.take_in_look(look, output);
        }
        for sample in post.samples {
            self.cpu_micros = self.cpu_micros.max(sample.cpu_micros.unwrap_or(0));
            let evidence = match sample.census {
                Some(census) => self.take_in_census(census, output),
                None if self.is_hidden => Evidence::Calls,
                None => Evidence::Pending,
            };
            if let Some(status) = sample.status {
                self.take_in_status(status, evidence, sample.thread, output);
            }
        }
        // Those samples were taken before the process wrote this.
        if let Some((status, thread)) = self.last_status {
            self.take_in_status(status, Evidence::Calls, thread, output);
        }
        let news = self.residency.news();
        self.write(news, output);
    }

    fn take_in_census(&mut self, census: io::Result<Census>, output: &mut Output<'_>) -> Evidence {
        let division = census.map(|census| {
            let heaps = self.territory.owned(&census);
            self.write_rewrites(&census, &heaps, output);
            let large =
                (self.blocks.addresses()).filter_map(|(it, owner)| owner.is_none().then_some(it));
            let large = large.chain(self.released.iter().cloned());
            let mut further = vec![[0; 2]; self.heaps.further.len()];
            let division = territory::divide(&census, heaps, large, &mut further);
            for (heap, counted) in self.heaps.further.iter_mut().zip(further) {
                (heap.counted, heap.growth) = (counted, 0);
            }
            division
        });
        if self.inbox.censuses_under_way.fetch_sub(1, Ordering::SeqCst) == 1 {
            self.released.clear();
            self.territory.young.clear();
        }
        division.map(Evidence::Census).unwrap_or_else(|error| {
            self.is_hidden = true;
            let text = format!(
                "resident pages could not be read (/proc/{}: {error}), so the memory that the process held is only roughly known",
                self.pid
            );
            self.write(Event::note(text), output);
            Evidence::Calls
        })
    }

    /// Logs the writes to inherited pages, for the heap that has each.
    fn write_rewrites(
        &mut self,
        census: &Census,
        heaps: &RangeMap<u64, Owner>,
        output: &mut Output<'_>,
    ) {
        let written = self.rewrites.take_in(census);
        if written.is_empty() {
            return;
        }
        let mut heaps = heaps.clone();
        heaps.extend(self.blocks.addresses());
        for (run, dense) in written {
            for (part, owner) in heaps.overlapping(&run) {
                let process = owner.map_or(self.process, |it| self.heaps.further[it].process);
                let end = part.end.min(run.end);
                let step = if dense {
                    Event::MAX_REWRITE_BYTES
                } else {
                    page_size() as u64
                };
                for start in (part.start.max(run.start)..end).step_by(step as usize) {
                    let address = self.blocks.around(start).unwrap_or(start);
                    let event = Event::Rewrite {
                        address: Address(address),
                        offset: start - address,
                        size: step.min(end - start),
                        dense,
                    };
                    output.write(process.unwrap_or(0), self.thread, event);
                }
            }
        }
    }

    fn take_in_status(
        &mut self,
        status: Status,
        evidence: Evidence,
        thread: Pid,
        output: &mut Output<'_>,
    ) {
        // Other threads may be confined to fewer cores than the process is.
        if let Some(measuring) = self.measuring.as_ref().filter(|_| thread == self.pid) {
            let machine = self
                .description
                .set_machine(measuring.host.machine(&status));
            self.write(machine, output);
        }
        let least = self.territory.startup_bytes();
        for event in self.residency.take_in(status, evidence, least) {
            self.write(event, output);
        }
    }

    /// Takes in a [`LAST_STATUS`](crate::wire::kind::LAST_STATUS) record.
    pub(super) fn take_in_last_status(
        &mut self,
        raw: Raw<'_>,
        thread: Pid,
        output: &mut Output<'_>,
    ) {
        let text = raw.bytes(1);
        if !text.is_empty() && self.last_text.len() < MAX_STATUS_BYTES {
            return self.last_text.extend(text);
        }
        self.cpu_micros = raw.field(0);
        let text = std::mem::take(&mut self.last_text);
        if let Ok(status) = Status::parse(&String::from_utf8_lossy(&text)) {
            self.last_status = Some((status, thread));
            self.take_in_status(status, Evidence::Calls, thread, output);
        }
    }

    pub(super) fn is_measured(&self) -> bool {
        self.measuring.is_some()
    }

    /// Takes in the count of a thread that has ended.
    pub(super) fn count_usable_size_calls(&mut self, calls: u64) {
        self.usable_size_calls = self.usable_size_calls.saturating_add(calls);
    }

    /// An exec has failed, so the process goes on.
    pub(super) fn resume(&mut self) {
        self.last_status = None;
    }

    /// Logs what comes last, when the process has gone or the recording ends. `usable_size_calls` are
    /// those of the threads that have not ended.
    pub(super) fn end(&mut self, usable_size_calls: u64, output: &mut Output<'_>) {
        self.collect_post();
        self.take_in_post(output);
        self.blocks.guess_the_rest();
        self.write_touches(output);
        let cpu_micros = self.cpu_micros;
        let usage = |peak_heap, usable_size_calls| Event::Usage {
            peak_heap,
            cpu_micros,
            usable_size_calls,
        };
        let peak = if self.heaps.in_use().next().is_some() {
            self.heaps.malloc_peak
        } else {
            self.residency.peak_heap
        };
        let own = usage(
            peak,
            self.usable_size_calls.saturating_add(usable_size_calls),
        );
        if self.logged_usage.replace(own.clone()).as_ref() != Some(&own) {
            self.write(own, output);
            for heap in &self.heaps.further {
                heap.process
                    .inspect(|&it| output.write(it, 0, usage(heap.peak, 0)));
            }
        }
    }

    /// Tells of any sign that calls were missed. `threads` is how many threads the process has had.
    pub(super) fn report_gaps(&self, command: &[u8], threads: u32, blind_spots: &mut BlindSpots) {
        let has_huge_pages = self.description.may_have_huge_pages();
        let slack = self.territory.slack(threads, has_huge_pages);
        if let Some(gap) = self.ledger.missed(self.residency.peak_heap, slack) {
            let program = command.split(|&byte| byte == b' ').next();
            blind_spots.add(gap, program.unwrap_or_default());
        }
        self.heaps.report_unseen(blind_spots);
    }
}
