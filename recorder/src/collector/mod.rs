//! Reads the rings of a recording, orders their records and writes the log.
//!
//! | Stage | Module |
//! |---|---|
//! | Put the records in one order, as events | `order` |
//! | Add the use of large blocks, and what was resident | `memory` |
//! | Encode | `output` |
//! | Beside those, on a thread of its own: read the processes' memory | `sampler` |
//!
//! It works in rounds of about a millisecond, and stamps records with the time of their round, so
//! that the program never reads a clock.

mod blind_spots;
mod decode;
mod memory;
mod order;
mod output;
mod proc;
#[cfg(any(test, fuzzing))]
pub(crate) mod rig;
mod ring_reader;
pub(crate) mod sampler;
#[cfg(test)]
mod tests;

use std::collections::BTreeMap;
use std::sync::atomic::Ordering;
use std::time::{Duration, Instant};

use heapreplay_format::Event;
pub(crate) use memory::Measuring;
use order::{Family, Image, PATIENCE, Progress, ThreadRing};
pub use output::Annotator;
pub(crate) use output::{Output, Watcher};
pub use proc::Host;

use crate::wire::segment::{
    ImageId, LOST_CALL, LOST_COLLECTOR, LOST_THREAD, MAX_WAIT, RINGS, Segment,
};
use crate::wire::sys;

/// How long the collector sleeps between rounds.
const NAP: Duration = Duration::from_millis(1);
/// How long an idle collector sleeps. Any new record wakes it.
const DOZE: Duration = Duration::from_millis(100);
const IDLE_ROUNDS_BEFORE_DOZING: u32 = 8;
const OVERWRITTEN: &str = "the program wrote over the recorder's memory";
const NESTED_HANDLERS: &str =
    "recording stopped when signal handlers that allocate interrupted one another";

/// While it lives, a thread with a full ring waits for it to read that.
pub(crate) struct Collector<'a> {
    pub(crate) segment: &'a Segment,
    images: BTreeMap<ImageId, Image<'a>>,
    idle_rounds: u32,
    /// None if the recording does not measure memory.
    measuring: Option<Measuring>,
    pub(crate) family: Family,
    pub(crate) output: Output<'a>,
}

impl Drop for Collector<'_> {
    fn drop(&mut self) {
        self.segment.close();
    }
}

impl<'a> Collector<'a> {
    /// With `measuring`, it also logs the memory of the processes.
    pub(crate) fn new(
        segment: &'a Segment,
        output: Output<'a>,
        measuring: Option<Measuring>,
    ) -> Collector<'a> {
        Collector {
            segment,
            images: BTreeMap::new(),
            idle_rounds: 0,
            measuring,
            family: Family::default(),
            output,
        }
    }

    /// Does a round, and then sleeps unless there is more to do.
    pub(crate) fn step(&mut self) {
        let progress = self.round();
        let dozing = &self.segment.header.dozing.0;
        let was_dozing = dozing.load(Ordering::Relaxed) != 0;
        let woken = self.idle_rounds >= IDLE_ROUNDS_BEFORE_DOZING && !was_dozing;
        let idle = !(progress.read || progress.held || progress.busy || woken);
        self.idle_rounds = if idle {
            self.idle_rounds.saturating_add(1)
        } else {
            0
        };
        // A thread may write a record just before it could see the flag, and so not wake us. After
        // raising the flag we therefore take one more short sleep, and look again, before any long
        // one.
        if was_dozing != (self.idle_rounds >= IDLE_ROUNDS_BEFORE_DOZING)
            && self.idle_rounds <= IDLE_ROUNDS_BEFORE_DOZING
        {
            dozing.store((!was_dozing).into(), Ordering::Relaxed);
        }
        if !progress.busy {
            self.sleep(was_dozing);
        }
    }

    fn sleep(&self, may_doze: bool) {
        let header = &self.segment.header;
        header.sleeping.0.swap(1, Ordering::AcqRel);
        let doze = may_doze && header.dozing.0.load(Ordering::Relaxed) != 0;
        sys::wait(&header.sleeping.0, 1, if doze { DOZE } else { NAP });
        header.sleeping.0.store(0, Ordering::Relaxed);
    }

    /// Writes every call that has finished by now.
    pub(crate) fn catch_up(&mut self) {
        let began = Instant::now();
        // The first round may only find the rings.
        self.round();
        loop {
            let progress = self.round();
            if !progress.held || began.elapsed() > 2 * PATIENCE {
                return;
            }
            if !progress.read {
                self.sleep(false);
            }
        }
    }

    /// Ends the log at a point where it is consistent. Threads that still run go on unrecorded.
    pub(crate) fn finish(&mut self) {
        self.segment.close();
        if self.output.error().is_none() {
            for image in self.images.values_mut() {
                image.stop_following(&mut self.family, &mut self.output);
            }
        }
        self.family.finish(&mut self.output);
        self.output.finish();
        self.output.tell_of_failure();
    }

    /// As [`finish`](Self::finish), where the user has asked that the program run on.
    pub(crate) fn finish_early(&mut self, text: String) {
        self.catch_up();
        self.output.write(0, 0, Event::note(text));
        self.family.may_run_on = true;
        self.finish();
    }

    fn round(&mut self) -> Progress {
        let now = Instant::now();
        if !self.segment.is_closed() || self.output.error().is_some() {
            self.output.tick(now);
        }
        if self.output.error().is_some() {
            self.segment.close();
            self.output.tell_of_failure();
            return Progress::default();
        }
        if !self.segment.is_closed() {
            return self.drain(now);
        }
        if !self.segment.has_loss(LOST_COLLECTOR) {
            return self.give_up(OVERWRITTEN);
        }
        // No record follows one that a thread has dropped, so all that is in the rings is sound.
        let has_more = |progress: Progress| progress.read || progress.busy;
        while self.output.error().is_none() && has_more(self.drain(now)) {}
        let seconds = MAX_WAIT.as_secs();
        self.give_up(&format!(
            "the program gave up the recording and ran on, as the recorder was stopped or took none of its calls for {seconds} s"
        ))
    }

    /// Writes what is in the rings.
    fn drain(&mut self, now: Instant) -> Progress {
        let mut total = Progress::default();
        self.family.round += 1;
        self.images.values_mut().for_each(Image::collect_post);
        total.busy = self.find_new_rings();
        for image in self.images.values_mut() {
            image.survey(&self.family);
        }
        total.busy |= self.find_new_rings();
        // This is checked after the survey. A loss that happens later is past every image's
        // horizon, so no record that follows a loss is written.
        if self.segment.has_loss(LOST_THREAD) {
            return self.give_up(&format!(
                "recording stopped at more than {RINGS} threads at once"
            ));
        } else if self.segment.has_loss(LOST_CALL) {
            return self.give_up(NESTED_HANDLERS);
        }
        for image in self.images.values_mut() {
            let Ok(progress) = image.drain(&mut self.family, &mut self.output) else {
                return self.give_up(OVERWRITTEN);
            };
            total.read |= progress.read;
            total.busy |= progress.busy;
            total.held |= progress.held;
        }
        self.family.sweep(now, &mut self.output);
        self.output.pass_on();
        // When a thread other than the first execs, the kernel leaves its lifeline uncut. So the
        // rings of an ended image are taken back here, whatever their lifelines say.
        for (_, ended) in self.images.extract_if(.., |&id, _| !self.family.knows(id)) {
            ended.rings.iter().for_each(ThreadRing::recycle);
        }
        total
    }

    /// Adds the rings that threads have taken since the last round. Returns whether there were any.
    fn find_new_rings(&mut self) -> bool {
        let mut found = false;
        for (group, announced) in self.segment.header.announced.iter().enumerate() {
            if announced.load(Ordering::Relaxed) == 0 {
                continue;
            }
            let bits = announced.swap(0, Ordering::Acquire);
            for index in (0..64)
                .filter(|bit| bits >> bit & 1 != 0)
                .map(|bit| group * 64 + bit)
            {
                let id = self.segment.slots[index].image.load(Ordering::Relaxed);
                let image = self.images.entry(id).or_insert_with(|| {
                    self.family.join(id);
                    Image::new(id, self.measuring.clone())
                });
                image.rings.push(ThreadRing::new(self.segment, index));
                found = true;
            }
        }
        found
    }

    fn give_up(&mut self, reason: &str) -> Progress {
        self.segment.close();
        self.output.mark_incomplete(reason);
        Progress::default()
    }
}
