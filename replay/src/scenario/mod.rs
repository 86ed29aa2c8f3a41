//! Traces that we make ourselves.

pub(crate) mod shrink;
