//! glibc's tunables, and the older variables that set some of them.

use super::ValueForm::{Bytes, Count};
use super::{ANY, BYTES, COUNT, ListVariable, Setting, Version, heap};
use crate::allocator::catalogue::FamilyFacts;

pub(in crate::allocator) const FACTS: FamilyFacts = FamilyFacts {
    name: "system",
    files: &[],
    packages: ["libc6", "glibc"],
    settings: SETTINGS,
    manual: "glibc.malloc.check MALLOC_CHECK_",
    flag_words: [&[], &[]],
    newest: Version(2, 43, 0),
    prefixes: &["MALLOC_", "GLIBC_TUNABLES"],
    list: Some(ListVariable {
        name: "GLIBC_TUNABLES",
        separator: ":",
        equals: "=",
    }),
    example: "MALLOC_ARENA_MAX=1",
};

/// How the names of the tunables begin that are not malloc's. We pass those on unchecked.
pub(super) const OTHER_TUNABLES: [&str; 6] = [
    "glibc.cpu.",
    "glibc.elision.",
    "glibc.gmon.",
    "glibc.mem.",
    "glibc.pthread.",
    "glibc.rtld.",
];

const MMAP_THRESHOLD: Setting = heap(
    "glibc.malloc.mmap_threshold",
    Bytes(-1, ANY),
    "blocks of this size get mappings of their own",
)
.alias("MALLOC_MMAP_THRESHOLD_")
.useful(&["131072", "8192", "32768", "1048576", "33554432"])
.major();
const HUGETLB: Setting = heap("glibc.malloc.hugetlb", COUNT, "asks for huge pages");
const TCACHE_MAX: Setting = heap(
    "glibc.malloc.tcache_max",
    Bytes(0, 1032),
    "the largest block that a thread caches",
)
.useful(&["128"]);
const TCACHE_COUNT: Setting = heap(
    "glibc.malloc.tcache_count",
    Count(0, 65535),
    "how many blocks of each size a thread caches",
)
.useful(&["0", "127"]);

#[rustfmt::skip]
const SETTINGS: &[Setting] = &[
    heap("glibc.malloc.arena_max", Count(1, ANY), "the most arenas that threads share")
        .alias("MALLOC_ARENA_MAX").useful(&["1", "2", "4"]).major().for_threads(),
    heap("glibc.malloc.arena_test", Count(1, ANY), "how many arenas exist before the cores limit them")
        .alias("MALLOC_ARENA_TEST"),
    Setting { form: Bytes(0, 32 << 20), ..MMAP_THRESHOLD }.until(2, 35, 0),
    MMAP_THRESHOLD.since(2, 35, 0),
    heap("glibc.malloc.mmap_max", Count(0, i32::MAX as i64), "the most blocks with mappings of their own")
        .alias("MALLOC_MMAP_MAX_").useful(&["0"]),
    heap("glibc.malloc.trim_threshold", Bytes(-1, ANY), "free bytes at the heap's top that are kept")
        .alias("MALLOC_TRIM_THRESHOLD_").useful(&["0", "4194304", "268435456"]),
    heap("glibc.malloc.top_pad", BYTES, "extra bytes taken whenever the heap grows")
        .alias("MALLOC_TOP_PAD_").useful(&["0", "16777216"]),
    TCACHE_MAX.since(2, 26, 0).until(2, 42, 0),
    Setting { form: Bytes(0, (4 << 20) - 24), ..TCACHE_MAX }.since(2, 42, 0),
    Setting { form: Count(0, 127), ..TCACHE_COUNT }.since(2, 26, 0).until(2, 30, 0),
    TCACHE_COUNT.since(2, 30, 0),
    heap("glibc.malloc.tcache_unsorted_limit", COUNT, "how many free blocks are sorted to fill a thread's cache")
        .since(2, 26, 0),
    heap("glibc.malloc.mxfast", Bytes(0, 160), "the largest block that is freed without merging")
        .since(2, 30, 0).until(2, 43, 0).useful(&["0"]),
    HUGETLB.since(2, 35, 0).until(2, 43, 0).useful(&["1"]),
    // On aarch64 the default is now 1.
    HUGETLB.since(2, 43, 0).useful(&["0", "1"]),
    heap("glibc.malloc.perturb", Count(0, 255), "fills new and freed blocks").alias("MALLOC_PERTURB_"),
    heap("glibc.malloc.check", Count(0, 3), "checks the heap").alias("MALLOC_CHECK_").until(2, 34, 0)
        .advice("it needs libc_malloc_debug.so.0, whose path you can give to -a"),
];
