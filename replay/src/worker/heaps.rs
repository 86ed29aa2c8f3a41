//! Gives each heap of a recorded program its own allocator and settings.

use std::sync::Arc;

use super::{Limits, Worker, identify};
use crate::Error;
use crate::allocator::{Allocator, Identity, RecordedHeap};
use crate::steps::{HeapKind, Recording};

/// A heap with less than this part of all the heaps' peak is neither tuned nor spoken of.
const NOTABLE_PARTS: u64 = 20;

/// The heaps of a program that has allocators linked in. The default is one that has none.
#[derive(Default)]
pub(crate) struct Heaps {
    /// The largest, if its allocator is linked in or has options from the program.
    pub(crate) main: Option<RecordedHeap>,
    pub(crate) beside: Vec<OtherHeap>,
}

/// A heap that keeps its allocator, whichever is on trial.
pub(crate) struct OtherHeap {
    pub(crate) heap: RecordedHeap,
    pub(crate) is_notable: bool,
    /// On the installed library of its family or, with none, on the C library.
    worker: Worker,
}

impl OtherHeap {
    /// The installed library, if it is of the heap's family.
    pub(crate) fn installed(&self) -> Option<Identity> {
        (self.worker.setup.identity()).filter(|it| it.family == self.heap.identity.family)
    }
}

impl Heaps {
    pub(crate) fn find(recording: &Recording, limits: Limits) -> Result<Arc<Heaps>, Error> {
        let mut beside = Vec::new();
        for other in &recording.beside {
            let Some(heap) = RecordedHeap::new(other) else {
                continue;
            };
            let library = Allocator::of_library(heap.identity.family.name(), Vec::new());
            let system = |_| Worker::plain(&Allocator::system().isolated(), limits);
            beside.push(OtherHeap {
                heap,
                is_notable: other.resident.peak() > recording.resident.peak() / NOTABLE_PARTS,
                worker: identify::find(&library, limits)?.unwrap_or_else(system),
            });
        }
        let main = RecordedHeap::new(recording).filter(RecordedHeap::is_special);
        Ok(Arc::new(Heaps { main, beside }))
    }

    /// Says which heap the allocators on trial serve, and what serves the others.
    pub(crate) fn sentence(&self) -> Option<String> {
        let others = self.beside.iter().filter(|it| it.is_notable).map(|it| {
            match it
                .worker
                .setup
                .identity()
                .filter(|&here| here != it.heap.identity)
            {
                Some(here) => format!("{}, for which {here} stands in", it.heap),
                None => it.heap.to_string(),
            }
        });
        let others = Vec::from_iter(others).join("; ");
        let main = (self.main.as_ref()).map_or("malloc".to_owned(), ToString::to_string);
        (!others.is_empty()).then(|| format!(
            "The program has several heaps, and the figures are for them all. Each allocator here \
             serves the largest, that of {main}. The others keep their own: {others}."
        ))
    }
}

impl Worker {
    /// The same worker, for a program with these heaps. It warns of its settings.
    pub(crate) fn with_heaps(&self, heaps: &Arc<Heaps>) -> Worker {
        let mut worker = self.clone();
        worker.heaps = heaps.clone();
        worker.stand_in();
        worker.setup.warn();
        worker
    }

    /// The largest heap, if that is [`main`](Heaps::main) and has this worker's library, in whatever version.
    pub(crate) fn linked_heap(&self) -> Option<(&RecordedHeap, Identity)> {
        let both = self.heaps.main.as_ref().zip(self.setup.identity());
        both.filter(|(heap, installed)| heap.identity.family == installed.family)
    }

    /// Has its settings taken as the program's own copy of the library would take them.
    pub(super) fn stand_in(&mut self) {
        if let Some(own) = self.linked_heap().map(|it| it.0.identity) {
            self.setup.stand_in_for(own);
        }
    }

    /// The worker for one heap, unless that is this one as it is.
    pub(super) fn serving(&self, kind: Option<&HeapKind>) -> Option<Worker> {
        let Some(other) = self
            .heaps
            .beside
            .iter()
            .find(|it| Some(&it.heap.kind) == kind)
        else {
            let (heap, installed) = self.linked_heap()?;
            let variables = heap.variables_on(installed, &self.setup.variables());
            return Some(self.with_variables(heap, variables));
        };
        let (heap, family) = (&other.heap, self.setup.identity().map(|it| it.family));
        let given = match heap.shares_variables(family, self.heaps.main.as_ref()) {
            true => self.setup.variables(),
            false => (heap.changed_by(&self.allocator)).unwrap_or_else(|| heap.environment.clone()),
        };
        let variables = other.installed().map(|it| heap.variables_on(it, &given));
        Some(Worker {
            limits: self.limits,
            quiet: self.quiet,
            ..other
                .worker
                .with_variables(heap, variables.unwrap_or_default())
        })
    }

    fn with_variables(&self, heap: &RecordedHeap, variables: Vec<(String, String)>) -> Worker {
        let lifts_threshold = heap.identity.defers_oversize_blocks()
            && (variables.iter()).any(|it| it.1.contains("oversize_threshold:0"));
        let allocator =
            Allocator::of_library(self.allocator.library().unwrap_or_default(), variables);
        Worker {
            lifts_threshold,
            refuses_huge_pages: heap.refuses_huge_pages
                && self.setup.identity() != Some(heap.identity),
            ..self.with_settings(allocator)
        }
    }
}
