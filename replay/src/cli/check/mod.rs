//! `replay check`.

mod formats;

use std::num::NonZeroUsize;
use std::path::{Path, PathBuf};

use heapreplay_format::Destination;

use super::input::LimitArgs;
use super::{Status, outputs, terminal};
use crate::Error;
use crate::allocator::Allocator;
use crate::gate::against::Against;
use crate::gate::{Check, CheckedCorpus, Standard, Standing, baseline, corpus};
use crate::system::output::{self, Content};
use crate::verify::{Racing, Subject};

/// Verify an allocator on some traces, and hold its figures against their baselines
#[derive(clap::Args)]
#[command(after_help = "\
Tolerances come from the nearest replay-check.toml above each trace.

Examples:
  replay check corpora/ -a ./libmine.so --verify-only --race
  replay check corpora/ --bless
  replay check corpora/ --junit check.xml --shard 1/4
  replay check corpora/ -a ./libnew.so --against ./libold.so")]
pub(super) struct Args {
    /// Traces, and folders to search for them
    #[arg(required = true, value_name = "PATH")]
    paths: Vec<PathBuf>,
    /// The allocator to check, as for `run`
    #[arg(short, long, default_value = "recorded")]
    allocator: Allocator,
    /// Only the pools with this label or address; repeat it
    #[arg(long = "pool", value_name = "NAME")]
    pools: Vec<String>,
    /// Write this allocator's figures to the baselines
    #[arg(long)]
    bless: bool,
    /// Only verify, and use no baselines
    #[arg(long, conflicts_with_all = ["bless", "baseline", "against"])]
    verify_only: bool,
    /// Race each trace's threads for longer
    #[arg(long)]
    race: bool,
    /// The entry of each baseline to use [default: the allocator's name]
    #[arg(long, value_name = "NAME")]
    baseline: Option<String>,
    /// Compare time and RSS with this allocator's, in place of the baselines
    #[arg(long, value_name = "ALLOCATOR", conflicts_with_all = ["bless", "baseline", "jobs"])]
    against: Option<Allocator>,
    /// Race no threads, and take those measurements on one
    #[arg(long)]
    serial: bool,
    /// Check only the Ith of N parts of the traces, counted from 1
    #[arg(long, value_name = "I/N", value_parser = parse_shard)]
    shard: Option<(usize, usize)>,
    /// How many traces to check at once [default: one for each core]
    #[arg(short, long, value_name = "N")]
    jobs: Option<NonZeroUsize>,
    #[command(flatten)]
    limits: LimitArgs,
    /// Print one JSON object
    #[arg(long)]
    json: bool,
    /// Write the results as JUnit XML too; - prints that alone
    #[arg(long, value_name = "FILE")]
    junit: Option<PathBuf>,
    /// Write the results as Markdown too; - prints that alone
    #[arg(long, value_name = "FILE")]
    markdown: Option<PathBuf>,
}

fn parse_shard(text: &str) -> Result<(usize, usize), &'static str> {
    let number = |text: &str| text.trim().parse().ok();
    let shard = text
        .split_once('/')
        .and_then(|(part, parts)| number(part).zip(number(parts)));
    shard
        .filter(|&(part, parts)| (1..=parts).contains(&part))
        .ok_or("give I/N with I from 1 to N, as in 2/4")
}

pub(super) fn execute(args: &Args) -> Result<Status, Error> {
    let (junit, markdown) = (args.junit.as_ref(), args.markdown.as_ref());
    let files = [("--junit", junit), ("--markdown", markdown)];
    let takes_stdout = outputs::take_stdout(args.json, &files)?;
    // No earlier pass may stay in a file, even if the corpus is bad or the other file is refused.
    let members = corpus::find(&args.paths);
    let found = members.as_deref().unwrap_or_default();
    let begun = junit.map_or(Ok(()), |it| begin(it, formats::UNFINISHED_JUNIT, found));
    begun.and(markdown.map_or(Ok(()), |it| begin(it, formats::UNFINISHED_MARKDOWN, found)))?;
    let mut members = members?;
    if let Some((part, parts)) = args.shard {
        members = members.into_iter().skip(part - 1).step_by(parts).collect();
    }

    let account = check(args, &members)?;
    if !takes_stdout {
        terminal::show(args.json, &account, ToString::to_string)?;
    }
    junit.map_or(Ok(()), |it| outputs::write(it, &formats::junit(&account)))?;
    markdown.map_or(Ok(()), |it| {
        outputs::write(it, &formats::markdown(&account))
    })?;
    let mut traces = account.traces.iter();
    match traces.find(|it| it.standing == Standing::Error) {
        Some(first) => Err(Error::new(first.name() + " could not be checked")),
        None => Ok(Status::finding_if(!account.passed)),
    }
}

/// Makes a file of results say that the check did not finish, which holds however it is stopped.
fn begin(path: &Path, unfinished: &str, members: &[corpus::Member]) -> Result<(), Error> {
    let mut inputs = Vec::from_iter(members.iter().flat_map(corpus::Member::files));
    // The gate may read any baseline or settings, wherever they lie.
    if (path.extension()).is_some_and(|it| it == "baseline" || it == "toml") {
        inputs.push(path.to_owned());
    }
    output::check(path, Content::Report, &inputs)?;
    match Destination::of(path) {
        Ok(Destination::File(_)) if path != "-" => outputs::write(path, unfinished),
        _ => Ok(()),
    }
}

fn check(args: &Args, members: &[corpus::Member]) -> Result<CheckedCorpus, Error> {
    let limits = args.limits.get();
    let subject = Subject::in_worker(&args.allocator, limits)?;
    let against = |standard| Against::new([standard, &args.allocator], limits, args.serial);
    let against = args.against.as_ref().map(against).transpose()?;
    let entries = match &args.baseline {
        Some(name) => vec![name.clone()],
        None => baseline::entries_of(&args.allocator, subject.setup(), &args.pools),
    };
    let standard = match &against {
        Some(against) => Standard::Against(against),
        None if args.verify_only => Standard::Nothing,
        None => Standard::Baseline {
            entries: &entries,
            bless: args.bless,
        },
    };
    let check = Check {
        subject: &subject,
        standard,
        pools: &args.pools,
        jobs: args.jobs.map(usize::from),
        racing: Racing::asked(args.race, args.serial),
    };
    let bar = terminal::progress(members.len() as u64);
    bar.tick();
    Ok(check.run(members, || bar.inc(1)))
}
