//! mimalloc's variables. It reads their names in any case.
//!
//! Versions from 1.8.2 up to 2 are looked up as their twins in mimalloc 2: 1.8.2 as 2.1.2.

use super::ValueForm::{Count, Flag, Millis, Size};
use super::{ANY, COUNT, Setting, Version, heap};
use crate::allocator::catalogue::FamilyFacts;

pub(in crate::allocator) const FACTS: FamilyFacts = FamilyFacts {
    name: "mimalloc",
    files: &["libmimalloc.so.3", "libmimalloc.so.2", "libmimalloc.so"],
    packages: ["libmimalloc-dev", "mimalloc"],
    settings: SETTINGS,
    manual: "MIMALLOC_MAX_VABITS MIMALLOC_LIMIT_OS_ALLOC MIMALLOC_DISALLOW_OS_ALLOC \
        MIMALLOC_RESERVE_HUGE_OS_PAGES MIMALLOC_RESERVE_HUGE_OS_PAGES_AT MIMALLOC_VERBOSE \
        MIMALLOC_SHOW_STATS MIMALLOC_SHOW_ERRORS MIMALLOC_MAX_ERRORS MIMALLOC_MAX_WARNINGS \
        MIMALLOC_DESTROY_ON_EXIT MIMALLOC_VISIT_ABANDONED MIMALLOC_OS_TAG \
        MIMALLOC_RETRY_ON_OOM MIMALLOC_GUARDED_MIN MIMALLOC_GUARDED_MAX \
        MIMALLOC_GUARDED_PRECISE MIMALLOC_GUARDED_SAMPLE_RATE MIMALLOC_GUARDED_SAMPLE_SEED",
    flag_words: [&["0", "false", "no", "off"], &["1", "true", "yes", "on"]],
    newest: Version(3, 4, 1),
    prefixes: &["MIMALLOC_"],
    list: None,
    // Every version obeys this name, though the later ones prefer `MIMALLOC_PURGE_DELAY`.
    example: "MIMALLOC_RESET_DELAY=0",
};

const PURGE: &str = "use MIMALLOC_PURGE_DELAY, where 0 returns free pages at once";
const ALLOW_THP: Setting =
    heap("MIMALLOC_ALLOW_THP", Flag, "allows transparent huge pages").useful(&["0"]);
const GENERIC_COLLECT: Setting = heap(
    "MIMALLOC_GENERIC_COLLECT",
    Count(1, 1_000_000),
    "slow allocations between collections",
)
.useful(&["1000"]);
const LARGE_PAGES: Setting = heap("MIMALLOC_ALLOW_LARGE_OS_PAGES", Flag, "asks for huge pages")
    .alias("MIMALLOC_LARGE_OS_PAGES")
    .useful(&["1"]);
/// In these versions the default is 2, which allows only transparent huge pages. In 2.1.8 it is 1.
const LARGE_OR_TRANSPARENT_PAGES: Setting = Setting {
    form: Count(0, 2),
    ..LARGE_PAGES.useful(&["0", "1"])
};

#[rustfmt::skip]
const SETTINGS: &[Setting] = &[
    // Returning memory, up to 2.1.1.
    heap("MIMALLOC_PAGE_RESET", Flag, "lazily frees each page that empties").until(2, 1, 2).advice(PURGE),
    heap("MIMALLOC_RESET_DELAY", Millis(0), "how long free pages are kept").until(2, 0, 0)
        .useful(&["0"]).major(),
    heap("MIMALLOC_RESET_DECOMMITS", Flag, "returns pages at once, not lazily").until(2, 0, 0)
        .useful(&["1"]).major(),
    heap("MIMALLOC_SEGMENT_RESET", Flag, "lazily frees each segment that empties").until(2, 0, 0).advice(PURGE),
    heap("MIMALLOC_SEGMENT_CACHE", COUNT, "free segments that a thread keeps").until(2, 0, 0),
    heap("MIMALLOC_EAGER_REGION_COMMIT", Flag, "commits whole regions").until(2, 0, 0),
    heap("MIMALLOC_ABANDONED_PAGE_RESET", Flag, "returns a thread's free pages as it ends").until(2, 0, 0),
    heap("MIMALLOC_DECOMMIT_DELAY", Millis(0), "how long free pages are kept").alias("MIMALLOC_RESET_DELAY")
        .since(2, 0, 0).until(2, 1, 2).advice(PURGE).useful(&["0", "5", "1000"]).major(),
    heap("MIMALLOC_SEGMENT_DECOMMIT_DELAY", Millis(0), "how long free segments are kept")
        .successor("MIMALLOC_PURGE_DELAY")
        .since(2, 0, 0).until(2, 1, 2).advice(PURGE).useful(&["0"]).major(),
    heap("MIMALLOC_DECOMMIT_EXTEND_DELAY", Millis(0), "how much each free adds to the delay")
        .since(2, 0, 0).until(2, 1, 2),
    heap("MIMALLOC_ALLOW_DECOMMIT", Flag, "returns free pages").since(2, 0, 0).until(2, 1, 2).advice(PURGE)
        .useful(&["0"]),
    heap("MIMALLOC_ABANDONED_PAGE_DECOMMIT", Flag, "returns a thread's free pages as it ends")
        .alias("MIMALLOC_ABANDONED_PAGE_RESET").since(2, 0, 0).until(2, 1, 2).useful(&["1"]).for_threads(),

    // Returning memory, from 2.1.2.
    heap("MIMALLOC_PURGE_DELAY", Millis(-1), "how long free pages are kept").alias("MIMALLOC_RESET_DELAY")
        .since(2, 1, 2).useful(&["0", "10", "100", "-1"]).major(),
    heap("MIMALLOC_PURGE_DECOMMITS", Flag, "returns pages at once, not lazily")
        .alias("MIMALLOC_RESET_DECOMMITS").since(2, 1, 2),
    heap("MIMALLOC_ARENA_PURGE_MULT", COUNT, "multiplies the delay for whole segments").since(2, 1, 2),
    heap("MIMALLOC_PURGE_EXTEND_DELAY", Millis(0), "how much each free adds to the delay")
        .alias("MIMALLOC_DECOMMIT_EXTEND_DELAY").since(2, 1, 2).until(3, 0, 0),
    heap("MIMALLOC_ABANDONED_PAGE_PURGE", Flag, "returns a thread's free pages as it ends")
        .alias("MIMALLOC_ABANDONED_PAGE_RESET").since(2, 1, 2).until(3, 0, 0).useful(&["1"]).for_threads(),
    heap("MIMALLOC_MINIMAL_PURGE_SIZE", Size, "the least that is returned at a time").since(3, 1, 6),
    GENERIC_COLLECT.since(2, 2, 0).until(3, 0, 0),
    GENERIC_COLLECT.since(3, 0, 2).until(3, 0, 7),
    GENERIC_COLLECT.since(3, 1, 0),

    // Taking memory.
    heap("MIMALLOC_EAGER_COMMIT", Flag, "commits whole segments").until(3, 0, 0).useful(&["0"]),
    heap("MIMALLOC_EAGER_COMMIT_DELAY", COUNT, "a thread's first segments that are committed lazily")
        .until(3, 0, 0),
    heap("MIMALLOC_ARENA_EAGER_COMMIT", Count(0, 2), "commits whole arenas")
        .alias("MIMALLOC_EAGER_REGION_COMMIT").since(2, 1, 2).useful(&["0"]),
    heap("MIMALLOC_ARENA_RESERVE", Size, "the address space reserved at a time").since(2, 1, 2),
    heap("MIMALLOC_ARENA_MAX_OBJECT_SIZE", Size, "the largest block in an arena").since(3, 2, 7),
    heap("MIMALLOC_ARENA_IS_NUMA_LOCAL", Flag, "keeps an arena to one NUMA node").since(3, 3, 2),
    heap("MIMALLOC_DISALLOW_ARENA_ALLOC", Flag, "maps memory directly, with no arenas").since(2, 1, 4),
    heap("MIMALLOC_RESERVE_OS_MEMORY", Size, "memory reserved at the start"),
    heap("MIMALLOC_USE_NUMA_NODES", COUNT, "the most NUMA nodes to use"),
    heap("MIMALLOC_PAGE_COMMIT_ON_DEMAND", Count(0, 2), "commits a page as it fills").since(3, 0, 0).useful(&["1"]),
    heap("MIMALLOC_PAGEMAP_COMMIT", Flag, "commits the whole page map").since(3, 0, 0),

    // Huge pages.
    heap("MIMALLOC_LARGE_OS_PAGES", Flag, "asks for huge pages").until(2, 1, 2).useful(&["1"]),
    LARGE_PAGES.since(2, 1, 2).until(2, 1, 8),
    LARGE_OR_TRANSPARENT_PAGES.since(2, 1, 8).until(2, 2, 6),
    LARGE_PAGES.since(2, 2, 6).until(3, 0, 0),
    LARGE_OR_TRANSPARENT_PAGES.since(3, 0, 0).until(3, 2, 6),
    LARGE_PAGES.since(3, 2, 6),
    ALLOW_THP.since(2, 2, 6).until(3, 0, 0),
    ALLOW_THP.since(3, 1, 6).until(3, 3, 2),
    Setting { form: Count(0, 2), ..ALLOW_THP }.since(3, 3, 2),

    // Passing pages between threads.
    heap("MIMALLOC_MAX_SEGMENT_RECLAIM", COUNT, "how many abandoned segments are tried").until(3, 0, 0),
    heap("MIMALLOC_TARGET_SEGMENTS_PER_THREAD", COUNT, "the most segments that a thread keeps")
        .since(2, 1, 8).until(3, 0, 0),
    heap("MIMALLOC_ABANDONED_RECLAIM_ON_FREE", Flag, "a free adopts an abandoned segment")
        .since(2, 1, 4).until(3, 0, 2).useful(&["1", "0"]).for_threads(),
    heap("MIMALLOC_PAGE_RECLAIM_ON_FREE", Count(-1, 1), "a free adopts an abandoned page")
        .alias("MIMALLOC_ABANDONED_RECLAIM_ON_FREE").since(3, 0, 2).useful(&["1", "-1"]).for_threads(),
    heap("MIMALLOC_PAGE_FULL_RETAIN", Count(-1, 32), "full pages that a thread keeps")
        .since(3, 0, 0).useful(&["0"]),
    heap("MIMALLOC_PAGE_MAX_CANDIDATES", COUNT, "pages searched for the fullest").since(3, 0, 0),
    heap("MIMALLOC_PAGE_MAX_RECLAIM", Count(-1, ANY), "limits the pages that a thread takes back").since(3, 1, 0),
    heap("MIMALLOC_PAGE_CROSS_THREAD_MAX_RECLAIM", Count(-1, ANY), "limits the pages adopted from other threads")
        .since(3, 1, 0),
];
