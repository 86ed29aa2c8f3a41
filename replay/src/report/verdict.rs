//! The report in a few sentences, for the page and the terminal alike.

use super::{Footprint, Observation, Placement, Report};
use crate::system::units::{Bytes, Count, counted, percent};

/// Pinned bytes are worth a warning from this share of the peak footprint.
const NOTABLE_PINNING: f64 = 0.05;
/// Pinning of this many times the average is a passing state, such as a program's exit.
const BRIEF_PINNING: u64 = 10;

impl Report {
    /// What the reader must know, beyond the caveats of the trace itself.
    pub(crate) fn notes(&self) -> Vec<String> {
        let has = |kind| {
            self.observed()
                .any(|(placement, _)| placement.footprint == kind)
        };
        let mut notes = Vec::from_iter(
            self.unusable
                .map(|why| format!("{why}, so only replays show the heap.")),
        );
        if has(Footprint::Resident) {
            let note = "Every block counts whole, so a program that leaves large blocks untouched needs less.";
            notes.push(note.to_owned());
        }
        if has(Footprint::Resident) && has(Footprint::Held) {
            let note =
                "A pool's footprint leaves out its bookkeeping, which a malloc library's includes.";
            notes.push(note.to_owned());
        }
        if has(Footprint::Resident) && self.summary.calls.threads > 1 {
            let note = "These replays run on one thread, so they lack what a malloc library keeps for \
                        each; the compare command uses real threads.";
            notes.push(note.to_owned());
        }
        notes
    }

    /// The placement whose pinned pages to tell of first: the recorded one, or else the leanest.
    pub(crate) fn foremost(&self) -> Option<(&Placement, &Observation)> {
        let is_replay = |placement: &Placement| placement.footprint != Footprint::UsedPages;
        self.observed()
            .min_by_key(|(placement, seen)| (is_replay(placement), seen.peak.footprint))
    }
}

/// The headline, and then what backs it.
pub(crate) fn sentences(report: &Report) -> Vec<String> {
    let live = report.summary.calls.peak_live_bytes;
    let replays = report
        .observed()
        .filter(|(it, _)| it.footprint != Footprint::UsedPages);
    let mut ranked: Vec<_> = replays
        .map(|(it, seen)| (subject(it), &seen.peak))
        .collect();
    ranked.sort_by_key(|(_, peak)| peak.footprint);
    let opening = format!("The program has at most {} live", Bytes(live));
    let mut sentences = vec![match ranked[..] {
        [] => format!("{opening}."),
        [(name, only)] => format!(
            "{opening}, and {name} needs {} for it.",
            Bytes(only.footprint)
        ),
        [(best, least), .., (worst, most)] => {
            let (least, most) = (Bytes(least.footprint), Bytes(most.footprint));
            format!("{opening}, and needs from {least} on {best} to {most} on {worst}.")
        }
    }];
    if let Some((name, peak)) = ranked.last().filter(|(_, peak)| peak.waste() > 0) {
        let parts = [
            (peak.rounding, "rounding"),
            (peak.holes, "holes in used pages"),
            (peak.free_pages, "free pages that it keeps"),
        ];
        let (bytes, part) = parts.into_iter().max().unwrap_or_default();
        sentences.push(format!(
            "At its peak {name} wastes {}, {} of its footprint; the largest part is {part}, {}.",
            Bytes(peak.waste()),
            percent(peak.waste(), peak.footprint),
            Bytes(bytes),
        ));
    }
    sentences.extend(
        report
            .foremost()
            .map(|(placement, seen)| pinning(report, placement, seen)),
    );
    sentences
}

/// What a sentence calls an allocator.
fn subject(placement: &Placement) -> &str {
    if placement.name == "recorded" {
        "its own set of pools"
    } else {
        &placement.name
    }
}

fn pinning(report: &Report, placement: &Placement, seen: &Observation) -> String {
    let place = match placement.footprint {
        Footprint::UsedPages => "As recorded".to_owned(),
        _ => format!("On {}", subject(placement)),
    };
    let (bytes, when) = (seen.pinning.bytes, moment(report, seen));
    let is_notable = bytes as f64 >= seen.peak.footprint as f64 * NOTABLE_PINNING;
    let brief = match seen.mean_pinned < bytes / BRIEF_PINNING {
        true => format!(
            " That is brief: the average is {}.",
            Bytes(seen.mean_pinned)
        ),
        false => String::new(),
    };
    let pinners = report.pinners(seen);
    match pinners.first() {
        None if report.is_pinning_chosen() => format!("{place}, no page is mostly empty {when}."),
        None => format!("{place}, no page is mostly empty."),
        Some(_) if !is_notable => {
            format!("{place}, survivors pin little: {} {when}.", Bytes(bytes))
        }
        Some(worst) => format!(
            "{place}, survivors pin {} in mostly empty pages {when}; {} of that is held by {}{}.{brief}",
            Bytes(bytes),
            percent(worst.share.pinned_bytes, bytes),
            worst.site.as_ref().map_or_else(String::new, |_| {
                format!("{} from ", counted(worst.share.blocks, "block"))
            }),
            worst.title(&pinners),
        ),
    }
}

fn moment(report: &Report, seen: &Observation) -> String {
    match report.is_pinning_chosen() {
        true => format!("at event {}", Count(seen.pinning.event)),
        false => "at worst".to_owned(),
    }
}

/// When the pinned pages of a placement were counted, and how typical that moment is.
pub(crate) fn pinning_moment(report: &Report, seen: &Observation) -> String {
    let pinning = seen.pinning;
    if pinning.event == 0 {
        return "No page is mostly empty.".to_owned();
    }
    format!(
        "At event {}{}, {} of the {} in used pages are pinned. The average over the trace is {}.",
        Count(pinning.event),
        if report.is_pinning_chosen() {
            ""
        } else {
            ", the worst moment"
        },
        Bytes(pinning.bytes),
        Bytes(pinning.used_page_bytes),
        Bytes(seen.mean_pinned),
    )
}
