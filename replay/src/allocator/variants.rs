//! The same allocator with other settings. A library's `identity` says which settings it has.

use super::choice::DEFAULT_GRAIN;
use super::settings::{Variable, pools};
use super::{
    Allocator, AllocatorKind, ClassChoice, Family, Identity, Setting, joined, split_buffer_size,
};
use crate::Error;

impl Allocator {
    /// The installed library of the family that a trace names, with the trace's settings and none
    /// of the user's. Text from a trace is not trusted: `path` only helps to tell the family, and
    /// settings that could write files or abort are left out.
    pub(crate) fn recorded(name: &str, path: &str, settings: &[Variable]) -> Option<Allocator> {
        let family = Family::named(name).or(Family::of_file(path))?;
        // jemalloc reads the program's symbol `malloc_conf`, and then the variable.
        let symbol = settings.iter().filter(|it| it.0 == "malloc_conf");
        let symbol = symbol.map(|(name, value)| (name.to_uppercase(), value.clone()));
        let all = Vec::from_iter(symbol.chain(settings.iter().cloned()));
        Some(Allocator::of_library(
            family.name(),
            family.replayable(&all),
        ))
    }

    /// The same library, with the settings of a [recorded](Allocator::recorded) one, or with none.
    pub(crate) fn with_settings_of(&self, recorded: Option<&Allocator>) -> Allocator {
        let settings = recorded.map_or(&[][..], Allocator::variables);
        Allocator::of_library(self.library().unwrap_or_default(), settings.to_vec())
    }

    /// The settings that we know it to have.
    pub(crate) fn settings(&self, identity: Option<Identity>) -> Vec<&'static Setting> {
        match self.classes() {
            Some(ClassChoice::Swap { class, .. }) => pools::of_class(class.name()).iter().collect(),
            _ => identity.into_iter().flat_map(Identity::settings).collect(),
        }
    }

    /// Whether its name gives this setting a value.
    pub(crate) fn sets(&self, identity: Option<Identity>, setting: &Setting) -> bool {
        match self.classes() {
            Some(ClassChoice::Swap { settings, .. }) => {
                let plain = settings.to_ascii_lowercase().replace('_', "-");
                let mut given = plain.split(',').filter_map(|it| it.split('=').next());
                given.any(|name| name.trim() == setting.name)
            }
            _ => identity.is_some_and(|it| it.family.is_set_by(self.variables(), setting)),
        }
    }

    /// With these of its [`settings`](Allocator::settings) changed. Its other ones stay.
    pub(crate) fn with(
        &self,
        identity: Option<Identity>,
        changes: &[(&Setting, &str)],
    ) -> Allocator {
        match (&self.kind, identity) {
            (AllocatorKind::Library { library, settings }, Some(identity))
                if changes.first().is_some_and(|it| !it.0.is_varied) =>
            {
                Allocator::of_library(library, identity.family.changed(settings, changes))
            }
            // `tune` has checked the user's values, and a test those of our classes.
            _ => changes
                .iter()
                .fold(self.clone(), |so_far, (setting, value)| {
                    so_far.with_setting(setting.name, value).unwrap_or(so_far)
                }),
        }
    }

    /// As if its name ended in this setting, and had no other value for it.
    pub(crate) fn with_setting(&self, setting: &str, value: &str) -> Result<Allocator, Error> {
        let (name, settings) = self.name.split_once(':').unwrap_or((&self.name, ""));
        let mut is_replaced = false;
        let others = settings.split(',').filter(|piece| {
            // In a library's settings, a piece with no name goes on with the value before it.
            is_replaced = match piece.split_once('=') {
                Some((name, _)) => name.trim() == setting,
                None => is_replaced && self.is_malloc(),
            };
            !is_replaced
        });
        let new = format!("{setting}={value}");
        let mut changed: Allocator = joined(name, others.chain([new.as_str()])).parse()?;
        if let Some(adapter) = self.adapter() {
            changed.declare(adapter.declared)?;
        }
        changed.is_isolated = self.is_isolated;
        Ok(changed)
    }

    /// The unit in which a buffer for it is sized, if it can be laid over one.
    pub(crate) fn buffer_unit(&self) -> Option<u64> {
        match &self.kind {
            AllocatorKind::Adapter(adapter) if adapter.has_buffer() => Some(adapter.alignment()),
            AllocatorKind::Pools(_) => Some(DEFAULT_GRAIN as u64),
            _ => None,
        }
    }

    /// The size that the setting `heap` gives its buffer.
    pub(crate) fn buffer(&self) -> Option<u64> {
        self.buffer
    }

    /// The same heap over a buffer of this size.
    pub(crate) fn in_buffer(&self, size: u64) -> Allocator {
        let (name, settings) = self.name.split_once(':').unwrap_or((&self.name, ""));
        let (ours, others) = (format!("heap={size}"), split_buffer_size(settings).1);
        Allocator {
            name: joined(name, [others.as_str(), &ours]),
            buffer: Some(size),
            ..self.clone()
        }
    }

    /// The same allocator, which the user's own variables do not reach.
    pub(crate) fn isolated(&self) -> Allocator {
        Allocator {
            is_isolated: true,
            ..self.clone()
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::allocator::Version;

    #[test]
    fn every_class_accepts_each_of_its_useful_values() {
        for class in ["mvff", "mv", "mfs"] {
            let allocator: Allocator = format!("{class}:align=8").parse().unwrap();
            for setting in allocator.settings(None) {
                for value in setting.useful {
                    let changed = allocator.with(None, &[(setting, value)]);
                    let name = format!("{class}:align=8,{}={value}", setting.name);
                    assert_eq!(changed.to_string(), name);
                    assert!(changed.sets(None, setting) && !allocator.sets(None, setting));
                }
            }
        }
    }

    #[test]
    fn a_changed_setting_replaces_its_other_spelling_and_the_rest_stay() {
        let (family, version) = (Family::Glibc, Version(2, 36, 0));
        let glibc = Some(Identity { family, version });
        let given = "system:GLIBC_TUNABLES=glibc.malloc.arena_max=4:glibc.malloc.mxfast=0";
        let allocator: Allocator = given.parse().unwrap();
        let arenas = allocator.settings(glibc)[0];
        assert!(allocator.sets(glibc, arenas));
        assert_eq!(
            allocator.with(glibc, &[(arenas, "1")]).to_string(),
            "system:GLIBC_TUNABLES=glibc.malloc.mxfast=0,MALLOC_ARENA_MAX=1"
        );
    }
}
