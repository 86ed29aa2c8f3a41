//! Writes `tune`'s trade-off of memory against time as a page in the style of the report.

use askama::Template;
use serde::Serialize;

use super::html::{Assets, file_name};
use super::phrases::{change_of_time, percentage};
use super::standings::FailedRow;
use super::table::{ROWS_SHOWN, Table};
use super::{Opening, shorten, tables};
use crate::Error;
use crate::compare::Figure;
use crate::tune::{Choice, Tradeoff, Tuning};
use crate::units::{Bytes, counted};

const SCRIPTS: &str = include_str!("page/tradeoff.js");

#[derive(Template)]
#[template(path = "tradeoff.html")]
struct TradeoffPage<'a> {
    assets: Assets,
    title: String,
    facts: Vec<String>,
    opening: &'a Opening,
    /// All that the command printed.
    printed: &'a str,
    charts: &'a [TradeoffChart],
}

/// The choices on one trace, or on the live program.
#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
struct TradeoffChart {
    trace: String,
    /// Which resident memory it shows.
    figure: &'static str,
    allowed_micros: f64,
    choices: Vec<ChartChoice>,
    #[serde(skip)]
    failures: Vec<FailedRow>,
    #[serde(skip)]
    program: Option<Table>,
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
struct ChartChoice {
    name: String,
    bytes: u64,
    micros: f64,
    remark: String,
    is_best: bool,
    is_recorded: bool,
    is_within_bound: bool,
    /// Its mean, peak and added time, as the table shows them.
    #[serde(skip)]
    cells: [String; 3],
}

pub(crate) fn page(tuning: &Tuning, opening: &Opening, printed: &str) -> Result<String, Error> {
    let charts =
        (tuning.stages()).flat_map(|stage| stage.tradeoffs.iter().map(move |it| chart(stage, it)));
    let charts = Vec::from_iter(charts);
    let tried = tuning.stages().map(|it| it.tried as u64).sum();
    let page = TradeoffPage {
        assets: Assets::new(SCRIPTS, &charts)?,
        title: shorten(Vec::from_iter(charts.iter().map(|it| &*it.trace)).join(", ")),
        facts: vec![format!("{} tried", counted(tried, "set-up"))],
        opening,
        printed,
        charts: &charts,
    };
    Ok(page.render()?)
}

fn chart(tuning: &Tuning, tradeoff: &Tradeoff) -> TradeoffChart {
    let choice = |(index, it): (usize, &Choice)| {
        let added = change_of_time(it.added_seconds, tradeoff.program_seconds);
        let time = match it.is_recorded {
            true => "–".to_owned(),
            false => added + tradeoff.time_suffix(index),
        };
        ChartChoice {
            name: shorten(it.name.clone()),
            bytes: it.bytes(tuning.goal),
            micros: it.added_seconds * 1e6,
            remark: remark(tuning, tradeoff, index),
            is_best: it.is_best,
            is_recorded: it.is_recorded,
            is_within_bound: it.is_within_bound,
            cells: [
                Bytes(it.mean_bytes).to_string(),
                Bytes(it.peak_bytes).to_string(),
                time,
            ],
        }
    };
    let (trace, comparison) = (file_name(tradeoff.name()), tradeoff.comparison.as_ref());
    let is_first = std::ptr::eq(&tuning.tradeoffs[0], tradeoff);
    let failures = tuning.failures.iter().filter(|_| is_first);
    let failures = failures.take(ROWS_SHOWN).map(|(name, finding)| {
        let replayed = comparison.filter(|_| finding.at.event > 0);
        FailedRow::new(name, name, finding, replayed.zip(Some(&*trace)))
    });
    TradeoffChart {
        trace: trace.clone(),
        figure: if tuning.goal == Figure::Peak {
            "peak"
        } else {
            "mean"
        },
        allowed_micros: tradeoff.allowed_seconds * 1e6,
        choices: tradeoff.choices.iter().enumerate().map(choice).collect(),
        failures: failures.collect(),
        program: comparison.map(|it| Table::new(tables::program_rows(it))),
    }
}

/// What a choice is or, if it needs less memory than the best, why it was passed over.
fn remark(tuning: &Tuning, tradeoff: &Tradeoff, index: usize) -> String {
    let (choice, best) = (&tradeoff.choices[index], &tradeoff.choices[tradeoff.best()]);
    let present = if tradeoff.comparison.is_some() {
        "recorded"
    } else {
        "present"
    };
    let slow_on = tuning
        .tradeoffs
        .iter()
        .find(|it| !it.choices[index].is_within_bound);
    let is_larger = |it: &&Tradeoff| {
        it.choices[index].bytes(tuning.goal) > it.choices[it.best()].bytes(tuning.goal)
    };
    let on = |other: &Tradeoff| match std::ptr::eq(other, tradeoff) {
        true => String::new(),
        false => format!(" on {}", file_name(other.name())),
    };
    let reason = if let Some(other) = slow_on {
        format!(
            "it adds more than the {} of time that --max-slowdown allows{}",
            percentage(tuning.bound),
            on(other)
        )
    } else if tuning.goal == Figure::Time {
        "it is not clearly faster".to_owned()
    } else if tuning
        .live
        .as_ref()
        .is_some_and(|it| it.predicted[1].name == choice.name)
    {
        "the live runs did not confirm it".to_owned()
    } else if best.is_recorded && tuning.withheld().is_some() {
        "the replays cannot be trusted to rank memory".to_owned()
    } else if let Some(other) = tuning.tradeoffs.iter().find(is_larger) {
        format!("it needs more{}", on(other))
    } else if choice.needs_rebuild {
        "it needs a rebuild of the program".to_owned()
    } else {
        "its gain is within the noise, or too small for the changes that it takes".to_owned()
    };
    match (choice.is_best, choice.is_recorded) {
        (true, true) => format!("{present}, and recommended"),
        (true, false) => "recommended".to_owned(),
        (false, true) => present.to_owned(),
        _ if choice.bytes(tuning.goal) < best.bytes(tuning.goal) => {
            format!("smaller, but {reason}")
        }
        _ => slow_on.map_or(String::new(), |_| reason),
    }
}
