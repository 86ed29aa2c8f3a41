//! What we ask of Linux: processes, threads, clocks, files, resident memory and limits.

pub(crate) mod child;
pub(crate) mod clock;
pub(crate) mod machine;
pub(crate) mod output;
pub(crate) mod resident;
pub(crate) mod thread;
pub(crate) mod units;
pub(crate) mod wire;
