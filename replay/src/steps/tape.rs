//! A trace's steps in an unnamed file, so that it is translated once for any number of workers.

use std::fs::File;
use std::io;
use std::os::unix::fs::FileExt;

use heapreplay_format::Trace;
use serde::{Deserialize, Serialize};

use super::codec::{Coder, PADDING};
use super::tape_writer::TapeWriter;

use super::tree::{Tree, TurnEnd};
use crate::Error;
use crate::steps::{Batches, Moment, Op, Sink, Source, Step, Summary};
use crate::system::machine::Machine;
use crate::system::resident::resident_vec;
use crate::system::timeline::Axis;

/// The steps in one chunk of the file. Each chunk is of one process, whose last chunk is empty.
pub(super) const CHUNK_STEPS: usize = 2048;
/// More than a chunk of common steps can take.
pub(super) const CHUNK_BYTES: usize = CHUNK_STEPS * 128;
/// A chunk follows two numbers: its length, and how many bytes of other processes' chunks lie
/// between it and the next of its own process.
pub(super) type Header = [[u8; 8]; 2];

const READING: &str = "reading the steps from a temporary file";

/// What a worker must know of the steps before it starts, as it takes all of its own memory first.
#[derive(Clone, Copy, Debug, Default, Serialize, Deserialize)]
pub(crate) struct Shape {
    /// Where the first chunk is in the file.
    pub(crate) start: u64,
    pub(crate) steps: u64,
    pub(crate) slots: usize,
    pub(crate) threads: u64,
    pub(crate) most_threads_at_once: usize,
    pub(crate) first_allocating_thread: Option<u32>,
    /// The events of the first and the last step.
    pub(crate) events: [u64; 2],
    /// This field and the next three are copied from the [`Summary`].
    pub(crate) lifetime: [u64; 2],
    pub(crate) peak_live_bytes: u64,
    pub(crate) peak_used_bytes: u64,
    pub(crate) peak_event: u64,
    /// Whether the program had libstdc++ anyway, so that an allocator is not charged for it.
    pub(crate) has_cpp_library: bool,
    /// The recorded one, unless the user asked for another.
    pub(crate) machine: Machine,
    /// Whether the trace allows the allocator to run out of memory.
    pub(crate) may_run_out: bool,
    /// Whether any pool is carved out of other blocks.
    pub(crate) has_carved_pools: bool,
    /// What the allocator declares that it gives a block whose call names no alignment.
    pub(crate) declared_alignment: Option<u64>,
}

impl Shape {
    pub(super) fn with_figures_of(self, summary: &Summary) -> Shape {
        Shape {
            lifetime: summary.lifetime,
            peak_live_bytes: summary.calls.peak_live_bytes,
            peak_used_bytes: summary.peak_used_bytes,
            peak_event: summary.peak_event,
            has_carved_pools: summary.has_carved_pools,
            has_cpp_library: summary.recording.has_cpp_library,
            machine: summary.recording.machine,
            ..self
        }
    }

    /// Whether any time passes in the trace.
    pub(crate) fn has_clock(&self) -> bool {
        self.lifetime[0] < self.lifetime[1]
    }

    /// What memory is averaged over: the log's time, or its events if it has no clock.
    pub(crate) fn axis(&self) -> Axis {
        match self.has_clock() {
            true => Axis::new(self.lifetime[0]..self.lifetime[1], true),
            false => Axis::new(self.events[0]..self.events[1] + 1, false),
        }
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
        Translation::observed(source, &mut ())
    }

    /// Shows `observer` each process's steps on the way, with the annotations that a tape leaves
    /// out. It knows the processes by their places on the tape.
    pub(crate) fn observed(
        source: &Source,
        observer: &mut impl Sink,
    ) -> Result<Translation, Error> {
        let _phase = tracing::info_span!("translating").entered();
        let mut writer = TapeWriter::new(observer)?;
        let (summary, milestones) = source.translate(&mut writer)?;
        let summary = summary.refuse_empty(source)?;
        let mut tape = writer.finish(&summary, milestones)?;
        let members = tape.tree.members.iter_mut().map(|it| &mut it.shape);
        for shape in members.chain([&mut tape.shape]) {
            shape.machine = source.what_if.or(shape.machine);
        }
        Ok(Translation {
            source: source.clone(),
            tape,
            summary,
        })
    }

    /// Shows `visit` the steps on the way, with the annotations that a tape leaves out. It refuses
    /// a tree, as each process there has slots of its own.
    pub(crate) fn showing(
        source: &Source,
        mut visit: impl FnMut(&[Step]),
    ) -> Result<Translation, Error> {
        source.refuse_tree()?;
        Translation::observed(source, &mut visit)
    }
}

/// Every step of a trace but its annotations.
pub(crate) struct Tape {
    pub(super) file: File,
    /// A tree's has the steps of all its processes, and the most slots and threads of any one.
    pub(crate) shape: Shape,
    pub(crate) tree: Tree,
}

impl Tape {
    /// The process with the most live bytes.
    pub(crate) fn largest_member(&self) -> Shape {
        let shapes = self.tree.members.iter().map(|it| it.shape);
        shapes
            .max_by_key(|it| it.peak_live_bytes)
            .unwrap_or(self.shape)
    }

    pub(crate) fn empty() -> Result<Tape, Error> {
        let (mut nobody, summary) = ((), Summary::default());
        let mut writer = TapeWriter::new(&mut nobody)?;
        writer.start(0, None, 0);
        writer.end(0, &summary)?;
        writer.finish(&summary, Vec::new())
    }

    /// The steps of a trace of ours in the text form.
    pub(crate) fn of_text(text: String) -> Result<Tape, Error> {
        let trace = Trace::from_bytes("the survey", text.into())?;
        Ok(Translation::new(&Source::new(trace, None)?)?.tape)
    }

    /// The file, for a worker to inherit.
    pub(crate) fn file(&self) -> &File {
        &self.file
    }

    /// # Safety
    ///
    /// These are the file and the shape of another process's tape.
    pub(crate) unsafe fn inherit(file: File, shape: Shape) -> Tape {
        let tree = Tree::of_one(shape);
        Tape { file, shape, tree }
    }

    /// The tape of one of a tree's processes.
    ///
    /// # Safety
    ///
    /// `shape` is a member's. If that was forked, its steps are not performed without its parent's.
    pub(crate) unsafe fn of_member(&self, shape: Shape) -> Result<Tape, Error> {
        let file = self.file.try_clone().map_err(Error::io(READING))?;
        // SAFETY: the caller's promise.
        Ok(unsafe { Tape::inherit(file, shape) })
    }

    /// Starts a pass, which on a tree is over its first process. It takes no more memory as it goes.
    pub(crate) fn play(&self) -> Player<'_> {
        let (bytes, steps) = (resident_vec(CHUNK_BYTES), resident_vec(CHUNK_STEPS));
        Player {
            file: &self.file,
            offset: self.shape.start,
            played: 0,
            declared_alignment: self.shape.declared_alignment,
            skips_carved: false,
            turn_end: None,
            bytes,
            steps,
        }
    }
}

/// One pass over a tape. Any number can be under way at once.
pub(crate) struct Player<'tape> {
    file: &'tape File,
    offset: u64,
    bytes: Vec<u8>,
    steps: Vec<Step>,
    /// How many of `steps` have been given out.
    played: usize,
    declared_alignment: Option<u64>,
    /// Whether the steps on the blocks of carved pools become steps that do nothing.
    pub(crate) skips_carved: bool,
    turn_end: Option<TurnEnd>,
}

impl Player<'_> {
    /// From now on, the steps seem to end with this turn.
    pub(crate) fn stop_at(&mut self, end: Option<TurnEnd>) {
        self.turn_end = end;
    }

    /// The moment of the next step, even if that is in a later turn.
    pub(crate) fn upcoming(&mut self) -> Result<Option<Moment>, Error> {
        if self.played == self.steps.len() {
            self.read_chunk().map_err(Error::io(READING))?;
        }
        Ok(self.steps.get(self.played).map(|step| step.at))
    }

    /// Goes on with the steps of another process.
    ///
    /// # Safety
    ///
    /// That process was forked from this one just after the steps given out so far.
    pub(crate) unsafe fn follow_fork(&mut self, child: &Shape) {
        (self.offset, self.played) = (child.start, self.steps.len());
    }

    fn read_chunk(&mut self) -> io::Result<()> {
        let mut header = Header::default();
        self.file
            .read_exact_at(header.as_flattened_mut(), self.offset)?;
        let [length, gap] = header.map(u64::from_ne_bytes);
        let start = self.offset + size_of::<Header>() as u64;
        if length > 0 {
            self.offset = start + length + gap;
        }
        self.bytes.resize(length as usize + PADDING, 0);
        (self.file).read_exact_at(&mut self.bytes[..length as usize], start)?;
        self.played = 0;
        Step::clear(&mut self.steps);
        Coder::decode_chunk(&self.bytes, &mut self.steps).ok_or(io::ErrorKind::InvalidData)?;
        if self.skips_carved {
            for step in &mut self.steps {
                if let Some(pool) = step.op.carved_pool() {
                    step.op = Op::Carved { pool };
                }
            }
        }
        if let Some(align) = self.declared_alignment {
            self.steps
                .iter_mut()
                .for_each(|it| it.op.align_unnamed(align));
        }
        Ok(())
    }
}

/// Steps that come from a [`Player`], and so can be played in turns.
pub(crate) trait TapeSteps<'tape>: Batches {
    fn player(&mut self) -> &mut Player<'tape>;
}

impl<'tape> TapeSteps<'tape> for Player<'tape> {
    fn player(&mut self) -> &mut Player<'tape> {
        self
    }
}

// SAFETY: a tape holds the steps of one translation, in their order.
unsafe impl Batches for Player<'_> {
    fn next_batch(&mut self) -> Result<&[Step], Error> {
        self.upcoming()?;
        let rest = &self.steps[self.played..];
        let admitted = |end: TurnEnd| rest.iter().take_while(|it| end.admits(it.at)).count();
        let count = self.turn_end.map_or(rest.len(), admitted);
        self.played += count;
        Ok(&rest[..count])
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::steps::Steps;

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
        let (mut steps, mut expected) = (Steps::new(&source, None).unwrap(), Vec::new());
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
