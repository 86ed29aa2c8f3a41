//! `replay record`.

use std::ffi::OsString;
use std::os::unix::process::ExitStatusExt;
use std::path::{Path, PathBuf};
use std::process::ExitStatus;
use std::time::Duration;

use clap::builder::ArgPredicate;
use heapreplay_recorder::{C_HEADER, CommandRecorder, Outcome};

use super::input::{parse_seconds, parse_size};
use super::{Status, profile, terminal};
use crate::Error;
use crate::sites::LiveNames;
use crate::sites::profile::LiveProfile;
use crate::system::load::{RecordedLoad, as_stopped};
use crate::system::output::{self, Content};
use crate::units::{Bytes, counted};

/// As with `env` and `timeout`, a status that programs rarely use.
const OWN_FAILURE: u8 = 125;

/// Record a program's calls to malloc and new, without rebuilding it
#[derive(clap::Args)]
#[command(after_help = "\
Exit status: the program's, or 125 if recording or the load failed.

Examples:
  replay record -o app.evlog -- ./app --its-flag
  replay record --load ./benchmark -- ./server")]
pub(super) struct Args {
    /// The log to write [default: the program's name with .evlog added]
    #[arg(short, long, value_name = "FILE")]
    output: Option<PathBuf>,
    /// Record each allocation's call stack
    #[arg(long, default_value_if("profile", ArgPredicate::IsPresent, "true"))]
    stacks: bool,
    /// Record stacks, and keep adding their sites to this profile
    #[arg(long, value_name = "FILE")]
    profile: Option<PathBuf>,
    /// Rotate through pieces of this size, as in 100M, and keep the last two
    #[arg(long, value_name = "SIZE", value_parser = parse_size)]
    max_size: Option<u64>,
    /// End the recording after this many seconds; the program runs on
    #[arg(long, value_name = "SECONDS", value_parser = parse_seconds)]
    time_limit: Option<Duration>,
    /// For a server: run this shell command beside it, then stop it
    #[arg(long, value_name = "CMD")]
    load: Option<OsString>,
    /// Go on until every process has ended, as for a daemon
    #[arg(long)]
    wait: bool,
    /// Print heapreplay.h, with which a C or C++ program reports its pools
    #[arg(long, exclusive = true)]
    print_header: bool,
    /// The program and its arguments
    #[arg(required = true, trailing_var_arg = true)]
    command: Vec<OsString>,
}

pub(super) fn execute(args: &Args) -> Result<Status, Error> {
    let Some((program, arguments)) = args.command.split_first() else {
        return terminal::print(C_HEADER.trim_end()).map(|()| Status::Done);
    };
    let mut load = args.load.as_deref().map(RecordedLoad::new);
    let status = record(args, program.as_ref(), arguments, load.as_mut()).and_then(|outcome| {
        terminal::tell(&summary(&outcome));
        match load.map(|it| it.failure) {
            None => Ok(outcome.status),
            Some(None) => Ok(as_stopped(outcome.status)),
            Some(Some(failure)) => Err(Error::new(failure)),
        }
    });
    Ok(status.map(end_as).unwrap_or_else(|error| {
        terminal::tell(&format!("error: {error}"));
        Status::Other(OWN_FAILURE)
    }))
}

fn record(
    args: &Args,
    program: &Path,
    arguments: &[OsString],
    load: Option<&mut RecordedLoad<'_>>,
) -> Result<Outcome, Error> {
    let named_for_program =
        || Path::new(program.file_name().unwrap_or_default()).with_added_extension("evlog");
    let log = args.output.clone().unwrap_or_else(named_for_program);
    if log == Path::new("-") {
        return Err(Error::new(
            "standard output belongs to the program; give -o a file",
        ));
    }
    let inputs = output::inputs_of(&args.command);
    output::check(&log, Content::Recording, &inputs)?;
    let recorder = CommandRecorder {
        path: log.clone(),
        max_size: args.max_size,
        time_limit: args.time_limit,
        waits_for_all: args.wait || load.is_some(),
        stacks: args.stacks,
        watcher: None,
        annotator: args.stacks.then(|| Box::new(LiveNames::new()) as _),
        companion: load.map(|it| it as _),
    };
    let run = |recorder: CommandRecorder| recorder.run(program, arguments).map_err(Error::from);
    let Some(path) = &args.profile else {
        return run(recorder);
    };
    let store = profile::open_output(path, &inputs)?;
    if output::is_same(&log, path) {
        return Err(Error::new("the log and the profile need a file each"));
    }
    let mut live = LiveProfile::new(store);
    let outcome = run(CommandRecorder {
        watcher: Some(&mut |record| live.observe(record)),
        ..recorder
    })?;
    // The log is whole, so the program's exit status still stands.
    if let Err(error) = live.finish() {
        tracing::warn!("the profile lacks the end of this run: {error}");
    }
    Ok(outcome)
}

fn summary(outcome: &Outcome) -> String {
    let log = output::printable(&outcome.path);
    let argument = shlex::try_quote(&log).unwrap_or_default();
    let next = match outcome.calls {
        0 => String::new(),
        _ => format!("\nNext: replay {argument}"),
    };
    format!(
        "Recorded {} from {} in {log} ({}{}).{next}",
        counted(outcome.calls, "call"),
        counted(outcome.processes.into(), "process"),
        Bytes(outcome.bytes),
        if outcome.complete { "" } else { ", incomplete" },
    )
}

/// Dies of the signal that killed the program, if one did, so that a shell sees the same.
fn end_as(status: ExitStatus) -> Status {
    let code = || Status::Other(status.code().map_or(OWN_FAILURE, |code| code as u8));
    status.signal().map_or_else(code, Status::Signal)
}
