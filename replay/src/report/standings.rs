//! The main table: its rows in groups, sorted, and with the best marked.

use itertools::Itertools;

use super::{Analysis, Row};
use crate::compare::{Comparison, Figure, Mark, Verdict};
use crate::engine::Finding;
use crate::measure::Memory;

/// Rows that can be held against each other.
pub(crate) struct Group<'a> {
    pub(crate) title: &'static str,
    pub(crate) rows: Vec<&'a Row>,
}

/// An allocator that did not get through the trace.
pub(crate) struct FailedRow {
    pub(crate) label: String,
    pub(crate) finding: String,
    /// What shows why.
    pub(crate) command: Option<String>,
}

impl FailedRow {
    /// `replayed` has the comparison that it failed in, and what to call the trace.
    pub(super) fn new(
        label: &str,
        allocator: &str,
        finding: &Finding,
        replayed: Option<(&Comparison, &str)>,
    ) -> FailedRow {
        let command = replayed.and_then(|(comparison, trace)| {
            let (source, summary) = (&comparison.source, &comparison.summary);
            let process = (summary.processes.len() > 1).then(|| summary.choice().to_string());
            let cores = source.what_if.cores.map(|it| it.to_string());
            let mut words = vec!["replay", "run", trace, "-a", allocator, "--verify"];
            words.extend(process.iter().flat_map(|it| ["--process", it]));
            words.extend(cores.iter().flat_map(|it| ["--cores", it]));
            let pools = source.trace.chosen_pools();
            words.extend(pools.iter().flat_map(|it| ["--pool", it]));
            shlex::try_join(words).ok()
        });
        FailedRow {
            label: label.to_owned(),
            finding: if finding.at.event > 0 {
                finding.to_string()
            } else {
                finding.message.clone()
            },
            command,
        }
    }
}

impl Analysis {
    /// The ranking of the malloc libraries, which are what a user can deploy.
    pub(super) fn library_verdict(&self) -> Verdict<'_> {
        Verdict::new(&self.comparison.measured).of_libraries()
    }

    pub(super) fn is_malloc(&self, row: &Row) -> bool {
        (self.measured(row)).is_some_and(|it| it.worker.allocator.is_malloc())
    }

    pub(super) fn is_adapter(&self, row: &Row) -> bool {
        (self.measured(row)).is_some_and(|it| it.worker.allocator.adapter().is_some())
    }

    /// `trace` is what a command should call the trace.
    pub(crate) fn failures(&self, trace: &str) -> impl Iterator<Item = FailedRow> {
        self.rows.iter().filter_map(move |row| {
            let (finding, name) = (row.outcome.finding.as_ref()?, self.measured(row)?.name());
            let replayed = Some((&self.comparison, trace));
            Some(FailedRow::new(&row.label, &name, finding, replayed))
        })
    }

    /// The groups that have rows. Each is sorted by peak, the smallest first.
    pub(crate) fn standings(&self) -> Vec<Group<'_>> {
        // One process's pages cannot be held against a whole tree's memory.
        let rows = self
            .observed()
            .filter(|it| self.is_of_all(it))
            .chain(&self.real_run);
        let rows = rows.sorted_by_key(|it| (it.seen.usage.peak, it.seen.usage.mean));
        let (replays, recorded): (Vec<_>, _) = rows.partition(|it| it.measured.is_some());
        let (libraries, others): (_, Vec<_>) =
            replays.into_iter().partition(|it| self.is_malloc(it));
        let (adapters, pools) = others.into_iter().partition(|it| self.is_adapter(it));
        let titles = [
            "Replayed on malloc libraries, which a program can preload",
            "Replayed on your own heaps, through their adapters",
            "Replayed on heapreplay's pool classes, which a program must call itself",
            "From the recording, with no replay",
        ];
        let groups = titles
            .into_iter()
            .zip([libraries, adapters, pools, recorded]);
        let groups = groups.map(|(title, rows)| Group { title, rows });
        groups.filter(|it| !it.rows.is_empty()).collect()
    }

    /// Marks the best of each group.
    pub(super) fn mark_rows(&mut self) {
        let verdict = self.library_verdict();
        let marks = Vec::from_iter(self.rows.iter().map(|row| {
            if let Some(it) = row.measured.filter(|_| self.is_malloc(row)) {
                return [verdict.peak.mark(it), verdict.mean.mark(it)];
            }
            let is_rival = |it: &&Row| {
                it.measured.is_some()
                    && !self.is_malloc(it)
                    && self.is_adapter(it) == self.is_adapter(row)
            };
            let pools = Vec::from_iter(self.observed().filter(is_rival));
            [
                mark_pool(row, &pools, |it| it.peak),
                mark_pool(row, &pools, |it| it.mean),
            ]
        }));
        for (row, marks) in self.rows.iter_mut().zip(marks) {
            row.marks = marks;
        }
    }
}

/// What pools hold is counted exactly, so no least difference applies, only the tolerance.
fn mark_pool(row: &Row, pools: &[&Row], figure: fn(&Memory) -> u64) -> Mark {
    let sizes = pools.iter().map(|it| figure(&it.seen.usage));
    let bound = sizes.min().unwrap_or(0) as f64 * (1.0 + Figure::Peak.margin().tolerance);
    let leaders = Vec::from_iter(
        pools
            .iter()
            .filter(|it| figure(&it.seen.usage) as f64 <= bound),
    );
    match leaders[..] {
        _ if pools.len() < 2 || !leaders.iter().any(|it| it.measured == row.measured) => Mark::None,
        [_] => Mark::Best,
        _ => Mark::Tie,
    }
}
