//! What a file's C strings tell of its allocators.

use memchr::{memchr, memmem, memrchr};

/// No string that we look for is longer.
const MAX_BYTES: usize = 200;

/// The strings in `text` that have `part` in them.
fn containing<'a>(text: &'a [u8], part: &'a str) -> impl Iterator<Item = &'a str> {
    memmem::find_iter(text, part).filter_map(|at| {
        let (before, after) = (&text[at.saturating_sub(MAX_BYTES)..at], &text[at..]);
        let start = at - before.len() + memrchr(0, before).map_or(0, |zero| zero + 1);
        let end = at + memchr(0, &after[..after.len().min(MAX_BYTES)])?;
        str::from_utf8(&text[start..end]).ok()
    })
}

/// An allocator has several strings that begin alike. A program that only speaks of it seldom has.
pub(super) fn has_several(text: &[u8], start: &str) -> bool {
    let mut strings = containing(text, start).filter(|it| it.starts_with(start));
    let first = strings.next();
    strings.filter(|it| Some(*it) != first).nth(1).is_some()
}

pub(super) fn jemalloc_variables(text: &[u8]) -> Vec<&str> {
    let is_in_name = |c: char| c.is_ascii_uppercase() || c.is_ascii_digit() || c == '_';
    let is_variable = |it: &&str| it.ends_with("MALLOC_CONF") && it.chars().all(is_in_name);
    let mut variables = Vec::from_iter(containing(text, "MALLOC_CONF").filter(is_variable));
    // A program that only sets the plain one is likelier than one that only sets another.
    variables.sort_by_key(|&it| it == "MALLOC_CONF");
    variables
}

fn is_version(text: &str) -> bool {
    text.contains('.') && text.split('.').all(|it| it.parse::<u16>().is_ok())
}

/// jemalloc gives it as git does: `5.3.0-0-g54eaed1d`.
pub(super) fn jemalloc_version(text: &[u8]) -> Option<String> {
    containing(text, "-g").find_map(|string| {
        let (version, commits) = string.split_once("-g")?.0.split_once('-')?;
        let is_likely = matches!(version.as_bytes(), [b'3'..=b'9', b'.', ..]);
        (is_likely && is_version(version) && commits.parse::<u32>().is_ok()).then(|| version.into())
    })
}

pub(super) fn tcmalloc_version(text: &[u8]) -> Option<String> {
    let mut rests = containing(text, "gperftools ").filter_map(|it| it.strip_prefix("gperftools "));
    rests.find(|it| is_version(it)).map(str::to_owned)
}

/// No string has mimalloc's version, but the names of its options tell which settings it obeys.
pub(super) fn least_mimalloc_version(text: &[u8]) -> Option<String> {
    let firsts = [
        ("arena_max_object_size", "3.2.7"),
        ("minimal_purge_size", "3.1.6"),
        ("page_full_retain", "3.0.1"),
        ("allow_thp", "2.2.6"),
        ("generic_collect", "2.2.2"),
        ("target_segments_per_thread", "2.1.8"),
        ("disallow_arena_alloc", "2.1.4"),
        ("arena_purge_mult", "2.1.2"),
        ("segment_decommit_delay", "2.0.3"),
        ("reset_decommits", "1.2.0"),
    ];
    let has = |(option, _): &(&str, &str)| containing(text, option).next().is_some();
    Some(firsts.into_iter().find(has)?.1.to_owned())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_whole_strings_give_variables_and_versions() {
        let text = b"MALLOC_CONF\0the variable MALLOC_CONF\0_RJEM_MALLOC_CONF\0JE_MALLOC_CONF_X\0\
            1.2.3-4-gabc\0x86-gnu\x005.3.0-196-ga25b\0gperftools is\0gperftools 2.10\0purge";
        assert_eq!(
            jemalloc_variables(text),
            ["_RJEM_MALLOC_CONF", "MALLOC_CONF"]
        );
        assert_eq!(jemalloc_version(text).unwrap(), "5.3.0");
        assert_eq!(tcmalloc_version(text).unwrap(), "2.10");
        assert_eq!(least_mimalloc_version(text), None);
        assert!(has_several(b"a: 1\0a: 2\0a: 3\0", "a: "));
        assert!(!has_several(b"a: 1a: 2a: 3 and no end", "a: "));
    }
}
