//! Each thread has its own identity, and the order holds across threads.

use std::collections::HashSet;

use heapreplay_format::Event;

use super::log::{MARKED, OTHER, assert_destructors_ran_on_their_threads, build, numbers, record};

#[test]
fn short_threads_each_start_and_end_in_turn_in_bounded_memory() {
    let (ran, log) = record(&build("threads.c"), "one_after_another", &[]);
    let threads: HashSet<_> = log
        .allocs(MARKED)
        .iter()
        .map(|record| record.thread)
        .collect();
    assert_eq!((threads.len(), log.count("thread-start")), (5000, 5001));
    let mut running = 0;
    for event in log.events() {
        running +=
            i32::from(event.name() == "thread-start") - i32::from(event.name() == "thread-end");
        assert!(running <= 2);
    }
    let shared_kib = numbers(&ran.stdout)[0];
    assert!(
        shared_kib < 5000 * 4 / 2,
        "far less than a page per thread, not {shared_kib} KiB"
    );
}

#[test]
fn a_thousand_threads_at_once_are_all_there_and_none_is_ours() {
    let (_, log) = record(&build("threads.c"), "crowd", &[]);
    assert_eq!(log.allocs(MARKED).len(), 1000);
    assert_eq!(
        (log.count("thread-start"), log.count("thread-end")),
        (1001, 1000),
        "the first thread lasts as long as the process"
    );
}

#[test]
fn key_destructors_are_logged_on_their_thread() {
    let (_, log) = record(&build("threads.c"), "destructors", &[]);
    assert_destructors_ran_on_their_threads(&log, 4);
}

#[test]
fn contended_addresses_keep_their_order_and_the_programs_own_totals() {
    let scratch = build("threads.c");
    scratch.compile(
        "record/layered_library.c",
        "layered.so",
        &["-shared", "-fPIC"],
    );
    let one_arena = (
        "GLIBC_TUNABLES",
        "glibc.malloc.arena_max=1:glibc.malloc.tcache_count=0",
    );
    for preload in ["", "./layered.so"] {
        let (ran, log) = record(&scratch, "contend", &[one_arena, ("LD_PRELOAD", preload)]);
        let reallocs = log
            .events()
            .filter(|event| matches!(event, Event::Realloc { old, .. } if !old.is_null()));
        let frees = log.frees(MARKED).len() + log.frees(OTHER).len();
        assert_eq!(
            [log.allocs(MARKED).len(), reallocs.count(), frees],
            *numbers(&ran.stdout)
        );
    }
}

#[test]
fn threads_that_stop_in_mid_call_hold_up_nobody() {
    let (_, log) = record(&build("threads.c"), "stop_the_world", &[]);
    assert_eq!(log.frees(MARKED).len(), 200_000);
}
