//! Merges the rings of one process image by ticket.

use std::cmp::Reverse;
use std::collections::BinaryHeap;
use std::time::{Duration, Instant};

use heapreplay_format::Event;

use super::calls::{Calls, Destination};
use super::family::{Family, Inheritance};
use super::plain;
use super::reports::Report;
use super::thread::ThreadRing;
use crate::collector::memory::{Measuring, Memory};
use crate::collector::output::Output;
use crate::collector::proc::{self, Pid};
use crate::collector::ring_reader::{Damaged, Raw};
use crate::wire::kind;
use crate::wire::segment::ImageId;

/// The longest that the merge waits at one record, for a fork's child to report or for a realloc's
/// result. Either takes microseconds unless a thread has been stopped. The program's rings fill
/// meanwhile, and it gives up the recording if they stay full for twice this long.
pub(crate) const PATIENCE: Duration = Duration::from_secs(1);

/// A long merge gives threads room after each this many records.
const RELEASE_TICKETS: u64 = 1 << 16;

/// Why a merge ended early.
enum Stop {
    /// The next record must wait for something from another thread or process.
    Held,
    Damaged,
}

impl From<Damaged> for Stop {
    fn from(_: Damaged) -> Stop {
        Stop::Damaged
    }
}

/// What one look at an image found.
#[derive(Default)]
pub(crate) struct Progress {
    pub(crate) read: bool,
    /// The program is writing fast enough that there should be no pause.
    pub(crate) busy: bool,
    pub(crate) held: bool,
}

#[derive(Default)]
pub(crate) struct Image<'a> {
    id: ImageId,
    /// Its number in the log, once it has started there.
    process: Option<u32>,
    pub(crate) rings: Vec<ThreadRing<'a>>,
    threads: u32,
    calls: Calls,
    memory: Memory,
    /// Records below this ticket can be logged: none that they depend on is still to come.
    horizon: u64,
    /// No record from this ticket on has been written.
    reached: u64,
    /// Whether this drain has written any record.
    has_read: bool,
    /// The ticket of the record at which the merge is waiting, and since when.
    held: Option<(u64, Instant)>,
}

impl<'a> Image<'a> {
    pub(crate) fn new(id: ImageId, measuring: Option<Measuring>) -> Image<'a> {
        Image {
            id,
            memory: Memory::new(measuring),
            ..Image::default()
        }
    }

    /// Collects what the sampler has found. The caller must look for new rings before the survey, or a
    /// census could be divided without the blocks of a new thread.
    pub(crate) fn collect_post(&mut self) {
        self.memory.collect_post();
    }

    /// Sets the horizon for the next [`drain`](Self::drain). The caller must look for new rings
    /// between the two, since a new thread may have records below the horizon.
    pub(crate) fn survey(&mut self, family: &Family) {
        let published = self.rings.iter().map(|ring| ring.reader.horizon());
        self.horizon = published
            .chain(family.fork_places(self.id))
            .fold(self.horizon, u64::max);
    }

    pub(crate) fn drain(
        &mut self,
        family: &mut Family,
        output: &mut Output<'_>,
    ) -> Result<Progress, Damaged> {
        let mut progress = Progress::default();
        self.has_read = false;
        let had_rings = !self.rings.is_empty();
        self.notice_ended_threads();
        for index in 0..self.rings.len() {
            progress.busy |= self.rings[index].reader.refresh()?;
            self.end_thread_if_spent(index, output);
        }
        progress.held = match self.merge_around_forks(family, output) {
            Ok(()) => false,
            Err(Stop::Held) => true,
            Err(Stop::Damaged) => return Err(Damaged),
        };
        progress.busy &= !progress.held;
        progress.read = self.has_read;
        if !progress.held {
            self.memory.take_in_post(output);
        }
        self.rings.retain(|ring| {
            ring.release();
            if ring.is_spent() {
                self.memory
                    .count_usable_size_calls(ring.usable_size_calls());
                ring.recycle();
            }
            !ring.is_spent()
        });
        let drained = self.rings.iter().all(|ring| ring.reader.is_empty());
        let has_threads = self.rings.iter().any(|ring| !ring.ended);
        family.update(self.id, drained, has_threads, output.micros());
        if had_rings && self.rings.is_empty() {
            self.write_last_events(family, output);
        }
        Ok(progress)
    }

    /// To be called when the recording ends. The process may still be running.
    pub(crate) fn stop_following(&mut self, family: &mut Family, output: &mut Output<'_>) {
        if !self.rings.is_empty() {
            self.write_last_events(family, output);
        }
    }

    fn write_last_events(&mut self, family: &mut Family, output: &mut Output<'_>) {
        let running = self.rings.iter().map(ThreadRing::usable_size_calls);
        self.memory
            .end(running.fold(0, u64::saturating_add), output);
        let command = family.command(self.id).to_vec();
        (self.memory).report_gaps(&command, self.threads, &mut family.blind_spots);
    }

    /// Finds the threads that have ended, and whether each did so by itself or with the process.
    fn notice_ended_threads(&mut self) {
        let is_news = |ring: &ThreadRing<'_>| !ring.ended && !ring.is_running();
        let ended: Vec<_> = (0..self.rings.len())
            .filter(|&index| is_news(&self.rings[index]))
            .collect();
        if ended.is_empty() {
            return;
        }
        // A process that exits or execs marks its running threads. One that is killed cannot. The
        // marks are read last, as the process may exit while we ask whether it is dying.
        let is_killed = self.is_dying() && !self.rings.iter().any(ThreadRing::was_running_at_end);
        for index in ended {
            let ring = &mut self.rings[index];
            (ring.ended, ring.ended_with_process) = (true, is_killed || ring.was_running_at_end());
        }
    }

    /// Whether the process is on its way out, so that the threads that end do not do so by choice.
    fn is_dying(&self) -> bool {
        // A thread that ends while we ask says nothing of the others.
        let ask = |ring: &ThreadRing<'_>| {
            Some(proc::is_being_killed(ring.thread_id())).filter(|_| ring.is_running())
        };
        let mut running = self.rings.iter().filter(|ring| ring.is_running());
        self.memory.is_measured() && running.find_map(ask).unwrap_or(true)
    }

    fn merge_around_forks(
        &mut self,
        family: &mut Family,
        output: &mut Output<'_>,
    ) -> Result<(), Stop> {
        while let Some(place) = family
            .fork_places(self.id)
            .min()
            .filter(|&place| place <= self.horizon)
        {
            self.merge(place, family, output)?;
            if self.process.is_none() {
                return Ok(());
            }
            let inheritance = Inheritance {
                calls: self.calls.forked(),
                memory: self.memory.forked(),
            };
            family.fork(self.id, place, self.reached <= place, inheritance, output);
        }
        self.merge(self.horizon, family, output)
    }

    /// Writes the records below `bound`.
    fn merge(
        &mut self,
        bound: u64,
        family: &mut Family,
        output: &mut Output<'_>,
    ) -> Result<(), Stop> {
        let mut fronts = BinaryHeap::new();
        for (index, ring) in self.rings.iter().enumerate() {
            if let Some(raw) = ring.reader.front()? {
                fronts.push(Reverse((raw.ticket(), index)));
            }
        }
        let mut first = fronts.pop();
        while let Some(Reverse((ticket, index))) = first
            && ticket < bound
        {
            let second = fronts.peek().map_or(bound, |&Reverse((ticket, _))| ticket);
            let last = match self.write_plain_calls(index, second.min(bound), output) {
                Some(last) => last,
                None => self.write_front(index, family, output)?,
            };
            if last / RELEASE_TICKETS > self.reached / RELEASE_TICKETS {
                self.rings.iter().for_each(ThreadRing::release);
            }
            (self.reached, self.has_read) = (self.reached.max(last + 1), true);
            first = match self.rings[index].reader.front()? {
                Some(raw) => Some(exchange(&mut fronts, Reverse((raw.ticket(), index)))),
                None => {
                    self.end_thread_if_spent(index, output);
                    fronts.pop()
                }
            };
        }
        Ok(())
    }

    /// The common case of [`write_front`](Self::write_front), for many records at once.
    fn write_plain_calls(&mut self, index: usize, bound: u64, output: &mut Output) -> Option<u64> {
        let (ring, memory) = (&mut self.rings[index], &mut self.memory);
        let process = self.process.filter(|_| self.calls.is_settled())?;
        plain::write_calls(ring, bound, process, memory, output)
    }

    /// Writes a thread's next record, whatever its kind. Returns its ticket.
    #[inline(never)]
    fn write_front(
        &mut self,
        index: usize,
        family: &mut Family,
        output: &mut Output<'_>,
    ) -> Result<u64, Stop> {
        let raw = self.rings[index].reader.front()?.ok_or(Stop::Damaged)?;
        let (process, thread) = match self.process.zip(self.rings[index].thread) {
            Some(known) => known,
            None => self.start_thread(index, raw, family, output)?,
        };
        if raw.kind() <= kind::REALLOC {
            let mut stack = self.rings[index].stacks.current();
            if stack != 0
                && let Some(heap) = self.memory.process_of(raw.field(0), output)
            {
                let emit = &mut |event| output.write(heap, thread, event);
                stack = self
                    .calls
                    .interner
                    .number_in_heap(raw.field(0), stack, emit);
            }
            let mut place = Destination {
                output,
                memory: &mut self.memory,
                rings: &self.rings,
                process,
                patient: true,
                chain: 0,
                stack,
            };
            while self.calls.write(raw, thread, &mut place).is_err() {
                hold(&mut self.held, raw)?;
                place.patient = false;
            }
        } else if raw.kind() == kind::STACK {
            let emit = &mut |event| output.write(process, thread, event);
            let ring = &mut self.rings[index];
            let thread_id = ring.thread_id();
            self.calls
                .interner
                .receive(&mut ring.stacks, thread_id, raw, emit);
        } else if raw.kind() == kind::FORKING {
            let failed = |later: Raw<'_>| {
                (later.kind(), later.field(0)) == (kind::FORK_FAILED, raw.ticket())
            };
            if !family.has_child(self.id, raw.ticket())
                && !self.rings[index].reader.ahead().any(failed)
            {
                hold(&mut self.held, raw)?;
            }
        } else {
            let mut report = Report {
                raw,
                image: self.id,
                process,
                thread,
                ring: &self.rings[index],
                calls: &mut self.calls,
                memory: &mut self.memory,
                family,
                output,
            };
            report.act()?;
        }
        self.rings[index].reader.pop(raw);
        Ok(raw.ticket())
    }

    /// Starts the thread whose first record is `raw`, and if need be the process.
    #[cold]
    fn start_thread(
        &mut self,
        index: usize,
        raw: Raw<'_>,
        family: &mut Family,
        output: &mut Output<'_>,
    ) -> Result<(u32, u32), Stop> {
        let process = match self.process {
            Some(process) => process,
            None => {
                let (process, inherited) = family.start(self.id, raw, output).ok_or(Stop::Held)?;
                match inherited {
                    Some(Inheritance { calls, memory }) => {
                        (self.calls, self.memory) = (calls, memory)
                    }
                    None => self
                        .memory
                        .begin(self.id, process, raw.field(0) as Pid, output),
                }
                self.process = Some(process);
                process
            }
        };
        let thread = self.threads;
        self.threads = thread.wrapping_add(1);
        self.rings[index].thread = Some(thread);
        let tid = self.rings[index].thread_id().into();
        output.write(process, thread, Event::ThreadStart { tid });
        Ok((process, thread))
    }

    fn end_thread_if_spent(&mut self, index: usize, output: &mut Output<'_>) {
        let ring = &mut self.rings[index];
        if ring.is_spent()
            && let Some((process, thread)) = self.process.zip(ring.thread.take())
        {
            self.calls.thread_ended(thread);
            if !ring.ended_with_process {
                self.memory.thread_ended(thread, output);
                output.write(process, thread, Event::ThreadEnd {});
            }
        }
    }
}

/// Puts `new` in the heap and takes out the greatest.
fn exchange<T: Ord>(heap: &mut BinaryHeap<T>, new: T) -> T {
    match heap.peek_mut() {
        Some(mut greatest) if *greatest > new => std::mem::replace(&mut greatest, new),
        _ => new,
    }
}

/// Makes the merge wait at `raw`, unless it has waited there for too long already.
#[cold]
fn hold(held: &mut Option<(u64, Instant)>, raw: Raw<'_>) -> Result<(), Stop> {
    held.take_if(|&mut (ticket, _)| ticket != raw.ticket());
    let (_, since) = held.get_or_insert((raw.ticket(), Instant::now()));
    if since.elapsed() < PATIENCE {
        Err(Stop::Held)
    } else {
        Ok(())
    }
}
