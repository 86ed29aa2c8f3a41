//! A trace in the formats of other tools. Each is written as the trace is read, or from totals
//! per stack, so memory does not grow with the number of events.

mod csv;
mod folded;
mod perfetto;
mod pprof;

use std::io::{self, Write};

use crate::Error;
use crate::scenario::program;
use crate::sites::{Names, Tally, no_stacks};
use crate::steps::{Batches, Source, Step, Steps, Summary};

#[derive(Clone, Copy, clap::ValueEnum)]
pub(crate) enum Format {
    /// A heap profile for `go tool pprof` and its kin; needs stacks
    Pprof,
    /// Bytes requested per stack, for flamegraph.pl or speedscope; needs stacks
    Folded,
    /// Live bytes and blocks over time, with marks, for ui.perfetto.dev
    Perfetto,
    /// One row for each block, with its lifetime
    Csv,
    /// A C program that makes the calls on malloc and checks them
    C,
}

/// What a first pass learns, before any output is begun.
pub(crate) struct Export<'a> {
    source: &'a Source,
    format: Format,
    pub(crate) summary: Summary,
    tally: Tally,
    names: Names,
}

impl<'a> Export<'a> {
    pub(crate) fn new(source: &'a Source, format: Format) -> Result<Export<'a>, Error> {
        source.refuse_tree()?;
        let mut tally = Tally::default();
        let summary = source.translate(&mut tally)?.0.refuse_empty(source)?;
        let names = match format {
            Format::Pprof | Format::Folded => tally
                .names(&source.trace)
                .ok_or_else(|| no_stacks(source, &summary))?,
            Format::Csv => tally.names(&source.trace).unwrap_or_default(),
            Format::Perfetto | Format::C => Names::default(),
        };
        Ok(Export {
            source,
            format,
            summary,
            tally,
            names,
        })
    }

    /// `name` is what errors call the output.
    pub(crate) fn write(&self, output: &mut dyn Write, name: &str) -> Result<(), Error> {
        let written = match self.format {
            Format::Pprof => pprof::write(self, output),
            Format::Folded => folded::write(self, output),
            Format::Perfetto => perfetto::write(self, output),
            Format::Csv => csv::write(self, output),
            Format::C => output.write_all(program::in_c(self.source)?.as_bytes()),
        };
        written.map_err(Error::io(name))
    }

    /// Reads the trace a second time, for a format that is written step by step.
    fn each_step(&self, mut write: impl FnMut(&Step) -> io::Result<()>) -> io::Result<()> {
        let unreadable = |error: Error| io::Error::other(error.to_string());
        let mut steps = Steps::new(self.source, None).map_err(unreadable)?;
        while let batch @ [_, ..] = steps.next_batch().map_err(unreadable)? {
            batch.iter().try_for_each(&mut write)?;
        }
        Ok(())
    }
}
