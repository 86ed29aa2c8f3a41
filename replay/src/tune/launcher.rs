//! Trials on other machines. Each is one command, which a cluster's own launcher places.
//!
//! A trial replays the recorded set-up beside its candidate. Only the ratio of their times is kept,
//! so no time is ever held against one from another machine. The same goes for their memory, on a
//! machine that is not like that of the first trial.

use std::fs::File;
use std::io::{self, Read, Seek};
use std::os::unix::process::CommandExt;
use std::path::PathBuf;
use std::process::{Command, Stdio};
use std::str::FromStr;
use std::sync::OnceLock;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::time::{Duration, Instant};

use base64::Engine as _;
use base64::prelude::BASE64_STANDARD_NO_PAD as BASE64;
use rustix::process::{Pid, Signal, kill_process_group};
use serde::{Deserialize, Serialize};

use super::TunedTrace;
use super::live::last_words;
use super::schedule::{Schedule, given_up};
use crate::Error;
use crate::allocator::{Allocator, Identity};
use crate::compare::{Method, Purpose, Rounds};
use crate::engine::{Apart, Outcome};
use crate::measure::Reading;
use crate::steps::Translation;
use crate::system::child::Child;
use crate::system::{interrupt, machine};
use crate::worker::{Limits, Stopped, Worker};

/// How often a trial is launched before it counts as lost for good.
const ATTEMPTS: usize = 3;
const TICK: Duration = Duration::from_millis(20);
/// How long a launcher gets to cancel its job.
const GRACE: Duration = Duration::from_secs(2);

#[derive(Debug, thiserror::Error)]
pub(crate) enum LaunchError {
    #[error("give a command, as in 'srun -n1', with its quotes closed")]
    NoCommand,
    #[error("a launched trial reads the trace from a shared file system, so {0} must be a file")]
    NoFile(String),
    #[error("the launcher gave no result in {ATTEMPTS} attempts: {0}")]
    Lost(String),
    #[error("only `replay tune` starts a trial, and of the same release")]
    Garbled,
}

/// The words that go before a trial's command.
#[derive(Clone)]
pub(crate) struct Launcher(Vec<String>);

impl FromStr for Launcher {
    type Err = LaunchError;

    fn from_str(text: &str) -> Result<Launcher, LaunchError> {
        let words = shlex::split(text).filter(|words| !words.is_empty());
        words.map(Launcher).ok_or(LaunchError::NoCommand)
    }
}

/// What one trial is to do. It is written as one word that no shell changes, as `ssh` needs.
#[derive(Clone, Serialize, Deserialize)]
pub(crate) struct Order {
    /// Where the paths below start.
    pub(crate) folder: PathBuf,
    pub(crate) trace: PathBuf,
    pub(crate) process: String,
    /// The functions that are set apart, for those of the allocators that say so.
    pub(crate) apart: Vec<String>,
    allocators: Vec<(String, bool)>,
    timeout: Duration,
    memory_budget: u64,
    is_serial: bool,
    is_timed: bool,
}

/// What a trial prints, on one line: for each allocator, what its library is there, and its run.
#[derive(Serialize, Deserialize)]
pub(crate) struct Reply {
    trial: Vec<(Option<Identity>, Outcome<Reading>)>,
    machine: Machine,
}

/// What makes allocators use more or less memory: the number of cores, and the huge-page mode.
type Machine = (u64, Option<String>);

impl FromStr for Order {
    type Err = LaunchError;

    fn from_str(word: &str) -> Result<Order, LaunchError> {
        let json = BASE64.decode(word).map_err(|_| LaunchError::Garbled)?;
        serde_json::from_slice(&json).map_err(|_| LaunchError::Garbled)
    }
}

impl Order {
    /// The most memory that a replay may use on this machine.
    pub(crate) fn memory_budget(&self) -> u64 {
        self.memory_budget.min(machine::memory())
    }

    /// Does the trial on the machine where it was launched: runs each allocator once, in turn.
    pub(crate) fn carry_out(
        &self,
        translation: &Translation,
        apart: &Apart,
    ) -> Result<Reply, Error> {
        let limits = Limits {
            timeout: self.timeout,
            memory: self.memory_budget(),
            deadline: None,
        };
        let workers = self.allocators.iter().map(|(name, is_apart)| {
            let worker = Worker::new(&name.parse::<Allocator>()?.isolated(), limits)?.quiet();
            Ok(if *is_apart {
                worker.setting_apart(apart)
            } else {
                worker
            })
        });
        let workers = workers.collect::<Result<Vec<_>, Error>>()?;
        let method = Method {
            is_serial: self.is_serial,
            is_paced: false,
        };
        let mut rounds = Rounds::new(&translation.tape, &workers, method)?;
        rounds.jobs = 1;
        let purpose = if self.is_timed {
            Purpose::Time
        } else {
            Purpose::Memory
        };
        rounds.run(purpose, |_| true, &|_| ())?;
        let results = rounds.measured.into_iter().map(|mut it| {
            let reading = it.runs.pop().map(|run| run.1).unwrap_or_default();
            (it.worker.setup.identity(), it.outcome.with(reading))
        });
        Ok(Reply {
            trial: results.collect(),
            machine: (machine::cores(), machine::huge_pages()),
        })
    }
}

impl Launcher {
    /// Makes `rounds` launch a trial for each run. So far `rounds` has only the recorded set-up.
    pub(super) fn take_over<'a>(
        &'a self,
        rounds: Rounds<'a>,
        subject: &TunedTrace,
        schedule: &'a Schedule,
    ) -> Result<Rounds<'a>, Error> {
        let (recorded, summary) = (&rounds.measured[0], subject.summary());
        if subject.path.as_os_str() == "-" || !subject.path.is_file() {
            return Err(LaunchError::NoFile(subject.name().to_owned()).into());
        }
        let has_choice = summary.processes.len() > 1;
        let process = has_choice.then(|| summary.choice().to_string());
        let remote = Remote {
            launcher: self,
            schedule,
            order: Order {
                folder: std::env::current_dir().map_err(Error::io("the current folder"))?,
                trace: subject.path.clone(),
                process: process.unwrap_or_default(),
                apart: Vec::new(),
                allocators: vec![(recorded.name(), false)],
                timeout: recorded.worker.limits.timeout,
                memory_budget: recorded.worker.limits.memory,
                is_serial: !recorded.is_on_threads,
                is_timed: false,
            },
            standard_seconds: Default::default(),
            standard_memory: OnceLock::new(),
            launched: AtomicUsize::new(0),
        };
        Ok(rounds.through(move |_, worker, run| remote.run(worker, !run.times_single_calls)))
    }

    /// The inner error says why there is no reply.
    fn launch(&self, order: &Order, deadline: Instant) -> Result<Result<Reply, String>, Error> {
        let failed = || Error::io(format!("the launcher {:?}", self.0[0]));
        let (child, [mut output, mut errors]) = self.start(order).map_err(failed())?;
        let Some(status) = wait(child, deadline).map_err(failed())? else {
            return Err(Stopped.into());
        };
        let mut printed = Vec::new();
        let read = output
            .rewind()
            .and_then(|()| output.read_to_end(&mut printed));
        read.map_err(failed())?;
        // A launcher may print lines of its own, or put a label before ours.
        let printed = String::from_utf8_lossy(&printed);
        let mut objects = printed
            .lines()
            .filter_map(|line| line.get(line.find('{')?..));
        let reply = objects.find_map(|object| serde_json::from_str::<Reply>(object).ok());
        let reply = reply.filter(|reply| reply.trial.len() == order.allocators.len());
        Ok(reply.ok_or_else(|| format!("it ended with {status}{}", last_words(&mut errors))))
    }

    fn start(&self, order: &Order) -> io::Result<(Child, [File; 2])> {
        let [output, errors] = [tempfile::tempfile()?, tempfile::tempfile()?];
        let mut command = Command::new(&self.0[0]);
        command.args(&self.0[1..]).arg(std::env::current_exe()?);
        command.args(["trial", &BASE64.encode(serde_json::to_vec(order)?)]);
        command.stdin(Stdio::null()).process_group(0);
        command
            .stdout(output.try_clone()?)
            .stderr(errors.try_clone()?);
        Ok((Child::new(command.spawn()?.id())?, [output, errors]))
    }
}

/// How the launcher ended, or none if we had to end it.
fn wait(mut child: Child, deadline: Instant) -> io::Result<Option<String>> {
    while Instant::now() < deadline && !interrupt::is_requested() {
        if let Some(ending) = child.wait(TICK)? {
            return Ok(Some(ending.unwrap_or_default().to_string()));
        }
    }
    if let Some(group) = Pid::from_raw(child.pid() as i32) {
        kill_process_group(group, Signal::TERM)?;
    }
    child.wait(GRACE).map(|_| None)
}

/// Launches the trials of one trace.
struct Remote<'a> {
    launcher: &'a Launcher,
    schedule: &'a Schedule,
    /// The order that runs only the recorded set-up.
    order: Order,
    /// The recorded set-up's time in its first trial for memory, and in its first timed one.
    standard_seconds: [OnceLock<f64>; 2],
    /// The machine of the first trial, and the recorded set-up's peak and mean there.
    standard_memory: OnceLock<(Machine, [u64; 2])>,
    launched: AtomicUsize,
}

impl Remote<'_> {
    fn run(&self, worker: &Worker, is_timed: bool) -> Result<Outcome<Reading>, Error> {
        let number = self.launched.fetch_add(1, Ordering::Relaxed);
        let mut order = Order {
            apart: worker.apart.functions.clone(),
            is_timed,
            ..self.order.clone()
        };
        let own = (worker.allocator.to_string(), !order.apart.is_empty());
        let is_recorded = own == order.allocators[0];
        // The two take turns at going first.
        let [own_place, standard_place] = match is_recorded {
            true => [0, 0],
            false => [number % 2, 1 - number % 2],
        };
        if !is_recorded {
            order.allocators.insert(own_place, own);
        }
        let (reply, machine) = match self.launch(&order, number == 0)? {
            Ok(reply) => (reply.trial, reply.machine),
            Err(lost) if is_recorded && number == 0 => return Err(lost.into()),
            Err(_) if is_recorded => return Err(Stopped.into()),
            Err(lost) => return Ok(given_up(&lost.to_string())),
        };
        let ((identity, mut outcome), standard) =
            (reply[own_place].clone(), &reply[standard_place].1);
        if identity != worker.setup.identity() {
            return Ok(given_up(
                "the machine of its trial has another version of the library",
            ));
        }
        if standard.finding.is_some() && !is_recorded {
            return Ok(given_up(
                "the recorded set-up failed on the machine of its trial",
            ));
        }
        let there = standard.seen.seconds.max(f64::MIN_POSITIVE);
        let first = self.standard_seconds[usize::from(is_timed)].get_or_init(|| there);
        outcome.seen.seconds *= first / there;
        let there = [standard.seen.memory.peak, standard.seen.memory.mean];
        let (first_machine, first) = self
            .standard_memory
            .get_or_init(|| (machine.clone(), there));
        if machine != *first_machine {
            let own = [&mut outcome.seen.memory.peak, &mut outcome.seen.memory.mean];
            for (figure, bytes) in own.into_iter().enumerate() {
                *bytes =
                    (*bytes as f64 * first[figure] as f64 / there[figure].max(1) as f64) as u64;
            }
        }
        Ok(outcome)
    }

    /// A trial that ends with no reply, or does not end, is tried again.
    fn launch(&self, order: &Order, is_first: bool) -> Result<Result<Reply, LaunchError>, Error> {
        let mut cause = String::new();
        for _ in 0..ATTEMPTS {
            match self
                .schedule
                .run(is_first, |deadline| self.launcher.launch(order, deadline))?
            {
                Some(Ok(reply)) => return Ok(Ok(reply)),
                Some(Err(why)) => cause = why,
                None => cause = "it did not end".to_owned(),
            }
        }
        Ok(Err(LaunchError::Lost(cause)))
    }
}
