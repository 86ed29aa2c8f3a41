//! A tuning as tables and sentences.

use itertools::{Itertools, chain};

use crate::allocator::Deployment;
use crate::compare::Figure;
use crate::report::phrases::{self, change_of_time, model_mark, paragraphs, percentage};
use crate::report::table::{ROWS_SHOWN, Table, figure, words};
use crate::report::{Opening, doubts, opening};
use crate::system::output::printable;
use crate::tune::{
    Advice, Caveat, Confirmation, LEAST_GAIN, LiveVerdict, PROGRAM_OVER_ALLOCATOR, Saving,
    Tradeoff, Tuning, Unconfirmed,
};
use crate::units::{Bytes, Seconds, counted};

const CUT_SHORT: &str =
    "The search was cut short, so this is the best so far. A longer --time-limit may find more.";

/// `has_command` says that the user gave the real program.
pub(super) fn describe(tuning: &Tuning, has_command: bool) -> String {
    let mut parts = Vec::new();
    for stage in tuning.stages() {
        let has_several = stage.tradeoffs.len() > 1;
        parts.push(opening(stage, has_command));
        parts.extend(stage.tradeoffs.iter().map(|it| choices(it, has_several)));
        parts.extend([failures(stage), doubts(stage).join("\n")]);
        parts.extend(stage.advice.iter().map(advice));
        parts.extend(stage.live.as_ref().map(live_runs));
    }
    parts.push(conclusion(tuning, has_command));
    parts.extend(tuning.stages().filter_map(past_the_bound));
    paragraphs(parts)
}

/// What the page opens with: the line to copy, and then how far to trust it.
pub(super) fn page_opening(tuning: &Tuning, has_command: bool) -> Opening {
    let mut page = Opening {
        service: tuning
            .stages()
            .next()
            .and_then(|it| service(it, has_command)),
        ..Opening::default()
    };
    let comparisons = tuning
        .stages()
        .flat_map(|it| &it.tradeoffs)
        .flat_map(|it| &it.comparison);
    let distrust = comparisons.filter_map(opening::distrust).next();
    match tuning.decisive() {
        Some(answer) => {
            let first = &answer.tradeoffs[0];
            let [before, best] = [0, first.best()].map(|it| &first.choices[it]);
            page.lines = answer
                .deployment
                .as_ref()
                .map(deployment_lines)
                .unwrap_or_default();
            let subject = if page.lines.is_empty() {
                &best.name
            } else {
                "This line"
            };
            let [from, to] = [before, best].map(|it| Bytes(it.bytes(answer.goal)));
            page.headline = match answer.goal {
                Figure::Time => format!(
                    "{subject} saves {} of the program's time.",
                    Seconds(-best.added_seconds)
                ),
                goal => format!("{subject} takes the {} from {from} to {to}.", name_of(goal)),
            };
            page.sentences = recommendation(answer, has_command, false);
        }
        None => page.headline = conclusion(tuning, has_command),
    }
    if let Some(reason) = distrust.filter(|_| has_command || tuning.withheld().is_none()) {
        page.headline += &format!(" But {reason}.");
    }
    for stage in tuning.stages() {
        if let Some(live) = &stage.live {
            page.caveats.extend(present_failure(live));
            match live.verdict {
                LiveVerdict::Unknown(_) => page.caveats.push(judgement(live)),
                _ => page.sentences.push(judgement(live)),
            }
        }
        page.caveats.extend(doubts(stage));
        page.caveats
            .extend((!stage.is_finished).then(|| format!("Warning: {CUT_SHORT}")));
        page.sentences.extend(stage.advice.iter().map(advice));
    }
    page
}

fn conclusion(tuning: &Tuning, has_command: bool) -> String {
    let live = tuning.stages().rev().find_map(|it| it.live.as_ref());
    match (tuning.decisive(), live) {
        (Some(answer), _) => recommendation(answer, has_command, true).join("\n"),
        (None, _) if crate::system::interrupt::is_requested() => {
            "The run was stopped before it had an answer.".to_owned()
        }
        (None, Some(live)) if matches!(live.verdict, LiveVerdict::Unknown(_)) => format!(
            "No change is recommended until live runs confirm it. The {} favour {}.",
            if tuning.live.is_some() && tuning.tradeoffs[0].comparison.is_none() {
                "first runs"
            } else {
                "replays"
            },
            live.predicted[1].name
        ),
        (None, Some(_)) => "No change is recommended.".to_owned(),
        (None, None) => match tuning.withheld().filter(|_| !has_command) {
            Some(it) => format!(
                "No change is recommended, as {}.",
                doubts::why_unranked(it, "Live runs would settle it: add `-- COMMAND`")
            ),
            None => no_change(tuning),
        },
    }
}

fn name_of(goal: Figure) -> &'static str {
    match goal {
        Figure::Time => "allocator time",
        memory => phrases::name_of(memory),
    }
}

fn opening(tuning: &Tuning, has_command: bool) -> String {
    let (tried, goal) = (counted(tuning.tried as u64, "set-up"), name_of(tuning.goal));
    let bound = match tuning.goal {
        Figure::Time => String::new(),
        _ => format!(
            ", adding at most {} to the program's time{}",
            percentage(tuning.bound),
            if tuning.tradeoffs[0].has_more_cores() {
                " on fewer cores than it has"
            } else {
                ""
            }
        ),
    };
    let how = if tuning.tradeoffs[0].comparison.is_none() {
        " by live runs"
    } else {
        ""
    };
    let mut lines = Vec::from_iter(service(tuning, has_command));
    lines.extend(tuning.mapped.iter().map(|it| {
        let variable = it
            .variable
            .iter()
            .map(|name| format!(", which reads {}", name.escape_debug()));
        let file = printable(it.file.file_name().unwrap_or_default().as_ref());
        format!("{file} has {}{}.", it.identity, String::from_iter(variable))
    }));
    lines.push(format!("Tried {tried}{how} for the least {goal}{bound}."));
    lines.extend((!tuning.is_finished).then(|| CUT_SHORT.to_owned()));
    lines.join("\n")
}

fn service(tuning: &Tuning, has_command: bool) -> Option<String> {
    let first = &tuning.tradeoffs[0];
    if let Some(comparison) = &first.comparison {
        return opening::service(comparison, has_command);
    }
    let [peak, mean] = first
        .service()
        .map(|it| [it.peak_bytes, it.mean_bytes].map(Bytes))?;
    Some(format!(
        "Live, the service holds {peak} at its peak and {mean} on average."
    ))
}

/// As in `-40.2 MiB (-12%)`, where the share is of the `whole`.
fn change_of_bytes(before: f64, after: f64, whole: f64) -> String {
    let (sign, change) = (
        if after < before { '-' } else { '+' },
        (after - before).abs(),
    );
    let share = change / whole.max(before).max(1.0);
    format!(
        "{sign}{} ({sign}{:.0}%)",
        Bytes(change as u64),
        100.0 * share
    )
}

fn choices(tradeoff: &Tradeoff, is_titled: bool) -> String {
    let (recorded, comparison) = (&tradeoff.choices[0], tradeoff.comparison.as_ref());
    // The changes are given as shares of the whole service.
    let [whole_mean, whole_peak] = tradeoff
        .service()
        .map_or([0; 2], |it| [it.mean_bytes, it.peak_bytes]);
    let rows = tradeoff.choices.iter().enumerate().map(|(index, it)| {
        let is_model =
            comparison.is_some_and(|of| of.measured[index].outcome.has_model(&of.summary));
        let mark = match () {
            () if it.is_recorded => comparison.map_or("present", |_| "recorded"),
            () if it.is_best => "best",
            () if !it.is_within_bound => "too slow",
            () => "",
        };
        let change = |column, text: String| figure(column, if it.is_recorded { "" } else { &text });
        let bytes = |old, new, whole| change_of_bytes(old as f64, new as f64, whole as f64);
        let time = change_of_time(it.added_seconds, tradeoff.program_seconds);
        [
            words("", mark),
            figure("mean RSS", Bytes(it.mean_bytes)),
            change(
                "change",
                bytes(recorded.mean_bytes, it.mean_bytes, whole_mean),
            ),
            figure("peak RSS", Bytes(it.peak_bytes)),
            change(
                "change",
                bytes(recorded.peak_bytes, it.peak_bytes, whole_peak),
            ),
            change("added time", time + tradeoff.time_suffix(index)),
            words("set-up", it.name.clone() + model_mark(is_model)),
        ]
    });
    let title = is_titled.then(|| format!("{}:\n", tradeoff.name()));
    let (title, whole) = (title.unwrap_or_default(), Seconds(tradeoff.program_seconds));
    let footnote = match tradeoff.choices.len() {
        1 => String::new(),
        _ if tradeoff.service().is_none() => format!("\nThe program's own time is {whole}."),
        _ => format!("\nPercentages are of the whole service, whose own time is {whole}."),
    };
    format!("{title}{}{footnote}", Table::new(rows).text())
}

fn failures(tuning: &Tuning) -> String {
    let shown = tuning.failures.iter().take(ROWS_SHOWN);
    let lines = shown.map(|(name, finding)| match finding.at.event {
        0 => format!("Passed over {name}: {}.", finding.message),
        _ => format!("Passed over {name}: {finding}."),
    });
    let is_cut = tuning.failures.len() > ROWS_SHOWN;
    let rest = is_cut.then(|| "More were passed over; `--json` lists them.".to_owned());
    lines.chain(rest).join("\n")
}

fn doubts(tuning: &Tuning) -> impl Iterator<Item = String> {
    let comparisons = tuning.tradeoffs.iter().flat_map(|it| &it.comparison);
    let of_traces = comparisons.flat_map(|it| {
        let lines = chain!(doubts::caveats(&it.summary), doubts::trust_lines(it));
        lines.map(|line| match tuning.tradeoffs.len() {
            1 => line,
            _ => format!("{}: {line}", it.source.trace.name()),
        })
    });
    of_traces.chain(
        tuning
            .caveats
            .iter()
            .map(|it| format!("Note: {}", caveat(it))),
    )
}

pub(super) fn caveat(caveat: &Caveat) -> String {
    match caveat {
        Caveat::LeftOut(sentence) => sentence.clone(),
        Caveat::OtherSetup { trace, own, first } => format!(
            "{trace} was recorded on {own}, and is held against {first} like the first trace."
        ),
        Caveat::Rebuild { library, gain } => format!(
            "In one replay, {library} did {:.0}% better than the best here. That gain needs a rebuild, as \
             the program's allocator is linked in.",
            100.0 * gain
        ),
        Caveat::Varied(name) => format!("With --vary, {name} stands for the recorded set-up."),
        Caveat::RecordedAssumed => {
            "The trace names no allocator that we have, so `system` stands for the recorded one."
                .to_owned()
        }
        Caveat::NoCpuTime { trace, has_clock } => {
            let stand_in = match has_clock {
                true => "the time that it lasts".to_owned(),
                false => format!("{PROGRAM_OVER_ALLOCATOR} times the allocator's time"),
            };
            format!("{trace} does not give the program's CPU time, so {stand_in} stands for that.")
        }
        Caveat::NoLiveSearch(cause) => {
            format!("The heaps that the trace lacks were not searched: {cause}.")
        }
        Caveat::CommandFails(run) => format!("Under its present set-up, the command {run}."),
        Caveat::TooFewRuns => {
            "The best had too few runs to rule out noise, so its figures are rough.".to_owned()
        }
        Caveat::NoisyTime(most) => format!(
            "The timed runs were noisy: the best may add as much as {:.0}% to the program's time.",
            100.0 * most
        ),
        Caveat::FewCores {
            cores,
            limits_threads,
        } => {
            let doubt = match limits_threads {
                true => {
                    "With fewer arenas or smaller caches, threads wait for each other more on more \
                         cores, so time the change where it will run"
                }
                false => "The search cannot see how threads contend on more",
            };
            format!("The times are from {}. {doubt}.", counted(*cores, "core"))
        }
    }
}

fn advice(advice: &Advice) -> String {
    let cuts = |figure: fn(&Saving) -> Option<[u64; 2]>| {
        let mut cuts = advice.savings.iter().filter_map(|it| {
            let [before, after] = figure(it)?.map(Bytes);
            Some(format!("on {} from {before} to {after}", it.allocator))
        });
        Some(cuts.join(", ")).filter(|it| !it.is_empty())
    };
    let cuts = [("peak", cuts(|it| it.peak)), ("mean", cuts(|it| it.mean))];
    let mut cuts = cuts
        .into_iter()
        .filter_map(|(name, cuts)| Some(format!("the {name} {}.", cuts?)));
    let name = advice.frame.name();
    format!(
        "A pool of their own for the blocks from {} would cut {}\nFor all the figures, give `compare` \
         the flag --apart {}",
        advice.frame,
        cuts.join("\nIt would cut "),
        shlex::try_quote(&name).unwrap_or_default()
    )
}

pub(super) fn reason(why: &Unconfirmed) -> String {
    match why {
        Unconfirmed::Interrupted => "the live runs were interrupted".to_owned(),
        Unconfirmed::TooFewRuns { pairs, seconds } => format!(
            "it takes about {pairs} pairs of live runs to tell a gain from noise. Those would take {}; \
             give --time-limit {:.0}",
            Seconds(*seconds),
            (seconds * 1.2).ceil()
        ),
        Unconfirmed::OtherWork {
            live_bytes,
            recorded_bytes,
        } => format!(
            "the command had {} where the recording had {}. It must do the recorded work: for a server, \
             give its --load",
            Bytes(*live_bytes),
            Bytes(*recorded_bytes)
        ),
        Unconfirmed::Endless(run) => format!("the command {run}; give a server its --load"),
        Unconfirmed::Unmeasured(error) => format!("there is no live figure: {error}"),
        Unconfirmed::WrongSetup(error) => error.clone(),
    }
}

fn judgement(live: &Confirmation) -> String {
    let name = &live.predicted[1].name;
    match &live.verdict {
        LiveVerdict::Confirmed if live.has_judged_time => {
            "The live runs bear the prediction out.".to_owned()
        }
        LiveVerdict::Confirmed => {
            "The live runs bear the gain out, but are too few or too noisy to judge the time. Time the \
             change before you deploy it; a quiet machine or a longer --time-limit may settle it."
                .to_owned()
        }
        LiveVerdict::NoGain => {
            format!("The live runs do not bear {name} out: it gains nothing beyond the noise.")
        }
        LiveVerdict::TooSlow => {
            format!("The live runs do not bear {name} out: it adds more time than is allowed.")
        }
        LiveVerdict::Broken(run) => {
            format!("The live runs do not bear {name} out: under it, the command {run}.")
        }
        LiveVerdict::Unknown(why) => format!("Warning: The change is not confirmed, as {}.", reason(why)),
    }
}

fn present_failure(live: &Confirmation) -> Option<String> {
    let how = live.failure()?;
    Some(format!(
        "Warning: Under its present set-up, the command {how}."
    ))
}

fn live_runs(live: &Confirmation) -> String {
    let closing = chain!(present_failure(live), [judgement(live)]).join("\n");
    if live.runs[0].is_empty() || matches!(live.verdict, LiveVerdict::Unknown(_)) {
        return closing;
    }
    let row = |title, [present, changed]: [String; 2], [change, predicted]: [String; 2]| {
        [
            words("", title),
            figure("present", present),
            figure("changed", changed),
            figure("live change", change),
            figure("predicted", predicted),
        ]
    };
    let memory = |goal, both @ [before, after]: [f64; 2]| {
        // The replay has the heap alone, so its change is given as a share of the live figure.
        let [old, new] = live.predicted.each_ref().map(|it| it.bytes(goal) as f64);
        let expected = (before + new - old).max(0.0);
        let changes = [after, expected].map(|it| change_of_bytes(before, it, before));
        row(
            name_of(goal),
            both.map(|it| Bytes(it as u64).to_string()),
            changes,
        )
    };
    let time = |title, both @ [before, after]: [f64; 2], predicted: Option<f64>| {
        let change = |it: Option<f64>| it.map_or(String::new(), |it| change_of_time(it, before));
        let changes = [Some(after - before), predicted].map(change);
        row(title, both.map(|it| Seconds(it).to_string()), changes)
    };
    let added = Some(live.predicted[1].added_seconds);
    let rows = [
        memory(Figure::Mean, live.medians(|it| it.mean_bytes as f64)),
        memory(Figure::Peak, live.medians(|it| it.peak_bytes as f64)),
        time("CPU time", live.medians(|it| it.cpu_seconds), added),
        time("wall time", live.medians(|it| it.wall_seconds), None),
    ];
    let runs = counted(live.runs[0].len() as u64, "run");
    let title =
        format!("Live, with all its processes and all their memory; medians of {runs} under each");
    format!("{}\n{closing}", Table::titled(title, rows).text())
}

fn past_the_bound(tuning: &Tuning) -> Option<String> {
    let (choice, bytes, cost) = tuning.leaner_past_bound()?;
    Some(format!(
        "For about {:.0}% more time, {} would bring the {} down to {}. To allow that, give \
         --max-slowdown {:.0}.",
        100.0 * cost,
        choice.name,
        name_of(tuning.goal),
        Bytes(bytes),
        // The next search measures it again, so the bound leaves room for noise.
        (100.0 * cost * 1.25 / 5.0).ceil() * 5.0
    ))
}

fn no_change(tuning: &Tuning) -> String {
    let (goal, least) = (name_of(tuning.goal), percentage(LEAST_GAIN));
    if !tuning.is_finished {
        return "No change is recommended, as the time ran out before any had shown a gain."
            .to_owned();
    }
    let all = tuning.tradeoffs.iter().flat_map(|it| &it.choices);
    let within = match all.clone().all(|it| it.is_within_bound) {
        true => "",
        false => " that is fast enough",
    };
    let each = match tuning.tradeoffs.len() {
        1 => "",
        _ => " on one trace without raising it on another",
    };
    format!(
        "No change is recommended. Nothing tried{within} lowers the {goal} beyond the noise, and by {least} \
         or more{each}."
    )
}

fn recommendation(tuning: &Tuning, has_command: bool, has_lines: bool) -> Vec<String> {
    let first = &tuning.tradeoffs[0];
    let best = &first.choices[first.best()];
    let mut lines = vec![format!("Recommended: {}", best.name)];
    let explained = tuning.stages().flat_map(|it| &it.settings);
    lines.extend(explained.map(|(it, value)| format!("  {} = {value}: {}", it.name, it.purpose)));
    match &tuning.deployment {
        Some(deployment) => {
            lines.extend(deployment.other_steps());
            let to_copy = deployment_lines(deployment)
                .into_iter()
                .filter(|_| has_lines);
            lines.extend(to_copy.map(|(place, line)| format!("{place}:\n  {line}")));
            let hint = "To confirm it on the real program, add `-- COMMAND` to this command.";
            let is_what_if = first.comparison.iter().any(|it| it.machine.is_what_if);
            lines.extend((!has_command && !is_what_if).then(|| hint.to_owned()));
        }
        None => {
            lines.push("Give the program's pools these settings where it creates them.".to_owned())
        }
    }
    lines
}

/// Each with where it goes.
fn deployment_lines(deployment: &Deployment) -> Vec<(String, String)> {
    let line = deployment.line.iter().filter(|it| !it.variables.is_empty());
    let forms = line.flat_map(|it| {
        [
            ("In a shell", it.for_shell() + " COMMAND"),
            ("In a systemd unit", it.for_systemd()),
            ("In a Dockerfile", it.for_dockerfile()),
        ]
    });
    Vec::from_iter(forms.map(|(place, line)| (place.to_owned(), line)))
}
