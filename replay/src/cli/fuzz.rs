//! `replay fuzz`.

use std::num::NonZeroUsize;
use std::path::PathBuf;
use std::time::{Duration, Instant};

use serde::Deserialize;
use serde::de::IntoDeserializer;

use super::input::parse_seconds;
use super::{Status, terminal};
use crate::Error;
use crate::allocator::Allocator;
use crate::engine::Fault;
use crate::scenario::fuzz::{self, Settings};
use crate::system::{interrupt, output};
use crate::verify::Subject;

/// Look for an allocator's faults with generated work, and write a test for each
#[derive(clap::Args)]
#[command(after_help = "\
Ctrl-C ends the run with what has been found.

Examples:
  replay fuzz -a ./libmine.so
  replay fuzz -a ./libmine.so --time-limit 600 --seed 7 -o failures")]
pub(super) struct Args {
    /// A malloc library, an adapter or a pool class, as for `run`
    #[arg(short, long)]
    allocator: Allocator,
    /// How long to look [default: 30]
    #[arg(long, value_name = "SECONDS", value_parser = parse_seconds)]
    time_limit: Option<Duration>,
    /// Repeat the run that printed this seed [default: a random one]
    #[arg(long, value_name = "N")]
    seed: Option<u64>,
    /// The folder for any failures
    #[arg(short, long, value_name = "DIR", default_value = "fuzz-failures")]
    output: PathBuf,
    /// Stop at this many failures of different kinds [default: 5]
    #[arg(long, value_name = "N")]
    max_failures: Option<NonZeroUsize>,
    /// Search on past this kind of finding, such as misaligned; repeatable
    #[arg(long, value_name = "KIND", value_delimiter = ',', value_parser = parse_kind)]
    ignore: Vec<Fault>,
    /// No progress for this long is a hang [default: 2]
    #[arg(long, value_name = "SECONDS", value_parser = parse_seconds)]
    timeout: Option<Duration>,
    /// Print one JSON object
    #[arg(long)]
    json: bool,
}

fn parse_kind(text: &str) -> Result<Fault, serde::de::value::Error> {
    let name = text.trim().to_ascii_lowercase().replace('-', "_");
    Fault::deserialize(name.into_deserializer())
}

pub(super) fn execute(args: &Args) -> Result<Status, Error> {
    output::check_folder(&args.output)?;
    let timeout = args.timeout.unwrap_or(fuzz::DEFAULT_TIMEOUT);
    let subject = Subject::in_worker(&args.allocator, fuzz::limits(timeout))?.quiet();
    let settings = Settings {
        ignored: &args.ignore,
        time: args.time_limit.unwrap_or(fuzz::DEFAULT_TIME),
        seed: args.seed.unwrap_or_else(fuzz::random_seed),
        most_failures: args
            .max_failures
            .map_or(fuzz::DEFAULT_FAILURES, usize::from),
        folder: &args.output,
    };
    let fuzzed = {
        let (bar, start) = (terminal::progress(settings.time.as_secs()), Instant::now());
        interrupt::catch();
        fuzz::fuzz(subject, settings, &|doing| {
            bar.set_position(start.elapsed().as_secs());
            bar.set_message(format!("seed {}: {doing}", settings.seed));
        })?
    };
    terminal::show(args.json, &fuzzed, ToString::to_string)?;
    Ok(Status::finding_if(!fuzzed.failures.is_empty()))
}
