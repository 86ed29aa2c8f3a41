//! Carries settings from one version of a library to another, which stands in for it.

use super::spelling::join;
use super::{Family, Identity, Setting, ValueForm, Variable, Version};

impl Identity {
    /// Its settings that do what a setting of another version does.
    pub(in crate::allocator) fn counterparts(
        self,
        row: &Setting,
    ) -> impl Iterator<Item = &'static Setting> {
        self.settings().filter(|own| {
            let mut names = own.names().chain(own.successor);
            names.any(|name| row.names().any(|it| it == name))
        })
    }

    /// Whether it is a jemalloc that leaves even oversize blocks to a background thread.
    pub(crate) fn defers_oversize_blocks(self) -> bool {
        self.family == Family::Jemalloc && self.table_version() >= Version(5, 3, 1)
    }

    /// What makes the version `to` do as this one does with these variables. It leaves out what either
    /// would not obey, and of two values for a setting the earlier.
    pub(in crate::allocator) fn translate(
        self,
        to: Identity,
        variables: &[Variable],
    ) -> Vec<Variable> {
        let (family, mut all) = (self.family, Vec::new());
        for it in family.all_in(variables) {
            let row = it.rows().find(|row| self.has(row));
            let rows = row.into_iter().flat_map(|row| to.counterparts(row));
            let rows = rows.filter(|row| row.form.read(family, it.value).is_some());
            all.extend(rows.map(|row| family.assignment(row, it.value, false)));
            all.extend(it.rows().next().is_none().then_some(it));
        }
        let [own, other] = [self, to].map(Identity::defers_oversize_blocks);
        let thread = all.iter().rfind(|it| it.name == "background_thread");
        if let Some(&(mut it)) = thread.filter(|it| it.value == "true" && own && !other) {
            (it.name, it.value) = ("oversize_threshold", "0");
            all.push(it);
        }
        let mut all = join(all);
        let [own, other] = [self, to].map(|it| it.table_version() >= Version(2, 1, 2));
        if family == Family::Mimalloc && own && !other {
            self.spell_out_purge_delay(variables, &mut all);
        }
        all
    }

    /// mimalloc's delay is multiplied for whole segments, and -1 is for ever. Before 2.1.2, each of
    /// those is a setting of its own.
    fn spell_out_purge_delay(self, given: &[Variable], older: &mut Vec<Variable>) {
        let number = |name: &str| {
            let last = given.iter().rfind(|it| it.0.eq_ignore_ascii_case(name));
            last?.1.parse::<i64>().ok()
        };
        let usual = if self.table_version().0 < 3 { 10 } else { 1 };
        let factor = number("MIMALLOC_ARENA_PURGE_MULT").unwrap_or(usual);
        let (name, value) = match number("MIMALLOC_PURGE_DELAY").or(number("MIMALLOC_RESET_DELAY"))
        {
            None => return,
            Some(..0) => ("MIMALLOC_ALLOW_DECOMMIT", 0),
            Some(delay) => (
                "MIMALLOC_SEGMENT_DECOMMIT_DELAY",
                delay.saturating_mul(factor),
            ),
        };
        older.retain(|it| it.0 != name);
        older.push((name.to_owned(), value.to_string()));
    }

    /// The variables that would give it these options, which are as its source names them. Those that
    /// a trace may not set are left out, and so are those that its `environment` sets.
    pub(in crate::allocator) fn variables_for<'a>(
        self,
        options: impl Iterator<Item = &'a Variable>,
        environment: &[Variable],
    ) -> Vec<Variable> {
        let family = self.family;
        let variables = options.filter_map(|(name, value)| {
            let is_named = |row: &&Setting| {
                let own = row.name.split_once("MALLOC_").map_or(row.name, |it| it.1);
                own.eq_ignore_ascii_case(name) && !family.is_set_by(environment, row)
            };
            let row = self.settings().find(is_named)?;
            let is_in_kibibytes = family == Family::Mimalloc && matches!(row.form, ValueForm::Size);
            let value = format!("{value}{}", if is_in_kibibytes { "KiB" } else { "" });
            join([family.assignment(row, &value, false)]).pop()
        });
        family.replayable(&Vec::from_iter(variables))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn variables(pairs: &[(&str, &str)]) -> Vec<Variable> {
        Vec::from_iter(
            pairs
                .iter()
                .map(|&(name, value)| (name.into(), value.into())),
        )
    }

    #[test]
    fn an_older_jemalloc_keeps_oversize_blocks_for_a_background_thread_as_a_newer_one_does() {
        let family = Family::Jemalloc;
        let [new, old] =
            [Version(5, 4, 0), Version(5, 3, 0)].map(|version| Identity { family, version });
        let given = variables(&[("MALLOC_CONF", "background_thread:true")]);
        let expected = [("MALLOC_CONF", "background_thread:true,oversize_threshold:0")];
        assert_eq!(new.translate(old, &given), variables(&expected));
        assert_eq!(old.translate(old, &given), given);
    }

    #[test]
    fn an_older_mimalloc_keeps_whole_segments_for_as_long_as_a_newer_one() {
        let family = Family::Mimalloc;
        let [new, old] =
            [Version(2, 1, 7), Version(2, 0, 9)].map(|version| Identity { family, version });
        let on_old = |delay| new.translate(old, &variables(&[("MIMALLOC_PURGE_DELAY", delay)]));
        let expected = [
            ("MIMALLOC_DECOMMIT_DELAY", "7"),
            ("MIMALLOC_SEGMENT_DECOMMIT_DELAY", "70"),
        ];
        assert_eq!(on_old("7"), variables(&expected));
        assert_eq!(on_old("-1"), variables(&[("MIMALLOC_ALLOW_DECOMMIT", "0")]));
    }

    #[test]
    fn an_older_version_gets_what_a_newer_one_has_under_its_own_names() {
        let family = Family::Mimalloc;
        let [new, old] =
            [Version(3, 4, 1), Version(2, 0, 9)].map(|version| Identity { family, version });
        let options = variables(&[
            ("purge_delay", "1000"),
            ("arena_reserve", "64"),
            ("verbose", "1"),
        ]);
        let built_in = new.variables_for(options.iter(), &[]);
        let expected = [
            ("MIMALLOC_PURGE_DELAY", "1000"),
            ("MIMALLOC_ARENA_RESERVE", "64KiB"),
        ];
        assert_eq!(built_in, variables(&expected));
        assert_eq!(new.variables_for(options.iter(), &built_in), []);

        let all = [built_in, variables(&[("MIMALLOC_PURGE_DELAY", "0")])].concat();
        let expected = [
            ("MIMALLOC_DECOMMIT_DELAY", "0"),
            ("MIMALLOC_SEGMENT_DECOMMIT_DELAY", "0"),
        ];
        assert_eq!(new.translate(old, &all), variables(&expected));
    }
}
