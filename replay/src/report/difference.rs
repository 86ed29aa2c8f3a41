//! Writes the difference of two traces as a page in the style of the report.

use std::collections::BTreeMap;

use askama::Template;

use super::flame::{Flame, Weights};
use super::html::{Assets, bind_units, file_name};
use super::table::Table;
use crate::Error;
use crate::diff::TraceDiff;
use crate::sites::{NO_STACK, Totals};

const SCRIPTS: &str = concat!(
    include_str!("page/flame.js"),
    include_str!("page/functions.js"),
    include_str!("page/difference.js"),
);
/// The two boxes under the root, which `difference.js` knows by these names.
const DIRECTIONS: [&str; 2] = ["(grew)", "(shrank)"];

/// A difference in words, for a terminal, for Markdown or for the page.
pub(crate) struct DifferenceWords {
    pub(crate) headline: String,
    /// What `--fail-over` found, and whether that is a failure.
    pub(crate) verdict: Option<(String, bool)>,
    pub(crate) caveats: Vec<String>,
    pub(crate) tables: Vec<Table>,
}

#[derive(Template)]
#[template(path = "difference.html")]
struct DifferencePage<'a> {
    assets: Assets,
    title: String,
    facts: Vec<String>,
    headline: String,
    words: &'a DifferenceWords,
    has_flame: bool,
}

pub(crate) fn page(difference: &TraceDiff, words: &DifferenceWords) -> Result<String, Error> {
    let [before, after] = (difference.0.each_ref()).map(|it| file_name(it.trace.name()));
    let flame = flame(difference);
    let page = DifferencePage {
        has_flame: flame.is_some(),
        assets: Assets::new(
            if flame.is_some() { SCRIPTS } else { "" },
            &BTreeMap::from([("flame", flame)]),
        )?,
        title: format!("{before} → {after}"),
        facts: Vec::new(),
        headline: bind_units(&words.headline),
        words,
    };
    Ok(page.render()?)
}

/// Each stack is as wide as its change, under the box for its direction. None if nothing changed.
fn flame(difference: &TraceDiff) -> Option<Flame> {
    let (functions, stacks) = difference.stacks()?;
    let weights = |it: &Totals| [it.peak_bytes, it.leaked_bytes, it.calls];
    let mut changes = Vec::new();
    for (path, totals) in &stacks {
        let [old, new] = totals.each_ref().map(weights);
        for (direction, [from, to]) in DIRECTIONS.into_iter().zip([[old, new], [new, old]]) {
            let change = [0, 1, 2].map(|at| to[at].saturating_sub(from[at]));
            changes.extend((change != [0; 3]).then_some(((direction, path), Weights(change))));
        }
    }
    let named = |(direction, path): (&str, &Vec<u32>)| {
        let names = path.iter().map(|&it| &*functions[it as usize]);
        let names = names.chain(path.is_empty().then_some(NO_STACK));
        [direction]
            .into_iter()
            .chain(names)
            .map(|name| (name.to_owned(), None))
            .collect()
    };
    (!changes.is_empty()).then(|| Flame::of(changes, named))
}
