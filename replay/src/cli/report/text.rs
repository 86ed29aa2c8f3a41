//! A report as sentences and tables for the terminal.

use itertools::{Itertools, chain};

use crate::report::phrases::{model_mark, paragraphs};
use crate::report::table::{ROWS_SHOWN, Table, figure, known, words};
use crate::report::{Analysis, Opening, PoolRow, processes};
use crate::units::Bytes;

const SITES_SHOWN: usize = 5;

pub(super) fn describe(analysis: &Analysis, opening: &Opening) -> String {
    let trace = analysis.comparison.source.trace.name();
    let mut failures = analysis.failures(trace).map(|it| {
        let (label, command) = (it.label, it.command.unwrap_or_default());
        format!("FAILED: {label}: {}\nTo see why: {command}", it.finding)
    });
    let pinners = |row| analysis.pinning_site_table(row, SITES_SHOWN).text();
    paragraphs([
        opening.service.clone().unwrap_or_default(),
        chain!([&opening.headline], &opening.sentences).join("\n"),
        opening.caveats.join("\n"),
        memory_table(analysis),
        analysis.program_table().text(),
        pool_table(analysis),
        analysis.peak_site_table(SITES_SHOWN).text(),
        analysis.pinning_table().text(),
        analysis.foremost().map(pinners).unwrap_or_default(),
        analysis.stack_advice().unwrap_or_default(),
        processes::text(&analysis.comparison.summary),
        failures.join("\n"),
    ])
}

fn memory_table(analysis: &Analysis) -> String {
    let rows = analysis.standings().into_iter().flat_map(|it| it.rows);
    let rows = rows.map(|row| {
        let [live, rounding, holes, free_pages] = row.parts.map(|it| it.map(Bytes));
        let waste = row
            .waste()
            .map(|(bytes, share)| format!("{bytes} ({share})"));
        [
            words("", &row.label),
            words("footprint", row.footprint.meaning()),
            figure("peak", Bytes(row.seen.usage.peak)),
            words("", row.marks[0]),
            figure("mean", Bytes(row.seen.usage.mean)),
            words("", row.marks[1]),
            known("waste", waste),
            known("live", live),
            known("rounding", rounding),
            known("holes", holes),
            known("free pages", free_pages),
        ]
    });
    Table::new(rows).text()
}

fn pool_table(analysis: &Analysis) -> String {
    let pools = analysis.worst_pools(analysis.pool_replays().next());
    let rows = pools.iter().map(|row @ PoolRow { pool, .. }| {
        let class = pool.class.as_deref().unwrap_or("-");
        [
            words("pool", &row.name),
            figure("peak live", Bytes(pool.peak_live_bytes)),
            known("footprint", pool.peak_footprint_bytes.map(Bytes)),
            known("ratio", row.ratio.map(|it| format!("{it:.2}"))),
            known("logged", pool.logged_footprint_bytes.map(Bytes)),
            words("class", class.to_owned() + model_mark(pool.is_model)),
        ]
    });
    let more = match pools.len() > ROWS_SHOWN {
        true => "\nThese pools waste most; --json lists the rest.",
        false => "",
    };
    Table::new(rows.take(ROWS_SHOWN)).text() + more
}
