//! A report as one JSON object.

use serde::Serialize;
use serde_json::{Value, json};

use crate::cli::compare::deployment_json;
use crate::cli::{figures, measuring};
use crate::compare::{Figure, Verdict};
use crate::report::{Analysis, NamedSite, Observation, Row};

const SITES_LISTED: usize = 100;

pub(super) fn of(analysis: &Analysis) -> Value {
    let comparison = &analysis.comparison;
    let verdict = Verdict::new(&comparison.measured);
    let (replays, logged): (Vec<_>, Vec<_>) =
        analysis.rows.iter().partition(|row| row.measured.is_some());
    let real_run = analysis.real_run();
    let mut object = figures::summary_json(&comparison.source, &comparison.summary);
    let more = json!({
        "stacks": analysis.has_stacks(),
        "report_notes": analysis.notes(),
        "peak_used_bytes": comparison.summary.peak_used_bytes,
        "smallest": verdict.names(&verdict.peak),
        "leanest": verdict.names(&verdict.mean),
        "deploy": verdict.choice().map(deployment_json),
        "peak_sites": analysis.has_stacks().then(|| sites(&analysis.peak_sites())),
        "pools": analysis.pools(analysis.pool_replays().next()),
        "real_run": real_run.map(|it| {
            json!({"peak_bytes": it.peak, "mean_bytes": it.mean, "curve": it.curve})
        }),
        "as_recorded": logged.first().map(|it| row(analysis, it)),
        "results": replays.iter().map(|it| row(analysis, it)).collect::<Vec<_>>(),
    });
    figures::merge(&mut object, more);
    figures::merge(&mut object, measuring::trust_json(comparison));
    object
}

fn row(analysis: &Analysis, row: &Row) -> Value {
    let (seen, measured) = (row.seen.as_ref().ok(), analysis.measured(row));
    let resident = |figure| seen.and(measured).map(|it| it.median(figure) as u64);
    let has_pools = analysis.pool_replays().any(|it| std::ptr::eq(it, row));
    json!({
        "allocator": measured.map(|it| it.name()),
        "label": row.label,
        "footprint": row.footprint,
        "peak": seen.map(|seen| peak(analysis, row, seen)),
        "mean_footprint_bytes": seen.map(|seen| seen.usage.mean),
        "peak_rss_bytes": resident(Figure::Peak),
        "mean_rss_bytes": resident(Figure::Mean),
        "curve": seen.map(|seen| &seen.usage.curve),
        "pools": has_pools.then(|| analysis.pools(Some(row))),
        "pinning": seen.map(|seen| pinning(analysis, seen)),
        "finding": row.seen.as_ref().err().map(|finding| figures::finding_json(finding)),
    })
}

fn peak(analysis: &Analysis, row: &Row, seen: &Observation) -> Value {
    let [live, rounding, holes, free_pages] = analysis.parts(row);
    // A tree's peak is not at an event of the one process that was followed.
    let own = holes.map(|_| seen.peak);
    json!({
        "event": own.map(|peak| peak.at.event),
        "seconds": own.map(|peak| peak.at.micros as f64 / 1e6),
        "footprint_bytes": seen.usage.peak,
        "waste_bytes": live.map(|live| seen.usage.peak - live),
        "live_bytes": live,
        "untouched_bytes": own.map(|peak| peak.untouched),
        "rounding_bytes": rounding,
        "hole_bytes": holes,
        "free_page_bytes": free_pages,
    })
}

fn pinning(analysis: &Analysis, seen: &Observation) -> Value {
    let all = analysis.pinning_sites(seen);
    let others = all.iter().skip(SITES_LISTED);
    json!({
        "event": seen.pinning.at.event,
        "seconds": seen.pinning.at.micros as f64 / 1e6,
        "pinned_bytes": seen.pinning.bytes,
        "used_page_bytes": seen.pinning.used_page_bytes,
        "mean_pinned_bytes": seen.mean_pinned,
        "sites": sites(&all),
        "other_pinned_bytes": others.map(|it| it.figures.pinned_bytes).sum::<u64>(),
    })
}

fn sites(ranked: &[NamedSite<impl Serialize>]) -> Vec<Value> {
    let objects = ranked.iter().take(SITES_LISTED).map(|site| {
        let mut object = json!({"name": site.name, "frames": site.site});
        figures::merge(&mut object, json!(site.figures));
        object
    });
    objects.collect()
}
