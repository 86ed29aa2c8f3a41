//! Traces for the contract of C17, POSIX and `GlobalAlloc`.

use heapreplay_format::Event;

use super::builder::{Builder, NewBlock};
use super::random::churn;
use crate::steps::Function;

const SIZES: [u64; 14] = [
    0, 1, 7, 8, 16, 24, 100, 256, 1000, 4096, 4097, 20_000, 65_536, 300_000,
];

/// Every function that makes a block, with every function that may release it.
pub(super) fn entry_points(b: &mut Builder<'_>) {
    b.use_usable_sizes();
    let usable = Function::ALL.iter().copied().filter(|&it| b.traits.has(it));
    let (releasers, makers): (Vec<_>, Vec<_>) = usable.partition(|it| it.is_release());
    let mut sizes = SIZES.to_vec();
    sizes.extend((0..6).map(|_| b.size(1..=1 << 20)));
    for &maker in &makers {
        let pairs = releasers.iter().chain([&Function::Realloc]);
        let pairs: Vec<_> = pairs.filter(|it| it.can_release(maker, 64, 64)).collect();
        for (&size, &releaser) in sizes
            .iter()
            .flat_map(|size| pairs.iter().map(move |&it| (size, it)))
        {
            let align = match maker {
                Function::Valloc | Function::Pvalloc => 4096,
                _ if maker.takes_alignment() => b.pick(&[8, 16, 32, 64, 256, 4096]),
                _ => 0,
            };
            let is_rounded = releaser == Function::FreeAlignedSized;
            let request = NewBlock {
                size: size.next_multiple_of(if is_rounded { align } else { 1 }),
                align,
                zeroed: maker == Function::Calloc,
                via: Some(maker),
            };
            trade_places(b, request, releaser);
        }
    }
    for function in releasers.into_iter().filter(|it| it.can_be_attempted()) {
        attempt(b, function, 0, 16, 0);
    }
}

/// A block that is released wrongly shows when it, or one of another size, takes a neighbour's place.
fn trade_places(b: &mut Builder<'_>, request: NewBlock, releaser: Function) {
    let mut blocks: Vec<_> = (0..4).filter_map(|_| b.alloc(request)).collect();
    for _ in 0..2 {
        if let Some(block) = b.take_any(&mut blocks) {
            b.free_via(block, Some(releaser));
        }
    }
    for size in [request.size, request.size / 2, request.size + 16] {
        blocks.extend(b.alloc(size));
    }
    for mut block in blocks {
        if b.one_in(3) {
            let via = b.any_function(Function::is_resize);
            let size = b.size(1..=2 * request.size + 64);
            b.resize_via(&mut block, size, via);
        }
        b.free_anyhow(block);
    }
}

fn attempt(b: &mut Builder<'_>, function: Function, size: u64, argument: u64, from: u64) {
    if b.traits.has(function) && from <= b.most_size() {
        b.push(Event::Attempt {
            function: function.name().into(),
            size,
            argument,
            from,
        });
    }
}

/// Sizes that overflow when a header is added or they are rounded, or when they are cut to 32 bits.
fn huge_sizes(b: &mut Builder<'_>) -> Vec<u64> {
    let mut gaps = vec![0, 1, 7, 8, 15, 16, 23, 24, 31, 32, 47, 48, 63, 64, 127];
    gaps.extend((8..=24).flat_map(|shift| [(1 << shift) - 1, 1 << shift]));
    gaps.extend((0..8).map(|_| b.rng.u64(..1 << 13)));
    let below = |top: u64| gaps.iter().map(move |gap| top - gap);
    let mut sizes: Vec<u64> = below(u64::MAX).chain(below(i64::MAX as u64)).collect();
    sizes.extend(
        [40, 47, 48, 56, 60, 62, 63]
            .iter()
            .flat_map(|shift| [1 << shift, (1 << shift) + 24]),
    );
    sizes
}

/// Calls that must fail, and leave all else as it was.
pub(super) fn refusals(b: &mut Builder<'_>) {
    use Function::*;
    let mut blocks = Vec::new();
    churn(b, &mut blocks, 100, 40, 1..=5000);
    for size in huge_sizes(b) {
        // An allocator may grant what it never expects to be used, and then calloc might clear it.
        let is_impossible = size >= 1 << 56;
        for function in [Malloc, Realloc, Valloc, Pvalloc] {
            attempt(b, function, size, 0, 0);
        }
        for function in [PosixMemalign, AlignedAlloc, Memalign] {
            for align in [16, b.pick(&[32, 64, 4096, 1 << 16, 1 << 21])] {
                let whole = if function == AlignedAlloc { align } else { 1 };
                attempt(b, function, size / whole * whole, align, 0);
            }
        }
        for from in [b.size(1..=256), b.size(256..=1 << 20)] {
            attempt(b, Realloc, size, 0, from);
        }
        if is_impossible {
            attempt(b, Calloc, size, 1, 0);
            attempt(b, Calloc, 1, size, 0);
            attempt(b, Reallocarray, size, 1, 100);
        }
    }
    for (count, size) in overflowing_products(b) {
        for (count, size) in [(count, size), (size, count)] {
            attempt(b, Calloc, size, count, 0);
            let from = b.pick(&[0, 40, 3000]);
            attempt(b, Reallocarray, size, count, from);
        }
    }
    for (count, size) in [(0, 0), (0, 8), (8, 0), (0, u64::MAX), (u64::MAX, 0)] {
        attempt(b, Calloc, size, count, 0);
    }
    for align in [
        0,
        1,
        2,
        3,
        4,
        7,
        12,
        24,
        40,
        48,
        96,
        100,
        4095,
        4104,
        12_288,
        u64::MAX - 7,
        u64::MAX,
    ] {
        attempt(b, PosixMemalign, 96, align, 0);
        // C17 lets `aligned_alloc` fail on these alignments. No standard says what `memalign` does
        // with them.
        attempt(
            b,
            AlignedAlloc,
            if align < 1 << 20 { align * 2 } else { 96 },
            align,
            0,
        );
    }
    for shift in [56, 62, 63] {
        attempt(b, PosixMemalign, 64, 1 << shift, 0);
        attempt(b, PosixMemalign, 1 << 63, 1 << shift, 0);
    }
    churn(b, &mut blocks, 200, 40, 1..=5000);
    // These may well be granted, and an allocator that fills new blocks then passes the budget.
    let largest = b.traits.largest;
    // An allocator's own limit is mostly a power of two, which a size reaches as it is rounded.
    let limits = (8..48)
        .map(|shift| 1_u64 << shift)
        .filter(|&it| it > largest);
    let near_limits = limits.flat_map(|it| [it - 1, it - 8, it + 24]);
    for size in [largest + 1, 2 * largest].into_iter().chain(near_limits) {
        attempt(b, Malloc, size, 0, 0);
        attempt(b, PosixMemalign, size, 64, 0);
        for from in [24, 3000, 300_000] {
            attempt(b, Realloc, size, 0, from);
        }
    }
    b.free_all(blocks);
}

/// Each wraps round to a size that could be granted, or to one that passes a careless test.
fn overflowing_products(b: &mut Builder<'_>) -> Vec<(u64, u64)> {
    let mut pairs = vec![
        (u64::MAX, u64::MAX),
        (u64::MAX, 2),
        (1 << 32, (1 << 32) + 1),
    ];
    for shift in 1..=32 {
        let other = 1 << (64 - shift);
        pairs.extend([(1 << shift, other), (1 << shift, other + 1)]);
        pairs.push(((1 << shift) + 1, other));
    }
    for _ in 0..16 {
        let bits = b.rng.u32(2..33);
        let count = b.rng.u64(3..1 << bits);
        pairs.push((count, u64::MAX / count + 1));
    }
    pairs
}

/// A fixed heap is filled to its end, and must go on working.
pub(super) fn exhaustion(b: &mut Builder<'_>) {
    let (mut blocks, most) = (Vec::new(), b.most_size());
    let least = (b.traits.room >> 14).max(1);
    for _ in 0..4 {
        let size = b.size(least..=most);
        let align = b.pick(&[1, 1, 16, 256]).min(b.traits.alignment);
        let pool = b.pool;
        b.push(Event::Exhaust { pool, size, align });
        churn(b, &mut blocks, 200, 50, 1..=most / 16);
    }
    b.free_all(blocks);
}
