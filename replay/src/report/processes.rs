//! The table of a trace's processes, in which similar processes share a row.

use std::cmp::Reverse;
use std::fmt::Display;

use hashbrown::HashMap;
use itertools::Itertools;

use super::table::{Cell, ROWS_SHOWN, Table, known, words};
use crate::steps::{Process, Summary, TreePeak};
use crate::units::{Bytes, Count, percent, shortened};

const COMMAND_WIDTH: usize = 60;

/// The processes with the highest peaks and the chosen one, or nothing if the trace has only one.
pub(crate) fn text(summary: &Summary) -> String {
    let processes = &summary.processes;
    if processes.len() < 2 {
        return String::new();
    }
    let starred = Some(summary.chosen).filter(|_| summary.leaves_processes_out());
    let groups = groups(summary, starred);
    let rows = groups.iter().take(ROWS_SHOWN).map(|group| {
        let is_starred = starred.is_some_and(|it| std::ptr::eq(group[0], &processes[it]));
        let parents = group.iter().map(|it| Some(processes[it.parent?].choice()));
        [
            words("", if is_starred { "*" } else { "" }),
            words("process", name(group)),
            words("parent", common(parents)),
            known("allocs", range(group.iter().map(|it| it.allocs), Count)),
            peaks(summary, group),
            words("end", common(group.iter().map(|it| it.ending))),
            words("command", command(group)),
        ]
    });
    let mut title = title(summary);
    if groups.len().min(ROWS_SHOWN) < processes.len() {
        title += " `stats --json` lists each.";
    }
    format!("{title}\n{}", Table::new(rows).text())
}

/// As [`text`], for a page whose maps are of the `followed` process.
pub(super) fn by_peak(summary: &Summary, followed: usize) -> Option<Table> {
    let mut groups = groups(summary, Some(followed));
    let rest = groups.split_off(ROWS_SHOWN.min(groups.len())).concat();
    groups.sort_by_key(|group| Reverse(group[0].peak_bytes));
    let row = |name: String, group: &[&Process]| {
        let allocs = known(
            "allocations",
            range(group.iter().map(|it| it.allocs), Count),
        );
        [words("", name), peaks(summary, group), allocs]
    };
    let rows = groups.iter().map(|group| {
        let (heap, is_followed) = (
            &group[0].heap,
            std::ptr::eq(group[0], &summary.processes[followed]),
        );
        let facts = [
            Some(name(group)),
            Some(shortened(heap.allocator.to_string(), 40)).filter(|it| !it.is_empty()),
            heap.linked.as_ref().map(|_| "linked in".to_owned()),
            is_followed.then(|| "the maps are of this one".to_owned()),
        ];
        let lines = [command(group), facts.iter().flatten().join(" · ")];
        row(lines.iter().filter(|it| !it.is_empty()).join("\n"), group)
    });
    let smaller = format!("{} smaller", Count(rest.len() as u64));
    let rest = (!rest.is_empty()).then(|| row(smaller, &rest));
    (summary.processes.len() > 1).then(|| Table::new(rows.chain(rest)))
}

fn peaks(summary: &Summary, group: &[&Process]) -> Cell {
    let column = match summary.tree_peak {
        Some(TreePeak::Live(_)) => "peak live",
        _ => "peak heap",
    };
    known(
        column,
        range(group.iter().filter_map(|it| it.peak_bytes), Bytes),
    )
}

fn name(group: &[&Process]) -> String {
    match (group[0].choice(), group.len() as u64 - 1) {
        (only, 0) => only.to_string(),
        (first, others) => format!("{first} and {} more", Count(others)),
    }
}

fn title(summary: &Summary) -> String {
    let count = summary.counted_processes();
    if !summary.leaves_processes_out() {
        return format!("The figures are for all {count}, with what they share counted once.");
    }
    let share = summary.share_of_tree().map(|(own, tree)| {
        let (share, tree) = (percent(own, tree.bytes()), Bytes(tree.bytes()));
        format!(" Its peak is {share} of the tree's {tree}.")
    });
    let share = share.unwrap_or_default();
    format!(
        "The figures are for one of {count}, marked *.{share}\n--process picks another, or all."
    )
}

/// The processes of each row, largest first. Processes are alike if they run the
/// same program, were started in the same way by the same program, and have peaks of a like size.
fn groups(summary: &Summary, starred: Option<usize>) -> Vec<Vec<&Process>> {
    let processes = &summary.processes;
    let size = |index: usize| (processes[index].peak_bytes, processes[index].allocs);
    let mut order: Vec<usize> = (0..processes.len()).collect();
    order.sort_by_key(|&index| (starred != Some(index), Reverse(size(index))));
    let (mut groups, mut latest) = (Vec::<Vec<&Process>>::new(), HashMap::new());
    for index in order {
        let process = &processes[index];
        let parent = process.parent.map(|parent| program(&processes[parent]));
        let kind = (
            program(process),
            parent,
            process.forked,
            &process.heap.allocator,
            starred == Some(index),
        );
        // A process whose peak is not known was most likely very short-lived.
        let is_like = |group: &usize| {
            let largest = groups[*group][0].peak_bytes.unwrap_or(0);
            largest <= SMALL_BYTES.max(process.peak_bytes.unwrap_or(0).saturating_mul(2))
        };
        match latest.get(&kind).copied().filter(is_like) {
            Some(group) => groups[group].push(process),
            None => {
                latest.insert(kind, groups.len());
                groups.push(vec![process]);
            }
        }
    }
    groups
}

/// All peaks up to this size count as similar.
const SMALL_BYTES: u64 = 1 << 20;

/// The first word of its command.
fn program(process: &Process) -> &[u8] {
    let mut words = process.command.as_bytes().split(|&byte| byte == b' ');
    words.next().unwrap_or_default()
}

/// The first one's command, or only the program if their arguments differ.
pub(crate) fn command(group: &[&Process]) -> String {
    let shown = shortened(group[0].command.to_string(), COMMAND_WIDTH);
    match group.iter().map(|it| &it.command).all_equal() {
        true => shown,
        false => format!("{} …", shown.split(' ').next().unwrap_or_default()),
    }
}

/// The value that they all have, or else `various`.
fn common(mut values: impl Iterator<Item = Option<impl Display + PartialEq>>) -> String {
    let value = values.all_equal_value();
    value.map_or("various".to_owned(), |it| it.iter().join(""))
}

/// As in `3 to 7`, or one figure if the least and the most read the same.
fn range<T: Display>(values: impl Iterator<Item = u64>, unit: fn(u64) -> T) -> Option<String> {
    let (least, most) = values.minmax().into_option()?;
    Some(
        [least, most]
            .map(|it| unit(it).to_string())
            .iter()
            .dedup()
            .join(" to "),
    )
}
