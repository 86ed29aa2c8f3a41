//! One verified replay, as it happens inside a supervised process.

use serde::{Deserialize, Serialize};

use super::verifier::{Suspect, Usage, Verifier};
use crate::Error;
use crate::engine::{Outcome, Threads};
use crate::worker::{Job, Task};

/// How to replay.
#[derive(Clone, Copy, Debug, Default, Serialize, Deserialize)]
pub(crate) struct Trial {
    pub(super) threads: Threads,
    pub(super) watching: Option<Suspect>,
}

/// What a trial saw.
#[derive(Debug, Default, Serialize, Deserialize)]
pub(crate) struct Checks {
    /// Present if the finding may be later than its cause.
    pub(super) suspect: Option<Suspect>,
    pub(crate) usage: Usage,
}

impl Job for Trial {
    const NAME: &str = "verify";
    type Seen = Checks;

    fn run(self, task: &Task<'_, '_>) -> Result<Outcome<Checks>, Error> {
        let mut verifier = Verifier::new(task.progress, self.watching);
        let outcome = task.replay(self.threads, task.clock, &mut verifier)?;
        let Verifier {
            suspect, mut usage, ..
        } = verifier;
        // Our pools' peak may fall within a call, where no watcher sees it.
        usage.peak_footprint = outcome.peak_footprint.or(usage.peak_footprint);
        Ok(outcome.with(Checks { suspect, usage }))
    }
}
