//! The report: where a trace's memory goes, as it was logged and on each allocator.
//!
//! An [`Analysis`] has a [`Row`] for the logged addresses and one for each allocator. Resident
//! memory is measured by a [`Comparison`], just as `compare` does it. One more replay of each
//! allocator [follows its blocks](tracker), to split its peak into parts, draw its heap map and find
//! the blocks that pin its pages. A [survey] finds what no allocator changes. [`opening`] puts the
//! result in words, and [`page`] draws it.

mod chart_data;
pub(crate) mod difference;
pub(crate) mod doubts;
pub(crate) mod escape;
pub(crate) mod export;
mod flame;
mod heap_map;
mod html;
mod live;
mod observe;
pub(crate) mod opening;
pub(crate) mod page;
mod peak;
pub(crate) mod phrases;
mod pieces;
mod pins;
mod pools;
pub(crate) mod processes;
mod site_names;
mod standings;
mod survey;
pub(crate) mod table;
mod tables;
mod tracker;
pub(crate) mod tradeoff;
mod traffic;
pub(crate) mod tuned_trace;

use itertools::Itertools;

use self::live::LiveCurve;
pub(crate) use self::observe::Observe;
use self::peak::Peak;
pub(crate) use self::phrases::Opening;
pub(crate) use self::pins::Survivors;
use self::pins::notable;
pub(crate) use self::pools::PoolRow;
pub(crate) use self::site_names::NamedSite;
pub(crate) use self::survey::TraceSurvey;
pub(crate) use self::tracker::Observation;
use self::tracker::ViewingPlan;
use crate::Error;
use crate::allocator::{Allocator, ClassChoice};
use crate::compare::{Comparison, ComparisonPlan, Figure, Mark, Measured, Method, Timing};
use crate::engine::Outcome;
use crate::measure::Memory;
use crate::sites::Names;
use crate::steps::{Summary, Tape, Translation};
use crate::system::timeline::{Axis, highest_column, raise_highest};
use crate::units::{Bytes, percent, shortened};
use crate::worker::Worker;

/// More would neither be told apart in a chart nor keep the page small.
const MAX_ALLOCATORS: usize = 8;
/// How many characters of a name the page keeps.
const MAX_NAME: usize = 160;
/// The label of `-a recorded`. That name would suggest the recording itself, and this is a replay.
const SAME_CLASSES: &str = "same pool classes";

/// Resident memory creeps up by a few pages even while the program frees. So that the peak does not
/// move to where nothing is live, footprints within a 50th of each other count as equal.
const RESIDENT_TIE_PARTS: u64 = 50;

/// What a row counts as its footprint.
#[derive(Clone, Copy, Default, PartialEq, Eq, serde::Serialize)]
#[serde(rename_all = "snake_case")]
pub(crate) enum Footprint {
    /// The pages that hold a live block, which is all that logged addresses show.
    UsedPages,
    /// What our pools hold from their arenas.
    Held,
    /// Resident memory.
    #[default]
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

/// One way of placing the blocks: as the log shows them, or as an allocator does in a replay.
#[derive(Default)]
pub(crate) struct Row {
    pub(crate) label: String,
    pub(crate) footprint: Footprint,
    /// Its index in the comparison. What is from the recording has none.
    pub(crate) measured: Option<usize>,
    /// If this has a finding, the fields below mean nothing.
    pub(crate) outcome: Outcome,
    pub(crate) seen: Observation,
    /// Live bytes, rounding, holes and free pages at the peak, as far as they are known.
    pub(crate) parts: [Option<u64>; 4],
    /// For the peak and for the mean, as `compare` marks them.
    pub(crate) marks: [Mark; 2],
}

impl Row {
    /// Its peak, if that is at an event of the followed process, and so was split into parts.
    pub(crate) fn split_peak(&self) -> Option<Peak> {
        self.parts[2].and(Some(self.seen.peak))
    }

    /// With its share of the peak.
    pub(crate) fn waste(&self) -> Option<(Bytes, String)> {
        let bytes = self.seen.usage.peak - self.parts[0]?;
        Some((Bytes(bytes), percent(bytes, self.seen.usage.peak)))
    }
}

/// Those of the allocators that the user named which get a row. Two rows of one name could not be
/// told apart, and would tie with each other.
pub(crate) fn allocators_among(named: &[Allocator]) -> Result<Vec<Allocator>, Error> {
    // The case of a path or a variable matters, but not that of a well-known name.
    let key = |allocator: &&Allocator| match allocator.to_string() {
        name if name.contains(['/', '.', ':']) => name,
        name => name.to_ascii_lowercase(),
    };
    for allocator in named.iter().duplicates_by(key) {
        tracing::warn!("-a {allocator} is given more than once, and is shown once");
    }
    let allocators = Vec::from_iter(named.iter().unique_by(key).cloned());
    if allocators.len() > MAX_ALLOCATORS {
        return Err(Error::new(format!(
            "a report takes at most {MAX_ALLOCATORS} allocators"
        )));
    }
    if !allocators.iter().all(Allocator::has_memory) {
        return Err(Error::new(
            "`null` places no blocks, so there is nothing to report of it",
        ));
    }
    Ok(allocators)
}

/// All that a report shows.
pub(crate) struct Analysis {
    pub(crate) comparison: Comparison,
    /// The one process whose blocks were followed. The comparison may be of its whole tree.
    pub(crate) process: Summary,
    /// The name of that process, if others were replayed too.
    followed: Option<String>,
    /// The logged addresses if they are of use, and then each allocator.
    pub(crate) rows: Vec<Row>,
    /// The heap's resident memory while the program was recorded, if the log has it.
    pub(crate) real_run: Option<Row>,
    /// Why the logged addresses are of no use, if they are not.
    unusable: Option<&'static str>,
    survey: TraceSurvey,
    schedule: ViewingPlan,
    live: LiveCurve,
    /// None if the trace has no stacks.
    names: Option<Names>,
}

impl Analysis {
    /// What an allocator does wrong is a finding in its row, and no error. `begin` hears whose
    /// replay is next.
    pub(crate) fn new(
        mut survey: TraceSurvey,
        translation: &Translation,
        workers: &[Worker],
        pins_at: Option<u64>,
        begin: &(dyn Fn(&str) + Sync),
    ) -> Result<Analysis, Error> {
        let plan = ComparisonPlan {
            workers,
            method: Method::default(),
            timing: Timing::None,
            always_checks_itself: !workers.is_empty(),
        };
        let tree = survey.tree.take();
        let measured = tree.as_ref().unwrap_or(translation);
        let comparison = Comparison::new(measured, plan, begin)?;
        let axis = measured.tape.shape.axis();
        let Translation { summary, tape, .. } = translation;
        let pools = pools::with_curves(summary);
        let mut live = LiveCurve::new(tape, axis, &pools)?;
        // One process of a tree may end long before the axis does.
        let own = tape.shape;
        let columns = axis.column(if axis.has_clock {
            own.lifetime[1]
        } else {
            own.events[1]
        }) + 1;
        live.bytes[columns..].fill(0);
        let mut analysis = Analysis {
            real_run: real_run(&comparison.summary, axis),
            comparison,
            process: summary.clone(),
            followed: tree
                .is_some()
                .then(|| format!("process {}", summary.choice())),
            rows: Vec::new(),
            unusable: None,
            schedule: ViewingPlan {
                axis,
                map_events: live.fullest_events[..columns].to_vec(),
                pins_at,
                pools,
            },
            live,
            names: survey.tally.names(&translation.source.trace),
            survey,
        };
        analysis.add_logged_addresses(tape)?;
        let outcomes = observe::replayed(&analysis, tape, begin)?;
        for (index, outcome) in outcomes.into_iter().enumerate() {
            analysis.rows.push(analysis.replay_row(index, outcome));
        }
        analysis.mark_rows();
        Ok(analysis)
    }

    fn add_logged_addresses(&mut self, tape: &Tape) -> Result<(), Error> {
        if self.survey.has_made_up_addresses {
            self.unusable = Some("The trace has no real addresses");
            return Ok(());
        }
        match observe::logged(tape, &self.schedule)? {
            (_, true) => {
                self.unusable = Some("The logged blocks overlap");
            }
            (seen, false) => self.rows.push(Row {
                label: "logged addresses".to_owned(),
                footprint: Footprint::UsedPages,
                parts: [Some(seen.peak.live), None, Some(seen.peak.holes), None],
                seen,
                ..Row::default()
            }),
        }
        Ok(())
    }

    /// The row of the allocator that has this index in the comparison.
    fn replay_row(&self, index: usize, outcome: Outcome<Observation>) -> Row {
        let (outcome, mut seen) = outcome.replace(());
        let measured = &self.comparison.measured[index];
        let allocator = &measured.worker.allocator;
        let is_resident = observe::is_resident(measured) || self.followed.is_some();
        if is_resident {
            seen.usage = self.resident(measured);
        }
        let (peak, used) = (seen.peak, self.comparison.summary.peak_used_bytes);
        let parts = match self.followed {
            Some(_) => [Some(used.min(seen.usage.peak)), None, None, None],
            None => [peak.live, peak.rounding, peak.holes, peak.free_pages].map(Some),
        };
        let is_recorded = matches!(allocator.classes(), Some(ClassChoice::Recorded));
        Row {
            label: match (is_recorded, self.survey.has_pool_classes()) {
                (true, _) if measured.outcome.has_model(&self.process) => {
                    "our model of its pools".to_owned()
                }
                (true, true) => SAME_CLASSES.to_owned(),
                (true, false) => "mvff (the log names no class)".to_owned(),
                (false, _) => measured.label(),
            },
            footprint: match is_resident {
                true => Footprint::Resident,
                false => Footprint::Held,
            },
            measured: Some(index),
            parts,
            outcome,
            seen,
            marks: [Mark::None; 2],
        }
    }

    /// An allocator's resident memory, as `compare` gives it.
    fn resident(&self, measured: &Measured) -> Memory {
        let [peak, mean] = [Figure::Peak, Figure::Mean].map(|it| measured.median(it) as u64);
        let mut curve = measured.curve();
        // The curve is sampled, and may miss a brief rise of the live bytes.
        for (bytes, &live) in curve.iter_mut().zip(&self.live.bytes) {
            *bytes = live.max(*bytes).min(peak);
        }
        raise_highest(&mut curve, peak);
        Memory {
            peak,
            mean,
            curve,
            ..Memory::default()
        }
    }

    /// The event at which resident memory peaks: of the columns that tie for the most, the first
    /// with the most live bytes, and in that the event with the most.
    fn peak_event(&self, resident: &Memory) -> u64 {
        let least = resident.peak - resident.peak / RESIDENT_TIE_PARTS;
        let columns = resident.curve.iter().zip(&self.live.bytes);
        let live = columns.map(|(&bytes, &live)| if bytes < least { 0 } else { live + 1 });
        self.live.fullest_events[highest_column(&live.collect::<Vec<_>>())]
    }

    pub(crate) fn has_stacks(&self) -> bool {
        self.names.is_some()
    }

    /// Whether the user chose the moment at which pinned pages are counted.
    fn is_pinning_chosen(&self) -> bool {
        self.schedule.pins_at.is_some()
    }

    pub(crate) fn measured(&self, row: &Row) -> Option<&Measured> {
        row.measured.map(|index| &self.comparison.measured[index])
    }

    /// The rows that were followed to the end.
    pub(crate) fn observed(&self) -> impl Iterator<Item = &Row> + Clone {
        self.rows.iter().filter(|it| it.outcome.finding.is_none())
    }

    /// Whether a row's footprint is that of all the replayed processes.
    fn is_of_all(&self, row: &Row) -> bool {
        row.footprint != Footprint::UsedPages || self.followed.is_none()
    }
}

fn real_run(summary: &Summary, axis: Axis) -> Option<Row> {
    let (resident, mut row) = (&summary.recording.resident, Row::default());
    let is_known = axis.has_clock && resident.highest_sample().is_some() && resident.peak() > 0;
    row.seen.usage = is_known.then(|| Memory::of(resident, axis))?;
    row.label = "real run".to_owned();
    Some(row)
}

fn shorten(name: String) -> String {
    shortened(name, MAX_NAME)
}
