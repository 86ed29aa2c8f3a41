//! Traces that give back all that they take, after which the allocator must have it all again.

use heapreplay_format::Event;

use super::builder::Builder;
use super::random::{churn, free_most};

/// A cycle takes little of a fixed heap, so that only a leak can make it run out.
fn begin_cycle(b: &mut Builder<'_>) {
    b.room /= if b.traits.is_fixed() { 8 } else { 1 };
    b.push(Event::Repeat { times: 0 });
}

fn most_size(b: &mut Builder<'_>) -> u64 {
    [8 << 10, 256, 40 << 10, 1024][b.turn as usize % 4]
}

pub(super) fn on_one_thread(b: &mut Builder<'_>) {
    begin_cycle(b);
    let (mut blocks, most_size) = (Vec::new(), most_size(b));
    let most_blocks = [600, 3000, 50][b.turn as usize % 3];
    churn(b, &mut blocks, 3000, most_blocks, 1..=most_size);
    // More blocks of one size than a cache holds.
    let size = b.size(1..=most_size.min(2000));
    blocks.extend((0..400).filter_map(|_| b.alloc(size)));
    blocks.into_iter().for_each(|block| b.free_anyhow(block));
}

/// glibc caches the slivers that it cuts off aligned blocks, and each keeps two large holes apart. That
/// looks like a leak for hundreds of cycles, unless the caches are full from the start.
fn fill_small_caches(b: &mut Builder<'_>) {
    let sizes = (16..=1024).step_by(16).flat_map(|size| [size; 16]);
    let blocks: Vec<_> = sizes.filter_map(|size| b.alloc(size)).collect();
    b.free_all(blocks);
}

pub(super) fn large_blocks(b: &mut Builder<'_>) {
    if b.traits.is_malloc {
        fill_small_caches(b);
    }
    begin_cycle(b);
    let mut blocks = Vec::new();
    let (calls, most_size) = [(60, 1 << 20), (16, 6 << 20)][b.turn as usize % 2];
    churn(b, &mut blocks, calls, 12, 16 << 10..=most_size);
    b.free_all(blocks);
}

pub(super) fn remote_frees(b: &mut Builder<'_>) {
    begin_cycle(b);
    let most_size = most_size(b);
    // A thread that only frees must not keep what it is given.
    for (maker, taker) in [(0, 1), (2, b.pick(&[0, 1]))] {
        let mut blocks = Vec::new();
        b.at.thread = maker;
        for _ in 0..500 {
            let request = b.request(1..=most_size);
            blocks.extend(b.alloc(request));
        }
        b.at.thread = taker;
        free_most(b, blocks, usize::MAX);
    }
}

/// What a thread has cached as it ends, and what it leaves live, must both come back.
pub(super) fn short_lived_threads(b: &mut Builder<'_>) {
    begin_cycle(b);
    let (mut left, most_size) = (Vec::new(), most_size(b));
    churn(b, &mut left, 4, 100, 1..=most_size);
    for thread in 1..=2 {
        let mut blocks = Vec::new();
        b.at.thread = thread;
        churn(b, &mut blocks, 500, 400, 1..=most_size);
        let keep = if thread == 1 { usize::MAX } else { 4 };
        left.extend(free_most(b, blocks, keep));
        b.end_thread(thread);
    }
    b.free_all(left);
}

pub(super) fn largest_block(b: &mut Builder<'_>) {
    let (mut blocks, most) = (Vec::new(), b.most_size());
    for most_size in [64, b.size(64..=most), most / 8] {
        let most_blocks = b.pick(&[6, 60, 600]);
        let calls = if most_size > 64 << 10 { 100 } else { 1000 };
        churn(b, &mut blocks, calls, most_blocks, 1..=most_size);
    }
    free_most(b, blocks, usize::MAX);
    let size = b.traits.largest;
    b.push(Event::Largest { size });
    // A heap may have twice its largest block, so what it loses shows only once it has been full.
    for size in [most / 4, b.traits.room >> 14].map(|it| it.max(1)) {
        let (pool, align) = (b.pool, 1);
        b.push(Event::Exhaust { pool, size, align });
        b.push(Event::Largest {
            size: b.traits.largest,
        });
    }
}
