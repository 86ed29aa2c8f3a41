//! `replay fit`.

use std::time::Duration;

use itertools::{Itertools, chain};
use serde::Serialize;

use super::input::{LimitArgs, TraceArgs, all_processes_by_default, parse_seconds};
use super::{Status, terminal};
use crate::Error;
use crate::allocator::Allocator;
use crate::fit::{self, Fitted};
use crate::report::doubts;
use crate::report::escape::plain;
use crate::report::phrases::{paragraphs, ratio};
use crate::report::table::{Table, known, words};
use crate::units::{Count, counted};
use crate::verify::history;
use crate::worker::Worker;

/// Find the smallest buffer in which each heap runs a trace
#[derive(clap::Args)]
#[command(mut_args = all_processes_by_default, after_help = "\
A heap is a library that exports heapreplay_heap_init, or a pool class.

Examples:
  replay fit app.evlog -a ./libmine.so
  replay fit app.evlog -a ./libtlsf.so -a ./libmine.so -a mvff:align=8")]
pub(super) struct Args {
    #[command(flatten)]
    input: TraceArgs,
    /// A heap to size; give it once for each
    #[arg(short, long = "allocator", value_name = "HEAP", required = true)]
    allocators: Vec<Allocator>,
    /// How long to try the sizes around each answer
    #[arg(long, value_name = "SECONDS", default_value = "10", value_parser = parse_seconds)]
    time_limit: Duration,
    #[command(flatten)]
    limits: LimitArgs,
    /// Print one JSON object
    #[arg(long)]
    json: bool,
}

/// The names are JSON keys.
#[derive(Serialize)]
struct Fits<'a> {
    trace: &'a str,
    complete: bool,
    peak_live_bytes: u64,
    results: Vec<Fitted>,
}

pub(super) fn execute(args: &Args) -> Result<Status, Error> {
    let source = args.limits.apply(args.input.open()?);
    let worker = |allocator| {
        let worker = Worker::new(allocator, args.limits.get())?;
        fit::unit_of(&worker).map(|_| worker)
    };
    let workers: Vec<Worker> = args.allocators.iter().map(worker).try_collect()?;
    let (translation, bar) = (history::translate(&source)?, terminal::spinner());
    let fitted = workers.iter().map(|worker| {
        let name = plain(&worker.allocator.to_string());
        let begin = |size| bar.set_message(format!("{name} in {} bytes", Count(size)));
        fit::fit(worker, &translation, args.time_limit, &begin)
    });
    let fits = Fits {
        trace: source.trace.raw_name(),
        complete: translation.summary.incomplete.is_none(),
        peak_live_bytes: translation.tape.largest_member().peak_live_bytes,
        results: fitted.collect::<Result<_, _>>()?,
    };
    drop(bar);
    let mut notes = doubts::caveats(&translation.summary);
    if source.replayed.len() > 1 {
        notes.push(
            "Each process has a buffer of its own, and the figures are for the largest.".to_owned(),
        );
    }
    if args.allocators.iter().any(|it| it.classes().is_some()) {
        let note = "A pool class takes whole pages, and keeps its tables outside the buffer.";
        notes.push(note.to_owned());
    }
    terminal::show(args.json, &fits, |fits| {
        let live = format!("At most {} bytes are live.", Count(fits.peak_live_bytes));
        let details = fits.results.iter().map(details);
        paragraphs(chain!([live, table(fits)], details, [notes.join("\n")]))
    })?;
    Ok(Status::finding_if(
        fits.results.iter().any(|it| it.finding.is_some()),
    ))
}

fn table(fits: &Fits<'_>) -> String {
    let rows = fits.results.iter().map(|it| {
        let sizes = [it.smallest_heap_bytes, it.all_work_from_bytes];
        let [smallest, from] = sizes.map(|size| size.filter(|_| it.finding.is_none()));
        [
            words("heap", &it.allocator),
            known("smallest buffer", smallest.map(Count)),
            known("over live", ratio(smallest, fits.peak_live_bytes)),
            known("all work from", from.map(Count)),
        ]
    });
    Table::new(rows).text()
}

fn details(it: &Fitted) -> String {
    let (name, largest) = (&it.allocator, Count(it.largest_tried_bytes));
    let tried = counted(it.sizes_tried as u64, "size");
    let mut lines = vec![format!("{name}: tried {tried}, up to {largest} bytes.")];
    match (&it.finding, it.smallest_heap_bytes) {
        (Some(fault), Some(size)) => {
            lines.push(format!("FAILED in {} bytes: {fault}", Count(size)))
        }
        (Some(fault), None) => lines.push(format!("FAILED in all of them: {fault}")),
        (None, _) => {
            let (less, below) = (counted(it.alignment, "byte"), it.fails_below.as_ref());
            lines.extend(below.map(|it| format!("With {less} less, {it}.")));
            let again = it.fails_again_at_bytes.map(Count);
            lines.extend(again.map(|size| format!("It fails again in {size} bytes.")));
        }
    }
    lines.join("\n")
}
