//! How each trace came out, and the plain-text account of a whole check.

use std::fmt;
use std::path::{Path, PathBuf};

use serde::Serialize;

use super::baseline::Figures;
use super::diff::Change;
use super::printable;
use crate::allocator::Setup;
use crate::units::counted;
use crate::verify::history::Explained;

/// The names are JSON values.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize)]
#[serde(rename_all = "snake_case")]
pub(crate) enum Standing {
    #[default]
    Passed,
    /// It passed, with figures better than its baseline's.
    Improved,
    /// Its baseline was written.
    Blessed,
    Failed,
    /// It failed only because this allocator has not been blessed on it.
    #[serde(rename = "failed")]
    New,
    /// It could not be checked.
    Error,
}

impl Standing {
    pub(crate) fn passes(self) -> bool {
        !matches!(self, Standing::Failed | Standing::New | Standing::Error)
    }

    pub(crate) fn label(self) -> &'static str {
        match self {
            Standing::Passed => "ok",
            Standing::Improved => "better",
            Standing::Blessed => "blessed",
            Standing::Failed => "FAILED",
            Standing::New => "new",
            Standing::Error => "ERROR",
        }
    }
}

/// How one trace came out. The names are JSON keys.
#[derive(Debug, Default, Serialize)]
pub(crate) struct Checked {
    #[serde(rename = "trace", serialize_with = "lossy")]
    pub(crate) path: PathBuf,
    #[serde(rename = "status")]
    pub(crate) standing: Standing,
    pub(crate) figures: Option<Figures>,
    pub(crate) changes: Vec<Change>,
    #[serde(rename = "finding")]
    pub(crate) fault: Option<Explained>,
    /// Anything else that the reader must know.
    pub(crate) remarks: Vec<String>,
    pub(crate) seconds: f64,
}

fn lossy<S: serde::Serializer>(path: &Path, serializer: S) -> Result<S::Ok, S::Error> {
    serializer.collect_str(&path.display())
}

impl Checked {
    pub(crate) fn name(&self) -> String {
        printable(&self.path)
    }

    /// The fault and the remarks, a line or more each.
    pub(crate) fn prose(&self) -> Vec<String> {
        self.fault
            .iter()
            .map(ToString::to_string)
            .chain(self.remarks.iter().cloned())
            .collect()
    }

    /// The changes in columns, and then the prose.
    pub(crate) fn details(&self) -> String {
        let rows: Vec<[String; 5]> = self.changes.iter().map(Change::cells).collect();
        let width = |at: usize| {
            rows.iter()
                .map(|row| row[at].chars().count())
                .max()
                .unwrap_or(0)
        };
        let [a, b, c, d] = [0, 1, 2, 3].map(width);
        let lines = rows
            .iter()
            .map(|[figure, before, after, difference, judgement]| {
                let line = format!(
                    "{figure:a$}  {before:>b$} -> {after:>c$}  {difference:>d$}  {judgement}"
                );
                line.trim_end().to_owned()
            });
        lines.chain(self.prose()).collect::<Vec<_>>().join("\n")
    }
}

/// How every trace came out. The names are JSON keys.
#[derive(Debug, Serialize)]
pub(crate) struct CheckedCorpus {
    pub(crate) allocator: String,
    /// The other build, if that and not the baselines was the standard.
    pub(crate) against: Option<String>,
    /// None for an allocator in the user's own test.
    pub(crate) setup: Option<Setup>,
    pub(crate) against_setup: Option<Setup>,
    pub(crate) passed: bool,
    pub(crate) traces: Vec<Checked>,
}

impl CheckedCorpus {
    pub(crate) fn count(&self, standing: Standing) -> usize {
        self.traces
            .iter()
            .filter(|trace| trace.standing == standing)
            .count()
    }

    /// One sentence that counts the traces.
    pub(crate) fn headline(&self) -> String {
        let kinds = [
            (Standing::Failed, "failed"),
            (Standing::Error, "could not be checked"),
            (Standing::Improved, "improved"),
            (Standing::Blessed, "blessed"),
            (Standing::Passed, "passed"),
            (Standing::New, "verified but not yet blessed"),
        ];
        let present = kinds.iter().filter(|(kind, _)| self.count(*kind) > 0);
        let parts = present.map(|(kind, words)| format!("{} {words}", self.count(*kind)));
        let parts = match self.traces.is_empty() {
            true => "this shard is empty".to_owned(),
            false => Vec::from_iter(parts).join(", "),
        };
        let mut subject = (self.setup.as_ref()).map_or(self.allocator.clone(), Setup::label);
        subject.extend((self.against_setup.iter()).map(|it| format!(" against {}", it.label())));
        let traces = counted(self.traces.len() as u64, "trace");
        format!("{traces} on {subject}: {parts}.")
    }

    /// What to do next, if anything.
    pub(crate) fn hint(&self) -> Option<String> {
        let moved = |it: &Checked| it.standing == Standing::Failed && !it.changes.is_empty();
        let opening = match () {
            () if self.against.is_some() => return None,
            () if self.traces.iter().any(moved) => "If these figures are right",
            () if self.count(Standing::New) > 0 => "To start from the present figures",
            () if self.count(Standing::Improved) > 0 => "To hold on to the better figures",
            () => return None,
        };
        let means = match self.setup {
            Some(_) => "--bless",
            None => "`Gate::bless(true)`",
        };
        Some(format!("{opening}, bless them with {means}."))
    }
}

impl fmt::Display for CheckedCorpus {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        for trace in &self.traces {
            writeln!(f, "{:<8}{}", trace.standing.label(), trace.name())?;
            for line in trace.details().lines() {
                writeln!(f, "{:10}{line}", "")?;
            }
        }
        let gap = if self.traces.is_empty() { "" } else { "\n" };
        write!(f, "{gap}{}", self.headline())?;
        self.hint().map_or(Ok(()), |hint| write!(f, "\n{hint}"))
    }
}
