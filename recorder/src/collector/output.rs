//! Where ordered events go: the log, and whoever watches it.

use std::io;
use std::time::{Duration, Instant};

use hashbrown::HashMap;
use heapreplay_format::{Event, LogFile, Record};

/// How far a reader of a log that is being written may lag.
const FLUSH_PERIOD: Duration = Duration::from_millis(500);

/// Calls go to the log this many at a time, which stay in the first-level cache.
const BATCH_RECORDS: usize = 256;

/// Is called with each record as it is logged, and with `None` at each round of the collector.
pub(crate) type Watcher<'a> = &'a mut dyn FnMut(Option<&Record>);

/// Adds events of its own to a recording, such as the names of its frames.
pub trait Annotator {
    /// Is shown each record that is no allocation, free or resize. It must be quick.
    fn observe(&mut self, record: &Record);

    /// The events to log now. It is asked at each round of the collector, and must be quick.
    fn ready(&mut self) -> Vec<Event>;

    /// The last events. The program no longer waits for the recorder, so this may take its time.
    fn finish(self: Box<Self>) -> Vec<Event>;
}

pub(crate) struct Output<'a> {
    /// `None` after an error.
    log: Option<LogFile>,
    /// The first `waiting` are calls that have yet to go to the log. It is never left full.
    batch: Box<[Record; BATCH_RECORDS]>,
    waiting: usize,
    error: Option<io::Error>,
    failure_untold: bool,
    watcher: Option<Watcher<'a>>,
    pub(crate) annotator: Option<Box<dyn Annotator>>,
    began: Instant,
    flushed: Instant,
    unflushed: bool,
    /// The count of calls at which to flush next. Early flushes make the log's first blocks small,
    /// so that even a nearly full disk holds some of them whole.
    next_early_flush: u64,
    micros: u64,
    /// How many process numbers have been given out.
    numbered: u32,
    /// The images that stand for each running process's further heaps. They end when it does.
    heaps: HashMap<u32, Vec<u32>>,
    /// How many records the log has been given.
    records: u64,
    /// The positions, counted as in `records`, of the records since the last flush that are not
    /// calls.
    unflushed_others: Vec<u64>,
    /// Allocations, frees and resizes. After an error, only those that reached the disk.
    pub(crate) calls: u64,
    /// The sizes of all successful requests, added up.
    pub(crate) requested_bytes: u64,
    /// The log's size when it was last flushed.
    pub(crate) log_bytes: u64,
}

impl<'a> Output<'a> {
    pub(crate) fn new(log: LogFile, watcher: Option<Watcher<'a>>) -> Output<'a> {
        Output {
            log: Some(log),
            batch: Box::new(std::array::from_fn(|_| Event::ThreadEnd {}.into())),
            waiting: 0,
            error: None,
            failure_untold: false,
            watcher,
            annotator: None,
            began: Instant::now(),
            flushed: Instant::now(),
            unflushed: true,
            next_early_flush: 1 << 11,
            micros: 0,
            numbered: 0,
            heaps: HashMap::new(),
            records: 0,
            unflushed_others: Vec::new(),
            calls: 0,
            requested_bytes: 0,
            log_bytes: 0,
        }
    }

    /// Sets the time of the records that follow. Whole milliseconds keep the log small.
    pub(super) fn tick(&mut self, now: Instant) {
        self.micros = (now - self.began).as_millis() as u64 * 1000;
        if let Some(watcher) = &mut self.watcher {
            watcher(None);
        }
        for event in self.annotator.as_mut().map_or(Vec::new(), |it| it.ready()) {
            self.write(0, 0, event);
        }
        if self.unflushed && now - self.flushed >= FLUSH_PERIOD {
            self.flush();
        }
    }

    pub(super) fn new_process(&mut self) -> u32 {
        self.numbered += 1;
        self.numbered - 1
    }

    pub(super) fn new_heap_of(&mut self, owner: u32) -> u32 {
        let heap = self.new_process();
        self.heaps.entry(owner).or_default().push(heap);
        heap
    }

    pub(crate) fn write(&mut self, process: u32, thread: u32, event: Event) {
        if let Event::ProcessEnd { .. } = event {
            for heap in self.heaps.remove(&process).unwrap_or_default() {
                self.write(heap, thread, event.clone());
            }
        }
        self.pass_on();
        self.batch[0] = self.record(process, thread, event);
        if let Some(annotator) = &mut self.annotator {
            annotator.observe(&self.batch[0]);
        }
        self.unflushed_others.push(self.records);
        self.deliver(1);
        self.batch[0].event = Event::ThreadEnd {};
    }

    /// The time of the records that are written now.
    pub(super) fn micros(&self) -> u64 {
        self.micros
    }

    /// Writes something that happened earlier, and has only now become certain.
    pub(super) fn write_at(&mut self, micros: u64, process: u32, event: Event) {
        let now = std::mem::replace(&mut self.micros, micros);
        self.write(process, 0, event);
        self.micros = now;
    }

    /// Writes an allocation, a free or a resize.
    #[inline(always)]
    pub(super) fn write_call(&mut self, process: u32, thread: u32, call: Event) {
        if let Event::Alloc { address, size, .. } | Event::Realloc { address, size, .. } = call
            && !address.is_null()
        {
            self.requested_bytes = self.requested_bytes.saturating_add(size);
        }
        let record = self.record(process, thread, call);
        // The record that it replaces is a call too. Those own no memory, so there is no need to
        // drop it.
        std::mem::forget(std::mem::replace(
            &mut self.batch[self.waiting % BATCH_RECORDS],
            record,
        ));
        self.waiting += 1;
        if self.waiting == BATCH_RECORDS {
            self.pass_on();
        }
    }

    #[inline(always)]
    fn record(&self, process: u32, thread: u32, event: Event) -> Record {
        Record {
            process,
            thread,
            micros: self.micros,
            event,
        }
    }

    /// Gives the calls that are waiting to the watcher and the log.
    #[inline(never)]
    pub(super) fn pass_on(&mut self) {
        let waiting = std::mem::take(&mut self.waiting);
        if self.log.is_some() {
            self.calls += waiting as u64;
        }
        self.deliver(waiting);
        if self.calls >= self.next_early_flush {
            self.next_early_flush = self.calls.saturating_mul(4);
            self.flush();
        }
    }

    fn deliver(&mut self, count: usize) {
        let records = &self.batch[..count];
        if let Some(watcher) = &mut self.watcher {
            records.iter().for_each(|record| watcher(Some(record)));
        }
        self.unflushed |= count > 0;
        self.records += count as u64;
        if let Some(Err(error)) = self.log.as_mut().map(|log| log.write_all(records)) {
            self.fail(error);
        }
    }

    /// Tells the user now, and whoever reads the log later.
    pub(crate) fn warn(&mut self, text: String) {
        tracing::warn!("{text}");
        self.write(0, 0, Event::note(text));
    }

    /// As [`warn`](Self::warn), when calls are missing from the log.
    pub(super) fn mark_incomplete(&mut self, reason: &str) {
        tracing::warn!("{reason}; the log is marked incomplete");
        self.error.get_or_insert_with(|| io::Error::other(reason));
        let reason = reason.into();
        self.write(0, 0, Event::Incomplete { reason });
    }

    pub(crate) fn flush(&mut self) {
        self.pass_on();
        (self.flushed, self.unflushed) = (Instant::now(), false);
        let flushed = (self.log.as_mut()).map(|log| log.flush().map(|()| log.bytes_written()));
        self.note_size(flushed);
        self.unflushed_others.clear();
    }

    pub(super) fn finish(&mut self) {
        self.flush();
        for event in self.annotator.take().map_or(Vec::new(), |it| it.finish()) {
            self.write(0, 0, event);
        }
        let finished = self.log.take().map(LogFile::finish);
        self.note_size(finished);
    }

    fn note_size(&mut self, written: Option<io::Result<u64>>) {
        match written {
            Some(Ok(bytes)) => self.log_bytes = bytes,
            Some(Err(error)) => self.fail(error),
            None => {}
        }
    }

    #[cold]
    fn fail(&mut self, error: io::Error) {
        self.failure_untold = true;
        if let Some(log) = self.log.take() {
            self.log_bytes = log.bytes_written();
            let stored = log.records_written();
            let others = self
                .unflushed_others
                .iter()
                .filter(|&&place| place >= stored);
            self.calls -= self.records - stored - others.count() as u64;
        }
        self.error = Some(error);
    }

    /// Warns, once, that the log failed. The rings must be closed first. Otherwise a thread of the
    /// program could be waiting for room in its ring while it holds the lock that a warning needs.
    pub(super) fn tell_of_failure(&mut self) {
        if let Some(error) = &self.error
            && std::mem::take(&mut self.failure_untold)
        {
            tracing::warn!(
                "the log cannot be written: {error}; it is incomplete, and the program runs on unrecorded"
            );
        }
    }

    /// Why the log stopped, if it has.
    pub(crate) fn error(&self) -> Option<&io::Error> {
        self.error.as_ref()
    }
}
