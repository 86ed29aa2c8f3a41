//! Readies a trace for `tune`. One translation serves its search and the ranking of its call sites.

use std::path::PathBuf;

use super::{Analysis, TraceSurvey, notable};
use crate::Error;
use crate::allocator::Allocator;
use crate::steps::Source;
use crate::tune::TunedTrace;
use crate::worker::{Limits, Worker};

/// How many of the sites that pin pages are tried in pools of their own.
const SITES_TRIED: usize = 3;

/// With `ranking`, the limits of a replay, the largest process's call sites are ranked as in a report: by the recorded
/// addresses or, if those are of no use, by a replay on glibc.
pub(crate) fn prepare(
    source: &Source,
    path: PathBuf,
    ranking: Option<Limits>,
) -> Result<TunedTrace, Error> {
    let (mut survey, translation) = TraceSurvey::take(source)?;
    let tree = survey.tree.take();
    let mut pinning_sites = Vec::new();
    if let Some(limits) = ranking.filter(|_| !survey.tally.stacks().is_empty()) {
        let analyse = |survey, workers: &[Worker]| {
            Analysis::new(survey, &translation, workers, None, &|_| ())
        };
        let mut report = analyse(survey, &[])?;
        if report.observed().next().is_none() {
            report = analyse(
                report.survey,
                &[Worker::plain(&Allocator::system(), limits)],
            )?;
        }
        if let Some(row) = report.observed().next() {
            let pinners = report.pinning_sites(&row.seen);
            let sites = notable(&pinners, SITES_TRIED, |it| it.pinned_bytes)
                .iter()
                .filter_map(|it| it.site.as_ref());
            pinning_sites
                .extend(sites.map(|site| site.frames().iter().copied().cloned().collect()));
        }
        survey = report.survey;
    }
    let classes = survey.pool_classes.iter().flatten();
    let mut tuned = TunedTrace {
        translation,
        path,
        classes: classes
            .filter_map(|it| Some(it.split(':').next()?.to_owned()))
            .collect(),
        tally: survey.tally,
        pinning_sites,
    };
    // Pools are set up in the code of the one process that has them.
    if let Some(tree) = tree.filter(|_| !tuned.is_pool_log()) {
        tuned.translation = tree;
    }
    Ok(tuned)
}
