//! Comparisons of runs whose figures are given, so that no test depends on the machine's speed.

use std::sync::Mutex;
use std::time::Duration;

use hashbrown::HashMap;

use super::*;
use crate::engine::Outcome;
use crate::measure::{Memory, Reading, RunSettings};
use crate::worker::{Limits, Worker};

/// An allocator, the seconds of its timed runs (which repeat), and its peak and mean RSS in MiB.
pub(crate) type Given<'a> = (&'a str, &'a [f64], [u64; 2]);

pub(crate) fn rounds<'a>(given: &'a [Given<'a>]) -> Rounds<'a> {
    let limits = Limits {
        timeout: Duration::MAX,
        memory: u64::MAX,
        deadline: None,
    };
    let worker = |(name, ..): &Given<'_>| Worker::plain(&name.parse().unwrap(), limits);
    let made = Mutex::new(HashMap::<&str, usize>::new());
    let runner = move |worker: &Worker, run: RunSettings| {
        let name = worker.allocator.to_string();
        let &(name, seconds, [peak, mean]) = given.iter().find(|it| it.0 == name).unwrap();
        let mut made = made.lock().unwrap();
        let made = made.entry(name).or_default();
        let reading = Reading {
            seconds: seconds[*made % seconds.len()],
            memory: Memory {
                peak: peak << 20,
                mean: mean << 20,
                ..Memory::default()
            },
            ..Reading::default()
        };
        *made += usize::from(!run.times_single_calls);
        Ok(Outcome::<()>::default().with(reading))
    };
    Rounds::with_runner(
        Box::new(runner),
        &given.iter().map(worker).collect::<Vec<_>>(),
    )
}

fn measured(given: &[Given<'_>], timing: Timing) -> Vec<Measured> {
    measure(rounds(given), timing, None, &|_| ()).unwrap()
}

fn said(given: &[Given<'_>]) -> String {
    Verdict::new(&measured(given, Timing::UntilDecided)).to_string()
}

#[test]
fn a_noisy_allocator_does_not_tie_by_its_noise() {
    let all = measured(
        &[
            ("slab", &[0.115], [10, 10]),
            ("mimalloc", &[0.179, 0.140, 0.220, 0.150, 0.210], [10, 10]),
            ("tcmalloc", &[0.161, 0.155, 0.167], [10, 10]),
        ],
        Timing::UntilDecided,
    );
    let verdict = Verdict::new(&all);
    assert_eq!(verdict.names(&verdict.time), ["slab"]);
}

#[test]
fn timing_stops_for_each_allocator_once_its_place_is_decided() {
    let unlucky_start = [&[0.9][..], &[1.3; 40]].concat();
    let all = measured(
        &[
            ("system", &[1.0], [10, 10]),
            ("jemalloc", &[1.2], [10, 10]),
            ("mimalloc", &unlucky_start, [10, 10]),
            ("tcmalloc", &[2.0], [10, 10]),
            ("slab", &[1.4], [10, 10]),
        ],
        Timing::UntilDecided,
    );
    let runs: Vec<usize> = all.iter().map(|it| it.timed().count()).collect();
    assert_eq!(runs, [9, 3, 9, 3, 3]);
    assert_eq!(Verdict::new(&all).time.mark(0), Mark::Best);
}

#[test]
fn a_much_slower_allocator_is_not_named_because_the_runs_were_noisy() {
    let given: [Given<'_>; 2] = [
        ("system", &[1.0], [10, 10]),
        ("jemalloc", &[0.9, 1.6, 1.5, 0.95, 1.7], [10, 10]),
    ];
    let all = measured(&given, Timing::Runs(5));
    let verdict = Verdict::new(&all);
    assert_eq!(verdict.time.mark(1), Mark::Doubtful);
    let said = verdict.to_string();
    assert!(said.starts_with("Verdict: system. "), "{said}");
    assert!(
        said.contains("too noisy to tell whether jemalloc (1.50 times)"),
        "{said}"
    );
}

#[test]
fn the_verdict_names_the_lowest_median_among_those_that_tie() {
    let given: [Given<'_>; 3] = [
        ("mv", &[7.1, 6.9, 7.2], [20, 20]),
        ("slab", &[7.0], [30, 30]),
        ("mvff", &[70.0], [10, 10]),
    ];
    let all = measured(&given, Timing::UntilDecided);
    let verdict = Verdict::new(&all);
    assert_eq!(verdict.names(&verdict.time), ["slab", "mv"]);
    let said = verdict.to_string();
    assert!(
        said.starts_with("Verdict: slab for speed, with 0.10"),
        "{said}"
    );
}

#[test]
fn the_mean_decides_for_memory_and_the_peak_is_named_beside_it() {
    let said = said(&[
        ("system", &[1.0], [170, 165]),
        ("jemalloc", &[1.0], [180, 80]),
    ]);
    assert!(
        said.starts_with(
            "Verdict: jemalloc for speed and for mean RSS. If only the peak matters, system: it has \
             0.94 times the peak RSS and 2.06 times the mean RSS of jemalloc."
        ),
        "{said}"
    );
}

#[test]
fn where_a_pool_wins_the_verdict_also_ranks_the_malloc_libraries() {
    let with_pool = |seconds: f64, size| {
        said(&[
            ("slab", &[seconds], [size; 2]),
            ("system", &[2.0], [20, 20]),
            ("jemalloc", &[3.0], [30, 30]),
        ])
    };
    assert!(with_pool(1.0, 10).starts_with(
        "Verdict: slab. Beyond the noise, no other is faster or smaller.\n\
         Of the malloc libraries, which a program can preload: system. Beyond the noise, no other is \
         faster or smaller."
    ));
    assert!(!with_pool(9.0, 90).contains("Of the malloc"));
}
