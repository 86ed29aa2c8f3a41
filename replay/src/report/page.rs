//! Writes the report as one HTML file that needs nothing else.
//!
//! Text and tables come from the template, which escapes them. The charts are drawn by the scripts
//! from embedded JSON, and put names into the page only as text nodes.

use std::io::{self, Write};

use askama::Template;
use base64::Engine as _;
use base64::prelude::BASE64_STANDARD;
use serde_json::{Value, json};
use sha2::{Digest, Sha256};

use super::flame::Flame;
use super::{Footprint, Observation, Pinner, Placement, Report, notable, shorten, verdict};
use crate::steps::Source;
use crate::system::units::{Bytes, Count, Seconds, counted, percent};

const STYLE: &str = include_str!("page/page.css");
const SCRIPT: &str = concat!(
    include_str!("page/common.js"),
    include_str!("page/timeline.js"),
    include_str!("page/heap-map.js"),
    include_str!("page/blocks.js"),
    include_str!("page/flame.js"),
    include_str!("page/main.js"),
);
const SITES_SHOWN: usize = 10;

#[derive(Template)]
#[template(path = "page.html")]
struct Page<'a> {
    report: &'a Report,
    title: String,
    facts: Vec<String>,
    verdict: Vec<String>,
    caveats: Vec<String>,
    views: Vec<View<'a>>,
    traffic: String,
    policy: String,
    data: String,
}

/// A placement that was followed to the end.
struct View<'a> {
    name: &'a str,
    /// Recorded addresses tell nothing of rounding or of free pages.
    is_recorded: bool,
    is_foremost: bool,
    meaning: &'static str,
    seen: &'a Observation,
    moment: String,
    sites: Vec<SiteRow>,
}

struct SiteRow {
    lines: Vec<String>,
    pinned: u64,
    blocks: u64,
    live: u64,
}

/// `caveats` are what the reader must know before trusting the figures.
pub(crate) fn write(
    report: &Report,
    source: &Source,
    caveats: &[String],
    mut output: &mut dyn Write,
) -> io::Result<()> {
    let command = report.summary.processes[report.summary.chosen]
        .command
        .to_string();
    // The trace's folder says more about its owner than about the heap.
    let file = source.trace.name().rsplit('/').next().unwrap_or_default();
    let file = heapreplay_format::Text::from(file).to_string();
    let hash = |text: &str| BASE64_STANDARD.encode(Sha256::digest(text));
    let page = Page {
        report,
        facts: facts(report, format!("{file} ({})", source.trace.format())),
        title: shorten(if command.is_empty() { file } else { command }),
        verdict: verdict::sentences(report)
            .iter()
            .map(|it| bind_units(it))
            .collect(),
        caveats: caveats
            .iter()
            .map(|caveat| caveat.chars().take(1000).collect())
            .collect(),
        views: report
            .observed()
            .map(|(placement, seen)| view(report, placement, seen))
            .collect(),
        traffic: traffic(report),
        policy: format!(
            "default-src 'none'; script-src 'sha256-{}'; style-src 'sha256-{}'; img-src data:; \
             base-uri 'none'; form-action 'none'",
            hash(SCRIPT),
            hash(STYLE),
        ),
        // Only a `<` can end the element that holds this, and JSON has it only within strings.
        data: chart_data(report).to_string().replace('<', "\\u003c"),
    };
    page.write_into(&mut output)
}

/// Keeps a line from breaking between a figure and its unit.
fn bind_units(sentence: &str) -> String {
    let bind = |text: String, unit| text.replace(&format!(" {unit}"), &format!("\u{a0}{unit}"));
    ["KiB", "MiB", "GiB", "TiB"]
        .into_iter()
        .fold(sentence.to_owned(), bind)
}

fn facts(report: &Report, trace: String) -> Vec<String> {
    let (summary, calls) = (&report.summary, &report.summary.calls);
    let mut facts = vec![trace];
    if summary.processes.len() > 1 {
        let chosen = summary.processes[summary.chosen].choice();
        facts.push(format!(
            "process {chosen}, one of {}",
            Count(summary.processes.len() as u64)
        ));
    }
    facts.extend([
        counted(summary.events.total, "event"),
        counted(calls.allocs, "allocation"),
        counted(calls.threads, "thread"),
    ]);
    facts.extend((summary.micros > 0).then(|| Seconds(summary.micros as f64 / 1e6).to_string()));
    facts
}

fn view<'a>(report: &Report, placement: &'a Placement, seen: &'a Observation) -> View<'a> {
    let pinners = report.pinners(seen);
    let row = |lines, pinners: &[Pinner]| SiteRow {
        lines,
        pinned: pinners.iter().map(|it| it.share.pinned_bytes).sum(),
        blocks: pinners.iter().map(|it| it.share.blocks).sum(),
        live: pinners.iter().map(|it| it.share.live_bytes).sum(),
    };
    let (shown, rest) = pinners.split_at(notable(&pinners, SITES_SHOWN).len());
    let mut sites: Vec<_> = shown
        .chunks(1)
        .map(|one| row(one[0].lines(), one))
        .collect();
    sites.extend((!rest.is_empty()).then(|| row(vec![counted(rest.len() as u64, "other")], rest)));
    View {
        name: &placement.name,
        is_recorded: placement.footprint == Footprint::UsedPages,
        is_foremost: report
            .foremost()
            .is_some_and(|(first, _)| std::ptr::eq(first, placement)),
        meaning: placement.footprint.meaning(),
        seen,
        moment: verdict::pinning_moment(report, seen),
        sites,
    }
}

fn traffic(report: &Report) -> String {
    let traffic = &report.survey.traffic;
    if report.summary.calls.threads < 2 {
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

fn chart_data(report: &Report) -> Value {
    let (survey, axis, (micros, live)) = (&report.survey, report.plan.axis, &report.columns);
    let placements = report.observed().map(|(placement, seen)| {
        json!({
            "name": placement.name,
            "peak": seen.peak,
            "pinning": seen.pinning,
            "footprint": seen.footprint,
            "pinned": seen.pinned,
            "map": seen.map,
        })
    });
    let ends: Vec<u64> = (0..axis.columns())
        .map(|column| axis.end_of(column) - 1)
        .collect();
    json!({
        "first": axis.first,
        "ends": ends,
        "micros": (report.summary.micros > 0).then_some(micros),
        "live": live,
        "marks": survey.marks,
        "placements": placements.collect::<Vec<_>>(),
        "sizes": survey.sizes,
        "lifetimes": survey.lifetimes,
        "neverFreed": survey.never_freed,
        "traffic": (survey.traffic.crossing_frees > 0).then(|| survey.traffic.matrix()),
        "flame": report.names.as_ref().map(|names| Flame::new(&survey.tally, names)),
    })
}

/// What the template calls. Askama passes fields by reference.
impl Page<'_> {
    fn bytes(&self, bytes: &u64) -> Bytes {
        Bytes(*bytes)
    }

    fn count(&self, count: &u64) -> Count {
        Count(*count)
    }

    fn percent(&self, part: &u64, whole: &u64) -> String {
        percent(*part, *whole)
    }
}
