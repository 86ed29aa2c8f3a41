//! Checks the names and values in a library's variables against its table.

use std::collections::BTreeMap;

use super::spelling::{Assignment, nearest};
use super::{Family, Identity, Setting, Variable};

/// An unknown name that is at least this similar to a known one is taken for a typo, and not for a
/// setting newer than our table.
const TYPO_SIMILARITY: f64 = 0.8;

/// What a library's variables come to.
#[derive(Clone, Debug, Default)]
pub(in crate::allocator) struct Review {
    /// The settings that take effect, by name, with their values in a standard spelling.
    pub(in crate::allocator) effective: BTreeMap<String, String>,
    /// A sentence on each setting that will have no effect, or not the one written.
    pub(in crate::allocator) ineffective: Vec<String>,
    /// A sentence on each setting that may be newer than our table.
    pub(in crate::allocator) unchecked: Vec<String>,
}

impl Review {
    /// `is_by_path` says that the library may be a changed one, with variables of its own.
    pub(in crate::allocator) fn new(
        library: Identity,
        variables: &[Variable],
        is_by_path: bool,
    ) -> Review {
        let (family, mut review) = (library.family, Review::default());
        let mut all = Vec::new();
        for variable @ (name, value) in variables {
            let last = variables.iter().rfind(|it| it.0 == *name);
            if let Some((_, last)) = last.filter(|&it| it != variable) {
                let fault = format!("{name}={value} has no effect: {name}={last} overrides it");
                review.fault(fault, None);
            } else if name.starts_with("LD_") || (is_by_path && !is_for_malloc(family, variable)) {
                review.effective.insert(name.clone(), value.clone());
            } else if let Some(list) = family.list_in(name)
                && !family.assignments(variable).iter().all(Option::is_some)
            {
                let form = list.mended("name value name value");
                let fault =
                    format!("{name}={value} is not read as written: {library} takes {form}");
                review.fault(fault, Some(format!("{name}={}", list.mended(value))));
                review.effective.insert(name.clone(), value.clone());
            } else {
                all.extend(family.assignments(variable).into_iter().flatten());
            }
        }
        // The last value wins, but a setting's own name always beats its alias.
        all.sort_by_key(|it| it.rows().any(|row| row.name.eq_ignore_ascii_case(it.name)));
        all.iter().rev().for_each(|&it| review.check(library, it));
        review
    }

    fn fault(&mut self, sentence: String, meant: Option<String>) {
        let suggestion = meant.map_or(String::new(), |it| format!("; did you mean {it}?"));
        self.ineffective.push(sentence + &suggestion);
    }

    /// Those that override it have been checked already.
    fn check(&mut self, library: Identity, it: Assignment<'_>) {
        let family = library.family;
        let Some(Setting { name, form, .. }) = it.rows().find(|row| library.has(row)) else {
            return self.check_absent(library, it);
        };
        let is_default = (*name, it.value) == ("narenas", "default");
        let Some(value) = form.read(family, it.value).or(is_default.then(String::new)) else {
            let meant = form.meant(family, it.value);
            let meant = (meant.as_deref()).map(|value| Assignment { value, ..it }.to_string());
            // The library may make something of it, so the set-up is not that without it.
            self.effective.insert(it.name.into(), it.value.into());
            let form = form.expected();
            let fault = format!("{it} is not read as written: {library} takes {form}");
            return self.fault(fault, meant);
        };
        let winner = (self.effective.entry(name.to_string())).or_insert(value.clone());
        if *winner != value {
            let fault = format!("{it} has no effect: {name} = {winner} overrides it");
            self.fault(fault, None);
        }
    }

    /// For a name that has no row for this version.
    fn check_absent(&mut self, library: Identity, it: Assignment<'_>) {
        let (family, version) = (library.family, library.table_version());
        let variable = (it.name.to_owned(), it.value.to_owned());
        let near = nearest(it.name, library.settings());
        let spelt = |row| (family.assignment(row, it.value, it.list.is_some())).to_string();
        let renamed = it
            .rows()
            .flat_map(|row| library.counterparts(row))
            .next()
            .map(spelt);
        let ends = it.rows().filter_map(|row| Some((row.until?, row.advice)));
        let is_owner = |any: &Family| it.list.is_none() && any.is_meant_by(&variable);
        let owner = Family::ALL.into_iter().find(is_owner);
        let here = library.version_text();
        let (why, meant) = if let Some((until, advice)) = ends.filter(|it| it.0 <= version).max() {
            let why = format!("{family} dropped it in {until}, and this is {here}");
            match advice {
                Some(advice) => (format!("{why}; {advice}"), None),
                None => (why, renamed),
            }
        } else if let Some(since) = it.rows().map(|row| row.since).min() {
            let why = format!("it came in {family} {since}, and this is {here}");
            (why, renamed)
        } else if it.is_manual() {
            return self.effective.extend([variable]);
        } else if let Some(owner) = owner.filter(|&owner| owner != family) {
            let meant = format!("-a {}:{it}", owner.name());
            (format!("it is for {owner}, not {family}"), Some(meant))
        } else if version > family.facts().newest && near.is_none_or(|it| it.1 < TYPO_SIMILARITY) {
            self.unchecked.push(format!(
                "{it} is not checked: {library} is newer than our table of its settings"
            ));
            return self.effective.extend([variable]);
        } else {
            let meant = near
                .map(|it| spelt(it.0))
                .or(owner.and_then(|_| family.respell(&variable)));
            (format!("{library} has no such setting"), meant)
        };
        self.fault(format!("{it} has no effect: {why}"), meant);
    }
}

/// Whether a variable is meant for any known library, or is named like one of this one's settings.
fn is_for_malloc(family: Family, variable: &Variable) -> bool {
    let near = nearest(&variable.0, family.facts().settings.iter());
    Family::ALL.iter().any(|any| any.is_meant_by(variable))
        || near.is_some_and(|(_, likeness)| likeness >= TYPO_SIMILARITY)
}

#[cfg(test)]
mod tests;
