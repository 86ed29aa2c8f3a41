//! `replay report`.

mod json;
mod text;

use std::path::PathBuf;

use super::input::{MachineArgs, TraceArgs, all_processes_by_default};
use super::{Status, compare, outputs, terminal};
use crate::Error;
use crate::allocator::Allocator;
use crate::report::escape::plain;
use crate::report::{self, Analysis, TraceSurvey, opening, page};
use crate::system::output;

/// Explain where the memory goes, and write one self-contained page
#[derive(clap::Args)]
#[command(mut_args = all_processes_by_default, after_help = "\
Examples:
  replay report app.evlog -o report.html
  replay report app.evlog -a jemalloc -a mvff --pins-at end --json")]
pub(super) struct Args {
    #[command(flatten)]
    input: TraceArgs,
    /// As for `run`; repeat it [default: libraries and mvff, or recorded]
    #[arg(short, long)]
    allocator: Vec<Allocator>,
    /// The page to write, or - for standard output [default: none]
    #[arg(short, long, value_name = "FILE")]
    output: Option<PathBuf>,
    /// Count pinned pages at this event or the `end` [default: their peak]
    #[arg(long, value_name = "EVENT", value_parser = parse_event)]
    pins_at: Option<u64>,
    #[command(flatten)]
    machine: MachineArgs,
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
    let takes_stdout = outputs::take_stdout(args.json, &[("-o", args.output.as_ref())])?;
    let allocators = report::allocators_among(&args.allocator)?;
    if let Some(path) = &args.output {
        output::check(path, output::Content::Report, &[args.input.path()])?;
    }
    let analysis = analyse(args, &allocators)?;
    let mut opening = opening::of(&analysis);
    let text = text::describe(&analysis, &opening);
    if let Some(path) = &args.output {
        terminal::add_warnings_to(&mut opening.caveats);
        outputs::write(path, &page::render(&analysis, &opening)?)?;
    }
    if args.json {
        terminal::print_json(&json::of(&analysis))?;
    } else if !takes_stdout {
        terminal::print(&text)?;
        terminal::tell(&match &args.output {
            Some(path) => format!("\nWrote {}.", output::printable(path)),
            None => "\nFor the charts, add -o report.html.".to_owned(),
        });
    }
    Ok(Status::finding_if(
        analysis.observed().count() < analysis.rows.len(),
    ))
}

fn analyse(args: &Args, allocators: &[Allocator]) -> Result<Analysis, Error> {
    let source = args.machine.apply(args.input.open()?);
    let limits = args.machine.limits.get();
    let mut workers = compare::workers(allocators, &[], limits)?;
    let spinner = terminal::spinner().with_message("reading");
    let (survey, translation) = TraceSurvey::take(&source)?;
    if workers.is_empty() {
        let defaults = survey.default_allocators();
        workers = spinner.suspend(|| compare::workers(&[], &defaults, limits))?;
    }
    Analysis::new(survey, &translation, &workers, args.pins_at, &|name| {
        spinner.set_message(plain(&format!("replaying on {name}")));
    })
}
