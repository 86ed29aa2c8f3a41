//! A log that a Rust program writes of its own arenas and allocators.

use std::fmt;
use std::path::Path;
use std::sync::Arc;

use heapreplay_pools::Observer;

use super::observer::ArenaObserver;
use super::session::Session;
use super::settings::RecorderSettings;
use super::threads;
use crate::Error;
use crate::wire::kind;
use crate::wire::producer::Thread;

/// Logs what arenas and [`Recorded`](crate::Recorded) allocators do, from any number of threads, without a lock.
///
/// Dropping it flushes the log, in a panic too. The log ends when the arenas and allocators that
/// write to it are gone as well, or at [`finish`](Recorder::finish). If the log cannot be written,
/// the program runs on, with a `tracing` warning and an error from the next flush.
///
/// ```
/// use heapreplay_pools::{Arena, ArenaSettings, Pool};
/// use heapreplay_recorder::Recorder;
///
/// # let folder = tempfile::tempdir()?;
/// # let path = folder.path().join("trace.evlog");
/// let recorder = Recorder::create(path)?;
/// let arena = Arena::new(ArenaSettings::default().observer(recorder.observer()))?;
/// let pool = Pool::new(&arena, &"mvff".parse()?)?;
/// let _block = allocator_api2::boxed::Box::new_in([0_u8; 100], &pool);
/// recorder.finish()?;
/// # Ok::<(), Box<dyn std::error::Error>>(())
/// ```
pub struct Recorder {
    pub(super) session: Arc<Session>,
    detail: bool,
}

impl Recorder {
    /// Starts a log with the default settings.
    pub fn create(path: impl AsRef<Path>) -> Result<Recorder, Error> {
        Recorder::with_settings(path, RecorderSettings::default())
    }

    /// Starts a log, and the thread that writes it.
    pub fn with_settings(
        path: impl AsRef<Path>,
        settings: RecorderSettings,
    ) -> Result<Recorder, Error> {
        let thread = Thread::new();
        // SAFETY: all writing goes through `threads`, which keeps the connection.
        let session = unsafe { Session::start(path.as_ref(), &settings, &thread, || {}) }?;
        threads::attach(&session.connection, thread);
        Ok(Recorder {
            session: Arc::new(session),
            detail: settings.detail,
        })
    }

    /// What to give [`ArenaSettings::observer`](heapreplay_pools::ArenaSettings::observer).
    pub fn observer(&self) -> Arc<dyn Observer> {
        Arc::new(ArenaObserver {
            session: self.session.clone(),
            detail: self.detail,
        })
    }

    /// The log. Its name has our pid added if another recording held the one asked for.
    pub fn path(&self) -> &Path {
        &self.session.path
    }

    /// Names this moment.
    pub fn mark(&self, name: &str) {
        (self.session).emit(|log| log.write_text(kind::MARK, [], name.as_bytes()));
    }

    /// Returns once every operation that has finished can be read from the log.
    pub fn flush(&self) -> Result<(), Error> {
        self.session.flush()
    }

    /// Ends the log now. Later operations are not recorded.
    pub fn finish(self) -> Result<(), Error> {
        self.session.finish()
    }
}

impl Drop for Recorder {
    fn drop(&mut self) {
        // The collector has already reported any error.
        _ = self.flush();
    }
}

impl fmt::Debug for Recorder {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Recorder").field(&self.path()).finish()
    }
}
