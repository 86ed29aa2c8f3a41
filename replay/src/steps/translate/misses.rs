//! What the recorder says that a log lacks.
//!
//! It says so in notes, whose opening words are part of what users have stored. They are read here
//! and nowhere else.

use super::Summary;

/// What a log may lack of the run that was recorded.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Miss {
    /// A program that never joined the recording.
    Program,
    /// All the calls of an allocator.
    Heap,
    /// Some calls of a program that was recorded.
    Calls,
    /// What a process did after the recording had ended.
    End,
}

const OPENINGS: [(&str, Miss); 8] = [
    ("ran but could not be recorded", Miss::Program),
    ("the calls of the ", Miss::Heap),
    ("an allocator that we do not know is linked in", Miss::Heap),
    ("could not be read, so any allocator in it", Miss::Calls),
    ("some calls were missed", Miss::Calls),
    ("the program used ", Miss::Calls),
    ("still running, and no longer recorded", Miss::End),
    ("the recording ended at its time limit", Miss::End),
];

impl Miss {
    pub(crate) const ALL: [Miss; 4] = [Miss::Program, Miss::Heap, Miss::Calls, Miss::End];
}

impl Summary {
    /// The notes that tell of one kind of miss.
    pub(crate) fn notes_on(&self, miss: Miss) -> impl Iterator<Item = String> {
        self.notes
            .iter()
            .map(ToString::to_string)
            .filter(move |note| {
                (OPENINGS.iter()).any(|&(opening, it)| it == miss && note.starts_with(opening))
            })
    }

    /// How many programs or files are named for it. A note that names none counts as one.
    pub(crate) fn count_of(&self, miss: Miss) -> usize {
        let named = |note: String| {
            let names = note.split(';').next().and_then(|it| it.split_once(": "));
            names.map_or(1, |(_, it)| {
                it.split(", ").count() + it.matches(" and more").count()
            })
        };
        self.notes_on(miss).map(named).sum()
    }
}
