//! A difference as sentences and tables, and those as text or Markdown.

use std::fmt::Display;

use itertools::chain;

use super::DiffResult;
use crate::Error;
use crate::cli::sites::matched_cell;
use crate::diff::{ChangedPool, DiffSide, MALLOC_HEAP};
use crate::report::difference::DifferenceWords;
use crate::report::phrases::{change, paragraphs};
use crate::report::table::{Cell, ROWS_SHOWN, Table, figure, known, site, words};
use crate::report::{doubts, escape};
use crate::sites::{Site, UNNAMED, no_stacks_advice};
use crate::units::{Bytes, Count};

/// Linux's counters of resident pages lag by about this much.
const RESIDENT_NOISE_BYTES: u64 = 256 << 10;
const OVERLAP_ADVICE: &str = "Threads and processes overlap differently in each run, which moves the peak. \
Two recordings of one build show by how much.";
const OUTSIDE_ADVICE: &str = "The live bytes leave out the rest, such as an interpreter's own pools. \
Record Python with PYTHONMALLOC=malloc.";
const NAMES_ADVICE: &str = "Code without names cannot be matched across builds. Keep the program's symbols. If it \
records itself, `replay convert` its log before you rebuild it.";

pub(super) fn describe(
    result: &DiffResult,
    verdict: Option<&(f64, Result<[bool; 2], Error>)>,
) -> DifferenceWords {
    let sides = [result.traces.before, result.traces.after];
    let [old, new] = sides.map(|it| &it.summary.calls);
    let live = |old, new| match (change(old, new, Bytes), share(old, new)) {
        _ if old == new => "no change".to_owned(),
        (bytes, share) if share.is_empty() => bytes,
        (bytes, share) => format!("{bytes} ({share})"),
    };
    let peak = live(old.peak_live_bytes, new.peak_live_bytes);
    let end = live(old.end_live_bytes, new.end_live_bytes);
    let mut tables = vec![totals(sides), pools(&result.pools), changed_sites(result)];
    tables.retain(|it| !it.is_empty());
    DifferenceWords {
        headline: format!("Live bytes: {peak} at the peak, {end} at the end."),
        verdict: verdict.map(|(percent, growth)| match growth {
            Ok(is_over) => judged(*percent, *is_over),
            Err(cause) => (format!("{cause}."), true),
        }),
        caveats: caveats(sides, result),
        tables,
    }
}

fn caveats(sides: [&DiffSide; 2], result: &DiffResult) -> Vec<String> {
    let of = |side: &DiffSide, text| format!("{}: {text}", side.trace.name());
    let mut lines = Vec::new();
    for side in sides {
        let outside = side.service.filter(|it| it.lacks_much()).map(|it| {
            let percent = 100.0 * it.replayed_share;
            format!("its heaps held only {percent:.0}% of its real memory. {OUTSIDE_ADVICE}")
        });
        lines.extend(chain!(doubts::caveats(&side.summary), outside).map(|it| of(side, it)));
    }
    let [old, new] = sides.map(|it| it.summary.calls.peak_live_bytes);
    if old.abs_diff(new) > old / 100 && sides.iter().all(|it| it.summary.calls.threads > 1) {
        lines.push(OVERLAP_ADVICE.to_owned());
    }
    let bare = sides.iter().find(|it| it.names.is_none());
    lines.extend(bare.map(|it| of(it, no_stacks_advice(it.trace.format(), &it.summary))));
    let sites = result.sites.iter().flatten().flat_map(|it| &it.site);
    if sites
        .flat_map(Site::frames)
        .any(|it| it.name().starts_with(UNNAMED))
    {
        lines.push(NAMES_ADVICE.to_owned());
    }
    lines
}

fn judged(percent: f64, is_over: [bool; 2]) -> (String, bool) {
    let when = match is_over {
        [false, false] => {
            return (
                format!("Passed: the live bytes grew by no more than {percent}%."),
                false,
            );
        }
        [true, false] => "at the peak",
        [false, true] => "at the end",
        [true, true] => "at the peak and at the end",
    };
    (
        format!("FAILED: the bytes live {when} grew by over {percent}%."),
        true,
    )
}

/// A change as a percentage, or nothing where there is none worth giving.
fn share(old: u64, new: u64) -> String {
    match 100.0 * (new as f64 - old as f64) / old as f64 {
        share if old == 0 || share.abs() < 0.005 => String::new(),
        1000.0.. => format!("×{}", Count(new / old)),
        share => format!("{share:+.*}%", if share.abs() < 0.1 { 2 } else { 1 }),
    }
}

/// None if neither trace has the figure. A change under `noise` is called that.
fn row<T: Display>(
    name: &str,
    [old, new]: [Option<u64>; 2],
    unit: fn(u64) -> T,
    noise: u64,
) -> Option<[Cell; 5]> {
    let (amount, share) = match old.zip(new) {
        Some((old, new)) if old.abs_diff(new) < noise => (change(old, new, unit), "noise".into()),
        Some((old, new)) => (change(old, new, unit), share(old, new)),
        None => Default::default(),
    };
    old.or(new).is_some().then_some([
        words("", name),
        known("before", old.map(unit)),
        known("after", new.map(unit)),
        figure("change", amount),
        figure("%", share),
    ])
}

fn totals(sides: [&DiffSide; 2]) -> Table {
    type Read = fn(&DiffSide) -> Option<u64>;
    let bytes = |name, figure: Read| row(name, sides.map(figure), Bytes, 0);
    let real = |name, figure: Read| row(name, sides.map(figure), Bytes, RESIDENT_NOISE_BYTES);
    let count = |name, figure: Read| row(name, sides.map(figure), Count, 0);
    let processes = sides.map(|it| Some(it.summary.processes.len() as u64));
    let peaks = sides.map(|it| Some(it.summary.calls.peak_live_bytes));
    let ends = sides.map(|it| Some(it.summary.calls.end_live_bytes));
    let rows = [
        row("live at the peak", peaks, Bytes, 0),
        row("live at the end", ends, Bytes, 0),
        real("real heap, peak", |it| it.peak_heap_bytes),
        real("real heap, mean", |it| it.mean_heap_bytes),
        real("all real memory, peak", |it| Some(it.service?.peak_bytes)),
        bytes("pools' footprint, peak", |it| it.logged_footprint_bytes),
        row("processes", processes, Count, 0).filter(|_| processes != [Some(1); 2]),
        count("allocs", |it| Some(it.summary.calls.allocs)),
        count("frees", |it| Some(it.summary.calls.frees)),
        count("reallocs", |it| Some(it.summary.calls.reallocs)),
        count("events replayed", |it| Some(it.summary.events.replayed)),
        count("events discarded", |it| Some(it.summary.events.discarded)),
        count("events unknown", |it| Some(it.summary.events.unknown)),
    ];
    let [before, after] = sides.map(|it| it.trace.name());
    Table::titled(
        format!("From {before} to {after}"),
        rows.into_iter().flatten(),
    )
}

/// Empty for traces that have only the malloc heap.
fn pools(pools: &[ChangedPool]) -> Table {
    let has_pools = pools.iter().any(|it| it.name != MALLOC_HEAP);
    let rows = pools.iter().take(ROWS_SHOWN).flat_map(|pool| {
        let (name, sums) = (pool.name, [pool.sums.before, pool.sums.after]);
        let name = match sums.map(|it| it.count) {
            [0 | 1, 0 | 1] => name.to_owned(),
            [old, new] if old == new => format!("{name} ({}, added up)", Count(new)),
            [old, new] => format!("{name} ({}, then {}, added up)", Count(old), Count(new)),
        };
        let footprints = sums.map(|it| it.logged_footprint_bytes.or((it.count == 0).then_some(0)));
        let is_logged = sums.iter().any(|it| it.logged_footprint_bytes.is_some());
        [
            row(&name, sums.map(|it| Some(it.peak_live_bytes)), Bytes, 0),
            row(&format!("{name}, footprint"), footprints, Bytes, 0).filter(|_| is_logged),
        ]
    });
    let shown = shown(ROWS_SHOWN, pools.len());
    let title = format!("Each pool's peak of live bytes{shown}");
    Table::titled(title, rows.flatten().filter(|_| has_pools))
}

fn changed_sites(result: &DiffResult) -> Table {
    let top = result.sites.as_deref().unwrap_or_default();
    let rows = top.iter().map(|it| {
        let (old, new) = (it.figures.before, it.figures.after);
        let bytes = |column, old, new| figure(column, change(old, new, Bytes));
        [
            site("site", matched_cell(it)),
            bytes("at the peak", old.peak_bytes, new.peak_bytes),
            bytes("at the end", old.leaked_bytes, new.leaked_bytes),
            bytes("requested", old.bytes, new.bytes),
            figure("calls", change(old.calls, new.calls, Count)),
        ]
    });
    let shown = shown(top.len(), result.sites_changed);
    Table::titled(format!("Sites that changed{shown}"), rows)
}

fn shown(most: usize, all: usize) -> String {
    match all > most {
        true => format!(" (the {most} largest changes of {})", Count(all as u64)),
        false => String::new(),
    }
}

pub(super) fn text(words: &DifferenceWords) -> String {
    let opening = [words.headline.clone(), words.caveats.join("\n")];
    let verdict = words.verdict.iter().map(|it| it.0.clone());
    paragraphs(chain!(
        opening,
        words.tables.iter().map(Table::text),
        verdict
    ))
}

pub(super) fn markdown(words: &DifferenceWords) -> String {
    let verdict = words
        .verdict
        .iter()
        .map(|it| format!("**{}**", escape::markdown(&it.0)));
    let sentences = chain!([&words.headline], &words.caveats).map(|it| escape::markdown(it));
    let table = |it: &Table| format!("### {}\n\n{}", escape::markdown(&it.title), it.markdown());
    let (title, tables) = ("## replay diff".to_owned(), words.tables.iter().map(table));
    paragraphs(chain!([title], verdict, sentences, tables))
}
