//! The report in a few sentences, for the page and the terminal alike.

use itertools::{Itertools, chain};

use super::phrases::listed;
use super::{Analysis, Footprint, Opening, PoolRow, Row, SAME_CLASSES, doubts};
use crate::allocator::adapter::Adapter;
use crate::compare::{Comparison, Figure, Mark, Measured, Verdict, off_by};
use crate::sites;
use crate::units::{Bytes, Count, counted, percent};

/// Pinned bytes are worth a warning from this share of the peak footprint.
const NOTABLE_PINNING: f64 = 0.05;
/// Pinning of this many times the average is a passing state, such as a program's exit.
const BRIEF_PINNING: u64 = 10;

impl Analysis {
    /// What the reader must know about the report, beyond the doubts of its comparison.
    pub(crate) fn notes(&self) -> Vec<String> {
        let mut notes = Vec::from_iter(self.scope());
        notes.extend((self.unusable).map(|why| format!("{why}, so only replays show the heap.")));
        let has = |kind| self.observed().any(|row| row.footprint == kind);
        if has(Footprint::Resident) && has(Footprint::Held) {
            let note = "A pool's footprint leaves out its bookkeeping and counts untouched pages, \
                        so it is not ranked against a malloc library's.";
            notes.push(note.to_owned());
        }
        let has_buffer = |it: &Measured| {
            it.worker
                .allocator
                .adapter()
                .is_some_and(Adapter::has_buffer)
        };
        if self.comparison.measured.iter().any(has_buffer) {
            notes.push(
                "A heap may need a larger buffer than its footprint. `replay fit` finds that size."
                    .to_owned(),
            );
        }
        let serial = self.observed().filter(|row| {
            self.process.calls.threads > 1 && self.measured(row).is_some_and(|it| !it.is_on_threads)
        });
        let serial = serial.map(|row| &row.label).join(", ");
        if !serial.is_empty() {
            notes.push(format!("Replayed on one thread: {serial}."));
        }
        for measured in &self.comparison.measured {
            if measured.has_ineffective_setting() {
                let causes = measured.worker.setup.ineffective().join(" ");
                notes.push(format!("{} is not ranked: {causes}", measured.name()));
            }
        }
        notes
    }

    /// In a report on a process tree, which parts are of one process only.
    fn scope(&self) -> Option<String> {
        Some(format!(
            "Footprints are of all processes together, with shared pages counted once. The heap \
             maps, pools, call sites and blocks are of {} alone. `--process` picks another.",
            self.followed.as_ref()?
        ))
    }

    /// What follows the name of something that is of the followed process alone.
    pub(super) fn in_process(&self) -> String {
        (self.followed.as_ref()).map_or(String::new(), |it| format!(" in {it}"))
    }

    /// How to get call sites, if the trace has none.
    pub(crate) fn stack_advice(&self) -> Option<String> {
        let format = self.comparison.source.trace.format();
        (!self.has_stacks()).then(|| sites::no_stacks_advice(format, &self.process))
    }

    /// The row whose pinned pages to tell of first: the logged addresses, or else the leanest.
    pub(crate) fn foremost(&self) -> Option<&Row> {
        self.observed()
            .min_by_key(|row| (row.measured.is_some(), row.seen.usage.peak))
    }

    fn measured_row(&self, index: usize) -> Option<&Row> {
        self.observed().find(|row| row.measured == Some(index))
    }
}

/// The headline, what backs it, and how far to trust that.
pub(crate) fn of(analysis: &Analysis) -> Opening {
    let (comparison, groups) = (&analysis.comparison, analysis.standings());
    // The malloc libraries if there are any, or else the next group.
    let rivals = groups.first().filter(|it| it.rows[0].measured.is_some());
    let rivals = rivals.map_or(&[][..], |it| &it.rows);
    let mut sentences = match leanest(analysis) {
        Some(headline) => [headline, vec![format!("{}.", live(analysis))]].concat(),
        None => vec![needs(analysis, rivals)],
    };
    let failed = analysis
        .rows
        .iter()
        .filter(|it| it.outcome.finding.is_some());
    let failed = failed.map(|row| format!("{} failed, and is not ranked.", row.label));
    sentences.splice(1..1, failed);
    // The allocator in use and the recommended one or, with neither, the smallest.
    let choice = analysis.library_verdict().leanest();
    let mut wasteful = Vec::from_iter(rivals.iter().rev().filter_map(|row| {
        match analysis.measured(row)?.is_as_recorded {
            true => Some((row, ", which the program has,")),
            false => (row.measured == choice).then_some((row, "")),
        }
    }));
    if wasteful.is_empty() {
        wasteful.extend(rivals.first().map(|row| (row, "")));
    }
    sentences.extend(wasteful.iter().filter_map(|(row, role)| waste(row, role)));
    sentences.extend(better_pool(analysis));
    sentences.extend(worst_pool(analysis));
    sentences.extend(peak_site(analysis));
    sentences.extend(analysis.foremost().map(|row| pinning(analysis, row)));
    sentences.extend(saving(comparison));
    let is_withheld = comparison.measured.iter().any(|it| it.accuracy.is_far_off);
    let headline = match distrust(comparison) {
        Some(reason) if is_withheld => format!("No verdict on memory, as {reason}."),
        Some(reason) => format!("{} But {reason}.", sentences.remove(0)),
        None => sentences.remove(0),
    };
    let of_trace = doubts::caveats(&comparison.summary);
    Opening {
        service: service(comparison, false),
        headline,
        lines: Vec::new(),
        sentences,
        caveats: [of_trace, doubts::trust_lines(comparison), analysis.notes()].concat(),
    }
}

/// The sentence with which an answer opens, if the trace shows real memory. `has_command` says that the
/// user has given `tune` the real program.
pub(crate) fn service(comparison: &Comparison, has_command: bool) -> Option<String> {
    let service = comparison.service?;
    let advice = match service.lacks_much()
        && !has_command
        && comparison.summary.share_of_tree().is_none()
    {
        true => " For other heaps, give `tune` the command after `--`.",
        false => "",
    };
    Some(format!(
        "The service held {} at its peak and {} on average. The replays cover {:.0}% of that.{advice}",
        Bytes(service.peak_bytes),
        Bytes(service.mean_bytes),
        100.0 * service.replayed_share,
    ))
}

/// What the leanest library would save, against all that the service held.
pub(crate) fn saving(comparison: &Comparison) -> Option<String> {
    let (choice, saved, share) = comparison.saving()?;
    Some(format!(
        "{} would save {} of the mean, which is {share} of the whole service's.",
        choice.name(),
        Bytes(saved)
    ))
}

/// What a headline must say against a comparison's figures.
pub(crate) fn distrust(comparison: &Comparison) -> Option<String> {
    if comparison.machine.shortfall.is_some() {
        return Some("this machine cannot stand in for the program's".to_owned());
    }
    let check = (comparison.self_check.as_ref())
        .filter(|it| it.warning.is_some() || it.accuracy.is_far_off)?;
    let mean = check
        .recorded_mean_bytes
        .map(|it| off_by(it, check.replayed_mean_bytes));
    Some(format!(
        "the self-check failed: it is off by {} in the peak{}",
        off_by(check.recorded_peak_bytes, check.replayed_peak_bytes),
        mean.map_or(String::new(), |it| format!(" and {it} in the mean"))
    ))
}

/// What a sentence calls a row.
fn subject(label: &str) -> &str {
    match label {
        SAME_CLASSES => "a replay on the same pool classes",
        _ => label,
    }
}

fn live(analysis: &Analysis) -> String {
    let summary = &analysis.comparison.summary;
    let [used, asked] = [summary.peak_used_bytes, summary.calls.peak_live_bytes].map(Bytes);
    match used.to_string() == asked.to_string() {
        true => format!("The program has at most {asked} live"),
        false => format!("The program uses at most {used} of the {asked} that it asks for"),
    }
}

/// The malloc library that `compare` would choose, if several were ranked, and how to deploy it.
fn leanest(analysis: &Analysis) -> Option<Vec<String>> {
    let (verdict, all) = (analysis.library_verdict(), &analysis.comparison.measured);
    let index = verdict.leanest()?;
    let choice = &all[index];
    let row = analysis.measured_row(index)?;
    let is_level = |&other: &usize| other != index && verdict.peak.leads(other);
    let level = verdict.mean.leaders().filter(is_level);
    let level = level.filter_map(|other| analysis.measured_row(other));
    let names = Vec::from_iter(chain!([row], level).map(|it| &it.label));
    let (peak, mean) = (Bytes(row.seen.usage.peak), Bytes(row.seen.usage.mean));
    let figures = format!("{peak} at the peak, and {mean} on average");
    let which = match choice.deployment().is_some_and(|it| it.line.is_ok()) {
        true => "that you can deploy",
        false => "among the libraries",
    };
    let mut sentences = vec![match names[..] {
        [only] => format!("The leanest allocator {which} is {only}: {figures}."),
        _ => format!(
            "{} tie as the leanest {which}: about {figures}.",
            listed(&names)
        ),
    }];
    let smaller = verdict.peak.best().filter(|_| !verdict.peak.leads(index));
    if let Some(row) = smaller.and_then(|other| analysis.measured_row(other)) {
        let (name, peak) = (&row.label, Bytes(row.seen.usage.peak));
        sentences.push(format!(
            "If only the peak matters, {name} needs less: {peak}."
        ));
    }
    sentences.extend(choice.deployment_text());
    Some(sentences)
}

/// The headline where no malloc library was chosen. `rivals` are sorted by their peaks.
fn needs(analysis: &Analysis, rivals: &[&Row]) -> String {
    let live = live(analysis);
    let tied = rivals.iter().filter(|it| it.marks[0] == Mark::Tie);
    let tied: Vec<&str> = tied.map(|it| subject(&it.label)).collect();
    match rivals {
        [] => format!("{live}."),
        [only] => {
            let (name, peak) = (subject(&only.label), Bytes(only.seen.usage.peak));
            format!("{live}, and {name} needs {peak} for it.")
        }
        [best, ..] if !tied.is_empty() => {
            format!(
                "{live}; {} tie, and need about {}.",
                listed(&tied),
                Bytes(best.seen.usage.peak)
            )
        }
        [best, .., worst] => format!(
            "{live}, and needs from {} on {} to {} on {}.",
            Bytes(best.seen.usage.peak),
            subject(&best.label),
            Bytes(worst.seen.usage.peak),
            subject(&worst.label),
        ),
    }
}

fn waste(row: &Row, role: &str) -> Option<String> {
    let (waste, share) = row.waste().filter(|(bytes, _)| bytes.0 > 0)?;
    let names = [
        "rounding",
        "holes in used pages",
        "free pages that it keeps",
    ];
    let parts = row.parts[1..].iter().zip(names);
    let largest = parts
        .filter_map(|(bytes, name)| Some(((*bytes)?, name)))
        .max();
    let largest =
        largest.map(|(bytes, name)| format!("; the largest part is {name}, {}", Bytes(bytes)));
    Some(format!(
        "At its peak {}{role} wastes {waste}, {share} of its footprint{}.",
        subject(&row.label),
        largest.unwrap_or_default(),
    ))
}

/// A pool class or an adapter is named only if its resident memory beats every library's beyond the noise.
fn better_pool(analysis: &Analysis) -> Option<String> {
    let ranking = Verdict::new(&analysis.comparison.measured).mean;
    let is_malloc = |index| (analysis.measured_row(index)).is_some_and(|it| analysis.is_malloc(it));
    let library = ranking.0.iter().find(|it| is_malloc(it.index))?;
    let pool = analysis.measured_row(ranking.best()?)?;
    let beaten = analysis.measured_row(library.index)?;
    let resident = analysis.measured(pool)?.median(Figure::Mean);
    let origin = match analysis.is_adapter(pool) {
        true => ",",
        false => ", from heapreplay's pool library,",
    };
    (!ranking.leads(library.index)).then(|| {
        format!(
            "With {}{origin} {} is resident on average, against {} with {}. It \
             cannot be preloaded: the program must call it.",
            subject(&pool.label),
            Bytes(resident as u64),
            Bytes(beaten.seen.usage.mean),
            beaten.label,
        )
    })
}

fn worst_pool(analysis: &Analysis) -> Option<String> {
    let pools = analysis.worst_pools(analysis.pool_replays().next());
    let (row @ PoolRow { pool, .. }, count) = (pools.first()?, analysis.process.pools.len() as u64);
    let is_model = pool.is_model && pool.logged_footprint_bytes.is_none();
    Some(format!(
        "The most wasteful of the {}{} is {}, which holds up to {}{} for at most {} live.",
        counted(count, "pool"),
        analysis.in_process(),
        row.name,
        Bytes(row.held().filter(|_| count > 1)?),
        if is_model { " in our model" } else { "" },
        Bytes(pool.peak_live_bytes),
    ))
}

fn peak_site(analysis: &Analysis) -> Option<String> {
    let sites = analysis.peak_sites();
    let largest = sites.first()?;
    Some(format!(
        "Of the bytes live at the peak{}, {} come from {}.",
        analysis.in_process(),
        percent(
            largest.figures.peak_bytes,
            sites.iter().map(|it| it.figures.peak_bytes).sum()
        ),
        largest.title(&sites),
    ))
}

fn pinning(analysis: &Analysis, row: &Row) -> String {
    let seen = &row.seen;
    let place = match row.footprint {
        Footprint::UsedPages => "At the logged addresses".to_owned(),
        _ => format!("On {}", subject(&row.label)),
    } + &analysis.in_process();
    let when = match analysis.is_pinning_chosen() {
        true => format!("at event {}", Count(seen.pinning.at.event)),
        false => "at worst".to_owned(),
    };
    let bytes = seen.pinning.bytes;
    let is_notable = bytes as f64 >= seen.peak.footprint as f64 * NOTABLE_PINNING;
    let brief = match seen.mean_pinned < bytes / BRIEF_PINNING {
        true => format!(
            " That is brief: the average is {}.",
            Bytes(seen.mean_pinned)
        ),
        false => String::new(),
    };
    let sites = analysis.pinning_sites(seen);
    match sites.first() {
        None if analysis.is_pinning_chosen() => format!("{place}, no page is mostly empty {when}."),
        None => format!("{place}, no page is mostly empty."),
        Some(_) if !is_notable => {
            format!("{place}, survivors pin little: {} {when}.", Bytes(bytes))
        }
        Some(worst) => format!(
            "{place}, survivors pin {} in mostly empty pages {when}; {} of that is held by {}{}.{brief}",
            Bytes(bytes),
            percent(worst.figures.pinned_bytes, bytes),
            worst.site.as_ref().map_or_else(String::new, |_| {
                format!("{} from ", counted(worst.figures.blocks, "block"))
            }),
            worst.title(&sites),
        ),
    }
}
