//! `replay export`.

use std::path::PathBuf;

use super::input::TraceArgs;
use super::{Status, terminal};
use crate::Error;
use crate::report::export::{Export, Format};
use crate::report::{doubts, processes};
use crate::system::output::{self, Content};

/// Write a trace for pprof, a flame graph, Perfetto, a spreadsheet or a C compiler
#[derive(clap::Args)]
#[command(after_help = "\
Examples:
  replay export app.evlog --to pprof -o app.pb.gz
  replay export app.evlog --to csv -o - | head")]
pub(super) struct Args {
    #[command(flatten)]
    input: TraceArgs,
    /// The format to write
    #[arg(long, value_name = "FORMAT", ignore_case = true)]
    to: Format,
    /// The file to write, or - for standard output
    #[arg(short, long, value_name = "FILE")]
    output: PathBuf,
}

pub(super) fn execute(args: &Args) -> Result<Status, Error> {
    output::check(&args.output, Content::Report, &[args.input.path()])?;
    let source = args.input.open()?;
    let export = Export::new(&source, args.to)?;
    let name = output::printable(&args.output);
    output::write_file(&args.output, |file| export.write(file, &name))?;
    let mut remarks = doubts::caveats(&export.summary);
    remarks.extend(Some(processes::text(&export.summary)).filter(|it| !it.is_empty()));
    remarks.iter().for_each(|text| terminal::tell(text));
    Ok(Status::Done)
}
