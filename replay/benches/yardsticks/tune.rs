//! Does `tune` match settings picked by hand, and does `--apart` predict a changed program?

use std::time::Instant;

use serde_json::Value;

use crate::lab::{Lab, median, number};
use crate::live::{self, Used};
use crate::table::{self, mebibytes};
use crate::workload::{self, Workload};

const LIBRARIES: [&str; 4] = ["system", "jemalloc", "mimalloc", "tcmalloc"];

/// What the libraries' manuals and common advice would have a user try.
const HAND_PICKED: [&str; 8] = [
    "system",
    "system:MALLOC_ARENA_MAX=1",
    "system:MALLOC_MMAP_THRESHOLD_=8192",
    "jemalloc",
    "jemalloc:MALLOC_CONF=narenas:1,dirty_decay_ms:0",
    "jemalloc:MALLOC_CONF=background_thread:true,dirty_decay_ms:1000",
    "mimalloc:MIMALLOC_RESET_DELAY=0",
    "tcmalloc:TCMALLOC_RELEASE_RATE=10",
];

/// The default bound on added time, and one that admits all. The hand-picked settings have none.
const BOUNDS: [&str; 2] = ["5", "100000"];

pub(crate) fn run(lab: &Lab) {
    against_hand_picked(lab);
    on_a_batch_program(lab);
    for workload in workload::each(lab, &["lifetimes"]) {
        apart(lab, &workload);
    }
}

/// The median of a figure over live runs with the variables of an object of the JSON.
fn live_median(lab: &Lab, workload: &Workload, variables: &Value, figure: fn(Used) -> f64) -> f64 {
    let variables = variables.as_object().expect("variables").iter();
    let variables: Vec<(&str, &str)> = variables
        .map(|(name, value)| (name.as_str(), value.as_str().expect("a value")))
        .collect();
    median((0..lab.runs).map(|_| figure(live::run(lab, workload, &[], &variables))))
}

/// The variables that give a program an allocator, even if it is linked with another.
fn variables_of(lab: &Lab, trace: &str, allocator: &str) -> Value {
    let run = lab.json(&["run", trace, "-a", allocator]);
    let mut variables = serde_json::json!({
        "LD_PRELOAD": run["library"].as_str().unwrap_or("libc.so.6"),
    });
    let setting = allocator
        .split_once(':')
        .and_then(|it| it.1.split_once('='));
    if let Some((name, value)) = setting {
        variables[name] = value.into();
    }
    variables
}

fn against_hand_picked(lab: &Lab) {
    table::begin(
        "Tuning",
        "The live mean RSS under what `tune` recommends, over that under the best of some settings \
         picked by hand. Those may add any amount of time, so the target is for `tune` with no bound.",
        &[
            "workload",
            "--max-slowdown",
            "took",
            "recommended",
            "live mean",
            "best by hand",
            "its live mean",
            "ratio",
        ],
    );
    for workload in workload::each(lab, &["jobs", "parked", "decay", "redis-idle"]) {
        let trace = workload.trace(lab);
        let mean = |variables: &Value| live_median(lab, &workload, variables, |it| it.mean_bytes);
        let picked = HAND_PICKED.map(|it| (it, mean(&variables_of(lab, &trace, it))));
        let best = picked.into_iter().min_by(|a, b| a.1.total_cmp(&b.1));
        let (by_hand, hand_mean) = best.expect("a setting");
        for bound in BOUNDS {
            let start = Instant::now();
            let best = &lab.json(&["tune", &trace, "--max-slowdown", bound])["best"];
            let took = table::seconds(start.elapsed().as_secs_f64());
            let (name, own) = (
                best["allocator"].as_str().expect("a name"),
                mean(&best["environment"]),
            );
            let [own_text, hand_text] = [own, hand_mean].map(mebibytes);
            let cells = [
                workload.name,
                bound,
                &took,
                name,
                &own_text,
                by_hand,
                &hand_text,
            ];
            table::row(
                &cells,
                own / hand_mean,
                (bound == BOUNDS[1]).then_some(1.05),
                "",
            );
        }
    }
}

fn on_a_batch_program(lab: &Lab) {
    table::begin(
        "Tuning a batch program",
        "The live mean RSS under what `tune` recommends, with no live runs of its own, over that as \
         recorded. It is 1 if no change is recommended.",
        &["workload", "recommended", "ratio"],
    );
    for workload in workload::each(lab, &["sqlite"]) {
        let tuned = lab.json(&["tune", &workload.trace(lab)]);
        let mean = |variables: &Value| live_median(lab, &workload, variables, |it| it.mean_bytes);
        let ratio = match tuned["recommends_change"] == true {
            true => mean(&tuned["best"]["environment"]) / mean(&serde_json::json!({})),
            false => 1.0,
        };
        let name = tuned["best"]["allocator"].as_str().expect("a name");
        table::row(&[workload.name, name], ratio, Some(1.0), "");
    }
}

fn apart(lab: &Lab, workload: &Workload) {
    let trace = "lifetimes-stacks.evlog";
    lab.output(&[
        crate::lab::REPLAY,
        "record",
        "--stacks",
        "-o",
        trace,
        "--",
        &workload.words[0],
    ]);
    let flags = ["-O2", "-fno-builtin", "-DAPART", "-o", "lifetimes-apart"];
    lab.output(&[&["cc", "lifetimes.c"][..], &flags].concat());
    let changed = Workload {
        words: vec!["./lifetimes-apart".to_owned()],
        ..*workload
    };
    let advice = &lab.json(&["tune", trace])["advice"];
    let found = advice[0]["function"].as_str().unwrap_or("**nothing**");
    table::begin(
        "A pool apart",
        &format!(
            "The peak RSS that `--apart cache_entry` predicts, against that of `lifetimes.c` built with \
             `-DAPART`. By itself, `tune` advises a pool for {found}."
        ),
        &["allocator", "live", "predicted", "error"],
    );
    for library in LIBRARIES {
        let predicted = lab.json(&["run", trace, "-a", library, "--apart", "cache_entry"]);
        let predicted = number(&predicted, "peak_rss_bytes");
        let variables = variables_of(lab, trace, library);
        let real = live_median(lab, &changed, &variables, |it| it.peak_bytes);
        let error = 100.0 * (predicted - real).abs() / real;
        table::row(
            &[library, &mebibytes(real), &mebibytes(predicted)],
            error,
            Some(10.0),
            "%",
        );
    }
}
