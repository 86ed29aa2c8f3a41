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
use std::time::Instant;

use heapreplay_format::{Text, Trace};

use self::baseline::{Baseline, Figures};
use self::corpus::Member;
use self::diff::{Change, Judgement};
pub use self::interface::{Gate, Report};
pub(crate) use self::outcome::{Checked, CheckedCorpus, Standing};
use crate::Error;
use crate::engine::{Outcome, Threads};
use crate::steps::{Source, Summary, Translation};
use crate::system::parallel;
use crate::verify::history::{self, Explained};
use crate::verify::{self, Subject, Trial};

#[derive(Debug, thiserror::Error)]
#[error("{0}\nIf it is no trace, list it under `ignore` in {file}.", file = config::FILE_NAME)]
struct NoTrace(Error);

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
    Against(&'a against::Against),
}

pub(crate) struct Check<'a, 'heap> {
    pub(crate) subject: &'a Subject<'heap>,
    pub(crate) standard: Standard<'a>,
    /// How many traces are checked at once.
    pub(crate) jobs: usize,
    /// Whether each trace's threads also run at once.
    pub(crate) races: bool,
}

/// A path as it may be shown.
pub(crate) fn printable(path: &Path) -> String {
    Text::from(path.as_os_str().as_encoded_bytes()).to_string()
}

impl Check<'_, '_> {
    /// Checks every trace, calling `tick` after each. The results are in the order given.
    pub(crate) fn run(&self, members: &[Member], tick: impl Fn() + Sync) -> Vec<Checked> {
        parallel::map(members, self.jobs, |member| {
            let checked = self.one(member);
            tick();
            checked
        })
    }

    pub(crate) fn open(&self, path: &Path) -> Result<Source, Error> {
        let mut source = Source::new(Trace::open(path)?, None)?;
        source.memory_budget = self.subject.limits.memory;
        Ok(source)
    }

    fn one(&self, member: &Member) -> Checked {
        let start = Instant::now();
        let mut checked = Checked::new(&member.path);
        let source = self
            .open(&member.path)
            .map_err(|error| NoTrace(error).into());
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
        let translation = history::translate(source)?;
        let Translation { summary, tape, .. } = &translation;
        checked.remarks.extend(
            summary
                .incomplete
                .iter()
                .map(|why| format!("Incomplete: {why}.")),
        );
        let mut outcome = verify::thoroughly(self.subject, tape, self.races)?;
        let had_threads = self.subject.is_thread_safe() && summary.calls.threads > 1;
        let needs_figures = matches!(self.standard, Standard::Baseline { .. });
        if outcome.finding.is_none() && had_threads && needs_figures {
            outcome = verify::verify(self.subject, tape, Trial::on(Threads::One))?;
        }
        if let Some(finding) = outcome.finding.take() {
            checked.fault = Some(Explained::new(source, finding)?);
            return Ok(Standing::Failed);
        }
        match self.standard {
            Standard::Nothing => Ok(Standing::Passed),
            Standard::Baseline { entry, bless } => {
                hold_to_baseline(member, summary, &outcome, entry, bless, checked)
            }
            #[cfg(feature = "cli")]
            Standard::Against(against) => {
                against.hold(&translation, &member.config.tolerance, checked)
            }
        }
    }
}

fn hold_to_baseline(
    member: &Member,
    summary: &Summary,
    outcome: &Outcome<verify::Checks>,
    entry: &str,
    bless: bool,
    checked: &mut Checked,
) -> Result<Standing, Error> {
    let baseline = Baseline::read(&baseline::path_for(&member.path))?;
    let figures = &*checked.figures.insert(Figures::new(summary, outcome));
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
        checked.lacks_baseline = true;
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
