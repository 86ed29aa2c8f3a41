//! `Gate` on allocators of this program. It needs none of the crate's features.

use std::alloc::{GlobalAlloc, Layout, System};
use std::fmt::Write;
use std::fs;
use std::ptr::NonNull;
use std::sync::Mutex;
use std::time::Duration;

use heapreplay::Gate;
use heapreplay_pools::{Error, Heap};
use tempfile::TempDir;

/// `.ci/slow/planted-faults` builds this file optimised, for the full size.
const DEEP: u64 = if cfg!(debug_assertions) {
    20_000
} else {
    1_000_000
};

#[derive(Clone, Copy, PartialEq)]
enum Flaw {
    None,
    /// Pads each block by this percentage.
    Waste(usize),
    // The rest go off at a request for 3333 bytes, after a block of 2222 has been freed.
    BreaksInvariant,
    Panics,
    Hangs,
}

struct Flawed {
    flaw: Flaw,
    held: usize,
    armed: bool,
    broken: bool,
}

fn gate(flaw: Flaw) -> Gate<'static> {
    Gate::new("flawed", move || Flawed::with(flaw))
}

impl Flawed {
    fn with(flaw: Flaw) -> Flawed {
        Flawed {
            flaw,
            held: 0,
            armed: false,
            broken: false,
        }
    }

    fn cost(&self, layout: Layout) -> usize {
        let percent = if let Flaw::Waste(percent) = self.flaw {
            percent
        } else {
            0
        };
        layout.size() * (100 + percent) / 100
    }
}

// SAFETY: the blocks are the system allocator's, and these traces have no empty ones.
unsafe impl Heap for Flawed {
    fn alloc(&mut self, layout: Layout) -> Result<NonNull<u8>, Error> {
        match self.flaw {
            _ if !self.armed || layout.size() != 3333 => {}
            Flaw::BreaksInvariant => self.broken = true,
            Flaw::Panics => panic!("lost count at {}", self.held),
            Flaw::Hangs => std::thread::sleep(Duration::MAX),
            _ => {}
        }
        self.held += self.cost(layout);
        // SAFETY: the size is not zero.
        NonNull::new(unsafe { System.alloc(layout) }).ok_or(Error::OutOfMemory)
    }

    unsafe fn free(&mut self, block: NonNull<u8>, layout: Layout) {
        self.armed |= layout.size() == 2222;
        self.held -= self.cost(layout);
        // SAFETY: the caller's promise.
        unsafe { System.dealloc(block.as_ptr(), layout) }
    }

    fn footprint(&self) -> Option<usize> {
        Some(self.held)
    }

    fn check(&self) -> Result<(), String> {
        if self.broken {
            Err("the list has a cycle".to_owned())
        } else {
            Ok(())
        }
    }
}

/// A folder with one trace, which sets the flaws off at the event that is returned.
fn corpus(events: u64) -> (TempDir, u64) {
    let trigger = events / 10 * 9 + 1;
    let mut text = "evlog-text 1\n".to_owned();
    let mut live = [false; 1000];
    for number in 1..=events {
        let slot = (number * 7919 % 1000) as usize;
        let address = (slot + 256) << 12;
        let _ = match trigger.checked_sub(number) {
            Some(300) => writeln!(text, "alloc address=0x1000 size=2222"),
            Some(100) => writeln!(text, "free address=0x1000"),
            Some(0) => writeln!(text, "alloc address=0x2000 size=3333"),
            _ if std::mem::take(&mut live[slot]) => writeln!(text, "free address={address:#x}"),
            _ => {
                live[slot] = true;
                writeln!(
                    text,
                    "alloc address={address:#x} size={}",
                    100 + number % 900
                )
            }
        };
    }
    let folder = TempDir::new().unwrap();
    fs::write(folder.path().join("deep.txt"), text).unwrap();
    (folder, trigger)
}

fn is_caught_and_shrunk(gate: Gate<'_>, events: u64, message: &str) {
    let ((corpus, trigger), shrunk) = (corpus(events), TempDir::new().unwrap());
    let report = gate.shrink_into(shrunk.path()).verify(corpus.path());
    let expected = format!("event {trigger} at 0.000000 s: {message}");
    assert!(
        !report.passed() && report.to_string().contains(&expected),
        "{report}"
    );
    let small = shrunk.path().join("flawed/deep.txt.txt");
    assert_eq!(
        fs::read_to_string(&small).unwrap(),
        "evlog-text 1\nalloc address=0x1000 size=2222\nfree address=0x1000\n\
         alloc address=0x2000 size=3333\n"
    );
    self::gate(Flaw::None).verify(small).assert_passed();
}

#[test]
fn a_broken_invariant_deep_in_a_trace_is_blamed_on_its_call_and_shrunk() {
    let message = "an invariant of the allocator is broken: the list has a cycle";
    is_caught_and_shrunk(gate(Flaw::BreaksInvariant), DEEP, message);
}

#[test]
fn a_panic_is_a_fault_like_any_other() {
    is_caught_and_shrunk(
        gate(Flaw::Panics),
        5000,
        "the allocator panicked: lost count",
    );
}

#[test]
fn a_hang_is_a_fault_like_any_other() {
    let impatient = gate(Flaw::Hangs).timeout(Duration::from_secs(1));
    is_caught_and_shrunk(impatient, 5000, "the allocator hung");
}

#[test]
fn more_waste_fails_and_less_passes_with_a_hint() {
    let (corpus, _) = corpus(5000);
    let check = |percent| gate(Flaw::Waste(percent)).check(corpus.path());
    assert!(check(10).to_string().contains("No baseline for flawed."));
    gate(Flaw::Waste(10))
        .bless(true)
        .check(corpus.path())
        .assert_passed();
    check(10).assert_passed();
    let (worse, better) = (check(21), check(0));
    assert!(
        !worse.passed() && worse.to_string().contains("+10.0%  worse"),
        "{worse}"
    );
    assert!(
        better.passed() && better.to_string().contains("Gate::bless"),
        "{better}"
    );
}

#[test]
fn allocators_blessed_at_the_same_time_keep_each_others_entries() {
    let (corpus, _) = corpus(1000);
    let names = ["a", "b", "c", "d", "e", "f"];
    let check = |name, bless| {
        Gate::global(name, &System)
            .bless(bless)
            .check(corpus.path())
    };
    std::thread::scope(|scope| {
        for name in names {
            scope.spawn(move || check(name, true).assert_passed());
        }
    });
    let baseline = fs::read_to_string(corpus.path().join("deep.txt.baseline")).unwrap();
    assert_eq!(baseline.matches("peak_page_bytes").count(), names.len());
}

#[test]
#[should_panic(expected = "no traces there")]
fn an_empty_corpus_fails_the_test() {
    gate(Flaw::None)
        .verify(TempDir::new().unwrap().path())
        .assert_passed();
}

/// The system's allocator behind a lock. With `halves`, a resize keeps only half of a block.
struct Locked {
    lock: Mutex<()>,
    halves: bool,
}

// SAFETY: the blocks are the system allocator's. A test that sets `halves` uses it only in a `Gate`.
unsafe impl GlobalAlloc for Locked {
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        let _held = self.lock.lock();
        if layout.size() == 3333 && self.halves {
            refuse(layout.size());
        }
        // SAFETY: the caller's promise.
        unsafe { System.alloc(layout) }
    }

    unsafe fn dealloc(&self, block: *mut u8, layout: Layout) {
        // SAFETY: the caller's promise.
        unsafe { System.dealloc(block, layout) }
    }

    unsafe fn realloc(&self, block: *mut u8, layout: Layout, size: usize) -> *mut u8 {
        // SAFETY: the caller's promise, and a block that was resized has at least one byte.
        unsafe {
            let resized = System.realloc(block, layout, size);
            if self.halves && !resized.is_null() && size > layout.size() {
                resized.add(layout.size() / 2).write(0);
            }
            resized
        }
    }
}

/// A panic cannot unwind out of this, so it aborts.
extern "C" fn refuse(size: usize) {
    panic!("no class for {size} bytes");
}

fn locked(halves: bool) -> Locked {
    let lock = Mutex::new(());
    Locked { lock, halves }
}

#[test]
fn fuzzing_hands_over_a_trace_and_a_test_that_fail_only_on_the_faulty_allocator() {
    let (folder, faulty, sound) = (TempDir::new().unwrap(), locked(true), locked(false));
    let gate = |allocator| Gate::global("mine", allocator).timeout(Duration::from_secs(60));
    let fuzz = |allocator| {
        gate(allocator)
            .seed(1)
            .shrink_into(folder.path())
            .fuzz(Duration::from_secs(2))
    };
    fuzz(&sound).assert_passed();
    let report = fuzz(&faulty);
    assert!(
        !report.passed() && report.to_string().contains("seed 1"),
        "{report}"
    );
    let read = |name: &str| fs::read_to_string(folder.path().join("mine").join(name)).unwrap();
    let (trace, test) = (read("lost_contents-1.txt"), read("lost_contents-1.rs"));
    assert!(
        trace.lines().skip(1).all(|line| test.contains(line)),
        "{test}"
    );
    assert!(!gate(&faulty).verify_text(&trace).passed());
    gate(&sound).verify_text(&trace).assert_passed();
}

#[test]
fn a_panic_that_aborts_keeps_its_message() {
    let faulty = locked(true);
    let report = Gate::global("mine", &faulty).verify_text("alloc address=0x10 size=3333");
    let expected = "panicked and aborted: no class for 3333 bytes";
    assert!(report.to_string().contains(expected), "{report}");
}

/// Hangs in the first copy of the process that asks it for 3333 bytes, and in no other.
struct HangsOnce(std::path::PathBuf);

// SAFETY: the blocks are the system allocator's.
unsafe impl GlobalAlloc for HangsOnce {
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        if layout.size() == 3333 && fs::create_dir(&self.0).is_ok() {
            std::thread::sleep(Duration::MAX);
        }
        // SAFETY: the caller's promise.
        unsafe { System.alloc(layout) }
    }

    unsafe fn dealloc(&self, block: *mut u8, layout: Layout) {
        // SAFETY: the caller's promise.
        unsafe { System.dealloc(block, layout) }
    }
}

#[test]
fn a_hang_that_would_not_come_again_still_fails() {
    let folder = TempDir::new().unwrap();
    let flaky = HangsOnce(folder.path().join("has hung"));
    let gate = Gate::global("mine", &flaky).timeout(Duration::from_millis(300));
    let report = gate.verify_text("alloc address=0x10 size=3333");
    assert!(report.to_string().contains("hung"), "{report}");
}

#[test]
fn a_lock_that_another_thread_holds_at_the_fork_is_no_hang() {
    let (sound, timeout) = (locked(false), Duration::from_millis(300));
    let make_under_the_lock = || {
        let _held = sound.lock.lock();
        Flawed::with(Flaw::None)
    };
    for gate in [
        Gate::global("mine", &sound),
        Gate::new("mine", make_under_the_lock),
    ] {
        let (tell, told) = std::sync::mpsc::channel();
        std::thread::scope(|scope| {
            scope.spawn(|| {
                let _held = sound.lock.lock();
                tell.send(()).unwrap();
                std::thread::sleep(2 * timeout);
            });
            told.recv().unwrap();
            let report = gate
                .timeout(timeout)
                .verify_text("alloc address=0x10 size=8");
            report.assert_passed();
        });
    }
}
