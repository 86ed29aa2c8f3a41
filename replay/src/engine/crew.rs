//! Real threads that start and end as the logged ones did, and sleep until they are given work.
//!
//! None of this allocates once the crew is made.

use std::any::Any;
use std::ops::Range;
use std::panic::{self, AssertUnwindSafe};
use std::sync::atomic::AtomicI32;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Condvar, Mutex};

use hashbrown::HashMap;

use super::{MAX_THREADS, Progress};
use crate::Error;
use crate::allocator::sanitizer;
use crate::steps::{Moment, Shape};
use crate::system::locked;
use crate::system::thread::Stack;

/// Numbers a running thread. It is used again once that has ended.
pub(super) type Seat = u16;

/// The seat of the thread that runs the loop. Starting other threads makes it allocate, so it
/// stands for the first logged thread that allocates. It also stands for any thread with no seat.
pub(super) const MAIN: Seat = 0;
const STARTING: &str = "starting a thread (--serial needs none)";

/// Does one range of some work, on the thread in the given seat.
type Work<'a> = dyn Fn(Seat, Range<usize>) + 'a;
type Body = Box<dyn Fn() + Sync>;

enum ThreadOrder {
    Do(*const Work<'static>, Range<usize>),
    End { event: u64 },
}

// SAFETY: the promise made to `Crew::run`.
unsafe impl Send for ThreadOrder {}

#[derive(Default)]
struct Mailbox {
    order: Mutex<Option<ThreadOrder>>,
    arrived: Condvar,
    /// The system's id for the thread in this seat.
    id: AtomicI32,
}

/// What the threads share.
struct Shared {
    mailboxes: Vec<Mailbox>,
    /// How many orders are under way, and the first panic in any of them.
    busy: Mutex<(usize, Option<Box<dyn Any + Send>>)>,
    idle: Condvar,
    progress: &'static Progress,
}

/// Its threads stay until the process ends, unless the log ends them.
pub(super) struct Crew {
    shared: &'static Shared,
    main_thread: Option<u32>,
    /// By logged thread, for those that are running.
    seats: HashMap<u32, Seat>,
    vacant: Vec<Seat>,
    /// By seat: where its thread lives, and what it does.
    threads: Vec<(Stack, &'static Body)>,
}

impl Crew {
    pub(super) fn new(shape: &Shape, progress: &'static Progress) -> Result<Crew, Error> {
        let count = (shape.most_threads_at_once + 1).min(MAX_THREADS);
        let shared: &'static Shared = Box::leak(Box::new(Shared {
            mailboxes: (0..count).map(|_| Mailbox::default()).collect(),
            busy: Mutex::default(),
            idle: Condvar::new(),
            progress,
        }));
        let thread = |seat: Seat| {
            let body: Body = Box::new(move || shared.serve(seat));
            let stack = Stack::new(sanitizer::stack_bytes()).map_err(Error::io(STARTING))?;
            Ok((stack, &*Box::leak(Box::new(body))))
        };
        progress.expect_threads(count);
        progress.register_thread(MAIN);
        Ok(Crew {
            shared,
            main_thread: shape.first_allocating_thread,
            // With this much room the table never has to grow to clear out its removed entries.
            seats: HashMap::with_capacity(2 * count + 2),
            vacant: (1..count as Seat).rev().collect(),
            threads: (0..count as Seat)
                .map(thread)
                .collect::<Result<_, Error>>()?,
        })
    }

    pub(super) fn seats(&self) -> usize {
        self.threads.len()
    }

    #[inline]
    pub(super) fn seat_of(&self, thread: u32) -> Seat {
        self.seats.get(&thread).copied().unwrap_or(MAIN)
    }

    /// How many threads it has started that have not ended.
    pub(super) fn running(&self) -> usize {
        self.seats.len()
    }

    /// Whether the thread with this kernel id is one that the crew started.
    pub(super) fn has(&self, id: i32) -> bool {
        (self.shared.mailboxes.iter()).any(|mailbox| mailbox.id.load(Relaxed) == id)
    }

    pub(super) fn start(&mut self, at: Moment) -> Result<(), Error> {
        // In a cycle that is repeated, a thread that never ends is there already.
        if self.main_thread != Some(at.thread)
            && !self.seats.contains_key(&at.thread)
            && let Some(seat) = self.vacant.pop()
        {
            self.shared.progress.reach(at.event);
            self.seats.insert(at.thread, seat);
            let (stack, body) = &mut self.threads[usize::from(seat)];
            stack.start(*body).map_err(Error::io(STARTING))?;
        }
        Ok(())
    }

    /// The next thread to start may inherit this one's caches and arena, so we wait for its end.
    pub(super) fn end(&mut self, at: Moment) {
        if let Some(seat) = self.seats.remove(&at.thread) {
            self.shared.send(seat, ThreadOrder::End { event: at.event });
            self.threads[usize::from(seat)].0.join();
            self.shared.progress.cursor(seat).set(0);
            self.vacant.push(seat);
        }
    }

    /// Ends the threads that are still running, as if at this moment.
    pub(super) fn end_all(&mut self, at: Moment) {
        while let Some(&thread) = self.seats.keys().min() {
            self.end(Moment { thread, ..at });
        }
    }

    /// Does each part of `work` on the thread in its seat, all at once, and waits for them. No seat
    /// has two parts. A panic on any thread goes on from here.
    ///
    /// # Safety
    ///
    /// `work` may be called on those threads at once, although its type does not say so.
    pub(super) unsafe fn run(
        &self,
        parts: impl IntoIterator<Item = (Seat, Range<usize>)>,
        work: &Work<'_>,
    ) {
        // SAFETY: only the lifetime changes, and every thread is done with it before we return.
        let lent = unsafe { std::mem::transmute::<&Work<'_>, *const Work<'static>>(work) };
        let mut own = None;
        for (seat, range) in parts {
            if seat == MAIN {
                own = Some(range);
            } else {
                locked(self.shared.busy.lock()).0 += 1;
                self.shared.send(seat, ThreadOrder::Do(lent, range));
            }
        }
        let own = panic::catch_unwind(AssertUnwindSafe(|| own.map(|range| work(MAIN, range))));
        let busy = locked(self.shared.busy.lock());
        let panic = locked(self.shared.idle.wait_while(busy, |busy| busy.0 > 0))
            .1
            .take();
        sanitizer::take_over(&self.shared.busy);
        if let Some(panic) = own.err().or(panic) {
            panic::resume_unwind(panic);
        }
    }
}

impl Shared {
    fn send(&self, seat: Seat, order: ThreadOrder) {
        let mailbox = &self.mailboxes[usize::from(seat)];
        sanitizer::hand_over(mailbox);
        *locked(mailbox.order.lock()) = Some(order);
        mailbox.arrived.notify_one();
    }

    /// The life of every thread but the main one.
    fn serve(&self, seat: Seat) {
        self.progress.register_thread(seat);
        let mailbox = &self.mailboxes[usize::from(seat)];
        mailbox
            .id
            .store(rustix::thread::gettid().as_raw_pid(), Relaxed);
        loop {
            let waiting = locked(mailbox.order.lock());
            let order = locked(mailbox.arrived.wait_while(waiting, |order| order.is_none())).take();
            sanitizer::take_over(mailbox);
            let done = match order {
                Some(ThreadOrder::Do(work, range)) => {
                    // SAFETY: the sender waits until it is told that the work is done.
                    panic::catch_unwind(AssertUnwindSafe(|| unsafe { (*work)(seat, range) }))
                }
                // A crash in the allocator's destructors for this thread is blamed on this event.
                Some(ThreadOrder::End { event }) => return self.progress.cursor(seat).set(event),
                None => continue,
            };
            sanitizer::hand_over(&self.busy);
            let mut busy = locked(self.busy.lock());
            *busy = (busy.0 - 1, busy.1.take().or(done.err()));
            if busy.0 == 0 {
                drop(busy);
                self.idle.notify_one();
            }
        }
    }
}
