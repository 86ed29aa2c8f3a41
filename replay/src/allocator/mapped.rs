//! The allocators in the files that a live program runs, and the variables that reach them.

use std::path::{Path, PathBuf};

use heapreplay_recorder::find_allocators;

use super::setup::own_variables;
use super::{Allocator, Family, Identity, Setting};
use crate::steps::{RecordedAllocator, Recording};

/// A copy of jemalloc, mimalloc or tcmalloc that a program has.
#[derive(Clone, Debug, PartialEq)]
pub(crate) struct MappedAllocator {
    pub(crate) identity: Identity,
    pub(crate) file: PathBuf,
    /// What it reads in place of `MALLOC_CONF`, if it is a jemalloc with a prefix.
    pub(crate) variable: Option<String>,
}

impl MappedAllocator {
    /// Those in these files. Of copies that read the same variables, it gives the first.
    pub(crate) fn in_files<'a>(files: impl Iterator<Item = &'a Path>) -> Vec<MappedAllocator> {
        let mut all: Vec<MappedAllocator> = Vec::new();
        for file in files {
            // A file may be gone by now, as code that was compiled on the fly is.
            for found in find_allocators(file).unwrap_or_default() {
                let identity = Identity::recorded(&RecordedAllocator {
                    name: found.name.into(),
                    version: found.version.as_str().into(),
                    path: Default::default(),
                });
                let variable = Some(found.variable).filter(|it| is_prefixed(it));
                let is_new = |new: &Identity| {
                    (all.iter())
                        .all(|it| (it.identity.family, &it.variable) != (new.family, &variable))
                };
                if let Some(identity) = identity.filter(is_new) {
                    all.push(MappedAllocator {
                        identity,
                        file: file.to_owned(),
                        variable,
                    });
                }
            }
        }
        all
    }

    /// Whether it reads the same variables as the allocator of a recorded heap.
    pub(crate) fn is_allocator_of(&self, heap: &Recording) -> bool {
        let identity = heap.allocator.as_ref().and_then(Identity::recorded);
        let variable = heap
            .linked
            .iter()
            .map(ToString::to_string)
            .find(|it| is_prefixed(it));
        identity.is_some_and(|it| it.family == self.identity.family) && variable == self.variable
    }

    /// Adds the variables that change these of its settings to those of a malloc library. What the
    /// user has in them stays, and is overridden by what follows it.
    pub(crate) fn set_beside(&self, malloc: &Allocator, changes: &[(&Setting, &str)]) -> Allocator {
        let family = self.identity.family;
        let spelt = family
            .changed(&[], changes)
            .into_iter()
            .map(|(name, value)| {
                let name = self.variable.clone().unwrap_or(name);
                let own = std::env::var(&name).unwrap_or_default();
                let is_added = family == Family::Jemalloc && !own.is_empty();
                (name, if is_added { own + "," + &value } else { value })
            });
        let variables = malloc.variables().iter().cloned().chain(spelt).collect();
        Allocator::of_library(malloc.library().unwrap_or_default(), variables)
    }
}

fn is_prefixed(variable: &str) -> bool {
    !["", "MALLOC_CONF"].contains(&variable)
}

impl Allocator {
    /// glibc, with the settings that our own environment gives it.
    pub(crate) fn of_environment() -> Allocator {
        Allocator::of_library("system", Family::Glibc.replayable(&own_variables()))
    }
}
