//! `replay fuzz` finds planted faults, spares sound allocators, and hands over tests that work.

use std::process::Command;

use serde_json::Value;

use crate::support::{Ran, Scratch};

/// With `libfuzzed.so` and `libfixed.so`, which are sound until `FAULT` is set.
fn with_libraries() -> Scratch {
    let scratch = Scratch::new();
    scratch.compile("fuzzed_malloc.c", "libfuzzed.so", &["-shared", "-fPIC"]);
    scratch.compile("fixed_malloc.c", "libfixed.so", &["-shared", "-fPIC"]);
    scratch
}

/// A busy machine must not look like a hang, and the first failure ends the run.
fn fuzz(scratch: &Scratch, allocator: &str, seconds: &str) -> Ran {
    let flags = ["--seed=1", "--max-failures=1", "--timeout=60", "--json"];
    scratch.replay(
        &[
            &["fuzz", "-a", allocator, "--time-limit", seconds],
            &flags[..],
        ]
        .concat(),
    )
}

fn build(scratch: &Scratch, source: &str) {
    let mut compiler = Command::new("cc");
    compiler.args(["-O1", "-Wall", "-Werror", "-pthread", "-o", "test", source]);
    Ran::from(compiler.current_dir(scratch.path("")).output().unwrap()).expect(0);
}

fn run_test(scratch: &Scratch, library: &str, fault: &str) -> Ran {
    let mut test = Command::new(scratch.path("test"));
    test.env("LD_PRELOAD", scratch.path(library))
        .env("FAULT", fault);
    test.output().unwrap().into()
}

/// The failure's trace and its C program both fail with the fault, and pass without it.
fn is_found(library: &str, fault: &str, kinds: &[&str]) {
    let (scratch, library) = (with_libraries(), format!("./lib{library}.so"));
    let faulty = format!("{library}:FAULT={fault}");
    let found = fuzz(&scratch, &faulty, "600").expect(1).json();
    let failure = &found["failures"][0];
    let kind = failure["finding"]["kind"].as_str().unwrap();
    assert!(kinds.contains(&kind), "{failure:#}");
    let [trace, program] = [0, 1].map(|index| failure["files"][index].as_str().unwrap());
    scratch
        .replay(&[trace, "--verify", "-a", &faulty])
        .expect(1);
    scratch
        .replay(&[trace, "--verify", "-a", &library])
        .expect(0);
    build(&scratch, program);
    assert_ne!(run_test(&scratch, &library, fault).status, Some(0));
    run_test(&scratch, &library, "").expect(0);
}

macro_rules! faults {
    ($($library:ident $fault:ident: $($kind:ident)|+;)*) => {
        /// `.ci/slow/fuzz-planted` has these and the ones that take longer, with a time limit.
        mod finds {
            $(#[test]
            fn $fault() {
                super::is_found(stringify!($library), stringify!($fault), &[$(stringify!($kind)),+]);
            })*
        }
    };
}

faults! {
    fuzzed calloc_overflow: broken_contract;
    fuzzed reallocarray_overflow: broken_contract;
    fuzzed size_wraps: broken_contract;
    fuzzed failed_realloc_frees: overlap | overwritten | crash;
    fuzzed bad_alignment: broken_contract;
    fuzzed shared_empty_block: overlap;
    fuzzed sized_free: overlap | overwritten | crash;
    fuzzed usable_size: overlap | overwritten | crash;
    fuzzed memalign: misaligned;
    fuzzed pvalloc: broken_contract;
    fuzzed class_boundary: broken_contract;
    fuzzed huge_alignment: misaligned;
    fuzzed dirty_class: not_zeroed;
    fuzzed dirty_mapping: not_zeroed;
    fuzzed large_boundary: broken_contract;
    fuzzed short_copy: lost_contents;
    fuzzed aligned_regrow: crash;
    fuzzed null_from_realloc: failed_call;
    fuzzed abort_at_exit: crash;
    fuzzed abort_at_thread_exit: crash;
    fuzzed fork_shared: overwritten;
    fixed lost_merge: lost_space;
    fixed lost_far_merge: lost_space;
    fixed lost_padding: lost_space;
    fixed forgets_when_full: overlap | overwritten | crash;
}

#[test]
fn sound_allocators_give_no_finding_whatever_they_make_of_what_is_left_open() {
    let scratch = with_libraries();
    for allocator in [
        "./libfuzzed.so:ODD=1",
        "./libfixed.so",
        "system",
        "mvff",
        "mfs",
        "bump",
    ] {
        let ran = fuzz(&scratch, allocator, "2").expect(0).json();
        assert_eq!(ran["failures"], Value::Array(Vec::new()));
        assert!(ran["covered"]["calls"].as_u64().unwrap() > 0, "{ran:#}");
    }
    assert!(!scratch.path("fuzz-failures").exists());
}

#[test]
fn a_sound_heap_of_a_few_kib_has_no_fault() {
    let scratch = Scratch::new();
    scratch.compile("small_malloc.c", "libsmall.so", &["-shared", "-fPIC"]);
    let ran = fuzz(&scratch, "./libsmall.so", "1.5").expect(0).json();
    assert_eq!(ran["covered"]["fixed_heap_bytes"], 2048);
}

#[test]
fn verification_takes_nothing_from_the_heap_under_test() {
    let scratch = Scratch::new();
    scratch.compile("small_malloc.c", "libsmall.so", &["-shared", "-fPIC"]);
    // The threads start while the heap is full, and are still running when it is filled again.
    let threads = (1..=8).map(|n| {
        format!("thread={n} free address=0x10\nthread={n} alloc address=0x10 size=2048\n")
    });
    let first = "alloc address=0x10 size=2048\n".to_owned();
    scratch.write("full.txt", first + &threads.collect::<String>());
    scratch
        .replay(&["full.txt", "--verify", "-a./libsmall.so"])
        .expect(0);
}

#[test]
fn null_from_realloc_where_the_recording_got_an_empty_block_is_a_failed_call() {
    let scratch = with_libraries();
    let trace = "alloc address=0x10 size=8\nrealloc old=0 address=0x20 size=0\n";
    scratch.write("empty.txt", trace);
    let found = finding(&scratch, "empty.txt", "null_from_realloc", &[]);
    assert_eq!(
        (&found["kind"], &found["event"]),
        (&"failed_call".into(), &2.into())
    );
}

#[test]
fn an_ignored_kind_of_finding_hides_no_other() {
    let scratch = with_libraries();
    let first_kind = |allocator, flags: &[&str]| {
        let fuzz = [
            "fuzz",
            "--seed=1",
            "--max-failures=1",
            "--timeout=60",
            "--json",
        ];
        let ran = scratch.replay(&[&fuzz, flags, &["--time-limit=600", "-a", allocator]].concat());
        ran.expect(1).json()["failures"][0]["finding"]["kind"].take()
    };
    let skewed = "./libfuzzed.so:SKEW=1,FAULT=short_copy";
    assert_eq!(first_kind(skewed, &[]), "misaligned");
    assert_eq!(
        first_kind(skewed, &["--ignore=Misaligned"]),
        "lost_contents"
    );
    // Every trace ends in this crash.
    let aborts = "./libfuzzed.so:SKEW=1,FAULT=abort_at_exit";
    let flags = ["--ignore=crash,misaligned", "--time-limit=0.5"];
    let ran = scratch.replay(&[&["fuzz", "--timeout=60", "-a", aborts], &flags[..]].concat());
    assert!(ran.expect(0).stdout.contains("ignored: crash, misaligned"));
    let ran = scratch.replay(&["fuzz", "-asystem", "--ignore=bent"]);
    assert!(ran.expect(2).stderr.contains("`not_zeroed`"));
}

/// Verifies a trace with a fault planted, and returns the finding.
fn finding(scratch: &Scratch, trace: &str, fault: &str, flags: &[&str]) -> Value {
    let allocator = format!("./libfuzzed.so:FAULT={fault}");
    let ran = scratch.replay(&[&[trace, "--verify", "--json", "-a", &allocator], flags].concat());
    ran.expect(1).json()["finding"].take()
}

#[test]
fn a_cycle_that_leaks_remote_frees_does_not_level_off() {
    let scratch = with_libraries();
    let blocks = || (1..=100).map(|n| n << 16);
    let allocs = blocks().map(|at| format!("alloc address={at:#x} size=30000\n"));
    let frees = blocks().map(|at| format!("thread=1 free address={at:#x}\n"));
    scratch.write(
        "cycle.txt",
        "repeat\n".to_owned() + &allocs.chain(frees).collect::<String>(),
    );
    assert_eq!(
        finding(&scratch, "cycle.txt", "remote_leak", &[])["kind"],
        "leak"
    );
    scratch
        .replay(&["cycle.txt", "--verify", "-a./libfuzzed.so"])
        .expect(0);
    scratch
        .replay(&["export", "cycle.txt", "--to=c", "-otest.c"])
        .expect(0);
    build(&scratch, "test.c");
    let said = run_test(&scratch, "libfuzzed.so", "remote_leak")
        .expect(1)
        .stderr;
    assert!(said.contains("does not level off"), "{said}");
}

#[test]
fn a_race_shows_only_when_the_threads_run_at_once() {
    let scratch = with_libraries();
    let mut trace = String::new();
    for call in 0..60_000_u64 {
        let (thread, address) = (call % 4, (1 + call % 16) << 12);
        trace += &match call / 16 % 2 {
            0 => format!("thread={thread} alloc address={address:#x} size=2000\n"),
            _ => format!("thread={thread} free address={address:#x}\n"),
        };
    }
    scratch.write("threads.txt", trace);
    let check = |allocator: &str, flags: &[&str]| {
        scratch.replay(
            &[
                &["check", "threads.txt", "--verify-only", "-a", allocator],
                flags,
            ]
            .concat(),
        )
    };
    let racy = "./libfuzzed.so:FAULT=race_in_free";
    check(racy, &["--serial"]).expect(0);
    assert!((0..10).any(|_| check(racy, &[]).status == Some(1)));
    check("./libfuzzed.so", &["--race"]).expect(0);
}

#[test]
fn a_crash_shows_the_allocators_frames_and_one_at_exit_says_so() {
    let scratch = with_libraries();
    let allocs = (1..=30).map(|n| format!("alloc address={:#x} size=16\n", n * 16));
    scratch.write("small.txt", allocs.collect::<String>());
    let found = finding(&scratch, "small.txt", "abort_at_exit", &[]);
    assert!(
        found["message"]
            .as_str()
            .unwrap()
            .ends_with("as the process was exiting")
    );
    assert!(
        found["backtrace"].to_string().contains("(fuzzed_malloc.c:"),
        "{found:#}"
    );
    // The log does not end this thread, and the allocator's destructor runs all the same.
    scratch.write(
        "thread.txt",
        "alloc address=0x10 size=8\nthread=1 free address=0x10\n",
    );
    assert_eq!(
        finding(&scratch, "thread.txt", "abort_at_thread_exit", &[])["kind"],
        "crash"
    );
}

#[test]
fn in_process_aborts_at_the_finding_with_the_live_address() {
    let scratch = with_libraries();
    scratch.write(
        "empty.txt",
        "usable-sizes\nalloc address=0x10\nalloc address=0x20\n",
    );
    let run = |allocator| scratch.replay(&["empty.txt", "--in-process", "-a", allocator]);
    assert_eq!(
        run("./libfuzzed.so").expect(0).stdout,
        "Verified: no faults.\n"
    );
    let ran = run("./libfuzzed.so:FAULT=shared_empty_block");
    assert_eq!(ran.status, None, "{ran:#?}");
    assert!(
        ran.stderr.contains("The block 0x20 of the trace is at 0x"),
        "{ran:#?}"
    );
}

#[test]
fn a_trace_with_threads_becomes_a_c_program_that_passes() {
    let scratch = with_libraries();
    let mut records = crate::planted::churn(1500);
    records[900].event = heapreplay_format::Event::ThreadEnd {};
    crate::planted::write(&scratch, "churn.evlog", &records);
    scratch
        .replay(&["export", "churn.evlog", "--to=c", "-otest.c"])
        .expect(0);
    build(&scratch, "test.c");
    run_test(&scratch, "libfuzzed.so", "").expect(0);
    run_test(&scratch, "libfuzzed.so", "dirty_class").expect(1);
}

#[test]
fn a_fault_that_takes_many_calls_still_gets_a_c_program() {
    let scratch = with_libraries();
    let pair = |n| format!("alloc address=0x10 size={}\nfree address=0x10\n", n % 100);
    scratch.write("long.txt", (0..150_000).map(pair).collect::<String>());
    scratch
        .replay(&["export", "long.txt", "--to=c", "-otest.c"])
        .expect(0);
    build(&scratch, "test.c");
    run_test(&scratch, "libfuzzed.so", "").expect(0);
    assert_eq!(run_test(&scratch, "libfuzzed.so", "long_run").status, None);
}
