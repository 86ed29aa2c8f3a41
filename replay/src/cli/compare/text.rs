//! A comparison as tables and sentences.

use itertools::{Itertools, chain};

use crate::cli::measuring::{self, bytes, nanos, spread};
use crate::compare::{Comparison, Figure, Measured, RangeVerdict, Verdict};
use crate::report::phrases::{model_mark, name_of, paragraphs};
use crate::report::table::{Table, figure, known, words};
use crate::report::{doubts, opening, processes};
use crate::steps::Summary;
use crate::units::{Bytes, Count, Seconds, counted};

/// The characters of a curve, lowest first, and how many a curve has.
const LEVELS: [char; 8] = ['▁', '▂', '▃', '▄', '▅', '▆', '▇', '█'];
const CURVE_WIDTH: usize = 16;

pub(super) fn describe(comparison: &Comparison) -> String {
    let verdict = Verdict::new(&comparison.measured);
    let (doubts, saving) = (doubts::trust_lines(comparison), opening::saving(comparison));
    let closing = chain!(doubts, saving, [verdict.to_string()]).join("\n");
    paragraphs([
        opening(comparison),
        time_table(comparison, &verdict),
        memory_table(comparison, &verdict),
        footnotes(&comparison.measured),
        processes::text(&comparison.summary),
        failures(comparison).join("\n"),
        closing.trim_end().to_owned(),
    ])
}

pub(super) fn describe_ranges(comparisons: &[Comparison]) -> String {
    let (verdict, first) = (RangeVerdict::new(comparisons), &comparisons[0]);
    let rows = first.measured.iter().enumerate().map(|(index, measured)| {
        let ranges = Figure::ALL.map(|figure| {
            let range = verdict
                .range(index, figure)
                .map(|[low, high]| match figure {
                    Figure::Time => format!("{} to {}", Seconds(low), Seconds(high)),
                    _ => format!("{} to {}", Bytes(low as u64), Bytes(high as u64)),
                });
            known(name_of(figure), range)
        });
        chain!(
            [words("allocator", row_name(&first.summary, measured))],
            ranges
        )
    });
    let each = comparisons.iter().map(|it| {
        let title = format!("{}: {}", it.source.trace.name(), opening(it));
        chain!([title], doubts::trust_lines(it), failures(it)).join("\n")
    });
    let (table, footnotes) = (Table::new(rows).text(), footnotes(&first.measured));
    paragraphs(each.chain([table, footnotes, verdict.to_string()]))
}

fn opening(comparison: &Comparison) -> String {
    let (summary, all) = (&comparison.summary, &comparison.measured);
    let calls = &summary.calls;
    let count = calls.allocs + calls.frees + calls.reallocs + calls.truncations;
    let (used, live) = (Bytes(summary.peak_used_bytes), Bytes(calls.peak_live_bytes));
    let floor = match used.to_string() == live.to_string() {
        true => format!("the live bytes: {live}"),
        false => format!("the bytes in use: {used}, of {live} asked for"),
    };
    let mut lines = Vec::from_iter(opening::service(comparison, false));
    lines.push(format!(
        "{} from {}. The floor is the peak of {floor}.",
        counted(count, "call"),
        counted(calls.threads, "thread"),
    ));
    lines.extend(doubts::caveats(summary));
    let (threaded, serial): (Vec<&Measured>, Vec<&Measured>) =
        all.iter().partition(|it| it.is_on_threads);
    if let Some(first) = threaded.iter().chain(&serial).next() {
        let mut line = format!("Mode: {}.", measuring::mode(summary, first));
        if !threaded.is_empty() && !serial.is_empty() {
            let names = serial.iter().map(|it| it.name()).join(", ");
            line += &format!(" On one thread, so ranked only with --serial: {names}.");
        }
        lines.push(line);
    }
    if all.iter().any(Measured::is_whole) {
        lines.push(measuring::method(summary, all));
    }
    lines.join("\n")
}

fn whole(comparison: &Comparison) -> impl Iterator<Item = (usize, &Measured)> {
    let all = comparison.measured.iter().enumerate();
    all.filter(|(_, it)| it.is_whole())
}

fn row_name(summary: &Summary, measured: &Measured) -> String {
    let mut name = measured.label() + model_mark(measured.outcome.has_model(summary));
    name.extend(measured.has_ineffective_setting().then_some(" (!)"));
    name.extend((measured.outcome.has_threads_in_real_time).then_some(" (see --pace)"));
    name
}

fn time_table(comparison: &Comparison, verdict: &Verdict<'_>) -> String {
    let rows = whole(comparison).filter_map(|(index, it)| {
        let (times, latency) = (it.samples(Figure::Time), it.latency()?);
        let faults = it.memory(|it| it.page_faults).median();
        Some([
            words("allocator", row_name(&comparison.summary, it)),
            figure("time", Seconds(times.median())),
            figure("spread", spread(&times)),
            words("", verdict.time.mark(index)),
            figure("page faults", Count(faults as u64)),
            figure("p50", nanos(latency.p50)),
            figure("p99", nanos(latency.p99)),
            figure("p99.9", nanos(latency.p999)),
            figure("max", nanos(latency.max)),
        ])
    });
    Table::new(rows).text()
}

fn memory_table(comparison: &Comparison, verdict: &Verdict<'_>) -> String {
    let summary = &comparison.summary;
    let course = match summary.lifetime[1] - summary.lifetime[0] {
        0 => "RSS over events".to_owned(),
        micros => format!("RSS over {}", Seconds(micros as f64 / 1e6)),
    };
    let top = whole(comparison).flat_map(|(_, it)| it.curve()).max();
    let rows = whole(comparison).map(|(index, it)| {
        let has_memory = it.worker.allocator.has_memory();
        [
            words("allocator", row_name(summary, it)),
            figure("peak RSS", bytes(&it.samples(Figure::Peak))),
            words("", verdict.peak.mark(index)),
            figure("mean RSS", bytes(&it.samples(Figure::Mean))),
            words("", verdict.mean.mark(index)),
            known("waste", has_memory.then(|| measuring::waste(summary, it))),
            figure("final RSS", bytes(&it.memory(|it| it.memory.last))),
            words(&course, curve(&it.curve(), top.unwrap_or(0))),
        ]
    });
    Table::new(rows).text()
}

/// Draws some sizes as a short line of text, on a scale from 0 to `top`.
fn curve(sizes: &[u64], top: u64) -> String {
    let level = |part: &[u64]| {
        let mean = part.iter().sum::<u64>() / part.len() as u64;
        LEVELS[(mean * LEVELS.len() as u64 / (top + 1)) as usize]
    };
    sizes
        .chunks(sizes.len().div_ceil(CURVE_WIDTH).max(1))
        .map(level)
        .collect()
}

fn footnotes(all: &[Measured]) -> String {
    let marked = all.iter().filter(|it| it.has_ineffective_setting());
    let lines = marked.map(|it| {
        let causes = it.worker.setup.ineffective().join(" ");
        format!("(!) {} is left out of the verdict: {causes}", it.name())
    });
    // Whole pages hide small differences, and a heap may clear all of an ample buffer.
    let adapted = all
        .iter()
        .filter(|it| it.worker.allocator.adapter().is_some());
    let footprints = adapted.filter(|it| it.is_whole()).filter_map(|it| {
        let (name, bytes) = (it.name(), Count(it.outcome.peak_footprint?));
        Some(format!("The peak footprint of {name} is {bytes} bytes."))
    });
    lines.chain(footprints).join("\n")
}

fn failures(comparison: &Comparison) -> impl Iterator<Item = String> {
    comparison.measured.iter().filter_map(|it| {
        let finding = it.outcome.finding.as_ref()?;
        Some(format!("FAILED: {}: {finding}", it.label()))
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn curves_share_one_scale() {
        let steps: Vec<u64> = (0..32).map(|column| column / 4 * 100).collect();
        assert_eq!(curve(&steps, 700), "▁▁▂▂▃▃▄▄▅▅▆▆▇▇██");
        assert_eq!(curve(&steps, 1400), "▁▁▁▁▂▂▂▂▃▃▃▃▄▄▄▄");
    }
}
