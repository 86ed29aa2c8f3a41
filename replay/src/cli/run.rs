//! `replay run`, which is also what a bare `replay TRACE` does.

use std::cmp::Reverse;

use itertools::{Itertools, chain};
use serde::Serialize;

use super::input::{MachineArgs, TraceArgs};
use super::measuring::{self, MeasureArgs};
use super::{Status, terminal};
use crate::Error;
use crate::allocator::Allocator;
use crate::compare::Timing;
use crate::engine::Placements;
use crate::report::doubts::{self, Trust};
use crate::report::phrases::{model_mark, paragraphs, ratio};
use crate::report::processes;
use crate::report::table::{ROWS_SHOWN, Table, figure, known, words};
use crate::run::{Replayed, RunFigures, RunPlan};
use crate::steps::Summary;
use crate::units::{Bytes, Count, Seconds, counted};
use crate::verify::{Racing, history};

/// Replay a trace; `replay TRACE` does the same
#[derive(clap::Args)]
#[command(after_help = "\
Allocators: recorded, mvff, mv, mfs, slab, bump, null, system, jemalloc, mimalloc, tcmalloc,
or the path of a malloc library or of an adapter. Settings follow a colon.

Examples:
  replay run app.evlog -a mvff:extend-by=16K,fit=last
  replay run app.evlog -a jemalloc:MALLOC_CONF=narenas:1
  replay run app.evlog -a ./libmine.so --verify
  replay run mpsio.log --check-placement")]
pub(super) struct Args {
    #[command(flatten)]
    input: TraceArgs,
    /// A pool class, or a malloc library by name or path
    #[arg(short, long, default_value = "recorded")]
    allocator: Allocator,
    /// Check each block's place and contents, and our pools' invariants
    #[arg(long, default_value_if("race", "true", "true"))]
    verify: bool,
    /// Verify, and race the threads for longer
    #[arg(long)]
    race: bool,
    /// Verify in this process and abort at a fault, as for a debugger
    #[arg(long, conflicts_with_all = ["json", "check_placement"])]
    in_process: bool,
    /// Grant the logged extents, and compare each address with the log
    #[arg(long, conflicts_with_all = ["rss", "runs", "pace", "apart"])]
    check_placement: bool,
    /// Measure RSS and latency on a pool or null, as on a library
    #[arg(long)]
    rss: bool,
    #[command(flatten)]
    measuring: MeasureArgs,
    #[command(flatten)]
    machine: MachineArgs,
    /// Print one JSON object
    #[arg(long)]
    json: bool,
}

pub(super) fn execute(args: &Args) -> Result<Status, Error> {
    let source = args.machine.apply(args.input.open()?);
    let off_pools = || Error::new("--check-placement needs one of our pool classes");
    let classes = || args.allocator.classes().ok_or_else(off_pools);
    let plan = RunPlan {
        allocator: &args.allocator,
        limits: args.machine.limits.get(),
        verification: args
            .verify
            .then(|| Racing::asked(args.race, args.measuring.serial)),
        placement: args.check_placement.then(classes).transpose()?,
        wants_worker: args.rss || args.measuring.needs_worker(),
        apart: &args.measuring.apart,
        method: args.measuring.method(),
        timing: args.measuring.timing(Timing::Runs(1)),
    };
    if args.in_process {
        plan.verify_in_process(&source)?;
    }
    let run = plan.carry_out(&source, &measuring::show_runs());
    let run = &run.map_err(|it| history::explain_error(&source, it))?;
    if args.json {
        let trust = run.comparison.as_ref().map(measuring::trust_with_warnings);
        let self_check = trust.is_none().then_some(());
        terminal::print_json(&TrustedRun {
            run,
            trust,
            self_check,
        })?;
    } else {
        terminal::print(&describe(run))?;
    }
    Ok(Status::finding_if(run.finding.is_some()))
}

#[derive(Serialize)]
struct TrustedRun<'a> {
    #[serde(flatten)]
    run: &'a Replayed,
    #[serde(flatten)]
    trust: Option<Trust>,
    /// A run that was not measured has no `trust`, and this is then null.
    #[serde(skip_serializing_if = "Option::is_none")]
    self_check: Option<()>,
}

fn describe(run: &Replayed) -> String {
    let (summary, name) = (&run.figures.summary, &run.figures.allocator);
    let events = summary.events;
    let unknown = summary
        .unknown
        .iter()
        .map(|(at, code)| format!("Unknown {at}: code {code:#x}."));
    let counts = format!(
        "Replayed {} and discarded {} events ({} unknown).",
        events.replayed,
        events.discarded + events.unknown,
        events.unknown
    );
    let time = |seconds| format!("Allocator time ({name}): {}.", Seconds(seconds));
    let details = match &run.comparison {
        Some(it) => measuring::sentences(it, &it.measured[0]),
        None => Vec::from_iter(run.figures.allocator_seconds.map(time)),
    };
    let placements = run.placements.iter().flat_map(placement_sentences);
    paragraphs([
        chain!(unknown, [counts], doubts::caveats(summary)).join("\n"),
        pool_table(&run.figures),
        discard_table(summary),
        chain!([leftovers(summary)], details, placements).join("\n"),
        processes::text(summary),
        match (&run.finding, run.verified) {
            (Some(finding), _) => format!("FAILED: {finding}"),
            (None, Some(_)) => "Verified: no faults.".to_owned(),
            (None, None) => String::new(),
        },
    ])
}

/// The largest pools, with what each held in the replay and in the recording.
fn pool_table(run: &RunFigures) -> String {
    let (pools, all_logged) = (&run.pools, run.summary.logged_footprint);
    let row = |name: &str, class: &str, live, [held, logged]: [Option<u64>; 2]| {
        let cells = [
            words("pool", name),
            words("class", class),
            figure("peak live", Bytes(live)),
            known("peak footprint", held.map(Bytes)),
            known("ratio", ratio(held, live)),
        ];
        chain!(
            cells,
            all_logged.map(|_| known("logged footprint", logged.map(Bytes)))
        )
    };
    let largest = (0..pools.len()).sorted_by_key(|&it| Reverse(pools[it].peak_live_bytes));
    let each = largest.take(ROWS_SHOWN).sorted().map(|serial| {
        let pool = &pools[serial];
        let mut name = match &pool.label {
            Some(label) => label.clone(),
            None if pool.address.is_null() => "malloc".to_owned(),
            None => format!("{} at {}", serial + 1, pool.address),
        };
        name.extend(pool.is_carved.then_some(" (carved)"));
        let class = pool.class.as_ref().and_then(|it| it.split(':').next());
        let class = class.unwrap_or(&run.allocator).to_owned() + model_mark(pool.is_model);
        let of_only_pool = run.peak_footprint_bytes.filter(|_| pools.len() == 1);
        let footprints = [
            pool.peak_footprint_bytes.or(of_only_pool),
            pool.logged_footprint_bytes,
        ];
        row(&name, &class, pool.peak_live_bytes, footprints)
    });
    let all = (pools.len() > 1).then(|| {
        let name = match pools.len() > ROWS_SHOWN {
            true => "all, smaller ones too",
            false => "all",
        };
        let class = model_mark(pools.iter().any(|it| it.is_model)).trim();
        let live = run.summary.calls.peak_live_bytes;
        row(name, class, live, [run.peak_footprint_bytes, all_logged])
    });
    Table::new(each.chain(all)).text()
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

fn discard_table(summary: &Summary) -> String {
    let unknown = Some(("unknown", summary.events.unknown)).filter(|it| it.1 > 0);
    let reasons = summary.discards.iter().map(|(why, &count)| (&**why, count));
    let reasons = reasons.chain(unknown).sorted_by_key(|it| Reverse(it.1));
    let row = |(why, count)| [words("discarded as", why), figure("events", Count(count))];
    Table::new(reasons.map(row)).text()
}

fn leftovers(summary: &Summary) -> String {
    let (calls, left) = (&summary.calls, &summary.leftovers);
    let list = |parts: &[(u64, &str, &str)]| {
        let present = parts.iter().filter(|it| it.0 > 0);
        let texts = present.map(|&(count, noun, rest)| counted(count, noun) + rest);
        texts.pad_using(1, |_| "nothing".to_owned()).join(", ")
    };
    let size = format!(" ({})", Bytes(calls.end_live_bytes));
    let in_pools = " in pools that were destroyed";
    let blocks = list(&[
        (calls.end_live_blocks, "block", &size),
        (left.blocks_destroyed_with_pool, "block", in_pools),
    ]);
    let objects = list(&[
        (left.arenas, "arena", ""),
        (left.pools, "pool", ""),
        (left.allocation_points, "allocation point", ""),
    ]);
    format!("Never freed: {blocks}. Never destroyed: {objects}.")
}
