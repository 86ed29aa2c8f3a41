//! Standard output for results, standard error for warnings and progress.
//!
//! Whatever passes through here has its control characters spelled out, so that no name of a file
//! can drive the terminal.

use std::fmt;
use std::io::{self, ErrorKind, Write};
use std::sync::Mutex;

use indicatif::{ProgressBar, ProgressStyle};
use serde::Serialize;
use tracing_subscriber::Registry;
use tracing_subscriber::fmt::format::{DefaultFields, FmtSpan, Writer};
use tracing_subscriber::fmt::time::Uptime;
use tracing_subscriber::fmt::{FmtContext, FormatEvent, FormatFields};

use crate::Error;
use crate::report::escape::plain;
use crate::system::locked;

/// Prints a result and a newline. A closed pipe does not change how the command ends.
pub(super) fn print(text: &str) -> Result<(), Error> {
    let text = plain(text);
    match writeln!(io::stdout(), "{text}") {
        Err(error) if error.kind() == ErrorKind::BrokenPipe => Ok(()),
        result => result.map_err(Error::io("standard output")),
    }
}

pub(super) fn print_json(value: &impl Serialize) -> Result<(), Error> {
    let json = serde_json::to_string_pretty(value).map_err(io::Error::from);
    // JSON lets some control characters stand, and has its own way to spell them.
    let spelled = |character: char| match character.to_string() {
        text if plain(&text) == text => text,
        _ => format!("\\u{:04x}", u32::from(character)),
    };
    let json = json.map_err(Error::io("JSON"))?;
    print(&String::from_iter(json.chars().map(spelled)))
}

/// Prints a result as JSON if that was asked for, and else in words.
pub(super) fn show<T: Serialize>(
    wants_json: bool,
    result: &T,
    describe: impl FnOnce(&T) -> String,
) -> Result<(), Error> {
    match wants_json {
        true => print_json(result),
        false => print(&describe(result)),
    }
}

/// Writes a line to standard error. If that fails there is nobody left to tell.
pub(super) fn tell(text: &str) {
    let _ = writeln!(io::stderr(), "{}", plain(text));
}

/// What has been said on standard error about the work, for a page to repeat.
static SAID: Mutex<Vec<String>> = Mutex::new(Vec::new());

pub(super) fn note(text: &str) {
    locked(SAID.lock()).push(format!("Note: {text}"));
    tell(&format!("note: {text}"));
}

/// Adds the warnings and notes so far, but for those that the caveats have already.
pub(super) fn add_warnings_to(caveats: &mut Vec<String>) {
    for said in locked(SAID.lock()).iter() {
        let text = said.split_once(": ").map_or("", |it| it.1);
        if !caveats.iter().any(|it| it.contains(text)) {
            caveats.push(plain(said));
        }
    }
}

/// Sends the libraries' warnings to standard error. With `HEAPREPLAY_TIMINGS` set, it also tells
/// how long each phase of the command took, as it ends.
pub(super) fn show_warnings() {
    if std::env::var_os("HEAPREPLAY_TIMINGS").is_some_and(|it| !it.is_empty() && it != "0") {
        return tracing_subscriber::fmt()
            .with_writer(io::stderr)
            .with_timer(Uptime::default())
            .with_span_events(FmtSpan::CLOSE)
            .with_target(false)
            .init();
    }
    tracing_subscriber::fmt()
        .with_max_level(tracing::Level::WARN)
        .with_writer(io::stderr)
        .event_format(Warning)
        .init();
}

struct Warning;

impl FormatEvent<Registry, DefaultFields> for Warning {
    fn format_event(
        &self,
        context: &FmtContext<'_, Registry, DefaultFields>,
        mut line: Writer<'_>,
        event: &tracing::Event<'_>,
    ) -> fmt::Result {
        let mut text = String::new();
        context.format_fields(Writer::new(&mut text), event)?;
        locked(SAID.lock()).push(format!("Warning: {text}"));
        writeln!(line, "warning: {}", plain(&text))
    }
}

/// A bar over `length` pieces of work. It shows only on a terminal, and clears itself.
pub(super) fn progress(length: u64) -> ProgressBar {
    let style = ProgressStyle::with_template("{bar:30} {pos}/{len} {elapsed} {wide_msg}");
    ProgressBar::new(length)
        .with_style(style.unwrap_or_else(|_| ProgressStyle::default_bar()))
        .with_finish(indicatif::ProgressFinish::AndClear)
}

/// As [`progress`], for work whose length is not known.
pub(super) fn spinner() -> ProgressBar {
    let style = ProgressStyle::with_template("{spinner} {elapsed} {wide_msg}");
    let spinner =
        progress(0).with_style(style.unwrap_or_else(|_| ProgressStyle::default_spinner()));
    if !spinner.is_hidden() {
        spinner.enable_steady_tick(std::time::Duration::from_millis(500));
    }
    spinner
}
