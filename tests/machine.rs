//! A replay is as on the recorded machine, or as on the one that the user asks about.

use serde_json::json;

use crate::measure::{MIB, alloc, compare, free, scratch_with};
use crate::support::{Ran, Scratch};

/// The start of a log from a machine with this one's pages.
fn host(online: u64, allowed: u64, mode: &str) -> String {
    // SAFETY: it only asks.
    let page = unsafe { libc::sysconf(libc::_SC_PAGESIZE) };
    format!(
        "host cores={online} huge_pages={mode} page_size={page}\nmachine cores={allowed} huge_pages={mode}\n"
    )
}

/// Forty threads that are all alive at once.
fn crowd(start: &str) -> Scratch {
    let blocks = (0..80).map(|block| alloc(block % 40, block, 100));
    let scratch = scratch_with(&(start.to_owned() + &String::from_iter(blocks)));
    scratch.compile("curious_malloc.c", "curious.so", &["-shared", "-fPIC"]);
    scratch
}

fn ask(scratch: &Scratch, flags: &[&str]) -> Ran {
    compare(
        scratch,
        &["./curious.so"],
        &[flags, &["--memory-only", "--json"]].concat(),
    )
    .expect(0)
}

#[test]
fn a_library_finds_the_recorded_cores_however_it_asks() {
    let scratch = crowd(&host(3, 1, "never"));
    let arenas = |said: &str| {
        (0..)
            .take_while(|it| said.contains(&format!("Arena {it}:")))
            .count()
    };
    let said = ask(&scratch, &[]).stderr;
    assert!(
        said.contains("allowed 1, on one of them 1, online 3\n"),
        "{said}"
    );
    // Some versions of glibc count the allowed cores.
    assert!([9, 24].contains(&arenas(&said)), "{said}");
    for (cores, count) in [("1", 9), ("4", 32)] {
        let said = ask(&scratch, &["--cores", cores]).stderr;
        assert!(said.contains(&format!(
            "allowed {cores}, on one of them 1, online {cores}\n"
        )));
        assert_eq!(arenas(&said), count);
    }
    let said = ask(&crowd("machine cores=600\nmachine cores=1\n"), &[]).stderr;
    assert!(
        said.contains("allowed 600, on one of them 1, online 600\n"),
        "{said}"
    );
}

#[test]
fn a_library_may_start_a_program_and_has_the_recorded_cores_under_a_debugger_too() {
    let scratch = crowd(&host(700, 700, "never"));
    let said = || {
        scratch
            .replay(&["t.txt", "-a", "./curious.so:START=1", "--in-process"])
            .expect(0)
            .stderr
    };
    assert!(said().contains("allowed 700"));
    // By a small chance, a child has its C library where ours is, and so is caught by the filter.
    assert!((0..8).any(|_| said().contains("the child gave 7")));
}

#[test]
fn a_library_gets_the_recorded_huge_pages_or_there_is_no_verdict() {
    let here = std::fs::read_to_string("/sys/kernel/mm/transparent_hugepage/enabled");
    let scratch = crowd(&host(2, 2, "always"));
    let can_have_them = ask(&scratch, &[]).json()["machine"]["shortfall"].is_null();
    assert_eq!(can_have_them, here.is_ok_and(|it| !it.contains("[never]")));
    for (flags, file, [default, asked]) in [
        (&[][..], "[always] madvise never", [1, 1]),
        (
            &["--huge-pages", "madvise"],
            "always [madvise] never",
            [0, 1],
        ),
        (&["--huge-pages", "NEVER"], "always madvise [never]", [0, 0]),
    ] {
        let ran = ask(&scratch, flags);
        let given = format!(
            "mode {file}\nhuge pages for mmap {default}, brk {default}, on request {asked}\n"
        );
        match can_have_them {
            true => assert!(ran.stderr.contains(&given), "{}", ran.stderr),
            false => assert_eq!(ran.json()["machine"]["shortfall"].is_null(), asked == 0),
        }
    }
    let refusing = crowd(&(host(2, 2, "madvise") + "machine cores=2 huge_pages=never\n"));
    let said = ask(&refusing, &["--huge-pages", "always"]).stderr;
    assert!(said.contains("mmap 0, brk 0, on request 0"), "{said}");
    let by_mimalloc =
        "allocator-setting name=MIMALLOC_ALLOW_THP value=0\nmachine huge_pages=never\n";
    let on = |version| {
        format!("allocator name=mimalloc version={version} path=x\nmachine huge_pages=never\n")
    };
    for (events, is_by_program) in [
        (by_mimalloc, false),
        (&on("2.1.7"), false),
        (&on("2.2.4"), true),
    ] {
        let object = ask(&crowd(&(host(2, 2, "always") + events)), &[]).json();
        assert_eq!(object["machine"]["refuses_huge_pages"], is_by_program);
    }
}

#[test]
fn another_page_size_gets_no_verdict_on_memory_and_a_line_that_says_where_to_run() {
    let scratch = scratch_with(&("host page_size=262144\n".to_owned() + &alloc(0, 0, MIB)));
    let said = compare(&scratch, &["system", "mvff"], &["--memory-only"])
        .expect(0)
        .stdout;
    assert!(
        said.contains("No verdict on memory")
            && said.contains("a machine that has pages of 256 KiB"),
        "{said}"
    );
    let object = compare(&scratch, &["system", "mvff"], &["--memory-only", "--json"]).json();
    assert_eq!(
        [&object["leanest"], &object["deploy"]],
        [&json!([]), &json!(null)]
    );
}

#[test]
fn a_what_if_says_so_and_is_not_held_against_the_recording() {
    let log = host(700, 3, "never") + "allocator name=system\nusage peak_heap=1048576\n";
    let scratch = scratch_with(&(log + &alloc(0, 0, MIB)));
    let said = |flags: &[&str]| {
        compare(&scratch, &["system"], &[flags, &["--runs", "1"]].concat())
            .expect(0)
            .stdout
    };
    let (recorded, what_if) = (said(&[]), said(&["--cores", "900"]));
    assert!(recorded.contains("as on the recorded machine, with 3 cores of 700 and huge pages `never`. Times are from this machine"), "{recorded}");
    assert!(recorded.contains("Self-check on system"), "{recorded}");
    assert!(
        what_if.contains("What if: memory is as with 900 cores")
            && !what_if.to_lowercase().contains("self-check"),
        "{what_if}"
    );
}

#[test]
fn a_launched_trial_has_the_cores_of_the_search_and_fewer_arenas_are_not_called_free() {
    let turn = |thread| alloc(thread, thread, 100) + &free(thread, thread);
    let scratch = scratch_with(&String::from_iter([0, 1, 0, 1].map(turn)));
    scratch.write("launch", "echo \"$@\" >>launched; exec \"$@\"\n");
    let flags = [
        "--vary",
        "MALLOC_ARENA_MAX=1",
        "--launcher",
        "sh launch",
        "--max-slowdown",
        "10000",
    ];
    let what_if = ["--cores", "900", "--huge-pages", "never"];
    let said = scratch
        .replay(&[&["tune", "t.txt", "-a", "system"], &flags[..], &what_if].concat())
        .expect(0)
        .stdout;
    assert!(said.contains("%) or more"), "{said}");
    let launched = std::fs::read_to_string(scratch.path("launched")).unwrap();
    assert!(
        launched
            .lines()
            .all(|it| it.contains("--cores=900 --huge-pages=never")),
        "{launched}"
    );
}
