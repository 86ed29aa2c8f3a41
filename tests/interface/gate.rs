//! The public items of `heapreplay`.

use std::alloc::System;
use std::fmt::{Debug, Display};
use std::path::PathBuf;
use std::time::Duration;

use heapreplay::Report;

use super::pools::Minimal;

type Gate = heapreplay::Gate<'static>;

signatures! {
    Gate::new => fn(&str, fn() -> Minimal) -> Gate;
    Gate::global => fn(&str, &'static System) -> Gate;
    Gate::bless => fn(Gate, bool) -> Gate;
    Gate::shrink_into => fn(Gate, PathBuf) -> Gate;
    Gate::timeout => fn(Gate, Duration) -> Gate;
    Gate::verify => fn(&Gate, PathBuf) -> Report;
    Gate::check => fn(&Gate, PathBuf) -> Report;
    Gate::race => fn(Gate, bool) -> Gate;
    Gate::seed => fn(Gate, u64) -> Gate;
    Gate::fuzz => fn(Gate, Duration) -> Report;
    Gate::verify_text => fn(&Gate, &str) -> Report;
    Report::passed => fn(&Report) -> bool;
    Report::assert_passed => fn(&Report);
}

traits! {
    Report: [Debug + Display];
}
