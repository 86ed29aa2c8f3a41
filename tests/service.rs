//! The whole service: all its processes, its load, and the heaps that no trace has.

use serde_json::{Value, json};

use crate::support::{Ran, Scratch};

/// So that no result depends on how busy the machine is.
const TUNE: [&str; 8] = [
    "tune",
    "--for",
    "peak",
    "--max-slowdown",
    "1000000",
    "--time-limit",
    "600",
    "--json",
];

fn tune(scratch: &Scratch, args: &[&str]) -> Value {
    scratch.replay(&[&TUNE[..], args].concat()).expect(0).json()
}

fn with_program(source: &str) -> Scratch {
    let scratch = Scratch::new();
    scratch.compile(source, "app", &[]);
    scratch
}

/// Process 1 has a heap of 30 MiB and 10 MiB else for two seconds. In the first, process 0 has 20 MiB
/// and makes more blocks.
const TWO_PROCESSES: &str = "\
process=0 process-start pid=10
process=0 alloc address=0x10000000 size=20971520
process=0 alloc address=0x10 size=8
process=0 resident heap=20971520 other=0 heap_share=20971520 other_share=0
process=1 process-start pid=11 parent=0
process=1 alloc address=0x10000000 size=31457280
process=1 resident heap=31457280 other=10485760 heap_share=31457280 other_share=10485760
time=1 process=0 process-end status=0
time=2 process=1 process-end status=0
";

#[test]
fn an_answer_is_for_all_the_processes_and_says_what_share_it_replayed() {
    let scratch = Scratch::new();
    scratch.write("two.txt", TWO_PROCESSES);
    let answer = |line: &str| scratch.replay(&Vec::from_iter(line.split(' '))).expect(0);
    for command in ["compare --memory-only", "report", "tune --time-limit 0.001"] {
        let all = answer(&format!("{command} two.txt -a system --json")).json();
        let expected =
            json!({"peak_bytes": 60 << 20, "mean_bytes": 50 << 20, "replayed_share": 0.8});
        assert_eq!(
            (&all["process"], &all["service"]),
            (&json!("all"), &expected),
            "{command}"
        );
        let text = answer(&format!("{command} two.txt -a system --process 10")).stdout;
        let opening = "The service held 60.0 MiB at its peak and 50.0 MiB on average. The replays cover 20% of that.";
        assert!(text.starts_with(opening), "{text}");
    }
    assert_eq!(answer("run two.txt --json").json()["process"], "10:1");
}

/// Records `./app` as a shell's child in `x.evlog`, and compares two allocators on that.
fn compare_behind_a_shell(scratch: &Scratch) -> Ran {
    scratch
        .replay(&["record", "-o", "x.evlog", "sh", "-c", "./app; true"])
        .expect(0);
    let args = [
        "compare",
        "x.evlog",
        "-a",
        "system",
        "-a",
        "slab",
        "--memory-only",
        "--json",
    ];
    scratch.replay(&args).expect(0)
}

#[test]
fn the_launcher_of_a_lost_program_gets_no_verdict() {
    let scratch = Scratch::new();
    scratch.compile("parked.c", "app", &["-static"]);
    let compared = compare_behind_a_shell(&scratch);
    assert_eq!(compared.json()["leanest"], json!([]));
    assert!(
        compared.stderr.contains("only the launcher"),
        "{compared:?}"
    );
    let refused = scratch.replay(&["tune", "x.evlog"]).expect(2).stderr;
    assert!(
        refused.contains("./app") && refused.contains("-- COMMAND"),
        "{refused}"
    );
}

#[test]
fn a_program_whose_own_malloc_is_unknown_is_not_counted_as_replayed() {
    let scratch = Scratch::new();
    scratch.compile("unseen_calls.c", "app", &["-DOWN_MALLOC"]);
    let compared = compare_behind_a_shell(&scratch).json();
    assert_eq!(compared["leanest"], json!([]));
    assert!(compared["service"]["replayed_share"].as_f64().unwrap() < 0.1);
    scratch
        .replay(&["report", "x.evlog", "-a", "system"])
        .expect(0);
    scratch.replay(&["record", "./app"]).expect(0);
    let args = ["tune", "app.evlog", "--time-limit", "2", "--", "./app"];
    assert!(
        scratch
            .replay(&args)
            .expect(0)
            .stderr
            .contains("by live runs")
    );
}

#[test]
fn the_sockets_and_the_watchdog_of_systemd_pass_to_the_command() {
    let (scratch, replay) = (Scratch::new(), env!("CARGO_BIN_EXE_replay"));
    let start = "exec env LISTEN_PID=$$ WATCHDOG_PID=$1 a.b=2 \"$0\" record awk \
        'BEGIN { getline <\"/proc/self/stat\"; print $1, ENVIRON[\"LISTEN_PID\"], ENVIRON[\"WATCHDOG_PID\"], ENVIRON[\"a.b\"] }'";
    let mut unit = std::process::Command::new("sh");
    unit.args(["-c", start, replay, "1"])
        .current_dir(scratch.path(""));
    let printed = String::from_utf8(unit.output().unwrap().stdout).unwrap();
    let pids = Vec::from_iter(printed.split_whitespace());
    assert_eq!(pids, [pids[0], pids[0], "1", "2"]);
}

#[test]
fn an_allocator_that_no_trace_has_is_found_by_its_strings_and_tuned_live() {
    let scratch = with_program("own_jemalloc.c");
    scratch.replay(&["record", "./app"]).expect(0);
    for args in [&["--", "./app"][..], &["app.evlog", "--", "./app"]] {
        let tuned = tune(&scratch, args);
        assert_eq!(
            tuned["best"]["environment"]["OWN_JE_MALLOC_CONF"], "dirty_decay_ms:0",
            "{tuned:#}"
        );
        assert_eq!(tuned["live"]["judgement"], "confirmed");
        assert!(tuned["service"]["replayed_share"].as_f64().unwrap() < 0.1);
    }
}

#[test]
fn a_load_waits_for_its_server_is_not_recorded_and_then_stops_it() {
    let scratch = with_program("server.c");
    let load = "test -z \"$LD_PRELOAD\" && ./app socket 4";
    let ran = scratch
        .replay(&["record", "--load", load, "./app", "socket"])
        .expect(0);
    assert!(ran.stderr.contains("from 1 process"), "{ran:?}");
    let replayed = scratch.replay(&["app.evlog", "--json"]).expect(0).json();
    assert!(replayed["allocs"].as_u64() >= Some(6000) && replayed["complete"] == true);
}

#[test]
fn a_load_has_neither_the_settings_on_trial_nor_a_part_in_the_figures() {
    let scratch = with_program("server.c");
    scratch.compile("own_jemalloc.c", "large", &[]);
    let load = "test -z \"$MALLOC_ARENA_MAX\" && { ./large & ./app socket 4; }";
    let narrow = "system:MALLOC_MMAP_THRESHOLD_=65536";
    let tuned = tune(
        &scratch,
        &["-a", narrow, "--load", load, "--", "./app", "socket"],
    );
    assert_eq!(
        tuned["best"]["environment"]["MALLOC_ARENA_MAX"], "1",
        "{tuned:#}"
    );
    assert!(
        tuned["live"]["changed"]["peak_rss_bytes"].as_u64().unwrap() < 12 << 20,
        "{tuned:#}"
    );
}

#[test]
fn a_load_that_fails_spoils_its_run_and_leaves_nothing_running() {
    let scratch = with_program("server.c");
    let load = "setsid sleep 600 & echo $! $MAINPID > pids; echo no table >&2; exit 7";
    for (command, status) in [("record", 125), ("tune", 2)] {
        let ran = scratch
            .replay(&[command, "--load", load, "--", "./app", "socket"])
            .expect(status);
        assert!(
            ran.stderr.contains("load ended with exit status: 7")
                && ran.stderr.contains("no table"),
            "{ran:?}"
        );
        for pid in std::fs::read_to_string(scratch.path("pids"))
            .unwrap()
            .split_whitespace()
        {
            assert!(!std::path::Path::new("/proc").join(pid).exists());
        }
    }
    assert_eq!(
        scratch.replay(&["stats", "app.evlog", "--json"]).json()["complete"],
        false
    );
    let early = scratch
        .replay(&["tune", "--load", "true", "--", "false"])
        .expect(2);
    assert!(early.stderr.contains("before it was ready"), "{early:?}");
}
