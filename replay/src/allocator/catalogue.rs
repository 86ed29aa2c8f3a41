//! The catalogue of the malloc libraries that we know: their names, files, packages and variables.

use std::fmt;

use serde::{Deserialize, Serialize};

use super::Version;
use super::library::file_name;
use super::settings::{ListVariable, Setting, glibc, jemalloc, mimalloc, tcmalloc};
use crate::Error;

/// A library whose settings we know, in any version or build.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) enum Family {
    Glibc,
    Jemalloc,
    Mimalloc,
    /// The one in gperftools.
    Tcmalloc,
}

/// All that we know of one family.
pub(crate) struct FamilyFacts {
    /// Its name after `-a`.
    pub(super) name: &'static str,
    /// The loader looks for each where this distribution keeps libraries. The C library needs none.
    pub(crate) files: &'static [&'static str],
    /// Its package in Debian, and in Fedora.
    pub(super) packages: [&'static str; 2],
    /// The settings that change how memory is laid out, kept or returned.
    pub(super) settings: &'static [Setting],
    /// The names of those that print, write files, abort or take the machine's reserved pages. They
    /// are for the user alone to set, and never for a trace.
    pub(super) manual: &'static str,
    /// The latest version that those two were checked against.
    pub(super) newest: Version,
    /// How the names of its variables begin.
    pub(super) prefixes: &'static [&'static str],
    pub(super) list: Option<ListVariable>,
    /// The words that turn a flag off, and those that turn it on.
    pub(super) flag_words: [&'static [&'static str]; 2],
    /// A variable to show as an example.
    pub(super) example: &'static str,
}

impl Family {
    pub(crate) const ALL: [Family; 4] = [
        Family::Glibc,
        Family::Jemalloc,
        Family::Mimalloc,
        Family::Tcmalloc,
    ];

    pub(crate) const fn facts(self) -> &'static FamilyFacts {
        match self {
            Family::Glibc => &glibc::FACTS,
            Family::Jemalloc => &jemalloc::FACTS,
            Family::Mimalloc => &mimalloc::FACTS,
            Family::Tcmalloc => &tcmalloc::FACTS,
        }
    }

    /// Its name after `-a`.
    pub(crate) const fn name(self) -> &'static str {
        self.facts().name
    }

    pub(crate) fn named(name: &str) -> Option<Family> {
        Family::ALL.into_iter().find(|family| family.name() == name)
    }

    /// The family that a library's file is named after.
    pub(super) fn of_file(path: &str) -> Option<Family> {
        let is_its_file = |it: &Family| file_name(path).starts_with(&format!("lib{}", it.name()));
        Family::ALL[1..].iter().copied().find(is_its_file)
    }

    pub(crate) fn not_installed(self) -> Error {
        let [debian, fedora] = self.facts().packages;
        Error::new(format!(
            "{self} is not installed: install {debian} (Debian, Ubuntu) or {fedora} (Fedora), or give \
             -a the path of its library"
        ))
    }

    /// Whether its `calloc` writes zeros even to pages that are fresh from the system.
    pub(crate) fn writes_fresh_calloc(self) -> bool {
        matches!(self, Family::Mimalloc | Family::Tcmalloc)
    }
}

impl fmt::Display for Family {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(if *self == Family::Glibc {
            "glibc"
        } else {
            self.name()
        })
    }
}
