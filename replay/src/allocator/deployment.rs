//! The variables that move a program from its recorded set-up to another, and how to write them.

use std::ffi::c_void;
use std::process::Command;

use super::Setup;
use super::library::object_of;

const PRELOAD: &str = "LD_PRELOAD";

#[derive(Clone)]
pub(crate) struct Deployment {
    setup: Setup,
    /// The variables to set, with their values.
    pub(crate) variables: Vec<(String, String)>,
    /// The recorded variables that its library reads too, and that must go.
    pub(crate) removed: Vec<String>,
}

impl Deployment {
    /// None unless `setup` is of a malloc library.
    pub(crate) fn new(recorded: &Setup, setup: &Setup) -> Option<Deployment> {
        let (mut variables, before) = (setup.variables()?, recorded.variables()?);
        let has = |variables: &[(String, String)], name: &str| {
            variables.iter().any(|variable| variable.0 == name)
        };
        // The program may be linked with the recorded library. Then to preload nothing is not enough.
        if has(&before, PRELOAD) && !has(&variables, PRELOAD) {
            let c_library = object_of(libc::getppid as *const c_void)?;
            variables.insert(0, (PRELOAD.to_owned(), c_library));
        }
        let [old, new] = [recorded, setup].map(|it| it.identity().map(|it| it.family));
        let names = before.into_iter().map(|(name, _)| name);
        let removed = names
            .filter(|name| old == new && !has(&variables, name))
            .collect();
        Some(Deployment {
            setup: setup.clone(),
            variables,
            removed,
        })
    }

    /// Gives a command this set-up. Whatever else the user preloads stays, after our library.
    pub(crate) fn configure(&self, command: &mut Command) {
        self.setup.configure(command);
        for (name, library) in self.variables.iter().filter(|it| it.0 == PRELOAD) {
            let others = std::env::var(PRELOAD).unwrap_or_default();
            let is_kept = |it: &&str| !it.is_empty() && !it.contains("malloc");
            let others = others.split([':', ' ']).filter(is_kept);
            let all: Vec<&str> = [library.as_str()].into_iter().chain(others).collect();
            command.env(name, all.join(":"));
        }
    }

    /// What the user must do besides setting the variables, a sentence each.
    pub(crate) fn other_steps(&self) -> Vec<String> {
        let unset = Some(format!("Unset {}.", self.removed.join(" and ")));
        let is_unloadable =
            |(name, path): &(String, String)| name == PRELOAD && path.contains([' ', ':', '$']);
        let rename = self.variables.iter().any(is_unloadable).then(|| {
            format!(
                "First move the library, as {PRELOAD} cannot name a path with a space, `:` or `$`."
            )
        });
        let unset = unset.filter(|_| !self.removed.is_empty());
        let is_c_library = |(name, _): &(String, String)| {
            name == PRELOAD
                && self
                    .setup
                    .variables()
                    .is_some_and(|own| own.iter().all(|it| it.0 != PRELOAD))
        };
        let why = self.variables.iter().any(is_c_library).then(|| {
            "The C library is preloaded in case the program is linked with another malloc. If it is \
             not, preload nothing."
                .to_owned()
        });
        unset.into_iter().chain(rename).chain(why).collect()
    }

    /// To put before a command.
    pub(crate) fn for_shell(&self) -> String {
        self.line(|name, value| {
            let quoted = shlex::try_quote(value).unwrap_or_default();
            format!("{name}={quoted}")
        })
    }

    /// For the section `[Service]` of a unit.
    pub(crate) fn for_systemd(&self) -> String {
        let word = |name: &str, value: &str| {
            format!("\"{name}={}\"", escaped(value, "\\\"").replace('%', "%%"))
        };
        format!("Environment={}", self.line(word))
    }

    pub(crate) fn for_dockerfile(&self) -> String {
        let word = |name: &str, value: &str| format!("{name}=\"{}\"", escaped(value, "\\\"$"));
        format!("ENV {}", self.line(word))
    }

    fn line(&self, word: impl Fn(&str, &str) -> String) -> String {
        let words = self.variables.iter().map(|(name, value)| word(name, value));
        words.collect::<Vec<_>>().join(" ")
    }
}

/// With a backslash before each of the `special` characters.
fn escaped(text: &str, special: &str) -> String {
    let escape = |it: char| special.contains(it).then_some('\\');
    text.chars()
        .flat_map(|it| escape(it).into_iter().chain([it]))
        .collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    fn deployment(recorded: &str, chosen: &str) -> Deployment {
        let setup = |name: &str| Setup::new(&name.parse().unwrap(), None, None);
        Deployment::new(&setup(recorded), &setup(chosen)).unwrap()
    }

    #[test]
    fn each_line_keeps_a_value_whole() {
        let it = deployment("system", "/lib/a.so:A=5% \"$x\"");
        assert_eq!(it.for_shell(), r#"LD_PRELOAD=/lib/a.so A='5% "$x"'"#);
        assert_eq!(
            it.for_systemd(),
            r#"Environment="LD_PRELOAD=/lib/a.so" "A=5%% \"$x\"""#
        );
        assert_eq!(
            it.for_dockerfile(),
            r#"ENV LD_PRELOAD="/lib/a.so" A="5% \"\$x\"""#
        );
    }

    #[test]
    fn a_program_that_had_another_library_gets_the_c_library_preloaded() {
        let variables = deployment("/lib/a.so", "system").variables;
        assert!(
            matches!(&variables[..], [(name, path)] if name == PRELOAD && path.contains("libc"))
        );
    }

    #[test]
    fn a_path_that_the_loader_would_split_must_change() {
        let steps = |path| deployment("system", path).other_steps().concat();
        assert!(steps("/my lib/a.so").starts_with("First move the library"));
        assert_eq!(steps("/lib/a.so"), "");
    }

    #[test]
    fn a_recorded_variable_that_is_not_wanted_must_go() {
        let it = deployment("system:MALLOC_ARENA_MAX=8", "system:MALLOC_TOP_PAD_=0");
        assert_eq!(it.removed, ["MALLOC_ARENA_MAX"]);
    }
}
