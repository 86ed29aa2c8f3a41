//! An allocator as it will really run: its library, and every variable that reaches it.

use std::collections::BTreeSet;
use std::process::Command;
use std::sync::{Mutex, PoisonError};

use serde::ser::{Serialize, SerializeStruct, Serializer};

use super::settings::{Review, Variable};
use super::{Allocator, AllocatorKind, Family, Identity, joined};

/// An allocator, with what we found out about it on this machine.
#[derive(Clone, Debug)]
pub(crate) struct Setup {
    allocator: Allocator,
    identity: Option<Identity>,
    /// The absolute path of the library to preload.
    path: Option<String>,
    inherited: Vec<Variable>,
    /// The user's own variables that are kept from it.
    withheld: Vec<Variable>,
    review: Review,
}

/// This process's environment.
pub(super) fn own_variables() -> Vec<Variable> {
    let text = |text: std::ffi::OsString| text.to_string_lossy().into_owned();
    (std::env::vars_os().map(|(name, value)| (text(name), text(value)))).collect()
}

impl Setup {
    /// `library` is the file that the loader found, and `identity` is the family and version that
    /// it reports.
    pub(crate) fn new(
        allocator: &Allocator,
        identity: Option<Identity>,
        library: Option<&str>,
    ) -> Setup {
        Setup::within(own_variables(), allocator, identity, library)
    }

    fn within(
        mut own: Vec<Variable>,
        allocator: &Allocator,
        identity: Option<Identity>,
        found: Option<&str>,
    ) -> Setup {
        let (name, given) = (allocator.library(), allocator.variables());
        let named = allocator.family();
        let identity = if named == Some(Family::Glibc) {
            Identity::of_c_library()
        } else {
            identity
        };
        // Our pools keep their own data on glibc's heap, and are measured at its defaults.
        let family = match name {
            Some(_) => identity.map(|identity| identity.family).or(named),
            None => Some(Family::Glibc),
        };
        own.retain(|variable| {
            family.is_some_and(|family| family.is_meant_by(variable))
                && given.iter().all(|(name, _)| *name != variable.0)
        });
        own.sort();
        let (inherited, withheld) = match name.is_some() && !allocator.is_isolated {
            true => (own, Vec::new()),
            false => (Vec::new(), own),
        };
        let variables = [&inherited, given].concat();
        let review = match identity {
            Some(identity) => Review::new(identity, &variables, named.is_none()),
            None => Review {
                effective: variables.into_iter().collect(),
                ..Review::default()
            },
        };
        let path = found
            .or(name.filter(|_| named.is_none()))
            .filter(|_| named != Some(Family::Glibc));
        let path = path.and_then(|path| std::path::absolute(path).ok());
        Setup {
            allocator: allocator.clone(),
            identity,
            path: path.map(|path| path.to_string_lossy().into_owned()),
            inherited,
            withheld,
            review,
        }
    }

    /// Takes its settings as another version of its library would, for which it stands in.
    pub(crate) fn stand_in_for(&mut self, own: Identity) {
        self.review = Review::new(own, &self.variables(), false);
    }

    pub(super) fn allocator(&self) -> &Allocator {
        &self.allocator
    }

    /// As the user gave it.
    pub(crate) fn name(&self) -> &str {
        &self.allocator.name
    }

    /// The name of its row: as the user gave it, with any variables that it inherits.
    pub(crate) fn label(&self) -> String {
        if self.inherited.is_empty() {
            return self.allocator.to_string();
        }
        let shown =
            (self.inherited.iter()).map(|(name, value)| format!("{name}={}", value.escape_debug()));
        let shown = Vec::from_iter(shown).join(" ");
        format!("{} (with {shown} from the environment)", self.allocator)
    }

    /// A sentence on each setting that will have no effect, or not the one written.
    pub(crate) fn ineffective(&self) -> &[String] {
        &self.review.ineffective
    }

    /// Warns of its settings. A command may set one allocator up twice, but says each thing once.
    pub(crate) fn warn(&self) {
        static SAID: Mutex<BTreeSet<String>> = Mutex::new(BTreeSet::new());
        let mut said = SAID.lock().unwrap_or_else(PoisonError::into_inner);
        for sentence in self.ineffective().iter().chain(&self.review.unchecked) {
            if said.insert(sentence.clone()) {
                tracing::warn!("{sentence}");
            }
        }
    }

    /// The variables of the user's own environment that its library reads.
    pub(crate) fn inherited(&self) -> &[Variable] {
        &self.inherited
    }

    pub(crate) fn identity(&self) -> Option<Identity> {
        self.identity
    }

    /// Whether its library obeys a program's own symbol `malloc_conf`.
    pub(crate) fn reads_malloc_conf(&self) -> bool {
        self.identity
            .is_some_and(|it| it.family == Family::Jemalloc)
    }

    /// Whether any threads of its own are known to wait in a way that follows the logged time, even
    /// if a run gave them nothing to wait for.
    pub(crate) fn follows_logged_time(&self) -> bool {
        self.identity
            .is_some_and(|it| it.family == Family::Jemalloc)
    }

    /// Whether it has a setting that can make threads wait for each other.
    pub(crate) fn limits_threads(&self) -> bool {
        self.identity.is_some_and(|library| {
            (library.settings())
                .any(|it| it.is_for_threads && library.family.is_set_by(&self.variables(), it))
        })
    }

    pub(super) fn family(&self) -> Option<Family> {
        self.identity
            .map(|it| it.family)
            .or(self.allocator.family())
    }

    pub(super) fn path(&self) -> Option<&str> {
        self.path.as_deref()
    }

    /// Its settings, whether inherited or given.
    pub(crate) fn variables(&self) -> Vec<Variable> {
        [&self.inherited, self.allocator.variables()].concat()
    }

    /// Whether it preloads this file, by any of its names.
    pub(crate) fn loads(&self, path: &str) -> bool {
        let real = |path: &str| std::fs::canonicalize(path).unwrap_or_else(|_| path.into());
        (self.path.as_deref()).is_some_and(|own| real(own) == real(path))
    }

    /// Whether both are one build of one library, with the same settings in effect.
    pub(crate) fn is_same_as(&self, other: &Setup) -> bool {
        let is_same_library = match (&other.path, self.identity) {
            (Some(path), _) => self.loads(path),
            (None, Some(_)) => self.path.is_none() && self.identity == other.identity,
            (None, None) => self.allocator.name == other.allocator.name,
        };
        let beside =
            |it: &Setup| Vec::from_iter(it.allocator.beside().into_iter().map(|it| it.name));
        is_same_library
            && beside(self) == beside(other)
            && self.review.effective == other.review.effective
    }

    /// Gives a command its settings. Preloading the library is left to the caller.
    pub(crate) fn configure(&self, command: &mut Command) {
        for (name, value) in &self.withheld {
            // glibc has other tunables than malloc's.
            let is_other = |it: &&str| it.starts_with("glibc.") && !it.starts_with("glibc.malloc.");
            match Vec::from_iter(value.split(':').filter(is_other)).join(":") {
                rest if rest.is_empty() => command.env_remove(name),
                rest => command.env(name, rest),
            };
        }
        // The library must not reach its limit among the user's variables before it finds its own.
        if let Some(library) = self.identity
            && let Some(limit) = library.variable_limit()
        {
            let others = own_variables()
                .into_iter()
                .filter(|it| !library.family.reads(&it.0));
            for (name, _) in others.skip(limit / 2) {
                command.env_remove(name);
            }
        }
        command.envs(self.allocator.variables().iter().cloned());
    }
}

impl Serialize for Setup {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        let inherited = (self.inherited.iter()).map(|(name, value)| format!("{name}={value}"));
        let mut object = serializer.serialize_struct("Setup", 5)?;
        object.serialize_field("label", &self.label())?;
        object.serialize_field("family", &self.identity.map(|it| it.family.to_string()))?;
        object.serialize_field("version", &self.identity.map(Identity::version_text))?;
        object.serialize_field("inherited", &Vec::from_iter(inherited))?;
        object.serialize_field("ineffective", self.ineffective())?;
        object.end()
    }
}

impl Allocator {
    /// The name or path of its malloc library.
    pub(crate) fn library(&self) -> Option<&str> {
        match &self.kind {
            AllocatorKind::Library { library, .. } => Some(library),
            _ => None,
        }
    }

    /// The family by whose name it was given.
    pub(crate) fn family(&self) -> Option<Family> {
        Family::named(self.library()?)
    }

    pub(super) fn variables(&self) -> &[Variable] {
        match &self.kind {
            AllocatorKind::Library { settings, .. } => settings,
            _ => &[],
        }
    }

    pub(crate) fn of_library(library: &str, settings: Vec<Variable>) -> Allocator {
        let spelt = Vec::from_iter(
            settings
                .iter()
                .map(|(name, value)| format!("{name}={value}")),
        );
        let name = joined(library, spelt.iter().map(String::as_str));
        let library = library.to_owned();
        Allocator {
            name,
            kind: AllocatorKind::Library { library, settings },
            buffer: None,
            is_isolated: true,
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::allocator::{Deployment, Target, Version};

    const JEMALLOC: Identity = Identity {
        family: Family::Jemalloc,
        version: Version(5, 3, 0),
    };

    fn variables(pairs: &[(&str, &str)]) -> Vec<Variable> {
        Vec::from_iter(
            pairs
                .iter()
                .map(|&(name, value)| (name.into(), value.into())),
        )
    }

    fn setup(allocator: &Allocator, own: &[(&str, &str)]) -> Setup {
        let is_jemalloc = allocator.name.starts_with("jemalloc");
        let (identity, path) = (
            is_jemalloc.then_some(JEMALLOC),
            is_jemalloc.then_some("/lib/je.so"),
        );
        Setup::within(variables(own), allocator, identity, path)
    }

    fn parsed(allocator: &str, own: &[(&str, &str)]) -> Setup {
        setup(&allocator.parse().unwrap(), own)
    }

    #[test]
    fn a_row_shows_only_the_users_variables_that_reach_its_library() {
        let own = [
            ("MALLOC_ARENA_MAX", "1"),
            ("MALLOC_CONF", "narenas:1"),
            ("MALLOC_LOG", "1"),
            ("GLIBC_TUNABLES", "glibc.pthread.rseq=0"),
        ];
        let label = |allocator| parsed(allocator, &own).label();
        assert_eq!(
            label("system"),
            "system (with MALLOC_ARENA_MAX=1 from the environment)"
        );
        assert_eq!(
            label("jemalloc"),
            "jemalloc (with MALLOC_CONF=narenas:1 from the environment)"
        );
        for unchanged in ["system:MALLOC_ARENA_MAX=2", "mvff", "./mine.so"] {
            assert_eq!(label(unchanged), unchanged);
        }
    }

    #[test]
    fn set_ups_are_the_same_in_any_order_or_spelling() {
        let one = parsed("system:MALLOC_TOP_PAD_=0x10", &[("MALLOC_ARENA_MAX", "1")]);
        let tunables = "system:GLIBC_TUNABLES=glibc.malloc.top_pad=16:glibc.malloc.arena_max=1";
        assert!(one.is_same_as(&parsed(tunables, &[])));
        assert!(!one.is_same_as(&parsed("system:MALLOC_TOP_PAD_=16", &[])));
        assert!(!parsed("system", &[]).is_same_as(&parsed("jemalloc", &[])));
        assert!(!parsed("mvff", &[]).is_same_as(&parsed("slab", &[])));
        let patched = "./patched.so".parse().unwrap();
        let patched = Setup::within(Vec::new(), &patched, Some(JEMALLOC), None);
        assert!(!patched.is_same_as(&parsed("jemalloc", &[])));
    }

    #[test]
    fn the_line_to_deploy_is_safe_in_a_shell() {
        let line = |allocator| {
            let deployment = Deployment::new(&Target::default(), &parsed(allocator, &[]));
            deployment.map(|it| it.line.unwrap().for_shell())
        };
        let quoted = "LD_PRELOAD=je.so MALLOC_CONF='prof_prefix:$(x) y'";
        assert_eq!(
            line("jemalloc:MALLOC_CONF=prof_prefix:$(x) y").unwrap(),
            quoted
        );
        assert_eq!((line("system"), line("mvff")), (Some(String::new()), None));
        assert!(
            line("./mine.so")
                .unwrap()
                .trim_start_matches("LD_PRELOAD=")
                .trim_start_matches('\'')
                .starts_with('/')
        );
    }

    #[test]
    fn a_recording_sets_only_what_shapes_the_heap() {
        let settings = variables(&[
            (
                "MALLOC_CONF",
                "narenas:2,prof:true,prof_prefix:/tmp/x,abort:true,thp:\x1b[0m",
            ),
            ("malloc_conf", "narenas:1,tcache:false"),
            ("LD_AUDIT", "/tmp/x.so"),
        ]);
        let recorded = Allocator::recorded("other", "/tmp/libjemalloc.so.2", &settings).unwrap();
        assert_eq!(recorded.name, "jemalloc:MALLOC_CONF=tcache:false,narenas:2");
        assert!(setup(&recorded, &[]).is_same_as(&parsed(&recorded.name, &[])));
        assert!(Allocator::recorded("/tmp/x.so", "/tmp/x.so", &[]).is_none());
    }

    #[test]
    fn the_users_variables_do_not_reach_a_recorded_set_up() {
        let recorded =
            Allocator::recorded("system", "", &variables(&[("malloc_conf", "narenas:1")]));
        let own = [
            ("MALLOC_ARENA_MAX", "1"),
            ("GLIBC_TUNABLES", "glibc.malloc.mxfast=0:glibc.rtld.nns=2"),
        ];
        let (setup, mut command) = (setup(&recorded.unwrap(), &own), Command::new("true"));
        setup.configure(&mut command);
        let changes = command
            .get_envs()
            .map(|(name, value)| (name.to_str().unwrap(), value.and_then(|it| it.to_str())));
        assert_eq!(
            Vec::from_iter(changes),
            [
                ("GLIBC_TUNABLES", Some("glibc.rtld.nns=2")),
                ("MALLOC_ARENA_MAX", None)
            ]
        );
        assert_eq!(setup.label(), "system");
    }
}
