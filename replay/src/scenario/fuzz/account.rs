//! What a fuzzing run covered and found, and the files that it hands over.

use std::fmt;
use std::io::Write;
use std::path::{Path, PathBuf};

use serde::Serialize;

use crate::Error;
use crate::scenario::call::{Action, Call};
use crate::scenario::generate::{SWEPT_SIZES, Traits, WORKLOADS, Workload};
use crate::scenario::shrink::Shrunk;
use crate::scenario::{program, source_of};
use crate::system::output;
use crate::system::units::{Bytes, Count, Seconds, counted};
use crate::verify::history::Explained;

/// A shrunk trace this short is shown in the account as well.
const EVENTS_SHOWN: usize = 30;

/// The names are JSON keys.
#[derive(Debug, Serialize)]
pub(crate) struct Coverage {
    pub(super) traces: u64,
    /// The traces in which the allocator ran out of memory, which is no fault.
    pub(super) traces_cut_short: u64,
    calls: u64,
    workloads: Vec<Tally>,
    functions: Vec<&'static str>,
    /// How many of the sizes from 0 to 64 KiB were allocated.
    small_sizes: u64,
    largest_size: u64,
    largest_alignment: u64,
    /// What a fixed heap holds.
    fixed_heap_bytes: Option<u64>,
    #[serde(skip)]
    is_size_done: Vec<bool>,
    #[serde(skip)]
    is_surveyed: bool,
}

#[derive(Debug, Serialize)]
struct Tally {
    group: &'static str,
    name: &'static str,
    traces: u64,
}

impl Coverage {
    pub(super) fn new(traits: &Traits) -> Coverage {
        let suitable = WORKLOADS.iter().filter(|it| (it.suits)(traits));
        let tally = |&Workload { group, name, .. }: &Workload| Tally {
            group,
            name,
            traces: 0,
        };
        Coverage {
            traces: 0,
            traces_cut_short: 0,
            calls: 0,
            workloads: suitable.map(tally).collect(),
            functions: traits.functions.iter().map(|it| it.name()).collect(),
            small_sizes: 0,
            largest_size: 0,
            largest_alignment: 0,
            fixed_heap_bytes: traits.is_fixed().then_some(traits.room),
            is_size_done: vec![false; SWEPT_SIZES as usize + 1],
            is_surveyed: traits.is_known,
        }
    }

    /// Counts a trace whose calls in `done` were made. `steps` is how many steps it played, with
    /// repeats.
    pub(super) fn add(&mut self, workload: &Workload, done: &[Call], steps: u64) {
        self.traces += 1;
        self.calls += steps.max(done.len() as u64);
        let own = (self.workloads.iter_mut()).filter(|it| it.name == workload.name);
        own.for_each(|tally| tally.traces += 1);
        for call in done {
            if let Action::Alloc { size, align, .. } = call.action {
                self.largest_size = self.largest_size.max(size);
                self.largest_alignment = self.largest_alignment.max(align.into());
                if let Some(is_done @ false) = self.is_size_done.get_mut(size as usize) {
                    (*is_done, self.small_sizes) = (true, self.small_sizes + 1);
                }
            }
        }
    }
}

impl fmt::Display for Coverage {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let mut line = |title: &str, parts: Vec<&str>| match parts[..] {
            [] => Ok(()),
            _ => write!(f, "\n  {title:<13}{}", parts.join(", ")),
        };
        let names = |is_wanted: &dyn Fn(&Tally) -> bool| {
            let wanted = self.workloads.iter().filter(|it| is_wanted(it));
            wanted.map(|it| it.name).collect()
        };
        for group in ["contract", "sweeps", "random work", "races", "leaks"] {
            line(group, names(&|it| it.group == group && it.traces > 0))?;
        }
        line("not reached", names(&|it| it.traces == 0))?;
        line("functions", self.functions.clone())?;
        let small = match self.small_sizes > SWEPT_SIZES {
            true => "all".to_owned(),
            false => format!("{} of those", Count(self.small_sizes)),
        };
        let (size, align) = (Bytes(self.largest_size), Bytes(self.largest_alignment));
        let sizes = format!("{small} up to 64 KiB; the largest {size}; alignments up to {align}");
        line("sizes", vec![&sizes])?;
        if let Some(bytes) = self.fixed_heap_bytes {
            write!(
                f,
                "\nThe heap holds only {}, so the work was made to fit.",
                Bytes(bytes)
            )?;
        }
        if self.traces_cut_short > 0 {
            let traces = counted(self.traces_cut_short, "trace");
            write!(f, "\nIt ran out of memory in {traces}, which is no fault.")?;
        }
        if !self.is_surveyed {
            f.write_str("\nIt failed when it was asked for its limits, so they were guessed.")?;
        }
        Ok(())
    }
}

/// The language in which a failure is handed over, beside its trace.
#[derive(Clone, Copy)]
pub(crate) enum TestForm {
    C,
    Rust,
}

#[derive(Debug)]
pub(crate) struct Failure {
    pub(crate) workload: &'static str,
    pub(crate) shrunk: Shrunk,
    pub(crate) explained: Option<Explained>,
    pub(crate) files: Vec<PathBuf>,
}

impl Failure {
    pub(super) fn new(workload: &'static str, shrunk: Shrunk) -> Result<Failure, Error> {
        let source = source_of(shrunk.records.clone(), u64::MAX)?;
        let explained = (shrunk.finding.clone()).map(|finding| Explained::new(&source, finding));
        Ok(Failure {
            workload,
            explained: explained.transpose()?,
            shrunk,
            files: Vec::new(),
        })
    }

    /// Writes the trace and the test, under a name that no file in the folder has.
    fn write(&mut self, folder: &Path, form: Option<TestForm>) -> Result<(), Error> {
        let Some(finding) = &self.shrunk.finding else {
            return Ok(());
        };
        let kind = finding.fault.name();
        let mut stems = (1..).map(|number| folder.join(format!("{kind}-{number}")));
        let is_taken = |stem: &Path| {
            ["txt", "c", "rs"]
                .iter()
                .any(|end| stem.with_extension(end).exists())
        };
        let stem = stems.find(|stem| !is_taken(stem)).unwrap_or_default();
        self.files.push(stem.with_extension("txt"));
        self.shrunk.write(&self.files[0], true)?;
        let records = &self.shrunk.records;
        let (end, test) = match form {
            None => return Ok(()),
            Some(TestForm::C) => ("c", program::in_c(&source_of(records.clone(), u64::MAX)?)?),
            Some(TestForm::Rust) => ("rs", program::in_rust(&kind, records)),
        };
        let path = stem.with_extension(end);
        let write = |file: &mut dyn Write| file.write_all(test.as_bytes());
        output::write_file(&path, |file| write(file).map_err(Error::io(path.display())))?;
        self.files.push(path);
        Ok(())
    }
}

impl fmt::Display for Failure {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "FAILED in {}", self.workload)?;
        if let Some(explained) = &self.explained {
            write!(f, ": {}", explained.finding.message)?;
            if !explained.backtrace.is_empty() {
                write!(f, "\nBacktrace:\n  {}", explained.backtrace.join("\n  "))?;
            }
        }
        let files: Vec<_> = self.files.iter().map(|it| it.to_string_lossy()).collect();
        let (from, to) = (
            self.shrunk.original_events,
            self.shrunk.records.len() as u64,
        );
        write!(f, "\nShrank {} to {}", counted(from, "event"), Count(to))?;
        write!(f, ", and wrote {}.", files.join(" and "))?;
        self.shrunk
            .caveats()
            .iter()
            .try_for_each(|line| write!(f, "\n{line}"))?;
        let shown = self
            .shrunk
            .records
            .iter()
            .filter(|_| to <= EVENTS_SHOWN as u64);
        shown
            .into_iter()
            .try_for_each(|record| write!(f, "\n  {record}"))
    }
}

/// How a run came out.
#[derive(Debug)]
pub(crate) struct Fuzzed {
    pub(crate) allocator: String,
    pub(crate) seed: u64,
    pub(crate) seconds: f64,
    pub(crate) coverage: Coverage,
    pub(crate) failures: Vec<Failure>,
}

impl Fuzzed {
    /// Writes each failure to the folder, which is made if there is any.
    pub(crate) fn write(&mut self, folder: &Path, form: Option<TestForm>) -> Result<(), Error> {
        self.failures.iter_mut().try_for_each(|failure| {
            std::fs::create_dir_all(folder).map_err(Error::io(folder.display()))?;
            failure.write(folder, form)
        })
    }
}

impl fmt::Display for Fuzzed {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Fuzzed {
            allocator,
            seed,
            coverage,
            ..
        } = self;
        let (calls, traces) = (
            counted(coverage.calls, "call"),
            counted(coverage.traces, "trace"),
        );
        let time = Seconds(self.seconds);
        writeln!(
            f,
            "Fuzzed {allocator} for {time} with seed {seed}: {calls} in {traces}.{coverage}"
        )?;
        self.failures
            .iter()
            .try_for_each(|failure| writeln!(f, "\n{failure}"))?;
        match self.failures.len() as u64 {
            0 => write!(f, "\nNo faults found."),
            count => write!(f, "\nFound {}.", counted(count, "failure")),
        }
    }
}
