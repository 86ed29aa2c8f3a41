//! What our fuzz targets and benchmarks call. None of it is promised.

use std::path::Path;

use heapreplay_format::Trace;

use crate::allocator::{Allocator, Backend, ClassChoice};
use crate::diff::{DiffSide, TraceDiff};
use crate::engine::{Engine, Replay, Stop, Watcher};
use crate::gate::baseline::Baseline;
use crate::gate::config::Config;
use crate::report::export::{Export, Format};
use crate::report::{Analysis, TraceSurvey, opening, page};
use crate::sites::profile::Profile;
use crate::steps::{Batches, Source, Steps, TraceError};

/// Translates a trace. Errors are fine; only a panic is a finding.
pub fn translate(trace: Trace) {
    if let Ok(mut steps) = Source::new(trace, None).and_then(|source| Steps::new(&source, None)) {
        while let Ok([_, ..]) = steps.next_batch() {}
        let _ = steps.finish();
    }
}

/// Replays a trace on the pools that it names, and panics if that breaks their invariants.
pub fn replay(trace: Trace, memory_budget: u64) {
    let Ok(mut source) = Source::new(trace, None) else {
        return;
    };
    source.memory_budget = memory_budget;
    /// Checks the invariants once the replay has gone as far as it can.
    struct Invariants;
    impl Watcher for Invariants {
        fn finish(&mut self, engine: &Engine<'_>) -> Result<(), Stop> {
            assert_eq!(engine.check(), Ok(()));
            Ok(())
        }
    }
    let replay = |source: &Source| {
        let mut steps = Steps::new(source, None).expect("it was read a moment ago");
        let engine = Engine::new(&Backend::Pools(ClassChoice::Recorded, None), memory_budget);
        (Replay::here(engine).run(&mut steps, &mut Invariants), steps)
    };
    let (outcome, steps) = replay(&source);
    let stopped_at = match outcome {
        Ok(outcome) => outcome.finding.map(|finding| finding.at.event),
        Err(error) => match error.cause() {
            Some(TraceError::Event { at, .. }) => Some(at.event),
            _ => None,
        },
    };
    if let Some(event) = stopped_at {
        source.stop_at = event;
        drop(replay(&source));
    }
    let _ = steps.finish();
}

/// Writes a trace's page, with no allocator, its exports and its difference from itself. Only a panic is a finding.
pub fn report(trace: Trace) {
    if let [Ok(before), Ok(after)] = [trace.clone(), trace.clone()].map(DiffSide::read) {
        let difference = TraceDiff([before, after]);
        assert!(difference.sites(2).is_none_or(|it| it.is_empty()));
        let _ = (difference.judge(0.0), difference.pools());
    }
    let Ok(source) = Source::new(trace, None) else {
        return;
    };
    let analysis = TraceSurvey::take(&source)
        .and_then(|(survey, translation)| Analysis::new(survey, &translation, &[], None, &|_| ()));
    if let Ok(analysis) = analysis {
        let html = page::render(&analysis, &opening::of(&analysis)).expect("any trace has a page");
        let scripts = html.matches("<script").count();
        assert_eq!(scripts, 2, "text from the trace became markup");
    }
    for format in [Format::Pprof, Format::Folded, Format::Perfetto, Format::Csv] {
        let _ = Export::new(&source, format).map(|it| it.write(&mut std::io::sink(), "nowhere"));
    }
}

/// Parses the argument of `-a`.
pub fn parse_allocator(text: &str) {
    let _ = text.parse::<Allocator>();
}

/// Reads a file as each of the gate's two formats.
pub fn read_baseline_and_settings(path: &Path) {
    let _ = (Baseline::read(path), Config::read(path));
}

/// Parses a profile, merges it with itself, and panics unless what it prints can be read again.
pub fn parse_profile(text: &str) {
    let Ok(mut profile) = Profile::parse(text) else {
        return;
    };
    let printed = profile.to_string();
    profile.merge(&Profile::parse(&printed).expect("a printed profile reads back"));
    profile.total();
}
