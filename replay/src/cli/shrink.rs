//! `replay shrink`.

use std::path::PathBuf;
use std::time::Duration;

use super::input::{LimitArgs, TraceArgs, parse_seconds, parse_size};
use super::{Status, outputs, terminal};
use crate::Error;
use crate::allocator::Allocator;
use crate::scenario::shrink::{self, Waste};
use crate::system::{interrupt, output};
use crate::verify::Subject;

/// Reduce a trace to a small one on which an allocator fails in the same way
#[derive(clap::Args)]
#[command(after_help = "\
Ctrl-C ends the search and writes the smallest trace so far.

Examples:
  replay shrink app.evlog -a ./libmine.so -o corpus/overlap.txt
  replay shrink app.evlog -a mvff --ratio 2 -o wasteful.evlog")]
pub(super) struct Args {
    #[command(flatten)]
    input: TraceArgs,
    /// The allocator that fails, as for `run`
    #[arg(short, long, default_value = "recorded")]
    allocator: Allocator,
    /// The file to write: text if it ends in .txt or is -, else .evlog
    #[arg(short, long, value_name = "FILE")]
    output: PathBuf,
    /// Shrink for waste: keep peak footprint over peak live above this
    #[arg(long, value_name = "BOUND", value_parser = parse_ratio)]
    ratio: Option<f64>,
    /// With --ratio, the least to keep live at the peak [default: 256K]
    #[arg(long, value_name = "SIZE", value_parser = parse_size, requires = "ratio")]
    min_live: Option<u64>,
    /// Stop then, with the smallest trace so far [default: 60]
    #[arg(long, value_name = "SECONDS", value_parser = parse_seconds)]
    time_limit: Option<Duration>,
    #[command(flatten)]
    limits: LimitArgs,
    /// Print one JSON object
    #[arg(long)]
    json: bool,
}

fn parse_ratio(text: &str) -> Result<f64, &'static str> {
    let ratio = text
        .trim()
        .parse()
        .ok()
        .filter(|ratio: &f64| ratio.is_finite() && *ratio >= 1.0);
    ratio.ok_or("give a number from 1 up, as in 1.5")
}

pub(super) fn execute(args: &Args) -> Result<Status, Error> {
    let prints_trace = outputs::take_stdout(args.json, &[("-o", Some(&args.output))])?;
    output::check(&args.output, output::Content::Trace, &[args.input.path()])?;
    let source = args.limits.apply(args.input.open()?);
    source.refuse_tree()?;
    let subject = Subject::in_worker(&args.allocator, args.limits.get())?.quiet();
    let waste = args.ratio.map(|ratio| Waste {
        ratio,
        min_live: args.min_live,
    });
    let bar = terminal::spinner().with_message("replaying the whole trace");
    bar.tick();
    let time = args.time_limit.unwrap_or(shrink::DEFAULT_TIME);
    let mut shrunk = shrink::shrink(&subject, &source, waste, time, &|doing| {
        interrupt::catch();
        bar.set_message(doing.to_owned());
    })?;
    drop(bar);
    shrunk.write(&args.output)?;
    match prints_trace {
        true => terminal::tell(&shrunk.describe()),
        false => terminal::show(args.json, &shrunk, |it| it.describe())?,
    }
    Ok(Status::Done)
}
