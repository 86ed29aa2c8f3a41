//! Independent pieces of work, a few at a time.

use rayon::iter::{ParallelBridge, ParallelIterator};

/// One job for each processor that we may use.
pub(crate) fn default_jobs() -> usize {
    std::thread::available_parallelism().map_or(1, usize::from)
}

/// How many jobs can each have a core, and not just one of its two hardware threads.
pub(crate) fn whole_cores() -> usize {
    let has_siblings =
        std::fs::read("/sys/devices/system/cpu/smt/active").is_ok_and(|it| it == b"1\n");
    (default_jobs() >> u32::from(has_siblings)).max(1)
}

/// Does `work` on each item, on up to `jobs` threads. The items are begun in their order, and the
/// results are in it too.
pub(crate) fn map<T: Sync, R: Send>(
    items: &[T],
    jobs: usize,
    work: impl Fn(&T) -> R + Sync,
) -> Vec<R> {
    let threads = jobs.min(items.len());
    let pool = (threads > 1).then(|| rayon::ThreadPoolBuilder::new().num_threads(threads).build());
    let Some(Ok(pool)) = pool else {
        return items.iter().map(work).collect();
    };
    let mut results: Vec<Option<R>> = items.iter().map(|_| None).collect();
    let queue = items.iter().zip(&mut results).par_bridge();
    pool.install(|| queue.for_each(|(item, result)| *result = Some(work(item))));
    results.into_iter().flatten().collect()
}
