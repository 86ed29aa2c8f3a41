//! Whether the live bytes grew by more than is allowed.

use super::{DiffSide, TraceDiff};
use crate::Error;
use crate::compare::lost_program;
use crate::steps::{Miss, ProcessEnd};

impl TraceDiff {
    /// Whether the bytes live at the peak, and those at the end, grew by over this percentage.
    pub(crate) fn judge(&self, percent: f64) -> Result<[bool; 2], Error> {
        let [before, after] = &self.0;
        after.is_like(before).and(before.is_like(after))?;
        let (old, new) = (&before.summary.calls, &after.summary.calls);
        let is_over = |old, new: u64| new.saturating_sub(old) as f64 * 100.0 > old as f64 * percent;
        Ok([
            is_over(old.peak_live_bytes, new.peak_live_bytes),
            is_over(old.end_live_bytes, new.end_live_bytes),
        ])
    }
}

impl DiffSide {
    /// Fails unless it shows as much of the work as the other does. A pass would else mean nothing.
    fn is_like(&self, other: &DiffSide) -> Result<(), Error> {
        let lacks_more = |miss| self.summary.count_of(miss) > other.summary.count_of(miss);
        let cause = match (&self.summary.incomplete, self.ending().zip(other.ending())) {
            (Some(reason), _) => format!("is incomplete: {reason}"),
            _ if !self.summary.has_blocks => "has no blocks".to_owned(),
            _ if lost_program(&self.summary).is_some() => "lacks most of its program".to_owned(),
            _ if Miss::ALL.into_iter().any(lacks_more) => {
                "lacks more of its run than the other trace; see its notes".to_owned()
            }
            (_, Some((own, others))) if own != others => {
                format!("ended by {own}, and the other trace by {others}")
            }
            _ => return Ok(()),
        };
        let name = self.trace.name();
        Err(Error::new(format!(
            "--fail-over gives no verdict, as {name} {cause}"
        )))
    }

    /// How the recorded command ended, after any execs.
    fn ending(&self) -> Option<ProcessEnd> {
        let all = &self.summary.processes;
        let images = all.iter().filter(|it| it.pid == all[0].pid);
        (images.filter_map(|it| it.ending)).find(|it| *it != ProcessEnd::Exec)
    }
}
