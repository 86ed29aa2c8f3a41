//! The bytes of a trace: where they are kept, and how they are decompressed.

use std::fs::File;
use std::io::{self, BufReader, ErrorKind, Read, Seek, SeekFrom};
use std::os::unix::fs::FileExt;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

use flate2::CrcReader;
use flate2::read::{DeflateDecoder, MultiGzDecoder};
use zip::{CompressionMethod, ZipArchive};

use crate::error::Problem;

/// Compressed data may expand to this much, plus [`MAX_EXPANSION`] times what has been read of it.
pub(crate) const FREE_EXPANSION_BYTES: u64 = 64 << 20;
/// Long real traces expand up to 100 times. A gzip bomb that repeats two records expands about 340
/// times.
const MAX_EXPANSION: u64 = 200;

/// A trace's bytes, in a file or in memory, with one reader's position in them. Every clone reads
/// the same bytes.
#[derive(Clone)]
pub(crate) struct Stored {
    place: Arc<Place>,
    length: u64,
    position: u64,
}

enum Place {
    File(File),
    Memory(Vec<u8>),
}

impl Stored {
    /// What the file holds now. Whatever is appended later is not seen.
    pub(crate) fn file(file: File) -> io::Result<Stored> {
        Ok(Stored::new(file.metadata()?.len(), Place::File(file)))
    }

    pub(crate) fn memory(bytes: Vec<u8>) -> Stored {
        Stored::new(bytes.len() as u64, Place::Memory(bytes))
    }

    fn new(length: u64, place: Place) -> Stored {
        Stored {
            place: Arc::new(place),
            length,
            position: 0,
        }
    }

    /// The compression that the bytes begin with.
    pub(crate) fn packing(&self) -> io::Result<Option<Packing>> {
        let mut magic = Vec::new();
        self.clone().take(8).read_to_end(&mut magic)?;
        Ok(Packing::of(&magic))
    }

    /// Begins a pass over the decompressed bytes.
    pub(crate) fn input(&self) -> Result<Input, Problem> {
        let (packing, taken) = (self.packing()?, Arc::default());
        let stored = Counted {
            stored: self.clone(),
            taken: Arc::clone(&taken),
        };
        let bytes: Box<dyn Read + Send> = match packing {
            None => Box::new(stored),
            Some(Packing::Gzip) => Box::new(MultiGzDecoder::new(stored)),
            Some(Packing::Zstd) => Box::new(zstd::Decoder::new(stored)?),
            Some(Packing::Zip) => Box::new(ZipMember::first(stored).map_err(|error| {
                Problem::File(format!(
                    "cannot read the zip archive ({error}); unzip it first"
                ))
            })?),
        };
        Ok(Input {
            bytes,
            packed: packing.is_some(),
            taken,
            given: 0,
            free_expansion: FREE_EXPANSION_BYTES,
        })
    }
}

impl Read for Stored {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let wanted = self.length.saturating_sub(self.position);
        let wanted = wanted.min(buffer.len() as u64) as usize;
        if wanted == 0 {
            return Ok(0);
        }
        let count = match &*self.place {
            Place::File(file) => file.read_at(&mut buffer[..wanted], self.position)?,
            Place::Memory(bytes) => (&bytes[self.position as usize..]).read(buffer)?,
        };
        if count == 0 {
            return Err(io::Error::other("the file shrank while it was being read"));
        }
        self.position += count as u64;
        Ok(count)
    }
}

impl Seek for Stored {
    fn seek(&mut self, to: SeekFrom) -> io::Result<u64> {
        let position = match to {
            SeekFrom::Start(position) => Some(position),
            SeekFrom::End(offset) => self.length.checked_add_signed(offset),
            SeekFrom::Current(offset) => self.position.checked_add_signed(offset),
        };
        self.position = position.ok_or(ErrorKind::InvalidInput)?;
        Ok(self.position)
    }
}

/// Tells an [`Input`] how much its decompressor has read.
struct Counted {
    stored: Stored,
    taken: Arc<AtomicU64>,
}

impl Read for Counted {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let count = self.stored.read(buffer)?;
        self.taken.fetch_add(count as u64, Ordering::Relaxed);
        Ok(count)
    }
}

/// A kind of compression that we can read.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Packing {
    Gzip,
    Zstd,
    Zip,
}

impl Packing {
    pub(crate) fn of(head: &[u8]) -> Option<Packing> {
        match head {
            [0x1f, 0x8b, ..] => Some(Packing::Gzip),
            // The second is a skippable frame, with which pzstd begins.
            [0x28, 0xb5, 0x2f, 0xfd, ..] | [0x50..=0x5f, 0x2a, 0x4d, 0x18, ..] => {
                Some(Packing::Zstd)
            }
            [b'P', b'K', 3, 4, ..] | [b'P', b'K', 5, 6, ..] => Some(Packing::Zip),
            _ => None,
        }
    }
}

/// One pass over a trace's decompressed bytes. It is not buffered.
///
/// A compressed stream that was cut gives what it has, then [`ErrorKind::UnexpectedEof`].
pub(crate) struct Input {
    bytes: Box<dyn Read + Send>,
    packed: bool,
    taken: Arc<AtomicU64>,
    given: u64,
    pub(crate) free_expansion: u64,
}

impl Read for Input {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let earned = self
            .taken
            .load(Ordering::Relaxed)
            .saturating_mul(MAX_EXPANSION);
        if self.given.saturating_sub(self.free_expansion) > earned {
            return Err(io::Error::other(format!(
                "it expands over {MAX_EXPANSION} times, like a decompression bomb; if it is a real \
                 trace, decompress it first"
            )));
        }
        let count = self.bytes.read(buffer).map_err(|error| {
            if self.packed && error.raw_os_error().is_none() {
                let cause = format!("the compressed data is damaged ({error})");
                return io::Error::new(error.kind(), cause);
            }
            error
        })?;
        self.given += count as u64;
        Ok(count)
    }
}

/// A file in a zip archive. The zip crate's own reader borrows the archive, so it cannot be kept.
struct ZipMember {
    bytes: CrcReader<Box<dyn Read + Send>>,
    checksum: u32,
}

impl ZipMember {
    fn first(mut file: Counted) -> io::Result<ZipMember> {
        let mut archive = ZipArchive::new(BufReader::new(file.stored.clone()))?;
        let is_file = |name: &str| !name.ends_with('/') && !name.starts_with("__MACOSX/");
        let index = (0..archive.len())
            .find(|&index| archive.name_for_index(index).is_some_and(is_file))
            .ok_or_else(|| io::Error::other("it holds no file"))?;
        // This refuses encryption and every method but the two below.
        let member = archive.by_index(index)?;
        file.stored.position = member.data_start();
        let packed = file.take(member.compressed_size());
        let bytes: Box<dyn Read + Send> = match member.compression() {
            CompressionMethod::Stored => Box::new(packed),
            _ => Box::new(DeflateDecoder::new(packed)),
        };
        Ok(ZipMember {
            bytes: CrcReader::new(bytes),
            checksum: member.crc32(),
        })
    }
}

impl Read for ZipMember {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let count = self.bytes.read(buffer)?;
        if count == 0 && !buffer.is_empty() && self.bytes.crc().sum() != self.checksum {
            return Err(io::Error::other("wrong checksum"));
        }
        Ok(count)
    }
}
