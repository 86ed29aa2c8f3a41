//! Replays in workers: malloc libraries, real threads, resident memory and `compare`.

use std::collections::BTreeMap;
use std::fs;
use std::io::Write;
use std::process::Stdio;
use std::time::{Duration, Instant};

use flate2::Compression;
use flate2::write::GzEncoder;
use serde_json::{Value, json};

use crate::support::{Ran, Scratch};

pub(crate) const MIB: u64 = 1 << 20;
pub(crate) const WATCHED: &str = "./libwatched.so";

/// A folder with the trace as `t.txt`, and `watched_malloc.c` built.
pub(crate) fn scratch_with(trace: &str) -> Scratch {
    let scratch = Scratch::new();
    scratch.write("t.txt", trace);
    scratch.compile("watched_malloc.c", WATCHED, &["-shared", "-fPIC"]);
    scratch
}

pub(crate) fn alloc(thread: u64, block: u64, size: u64) -> String {
    format!(
        "thread={thread} alloc address={:#x} size={size}\n",
        (block + 1) << 30
    )
}

pub(crate) fn free(thread: u64, block: u64) -> String {
    format!("thread={thread} free address={:#x}\n", (block + 1) << 30)
}

pub(crate) fn compare(scratch: &Scratch, allocators: &[&str], flags: &[&str]) -> Ran {
    let named = allocators.iter().flat_map(|&allocator| ["-a", allocator]);
    let args: Vec<&str> = ["compare", "t.txt"].into_iter().chain(named).collect();
    scratch.replay(&[&args, flags].concat())
}

pub(crate) fn results(
    scratch: &Scratch,
    allocators: &[&str],
    flags: &[&str],
    status: i32,
) -> Vec<Value> {
    let ran = compare(
        scratch,
        allocators,
        &[flags, &["--json", "--runs", "1"]].concat(),
    );
    ran.expect(status).json()["results"]
        .as_array()
        .unwrap()
        .clone()
}

fn peak_rss(scratch: &Scratch, allocators: &[&str]) -> Vec<u64> {
    let results = results(scratch, allocators, &[], 0);
    results
        .iter()
        .map(|result| result["peak_rss_bytes"].as_u64().unwrap())
        .collect()
}

/// The calls that the library saw in the last pass: the main thread's, then the others' as they
/// first appear.
fn calls_by_thread(trace: &str, flags: &[&str]) -> Vec<Vec<String>> {
    let scratch = scratch_with(trace);
    let allocator = format!("{WATCHED}:CALL_LOG=calls");
    scratch
        .replay(&[&["t.txt", "-a", &allocator], flags].concat())
        .expect(0);
    let log = fs::read_to_string(scratch.path("calls")).unwrap();
    let lines: Vec<Vec<&str>> = log
        .lines()
        .map(|line| line.splitn(3, ' ').collect())
        .collect();
    let (mut threads, mut places) = (vec![Vec::new()], BTreeMap::from([("0", 0)]));
    for line in lines
        .iter()
        .filter(|line| line[0] == lines.last().unwrap()[0])
    {
        let next = places.len();
        let place = *places.entry(line[1]).or_insert(next);
        threads.resize(places.len(), Vec::new());
        threads[place].push(line[2].to_owned());
    }
    threads
}

#[test]
fn a_library_sees_the_logged_calls_and_no_others() {
    let trace = "alloc address=0x10 size=24\nalloc address=0x100 size=40 zeroed=true\n\
                 alloc address=0x1000 size=100 align=256\nrealloc old=0x10 address=0x200 size=90\n\
                 free address=0x200\n";
    let expected = [
        "malloc 24",
        "calloc 40",
        "posix_memalign 100",
        "realloc 90",
        "free 0",
    ];
    assert_eq!(calls_by_thread(trace, &[]), [expected]);
}

#[test]
fn truncation_is_realloc_and_a_destroyed_pool_is_freed_block_by_block() {
    let pool = "arena-create arena=0xa class=vm size=1048576\n\
                pool-create pool=0xb arena=0xa class=mvff\n\
                alloc pool=0xb address=0x1000 size=64\nalloc pool=0xb address=0x2000 size=32\n\
                free pool=0xb address=0x1030 size=16\npool-destroy pool=0xb\n";
    let expected = ["malloc 64", "malloc 32", "realloc 48", "free 0", "free 0"];
    assert_eq!(calls_by_thread(pool, &[]), [expected]);
    let threaded = calls_by_thread(&format!("{pool}{}", alloc(1, 0, 5)), &[]);
    assert_eq!(threaded[0], expected);
}

#[test]
fn each_thread_makes_its_own_calls_and_one_that_only_frees_never_allocates() {
    let mut trace = "thread=2 thread-start\n".to_owned();
    for block in 0..3000 {
        trace += &(alloc(0, 2 * block, 11) + &alloc(1, 2 * block + 1, 22));
        trace += &(free(2, 2 * block) + &free(2, 2 * block + 1));
    }
    let threads = calls_by_thread(&trace, &[]);
    let expected = [
        vec!["malloc 11"; 3000],
        vec!["malloc 22"; 3000],
        vec!["free 0"; 6000],
    ];
    assert_eq!(threads, expected);
    let serial = calls_by_thread(&trace, &["--serial"]);
    assert_eq!(
        serial,
        [["malloc 11", "malloc 22", "free 0", "free 0"].repeat(3000)]
    );
}

#[test]
fn the_first_call_comes_alone_though_time_has_passed_before_it() {
    let mut trace = "time=0.1 thread-start\ntime=0.2 mark text=go\n".to_owned();
    trace
        .extend((0..100).map(|thread| format!("time=0.2 {}", alloc(thread, thread, 100 + thread))));
    let scratch = scratch_with(&trace);
    let allocator = format!("{WATCHED}:CALL_LOG=calls");
    scratch.replay(&["t.txt", "-a", &allocator]).expect(0);
    let log = fs::read_to_string(scratch.path("calls")).unwrap();
    let calls = log.lines().rev().filter_map(|line| line.split_once(' '));
    let first_of_each_run = BTreeMap::from_iter(calls);
    assert!(!first_of_each_run.is_empty());
    for call in first_of_each_run.into_values() {
        assert_eq!(call, "0 malloc 100");
    }
}

#[test]
fn threads_keep_the_live_heap_close_to_the_logged_one() {
    let handoff = (0..200).map(|block| alloc(0, block, 4 * MIB) + &free(1, block));
    let scratch = scratch_with(&handoff.collect::<String>());
    let result = &results(&scratch, &["system"], &[], 0)[0];
    assert_eq!(result["mode"], "threads");
    assert!(
        (4 * MIB..6 * MIB).contains(&result["peak_rss_bytes"].as_u64().unwrap()),
        "{result}"
    );
}

#[test]
fn thousands_of_threads_in_turn_and_hundreds_at_once_cost_the_control_nothing() {
    let life = |thread| alloc(thread, thread, 100) + &free(thread, thread);
    let in_turn = (0..5000).map(|thread| format!("{}thread={thread} thread-end\n", life(thread)));
    let trace: String = in_turn.chain((5000..5400).map(life)).collect();
    let control = peak_rss(&scratch_with(&trace), &["null"])[0];
    assert!(control < MIB / 2, "{control}");
}

#[test]
fn resident_memory_follows_the_live_set_and_not_the_length_of_the_trace() {
    let churn = |rounds: u64| -> String {
        let renewals = (0..rounds).map(|turn| free(0, turn % 1024) + &alloc(0, turn % 1024, 1024));
        (0..1024)
            .map(|block| alloc(0, block, 1024))
            .chain(renewals)
            .collect()
    };
    let allocators = ["system", "mvff", "null"];
    let [short, long] = [5_000, 100_000].map(|n| peak_rss(&scratch_with(&churn(n)), &allocators));
    for sizes in [short, long] {
        assert!(
            sizes[..2]
                .iter()
                .all(|size| (MIB..MIB * 7 / 4).contains(size)),
            "{sizes:?}"
        );
        assert!(sizes[2] < MIB / 4, "{sizes:?}");
    }
}

#[test]
fn a_peak_that_lasts_for_one_call_is_seen_and_a_large_table_of_ours_is_not() {
    let brief = scratch_with(&(alloc(0, 0, 100 * MIB) + &free(0, 0)));
    for result in results(&brief, &["system", "slab"], &[], 0) {
        let peak = result["peak_rss_bytes"].as_u64().unwrap();
        assert!((100 * MIB..102 * MIB).contains(&peak), "{result}");
        assert_eq!(result["waste_bytes"], peak - 100 * MIB);
    }
    let many: String = (0..150_000)
        .map(|block| alloc(block % 2, block, 8))
        .collect();
    assert!(peak_rss(&scratch_with(&many), &["null"])[0] < MIB / 2);
}

#[test]
fn a_librarys_fixed_cost_counts_and_its_settings_are_its_own() {
    let scratch = scratch_with(&alloc(0, 0, 10));
    let sizes = peak_rss(
        &scratch,
        &[&format!("{WATCHED}:SPIN=0,1,BALLAST=8"), WATCHED],
    );
    assert!(
        sizes[0].abs_diff(8 * MIB) < MIB / 2 && sizes[1] < MIB / 2,
        "{sizes:?}"
    );
}

#[test]
fn waste_is_a_share_of_the_footprint_in_run_compare_and_report() {
    let scratch = scratch_with(&alloc(0, 0, 32 * MIB));
    let allocator = format!("{WATCHED}:BALLAST=96");
    for (command, share) in [
        ("run", "MiB (75%)"),
        ("compare", "MiB (75%)"),
        ("report", "75% of its footprint"),
    ] {
        let ran = scratch
            .replay(&[command, "t.txt", "-a", &allocator])
            .expect(0);
        assert!(ran.stdout.contains(share), "{ran:?}");
    }
}

#[test]
fn the_users_own_preload_does_not_reach_system() {
    let scratch = scratch_with(&alloc(0, 0, 7001));
    let mut command = scratch.command(&["t.txt", "-a", "system"]);
    Ran::from(
        command
            .env("LD_PRELOAD", scratch.path(WATCHED))
            .output()
            .unwrap(),
    )
    .expect(0);
}

#[test]
fn a_delayed_purge_comes_due_in_a_logged_pause_with_or_without_pace() {
    let final_rss = |pause: f64, flags: &[&str]| {
        let later = format!("time={pause} {}", alloc(0, 1, 10));
        let scratch = scratch_with(&(alloc(0, 0, 32 * MIB) + &free(0, 0) + &later));
        let results = results(&scratch, &[&format!("{WATCHED}:LINGER=1100")], flags, 0);
        results[0]["final_rss_bytes"].as_u64().unwrap()
    };
    assert!(final_rss(1.09, &[]) >= 32 * MIB);
    assert!(final_rss(1.2, &[]) < MIB);
    assert!(final_rss(1.2, &["--pace", "--timeout", "1"]) < MIB);
}

/// The library's finding when `event`, halfway through a trace, asks for `size` bytes.
fn finding_at(event: u64, size: u64, threads: u64, timeout: &str) -> Value {
    let calls =
        (1..=2 * event).map(|n| alloc(n % threads, n - 1, if n == event { size } else { 16 }));
    let scratch = scratch_with(&calls.collect::<String>());
    let flags = ["--timeout", timeout, "--memory-budget", "32M"];
    let results = results(&scratch, &[WATCHED, "system"], &flags, 1);
    assert!(results[0]["peak_rss_bytes"].is_null());
    assert!(results[1]["finding"].is_null() && results[1]["peak_rss_bytes"].is_u64());
    results[0]["finding"].clone()
}

#[test]
fn a_crash_a_hang_or_a_null_is_found_at_its_event_and_the_others_still_run() {
    let faults = [
        (7001, "crash", "60"),
        (7002, "hang", "1"),
        (7004, "failed_call", "60"),
    ];
    for ((size, kind, timeout), threads) in faults.into_iter().flat_map(|f| [(f, 1), (f, 3)]) {
        let finding = finding_at(1000, size, threads, timeout);
        assert_eq!(
            (&finding["kind"], &finding["event"]),
            (&json!(kind), &json!(1000))
        );
        assert_eq!(finding["blocks"], json!([format!("{:#x}", 1000_u64 << 30)]));
    }
}

#[test]
fn passing_the_budget_is_found_at_its_event_or_on_threads_within_its_window() {
    let [serial, threaded] = [1, 3].map(|threads| finding_at(6000, 7003, threads, "60"));
    assert_eq!(
        (&serial["kind"], &serial["event"]),
        (&json!("memory_budget"), &json!(6000))
    );
    assert_eq!(threaded["kind"], "memory_budget");
    assert!(
        threaded["event"].as_u64().unwrap().abs_diff(6000) < 4096,
        "{threaded}"
    );
}

#[test]
fn a_trace_that_asks_for_a_terabyte_is_refused_before_any_worker_replays_it() {
    let scratch = scratch_with(&alloc(0, 0, 1 << 40));
    let ran = compare(&scratch, &["system"], &["--memory-budget", "8G"]).expect(2);
    assert!(
        ran.stderr.contains("event 1 ") && ran.stderr.contains("1.00 TiB"),
        "{ran:?}"
    );
}

#[test]
fn the_system_allocator_counts_among_the_malloc_libraries() {
    let scratch = scratch_with(&alloc(0, 0, 100));
    let args = [
        "compare",
        "t.txt",
        "-a",
        "system",
        "-a",
        "system:MALLOC_ARENA_MAX=1",
        "-a",
        "bump",
    ];
    let with_pool = scratch.replay(&args).expect(0).stdout;
    // The pool is among the leaders, since one small block is within the noise of peak RSS.
    let libraries = with_pool
        .split_once("Of the malloc libraries")
        .expect(&with_pool)
        .1;
    assert!(
        libraries.contains("system") && !libraries.contains("bump"),
        "{with_pool}"
    );
}

#[test]
fn a_terabyte_and_a_bomb_are_refused_under_caps_on_memory_and_time() {
    let scratch = scratch_with(&alloc(0, 0, 1 << 40));
    let mut member = GzEncoder::new(Vec::new(), Compression::best());
    let line = format!("free{}\n", " ".repeat(1 << 16));
    member
        .write_all(format!("alloc size=1\n{}", line.repeat(16)).as_bytes())
        .unwrap();
    scratch.write("bomb.gz", member.finish().unwrap().repeat(10_000));
    for (trace, cause) in [
        ("t.txt", "memory budget"),
        ("bomb.gz", "decompression bomb"),
    ] {
        let capped = "ulimit -v 1000000 && ulimit -t 60 && exec \"$@\"";
        let mut shell = std::process::Command::new("sh");
        shell
            .args(["-c", capped, "sh", env!("CARGO_BIN_EXE_replay")])
            .arg(scratch.path(trace));
        let ran = Ran::from(shell.output().unwrap()).expect(2);
        assert!(ran.stderr.contains(cause), "{ran:?}");
    }
}

#[test]
fn a_file_that_does_not_replace_malloc_is_refused_and_an_awkward_path_is_not() {
    let scratch = scratch_with(&alloc(0, 0, 7001));
    scratch.write("libtext.so", "not a library");
    scratch.compile("free_only.c", "libfree.so", &["-shared", "-fPIC"]);
    for (allocator, cause) in [
        ("./libfree.so", "does not replace malloc: it exports no"),
        (
            "./libtext.so",
            "does not replace malloc: it cannot be loaded",
        ),
        ("./libnone.so", "No such file"),
        ("system:narenas:1", "environment variables"),
    ] {
        let ran = scratch.replay(&["t.txt", "-a", allocator]).expect(2);
        assert!(ran.stderr.contains(cause), "{ran:?}");
    }
    fs::rename(scratch.path(WATCHED), scratch.path("my $lib.so")).unwrap();
    let ran = scratch.replay(&["t.txt", "-a", "my $lib.so"]).expect(1);
    assert!(ran.stdout.contains("SIGSEGV"), "{ran:?}");
}

#[test]
fn the_table_marks_the_best_and_ends_with_a_verdict() {
    let scratch = scratch_with(
        &(0..200)
            .map(|block| alloc(0, block, 16))
            .collect::<String>(),
    );
    let worse = format!("{WATCHED}:SPIN=200000,BALLAST=8");
    let ran = compare(&scratch, &[&worse, "system", "null"], &[]).expect(0);
    let marked: Vec<&str> = ran
        .stdout
        .lines()
        .filter(|line| line.contains(" best "))
        .collect();
    assert!(
        marked.len() == 2 && marked.iter().all(|line| line.starts_with("system ")),
        "{ran:?}"
    );
    assert!(ran.stdout.contains("Mode: serial") && ran.stdout.contains("touching every page"));
    assert!(
        ran.stdout
            .ends_with("Verdict: system. Beyond the noise, no other is faster or smaller.\nTo deploy system: preload nothing, and set no variable.\n")
    );
    let twins = compare(&scratch, &["system", "system"], &["--json"])
        .expect(0)
        .json();
    assert_eq!(twins["smallest"], json!(["system", "system"]));
}

#[test]
fn an_interrupted_comparison_leaves_no_worker_and_no_file() {
    interrupt(&format!("{WATCHED}:CALL_LOG=calls"));
}

#[test]
fn a_worker_that_hangs_in_a_constructor_ends_with_its_parent() {
    interrupt(&format!("{WATCHED}:CALL_LOG=calls,STALL=1"));
}

/// Kills a comparison while its worker hangs, and checks that nothing is left.
fn interrupt(allocator: &str) {
    let scratch = scratch_with(&alloc(0, 0, 7002));
    fs::create_dir(scratch.path("tmp")).unwrap();
    let mut command = scratch.command(&["compare", "t.txt", "-a", allocator, "--timeout", "600"]);
    let mut parent = command
        .env("TMPDIR", scratch.path("tmp"))
        .stdout(Stdio::null())
        .spawn()
        .unwrap();
    let worker = eventually(|| {
        let calls = fs::read_to_string(scratch.path("calls")).ok()?;
        Some(calls.split_once(' ')?.0.to_owned())
    });
    // Unlike Ctrl-C this reaches only the parent, and gives it no chance to clear up.
    parent.kill().unwrap();
    parent.wait().unwrap();
    eventually(|| {
        let arguments = fs::read(format!("/proc/{worker}/cmdline")).unwrap_or_default();
        arguments.is_empty().then_some(())
    });
    assert_eq!(fs::read_dir(scratch.path("tmp")).unwrap().count(), 0);
}

#[track_caller]
fn eventually<T>(attempt: impl Fn() -> Option<T>) -> T {
    let deadline = Instant::now() + Duration::from_secs(60);
    loop {
        if let Some(result) = attempt() {
            return result;
        }
        assert!(Instant::now() < deadline, "it never happened");
        std::thread::sleep(Duration::from_millis(10));
    }
}
