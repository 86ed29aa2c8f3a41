//! Long traces, many live blocks and many threads.

use crate::lab::{Cost, Lab, REPLAY};
use crate::table::{self, seconds};

const LIVE_BLOCKS: u64 = 10_000;
const THREADS: u64 = 5_000;
const MOST_MEGABYTES: f64 = 64.0;

/// Each command's arguments, which the trace's name follows.
const COMMANDS: [&[&str]; 4] = [
    &["stats"],
    &["run"],
    &["compare", "-a", "system", "-a", "slab", "--runs", "1"],
    &["report", "-a", "slab", "-o", "report.html"],
];
/// These hold no blocks, so all of their memory is the harness's.
const CONTROLS: [&[&str]; 3] = [
    &["stats"],
    &["run", "-a", "null"],
    &["compare", "-a", "null", "--runs", "1"],
];

pub(crate) fn run(lab: &Lab, events: u64) {
    table::begin(
        "Scale",
        "One run each; a tenth's time is the mean of ten. Memory is the peak RSS of the command's largest process.",
        &["trace", "command", "figure", "time", "result"],
    );
    lab.compile("churn");
    long(lab, events);
    wide(lab, events / 10);
    threads(lab);
}

fn long(lab: &Lab, events: u64) {
    record(lab, "short.evlog", [events / 10, LIVE_BLOCKS, 1]);
    record(lab, "long.evlog", [events, LIVE_BLOCKS, 1]);
    let trace = format!("{} M events, {LIVE_BLOCKS} live", events / 1_000_000);
    let mut walls = Vec::new();
    for command in COMMANDS {
        // The two traces run for equally long and about the same moment, so drift touches both.
        let five_short = || -> f64 {
            let runs = (0..5).map(|_| replay(lab, command, "short.evlog"));
            runs.map(|cost| cost.wall_seconds).sum()
        };
        let (before, long, after) = (
            five_short(),
            replay(lab, command, "long.evlog"),
            five_short(),
        );
        memory_row(&trace, command[0], long);
        let title = "time over that of a tenth";
        let times = [long.wall_seconds, (before + after) / 10.0];
        let cells = [&trace, command[0], title, &times.map(seconds).join(" / ")];
        table::row(&cells, times[0] / times[1], Some(11.0), "");
        walls.push(long.wall_seconds);
    }
    let times = [walls[1], walls[0]].map(seconds).join(" / ");
    let cells = [&trace, "run", "time over that of `stats`", &times];
    table::row(&cells, walls[1] / walls[0], Some(2.5), "");
}

fn wide(lab: &Lab, live: u64) {
    record(lab, "wide.evlog", [live + live / 5, live, 1]);
    let trace = format!("{} M live", live as f64 / 1e6);
    for command in CONTROLS {
        let cost = replay(lab, command, "wide.evlog");
        let cells = [
            &trace,
            command[0],
            "bytes per live block",
            &seconds(cost.wall_seconds),
        ];
        table::row(&cells, cost.peak_rss_bytes / live as f64, Some(100.0), "");
    }
}

fn threads(lab: &Lab) {
    let trace = format!("{THREADS} threads in turn");
    memory_row(
        &trace,
        "record",
        record(lab, "threads.evlog", [THREADS * 200, LIVE_BLOCKS, THREADS]),
    );
    memory_row(&trace, "compare", replay(lab, COMMANDS[2], "threads.evlog"));
}

fn record(lab: &Lab, trace: &str, churn: [u64; 3]) -> Cost {
    let mut command = lab.command(&[REPLAY, "record", "-o", trace, "--", "./churn"]);
    lab.cost(command.args(churn.map(|number| number.to_string())))
}

fn replay(lab: &Lab, command: &[&str], trace: &str) -> Cost {
    lab.cost(&mut lab.command(&[&[REPLAY], command, &[trace]].concat()))
}

fn memory_row(trace: &str, command: &str, cost: Cost) {
    let cells = [trace, command, "memory", &seconds(cost.wall_seconds)];
    table::row(
        &cells,
        cost.peak_rss_bytes / 1e6,
        Some(MOST_MEGABYTES),
        " MB",
    );
}
