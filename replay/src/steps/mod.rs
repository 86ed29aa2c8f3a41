//! Steps: a trace's events over dense slot numbers, and the tape that stores them.

mod codec;
mod lives;
mod moment;
mod step;
mod tape;
mod translate;

pub(crate) use self::lives::Lives;
pub(crate) use self::moment::Moment;
pub(crate) use self::step::{ArenaId, ArenaKind, Batches, Block, Op, PointId, PoolId, Slot, Step};
pub(crate) use self::tape::{Player, Shape, Tape};
pub(crate) use self::translate::{
    MAX_LISTED_POOLS, Process, ProcessChoice, Source, Steps, Summary, is_counted,
};
