//! How a format is described to the code that recognises and opens files.

use crate::input::Input;
use crate::lines::Lines;
use crate::reader::Decoder;

/// A trace format: its name, how to recognise it, and how to read it.
pub(crate) struct Format {
    pub(crate) name: &'static str,
    pub(crate) several_processes: bool,
    /// The bytes that a compressed file may expand to before the limit on its ratio applies.
    pub(crate) free_expansion: u64,
    pub(crate) syntax: Syntax,
}

pub(crate) enum Syntax {
    Binary {
        /// Whether a file that begins with these bytes is of this format.
        sign: fn(head: &[u8]) -> bool,
        decoder: fn(Input) -> Box<dyn Decoder>,
    },
    Text {
        /// Whether `line`, coming after `previous`, is typical of this format.
        sign: fn(previous: &[u8], line: &[u8]) -> bool,
        decoder: fn(Lines) -> Box<dyn Decoder>,
    },
}
