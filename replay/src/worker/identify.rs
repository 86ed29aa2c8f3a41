//! Finds an allocator's library, and confirms that it takes malloc's place.

use serde::{Deserialize, Serialize};

use super::supervise::WorkerError;
use super::{Job, Limits, Task, Worker};
use crate::Error;
use crate::allocator::adapter::{Adapter, Declared, Functions};
use crate::allocator::library::{Library, Loading, object_of};
use crate::allocator::{Allocator, Family, Identity, Setup, malloc};
use crate::engine::Outcome;
use crate::steps::Tape;

/// Why a library does not replace malloc.
#[derive(Debug, thiserror::Error)]
enum LoadFailure {
    #[error("it cannot be loaded: {0}")]
    NotLoaded(String),
    #[error("it exports no `malloc`, nor the `heapreplay_heap_` functions of an adapter")]
    NotExported,
}

/// Asks a worker which object defines each of the functions that it would call.
#[derive(Serialize, Deserialize)]
pub(super) struct Identify;

impl Job for Identify {
    const NAME: &str = "identify";
    type Seen = ([String; 5], Option<Identity>, Declared);

    fn run(self, _: &Task<'_, '_>) -> Result<Outcome<Self::Seen>, Error> {
        let objects = malloc::addresses().map(|function| object_of(function).unwrap_or_default());
        let seen = (
            objects,
            Identity::of_this_process(),
            Functions::opened().declared(),
        );
        Ok(Outcome::<()>::default().with(seen))
    }
}

/// A worker on the allocator. The inner error is that of a well-known library that is not installed.
pub(super) fn find(allocator: &Allocator, limits: Limits) -> Result<Result<Worker, Error>, Error> {
    let plain = Worker::plain(allocator, limits);
    if let Some(adapter) = allocator.adapter() {
        return ask_adapter(plain, adapter).map(Ok);
    }
    let Some(name) = allocator.library().filter(|&name| name != "system") else {
        return Ok(Ok(plain));
    };
    let Some(family) = Family::named(name) else {
        let confirmed = confirm(&plain, Library::of_path(name)?)?;
        let refusal = |cause| Error::new(format!("{name} does not replace malloc: {cause}"));
        return confirmed.map(Ok).map_err(refusal);
    };
    for &file in family.facts().files {
        match confirm(&plain, Library::named(file))? {
            Ok(worker) => return Ok(Ok(worker)),
            Err(LoadFailure::NotLoaded(_)) => {}
            Err(cause) => tracing::warn!("{file} is passed over, as {cause}"),
        }
    }
    Ok(Err(family.not_installed()))
}

/// A worker on an adapter, whose allocator knows what that declares.
fn ask_adapter(mut worker: Worker, adapter: &Adapter) -> Result<Worker, Error> {
    adapter.warn();
    let mut library = Library::of_path(&adapter.library)?;
    if let Loading::Preloaded = library.loading {
        library.loading = Loading::Opened(None);
    }
    worker.to_load = Some(library);
    let outcome = identify(&worker)?.map_err(|it| Error::about(adapter.library.as_ref(), it))?;
    // If it crashes or hangs as it loads, that will be its finding.
    worker.allocator.declare(outcome.seen.2)?;
    Ok(worker)
}

/// The loader carries on without a library that it cannot preload, so we try it.
fn confirm(plain: &Worker, library: Library) -> Result<Result<Worker, LoadFailure>, Error> {
    let mut worker = Worker {
        to_load: Some(library.clone()),
        ..plain.clone()
    };
    let outcome = match identify(&worker)? {
        Ok(outcome) => outcome,
        Err(cause) => return Ok(Err(cause)),
    };
    let (objects, identity, _) = outcome.seen;
    // Without its own malloc, the figures would be the C library's under another name.
    if !library.is(&objects[0]) {
        // Only on opening a library does the loader tell us what is wrong with it.
        if let Loading::Preloaded = library.loading {
            let mut opener = worker.clone();
            (opener.to_load.iter_mut()).for_each(|it| it.loading = Loading::Opened(None));
            if let Err(cause) = identify(&opener)? {
                return Ok(Err(cause));
            }
        }
        // If it crashes or hangs as it loads, that will be its finding.
        return Ok(outcome
            .finding
            .map(|_| worker)
            .ok_or(LoadFailure::NotExported));
    }
    let functions = malloc::NAMES.into_iter().zip(&objects);
    let absent: Vec<_> = functions
        .filter(|(_, object)| !library.is(object))
        .map(|(name, _)| name.to_string_lossy())
        .collect();
    if !absent.is_empty() {
        let (allocator, absent) = (&worker.allocator, absent.join(", "));
        tracing::warn!("{allocator} leaves {absent} to the C library");
    }
    worker.library = Some(objects[0].clone()).filter(|name| !name.starts_with("/proc/"));
    worker.setup = Setup::new(&worker.allocator, identity, worker.library.as_deref());
    Ok(Ok(worker))
}

fn identify(
    worker: &Worker,
) -> Result<Result<Outcome<<Identify as Job>::Seen>, LoadFailure>, Error> {
    match worker.clone().quiet().run(&Tape::empty()?, &Identify) {
        Err(error) => match error.cause() {
            Some(WorkerError(said)) => Ok(Err(LoadFailure::NotLoaded(said.clone()))),
            _ => Err(error),
        },
        outcome => outcome.map(Ok),
    }
}
