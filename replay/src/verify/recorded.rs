//! Checks the addresses that a program's own pools gave out while it was recorded.

use hashbrown::HashMap;
use heapreplay_format::Address;

use super::ranges::Ranges;
use crate::Error;
use crate::engine::{Fault, Finding};
use crate::steps::{Batches, Block, Op, PoolId, Step, Steps, Translation};

/// The first block that overlaps another of its pool, or lacks the alignment that was asked for.
/// Blocks of different pools may overlap, as one pool can be cut from another's block.
pub(crate) fn check(translation: &Translation) -> Result<Option<Box<Finding>>, Error> {
    let (source, processes) = (&translation.source, &translation.summary.processes);
    // Addresses mean something only within one process, so each is checked alone.
    for index in source
        .replayed
        .clone()
        .filter(|&it| processes[it].has_own_pools)
    {
        let (mut steps, mut pools) = (Steps::new(&source.only(index), None)?, Pools::new());
        while let batch @ [_, ..] = steps.next_batch()? {
            if let Some(finding) = batch.iter().find_map(|step| follow(&mut pools, step)) {
                return Ok(Some(finding));
            }
        }
    }
    Ok(None)
}

/// The address and the live blocks of each pool that is the program's own.
type Pools = HashMap<PoolId, (Address, Ranges)>;

fn follow(pools: &mut Pools, step: &Step) -> Option<Box<Finding>> {
    let range = |block: &Block| block.address.0 as usize..block.end() as usize;
    let (old, new) = match step.op {
        Op::Alloc { block, .. } | Op::Commit { block, .. } => (None, Some(block)),
        Op::Realloc { old, block } | Op::Truncate { old, block } => (Some(old), Some(block)),
        Op::Free(block) => (Some(block), None),
        Op::PoolCreate {
            pool,
            address,
            class: None,
            ..
        } if !address.is_null() => {
            return pools.insert(pool, (address, Ranges::default())).and(None);
        }
        Op::PoolDestroy { pool } => return pools.remove(&pool).and(None),
        _ => return None,
    };
    let (pool, ranges) = pools.get_mut(&old.or(new)?.pool)?;
    old.iter().for_each(|old| ranges.remove(range(old)));
    let block = new?;
    let (size, address, align) = (block.size, block.address, block.align());
    let is_asked = block.names_alignment && !matches!(step.op, Op::Commit { .. });
    if let excess @ 1.. = address.0 % align
        && is_asked
    {
        let message = format_args!(
            "in the recording, the block {address} of pool {pool} is misaligned: it is {excess} \
             past a multiple of {align}"
        );
        return Some(Finding::new(
            Fault::Misaligned,
            step.at,
            &[address],
            message,
        ));
    }
    let other = Address(ranges.insert(range(&block), block.slot).err()?.0 as u64);
    let message = format_args!(
        "in the recording, the {size}-byte block {address} overlaps the live block {other} of \
             the same pool"
    );
    let blocks = [address, other];
    Some(Finding::new(Fault::Overlap, step.at, &blocks, message))
}
