//! A recording whose collector is a thread of the recorded program.

use std::path::{Path, PathBuf};
use std::sync::{Arc, Condvar, Mutex, MutexGuard, PoisonError};
use std::thread::JoinHandle;
use std::{io, mem, ptr, thread};

use heapreplay_format::LogFile;

use super::settings::RecorderSettings;
use crate::Error;
use crate::collector::{Collector, Output};
use crate::shared_memory::SharedMemory;
use crate::wire::producer::{Producer, Thread};
use crate::wire::sys;

/// What a thread needs in order to write. It must outlive the thread's hold on its rings.
pub(super) struct Connection {
    pub(super) producer: Producer,
    _memory: Arc<SharedMemory>,
}

impl Drop for Connection {
    fn drop(&mut self) {
        // SAFETY: the page was mapped for this producer alone.
        unsafe { libc::munmap(self.producer.image.as_ptr().cast(), sys::page_size()) };
    }
}

/// What the program and the collector tell each other. It is not a channel, because a channel
/// allocates in the calling thread, and a recorded global allocator would later log those blocks'
/// frees without their allocations.
#[derive(Default)]
struct Control {
    /// The log's name once it is open, or why it is not.
    opened: Option<Result<PathBuf, Error>>,
    flushes_asked: u64,
    flushes_done: u64,
    finish: bool,
    error: Option<io::Error>,
}

#[derive(Default)]
struct Mailbox {
    control: Mutex<Control>,
    changed: Condvar,
}

impl Mailbox {
    fn lock(&self) -> MutexGuard<'_, Control> {
        self.control.lock().unwrap_or_else(PoisonError::into_inner)
    }

    fn wait_until(&self, done: impl Fn(&Control) -> bool) -> MutexGuard<'_, Control> {
        let control = self
            .changed
            .wait_while(self.lock(), |control| !done(control));
        control.unwrap_or_else(PoisonError::into_inner)
    }
}

pub(super) struct Session {
    pub(super) connection: Arc<Connection>,
    pub(super) path: PathBuf,
    mailbox: Arc<Mailbox>,
    collector: Mutex<Option<JoinHandle<()>>>,
    /// A forked child has the session but not its thread.
    pid: u32,
}

impl Session {
    /// Starts the collector, which first calls `prepare`, and writes the process's start to `thread`.
    ///
    /// # Safety
    /// Every thread that writes must keep the connection until it ends or lets go of its rings.
    pub(super) unsafe fn start(
        path: &Path,
        settings: &RecorderSettings,
        thread: &Thread,
        prepare: fn(),
    ) -> Result<Session, Error> {
        let memory = Arc::new(SharedMemory::new()?);
        let (mailbox, settings) = (Arc::new(Mailbox::default()), settings.clone());
        let shared = (memory.clone(), mailbox.clone(), path.to_owned());
        let collector = spawn_without_signals(move || {
            prepare();
            collect(&shared.0, &shared.1, &shared.2, &settings);
        });
        let collector = collector.map_err(Error::system("start the collector's thread"))?;
        let opened = mailbox
            .wait_until(|control| control.opened.is_some())
            .opened
            .take();
        let path = opened.expect("it was waited for")?;

        let arguments = std::fs::read("/proc/self/cmdline").unwrap_or_default();
        let arguments = arguments.strip_suffix(b"\0").unwrap_or(&arguments);
        // SAFETY: the connection keeps the memory, and the caller the connection.
        let producer =
            unsafe { Producer::join(&*ptr::from_ref(memory.segment()), thread, arguments, false) };
        let Some(producer) = producer else {
            let error = Error::system("map a page")(io::Error::last_os_error());
            mailbox.lock().finish = true;
            return Err(error);
        };
        Ok(Session {
            connection: Arc::new(Connection {
                producer,
                _memory: memory,
            }),
            path,
            mailbox,
            collector: Mutex::new(Some(collector)),
            pid: std::process::id(),
        })
    }

    /// Returns once every call that finished before it can be read from the log.
    pub(super) fn flush(&self) -> Result<(), Error> {
        if std::process::id() != self.pid {
            return Ok(());
        }
        let request = {
            let mut control = self.mailbox.lock();
            control.flushes_asked += 1;
            control.flushes_asked
        };
        self.connection.producer.segment.wake_collector();
        match &self
            .mailbox
            .wait_until(|control| control.flushes_done >= request)
            .error
        {
            Some(error) => Err(Error::Log {
                path: self.path.clone(),
                source: copy(error),
            }),
            None => Ok(()),
        }
    }

    /// Ends the log. Later calls are not recorded.
    pub(super) fn finish(&self) -> Result<(), Error> {
        if std::process::id() != self.pid {
            return Ok(());
        }
        self.mailbox.lock().finish = true;
        let result = self.flush();
        let collector = self
            .collector
            .lock()
            .unwrap_or_else(PoisonError::into_inner)
            .take();
        drop(collector.map(JoinHandle::join));
        result
    }
}

impl Drop for Session {
    fn drop(&mut self) {
        // The collector has already reported any error.
        _ = self.finish();
        if std::process::id() != self.pid {
            mem::forget(mem::take(&mut self.collector));
        }
    }
}

fn copy(error: &io::Error) -> io::Error {
    io::Error::new(error.kind(), error.to_string())
}

/// Starts a thread with every signal blocked, so that the program's signals keep going to its own
/// threads.
fn spawn_without_signals(work: impl FnOnce() + Send + 'static) -> io::Result<JoinHandle<()>> {
    // With a size given, std does not read the environment, whose lock the caller may hold.
    let builder = thread::Builder::new()
        .name("heapreplay".into())
        .stack_size(1 << 20);
    // SAFETY: the sets are valid, and the caller's mask is put back.
    unsafe {
        let (mut all, mut before) = (mem::zeroed(), mem::zeroed());
        libc::sigfillset(&mut all);
        libc::pthread_sigmask(libc::SIG_SETMASK, &all, &mut before);
        let handle = builder.spawn(work);
        libc::pthread_sigmask(libc::SIG_SETMASK, &before, ptr::null_mut());
        handle
    }
}

/// When the collector ends, even by a panic, this unlocks its lifeline and releases every thread
/// that waits for a flush, then or later.
struct CollectorExit<'a>(&'a Mailbox, &'a SharedMemory);

impl Drop for CollectorExit<'_> {
    fn drop(&mut self) {
        self.1.segment().header.collector.let_go();
        let mut control = self.0.lock();
        if thread::panicking() {
            control.error = Some(io::Error::other("the collector panicked"));
        }
        control.flushes_done = u64::MAX;
        self.0.changed.notify_all();
    }
}

fn collect(memory: &SharedMemory, mailbox: &Mailbox, path: &Path, settings: &RecorderSettings) {
    let _exit = CollectorExit(mailbox, memory);
    // SAFETY: nobody writes until we say that the log is open, and the guard lets go.
    let joined = unsafe { memory.become_collector(settings.stacks) };
    let create = |()| crate::opened_log(path, LogFile::create(path, settings.max_size));
    let log = match joined.and_then(create) {
        Ok(log) => log,
        Err(error) => return mailbox.lock().opened = Some(Err(error)),
    };
    mailbox.lock().opened = Some(Ok(log.path().to_owned()));
    mailbox.changed.notify_all();
    let mut collector = Collector::new(memory.segment(), Output::new(log, None), None);
    loop {
        let (asked, done, finish) = {
            let control = mailbox.lock();
            (control.flushes_asked, control.flushes_done, control.finish)
        };
        if asked == done && !finish {
            collector.step();
            continue;
        }
        collector.catch_up();
        if finish {
            collector.finish()
        } else {
            collector.output.flush()
        }
        let error = collector.output.error().map(copy);
        let mut control = mailbox.lock();
        control.error = error;
        if finish {
            return;
        }
        control.flushes_done = asked;
        mailbox.changed.notify_all();
    }
}
