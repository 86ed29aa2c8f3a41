//! Holds the importers against real traces whose figures a separate reader counted.

use std::collections::HashMap;
use std::process::Command;

use crate::support::{Ran, Scratch, repository};

/// Our JSON key for each column of `expected.tsv`.
const FIGURES: [(&str, &str); 12] = [
    ("allocs", "allocs"),
    ("frees", "frees"),
    ("reallocs", "reallocs"),
    ("unmatched_frees", "unmatched_frees"),
    ("unmatched_reallocs", "unmatched_reallocs"),
    ("null_frees", "null_frees"),
    ("failed", "failed"),
    ("reused_live", "reused_live"),
    ("threads", "threads"),
    ("peak_bytes", "peak_live_bytes"),
    ("end_bytes", "end_live_bytes"),
    ("end_blocks", "end_live_blocks"),
];

type Row = HashMap<String, String>;

fn expected_rows() -> Vec<Row> {
    let table = std::fs::read_to_string(repository("../shared/traces/expected.tsv")).unwrap();
    let mut lines = table.lines().map(|line| line.split('\t').map(String::from));
    let columns = lines.next().unwrap();
    let rows: Vec<Row> = lines
        .map(|cells| columns.clone().zip(cells).collect())
        .collect();
    assert!(rows.len() > 30, "expected.tsv has only {} rows", rows.len());
    rows
}

fn replay(command: &str, row: &Row) -> Ran {
    let path = repository("../shared/traces").join(&row["file"]);
    let mut args = vec![command, "--json", path.to_str().unwrap()];
    if row["pid"] != "-" {
        args.extend(["--process", &row["pid"]]);
    }
    Scratch::new().replay(&args)
}

#[test]
fn stats_gives_every_expected_figure_of_every_file_and_process() {
    let mut differences = Vec::new();
    for row in expected_rows() {
        let stats = replay("stats", &row).expect(0).json();
        assert_eq!(stats["complete"], true, "{}", row["file"]);
        for (column, key) in FIGURES {
            let (expected, found) = (&row[column], stats[key].to_string());
            if expected != "-" && *expected != found {
                let (file, pid) = (&row["file"], &row["pid"]);
                differences.push(format!("{file} {pid}: {key} is {found}, not {expected}"));
            }
        }
    }
    assert!(differences.is_empty(), "{differences:#?}");
}

#[test]
fn every_file_with_allocations_replays_and_the_other_says_why_not() {
    for row in expected_rows() {
        let ran = replay("run", &row);
        if row["allocs"] == "0" {
            let message = ran.expect(2).stderr;
            assert!(message.contains("holds no allocations"), "{message}");
            continue;
        }
        let run = ran.expect(0).json();
        assert_eq!(run["events"]["unknown"], 0, "{}", row["file"]);
        assert_eq!(
            run["peak_live_bytes"].to_string(),
            row["peak_bytes"],
            "{}",
            row["file"]
        );
    }
}

/// This uses whichever valgrind is first on the `PATH`.
#[test]
fn a_fresh_valgrind_log_gives_the_totals_of_its_summary() {
    let scratch = Scratch::new();
    scratch.write("words", "pear\napple\nplum\n");
    for command in [
        &["ls", "-l"][..],
        &["sort", "words"],
        &["grep", "-E", "p(l|e)+", "words"],
    ] {
        let mut valgrind = Command::new("valgrind");
        valgrind.arg("--trace-malloc=yes").args(command);
        let ran = Ran::from(valgrind.current_dir(scratch.path(".")).output().unwrap());
        let log = ran.expect(0).stderr;
        scratch.write("log", &log);
        let stats = scratch.replay(&["stats", "--json", "log"]).expect(0).json();
        let figure = |key: &str| stats[key].as_u64().unwrap();
        let (bytes, blocks) = (figure("end_live_bytes"), figure("end_live_blocks"));
        let [allocs, frees] = ["allocs", "frees"].map(|key| figure(key) + figure("reallocs"));
        let summary = log.split_once("HEAP SUMMARY").unwrap().1.replace(',', "");
        for line in [
            format!("in use at exit: {bytes} bytes in {blocks} blocks"),
            format!("total heap usage: {allocs} allocs {frees} frees"),
        ] {
            assert!(summary.contains(&line), "{command:?}: {line} in {summary}");
        }
    }
}
