//! `replay compare`.

mod json;
mod text;
mod verdict;

use std::path::PathBuf;

use itertools::{Itertools, chain};

pub(super) use self::json::{DeploymentJson, MeasuredRun, deployment_json};
use super::input::{MachineArgs, TraceArgs, all_processes_by_default};
use super::measuring::{self, MeasureArgs};
use super::{Status, terminal};
use crate::Error;
use crate::allocator::{Allocator, Family};
use crate::compare::{self, Comparison, ComparisonPlan, Measured, Timing};
use crate::sites::translate_apart;
use crate::tune::LaunchedTrial;
use crate::verify::history::explain_error;
use crate::worker::{Limits, Worker};

/// Compared by default, after the malloc libraries.
const OURS: [&str; 3] = ["slab", "mvff", "null"];

/// Measure several allocators side by side
#[derive(clap::Args)]
#[command(mut_args = all_processes_by_default, after_help = "\
Examples:
  replay compare app.evlog
  replay compare app.evlog -a system -a ./libmine.so --runs 15
  replay compare monday.evlog tuesday.evlog --memory-only")]
pub(super) struct Args {
    #[command(flatten)]
    input: TraceArgs,
    /// More recordings of the same program, to show the range of each figure
    #[arg(value_name = "MORE")]
    more: Vec<PathBuf>,
    /// As for `run`; repeat it [default: all libraries, slab, mvff, null]
    #[arg(short, long)]
    allocator: Vec<Allocator>,
    /// Skip the timed runs
    #[arg(long, conflicts_with = "runs")]
    memory_only: bool,
    #[command(flatten)]
    measuring: MeasureArgs,
    #[command(flatten)]
    machine: MachineArgs,
    /// For a launched trial of `tune`: one timed run of each, and no other
    #[arg(long, hide = true)]
    once: bool,
    /// Print one JSON object
    #[arg(long)]
    json: bool,
}

pub(super) fn execute(args: &Args) -> Result<Status, Error> {
    let paths = chain!([args.input.path()], args.more.clone());
    let sources = paths.map(|path| args.input.open_at(&path));
    let sources: Vec<_> = sources.map_ok(|it| args.machine.apply(it)).try_collect()?;
    let defaults = [&Family::ALL.map(Family::name)[..], &OURS].concat();
    let workers = workers(&args.allocator, &defaults, args.machine.limits.get())?;
    let timing = if args.memory_only {
        Timing::None
    } else if args.once {
        Timing::Once
    } else {
        Timing::UntilDecided
    };
    let comparisons = sources.iter().map(|source| {
        let spinner = terminal::spinner().with_message("translating");
        let (translation, apart) = translate_apart(source, &args.measuring.apart)
            .map_err(|it| explain_error(source, it))?;
        drop(spinner);
        let workers: Vec<Worker> = workers.iter().map(|it| it.setting_apart(&apart)).collect();
        let plan = ComparisonPlan {
            workers: &workers,
            method: args.measuring.method(),
            timing: args.measuring.timing(timing),
            always_checks_itself: !args.once,
        };
        Comparison::new(&translation, plan, &measuring::show_runs())
    });
    let mut comparisons = comparisons.collect::<Result<Vec<_>, Error>>()?;
    Comparison::share_target(&mut comparisons);
    match (&comparisons[..], args.json) {
        ([only], _) if args.once => terminal::print_json(&LaunchedTrial::new(&only.measured)),
        (all, true) => json::print(all),
        ([only], false) => terminal::print(&text::describe(only)),
        (several, false) => terminal::print(&text::describe_ranges(several)),
    }?;
    let mut all = comparisons.iter().flat_map(|it| &it.measured);
    Ok(Status::finding_if(!all.all(Measured::is_whole)))
}

/// The allocators that the user named, or else those of the defaults that are installed.
pub(super) fn workers(
    named: &[Allocator],
    defaults: &[&str],
    limits: Limits,
) -> Result<Vec<Worker>, Error> {
    compare::workers(named, defaults, limits, |missing| {
        terminal::note(&missing.to_string())
    })
}
