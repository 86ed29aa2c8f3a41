//! Reads a trace, writes it again as a log, and translates and replays it.

use heapreplay_format::{Record, Trace, Writer};
use libfuzzer_sys::Corpus;

/// A few compressed bytes can hold millions of valid records, which would only slow the search.
const MAX_RECORDS: usize = 20_000;
const MEMORY_BUDGET: u64 = 4 << 20;

/// With a `format`, inputs that have strayed into another are left to that one's target.
pub fn read(bytes: Vec<u8>, format: Option<&str>) -> Corpus {
    let Ok(trace) = Trace::from_bytes("input", bytes) else {
        return Corpus::Keep;
    };
    if format.is_some_and(|format| format != trace.format()) {
        return Corpus::Reject;
    }
    let records = records(&trace);
    if records.len() > MAX_RECORDS {
        return Corpus::Reject;
    }
    let several = records.iter().any(|record| record.process != 0);
    assert!(!several || trace.may_have_several_processes());
    if format == Some("text") {
        survives_a_log(&records);
        crate::recorder::snapshot_repeats(&records);
        heapreplay::internals::replay(Trace::from_records("input", records.clone()), MEMORY_BUDGET);
    }
    heapreplay::internals::translate(Trace::from_records("input", records));
    Corpus::Keep
}

/// Makes the report and the exports of a trace in the text form, which can say anything.
pub fn report(bytes: Vec<u8>) -> Corpus {
    match Trace::from_bytes("input", bytes) {
        Ok(trace) if trace.format() == "text" => heapreplay::internals::report(trace),
        _ => return Corpus::Reject,
    }
    Corpus::Keep
}

/// The records before the end or the first error.
fn records(trace: &Trace) -> Vec<Record> {
    let mut records = Vec::new();
    if let Ok(mut reader) = trace.reader() {
        while records.len() <= MAX_RECORDS
            && let Ok(batch @ [_, ..]) = reader.next_batch()
        {
            records.extend_from_slice(batch);
        }
    }
    records
}

fn survives_a_log(written: &[Record]) {
    let mut writer = Writer::new(Vec::new()).unwrap();
    if written.iter().all(|record| writer.write(record).is_ok()) {
        let read = records(&Trace::from_bytes("log", writer.finish().unwrap()).unwrap());
        // Compared as text, since a fraction may be NaN.
        assert_eq!(format!("{read:?}"), format!("{written:?}"));
    }
}
