//! Our pools against malloc libraries.

use crate::lab::{Lab, calls, number};
use crate::table::{self, mebibytes, nanos_per_call};
use crate::workload;

const TIME: &str = "allocator_seconds";
const RSS: &str = "peak_rss_bytes";

pub(crate) fn run(lab: &Lab) {
    table::begin(
        "Pools",
        "Serial replays. Times are per call, and include the replay loop and the first write to each block.",
        &["workload", "figure", "ours", "theirs", "ratio"],
    );
    let names = ["sqlite", "python", "perl", "handoff", "fragment", "compile"];
    for workload in workload::each(lab, &names) {
        let allocators = ["mvff", "system", "slab", "mimalloc"];
        let results = lab.compare(&workload.trace(lab), &allocators, &["--serial"]);
        for (title, pair, key, limit) in [
            ("`mvff` time over glibc's", &results[..2], TIME, 1.25),
            ("`slab` time over mimalloc's", &results[2..], TIME, 1.1),
            ("`slab` peak RSS over mimalloc's", &results[2..], RSS, 1.0),
        ] {
            let figures = [number(&pair[0], key), number(&pair[1], key)];
            let [ours, theirs] = figures.map(|figure| match key {
                TIME => nanos_per_call(figure, calls(&pair[0])),
                _ => mebibytes(figure),
            });
            let cells = [workload.name, title, &ours, &theirs];
            table::row(&cells, figures[0] / figures[1], Some(limit), "");
        }
    }
}
