//! `replay stats`.

use itertools::Itertools;
use serde::Serialize;

use super::input::TraceArgs;
use super::sites::{SiteArgs, SiteOrder, TopSites, site_cell};
use super::{Status, terminal};
use crate::Error;
use crate::report::phrases::paragraphs;
use crate::report::table::{Table, figure, site};
use crate::report::{doubts, processes};
use crate::sites::{SHORT_LIFE, Tally, Totals};
use crate::steps::{Source, Summary, TraceFacts};
use crate::units::{Bytes, Count, Seconds, counted};

const ORDERS: [SiteOrder<Totals>; 5] = [
    ("by_peak", "bytes live at the peak", |it| it.peak_bytes),
    ("by_bytes", "bytes", |it| it.bytes),
    ("by_calls", "calls", |it| it.calls),
    ("by_short_lived", "short-lived blocks", |it| {
        it.short_lived_blocks
    }),
    ("by_leaks", "leaked bytes", |it| it.leaked_bytes),
];

/// Describe a trace without replaying it
#[derive(clap::Args)]
#[command(after_help = "Example:\n  replay stats app.evlog --json")]
pub(super) struct Args {
    #[command(flatten)]
    input: TraceArgs,
    #[command(flatten)]
    sites: SiteArgs,
    /// Print one JSON object
    #[arg(long)]
    json: bool,
}

/// The names are JSON keys.
#[derive(Serialize)]
struct Stats<'a> {
    #[serde(flatten)]
    trace: TraceFacts,
    records: u64,
    seconds: f64,
    processes: Vec<ListedProcess>,
    /// None for a trace without stacks.
    sites: Option<TopSites<'a, Totals>>,
}

#[derive(Serialize)]
struct ListedProcess {
    id: String,
    pid: Option<u64>,
    parent: Option<String>,
    command: String,
    allocs: u64,
    peak_bytes: Option<u64>,
    end: Option<String>,
}

pub(super) fn execute(args: &Args) -> Result<Status, Error> {
    let source = args.input.open()?;
    let mut tally = Tally::new(&source);
    let (summary, _) = source.translate(&mut tally)?;
    let wants_sites = args.json || args.sites.top > 0;
    let names = wants_sites.then(|| tally.names(&source.trace)).flatten();
    let sites = names.as_ref().map(|it| tally.by_site(it, args.sites.depth));
    let all = &summary.processes;
    let processes = all.iter().map(|it| ListedProcess {
        id: it.choice().to_string(),
        pid: it.pid,
        parent: it.parent.map(|parent| all[parent].choice().to_string()),
        command: it.command.to_string(),
        allocs: it.allocs,
        peak_bytes: it.peak_bytes,
        end: it.ending.map(|ending| ending.to_string()),
    });
    let stats = Stats {
        trace: TraceFacts::new(&source, &summary),
        records: summary.events.total,
        seconds: summary.micros as f64 / 1e6,
        processes: processes.collect(),
        sites: sites.map(|it| args.sites.top(&it, &ORDERS)),
    };
    terminal::show(args.json, &stats, |stats| {
        paragraphs([
            describe(&source, &summary),
            doubts::caveats(&summary).join("\n"),
            processes::text(&summary),
            stats.sites.as_ref().map(describe_sites).unwrap_or_default(),
        ])
    })?;
    Ok(Status::Done)
}

fn describe(source: &Source, summary: &Summary) -> String {
    // A tree goes by its first process.
    let (calls, process) = (&summary.calls, &summary.processes[summary.replayed.start]);
    let unless_zero = |count: u64| (count > 0).then_some(Count(count)).iter().join("");
    let duration = (summary.micros > 0).then(|| Seconds(summary.micros as f64 / 1e6));
    let (name, format) = (source.trace.name(), source.trace.format());
    let (peak, end) = (Bytes(calls.peak_live_bytes), Bytes(calls.end_live_bytes));
    let left = counted(calls.end_live_blocks, "block");
    let rows = [
        ("trace", format!("{name} ({format})")),
        ("command", processes::command(&[process])),
        ("ended by", process.ending.iter().join("")),
        ("duration", duration.iter().join("")),
        ("events", Count(summary.events.total).to_string()),
        ("unknown events", unless_zero(summary.events.unknown)),
        ("threads", Count(calls.threads).to_string()),
        ("allocs", Count(calls.allocs).to_string()),
        ("frees", Count(calls.frees).to_string()),
        ("reallocs", Count(calls.reallocs).to_string()),
        ("truncations", unless_zero(calls.truncations)),
        ("null frees", unless_zero(calls.null_frees)),
        ("failed calls", unless_zero(calls.failed)),
        (
            "peak live",
            format!("{peak} at event {}", summary.peak_event),
        ),
        ("live at the end", format!("{end} in {left}")),
    ];
    let known = rows.iter().filter(|(_, value)| !value.is_empty());
    known
        .map(|(name, value)| format!("{name:<17}{value}"))
        .join("\n")
}

fn describe_sites(top: &TopSites<Totals>) -> String {
    let tables = ORDERS.iter().map(|(key, title, _)| {
        let rows = top[key].iter().map(|it| {
            [
                site("site", site_cell(it)),
                figure("at peak", Bytes(it.figures.peak_bytes)),
                figure("bytes", Bytes(it.figures.bytes)),
                figure("calls", Count(it.figures.calls)),
                figure("short-lived", Count(it.figures.short_lived_blocks)),
                figure("leaked", Bytes(it.figures.leaked_bytes)),
            ]
        });
        match top[key].is_empty() {
            true => format!("No site has {title}."),
            false => Table::titled(format!("Top sites by {title}"), rows).text(),
        }
    });
    let legend = format!(
        "At peak: live when most is. Short-lived: freed within the next {SHORT_LIFE} allocations. Leaked: live at the end."
    );
    paragraphs(tables.chain([legend]))
}
