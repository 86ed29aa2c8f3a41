//! Trials on other machines. Each is one `replay compare --once`, which a cluster's own launcher places.
//!
//! A trial replays the recorded set-up beside its candidate. Only the ratios of their figures are
//! kept, so no figure is ever held against one from another machine.

use std::ffi::OsString;
use std::io::{self, Seek};
use std::os::unix::process::CommandExt;
use std::path::Path;
use std::process::{Command, Stdio};
use std::str::FromStr;
use std::sync::OnceLock;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::{Duration, Instant};

use rustix::process::{Pid, Signal, kill_process_group};
use serde::{Deserialize, Serialize};

use super::TunedTrace;
use super::schedule::given_up;
use crate::Error;
use crate::allocator::{Family, Identity};
use crate::compare::{Figure, Measured, Rounds};
use crate::engine::{Fault, Outcome};
use crate::measure::Reading;
use crate::system::child::Child;
use crate::system::live::last_words;
use crate::system::machine::Machine;
use crate::system::{interrupt, machine};
use crate::worker::Worker;

/// How often a trial is launched before it counts as lost for good.
const ATTEMPTS: usize = 3;
const TICK: Duration = Duration::from_millis(20);
/// How long a launcher gets to cancel its job.
const GRACE: Duration = Duration::from_secs(2);

/// The words that go before a trial's command.
#[derive(Clone)]
pub(crate) struct Launcher(Vec<String>);

impl FromStr for Launcher {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Launcher, &'static str> {
        let words = shlex::split(text).filter(|words| !words.is_empty());
        words
            .map(Launcher)
            .ok_or("give a command, as in 'srun --exact -n1', with its quotes closed")
    }
}

/// What `compare --once` prints. Only `tune` reads it, so it may change at any time.
#[derive(Serialize, Deserialize)]
pub(crate) struct LaunchedTrial {
    results: Vec<LaunchedRun>,
}

#[derive(Serialize, Deserialize)]
struct LaunchedRun {
    outcome: Outcome<Reading>,
    /// Of the library on the machine of the trial.
    version: Option<String>,
    inherits_variables: bool,
}

impl LaunchedTrial {
    pub(crate) fn new(measured: &[Measured]) -> LaunchedTrial {
        let results = measured.iter().map(|it| {
            let mut reading = it.timed().next().cloned().unwrap_or_default();
            // It could not be held against another machine's.
            reading.memory.curve.clear();
            LaunchedRun {
                outcome: it.outcome.clone().with(reading),
                version: it.worker.setup.identity().map(Identity::version_text),
                inherits_variables: !it.worker.setup.inherited().is_empty(),
            }
        });
        LaunchedTrial {
            results: results.collect(),
        }
    }
    /// A launcher may print lines of its own, or put a label before each of ours.
    fn find(output: &str) -> Option<LaunchedTrial> {
        output.lines().enumerate().find_map(|(first, line)| {
            let label = line.trim_end().strip_suffix('{')?;
            let lines = output.lines().skip(first);
            let object: String = lines.filter_map(|it| it.strip_prefix(label)).collect();
            LaunchedTrial::deserialize(&mut serde_json::Deserializer::from_str(&object)).ok()
        })
    }
}

impl LaunchedRun {
    /// In the order of [`Figure::ALL`].
    fn figures(&self) -> [f64; 3] {
        Figure::ALL.map(|it| it.of(&self.outcome.seen).max(f64::MIN_POSITIVE))
    }

    /// With each of its figures multiplied by its `scale`.
    fn scaled(&self, scale: [f64; 3]) -> Outcome<Reading> {
        let [seconds, peak, mean] = [0, 1, 2].map(|it| self.figures()[it] * scale[it]);
        let mut outcome = self.outcome.clone();
        let seen = &mut outcome.seen;
        (seen.seconds, seen.memory.peak, seen.memory.mean) = (seconds, peak as u64, mean as u64);
        outcome
    }
}

impl Launcher {
    /// Makes `rounds` launch a trial for each run. So far `rounds` has only the recorded set-up.
    pub(super) fn take_over<'a>(
        &'a self,
        rounds: Rounds<'a>,
        subject: &TunedTrace,
    ) -> Result<Rounds<'a>, Error> {
        let (recorded, summary) = (rounds.measured[0].worker.clone(), subject.summary());
        if subject.path.as_os_str() == "-" || !subject.path.is_file() {
            let cause = "a launched trial reads the trace from a shared file system";
            return Err(Error::new(format!(
                "{cause}, so {} must be a file",
                subject.name()
            )));
        }
        let trace = std::path::absolute(&subject.path).map_err(Error::io(subject.name()))?;
        let (limits, is_serial) = (recorded.limits, !rounds.measured[0].is_on_threads);
        // What the trace does not say is as here, and not as wherever a trial lands.
        let (asked, known) = (
            subject.translation.source.what_if,
            summary.recording.machine,
        );
        let cores = asked
            .cores
            .or(Machine::here().cores.filter(|_| known.cores.is_none()));
        let mode = asked.huge_pages.or(Machine::here()
            .huge_pages
            .filter(|_| known.huge_pages.is_none()));
        let flags = [
            cores.map(|it| format!("--cores={it}")),
            mode.map(|it| format!("--huge-pages={it}")),
            Some(format!("--timeout={}", limits.timeout.as_secs_f64())),
            (limits.memory < machine::memory())
                .then(|| format!("--memory-budget={}", limits.memory)),
            (summary.processes.len() > 1).then(|| format!("--process={}", summary.choice())),
            is_serial.then(|| "--serial".to_owned()),
        ];
        let mut words = vec![
            "compare".into(),
            trace.into(),
            "--json".into(),
            "--once".into(),
        ];
        words.extend(flags.into_iter().flatten().map(OsString::from));
        let pools = subject.translation.source.trace.chosen_pools().iter();
        words.extend(pools.map(|name| OsString::from(format!("--pool={name}"))));
        let (first, goes_last) = (OnceLock::<[f64; 3]>::new(), AtomicBool::new(false));
        Ok(rounds.through(move |_, worker, _| {
            let is_recorded = worker.setup.name() == recorded.setup.name() && worker.apart.functions.is_empty();
            // The two take turns at going first. `--apart` would apply to both, so then there is one.
            let (workers, own) = match is_recorded || !worker.apart.functions.is_empty() {
                true => (vec![worker], 0),
                false if goes_last.fetch_not(Ordering::Relaxed) => (vec![&recorded, worker], 1),
                false => (vec![worker, &recorded], 0),
            };
            let printed = match self.launch(&words, &workers, worker.limits.deadline)? {
                Ok(printed) => printed,
                Err(lost) if first.get().is_none() => return Err(Error::new(lost)),
                Err(_) if is_recorded => return Err(Error::Stopped),
                Err(lost) => return Ok(given_up(Fault::Unmeasured, &lost)),
            };
            let (run, standard) = (&printed.results[own], &printed.results[workers.len() - 1 - own]);
            let version = worker.setup.identity().map(Identity::version_text);
            if run.version != version || run.inherits_variables {
                return Ok(given_up(Fault::Unmeasured, "the machine of its trial has another version of the library, or sets its variables"));
            }
            if workers.len() > 1 && standard.outcome.finding.is_some() {
                return Ok(given_up(Fault::Unmeasured, "the recorded set-up failed on the machine of its trial"));
            }
            let (there, first) = (standard.figures(), first.get_or_init(|| standard.figures()));
            let scale = [0, 1, 2].map(|it| if worker.apart.functions.is_empty() { first[it] / there[it] } else { 1.0 });
            Ok(run.scaled(scale))
        }))
    }

    /// A trial that ends with no result is launched again. The inner error says that it never gave one.
    fn launch(
        &self,
        words: &[OsString],
        workers: &[&Worker],
        deadline: Option<Instant>,
    ) -> Result<Result<LaunchedTrial, String>, Error> {
        let failed = || Error::io(format!("the launcher {:?}", self.0[0]));
        let mut command = Command::new(&self.0[0]);
        command
            .args(&self.0[1..])
            .arg(std::env::current_exe().map_err(failed())?)
            .args(words);
        for worker in workers {
            command.arg("-a").arg(name_anywhere(worker));
            command.args(
                worker
                    .apart
                    .functions
                    .iter()
                    .map(|it| format!("--apart={it}")),
            );
            // `compare` would give the library the variables in the user's environment.
            for (name, _) in worker
                .with_settings(worker.setup.name().parse()?)
                .setup
                .inherited()
            {
                command.env_remove(name);
            }
        }
        let mut cause = String::new();
        for _ in 0..ATTEMPTS {
            let (output, ending) = run(&mut command, deadline)
                .map_err(failed())?
                .ok_or(Error::Stopped)?;
            match LaunchedTrial::find(&output).filter(|it| it.results.len() == workers.len()) {
                Some(printed) => return Ok(Ok(printed)),
                None => cause = ending,
            }
        }
        Ok(Err(format!(
            "the launcher gave no result in {ATTEMPTS} attempts: {cause}"
        )))
    }
}

/// The argument of `-a` that names a worker's allocator in whichever folder a trial starts.
fn name_anywhere(worker: &Worker) -> OsString {
    let is_file = |name: &str| Family::named(name).is_none() && Path::new(name).is_file();
    let adapter = worker.allocator.adapter().map(|it| it.library.as_str());
    let whole = (worker.allocator.library().or(adapter)).filter(|it| is_file(it));
    let whole = whole.and_then(|_| Some(std::env::current_dir().ok()?.join(worker.setup.name())));
    whole.map_or(worker.setup.name().into(), OsString::from)
}

/// What a command printed and how it ended, or none if we had to end it.
fn run(command: &mut Command, deadline: Option<Instant>) -> io::Result<Option<(String, String)>> {
    let [mut output, mut errors] = [tempfile::tempfile()?, tempfile::tempfile()?];
    command.stdin(Stdio::null()).process_group(0);
    command
        .stdout(output.try_clone()?)
        .stderr(errors.try_clone()?);
    let mut child = Child::new(command.spawn()?.id())?;
    while deadline.is_none_or(|it| Instant::now() < it) && !interrupt::is_requested() {
        if let Some(status) = child.wait(TICK)? {
            let mut printed = Vec::new();
            output.rewind()?;
            io::copy(&mut output, &mut printed)?;
            let ending = format!(
                "it ended with {}{}",
                status.unwrap_or_default(),
                last_words(&mut errors)
            );
            return Ok(Some((
                String::from_utf8_lossy(&printed).into_owned(),
                ending,
            )));
        }
    }
    if let Some(group) = Pid::from_raw(child.pid() as i32) {
        kill_process_group(group, Signal::TERM)?;
    }
    child.wait(GRACE).map(|_| None)
}
