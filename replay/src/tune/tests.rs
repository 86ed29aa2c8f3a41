//! Searches over runs whose figures are given, so that no test depends on the machine's speed.

use std::os::unix::process::ExitStatusExt;
use std::process::ExitStatus;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use super::live::LiveRules;
use super::schedule::given_up;
use super::*;
use crate::allocator::{Family, Identity, Setup, Version};
use crate::compare::noise::tests::NOISES;
use crate::engine::Outcome;
use crate::measure::{Memory, Reading, RunSettings};
use crate::system::live::LiveRun;

const MIB: f64 = 1024.0 * 1024.0;
const LIMITS: Limits = Limits {
    timeout: Duration::MAX,
    memory: u64::MAX,
    deadline: None,
};

/// From an allocator's name: its seconds, and its mean RSS in MiB. None for one that crashes. The
/// program takes 10 seconds, and the peak is 500 MiB less the mean.
type Model<'a> = &'a (dyn Fn(&str) -> Option<(f64, f64)> + Sync);

fn library(family: Family, version: Version) -> Worker {
    let mut worker = Worker::plain(&family.name().parse().unwrap(), LIMITS);
    let identity = Identity { family, version };
    worker.setup = Setup::new(&worker.allocator, Some(identity), Some("/lib/a.so"));
    worker
}

struct Search {
    goal: Figure,
    bound: f64,
    /// Every run after so many is stopped.
    most_runs: usize,
}

const USUAL: Search = Search {
    goal: Figure::Mean,
    bound: 0.05,
    most_runs: usize::MAX,
};

#[derive(Debug)]
struct Found {
    best: String,
    choices: Vec<String>,
    tried: Vec<String>,
    failed: usize,
    is_finished: bool,
}

impl Search {
    /// Searches glibc and jemalloc for a program with threads. Each model is that of one trace.
    fn on(&self, models: &[Model<'_>]) -> Found {
        let workers = [
            library(Family::Glibc, Version(2, 36, 0)),
            library(Family::Jemalloc, Version(5, 3, 0)),
        ];
        let runs = AtomicUsize::new(0);
        let tracks = models.iter().map(|&model| {
            let runs = &runs;
            let runner = move |worker: &Worker, _: RunSettings| {
                if runs.fetch_add(1, Relaxed) >= self.most_runs {
                    return Err(Error::Stopped);
                }
                let Some((seconds, mean)) = model(worker.setup.name()) else {
                    return Ok(given_up(crate::engine::Fault::Crash, "it crashed"));
                };
                let [mean, peak] = [mean, 500.0 - mean].map(|it| (it * MIB) as u64);
                let memory = Memory {
                    mean,
                    peak,
                    ..Memory::default()
                };
                let reading = Reading {
                    seconds,
                    memory,
                    ..Reading::default()
                };
                Ok(Outcome::<()>::default().with(reading))
            };
            TraceRuns::new(
                Rounds::with_runner(Box::new(runner), &workers[..1]),
                Some(10.0),
            )
        });
        let space = Space::of(workers[0].clone(), &workers, false, true);
        let tracks = tracks.collect();
        let mut trials = Trials::begin(space, tracks, self.goal, self.bound, &|_| ()).unwrap();
        let standings = search::search(&mut trials, &Schedule::new(Duration::MAX)).unwrap();
        let (name, all) = (
            |&it: &usize| trials.tracks[0].measured(it).name(),
            0..trials.candidates.len(),
        );
        Found {
            best: name(&standings.best),
            choices: standings.choices.iter().map(name).collect(),
            tried: all.clone().map(|it| name(&it)).collect(),
            failed: all.filter_map(|it| trials.finding(it)).count(),
            is_finished: standings.is_finished,
        }
    }
}

/// Whether a name has this whole entry.
fn has(name: &str, entry: &str) -> bool {
    name.match_indices(entry)
        .any(|(at, _)| !name[at + entry.len()..].starts_with(char::is_numeric))
}

/// jemalloc starts behind. Two settings put it ahead, and the leaner value of one costs 20%.
fn server(name: &str) -> Option<(f64, f64)> {
    if name.starts_with("system") {
        return Some((1.0, 300.0));
    }
    let (mut seconds, mut mean) = (1.0, 330.0);
    for (entry, more_seconds, factor) in [
        ("narenas:1", 0.1, 0.7),
        ("dirty_decay_ms:0", 2.0, 0.5),
        ("dirty_decay_ms:100", 0.2, 0.6),
        ("tcache:false", 0.0, 0.995),
    ] {
        if has(name, entry) {
            (seconds, mean) = (seconds + more_seconds, mean * factor);
        }
    }
    Some((seconds, mean))
}

const WITHIN_BOUND: &str = "jemalloc:MALLOC_CONF=narenas:1,dirty_decay_ms:100";
const LEANEST: &str = "jemalloc:MALLOC_CONF=narenas:1,dirty_decay_ms:0";

#[test]
fn the_settings_that_matter_are_combined_within_the_bound_and_no_others() {
    let found = USUAL.on(&[&server]);
    assert_eq!(found.best, WITHIN_BOUND);
    assert_eq!(found.choices, ["system", LEANEST, WITHIN_BOUND]);
    assert!(found.is_finished);
    assert_eq!(
        Search {
            bound: 0.25,
            ..USUAL
        }
        .on(&[&server])
        .best,
        LEANEST
    );
}

#[test]
fn an_allocator_that_stays_far_behind_is_dropped_after_its_major_settings() {
    let tried = USUAL.on(&[&server]).tried;
    assert!(tried.iter().any(|it| it == "system:MALLOC_ARENA_MAX=1"));
    assert!(!tried.iter().any(|it| it.contains("TOP_PAD")), "{tried:?}");
    assert!(
        tried.iter().any(|it| it.contains("tcache:false")),
        "{tried:?}"
    );
}

#[test]
fn a_threshold_is_found_on_an_allocator_that_is_far_behind_without_it() {
    let model = |name: &str| match name {
        "system:MALLOC_MMAP_THRESHOLD_=8192" => Some((1.0, 2.0)),
        _ if name.starts_with("jemalloc") => Some((1.0, 10.0)),
        _ => Some((1.0, 100.0)),
    };
    assert_eq!(
        USUAL.on(&[&model]).best,
        "system:MALLOC_MMAP_THRESHOLD_=8192"
    );
}

#[test]
fn a_setting_that_a_later_one_makes_needless_is_taken_out() {
    let model = |name: &str| {
        let helpers = [("tcache:false", 50.0), ("narenas:1", 80.0)];
        let best = helpers.into_iter().find(|it| has(name, it.0));
        Some((1.0, best.map_or(100.0, |it| it.1)))
    };
    assert_eq!(
        USUAL.on(&[&model]).best,
        "jemalloc:MALLOC_CONF=tcache:false"
    );
}

#[test]
fn noise_is_no_reason_for_a_change() {
    let runs = AtomicUsize::new(0);
    let noisy = |_: &str| {
        let hash = (runs.fetch_add(1, Relaxed) as u64 + 1).wrapping_mul(0x9e37_79b9_7f4a_7c15);
        let noise = (hash ^ hash >> 29).wrapping_mul(0xbf58_476d_1ce4_e5b9) >> 54;
        Some((1.0, 90.0 + 20.0 * noise as f64 / 1024.0))
    };
    for _ in 0..5 {
        assert_eq!(USUAL.on(&[&noisy]).best, "system");
    }
}

#[test]
fn a_choice_must_suit_every_trace() {
    let needs_arenas = |name: &str| Some((1.0, if has(name, "narenas:1") { 120.0 } else { 100.0 }));
    let found = USUAL.on(&[&server, &needs_arenas]);
    assert_eq!(found.best, "jemalloc:MALLOC_CONF=dirty_decay_ms:100");
    let is_slow_there = |name: &str| Some((if name.contains("decay") { 2.0 } else { 1.0 }, 100.0));
    let found = USUAL.on(&[&server, &is_slow_there]);
    assert_eq!(found.best, "jemalloc:MALLOC_CONF=narenas:1");
}

#[test]
fn each_goal_has_its_own_best() {
    let model = |name: &str| {
        let seconds = if has(name, "dirty_decay_ms:-1") {
            0.5
        } else {
            1.0
        };
        Some((
            seconds,
            if has(name, "MALLOC_ARENA_MAX=2") {
                200.0
            } else {
                100.0
            },
        ))
    };
    let [time, peak, mean] = Figure::ALL.map(|goal| Search { goal, ..USUAL }.on(&[&model]).best);
    assert_eq!(time, "jemalloc:MALLOC_CONF=dirty_decay_ms:-1");
    assert_eq!([peak, mean], ["system:MALLOC_ARENA_MAX=2", "system"]);
}

#[test]
fn a_candidate_that_crashes_is_passed_over() {
    let found = USUAL.on(&[&|name| server(name).filter(|_| !has(name, "narenas:1"))]);
    assert_eq!(found.best, "jemalloc:MALLOC_CONF=dirty_decay_ms:100");
    assert!(found.failed > 0);
}

#[test]
fn a_search_that_is_stopped_early_gives_the_best_so_far() {
    let mut bests: Vec<String> = Vec::new();
    for most_runs in [1, 2, 8, 17, 39] {
        let found = Search { most_runs, ..USUAL }.on(&[&server]);
        assert!(!found.is_finished && found.choices.contains(&found.best));
        assert!(server(&found.best).unwrap().0 < 1.5, "{found:?}");
        bests.push(found.best);
    }
    assert_eq!([&bests[0], &bests[4]], ["system", WITHIN_BOUND]);
}

const RULES: LiveRules = LiveRules {
    goal: Figure::Mean,
    bound: 0.05,
    time_limit: Duration::MAX,
    heap_bytes: 100 << 20,
    whole_bytes: Some(110 << 20),
};

fn live_run(cpu_seconds: f64, mebibytes: f64, status: i32) -> LiveRun {
    let bytes = (mebibytes * MIB) as u64;
    LiveRun {
        mean_bytes: bytes,
        peak_bytes: bytes,
        anonymous_bytes: bytes,
        cpu_seconds,
        status: Some(ExitStatus::from_raw(status)),
        ..LiveRun::default()
    }
}

/// The verdict, and how many pairs of runs it took. `run` is told the side and the pair.
fn confirmed(
    rules: &LiveRules,
    mut run: impl FnMut(usize, usize) -> LiveRun,
) -> (LiveVerdict, usize) {
    let live = Confirmation::new(Default::default(), rules, |side, pair| Ok(run(side, pair)));
    (live.verdict, live.runs[0].len())
}

/// Under the present set-up each run takes a second and 100 MiB, and succeeds.
fn judged(changed: impl Fn(usize) -> (f64, f64, i32)) -> (LiveVerdict, usize) {
    confirmed(&RULES, |side, pair| {
        let (seconds, mean, status) = [(1.0, 100.0, 0), changed(pair)][side];
        live_run(seconds, mean, status)
    })
}

#[test]
fn live_runs_go_on_until_they_bear_a_choice_out_or_refute_it() {
    assert_eq!(judged(|_| (1.02, 80.0, 0)), (LiveVerdict::Confirmed, 4));
    assert_eq!(judged(|_| (1.0, 100.0, 0)), (LiveVerdict::NoGain, 4));
    assert_eq!(
        judged(|it| (1.0, [90.0, 110.0][it % 2], 0)),
        (LiveVerdict::NoGain, 9)
    );
    assert_eq!(judged(|_| (1.2, 80.0, 0)), (LiveVerdict::TooSlow, 4));
    let mostly_slow = judged(|pair| ([1.3, 1.25, 1.04][pair % 3], 80.0, 0));
    assert_eq!(mostly_slow, (LiveVerdict::TooSlow, 9));
    let crashes_later = judged(|pair| (1.0, 80.0, if pair == 1 { libc::SIGSEGV } else { 0 }));
    assert_eq!(
        crashes_later,
        (LiveVerdict::Broken(live_run(1.0, 80.0, libc::SIGSEGV)), 1)
    );
}

#[test]
fn a_placebo_is_confirmed_in_at_most_one_try_of_a_hundred() {
    let mut rng = fastrand::Rng::with_seed(2);
    for noise in NOISES {
        let is_confirmed = |_: &u32| {
            confirmed(&RULES, |_, _| live_run(1.0, 100.0 * noise(&mut rng), 0)).0
                == LiveVerdict::Confirmed
        };
        let count = (0..500).filter(is_confirmed).count();
        println!("confirmed in {count} of 500");
        assert!(count <= 5, "{count} of 500");
    }
}

#[test]
fn too_few_runs_confirm_nothing_however_much_they_gain() {
    let rules = LiveRules {
        time_limit: Duration::ZERO,
        ..RULES
    };
    let (verdict, made) = confirmed(&rules, |side, _| live_run(1.0, [100.0, 10.0][side], 0));
    assert!(
        matches!(
            verdict,
            LiveVerdict::Unknown(Unconfirmed::TooFewRuns { pairs: 4, .. })
        ),
        "{verdict:?}"
    );
    assert_eq!(made, 1);
}

#[test]
fn a_command_with_far_more_or_less_memory_than_the_recording_confirms_nothing() {
    for size in [2.0, 900.0] {
        let (verdict, _) = confirmed(&RULES, |side, _| live_run(1.0, [size, size / 2.0][side], 0));
        assert!(
            matches!(verdict, LiveVerdict::Unknown(Unconfirmed::OtherWork { .. })),
            "{verdict:?}"
        );
    }
}
