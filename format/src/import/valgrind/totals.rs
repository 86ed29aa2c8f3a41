//! Holds the calls that a log shows against the summary that valgrind prints as a process exits.

use crate::Event;
use crate::digits::number;
use crate::import::output::Output;
use crate::import::scan::Scan;

/// One process's calls, counted as valgrind does: a realloc is both an allocation and a free.
#[derive(Clone, Copy, Default)]
struct Counts {
    allocs: u64,
    frees: u64,
    /// Calls that were printed without their result, and so are missing from `allocs`.
    without_result: u64,
    /// valgrind counts these in `allocs` and `frees`, though they changed nothing.
    failed_reallocs: u64,
    /// Whether the log shows the process's start. A forked child in its parent's log has none.
    has_command: bool,
}

#[derive(Default)]
pub(super) struct Totals {
    /// By the number that [`Output`] gave the process.
    processes: Vec<Counts>,
    /// How the first process to disagree with its summary does so.
    disagreement: Option<String>,
    has_forked_summary: bool,
    failed_reallocs: u64,
}

impl Totals {
    fn current(&mut self, output: &Output) -> &mut Counts {
        let index = output.process() as usize;
        if index >= self.processes.len() {
            self.processes.resize(index + 1, Counts::default());
        }
        &mut self.processes[index]
    }

    pub(super) fn start_process(&mut self, output: &Output) {
        self.current(output).has_command = true;
    }

    pub(super) fn count_call_without_result(&mut self, output: &Output) {
        self.current(output).without_result += 1;
    }

    /// Counts a call of the current process, and adds it to the output.
    pub(super) fn push(&mut self, event: Event, output: &mut Output) {
        let counts = self.current(output);
        match event {
            Event::Alloc { address, .. } => counts.allocs += u64::from(!address.is_null()),
            Event::Free { address, .. } => counts.frees += u64::from(!address.is_null()),
            Event::Realloc { old, address, .. } if old.is_null() => {
                counts.allocs += u64::from(!address.is_null());
            }
            Event::Realloc { address, size, .. } if address.is_null() && size == 0 => {
                counts.frees += 1;
            }
            // valgrind rejects a size that would be negative before it counts the call.
            Event::Realloc { address, size, .. } if size.cast_signed() >= 0 => {
                counts.allocs += 1;
                counts.frees += 1;
                counts.failed_reallocs += u64::from(address.is_null());
            }
            _ => {}
        }
        output.push(event);
    }

    /// Compares the current process, which has this pid, with the totals of its summary.
    pub(super) fn compare(&mut self, pid: u64, (allocs, frees): (u64, u64), output: &Output) {
        let shown = *self.current(output);
        self.failed_reallocs = self.failed_reallocs.saturating_add(shown.failed_reallocs);
        // A call with no result may have failed, in which case valgrind did not count it.
        let possible_allocs = shown.allocs..=shown.allocs + shown.without_result;
        if possible_allocs.contains(&allocs) && shown.frees == frees {
            return;
        }
        if !shown.has_command {
            self.has_forked_summary = true;
        } else if self.disagreement.is_none() {
            self.disagreement = Some(format!(
                "valgrind's summary of process {pid} counts {allocs} allocations and {frees} \
                 frees, but the log shows {} and {}",
                possible_allocs.end(),
                shown.frees
            ));
        }
    }

    pub(super) fn add_notes(&self, output: &mut Output) {
        if let Some(disagreement) = &self.disagreement {
            output.note_approximation(format!(
                "{disagreement}. valgrind does not log valloc (in 3.23), blocks declared with \
                 VALGRIND_MALLOCLIKE_BLOCK or VALGRIND_MEMPOOL_ALLOC, or the calls that a child \
                 inherits from a fork. With --trace-children=yes, calls are also lost unless the \
                 log's name has %p in it."
            ));
        }
        if self.has_forked_summary {
            output.note(
                "valgrind's summary of a forked child includes its parent's calls before the \
                 fork. The child's figures here do not.",
            );
        }
        if self.failed_reallocs > 0 {
            output.note(format!(
                "valgrind's summary counts each failed realloc ({} here) as an allocation and a \
                 free. The figures here do not.",
                self.failed_reallocs
            ));
        }
    }
}

/// The first two numbers of `total heap usage: 1,024 allocs, 1,000 frees, …`.
pub(super) fn summary(mut scan: Scan<'_>) -> Option<(u64, u64)> {
    scan.take("total heap usage:")?;
    let mut count_of = |what| {
        let mut digits = scan.field().to_vec();
        digits.retain(|&byte| byte != b',');
        scan.take(what).and(number(&digits, 10))
    };
    Some((count_of("allocs,")?, count_of("frees,")?))
}
