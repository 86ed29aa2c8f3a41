//! The arguments that name a trace, shared by the commands that read one.

use std::path::{Path, PathBuf};
use std::time::Duration;

use heapreplay_format::{Event, Record, Trace};

use super::terminal;
use crate::Error;
use crate::steps::{ProcessChoice, Source};
use crate::system::machine::{self, HugePages, MAX_CORES, Machine};
use crate::worker::Limits;

#[derive(clap::Args)]
pub(super) struct TraceArgs {
    /// A trace in any format that we read, or - for standard input
    #[arg(required = true)]
    trace: Option<PathBuf>,
    /// One process that `stats` lists, or all [default: the busiest]
    #[arg(long, value_name = "PID|all")]
    pub(super) process: Option<ProcessChoice>,
    /// Only the pools with this label or address; repeat it
    #[arg(long = "pool", value_name = "NAME")]
    pools: Vec<String>,
}

impl TraceArgs {
    pub(super) fn path(&self) -> PathBuf {
        // It is absent only beside a subcommand, which has arguments of its own.
        self.trace.clone().unwrap_or_default()
    }

    pub(super) fn open(&self) -> Result<Source, Error> {
        self.open_at(&self.path())
    }

    /// Another trace, with the same choice of process and pools.
    pub(super) fn open_at(&self, path: &Path) -> Result<Source, Error> {
        let trace = Trace::open(path)?.with_only_pools(&self.pools)?;
        Ok(Source::new(trace, self.process)?.with_peaks())
    }
}

/// For `mut_args`, in a command that judges a whole service.
pub(super) fn all_processes_by_default(argument: clap::Arg) -> clap::Arg {
    match argument.get_id() == "process" {
        true => argument
            .default_value("all")
            .help("One process that `stats` lists, or all"),
        false => argument,
    }
}

/// What a worker may take.
#[derive(clap::Args)]
pub(super) struct LimitArgs {
    /// No progress for this long is a hang
    #[arg(long, value_name = "SECONDS", default_value = "10", value_parser = parse_seconds)]
    timeout: Duration,
    /// The most that a replay may use, as in 8G [default: all memory]
    #[arg(long, value_name = "SIZE", value_parser = parse_size)]
    memory_budget: Option<u64>,
}

impl LimitArgs {
    pub(super) fn get(&self) -> Limits {
        Limits {
            timeout: self.timeout,
            memory: self.memory_budget.unwrap_or_else(machine::memory),
            deadline: None,
        }
    }

    /// Readies a source for replay on an allocator.
    pub(super) fn apply(&self, mut source: Source) -> Source {
        source.memory_budget = self.get().memory;
        source
    }
}

/// The machine to replay as on, and how much of this one that may take.
#[derive(clap::Args)]
pub(super) struct MachineArgs {
    #[command(flatten)]
    pub(super) limits: LimitArgs,
    /// Replay as with this many cores [default: as recorded]
    #[arg(long, value_name = "N", value_parser = clap::value_parser!(u64).range(1..=MAX_CORES))]
    cores: Option<u64>,
    /// Replay as with always, madvise or never [default: as recorded]
    #[arg(long, value_name = "MODE", value_parser = |text: &str| text.trim().parse::<HugePages>().or(Err("give always, madvise or never")))]
    huge_pages: Option<HugePages>,
}

impl MachineArgs {
    pub(super) fn apply(&self, mut source: Source) -> Source {
        source.what_if = Machine {
            cores: self.cores,
            online_cores: self.cores,
            huge_pages: self.huge_pages,
            ..Machine::default()
        };
        self.limits.apply(source)
    }
}

/// For commands that read records themselves, and so have no summary to tell of it.
pub(super) fn warn_if_incomplete(trace: &Trace, record: &Record) {
    if let Event::Incomplete { reason } = &record.event {
        terminal::tell(&format!(
            "warning: {} is incomplete: {reason}",
            trace.name()
        ));
    }
}

pub(super) fn parse_seconds(text: &str) -> Result<Duration, &'static str> {
    let seconds = text.trim().trim_end_matches('s').parse().ok();
    let time = seconds.and_then(|seconds| Duration::try_from_secs_f64(seconds).ok());
    time.filter(|time| !time.is_zero())
        .ok_or("give a number of seconds above zero, as in 2.5")
}

pub(super) fn parse_size(text: &str) -> Result<u64, String> {
    heapreplay_pools::parse_size(text).map_err(|bad| bad.to_string())
}

pub(super) fn parse_percent(text: &str) -> Result<f64, &'static str> {
    let percent = text.trim().trim_end_matches('%').trim_end().parse().ok();
    let percent = percent.filter(|it: &f64| it.is_finite() && *it >= 0.0);
    percent.ok_or("give a percentage from 0 up, as in 2.5")
}
