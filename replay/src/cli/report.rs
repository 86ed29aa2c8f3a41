//! `replay report`.

use std::path::PathBuf;

use serde_json::{Value, json};

use super::input::{BudgetArgs, TimeoutArgs, TraceArgs};
use super::terminal::{self, Table};
use super::usage::Misuse;
use super::{Status, compare, figures};
use crate::Error;
use crate::allocator::{Allocator, LIBRARIES};
use crate::report::{
    Footprint, MAX_ALLOCATORS, Observation, Placement, Report, notable, page, verdict,
};
use crate::steps::Source;
use crate::system::output;
use crate::system::units::{Bytes, Count, percent};

const SITES_SHOWN: usize = 5;
const SITES_IN_JSON: usize = 100;

/// Explain where the memory goes, and write one self-contained page
#[derive(clap::Args)]
#[command(after_help = "\
Examples:
  replay report app.evlog -o report.html
  replay report app.evlog -a jemalloc -a mvff --pins-at end --json")]
pub(super) struct Args {
    #[command(flatten)]
    input: TraceArgs,
    /// An allocator as for `run`; repeat it [default: every installed library and mvff or, for a
    /// log of pools, recorded]
    #[arg(short, long)]
    allocator: Vec<Allocator>,
    /// The page to write, or - for standard output [default: none, only the summary]
    #[arg(short, long, value_name = "FILE")]
    output: Option<PathBuf>,
    /// Count pinned pages at this event, or at the `end` [default: when they are most]
    #[arg(long, value_name = "EVENT", value_parser = parse_event)]
    pins_at: Option<u64>,
    #[command(flatten)]
    budget: BudgetArgs,
    #[command(flatten)]
    timeout: TimeoutArgs,
    /// Print one JSON object
    #[arg(long)]
    json: bool,
}

fn parse_event(text: &str) -> Result<u64, String> {
    if text.trim().eq_ignore_ascii_case("end") {
        return Ok(u64::MAX);
    }
    // The page and the summary show event numbers with commas.
    let event = text
        .trim()
        .replace(',', "")
        .parse()
        .ok()
        .filter(|&event| event > 0);
    event.ok_or_else(|| "give an event's number, from 1, or `end`".to_owned())
}

pub(super) fn execute(args: &Args) -> Result<Status, Error> {
    let takes_stdout = args.output.as_ref().is_some_and(|path| path == "-");
    if takes_stdout && args.json {
        return Err(Misuse::PageAndJsonPrinted.into());
    }
    if args.allocator.len() > MAX_ALLOCATORS {
        return Err(Misuse::TooManyAllocators(MAX_ALLOCATORS).into());
    }
    if args
        .allocator
        .iter()
        .any(|allocator| !allocator.has_memory())
    {
        return Err(Misuse::ReportOnControl.into());
    }
    args.output
        .iter()
        .try_for_each(|path| output::refuse_input(path, &[args.input.path()]))?;
    let source = args.budget.apply(args.input.open()?);
    let report = match &args.output {
        // The file is begun first, so that a bad path is refused before the long work.
        Some(path) => output::write_file(path, |file| {
            let report = build(args, &source)?;
            let written = page::write(&report, &source, &caveats(&report), file);
            written.map_err(Error::io(path.display())).map(|()| report)
        })?,
        None => build(args, &source)?,
    };
    if args.json {
        terminal::print_json(&to_json(&source, &report))?;
    } else if !takes_stdout {
        terminal::print(&describe(&report))?;
        args.output
            .iter()
            .for_each(|it| terminal::tell(&format!("\nWrote {}.", it.display())));
    }
    Ok(if report.findings().next().is_some() {
        Status::Finding
    } else {
        Status::Done
    })
}

fn build(args: &Args, source: &Source) -> Result<Report, Error> {
    let limits = args.timeout.limits(source);
    let mut workers = compare::workers(&args.allocator, &[], limits)?;
    let progress = terminal::progress(1).with_message("reading");
    progress.tick();
    let mut report = Report::new(source, args.pins_at)?;
    if workers.is_empty() {
        let on_malloc = [&LIBRARIES[..], &["mvff"]].concat();
        let defaults = if report.has_pool_classes() {
            vec!["recorded"]
        } else {
            on_malloc
        };
        workers = progress.suspend(|| compare::workers(&[], &defaults, limits))?;
    }
    progress.inc_length(workers.len() as u64);
    for worker in &workers {
        progress.inc(1);
        progress.set_message(worker.allocator.to_string());
        report.replay(worker)?;
    }
    Ok(report)
}

fn caveats(report: &Report) -> Vec<String> {
    [figures::caveats(&report.summary), report.notes()].concat()
}

fn to_json(source: &Source, report: &Report) -> Value {
    let is_recorded = |placement: &&Placement| placement.footprint == Footprint::UsedPages;
    let (recorded, replayed): (Vec<_>, Vec<_>) = report.placements.iter().partition(is_recorded);
    let placement_json = |placement: &&Placement| {
        let seen = placement.seen.as_ref();
        json!({
            "allocator": (!is_recorded(placement)).then_some(&placement.name),
            "footprint": placement.footprint,
            "peak": seen.ok().map(|seen| peak_json(seen, !is_recorded(placement))),
            "pinning": seen.ok().map(|seen| pinning_json(report, seen)),
            "finding": seen.err().map(|finding| figures::finding_json(finding)),
        })
    };
    let mut object = figures::summary_json(source, &report.summary);
    let more = json!({
        "stacks": report.has_stacks(),
        "report_notes": report.notes(),
        "as_recorded": recorded.first().map(placement_json),
        "results": replayed.iter().map(placement_json).collect::<Vec<_>>(),
    });
    figures::merge(&mut object, more);
    object
}

fn peak_json(Observation { peak, .. }: &Observation, is_replay: bool) -> Value {
    json!({
        "event": peak.event,
        "seconds": peak.micros as f64 / 1e6,
        "footprint_bytes": peak.footprint,
        "waste_bytes": peak.waste(),
        "live_bytes": peak.live,
        "rounding_bytes": is_replay.then_some(peak.rounding),
        "hole_bytes": peak.holes,
        "free_page_bytes": is_replay.then_some(peak.free_pages),
    })
}

fn pinning_json(report: &Report, seen: &Observation) -> Value {
    let pinners = report.pinners(seen);
    let sites = pinners.iter().take(SITES_IN_JSON).map(|pinner| {
        let mut object = json!({"name": pinner.name, "frames": pinner.site});
        figures::merge(&mut object, json!(pinner.share));
        object
    });
    let others = pinners
        .iter()
        .skip(SITES_IN_JSON)
        .map(|pinner| pinner.share.pinned_bytes);
    json!({
        "event": seen.pinning.event,
        "seconds": seen.pinning.micros as f64 / 1e6,
        "pinned_bytes": seen.pinning.bytes,
        "used_page_bytes": seen.pinning.used_page_bytes,
        "mean_pinned_bytes": seen.mean_pinned,
        "sites": sites.collect::<Vec<_>>(),
        "other_pinned_bytes": others.sum::<u64>(),
    })
}

fn describe(report: &Report) -> String {
    let failure =
        |(placement, finding): (&Placement, _)| format!("FAILED: {}: {finding}", placement.name);
    let hint = "This trace has no stacks: record with `replay record --stacks` to get call sites.";
    figures::paragraphs([
        verdict::sentences(report).join("\n"),
        caveats(report).join("\n"),
        waste_table(report).unwrap_or_default(),
        site_table(report).unwrap_or_default(),
        pinning_table(report).unwrap_or_default(),
        if report.has_stacks() {
            String::new()
        } else {
            hint.to_owned()
        },
        figures::process_table(&report.summary).unwrap_or_default(),
        report
            .findings()
            .map(failure)
            .collect::<Vec<_>>()
            .join("\n"),
    ])
}

fn waste_table(report: &Report) -> Option<String> {
    report.observed().next()?;
    let titles = [
        "at its peak",
        ">footprint",
        "",
        ">live",
        ">rounding",
        ">holes",
        ">free pages",
    ];
    let mut table = Table::new(&titles);
    for (placement, Observation { peak, .. }) in report.observed() {
        let if_known = |bytes| match placement.footprint {
            Footprint::UsedPages => "-".to_owned(),
            _ => Bytes(bytes).to_string(),
        };
        table.row(&[
            &placement.name,
            &Bytes(peak.footprint),
            &placement.footprint.meaning(),
            &Bytes(peak.live),
            &if_known(peak.rounding),
            &Bytes(peak.holes),
            &if_known(peak.free_pages),
        ]);
    }
    Some(table.render())
}

/// The sites of one placement in full.
fn site_table(report: &Report) -> Option<String> {
    let (placement, seen) = report
        .foremost()
        .filter(|(_, seen)| seen.pinning.bytes > 0)?;
    let mut table = Table::new(&[">pinned", ">share", ">survivors", "from"]);
    let pinners = report.pinners(seen);
    for pinner in notable(&pinners, SITES_SHOWN) {
        let pinned = pinner.share.pinned_bytes;
        let (share, lines) = (
            percent(pinned, seen.pinning.bytes),
            pinner.lines().join("\n  "),
        );
        table.row(&[&Bytes(pinned), &share, &Count(pinner.share.blocks), &lines]);
    }
    let (name, moment) = (&placement.name, verdict::pinning_moment(report, seen));
    Some(format!(
        "Sites that pin pages ({name})\n{moment}\n{}",
        table.render()
    ))
}

/// The worst site of each placement.
fn pinning_table(report: &Report) -> Option<String> {
    report.observed().nth(1)?;
    let mut table = Table::new(&["placement", ">pinned", ">at event", ">average", "most by"]);
    for (placement, seen) in report.observed() {
        let pinning = seen.pinning;
        let pinners = report.pinners(seen);
        let worst = pinners.first().map(|worst| {
            format!(
                "{}, {}",
                worst.title(&pinners),
                percent(worst.share.pinned_bytes, pinning.bytes)
            )
        });
        table.row(&[
            &placement.name,
            &Bytes(pinning.bytes),
            &if pinning.event == 0 {
                "-".to_owned()
            } else {
                Count(pinning.event).to_string()
            },
            &Bytes(seen.mean_pinned),
            &worst.unwrap_or_default(),
        ]);
    }
    Some(table.render())
}
