//! The report's plain tables, which hold every figure that its opening names.

use itertools::chain;

use super::table::{Cell, Table, figure, site, words};
use super::{Analysis, Footprint, NamedSite, Row, notable};
use crate::compare::{Comparison, Figure, off_by};
use crate::units::{Bytes, Count, counted, percent};

fn size(bytes: u64) -> Option<String> {
    Some(Bytes(bytes).to_string())
}

fn peak_and_mean(name: &str, figures: [Option<String>; 2]) -> [Cell; 3] {
    let [peak, mean] = figures.map(|it| it.unwrap_or("–".to_owned()));
    [words("", name), figure("peak", peak), figure("mean", mean)]
}

/// What the program held and asked for, and how near to that the self-check came.
pub(super) fn program_rows(comparison: &Comparison) -> Vec<[Cell; 3]> {
    let mut rows = Vec::new();
    let mut row = |name, figures| rows.push(peak_and_mean(name, figures));
    let summary = &comparison.summary;
    let (asked, used) = (summary.calls.peak_live_bytes, summary.peak_used_bytes);
    row("the program asked for", [size(asked), None]);
    if used != asked {
        row("of that it used", [size(used), None]);
    }
    if let Some(service) = comparison.service {
        let held = [service.peak_bytes, service.mean_bytes];
        let share = format!("{:.0}%", 100.0 * service.replayed_share);
        row("the whole service held", held.map(size));
        row("the replays cover", [None, Some(share)]);
    }
    if let Some(check) = &comparison.self_check {
        let recorded = [Some(check.recorded_peak_bytes), check.recorded_mean_bytes];
        let replayed = [check.replayed_peak_bytes, check.replayed_mean_bytes];
        let errors = [0, 1].map(|it| Some(off_by(recorded[it]?, replayed[it])));
        row("the recorded heaps held", recorded.map(|it| size(it?)));
        row(
            "the self-check held, less the library's code",
            replayed.map(size),
        );
        row("the self-check is off by", errors);
    }
    rows
}

impl Analysis {
    /// The [`program_rows`], with what a change would save.
    pub(crate) fn program_table(&self) -> Table {
        let saving = self.comparison.saving().map(|(choice, saved, share)| {
            let saved = Some(format!("{} ({share})", Bytes(saved)));
            peak_and_mean(&format!("{} would save", choice.name()), [None, saved])
        });
        // Only by this can a pool be held against a library.
        let rows = |kind| self.observed().filter(move |it| it.footprint == kind);
        let pools = rows(Footprint::Held).filter(|_| rows(Footprint::Resident).count() > 0);
        let pools = pools.map(|pool| {
            let resident = |it| size(self.measured(pool)?.median(it) as u64);
            let resident = [Figure::Peak, Figure::Mean].map(resident);
            peak_and_mean(&format!("{} had resident", pool.label), resident)
        });
        Table::new(chain!(program_rows(&self.comparison), saving, pools))
    }

    /// Each row's pinned bytes, when they were counted, and how typical that moment is.
    pub(crate) fn pinning_table(&self) -> Table {
        Table::new(self.observed().map(|Row { label, seen, .. }| {
            let event = Some(seen.pinning.at.event).filter(|&it| it > 0);
            let event = event.map_or("–".to_owned(), |it| Count(it).to_string());
            let sites = self.pinning_sites(seen);
            let worst = sites
                .first()
                .map(|it| format!("\n  most by {}", it.title(&sites)));
            [
                words("", label.clone() + &worst.unwrap_or_default()),
                figure("pinned", Bytes(seen.pinning.bytes)),
                figure("of used pages", Bytes(seen.pinning.used_page_bytes)),
                figure("at event", event),
                figure("pinned on average", Bytes(seen.mean_pinned)),
            ]
        }))
    }

    pub(crate) fn peak_site_table(&self, most: usize) -> Table {
        let sites = self.peak_sites();
        let all = sum(&sites, |it| it.peak_bytes);
        let rows = site_rows(&sites, most, |it| it.peak_bytes).map(|(name, some)| {
            let bytes = sum(some, |it| it.peak_bytes);
            [
                site("blocks from", name),
                figure("live at the peak", Bytes(bytes)),
                figure("share", percent(bytes, all)),
                figure("blocks", Count(sum(some, |it| it.peak_blocks))),
            ]
        });
        Table::new(rows)
    }

    pub(crate) fn pinning_site_table(&self, row: &Row, most: usize) -> Table {
        let sites = self.pinning_sites(&row.seen);
        let all = sum(&sites, |it| it.pinned_bytes);
        let rows = site_rows(&sites, most, |it| it.pinned_bytes).map(|(name, some)| {
            let bytes = sum(some, |it| it.pinned_bytes);
            [
                site("survivors from", name),
                figure("pinned", Bytes(bytes)),
                figure("share", percent(bytes, all)),
                figure("survivors", Count(sum(some, |it| it.blocks))),
                figure("their size", Bytes(sum(some, |it| it.live_bytes))),
            ]
        });
        Table::titled(format!("Sites that pin pages ({})", row.label), rows)
    }
}

fn sum<T>(sites: &[NamedSite<T>], figure: fn(&T) -> u64) -> u64 {
    sites.iter().map(|it| figure(&it.figures)).sum()
}

/// The name and the sites of each row: the first few of a ranking by `bytes`, and then all the rest.
fn site_rows<'a, 'b, T>(
    sites: &'a [NamedSite<'b, T>],
    most: usize,
    bytes: fn(&T) -> u64,
) -> impl Iterator<Item = (String, &'a [NamedSite<'b, T>])> {
    let (shown, rest) = sites.split_at(notable(sites, most, bytes).len());
    let others = (!rest.is_empty()).then(|| (counted(rest.len() as u64, "other"), rest));
    let shown = shown.chunks(1).map(|it| (it[0].lines().join("\n  "), it));
    shown.chain(others)
}
