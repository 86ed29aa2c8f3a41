//! The collector on arbitrary rings, and the state that a rotated log restates.

use heapreplay_format::{LiveState, Record, Trace};

/// Whatever a program does to its rings, the log must be one that translation can be given.
pub fn rings(script: &[u8]) {
    let records = heapreplay_recorder::fuzzing::collect(script);
    heapreplay::internals::translate(Trace::from_records("input", records));
}

/// A snapshot re-creates the state that it was taken from, and so gives the same snapshot again.
pub fn snapshot_repeats(records: &[Record]) {
    let snapshot = |records: &[Record]| {
        let mut state = LiveState::new();
        records.iter().for_each(|record| state.apply(record));
        Vec::from_iter(state.snapshot_without_threads())
    };
    let of_malloc = |records: &[Record]| {
        let lines = records.iter().map(|record| record.event.to_string());
        let kept = ["allocator", "machine", "mall", "touch"];
        Vec::from_iter(lines.filter(|line| kept.iter().any(|name| line.starts_with(name))))
    };
    let first = snapshot(records);
    assert_eq!(of_malloc(&snapshot(&first)), of_malloc(&first));
}
