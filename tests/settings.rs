//! Settings that do nothing, and those that come from the user's own environment.

use serde_json::json;

use crate::support::{Ran, Scratch};

const INHERITING: &str = "system (with MALLOC_ARENA_MAX=1 from the environment)";

fn replay(args: &[&str], environment: &[(&str, &str)]) -> Ran {
    let scratch = Scratch::new();
    scratch.write("t.txt", "alloc address=0x10 size=16\n");
    let mut command = scratch.command(args);
    command.env_clear().envs(environment.iter().copied());
    Ran::from(command.output().unwrap()).expect(0)
}

#[test]
fn a_row_whose_setting_does_nothing_is_marked_and_not_ranked() {
    for (settings, meant) in [
        ("MALLOC_MMAP_THRESHOLD=64", "MALLOC_MMAP_THRESHOLD_=64"),
        (
            "MALLOC_MMAP_THRESHOLD_=16M",
            "MALLOC_MMAP_THRESHOLD_=16777216",
        ),
        ("MALLOC_CONF=narenas:1", "-a jemalloc:MALLOC_CONF=narenas:1"),
        (
            "GLIBC_TUNABLES=glibc.malloc.arenamax=1",
            "GLIBC_TUNABLES=glibc.malloc.arena_max=1",
        ),
        (
            "GLIBC_TUNABLES=glibc.malloc.top_pad=0,glibc.malloc.arena_max=1",
            "GLIBC_TUNABLES=glibc.malloc.top_pad=0:glibc.malloc.arena_max=1",
        ),
    ] {
        let bad = format!("system:{settings}");
        let args = [
            "compare", "t.txt", "--runs", "1", "-a", "system", "-a", &bad,
        ];
        let ran = replay(&args, &[]);
        assert!(
            ran.stderr.contains(&format!("did you mean {meant}?")),
            "{ran:?}"
        );
        assert!(ran.stdout.contains(&format!("{bad} (!)")), "{ran:?}");
        assert!(!ran.stdout.contains("Verdict"), "{ran:?}");
        let object = replay(&[&args[..], &["--json"]].concat(), &[]).json();
        let ineffective = |row: usize| object["results"][row]["setup"]["ineffective"].clone();
        assert!(
            ineffective(0) == json!([]) && ineffective(1)[0].is_string(),
            "{object}"
        );
        assert_eq!(
            (&object["fastest"], &object["smallest"]),
            (&json!([]), &json!([]))
        );
    }
}

#[test]
fn the_users_own_variable_shows_in_the_row_of_each_command() {
    let own = [("MALLOC_ARENA_MAX", "1"), ("MALLOC_CONF", "narenas:1")];
    for (command, row) in [
        (&["run", "t.txt", "-a", "system"][..], ""),
        (
            &["compare", "t.txt", "-a", "system", "--runs", "1"],
            "/results/0",
        ),
        (&["check", "t.txt", "-a", "system", "--bless"], ""),
    ] {
        let ran = replay(command, &own);
        assert!(
            ran.stdout.contains(INHERITING) && ran.stderr.is_empty(),
            "{ran:?}"
        );
        let object = replay(&[command, &["--json"]].concat(), &own).json();
        let row = object.pointer(row).unwrap();
        assert_eq!(row["allocator"], "system");
        assert_eq!(row["setup"]["inherited"], json!(["MALLOC_ARENA_MAX=1"]));
        assert_eq!(row["setup"]["family"], "glibc");
    }
}

#[test]
fn the_users_own_variable_is_checked_and_each_warning_comes_once() {
    let ran = replay(
        &["t.txt", "-a", "system", "--verify"],
        &[("MALLOC_TOP_PAD", "0")],
    );
    assert_eq!(
        ran.stderr
            .matches("did you mean MALLOC_TOP_PAD_=0?")
            .count(),
        1,
        "{ran:?}"
    );
}
