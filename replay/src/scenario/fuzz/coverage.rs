//! What a fuzzing run covered.

use std::fmt;

use serde::Serialize;

use crate::scenario::call::Call;
use crate::scenario::generate::{SWEPT_SIZES, Traits, WORKLOADS, Workload};
use crate::units::{Bytes, Count, counted};

/// The names are JSON keys.
#[derive(Debug, Serialize)]
pub(crate) struct FuzzCoverage {
    pub(super) traces: u64,
    /// The traces in which the allocator ran out of memory, which is no fault.
    pub(super) traces_cut_short: u64,
    pub(super) calls: u64,
    pub(super) workloads: Vec<WorkloadTally>,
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

/// How far one workload has got.
#[derive(Clone, Copy, Debug, Serialize)]
pub(super) struct WorkloadTally {
    #[serde(flatten)]
    pub(super) workload: &'static Workload,
    traces: u64,
    /// How often it has run out of memory. It takes half as much after each time.
    #[serde(skip)]
    pub(super) halvings: u32,
}

impl FuzzCoverage {
    pub(super) fn new(traits: &Traits) -> FuzzCoverage {
        let suitable = WORKLOADS.iter().filter(|it| (it.suits)(traits));
        let tally = |workload| WorkloadTally {
            workload,
            traces: 0,
            halvings: 0,
        };
        FuzzCoverage {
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
    pub(super) fn add(&mut self, workload: usize, done: &[Call], steps: u64) {
        self.traces += 1;
        self.calls += steps.max(done.len() as u64);
        self.workloads[workload].traces += u64::from(steps > 0 || !done.is_empty());
        for call in done {
            if let Some((size, align)) = call.request().filter(|_| call.is_birth()) {
                self.largest_size = self.largest_size.max(size);
                self.largest_alignment = self.largest_alignment.max(align);
                if let Some(is_done @ false) = self.is_size_done.get_mut(size as usize) {
                    (*is_done, self.small_sizes) = (true, self.small_sizes + 1);
                }
            }
        }
    }
}

impl fmt::Display for FuzzCoverage {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let mut line = |title: &str, parts: Vec<&str>| match parts[..] {
            [] => Ok(()),
            _ => write!(f, "\n  {title:<13}{}", parts.join(", ")),
        };
        let names = |is_wanted: &dyn Fn(&WorkloadTally) -> bool| {
            let wanted = self.workloads.iter().filter(|it| is_wanted(it));
            wanted.map(|it| it.workload.name).collect()
        };
        for group in ["contract", "sweeps", "random work", "races", "leaks"] {
            line(
                group,
                names(&|it| it.workload.group == group && it.traces > 0),
            )?;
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
