//! Fuzzing: verifies an allocator on generated traces, and shrinks each that fails.

mod account;
mod coverage;

use std::path::Path;
use std::time::{Duration, Instant};

use heapreplay_format::{Address, Event, Record};

pub(crate) use self::account::{FuzzFailure, Fuzzed};
use self::coverage::FuzzCoverage;
use super::call::{Call, next_object};
use super::generate::{Builder, Traits};
use super::render::render;
use super::shrink;
use super::{Observer, deadline_in, tape_of};
use crate::Error;
use crate::engine::{Fault, Finding, Outcome};
use crate::system::{interrupt, machine};
use crate::verify::survey::{GROWING_HEAP_BYTES, SUPPORTED_ALIGNMENT};
use crate::verify::{self, Checks, Ignored, Subject, Trial};
use crate::worker::Limits;

#[cfg(feature = "cli")]
pub(crate) const DEFAULT_TIME: Duration = Duration::from_secs(30);
/// Generated calls are all quick, so a hang need not be waited for long.
pub(crate) const DEFAULT_TIMEOUT: Duration = Duration::from_secs(2);
const MEMORY_BUDGET: u64 = 1 << 30;
pub(crate) const DEFAULT_FAILURES: usize = 5;
/// The least and the most time for shrinking one failure. Within these it gets a share of the time
/// that is left.
const SHRINKING: [Duration; 2] = [Duration::from_secs(2), Duration::from_secs(20)];
/// A workload that runs out of memory takes half as much the next time. It is halved at most this
/// many times.
const MOST_HALVINGS: u32 = 6;
/// A heap that grows must be able to grant this many bytes in all, even if it reuses none.
const LEAST_GRANTED_BYTES: u64 = 8 << 20;
/// One trace goes on after this many ignored findings, each time on a fresh copy of the allocator.
const MOST_RESTARTS: usize = 20;

#[derive(Clone, Copy)]
pub(crate) struct Settings<'a> {
    /// These kinds of finding are known, and do not end the search.
    pub(crate) ignored: &'a [Fault],
    pub(crate) time: Duration,
    pub(crate) seed: u64,
    pub(crate) most_failures: usize,
    /// Where failures are written. It is made only if there are any.
    pub(crate) folder: &'a Path,
}

pub(crate) fn limits(timeout: Duration) -> Limits {
    Limits {
        timeout,
        memory: MEMORY_BUDGET.min(machine::memory()),
        deadline: None,
    }
}

/// One that is short enough to type.
pub(crate) fn random_seed() -> u64 {
    fastrand::u64(..1_000_000)
}

/// A failure that has not been shrunk yet.
struct Unshrunk {
    workload: &'static str,
    calls: Vec<Call>,
    finding: Box<Finding>,
}

struct Fuzzer<'a, 'heap> {
    subject: &'a Subject<'heap>,
    traits: &'a Traits,
    settings: Settings<'a>,
    end: Instant,
    coverage: FuzzCoverage,
    found: Vec<Unshrunk>,
}

pub(crate) fn fuzz(
    mut subject: Subject<'_>,
    settings: Settings<'_>,
    observer: Observer<'_>,
) -> Result<Fuzzed, Error> {
    let (start, end) = (Instant::now(), deadline_in(settings.time));
    observer("asking the allocator what it can do");
    subject = subject.in_fixed_buffer()?;
    subject.ignored = Ignored::of(settings.ignored);
    let subject = &subject;
    let traits = Traits::of(subject)?;
    let mut fuzzer = Fuzzer {
        subject,
        traits: &traits,
        settings,
        end,
        coverage: FuzzCoverage::new(&traits),
        found: Vec::new(),
    };
    fuzzer.search(observer)?;
    let (mut failures, count) = (Vec::new(), fuzzer.found.len() as u32);
    for (index, found) in (0..).zip(fuzzer.found) {
        let left = end.saturating_duration_since(Instant::now());
        let share = (left / (count - index + 2)).clamp(SHRINKING[0], SHRINKING[1]);
        let may_run_out = traits.may_be_fixed()
            && !matches!(found.finding.fault, Fault::Leak | Fault::FailedCall);
        let mut shrunk =
            shrink::shrink_calls(subject, found.calls, found.finding, share, observer)?;
        // The fault may be the heap's answer to being full, where the mended heap will refuse.
        if let Some(first) = shrunk.records.first().filter(|_| may_run_out) {
            let event = Event::MayRunOut {};
            shrunk.records.push(Record { event, ..*first });
            shrunk.events += 1;
        }
        let failure = FuzzFailure::write(subject, found.workload, shrunk, settings.folder);
        failures.extend(failure?);
    }
    Ok(Fuzzed {
        allocator: subject.name.clone(),
        seed: settings.seed,
        ignored: settings.ignored.to_vec(),
        seconds: start.elapsed().as_secs_f64(),
        finished: !interrupt::is_requested(),
        covered: fuzzer.coverage,
        failures,
    })
}

impl Fuzzer<'_, '_> {
    /// Gives each workload a turn, round after round. The first failure makes its round the last.
    fn search(&mut self, observer: Observer<'_>) -> Result<(), Error> {
        let mut seeds = fastrand::Rng::with_seed(self.settings.seed);
        let mut round = 0;
        while self.found.is_empty() {
            for index in 0..self.coverage.workloads.len() {
                let is_over = Instant::now() >= self.end && self.coverage.traces > 0;
                if is_over || interrupt::is_requested() {
                    return Ok(());
                }
                observer(self.coverage.workloads[index].workload.name);
                let found = self.take_turn(index, round, seeds.u64(..));
                // Ctrl-C reaches the trial too, so its result means nothing.
                if interrupt::is_requested() {
                    return Ok(());
                }
                let Some(found) = found? else { continue };
                // Note a hang, because each further one would cost a whole timeout again.
                let is_hang = found.finding.fault == Fault::Hang;
                if !(self.found.iter()).any(|earlier| earlier.finding.is_like(&found.finding)) {
                    self.found.push(found);
                }
                if is_hang || self.found.len() >= self.settings.most_failures {
                    return Ok(());
                }
                self.end = self.end.min(deadline_in(self.settings.time / 4));
            }
            round += 1;
        }
        Ok(())
    }

    /// Whether a heap that grows has no excuse for refusing this call: it has been asked for little
    /// so far, or it refuses the same request when it is unused.
    fn is_unwarranted(&self, calls: &[Call], refused: usize) -> Result<bool, Error> {
        let call = calls.get(refused);
        let Some((call, (size, align))) = call.and_then(|it| Some((it, it.request()?))) else {
            return Ok(false);
        };
        if let Event::Alloc { pool, .. } | Event::Realloc { pool, .. } = call.event
            && !pool.is_null()
        {
            return Ok(false);
        }
        let may_run_out =
            self.traits.largest < GROWING_HEAP_BYTES || machine::has_address_space_limit();
        // Null for no bytes, from one function of several, is not for want of room.
        if may_run_out && (size > 0 || call.via.is_none()) || align > SUPPORTED_ALIGNMENT {
            return Ok(false);
        }
        let requests = calls[..=refused].iter().filter_map(Call::request);
        let asked: u64 = requests.map(|(size, align)| size + align).sum();
        if !may_run_out && !calls.iter().any(Call::reorders) && asked < LEAST_GRANTED_BYTES {
            return Ok(true);
        }
        let zeroed = matches!(call.event, Event::Alloc { zeroed: true, .. });
        let event = Event::Alloc {
            pool: Address::NULL,
            address: next_object(&[]),
            size,
            align,
            zeroed,
            stack: 0,
        };
        let mut alone = Call::after(&[], call.at, event);
        (alone.via, alone.is_sparse) = (call.via.filter(|_| call.is_birth()), call.is_sparse);
        let finding = self.verify(render(&mut vec![alone]))?.finding;
        Ok(finding.is_some_and(|it| it.fault == Fault::FailedCall))
    }

    fn verify(&self, records: Vec<Record>) -> Result<Outcome<Checks>, Error> {
        let mut trial = Trial::in_turn();
        trial.time = Some(self.end.saturating_duration_since(Instant::now()));
        verify::once(self.subject, &tape_of(records, u64::MAX)?, trial)
    }

    /// Verifies a new trace of the workload with this index.
    fn take_turn(
        &mut self,
        index: usize,
        round: u64,
        seed: u64,
    ) -> Result<Option<Unshrunk>, Error> {
        let tally = self.coverage.workloads[index];
        let workload = tally.workload;
        let _phase = tracing::info_span!("workload", name = workload.name).entered();
        let mut builder = Builder::new(self.traits, seed, round, tally.halvings);
        (workload.write)(&mut builder);
        let mut calls = builder.calls;
        let records = render(&mut calls);
        if !calls.iter().any(Call::makes_blocks) {
            return Ok(None);
        }
        let mut outcome = self.verify(records)?;
        for _ in 0..MOST_RESTARTS {
            let known = (outcome.finding.as_ref()).filter(|it| self.subject.ignored.has(it.fault));
            let Some(known) =
                known.filter(|it| it.fault != Fault::Hang && !calls.iter().any(Call::reorders))
            else {
                break;
            };
            calls.retain(|call| call.at.event > known.at.event || !call.makes_blocks());
            let records = render(&mut calls);
            if Instant::now() > self.end || !calls.iter().any(Call::makes_blocks) {
                break;
            }
            outcome = self.verify(records)?;
        }
        let is_known = |finding: &Finding| self.subject.ignored.has(finding.fault);
        // A fault that needs no race makes a better test without one, as it then shows every time.
        if outcome.finding.is_some() && calls.iter().any(Call::is_race) {
            let mut in_turn = calls.clone();
            in_turn.retain(|call| !call.is_race());
            let steady = self.verify(render(&mut in_turn))?;
            if steady.finding.is_some() {
                (calls, outcome) = (in_turn, steady);
            }
        }
        let reached = (outcome.finding.as_ref()).map_or(u64::MAX, |it| it.at.event);
        let done = &calls[..calls.partition_point(|call| call.at.event < reached)];
        self.coverage.add(index, done, outcome.seen.steps);
        let Some(finding) = outcome.finding.take_if(|it| !is_known(it)) else {
            return Ok(None);
        };
        // No standard says how much an allocator must hold, or may take to hold it.
        let has_run_out = match finding.fault {
            Fault::FailedCall => !self.is_unwarranted(&calls, done.len())?,
            Fault::RefusedLimit | Fault::MemoryBudget => true,
            _ => false,
        };
        if has_run_out {
            self.coverage.traces_cut_short += 1;
            self.coverage.workloads[index].halvings = MOST_HALVINGS.min(tally.halvings + 1);
            return Ok(None);
        }
        Ok(Some(Unshrunk {
            workload: workload.name,
            calls,
            finding,
        }))
    }
}
