//! What a process and the collector share in order to hook an allocator that is linked in.
//!
//! The process asks about each file that it loads, and `record` answers. Answers are kept for the
//! whole recording, so only the first process to load a file waits.
//!
//! A plan of hooks is code, and one recorded process must not choose code for another. So only `record`
//! can write the answers, and a plan is made from the very inode that the question names.

use core::sync::atomic::{AtomicU32, AtomicU64, Ordering};

/// The most copies of allocators that one recording tells apart.
pub(crate) const MAX_COPIES: usize = 1 << 10;
/// In a call's record, a pool from this address on stands for the heap of the copy with that offset
/// as its number. A copy that is the process's malloc has the pool 0, as that always has.
pub(crate) const FIRST_HEAP: u64 = 0xffff_4ea9_0000_0000;

/// The number of the copy that a pool stands for.
#[inline(always)]
pub(crate) fn copy_of(pool: u64) -> Option<usize> {
    let number = pool.wrapping_sub(FIRST_HEAP);
    (number < MAX_COPIES as u64).then_some(number as usize)
}

/// Goes on from `hash` over more bytes, by FNV-1a.
pub(crate) fn mix(hash: u64, bytes: &[u8]) -> u64 {
    let step = |hash: u64, &byte: &u8| (hash ^ u64::from(byte)).wrapping_mul(0x100_0000_01b3);
    bytes.iter().fold(hash, step)
}

/// A question about a loaded file. Its addresses are the file's own.
#[derive(Clone, Copy, Default)]
pub(crate) struct Question {
    /// The [`mix`] of its program headers and then its notes, among which is its build id.
    pub(crate) file: u64,
    /// Where it has the process's malloc, or 0.
    pub(crate) malloc: u64,
    pub(crate) is_program: bool,
    /// With 0, the answer is the size of the room that hooks need, or empty if the file has no
    /// allocator. Otherwise this is where that room is. The answer is then a count of words, those
    /// words to put in the room, and for each jump its address, the word that is there and the new one.
    pub(crate) room: u64,
    /// With a room: the major and minor numbers of the file's device, its inode and its owner.
    pub(crate) inode: [u64; 4],
}

impl Question {
    pub(crate) fn from_words([file, malloc, is_program, room, inode @ ..]: [u64; 8]) -> Question {
        Question {
            file,
            malloc,
            is_program: is_program != 0,
            room,
            inode,
        }
    }

    pub(crate) fn words(self) -> [u64; 8] {
        let ([a, b, c, d], is_program) = (self.inode, self.is_program.into());
        [self.file, self.malloc, is_program, self.room, a, b, c, d]
    }
}

/// Each answer is its question's words, a count of its own, and those.
#[repr(C)]
pub(crate) struct Answers {
    /// As in the rings' header.
    pub(crate) key: AtomicU64,
    /// How many of the words are in use. Processes sleep on it.
    pub(crate) length: AtomicU32,
    /// Not zero once an answer has not fitted. No more follow.
    pub(crate) is_full: AtomicU32,
    /// Not zero while `record` works on an answer, which may be slow.
    pub(crate) is_busy: AtomicU32,
    pub(crate) words: [AtomicU64; (1 << 18) - 4],
}

impl Answers {
    pub(crate) fn find(&self, question: Question) -> Option<&[AtomicU64]> {
        let load = |word: &AtomicU64| word.load(Ordering::Relaxed);
        let mut rest = (self.words).get(..self.length.load(Ordering::Acquire) as usize)?;
        while let Some(([asked @ .., count], after)) = rest.split_first_chunk::<9>() {
            let (answer, later) = after.split_at_checked(load(count) as usize)?;
            if asked.iter().map(load).eq(question.words()) {
                return Some(answer);
            }
            rest = later;
        }
        None
    }
}

/// What came of hooking a file.
pub(crate) mod outcome {
    pub(crate) const PLACED: u64 = 0;
    /// Other threads may be running its code.
    pub(crate) const RUNNING: u64 = 1;
    /// The system would not let its code be changed, or a seccomp filter might not.
    pub(crate) const FORBIDDEN: u64 = 2;
    pub(crate) const NO_ROOM: u64 = 3;
    /// Its code is not what its file has, or `record` cannot open that file.
    pub(crate) const CHANGED: u64 = 4;
    /// Its entry points lie in several segments.
    pub(crate) const SCATTERED: u64 = 5;
    pub(crate) const UNANSWERED: u64 = 6;
}

/// What an entry point does.
#[derive(Clone, Copy, Debug, PartialEq, PartialOrd)]
#[repr(u8)]
pub(crate) enum Action {
    Allocate,
    AllocateZeroed,
    /// It returns a new C string, unless it is given a block to put that in.
    NewString,
    Resize,
    ResizeZeroed,
    /// As `xallocx`, which returns the size that the block then has.
    ResizeInPlace,
    Free,
    /// As `mi_heap_destroy`.
    FreeAll,
    /// It makes or frees one of mimalloc's heaps, and none of the program's blocks.
    Internal,
    Mallctl,
    MallctlByMib,
    /// As `mi_option_set`. A copy is recorded even if this and those below cannot be hooked.
    SetOption,
    Collect,
    /// These three are methods of tcmalloc's `MallocExtension`.
    SetProperty,
    SetReleaseRate,
    Release,
}

/// Describes one entry point to the preload library. It lies in the room, beside its code.
/// Addresses are the file's own, and 0 means that the file lacks the thing.
#[derive(Clone, Copy)]
#[repr(C)]
pub(crate) struct Hook {
    /// The address of this very structure.
    pub(crate) place: u64,
    /// Where the entry point can be called as it was.
    pub(crate) original: u64,
    pub(crate) copy: u64,
    /// What its calls have as their pool.
    pub(crate) pool: u64,
    /// A function that takes a block and a zero, and gives the block's size.
    pub(crate) usable_size: u64,
    /// `mallctl` and `mallctlnametomib`.
    pub(crate) mallctl: [u64; 2],
    /// `mi_heap_visit_blocks`.
    pub(crate) visit_blocks: u64,
    /// mimalloc's table of options, and its length.
    pub(crate) options: [u64; 2],
    pub(crate) action: Action,
    /// Whether its arguments surely mean what we take them to, and its new blocks have no contents.
    pub(crate) is_trusted: bool,
    /// For each of the [`ROLES`], which argument has it. A greater number means that none has.
    pub(crate) arguments: [u8; 6],
}

/// The block, its size, the count of such sizes, its alignment, jemalloc's flags, and the place for
/// the result.
pub(crate) const ROLES: [u8; 6] = *b"bsnafr";
/// As the argument that has the alignment, it means that of a page.
pub(crate) const PAGE_ALIGNED: u8 = 6;
