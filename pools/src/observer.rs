//! How a recorder or a replayer hears what arenas, pools and allocation points do.

use std::num::NonZeroU64;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::atomic::{AtomicU64, Ordering};

use crate::Class;

/// Names an arena, a pool or an allocation point. No two in a process ever share one.
pub type Identity = NonZeroU64;

pub(crate) fn new_identity() -> Identity {
    static ISSUED: AtomicU64 = AtomicU64::new(0);
    Identity::MIN.saturating_add(ISSUED.fetch_add(1, Ordering::Relaxed))
}

/// What kind of references an allocation point's blocks hold. It is recorded, and has no effect.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Rank {
    /// Words that may or may not be references.
    Ambiguous = 0,
    /// References.
    Exact = 1,
    /// References to blocks that await finalization.
    Final = 2,
    /// References that do not keep a block alive.
    Weak = 3,
}

/// Hears every operation on an arena and on all that is in it.
///
/// With no observer, the cost is a predictable branch in each call.
pub trait Observer: Send + Sync {
    /// Called on the thread that did the operation, before the operation returns. Any details that
    /// it caused, such as the grant of an extent, are reported first.
    ///
    /// The arena's or the pool's lock may be held, so this must not call back into either.
    /// A panic here is caught, and the operation goes on.
    fn observe(&self, operation: &Operation<'_>);
}

/// Calls the observer and catches any panic. If a panic unwound out of a finished realloc, the
/// caller would free the old block a second time.
#[inline(never)]
pub(crate) fn notify(observer: &dyn Observer, operation: &Operation<'_>) {
    // The panic hook has printed the message. Dropping the payload could panic once more.
    std::mem::forget(catch_unwind(AssertUnwindSafe(|| {
        observer.observe(operation)
    })));
}

/// A finished operation. A resulting `address` is 0 if the call failed.
///
/// A bare heap from [`Class::create`] reports only its extents.
///
/// Later releases may add operations, and fields to any of them. So a pattern needs its `..`:
///
/// ```compile_fail,E0638
/// # fn observe(operation: heapreplay_pools::Operation<'_>) {
/// if let heapreplay_pools::Operation::PoolReset { pool } = operation {}
/// # }
/// ```
#[derive(Clone, Copy, Debug, PartialEq)]
#[non_exhaustive]
#[expect(missing_docs, reason = "each variant describes its fields")]
pub enum Operation<'a> {
    /// An arena is created, or is `None` if that failed.
    /// `class` is `vm`, `vm-unzoned`, `client` or, over an extent source, `source`.
    #[non_exhaustive]
    ArenaCreate {
        arena: Option<Identity>,
        class: &'static str,
        size: usize,
        grain: usize,
    },
    /// The arena's last handle and last pool are gone.
    #[non_exhaustive]
    ArenaDestroy { arena: Identity },
    /// A client arena is given another block of `size` bytes.
    #[non_exhaustive]
    ArenaExtend { arena: Identity, size: usize },
    /// A request to limit committed memory to `limit` bytes.
    #[non_exhaustive]
    CommitLimit {
        arena: Identity,
        limit: usize,
        refused: bool,
    },
    /// Spare memory is limited to `limit` bytes.
    #[non_exhaustive]
    SpareLimit { arena: Identity, limit: usize },
    /// Spare memory is limited to a fraction of committed memory.
    #[non_exhaustive]
    SpareFraction { arena: Identity, fraction: f64 },
    /// A pool is created, or is `None` if that failed. A program's own heap has no `class`.
    #[non_exhaustive]
    PoolCreate {
        pool: Option<Identity>,
        arena: Identity,
        class: Option<&'a Class>,
    },
    /// A pool is destroyed, with any blocks left in it.
    #[non_exhaustive]
    PoolDestroy { pool: Identity },
    /// Every block of a pool is freed.
    #[non_exhaustive]
    PoolReset { pool: Identity },
    /// A block is allocated. `size` and `align` are as requested.
    #[non_exhaustive]
    Alloc {
        pool: Identity,
        address: usize,
        size: usize,
        align: usize,
        zeroed: bool,
    },
    /// A whole block is freed.
    #[non_exhaustive]
    Free {
        pool: Identity,
        address: usize,
        size: usize,
    },
    /// The block at `old` is resized to `size` bytes.
    #[non_exhaustive]
    Realloc {
        pool: Identity,
        old: usize,
        address: usize,
        size: usize,
        align: usize,
    },
    /// The block at `address` loses its end: `0 < new_size < old_size`, neither of them rounded.
    #[non_exhaustive]
    Truncate {
        pool: Identity,
        address: usize,
        old_size: usize,
        new_size: usize,
    },
    /// Detail: a pool gets an extent from its arena.
    #[non_exhaustive]
    ExtentGrant {
        pool: Identity,
        address: usize,
        size: usize,
    },
    /// Detail: a pool returns memory to its arena.
    #[non_exhaustive]
    ExtentReturn {
        pool: Identity,
        address: usize,
        size: usize,
    },
    /// An allocation point is created.
    #[non_exhaustive]
    PointCreate {
        point: Identity,
        pool: Identity,
        rank: Option<Rank>,
    },
    /// An allocation point is destroyed.
    #[non_exhaustive]
    PointDestroy { point: Identity },
    /// An allocation point reserves a block. `size` is as requested.
    #[non_exhaustive]
    Reserve {
        point: Identity,
        address: usize,
        size: usize,
    },
    /// An allocation point commits the block that it reserved.
    #[non_exhaustive]
    Commit {
        point: Identity,
        address: usize,
        size: usize,
    },
    /// Detail: an allocation point gets a buffer.
    #[non_exhaustive]
    BufferFill {
        point: Identity,
        address: usize,
        size: usize,
    },
    /// Detail: an allocation point gives up its buffer, with `unused` bytes left at the end.
    #[non_exhaustive]
    BufferEmpty { point: Identity, unused: usize },
    /// An arena, a pool or an allocation point is given a name.
    #[non_exhaustive]
    Label { identity: Identity, text: &'a str },
}
