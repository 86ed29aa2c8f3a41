//! A process inherits an ignored SIGCHLD, and Linux then discards how its children ended.

use std::alloc::{GlobalAlloc, Layout, System};
use std::process::Command;

use heapreplay::Gate;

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

struct Aborting;

// SAFETY: it never returns a block.
unsafe impl GlobalAlloc for Aborting {
    unsafe fn alloc(&self, _: Layout) -> *mut u8 {
        std::process::abort()
    }

    unsafe fn dealloc(&self, _: *mut u8, _: Layout) {}
}

/// The signal is the whole process's, so this test starts itself again in a process of its own.
#[test]
fn a_gate_passes_a_sound_allocator_and_finds_a_crash() {
    const NAME: &str = "sigchld::a_gate_passes_a_sound_allocator_and_finds_a_crash";
    if std::env::var_os("SIGCHLD_IS_IGNORED").is_some() {
        let report = Gate::global("system", &System).verify("t.txt");
        assert!(report.passed(), "{report}");
        let report = Gate::global("aborting", &Aborting)
            .verify("t.txt")
            .to_string();
        assert!(report.contains("ended the process"), "{report}");
        return;
    }
    let scratch = Scratch::new();
    scratch.write("t.txt", "alloc address=0x10 size=16\n");
    let mut command = ignoring_sigchld(std::env::current_exe().unwrap(), &scratch);
    command
        .args(["--exact", NAME])
        .env("SIGCHLD_IS_IGNORED", "1");
    let ran = Ran::from(command.output().unwrap()).expect(0);
    assert!(ran.stdout.contains("1 passed"), "{ran:?}");
}
