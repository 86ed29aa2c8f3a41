//! The log and the cached library, when the disk or other users get in the way.

use std::fs::{self, Permissions};
use std::os::unix::fs::PermissionsExt;

use super::log::{Log, MARKED, build};
use super::{shell, start_until_ready};
use crate::support::Ran;

#[test]
fn on_a_full_disk_the_program_finishes_and_the_log_so_far_replays() {
    let scratch = build("calls.c");
    // The first run stores the library, which is larger than the limit.
    let script =
        "$REPLAY record ./app few 2>/dev/null; ulimit -f 300; exec $REPLAY record ./app noisy";
    let ran = Ran::from(shell(&scratch, script).output().unwrap()).expect(0);
    assert_eq!(ran.stdout, "done\n");
    assert_eq!(
        ran.stderr.matches("cannot be written").count(),
        1,
        "{ran:?}"
    );
    assert!(ran.stderr.contains(", incomplete)"), "{ran:?}");
    let run = scratch.replay(&["app.evlog", "--json"]).expect(0).json();
    assert_eq!(run["complete"], false);
    assert!(run["allocs"].as_u64() > Some(1000), "{run}");
    let log = Log::read(&scratch.path("app.evlog"));
    let held: usize = ["alloc", "free", "realloc"]
        .map(|name| log.count(name))
        .iter()
        .sum();
    let summary = ran.stderr.replace(',', "");
    assert!(
        summary.contains(&format!("Recorded {held} calls")),
        "{held}: {ran:?}"
    );
}

#[test]
fn a_second_recording_to_one_name_adds_its_pid() {
    let scratch = build("calls.c");
    let first = start_until_ready(scratch.command(&["record", "./app", "pausing"]));
    let second = Ran::from(
        shell(&scratch, "echo $$; exec $REPLAY record ./app few")
            .output()
            .unwrap(),
    )
    .expect(0);
    assert!(first.wait_with_output().unwrap().status.success());
    let name = format!("app.{}.evlog", second.stdout.trim());
    assert!(
        second.stderr.contains("another recording")
            && second.stderr.ends_with(&format!("replay {name}\n"))
    );
    assert_eq!(Log::complete(&scratch.path(&name)).frees(MARKED).len(), 10);
    assert_eq!(
        Log::complete(&scratch.path("app.evlog"))
            .frees(MARKED)
            .len(),
        201_000
    );
}

#[test]
fn a_size_limit_keeps_two_pieces_that_each_replay_alone() {
    let scratch = build("calls.c");
    scratch
        .replay(&["record", "--max-size", "32K", "./app", "noisy"])
        .expect(0);
    let files = fs::read_dir(scratch.path("."))
        .unwrap()
        .map(|file| file.unwrap().file_name().into_string().unwrap());
    let pieces: Vec<_> = files
        .filter(|name| name.starts_with("app.evlog."))
        .collect();
    assert_eq!(pieces.len(), 2);
    for name in pieces.iter().map(String::as_str).chain(["app.evlog"]) {
        assert!(scratch.path(name).metadata().unwrap().len() <= 32 << 10);
        assert_eq!(
            scratch.replay(&[name, "--json"]).expect(0).json()["unmatched_frees"],
            0
        );
    }
}

#[test]
fn a_mistake_in_the_command_costs_no_file() {
    let scratch = build("calls.c");
    scratch.write("old.evlog", "precious");
    scratch.write("dos", "#!/bin/sh\r\n");
    fs::set_permissions(scratch.path("dos"), Permissions::from_mode(0o755)).unwrap();
    scratch.compile(
        "record/calls.c",
        "musl",
        &["-Wl,--dynamic-linker=/lib/ld-musl-x86_64.so.1"],
    );
    for (command, cause) in [("./dos", r#""/bin/sh\r""#), ("./musl", "uses musl")] {
        let ran = scratch
            .replay(&["record", "-o", "old.evlog", command])
            .expect(125);
        assert!(ran.stderr.contains(cause), "{ran:?}");
    }
    for command in [&["./missing"][..], &["missing"], &["./app", "old.evlog"]] {
        let ran = scratch
            .replay(&[&["record", "-o", "old.evlog"], command].concat())
            .expect(125);
        assert!(ran.stderr.contains(command[command.len() - 1]), "{ran:?}");
    }
    assert_eq!(fs::read(scratch.path("old.evlog")).unwrap(), b"precious");
    let ran = scratch
        .replay(&["record", "-o", "no/folder", "./app", "noisy"])
        .expect(125);
    assert!(
        ran.stdout.is_empty() && ran.stderr.contains("no/folder"),
        "{ran:?}"
    );
}

#[test]
fn the_log_never_holds_the_environment() {
    let scratch = build("calls.c");
    let mut command = scratch.command(&["record", "./app", "few"]);
    Ran::from(command.env("TOKEN", "hunter2").output().unwrap()).expect(0);
    let text = scratch.replay(&["dump", "app.evlog"]).expect(0).stdout;
    assert!(
        text.contains("./app few") && !text.contains("hunter2"),
        "{text}"
    );
}

#[test]
fn the_library_is_only_loaded_from_where_no_other_user_can_swap_it() {
    let scratch = build("calls.c");
    let library_with = |home: Option<&str>| {
        let mut command = scratch.command(&["record", "/bin/sh", "-c", "echo $LD_PRELOAD"]);
        command.env_clear().env("TMPDIR", scratch.path("tmp"));
        command.envs(home.map(|home| ("HOME", scratch.path(home))));
        std::path::PathBuf::from(Ran::from(command.output().unwrap()).expect(0).stdout.trim())
    };
    for (folder, mode) in [
        (".", 0o700),
        ("tmp", 0o1777),
        ("home", 0o755),
        ("open", 0o777),
        ("a space", 0o700),
    ] {
        fs::create_dir_all(scratch.path(folder)).unwrap();
        fs::set_permissions(scratch.path(folder), Permissions::from_mode(mode)).unwrap();
    }
    for unfit in [None, Some("open"), Some("a space")] {
        assert!(library_with(unfit).starts_with(scratch.path("tmp")));
    }
    let library = library_with(Some("home"));
    let folder = scratch.path("home/.cache/heapreplay");
    assert_eq!(library.parent(), Some(&*folder));
    assert_eq!(
        folder.metadata().unwrap().permissions().mode() & 0o777,
        0o700
    );

    let contents = fs::read(&library).unwrap();
    fs::write(&library, "tampered").unwrap();
    assert!(fs::read(library_with(Some("home"))).unwrap() == contents);
    fs::set_permissions(&folder, Permissions::from_mode(0o777)).unwrap();
    assert!(library_with(Some("home")).starts_with(scratch.path("tmp")));
}
