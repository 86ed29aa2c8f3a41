//! The product of call, size, alignment and history. Allocators take other paths for each, and a
//! fault may lie where two rare ones meet, as in growing a huge block that has a raised alignment.

use std::ops::RangeInclusive;

use super::builder::{Builder, NewBlock};
use crate::steps::Function;

/// Sizes within one range are likely to take the same path.
const SIZES: [RangeInclusive<u64>; 7] = [
    4 << 20..=16 << 20,
    512 << 10..=4 << 20,
    32 << 10..=512 << 10,
    2 << 10..=32 << 10,
    128..=2 << 10,
    1..=128,
    0..=0,
];
/// The same for the logarithm of the alignment. The first stands for the allocator's own.
const ALIGNMENTS: [RangeInclusive<u32>; 6] = [0..=0, 3..=4, 5..=7, 8..=12, 13..=16, 17..=22];
/// A block up to this size is made by every function in turn, and a larger one by any of them.
const CHEAP_SIZE: u64 = 32 << 10;

/// The sizes to which a block of some size is resized, one after the other.
const RESIZES: [fn(u64) -> Vec<u64>; 7] = [
    |_| vec![],
    |size| vec![size + 1],
    |size| vec![2 * size + 100],
    |size| vec![size / 3],
    |_| vec![24],
    |size| vec![size + size / 4 + (256 << 10)],
    |size| vec![size - size / 8, size, size / 2, size + size / 2],
];

pub(super) fn all(b: &mut Builder<'_>) {
    if b.turn.is_multiple_of(2) {
        b.use_usable_sizes();
    }
    b.sparse_from = 64 << 10;
    // The first call of a process takes a path of its own, so each turn begins with other sizes.
    for sizes in SIZES
        .iter()
        .cycle()
        .skip(b.turn as usize % SIZES.len())
        .take(SIZES.len())
    {
        let mut cases = Vec::new();
        for (shifts, resizes) in ALIGNMENTS.iter().flat_map(|it| RESIZES.map(|to| (it, to))) {
            let mut requests = requests(b, sizes, shifts);
            b.rng.shuffle(&mut requests);
            requests.truncate(if *sizes.end() > CHEAP_SIZE {
                1
            } else {
                usize::MAX
            });
            cases.extend(requests.into_iter().map(|request| (request, resizes)));
        }
        b.rng.shuffle(&mut cases);
        for (request, resizes) in cases {
            live_a_life(b, request, &resizes(request.size));
        }
    }
}

/// One request for each function that can make such a block.
fn requests(
    b: &mut Builder<'_>,
    sizes: &RangeInclusive<u64>,
    shifts: &RangeInclusive<u32>,
) -> Vec<NewBlock> {
    let mut requests = Vec::new();
    for &function in Function::ALL.iter().filter(|&&it| b.traits.has(it)) {
        let size = if *sizes.end() == 0 {
            0
        } else {
            b.size(sizes.clone())
        };
        let align = (1 << b.rng.u32(shifts.clone())) & !1;
        let zeroed = function == Function::Calloc;
        let suits = match align {
            0 => !function.takes_alignment() && function.can_make(size, 1, zeroed),
            _ => function.can_make(size, align, zeroed) || !b.traits.is_malloc,
        };
        let via = Some(function);
        requests.extend(suits.then_some(NewBlock {
            size,
            align,
            zeroed,
            via,
        }));
    }
    requests
}

/// Makes a block, resizes it and frees it. By chance it takes the place of another, has a
/// neighbour, is the first block of its thread, or passes to another thread.
fn live_a_life(b: &mut Builder<'_>, request: NewBlock, resizes: &[u64]) {
    let earlier = b.one_in(3).then(|| b.alloc(request)).flatten();
    b.free_all(earlier);
    let has_thread = b.traits.is_thread_safe && b.one_in(6);
    b.at.thread = has_thread.into();
    let block = b.alloc(request);
    let neighbour = b.one_in(2).then(|| b.alloc(request)).flatten();
    b.at.thread *= b.rng.u32(..2);
    if let Some(mut block) = block {
        for &size in resizes {
            let via = b.any_function(Function::is_resize);
            b.resize_via(&mut block, size, via);
        }
        b.free_anyhow(block);
    }
    if has_thread {
        b.end_thread(1);
    }
    b.free_all(neighbour);
}
