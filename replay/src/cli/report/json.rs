//! A report as one JSON object. The names of the fields are its keys.

use serde::Serialize;

use crate::cli::compare::{DeploymentJson, deployment_json};
use crate::cli::measuring;
use crate::compare::{Figure, Verdict};
use crate::engine::Reported;
use crate::report::doubts::Trust;
use crate::report::{Analysis, Footprint, NamedSite, Observation, PoolRow, Row, Survivors};
use crate::sites::Totals;
use crate::steps::TraceFacts;

const SITES_LISTED: usize = 100;

#[derive(Serialize)]
struct ReportObject<'a> {
    #[serde(flatten)]
    trace: TraceFacts,
    stacks: bool,
    report_notes: Vec<String>,
    peak_used_bytes: u64,
    smallest: Vec<String>,
    leanest: Vec<String>,
    deploy: Option<DeploymentJson>,
    peak_sites: Option<Vec<NamedSite<'a, Totals>>>,
    pools: Vec<PoolRow>,
    real_run: Option<RealRun>,
    as_recorded: Option<RowObject<'a>>,
    results: Vec<RowObject<'a>>,
    #[serde(flatten)]
    trust: Trust,
}

#[derive(Serialize)]
struct RealRun {
    peak_bytes: u64,
    mean_bytes: u64,
    curve: Vec<u64>,
}

pub(super) fn of(analysis: &Analysis) -> impl Serialize {
    let comparison = &analysis.comparison;
    let verdict = Verdict::new(&comparison.measured);
    let (replays, logged): (Vec<_>, Vec<_>) =
        analysis.rows.iter().partition(|row| row.measured.is_some());
    ReportObject {
        trace: TraceFacts::new(&comparison.source, &comparison.summary),
        stacks: analysis.has_stacks(),
        report_notes: analysis.notes(),
        peak_used_bytes: comparison.summary.peak_used_bytes,
        smallest: verdict.names(&verdict.peak),
        leanest: verdict.names(&verdict.mean),
        deploy: verdict.choice().and_then(deployment_json),
        peak_sites: analysis.has_stacks().then(|| listed(analysis.peak_sites())),
        pools: analysis.pools(analysis.pool_replays().next()),
        real_run: analysis.real_run.as_ref().map(|it| RealRun {
            peak_bytes: it.seen.usage.peak,
            mean_bytes: it.seen.usage.mean,
            curve: it.seen.usage.curve.clone(),
        }),
        as_recorded: logged.first().map(|it| row(analysis, it)),
        results: replays.iter().map(|it| row(analysis, it)).collect(),
        trust: measuring::trust_with_warnings(comparison),
    }
}

#[derive(Serialize)]
struct RowObject<'a> {
    allocator: Option<String>,
    label: &'a str,
    footprint: Footprint,
    peak: Option<PeakObject>,
    mean_footprint_bytes: Option<u64>,
    peak_rss_bytes: Option<u64>,
    mean_rss_bytes: Option<u64>,
    curve: Option<&'a Vec<u64>>,
    pools: Option<Vec<PoolRow>>,
    pinning: Option<PinningObject<'a>>,
    finding: Option<Reported>,
}

fn row<'a>(analysis: &'a Analysis, row: &'a Row) -> RowObject<'a> {
    let (finding, measured) = (row.outcome.finding.as_ref(), analysis.measured(row));
    let seen = finding.is_none().then_some(&row.seen);
    let resident = |figure| seen.and(measured).map(|it| it.median(figure) as u64);
    let has_pools = analysis.pool_replays().any(|it| std::ptr::eq(it, row));
    RowObject {
        allocator: measured.map(|it| it.name()),
        label: &row.label,
        footprint: row.footprint,
        peak: seen.map(|seen| peak(row, seen)),
        mean_footprint_bytes: seen.map(|seen| seen.usage.mean),
        peak_rss_bytes: resident(Figure::Peak),
        mean_rss_bytes: resident(Figure::Mean),
        curve: seen.map(|seen| &seen.usage.curve),
        pools: has_pools.then(|| analysis.pools(Some(row))),
        pinning: seen.map(|seen| pinning(analysis, seen)),
        finding: finding.map(|it| it.reported()),
    }
}

#[derive(Serialize)]
struct PeakObject {
    event: Option<u64>,
    seconds: Option<f64>,
    footprint_bytes: u64,
    waste_bytes: Option<u64>,
    live_bytes: Option<u64>,
    untouched_bytes: Option<u64>,
    rounding_bytes: Option<u64>,
    hole_bytes: Option<u64>,
    free_page_bytes: Option<u64>,
}

fn peak(row: &Row, seen: &Observation) -> PeakObject {
    let [live_bytes, rounding_bytes, hole_bytes, free_page_bytes] = row.parts;
    let own = row.split_peak();
    PeakObject {
        event: own.map(|peak| peak.at.event),
        seconds: own.map(|peak| peak.at.micros as f64 / 1e6),
        footprint_bytes: seen.usage.peak,
        waste_bytes: live_bytes.map(|live| seen.usage.peak - live),
        live_bytes,
        untouched_bytes: own.map(|peak| peak.untouched),
        rounding_bytes,
        hole_bytes,
        free_page_bytes,
    }
}

#[derive(Serialize)]
struct PinningObject<'a> {
    event: u64,
    seconds: f64,
    pinned_bytes: u64,
    used_page_bytes: u64,
    mean_pinned_bytes: u64,
    other_pinned_bytes: u64,
    sites: Vec<NamedSite<'a, Survivors>>,
}

fn pinning<'a>(analysis: &'a Analysis, seen: &'a Observation) -> PinningObject<'a> {
    let all = analysis.pinning_sites(seen);
    let others = all.iter().skip(SITES_LISTED);
    PinningObject {
        event: seen.pinning.at.event,
        seconds: seen.pinning.at.micros as f64 / 1e6,
        pinned_bytes: seen.pinning.bytes,
        used_page_bytes: seen.pinning.used_page_bytes,
        mean_pinned_bytes: seen.mean_pinned,
        other_pinned_bytes: others.map(|it| it.figures.pinned_bytes).sum(),
        sites: listed(all),
    }
}

fn listed<T>(mut ranked: Vec<NamedSite<'_, T>>) -> Vec<NamedSite<'_, T>> {
    ranked.truncate(SITES_LISTED);
    ranked
}
