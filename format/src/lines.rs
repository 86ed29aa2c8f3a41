//! The one reader of lines, for every text format.

use std::io::{ErrorKind, Read};
use std::path::Path;

use encoding_rs_io::DecodeReaderBytesBuilder;

use crate::Error;
use crate::error::Problem;
use crate::input::Input;

/// The longest line, in bytes of UTF-8.
pub(crate) const MAX_LINE_BYTES: usize = 1 << 20;
const READ_BYTES: usize = 64 << 10;

/// A line that is not blank.
#[derive(Clone, Copy)]
pub(crate) struct Line<'a> {
    /// Its bytes, without white space at either end.
    pub(crate) text: &'a [u8],
    /// Its number, from 1.
    pub(crate) number: u64,
    /// False for a last line with no line end, which may be torn.
    pub(crate) ended: bool,
}

impl Line<'_> {
    /// Names a character that copying from a web page or a terminal left in the line.
    pub(crate) fn invisible_character(&self) -> Option<&'static str> {
        let suspects = [
            ("\u{a0}", "a no-break space"),
            ("\u{200b}", "a zero-width space"),
            ("\u{1b}[", "a terminal's colour code"),
        ];
        let is_present = |bytes| memchr::memmem::find(self.text, bytes).is_some();
        let found = suspects
            .iter()
            .find(|(text, _)| is_present(text.as_bytes()));
        found.map(|&(_, name)| name)
    }

    /// The error for a line that cannot be parsed. It points out what an editor would not show.
    pub(crate) fn malformed(&self, mut cause: String) -> Problem {
        if let Some(character) = self.invisible_character() {
            cause += &format!(" (the line holds {character}, which may be the cause)");
        }
        Problem::Line(self.number, cause)
    }
}

/// Splits UTF-8 or UTF-16 text at LF, CRLF and CR.
pub(crate) struct Lines {
    text: Box<dyn Read + Send>,
    buffer: Vec<u8>,
    start: usize,
    end: usize,
    at_end: bool,
    cut: bool,
    after_cr: bool,
    number: u64,
}

impl Lines {
    pub(crate) fn new(input: Input) -> Lines {
        Lines {
            text: Box::new(decoded(input)),
            buffer: vec![0; READ_BYTES],
            start: 0,
            end: 0,
            at_end: false,
            cut: false,
            after_cr: false,
            number: 0,
        }
    }

    /// The next line that is not blank. At `None`, ask [`Lines::cut`] how the text ended.
    #[inline]
    pub(crate) fn next(&mut self) -> Result<Option<Line<'_>>, Problem> {
        loop {
            self.pass_line_ends();
            let unread = &self.buffer[self.start..self.end];
            let (length, ended) = match memchr::memchr2(b'\n', b'\r', unread) {
                Some(length) => (length, true),
                None if !self.at_end => {
                    self.refill()?;
                    continue;
                }
                None if unread.is_empty() || self.cut => return Ok(None),
                None => (unread.len(), false),
            };
            let (range, number) = (self.start..self.start + length, self.number + 1);
            self.start += length;
            if ended {
                self.after_cr = self.buffer[self.start] == b'\r';
                self.start += 1;
            }
            self.number = number;
            if self.buffer[range.clone()].trim_ascii_start().is_empty() {
                continue;
            }
            let text = self.buffer[range].trim_ascii();
            return Ok(Some(Line {
                text,
                number,
                ended,
            }));
        }
    }

    /// The unread text, without consuming it: at least `bytes` of it, unless it ends sooner.
    pub(crate) fn peek(&mut self, bytes: usize) -> Result<&[u8], Problem> {
        while self.end - self.start < bytes && !self.at_end {
            self.refill()?;
        }
        Ok(&self.buffer[self.start..self.end])
    }

    /// Why the text ended early, if it did: the reason for an [`Event::Incomplete`].
    ///
    /// [`Event::Incomplete`]: crate::Event::Incomplete
    pub(crate) fn cut(&self) -> Option<String> {
        self.cut
            .then(|| format!("the compressed data stops short after line {}", self.number))
    }

    /// Skips empty lines, and the LF of a CRLF.
    #[inline]
    fn pass_line_ends(&mut self) {
        while let Some(&byte @ (b'\n' | b'\r')) = self.buffer[..self.end].get(self.start) {
            self.number += u64::from(!(self.after_cr && byte == b'\n'));
            self.after_cr = byte == b'\r';
            self.start += 1;
        }
    }

    fn refill(&mut self) -> Result<(), Problem> {
        self.buffer.copy_within(self.start..self.end, 0);
        self.end -= self.start;
        self.start = 0;
        if self.end > MAX_LINE_BYTES {
            let limit = MAX_LINE_BYTES >> 20;
            let cause = format!("longer than the limit of {limit} MiB; remove or shorten it");
            return Err(Problem::Line(self.number + 1, cause));
        }
        if self.end == self.buffer.len() {
            self.buffer
                .resize((2 * self.end).min(MAX_LINE_BYTES + 1), 0);
        }
        match self.text.read(&mut self.buffer[self.end..]) {
            Ok(0) => self.at_end = true,
            Ok(count) => self.end += count,
            Err(error) if error.kind() == ErrorKind::Interrupted => {}
            Err(error) if error.kind() == ErrorKind::UnexpectedEof => {
                (self.at_end, self.cut) = (true, true);
            }
            Err(error) => return Err(error.into()),
        }
        Ok(())
    }
}

/// Drops a byte-order mark and turns UTF-16 into UTF-8. Other bytes pass through.
fn decoded<R: Read>(bytes: R) -> impl Read {
    DecodeReaderBytesBuilder::new()
        .utf8_passthru(true)
        .strip_bom(true)
        .build(bytes)
}

/// Reads a small UTF-8 or UTF-16 file as traces are read, refusing more than `max_bytes` of text.
///
/// A byte-order mark is dropped and every line end becomes LF.
pub fn read_text(path: impl AsRef<Path>, max_bytes: u64) -> Result<String, Error> {
    let path = path.as_ref();
    let read = || {
        let mut bytes = Vec::new();
        decoded(std::fs::File::open(path)?)
            .take(max_bytes.saturating_add(1))
            .read_to_end(&mut bytes)?;
        if bytes.len() as u64 > max_bytes {
            let cause = format!("larger than the limit of {max_bytes} bytes for such a file");
            return Err(Problem::File(cause));
        }
        let text = String::from_utf8(bytes).map_err(|error| {
            let offset = error.utf8_error().valid_up_to() as u64;
            Problem::Byte(offset, "not valid text; save the file as UTF-8".into())
        })?;
        Ok(text.replace("\r\n", "\n").replace('\r', "\n"))
    };
    read().map_err(|problem| Error::new(&path.to_string_lossy(), problem))
}
