//! The collector on rings that are written by hand, in orders that a real program makes only by chance.

use std::sync::atomic::Ordering;

use heapreplay_format::{Event, Record};

use super::rig::{Rig, collect};
use crate::wire::kind::*;

/// No process has these, since Linux allows at most 2^22.
const PID: u64 = 1 << 23;
const CHILD: u64 = PID + 1;

/// Starts image 1 with ticket 1, and returns the ring of its first thread.
fn start(rig: &Rig<'_>) -> usize {
    let ring = rig.start_thread(1);
    rig.write(ring, 1, START, &[PID, 0, 0, u64::MAX, 0]);
    ring
}

/// The records in the text form, without their times, the starts of threads or notes.
fn lines(records: Vec<Record>) -> Vec<String> {
    let is_of_note = |record: &Record| !["thread-start", "note"].contains(&record.event.name());
    let line = |record| {
        Record {
            micros: 0,
            ..record
        }
        .to_string()
    };
    records
        .into_iter()
        .filter(is_of_note)
        .skip(1)
        .map(line)
        .collect()
}

#[test]
fn threads_are_merged_by_ticket_and_a_missing_ticket_holds_nobody_up() {
    let records = collect(false, |rig| {
        let (first, second) = (start(rig), rig.start_thread(1));
        rig.write(first, 2, MALLOC, &[0x10, 8]);
        rig.write(first, 6, MALLOC, &[0x10, 9]);
        rig.write(second, 4, FREE, &[0x10]);
    });
    let expected = [
        "alloc address=0x10 size=8",
        "thread=1 free address=0x10",
        "alloc address=0x10 size=9",
    ];
    assert_eq!(lines(records), expected);
}

#[test]
fn a_realloc_is_waited_for_and_goes_first_when_its_old_block_is_given_to_another_thread() {
    let records = collect(false, |rig| {
        let (first, second) = (start(rig), rig.start_thread(1));
        rig.write(first, 2, RESIZING, &[0, 0x10]);
        rig.write(second, 3, MALLOC, &[0x10, 8]);
        rig.settle();
        rig.write(first, 4, REALLOC, &[0, 0x10, 0x40, 99, 0]);
    });
    let expected = [
        "realloc old=0x10 address=0x40 size=99",
        "thread=1 alloc address=0x10 size=8",
    ];
    assert_eq!(lines(records), expected);
}

#[test]
fn a_thread_that_dies_in_a_realloc_gives_up_its_old_block() {
    let records = collect(false, |rig| {
        let (first, second) = (start(rig), rig.start_thread(1));
        rig.write(second, 2, RESIZING, &[0, 0x10]);
        rig.set_running(second, false);
        rig.write(first, 3, MALLOC, &[0x10, 8]);
    });
    let expected = [
        "thread=1 thread-end",
        "free address=0x10",
        "alloc address=0x10 size=8",
    ];
    assert_eq!(lines(records), expected);
}

#[test]
fn a_child_starts_at_its_place_among_the_parents_calls_however_late_it_reports() {
    let records = collect(false, |rig| {
        let (forker, other) = (start(rig), rig.start_thread(1));
        rig.write(forker, 2, FORKING, &[]);
        rig.write(other, 3, MALLOC, &[0x10, 1]);
        rig.write(other, 4, MALLOC, &[0x20, 2]);
        rig.settle();
        let child = rig.start_thread(2);
        rig.write(child, 4, FORKED, &[CHILD, 1, 2]);
        rig.write(child, 5, FREE, &[0x10]);
    });
    let expected = [
        "thread=1 alloc address=0x10 size=1",
        "process=1 process-start pid=8388609 parent=0 forked",
        "thread=1 alloc address=0x20 size=2",
        "process=1 free address=0x10",
    ];
    assert_eq!(lines(records), expected);
}

#[test]
fn a_fork_that_fails_holds_nothing() {
    let records = collect(false, |rig| {
        let ring = start(rig);
        rig.write(ring, 2, FORKING, &[]);
        rig.write(ring, 3, FORK_FAILED, &[2]);
        rig.write(ring, 4, FREE, &[0]);
    });
    assert_eq!(lines(records), ["free"]);
}

#[test]
fn only_a_thread_that_ends_before_its_process_is_logged_as_ending_and_rings_are_reused() {
    let records = collect(false, |rig| {
        let (first, parked, done) = (start(rig), rig.start_thread(1), rig.start_thread(1));
        rig.write(parked, 2, NOTHING, &[]);
        rig.write(done, 3, NOTHING, &[]);
        rig.write(first, 4, EXITING, &[7]);
        for ring in [first, parked] {
            rig.segment.slots[ring].at_end.store(1, Ordering::Relaxed);
        }
        [first, parked, done]
            .into_iter()
            .for_each(|ring| rig.set_running(ring, false));
        rig.settle();
        assert_eq!(rig.segment.take_ring(), Some(first));
        assert_eq!(rig.segment.slots[first].at_end.load(Ordering::Relaxed), 0);
    });
    assert_eq!(
        lines(records),
        ["thread=2 thread-end", "process-end status=7"]
    );
}

#[test]
fn a_rewind_frees_the_blocks_made_since_its_mark_that_are_still_live() {
    let records = collect(false, |rig| {
        let ring = start(rig);
        let script: [(u8, &[u64]); 12] = [
            (ALLOC, &[1, 0x10, 1, 0, 0]),
            (POOL_SAVE, &[1, 77]),
            (ALLOC, &[1, 0x50, 1, 0, 0]),
            (ALLOC, &[2, 0x60, 1, 0, 0]),
            (ALLOC, &[1, 0x30, 1, 0, 0]),
            (POOL_SAVE, &[1, 78]),
            (ALLOC, &[1, 0x40, 1, 0, 0]),
            (POOL_FREE, &[1, 0x30, 0]),
            (POOL_REWIND, &[1, 77]),
            (POOL_REWIND, &[1, 78]),
            (POOL_REWIND, &[1, 5]),
            (POOL_REWIND, &[1, 6]),
        ];
        for (ticket, (kind, fields)) in (2..).zip(script) {
            rig.write(ring, ticket, kind, fields);
        }
    });
    let is_warning = |record: &&Record| record.to_string().contains("never saved");
    assert_eq!(records.iter().filter(is_warning).count(), 1);
    let frees = ["0x30", "0x40", "0x50"].map(|block| format!("free pool=0x1 address={block}"));
    assert_eq!(lines(records)[5..], frees);
}

#[test]
fn a_large_block_that_was_freed_unmeasured_counts_as_used() {
    let records = collect(true, |rig| {
        let ring = start(rig);
        rig.write(ring, 2, MALLOC, &[0x1000, 1 << 20]);
        rig.write(ring, 3, LARGE, &[0x1000, 7, 1, 0, 0]);
        rig.write(ring, 4, FREE, &[0x1000]);
    });
    let expected = ["touch address=0x1000 size=1048576", "free address=0x1000"];
    assert!(lines(records).windows(2).any(|pair| pair == expected));
}

#[test]
fn a_damaged_ring_ends_the_log_as_incomplete_after_the_sound_records() {
    let damages: [fn(&Rig<'_>, usize); 3] = [
        |rig, ring| rig.write(ring, 3, 63, &[]),
        |rig, ring| {
            rig.segment.slots[ring]
                .cursors
                .written
                .store(u64::MAX, Ordering::Relaxed)
        },
        |rig, ring| {
            _ = rig.segment.slots[ring]
                .cursors
                .written
                .fetch_add(1, Ordering::Relaxed)
        },
    ];
    for damage in damages {
        let records = collect(false, |rig| {
            let ring = start(rig);
            rig.write(ring, 2, MALLOC, &[0x10, 8]);
            rig.settle();
            damage(rig, ring);
        });
        let names: Vec<_> = records.iter().map(|record| record.event.name()).collect();
        assert_eq!(names[2..], ["alloc", "incomplete"]);
        assert!(
            matches!(&records[3].event, Event::Incomplete { reason } if reason.to_string().contains("wrote over"))
        );
    }
}
