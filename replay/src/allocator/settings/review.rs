//! What a library will make of the variables that it is given.

use std::collections::BTreeMap;

use super::spelling::{Entry, is_punctuation, join, nearest};
use super::{Family, Identity, List, Setting, Variable, value};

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
        let mut obeyed = Vec::new();
        for (index, variable @ (name, value)) in variables.iter().enumerate() {
            let mut later = variables[index + 1..].iter();
            if let Some(last) = later.rfind(|(other, _)| other == name) {
                if last != variable {
                    review.overridden(&format!("{name}={value}"), &format!("{name}={}", last.1));
                }
            } else if name.starts_with("LD_") || (is_by_path && !is_for_malloc(family, variable)) {
                review.effective.insert(name.clone(), value.clone());
            } else {
                let entries = family.entries(variable);
                match (
                    entries.into_iter().collect::<Result<Vec<_>, _>>(),
                    family.list_in(name),
                ) {
                    (Err(_), Some(list)) => review.malformed(library, list, value),
                    (entries, _) => obeyed.extend(
                        (entries.into_iter().flatten())
                            .filter_map(|entry| Some((entry, review.look_up(library, entry)?))),
                    ),
                }
            }
        }
        review.read_values(library, obeyed);
        review
    }

    fn overridden(&mut self, loser: &str, winner: &str) {
        self.ineffective
            .push(format!("{loser} has no effect: {winner} overrides it"));
    }

    fn malformed(&mut self, library: Identity, list: List, value: &str) {
        let List {
            variable,
            separator,
            equals,
        } = list;
        let words: Vec<&str> = value
            .split(is_punctuation)
            .filter(|word| !word.is_empty())
            .collect();
        let entries = words.chunks(2).map(|pair| {
            let (setting, _) = nearest(pair[0], library.settings())?;
            Some(library.family.entry(setting, pair.get(1)?, true))
        });
        let mended = entries
            .collect::<Option<Vec<_>>>()
            .and_then(|entries| join(entries).pop());
        self.ineffective.push(format!(
            "{variable}={value} is not read as written: {library} takes name{equals}value{separator}name{equals}value{}",
            suggestion(mended.map(|(name, value)| format!("{name}={value}")))
        ));
        self.effective.insert(variable.to_owned(), value.to_owned());
    }

    /// The setting that an entry names, if this version obeys it.
    fn look_up(&mut self, library: Identity, entry: Entry<'_>) -> Option<&'static Setting> {
        let family = library.family;
        if let Some(setting) = family.rows_for(entry).find(|setting| library.has(setting)) {
            return Some(setting);
        }
        let version = library.table_version();
        let near = nearest(entry.name, library.settings());
        let in_list = entry.list.is_some();
        let suggest = |setting: Option<&Setting>| {
            suggestion(setting.map(|it| family.entry(it, entry.value, in_list).to_string()))
        };
        // A setting that was renamed shares one of its names with its row in this version.
        let other_names: Vec<&str> = family.rows_for(entry).flat_map(Setting::names).collect();
        let renamed =
            (library.settings()).find(|it| it.names().any(|it| other_names.contains(&it)));
        let dropped = family
            .rows_for(entry)
            .filter_map(|it| Some((it.until?, it.advice)));
        let variable = (entry.name.to_owned(), entry.value.to_owned());
        let owner =
            (Family::ALL.into_iter()).find(|it| entry.list.is_none() && it.is_meant_by(&variable));
        let why = if let Some((until, advice)) = dropped.filter(|it| it.0 <= version).max() {
            let advice = advice.map_or(suggest(renamed), |advice| format!("; {advice}"));
            format!(
                "{family} dropped it in {until}, and this is {}{advice}",
                library.version_text()
            )
        } else if let Some(since) = family.rows_for(entry).map(|setting| setting.since).min() {
            format!(
                "it came in {family} {since}, and this is {}{}",
                library.version_text(),
                suggest(renamed)
            )
        } else if let Some(owner) = owner.filter(|&owner| owner != family) {
            format!(
                "it is for {owner}, not {family}{}",
                suggestion(Some(format!("-a {}:{entry}", owner.name())))
            )
        } else if let Some(list) = family
            .table()
            .list
            .filter(|_| owner.is_some() && near.is_none())
        {
            let meant = format!("{}={}", list.variable, entry.value);
            format!(
                "{library} reads no such variable{}",
                suggestion(Some(meant))
            )
        } else if version > family.table().newest
            && near.is_none_or(|(_, likeness)| likeness < TYPO_SIMILARITY)
        {
            self.unchecked.push(format!(
                "{entry} is not checked: {library} is newer than our table of its settings"
            ));
            self.effective.insert(variable.0, variable.1);
            return None;
        } else {
            format!(
                "{library} has no such setting{}",
                suggest(near.map(|(setting, _)| setting))
            )
        };
        self.ineffective
            .push(format!("{entry} has no effect: {why}"));
        None
    }

    fn read_values(&mut self, library: Identity, mut entries: Vec<(Entry<'_>, &'static Setting)>) {
        // The last value wins, but a setting's own name always beats its alias.
        entries.sort_by_key(|(entry, setting)| entry.name.eq_ignore_ascii_case(setting.name));
        let mut winners: BTreeMap<&str, (Entry<'_>, &Setting)> = BTreeMap::new();
        for (entry, setting) in entries {
            let read = match value::read(library, setting, entry.value) {
                Ok(read) => read,
                Err(misread) => {
                    let outcome = match &misread.read_as {
                        Some(read) => format!("is read as {read}"),
                        None => "is not read as written".to_owned(),
                    };
                    let meant = misread
                        .meant
                        .as_deref()
                        .map(|value| Entry { value, ..entry }.to_string());
                    self.ineffective.push(format!(
                        "{entry} {outcome}: {library} takes {}{}",
                        misread.expected,
                        suggestion(meant)
                    ));
                    let Some(read) = misread.read_as else {
                        continue;
                    };
                    read.split(' ').next().unwrap_or_default().to_owned()
                }
            };
            let earlier = self.effective.insert(setting.name.to_owned(), read.clone());
            if let Some((loser, _)) = winners.insert(setting.name, (entry, setting))
                && earlier != Some(read)
            {
                self.overridden(&loser.to_string(), &entry.to_string());
            }
        }
        for (entry, setting) in winners.into_values() {
            if let Some((name, value)) = setting.needs
                && self.effective.get(name).is_none_or(|given| given != value)
            {
                self.effective.remove(setting.name);
                self.ineffective.push(format!(
                    "{entry} has no effect without {}",
                    Entry {
                        name,
                        value,
                        ..entry
                    }
                ));
            }
        }
    }
}

/// Whether a variable is meant for any known library, or is named like one of this one's settings.
fn is_for_malloc(family: Family, variable: &Variable) -> bool {
    let near = nearest(&variable.0, family.table().settings.iter());
    Family::ALL.iter().any(|any| any.is_meant_by(variable))
        || near.is_some_and(|(_, likeness)| likeness >= TYPO_SIMILARITY)
}

fn suggestion(meant: Option<String>) -> String {
    meant.map_or_else(String::new, |meant| format!("; did you mean {meant}?"))
}

impl Family {
    /// The right spelling of a variable that is not this library's, if it is like any setting.
    pub(in crate::allocator) fn respell(self, (name, value): &Variable) -> Option<String> {
        let list = self
            .table()
            .list
            .filter(|list| list.variable.eq_ignore_ascii_case(name));
        let near = || nearest(name, self.table().settings.iter());
        (list.map(|list| format!("{}={value}", list.variable)))
            .or_else(|| Some(self.entry(near()?.0, value, false).to_string()))
    }
}

#[cfg(test)]
mod tests;
