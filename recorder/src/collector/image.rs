//! Merges the rings of one process image by ticket.

use std::cmp::Reverse;
use std::collections::BinaryHeap;
use std::time::{Duration, Instant};

use heapreplay_format::Event;

use super::blind_spots::Pid;
use super::calls::{Calls, Place};
use super::decode;
use super::family::{Family, ImageId};
use super::lane::Lane;
use super::memory::{Host, Memory, Subject};
use super::output::Output;
use super::plain;
use super::ring_reader::{Damaged, Raw};
use crate::wire::kind;

/// How long a record is held for a fork's child or a realloc's result. Either is a matter of
/// microseconds unless the thread has been stopped, and meanwhile the program's rings fill.
pub(super) const PATIENCE: Duration = Duration::from_secs(2);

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
pub(super) struct Progress {
    pub(super) read: bool,
    /// The program is writing fast enough that there should be no pause.
    pub(super) busy: bool,
    pub(super) held: bool,
    /// How many threads paused to have memory measured.
    pub(super) pauses: u32,
}

/// What a forked child starts with.
pub(super) struct Inheritance {
    calls: Calls,
    pub(super) memory: Memory,
}

pub(super) struct Image<'a> {
    id: ImageId,
    /// Its number in the log, once it has started there.
    pub(super) process: Option<u32>,
    pub(super) lanes: Vec<Lane<'a>>,
    threads: u32,
    calls: Calls,
    pub(super) memory: Memory,
    pauses: u32,
    /// Records below this ticket can be written.
    horizon: u64,
    /// No record from this ticket on has been written.
    reached: u64,
    /// The ticket of the record that is held, and since when.
    held: Option<(u64, Instant)>,
}

impl<'a> Image<'a> {
    pub(super) fn new(id: ImageId, host: Option<Host>) -> Image<'a> {
        Image {
            id,
            process: None,
            lanes: Vec::new(),
            threads: 0,
            calls: Calls::default(),
            memory: Memory::new(host),
            pauses: 0,
            horizon: 0,
            reached: 0,
            held: None,
        }
    }

    /// Fixes how far the next [`drain`](Self::drain) goes. New rings must be looked for between.
    pub(super) fn survey(&mut self, family: &Family) {
        let published = self.lanes.iter().map(|lane| lane.reader.horizon());
        self.horizon = published
            .chain(family.fork_places(self.id))
            .fold(self.horizon, u64::max);
    }

    pub(super) fn drain(
        &mut self,
        family: &mut Family,
        output: &mut Output<'_>,
    ) -> Result<Progress, Damaged> {
        let mut progress = Progress::default();
        let had_lanes = !self.lanes.is_empty();
        self.notice_ended_threads();
        for index in 0..self.lanes.len() {
            progress.busy |= self.lanes[index].reader.refresh()?;
            self.end_thread_if_spent(index, output);
        }
        progress.held = match self.merge_around_forks(family, output) {
            Ok(()) => false,
            Err(Stop::Held) => true,
            Err(Stop::Damaged) => return Err(Damaged),
        };
        progress.busy &= !progress.held;
        self.lanes.retain(|lane| {
            progress.read |= lane.release();
            if lane.is_spent() {
                self.memory.count_ended_thread(lane);
                lane.recycle();
            }
            !lane.is_spent()
        });
        let drained = self.lanes.iter().all(|lane| lane.reader.is_empty());
        let has_threads = self.lanes.iter().any(|lane| !lane.ended);
        family.update(self.id, drained, has_threads, output.micros());
        if had_lanes && self.lanes.is_empty() {
            self.memory.end(&self.lanes, output);
        }
        progress.pauses = std::mem::take(&mut self.pauses);
        Ok(progress)
    }

    /// Finds the threads that have ended, and whether each did so by itself or with the process.
    fn notice_ended_threads(&mut self) {
        let is_news = |lane: &Lane<'_>| !lane.ended && !lane.is_running();
        let ended: Vec<_> = (0..self.lanes.len())
            .filter(|&index| is_news(&self.lanes[index]))
            .collect();
        if ended.is_empty() {
            return;
        }
        // A process that exits or execs marks its running threads. One that is killed cannot.
        let is_killed =
            !self.lanes.iter().any(Lane::was_running_at_end) && self.memory.is_dying(&self.lanes);
        for index in ended {
            let lane = &mut self.lanes[index];
            (lane.ended, lane.ended_with_process) = (true, is_killed || lane.was_running_at_end());
        }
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
        for (index, lane) in self.lanes.iter().enumerate() {
            fronts.extend(
                lane.reader
                    .front()?
                    .map(|raw| Reverse((raw.ticket(), index))),
            );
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
            self.reached = self.reached.max(last + 1);
            first = match self.lanes[index].reader.front()? {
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
    fn write_plain_calls(
        &mut self,
        index: usize,
        bound: u64,
        output: &mut Output<'_>,
    ) -> Option<u64> {
        let lane = &mut self.lanes[index];
        let place = self
            .process
            .zip(lane.thread)
            .filter(|_| self.calls.is_settled())?;
        plain::write_calls(
            &mut lane.reader,
            bound,
            place,
            lane.stacks.current(),
            &mut self.memory,
            output,
        )
    }

    /// Writes a thread's next record, whatever its kind. Returns its ticket.
    #[inline(never)]
    fn write_front(
        &mut self,
        index: usize,
        family: &mut Family,
        output: &mut Output<'_>,
    ) -> Result<u64, Stop> {
        let raw = self.lanes[index].reader.front()?.ok_or(Stop::Damaged)?;
        let (process, thread) = match self.process.zip(self.lanes[index].thread) {
            Some(known) => known,
            None => self.start_thread(index, raw, family, output)?,
        };
        if raw.kind() <= kind::REALLOC {
            let mut place = Place {
                output,
                memory: &mut self.memory,
                lanes: &self.lanes,
                process,
                patient: true,
                chain: 0,
                stack: self.lanes[index].stacks.current(),
            };
            while self.calls.write(raw, thread, &mut place).is_err() {
                hold(&mut self.held, raw)?;
                place.patient = false;
            }
        } else if raw.kind() == kind::STACK {
            let emit = &mut |event| output.write(process, thread, event);
            self.calls
                .interner
                .receive(&mut self.lanes[index].stacks, raw, emit);
        } else if let Some(event) = self.interpret(index, raw, family, output)? {
            output.write(process, thread, event);
        }
        self.lanes[index].reader.pop(raw);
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
                    None => self.memory.begin(process, raw.field(0) as Pid, output),
                }
                self.process = Some(process);
                process
            }
        };
        let thread = self.threads;
        self.threads = thread.wrapping_add(1);
        self.lanes[index].thread = Some(thread);
        output.write(
            process,
            thread,
            Event::ThreadStart {
                tid: self.lanes[index].thread_id().into(),
            },
        );
        Ok((process, thread))
    }

    fn end_thread_if_spent(&mut self, index: usize, output: &mut Output<'_>) {
        let lane = &mut self.lanes[index];
        if lane.is_spent()
            && let Some((process, thread)) = self.process.zip(lane.thread.take())
        {
            self.calls.thread_ended(thread);
            if !lane.ended_with_process {
                output.write(process, thread, Event::ThreadEnd {});
            }
        }
    }

    /// Deals with any record that is not a call of the allocator.
    #[inline(never)]
    fn interpret(
        &mut self,
        index: usize,
        raw: Raw<'_>,
        family: &mut Family,
        output: &mut Output<'_>,
    ) -> Result<Option<Event>, Stop> {
        let pid = raw.field(0) as Pid;
        match raw.kind() {
            kind::START | kind::FORKED | kind::FORK_FAILED | kind::NOTHING => {}
            kind::MEASURE_BLOCK | kind::MEASURE_BLOCKS | kind::MEASURE_PROCESS => {
                let subject = match raw.kind() {
                    kind::MEASURE_BLOCK => Subject::Block(raw.field(1)),
                    kind::MEASURE_BLOCKS => Subject::Blocks,
                    _ => Subject::Process,
                };
                let (lane, pause) = (&self.lanes[index], raw.field(0) as u32);
                let is_paused = || lane.is_in_pause(pause);
                self.memory.measure(subject, is_paused, &self.lanes, output);
                lane.end_pause(pause);
                self.pauses += 1;
            }
            kind::ALLOCATOR => self
                .memory
                .set_allocator(raw.field(0), &raw.list(1), output),
            kind::SETTING => self.memory.add_setting(&raw.list(0), output),
            kind::FORKING => {
                let failed = |later: Raw<'_>| {
                    (later.kind(), later.field(0)) == (kind::FORK_FAILED, raw.ticket())
                };
                if !family.has_child(self.id, raw.ticket())
                    && !self.lanes[index].reader.ahead().any(failed)
                {
                    hold(&mut self.held, raw)?;
                }
            }
            kind::LAUNCH => family.launch(self.id, pid, raw.text(1)),
            kind::LAUNCH_FAILED => family.launch_failed(self.id, pid),
            kind::EXITING => family.exiting(self.id, raw.field(0) as u32),
            kind::CHILD_KILLED => family.killed(pid, raw.field(1) as u32),
            _ => {
                return decode::event(raw, self.lanes[index].stacks.current())
                    .map(Some)
                    .ok_or(Stop::Damaged);
            }
        }
        Ok(None)
    }
}

/// Puts `new` in the heap and takes out the greatest.
fn exchange<T: Ord>(heap: &mut BinaryHeap<T>, new: T) -> T {
    match heap.peek_mut() {
        Some(mut greatest) if *greatest > new => std::mem::replace(&mut greatest, new),
        _ => new,
    }
}

/// Holds the merge at `raw`, unless it has been held there for too long.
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
