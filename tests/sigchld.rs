//! A process inherits an ignored SIGCHLD, and Linux then discards how its children ended.

use std::process::Command;

use crate::support::{Ran, Scratch};

fn ignoring_sigchld(program: impl AsRef<std::ffi::OsStr>, scratch: &Scratch) -> Command {
    let mut command = Command::new("env");
    command
        .arg("--ignore-signal=CHLD")
        .arg(program)
        .current_dir(scratch.path(""));
    command
}

#[test]
fn commands_run_their_workers_and_name_the_signal_of_a_crash() {
    let scratch = Scratch::new();
    scratch.compile("watched_malloc.c", "watched.so", &["-shared", "-fPIC"]);
    scratch.write("t.txt", "alloc address=0x10 size=7001\n");
    let replay = |args: &[&str]| {
        let mut command = ignoring_sigchld(env!("CARGO_BIN_EXE_replay"), &scratch);
        Ran::from(command.args(args).output().unwrap())
    };
    replay(&["compare", "t.txt", "-a", "system", "--runs", "1"]).expect(0);
    replay(&["check", "t.txt", "-a", "system", "--bless"]).expect(0);
    let crashed = replay(&["t.txt", "-a", "./watched.so"]).expect(1);
    assert!(
        crashed.stdout.contains("crashed with signal"),
        "{crashed:?}"
    );
}
