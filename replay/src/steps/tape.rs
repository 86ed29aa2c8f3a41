//! A trace's steps in an unnamed file, so that it is translated once for any number of workers.

use std::fs::File;
use std::io::{self, BufWriter, Write};
use std::os::unix::fs::FileExt;

use heapreplay_format::Spool;
use serde::{Deserialize, Serialize};

use super::codec::Coder;
use crate::Error;
use crate::steps::{Batches, Op, Source, Step, Steps, Summary};
use crate::system::resident::resident_vec;
use crate::system::wire;

/// The steps in one chunk of the file. Each chunk follows its length, and the last is empty.
const CHUNK_STEPS: usize = 512;
/// More than a chunk of common steps can take.
const CHUNK_BYTES: usize = CHUNK_STEPS * 128;
const WRITING: &str = "writing the steps to a temporary file (TMPDIR chooses the folder)";

/// What a worker must know of the steps before it starts, as it takes all of its own memory first.
#[derive(Clone, Copy, Debug, Default, Serialize, Deserialize)]
pub(crate) struct Shape {
    pub(crate) steps: u64,
    pub(crate) slots: usize,
    pub(crate) threads: u64,
    pub(crate) most_threads_at_once: usize,
    pub(crate) first_allocating_thread: Option<u32>,
    /// The events of the first and the last step.
    pub(crate) events: [u64; 2],
    /// These three are the [`Summary`]'s.
    pub(crate) lifetime: [u64; 2],
    pub(crate) peak_used_bytes: u64,
    pub(crate) peak_event: u64,
    /// Whether the program had libstdc++ anyway, so that an allocator is not charged for it.
    pub(crate) has_cpp_library: bool,
}

impl Shape {
    /// Whether any time passes in the trace.
    pub(crate) fn has_clock(&self) -> bool {
        self.lifetime[0] < self.lifetime[1]
    }
}

/// A trace, translated once for all the replays that a command makes.
pub(crate) struct Translation {
    pub(crate) source: Source,
    pub(crate) summary: Summary,
    pub(crate) tape: Tape,
}

impl Translation {
    pub(crate) fn new(source: &Source) -> Result<Translation, Error> {
        Translation::showing(source, |_| ())
    }

    /// Shows `visit` the steps on the way, with the annotations that a tape leaves out.
    pub(crate) fn showing(
        source: &Source,
        mut visit: impl FnMut(&[Step]),
    ) -> Result<Translation, Error> {
        let _phase = tracing::info_span!("translating").entered();
        let mut writer = Writer::new()?;
        let mut steps = Steps::new(source)?;
        while let batch @ [_, ..] = steps.next_batch()? {
            visit(batch);
            writer.write(batch)?;
        }
        let (mut tape, summary) = (writer.finish()?, steps.finish_replay()?);
        tape.shape.lifetime = summary.lifetime;
        tape.shape.peak_used_bytes = summary.peak_used_bytes;
        tape.shape.has_cpp_library = summary.recording.has_cpp_library;
        tape.shape.peak_event = summary.peak_event;
        Ok(Translation {
            source: source.clone(),
            summary,
            tape,
        })
    }
}

/// Every step of a trace but its annotations.
pub(crate) struct Tape {
    file: File,
    pub(crate) shape: Shape,
}

impl Tape {
    pub(crate) fn empty() -> Result<Tape, Error> {
        Writer::new()?.finish()
    }

    /// The file, for a worker to inherit.
    pub(crate) fn file(&self) -> &File {
        &self.file
    }

    /// # Safety
    ///
    /// These are the file and the shape of another process's tape.
    pub(crate) unsafe fn inherit(file: File, shape: Shape) -> Tape {
        Tape { file, shape }
    }

    /// Starts a pass. It takes no more memory as it goes.
    pub(crate) fn play(&self) -> Player<'_> {
        let (bytes, steps) = (resident_vec(CHUNK_BYTES), resident_vec(CHUNK_STEPS));
        Player {
            file: &self.file,
            offset: 0,
            bytes,
            steps,
        }
    }
}

struct Writer {
    file: BufWriter<Spool>,
    shape: Shape,
    running_threads: usize,
    coder: Coder,
    chunk: Vec<u8>,
}

impl Writer {
    fn new() -> Result<Writer, Error> {
        let file = Spool::new().map_err(Error::io(WRITING))?;
        Ok(Writer {
            file: BufWriter::with_capacity(CHUNK_BYTES, file),
            shape: Shape::default(),
            running_threads: 0,
            coder: Coder::default(),
            chunk: Vec::new(),
        })
    }

    fn write(&mut self, steps: &[Step]) -> Result<(), Error> {
        for step in steps {
            let shape = &mut self.shape;
            match &step.op {
                Op::Annotation(_) => continue,
                Op::ThreadStart => {
                    shape.threads += 1;
                    self.running_threads += 1;
                    shape.most_threads_at_once =
                        shape.most_threads_at_once.max(self.running_threads);
                }
                Op::ThreadEnd => self.running_threads = self.running_threads.saturating_sub(1),
                op => {
                    if let Some(block) = op.born() {
                        shape.slots = shape.slots.max(block.slot as usize + 1);
                        shape.first_allocating_thread.get_or_insert(step.at.thread);
                    }
                }
            }
            self.coder
                .encode(step, &mut self.chunk)
                .map_err(wire::Garbled)?;
            let first = if shape.steps == 0 {
                step.at.event
            } else {
                shape.events[0]
            };
            shape.events = [first, step.at.event];
            shape.steps += 1;
            if shape.steps.is_multiple_of(CHUNK_STEPS as u64) {
                self.end_chunk().map_err(Error::io(WRITING))?;
            }
        }
        Ok(())
    }

    fn end_chunk(&mut self) -> io::Result<()> {
        self.file
            .write_all(&(self.chunk.len() as u32).to_ne_bytes())?;
        self.file.write_all(&self.chunk)?;
        self.chunk.clear();
        self.coder = Coder::default();
        Ok(())
    }

    fn finish(mut self) -> Result<Tape, Error> {
        let file = self
            .end_chunk()
            .and_then(|()| self.end_chunk())
            .and_then(|()| self.file.flush())
            .and_then(|()| self.file.get_ref().file())
            .map_err(Error::io(WRITING))?;
        Ok(Tape {
            file,
            shape: self.shape,
        })
    }
}

/// One pass over a tape. Any number can be under way at once.
pub(crate) struct Player<'tape> {
    file: &'tape File,
    offset: u64,
    bytes: Vec<u8>,
    steps: Vec<Step>,
}

impl Player<'_> {
    fn read_chunk(&mut self) -> io::Result<()> {
        let mut length = [0; 4];
        self.file.read_exact_at(&mut length, self.offset)?;
        self.bytes.resize(u32::from_ne_bytes(length) as usize, 0);
        self.file.read_exact_at(&mut self.bytes, self.offset + 4)?;
        self.offset += 4 + self.bytes.len() as u64;
        self.steps.clear();
        let (mut coder, mut bytes) = (Coder::default(), &self.bytes[..]);
        while !bytes.is_empty() {
            self.steps
                .push(coder.decode(&mut bytes).ok_or(io::ErrorKind::InvalidData)?);
        }
        Ok(())
    }
}

// SAFETY: a tape holds the steps of one translation, in their order.
unsafe impl Batches for Player<'_> {
    fn next_batch(&mut self) -> Result<&[Step], Error> {
        self.read_chunk()
            .map_err(Error::io("reading the steps from a temporary file"))?;
        Ok(&self.steps)
    }
}

#[cfg(test)]
mod tests {
    use heapreplay_format::Trace;

    use super::*;

    const POOL_LOG: &str = "\
arena-create arena=0xa class=vm size=1048576
spare-fraction arena=0xa fraction=0.25
pool-create pool=0xb arena=0xa class=mvff:extend-by=4K,align=8,fit=last
alloc pool=0xb address=0x1000 size=64 stack=7
free pool=0xb address=0x1030 size=16
point-create point=0xc pool=0xb
time=2.5 reserve point=0xc address=0x2000 size=24
commit point=0xc
point-destroy point=0xc
pool-destroy pool=0xb
touch-tracking min_size=131072
alloc address=0x8 size=200000
touch address=0x8 offset=4096 size=8192
mallctl name=background_thread value=1 width=1
";

    #[test]
    fn a_tape_gives_back_every_step_exactly() {
        let mut text = POOL_LOG.to_owned();
        for n in 1..=2 * CHUNK_STEPS as u64 {
            let (old, new) = (n << 4, u64::MAX - (n << 32));
            let (thread, align) = (n % 3, n % 2 * 64);
            text += &format!(
                "thread={thread} alloc address={old:#x} size={n} align={align} zeroed={}\n\
                 realloc old={old:#x} address={new:#x} size={}\nfree address={new:#x}\n",
                n % 5 == 0,
                n << 20
            );
        }
        let source = Source::new(Trace::from_bytes("t", text.into()).unwrap(), None).unwrap();
        let (mut steps, mut expected) = (Steps::new(&source).unwrap(), Vec::new());
        while let batch @ [_, ..] = steps.next_batch().unwrap() {
            expected.extend(batch.iter().map(|step| format!("{step:?}")));
        }
        let tape = Translation::new(&source).unwrap().tape;
        let (mut player, mut played) = (tape.play(), Vec::new());
        while let batch @ [_, ..] = player.next_batch().unwrap() {
            played.extend(batch.iter().map(|step| format!("{step:?}")));
        }
        assert!(played.len() > 6 * CHUNK_STEPS);
        assert_eq!(played, expected);
    }
}
