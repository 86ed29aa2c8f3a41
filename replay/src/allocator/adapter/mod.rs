//! A heap of the user's own: a library that exports the `heapreplay_heap_` functions of the header.

mod functions;

use serde::{Deserialize, Serialize};

pub(crate) use self::functions::{Functions, Pointer};
use self::functions::{NAMES, PREFIX};
use super::library;
use crate::Error;
use crate::steps::Shape;

const DEFAULT_ALIGNMENT: u64 = 16;
const MOST_ALIGNMENT: u64 = 1 << 20;
/// A buffer that the user has not sized has this many bytes at least...
pub(crate) const LEAST_AMPLE_BYTES: u64 = 1 << 20;
/// ...and this many times the live bytes, with so many more for each block.
const AMPLE_FACTOR: u64 = 8;
const AMPLE_BYTES_PER_BLOCK: u64 = 32;
const LEAST_CUT_BYTES: u64 = 1024;

/// An optional function, and another that it is of no use without.
const NEEDS: [(&str, &str); 9] = [
    ("free_unused", "fill"),
    ("fill", "free_part"),
    ("part_unit", "free_part"),
    ("arena_create", "create_in"),
    ("arena_destroy", "arena_create"),
    ("arena_extend", "arena_create"),
    ("arena_commit_limit", "arena_create"),
    ("arena_spare_limit", "arena_create"),
    ("arena_spare_fraction", "arena_create"),
];

/// What an adapter says of itself when it is asked.
#[derive(Clone, Copy, Debug, Default, Serialize, Deserialize)]
pub(crate) struct Declared {
    alignment: Option<u64>,
    is_thread_safe: bool,
}

#[derive(Clone, Debug)]
pub(crate) struct Adapter {
    /// The path, as the user gave it.
    pub(crate) library: String,
    /// What the user gave, less the size of the buffer.
    pub(crate) settings: String,
    /// Its functions, without the prefix.
    exports: Vec<String>,
    /// The default until a worker has asked.
    pub(super) declared: Declared,
}

impl Adapter {
    /// None if the file cannot be read, or exports none of an adapter's functions.
    pub(super) fn at(library: &str, settings: String) -> Result<Option<Adapter>, Error> {
        let exports = library::exports_after(library, PREFIX);
        if exports.is_empty() {
            return Ok(None);
        }
        let adapter = Adapter {
            library: library.to_owned(),
            settings,
            exports,
            declared: Declared::default(),
        };
        adapter.check_exports().map(|()| Some(adapter))
    }

    fn check_exports(&self) -> Result<(), Error> {
        let creator = ["create", "create_in"].into_iter().find(|it| self.has(it));
        let mut missing = Vec::from_iter(["alloc", "free"].into_iter().filter(|it| !self.has(it)));
        match (self.has_buffer(), creator) {
            (true, Some(creator)) => {
                let both = format!("{PREFIX}init and {PREFIX}{creator}");
                return Err(Error::new(format!(
                    "it exports both {both}; keep one of them"
                )));
            }
            (false, None) => missing.insert(0, "init or heapreplay_heap_create"),
            _ => {}
        }
        let is_unmet = |(it, other): &(&str, &str)| self.has(it) && !self.has(other);
        let (has, missing) = match NEEDS.into_iter().find(is_unmet) {
            _ if !missing.is_empty() => (&*self.exports[0], missing.join(", nor heapreplay_heap_")),
            Some((has, other)) => (has, other.to_owned()),
            None => return Ok(()),
        };
        Err(Error::new(format!(
            "it exports {PREFIX}{}, but not {PREFIX}{missing}; `replay record --print-header` declares them",
            has.escape_debug()
        )))
    }

    /// Warns of each export that has the prefix and is never called, as when it is misspelt.
    pub(crate) fn warn(&self) {
        for name in self
            .exports
            .iter()
            .filter(|it| !NAMES.contains(&it.as_str()))
        {
            let (library, name) = (self.library.escape_debug(), name.escape_debug());
            tracing::warn!("{library} exports {PREFIX}{name}, which is not in heapreplay.h");
        }
    }

    /// Whether it exports this function, which is named without the prefix.
    pub(crate) fn has(&self, function: &str) -> bool {
        self.exports.iter().any(|it| it == function)
    }

    /// Whether it makes one heap over a buffer, and not one for each pool.
    pub(crate) fn has_buffer(&self) -> bool {
        self.has("init")
    }

    pub(super) fn declare(&mut self, declared: Declared) -> Result<(), Error> {
        self.declared = declared;
        match self.alignment() {
            sound @ ..=MOST_ALIGNMENT if sound.is_power_of_two() => Ok(()),
            other => Err(Error::new(format!(
                "{PREFIX}alignment returns {other}, which is not a power of two up to 1M"
            ))),
        }
    }

    /// What it gives where the log names no alignment.
    pub(crate) fn alignment(&self) -> u64 {
        self.declared.alignment.unwrap_or(DEFAULT_ALIGNMENT)
    }

    pub(crate) fn is_thread_safe(&self) -> bool {
        self.declared.is_thread_safe
    }
}

/// The size of a heap's buffer.
#[derive(Clone, Copy, Debug)]
pub(crate) enum BufferSize {
    Given(u64),
    /// It is cut for as long as the heap refuses it, as some have a largest size.
    Ample(u64),
}

impl BufferSize {
    /// An ample one follows from the trace alone, so that baselines hold on any machine.
    pub(super) fn new(given: Option<u64>, shape: &Shape) -> BufferSize {
        let overhead = shape.slots as u64 * AMPLE_BYTES_PER_BLOCK;
        let ample = (shape.peak_live_bytes.saturating_add(overhead)).saturating_mul(AMPLE_FACTOR);
        let ample = ample.clamp(LEAST_AMPLE_BYTES, 1 << 46).next_power_of_two();
        given.map_or(BufferSize::Ample(ample), BufferSize::Given)
    }

    /// The sizes to offer a heap, until it takes one.
    pub(crate) fn to_try(self) -> impl Iterator<Item = u64> {
        let (BufferSize::Given(first) | BufferSize::Ample(first)) = self;
        let may_cut = matches!(self, BufferSize::Ample(_));
        let cut = move |&size: &u64| {
            (may_cut && size > LEAST_CUT_BYTES).then(|| size - size.next_power_of_two() / 16)
        };
        std::iter::successors(Some(first), cut)
    }
}
