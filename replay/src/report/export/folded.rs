//! Folded stacks: a line for each, outermost function first, and then the bytes that it requested.

use std::collections::BTreeMap;
use std::io::{self, Write};

use indexmap::IndexSet;

use super::Export;
use crate::sites::NO_STACK;

pub(super) fn write(export: &Export, output: &mut dyn Write) -> io::Result<()> {
    let mut functions = IndexSet::new();
    let mut lines = BTreeMap::<Vec<u32>, u64>::new();
    for (stack, totals) in export
        .tally
        .by_stack()
        .filter(|(_, totals)| totals.bytes > 0)
    {
        let frames = export.names.frames(export.tally.stacks().places(stack));
        let path = frames
            .iter()
            .rev()
            .map(|frame| functions.insert_full(frame.name()).0 as u32);
        let bytes = lines.entry(path.collect()).or_default();
        *bytes = bytes.saturating_add(totals.bytes);
    }
    for (path, bytes) in lines {
        // The format has no escape for its separator, which Rust's array types hold.
        let names = path
            .iter()
            .map(|&number| functions[number as usize].replace(';', ","));
        let line = names.collect::<Vec<_>>().join(";");
        writeln!(
            output,
            "{} {bytes}",
            if path.is_empty() { NO_STACK } else { &line }
        )?;
    }
    Ok(())
}
