//! Call sites: the stacks of a trace, and their names.
//!
//! A [`Place`] is an address within a module. [`Stacks`] keeps the places of each stack while a
//! trace is read. [`Names`] looks them all up afterwards: a place becomes one [`Frame`], or several
//! where functions were inlined. A [`Site`] is the few frames that tell one caller from another.
//!
//! [`LiveNames`] puts the names into a log while it is recorded, and [`StoredNames`] reads them back.

mod advice;
mod debug_files;
mod frame;
mod functions;
mod held_files;
mod matching;
mod names;
mod naming;
mod plumbing;
mod processes;
pub(crate) mod profile;
mod stacks;
mod stored;
mod symbols;
mod tally;

pub(crate) use advice::{no_stacks, no_stacks_advice};
pub(crate) use frame::{Frame, LONGEST_PATH, Module, Place};
pub(crate) use functions::{Functions, translate_apart};
pub(crate) use matching::{Matched, Matcher, UNNAMED};
pub(crate) use names::{NO_STACK, Names, SITE_DEPTH, Site};
pub(crate) use naming::{LiveNames, NewPlaces};
pub(crate) use processes::ProcessStacks;
pub(crate) use stacks::Stacks;
pub(crate) use stored::StoredNames;
pub(crate) use symbols::frames_in_file;
pub(crate) use tally::{SHORT_LIFE, Tally, Totals};
