//! What a fuzzing run found, and the files that it hands over.

use std::fmt;
use std::path::Path;

use serde::Serialize;

use super::FuzzCoverage;
use crate::Error;
use crate::engine::Fault;
use crate::scenario::shrink::{Frequency, Shrunk};
use crate::scenario::{program, source_of};
use crate::system::output;
use crate::units::{Count, Seconds, counted};
use crate::verify::Subject;
use crate::verify::history::Explained;

/// A failure that has been shrunk and written. The names are JSON keys.
#[derive(Debug, Serialize)]
pub(crate) struct FuzzFailure {
    workload: &'static str,
    finding: Explained,
    events: u64,
    frequency: Frequency,
    files: Vec<String>,
    #[serde(skip)]
    shrunk: Shrunk,
}

impl FuzzFailure {
    /// Writes the trace and the test, under a name that no file in the folder has.
    pub(super) fn write(
        subject: &Subject<'_>,
        workload: &'static str,
        mut shrunk: Shrunk,
        folder: &Path,
    ) -> Result<Option<FuzzFailure>, Error> {
        let Some(finding) = shrunk.finding.take() else {
            return Ok(None);
        };
        std::fs::create_dir_all(folder).map_err(Error::io(output::printable(folder)))?;
        let kind = finding.fault.to_string();
        let mut stems = (1..).map(|number| folder.join(format!("{kind}-{number}")));
        let ends = ["txt", "c", "rs"];
        let is_taken = |stem: &Path| ends.iter().any(|end| stem.with_extension(end).exists());
        let stem = stems.find(|stem| !is_taken(stem)).unwrap_or_default();
        let mut files = vec![stem.with_extension("txt")];
        shrunk.write(&files[0])?;
        let source = source_of(shrunk.records.clone())?;
        // A test is written in the language that can reach the allocator.
        let test = match subject.worker() {
            None => Some(("rs", program::in_rust(&kind, &shrunk.records))),
            Some(worker) => program::in_c_for(&worker.allocator, &source)?.map(|it| ("c", it)),
        };
        if let Some((end, test)) = test {
            let path = stem.with_extension(end);
            let failed = Error::io(output::printable(&path));
            output::write_file(&path, |file| {
                file.write_all(test.as_bytes()).map_err(failed)
            })?;
            files.push(path);
        }
        Ok(Some(FuzzFailure {
            workload,
            finding: Explained::new(&source, finding)?,
            events: shrunk.events,
            frequency: shrunk.frequency,
            files: files.iter().map(|it| it.to_string_lossy().into()).collect(),
            shrunk,
        }))
    }
}

impl fmt::Display for FuzzFailure {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let (message, backtrace) = (&self.finding.finding.message, &self.finding.backtrace);
        write!(f, "FAILED in {}: {message}", self.workload)?;
        if !backtrace.is_empty() {
            write!(f, "\nBacktrace:\n  {}", backtrace.join("\n  "))?;
        }
        let (from, to) = (
            counted(self.shrunk.original_events, "event"),
            Count(self.events),
        );
        write!(
            f,
            "\nShrank {from} to {to}, and wrote {}.",
            self.files.join(" and ")
        )?;
        (self.shrunk.caveats().iter()).try_for_each(|line| write!(f, "\n{line}"))?;
        f.write_str(&self.shrunk.listing())
    }
}

/// How a run came out. The names are JSON keys.
#[derive(Debug, Serialize)]
pub(crate) struct Fuzzed {
    pub(super) allocator: String,
    pub(super) seed: u64,
    /// False if a signal stopped it.
    pub(super) finished: bool,
    pub(super) ignored: Vec<Fault>,
    pub(super) seconds: f64,
    pub(super) covered: FuzzCoverage,
    pub(crate) failures: Vec<FuzzFailure>,
}

impl fmt::Display for Fuzzed {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let (allocator, seed, coverage) = (&self.allocator, self.seed, &self.covered);
        let calls = counted(coverage.calls, "call");
        let traces = counted(coverage.traces, "trace");
        let time = Seconds(self.seconds);
        writeln!(
            f,
            "Fuzzed {allocator} for {time} with seed {seed}: {calls} in {traces}.{coverage}"
        )?;
        self.failures
            .iter()
            .try_for_each(|failure| writeln!(f, "\n{failure}"))?;
        let ignored: Vec<_> = self.ignored.iter().map(Fault::to_string).collect();
        if !ignored.is_empty() {
            write!(f, "\nThese kinds were ignored: {}.", ignored.join(", "))?;
        }
        match self.failures.len() as u64 {
            0 if !self.finished => write!(f, "\nThe run was stopped, so it is no pass."),
            0 => write!(f, "\nNo faults found."),
            count => write!(f, "\nFound {}.", counted(count, "failure")),
        }
    }
}
