//! The figures of logs that valgrind and heaptrack wrote, and of small ones in their spelling.
//!
//! `valgrind-3.23.log` and `valgrind-3.27.log` are of `valgrind-every-call.cc`.

use serde_json::Value;

use crate::support::{Scratch, repository};

/// What `stats` says of a file in this folder, which must also replay with no unknown event.
fn stats(name: &str) -> Value {
    let path = repository("tests/imports").join(name);
    let json_of = |command| {
        let args = [command, "--json", path.to_str().unwrap()];
        Scratch::new().replay(&args).expect(0).json()
    };
    assert_eq!(json_of("run")["events"]["unknown"], 0, "{name}");
    let stats = json_of("stats");
    assert_eq!(stats["complete"], true, "{name}");
    stats
}

fn figures<const N: usize>(stats: &Value, keys: [&str; N]) -> [u64; N] {
    keys.map(|key| stats[key].as_u64().unwrap())
}

#[track_caller]
fn assert_notes(stats: &Value, parts: &[&str]) {
    let notes = stats["notes"].to_string();
    for part in parts {
        assert!(notes.contains(part), "{part:?} is not in {notes}");
    }
}

#[test]
fn each_spelling_of_newer_valgrinds_gives_its_figures() {
    for (name, expected) in [
        ("reallocarray", [2, 1, 2, 400]),
        ("realloc-zero", [1, 0, 1, 10]),
        ("sized-delete", [2, 0, 2, 34]),
        ("aligned", [4, 0, 4, 630]),
    ] {
        let stats = stats(&format!("valgrind-{name}.log"));
        let keys = ["allocs", "reallocs", "frees", "peak_live_bytes"];
        assert_eq!(figures(&stats, keys), expected, "{name}");
        assert_eq!(stats["approximate"], false, "{name}");
    }
}

#[test]
fn a_valloc_is_read_with_a_note_that_its_size_is_missing() {
    let stats = stats("valgrind-valloc.log");
    let keys = ["allocs", "frees", "unmatched_frees", "peak_live_bytes"];
    assert_eq!(figures(&stats, keys), [2, 2, 0, 10]);
    assert_notes(&stats, &["The size is missing"]);
}

#[test]
fn a_log_of_every_call_says_which_calls_valgrind_did_not_log() {
    for (version, allocs, notes) in [
        ("3.23", 14, &["posix_memalign", "valloc", "counts 18"][..]),
        ("3.27", 16, &["valloc"]),
    ] {
        let stats = stats(&format!("valgrind-{version}.log"));
        let keys = ["peak_live_bytes", "end_live_blocks", "allocs"];
        assert_eq!(figures(&stats, keys), [73_088, 0, allocs], "{version}");
        assert_eq!(stats["approximate"], true);
        assert_notes(&stats, notes);
    }
}

#[test]
fn rejected_calls_and_warnings_leave_the_totals_of_valgrinds_summary() {
    // From each log's summary: allocations, frees, and the bytes and blocks in use at exit.
    for (version, summary) in [
        ("3.20", [38, 36, 787, 2]),
        ("3.25", [37, 37, 777, 1]),
        ("3.26", [37, 37, 777, 1]),
        ("3.27", [37, 36, 777, 1]),
    ] {
        let stats = stats(&format!("valgrind-edges-{version}.log"));
        assert_notes(&stats, &["each failed realloc (2 here)"]);
        let [allocs, frees, reallocs] = figures(&stats, ["allocs", "frees", "reallocs"]);
        let [bytes, blocks] = figures(&stats, ["end_live_bytes", "end_live_blocks"]);
        let found = [allocs + reallocs + 2, frees + reallocs + 2, bytes, blocks];
        assert_eq!(found, summary, "{version}");
        assert!(!stats["notes"].to_string().contains("but the log shows"));
    }
    let stats = stats("valgrind-edges-3.23.log");
    assert_notes(&stats, &["posix_memalign", "counts 37 allocations"]);
}

#[test]
fn a_heaptrack_command_may_have_several_lines() {
    let stats = stats("heaptrack-two-line-command.zst");
    assert_eq!(stats["allocs"], 1212);
    let command = r"/usr/bin/python3 -c x=1\na = [1]\nc = 2";
    assert_eq!(stats["processes"][0]["command"], command);
}
