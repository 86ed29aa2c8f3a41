//! The allocator that a trace says its program ran on.

use super::settings::Variable;
use super::{Allocator, Family};

impl Allocator {
    /// The installed library of the family that a trace names, with the trace's settings and none
    /// of the user's. Text from a trace is not trusted: `path` only helps to tell the family, and
    /// settings that could write files or abort are left out.
    pub(crate) fn recorded(name: &str, path: &str, settings: &[Variable]) -> Option<Allocator> {
        let file = path.rsplit('/').next().unwrap_or_default();
        let is_its_file = |family: &Family| file.starts_with(&format!("lib{}", family.name()));
        let family = Family::named(name).or_else(|| Family::ALL.into_iter().find(is_its_file))?;
        // jemalloc reads the program's symbol `malloc_conf`, and then the variable.
        let (symbol, variables): (Vec<_>, Vec<_>) = settings
            .iter()
            .cloned()
            .partition(|(name, _)| name == "malloc_conf");
        let symbol = symbol
            .into_iter()
            .map(|(name, value)| (name.to_uppercase(), value));
        let settings = family.replayable(&Vec::from_iter(symbol.chain(variables)));
        Some(Allocator::of_library(family.name(), settings))
    }

    /// The same library, with the settings of a [recorded](Allocator::recorded) one, or with none.
    pub(crate) fn with_settings_of(&self, recorded: Option<&Allocator>) -> Allocator {
        let settings = recorded.map_or(&[][..], Allocator::variables);
        Allocator::of_library(self.library().unwrap_or_default(), settings.to_vec())
    }

    /// Of a recorded one: the variables that it has with fewer entries than the program did.
    pub(crate) fn shortened(&self, recorded: &[Variable]) -> Vec<&str> {
        let is_shorter = |(name, kept): &&Variable| {
            let whole = recorded.iter().filter(|it| it.0 == *name);
            let mut parts = whole.flat_map(|it| it.1.split([',', ':']));
            parts.any(|part| !kept.contains(part))
        };
        let shorter = self.variables().iter().filter(is_shorter);
        shorter.map(|(name, _)| name.as_str()).collect()
    }
}
