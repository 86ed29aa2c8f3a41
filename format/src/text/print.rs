//! Prints records as lines of the text form.

use std::fmt;
use std::io::{self, Write};

use super::{FORM_NAME, MICROS_PER_SECOND, VERSION};
use crate::field::{Value, check_limits};
use crate::{Event, Record, Text};

/// Writes records in the text form. Give it a buffered output.
pub struct TextWriter<W: Write> {
    output: W,
}

impl<W: Write> TextWriter<W> {
    /// Writes the first line, which names the form and its version.
    pub fn new(mut output: W) -> io::Result<TextWriter<W>> {
        writeln!(output, "{FORM_NAME} {VERSION}")?;
        Ok(TextWriter { output })
    }

    /// Writes one record's line.
    pub fn write(&mut self, record: &Record) -> io::Result<()> {
        check_limits(&record.event)?;
        writeln!(self.output, "{record}")
    }

    /// Flushes the output and hands it back.
    pub fn finish(mut self) -> io::Result<W> {
        self.output.flush()?;
        Ok(self.output)
    }
}

/// The record's line in the text form, without a line end.
impl fmt::Display for Record {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let seconds = self.micros / MICROS_PER_SECOND;
        match self.micros % MICROS_PER_SECOND {
            _ if self.micros == 0 => {}
            micros if micros % 1000 == 0 => write!(f, "time={seconds}.{:03} ", micros / 1000)?,
            micros => write!(f, "time={seconds}.{micros:06} ")?,
        }
        if self.process != 0 {
            write!(f, "process={} ", self.process)?;
        }
        if self.thread != 0 {
            write!(f, "thread={} ", self.thread)?;
        }
        self.event.fmt(f)
    }
}

/// The event's name and those of its fields that do not have their default.
impl fmt::Display for Event {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let mut result = f.write_str(self.name());
        self.for_each_field(|name, value| {
            result = result.and_then(|()| write_field(f, name, value));
        });
        result
    }
}

fn write_field(f: &mut fmt::Formatter<'_>, name: &str, value: Value<'_>) -> fmt::Result {
    match value {
        Value::Number(0) | Value::Id(0) | Value::Flag(false) | Value::Optional(None) => Ok(()),
        Value::Signed(0) => Ok(()),
        Value::Address(address) if address.is_null() => Ok(()),
        Value::Text(text) if text.as_bytes().is_empty() => Ok(()),
        Value::Number(number) => write!(f, " {name}={number}"),
        Value::Signed(number) => write!(f, " {name}={number}"),
        Value::Id(id) | Value::Optional(Some(id)) => write!(f, " {name}={id}"),
        Value::Address(address) => write!(f, " {name}={address}"),
        Value::Flag(true) => write!(f, " {name}"),
        Value::Fraction(share) if share.is_nan() => write!(f, " {name}={:#x}", share.to_bits()),
        Value::Fraction(share) => write!(f, " {name}={share:?}"),
        Value::Text(text) => {
            write!(f, " {name}=\"")?;
            write_quoted(f, text)?;
            f.write_str("\"")
        }
    }
}

/// As `Text` displays, with quotes and backslashes escaped too so that it can be read back.
fn write_quoted(f: &mut fmt::Formatter<'_>, text: &Text) -> fmt::Result {
    let special = |byte: &u8| matches!(byte, b'"' | b'\\');
    for part in text.as_bytes().split_inclusive(special) {
        match part.split_last() {
            Some((last, rest)) if special(last) => {
                write!(f, "{}\\{}", Text::from(rest), char::from(*last))?;
            }
            _ => write!(f, "{}", Text::from(part))?,
        }
    }
    Ok(())
}
