use heapreplay_format::{LiveState, Record};

use crate::read_bytes;

fn state_after(trace: &str) -> LiveState {
    let mut state = LiveState::new();
    read_bytes(trace)
        .unwrap()
        .iter()
        .for_each(|record| state.apply(record));
    state
}

fn assert_lines(records: impl Iterator<Item = Record>, expected: &str) {
    assert_eq!(records.collect::<Vec<_>>(), read_bytes(expected).unwrap());
}

#[test]
fn live_blocks_come_in_their_order_of_allocation() {
    let state = state_after(
        "alloc address=0x30 size=1
        alloc address=0x20 size=2 align=16 stack=3
        alloc address=0x10 size=3
        alloc address=0x40 size=4
        alloc address=0x50 size=5
        alloc size=6                           # failed
        realloc old=0x30 address=0x30 size=7
        realloc old=0x20 size=99               # failed, so the block stays
        realloc old=0x40                       # to nothing
        free address=0x50
        free address=0x11                      # unmatched",
    );
    let expected = "live address=0x20 size=2 align=16 stack=3
        live address=0x10 size=3
        live address=0x30 size=7";
    assert_lines(state.snapshot(), expected);
}

const POOLS: &str = "arena-create arena=1 class=client size=4096
    commit-limit arena=1 limit=100
    arena-extend arena=1 size=8192
    commit-limit arena=1 limit=9000
    commit-limit arena=1 limit=1 refused
    spare-limit arena=1 limit=5
    spare-fraction arena=1 fraction=0.5
    pool-create pool=2 arena=1 class=mvff
    label address=2 text=nodes
    point-create point=3 pool=2
    alloc pool=2 address=0x100 size=64
    free pool=2 address=0x130 size=16
    reserve point=3 address=0x200 size=8 stack=4
    commit point=3
    reserve point=3 address=0x208 size=16
    pool-create pool=5 class=bump
    alloc pool=5 address=0x100 size=1
    pool-reset pool=5
    ";

#[test]
fn pools_come_back_with_limits_truncations_and_open_reservations() {
    let expected = "arena-create arena=1 class=client size=4096
        arena-extend arena=1 size=8192
        commit-limit arena=1 limit=9000
        spare-fraction arena=1 fraction=0.5
        pool-create pool=2 arena=1 class=mvff
        label address=2 text=nodes
        point-create point=3 pool=2
        pool-create pool=5 class=bump
        live pool=2 address=0x100 size=48
        live pool=2 address=0x200 size=8 stack=4
        reserve point=3 address=0x208 size=16";
    assert_lines(state_after(POOLS).snapshot(), expected);
    assert_lines(state_after(expected).snapshot(), expected);
}

#[test]
fn destroying_an_arena_leaves_nothing_of_it() {
    let state = state_after(&format!("{POOLS}arena-destroy arena=1"));
    assert_lines(state.snapshot(), "pool-create pool=5 class=bump");
}

#[test]
fn a_pool_made_again_elsewhere_outlives_its_first_arena() {
    let again = "pool-destroy pool=2\npool-create pool=2\narena-destroy arena=1";
    let expected = "pool-create pool=5 class=bump\npool-create pool=2";
    assert_lines(state_after(&format!("{POOLS}{again}")).snapshot(), expected);
}

#[test]
fn frames_keep_the_modules_of_their_time() {
    let kept = "module-load address=0x1000 size=16 path=a
        frame id=1 address=0x1008
        stack id=1 frame=1
        module-unload address=0x1000
        module-load address=0x1000 size=16 path=b
        ";
    let passing = "module-load address=0x2000 size=16 path=c\nmodule-unload address=0x2000";
    assert_lines(state_after(&format!("{kept}{passing}")).snapshot(), kept);
}

#[test]
fn blocks_stay_with_their_thread_only_while_it_runs() {
    let state = state_after(
        "thread=1 thread-start tid=11
        thread=2 alloc address=0x10
        thread=3 alloc address=0x20
        thread=3 thread-end
        thread=3 thread-start tid=13",
    );
    let expected = "thread=1 thread-start tid=11
        thread=3 thread-start tid=13
        thread=2 live address=0x10
        thread=1 live address=0x20";
    assert_lines(state.snapshot(), expected);
    let alone = "live address=0x10\nlive address=0x20";
    assert_lines(state.snapshot_without_threads(), alone);
    assert_lines(state.forked().snapshot(), alone);
}

#[test]
fn a_reset_ends_the_reservations_in_its_pool() {
    let objects = "pool-create pool=2 class=bump\npoint-create point=3 pool=2\n";
    let state = state_after(&format!(
        "{objects}reserve point=3 address=0x10 size=8\npool-reset pool=2"
    ));
    assert_lines(state.snapshot(), objects);
}

#[test]
fn the_allocator_its_controls_and_the_touches_of_live_blocks_come_back() {
    let state = state_after(
        "touch-tracking min_size=100
        machine cores=8
        allocator name=jemalloc
        allocator-setting name=MALLOC_CONF value=narenas:1
        machine cores=2
        mallopt parameter=-8 value=4
        mallopt parameter=-8 value=2
        malloc-trim
        mallctl name=background_thread value=1 width=1
        mallctl name=arena.0.purge
        alloc address=0x1000 size=500
        touch address=0x1000 offset=10 size=10
        touch address=0x1000 offset=20 size=5
        touch address=0x1000 offset=290 size=20
        touch address=0x1000 offset=400 size=1
        realloc old=0x1000 address=0x2000 size=300
        alloc address=0x3000 size=500
        touch address=0x3000 size=500
        free address=0x3000
        touch address=0x3000 size=500
        alloc address=0x3000 size=200
        resident heap=1",
    );
    let expected = "touch-tracking min_size=100
        allocator name=jemalloc
        allocator-setting name=MALLOC_CONF value=narenas:1
        machine cores=2
        mallopt parameter=-8 value=2
        mallctl name=background_thread value=1 width=1
        live address=0x2000 size=300
        touch address=0x2000 offset=10 size=15
        touch address=0x2000 offset=290 size=10
        live address=0x3000 size=200";
    assert_lines(state.forked().snapshot(), expected);
}
