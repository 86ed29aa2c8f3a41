//! Comparisons as JSON. The names of the fields are its keys.

use std::collections::BTreeMap;

use itertools::Itertools;
use serde::Serialize;

use crate::Error;
use crate::cli::{measuring, terminal};
use crate::compare::{Comparison, Figure, Measured, RangeVerdict, Verdict};
use crate::engine::Reported;
use crate::report::doubts::Trust;
use crate::run::RunFigures;
use crate::steps::TraceFacts;

#[derive(Serialize)]
struct ComparisonJson {
    #[serde(flatten)]
    trace: TraceFacts,
    results: Vec<MeasuredRun>,
    fastest: Vec<String>,
    smallest: Vec<String>,
    leanest: Vec<String>,
    deploy: Option<DeploymentJson>,
    #[serde(flatten)]
    trust: Trust,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    recordings: Vec<ComparisonJson>,
}

#[derive(Serialize)]
pub(in crate::cli) struct MeasuredRun {
    #[serde(flatten)]
    figures: RunFigures,
    finding: Option<Reported>,
    #[serde(skip_serializing_if = "Option::is_none")]
    range: Option<RangesJson>,
}

#[derive(Serialize)]
struct RangesJson {
    allocator_seconds: Option<[f64; 2]>,
    peak_rss_bytes: Option<[u64; 2]>,
    mean_rss_bytes: Option<[u64; 2]>,
}

#[derive(Serialize)]
pub(in crate::cli) struct DeploymentJson {
    allocator: String,
    environment: BTreeMap<String, String>,
    unset: Vec<String>,
}

/// None if no line would deploy it.
pub(in crate::cli) fn deployment_json(choice: &Measured) -> Option<DeploymentJson> {
    let line = choice.deployment()?.line.ok()?;
    Some(DeploymentJson {
        allocator: choice.name(),
        environment: line.variables.into_iter().collect(),
        unset: line.removed,
    })
}

impl MeasuredRun {
    pub(in crate::cli) fn new(of: &Comparison, measured: &Measured) -> Result<MeasuredRun, Error> {
        Ok(MeasuredRun {
            figures: RunFigures::measured(of, measured)?,
            finding: measured.outcome.finding.as_ref().map(|it| it.reported()),
            range: None,
        })
    }
}

fn of_recording(comparison: &Comparison, trust: Trust) -> Result<ComparisonJson, Error> {
    let (all, verdict) = (&comparison.measured, Verdict::new(&comparison.measured));
    Ok(ComparisonJson {
        trace: TraceFacts::new(&comparison.source, &comparison.summary),
        results: all
            .iter()
            .map(|it| MeasuredRun::new(comparison, it))
            .try_collect()?,
        fastest: verdict.names(&verdict.time),
        smallest: verdict.names(&verdict.peak),
        leanest: verdict.names(&verdict.mean),
        deploy: verdict.choice().and_then(deployment_json),
        trust,
        recordings: Vec::new(),
    })
}

/// The first recording's object. With several, it has the verdict of all, the ranges, and each one's
/// own object.
pub(super) fn print(all: &[Comparison]) -> Result<(), Error> {
    let recordings = all
        .iter()
        .map(|it| of_recording(it, measuring::trust_with_warnings(it)));
    let recordings: Vec<_> = recordings.try_collect()?;
    if let [only] = &recordings[..] {
        return terminal::print_json(only);
    }
    let mut object = of_recording(&all[0], Trust::new(&all[0]))?;
    let verdict = RangeVerdict::new(all);
    for (index, result) in object.results.iter_mut().enumerate() {
        let bytes = |figure| Some(verdict.range(index, figure)?.map(|it| it as u64));
        result.range = Some(RangesJson {
            allocator_seconds: verdict.range(index, Figure::Time),
            peak_rss_bytes: bytes(Figure::Peak),
            mean_rss_bytes: bytes(Figure::Mean),
        });
    }
    [object.fastest, object.smallest, object.leanest] = Figure::ALL.map(|it| verdict.names(it));
    object.deploy = verdict.choice().and_then(deployment_json);
    object.recordings = recordings;
    terminal::print_json(&object)
}
