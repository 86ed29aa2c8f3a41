//! Limits that the system sets, and traces that are large along one axis.

use std::process::Command;

use crate::support::{Ran, Scratch};

const REPLAY: &str = env!("CARGO_BIN_EXE_replay");

/// Runs a shell line in which `$0` is the binary.
fn shell(scratch: &Scratch, line: &str) -> Ran {
    let mut shell = Command::new("sh");
    let shell = shell
        .args(["-c", line, REPLAY])
        .current_dir(scratch.path(""));
    shell.output().unwrap().into()
}

/// The most that a plain replay has resident, in MiB.
fn peak_of_replay(trace: &str) -> i64 {
    let scratch = Scratch::new();
    scratch.write("t.txt", trace);
    let mut replay = scratch.command(&["t.txt"]);
    let pid = replay
        .stdout(std::process::Stdio::null())
        .spawn()
        .map(|child| child.id());
    // SAFETY: an rusage is all integers, and both pointers are to live values.
    let (status, usage) = unsafe {
        let (mut status, mut usage) = (-1, std::mem::zeroed::<libc::rusage>());
        libc::wait4(
            pid.unwrap() as libc::pid_t,
            &raw mut status,
            0,
            &raw mut usage,
        );
        (status, usage)
    };
    assert_eq!(status, 0);
    usage.ru_maxrss >> 10
}

#[test]
fn a_limit_on_file_sizes_is_an_error_of_ours_and_leaves_no_file() {
    let scratch = Scratch::new();
    let blocks = (1..=20_000_u64)
        .map(|n| format!("alloc address={:#x} size={}\n", (n * n) << 12, n * 7 % 999));
    scratch.write("t.txt", blocks.collect::<String>());
    for command in [
        "compare t.txt -a system",
        "t.txt --verify",
        "export t.txt --to csv -o t.csv",
    ] {
        let ran = shell(&scratch, &format!("ulimit -f 16 && exec \"$0\" {command}")).expect(2);
        assert!(ran.stderr.contains("too large"), "{ran:?}");
    }
    assert!(!scratch.path("t.csv").exists());
}

#[test]
fn a_pipe_in_a_corpus_is_passed_over() {
    let scratch = Scratch::new();
    scratch.write("t.txt", "alloc address=0x10 size=8\n");
    let ran = shell(&scratch, "mkfifo pipe && exec \"$0\" check . --bless").expect(0);
    assert!(ran.stdout.contains("1 trace "), "{ran:?}");
}

#[test]
fn a_chain_of_growing_reallocs_is_not_copied_in_a_replay_that_writes_no_block() {
    let step = |n: u64| format!("realloc old=0x1000 address=0x1000 size={}\n", n << 16);
    let chain: String = (2..8000).map(step).collect();
    assert!(peak_of_replay(&format!("alloc address=0x1000 size=1\n{chain}")) < 200);
}

#[test]
fn slab_pools_take_no_more_memory_than_they_report() {
    let pool = |n: u64| {
        let pool = n << 20;
        format!(
            "pool-create pool={pool:#x} arena=0xa class=slab\nalloc pool={pool:#x} address={pool:#x} size=64\n"
        )
    };
    let pools: String = (1..=5000).map(pool).collect();
    // Each holds one run of 32 KiB.
    assert!(
        peak_of_replay(&format!(
            "arena-create arena=0xa class=vm size=1073741824\n{pools}"
        )) < 156
    );
}
