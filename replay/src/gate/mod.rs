//! The gate: verifies an allocator on a corpus, and holds its figures against a standard.

#[cfg(feature = "cli")]
pub(crate) mod against;
pub(crate) mod baseline;
pub(crate) mod config;
pub(crate) mod corpus;
mod diff;
mod interface;
mod outcome;
mod toml_file;

use std::path::Path;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::time::Instant;

use heapreplay_format::{Text, Trace};

use self::baseline::{Baseline, Figures};
use self::corpus::Member;
use self::diff::{Change, Judgement};
pub use self::interface::{Gate, Report};
pub(crate) use self::outcome::{Account, Checked, Standing};
use crate::Error;
use crate::steps::{Source, Steps, Summary};
use crate::verify::history::{self, Explained};
use crate::verify::{self, Subject};

/// What a trace is held against, once it has been verified.
#[derive(Clone, Copy)]
pub(crate) enum Standard<'a> {
    Nothing,
    /// The baseline's entry of this name, which blessing rewrites.
    Baseline {
        entry: &'a str,
        bless: bool,
    },
    #[cfg(feature = "cli")]
    Against(&'a against::Contest),
}

pub(crate) struct Check<'a> {
    pub(crate) subject: &'a dyn Subject,
    pub(crate) standard: Standard<'a>,
    pub(crate) memory_budget: u64,
    /// How many traces are checked at once.
    pub(crate) jobs: usize,
}

/// A path as it may be shown.
pub(crate) fn printable(path: &Path) -> String {
    Text::from(path.as_os_str().as_encoded_bytes()).to_string()
}

impl Check<'_> {
    /// Checks every trace, calling `tick` after each. The results are in the order given.
    pub(crate) fn run(&self, members: &[Member], tick: impl Fn() + Sync) -> Vec<Checked> {
        let next = AtomicUsize::new(0);
        let work = || {
            let indexes = std::iter::repeat_with(|| next.fetch_add(1, Ordering::Relaxed));
            let results = indexes.map_while(|index| Some((index, self.one(members.get(index)?))));
            results.inspect(|_| tick()).collect::<Vec<_>>()
        };
        let mut results = std::thread::scope(|scope| {
            let helpers: Vec<_> = (1..self.jobs.min(members.len()))
                .map(|_| scope.spawn(work))
                .collect();
            let mut results = work();
            for helper in helpers {
                results.extend(
                    helper
                        .join()
                        .unwrap_or_else(|panic| std::panic::resume_unwind(panic)),
                );
            }
            results
        });
        results.sort_by_key(|(index, _)| *index);
        results.into_iter().map(|(_, checked)| checked).collect()
    }

    pub(crate) fn open(&self, path: &Path) -> Result<Source, Error> {
        let mut source = Source::new(Trace::open(path)?, None)?;
        source.memory_budget = self.memory_budget;
        Ok(source)
    }

    fn one(&self, member: &Member) -> Checked {
        let start = Instant::now();
        let mut checked = Checked::new(&member.path);
        let source = self.open(&member.path).map_err(|error| {
            let file = config::FILE_NAME;
            Error::new(format!(
                "{error}\nIf it is no trace, list it under `ignore` in {file}."
            ))
        });
        match source.and_then(|source| self.examine(member, &source, &mut checked)) {
            Ok(standing) => checked.standing = standing,
            Err(error) => {
                checked.standing = Standing::Error;
                checked.remarks.push(error.to_string());
            }
        }
        checked.seconds = start.elapsed().as_secs_f64();
        checked
    }

    fn examine(
        &self,
        member: &Member,
        source: &Source,
        checked: &mut Checked,
    ) -> Result<Standing, Error> {
        let summary = Steps::new(source)?.finish_replay();
        let summary = summary.map_err(|error| history::explain_error(source, error))?;
        checked.remarks.extend(
            summary
                .incomplete
                .iter()
                .map(|why| format!("Incomplete: {why}.")),
        );
        let mut verdict = verify::verify(self.subject, source)?;
        let had_threads = self.subject.is_thread_safe() && summary.calls.threads > 1;
        let needs_figures = matches!(self.standard, Standard::Baseline { .. });
        if verdict.finding.is_none() && had_threads && needs_figures {
            verdict = verify::serially(self.subject, source)?;
        }
        if let Some(finding) = verdict.finding.take() {
            checked.fault = Some(Explained::new(source, finding)?);
            return Ok(Standing::Failed);
        }
        match self.standard {
            Standard::Nothing => Ok(Standing::Passed),
            Standard::Baseline { entry, bless } => {
                hold_to_baseline(member, &summary, &verdict, entry, bless, checked)
            }
            #[cfg(feature = "cli")]
            Standard::Against(contest) => contest.hold(source, &member.config.tolerance, checked),
        }
    }
}

fn hold_to_baseline(
    member: &Member,
    summary: &Summary,
    verdict: &verify::Verdict,
    entry: &str,
    bless: bool,
    checked: &mut Checked,
) -> Result<Standing, Error> {
    let baseline = Baseline::read(&baseline::path_for(&member.path))?;
    let figures = &*checked.figures.insert(Figures::new(summary, verdict));
    let expected = baseline.allocators.get(entry);
    if let Some(expected) = expected {
        checked.changes = diff::changes(expected, figures, &member.config.tolerance);
    }
    if bless && expected != Some(figures) {
        Baseline::bless(&member.path, entry, figures)?;
        return Ok(Standing::Blessed);
    }
    if expected.is_none() {
        let known: Vec<&str> = baseline.allocators.keys().map(String::as_str).collect();
        let others = if known.is_empty() { "" } else { ", only for " };
        let remark = format!("No baseline for {entry}{others}{}.", known.join(" and "));
        checked.remarks.push(Text::from(remark).to_string());
        return Ok(Standing::Failed);
    }
    Ok(standing_after(&checked.changes))
}

fn standing_after(changes: &[Change]) -> Standing {
    if changes.iter().any(Change::fails) {
        Standing::Failed
    } else if changes
        .iter()
        .any(|change| change.judgement == Judgement::Better)
    {
        Standing::Improved
    } else {
        Standing::Passed
    }
}
