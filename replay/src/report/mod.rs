//! The report: where a trace's memory goes, as it was recorded and on each allocator.
//!
//! One pass [surveys](survey) what no allocator changes. Then an [observer] follows each
//! *placement* of the blocks, the recorded one and each allocator's, and finds its peak, its heap
//! map and the survivors that pin its pages. [`verdict`] puts that in words and [`page`] draws it.

pub(crate) mod export;
mod flame;
mod heap_map;
mod observer;
pub(crate) mod page;
mod peak;
mod pieces;
mod pins;
mod replays;
mod resident;
mod survey;
mod timeline;
mod traffic;
pub(crate) mod verdict;

pub(crate) use self::observer::Observation;
use self::observer::Plan;
pub(crate) use self::pins::{Pinner, notable};
pub(crate) use self::replays::Observe;
use self::survey::Survey;
use crate::Error;
use crate::engine::Finding;
use crate::sites::Names;
use crate::steps::{Source, Summary, Tape, Translation};
use crate::system::units::shortened;
use crate::worker::Worker;

/// More would neither be told apart in a chart nor keep the page small.
pub(crate) const MAX_ALLOCATORS: usize = 8;
/// How many characters of a name the page keeps.
const MAX_NAME: usize = 160;

/// What the footprint of a placement is.
#[derive(Clone, Copy, PartialEq, Eq, serde::Serialize)]
#[serde(rename_all = "snake_case")]
pub(crate) enum Footprint {
    /// The pages that hold a live block, which is all that recorded addresses show.
    UsedPages,
    /// What our pools hold from their arenas.
    Held,
    /// A malloc library's resident memory, with every block touched.
    Resident,
}

impl Footprint {
    pub(crate) fn meaning(self) -> &'static str {
        match self {
            Footprint::UsedPages => "pages in use",
            Footprint::Held => "held from arenas",
            Footprint::Resident => "resident",
        }
    }
}

/// One way in which the blocks were placed.
pub(crate) struct Placement {
    pub(crate) name: String,
    pub(crate) footprint: Footprint,
    pub(crate) seen: Result<Observation, Box<Finding>>,
}

pub(crate) struct Report {
    pub(crate) summary: Summary,
    /// The recorded addresses if they are of use, and then each allocator.
    pub(crate) placements: Vec<Placement>,
    /// Why the recorded addresses are of no use, if they are not.
    unusable: Option<&'static str>,
    survey: Survey,
    tape: Tape,
    plan: Plan,
    /// The time at the end of each column, and the most live bytes in it.
    columns: (Vec<u64>, Vec<u64>),
    /// None if the trace has no stacks.
    names: Option<Names>,
}

impl Report {
    /// Finds all that needs no allocator.
    pub(crate) fn new(source: &Source, pins_at: Option<u64>) -> Result<Report, Error> {
        let (survey, Translation { summary, tape, .. }) = Survey::take(source)?;
        let plan = Plan {
            axis: survey.axis(),
            peak_live_event: summary.peak_event,
            pins_at,
        };
        let (recorded, overlaps) = replays::as_recorded(&tape, plan)?;
        let columns = (recorded.micros.clone(), recorded.live.clone());
        let unusable = match survey.has_made_up_addresses {
            true => Some("The trace has no real addresses"),
            false => overlaps
                .then_some("The recorded blocks overlap, as when a pool is carved from a block"),
        };
        let (name, footprint) = ("as recorded".to_owned(), Footprint::UsedPages);
        let recorded = Placement {
            name,
            footprint,
            seen: Ok(recorded),
        };
        let placements = Vec::from_iter(unusable.is_none().then_some(recorded));
        let names = survey.tally.names();
        Ok(Report {
            summary,
            placements,
            unusable,
            survey,
            tape,
            plan,
            columns,
            names,
        })
    }

    /// Adds an allocator. What it does wrong is a finding, and no error.
    pub(crate) fn replay(&mut self, worker: &Worker) -> Result<(), Error> {
        let footprint = if worker.allocator.is_malloc() {
            Footprint::Resident
        } else {
            Footprint::Held
        };
        let seen = replays::on_worker(worker, &self.tape, self.plan)?;
        self.placements.push(Placement {
            name: worker.allocator.to_string(),
            footprint,
            seen,
        });
        Ok(())
    }

    /// Whether the trace says which of our pool classes it ran on.
    pub(crate) fn has_pool_classes(&self) -> bool {
        self.survey.has_pool_classes
    }

    pub(crate) fn has_stacks(&self) -> bool {
        self.names.is_some()
    }

    /// Whether the user chose the moment at which pinned pages are counted.
    pub(crate) fn is_pinning_chosen(&self) -> bool {
        self.plan.pins_at.is_some()
    }

    /// The placements that were followed to the end.
    pub(crate) fn observed(&self) -> impl Iterator<Item = (&Placement, &Observation)> + Clone {
        self.placements
            .iter()
            .filter_map(|it| Some((it, it.seen.as_ref().ok()?)))
    }

    /// The allocators that failed.
    pub(crate) fn findings(&self) -> impl Iterator<Item = (&Placement, &Finding)> {
        self.placements
            .iter()
            .filter_map(|it| Some((it, &**it.seen.as_ref().err()?)))
    }

    /// The sites that pin pages, worst first.
    pub(crate) fn pinners(&self, seen: &Observation) -> Vec<Pinner<'_>> {
        pins::rank(
            &seen.shares,
            self.names
                .as_ref()
                .map(|it| (self.survey.tally.stacks(), it)),
        )
    }
}

fn shorten(name: String) -> String {
    shortened(name, MAX_NAME)
}
