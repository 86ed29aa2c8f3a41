//! Arenas, memory pools and allocation points.
//!
//! An [`Arena`] grants *extents* of memory to pools. An extent is a whole number of *grains*, the
//! arena's unit. A pool [`Class`] is a policy for cutting extents into *blocks*. Each class makes a
//! [`Heap`], a trait that your own allocator can implement too. A [`Pool`] shares a heap between
//! threads, and an [`AllocationPoint`] cuts blocks from a private *buffer* without taking the
//! pool's lock. An [`Observer`] is told of every operation.
//!
//! ```
//! use heapreplay_pools::{Arena, ArenaSettings, Pool};
//!
//! let arena = Arena::new(ArenaSettings::default())?;
//! let pool = Pool::new(&arena, &"mvff:extend-by=16K".parse()?)?;
//! let mut squares = hashbrown::HashMap::new_in(&pool);
//! squares.insert(12, 144);
//! assert_eq!(arena.in_use(), 16 << 10);
//! # Ok::<(), Box<dyn std::error::Error>>(())
//! ```
//!
//! # Checked mode
//!
//! With the feature `checked`, pools and allocation points panic at the first misuse, before it
//! reaches the heap. Each call then takes a backtrace, which costs microseconds. Without the feature
//! none of this is compiled. It catches:
//!
//! - a commit without a reserve, a second reserve, and a reserve that is never committed;
//! - a double free;
//! - a free, realloc or truncation with the wrong size, alignment or pool, or of something that is
//!   not a block;
//! - dropping a pool's last handle under a live allocation point.
//!
//! The message ends with the thread's last five transitions. Their backtraces are symbolised only
//! then.
//!
//! ```text
//! double free: free of block 0x7f5a40000000 in pool 2
//!   thread:   main (ThreadId(1))
//!   expected: live (40 bytes, aligned to 16)
//!   actual:   freed
//! this thread's last transitions, newest first:
//! #1 free of block 0x7f5a40000000 in pool 2: live (40 bytes, aligned to 16) -> freed
//!    ...
//!    3: app::main
//!              at ./src/main.rs:7:19
//! #2 alloc of block 0x7f5a40000000 in pool 2: absent -> live (40 bytes, aligned to 16)
//!    ...
//! ```

// Imports point down this list: point, pool, buffer, classes, class, arena, ranges, the rest.
mod arena;
mod buffer;
mod checked;
mod class;
mod classes;
mod error;
mod heap;
mod observer;
mod point;
mod pool;
mod ranges;
mod size;

pub use arena::{Arena, ArenaSettings, ExtentSource};
pub use class::Class;
pub use error::{Error, ParseError};
pub use heap::{FreeSupport, Heap};
pub use observer::{Identity, Observer, Operation, Rank};
pub use point::AllocationPoint;
pub use pool::Pool;

// These serve heapreplay's other crates, and are not part of the library's interface.
#[doc(hidden)]
pub use {buffer::Buffer, size::parse_size};

#[cfg(doctest)]
#[doc = include_str!("../../docs/pools.md")]
struct Manual;
