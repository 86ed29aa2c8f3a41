//! Replay on real threads, each of which makes only the calls that it made in the log.
//!
//! The main thread takes the log a [`Window`] at a time. Within a window the threads run at once,
//! in rounds, so that a free comes after its allocation on another thread. No thread starts on a
//! window until all have finished the last, which keeps the live heap close to the logged one.

mod crew;
mod window;

use std::time::Duration;

use hashbrown::HashMap;

use self::crew::{Crew, Order, held};
use self::window::{Seat, Window};
use super::observer::Observer;
use crate::Error;
use crate::allocator::AllocatorKind;
use crate::engine::{Cursor, Fault, Finding, Performed, Progress};
use crate::steps::{Moment, Op, Player, Step};
use crate::system::thread::Stack;
use crate::worker::Task;

/// The worker's own thread. It plays the first logged thread that allocates, since starting the
/// others makes it allocate.
const MAIN: Seat = 0;
const STARTING: &str = "starting a thread (--serial needs none)";

type Body = Box<dyn Fn() + Sync>;

pub(super) struct Threads {
    crew: &'static Crew,
    progress: &'static Progress,
    cursor: &'static Cursor,
    main_thread: Option<u32>,
    /// By logged thread, for those that are running.
    seats: HashMap<u32, Seat>,
    vacant: Vec<Seat>,
    /// By seat: where its thread lives, and what it does.
    posts: Vec<(Stack, &'static Body)>,
}

impl Threads {
    /// Takes all the memory that the replay will need.
    pub(super) fn new(task: &Task, slack_bytes: u64, observed: bool) -> Result<Threads, Error> {
        let (shape, progress) = (&task.tape.shape, task.progress());
        let count = shape.most_threads_at_once + 1;
        let on_malloc = matches!(task.allocator.kind, AllocatorKind::Library { .. });
        let crew = Crew::new(
            Window::new(shape, count, slack_bytes),
            count,
            progress,
            on_malloc,
            observed,
        );
        let crew: &'static Crew = Box::leak(Box::new(crew));
        let post = |seat: Seat| {
            let body: Body = Box::new(move || crew.serve(seat));
            Ok((
                Stack::new().map_err(Error::io(STARTING))?,
                &*Box::leak(Box::new(body)),
            ))
        };
        progress.expect_threads(count);
        Ok(Threads {
            crew,
            progress,
            cursor: progress.enlist(MAIN.into()),
            main_thread: shape.first_allocating_thread,
            // With this much room the table never has to grow to clear out its removed entries.
            seats: HashMap::with_capacity(2 * count + 2),
            vacant: (1..count as Seat).rev().collect(),
            posts: (0..count as Seat).map(post).collect::<Result<_, Error>>()?,
        })
    }

    /// The time that all threads have spent in the allocator.
    pub(super) fn time(&self) -> Duration {
        self.crew.time()
    }

    /// Threads that the log leaves running are still there afterwards.
    pub(super) fn replay(
        &mut self,
        player: &mut Player<'_>,
        mut observer: Option<&mut Observer<'_>>,
    ) -> Result<Performed, Error> {
        loop {
            let mut steps = player.next_batch()?;
            if steps.is_empty() {
                return Ok(self.flush(&mut observer));
            }
            while let Some(step) = self.fill(&mut steps, observer.as_deref()) {
                if !matches!(step.op, Op::ThreadStart)
                    && let Err(finding) = self.flush(&mut observer)
                {
                    return Ok(Err(finding));
                }
                self.progress.reach(step.at.event);
                match (&step.op, &mut observer) {
                    (Op::ThreadStart, _) => self.start(step.at.thread)?,
                    (_, Some(observer)) if observer.wants_pause(step.at) => {
                        observer.pause(step.at);
                        continue;
                    }
                    (Op::ThreadEnd, _) => self.end(step.at),
                    _ => continue,
                }
                steps = &steps[1..];
            }
        }
    }

    /// Moves steps into the window. Returns the first that cannot go in yet, and leaves it.
    fn fill<'a>(
        &self,
        steps: &mut &'a [Step],
        observer: Option<&Observer<'_>>,
    ) -> Option<&'a Step> {
        let mut window = held(self.crew.window.write());
        while let Some((step, rest)) = steps.split_first() {
            if window.is_full()
                || matches!(step.op, Op::ThreadStart | Op::ThreadEnd)
                || observer.is_some_and(|observer| observer.wants_pause(step.at))
            {
                return Some(step);
            }
            window.add(
                step,
                self.seats.get(&step.at.thread).copied().unwrap_or(MAIN),
            );
            *steps = rest;
        }
        None
    }

    /// Makes every call in the window, and empties it.
    fn flush(&self, observer: &mut Option<&mut Observer<'_>>) -> Performed {
        held(self.crew.window.write()).close();
        self.run_rounds()?;
        let mut window = held(self.crew.window.write());
        if let (Some(observer), Some(last)) = (observer, window.calls.last()) {
            for call in &window.calls {
                observer.note_call(call.time(), call.size);
            }
            observer.reach(moment(last.event))?;
        }
        window.advance();
        Ok(())
    }

    fn run_rounds(&self) -> Performed {
        let window = held(self.crew.window.read());
        window
            .calls
            .first()
            .inspect(|call| self.progress.reach(call.event));
        let mut lanes = window.lanes().peekable();
        while let Some(round) = lanes.peek().map(|lane| lane.round) {
            let own = lanes.next_if(|lane| lane.seat == MAIN);
            while let Some(lane) = lanes.next_if(|lane| lane.round == round) {
                self.crew.send(lane.seat, Order::Run(lane.places));
            }
            if let Some(lane) = own {
                self.crew.run(&window, lane.places, self.cursor);
            }
            if let Some((event, size)) = self.crew.finish_round() {
                let message = format_args!(
                    "asking for {size} bytes worked in the recording and fails now: out of memory"
                );
                return Err(Finding::new(Fault::FailedCall, moment(event), &[], message));
            }
        }
        Ok(())
    }

    fn start(&mut self, thread: u32) -> Result<(), Error> {
        if self.main_thread != Some(thread)
            && let Some(seat) = self.vacant.pop()
        {
            self.seats.insert(thread, seat);
            let (stack, body) = &mut self.posts[usize::from(seat)];
            stack.start(*body).map_err(Error::io(STARTING))?;
        }
        Ok(())
    }

    /// The next thread to start may inherit this one's caches and arena, so we wait for its end.
    fn end(&mut self, at: Moment) {
        if let Some(seat) = self.seats.remove(&at.thread) {
            self.crew.send(seat, Order::End { event: at.event });
            self.posts[usize::from(seat)].0.join();
            self.progress.dismiss(seat.into());
            self.vacant.push(seat);
        }
    }
}

/// The parent fills in the rest.
fn moment(event: u64) -> Moment {
    Moment {
        event,
        ..Moment::default()
    }
}
