//! Words that a page and the terminal both show.

use std::cmp::Ordering;
use std::fmt::Display;

use askama::Template;
use itertools::Itertools;

use super::html::bind_units;
use crate::compare::Figure;
use crate::units::{Seconds, shortened};

const LONGEST_CAVEAT: usize = 1000;

/// What an answer opens with.
#[derive(Default, Template)]
#[template(path = "opening.html")]
pub(crate) struct Opening {
    /// What the service really held.
    pub(crate) service: Option<String>,
    pub(crate) headline: String,
    /// What to copy, each with where it goes.
    pub(crate) lines: Vec<(String, String)>,
    pub(crate) sentences: Vec<String>,
    /// What the reader must know before trusting the figures.
    pub(crate) caveats: Vec<String>,
}

impl Opening {
    /// The warnings, or else the other caveats.
    fn caveats(&self, wants_warnings: &bool) -> Vec<String> {
        let is_warning = |it: &str| {
            ["Warning: ", "Incomplete: ", "What if: "]
                .iter()
                .any(|word| it.contains(word))
        };
        let wanted = self
            .caveats
            .iter()
            .filter(|it| is_warning(it) == *wants_warnings);
        Vec::from_iter(wanted.map(|it| shortened(it.clone(), LONGEST_CAVEAT)))
    }

    /// The parts of a sentence, of which every other one is code.
    fn parts(&self, sentence: &str) -> Vec<String> {
        sentence.split('`').map(bind_units).collect()
    }
}

/// Joins the paragraphs that have something in them.
pub(crate) fn paragraphs(parts: impl IntoIterator<Item = String>) -> String {
    parts.into_iter().filter(|it| !it.is_empty()).join("\n\n")
}

/// `a`, `a and b`, or `a, b and c`.
pub(crate) fn listed(names: &[impl Display]) -> String {
    match names {
        [others @ .., last] if !others.is_empty() => {
            format!("{} and {last}", others.iter().join(", "))
        }
        _ => names.iter().join(""),
    }
}

/// A change with its sign.
pub(crate) fn change<T: Display>(old: u64, new: u64, unit: fn(u64) -> T) -> String {
    match new.cmp(&old) {
        Ordering::Equal => "0".to_owned(),
        Ordering::Greater => format!("+{}", unit(new - old)),
        Ordering::Less => format!("-{}", unit(old - new)),
    }
}

/// As in `+12.0 ms (+1.4%)`.
pub(crate) fn change_of_time(added: f64, whole: f64) -> String {
    let sign = if added < 0.0 { '-' } else { '+' };
    let percent = 100.0 * added.abs() / whole.max(f64::MIN_POSITIVE);
    format!("{sign}{} ({sign}{percent:.1}%)", Seconds(added.abs()))
}

/// A fraction as a percentage, with a decimal only where it has one.
pub(crate) fn percentage(fraction: f64) -> String {
    format!("{}%", (1000.0 * fraction).round() / 10.0)
}

/// A footprint over the live bytes, as in `1.02`.
pub(crate) fn ratio(held: Option<u64>, live: u64) -> Option<String> {
    (live > 0).then_some(format!("{:.2}", held? as f64 / live as f64))
}

/// What follows the name of a class of ours that stands in for someone else's pool.
pub(crate) fn model_mark(is_model: bool) -> &'static str {
    if is_model { " (our model)" } else { "" }
}

pub(crate) fn name_of(figure: Figure) -> &'static str {
    match figure {
        Figure::Mean => "mean RSS",
        Figure::Peak => "peak RSS",
        Figure::Time => "time",
    }
}
