//! The one loop that replays steps, on one thread or on several.
//!
//! A [`Replay`] runs the loop. It gives the steps to an [`Engine`], which makes the calls, while a
//! [`Watcher`] measures or checks them. What comes of it is an [`Outcome`].

mod adapted;
mod apart;
mod arenas;
mod crew;
mod executor;
mod extents;
mod finding;
mod meter;
mod outcome;
mod placement;
mod pointers;
mod points;
mod progress;
mod replay;
mod time;
mod watcher;
mod window;

pub(crate) use self::adapted::AdaptedHeap;
pub(crate) use self::apart::Apart;
pub(crate) use self::executor::Engine;
use self::executor::{HeapList, failed, put};
pub(crate) use self::extents::ExtentCoverage;
pub(crate) use self::finding::{Breach, Cause, CodeAddress, Fault, Finding, Reported};
pub(crate) use self::meter::PoolFigures;
pub(crate) use self::outcome::Outcome;
pub(crate) use self::placement::{PlacementCheck, Placements};
pub(crate) use self::progress::{Cursor, MAX_THREADS, Progress};
pub(crate) use self::replay::{Replay, Threads};
pub(crate) use self::time::Clock;
pub(crate) use self::watcher::{Performed, Stop, Watcher};
use crate::allocator::ClassChoice;
