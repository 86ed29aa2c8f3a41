//! Writes a [`Tape`]: the steps of one process, or of each process of a tree.

use std::fs::File;
use std::io::{self, BufWriter, Write};
use std::os::unix::fs::FileExt;

use heapreplay_format::Spool;

use super::codec::Coder;
use super::tape::{CHUNK_BYTES, CHUNK_STEPS, Header};
use super::tree::{Milestone, Tree, TreeMember};
use super::{Directive, Op, Shape, Sink, Step, Summary, Tape};
use crate::Error;

const WRITING: &str = "writing the steps to a temporary file (TMPDIR chooses the folder)";

/// The steps of one process, while they are being written.
#[derive(Default)]
struct ProcessTape {
    shape: Shape,
    running_threads: usize,
    coder: Coder,
    chunk: Vec<u8>,
    /// Where its last chunk's header starts, and where that chunk ends.
    last_chunk: Option<(u64, u64)>,
}

/// The file, in which the chunks of all processes take turns.
struct Chunks {
    file: BufWriter<Spool>,
    length: u64,
    /// The gaps that are not zero, each after the place of its header. They are filled in last.
    gaps: Vec<(u64, u64)>,
}

impl Chunks {
    fn end_chunk(&mut self, track: &mut ProcessTape) -> io::Result<()> {
        let (start, length) = (self.length, track.chunk.len() as u64);
        match track.last_chunk {
            None => track.shape.start = start,
            Some((header, end)) if end < start => self.gaps.push((header, start - end)),
            Some(_) => {}
        }
        let header: Header = [length, 0].map(u64::to_ne_bytes);
        self.file.write_all(header.as_flattened())?;
        self.file.write_all(&track.chunk)?;
        self.length += size_of::<Header>() as u64 + length;
        track.last_chunk = Some((start, self.length));
        track.chunk.clear();
        track.coder = Coder::default();
        Ok(())
    }

    fn finish(mut self) -> io::Result<File> {
        self.file.flush()?;
        let file = self.file.get_ref().file()?;
        for (header, gap) in self.gaps {
            file.write_all_at(&gap.to_ne_bytes(), header + size_of::<u64>() as u64)?;
        }
        Ok(file)
    }
}

pub(super) struct TapeWriter<'a, S> {
    /// It is shown all that the writer is.
    observer: &'a mut S,
    chunks: Chunks,
    /// Of all processes that have started. They start in the order of their indexes.
    tracks: Vec<ProcessTape>,
}

impl<'a, S> TapeWriter<'a, S> {
    pub(super) fn new(observer: &'a mut S) -> Result<Self, Error> {
        let file = Spool::new().map_err(Error::io(WRITING))?;
        let chunks = Chunks {
            file: BufWriter::with_capacity(CHUNK_BYTES, file),
            length: 0,
            gaps: Vec::new(),
        };
        Ok(TapeWriter {
            observer,
            chunks,
            tracks: Vec::new(),
        })
    }

    pub(super) fn finish(
        self,
        summary: &Summary,
        milestones: Vec<Milestone>,
    ) -> Result<Tape, Error> {
        let file = self.chunks.finish().map_err(Error::io(WRITING))?;
        let shapes = Vec::from_iter(self.tracks.iter().map(|it| it.shape));
        if let (&[shape], []) = (&shapes[..], &milestones[..]) {
            let tree = Tree::of_one(shape);
            return Ok(Tape { file, shape, tree });
        }
        let most = |of: fn(&Shape) -> usize| shapes.iter().map(of).max().unwrap_or(0);
        let shape = Shape {
            steps: shapes.iter().map(|shape| shape.steps).sum(),
            slots: most(|shape| shape.slots),
            threads: most(|shape| shape.threads as usize) as u64,
            most_threads_at_once: most(|shape| shape.most_threads_at_once),
            events: [1, summary.events.total],
            ..shapes
                .first()
                .copied()
                .unwrap_or_default()
                .with_figures_of(summary)
        };
        let members = summary.processes.iter().zip(shapes);
        let members = members.map(|(process, shape)| TreeMember {
            name: Some(process.choice()),
            // They all keep one clock.
            shape: Shape {
                lifetime: summary.lifetime,
                ..shape
            },
        });
        let tree = Tree {
            members: members.collect(),
            heaps: summary.processes.iter().map(|it| it.heap.clone()).collect(),
            milestones,
        };
        Ok(Tape { file, shape, tree })
    }
}

impl<S: Sink> Sink for TapeWriter<'_, S> {
    fn start(&mut self, process: usize, parent: Option<usize>, slots: usize) {
        self.tracks.push(ProcessTape::default());
        self.tracks[process].shape.slots = slots;
        self.observer.start(process, parent, slots);
    }

    fn write(&mut self, process: usize, steps: &[Step]) -> Result<(), Error> {
        self.observer.write(process, steps)?;
        let track = &mut self.tracks[process];
        for step in steps {
            let shape = &mut track.shape;
            match &step.op {
                Op::Annotation(_) => continue,
                Op::ThreadStart => {
                    shape.threads += 1;
                    track.running_threads += 1;
                    shape.most_threads_at_once =
                        shape.most_threads_at_once.max(track.running_threads);
                }
                Op::ThreadEnd => track.running_threads = track.running_threads.saturating_sub(1),
                Op::Directive(Directive::MayRunOut) => shape.may_run_out = true,
                op => {
                    if let Some(block) = op.born() {
                        shape.slots = shape.slots.max(block.slot as usize + 1);
                        shape.first_allocating_thread.get_or_insert(step.at.thread);
                    }
                }
            }
            track.coder.encode(step, &mut track.chunk)?;
            let first = if shape.steps == 0 {
                step.at.event
            } else {
                shape.events[0]
            };
            shape.events = [first, step.at.event];
            shape.steps += 1;
            if shape.steps.is_multiple_of(CHUNK_STEPS as u64) {
                self.chunks.end_chunk(track).map_err(Error::io(WRITING))?;
            }
        }
        Ok(())
    }

    fn end(&mut self, process: usize, summary: &Summary) -> Result<(), Error> {
        let track = &mut self.tracks[process];
        // The rest of its steps, and then the empty chunk that ends them.
        for _ in 0..2 {
            self.chunks.end_chunk(track).map_err(Error::io(WRITING))?;
        }
        (track.shape, track.chunk) = (track.shape.with_figures_of(summary), Vec::new());
        self.observer.end(process, summary)
    }
}
