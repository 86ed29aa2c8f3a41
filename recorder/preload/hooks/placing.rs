//! Asks for the hooks of a file, and places them.

use core::ffi::{c_char, c_int};
use core::sync::atomic::Ordering::{Acquire, Relaxed};
use core::sync::atomic::{AtomicU32, AtomicU64, AtomicUsize};
use core::time::Duration;

use crate::arch::entry_points::{JUMP_BYTES, JUMP_REACH, code_has_changed};
use crate::objects::Object;
use crate::session::Session;
use crate::unwind::image::PT_LOAD;
use crate::wire::hooks::{Question, outcome};
use crate::wire::{kind, sys};
use crate::{arch, redirect, sandbox, unwind};

pub(super) fn question(object: &Object, malloc: usize) -> Question {
    let malloc = object
        .holds(malloc)
        .then(|| malloc.wrapping_sub(object.bias));
    Question {
        file: object.fingerprint(),
        malloc: malloc.unwrap_or(0) as u64,
        is_program: object.path().is_empty(),
        ..Question::default()
    }
}

pub(super) fn ask(session: Session, object: &Object, question: Question) {
    if session.answers().find(question).is_none() {
        let program = unwind::program_path().filter(|_| question.is_program);
        let path = object.path().iter().copied().chain(program);
        (session.log()).write_bytes(kind::QUESTION, question.words(), path);
    }
}

/// None if the recording has ended, has no room for more answers, or is too slow to read files.
fn answer(session: Session, object: &Object, question: Question) -> Option<&'static [AtomicU64]> {
    const NAP: Duration = Duration::from_millis(50);
    /// How many more such naps the process will take for files to be read.
    static PATIENCE: AtomicU32 = AtomicU32::new(200);
    let (answers, producer) = (session.answers(), session.producer);
    ask(session, object, question);
    let is_answered = || answers.find(question).is_some() || answers.is_full.load(Acquire) != 0;
    let is_busy = || answers.is_busy.load(Acquire) != 0;
    loop {
        producer.wait_for_collector(&answers.length, || is_answered() || is_busy());
        let (seen, began) = (answers.length.load(Acquire), sys::coarse_time());
        let is_over = producer.segment.is_closed() || producer.segment.header.collector.is_cut();
        if is_answered() || is_over || PATIENCE.load(Relaxed) == 0 {
            return answers.find(question);
        }
        sys::wait(&answers.length, seen, NAP);
        if sys::coarse_time() - began >= NAP / 2 {
            PATIENCE.store(PATIENCE.load(Relaxed).saturating_sub(1), Relaxed);
        }
    }
}

pub(super) fn hook(session: Session, object: &Object, question: Question, is_idle: bool) {
    let size = answer(session, object, question).map(|it| Some(it.first()?.load(Relaxed) as usize));
    let outcome = match size {
        None => outcome::UNANSWERED,
        Some(None) => return,
        Some(Some(0)) => outcome::PLACED,
        _ if !is_idle => outcome::RUNNING,
        Some(Some(size)) => {
            let place = || make_room_and_place(session, object, question, size);
            sandbox::if_unfiltered(session, place).unwrap_or(outcome::FORBIDDEN)
        }
    };
    let [file, malloc, is_program, ..] = question.words();
    let bias = object.bias as u64;
    session.write(kind::HOOKED, [file, malloc, is_program, outcome, bias]);
}

/// As a [`Question`] has it, or zeros.
fn inode_of(object: &Object) -> [u64; 4] {
    unsafe extern "C" {
        fn statx(
            at: c_int,
            path: *const c_char,
            flags: c_int,
            wanted: u32,
            to: &mut [u64; 32],
        ) -> c_int;
    }
    const AT_FDCWD: c_int = -100;
    const STATX_BASIC_STATS: u32 = 0x7ff;
    let path = if object.path().is_empty() {
        c"/proc/self/exe".as_ptr()
    } else {
        object.name
    };
    let mut words = [0; 32];
    // SAFETY: the path is a C string, and the words have room for a `struct statx`.
    unsafe { statx(AT_FDCWD, path, 0, STATX_BASIC_STATS, &mut words) };
    [
        words[17] as u32 as u64,
        words[17] >> 32,
        words[4],
        words[2] >> 32,
    ]
}

fn make_room_and_place(session: Session, object: &Object, question: Question, size: usize) -> u64 {
    /// Some hooked files, each as its fingerprint, its bias and its room.
    static ROOMS: [[AtomicUsize; 3]; 16] = [const { [const { AtomicUsize::new(0) }; 3] }; 16];
    let inode = inode_of(object);
    let about = |room: usize| Question {
        inode,
        room: room.wrapping_sub(object.bias) as u64,
        ..question
    };
    let remembered = &ROOMS[question.file as usize % ROOMS.len()];
    let [key, bias, old_room] = remembered.each_ref().map(|it| it.swap(0, Relaxed));

    let is_unhooked = |[at, word, _]: &[AtomicU64; 3]| {
        let at = bias.wrapping_add(at.load(Relaxed) as usize);
        // SAFETY: the word is in one of the file's own segments.
        object.holds(at) && unsafe { arch::load(at as u64) } == word.load(Relaxed)
    };
    if [key, bias] == [question.file as usize, object.bias]
        && let Some(old_plan) = session.answers().find(about(old_room))
        && old_plan.last_chunk().is_some_and(is_unhooked)
    {
        // SAFETY: the file is here anew, so the copy whose jumps led there has been unloaded.
        unsafe { sys::munmap(old_room as _, size) };
    }
    let Some(room) = map_near(object, size) else {
        return outcome::NO_ROOM;
    };
    let plan = answer(session, object, about(room.addr()));
    // SAFETY: the room is new, the collector made the plan for it, and the file is idle.
    let outcome = plan.map_or(outcome::UNANSWERED, |plan| unsafe {
        place(object, room, size, plan)
    });
    if outcome == outcome::PLACED {
        let new = [question.file as usize, object.bias, room.addr()];
        (remembered.iter().zip(new)).for_each(|(to, word)| to.store(word, Relaxed));
    } else {
        // SAFETY: no jump leads there.
        unsafe { sys::munmap(room.cast(), size) };
    }
    outcome
}

/// Maps memory near the file. The collector tells whether a jump from each entry point can reach it.
fn map_near(object: &Object, size: usize) -> Option<*mut u64> {
    let start = object.start();
    let mut distances = (1..64).map(|step| step * step * (JUMP_REACH / 64 / 64));
    distances.find_map(|distance| {
        let room = sys::map_at(start.checked_sub(size + distance)?, size)?;
        let is_near = room.addr().abs_diff(start) < JUMP_REACH;
        if !is_near {
            // SAFETY: it is the mapping just made.
            unsafe { sys::munmap(room, size) };
        }
        is_near.then_some(room.cast())
    })
}

/// Fills the room, and writes either every jump or none. Returns the outcome.
///
/// # Safety
/// The room must be `size` writable bytes that nothing uses, and no thread may be in the file's code.
unsafe fn place(object: &Object, room: *mut u64, size: usize, plan: &[AtomicU64]) -> u64 {
    const READ_EXECUTE: c_int = 5;
    let load = |word: &AtomicU64| word.load(Relaxed);
    let parts = plan
        .split_first()
        .filter(|(count, _)| load(count) as usize <= size / 8);
    let Some((words, jumps)) =
        parts.and_then(|(count, rest)| rest.split_at_checked(load(count) as usize))
    else {
        return outcome::CHANGED;
    };
    let jumps = jumps.as_chunks().0.iter().map(|[address, old, new]| {
        let at = object.bias.wrapping_add(load(address) as usize);
        (at, load(old), load(new))
    });
    // SAFETY: the file's own segments are mapped.
    let is_as_in_file = |(at, old, _)| object.holds(at) && unsafe { arch::load(at as u64) } == old;
    let places = jumps.clone().map(|jump| jump.0);
    let span = places.clone().min().zip(places.max());
    if words.is_empty() {
        return outcome::NO_ROOM;
    }
    let Some((first, last)) = span.filter(|_| jumps.clone().all(is_as_in_file)) else {
        return outcome::CHANGED;
    };
    // Whatever lay between two segments would be given their access.
    if object.part_at(PT_LOAD, first) != object.part_at(PT_LOAD, last + JUMP_BYTES - 1) {
        return outcome::SCATTERED;
    }
    let mut outcome = outcome::FORBIDDEN;
    // SAFETY: the caller says so. A jump is written only once the code that it leads to can run.
    unsafe {
        (words.iter().enumerate()).for_each(|(at, word)| room.add(at).write(load(word)));
        room.write(super::calls::dispatch as *const () as u64);
        code_has_changed(room.addr(), size);
        if redirect::mprotect(room.addr(), size, READ_EXECUTE) == 0 {
            redirect::with_writable(object, first..=last + JUMP_BYTES - 1, || {
                for (at, _, new) in jumps {
                    (at as *mut u8).copy_from(new.to_ne_bytes().as_ptr(), JUMP_BYTES);
                    code_has_changed(at, JUMP_BYTES);
                }
                outcome = outcome::PLACED;
            });
        }
    }
    outcome
}
