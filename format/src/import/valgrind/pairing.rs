//! Gives each result to the call that it belongs to, and makes the events.
//!
//! valgrind prints a call on entry and its result on return. Warnings, other threads' calls and
//! other processes' text can come between the two. Some releases also leave out one or the other.

use super::call::Call;
use super::totals::Totals;
use crate::import::by_line::Tally;
use crate::import::output::Output;
use crate::import::{Fault, calls};
use crate::lines::Line;

const MAX_WAITING_CALLS: usize = 1024;
/// A repeat follows its result at once unless the thread is switched out, so few are due at a time.
const MAX_DUE_REPEATS: usize = 64;

/// What the place of a result on its line says about the process that printed it.
#[derive(Clone, Copy)]
pub(super) enum Printer {
    /// The result comes straight after this process's prefix.
    Certainly(u64),
    /// The result comes after a call of this process, but another may have cut in.
    Probably(u64),
    /// The line has no prefix.
    Unknown,
}

impl Printer {
    fn pid(self) -> Option<u64> {
        match self {
            Printer::Certainly(pid) | Printer::Probably(pid) => Some(pid),
            Printer::Unknown => None,
        }
    }
}

/// A call whose result has not come yet.
#[derive(Clone, Copy)]
struct Waiting {
    pid: u64,
    call: Call,
    line: u64,
    /// Whether the result may never come, because this may be a log of 3.23 or just before.
    is_doubtful: bool,
}

#[derive(Default)]
pub(super) struct Pairing {
    pub(super) totals: Totals,
    waiting: Vec<Waiting>,
    /// Results that will be printed a second time: the pid and the address.
    due_repeats: Vec<(u64, u64)>,
    /// A process that left its line unfinished, and so will print its next call with no prefix.
    unfinished: Option<u64>,
    /// Whether a doubtful call has had its result, which shows that this release prints them.
    prints_aligned_results: bool,
    without_result: Tally,
    bytes_without_result: u64,
    without_call: Tally,
    mixed_processes: Tally,
    mixed_threads: Tally,
}

impl Pairing {
    /// The process that any call with no prefix must belong to.
    pub(super) fn unfinished(&self) -> Option<u64> {
        self.unfinished
    }

    pub(super) fn expects_result(&self) -> bool {
        !self.waiting.is_empty()
    }

    /// Takes a call of the current process. `has_result` is whether a result follows it directly.
    pub(super) fn call(
        &mut self,
        pid: u64,
        call: Call,
        has_result: bool,
        line: Line<'_>,
        output: &mut Output,
    ) -> Result<(), Fault> {
        self.give_up_on_doubtful(pid, output);
        self.unfinished = None;
        let last = self.waiting.last().map(|last| (last.pid, last.call));
        let mut is_doubtful = false;
        match call {
            Call::Free(old) => {
                self.totals.push(calls::free(old), output);
                self.forget_repeat(pid, old);
                // In 3.19 and 3.20, `realloc(P,0)` goes on with `free(P)`, and then its null result.
                if last == Some((pid, Call::Realloc { old, size: 0 })) {
                    self.waiting.pop();
                    self.expect_repeat(pid, 0);
                }
                return Ok(());
            }
            // In 3.19 and 3.20, `realloc(0x0,N)` goes on with `malloc(N)`, and they share one result.
            Call::Malloc(size) if last == Some((pid, Call::Realloc { old: 0, size })) => {
                self.waiting.pop();
            }
            Call::Mallinfo => return Ok(()),
            _ if returns_early(call, has_result) => {
                self.complete(pid, call, 0, output);
                self.unfinished = Some(pid);
                return Ok(());
            }
            Call::Realloc { old, .. } | Call::ReallocArray { old, .. } => {
                self.forget_repeat(pid, old);
            }
            Call::Memalign {
                may_lack_result: true,
                ..
            } => {
                is_doubtful = !self.prints_aligned_results;
                self.unfinished = Some(pid).filter(|_| !has_result);
            }
            _ => {}
        }
        let waiting = self.waiting.len();
        Fault::unless_below(waiting, MAX_WAITING_CALLS, "calls without a result")?;
        self.waiting.push(Waiting {
            pid,
            call,
            line: line.number,
            is_doubtful,
        });
        Ok(())
    }

    /// Takes a result. `address` is `None` if the result is no address, but a size for example.
    pub(super) fn result(
        &mut self,
        printer: Printer,
        address: Option<u64>,
        line: Line<'_>,
        output: &mut Output,
    ) -> Result<(), Fault> {
        const NO_ADDRESS: Fault = Fault::Expected("an address after `=`");
        if let Some(address) = address
            && self.is_repeat(printer, address)
        {
            return Ok(());
        }
        let Some(index) = self.latest_waiting(printer) else {
            return self.result_without_call(printer, address.ok_or(NO_ADDRESS)?, line, output);
        };
        let Waiting { pid, call, .. } = self.waiting[index];
        let address = match call {
            Call::UsableSize(_) | Call::Unknown => 0,
            _ => address.ok_or(NO_ADDRESS)?,
        };
        self.prints_aligned_results |= self.waiting.remove(index).is_doubtful;
        let mut rivals = self.waiting.iter().filter(|other| !other.is_doubtful);
        match printer {
            Printer::Certainly(_) if rivals.any(|other| other.pid == pid) => {
                self.mixed_threads.add(line);
            }
            Printer::Certainly(_) => {}
            _ if rivals.any(|other| other.pid != pid) => self.mixed_processes.add(line),
            _ => {}
        }
        output.enter_process(pid)?;
        self.complete(pid, call, address, output);
        Ok(())
    }

    /// The latest call that the result can belong to. A doubtful call is the last resort.
    fn latest_waiting(&self, printer: Printer) -> Option<usize> {
        let fits = |call: &Waiting| printer.pid().is_none_or(|pid| pid == call.pid);
        let is_sure = |call: &Waiting| fits(call) && !call.is_doubtful;
        let sure = self.waiting.iter().rposition(is_sure);
        sure.or_else(|| self.waiting.iter().rposition(fits))
    }

    /// From 3.24, valloc prints its result and nothing else.
    fn result_without_call(
        &mut self,
        printer: Printer,
        address: u64,
        line: Line<'_>,
        output: &mut Output,
    ) -> Result<(), Fault> {
        // A null result changes nothing, whichever call it came from.
        if let Some(pid) = printer.pid().filter(|_| address != 0) {
            output.enter_process(pid)?;
            self.without_call.add(line);
            let valloc = calls::memalign(address, calls::PAGE_BYTES, 0);
            self.totals.push(valloc, output);
        }
        Ok(())
    }

    fn complete(&mut self, pid: u64, call: Call, result: u64, output: &mut Output) {
        let event = match call {
            Call::Malloc(size) => calls::malloc(result, size),
            Call::Calloc(count, each) => calls::calloc(result, count, each),
            Call::Memalign { align, size, .. } => calls::memalign(result, align, size),
            Call::Realloc { old, size } => calls::realloc(result, old, size),
            Call::ReallocArray { old, count, each } => {
                if count.checked_mul(each).is_some() {
                    self.expect_repeat(pid, result);
                }
                calls::realloc(result, old, count.saturating_mul(each))
            }
            Call::Free(_) | Call::UsableSize(_) | Call::Mallinfo | Call::Unknown => return,
        };
        self.totals.push(event, output);
    }

    fn expect_repeat(&mut self, pid: u64, address: u64) {
        if self.due_repeats.len() == MAX_DUE_REPEATS {
            self.due_repeats.remove(0);
        }
        self.due_repeats.push((pid, address));
    }

    /// Once a block is released, a result with its address is a new block.
    fn forget_repeat(&mut self, pid: u64, address: u64) {
        if address != 0 {
            self.due_repeats.retain(|&due| due != (pid, address));
        }
    }

    /// Whether this result is a repeat that was due, which it then no longer is.
    fn is_repeat(&mut self, printer: Printer, address: u64) -> bool {
        let is_this = |&(pid, due): &(u64, u64)| printer.pid() == Some(pid) && due == address;
        let index = self.due_repeats.iter().position(is_this);
        index.map(|index| self.due_repeats.remove(index)).is_some()
    }

    /// The current process has moved on, so its doubtful call will have no result.
    pub(super) fn give_up_on_doubtful(&mut self, pid: u64, output: &Output) {
        let is_overdue = |call: &Waiting| call.is_doubtful && call.pid == pid;
        if let Some(index) = self.waiting.iter().position(is_overdue) {
            let call = self.waiting.remove(index);
            self.totals.count_call_without_result(output);
            self.leave_out(call);
        }
    }

    fn leave_out(&mut self, waiting: Waiting) {
        self.without_result.add_number(waiting.line);
        if let Call::Memalign { size, .. } = waiting.call {
            self.bytes_without_result = self.bytes_without_result.saturating_add(size);
        }
    }

    /// Adds the notes. Returns why the log is incomplete, if it is.
    pub(super) fn finish(&mut self, output: &mut Output) -> Option<String> {
        let mut cut = None;
        for call in std::mem::take(&mut self.waiting) {
            if call.is_doubtful {
                self.leave_out(call);
            } else {
                cut.get_or_insert(format!("a call of process {} has no result", call.pid));
            }
        }
        if let Some(lines) = self.without_result.lines() {
            output.note_approximation(format!(
                "valgrind did not log the result of posix_memalign or aligned_alloc ({lines}), so \
                 those blocks, {} bytes in all, are left out and their frees are unmatched. \
                 valgrind 3.24 and later log it.",
                self.bytes_without_result
            ));
        }
        if let Some(lines) = self.without_call.lines() {
            output.note_approximation(format!(
                "valgrind logs only the result of valloc ({lines}). The size is missing, so each \
                 such block counts as 0 bytes."
            ));
        }
        if let Some(lines) = self.mixed_processes.lines() {
            output.note_approximation(format!(
                "Several processes printed calls at once, so results may be swapped: {lines}. \
                 valgrind's --log-file=NAME.%p keeps them apart."
            ));
        }
        if let Some(lines) = self.mixed_threads.lines() {
            output.note_approximation(format!(
                "Several threads were in a call at once, so results may be swapped: {lines}."
            ));
        }
        cut
    }
}

/// Whether valgrind rejected the call's arguments, and so printed no result of the usual kind.
fn returns_early(call: Call, has_result: bool) -> bool {
    match call {
        Call::Calloc(count, each) | Call::ReallocArray { count, each, .. } => {
            count.checked_mul(each).is_none()
        }
        Call::UsableSize(address) => address == 0,
        Call::Memalign {
            align,
            may_lack_result: false,
            ..
        } => !has_result && !align.is_power_of_two(),
        Call::Unknown => !has_result,
        _ => false,
    }
}
