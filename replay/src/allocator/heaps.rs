//! A recorded program's heaps, as far as their settings go.
//!
//! Where allocators are linked in, a program has several kinds of heap. `-a` names the allocator of the
//! largest. After ` + ` it may give settings to the others, each by its family, as in
//! `mimalloc:MIMALLOC_PURGE_DELAY=0 + system:MALLOC_ARENA_MAX=1`.

use std::fmt;

use super::library::file_name;
use super::settings::Variable;
use super::{Allocator, Family, Identity, Setting};
use crate::steps::{HeapKind, Recording};

/// What stands between the set-ups of two heaps.
pub(super) const BESIDE: &str = " + ";
const JEMALLOC_LIST: &str = "MALLOC_CONF";

#[derive(Clone, Debug)]
pub(crate) struct RecordedHeap {
    pub(crate) kind: HeapKind,
    pub(crate) identity: Identity,
    /// The file that its allocator is linked into, if any.
    pub(crate) linked_into: Option<String>,
    /// What it reads in place of `MALLOC_CONF`. Settings here all have the usual name.
    list_variable: String,
    /// The settings that were compiled in, or that the program made its defaults.
    built_in: Vec<Variable>,
    /// Those that the program made by calls, which override any variable.
    fixed: Vec<Variable>,
    /// Those that it was started with.
    pub(crate) environment: Vec<Variable>,
    /// Whether its allocator turns huge pages off, which another version may have no setting for.
    pub(crate) refuses_huge_pages: bool,
}

impl RecordedHeap {
    /// None unless we know its allocator's family.
    pub(crate) fn new(recording: &Recording) -> Option<RecordedHeap> {
        let allocator = recording.allocator.as_ref()?;
        let (identity, kind) = (Identity::recorded(allocator)?, recording.heap_kind());
        let family = identity.family;
        let environment = family.replayable(&recording.settings);
        // A trace may not choose just any variable for a live run, or for a line to deploy.
        let is_in_name = |c: char| c.is_ascii_uppercase() || c.is_ascii_digit() || c == '_';
        let is_list = |it: &String| it.ends_with(JEMALLOC_LIST) && it.chars().all(is_in_name);
        let list_variable = kind.linked.iter().map(ToString::to_string).find(is_list);
        // jemalloc works this number out, unless it is told one.
        let cores = recording.machine.cores;
        let arenas = cores.map(|it| if it > 1 { it.saturating_mul(4) } else { 1 });
        let is_chosen =
            |(name, value): &&Variable| name != "narenas" || value.parse().ok() != arenas;
        let options = recording.options.iter().filter(is_chosen);
        Some(RecordedHeap {
            identity,
            linked_into: (kind.linked.is_some())
                .then(|| file_name(&allocator.path.to_string()).into()),
            list_variable: list_variable.unwrap_or(JEMALLOC_LIST.into()),
            built_in: identity.variables_for(options, &environment),
            fixed: identity.variables_for(recording.fixed_options.iter(), &[]),
            environment,
            refuses_huge_pages: recording.allocator_refuses_huge_pages(),
            kind,
        })
    }

    /// The variables that make an `installed` library behave as this heap's would with those `given`.
    pub(crate) fn variables_on(&self, installed: Identity, given: &[Variable]) -> Vec<Variable> {
        (self.identity).translate(installed, &[&self.built_in, given, &self.fixed].concat())
    }

    /// Its allocator's settings, as far as an `installed` library can show what they do.
    pub(crate) fn settings_on(&self, installed: Identity) -> Vec<&'static Setting> {
        let has_counterpart = |row: &&Setting| installed.counterparts(row).next().is_some();
        let is_free = |row: &&Setting| !self.identity.family.is_set_by(&self.fixed, row);
        self.identity
            .settings()
            .filter(has_counterpart)
            .filter(is_free)
            .collect()
    }

    /// Whether an installed library would not do as it does, given only the same variables.
    pub(crate) fn is_special(&self) -> bool {
        self.linked_into.is_some() || !self.built_in.is_empty() || !self.fixed.is_empty()
    }

    pub(crate) fn has_built_in(&self, setting: &Setting) -> bool {
        self.identity.family.is_set_by(&self.built_in, setting)
    }

    /// Whether it reads the variables that are set for a library of this family, whose heap is `main`.
    pub(crate) fn shares_variables(
        &self,
        family: Option<Family>,
        main: Option<&RecordedHeap>,
    ) -> bool {
        let main = main.filter(|it| Some(it.identity.family) == family);
        family == Some(self.identity.family)
            && main.map_or(JEMALLOC_LIST, |it| &it.list_variable) == self.list_variable
    }

    /// Its own name for a variable, from the usual one. The same exchange goes the other way.
    pub(super) fn rename<'a>(&'a self, name: &'a str) -> &'a str {
        match name {
            JEMALLOC_LIST => &self.list_variable,
            own if own == self.list_variable => JEMALLOC_LIST,
            other => other,
        }
    }

    /// The variables that it starts with under a set-up, if that changes any.
    pub(crate) fn changed_by(&self, allocator: &Allocator) -> Option<Vec<Variable>> {
        let mut parts = allocator.beside().into_iter();
        let own = parts.rfind(|it| it.family() == Some(self.identity.family))?;
        let all = [&self.environment, own.variables()].concat();
        Some(self.identity.translate(self.identity, &all))
    }
}

impl fmt::Display for RecordedHeap {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match &self.linked_into {
            Some(file) => write!(f, "{} in {}", self.identity, file.escape_debug()),
            None => self.identity.fmt(f),
        }
    }
}

impl Allocator {
    /// The set-ups of the program's other heaps.
    pub(crate) fn beside(&self) -> Vec<Allocator> {
        self.name
            .split(BESIDE)
            .skip(1)
            .flat_map(str::parse)
            .collect()
    }

    /// With these as the set-ups of the program's other heaps.
    pub(crate) fn with_beside(mut self, others: &[Allocator]) -> Allocator {
        let own = self.name.split(BESIDE).take(1);
        let names = own.chain(others.iter().map(|it| it.name.as_str()));
        self.name = Vec::from_iter(names).join(BESIDE);
        self
    }
}
