//! Probes some of the large blocks, and tells the collector the group of each. The collector takes
//! every other block to be used as the latest probe of its group is.
//!
//! The sampler looks at probes as time passes. The program itself looks where the sampler would come
//! too late: before a probed block is released, before the next block of its group is made, and before
//! a fork or the end.

mod groups;
mod pages;
mod table;

use core::sync::atomic::Ordering::Relaxed;
use core::sync::atomic::{AtomicBool, AtomicU32};

use crate::real::{self, Block};
use crate::sandbox;
use crate::session::Session;
use crate::unwind::callers;
use crate::wire::kind;
use crate::wire::probe::{Found, LARGE_BYTES, Probe};
use crate::wire::sys::{self, Unreadable};

/// How many frames tell one caller from another. Ours are the first two, and the next are often
/// those of wrappers such as `new`.
const CALLER_FRAMES: usize = 7;
/// A sweep stops once it has taken about this many microseconds.
const SWEEP_MICROS: u64 = 500;
/// About how long it takes to go through the table.
const SCAN_MICROS: u64 = 5;

/// A larger block is left to the sampler while it is live, as a look at it could take milliseconds.
const MAX_SWEPT_BYTES: u64 = 256 << 20;

/// Blocks are marked only if their contents are anyone's, and some settings of an allocator promise a
/// value for them. The first says that it began with none, and the second that it has one now.
pub(crate) static BEGAN_WITHOUT_FILLING: AtomicBool = AtomicBool::new(false);
pub(crate) static TOLD_TO_FILL: AtomicBool = AtomicBool::new(false);
/// How many probes this process and those that it was forked from have begun.
static PROBES: AtomicU32 = AtomicU32::new(0);
/// How many of those began before the last fork.
static BEFORE_FORK: AtomicU32 = AtomicU32::new(0);
static SWEEPS: AtomicU32 = AtomicU32::new(0);

/// To be called with every new block, or null, once its call has been written.
///
/// # Safety
/// The block must not have reached the program, which may count only on its first `kept` bytes.
#[inline(always)]
pub(crate) unsafe fn after_allocation(session: Session, block: Block, size: u64, kept: u64) {
    if size >= LARGE_BYTES && !block.is_null() {
        // SAFETY: the caller says so.
        unsafe { begin(session, block as u64, size, kept) };
    }
}

/// How many bytes of `old` a realloc to `size` may keep, as far as probes need to know.
///
/// # Safety
/// `old` must be a live block or null.
#[inline(always)]
pub(crate) unsafe fn kept_by_realloc(old: Block, size: u64) -> u64 {
    match size >= LARGE_BYTES && !old.is_null() {
        false => 0,
        // SAFETY: the caller says so. A program may use all that this function gives.
        true if real::malloc_usable_size::REAL.is_allocators_own() => unsafe {
            real::malloc_usable_size(old) as u64
        },
        true => size,
    }
}

#[cold]
#[inline(never)]
unsafe fn begin(session: Session, address: u64, size: u64, kept: u64) {
    let local = session.local;
    let caller = sandbox::if_unfiltered(session, || {
        let mut stack = local.stack.get();
        let caller = callers::hash(&mut stack, CALLER_FRAMES);
        local.stack.set(stack);
        caller
    });
    let group = groups::find(caller.unwrap_or(0), size);
    let newest = group.newest.load(Relaxed);
    if newest != 0 {
        group.newest.store(0, Relaxed);
        if let Some(probe) = table::find(newest).and_then(|(_, entry)| entry.get()) {
            look_at_live(session, probe);
        }
    }
    let random = (local.random.get() ^ address)
        .wrapping_mul(0x5851_f42d_4c95_7f2d)
        .wrapping_add(1);
    local.random.set(random);
    let is_chosen = group.chooses(size, (random >> 48) as u16) && address.is_multiple_of(8);
    let key = group.key.load(Relaxed);
    let may_mark = BEGAN_WITHOUT_FILLING.load(Relaxed) && !TOLD_TO_FILL.load(Relaxed);
    let kept = if may_mark { kept } else { size };
    let mut probe = Probe::from_words(0, [address, size, kept, 0]);
    // Under a filter it stays unmarked, and only the sampler looks at it.
    let mark = || {
        // SAFETY: the caller says so.
        sandbox::if_unfiltered(session, || unsafe { pages::mark(&mut probe) }).unwrap_or(Some(0))
    };
    let micros = is_chosen
        .then(mark)
        .flatten()
        .inspect(|&micros| groups::charge(micros));
    let Some(entry) = micros.and_then(|_| table::reserve(address)) else {
        session.write(kind::LARGE, [address, key, 0]);
        return;
    };
    probe.number = PROBES.fetch_add(1, Relaxed).wrapping_add(1).max(1);
    let fields = [address, key, probe.number.into(), kept, probe.fresh_from];
    session.write(kind::LARGE, fields);
    entry.set(probe, SWEEPS.load(Relaxed));
    group.newest.store(address, Relaxed);
}

/// To be called before a free or a realloc is written.
#[inline(always)]
pub(crate) fn before_release(session: Session, block: Block) -> Option<Probe> {
    table::may_hold(block as u64).then(|| end(session, block as u64))?
}

#[cold]
#[inline(never)]
fn end(session: Session, address: u64) -> Option<Probe> {
    let probe = table::remove(address)?;
    // SAFETY: the block is still live, and only this thread may release it.
    look(session, probe, |address, words| unsafe {
        pages::load(address, words)
    });
    // This release may end a peak, in which other blocks have been filled.
    sweep(session);
    Some(probe)
}

/// The realloc of a probed block has failed, so that is still live.
pub(crate) fn resume(probe: Probe) {
    if let Some(entry) = table::reserve(probe.address) {
        entry.set(probe, SWEEPS.load(Relaxed));
    }
}

/// Looks at the probes that are due. Each is due after twice as many sweeps as the time before, so
/// one that lives long costs little.
fn sweep(session: Session) {
    let (sweeps, mut micros) = (SWEEPS.fetch_add(1, Relaxed).wrapping_add(1), 0);
    groups::charge(SCAN_MICROS);
    for entry in table::all() {
        let age = sweeps.wrapping_sub(entry.born.load(Relaxed));
        if age >= entry.due.load(Relaxed)
            && let Some(probe) = entry.get()
            // No later block has caused a look at the latest probe, so it is never left out.
            && (micros < SWEEP_MICROS || probe.number == PROBES.load(Relaxed))
        {
            entry.due.store(age.saturating_mul(2), Relaxed);
            micros += look_at_live(session, probe);
        }
    }
}

/// Use that is logged after a fork would be replayed in each process, and not shared.
pub(crate) fn before_fork(session: Session) {
    sweep(session);
    BEFORE_FORK.store(PROBES.load(Relaxed), Relaxed);
}

/// To be called in a forked child.
pub(crate) fn note_fork() {
    BEFORE_FORK.store(PROBES.load(Relaxed), Relaxed);
    pages::note_fork();
}

/// Looks at the probes that have begun since the last fork.
pub(crate) fn before_end(session: Session) {
    let before_fork = BEFORE_FORK.load(Relaxed);
    if PROBES.load(Relaxed) == before_fork {
        return;
    }
    for probe in table::all().filter_map(table::Entry::get) {
        if probe.number > before_fork {
            look(session, probe, read_through_kernel);
        }
    }
}

/// Looks at a block that another thread may release meanwhile, so that only the kernel can read it
/// safely. That would copy a page that a fork has shared, so older probes are left to the sampler.
fn look_at_live(session: Session, probe: Probe) -> u64 {
    match probe.number > BEFORE_FORK.load(Relaxed) && probe.size <= MAX_SWEPT_BYTES {
        true => look(session, probe, read_through_kernel),
        false => 0,
    }
}

fn read_through_kernel(address: u64, words: &mut [u64]) -> Result<(), Unreadable> {
    sys::read_memory(sys::true_thread_id(), address, words)
}

/// Looks at a probe and writes what it finds. Returns about how many microseconds that took. If
/// another thread releases the block meanwhile, the collector ignores what is written after that.
#[inline(never)]
fn look(
    session: Session,
    probe: Probe,
    read: fn(u64, &mut [u64]) -> Result<(), Unreadable>,
) -> u64 {
    let (mut parts, mut count) = ([[0; 3]; 16], 0);
    let write = |parts: &[[u64; 3]]| {
        let (fields, words) = ([probe.address, probe.number.into()], parts.as_flattened());
        (session.log()).write_with_tail(kind::LOOK, fields, words.iter().copied());
    };
    let micros = sandbox::if_unfiltered(session, || {
        pages::look(probe, read, |Found { offsets, is_blank }| {
            if count == parts.len() {
                write(&parts[..core::mem::take(&mut count)]);
            }
            parts[count] = [offsets.start, offsets.end, is_blank.into()];
            count += 1;
        })
    });
    let Some(micros) = micros.flatten() else {
        return 0;
    };
    write(&parts[..count]);
    groups::charge(micros);
    micros
}
