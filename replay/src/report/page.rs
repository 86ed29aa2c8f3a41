//! Writes the report as one HTML file that needs nothing else.
//!
//! Text and tables come from the template, which escapes them. The charts are drawn by the scripts
//! from embedded JSON, and put names into the page only as text nodes.

use askama::Template;

use super::html::{Assets, file_name};
use super::standings::{FailedRow, Group};
use super::table::Table;
use super::{Analysis, Opening, PoolRow, Row, chart_data, processes, shorten};
use crate::Error;
use crate::units::{Bytes, Count, Seconds, counted, percent};

const SCRIPTS: &str = concat!(
    include_str!("page/time-axis.js"),
    include_str!("page/moment.js"),
    include_str!("page/waste.js"),
    include_str!("page/timeline.js"),
    include_str!("page/pools.js"),
    include_str!("page/heap-map.js"),
    include_str!("page/blocks.js"),
    include_str!("page/flame.js"),
    include_str!("page/functions.js"),
    include_str!("page/report.js"),
);
const SITES_SHOWN: usize = 10;

#[derive(Template)]
#[template(path = "report.html")]
struct Page<'a> {
    analysis: &'a Analysis,
    assets: Assets,
    title: String,
    facts: Vec<String>,
    opening: &'a Opening,
    processes: Option<Table>,
    groups: Vec<Group<'a>>,
    failures: Vec<FailedRow>,
    /// The name of each replay that has pools, with what they held in it.
    pool_tables: Vec<(&'a str, Vec<PoolRow>)>,
    peak_sites: Table,
    /// The name of each row, whether it is shown first, and the sites that pin its pages.
    pin_tables: Vec<(&'a str, bool, Table)>,
    traffic: String,
}

pub(crate) fn render(analysis: &Analysis, opening: &Opening) -> Result<String, Error> {
    let summary = &analysis.comparison.summary;
    let trace = &analysis.comparison.source.trace;
    let replayed = summary.processes[summary.replayed.clone()].iter().rev();
    let largest = replayed.max_by_key(|it| (it.peak_bytes, it.allocs));
    let largest = largest.map(|it| {
        it.parent
            .filter(|_| it.is_further_heap)
            .map_or(it, |owner| &summary.processes[owner])
    });
    let command = largest
        .map(|it| it.command.to_string())
        .filter(|it| !it.is_empty());
    let file = file_name(trace.name());
    let pools = analysis
        .pool_replays()
        .map(|row| (&*row.label, analysis.worst_pools(Some(row))));
    let mut pool_tables = Vec::from_iter(pools);
    if pool_tables.is_empty() && !analysis.schedule.pools.is_empty() {
        pool_tables.push(("", analysis.worst_pools(None)));
    }
    let foremost = analysis.foremost().map(|it| it.measured);
    let pin_tables = analysis.observed().map(|row| {
        let sites = analysis.pinning_site_table(row, SITES_SHOWN);
        (&*row.label, foremost == Some(row.measured), sites)
    });
    let assets = Assets::new(
        SCRIPTS,
        &chart_data::of(analysis, pool_tables.iter().flat_map(|it| &it.1)),
    )?;
    let page = Page {
        analysis,
        assets,
        facts: facts(analysis, format!("{file} ({})", trace.format())),
        failures: analysis.failures(&file).collect(),
        title: shorten(command.unwrap_or(file)),
        opening,
        processes: processes::by_peak(summary, analysis.process.chosen),
        groups: analysis.standings(),
        pool_tables,
        peak_sites: analysis.peak_site_table(SITES_SHOWN),
        pin_tables: pin_tables.collect(),
        traffic: traffic(analysis),
    };
    Ok(page.render()?)
}

fn facts(analysis: &Analysis, trace: String) -> Vec<String> {
    let summary = &analysis.comparison.summary;
    let (calls, processes) = (&summary.calls, summary.counted_processes());
    let mut facts = vec![trace];
    if summary.replayed.len() > 1 {
        facts.push(format!("all {processes}"));
    } else if summary.processes.len() > 1 {
        let chosen = summary.processes[summary.chosen].choice();
        facts.push(format!("process {chosen}, one of {processes}"));
    }
    let axis = analysis.schedule.axis;
    facts.extend([
        counted(summary.events.total, "event"),
        counted(calls.allocs, "allocation"),
        counted(calls.threads, "thread"),
        match axis.has_clock {
            true => Seconds(axis.length() as f64 / 1e6).to_string(),
            false => "no clock".to_owned(),
        },
    ]);
    facts
}

fn traffic(analysis: &Analysis) -> String {
    let traffic = &analysis.survey.traffic;
    if analysis.process.calls.threads < 2 {
        return "The trace shows only one thread.".to_owned();
    }
    let crossing = format!(
        "{} of {} ({}) come from another thread than the one that allocated the block. Threads \
         are numbered as they appear.",
        Count(traffic.crossing_frees),
        counted(traffic.frees, "free"),
        percent(traffic.crossing_frees, traffic.frees),
    );
    let left_out =
        " There are too many pairs of threads to keep, so the table lacks the later ones.";
    crossing + if traffic.is_complete() { "" } else { left_out }
}

/// What the template calls. Askama passes fields by reference.
impl Page<'_> {
    /// A row's place among those that the scripts draw. The real run has none.
    fn place_of(&self, row: &Row) -> Option<usize> {
        self.analysis
            .observed()
            .position(|it| std::ptr::eq(it, row))
    }

    fn bytes(&self, bytes: &u64) -> Bytes {
        Bytes(*bytes)
    }

    fn known_bytes(&self, bytes: &Option<u64>) -> String {
        bytes.map_or("–".to_owned(), |bytes| Bytes(bytes).to_string())
    }
}
