//! Collects an importer's records, numbering their processes and threads.

use hashbrown::HashMap;

use super::Fault;
use crate::error::Problem;
use crate::reader::{Decoder, until_end};
use crate::{Event, Record, Text};

const MAX_PROCESSES: usize = 1 << 16;
/// The most threads that may have started and not yet ended.
const MAX_THREADS: usize = 1 << 20;
const MAX_TEXT_BYTES: usize = 4096;

/// As much of a command, a label or an unknown record as is worth keeping.
pub(super) fn shortened(text: &[u8]) -> Text {
    text[..text.len().min(MAX_TEXT_BYTES)].into()
}

/// Records, and the process, thread and time that the next one will have.
#[derive(Default)]
pub(super) struct Output {
    pub(super) records: Vec<Record>,
    process: u32,
    thread: u32,
    micros: u64,
    pid: Option<u64>,
    tid: Option<u64>,
    processes: HashMap<u64, u32>,
    threads: HashMap<(u32, u64), u32>,
    /// How many threads each process has had.
    thread_counts: Vec<u32>,
}

impl Output {
    /// `read_batch` adds a batch of records, or what is left, and says whether the input has ended.
    pub(super) fn decoder(
        mut read_batch: impl FnMut(&mut Output) -> Result<bool, Problem> + Send + 'static,
    ) -> Decoder {
        let mut output = Output::default();
        until_end(move |records| {
            let ended = read_batch(&mut output);
            std::mem::swap(records, &mut output.records);
            ended
        })
    }

    #[inline]
    pub(super) fn push(&mut self, event: Event) {
        let (process, thread, micros) = (self.process, self.thread, self.micros);
        self.records.push(Record {
            process,
            thread,
            micros,
            event,
        });
    }

    pub(super) fn note(&mut self, text: impl Into<Text>) {
        self.tell_all(Event::note(text));
    }

    pub(super) fn note_approximation(&mut self, text: impl Into<Text>) {
        self.tell_all(Event::approximation(text));
    }

    pub(super) fn incomplete(&mut self, reason: impl Into<Text>) {
        self.tell_all(Event::Incomplete {
            reason: reason.into(),
        });
    }

    /// Adds an event about the whole trace. It is filed under process 0, whichever process is
    /// current.
    pub(super) fn tell_all(&mut self, event: Event) {
        self.records.push(Record {
            micros: self.micros,
            ..event.into()
        });
    }

    /// Moves the clock on, and never back.
    pub(super) fn reach_micros(&mut self, micros: u64) {
        self.micros = self.micros.max(micros);
    }

    pub(super) fn reach_millis(&mut self, millis: u64) {
        self.reach_micros(millis.saturating_mul(1000));
    }

    pub(super) fn process(&self) -> u32 {
        self.process
    }

    pub(super) fn knows_pid(&self, pid: u64) -> bool {
        self.processes.contains_key(&pid)
    }

    /// Makes the process with this id the current one, starting it if it is new.
    #[inline]
    pub(super) fn enter_process(&mut self, pid: u64) -> Result<(), Fault> {
        if self.pid != Some(pid) {
            let Some(&process) = self.processes.get(&pid) else {
                return self.start_process(pid, b"");
            };
            (self.process, self.pid, self.thread, self.tid) = (process, Some(pid), 0, None);
        }
        Ok(())
    }

    /// Starts a process image, which replaces any earlier one with this id.
    pub(super) fn start_process(&mut self, pid: u64, command: &[u8]) -> Result<(), Fault> {
        Fault::unless_below(self.thread_counts.len(), MAX_PROCESSES, "processes")?;
        let process = self.thread_counts.len() as u32;
        self.thread_counts.push(0);
        let parent = self.processes.insert(pid, process);
        (self.process, self.pid, self.thread, self.tid) = (process, Some(pid), 0, None);
        let command = shortened(command);
        self.push(Event::ProcessStart {
            pid,
            parent,
            forked: false,
            command,
        });
        Ok(())
    }

    /// Makes this thread of the current process the current thread, starting it if it is new.
    #[inline]
    pub(super) fn enter_thread(&mut self, tid: u64) -> Result<(), Fault> {
        if self.tid != Some(tid) {
            match self.threads.get(&(self.process, tid)) {
                Some(&thread) => self.thread = thread,
                None => self.start_thread(tid)?,
            }
            self.tid = Some(tid);
        }
        Ok(())
    }

    fn start_thread(&mut self, tid: u64) -> Result<(), Fault> {
        Fault::unless_below(self.threads.len(), MAX_THREADS, "threads at once")?;
        if self.thread_counts.is_empty() {
            self.thread_counts.push(0);
        }
        let count = &mut self.thread_counts[self.process as usize];
        Fault::unless_below(*count as usize, u32::MAX as usize, "threads")?;
        self.thread = *count;
        *count += 1;
        self.threads.insert((self.process, tid), self.thread);
        self.push(Event::ThreadStart { tid });
        Ok(())
    }

    /// Ends the current thread. If its id comes again, that is a new thread.
    pub(super) fn end_thread(&mut self) {
        self.push(Event::ThreadEnd {});
        if let Some(tid) = self.tid.take() {
            self.threads.remove(&(self.process, tid));
        }
    }
}
