//! Finds the stacks that pass through a function which the user names.

use std::collections::BTreeSet;

use hashbrown::HashMap;
use heapreplay_format::Trace;
use itertools::Itertools;

use super::{Frame, Names, Tally, no_stacks};
use crate::Error;
use crate::engine::Apart;
use crate::steps::{Source, Translation};
use crate::units::shortened;

/// How many near names an error lists, and how much of each.
const NAMES_OFFERED: usize = 5;
const NAME_WIDTH: usize = 100;

/// Translates a trace, and gives each function a pool. Each must be found in at least one process.
pub(crate) fn translate_apart(
    source: &Source,
    functions: &[String],
) -> Result<(Translation, Apart), Error> {
    if functions.is_empty() {
        return Ok((Translation::new(source)?, Apart::default()));
    }
    let mut tally = Tally::new(source);
    let translation = Translation::observed(source, &mut tally)?;
    let known = Functions::new(&source.trace, &tally);
    let known = known.ok_or_else(|| no_stacks(source, &translation.summary))?;
    let apart = known.apart(functions.iter().map(|it| it.trim().to_owned()).collect())?;
    Ok((translation, apart))
}

/// The functions in the stacks of a trace's blocks.
pub(crate) struct Functions<'a> {
    trace: &'a str,
    tally: &'a Tally,
    names: Names,
}

impl<'a> Functions<'a> {
    /// None if the trace has no stacks.
    pub(crate) fn new(trace: &'a Trace, tally: &'a Tally) -> Option<Functions<'a>> {
        let (names, trace) = (tally.names(trace)?, trace.name());
        Some(Functions {
            trace,
            tally,
            names,
        })
    }

    /// Gives each function a pool, unless no block is made under one. A stack that passes through
    /// several goes to the innermost.
    pub(crate) fn apart(&self, functions: Vec<String>) -> Result<Apart, Error> {
        let (mut stacks, mut is_found) = (HashMap::new(), vec![false; functions.len()]);
        // A frame is in many stacks, and its name is compared once.
        let mut matches = HashMap::<*const Frame, Option<usize>>::new();
        for (stack, _) in self.tally.by_stack() {
            let outermost_first = self.frames(stack).into_iter().rev();
            let indexes = outermost_first.filter_map(|frame| {
                *matches.entry(frame).or_insert_with(|| {
                    let named = (0..functions.len()).filter(|&it| is_named(frame, &functions[it]));
                    named.inspect(|&index| is_found[index] = true).min()
                })
            });
            stacks.extend(indexes.fold(None, |_, index| Some((stack, index))));
        }
        if let Some(missing) = is_found.iter().position(|&it| !it) {
            return Err(self.unmatched(&functions[missing]));
        }
        let stacks = self.tally.in_each_process(stacks);
        Ok(Apart { functions, stacks })
    }

    /// The fraction of all calls that make the blocks which are set apart, in a trace of one process.
    pub(crate) fn share_of_calls(&self, apart: &Apart) -> f64 {
        let (mut own, mut all) = (0, 0);
        for (stack, totals) in self.tally.by_stack() {
            let is_apart = apart.stacks[0]
                .binary_search_by_key(&stack, |it| it.0)
                .is_ok();
            own += if is_apart { totals.calls } else { 0 };
            all += totals.calls;
        }
        own as f64 / all.max(1) as f64
    }

    fn frames(&self, stack: u32) -> Vec<&Frame> {
        self.names.frames(self.tally.stacks().places(stack))
    }

    fn unmatched(&self, function: &str) -> Error {
        let frames = self.tally.by_stack().flat_map(|it| self.frames(it.0));
        let names: BTreeSet<String> = frames.map(Frame::name).collect();
        let names: BTreeSet<String> = names.iter().map(|name| bare(name)).collect();
        let wanted = shortened(bare(function).to_lowercase(), NAME_WIDTH);
        let likeness = |name: &str| {
            let name = name.to_lowercase();
            let last = name.rsplit("::").next().unwrap_or_default();
            let [whole, last] =
                [&name, last].map(|it| strsim::normalized_damerau_levenshtein(&wanted, it));
            whole.max(last) + f64::from(name.contains(&wanted))
        };
        let names = names.into_iter().map(|name| shortened(name, NAME_WIDTH));
        let mut nearest: Vec<(f64, String)> = names.map(|name| (likeness(&name), name)).collect();
        nearest.sort_by(|a, b| b.0.total_cmp(&a.0));
        let nearest = nearest.iter().take(NAMES_OFFERED);
        let (trace, nearest) = (
            self.trace,
            nearest.map(|it| format!("`{}`", it.1)).join(", "),
        );
        Error::new(format!(
            "no block in {trace} is made under `{function}`; the nearest names are {nearest}"
        ))
    }
}

/// A frame may be named as any of our commands prints it, or by the end of its function's path.
fn is_named(frame: &Frame, given: &str) -> bool {
    let name = frame.name();
    let given_path = given.strip_suffix("()").unwrap_or(given);
    let path = bare(&name);
    let scope = path.strip_suffix(given_path).filter(|_| !given.is_empty());
    scope.is_some_and(|scope| scope.is_empty() || scope.ends_with("::"))
        || name == given
        || frame.to_string() == given
}

/// A function's path, without its return type, its type arguments, its parameters, or the suffix of
/// a copy that the compiler made. A place in a module with no names stays as it is.
fn bare(name: &str) -> String {
    if name.contains("+0x") {
        return name.to_owned();
    }
    let name = name.replace("(anonymous namespace)::", "");
    // Rust writes a trait's method as `<Type as Trait>::method`.
    let name = match name.strip_prefix('<').zip(name.rsplit_once(">::")) {
        Some((rest, (_, method))) => {
            let owner = rest.split(['<', '>', ' ']).next().unwrap_or_default();
            format!("{owner}::{method}")
        }
        None => name,
    };
    let (mut path, mut depth) = (String::new(), 0_usize);
    for character in name.chars() {
        match character {
            '<' => depth += 1,
            '>' => depth = depth.saturating_sub(1),
            _ if depth > 0 => {}
            '(' | '.' | '[' => break,
            ' ' if !path.ends_with("operator") => path.clear(),
            _ => path.push(character),
        }
    }
    path
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::sites::Place;

    #[test]
    fn a_function_is_named_with_or_without_its_scope_and_its_types() {
        for (function, given, expected) in [
            ("cache_entry", "cache_entry", true),
            ("cache_entry", "cache_entry()", true),
            ("cache_entry", "cache_entry (app.c:19)", true),
            ("cache_entry", "cache_entry (app.c:20)", false),
            ("cache_entry", "entry", false),
            ("cache_entry", "", false),
            ("cache_entry.constprop.0", "cache_entry", true),
            ("db::Cache::add(char const*) const", "Cache::add", true),
            ("db::Cache::add(char const*) const", "ache::add", false),
            ("(anonymous namespace)::add(int)", "add", true),
            ("std::vector<int> db::load<int>(int)", "db::load", true),
            ("app::Cache<K,V>::insert", "Cache::insert", true),
            ("<app::Tree<T> as core::Clone>::clone", "Tree::clone", true),
        ] {
            let (module, offset) = (None, 1);
            let frame = Frame {
                function: Some(function.to_owned()),
                file: Some("src/app.c".to_owned()),
                line: Some(19),
                ..Frame::unnamed(Place { module, offset })
            };
            assert_eq!(is_named(&frame, given), expected, "{function}: {given}");
        }
    }
}
