//! Seeded random work on one thread.

use std::ops::RangeInclusive;

use heapreplay_format::Event;

use super::builder::{Builder, HeldBlock};

/// Makes `calls` random calls, with about half of `most_blocks` live.
pub(super) fn churn(
    b: &mut Builder<'_>,
    blocks: &mut Vec<HeldBlock>,
    calls: usize,
    most_blocks: usize,
    sizes: RangeInclusive<u64>,
) {
    for _ in 0..calls {
        if b.rng.usize(..most_blocks) >= blocks.len() {
            let request = b.any_request(sizes.clone());
            if let Some(block) = b.alloc(request) {
                blocks.push(block);
                continue;
            }
        }
        let Some(mut block) = b.take_any(blocks) else {
            continue;
        };
        match b.rng.u32(..8) {
            choice @ 0..2 => {
                let near = block.size / 2..=(2 * block.size).min(*sizes.end());
                let size = b.size(if choice == 0 { near } else { sizes.clone() });
                b.resize(&mut block, size);
                blocks.push(block);
            }
            2 => b.free_anyhow(block),
            _ => b.free(block),
        }
    }
}

pub(super) fn mixed(b: &mut Builder<'_>) {
    if b.turn % 3 != 2 {
        b.use_usable_sizes();
    }
    let mut blocks = Vec::new();
    for most_size in [64, 600, 8 << 10, 256 << 10, 100] {
        let most_blocks = b.pick(&[8, 60, 500, 3000]);
        let calls = if most_size > 8 << 10 { 1000 } else { 3000 };
        churn(b, &mut blocks, calls, most_blocks, 1..=most_size);
    }
    b.free_all(blocks);
}

/// Frees all but one in `keep` of the blocks, in one of the orders that programs use.
pub(super) fn free_most(
    b: &mut Builder<'_>,
    mut blocks: Vec<HeldBlock>,
    keep: usize,
) -> Vec<HeldBlock> {
    match b.rng.u32(..3) {
        0 => blocks.reverse(),
        1 => b.rng.shuffle(&mut blocks),
        _ => {}
    }
    let mut kept = Vec::new();
    for (index, block) in blocks.into_iter().enumerate() {
        if index % keep == keep - 1 {
            kept.push(block);
        } else {
            b.free(block);
        }
    }
    kept
}

/// Enough blocks of one size to fill several slabs, which are then emptied and filled again.
pub(super) fn runs(b: &mut Builder<'_>) {
    b.use_usable_sizes();
    let boundaries = b.traits.boundaries.iter().copied();
    let sizes: Vec<u64> = boundaries.filter(|&size| size <= 256 << 10).collect();
    // Filling a large slab with tiny blocks takes many calls, so those sizes take turns at it.
    let run = |(index, size): (usize, u64)| {
        let fills_large_slab = size >= 1 << 10 || (index + b.turn as usize).is_multiple_of(8);
        let bytes = if fills_large_slab { 1100 } else { 140 } << 10;
        (size, (bytes / size).clamp(8, 5000))
    };
    let mut runs: Vec<_> = sizes.into_iter().enumerate().map(run).collect();
    // Some turns add a run of more blocks than 16 bits can count, or than a large chunk holds.
    match b.turn % 4 {
        1 => runs.push((b.size(1..=64), 70_000)),
        3 => runs.push((b.size(2000..=20_000), 5000)),
        _ => {}
    }
    let mut kept = Vec::new();
    for (size, count) in runs {
        let blocks = (0..count).filter_map(|_| b.alloc(size)).collect();
        let keep = b.pick(&[2, 50, usize::MAX]);
        let mut blocks = free_most(b, blocks, keep);
        blocks.extend((0..count.min(2000) / 2).filter_map(|_| b.alloc(size)));
        kept.extend(free_most(b, blocks, 200));
    }
    b.free_all(kept);
}

/// Each phase builds a heap of other sizes, and leaves a few of its blocks. Time passes in between,
/// so that an allocator gives back what has been idle.
pub(super) fn phases(b: &mut Builder<'_>) {
    let mut survivors = Vec::new();
    for _ in 0..6 {
        let least = b.size(8..=128 << 10);
        let count = ((3 << 20) / least).clamp(8, 1500);
        let mut blocks = Vec::new();
        for _ in 0..count {
            let request = b.request(least..=2 * least);
            blocks.extend(b.alloc(request));
        }
        let keep = b.pick(&[3, 20, 100, usize::MAX]);
        survivors.extend(free_most(b, blocks, keep));
        b.at.micros += b.pick(&[0, 30_000, 1_200_000, 11_000_000]);
        churn(b, &mut survivors, 200, 400, 1..=least);
    }
    b.free_all(survivors);
}

/// Enough calls for counters to wrap, and for work that is done only now and then.
pub(super) fn long_run(b: &mut Builder<'_>) {
    let times = if b.turn % 4 == 1 { 600 } else { 50 };
    b.push(Event::Repeat { times });
    let (mut blocks, most_size) = (Vec::new(), b.pick(&[64, 256, 2000]));
    churn(b, &mut blocks, 4000, 600, 1..=most_size);
    b.free_all(blocks);
}
