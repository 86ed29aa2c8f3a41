//! `replay compare`.

use serde_json::json;

use super::input::{BudgetArgs, TraceArgs};
use super::measuring::{Entry, MeasureArgs, bytes, nanos, spread};
use super::terminal::{self, Table};
use super::verdict::Verdict;
use super::{Status, figures};
use crate::Error;
use crate::allocator::{Allocator, LIBRARIES};
use crate::steps::{Source, Summary};
use crate::system::units::{Bytes, Count, Seconds, counted};
use crate::verify::history;
use crate::worker::Worker;
use crate::worker::supervise::Limits;

/// Compared by default, after the malloc libraries.
const OURS: [&str; 3] = ["slab", "mvff", "null"];
/// The formats of traces that may come from many threads, and do not say.
const WITHOUT_THREADS: [&str; 3] = ["heaptrack", "mtrace", "valgrind"];

/// Measure several allocators side by side
#[derive(clap::Args)]
#[command(after_help = "\
Examples:
  replay compare app.evlog
  replay compare app.evlog -a system -a ./libmine.so --runs 15
  replay compare app.evlog --pace -a jemalloc -a jemalloc:MALLOC_CONF=dirty_decay_ms:0")]
pub(super) struct Args {
    #[command(flatten)]
    input: TraceArgs,
    /// An allocator as for `run`; repeat it [default: every installed library, slab, mvff and null]
    #[arg(short, long)]
    allocator: Vec<Allocator>,
    #[command(flatten)]
    measuring: MeasureArgs,
    #[command(flatten)]
    budget: BudgetArgs,
    /// Print one JSON object
    #[arg(long)]
    json: bool,
}

pub(super) fn execute(args: &Args) -> Result<Status, Error> {
    let source = args.budget.apply(args.input.open()?);
    let defaults = [&LIBRARIES[..], &OURS].concat();
    let workers = workers(
        &args.allocator,
        &defaults,
        args.measuring.timeout.limits(&source),
    )?;
    let measured = args.measuring.measure(&source, &workers, true);
    let (summary, entries) = measured.map_err(|error| history::explain_error(&source, error))?;
    let verdict = Verdict::new(&entries);
    if args.json {
        let mut object = figures::summary_json(&source, &summary);
        let results: Vec<_> = entries.iter().map(|entry| entry.json(&source)).collect();
        let comparison = json!({
            "results": results,
            "fastest": verdict.fastest.names(),
            "smallest": verdict.smallest.names(),
        });
        figures::merge(&mut object, comparison);
        terminal::print_json(&object)?;
    } else {
        terminal::print(&describe(&source, &summary, &entries, &verdict))?;
    }
    let all_whole = entries.iter().all(|entry| entry.whole().is_some());
    Ok(if all_whole {
        Status::Done
    } else {
        Status::Finding
    })
}

/// The allocators that the user named, or else those of the defaults that are installed.
pub(super) fn workers(
    named: &[Allocator],
    defaults: &[&str],
    limits: Limits,
) -> Result<Vec<Worker>, Error> {
    if !named.is_empty() {
        return named
            .iter()
            .map(|allocator| Worker::new(allocator, limits))
            .collect();
    }
    let mut workers = Vec::new();
    for name in defaults {
        match Worker::if_installed(&name.parse().map_err(Error::new)?, limits)? {
            Ok(worker) => workers.push(worker),
            Err(missing) => terminal::tell(&format!("note: {missing}")),
        }
    }
    Ok(workers)
}

fn describe(
    source: &Source,
    summary: &Summary,
    entries: &[Entry],
    verdict: &Verdict<'_>,
) -> String {
    let mut time = Table::new(&[
        "allocator",
        ">time",
        ">spread",
        "",
        ">p50",
        ">p99",
        ">p99.9",
        ">max",
    ]);
    let mut memory = Table::new(&[
        "allocator",
        ">peak RSS",
        "",
        ">waste",
        ">final RSS",
        ">page faults",
    ]);
    for entry in entries {
        let Some(measured) = entry.whole() else {
            continue;
        };
        let (name, latency) = (entry.name(), measured.latency);
        time.row(&[
            &name,
            &Seconds(measured.seconds.median()),
            &spread(&measured.seconds),
            &verdict.fastest.mark(entry),
            &nanos(latency.p50),
            &nanos(latency.p99),
            &nanos(latency.p999),
            &nanos(latency.max),
        ]);
        memory.row(&[
            &name,
            &bytes(&measured.peak_rss),
            &verdict.smallest.mark(entry),
            &if entry.is_control() {
                "-".to_owned()
            } else {
                entry.waste_text()
            },
            &bytes(&measured.final_rss),
            &Count(measured.page_faults.median() as u64),
        ]);
    }
    let any_whole = entries.iter().any(|entry| entry.whole().is_some());
    let tables = [time, memory].map(|table| {
        if any_whole {
            table.render()
        } else {
            String::new()
        }
    });
    let failures = entries.iter().filter_map(|entry| {
        let finding = entry.outcome.finding.as_ref()?;
        Some(format!("FAILED: {}: {finding}", entry.name()))
    });
    let closing = [
        figures::process_table(summary).unwrap_or_default(),
        failures.collect::<Vec<_>>().join("\n"),
        verdict.to_string(),
    ];
    figures::paragraphs(
        [opening(source, summary, entries, verdict)]
            .into_iter()
            .chain(tables)
            .chain(closing),
    )
}

fn opening(source: &Source, summary: &Summary, entries: &[Entry], verdict: &Verdict<'_>) -> String {
    let calls = &summary.calls;
    let count = calls.allocs + calls.frees + calls.reallocs + calls.truncations;
    let mut lines = vec![format!(
        "{} from {}. The floor is the peak of the live bytes: {}.",
        counted(count, "call"),
        counted(calls.threads, "thread"),
        Bytes(calls.peak_live_bytes)
    )];
    lines.extend(figures::caveats(summary));
    let format = source.trace.format();
    if WITHOUT_THREADS.contains(&format) {
        lines.push(format!("Note: {format} does not tell threads apart, so what an allocator keeps for each is missing."));
    }
    let (threaded, serial): (Vec<&Entry>, Vec<&Entry>) =
        entries.iter().partition(|entry| entry.measured.on_threads);
    lines.extend(threaded.iter().chain(&serial).next().map(|entry| {
        let mut line = format!("Mode: {}.", entry.mode(summary));
        if !threaded.is_empty() && !serial.is_empty() {
            let names: Vec<&str> = serial.iter().map(|entry| entry.name()).collect();
            line += &format!(
                " On one thread, so ranked only with --serial: {}.",
                names.join(", ")
            );
        }
        line
    }));
    lines.extend(
        entries
            .iter()
            .find(|entry| entry.whole().is_some())
            .map(Entry::method),
    );
    lines.extend(verdict.caveat());
    lines.join("\n")
}
