//! Time and memory at one and at ten times the usual size, along each axis on which traces grow.

use std::fmt::Write;

use crate::lab::{Cost, Lab, REPLAY};
use crate::table;

/// Ten times the work may cost this much more, which allows for caches and for tables that double.
const MOST: f64 = 15.0;

/// A title, the axis of `axes.c`, its usual count, and the flags of `record`.
const AXES: [(&str, &str, u64, &[&str]); 8] = [
    ("live blocks", "live", 300_000, &[]),
    ("threads at once", "at-once", 200, &[]),
    ("threads in turn", "in-turn", 1000, &[]),
    ("forks", "forks", 50, &[]),
    ("forks, with rotation", "forks", 50, &["--max-size", "100M"]),
    ("stacks", "stacks", 10_000, &["--stacks"]),
    ("reallocs", "reallocs", 2500, &[]),
    ("untouched memory", "untouched", 100, &[]),
];

pub(crate) fn run(lab: &Lab) {
    table::begin(
        "Axes",
        "Wall time and peak RSS at the usual size and at ten times that, from one run each. \
         `compare` is on glibc, with `--memory-only`. The result is the worst growth among them.",
        &["axis", "size", "`record`", "`run`", "`compare`", "growth"],
    );
    lab.compile("axes");
    for (title, axis, count, flags) in AXES {
        row(lab, title, count, "axis.evlog", |count| {
            let record = [
                &[REPLAY, "record", "-o", "axis.evlog"],
                flags,
                &["./axes", axis],
            ]
            .concat();
            Some(lab.cost(lab.command(&record).arg(count.to_string())))
        });
    }
    row(lab, "slab pools", 500, "pools.txt", |count| {
        let mut text = "arena-create arena=0x10 class=vm size=1073741824\n".to_owned();
        for pool in (1..=count).map(|number| number << 20) {
            let _ = writeln!(text, "pool-create pool={pool:#x} arena=0x10 class=slab");
            let _ = writeln!(text, "alloc pool={pool:#x} address={pool:#x} size=64");
        }
        std::fs::write(lab.path("pools.txt"), text).expect("a scratch file");
        None
    });
}

/// `make` writes the trace for a count, and tells what recording it cost.
fn row(lab: &Lab, title: &str, count: u64, trace: &str, make: impl Fn(u64) -> Option<Cost>) {
    let replay =
        |flags: &[&str]| Some(lab.cost(&mut lab.command(&[&[REPLAY], flags, &[trace]].concat())));
    let costs = |count| {
        [
            make(count),
            replay(&["run"]),
            replay(&["compare", "-a", "system", "--memory-only"]),
        ]
    };
    let (mut cells, mut growth) = (vec![title.to_owned(), count.to_string()], 0.0_f64);
    for (usual, tenfold) in costs(count).into_iter().zip(costs(10 * count)) {
        cells.push(
            usual
                .zip(tenfold)
                .map_or("-".to_owned(), |(usual, tenfold)| {
                    let times = [usual.wall_seconds, tenfold.wall_seconds];
                    let sizes = [usual.peak_rss_bytes / 1e6, tenfold.peak_rss_bytes / 1e6];
                    growth = growth.max(times[1] / times[0]).max(sizes[1] / sizes[0]);
                    format!(
                        "{:.2}, {:.2} s; {:.0}, {:.0} MB",
                        times[0], times[1], sizes[0], sizes[1]
                    )
                }),
        );
    }
    table::row(
        &Vec::from_iter(cells.iter().map(String::as_str)),
        growth,
        Some(MOST),
        "",
    );
}
