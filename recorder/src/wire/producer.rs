//! Writes a process's records to its threads' rings.
//!
//! The order is exact per address as long as callers write a release before the real call and an
//! allocation after it. Nothing here changes errno.

use core::cell::Cell;
use core::iter::empty;
use core::mem::MaybeUninit;
use core::sync::atomic::{AtomicBool, AtomicI32, AtomicU32, AtomicU64, Ordering, compiler_fence};
use core::time::Duration;

use super::ring::{MAX_RECORD_WORDS, Padded, Ring, take_ticket};
use super::segment::{LOST_CALL, LOST_COLLECTOR, LOST_THREAD, MAX_WAIT, Segment};
use super::walkers::Walkers;
use super::{kind, sys};
use crate::arch;
use crate::unwind::{self, Registers};

/// Longer texts are cut.
const MAX_TEXT_BYTES: usize = 8000;
/// How far ahead of the writer a ring's words are prefetched. The collector read them last, so they
/// are in another core's cache.
const PREFETCH_WORDS: u64 = 64;
/// How often a thread with a full ring checks that there still is a collector.
const LIVENESS_PERIOD: Duration = Duration::from_millis(50);
/// How many milliseconds a thread waits for a ring while running threads have them all.
const RING_PATIENCE: u32 = 1000;
/// Replaces an image's number once one of its records has been dropped.
const OVER: u32 = u32::MAX;

/// A thread's place in the ring that it writes to. All zeros is a writer without a ring.
pub(crate) struct Writer {
    /// The image for which the ring was taken, or 0.
    pub(crate) image: Cell<u32>,
    pub(crate) index: Cell<u32>,
    /// Whether a record is being written, as a signal handler may find.
    busy: Cell<bool>,
    position: Cell<u64>,
    /// The writer has room up to this position, and must then check how far the collector has read.
    /// It is 0 without a ring.
    pub(crate) checkpoint: Cell<u64>,
    /// Set once `checkpoint` is not 0.
    ring: Cell<MaybeUninit<Ring<'static>>>,
}

/// What a thread keeps for one [`Producer`]. All zeros is its first state.
pub(crate) struct Thread {
    /// The second writer is for a signal handler that interrupts the thread in the middle of a
    /// record.
    pub(crate) writers: [Writer; 2],
    /// The ticket of the fork that this thread is making, or 0.
    fork: Cell<u64>,
}

/// Times a wait for the collector.
struct Wait {
    last: Duration,
    waited: Duration,
}

impl Wait {
    fn new() -> Wait {
        Wait {
            last: sys::coarse_time(),
            waited: Duration::ZERO,
        }
    }

    /// Ends the recording if the collector is gone, or has kept this thread waiting for too long.
    fn check(&mut self, segment: &Segment) {
        let now = sys::coarse_time();
        // A longer gap means that this thread was stopped too, as by Ctrl-Z.
        self.waited += now.saturating_sub(self.last).min(4 * LIVENESS_PERIOD);
        self.last = now;
        if self.waited >= MAX_WAIT || segment.header.collector.is_cut() {
            segment.note_loss(LOST_COLLECTOR);
            segment.close();
        }
    }
}

/// A process's connection to a recording.
pub(crate) struct Producer {
    /// The next ticket. It is not in the shared memory, so a forked child gets a copy, whose value
    /// tells which of the parent's records came before the fork.
    tickets: Padded<AtomicU64>,
    pub(crate) segment: &'static Segment,
    /// This image's number. It is in a page that the kernel zeroes in a forked child, so any fork
    /// is noticed at the child's next record.
    pub(crate) image: &'static AtomicU32,
    /// A copy of `image` that a fork leaves alone, so a child finds its parent's number here.
    pub(crate) last_image: AtomicU32,
    /// The process's pid. The child of a vfork runs in this memory, and knows itself by having
    /// another.
    pub(crate) pid: AtomicI32,
    /// Whether the process came from a fork that the C library may not know of, and its first
    /// thread has yet to take a ring.
    is_raw_fork: AtomicBool,
    /// None unless the recording wants stacks.
    walkers: Option<Walkers>,
    /// Whether stacks leave out every frame of the module that holds this code.
    pub(crate) hides_module: bool,
}

/// The means for one thread to write records.
#[derive(Clone, Copy)]
pub(crate) struct Emitter<'a> {
    pub(crate) producer: &'a Producer,
    pub(crate) thread: &'a Thread,
}

impl Producer {
    /// Joins a recording as a new image. `arguments` are separated by NULs.
    ///
    /// # Safety
    /// The segment must stay mapped until every thread that wrote has ended or let go of its rings.
    pub(crate) unsafe fn join(
        segment: &'static Segment,
        thread: &Thread,
        arguments: &[u8],
        own_malloc: bool,
    ) -> Option<Producer> {
        let page = sys::map_page_wiped_on_fork()?;
        unwind::prepare();
        let with_stacks = segment.header.wants_stacks.load(Ordering::Relaxed) != 0;
        let producer = Producer {
            tickets: Padded(AtomicU64::new(1)),
            segment,
            // SAFETY: the page is zeroed and aligned, and is only unmapped with the producer.
            image: unsafe { &*page.cast() },
            last_image: AtomicU32::new(0),
            pid: AtomicI32::new(0),
            is_raw_fork: AtomicBool::new(false),
            walkers: if with_stacks {
                Some(Walkers::new()?)
            } else {
                None
            },
            hides_module: false,
        };
        let pid = sys::getpid();
        producer.take_image_number(pid);
        let fields = [
            pid as u64,
            sys::getppid() as u64,
            own_malloc.into(),
            sys::address_space_limit(),
        ];
        producer
            .on(thread)
            .write_text(kind::START, fields, arguments);
        Some(producer)
    }

    /// Gives the process a new image number. Returns the old one, which after a fork is the
    /// parent's.
    fn take_image_number(&self, pid: i32) -> u32 {
        let image = self.segment.header.images.fetch_add(1, Ordering::Relaxed) + 1;
        self.pid.store(pid, Ordering::Relaxed);
        self.image.store(image, Ordering::Relaxed);
        self.last_image.swap(image, Ordering::Relaxed)
    }

    #[inline(always)]
    pub(crate) fn on<'a>(&'a self, thread: &'a Thread) -> Emitter<'a> {
        Emitter {
            producer: self,
            thread,
        }
    }

    /// Waits until `is_over`, or until the recording ends. The collector changes `word` meanwhile.
    #[allow(dead_code, reason = "only the preload library asks questions")]
    pub(crate) fn wait_for_collector(&self, word: &AtomicU32, is_over: impl Fn() -> bool) {
        let mut wait = Wait::new();
        while let seen = word.load(Ordering::Acquire)
            && !is_over()
            && !self.segment.is_closed()
        {
            self.segment.wake_collector();
            sys::wait(word, seen, LIVENESS_PERIOD);
            wait.check(self.segment);
        }
    }

    /// Gives the writer a new ring. If there is none to be had, its checkpoint stays at 0.
    fn claim_ring(&self, writer: &Writer, image: u32) {
        let header = &self.segment.header;
        writer.checkpoint.set(0);
        writer.image.set(image);
        let held = self
            .wait_for_ring()
            .and_then(|index| Some((index, self.hold(index)?)));
        let Some((index, thread_id)) = held else {
            self.segment.note_loss(LOST_THREAD);
            return;
        };
        let slot = &self.segment.slots[index];
        slot.image.store(image, Ordering::Relaxed);
        slot.thread_id.store(thread_id, Ordering::Relaxed);
        header.announced[index / 64].fetch_or(1 << (index % 64), Ordering::Release);
        if let Some(walkers) = &self.walkers {
            // SAFETY: this thread has just taken the ring.
            unsafe { walkers.reset(index) };
        }
        writer.index.set(index as u32);
        writer.ring.set(MaybeUninit::new(self.segment.ring(index)));
        writer.position.set(0);
        writer.checkpoint.set(1);
    }

    /// Takes a ring. If there is none, it waits for as long as the collector has some to give back.
    fn wait_for_ring(&self) -> Option<usize> {
        let header = &self.segment.header;
        let (mut patience, mut wait) = (RING_PATIENCE, None);
        loop {
            let index = self.segment.take_ring();
            let has_given_up = self.segment.has_loss(LOST_THREAD);
            if index.is_some() || has_given_up || self.segment.is_closed() {
                return index;
            }
            wait.get_or_insert_with(Wait::new).check(self.segment);
            if !self.segment.slots.iter().any(|slot| slot.owner.is_cut()) {
                patience = patience.checked_sub(1)?;
            }
            self.segment.wake_collector();
            sys::wait(&header.closed, 0, Duration::from_millis(1));
        }
    }

    /// Ties a ring that it has just taken to the calling thread, and returns the thread's id. The
    /// child of a vfork acts for its parent's thread here, as it shares that thread's writers.
    fn hold(&self, index: usize) -> Option<u32> {
        let line = &self.segment.slots[index].owner;
        let pid = self.pid.load(Ordering::Relaxed) as u32;
        let is_unknown_to_libc = self.is_raw_fork.load(Ordering::Relaxed)
            && sys::true_thread_id() == pid
            && self.is_raw_fork.swap(false, Ordering::Relaxed)
            && sys::thread_id() != pid
            && cfg!(target_env = "gnu");
        // SAFETY: the slot is ours alone until announced, and `join` was promised that it stays.
        unsafe {
            match is_unknown_to_libc {
                true => line.hold_without_libc(pid).then_some(pid),
                false => line.hold().then(sys::thread_id),
            }
        }
    }

    /// Returns whether a record of `words` words fits in the ring, and if so advances the
    /// checkpoint. If not, it first sleeps until the collector has read more, or for a short while.
    fn find_room(&self, writer: &Writer, words: u64, wait: &mut Option<Wait>) -> bool {
        let index = writer.index.get() as usize;
        let ring = self.segment.ring(index);
        let needed = writer.position.get() + words;
        let end = ring.writable_end();
        if end < needed + ring.capacity() / 2 {
            self.segment.wake_collector();
        }
        if needed <= end {
            writer.checkpoint.set(end.min(needed + ring.capacity() / 4));
            return true;
        }
        let waiting = &self.segment.slots[index].waiting;
        let wait = wait.get_or_insert_with(Wait::new);
        waiting.swap(1, Ordering::AcqRel);
        if ring.writable_end() == end {
            sys::wait(waiting, 1, LIVENESS_PERIOD);
        }
        if ring.writable_end() == end {
            wait.check(self.segment);
        }
        false
    }
}

impl<'a> Emitter<'a> {
    /// Warns the collector of a fork. It then logs no more of this process's records until the
    /// child has said which of them came before the fork.
    pub(crate) fn before_fork(self) {
        let ticket = self.write_with_tail(kind::FORKING, [], empty());
        self.thread.fork.set(ticket);
    }

    /// To be called on both sides of a fork. Returns the fork's ticket in the parent.
    pub(crate) fn after_fork(self) -> u64 {
        if self.producer.image.load(Ordering::Relaxed) == 0 {
            // After the C library's own fork, the id of the child's only thread is its pid.
            let is_raw = self.thread.fork.get() == 0;
            let pid = if is_raw {
                sys::getpid()
            } else {
                sys::thread_id() as i32
            };
            self.producer.is_raw_fork.store(is_raw, Ordering::Relaxed);
            let parent = self.producer.take_image_number(pid);
            let fields = [pid as u64, parent.into(), self.thread.fork.get()];
            self.write(kind::FORKED, fields);
            self.producer.segment.wake_collector();
        }
        self.thread.fork.take()
    }

    #[inline(always)]
    pub(crate) fn write<const N: usize>(self, kind: u8, fields: [u64; N]) {
        self.write_with_tail(kind, fields, empty());
    }

    pub(crate) fn write_text<const N: usize>(self, kind: u8, fields: [u64; N], text: &[u8]) {
        self.write_bytes(kind, fields, text.iter().copied());
    }

    /// Writes `items` as one text, with a NUL after each.
    #[allow(dead_code, reason = "only the preload library writes lists")]
    pub(crate) fn write_list<'b, const N: usize>(
        self,
        kind: u8,
        fields: [u64; N],
        items: impl IntoIterator<Item = &'b [u8], IntoIter: Clone>,
    ) {
        let with_nul = |item: &'b [u8]| item.iter().copied().chain([0]);
        self.write_bytes(kind, fields, items.into_iter().flat_map(with_nul));
    }

    /// As [`write_text`](Self::write_text), for a text that is not in one piece.
    pub(crate) fn write_bytes<const N: usize>(
        self,
        kind: u8,
        fields: [u64; N],
        text: impl Iterator<Item = u8> + Clone,
    ) {
        let mut text = text.take(MAX_TEXT_BYTES).fuse();
        let length = text.clone().count();
        let word = |index| match index {
            0 => length as u64,
            _ => u64::from_le_bytes([(); 8].map(|()| text.next().unwrap_or(0))),
        };
        self.write_with_tail(kind, fields, (0..1 + length.div_ceil(8)).map(word));
    }

    /// Writes `fields` and then `tail`, waiting for room if need be.
    /// Returns the record's ticket, or 0 if it was not written.
    #[inline(always)]
    pub(crate) fn write_with_tail<const N: usize>(
        self,
        kind: u8,
        fields: [u64; N],
        tail: impl ExactSizeIterator<Item = u64>,
    ) -> u64 {
        let Some(writer) = self.take_writer() else {
            return 0;
        };
        let ticket = self.put(writer, kind, fields, tail);
        self.release_writer(writer);
        ticket
    }

    /// As [`write`](Self::write), for a call that makes a block or begins to resize one. If the
    /// recording wants stacks, the caller's goes first.
    #[inline(always)]
    pub(crate) fn write_allocation<const N: usize>(self, kind: u8, fields: [u64; N]) {
        match &self.producer.walkers {
            None => self.write(kind, fields),
            Some(walkers) => self.write_with_stack(walkers, kind, fields),
        }
    }

    #[inline(never)]
    fn write_with_stack<const N: usize>(self, walkers: &Walkers, kind: u8, fields: [u64; N]) {
        // The stack and the call use one writer, so that a signal handler cannot put its own stack
        // between them.
        let Some(writer) = self.take_writer() else {
            return;
        };
        if self.has_room(writer, 1)
            && let Some(mut walker) = walkers.get(writer.index.get() as usize)
        {
            let mut send =
                |message: &[u64]| _ = self.put(writer, kind::STACK, [], message.iter().copied());
            // SAFETY: this thread holds the walker's ring, and its busy writer keeps handlers off.
            let walker = unsafe { walker.as_mut() };
            let hides_module = self.producer.hides_module;
            if let Some(message) = walker.capture(&Registers::here(), hides_module, &mut send) {
                send(message);
            }
        }
        self.put(writer, kind, fields, empty());
        self.release_writer(writer);
    }

    #[inline(always)]
    fn take_writer(self) -> Option<&'a Writer> {
        let Some(writer) = self.thread.writers.iter().find(|writer| !writer.busy.get()) else {
            self.producer.segment.note_loss(LOST_CALL);
            return None;
        };
        writer.busy.set(true);
        compiler_fence(Ordering::SeqCst);
        Some(writer)
    }

    #[inline(always)]
    fn put<const N: usize>(
        self,
        writer: &Writer,
        kind: u8,
        fields: [u64; N],
        tail: impl ExactSizeIterator<Item = u64>,
    ) -> u64 {
        let words = (1 + N + tail.len()) as u64;
        debug_assert!(words <= MAX_RECORD_WORDS as u64, "{words} words");
        if !self.has_room(writer, words) {
            return 0;
        }
        // SAFETY: there is room, so the checkpoint is above 0.
        let ring = unsafe { writer.ring.get().assume_init() };
        let position = writer.position.get();
        let tickets = &self.producer.tickets.0;
        let ticket = arch::count_if_alone(tickets).unwrap_or_else(|| take_ticket(tickets));
        ring.publish(position, ticket, kind, fields.into_iter().chain(tail));
        arch::prefetch_to_write(ring.word(position + PREFETCH_WORDS));
        writer.position.set(position + words);
        ticket
    }

    #[inline(always)]
    fn has_room(self, writer: &Writer, words: u64) -> bool {
        let ready = writer.position.get() + words <= writer.checkpoint.get()
            && writer.image.get() == self.producer.image.load(Ordering::Relaxed);
        ready || self.prepare(writer, words)
    }

    #[inline(always)]
    fn release_writer(self, writer: &Writer) {
        compiler_fence(Ordering::SeqCst);
        writer.busy.set(false);
        if self
            .producer
            .segment
            .header
            .dozing
            .0
            .load(Ordering::Relaxed)
            != 0
        {
            self.producer.segment.wake_collector();
        }
    }

    /// The slow path of writing a record: it notices a fork, takes a ring, or waits for room.
    /// Returns whether the record can be written.
    #[cold]
    #[inline(never)]
    fn prepare(self, writer: &Writer, words: u64) -> bool {
        sys::keeping_errno(|| {
            let mut wait = None;
            while !self.producer.segment.is_closed() {
                let image = self.producer.image.load(Ordering::Relaxed);
                if image == 0 {
                    writer.busy.set(false);
                    self.after_fork();
                    writer.busy.set(true);
                } else if writer.image.get() != image {
                    self.producer.claim_ring(writer, image);
                } else if writer.checkpoint.get() == 0 {
                    return false;
                } else if self.producer.find_room(writer, words, &mut wait) {
                    return true;
                }
            }
            // Every other thread now comes here too, so no record follows one that was dropped.
            _ = (self.producer.image).fetch_update(Ordering::Relaxed, Ordering::Relaxed, |image| {
                (image != 0).then_some(OVER)
            });
            false
        })
    }
}
