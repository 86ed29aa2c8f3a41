//! What only pools do: allocation points, truncation, resets and commit limits.

use heapreplay_format::{Address, Event};

use super::builder::{Builder, HeldBlock};
use super::random::churn;

/// What a pool with no class promises its blocks, and so the unit in which they are truncated.
const UNIT: u64 = 8;

struct Pool {
    address: Address,
    points: Vec<Address>,
    blocks: Vec<HeldBlock>,
}

pub(super) fn operations(b: &mut Builder<'_>) {
    let limit = b.pick(&[4 << 20, 16 << 20]);
    b.room = b.room.min(limit / 8);
    let class = b.pick(&["vm", "vm-unzoned", "client"]).into();
    let (size, grain) = (2 * limit, b.pick(&[0, 0, 16 << 10]));
    let arena = b.make(|arena| Event::ArenaCreate {
        arena,
        class,
        size,
        grain,
    });
    b.push(Event::CommitLimit {
        arena,
        limit,
        refused: false,
    });
    let limit = b.pick(&[0, 64 << 10, 10 << 20]);
    b.push(Event::SpareLimit { arena, limit });
    let mut pools: Vec<Pool> = (0..b.rng.u32(1..4))
        .map(|_| create_pool(b, arena))
        .collect();
    for _ in 0..60 {
        let index = b.rng.usize(..pools.len());
        let pool = &mut pools[index];
        b.pool = pool.address;
        let most_size = b.pick(&[64, 1000, 20_000]);
        churn(b, &mut pool.blocks, 40, 300, 1..=most_size);
        use_points(b, pool, most_size);
        match b.rng.u32(..20) {
            0 | 1 => {
                b.push(Event::PoolReset { pool: pool.address });
                b.forget(pool.blocks.drain(..));
            }
            choice @ (2 | 3) => {
                if choice == 3 && b.traits.is_pools {
                    let (pool, size, align) = (pool.address, b.size(2000..=100_000), 1);
                    b.push(Event::Exhaust { pool, size, align });
                }
                // Some classes never give memory back to the arena, so one that has been filled
                // would leave none for the other pools.
                destroy_pool(b, pools.swap_remove(index));
                pools.push(create_pool(b, arena));
            }
            _ => {}
        }
    }
    pools.into_iter().for_each(|pool| destroy_pool(b, pool));
}

fn create_pool(b: &mut Builder<'_>, arena: Address) -> Pool {
    let class = "".into();
    let pool = b.make(|pool| Event::PoolCreate { pool, arena, class });
    let rank = None;
    let point = |_| b.make(|point| Event::PointCreate { point, pool, rank });
    Pool {
        address: pool,
        points: (0..2).map(point).collect(),
        blocks: Vec::new(),
    }
}

fn destroy_pool(b: &mut Builder<'_>, pool: Pool) {
    for point in pool.points {
        b.push(Event::PointDestroy { point });
    }
    b.push(Event::PoolDestroy { pool: pool.address });
    b.forget(pool.blocks);
}

fn use_points(b: &mut Builder<'_>, pool: &mut Pool, most_size: u64) {
    for _ in 0..20 {
        let point = b.pick(&pool.points);
        let size = b.size(1..=most_size).next_multiple_of(UNIT);
        pool.blocks.extend(b.reserve(point, size));
        if b.one_in(30) {
            // A failed reserve makes the point give up its buffer.
            b.push(Event::Reserve {
                point,
                address: Address::NULL,
                size: 0,
                stack: 0,
            });
        }
        if let Some(mut block) = b.take_any(&mut pool.blocks) {
            if block.size > UNIT && b.one_in(2) {
                block.size = b.rng.u64(1..block.size.div_ceil(UNIT)) * UNIT;
                b.cut(&block, block.size);
            }
            pool.blocks.push(block);
        }
    }
}
