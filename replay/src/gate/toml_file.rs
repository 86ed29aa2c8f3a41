//! Reads the gate's small versioned files.

use std::path::Path;

use heapreplay_format::{Text, read_text};
use serde::Deserialize;
use serde::de::DeserializeOwned;

use crate::Error;

pub(super) const VERSION: u32 = 1;
const MAX_BYTES: u64 = 4 << 20;

#[derive(Deserialize)]
struct Versioned {
    version: Option<u32>,
}

/// `advice` says what to do about a file that is not valid.
pub(super) fn read<T: DeserializeOwned>(path: &Path, advice: &str) -> Result<T, Error> {
    let text = read_text(path, MAX_BYTES)?;
    let name = super::printable(path);
    let invalid = |error: toml::de::Error| {
        let before = error
            .span()
            .and_then(|span| text.get(..span.start))
            .unwrap_or_default();
        let (line, message) = (before.matches('\n').count() + 1, error.message().trim());
        let cause = Text::from(match text.lines().nth(line - 1) {
            Some(it) if it.contains('\u{a0}') => format!("{message} (it holds a no-break space)"),
            _ => message.to_owned(),
        });
        Error::new(format!("{name}: line {line}: {cause}; {advice}"))
    };
    // A later version may have other keys, so look at this one first.
    match toml::from_str::<Versioned>(&text).map_err(invalid)?.version {
        None | Some(VERSION) => toml::from_str(&text).map_err(invalid),
        Some(version) => Err(Error::new(format!(
            "{name}: it has version {version}, and this heapreplay reads version {VERSION}; upgrade"
        ))),
    }
}
