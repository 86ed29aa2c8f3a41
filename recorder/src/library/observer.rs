//! Writes the operations of an arena to the rings.

use std::sync::Arc;

use heapreplay_pools::{Class, Identity, Observer, Operation};

use super::session::Session;
use crate::arena_kind::*;
use crate::wire::kind;
use crate::wire::producer::Emitter;

pub(super) struct ArenaObserver {
    pub(super) session: Arc<Session>,
    pub(super) detail: bool,
}

impl Observer for ArenaObserver {
    fn observe(&self, operation: &Operation<'_>) {
        self.session.emit(|log| self.write(log, operation));
    }
}

impl ArenaObserver {
    #[rustfmt::skip]
    fn write(&self, log: Emitter<'_>, operation: &Operation<'_>) {
        use Operation::*;
        let or_null = |identity: Option<Identity>| identity.map_or(0, Identity::get);
        match *operation {
            Alloc { pool, address, size, align, zeroed, .. } => log.write_allocation(kind::ALLOC,
                [pool.get(), address as u64, size as u64, align as u64, zeroed.into()]),
            Free { pool, address, size, .. } =>
                log.write(kind::POOL_FREE, [pool.get(), address as u64, size as u64]),
            // The pool's lock is still held, so nobody can have been given the old block.
            Realloc { pool, old, address, size, align, .. } => log.write_allocation(kind::REALLOC,
                [pool.get(), old as u64, address as u64, size as u64, align as u64]),
            Truncate { pool, address, old_size, new_size, .. } => log.write(kind::POOL_FREE,
                [pool.get(), (address + new_size) as u64, (old_size - new_size) as u64]),
            Reserve { point, address, size, .. } =>
                log.write_allocation(RESERVE, [point.get(), address as u64, size as u64]),
            Commit { point, address, size, .. } =>
                log.write(COMMIT, [point.get(), address as u64, size as u64]),

            ArenaCreate { arena, class, size, grain, .. } => log.write_text(ARENA_CREATE,
                [or_null(arena), size as u64, grain as u64], class.as_bytes()),
            ArenaDestroy { arena, .. } => log.write(ARENA_DESTROY, [arena.get()]),
            ArenaExtend { arena, size, .. } => log.write(ARENA_EXTEND, [arena.get(), size as u64]),
            CommitLimit { arena, limit, refused, .. } =>
                log.write(COMMIT_LIMIT, [arena.get(), limit as u64, refused.into()]),
            SpareLimit { arena, limit, .. } => log.write(SPARE_LIMIT, [arena.get(), limit as u64]),
            SpareFraction { arena, fraction, .. } =>
                log.write(SPARE_FRACTION, [arena.get(), fraction.to_bits()]),
            PoolCreate { pool, arena, class, .. } => log.write_text(kind::POOL_CREATE,
                [or_null(pool), arena.get()], class.map_or(String::new(), Class::to_string).as_bytes()),
            PoolDestroy { pool, .. } => log.write(kind::POOL_DESTROY, [pool.get()]),
            PoolReset { pool, .. } => log.write(kind::POOL_RESET, [pool.get()]),
            PointCreate { point, pool, rank, .. } => log.write(POINT_CREATE,
                [point.get(), pool.get(), rank.map_or(u64::MAX, |rank| rank as u64)]),
            PointDestroy { point, .. } => log.write(POINT_DESTROY, [point.get()]),
            Label { identity, text, .. } =>
                log.write_text(kind::LABEL, [identity.get()], text.as_bytes()),

            _ if !self.detail => {}
            ExtentGrant { pool, address, size, .. } =>
                log.write(kind::EXTENT_GRANT, [pool.get(), address as u64, size as u64]),
            ExtentReturn { pool, address, size, .. } =>
                log.write(kind::EXTENT_RETURN, [pool.get(), address as u64, size as u64]),
            BufferFill { point, address, size, .. } =>
                log.write(BUFFER_FILL, [point.get(), address as u64, size as u64]),
            BufferEmpty { point, unused, .. } =>
                log.write(BUFFER_EMPTY, [point.get(), unused as u64]),
            _ => tracing::warn!("heapreplay-recorder is too old to log {operation:?}"),
        }
    }
}
