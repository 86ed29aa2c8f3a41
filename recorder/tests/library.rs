//! Recording from inside a Rust program. This binary's own allocator is a recorded one.

use std::alloc::{Layout, System};
use std::cell::RefCell;
use std::path::Path;
use std::process::Command;
use std::{panic, thread};

use allocator_api2::alloc::{Allocator, Global};
use heapreplay_format::{Address, Event, Record, Trace};
use heapreplay_pools::{Arena, ArenaSettings, Pool, Rank};
use heapreplay_recorder::{
    CommandRecorder, Recorded, RecordedBump, RecordedGlobal, Recorder, RecorderSettings,
};

#[global_allocator]
static ALLOCATOR: RecordedGlobal<System> = RecordedGlobal::new(System);

fn read(path: &Path) -> Vec<Record> {
    let mut reader = Trace::open(path).unwrap().reader().unwrap();
    let mut records = Vec::new();
    while let batch @ [_, ..] = reader.next_batch().unwrap() {
        records.extend_from_slice(batch);
    }
    records
}

/// The events' names, less those of processes and threads.
fn names(path: &Path) -> String {
    let names = read(path).into_iter().map(|record| record.event.name());
    names
        .filter(|name| !name.starts_with("process") && !name.starts_with("thread"))
        .collect::<Vec<_>>()
        .join(" ")
}

/// Checks that no address is live twice and no unknown one is released.
fn assert_consistent(records: &[Record]) {
    let mut live = std::collections::HashSet::new();
    for record in records {
        let (old, new) = match record.event {
            Event::Alloc { address, .. } => (Address::NULL, address),
            Event::Free { address, .. } => (address, Address::NULL),
            Event::Realloc { old, address, .. } => (old, address),
            Event::Incomplete { .. } => panic!("{record:?}"),
            _ => continue,
        };
        assert!(
            (old.is_null() || live.remove(&old)) && (new.is_null() || live.insert(new)),
            "{record:?}"
        );
    }
}

fn pool(recorder: &Recorder) -> (Arena, Pool) {
    let arena = Arena::new(ArenaSettings::default().observer(recorder.observer())).unwrap();
    let pool = Pool::new(&arena, &"mvff".parse().unwrap()).unwrap();
    (arena, pool)
}

/// Runs one test again, in a process of its own with these variables set.
fn rerun(test: &str, variables: &[(&str, &Path)]) {
    let mut command = Command::new(std::env::current_exe().unwrap());
    let output = command
        .args(["--exact", test])
        .envs(variables.iter().copied())
        .output()
        .unwrap();
    assert!(
        output.status.success() && String::from_utf8_lossy(&output.stdout).contains("1 passed"),
        "{output:?}"
    );
}

#[test]
fn an_arena_logs_its_operations_and_failures_with_or_without_detail() {
    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().join("log");
    let mut logs = Vec::new();
    for detail in [true, false] {
        let recorder =
            Recorder::with_settings(&path, RecorderSettings::default().detail(detail)).unwrap();
        let (arena, pool) = pool(&recorder);
        pool.label("nodes");
        let layout = Layout::from_size_align(100, 8).unwrap();
        let block = pool.alloc(layout).unwrap();
        // SAFETY: the block is live, with this layout.
        unsafe { pool.truncate(block, layout, 40) }.unwrap();
        let mut point = pool.allocation_point(Some(Rank::Weak));
        point.reserve(32).unwrap();
        point.commit();
        arena.set_commit_limit(0).unwrap_err();
        recorder.mark("done");
        drop((point, pool, arena, recorder));

        let events: Vec<_> = read(&path).into_iter().map(|record| record.event).collect();
        let end = Address(block.addr().get() as u64 + 40);
        assert!(events.iter().any(
            |event| matches!(*event, Event::Free { address, size: 60, .. } if address == end)
        ));
        assert!(
            events
                .iter()
                .any(|event| matches!(event, Event::PointCreate { rank: Some(3), .. }))
        );
        assert!(events.iter().any(|event| matches!(
            event,
            Event::CommitLimit {
                limit: 0,
                refused: true,
                ..
            }
        )));
        logs.push(names(&path));
    }
    assert!(
        logs[0].contains("extent-grant alloc") && logs[0].contains("buffer-fill reserve"),
        "{}",
        logs[0]
    );
    let plain = "arena-create pool-create label alloc free point-create reserve commit commit-limit mark point-destroy pool-destroy arena-destroy";
    assert_eq!(logs[1], plain);
}

#[test]
fn threads_that_share_a_pool_or_an_allocator_keep_each_address_in_order() {
    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().join("log");
    let recorder = Recorder::create(&path).unwrap();
    let (_arena, pool) = pool(&recorder);
    let wrapped = Recorded::new(Global, &recorder, "global");
    thread::scope(|scope| {
        for allocator in [&pool as &(dyn Allocator + Sync), &wrapped].repeat(4) {
            scope.spawn(move || {
                for _ in 0..10_000 {
                    allocator_api2::vec::Vec::<u8, _>::with_capacity_in(24, allocator)
                        .reserve_exact(2000);
                }
            });
        }
    });
    recorder.finish().unwrap();
    let records = read(&path);
    assert_consistent(&records);
    let count = |name| {
        records
            .iter()
            .filter(|record| record.event.name() == name)
            .count()
    };
    assert_eq!(
        ["alloc", "realloc", "free", "thread-start"].map(count),
        [80_000, 80_000, 80_000, 9]
    );
}

#[test]
fn a_flush_or_a_panic_makes_the_log_readable_while_the_arena_lives() {
    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().join("log");
    let recorder = Recorder::create(&path).unwrap();
    let _alive = pool(&recorder);
    recorder.flush().unwrap();
    assert_eq!(names(&path), "arena-create pool-create incomplete");
    let panicking = panic::AssertUnwindSafe(move || {
        recorder.mark("last words");
        panic::resume_unwind(Box::new(()))
    });
    panic::catch_unwind(panicking).unwrap_err();
    assert_eq!(names(&path), "arena-create pool-create mark incomplete");
}

#[test]
fn a_log_that_cannot_be_written_is_an_error_and_the_program_runs_on() {
    let folder = tempfile::tempdir().unwrap();
    let error = Recorder::create(folder.path().join("no/log")).unwrap_err();
    assert!(error.to_string().contains("no/log"), "{error}");

    let (reader, writer) = std::io::pipe().unwrap();
    let recorder = Recorder::create(format!(
        "/proc/self/fd/{}",
        std::os::fd::AsRawFd::as_raw_fd(&writer)
    ))
    .unwrap();
    drop(reader);
    let (_arena, pool) = pool(&recorder);
    for _ in 0..200_000 {
        drop(allocator_api2::boxed::Box::new_in(1, &pool));
    }
    assert!(
        recorder
            .finish()
            .unwrap_err()
            .to_string()
            .contains("Broken pipe")
    );
}

#[test]
fn a_bump_is_a_pool_with_resets_and_no_empty_blocks() {
    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().join("log");
    let mut bump = RecordedBump::new(
        bumpalo::Bump::new(),
        &Recorder::create(&path).unwrap(),
        "frame",
    );
    assert_eq!(*bump.alloc(7_u64), 7);
    bump.allocate(Layout::new::<()>()).unwrap();
    allocator_api2::vec::Vec::<u8, _>::with_capacity_in(8, &bump).reserve(100);
    bump.reset();
    drop(bump);
    assert_eq!(
        names(&path),
        "pool-create label alloc alloc realloc free pool-reset pool-destroy"
    );
    assert!(read(&path).iter().any(|record| matches!(&record.event, Event::PoolCreate { class, .. } if class.as_bytes() == b"bump")));
}

#[test]
fn the_global_allocator_logs_from_start_to_exit_and_through_thread_destructors() {
    struct PerThread(Vec<u8>);
    impl Drop for PerThread {
        fn drop(&mut self) {
            self.0.reserve_exact(2003);
        }
    }
    thread_local!(static STATE: RefCell<PerThread> = const { RefCell::new(PerThread(Vec::new())) });

    if std::env::var_os("HEAPREPLAY_OUTPUT").is_some() {
        for _ in 0..10 {
            thread::spawn(|| STATE.with_borrow_mut(|state| state.0.reserve_exact(1001)))
                .join()
                .unwrap();
        }
        return;
    }
    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().join("log");
    rerun(
        "the_global_allocator_logs_from_start_to_exit_and_through_thread_destructors",
        &[("HEAPREPLAY_OUTPUT", &path)],
    );
    let records = read(&path);
    assert_consistent(&records);
    let threads = |wanted: u64| {
        let sized = records.iter().filter(|record| matches!(record.event, Event::Alloc { size, .. } | Event::Realloc { size, .. } if size == wanted));
        sized
            .map(|record| record.thread)
            .collect::<std::collections::BTreeSet<_>>()
    };
    assert_eq!((threads(1001).len(), threads(1001)), (10, threads(2003)));
}

#[test]
fn the_global_allocator_follows_forks_and_names_a_child_that_outlives_the_log() {
    if std::env::var_os("HEAPREPLAY_OUTPUT").is_some() {
        let inherited = std::hint::black_box(vec![1_u8; 1001]);
        let (mut parent_gone, parent) = std::io::pipe().unwrap();
        // SAFETY: the children only free, read and exit, which glibc allows after a fork.
        unsafe {
            if libc::fork() == 0 {
                drop(inherited);
                libc::_exit(0);
            }
            libc::wait(std::ptr::null_mut());
            if libc::fork() == 0 {
                drop(parent);
                _ = std::io::Read::read(&mut parent_gone, &mut [0]);
                libc::_exit(0);
            }
        }
        return std::mem::forget((inherited, parent));
    }
    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().join("log");
    rerun(
        "the_global_allocator_follows_forks_and_names_a_child_that_outlives_the_log",
        &[("HEAPREPLAY_OUTPUT", &path)],
    );
    let records = read(&path);
    let inherited = records.iter().find_map(|record| match record.event {
        Event::Alloc {
            address,
            size: 1001,
            ..
        } => Some(address),
        _ => None,
    });
    let frees_it = |record: &Record| matches!(record.event, Event::Free { address, .. } if Some(address) == inherited);
    assert!(
        records
            .iter()
            .any(|record| record.process == 1 && frees_it(record))
    );
    let notes = records.iter().filter_map(|record| match &record.event {
        Event::Note { text, .. } => Some(text.to_string()),
        _ => None,
    });
    let notes: Vec<_> = notes.collect();
    assert!(
        matches!(&notes[..], [note] if note.starts_with("still running")),
        "{notes:?}"
    );
}

#[test]
fn a_command_runs_to_its_end_when_its_collector_panics() {
    if let Some(folder) = std::env::var_os("PANIC_IN") {
        std::env::set_current_dir(folder).unwrap();
        let script = "i=0; while [ $i -lt 50000 ]; do i=$((i+1)); done; echo $i >done";
        let mut watcher = |_: Option<&Record>| panic!("planted");
        let recorder = CommandRecorder {
            path: "log".into(),
            watcher: Some(&mut watcher),
            ..CommandRecorder::default()
        };
        let arguments = ["20", "sh", "-c", script].map(Into::into);
        return drop(recorder.run("timeout".as_ref(), &arguments));
    }
    let folder = tempfile::tempdir().unwrap();
    let mut itself = Command::new(std::env::current_exe().unwrap());
    itself
        .args(["--nocapture", "a_command_runs"])
        .env("PANIC_IN", folder.path());
    assert!(String::from_utf8_lossy(&itself.output().unwrap().stderr).contains("planted"));
    assert_eq!(
        std::fs::read(folder.path().join("done")).unwrap(),
        b"50000\n"
    );
}
