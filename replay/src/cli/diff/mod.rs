//! `replay diff`.

mod words;

use std::path::PathBuf;

use heapreplay_format::Trace;
use serde::Serialize;

use super::input::parse_percent;
use super::sites::SiteArgs;
use super::{Status, outputs, terminal};
use crate::Error;
use crate::diff::{Changed, ChangedPool, DiffSide, TraceDiff};
use crate::report::{NamedSite, difference};
use crate::sites::profile::is_profile;
use crate::sites::{Site, Totals};
use crate::system::output::{self, Content};

/// Show what changed between two traces, and at which call sites
#[derive(clap::Args)]
#[command(after_help = "\
Examples:
  replay diff main.evlog branch.evlog -o diff.html
  replay diff main.evlog branch.evlog --fail-over 5 --markdown diff.md")]
#[command(mut_arg("top", |top| top.default_value("10")))]
pub(super) struct Args {
    /// The earlier trace, in any format that we read
    before: PathBuf,
    /// The later one
    after: PathBuf,
    /// Exit 1 if the bytes live at the peak or the end grew by more
    #[arg(long, value_name = "PERCENT", value_parser = parse_percent)]
    fail_over: Option<f64>,
    /// Only the pools with this label; repeat it
    #[arg(long = "pool", value_name = "NAME")]
    pools: Vec<String>,
    #[command(flatten)]
    sites: SiteArgs,
    /// Write a page with a flame graph of the difference too
    #[arg(short, long, value_name = "FILE")]
    output: Option<PathBuf>,
    /// Write the result as Markdown too; with no file, print that alone
    #[arg(long, value_name = "FILE", num_args = 0..=1, default_missing_value = "-")]
    markdown: Option<PathBuf>,
    /// Print one JSON object
    #[arg(long)]
    json: bool,
}

/// The names are JSON keys.
#[derive(Serialize)]
struct DiffResult<'a> {
    passed: Option<bool>,
    #[serde(flatten)]
    traces: Changed<&'a DiffSide>,
    pools: Vec<ChangedPool<'a>>,
    /// The largest changes. None unless both traces have stacks.
    sites: Option<Vec<NamedSite<'a, Changed<Totals>>>>,
    #[serde(skip)]
    sites_changed: usize,
}

pub(super) fn execute(args: &Args) -> Result<Status, Error> {
    let inputs = [&args.before, &args.after];
    let (page, markdown) = (args.output.as_ref(), args.markdown.as_ref());
    for path in page.into_iter().chain(markdown) {
        output::check(path, Content::Report, &inputs)?;
    }
    let takes_stdout = outputs::take_stdout(args.json, &[("-o", page), ("--markdown", markdown)])?;
    if inputs.iter().any(|it| is_profile(it)) {
        let misuse = "diff needs traces; for profiles, use `replay profile AFTER --since BEFORE`";
        return Err(Error::new(misuse));
    }
    let (before, after) = (Trace::open(&args.before)?, Trace::open(&args.after)?);
    let read = |trace: Trace| DiffSide::read(trace.with_only_pools(&args.pools)?);
    let difference = TraceDiff([read(before)?, read(after)?]);
    let sites = difference.sites(args.sites.depth);
    let top = sites.iter().flatten().take(args.sites.top);
    let top = top.map(|(frames, it)| NamedSite::new(Site::from_iter(frames), Changed::from(*it)));
    let verdict = args.fail_over.map(|it| (it, difference.judge(it)));
    let result = DiffResult {
        passed: verdict
            .as_ref()
            .map(|(_, it)| matches!(it, Ok([false, false]))),
        traces: difference.0.each_ref().into(),
        pools: difference.pools(),
        sites: sites.is_some().then(|| top.collect()),
        sites_changed: sites.as_ref().map_or(0, Vec::len),
    };
    let words = words::describe(&result, verdict.as_ref());

    if let Some(path) = page {
        outputs::write(path, &difference::page(&difference, &words)?)?;
    }
    if let Some(path) = markdown {
        outputs::write(path, &words::markdown(&words))?;
    }
    if !takes_stdout {
        terminal::show(args.json, &result, |_| words::text(&words))?;
    }
    verdict.map(|(_, it)| it).transpose()?;
    Ok(Status::finding_if(result.passed == Some(false)))
}
