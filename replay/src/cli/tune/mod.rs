//! `replay tune`.

mod json;
mod text;

use std::ffi::OsString;
use std::num::NonZeroU16;
use std::path::PathBuf;
use std::time::{Duration, Instant};

use itertools::{Itertools, chain};

use super::input::{
    MachineArgs, TraceArgs, all_processes_by_default, parse_percent, parse_seconds,
};
use super::{Status, outputs, terminal};
use crate::Error;
use crate::allocator::{Allocator, Setting};
use crate::compare::Figure;
use crate::report::escape::plain;
use crate::report::{tradeoff, tuned_trace};
use crate::steps::TraceError;
use crate::system::{interrupt, output};
use crate::tune::{self, Launcher, LiveCommand, TuneRequest, TunedTrace, Tuning};
use crate::verify::history;
use crate::worker::Worker;

/// Find the allocator and the settings to deploy
#[derive(clap::Args)]
#[command(mut_args = trace_or_command, after_help = "\
Examples:
  replay tune app.evlog
  replay tune app.evlog -- ./app
  replay tune --load ./benchmark -- ./server
  replay tune monday.evlog tuesday.evlog --for peak --max-slowdown 10
  replay tune app.evlog --launcher 'srun --exact -n1' -j 64")]
pub(super) struct Args {
    #[command(flatten)]
    input: TraceArgs,
    /// More traces, each of which the choice must suit
    #[arg(value_name = "MORE")]
    more: Vec<PathBuf>,
    /// Search this one, keeping its settings; repeat it [default: all]
    #[arg(short, long)]
    allocator: Vec<Allocator>,
    /// Search only this setting of it, over these values; repeat it
    #[arg(long, value_name = "NAME=A,B,C", requires_all = ["allocator", "trace"], value_parser = Setting::varied)]
    vary: Vec<&'static Setting>,
    /// Minimise mean RSS, peak RSS or time
    #[arg(
        long = "for",
        value_name = "mean|peak|time",
        default_value = "mean",
        ignore_case = true,
        hide_possible_values = true
    )]
    goal: Figure,
    /// The most that may be added to the program's CPU time
    #[arg(long, value_name = "PERCENT", default_value = "5", value_parser = parse_percent)]
    max_slowdown: f64,
    /// For each search, and again to confirm [default: 60; live, 40 runs]
    #[arg(long, value_name = "SECONDS", value_parser = parse_seconds)]
    time_limit: Option<Duration>,
    /// COMMAND is a server: run this shell command beside it, then stop it
    #[arg(long, value_name = "CMD", requires = "command")]
    load: Option<OsString>,
    /// How many trials of memory at once [default: one for each core]
    #[arg(short, long, value_name = "N")]
    jobs: Option<NonZeroU16>,
    /// Put this before each trial's command, as in 'srun --exact -n1'
    #[arg(long, value_name = "CMD", requires = "trace")]
    launcher: Option<Launcher>,
    #[command(flatten)]
    machine: MachineArgs,
    /// Write the trade-off of memory against time as a page with a chart
    #[arg(short, long, value_name = "FILE")]
    output: Option<PathBuf>,
    /// Print one JSON object
    #[arg(long)]
    json: bool,
    /// The real program, to confirm the result on, and to search what no trace has
    #[arg(last = true, value_name = "COMMAND")]
    command: Vec<OsString>,
}

fn trace_or_command(argument: clap::Arg) -> clap::Arg {
    match argument.get_id().as_str() {
        "trace" => argument.required(false).required_unless_present("command"),
        // Live runs cannot confirm what would happen on another machine.
        "cores" | "huge_pages" => argument.conflicts_with("command"),
        _ => all_processes_by_default(argument),
    }
}

pub(super) fn execute(args: &Args) -> Result<Status, Error> {
    let describe = |tuning: &Tuning| text::describe(tuning, !args.command.is_empty());
    let takes_stdout = outputs::take_stdout(args.json, &[("-o", args.output.as_ref())])?;
    if let Some(path) = &args.output {
        let (traces, command) = (args.more.clone(), output::inputs_of(&args.command));
        let inputs = [vec![args.input.path()], traces, command].concat();
        output::check(path, output::Content::Report, &inputs)?;
    }
    let result = search(args)?;
    if let Some(path) = &args.output {
        let mut opening = text::page_opening(&result, !args.command.is_empty());
        terminal::add_warnings_to(&mut opening.caveats);
        outputs::write(
            path,
            &tradeoff::page(&result, &opening, &describe(&result))?,
        )?;
    }
    if args.json {
        json::print(&result)?;
    } else if !takes_stdout {
        terminal::print(&describe(&result))?;
    }
    Ok(if result.has_wrong_live_setup() {
        Status::Other(2)
    } else {
        Status::Done
    })
}

fn search(args: &Args) -> Result<Tuning, Error> {
    let (start, limits) = (Instant::now(), args.machine.limits.get());
    let program = LiveCommand::new(&args.command, args.load.as_deref())?;
    let spinner = terminal::spinner().with_message("translating");
    let progress = |doing: &str| spinner.set_message(plain(doing));
    let first = Some(args.input.path()).filter(|it| !it.as_os_str().is_empty());
    let subjects = chain!(first, args.more.clone())
        .enumerate()
        .map(|(index, path)| {
            let source = args.machine.apply(args.input.open_at(&path)?);
            let ranking = (index == 0).then_some(limits);
            tuned_trace::prepare(&source, path, ranking)
                .map_err(|it| history::explain_error(&source, it))
        });
    let mut subjects = subjects.collect::<Result<Vec<_>, Error>>();
    // A trace of an allocator that cannot be seen has no calls, and live runs need none.
    if let Err(error) = &subjects
        && matches!(error.cause(), Some(TraceError::Empty(_)))
        && program.is_some()
        && args.vary.is_empty()
        && args.more.is_empty()
    {
        terminal::note(&format!("the search is by live runs, as {error}"));
        subjects = Ok(Vec::new());
    }
    let subjects = subjects?;
    let has_pools = subjects.first().is_some_and(TunedTrace::is_pool_log)
        || !args.allocator.iter().all(Allocator::is_malloc);
    if program.is_some() && has_pools {
        return Err(Error::new(
            "no variable gives a program other pools, so `-- COMMAND` is for malloc libraries only",
        ));
    }
    let worker = |it: &Allocator| Worker::new(&it.isolated(), limits);
    let workers: Vec<_> = args.allocator.iter().map(worker).try_collect()?;
    let request = TuneRequest {
        goal: args.goal,
        bound: args.max_slowdown / 100.0,
        time_limit: args.time_limit,
        start,
        program,
        jobs: args.jobs.map(|jobs| jobs.get().into()),
        launcher: args.launcher.as_ref(),
        workers: &workers,
        varied: &args.vary,
        limits,
    };
    interrupt::catch();
    tune::tune(&subjects, &request, &progress)
}
