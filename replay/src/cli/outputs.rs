//! The files that a command writes beside what it prints.

use std::path::{Path, PathBuf};

use itertools::Itertools;

use crate::Error;
use crate::system::output;

/// Refuses two outputs that go to one place. Each comes with its flag. Returns whether one of the
/// files is standard output, which then has no room for the usual text.
pub(super) fn take_stdout(
    wants_json: bool,
    files: &[(&str, Option<&PathBuf>)],
) -> Result<bool, Error> {
    let json = wants_json.then_some(("--json", Path::new("-")));
    let files = files
        .iter()
        .filter_map(|&(flag, path)| Some((flag, path?.as_path())));
    for [(flag, path), (other_flag, other)] in files.clone().chain(json).array_combinations() {
        let clash = match output::is_stdout(path) && output::is_stdout(other) {
            true => "cannot both go to standard output",
            false if output::is_same(path, other) && other_flag != "--json" => "need a file each",
            false => continue,
        };
        return Err(Error::new(format!("{flag} and {other_flag} {clash}")));
    }
    Ok(files.into_iter().any(|(_, path)| output::is_stdout(path)))
}

/// Writes a text and a newline.
pub(super) fn write(path: &Path, text: &str) -> Result<(), Error> {
    let write =
        |file: &mut dyn std::io::Write| writeln!(file, "{text}").map_err(Error::io(path.display()));
    match output::write_file(path, write) {
        // Whoever read the output has stopped, but the exit status must still give the result.
        Err(error) if error.is_closed_pipe() => Ok(()),
        written => written,
    }
}
