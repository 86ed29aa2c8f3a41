use std::collections::HashMap;

use heapreplay_format::{Address, Event, Record, Trace};
use proptest::prelude::*;
use proptest::test_runner::{Config, RngSeed};

use super::*;
use crate::allocator::{Backend, ClassChoice};
use crate::engine::{Engine, Performed, Replay, Watcher};

struct CheckedEngine;

impl Watcher for CheckedEngine {
    fn after(&mut self, _: &Step, engine: &Engine<'_>) -> Performed {
        assert_eq!(engine.check(), Ok(()));
        Ok(())
    }
}

fn seeded() -> Config {
    Config {
        rng_seed: RngSeed::Fixed(7),
        failure_persistence: None,
        ..Config::default()
    }
}

fn source(records: Vec<Record>, choice: Option<&str>) -> Source {
    let choice = choice.map(|text| text.parse().unwrap());
    Source::new(Trace::from_records("test", records), choice).unwrap()
}

fn malloc(address: u64, size: u64) -> Event {
    let (pool, address) = (Address::NULL, Address(address));
    Event::Alloc {
        pool,
        address,
        size,
        align: 0,
        zeroed: false,
        stack: 0,
    }
}

fn free(address: u64) -> Event {
    Event::Free {
        pool: Address::NULL,
        address: Address(address),
        size: 0,
    }
}

#[test]
fn a_forked_child_gets_the_heap_that_its_forebears_had_at_each_fork() {
    let start = |pid, parent, forked| Event::ProcessStart {
        pid,
        parent,
        forked,
        command: "".into(),
    };
    let events = [
        (0, start(10, None, false)),
        (0, malloc(0x10, 1)),
        (1, start(11, Some(0), true)),
        (0, malloc(0x20, 10)),
        (0, free(0x10)),
        (1, malloc(0x20, 100)),
        (2, start(12, Some(1), true)),
        (1, malloc(0x30, 1000)),
        (1, malloc(0x40, 1000)),
        (2, free(0x10)),
        (3, start(12, Some(2), false)),
        (3, malloc(0x10, 7)),
    ];
    let records = events
        .map(|(process, event)| Record {
            process,
            ..event.into()
        })
        .to_vec();
    let figures = |choice| {
        let summary = Steps::new(&source(records.clone(), choice), None)
            .unwrap()
            .finish()
            .unwrap();
        let calls = summary.calls;
        assert_eq!((summary.events.total, calls.unmatched_frees), (12, 0));
        (calls.allocs, calls.peak_live_bytes, calls.end_live_bytes)
    };
    assert_eq!(figures(None), (3, 2101, 2101));
    assert_eq!(figures(Some("10")), (2, 11, 10));
    assert_eq!(figures(Some("12:1")), (0, 101, 100));
    assert_eq!(figures(Some("12")), (1, 7, 7));
}

/// Events on so few addresses that many of them make sense together.
fn any_event() -> impl Strategy<Value = Event> {
    let numbers = (0..20_u8, 0..3_u64, 0..12_u64, 0..12_u64, 0..5_u64);
    numbers.prop_map(|(kind, owner, first, second, size)| {
        let (pool, point) = (Address(owner), Address(owner + 1));
        let (address, old, size) = (Address(first * 16), Address(second * 16), size * 16);
        let class = ["mvff", "mv", "slab", "bump", ""][second as usize % 5].into();
        match kind {
            0 | 1 => Event::PoolCreate {
                pool,
                arena: Address::NULL,
                class,
            },
            2 => Event::PoolDestroy { pool },
            3 => Event::PoolReset { pool },
            4 => Event::PointCreate {
                point,
                pool,
                rank: None,
            },
            5 => Event::PointDestroy { point },
            6 | 7 => Event::Reserve {
                point,
                address,
                size,
                stack: 0,
            },
            8 | 9 => Event::Commit {
                point,
                address: Address::NULL,
                size: 0,
            },
            10 => Event::BufferSpan {
                point,
                address,
                size,
                needed: second,
            },
            11 => Event::BufferEmpty {
                point,
                unused: size,
            },
            12 => Event::Realloc {
                pool,
                old,
                address,
                size,
                align: first,
                stack: 0,
            },
            13..16 => Event::Free {
                pool,
                address,
                size,
            },
            _ => Event::Alloc {
                pool,
                address,
                size,
                align: 0,
                zeroed: kind == 16,
                stack: 0,
            },
        }
    })
}

/// Drops each event that contradicts those before it.
fn consistent(events: Vec<Event>) -> Vec<Record> {
    let mut records = Vec::new();
    for event in events {
        records.push(event.into());
        if Steps::new(&source(records.clone(), None), None)
            .unwrap()
            .finish()
            .is_err()
        {
            records.pop();
        }
    }
    records
}

const OWN_POOL: Address = Address(0x900);

/// Malloc calls, many of them unsound, from a few threads of two processes, among other events.
fn any_call() -> impl Strategy<Value = Record> {
    let numbers = (0..40_u8, 0..10_u64, 0..10_u64, 0..4_u64, 0..40_u32);
    (numbers, any_event()).prop_map(|((kind, first, second, size, place), other)| {
        // Eight bytes apart, so that some share a cell of the start map.
        let (pool, address, old) = (Address::NULL, Address(first * 8), Address(second * 8));
        let (align, stack) = (second / 8 * 48, place);
        let size = size * 100;
        let event = match kind {
            0..14 => Event::Alloc {
                pool,
                address,
                size,
                align,
                zeroed: kind == 0,
                stack,
            },
            14..26 => Event::Free {
                pool,
                address,
                size,
            },
            26..34 => Event::Realloc {
                pool,
                old,
                address,
                size,
                align,
                stack,
            },
            34..37 => Event::Live {
                pool,
                address,
                size,
                align,
                stack,
            },
            37 => Event::ThreadEnd {},
            38 => Event::Mark { text: "".into() },
            _ if place < 4 => other,
            _ => Event::Alloc {
                pool: OWN_POOL,
                address: Address(place.into()),
                size,
                align,
                zeroed: false,
                stack,
            },
        };
        Record {
            process: place / 38,
            thread: place % 3,
            micros: size,
            event,
        }
    })
}

/// Every step and the summary, or the steps up to a refusal and then that.
fn transcript(mut source: Source, budget: u64, with_shortcuts: bool) -> String {
    source.memory_budget = budget;
    let mut steps = Steps::new(&source, None).unwrap();
    steps.pass.takes_shortcuts = with_shortcuts;
    let mut made = String::new();
    let result = loop {
        match steps.next_batch() {
            Ok(batch @ [_, ..]) => made.extend(batch.iter().map(|step| format!("{step:#?}"))),
            last => break last.err(),
        }
    };
    format!("{made} {result:?} {:#?}", steps.finish())
}

#[test]
fn blocks_that_crowd_one_cell_or_outgrow_the_map_are_all_found() {
    // The first share a cell at any size of map; the rest make it grow.
    let crowd = (1..=40).map(|number| number << 56);
    let addresses: Vec<u64> = crowd.chain((1..5000).map(|number| number * 24)).collect();
    let allocs = addresses.iter().map(|&address| malloc(address, 1));
    let frees = addresses.iter().map(|&address| free(address));
    let round = allocs
        .clone()
        .chain(allocs)
        .chain(frees.clone())
        .chain(frees);
    let records = round.clone().chain(round).map(Record::from).collect();
    let calls = Steps::new(&source(records, None), None)
        .unwrap()
        .finish()
        .unwrap()
        .calls;
    let count = addresses.len() as u64;
    assert_eq!(
        (calls.reused_live, calls.unmatched_frees),
        (2 * count, 2 * count)
    );
    assert_eq!((calls.peak_live_bytes, calls.end_live_blocks), (count, 0));
}

proptest! {
    #![proptest_config(seeded())]

    #[test]
    fn the_shortcut_changes_no_step_count_or_refusal(
        records in prop::collection::vec(any_call(), 0..150),
        budget in prop_oneof![Just(u64::MAX), 1000..3000_u64],
        stop_at in 0..1000_u64,
    ) {
        let create = Event::PoolCreate { pool: OWN_POOL, arena: Address::NULL, class: "".into() };
        let mut source = source([vec![create.into()], records].concat(), None);
        source.stop_at = stop_at;
        prop_assert_eq!(transcript(source.clone(), budget, true), transcript(source, budget, false));
    }

    #[test]
    fn lenient_steps_take_any_events_and_end_only_blocks_that_they_made(
        events in prop::collection::vec(any_event(), 0..200),
    ) {
        let (mut steps, mut live) = (lenient::LenientSteps::default(), HashMap::new());
        for event in events {
            for step in steps.translate(&event.into()) {
                let (old, new) = step.op.turnover();
                prop_assert!(old.is_none_or(|it| live.remove(&it.slot) == Some(it.stack)));
                prop_assert!(new.is_none_or(|it| live.insert(it.slot, it.stack).is_none()));
            }
        }
    }

    #[test]
    fn whatever_translates_is_consistent_and_replays(
        events in prop::collection::vec(any_event(), 0..120),
    ) {
        let source = source(consistent(events), None);
        let engine = Engine::new(&Backend::Pools(ClassChoice::Recorded, None), u64::MAX);
        let outcome = Replay::here(engine).run(&mut Steps::new(&source, None).unwrap(), &mut CheckedEngine);
        prop_assert!(outcome.unwrap().finding.is_none());
        let mut steps = Steps::new(&source, None).unwrap();
        let mut live = HashMap::new();
        while let batch @ [_, ..] = steps.next_batch().unwrap() {
            for step in batch {
                match step.op {
                    Op::Realloc { block, .. } | Op::Truncate { block, .. } => {
                        prop_assert!(live.insert(block.slot, block.size).is_some());
                    }
                    Op::FreePart { block, size, .. } => *live.get_mut(&block.slot).unwrap() -= size,
                    _ => {}
                }
                if let Some(block) = step.op.born() {
                    prop_assert_eq!(live.insert(block.slot, block.size), None);
                }
                if let Some(block) = step.op.died() {
                    prop_assert!(live.remove(&block.slot).is_some());
                }
            }
        }
        let Summary { calls, carved_bytes, .. } = steps.finish().unwrap();
        prop_assert_eq!(calls.end_live_blocks, live.len() as u64);
        // A pool's blocks that lie inside malloc blocks count once.
        prop_assert_eq!(calls.end_live_bytes + carved_bytes, live.values().sum::<u64>());
    }
}

#[test]
fn a_tree_is_tied_to_its_allocator_by_a_process_that_ends_before_the_busiest() {
    let text = "process-start pid=1\nlinkage\nalloc address=0x10 size=999\n\
        process=1 process-start pid=2 parent=0\nprocess=1 linkage tied\n\
        process=1 alloc address=0x10 size=1\nprocess=1 process-end status=0\nfree address=0x10\n";
    let records = text.lines().map(|line| line.parse().unwrap()).collect();
    let summary = source(records, Some("all"))
        .summary_before(u64::MAX)
        .unwrap();
    assert_eq!(summary.chosen, 0);
    assert!(summary.recording.linkage.unwrap().is_tied);
}
