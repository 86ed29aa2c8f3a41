//! What a supervised process leaves for its supervisor as it dies: a panic's message, a backtrace,
//! or word that our own heap ran out. None of this allocates.

use std::cell::Cell;
use std::ffi::{CStr, c_int, c_void};
use std::sync::OnceLock;
use std::sync::atomic::Ordering::{Relaxed, SeqCst};
use std::sync::atomic::{AtomicBool, compiler_fence};

use serde::{Deserialize, Serialize};

use super::board::{Board, Message};
use crate::engine::{CodeAddress, Progress};

const MOST_FRAMES: usize = 24;
pub(super) const MOST_BYTES: usize = 16 << 10;

static BOARD: OnceLock<&'static Board> = OnceLock::new();
/// The first panic in a forked copy: its message, and its place in the source.
pub(super) static FIRST_PANIC: OnceLock<(String, String)> = OnceLock::new();

thread_local! {
    static IS_TOUCHING_A_BLOCK: Cell<bool> = const { Cell::new(false) };
}

/// Runs `touch`, which uses a block that the allocator has just returned. A crash in it is blamed on
/// that block.
pub(crate) fn touching_a_block<T>(touch: impl FnOnce() -> T) -> T {
    IS_TOUCHING_A_BLOCK.set(true);
    compiler_fence(SeqCst);
    let result = touch();
    compiler_fence(SeqCst);
    IS_TOUCHING_A_BLOCK.set(false);
    result
}

unsafe extern "C" {
    fn _Unwind_Backtrace(
        visit: extern "C" fn(*mut c_void, *mut c_void) -> c_int,
        data: *mut c_void,
    ) -> c_int;
    fn _Unwind_GetIPInfo(context: *mut c_void, is_interrupted: *mut c_int) -> usize;
}

/// The dying side borrows each `Text`, and the supervisor owns it.
#[derive(Default, Serialize, Deserialize)]
pub(super) struct LastWords<Text = String> {
    /// Its message, and its place in the source.
    pub(super) panic: Option<(Text, Text)>,
    /// Each frame's file, which is empty if it has none, and its offset. The innermost is first.
    frames: [Option<(Text, u64)>; MOST_FRAMES],
    pub(super) is_out_of_memory: bool,
    pub(super) is_block_unusable: bool,
}

impl LastWords {
    pub(super) fn backtrace(self) -> Vec<CodeAddress> {
        let frames = self
            .frames
            .into_iter()
            .flatten()
            .filter(|it| !it.0.is_empty());
        Vec::from_iter(frames.map(|(file, offset)| CodeAddress { file, offset }))
    }
}

pub(super) fn leave_on(board: &'static Board) {
    BOARD.get_or_init(|| board);
    #[cfg(feature = "cli")]
    crate::system::own_heap::ON_EXHAUSTION.get_or_init(|| {
        || {
            post(&LastWords {
                is_out_of_memory: true,
                ..LastWords::default()
            })
        }
    });
}

/// Only the first words count. Whatever follows them is a consequence.
fn post(words: &LastWords<&str>) {
    static IS_POSTED: AtomicBool = AtomicBool::new(false);
    if let Some(board) = BOARD.get().filter(|_| !IS_POSTED.swap(true, Relaxed))
        && let Ok(message) = postcard::to_slice(words, &mut [0; MOST_BYTES])
    {
        let _ = board.post_bytes(Message::LastWords, message);
    }
}

/// From now on, a fatal signal leaves a backtrace.
pub(super) fn trace_crashes() {
    use libc::{SIGABRT, SIGBUS, SIGFPE, SIGILL, SIGSEGV, SIGTRAP};
    for signal in [SIGSEGV, SIGBUS, SIGILL, SIGFPE, SIGABRT, SIGTRAP] {
        // SAFETY: the handler has the right type. It runs only in a process that is lost anyway.
        unsafe { libc::signal(signal, on_crash as *const () as libc::sighandler_t) };
    }
}

extern "C" fn on_crash(signal: c_int) {
    Progress::note_crash();
    let start = |text: &'static str| &text[..text.floor_char_boundary(MOST_BYTES / 4)];
    let mut words = LastWords {
        panic: FIRST_PANIC.get().map(|it| (start(&it.0), start(&it.1))),
        is_block_unusable: IS_TOUCHING_A_BLOCK.get(),
        ..LastWords::default()
    };
    if !words.is_block_unusable {
        // SAFETY: the callback gets the words, which outlive the call.
        unsafe { _Unwind_Backtrace(visit, (&raw mut words).cast()) };
    }
    post(&words);
    // SAFETY: both calls are async-signal-safe. The signal arrives as this returns.
    unsafe {
        libc::signal(signal, libc::SIG_DFL);
        libc::raise(signal);
    }
}

/// Returns zero to go on to the frame's caller.
extern "C" fn visit(context: *mut c_void, words: *mut c_void) -> c_int {
    let mut is_interrupted = 0;
    // SAFETY: the unwinder passes its context and our words. `Dl_info` is all pointers.
    let (frames, address, mut info) = unsafe {
        (
            &mut (*words.cast::<LastWords<&str>>()).frames,
            _Unwind_GetIPInfo(context, &raw mut is_interrupted),
            std::mem::zeroed::<libc::Dl_info>(),
        )
    };
    // The frames before the interrupted one are this handler's.
    if frames[0].is_none() && is_interrupted == 0 {
        return 0;
    }
    let Some(frame) = frames.iter_mut().find(|it| it.is_none()) else {
        return 1;
    };
    *frame = Some(("", address as u64));
    // SAFETY: dladdr only compares the address, and fills in the live structure.
    if unsafe { libc::dladdr(address as *const c_void, &raw mut info) } != 0 {
        // SAFETY: the name is a C string that lives as long as its object.
        let file = unsafe { CStr::from_ptr(info.dli_fname) }.to_str();
        let offset = address + usize::from(is_interrupted != 0) - info.dli_fbase.addr();
        *frame = Some((file.unwrap_or_default(), offset as u64));
    }
    0
}
