//! Steps: a trace's events over dense slot numbers, and the tape that stores them.

mod codec;
mod directive;
mod facts;
mod function;
mod lifetimes;
mod lives;
mod moment;
pub(crate) mod pages;
mod shared;
mod step;
mod tape;
mod tape_writer;
mod translate;
pub(crate) mod tree;

pub(crate) use self::directive::{Attempt, Directive, Via};
pub(crate) use self::facts::TraceFacts;
pub(crate) use self::function::{Function, Parameter, malloc_alignment, size_in_c};
pub(crate) use self::lifetimes::Lifetimes;
pub(crate) use self::lives::Lives;
pub(crate) use self::moment::Moment;
pub(crate) use self::shared::{ProcessBlocks, SharedBlocks};
pub(crate) use self::step::{
    ArenaId, ArenaKind, Batches, Block, Control, Op, PointId, PoolId, Slot, Step,
};
pub(crate) use self::tape::{Player, Shape, Tape, TapeSteps, Translation};
pub(crate) use self::translate::lenient::LenientSteps;
pub(crate) use self::translate::{
    CallCounts, Environment, EventCounts, HeapKind, Leftovers, Linkage, MAX_LISTED_POOLS, Miss,
    Process, ProcessChoice, ProcessEnd, RecordedAllocator, Recording, Sink, Source, Steps, Summary,
    TraceError, TreePeak, is_counted,
};
