//! The gate: verifies an allocator on a corpus, and holds its figures against a standard.

#[cfg(feature = "cli")]
pub(crate) mod against;
pub(crate) mod baseline;
pub(crate) mod config;
pub(crate) mod corpus;
mod diff;
mod held;
mod interface;
mod outcome;
mod toml_file;

use std::path::Path;
use std::time::Instant;

use heapreplay_format::{Text, Trace};

use self::baseline::{Baseline, Figures};
use self::corpus::Member;
use self::diff::{Change, Judgement};
use self::held::Held;
#[cfg(feature = "cli")]
pub(crate) use self::held::Holding;
pub use self::interface::{Gate, Report};
pub(crate) use self::outcome::{Checked, CheckedCorpus, Standing};
use crate::Error;
use crate::allocator::Setup;
use crate::engine::Threads;
use crate::steps::{Source, Translation};
use crate::system::output::printable;
use crate::system::parallel;
use crate::verify::history::{self, Explained};
use crate::verify::{self, Racing, Subject, Trial};

/// What a trace is held against, once it has been verified.
#[derive(Clone, Copy)]
pub(crate) enum Standard<'a> {
    Nothing,
    /// The first of these entries that the baseline has. Blessing writes the first of all.
    Baseline {
        entries: &'a [String],
        bless: bool,
    },
    #[cfg(feature = "cli")]
    Against(&'a against::Against),
}

pub(crate) struct Check<'a, 'heap> {
    pub(crate) subject: &'a Subject<'heap>,
    pub(crate) standard: Standard<'a>,
    /// If there are any names, only those pools are replayed.
    pub(crate) pools: &'a [String],
    /// How many traces may be checked at once. The default is one for each core.
    pub(crate) jobs: Option<usize>,
    pub(crate) racing: Racing,
}

impl Check<'_, '_> {
    /// Checks every trace, calling `tick` after each. The results are in the order given.
    pub(crate) fn run(&self, members: &[Member], tick: impl Fn() + Sync) -> CheckedCorpus {
        let (jobs, against) = match self.standard {
            // Runs that are timed must have the machine to themselves.
            #[cfg(feature = "cli")]
            Standard::Against(against) => (1, Some(against.workers[0].setup.clone())),
            _ => (
                self.jobs.unwrap_or_else(parallel::default_jobs),
                None::<Setup>,
            ),
        };
        let traces = parallel::map(members, jobs, |member| {
            let checked = self.one(member);
            tick();
            checked
        });
        CheckedCorpus {
            allocator: self.subject.name.clone(),
            against: against.as_ref().map(|it| it.name().to_owned()),
            setup: self.subject.setup().cloned(),
            against_setup: against,
            passed: traces.iter().all(|trace| trace.standing.passes()),
            traces,
        }
    }

    pub(crate) fn open(&self, path: &Path) -> Result<Source, Error> {
        let mut source = Source::new(Trace::open(path)?.with_only_pools(self.pools)?, None)?;
        source.memory_budget = self.subject.limits.memory;
        Ok(source)
    }

    fn one(&self, member: &Member) -> Checked {
        let start = Instant::now();
        let mut checked = Checked {
            path: member.path.clone(),
            ..Checked::default()
        };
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
        let translation = history::translate(source)?;
        let Translation { summary, tape, .. } = &translation;
        checked.remarks.extend(
            summary
                .incomplete
                .iter()
                .map(|why| format!("Incomplete: {why}.")),
        );
        // Every process is verified, while the figures are those of the busiest.
        let all = source.with_all_processes().and_then(|all| {
            let remark = |error| format!("Only the busiest process was verified: {error}");
            let all = Translation::new(&all).map_err(remark);
            all.map_err(|it| checked.remarks.push(it)).ok()
        });
        let verified = all.as_ref().unwrap_or(&translation);
        let mut outcome = verify::verify_and_race(self.subject, &verified.tape, self.racing)?;
        let had_threads = self.subject.is_thread_safe() && verified.summary.has_threads();
        if self.racing == Racing::AtLength && !had_threads {
            let remark = "Nothing was raced: that takes a trace with threads, and an allocator that allows them.";
            checked.remarks.push(remark.to_owned());
        }
        let needs_figures = matches!(self.standard, Standard::Baseline { .. });
        if outcome.finding.is_none() && (had_threads || all.is_some()) && needs_figures {
            outcome = verify::verify(self.subject, tape, Trial::on(Threads::One))?;
        }
        if let Some(finding) = outcome.finding.take() {
            checked.fault = Some(Explained::new(&verified.source, finding)?);
            return Ok(Standing::Failed);
        }
        match self.standard {
            Standard::Nothing => Ok(Standing::Passed),
            Standard::Baseline { entries, bless } => {
                let adapter = self.subject.worker().and_then(|it| it.allocator.adapter());
                let is_inferred = adapter.is_some_and(|it| !it.has("footprint"));
                let figures = Figures::new(summary, &outcome, is_inferred);
                self.hold_to_baseline(member, &translation, figures, entries, bless, checked)
            }
            #[cfg(feature = "cli")]
            Standard::Against(against) => {
                against.hold(&translation, &member.config.tolerance, checked)
            }
        }
    }

    fn hold_to_baseline(
        &self,
        member: &Member,
        translation: &Translation,
        mut figures: Figures,
        entries: &[String],
        bless: bool,
        checked: &mut Checked,
    ) -> Result<Standing, Error> {
        let baseline = Baseline::read(&baseline::path_for(&member.path))?;
        let usable = if bless { &entries[..1] } else { entries };
        let expected = usable.iter().find_map(|it| baseline.allocators.get(it));
        let library = (self.subject.worker()).filter(|_| figures.peak_footprint_bytes.is_none());
        let page_size = rustix::param::page_size() as u64;
        let was_held = expected.and_then(|it| it.held.filter(|it| it.page_size == page_size));
        match library {
            Some(worker) if bless || was_held.is_some() => {
                match Held::measure(worker, &translation.tape)? {
                    Ok(held) => figures.held = Some(held),
                    Err(finding) => {
                        checked.fault = Some(Explained::new(&translation.source, finding)?);
                        return Ok(Standing::Failed);
                    }
                }
            }
            Some(_) if expected.is_some() => checked.remarks.push(
                "Memory that is lost or held was not checked, as the baseline has no figure for \
                 it on pages of this size. Bless it again."
                    .to_owned(),
            ),
            _ => {}
        }
        let figures = &*checked.figures.insert(figures);
        if let Some(expected) = expected {
            checked.changes = diff::changes(expected, figures, &member.config.tolerance);
        }
        let gains_a_figure = figures.held.is_some() && was_held.is_none();
        if bless && (expected.is_none() || gains_a_figure || !checked.changes.is_empty()) {
            Baseline::bless(&member.path, &entries[0], figures)?;
            return Ok(Standing::Blessed);
        }
        if expected.is_none() {
            let known: Vec<&str> = baseline.allocators.keys().map(String::as_str).collect();
            let others = if known.is_empty() { "" } else { ", only for " };
            let (entry, known) = (&entries[0], known.join(" and "));
            let remark = format!("No baseline for {entry}{others}{known}.");
            checked.remarks.push(Text::from(remark).to_string());
            return Ok(Standing::New);
        }
        Ok(standing_after(&checked.changes))
    }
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
