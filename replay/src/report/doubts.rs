//! What may make a trace's measured figures differ from the live program's.

use itertools::{Itertools, chain};

use crate::allocator::Family;
use crate::compare::{
    Accuracy, Comparison, Figure, Measured, ReplayedMachine, SelfCheck, Service, lost_program,
};
use crate::steps::Summary;
use crate::system::machine::{HugePages, Machine, Shortfall};
use crate::units::{Bytes, Count, counted, percent};

/// The formats of traces that may come from many threads, and do not say.
const WITHOUT_THREADS: [&str; 3] = ["heaptrack", "mtrace", "valgrind"];
/// A program may act on `malloc_usable_size` if it calls that this many times, or for more than one
/// block in this many.
const NOTABLE_USABLE_SIZE_CALLS: u64 = 100;
/// A zeroed block matters if it is over this part of the peak.
const NOTABLE_CALLOC_PARTS: u64 = 20;
/// A process with less than this part of its tree's peak does not stand for the tree.
const LEAST_SHARE_OF_TREE: f64 = 0.9;

/// Replays whose memory differs by more than this factor are worth a warning.
const NOTABLE_SPREAD: f64 = 1.15;

/// How far to trust a comparison. The names are JSON keys.
#[derive(serde::Serialize)]
pub(crate) struct Trust {
    service: Option<Service>,
    machine: ReplayedMachine,
    self_check: Option<SelfCheck>,
    /// What the trace does not show, a sentence each.
    lacks: Vec<String>,
    /// What is known to differ between the live run and the replay.
    pub(crate) warnings: Vec<String>,
}

/// A comparison's [`Trust`] as lines of text.
pub(crate) fn trust_lines(comparison: &Comparison) -> Vec<String> {
    let trust = Trust::new(comparison);
    let lacks = trust.lacks.iter().map(|it| format!("Note: {it}"));
    let self_check = trust.self_check.iter().map(ToString::to_string);
    let warnings = trust.warnings.iter().map(|it| format!("Warning: {it}"));
    chain!(lacks, machine(comparison), self_check, warnings).collect()
}

impl Trust {
    pub(crate) fn new(comparison: &Comparison) -> Trust {
        let (summary, all) = (&comparison.summary, &comparison.measured);
        let machine = comparison.machine;
        let mut trust = Trust {
            service: comparison.service,
            machine,
            self_check: comparison.self_check.clone(),
            lacks: lacks(comparison.source.trace.format(), summary),
            warnings: Vec::from_iter(machine.shortfall.map(|it| where_to_run(it, machine.seen))),
        };
        trust.warn_of_recording(summary);
        all.iter()
            .for_each(|it| trust.warn_of_allocator(summary, it));
        trust.warn_of_spread(all);
        let warnings = &mut trust.warnings;
        warnings.extend(all.first().and_then(|it| it.worker.heaps.sentence()));
        warnings.extend(match &comparison.self_check {
            Some(check) => check.warning.clone(),
            None => why_no_self_check(comparison),
        });
        let of_deploying = all.iter().filter_map(|it| it.deployment()?.warning());
        warnings.extend(of_deploying.unique().filter(|_| comparison.must_check));
        trust
    }

    fn warn_of_spread(&mut self, measured: &[Measured]) {
        let spread = |it: &Measured| {
            let figures = [(Figure::Mean, "mean"), (Figure::Peak, "peak")];
            figures.into_iter().find_map(|(figure, name)| {
                let [least, most] = it.samples(figure).range();
                let is_notable =
                    most > NOTABLE_SPREAD * least && most - least > 4.0 * figure.margin().least;
                let [least, most] = [least, most].map(|bytes| Bytes(bytes as u64));
                is_notable.then(|| format!("the {name} on {} from {least} to {most}", it.name()))
            })
        };
        let on_threads = measured.iter().filter(|it| it.is_on_threads);
        let spreads = on_threads.filter_map(spread).join(", and ");
        if !spreads.is_empty() {
            self.warnings.push(format!(
                "Memory varies with the timing of the threads, as it will live: {spreads}."
            ));
        }
    }

    fn warn_of_recording(&mut self, summary: &Summary) {
        let recording = &summary.recording;
        if let Some(note) = lost_program(summary) {
            self.warnings.push(format!(
                "There is no verdict, as the trace has {note}. `replay tune -- COMMAND` needs no trace."
            ));
        }
        if let Some((own, tree)) = summary.share_of_tree()
            && (own as f64) < LEAST_SHARE_OF_TREE * tree.bytes() as f64
        {
            self.warnings.push(format!(
                "This is one of {}, and its peak is {} of their {}. `--process all` replays \
                 them together.",
                summary.counted_processes(),
                percent(own, tree.bytes()),
                Bytes(tree.bytes())
            ));
        }
        let asked = recording.usable_size_calls;
        if asked >= NOTABLE_USABLE_SIZE_CALLS
            || asked * NOTABLE_USABLE_SIZE_CALLS > summary.calls.allocs
        {
            self.warnings.push(format!(
                "The program called malloc_usable_size {}. If it sizes its work by the answers, it \
                 makes other calls on another allocator; record it on that one too.",
                counted(asked, "time")
            ));
        }
        let recorded = recording.allocator.as_ref().map(|it| it.name.to_string());
        if let Some(name) =
            recorded.filter(|it| Family::named(it).is_some_and(Family::writes_fresh_calloc))
            && recording.is_by_residency
            && recording.largest_sparse_calloc > summary.peak_used_bytes / NOTABLE_CALLOC_PARTS
        {
            self.warnings.push(format!(
                "The program ran on {name}, which writes all of a large calloc itself, so the log shows \
                 one of {} as wholly used. Record it again to see how much of it the program uses.",
                Bytes(recording.largest_sparse_calloc)
            ));
        }
        if recording.lacks_history && !summary.rebuilds_inherited_heap() {
            self.warnings.push(
                "The log starts with a heap that was there already, as a rotated log does. The history \
                 that fragmented that heap is lost, so the replay may be too small."
                    .to_owned(),
            );
        }
    }

    fn warn_of_allocator(&mut self, summary: &Summary, measured: &Measured) {
        let name = measured.name();
        if measured.outcome.has_threads_in_real_time {
            self.warnings.push(format!(
                "{name} has threads of its own that did not follow the log's time, so it may return \
                 memory later than it would live. --pace shows how much."
            ));
        }
        let recording = &summary.recording;
        let symbol = recording
            .settings
            .iter()
            .find(|(name, _)| name == "malloc_conf");
        if let Some((_, options)) =
            symbol.filter(|_| measured.worker.setup.reads_malloc_conf() && !measured.is_as_recorded)
        {
            self.warnings.push(format!(
                "The program sets `{options}` for jemalloc itself, and {name} ran without that unless \
                 its MALLOC_CONF has it."
            ));
        }
    }
}

fn lacks(format: &str, summary: &Summary) -> Vec<String> {
    let (recording, mut lacks) = (&summary.recording, Vec::new());
    if WITHOUT_THREADS.contains(&format) {
        lacks.push(format!(
            "{format} does not tell threads apart, so what an allocator keeps for each is missing."
        ));
    }
    if summary.lifetime[0] == summary.lifetime[1] {
        let lack = "The trace has no clock, so nothing is purged after a delay, and the mean is over events.";
        lacks.push(lack.to_owned());
    }
    let absent = [
        (!recording.has_touches).then_some("which pages were used (so every block counts whole)"),
        (recording.allocator.is_none()).then_some("the allocator and its settings"),
        (recording.peak_bytes().is_none()).then_some("the real memory (so there is no self-check)"),
    ];
    let absent = absent.iter().flatten().join(", nor ");
    lacks.extend((!absent.is_empty()).then(|| format!("The trace does not show {absent}.")));
    lacks
}

/// None if no self-check was due, or if the trace's [`lacks`] already give the reason.
fn why_no_self_check(comparison: &Comparison) -> Option<String> {
    let recording = &comparison.summary.recording;
    let (allocator, _) = recording.allocator.as_ref().zip(recording.peak_bytes())?;
    let (name, path) = (&allocator.name, &allocator.path);
    let cause = match comparison.has_recorded {
        true => "failed in the replay",
        false => "is not one that we find here",
    };
    (comparison.must_check && comparison.machine.is_recorded()).then(|| {
        format!("There is no self-check, as the recorded allocator ({name}, {path}) {cause}.")
    })
}

/// All that a reader must know before trusting the figures, a sentence each.
pub(crate) fn caveats(summary: &Summary) -> Vec<String> {
    let mut lines = Vec::new();
    if let Some(reason) = &summary.incomplete {
        lines.push(format!(
            "Incomplete: {reason}. The figures cover what is whole."
        ));
    }
    if summary.approximate {
        lines.push("The figures of a replay are approximate.".to_owned());
    }
    lines.extend(summary.notes.iter().map(|note| format!("Note: {note}")));
    let calls = &summary.calls;
    let mended = [
        (
            calls.unmatched_frees,
            "free",
            "of an unknown address, dropped",
        ),
        (
            calls.unmatched_reallocs,
            "resize",
            "of an unknown address, taken as a new block",
        ),
        (
            calls.reused_live,
            "address",
            "returned while live, the older block dropped",
        ),
    ];
    for (count, noun, treatment) in mended.into_iter().filter(|&(count, ..)| count > 0) {
        lines.push(format!(
            "Inconsistent: {} {treatment}.",
            counted(count, noun)
        ));
    }
    lines
}

/// Why memory gets no verdict. `advice` is what to do about a self-check.
pub(crate) fn why_unranked(accuracy: Accuracy, advice: &str) -> String {
    match accuracy.shortfall {
        Some(_) => "this machine cannot stand in for the program's".to_owned(),
        None => format!("the self-check is over 10% off. {advice}"),
    }
}

fn where_to_run(shortfall: Shortfall, wanted: Machine) -> String {
    let needed = match (shortfall, wanted.huge_pages) {
        (Shortfall::PageSize, _) => format!("pages of {} KiB", wanted.page_size.unwrap_or(0) >> 10),
        (Shortfall::HugePages, Some(mode)) => format!("transparent huge pages set to `{mode}`"),
        _ => counted(wanted.cores.unwrap_or(0), "core"),
    };
    format!(
        "The memory here is not what the program would use. Run this on a machine that has {needed}."
    )
}

/// Says which machine the figures are for, unless that is this one as recorded.
fn machine(comparison: &Comparison) -> Option<String> {
    let (machine, seen) = (comparison.machine, comparison.machine.seen);
    let timed_on = machine.timed_on_cores?;
    let is_here = seen.disguise().is_none() && seen.cores == Some(timed_on);
    let (opening, check) = match machine.is_what_if {
        _ if machine.shortfall.is_some() => return None,
        true => (
            "What if: memory is as with",
            " The recording cannot check that.",
        ),
        false if is_here => return None,
        false => ("Memory is as on the recorded machine, with", ""),
    };
    let online = seen
        .online_cores
        .filter(|_| seen.online_cores != seen.cores);
    let contention = match machine.has_more_cores() && comparison.summary.has_threads() {
        true => " On more, threads that share an arena wait longer than these times show.",
        false => "",
    };
    Some(format!(
        "{opening} {}{} and huge pages `{}`{}.{check} Times are from this machine, on {}.{contention}",
        counted(seen.cores?, "core"),
        online.map_or(String::new(), |it| format!(" of {}", Count(it))),
        seen.huge_pages
            .filter(|_| !seen.refuses_huge_pages)
            .unwrap_or(HugePages::Never),
        if seen.refuses_huge_pages {
            ", as the program turns them off"
        } else {
            ""
        },
        counted(timed_on, "core"),
    ))
}
