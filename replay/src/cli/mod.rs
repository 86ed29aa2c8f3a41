//! The `replay` command. It is not part of the library's interface.

mod check;
mod compare;
mod convert;
mod diff;
mod dump;
mod export;
mod fit;
mod fuzz;
mod input;
#[cfg(feature = "internals")]
pub mod internals;
mod jobs;
mod manual;
mod measuring;
mod outputs;
mod profile;
mod record;
mod report;
mod run;
mod shrink;
mod sites;
mod stats;
mod terminal;
mod tune;

use std::ffi::c_int;
use std::path::Path;
use std::process::ExitCode;

use clap::error::ErrorKind;
use clap::{CommandFactory, Parser, Subcommand};
use rustix::process::{DumpableBehavior, set_dumpable_behavior};

pub use self::jobs::serve_if_worker;
use crate::Error;
pub use crate::system::disguise::{configured_cores, current_core};
pub use crate::system::logged_time::{read as read_clock, wait_until};
pub use crate::system::own_heap::OwnHeap;
use crate::system::{interrupt, output};
pub use crate::worker::disguise_if_worker;

const EXAMPLES: &str = "\
Exit status: 0 done, 1 a finding, 2 could not do it.

Examples:
  replay record -o app.evlog -- ./app      record a program
  replay tune app.evlog -- ./app           cut its memory
  replay diff old.evlog app.evlog          see what a commit did
  replay check corpus -a ./libmine.so      gate your own allocator
  replay fuzz -a ./libmine.so              find its bugs";

/// Without the flags of a bare `replay TRACE`, which the help of `run` lists.
const HELP: &str = "\
{about}

Usage: replay <COMMAND> [--help]
       replay --version

Commands:
{subcommands}{after-help}";

/// Records what a program asks of its allocator, and replays it on any allocator.
#[derive(Parser)]
#[command(name = "replay", version, help_template = HELP, after_help = EXAMPLES)]
#[command(args_conflicts_with_subcommands = true, subcommand_negates_reqs = true)]
#[command(arg_required_else_help = true)]
struct Cli {
    #[command(subcommand)]
    command: Option<Command>,
    #[command(flatten)]
    run: run::Args,
}

#[derive(Subcommand)]
enum Command {
    Record(record::Args),
    Run(run::Args),
    Compare(compare::Args),
    Tune(tune::Args),
    Diff(diff::Args),
    Check(check::Args),
    Fit(fit::Args),
    Fuzz(fuzz::Args),
    Shrink(shrink::Args),
    Stats(stats::Args),
    Dump(dump::Args),
    Convert(convert::Args),
    Report(report::Args),
    Export(export::Args),
    Profile(profile::Args),
    Completions(manual::CompletionsArgs),
    Man(manual::ManArgs),
}

/// How a command that did its work came out.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Status {
    Done,
    Finding,
    /// The status of a program that we ran.
    Other(u8),
    /// We die of this signal, so that a shell sees what stopped us or our program.
    Signal(c_int),
}

impl Status {
    fn finding_if(has_finding: bool) -> Status {
        if has_finding {
            Status::Finding
        } else {
            Status::Done
        }
    }
}

/// Runs the command that the process's arguments name.
pub fn main() -> ExitCode {
    let cli = Cli::try_parse().unwrap_or_else(|error| {
        // A complaint quotes the arguments, so it is made again from printable ones.
        let words = std::env::args_os().map(|word| output::printable(word.as_ref()));
        let error = Cli::try_parse_from(words).err().unwrap_or(error);
        mistyped_command(&error).unwrap_or(error).exit()
    });
    terminal::show_warnings();
    let command = cli.command.unwrap_or(Command::Run(cli.run));
    // A run that a signal stopped is no pass. But `shrink` passes nothing, and Ctrl-C is how to
    // ask `tune` for its best so far.
    let (is_shrink, is_tune) = (
        matches!(command, Command::Shrink(_)),
        matches!(command, Command::Tune(_)),
    );
    let is_no_pass = |&signal: &c_int| !(is_shrink || is_tune && signal == libc::SIGINT);
    let status = execute(command).unwrap_or_else(|error| {
        if error.is_closed_pipe() {
            return Status::Done;
        }
        terminal::tell(&format!("error: {error}"));
        interrupt::caught().map_or(Status::Other(2), Status::Signal)
    });
    ExitCode::from(match status {
        Status::Done => interrupt::caught().filter(is_no_pass).map_or(0, die_of),
        Status::Finding => 1,
        Status::Other(status) => status,
        Status::Signal(signal) => die_of(signal),
    })
}

/// Returns the status that a shell would give only if the signal cannot end us, as in a
/// container's first process.
fn die_of(signal: c_int) -> u8 {
    // A core dump of ours would hide that of a recorded program.
    let _ = set_dumpable_behavior(DumpableBehavior::NotDumpable);
    // SAFETY: these only decide how this process ends.
    unsafe {
        libc::signal(signal, libc::SIG_DFL);
        libc::raise(signal);
    }
    128 + signal as u8
}

/// A mistyped command is first taken for a trace, and then the error blames what follows it.
fn mistyped_command(error: &clap::Error) -> Option<clap::Error> {
    let word = std::env::args_os().nth(1)?.into_string().ok()?;
    let root = Cli::command();
    let is_mistyped = word.chars().all(char::is_alphabetic)
        && root.find_subcommand(&word).is_none()
        && !Path::new(&word).exists()
        && [ErrorKind::ArgumentConflict, ErrorKind::UnknownArgument].contains(&error.kind());
    let commands = clap::Command::new("replay").subcommands(root.get_subcommands().cloned());
    is_mistyped.then(|| commands.try_get_matches_from(["replay", &word]).err())?
}

fn execute(command: Command) -> Result<Status, Error> {
    // While SIGCHLD is ignored, Linux discards how a child ended. SIGXFSZ would end us without a
    // word at a limit on file sizes. `record` sees to both itself, because its program must inherit
    // the signals as they were.
    if !matches!(command, Command::Record(_)) {
        // SAFETY: these install no handler.
        unsafe {
            libc::signal(libc::SIGCHLD, libc::SIG_DFL);
            libc::signal(libc::SIGXFSZ, libc::SIG_IGN);
        }
    }
    match command {
        Command::Record(args) => record::execute(&args),
        Command::Run(args) => run::execute(&args),
        Command::Compare(args) => compare::execute(&args),
        Command::Tune(args) => tune::execute(&args),
        Command::Diff(args) => diff::execute(&args),
        Command::Check(args) => check::execute(&args),
        Command::Fit(args) => fit::execute(&args),
        Command::Fuzz(args) => fuzz::execute(&args),
        Command::Shrink(args) => shrink::execute(&args),
        Command::Stats(args) => stats::execute(&args),
        Command::Dump(args) => dump::execute(&args),
        Command::Convert(args) => convert::execute(&args),
        Command::Report(args) => report::execute(&args),
        Command::Export(args) => export::execute(&args),
        Command::Profile(args) => profile::execute(&args),
        Command::Completions(args) => manual::completions(&args),
        Command::Man(_) => manual::man(),
    }
}
