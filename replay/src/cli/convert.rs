//! `replay convert`.

use std::path::PathBuf;

use heapreplay_format::{Event, Trace, Writer};

use super::{Status, terminal};
use crate::Error;
use crate::sites::{NewPlaces, StoredNames};
use crate::steps::is_counted;
use crate::system::output::{self, Content};
use crate::units::counted;

/// Write any readable trace as .evlog, with the names of its call sites
#[derive(clap::Args)]
#[command(after_help = "Example:\n  replay convert heaptrack.app.zst -o app.evlog")]
pub(super) struct Args {
    /// A trace in any format that we read, compressed or not, or - for standard input
    trace: PathBuf,
    /// The file to write, or - for standard output
    #[arg(short, long, value_name = "FILE")]
    output: PathBuf,
}

pub(super) fn execute(args: &Args) -> Result<Status, Error> {
    output::check(&args.output, Content::Trace, &[&args.trace])?;
    if (args.output.extension()).is_some_and(|it| it.eq_ignore_ascii_case("txt")) {
        let misuse = "convert writes .evlog; for the text form, use `replay dump TRACE > FILE`";
        return Err(Error::new(misuse));
    }
    let mut reader = Trace::open(&args.trace)?.reader()?;
    let name = output::printable(&args.output);
    let events = output::write_file(&args.output, |file| {
        let mut writer = Writer::new(file).map_err(Error::io(&name))?;
        let (mut events, mut places, mut stored) =
            (0, NewPlaces::default(), StoredNames::default());
        while let records @ [_, ..] = reader.next_batch()? {
            for record in records {
                if let Event::Incomplete { reason } = &record.event {
                    terminal::tell(&format!("warning: the trace is incomplete: {reason}"));
                }
                events += u64::from(is_counted(&record.event));
                places.apply(record);
                stored.apply(&record.event);
                writer.write(record).map_err(Error::io(&name))?;
            }
        }
        for event in places.name_beyond(&stored).events() {
            writer.write(&event.into()).map_err(Error::io(&name))?;
        }
        writer.finish().map_err(Error::io(&name))?;
        Ok(events)
    })?;
    terminal::tell(&format!("Wrote {} to {name}.", counted(events, "event")));
    Ok(Status::Done)
}
