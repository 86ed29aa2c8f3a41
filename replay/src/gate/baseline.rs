//! `TRACE.baseline`: the figures of one trace, for each allocator that was blessed on it.

use std::collections::BTreeMap;
use std::fs::File;
use std::path::{Path, PathBuf};

use heapreplay_pools::Class;
use serde::{Deserialize, Serialize};

use super::held::Held;
use super::{printable, toml_file};
use crate::Error;
#[cfg(feature = "cli")]
use crate::allocator::{Allocator, Setup};
use crate::engine::Outcome;
use crate::steps::Summary;
use crate::system::output;
use crate::verify::Checks;

const EXTENSION: &str = "baseline";
const HEADING: &str =
    "# What `replay check` expects of the trace beside this file. --bless rewrites it.";
/// How many pools have a line of their own.
const POOLS_LISTED: usize = 16;

#[derive(Debug, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub(crate) struct Baseline {
    version: u32,
    pub(super) allocators: BTreeMap<String, Figures>,
}

/// What repeats when one trace is replayed on one allocator.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub(crate) struct Figures {
    pub(super) peak_footprint_bytes: Option<u64>,
    /// Of an allocator that cannot tell its own footprint.
    pub(super) peak_page_bytes: Option<u64>,
    pub(super) placements: Option<String>,
    pub(super) complete: bool,
    /// Of a library that cannot tell its footprint.
    pub(super) held: Option<Held>,
    pub(super) counts: BTreeMap<String, u64>,
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub(super) discards: BTreeMap<String, u64>,
    /// Peak footprints, which show where a change lies.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub(super) pools: BTreeMap<String, u64>,
}

impl Figures {
    /// A footprint that `is_inferred` from where the blocks lie misses any growth between them.
    pub(super) fn new(summary: &Summary, outcome: &Outcome<Checks>, is_inferred: bool) -> Figures {
        let (events, calls, usage) = (&summary.events, &summary.calls, &outcome.seen.usage);
        let counts = [
            ("events", events.total),
            ("replayed", events.replayed),
            ("discarded", events.discarded),
            ("unknown", events.unknown),
            ("allocs", calls.allocs),
            ("frees", calls.frees),
            ("reallocs", calls.reallocs),
            ("truncations", calls.truncations),
            ("threads", calls.threads),
            ("peak_live_bytes", calls.peak_live_bytes),
            ("end_live_bytes", calls.end_live_bytes),
        ];
        let listed = if outcome.pools.len() > 1 {
            POOLS_LISTED
        } else {
            0
        };
        let pools = (1..).zip(&outcome.pools).take(listed);
        Figures {
            peak_footprint_bytes: usage.peak_footprint,
            peak_page_bytes: (usage.peak_footprint.is_none() || is_inferred)
                .then_some(usage.peak_page_bytes),
            placements: usage.placements.map(|digest| format!("{digest:016x}")),
            complete: summary.incomplete.is_none(),
            held: None,
            counts: counts
                .into_iter()
                .map(|(name, count)| (name.to_owned(), count))
                .collect(),
            discards: summary.discards.clone(),
            pools: pools
                .map(|(n, pool)| {
                    (
                        format!("{n:02}-{}", pool.class.as_ref().map_or("own", Class::name)),
                        pool.peak_footprint,
                    )
                })
                .collect(),
        }
    }
}

/// The entries that may hold an allocator's figures, of which blessing writes the first. Variables
/// that it inherits are in that one's name, as if they were its settings. The next is without them.
#[cfg(feature = "cli")]
pub(crate) fn entries_of(
    allocator: &Allocator,
    setup: Option<&Setup>,
    pools: &[String],
) -> Vec<String> {
    let plain = allocator.baseline_name();
    let mut whole = plain.clone();
    for (name, value) in setup.map_or(&[][..], Setup::inherited) {
        whole += &format!(
            "{}{name}={value}",
            if whole.contains(':') { ',' } else { ':' }
        );
    }
    // Some pools have other figures than the whole trace.
    let pools = String::from_iter(pools.iter().map(|it| format!(" --pool {it}")));
    let mut entries = vec![whole + &pools, plain + &pools];
    entries.dedup();
    entries
}

pub(super) fn path_for(trace: &Path) -> PathBuf {
    trace.with_added_extension(EXTENSION)
}

/// The trace that a file is the baseline of, if it is named like one.
pub(super) fn trace_of(path: &Path) -> Option<PathBuf> {
    (path.extension()? == EXTENSION).then(|| path.with_extension(""))
}

impl Baseline {
    /// A file that is not there has no entries.
    pub(crate) fn read(path: &Path) -> Result<Baseline, Error> {
        if !path.try_exists().map_err(Error::io(printable(path)))? {
            return Ok(Baseline {
                version: toml_file::VERSION,
                allocators: BTreeMap::new(),
            });
        }
        toml_file::read(path, "restore the file, or delete it and bless again")
    }

    /// Sets one allocator's entry and keeps the others, also those being blessed at the same time.
    pub(super) fn bless(trace: &Path, allocator: &str, figures: &Figures) -> Result<(), Error> {
        // The baseline is replaced rather than rewritten, so the lock is on the trace.
        let lock = File::open(trace).and_then(|file| file.lock().map(|()| file));
        let lock = lock.map_err(Error::io(printable(trace)))?;
        let result = Baseline::update(&path_for(trace), allocator, figures);
        // Closing is not enough while a forked process shares the descriptor.
        result.and(lock.unlock().map_err(Error::io(printable(trace))))
    }

    fn update(path: &Path, allocator: &str, figures: &Figures) -> Result<(), Error> {
        let mut baseline = Baseline::read(path)?;
        baseline
            .allocators
            .insert(allocator.to_owned(), figures.clone());
        let text = toml::to_string(&baseline).map_err(std::io::Error::other);
        output::write_file(path, |file| {
            let written = text.and_then(|text| write!(file, "{HEADING}\n{text}"));
            written.map_err(Error::io(printable(path)))
        })
    }
}
