//! Work on several threads, which take turns or race.

use std::collections::VecDeque;
use std::ops::RangeInclusive;

use heapreplay_format::Event;

use super::builder::{Builder, HeldBlock};
use super::random::churn;

/// In a race, a block that is passed on is used this many calls later. Sooner, and its new thread
/// would spend its time waiting for the old one.
const RACING_DELAY: usize = 1500;

/// How the threads of a trace work together.
#[derive(Clone)]
struct Team {
    threads: u32,
    /// How many calls a thread makes before the trace turns to another.
    burst: usize,
    /// How many calls pass before a block that was passed on arrives.
    delay: usize,
    sizes: RangeInclusive<u64>,
    /// A thread forks about once in this many bursts, or never if this is 0.
    fork_odds: u32,
}

impl Team {
    fn in_turn(b: &mut Builder<'_>) -> Team {
        Team {
            threads: b.pick(&[2, 3, 4, 8, 20]),
            burst: 60,
            delay: b.pick(&[0, 200]),
            sizes: 1..=b.pick(&[128, 2000, 2000, 100_000]),
            fork_odds: 0,
        }
    }

    /// Threads meet in an allocator when they use the same few sizes. Each turn takes other ones.
    fn racing(b: &mut Builder<'_>, times: u64, first_kind: u64) -> Team {
        let size = b.size(8..=1024);
        let (sizes, cost) = match (first_kind + b.turn) % 6 {
            0 => (1..=512, 1),
            1 => (size..=size, 1),
            2 => (1024..=64 << 10, 3),
            3 => (1..=64, 1),
            4 => (64 << 10..=1 << 20, 12),
            _ => (1..=16 << 10, 2),
        };
        b.push(Event::Race {});
        b.push(Event::Repeat {
            times: times.div_ceil(cost),
        });
        b.sparse_from = 64 << 10;
        Team {
            threads: b.pick(&[2, 3, 4, 4, 6]),
            burst: 8,
            delay: RACING_DELAY,
            sizes,
            fork_odds: 0,
        }
    }
}

/// Blocks on their way to a thread, each with the number of calls at which it arrives.
type Inbox = VecDeque<(usize, HeldBlock)>;

/// Each thread works on blocks of its own, and passes some to others, which resize or free them.
fn serve(b: &mut Builder<'_>, team: &Team, calls: usize) {
    let mut own: Vec<Vec<HeldBlock>> = (0..team.threads).map(|_| Vec::new()).collect();
    let mut inboxes: Vec<Inbox> = (0..team.threads).map(|_| Inbox::new()).collect();
    let most_blocks = b.pick(&[6, 40, 300]);
    for _ in 0..calls / team.burst {
        b.at.thread = b.rng.u32(..team.threads);
        let (blocks, now) = (&mut own[b.at.thread as usize], b.calls.len());
        while let Some((_, block)) = inboxes[b.at.thread as usize].pop_front_if(|it| it.0 <= now) {
            if b.one_in(4) {
                blocks.push(block);
            } else {
                b.free(block);
            }
        }
        churn(b, blocks, team.burst, most_blocks, team.sizes.clone());
        for _ in 0..team.burst / 6 {
            let (to, arrival) = (b.rng.usize(..inboxes.len()), b.calls.len() + team.delay);
            inboxes[to].extend(b.take_any(blocks).map(|block| (arrival, block)));
        }
        if team.fork_odds > 0 && b.one_in(team.fork_odds) {
            b.push(Event::Fork {});
        }
    }
    for (thread, (blocks, inbox)) in (0..).zip(own.into_iter().zip(inboxes)) {
        b.at.thread = thread;
        b.free_all(blocks.into_iter().chain(inbox.into_iter().map(|it| it.1)));
    }
}

/// Some threads only allocate, and the others only free.
fn produce_and_consume(b: &mut Builder<'_>, team: &Team, calls: usize) {
    let (producers, mut queue) = (b.rng.u32(1..=team.threads / 2), Inbox::new());
    let consume = |b: &mut Builder<'_>, queue: &mut Inbox, now: usize| {
        b.at.thread = b.rng.u32(producers..team.threads);
        let due = std::iter::from_fn(|| queue.pop_front_if(|it| it.0 <= now));
        b.free_all(due.take(2 * team.burst).map(|it| it.1));
    };
    for _ in 0..calls / team.burst / 2 {
        b.at.thread = b.rng.u32(..producers);
        let mut is_full = false;
        for _ in 0..team.burst {
            let (request, arrival) = (b.request(team.sizes.clone()), b.calls.len() + team.delay);
            let block = b.alloc(request);
            is_full |= block.is_none();
            queue.extend(block.map(|block| (arrival, block)));
        }
        consume(
            b,
            &mut queue,
            if is_full { usize::MAX } else { b.calls.len() },
        );
    }
    while !queue.is_empty() {
        consume(b, &mut queue, usize::MAX);
    }
}

pub(super) fn server(b: &mut Builder<'_>) {
    b.use_usable_sizes();
    let team = Team::in_turn(b);
    serve(b, &team, 8000);
}

pub(super) fn pipeline(b: &mut Builder<'_>) {
    let team = Team::in_turn(b);
    produce_and_consume(b, &team, 8000);
}

pub(super) fn forking(b: &mut Builder<'_>) {
    let team = Team {
        fork_odds: 8,
        threads: 1 + b.turn as u32 % 3,
        ..Team::in_turn(b)
    };
    serve(b, &team, 1000);
    b.push(Event::Fork {});
    serve(b, &team, 500);
}

/// Threads come and go, and leave blocks for later ones. Every other turn has many at once.
pub(super) fn short_lived(b: &mut Builder<'_>) {
    b.use_usable_sizes();
    let (mut blocks, mut running) = (Vec::new(), VecDeque::new());
    let (count, most_at_once, calls) = match b.turn % 4 {
        1 => (160, 140, 12),
        3 => (300, 1, 10),
        _ => (40, b.pick(&[0, 1, 4]), 100),
    };
    churn(b, &mut blocks, 10, 400, 1..=2000);
    for thread in 1..=count {
        running.push_back(thread);
        let most_size = b.pick(&[64, 1000, 50_000]);
        // One thread has a long life, so that the allocator sets up all that it does for a thread.
        let calls = if thread == 2 { 4000 } else { calls };
        for (thread, calls) in [(thread, calls), (running[0], 5)] {
            b.at.thread = thread;
            churn(b, &mut blocks, calls, 400, 1..=most_size);
        }
        if running.len() > most_at_once {
            running
                .pop_front()
                .into_iter()
                .for_each(|thread| b.end_thread(thread));
        }
    }
    b.at.thread = 0;
    b.free_all(blocks);
}

pub(super) fn racing_server(b: &mut Builder<'_>) {
    let team = Team::racing(b, 12, 0);
    serve(b, &team, 7000);
    if b.one_in(2) {
        (1..team.threads).for_each(|thread| b.end_thread(thread));
    }
}

pub(super) fn racing_pipeline(b: &mut Builder<'_>) {
    let team = Team::racing(b, 12, 2);
    produce_and_consume(b, &team, 8000);
}

/// A lock that another thread holds at the fork must not be held in the child.
pub(super) fn racing_forks(b: &mut Builder<'_>) {
    if b.turn.is_multiple_of(2) {
        return fork_amid_tight_loops(b);
    }
    b.turn /= 2;
    let team = Team {
        fork_odds: 50,
        ..Team::racing(b, 3, 5)
    };
    serve(b, &team, 4000);
}

/// Each range of sizes may have a lock of its own, so each has a thread that does nothing else. A
/// fork takes as long as thousands of calls, so the main thread makes only a few in each pass.
fn fork_amid_tight_loops(b: &mut Builder<'_>) {
    const RANGES: [RangeInclusive<u64>; 4] = [
        1..=256,
        257..=8 << 10,
        8 << 10..=128 << 10,
        128 << 10..=1 << 20,
    ];
    b.push(Event::Race {});
    b.push(Event::Repeat { times: 60 });
    b.sparse_from = 64 << 10;
    let sizes = RANGES.map(|range| [(); 3].map(|()| b.size(range.clone())));
    for pass in 0..500 {
        for (thread, sizes) in (1..).zip(sizes) {
            b.at.thread = thread;
            let block = b.alloc(sizes[pass / 170]);
            b.free_all(block);
        }
        if pass % 170 == 0 {
            b.at.thread = 0;
            b.push(Event::Fork {});
        }
    }
}

#[cfg(test)]
mod tests {
    use std::fs::File;

    use heapreplay_format::Writer;

    use super::*;
    use crate::scenario::generate::{Traits, random};
    use crate::scenario::render::render;
    use crate::verify::Subject;

    const CALLS: usize = 100_000;

    #[test]
    #[ignore = "it writes the traces of corpora/generated"]
    fn write_the_generated_corpus() {
        let backend = crate::allocator::Backend::global(&std::alloc::System);
        let limits = crate::scenario::fuzz::limits(std::time::Duration::from_secs(60));
        let traits = Traits::of(&Subject::in_this_program("system", backend, limits)).unwrap();
        let team = |delay| Team {
            threads: 4,
            burst: 200,
            delay,
            sizes: 1..=4096,
            fork_odds: 0,
        };
        type Shape<'a> = &'a dyn Fn(&mut Builder<'_>);
        let shapes: [(&str, Shape<'_>); 3] = [
            ("server", &|b| serve(b, &team(40_000), CALLS)),
            ("pipeline", &|b| {
                produce_and_consume(b, &team(12_000), CALLS)
            }),
            ("phases", &random::phases),
        ];
        for (name, write) in shapes {
            let mut builder = Builder::new(&traits, 1, 0, 0);
            while builder.calls.len() < CALLS {
                write(&mut builder);
            }
            let path = format!(
                "{}/../corpora/generated/{name}.evlog",
                env!("CARGO_MANIFEST_DIR")
            );
            let mut writer = Writer::new(File::create(path).unwrap()).unwrap();
            let records = render(&mut builder.calls);
            records
                .iter()
                .for_each(|record| writer.write(record).unwrap());
            writer.finish().unwrap();
        }
    }
}
