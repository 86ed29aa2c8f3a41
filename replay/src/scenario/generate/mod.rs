//! Generates traces that look for an allocator's faults. Each kind of trace is a [`Workload`].

mod builder;
mod combinations;
mod contract;
mod cycles;
mod pools;
mod random;
mod sweeps;
mod threads;
mod traits;

pub(super) use self::builder::Builder;
pub(super) use self::sweeps::SWEPT_SIZES;
pub(super) use self::traits::Traits;

/// One kind of generated trace. The names are JSON keys.
#[derive(Debug, serde::Serialize)]
pub(super) struct Workload {
    /// The kind of check that it is listed under.
    pub(super) group: &'static str,
    pub(super) name: &'static str,
    #[serde(skip)]
    pub(super) suits: fn(&Traits) -> bool,
    #[serde(skip)]
    pub(super) write: fn(&mut Builder<'_>),
}

macro_rules! workloads {
    ($($group:literal $name:literal $write:path, if $suits:expr;)*) => {
        /// One round. Quick ones come first, and the groups take turns, so that a short run has some
        /// of each.
        pub(super) const WORKLOADS: &[Workload] = &[
            $(Workload { name: $name, group: $group, suits: $suits, write: $write },)*
        ];
    };
}

workloads! {
    "contract" "entry points" contract::entry_points, if |_| true;
    "contract" "refusals" contract::refusals, if |_| true;
    "sweeps" "small boundaries" sweeps::small_boundaries, if |_| true;
    "sweeps" "alignments" sweeps::alignments, if |_| true;
    "sweeps" "dirty memory" sweeps::dirty_memory, if |_| true;
    "sweeps" "small resizes" sweeps::small_resizes, if |_| true;
    "random work" "mixed calls" random::mixed, if |_| true;
    "contract" "exhaustion" contract::exhaustion, if |it| it.may_be_fixed();
    "leaks" "largest block" cycles::largest_block, if |it| it.must_merge;
    "random work" "pool operations" pools::operations, if |it| it.has_pool_operations;
    "random work" "server" threads::server, if |it| it.is_thread_safe;
    "races" "racing server" threads::racing_server, if |it| it.is_thread_safe;
    "leaks" "cycles" cycles::on_one_thread, if |it| it.shows_leaks;
    "sweeps" "large boundaries" sweeps::large_boundaries, if |it| it.largest > SWEPT_SIZES;
    "sweeps" "resizes across boundaries" sweeps::resizes_across, if |_| true;
    "random work" "short-lived threads" threads::short_lived, if |it| it.is_thread_safe;
    "leaks" "cycles with remote frees" cycles::remote_frees, if |it| it.shows_leaks && it.is_thread_safe;
    "random work" "fork" threads::forking, if |it| it.is_malloc;
    "sweeps" "combinations" combinations::all, if |_| true;
    "sweeps" "every size" sweeps::every_size, if |_| true;
    "random work" "runs of one size" random::runs, if |_| true;
    "races" "racing pipeline" threads::racing_pipeline, if |it| it.is_thread_safe;
    "leaks" "cycles of threads" cycles::short_lived_threads, if |it| it.shows_leaks && it.is_thread_safe;
    "random work" "phases" random::phases, if |_| true;
    "random work" "producer and consumer" threads::pipeline, if |it| it.is_thread_safe;
    "leaks" "cycles of large blocks" cycles::large_blocks, if |it| it.shows_leaks;
    "races" "racing forks" threads::racing_forks, if |it| it.is_malloc;
    "random work" "long run" random::long_run, if |it| it.takes_back;
}
