//! Keeps a name from a trace, or a file's, from being taken for markup or driving a terminal.

use heapreplay_format::Text;
use itertools::Itertools;

/// The text with no control character but the ends of its lines.
pub(crate) fn plain(text: &str) -> String {
    text.split('\n').map(Text::from).join("\n")
}

/// One line as XML text or an attribute's value.
pub(crate) fn xml(line: &str) -> String {
    escape(line, |character| matches!(character, '&' | '<' | '>' | '"'))
}

/// One line as Markdown text.
pub(crate) fn markdown(line: &str) -> String {
    let escaped = escape(line, |character| "&<>\\`*[]|#~!@$".contains(character));
    // An underscore between letters marks nothing, and figures' names are full of them.
    let in_word = |at: Option<&u8>| at.is_some_and(u8::is_ascii_alphanumeric);
    let bytes = escaped.as_bytes();
    let plain = |at: usize| in_word(bytes.get(at.wrapping_sub(1))) && in_word(bytes.get(at + 1));
    let piece = |(at, character)| match character {
        '_' if !plain(at) => "\\_".to_owned(),
        _ => String::from(character),
    };
    escaped.char_indices().map(piece).collect()
}

/// Spells out control characters, and writes those that are `special` as numeric references.
fn escape(line: &str, special: impl Fn(char) -> bool) -> String {
    let piece = |character| match character {
        '\u{fffe}' | '\u{ffff}' => char::REPLACEMENT_CHARACTER.to_string(),
        _ if special(character) => format!("&#{};", u32::from(character)),
        _ => character.to_string(),
    };
    Text::from(line).to_string().chars().map(piece).collect()
}
