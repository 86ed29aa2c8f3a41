//! `replay run`, which is also what a bare `replay TRACE` does.

use serde_json::json;

use super::Status;
use super::figures::{self, ROWS_SHOWN};
use super::input::{BudgetArgs, TraceArgs};
use super::measuring::{Entry, MeasureArgs};
use super::terminal::{self, Table};
use crate::Error;
use crate::allocator::{Allocator, AllocatorKind};
use crate::engine::run::{self, Outcome};
use crate::engine::{Engine, PlacementCheck, Placements};
use crate::steps::{Source, Summary};
use crate::system::units::{Bytes, Count, Seconds, counted};
use crate::verify::history::{self, Explained};
use crate::verify::{InWorker, verify};
use crate::worker::Worker;

/// Replay a trace; `replay TRACE` does the same
#[derive(clap::Args)]
#[command(after_help = "\
Examples:
  replay run app.evlog
  replay run app.evlog -a mvff:extend-by=16K,fit=last
  replay run app.evlog -a jemalloc:MALLOC_CONF=narenas:1
  replay run app.evlog -a ./libmine.so --verify
  replay run mpsio.log --check-placement")]
pub(super) struct Args {
    #[command(flatten)]
    input: TraceArgs,
    /// recorded, mvff, mv, mfs, slab, bump, null, system, jemalloc, mimalloc, tcmalloc or the path
    /// of a malloc library, with settings as in mvff:extend-by=16K,fit=last
    #[arg(short, long, default_value = "recorded")]
    allocator: Allocator,
    /// Check every block for overlap, alignment and contents, and our pools' invariants
    #[arg(long)]
    verify: bool,
    /// Grant the extents that the log shows, and compare every address with the logged one
    #[arg(long, conflicts_with_all = ["rss", "runs", "pace"])]
    check_placement: bool,
    /// Measure resident memory and latency on a pool or null too, as is done on malloc libraries
    #[arg(long)]
    rss: bool,
    #[command(flatten)]
    measuring: MeasureArgs,
    #[command(flatten)]
    budget: BudgetArgs,
    /// Print one JSON object
    #[arg(long)]
    json: bool,
}

/// What `run` has to report.
struct Ran {
    entry: Option<Entry>,
    outcome: Outcome,
    placements: Option<Placements>,
}

pub(super) fn execute(args: &Args) -> Result<Status, Error> {
    let source = args.budget.apply(args.input.open()?);
    let ran = perform(args, &source).map_err(|error| history::explain_error(&source, error))?;
    let finding = ran.outcome.finding.clone();
    let fault = finding
        .map(|finding| Explained::new(&source, finding))
        .transpose()?;
    if args.json {
        let mut object = match &ran.entry {
            Some(entry) => entry.json(&source),
            None => figures::outcome_json(&source, &ran.outcome),
        };
        figures::merge(&mut object, json!(ran.placements));
        object["finding"] = json!(fault.as_ref().map(figures::explained_json));
        if args.verify {
            object["verified"] = json!(fault.is_none());
        }
        terminal::print_json(&object)?;
    } else {
        let last = match &fault {
            Some(fault) => format!("FAILED: {fault}"),
            None if args.verify => "Verified: no faults.".to_owned(),
            None => String::new(),
        };
        let figures = describe(&ran.outcome, ran.placements.as_ref(), ran.entry.as_ref());
        terminal::print(&figures::paragraphs([figures, last]))?;
    }
    Ok(if fault.is_some() {
        Status::Finding
    } else {
        Status::Done
    })
}

/// Verification is a replay of its own, so that it is in none of the figures.
fn perform(args: &Args, source: &Source) -> Result<Ran, Error> {
    let limits = args.measuring.timeout.limits(source);
    if args.verify
        && let Some(finding) = verify(&InWorker::new(&args.allocator, limits)?, source)?.finding
    {
        let outcome = Outcome {
            summary: run::summary_before(source, &finding)?,
            allocator: args.allocator.to_string(),
            allocator_seconds: f64::NAN,
            peak_footprint: None,
            pools: Vec::new(),
            finding: Some(finding),
        };
        return Ok(Ran {
            entry: None,
            outcome,
            placements: None,
        });
    }
    let is_library = matches!(args.allocator.kind, AllocatorKind::Library { .. });
    if !args.check_placement && (is_library || args.rss || args.measuring.needs_worker()) {
        let workers = [Worker::new(&args.allocator, limits)?];
        let entry = args.measuring.measure(source, &workers, false)?.1.remove(0);
        return Ok(Ran {
            outcome: entry.outcome.clone(),
            entry: Some(entry),
            placements: None,
        });
    }
    let (outcome, placements) = replay(args, source)?;
    Ok(Ran {
        entry: None,
        outcome,
        placements,
    })
}

/// Replays in this process.
fn replay(args: &Args, source: &Source) -> Result<(Outcome, Option<Placements>), Error> {
    let name = args.allocator.to_string();
    let engine = match (&args.allocator.kind, args.check_placement) {
        (AllocatorKind::Pools(choice), true) => {
            let mut check = PlacementCheck::new(source)?;
            let mut outcome = run::replay(source, &name, check.engine(choice), &mut check)?;
            let (placements, first_mismatch) = check.finish();
            outcome.finding = outcome.finding.or(first_mismatch);
            return Ok((outcome, Some(placements)));
        }
        (_, true) | (AllocatorKind::Library { .. }, _) => {
            return Err(Error::new(
                "--check-placement needs one of our pool classes",
            ));
        }
        (AllocatorKind::Pools(choice), false) => Engine::on_pools(choice, source.memory_budget),
        (AllocatorKind::Null, false) => Engine::on_null(),
    };
    Ok((run::replay(source, &name, engine, &mut ())?, None))
}

fn describe(
    outcome: &Outcome,
    placements: Option<&Placements>,
    measured: Option<&Entry>,
) -> String {
    let summary = &outcome.summary;
    let events = summary.events;
    let mut opening: Vec<String> = (summary.unknown.iter())
        .map(|(at, code)| format!("Unknown {at}: code {code:#x}."))
        .collect();
    opening.push(format!(
        "Replayed {} and discarded {} events ({} unknown).",
        events.replayed,
        events.discarded + events.unknown,
        events.unknown
    ));
    opening.extend(figures::caveats(summary));
    let mut closing = vec![leftovers(summary)];
    let time = Seconds(outcome.allocator_seconds);
    let timing = || vec![format!("Allocator time ({}): {time}.", outcome.allocator)];
    if outcome.allocator_seconds.is_finite() {
        closing.extend(measured.map_or_else(timing, Entry::sentences));
    }
    closing.extend(placements.into_iter().flat_map(placement_sentences));
    figures::paragraphs([
        opening.join("\n"),
        pool_table(outcome),
        discard_table(summary),
        closing.join("\n"),
        figures::process_table(summary).unwrap_or_default(),
    ])
}

fn placement_sentences(checked: &Placements) -> Vec<String> {
    let compared = counted(checked.placements, "placement");
    let differ = Count(checked.placement_mismatches);
    let mut sentences = vec![format!(
        "Compared {compared} with the log: {differ} differ."
    )];
    let left_out = &checked.placement_left_out;
    sentences.extend(left_out.iter().take(ROWS_SHOWN).map(|left| {
        let at = left.address.as_ref().map(|at| format!(" at {at}"));
        let from = (left.compared > 0).then(|| format!(" from event {}", left.from_event));
        let (at, from) = (at.unwrap_or_default(), from.unwrap_or_default());
        format!("Left out pool {}{at}{from}: {}.", left.pool, left.reason)
    }));
    if left_out.len() > ROWS_SHOWN {
        sentences.push("More pools were left out; `--json` lists them.".to_owned());
    }
    sentences
}

fn pool_table(outcome: &Outcome) -> String {
    let pools = &outcome.summary.pools;
    let mut table = Table::new(&["pool", "class", ">peak live", ">peak footprint", ">ratio"]);
    let mut row = |name: &str, class: &str, live: u64, footprint: Option<u64>| {
        let ratio = footprint
            .filter(|_| live > 0)
            .map(|held| held as f64 / live as f64);
        let ratio = ratio.map_or("-".to_owned(), |ratio| format!("{ratio:.2}"));
        let footprint = footprint.map_or("-".to_owned(), |held| Bytes(held).to_string());
        table.row(&[&name, &class, &Bytes(live), &footprint, &ratio]);
    };
    let mut largest: Vec<usize> = (0..pools.len()).collect();
    largest.sort_by_key(|&serial| u64::MAX - pools[serial].peak_live_bytes);
    largest.truncate(ROWS_SHOWN);
    largest.sort_unstable();
    for serial in largest {
        let (pool, replayed) = (&pools[serial], outcome.pools.get(serial));
        let name = match &pool.label {
            Some(label) => label.to_string(),
            None if pool.address.is_null() => "malloc".to_owned(),
            None => format!("{} at {}", serial + 1, pool.address),
        };
        let class = replayed.map_or(outcome.allocator.as_str(), |replayed| replayed.class.name());
        row(
            &name,
            class,
            pool.peak_live_bytes,
            replayed.map(|replayed| replayed.peak_footprint),
        );
    }
    if pools.len() > 1 {
        let name = if pools.len() > ROWS_SHOWN {
            "all, smaller ones too"
        } else {
            "all"
        };
        row(
            name,
            "",
            outcome.summary.calls.peak_live_bytes,
            outcome.peak_footprint,
        );
    }
    table.render()
}

fn discard_table(summary: &Summary) -> String {
    let mut reasons: Vec<(&str, u64)> = summary
        .discards
        .iter()
        .map(|(reason, &count)| (reason.as_str(), count))
        .collect();
    reasons.extend(Some(("unknown", summary.events.unknown)).filter(|&(_, count)| count > 0));
    reasons.sort_by_key(|&(_, count)| u64::MAX - count);
    let mut table = Table::new(&["discarded as", ">events"]);
    reasons
        .iter()
        .for_each(|(reason, count)| table.row(&[reason, &Count(*count)]));
    if reasons.is_empty() {
        String::new()
    } else {
        table.render()
    }
}

fn leftovers(summary: &Summary) -> String {
    let (calls, left) = (&summary.calls, &summary.leftovers);
    let list = |parts: &[(u64, String)]| {
        let present = parts
            .iter()
            .filter(|(count, _)| *count > 0)
            .map(|(_, text)| text.as_str());
        let text = present.collect::<Vec<_>>().join(", ");
        if text.is_empty() {
            "nothing".to_owned()
        } else {
            text
        }
    };
    let some = |count: u64, noun: &str, rest: &str| (count, counted(count, noun) + rest);
    let blocks = list(&[
        some(
            calls.end_live_blocks,
            "block",
            &format!(" ({})", Bytes(calls.end_live_bytes)),
        ),
        some(
            left.blocks_destroyed_with_pool,
            "block",
            " in pools that were destroyed",
        ),
    ]);
    let objects = list(&[
        some(left.arenas, "arena", ""),
        some(left.pools, "pool", ""),
        some(left.allocation_points, "allocation point", ""),
    ]);
    format!("Never freed: {blocks}. Never destroyed: {objects}.")
}
