//! Each class against its model, and what is particular to each.

use heapreplay_pools::{Arena, ArenaSettings, Class, Error};
use proptest::prelude::*;
use proptest::test_runner::{RngAlgorithm, TestRng};

use crate::driver::{CLASSES, run};
use crate::{arena, bytes, pool, seeded};

fn input(size: usize) -> impl Strategy<Value = ([u8; 32], usize)> {
    (any::<[u8; 32]>().no_shrink(), 0..size)
}

fn expand((seed, size): ([u8; 32], usize)) -> Vec<u8> {
    let mut input = vec![0; size];
    TestRng::from_seed(RngAlgorithm::ChaCha, &seed).fill_bytes(&mut input);
    input
}

proptest! {
    #![proptest_config(seeded(60))]

    #[test]
    fn mvff_places_as_its_model_does(input in input(60_000)) {
        run("mvff", &expand(input));
    }

    #[test]
    fn mv_places_as_its_model_does(input in input(30_000)) {
        run("mv", &expand(input));
    }

    #[test]
    fn mfs_places_as_its_model_does(input in input(20_000)) {
        run("mfs", &expand(input));
    }

    #[test]
    fn slab_keeps_blocks_apart_and_whole(input in input(60_000)) {
        run("slab", &expand(input));
    }

    #[test]
    fn bump_keeps_blocks_apart_and_whole(input in input(10_000)) {
        run("bump", &expand(input));
    }

    #[test]
    fn placement_repeats_at_other_addresses(input in input(5_000), class in 0..CLASSES.len()) {
        let input = expand(input);
        let first = run(CLASSES[class], &input);
        let _in_the_way = (arena(), vec![0u8; 70_000], vec![0u8; 500_000]);
        prop_assert_eq!(first, run(CLASSES[class], &input));
    }
}

#[test]
fn a_class_says_what_its_heaps_will() {
    for name in CLASSES {
        let class: Class = name.parse().unwrap();
        let heap = class.create(&arena()).unwrap();
        assert_eq!(class.alignment(), heap.alignment());
        assert_eq!(class.free_support(), heap.free_support());
    }
}

#[test]
fn absurd_requests_fail_cleanly_and_change_nothing() {
    let huge = isize::MAX as usize;
    for class in CLASSES {
        let arena = arena();
        let pool = pool(&arena, class);
        let mut point = pool.allocation_point(None);
        for (size, align) in [
            (huge, 1),
            (1 << 50, 16),
            (0, huge + 1),
            (1 << 62, 1 << 62),
            (1, 1 << 55),
        ] {
            let layout = std::alloc::Layout::from_size_align(size, align).unwrap();
            pool.alloc(layout).unwrap_err();
        }
        for size in [usize::MAX, huge + 1, huge, 1 << 50] {
            point.reserve(size).unwrap_err();
        }
        assert_eq!(arena.committed(), 0, "{class}");
        pool.check().unwrap();
    }
}

#[test]
fn an_alignment_above_the_grain_is_refused() {
    let class: Class = "mvff:align=8K".parse().unwrap();
    assert_eq!(class.create(&arena()).err(), Some(Error::InvalidSetting));
}

#[test]
fn a_pool_asks_for_less_when_a_whole_extent_would_pass_the_limit() {
    for class in ["mvff", "mv", "mfs"] {
        let arena = arena();
        arena.set_commit_limit(40_000).unwrap();
        let pool = pool(&arena, class);
        pool.alloc(bytes(50)).unwrap();
        assert_eq!(pool.footprint(), Some(4096));
    }
}

#[test]
fn slab_returns_empty_runs_but_the_one_in_use() {
    let arena = Arena::new(ArenaSettings::default()).unwrap();
    let pool = pool(&arena, "slab");
    let blocks: Vec<_> = (0..2048).map(|_| pool.alloc(bytes(250)).unwrap()).collect();
    assert_eq!(arena.in_use(), 2048 * 256);
    for block in blocks {
        // SAFETY: it is live, with that layout.
        unsafe { pool.free(block, bytes(250)) };
    }
    assert_eq!(arena.in_use(), 32 << 10);
}

#[test]
fn slab_aligns_every_small_block_even_on_tiny_grains() {
    let block = Box::new_uninit_slice(8 << 20);
    let arena = Arena::client(block, ArenaSettings::default().grain(16)).unwrap();
    let pool = pool(&arena, "slab");
    pool.alloc(bytes(40_008)).unwrap();
    for (size, align) in (0..2100)
        .step_by(50)
        .flat_map(|size| (0..13).map(move |log| (size, 1 << log)))
    {
        let block = pool.alloc(bytes(size).align_to(align).unwrap()).unwrap();
        assert_eq!(
            block.addr().get() % align,
            0,
            "{size} bytes aligned to {align}"
        );
    }
    pool.check().unwrap();
}

#[test]
fn slab_reuses_every_hole_before_it_grows() {
    for size in (0..=2048).step_by(32) {
        let mut heap = "slab".parse::<Class>().unwrap().create(&arena()).unwrap();
        let count = 200_000 / size.max(16);
        let blocks: Vec<_> = (0..count)
            .map(|_| heap.alloc(bytes(size)).unwrap())
            .collect();
        let before = heap.footprint();
        // SAFETY: each is live, with that layout.
        blocks
            .iter()
            .step_by(3)
            .for_each(|&block| unsafe { heap.free(block, bytes(size)) });
        (0..count)
            .step_by(3)
            .for_each(|_| _ = heap.alloc(bytes(size)).unwrap());
        assert_eq!(heap.footprint(), before, "size {size}");
        heap.check().unwrap();
    }
}

#[test]
fn the_check_finds_a_free_list_that_was_written_over() {
    let pool = pool(&arena(), "mfs");
    let blocks = [(); 2].map(|()| pool.alloc(bytes(8)).unwrap());
    // SAFETY: the blocks are live until freed, and the pool keeps their memory. It is not used after.
    unsafe {
        blocks.iter().for_each(|&block| pool.free(block, bytes(8)));
        blocks[1].write_bytes(0x41, 8);
    }
    assert!(pool.check().unwrap_err().contains("leads outside the pool"));
}
