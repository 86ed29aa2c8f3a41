//! valgrind's log, whose calls and results do not always come in pairs.

use crate::{assert_says, notes, refusal, story};

/// The events of these lines of process 5.
fn calls(lines: &[&str]) -> String {
    story(log(lines))[1..].join(",")
}

fn log(lines: &[&str]) -> String {
    lines.iter().map(|line| format!("--5-- {line}\n")).collect()
}

#[test]
fn results_go_to_the_call_that_waits_for_one() {
    let text = "==5== Command: ./a\nworking...--5-- realloc(0x0,40)malloc(40) = 0xA0\n\
                --5-- realloc(0xA0,0)free(0xA0)\n--5--  = 0\n\
                --5-- calloc(4611686018427387903,16)hello\n\
                _ZnwmSt11align_val_t(size 8, al 64) = 0x40\n\
                --5-- malloc(300000000)Warning: set address range perms: large range\n\
                --5--  = 0xB0\n--6-- _ZdlPv(0x40)\n--6-- novel(1) = 7\n";
    let expected = "pid 5 ./a,alloc 0xa0 40,free 0xa0,calloc 0x0 18446744073709551615,\
                    alloc 0x40 8/64,alloc 0xb0 300000000,pid 6,free 0x40,unknown";
    assert_eq!(story(text).join(","), expected);
    assert_eq!(story("--5-- malloc(3)\n"), ["pid 5", "incomplete"]);
    assert_says(notes("==5== Memcheck\n"), "--trace-malloc=yes");
}

#[test]
fn every_spelling_of_an_aligned_call_gives_the_same_block() {
    for call in [
        "memalign(al 64, size 8)",
        "memalign(64, 8)",
        "aligned_alloc(al 64, size 8)",
        "aligned_alloc(64, 8)",
        "posix_memalign(al 64, size 8)",
        "posix_memalign(al 64, size 8)\n--5-- ",
        "posix_memalign(0x1FFF000400, 64, 8)",
        "_ZnamSt11align_val_t(size 8, al 64)",
        "_ZnwmSt11align_val_tRKSt9nothrow_t(8, 64)",
    ] {
        let line = format!("{call} = 0x40");
        assert_eq!(calls(&[&line]), "alloc 0x40 8/64", "{call}");
        assert_eq!(notes(log(&[&line])), "", "{call}");
    }
}

#[test]
fn a_free_may_give_a_size_and_an_alignment() {
    for call in [
        "free_sized(0x40)",
        "free_sized(0x40, 8)",
        "free_aligned_sized(0x40, 8, 64)",
        "_ZdaPvmSt11align_val_t(0x40, 8, 64)",
    ] {
        assert_eq!(calls(&[call]), "free 0x40");
    }
}

#[test]
fn a_repeated_result_is_dropped_even_after_another_threads_call() {
    let lines = [
        "reallocarray(0x0,2,3) = 0x10",
        "malloc(7) = 0x10",
        " = 0x20",
    ];
    assert_eq!(calls(&lines), "realloc 0x0 0x10 6,alloc 0x20 7");
}

#[test]
fn a_result_that_two_threads_wait_for_makes_the_figures_approximate() {
    assert_eq!(notes(log(&["malloc(1)malloc(2) = 0x10", " = 0x20"])), "");
    let both_wait = log(&["malloc(1)malloc(2)free(0x0)", " = 0x10", " = 0x20"]);
    assert_says(notes(both_wait), "~Several threads");
}

#[test]
fn calls_that_never_get_a_result_are_left_out_however_many_they_are() {
    let mut lines = vec!["posix_memalign(al 64, size 10)"; 2000];
    // The result is that of another thread's malloc.
    lines[0] = "malloc(1)posix_memalign(al 64, size 10)";
    lines.insert(1, " = 0x10");
    lines.push("aligned_alloc(al 64, size 10)free(0x40)");
    assert_eq!(calls(&lines), "alloc 0x10 1,free 0x40");
    assert_says(
        notes(log(&lines)),
        "~valgrind did not log the result of posix_memalign or aligned_alloc (2001 lines, from \
         line 1), so those blocks, 20010 bytes",
    );
}

#[test]
fn a_result_after_a_rejected_call_is_vallocs() {
    let lines = ["calloc(9223372036854775807,16) = 0x1000"];
    let expected = "calloc 0x0 18446744073709551615,alloc 0x1000 0/4096";
    assert_eq!(calls(&lines), expected);
    assert_says(notes(log(&lines)), "~valgrind logs only the result");
}

#[test]
fn a_summary_that_counts_more_than_the_log_shows_gets_a_note() {
    let with_summary = |allocs| {
        let calls = log(&["malloc(1) = 0x10"; 1000]);
        let summary = format!("total heap usage: {allocs} allocs, 0 frees, 9 bytes allocated");
        notes(format!("==5== Command: a\n{calls}==5==   {summary}\n"))
    };
    assert_eq!(with_summary("1,000"), "");
    assert_says(
        with_summary("1,001"),
        "~valgrind's summary of process 5 counts 1001 allocations and 0 frees, but the log shows \
         1000 and 0",
    );
}

#[test]
fn a_verbose_message_is_no_call() {
    let lines = [
        "free(0x10)",
        "summarise_context(loc_start = 0x10): cannot summarise(why=1):",
    ];
    assert_eq!(calls(&lines), "free 0x10");
}

#[test]
fn a_log_that_processes_wrote_over_is_refused_with_the_remedy() {
    let text = "--5-- malloc(56) = 0x--6-- free(0x10)\n";
    assert_says(refusal(text), "--log-file=NAME.%p");
}
