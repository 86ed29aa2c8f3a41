//! What changed between two traces. Nothing is replayed: every figure is one that they hold.

mod verdict;

use std::cmp::Reverse;

use hashbrown::HashMap;
use heapreplay_format::Trace;
use indexmap::IndexMap;
use serde::Serialize;

use crate::Error;
use crate::compare::{LEAST_MICROS_FOR_MEAN, Service};
use crate::sites::{Matched, Matcher, Names, Tally, Totals};
use crate::steps::{EventCounts, ProcessChoice, Sink, Source, Step, Summary, TraceFacts};

/// Something as it was before, and as it is after. The names are JSON keys.
#[derive(Clone, Copy, Serialize)]
pub(crate) struct Changed<T> {
    pub(crate) before: T,
    pub(crate) after: T,
}

impl<T> From<[T; 2]> for Changed<T> {
    fn from([before, after]: [T; 2]) -> Changed<T> {
        Changed { before, after }
    }
}

impl<T> Changed<T> {
    /// By how much one figure moved, in either direction.
    pub(crate) fn distance(&self, figure: impl Fn(&T) -> u64) -> u64 {
        figure(&self.before).abs_diff(figure(&self.after))
    }
}

/// One of the two traces, with all its processes. The names are JSON keys.
#[derive(Serialize)]
pub(crate) struct DiffSide {
    #[serde(flatten)]
    facts: TraceFacts,
    events: EventCounts,
    pub(crate) peak_heap_bytes: Option<u64>,
    /// None too if the run was too short for its samples to give one.
    pub(crate) mean_heap_bytes: Option<u64>,
    pub(crate) service: Option<Service>,
    pub(crate) logged_footprint_bytes: Option<u64>,
    #[serde(skip)]
    pub(crate) trace: Trace,
    #[serde(skip)]
    pub(crate) summary: Summary,
    #[serde(skip)]
    gathered: Gathered,
    /// None if it has no stacks.
    #[serde(skip)]
    pub(crate) names: Option<Names>,
}

/// The pools of one name in both traces. The names are JSON keys.
#[derive(Serialize)]
pub(crate) struct ChangedPool<'a> {
    pub(crate) name: &'a str,
    #[serde(flatten)]
    pub(crate) sums: Changed<PoolSums>,
}

/// What a pass adds up over the processes.
struct Gathered {
    tally: Tally,
    /// By label or else by place in the order of creation, since addresses differ from run to run.
    pools: IndexMap<String, PoolSums>,
}

/// The pools of one name, added up. The names are JSON keys.
#[derive(Clone, Copy, Default, PartialEq, Serialize)]
pub(crate) struct PoolSums {
    pub(crate) count: u64,
    pub(crate) peak_live_bytes: u64,
    pub(crate) logged_footprint_bytes: Option<u64>,
}

/// The name of the pool that malloc calls are in.
pub(crate) const MALLOC_HEAP: &str = "malloc";

impl DiffSide {
    pub(crate) fn read(trace: Trace) -> Result<DiffSide, Error> {
        let source = Source::new(trace, Some(ProcessChoice::All))?;
        let mut gathered = Gathered {
            tally: Tally::new(&source),
            pools: IndexMap::new(),
        };
        let (summary, _) = source.translate(&mut gathered)?;
        let [start, end] = summary.lifetime;
        let mean = summary.recording.mean_bytes([start, end]);
        Ok(DiffSide {
            facts: TraceFacts::new(&source, &summary),
            events: summary.events,
            peak_heap_bytes: summary.recording.peak_bytes(),
            mean_heap_bytes: mean.filter(|_| end - start >= LEAST_MICROS_FOR_MEAN),
            service: Service::new(&source, &summary),
            logged_footprint_bytes: summary.logged_footprint,
            names: gathered.tally.names(&source.trace),
            trace: source.trace,
            summary,
            gathered,
        })
    }
}

impl Sink for Gathered {
    fn start(&mut self, process: usize, parent: Option<usize>, slots: usize) {
        self.tally.start(process, parent, slots);
    }

    fn write(&mut self, process: usize, steps: &[Step]) -> Result<(), Error> {
        self.tally.write(process, steps)
    }

    fn end(&mut self, process: usize, own: &Summary) -> Result<(), Error> {
        let mut unlabelled = 0;
        for pool in &own.pools {
            let name = match &pool.label {
                Some(label) => label.to_string(),
                None if pool.address.is_null() => MALLOC_HEAP.to_owned(),
                None => {
                    unlabelled += 1;
                    format!("pool {unlabelled}")
                }
            };
            let sums = self.pools.entry(name).or_default();
            let footprints = [sums.logged_footprint_bytes, pool.logged_footprint];
            sums.count += 1;
            sums.peak_live_bytes = sums.peak_live_bytes.saturating_add(pool.peak_live_bytes);
            sums.logged_footprint_bytes =
                footprints.into_iter().flatten().reduce(u64::saturating_add);
        }
        self.tally.end(process, own)
    }
}

/// The numbers of its functions, outermost first, and its totals before and after.
pub(crate) type MatchedStack = (Vec<u32>, [Totals; 2]);

/// The trace before, and the one after.
pub(crate) struct TraceDiff(pub(crate) [DiffSide; 2]);

impl TraceDiff {
    /// Every pool of either trace, by the change in its peak, largest first.
    pub(crate) fn pools(&self) -> Vec<ChangedPool<'_>> {
        let mut pools = IndexMap::<&str, [PoolSums; 2]>::new();
        for (side, version) in self.0.iter().enumerate() {
            for (name, sums) in &version.gathered.pools {
                pools.entry(name).or_default()[side] = *sums;
            }
        }
        let pools = pools.into_iter().map(|(name, sums)| (name, sums.into()));
        let mut pools = Vec::from_iter(pools.map(|(name, sums)| ChangedPool { name, sums }));
        pools.sort_by_key(|ChangedPool { sums, .. }| {
            let footprint = sums.distance(|it| it.logged_footprint_bytes.unwrap_or(0));
            Reverse((sums.distance(|it| it.peak_live_bytes), footprint))
        });
        pools
    }

    fn names(&self) -> Option<[&Names; 2]> {
        Some([self.0[0].names.as_ref()?, self.0[1].names.as_ref()?])
    }

    /// The sites that changed, by the change in their bytes at the peak or the end, largest first.
    /// None unless both traces have stacks.
    pub(crate) fn sites(&self, depth: usize) -> Option<Vec<Matched<Totals>>> {
        let names = self.names()?;
        let sides = [0, 1].map(|side| self.0[side].gathered.tally.by_site(names[side], depth));
        let mut sites = Matcher::new(names).changed_sites(sides, Totals::add);
        // A lifetime in calls moves with whatever else is allocated meanwhile.
        let changes = |[old, new]: &[Totals; 2]| {
            let figures = |it: &Totals| [it.peak_bytes, it.leaked_bytes, it.bytes, it.calls];
            [0, 1, 2, 3].map(|at| figures(old)[at].abs_diff(figures(new)[at]))
        };
        sites.retain(|(_, totals)| changes(totals) != [0; 4]);
        sites.sort_by_key(|(_, totals)| {
            let all @ [peak, end, ..] = changes(totals);
            Reverse((peak.max(end), all))
        });
        Some(sites)
    }

    /// The names of the functions, and every whole stack of them.
    pub(crate) fn stacks(&self) -> Option<(Vec<String>, Vec<MatchedStack>)> {
        let (names, mut functions) = (self.names()?, indexmap::IndexSet::new());
        let (matcher, mut stacks) = (Matcher::new(names), IndexMap::<_, [Totals; 2]>::new());
        // A frame is in many stacks, and is named once.
        let mut numbers = HashMap::new();
        for (side, version) in self.0.iter().enumerate() {
            let tally = &version.gathered.tally;
            for (stack, totals) in tally.by_stack() {
                let frames = names[side].frames(tally.stacks().places(stack));
                let path = frames.into_iter().rev().map(|frame| {
                    let number = numbers.entry(std::ptr::from_ref(frame));
                    *number.or_insert_with(|| functions.insert_full(matcher.name(frame)).0 as u32)
                });
                stacks.entry(Vec::from_iter(path)).or_default()[side].add(&totals);
            }
        }
        Some((Vec::from_iter(functions), Vec::from_iter(stacks)))
    }
}
