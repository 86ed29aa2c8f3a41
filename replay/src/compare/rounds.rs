//! Runs allocators in turns on one tape, each run in a fresh worker.

use super::Samples;
use crate::Error;
use crate::allocator::{Deployment, Target};
use crate::engine::{MAX_THREADS, Outcome, Threads};
use crate::measure::{self, Latency, Reading, RunSettings};
use crate::steps::Tape;
use crate::system::machine::Shortfall;
use crate::system::parallel;
use crate::system::resident::Resident;
use crate::worker::Worker;

/// What runs are judged by. Lower is better.
#[derive(Clone, Copy, Debug, PartialEq, Eq, serde::Serialize, clap::ValueEnum)]
#[serde(rename_all = "lowercase")]
pub(crate) enum Figure {
    Time,
    Peak,
    Mean,
}

impl Figure {
    pub(crate) const ALL: [Figure; 3] = [Figure::Time, Figure::Peak, Figure::Mean];

    pub(crate) fn of(self, reading: &Reading) -> f64 {
        match self {
            Figure::Time => reading.seconds,
            Figure::Peak => reading.memory.peak as f64,
            Figure::Mean => reading.memory.mean as f64,
        }
    }
}

/// How every run is made.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct Method {
    /// One thread, even where the allocator and the trace allow more.
    pub(crate) is_serial: bool,
    /// Memory is measured with the log's pauses kept in real time.
    pub(crate) is_paced: bool,
}

/// What a round is for.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Purpose {
    /// Memory and the latency of single calls.
    Latency,
    /// Memory alone, so the runs may be made side by side.
    Memory,
    /// Time, and memory too unless that is paced.
    Time,
}

/// All the runs of one allocator on one trace. After a finding it gets no more.
#[derive(Clone)]
pub(crate) struct Measured {
    pub(crate) worker: Worker,
    pub(crate) is_on_threads: bool,
    pub(crate) is_paced: bool,
    /// Whether it is the allocator that the program ran on, with the same settings.
    pub(crate) is_as_recorded: bool,
    /// Whether the trace has only the launcher of a program that was lost.
    pub(crate) is_of_launcher: bool,
    /// The program that it would be deployed for.
    pub(crate) target: Target,
    pub(crate) accuracy: Accuracy,
    /// The outcome of the latest run.
    pub(crate) outcome: Outcome,
    pub(crate) runs: Vec<(Purpose, Reading)>,
}

/// How far the replay of the recorded allocator was from what the program really used. Any other
/// allocator's may be as far off.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct Accuracy {
    pub(crate) peak_bytes: u64,
    pub(crate) mean_bytes: u64,
    /// Whether it is too far off for memory to be ranked at all.
    pub(crate) is_far_off: bool,
    /// What the replays lacked of their machine, if that is why.
    pub(crate) shortfall: Option<Shortfall>,
}

impl Measured {
    /// As the user gave it.
    pub(crate) fn name(&self) -> String {
        self.worker.allocator.to_string()
    }

    /// Its name, with whatever it takes from the user's environment.
    pub(crate) fn label(&self) -> String {
        self.worker.setup.label()
    }

    /// How to give the program this allocator, if it is a malloc library.
    pub(crate) fn deployment(&self) -> Option<Deployment> {
        Deployment::new(&self.target, &self.worker.setup)
    }

    /// The sentences that tell a user how, if it is a malloc library.
    pub(crate) fn deployment_text(&self) -> Option<String> {
        Some(self.deployment()?.text(self.is_as_recorded))
    }

    /// Whether any of its settings has no effect, or not the one that was written.
    pub(crate) fn has_ineffective_setting(&self) -> bool {
        !self.worker.setup.ineffective().is_empty()
    }

    /// Whether its memory differs from run to run. It does on threads, but paced runs take too long
    /// to repeat.
    pub(crate) fn memory_varies(&self) -> bool {
        self.is_on_threads && !self.is_paced
    }

    /// Whether no finding has cut its runs short.
    pub(crate) fn is_whole(&self) -> bool {
        self.outcome.finding.is_none()
    }

    pub(crate) fn samples(&self, figure: Figure) -> Samples {
        match figure {
            Figure::Time => self.timed().map(|reading| reading.seconds).collect(),
            Figure::Peak => self.memory(|reading| reading.memory.peak),
            Figure::Mean => self.memory(|reading| reading.memory.mean),
        }
    }

    pub(crate) fn median(&self, figure: Figure) -> f64 {
        self.samples(figure).median()
    }

    pub(crate) fn timed(&self) -> impl Iterator<Item = &Reading> {
        let timed = self.runs.iter().filter(|run| run.0 == Purpose::Time);
        timed.map(|(_, reading)| reading)
    }

    /// A figure of each run whose memory counts.
    pub(crate) fn memory(&self, figure: impl Fn(&Reading) -> u64) -> Samples {
        let counts = |run: &&(Purpose, Reading)| !self.is_paced || run.0 != Purpose::Time;
        let readings = self.runs.iter().filter(counts);
        readings
            .map(|(_, reading)| figure(reading) as f64)
            .collect()
    }

    /// The median resident bytes in each part of the run.
    pub(crate) fn curve(&self) -> Vec<u64> {
        let at = |column| self.memory(|it| it.memory.curve.get(column).copied().unwrap_or(0));
        (0..self.runs.first().map_or(0, |run| run.1.memory.curve.len()))
            .map(|column| at(column).median() as u64)
            .collect()
    }

    pub(crate) fn latency(&self) -> Option<Latency> {
        let run = self.runs.iter().find(|run| run.0 == Purpose::Latency);
        run.map(|(_, reading)| reading.latency)
    }
}

/// Makes one run. Tests put their own figures in its place.
pub(crate) type Runner<'a> =
    dyn Fn(&Worker, RunSettings) -> Result<Outcome<Reading>, Error> + Sync + 'a;

pub(crate) struct Rounds<'a> {
    pub(crate) measured: Vec<Measured>,
    runner: Box<Runner<'a>>,
    bare: Resident,
    method: Method,
    /// How many runs may be made at once.
    pub(crate) jobs: usize,
    /// A further limit on those that are timed.
    pub(super) timed_jobs: usize,
    rounds: usize,
}

impl<'a> Rounds<'a> {
    pub(crate) fn new(
        tape: &'a Tape,
        workers: &[Worker],
        method: Method,
    ) -> Result<Rounds<'a>, Error> {
        let bare = workers.first().map(|like| measure::bare_worker(like, tape));
        // An allocator may hold a few times the live bytes.
        let room = workers.first().map_or(1, |worker| {
            worker.limits.memory / tape.shape.peak_used_bytes.saturating_mul(8).max(1)
        });
        let on_threads = !method.is_serial && has_room_for_threads(tape);
        let runner = Box::new(move |worker: &Worker, run: RunSettings| run.on(worker, tape));
        let mut rounds = Rounds::with_runner(runner, &[]);
        rounds.method = Method {
            is_serial: !on_threads,
            ..method
        };
        workers.iter().for_each(|worker| rounds.add(worker));
        rounds.bare = bare.transpose()?.unwrap_or_default();
        rounds.jobs = parallel::default_jobs().min(room as usize);
        Ok(rounds)
    }

    pub(crate) fn with_runner(runner: Box<Runner<'a>>, workers: &[Worker]) -> Rounds<'a> {
        let mut rounds = Rounds {
            measured: Vec::new(),
            runner,
            bare: Resident::default(),
            method: Method {
                is_serial: true,
                is_paced: false,
            },
            jobs: 1,
            timed_jobs: 1,
            rounds: 0,
        };
        workers.iter().for_each(|worker| rounds.add(worker));
        rounds
    }

    /// Adds an allocator, which has had no run yet.
    pub(crate) fn add(&mut self, worker: &Worker) {
        self.measured.push(Measured {
            worker: worker.clone(),
            is_on_threads: !self.method.is_serial && worker.allocator.is_thread_safe(),
            is_paced: self.method.is_paced,
            is_as_recorded: false,
            is_of_launcher: false,
            target: Target::default(),
            accuracy: Accuracy::default(),
            outcome: Outcome::default(),
            runs: Vec::new(),
        });
    }

    /// Routes each run through `make`, which is given the runner that it replaces.
    pub(crate) fn through(
        self,
        make: impl Fn(&Runner<'a>, &Worker, RunSettings) -> Result<Outcome<Reading>, Error> + Sync + 'a,
    ) -> Rounds<'a> {
        let inner = self.runner;
        Rounds {
            runner: Box::new(move |worker, run| make(&*inner, worker, run)),
            ..self
        }
    }

    /// Runs once each allocator whose index is `wanted`. `begin` is called with the allocator's
    /// name before each run. If one run gives an error, the others are still kept.
    pub(crate) fn run(
        &mut self,
        purpose: Purpose,
        wanted: impl Fn(usize) -> bool,
        begin: &(dyn Fn(&str) + Sync),
    ) -> Result<(), Error> {
        let count = self.measured.len();
        // Each takes its turn at going first.
        let order = (0..count).map(|place| (self.rounds + place) % count);
        let order = order.filter(|&index| wanted(index) && self.measured[index].is_whole());
        let order: Vec<usize> = order.collect();
        let jobs = match purpose {
            Purpose::Memory => self.jobs,
            // Threads that outnumber the processors would spoil each other's times.
            _ if !self.method.is_serial => 1,
            Purpose::Latency => self.jobs,
            Purpose::Time => self.jobs.min(self.timed_jobs),
        };
        let outcomes = parallel::map(&order, jobs, |&index| {
            let measured = &self.measured[index];
            begin(&measured.name());
            let run = RunSettings {
                bare: self.bare,
                threads: if measured.is_on_threads {
                    Threads::Together
                } else {
                    Threads::One
                },
                is_paced: measured.is_paced && purpose != Purpose::Time,
                times_single_calls: purpose != Purpose::Time,
            };
            (self.runner)(&measured.worker, run)
        });
        let mut result = Ok(());
        for (index, outcome) in order.into_iter().zip(outcomes) {
            let (outcome, reading) = match outcome {
                Ok(outcome) => outcome.replace(()),
                Err(error) => {
                    result = result.and(Err(error));
                    continue;
                }
            };
            let measured = &mut self.measured[index];
            measured.outcome = outcome;
            if measured.worker.setup.follows_logged_time() {
                measured.outcome.has_threads_in_real_time &= measured.outcome.has_restless_threads;
            }
            if measured.is_whole() {
                measured.runs.push((purpose, reading));
            }
        }
        self.rounds += 1;
        result
    }
}

fn has_room_for_threads(tape: &Tape) -> bool {
    let at_once = tape.shape.most_threads_at_once;
    if at_once >= MAX_THREADS {
        let limit = MAX_THREADS - 1;
        tracing::warn!("{at_once} threads at once is past the limit of {limit}: replaying on one");
    }
    tape.shape.threads > 1 && at_once < MAX_THREADS
}
