//! A tuning as JSON. The names of the fields are its keys.

use std::collections::BTreeMap;

use serde::Serialize;

use super::text;
use crate::Error;
use crate::cli::compare::MeasuredRun;
use crate::cli::{measuring, terminal};
use crate::compare::{Figure, Service};
use crate::engine::Reported;
use crate::report::doubts::Trust;
use crate::sites::Frame;
use crate::steps::TraceFacts;
use crate::tune::{Choice, Confirmation, LiveVerdict, Saving, Tradeoff, Tuning};

/// The first trace's results, or else those of the live runs, with the keys that hold for all.
#[derive(Serialize)]
struct TuningJson<'a> {
    #[serde(flatten)]
    first: &'a TradeoffJson<'a>,
    goal: Figure,
    recommends_change: bool,
    settings: Vec<SettingJson<'a>>,
    unset: Vec<&'a String>,
    live: Option<LiveJson<'a>>,
    advice: Vec<AdviceJson<'a>>,
    failures: Vec<FailureJson<'a>>,
    caveats: Vec<String>,
    tried: usize,
    finished: bool,
    #[serde(skip_serializing_if = "Option::is_none")]
    recordings: Option<&'a [TradeoffJson<'a>]>,
    /// The choices of a search by live runs that followed one by replays.
    #[serde(skip_serializing_if = "Option::is_none")]
    live_choices: Option<&'a [Choice]>,
}

#[derive(Serialize)]
struct SettingJson<'a> {
    name: &'a str,
    value: &'a str,
    purpose: &'a str,
}

#[derive(Serialize)]
struct AdviceJson<'a> {
    function: String,
    frame: &'a Frame,
    savings: &'a [Saving],
}

#[derive(Serialize)]
struct FailureJson<'a> {
    allocator: &'a str,
    finding: Reported,
}

#[derive(Serialize)]
struct TradeoffJson<'a> {
    #[serde(flatten)]
    trace: Option<TraceFacts>,
    #[serde(flatten)]
    trust: Option<Trust>,
    /// That of live runs. A trace has it in its `trust`.
    #[serde(skip_serializing_if = "Option::is_none")]
    service: Option<Service>,
    best: BestJson<'a>,
    recorded: SetupJson<'a>,
    choices: &'a [Choice],
    program_seconds: f64,
    allowed_seconds: f64,
}

#[derive(Serialize)]
#[serde(untagged)]
enum SetupJson<'a> {
    Replayed(Box<MeasuredRun>),
    Live(&'a Choice),
}

#[derive(Serialize)]
struct BestJson<'a> {
    #[serde(flatten)]
    setup: SetupJson<'a>,
    environment: Option<BTreeMap<String, String>>,
}

#[derive(Serialize)]
struct LiveJson<'a> {
    judgement: &'static str,
    message: Option<String>,
    runs: usize,
    present: LiveSideJson<'a>,
    changed: LiveSideJson<'a>,
}

#[derive(Serialize)]
struct LiveSideJson<'a> {
    allocator: &'a str,
    mean_rss_bytes: Option<u64>,
    peak_rss_bytes: Option<u64>,
    cpu_seconds: Option<f64>,
    wall_seconds: Option<f64>,
}

pub(super) fn print(tuning: &Tuning) -> Result<(), Error> {
    let first = tuning.earlier.as_deref().unwrap_or(tuning);
    let answer = tuning.decisive().unwrap_or(first);
    let traces = first.tradeoffs.iter().map(|it| of_tradeoff(answer, it));
    let traces = traces.collect::<Result<Vec<_>, Error>>()?;
    let settings = tuning.stages().flat_map(|it| &it.settings);
    let settings = settings.map(|(it, value)| SettingJson {
        name: it.name,
        value,
        purpose: it.purpose,
    });
    let failures = tuning.stages().flat_map(|it| &it.failures);
    let failures = failures.map(|(allocator, it)| FailureJson {
        allocator,
        finding: it.reported(),
    });
    let advice = first.advice.iter().map(|it| AdviceJson {
        function: it.frame.name(),
        frame: &it.frame,
        savings: &it.savings,
    });
    let lines = answer.deployment.iter().flat_map(|it| &it.line);
    let live = tuning.decisive().unwrap_or(tuning).live.as_ref();
    let caveats = tuning.stages().flat_map(|it| &it.caveats);
    let last_choices = &tuning.tradeoffs[0].choices[..];
    terminal::print_json(&TuningJson {
        first: &traces[0],
        goal: tuning.goal,
        recommends_change: answer.recommends_change(),
        settings: settings.collect(),
        unset: lines.flat_map(|it| &it.removed).collect(),
        live: live.or(first.live.as_ref()).map(of_live),
        advice: advice.collect(),
        failures: failures.collect(),
        caveats: caveats.map(text::caveat).collect(),
        tried: tuning.stages().map(|it| it.tried).sum(),
        finished: tuning.stages().all(|it| it.is_finished),
        recordings: (traces.len() > 1).then_some(&traces[..]),
        live_choices: tuning.earlier.is_some().then_some(last_choices),
    })
}

fn of_tradeoff<'a>(answer: &Tuning, tradeoff: &'a Tradeoff) -> Result<TradeoffJson<'a>, Error> {
    let comparison = tradeoff.comparison.as_ref();
    let setup = |index: usize| match comparison {
        Some(it) => {
            MeasuredRun::new(it, &it.measured[index]).map(|it| SetupJson::Replayed(it.into()))
        }
        None => Ok(SetupJson::Live(&tradeoff.choices[index])),
    };
    let environment = match answer.deployment.as_ref().map(|it| &it.line) {
        Some(Ok(line)) => Some(line.variables.iter().cloned().collect()),
        Some(Err(_)) => None,
        None => Some(BTreeMap::new()),
    };
    Ok(TradeoffJson {
        trace: comparison.map(|it| TraceFacts::new(&it.source, &it.summary)),
        trust: comparison.map(measuring::trust_with_warnings),
        service: tradeoff.service().filter(|_| comparison.is_none()),
        best: BestJson {
            setup: setup(tradeoff.best())?,
            environment,
        },
        recorded: setup(0)?,
        choices: &tradeoff.choices,
        program_seconds: tradeoff.program_seconds,
        allowed_seconds: tradeoff.allowed_seconds,
    })
}

fn of_live(live: &Confirmation) -> LiveJson<'_> {
    let has_runs = !live.runs[0].is_empty();
    let [present, changed] = [0, 1].map(|side| {
        let median = |figure| has_runs.then(|| live.medians(figure)[side]);
        LiveSideJson {
            allocator: &live.predicted[side].name,
            mean_rss_bytes: median(|it| it.mean_bytes as f64).map(|it| it as u64),
            peak_rss_bytes: median(|it| it.peak_bytes as f64).map(|it| it as u64),
            cpu_seconds: median(|it| it.cpu_seconds),
            wall_seconds: median(|it| it.wall_seconds),
        }
    });
    let (judgement, cause) = match &live.verdict {
        LiveVerdict::Confirmed => ("confirmed", None),
        LiveVerdict::NoGain => ("no_gain", None),
        LiveVerdict::TooSlow => ("too_slow", None),
        LiveVerdict::Broken(run) => ("broken", Some(run.to_string())),
        LiveVerdict::Unknown(why) => ("unknown", Some(text::reason(why))),
    };
    LiveJson {
        judgement,
        message: cause.or(live.failure().map(ToString::to_string)),
        runs: live.runs[0].len(),
        present,
        changed,
    }
}
