//! What the threads of a replay share: the window, their orders and their results.
//!
//! A thread with nothing to do sleeps. None of this allocates.

use std::ops::Range;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Condvar, LockResult, Mutex, PoisonError, RwLock};
use std::time::Duration;

use heapreplay_pools::Heap;

use super::window::{Duties, Seat, Window};
use crate::allocator::{Malloc, Null};
use crate::engine::{Cursor, Progress};
use crate::system::clock::timed;

pub(super) enum Order {
    /// Make the calls at these places in the window.
    Run(Range<usize>),
    End {
        event: u64,
    },
}

#[derive(Default)]
struct Mailbox {
    order: Mutex<Option<Order>>,
    arrived: Condvar,
}

pub(super) struct Crew {
    pub(super) window: RwLock<Window>,
    progress: &'static Progress,
    duties: Duties,
    /// Otherwise the allocator is `null`.
    on_malloc: bool,
    mailboxes: Vec<Mailbox>,
    /// How many lanes of this round are under way on other threads.
    busy: Mutex<usize>,
    idle: Condvar,
    nanos: AtomicU64,
    /// The event and size of the earliest call that failed.
    failure: Mutex<Option<(u64, u64)>>,
}

/// A panic on any of these threads ends the process, so no lock is ever poisoned.
pub(super) fn held<T>(lock: LockResult<T>) -> T {
    lock.unwrap_or_else(PoisonError::into_inner)
}

impl Crew {
    pub(super) fn new(
        window: Window,
        seats: usize,
        progress: &'static Progress,
        on_malloc: bool,
        observed: bool,
    ) -> Crew {
        Crew {
            window: RwLock::new(window),
            progress,
            duties: Duties {
                time_each: observed,
                touch: observed && on_malloc,
            },
            on_malloc,
            mailboxes: (0..seats).map(|_| Mailbox::default()).collect(),
            busy: Mutex::new(0),
            idle: Condvar::new(),
            nanos: AtomicU64::new(0),
            failure: Mutex::new(None),
        }
    }

    /// The time that all threads have spent in their calls.
    pub(super) fn time(&self) -> Duration {
        Duration::from_nanos(self.nanos.load(Relaxed))
    }

    pub(super) fn send(&self, seat: Seat, order: Order) {
        *held(self.busy.lock()) += usize::from(matches!(order, Order::Run(_)));
        let mailbox = &self.mailboxes[usize::from(seat)];
        *held(mailbox.order.lock()) = Some(order);
        mailbox.arrived.notify_one();
    }

    /// The life of every thread but the main one.
    pub(super) fn serve(&self, seat: Seat) {
        let cursor = self.progress.enlist(seat.into());
        let mailbox = &self.mailboxes[usize::from(seat)];
        loop {
            let waiting = held(mailbox.order.lock());
            let order = held(mailbox.arrived.wait_while(waiting, |order| order.is_none())).take();
            match order {
                Some(Order::Run(places)) => {
                    let window = held(self.window.read());
                    self.run(&window, places, cursor);
                }
                Some(Order::End { event }) => return cursor.set(event),
                None => continue,
            }
            let mut busy = held(self.busy.lock());
            *busy -= 1;
            if *busy == 0 {
                drop(busy);
                self.idle.notify_one();
            }
        }
    }

    /// Makes the calls of a lane whose round has come.
    pub(super) fn run(&self, window: &Window, places: Range<usize>, cursor: &Cursor) {
        let heap: &mut dyn Heap = if self.on_malloc {
            &mut Malloc
        } else {
            &mut Null
        };
        window.fetch(places.clone());
        let (failed, time) = timed(|| {
            window.calls_at(places).find(|call| {
                cursor.set(call.event);
                // SAFETY: a round starts only once the last has succeeded, and each lane runs once.
                !unsafe { window.make(call, heap, self.duties) }
            })
        });
        cursor.set(0);
        self.nanos.fetch_add(time.as_nanos() as u64, Relaxed);
        if let Some(failed) = failed.map(|call| (call.event, call.size)) {
            let mut failure = held(self.failure.lock());
            *failure = Some(failure.map_or(failed, |earlier| earlier.min(failed)));
        }
    }

    /// Waits for the round to end. Returns the event and size of a call that failed.
    pub(super) fn finish_round(&self) -> Option<(u64, u64)> {
        drop(
            self.idle
                .wait_while(held(self.busy.lock()), |busy| *busy > 0),
        );
        *held(self.failure.lock())
    }
}
