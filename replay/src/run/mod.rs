//! One trace on one allocator: the replays that a [`RunPlan`] needs, and what came of them.

mod figures;

use std::time::Instant;

use serde::Serialize;

pub(crate) use self::figures::{ReplayedPool, RunFigures};
use crate::Error;
use crate::allocator::{Allocator, ClassChoice};
use crate::compare::{Comparison, ComparisonPlan, Method, Timing};
use crate::engine::{Engine, ExtentCoverage, PlacementCheck, Placements, Replay, Threads};
use crate::measure::Stopwatch;
use crate::sites::translate_apart;
use crate::steps::{Source, Steps, Summary, Translation};
use crate::verify::history::{self, Explained};
use crate::verify::{self, Racing, Subject, Trial};
use crate::worker::{Limits, Worker};

/// What is asked for.
pub(crate) struct RunPlan<'a> {
    pub(crate) allocator: &'a Allocator,
    pub(crate) limits: Limits,
    /// Present if the allocator is verified first. That is a replay of its own, so that it is in
    /// none of the figures.
    pub(crate) verification: Option<Racing>,
    /// Present if these pools' addresses are compared with the log's, in place of measuring.
    pub(crate) placement: Option<&'a ClassChoice>,
    /// Whether even a pool is measured in a worker.
    pub(crate) wants_worker: bool,
    /// The functions whose blocks get pools of their own.
    pub(crate) apart: &'a [String],
    pub(crate) method: Method,
    pub(crate) timing: Timing,
}

/// What came of a [`RunPlan`]. The names are JSON keys.
#[derive(Serialize)]
pub(crate) struct Replayed {
    #[serde(flatten)]
    pub(crate) figures: RunFigures,
    pub(crate) finding: Option<Explained>,
    #[serde(flatten)]
    pub(crate) placements: Option<Placements>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(crate) verified: Option<bool>,
    /// Present if it was measured in a worker.
    #[serde(skip)]
    pub(crate) comparison: Option<Comparison>,
}

impl RunPlan<'_> {
    /// Turns this process into the one that verifies. It returns only if that cannot be done.
    pub(crate) fn verify_in_process(&self, source: &Source) -> Result<(), Error> {
        source.refuse_tree()?;
        let subject = Subject::in_worker(self.allocator, self.limits)?;
        let trial = match self.verification {
            Some(Racing::AtLength) => Trial::on(Threads::Together),
            _ => Trial::in_turn(),
        };
        verify::become_trial(subject, &history::translate(source)?.tape, trial)
    }

    /// `begin` is called with the allocator's name before each measured run.
    pub(crate) fn carry_out(
        &self,
        source: &Source,
        begin: &(dyn Fn(&str) + Sync),
    ) -> Result<Replayed, Error> {
        // This process can be neither preloaded with a library nor forked as the log's were.
        let needs_worker = self.wants_worker
            || self.allocator.needs_worker()
            || source.replayed.len() > 1
            || !self.apart.is_empty();
        if !needs_worker && self.verification.is_none() && self.placement.is_none() {
            return self.replay_here(source);
        }
        let subject = self
            .verification
            .map(|_| Subject::in_worker(self.allocator, self.limits));
        let (subject, mut extents) = (subject.transpose()?, ExtentCoverage::default());
        let (translation, apart) = match self.placement {
            Some(_) => (
                Translation::showing(source, |it| extents.add(it))?,
                Default::default(),
            ),
            None => translate_apart(source, self.apart)?,
        };
        let (summary, name) = (&translation.summary, self.allocator.to_string());
        if let Some((subject, racing)) = subject.as_ref().zip(self.verification) {
            // A fault of the program's own pools comes before any of the allocator's.
            let finding = match verify::recorded::check(&translation)? {
                None => verify::verify_and_race(subject, &translation.tape, racing)?.finding,
                found => found,
            };
            if let Some(finding) = finding {
                let outcome = finding.into();
                let figures = RunFigures::new(source, summary, name, &outcome, None)?;
                return self.result(source, figures);
            }
        }
        if let Some(classes) = self.placement {
            let start = Instant::now();
            let (outcome, placements) = PlacementCheck::run(extents, &translation, classes)?;
            let seconds = Some(start.elapsed().as_secs_f64());
            let figures = RunFigures::new(source, summary, name, &outcome, seconds)?;
            return Ok(Replayed {
                placements: Some(placements),
                ..self.result(source, figures)?
            });
        }
        if !needs_worker {
            return self.replay_here(source);
        }
        let worker = subject.and_then(Subject::into_worker);
        let worker = worker.map_or_else(|| Worker::new(self.allocator, self.limits), Ok)?;
        let plan = ComparisonPlan {
            workers: &[worker.setting_apart(&apart)],
            method: self.method,
            timing: self.timing,
            always_checks_itself: false,
        };
        let comparison = Comparison::new(&translation, plan, begin)?;
        let figures = RunFigures::measured(&comparison, &comparison.measured[0])?;
        Ok(Replayed {
            comparison: Some(comparison),
            ..self.result(source, figures)?
        })
    }

    /// A plain replay needs no tape, and so no room on a disk.
    fn replay_here(&self, source: &Source) -> Result<Replayed, Error> {
        let backend = self.allocator.backend_for(&Default::default());
        let (engine, mut stopwatch) = (
            Engine::new(&backend, source.memory_budget),
            Stopwatch::default(),
        );
        let (outcome, summary) = std::thread::scope(|scope| {
            let mut steps = Steps::new(source, Some(scope))?;
            let outcome = Replay::here(engine).run(&mut steps, &mut stopwatch)?;
            let summary = match outcome.finding {
                Some(_) => Summary::default(),
                None => steps.finish()?.refuse_empty(source)?,
            };
            Ok::<_, Error>((outcome, summary))
        })?;
        let (name, seconds) = (self.allocator.to_string(), Some(stopwatch.0.as_secs_f64()));
        self.result(
            source,
            RunFigures::new(source, &summary, name, &outcome, seconds)?,
        )
    }

    fn result(&self, source: &Source, figures: RunFigures) -> Result<Replayed, Error> {
        let finding = figures.finding.clone().map(|it| Explained::new(source, it));
        Ok(Replayed {
            verified: self.verification.map(|_| finding.is_none()),
            finding: finding.transpose()?,
            figures,
            placements: None,
            comparison: None,
        })
    }
}
