//! The variables of the tcmalloc in gperftools.

use super::Form::{Bytes, Count, Flag, Real, Text};
use super::{ANY, BYTES, COUNT, Form, Setting, Table, Version, heap, manual};

pub(super) const TABLE: Table = Table {
    settings: SETTINGS,
    newest: Version(2, 18, 1),
    prefixes: &["TCMALLOC_"],
    list: None,
    example: "TCMALLOC_RELEASE_RATE=10",
};

const fn memfs(name: &'static str, form: Form) -> Setting {
    manual(name, form, "takes memory from a file system of huge pages")
}

const fn debug(name: &'static str, form: Form) -> Setting {
    manual(name, form, "controls the debugging build")
}

#[rustfmt::skip]
const SETTINGS: &[Setting] = &[
    heap("TCMALLOC_RELEASE_RATE", Real, "how fast free pages are returned")
        .useful(&["100", "10", "0"]).major(),
    heap("TCMALLOC_AGGRESSIVE_DECOMMIT", Flag, "returns free pages at once").since(2, 2, 0)
        .useful(&["true"]).major(),
    heap("TCMALLOC_MAX_TOTAL_THREAD_CACHE_BYTES", Bytes(512 << 10, 1 << 30), "the most that all threads cache")
        .useful(&["1048576", "8388608", "268435456"]).for_threads(),
    heap("TCMALLOC_TRANSFER_NUM_OBJ", Count(1, ANY), "blocks moved to or from a thread's cache at a time")
        .useful(&["8", "512"]),
    heap("TCMALLOC_HEAP_LIMIT_MB", COUNT, "limits the heap, in MiB").since(2, 1, 0),
    heap("TCMALLOC_DISABLE_MEMORY_RELEASE", Flag, "never returns pages").since(2, 1, 0),
    heap("TCMALLOC_SKIP_SBRK", Flag, "takes no memory by sbrk"),
    heap("TCMALLOC_SKIP_MMAP", Flag, "takes no memory by mmap"),
    heap("TCMALLOC_SAMPLE_PARAMETER", BYTES, "bytes between sampled allocations"),
    manual("TCMALLOC_OVERRIDE_PAGESIZE", BYTES, "overrides the system's page size").since(2, 11, 0),
    manual("TCMALLOC_ENABLE_SIZED_DELETE", Flag, "uses the size that delete gives").since(2, 5, 0),
    manual("TCMALLOC_LARGE_ALLOC_REPORT_THRESHOLD", BYTES, "reports blocks of this size").until(2, 18, 0),
    manual("TCMALLOC_DEVMEM_START", COUNT, "takes physical memory").until(2, 16, 0),
    manual("TCMALLOC_DEVMEM_LIMIT", COUNT, "takes physical memory").until(2, 16, 0),
    manual("TCMALLOC_STACKTRACE_METHOD", Text, "chooses how stacks are taken").since(2, 2, 0),
    manual("TCMALLOC_STACKTRACE_METHOD_VERBOSE", Flag, "prints how stacks are taken").since(2, 2, 0),
    memfs("TCMALLOC_MEMFS_MALLOC_PATH", Text),
    memfs("TCMALLOC_MEMFS_LIMIT_MB", COUNT),
    memfs("TCMALLOC_MEMFS_ABORT_ON_FAIL", Flag),
    memfs("TCMALLOC_MEMFS_IGNORE_MMAP_FAIL", Flag),
    memfs("TCMALLOC_MEMFS_MAP_PRIVATE", Flag),
    memfs("TCMALLOC_MEMFS_DISABLE_FALLBACK", Flag).since(2, 8, 0),
    debug("TCMALLOC_TRACE", Flag),
    debug("TCMALLOC_TRACE_FILE", Text),
    debug("TCMALLOC_PAGE_FENCE", Flag),
    debug("TCMALLOC_PAGE_FENCE_NEVER_RECLAIM", Flag),
    debug("TCMALLOC_PAGE_FENCE_READABLE", Flag).since(2, 10, 0),
    debug("TCMALLOC_RECLAIM_MEMORY", Flag),
    debug("TCMALLOC_MAX_FREE_QUEUE_SIZE", BYTES),
    debug("TCMALLOC_SYMBOLIZE_STACKTRACE", Flag),
];
