//! How settings are spelt as environment variables.

use std::fmt;

use super::glibc::OTHER_TUNABLES;
use super::{Family, ListVariable, Setting, ValueForm, Variable};

/// One setting as it was written: a whole variable, or a part of a list such as `MALLOC_CONF`.
#[derive(Clone, Copy)]
pub(super) struct Assignment<'a> {
    pub(super) family: Family,
    pub(super) name: &'a str,
    pub(super) value: &'a str,
    /// The list that it stands in.
    pub(super) list: Option<ListVariable>,
}

impl fmt::Display for Assignment<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let (name, value) = (self.name, self.value);
        match self.list {
            Some(list) => write!(f, "{}={name}{}{value}", list.name, list.equals),
            None => write!(f, "{name}={value}"),
        }
    }
}

impl Assignment<'_> {
    /// The rows, of any version, that it names.
    pub(super) fn rows(self) -> impl Iterator<Item = &'static Setting> {
        (self.family.facts().settings.iter()).filter(move |row| self.sets(row))
    }

    /// Whether only the user may make it, and we pass it on unchecked.
    pub(super) fn is_manual(self) -> bool {
        (self.family.facts().manual.split_whitespace()).any(|name| self.has_name(name))
    }

    fn sets(self, row: &Setting) -> bool {
        row.names().any(|name| self.has_name(name))
    }

    fn has_name(self, name: &str) -> bool {
        match self.family {
            Family::Mimalloc => name.eq_ignore_ascii_case(self.name),
            _ => name == self.name && is_variable(name) == self.list.is_none(),
        }
    }
}

impl ListVariable {
    fn parts(self, text: &str) -> impl Iterator<Item = &str> {
        text.split(self.separator).filter(|it| !it.is_empty())
    }

    /// The words of a text, with this list's punctuation in place of whatever they had.
    pub(super) fn mended(self, text: &str) -> String {
        let words = text.split(|c: char| c.is_whitespace() || ",;:=\"'".contains(c));
        let words = Vec::from_iter(words.filter(|it| !it.is_empty()));
        Vec::from_iter(words.chunks(2).map(|it| it.join(self.equals))).join(self.separator)
    }
}

impl Family {
    /// The list that a variable holds, if it is this library's list.
    pub(super) fn list_in(self, variable: &str) -> Option<ListVariable> {
        self.facts().list.filter(|list| list.name == variable)
    }

    /// What a variable assigns. A part of a list that is not one name and one value is `None`.
    pub(super) fn assignments(self, (name, value): &Variable) -> Vec<Option<Assignment<'_>>> {
        let whole = Assignment {
            family: self,
            name,
            value,
            list: self.list_in(name),
        };
        let Some(list) = whole.list else {
            return vec![Some(whole)];
        };
        let is_for_malloc = |part: &&str| {
            !OTHER_TUNABLES.iter().any(|it| part.starts_with(it)) || part.contains("glibc.malloc.")
        };
        let assignment = |part| {
            let mut it = whole;
            (it.name, it.value) = str::split_once(part, list.equals)?;
            let takes_text = it.rows().any(|row| matches!(row.form, ValueForm::Text));
            (takes_text || !it.value.contains(list.equals)).then_some(it)
        };
        Vec::from_iter(list.parts(value).filter(is_for_malloc).map(assignment))
    }

    /// All that these variables assign.
    pub(super) fn all_in(self, variables: &[Variable]) -> impl Iterator<Item = Assignment<'_>> {
        (variables.iter()).flat_map(move |it| self.assignments(it).into_iter().flatten())
    }

    /// A setting with a value. It is spelt as a variable of its own if it can be, unless `in_list`.
    pub(super) fn assignment<'a>(
        self,
        row: &Setting,
        value: &'a str,
        in_list: bool,
    ) -> Assignment<'a> {
        let own = row.names().find(|name| is_variable(name) && !in_list);
        let (name, list) = own.map_or((row.name, self.facts().list), |name| (name, None));
        Assignment {
            family: self,
            name,
            value,
            list,
        }
    }

    /// These variables, with some settings given new values.
    pub(in crate::allocator) fn changed(
        self,
        variables: &[Variable],
        changes: &[(&Setting, &str)],
    ) -> Vec<Variable> {
        let stays = |it: &Assignment<'_>| !changes.iter().any(|(row, _)| it.sets(row));
        let new = (changes.iter()).map(|(row, value)| self.assignment(row, value, false));
        join(self.all_in(variables).filter(stays).chain(new))
    }

    /// Whether these variables give a setting a value.
    pub(in crate::allocator) fn is_set_by(self, variables: &[Variable], row: &Setting) -> bool {
        self.all_in(variables).any(|it| it.sets(row))
    }

    /// Those of a trace's variables that a trace may set, each once.
    pub(in crate::allocator) fn replayable(self, variables: &[Variable]) -> Vec<Variable> {
        let is_plain = |c: char| c.is_ascii_alphanumeric() || "+-.|:".contains(c);
        // jemalloc stops reading at a part that is no assignment.
        let is_read = |it: &Option<_>| it.is_some() || self != Family::Jemalloc;
        let all =
            (variables.iter()).flat_map(|it| self.assignments(it).into_iter().take_while(is_read));
        join(all.flatten().filter(|it| {
            let shapes_heap = it.rows().next().is_some() && !it.is_manual();
            shapes_heap && it.value.len() <= 256 && it.value.chars().all(is_plain)
        }))
    }

    /// Adds to the `wanted` variables whatever else a program has in this library's list, such as
    /// options that print and glibc's other tunables. Returns its `present` variables that must go.
    pub(in crate::allocator) fn carry_over<'a>(
        self,
        present: &'a [Variable],
        wanted: &mut Vec<Variable>,
    ) -> Vec<&'a Variable> {
        let mut removed = Vec::new();
        for variable @ (name, value) in present {
            let place = wanted.iter().position(|it| it.0 == *name);
            let stays = |text: &&str| {
                self.replayable(&[(name.clone(), (*text).to_owned())])
                    .is_empty()
            };
            let Some(list) = self.list_in(name) else {
                removed.extend((place.is_none() && !stays(&&**value)).then_some(variable));
                continue;
            };
            let given = place.map_or(String::new(), |index| wanted[index].1.clone());
            let key = |part| str::split(part, list.equals).next();
            let rest = list.parts(value).filter(stays);
            let rest = rest.filter(|&part| list.parts(&given).all(|it| key(it) != key(part)));
            let all = Vec::from_iter(list.parts(&given).chain(rest)).join(list.separator);
            match place {
                Some(index) => wanted[index].1 = all,
                None if all == *value => {}
                None if all.is_empty() => removed.push(variable),
                None => wanted.push((name.clone(), all)),
            }
        }
        removed
    }

    /// Whether a variable's name begins as this library's do, or as the loader's.
    pub(in crate::allocator) fn reads(self, name: &str) -> bool {
        let has_prefix = |prefix: &&str| match self {
            Family::Mimalloc => name.to_ascii_uppercase().starts_with(prefix),
            _ => name.starts_with(prefix),
        };
        name.starts_with("LD_") || self.facts().prefixes.iter().any(has_prefix)
    }

    /// Whether a variable is plainly meant for this library's malloc, even if it is misspelt.
    pub(in crate::allocator) fn is_meant_by(self, variable: &Variable) -> bool {
        let (facts, name) = (self.facts(), variable.0.to_ascii_uppercase());
        let aliases = facts.settings.iter().filter_map(|row| row.alias);
        match facts.list {
            Some(list) if list.name == variable.0 => !self.assignments(variable).is_empty(),
            // Other programs have variables that begin with `MALLOC_`, so that alone says nothing.
            Some(list) => aliases.chain([list.name]).any(|it| is_typo(&name, it)),
            None => facts.prefixes.iter().any(|it| name.starts_with(it)),
        }
    }

    /// The right spelling of a variable that this library does not read, if it is like any setting.
    pub(in crate::allocator) fn respell(self, (name, value): &Variable) -> Option<String> {
        let list = (self.facts().list).filter(|it| is_typo(&name.to_ascii_uppercase(), it.name));
        let near = || nearest(name, self.facts().settings.iter());
        (list.map(|list| format!("{}={value}", list.name)))
            .or_else(|| Some(self.assignment(near()?.0, value, false).to_string()))
    }
}

/// Gathers the assignments of a list into its one variable. Of two for one name, the later stays.
pub(super) fn join<'a>(assignments: impl IntoIterator<Item = Assignment<'a>>) -> Vec<Variable> {
    let mut latest: Vec<Assignment<'a>> = Vec::new();
    for it in assignments {
        latest.retain(|earlier| !earlier.name.eq_ignore_ascii_case(it.name));
        latest.push(it);
    }
    let mut variables: Vec<Variable> = Vec::new();
    for it in latest {
        let (name, value, list) = (it.name, it.value, it.list);
        let Some(list) = list else {
            variables.push((name.to_owned(), value.to_owned()));
            continue;
        };
        let part = [name, value].join(list.equals);
        match variables.iter_mut().find(|it| it.0 == list.name) {
            Some((_, parts)) => parts.extend([list.separator, &part]),
            None => variables.push((list.name.to_owned(), part)),
        }
    }
    variables
}

/// In the tables, the names of variables are in capitals, and those within a list are not.
fn is_variable(name: &str) -> bool {
    name.starts_with(|c: char| c.is_ascii_uppercase())
}

fn is_typo(written: &str, known: &str) -> bool {
    strsim::damerau_levenshtein(written, known) <= 2
}

/// The setting whose name is most like `name`, if any is like it, and that likeness from 0 to 1.
pub(super) fn nearest(
    name: &str,
    settings: impl Iterator<Item = &'static Setting>,
) -> Option<(&'static Setting, f64)> {
    // If two settings are about as similar, prefer one that people commonly change.
    let rank = |(setting, likeness): &(&Setting, f64)| {
        likeness + if setting.useful.is_empty() { 0.0 } else { 0.05 }
    };
    let written = stem(name);
    let likeness = |known| strsim::normalized_damerau_levenshtein(&written, &stem(known));
    settings
        .map(|setting| (setting, setting.names().map(likeness).fold(0.0, f64::max)))
        .filter(|&(_, likeness)| likeness >= 0.55)
        .min_by(|one, other| rank(other).total_cmp(&rank(one)))
}

/// A name without its case and its library's prefix, which would make all names look alike.
fn stem(name: &str) -> String {
    let name = name.to_ascii_lowercase().replace('-', "_");
    let name = name.rsplit('.').next().unwrap_or_default();
    let name = name.split_once("malloc_").map_or(name, |(_, rest)| rest);
    name.trim_matches('_').to_owned()
}
