//! The figures from which the page's scripts draw its charts. The scripts know them by these names.

use serde::Serialize;

use super::flame::Flame;
use super::heap_map::HeapMap;
use super::survey::ClassCounts;
use super::traffic::Matrix;
use super::{Analysis, Footprint, PoolRow, Row};
use crate::measure::Memory;
use crate::steps::Moment;
use crate::system::timeline::{Axis, highest_column};

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
struct ChartData<'a> {
    axis: Axis,
    events: &'a [u64],
    live: &'a [u64],
    /// The process that the live bytes are of, if there are others.
    followed: &'a Option<String>,
    real_run: Option<ChartCurve>,
    marks: Vec<ChartMoment<'a>>,
    rows: Vec<ChartRow<'a>>,
    pools: Vec<ChartPool<'a>>,
    sizes: &'a ClassCounts,
    lifetimes: &'a ClassCounts,
    never_freed: (u64, u64),
    traffic: Option<Matrix>,
    flame: Option<Flame>,
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
struct ChartRow<'a> {
    name: &'a str,
    is_logged: bool,
    usage: Option<ChartCurve>,
    parts: [Option<u64>; 4],
    peak: ChartMoment<'a>,
    pinning: ChartMoment<'a>,
    pinned_bytes: u64,
    pinned: &'a [u64],
    map: &'a HeapMap,
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
struct ChartCurve {
    peak: u64,
    peak_column: usize,
    curve: Vec<u64>,
}

/// Its name, its live bytes and its footprint.
type ChartPool<'a> = (&'a str, Option<&'a [u64]>, Option<&'a [u64]>);

#[derive(Serialize)]
struct ChartMoment<'a> {
    event: u64,
    column: usize,
    offset: u64,
    /// That of a mark.
    text: &'a str,
}

/// `pools` are those in all the page's tables of pools.
pub(super) fn of<'a>(
    analysis: &'a Analysis,
    pools: impl Iterator<Item = &'a PoolRow>,
) -> impl Serialize {
    let (survey, axis) = (&analysis.survey, analysis.schedule.axis);
    let moment = |at: Moment, text| ChartMoment {
        event: at.event,
        column: axis.column(at.on(axis)),
        offset: axis.offset(at.on(axis)),
        text,
    };
    let curve = |usage: &Memory, peak: Option<Moment>| ChartCurve {
        peak: usage.peak,
        peak_column: peak.map_or(highest_column(&usage.curve), |at| axis.column(at.on(axis))),
        curve: usage.curve.clone(),
    };
    let rows = analysis.observed().map(|row @ Row { seen, .. }| ChartRow {
        name: &row.label,
        is_logged: row.footprint == Footprint::UsedPages,
        usage: analysis
            .is_of_all(row)
            .then(|| curve(&seen.usage, row.split_peak().map(|it| it.at))),
        parts: row.parts,
        peak: moment(seen.peak.at, ""),
        pinning: moment(seen.pinning.at, ""),
        pinned_bytes: seen.pinning.bytes,
        pinned: &seen.pinned,
        map: &seen.map,
    });
    ChartData {
        axis,
        events: &analysis.live.fullest_events,
        live: &analysis.live.bytes,
        followed: &analysis.followed,
        real_run: analysis
            .real_run
            .as_ref()
            .map(|it| curve(&it.seen.usage, None)),
        marks: Vec::from_iter(survey.marks.iter().map(|(at, text)| moment(*at, text))),
        rows: rows.collect(),
        pools: Vec::from_iter(pools.map(|it| {
            (
                &*it.name,
                it.live_curve.as_deref(),
                it.footprint_curve.as_deref(),
            )
        })),
        sizes: &survey.sizes,
        lifetimes: &survey.lifetimes,
        never_freed: (
            analysis.process.calls.end_live_blocks,
            analysis.process.calls.end_live_bytes,
        ),
        traffic: (survey.traffic.crossing_frees > 0).then(|| survey.traffic.matrix()),
        flame: (analysis.names.as_ref()).map(|names| Flame::new(&survey.tally, names)),
    }
}
