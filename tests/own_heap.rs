//! Heaps of the user's own, through the adapter's functions in `heapreplay.h`.

use std::fs;
use std::process::Command;

use serde_json::Value;

use crate::planted;
use crate::support::{Ran, Scratch, repository};

const SHARED: [&str; 2] = ["-shared", "-fPIC"];

/// Builds the example's heap as `name`, with one piece of its source or its adapter's replaced.
fn build_example(scratch: &Scratch, name: &str, (old, new): (&str, &str), flags: &[&str]) {
    let read = |file| fs::read_to_string(repository(&format!("replay/examples/own_heap/{file}")));
    let [header, heap, adapter] = ["heap.h", "heap.c", "adapter.c"].map(|it| read(it).unwrap());
    let source = header + &(heap + &adapter).replace("#include \"heap.h\"", "");
    assert!(source.contains(old), "{old}");
    scratch.write("edited.c", source.replacen(old, new, 1));
    let path = scratch.path("edited.c");
    scratch.compile(path.to_str().unwrap(), name, &[&SHARED, flags].concat());
}

fn with_example() -> Scratch {
    let scratch = Scratch::new();
    build_example(&scratch, "libmine.so", ("", ""), &[]);
    planted::write(&scratch, "churn.evlog", &planted::churn(3000));
    scratch
}

fn with_pools(flags: &[&str]) -> Scratch {
    let (scratch, include) = (Scratch::new(), repository("recorder/include"));
    let include = ["-Werror", "-I", include.to_str().unwrap()];
    let flags = [&SHARED[..], &include, flags].concat();
    scratch.compile("adapted_pools.c", "libpools.so", &flags);
    scratch
}

/// What a command prints, on both streams.
#[track_caller]
fn said(scratch: &Scratch, command: &str, status: i32) -> String {
    let ran = scratch
        .replay(&Vec::from_iter(command.split(' ')))
        .expect(status);
    ran.stdout + &ran.stderr
}

#[track_caller]
fn says(scratch: &Scratch, command: &str, status: i32, expected: &str) {
    let said = said(scratch, command, status);
    assert!(said.contains(expected), "no `{expected}` in:\n{said}");
}

#[track_caller]
fn json(scratch: &Scratch, command: &str, status: i32) -> Value {
    let words = Vec::from_iter(command.split(' ').chain(["--json"]));
    scratch.replay(&words).expect(status).json()
}

#[test]
fn the_footprint_is_exact_and_eight_more_bytes_for_each_block_fail_the_gate() {
    let scratch = with_example();
    scratch.write(
        "two.txt",
        "alloc address=0x10 size=20\nalloc address=0x40 size=8\n",
    );
    // The heap's own 8 bytes, and a header before each block.
    let run = json(&scratch, "run two.txt -a ./libmine.so --verify", 0);
    assert_eq!(run["peak_footprint_bytes"], 8 + (8 + 24) + (8 + 8));

    said(&scratch, "check churn.evlog -a ./libmine.so --bless", 0);
    says(&scratch, "check churn.evlog -a ./libmine.so", 0, "1 passed");
    build_example(&scratch, "libmine.so", ("", ""), &["-DPADDING=8"]);
    let change = &json(&scratch, "check churn.evlog -a ./libmine.so", 1)["traces"][0]["changes"][0];
    assert_eq!(
        [&change["figure"], &change["judgement"]],
        ["peak_footprint_bytes", "worse"]
    );
}

#[test]
fn a_heap_that_grows_between_its_furthest_blocks_fails_the_gate() {
    let scratch = Scratch::new();
    let small = (1..=4000).map(|it| format!("alloc address={:#x} size=64\n", it * 64));
    let large = "alloc address=0x1000000 size=2000000\n".to_owned();
    scratch.write("scattered.txt", large + &String::from_iter(small));
    scratch.write("replay-check.toml", "[tolerance]\nplacements = \"any\"\n");
    scratch.compile("buddy_heap.c", "libbuddy.so", &SHARED);
    said(&scratch, "check scattered.txt -a ./libbuddy.so --bless", 0);
    let padded = [&SHARED[..], &["-DPADDING=8"]].concat();
    scratch.compile("buddy_heap.c", "libbuddy.so", &padded);
    let checked = json(&scratch, "check scattered.txt -a ./libbuddy.so", 1);
    let change = &checked["traces"][0]["changes"][0];
    assert_eq!(
        [&change["figure"], &change["judgement"]],
        ["peak_page_bytes", "worse"]
    );
}

#[test]
fn a_heap_is_held_to_what_it_declares_unless_the_log_names_an_alignment() {
    let scratch = with_example();
    let ignoring = (
        "align <= HEAP_ALIGN ? heap_alloc(heap, size) : NULL",
        "heap_alloc(heap, size)",
    );
    build_example(&scratch, "libmine.so", ignoring, &[]);
    let calls =
        |align| format!("alloc address=0x10 size=16\nalloc address=0x40 size=16 align={align}\n");
    scratch.write("plain.txt", calls(0));
    scratch.write("named.txt", calls(16));
    said(&scratch, "run plain.txt -a ./libmine.so --verify", 0);
    says(
        &scratch,
        "run named.txt -a ./libmine.so --verify",
        1,
        "8 past a multiple of 16",
    );
    build_example(
        &scratch,
        "libmine.so",
        ignoring,
        &["-Dheapreplay_heap_alignment=unused"],
    );
    says(
        &scratch,
        "run plain.txt -a ./libmine.so --verify",
        1,
        "8 past a multiple of 16",
    );
    build_example(
        &scratch,
        "libmine.so",
        ("return HEAP_ALIGN", "return 12"),
        &[],
    );
    says(
        &scratch,
        "run plain.txt -a ./libmine.so",
        2,
        "returns 12, which is not a power of two",
    );
}

#[test]
fn a_heap_that_leaves_its_buffer_fails() {
    let scratch = with_example();
    scratch.write("one.txt", "alloc address=0x10 size=16\n");
    for (size, offset, expected) in [
        ("4K", "size", "SIGSEGV"),
        ("4K", "-1", "SIGSEGV"),
        ("1000", "size", "wrote past the end"),
    ] {
        let stray = format!("((volatile char *)memory)[{offset}] = 0; return heap_init(");
        build_example(&scratch, "libmine.so", ("return heap_init(", &stray), &[]);
        says(
            &scratch,
            &format!("run one.txt -a ./libmine.so:heap={size}"),
            1,
            expected,
        );
    }
}

#[test]
fn half_an_adapter_is_refused_with_the_names_that_it_lacks() {
    let scratch = with_example();
    for (renaming, expected) in [
        ("free=other", "but not heapreplay_heap_free;"),
        (
            "init=other",
            "but not heapreplay_heap_init or heapreplay_heap_create;",
        ),
        (
            "alignment=heapreplay_heap_fill",
            "but not heapreplay_heap_free_part;",
        ),
        ("alignment=heapreplay_heap_create", "exports both"),
    ] {
        build_example(
            &scratch,
            "libmine.so",
            ("", ""),
            &[&format!("-Dheapreplay_heap_{renaming}")],
        );
        says(&scratch, "run churn.evlog -a ./libmine.so", 2, expected);
    }
}

#[test]
fn every_command_that_takes_an_allocator_takes_an_adapter() {
    let scratch = with_example();
    let compared = json(
        &scratch,
        "compare churn.evlog -a ./libmine.so -a mvff --memory-only",
        0,
    );
    assert!(compared["results"][0]["peak_footprint_bytes"].is_u64());
    assert_eq!(compared["results"][0]["mode"], "serial");
    says(
        &scratch,
        "report churn.evlog -a ./libmine.so -o page.html",
        0,
        "./libmine.so",
    );
    let page = fs::read_to_string(scratch.path("page.html")).unwrap();
    assert!(page.contains("your own heaps") && !page.contains("pool classes, which"));
    says(
        &scratch,
        "tune churn.evlog -a ./libmine.so --time-limit 600",
        0,
        "Tried 2 set-ups",
    );

    let overlapping = (
        "return chunk + 1;",
        "return size == 3333 ? (void *)(heap + 2) : chunk + 1;",
    );
    build_example(&scratch, "libmine.so", overlapping, &[]);
    planted::write_deep_trace(&scratch, 1000, false);
    let shrunk = json(
        &scratch,
        "shrink deep.evlog -a ./libmine.so -o small.txt",
        0,
    );
    assert_eq!(
        (&shrunk["finding"]["kind"], &shrunk["events"]),
        (&"overlap".into(), &2.into())
    );
}

#[test]
fn fuzz_finds_the_faults_of_a_tiny_heap_and_its_programs_call_the_adapter() {
    let scratch = with_example();
    let fuzz = "fuzz -a ./libfaulty.so:heap=2K --seed 1 --max-failures 1 --time-limit 600";
    for (old, new, kinds) in [
        (
            "    if (before) merge(heap, before);",
            "",
            &["lost_space"][..],
        ),
        (
            "    if (size > heap->size) return NULL;",
            "",
            &["broken_contract"],
        ),
        (
            "size + PADDING",
            "size - (size == 17)",
            &["overlap", "overwritten", "lost_contents"],
        ),
    ] {
        build_example(&scratch, "libfaulty.so", (old, new), &[]);
        let failure = &json(&scratch, fuzz, 1)["failures"][0];
        assert!(
            kinds.contains(&failure["finding"]["kind"].as_str().unwrap()),
            "{failure}"
        );
        let program = scratch.path(failure["files"][1].as_str().unwrap());
        for (library, status) in [("libfaulty.so", 1), ("libmine.so", 0)] {
            let library = scratch.path(library);
            scratch.compile(
                program.to_str().unwrap(),
                "test",
                &[library.to_str().unwrap()],
            );
            Ran::from(Command::new(scratch.path("test")).output().unwrap()).expect(status);
        }
    }
    says(
        &scratch,
        "fuzz -a ./libmine.so:heap=2K --seed 1 --time-limit 1",
        0,
        "No faults found",
    );
}

const POOL_LOG: &str = "\
arena-create arena=0x1 class=client size=65536 grain=4096
arena-extend arena=0x1 size=8192
commit-limit arena=0x1 limit=524288
spare-limit arena=0x1 limit=100
spare-fraction arena=0x1 fraction=0.5
pool-create pool=0x2 arena=0x1 class=mvff:extend-by=4096,align=8
pool-create pool=0x3
alloc pool=0x3 address=0x500 size=100
pool-reset pool=0x3
alloc pool=0x2 address=0x100 size=200
free pool=0x2 address=0x1a0 size=40
point-create point=0x4 pool=0x2
reserve point=0x4 address=0x1000 size=96
commit point=0x4
point-destroy point=0x4
arena-destroy arena=0x1
";

#[test]
fn arenas_limits_points_truncation_and_resets_reach_the_adapter() {
    let scratch = with_pools(&[]);
    scratch.write("pools.txt", POOL_LOG);
    let ran = scratch.replay(&[
        "check",
        "pools.txt",
        "-a./libpools.so:x=1,y",
        "--verify-only",
    ]);
    assert_eq!(
        ran.expect(0).stderr,
        "client 69632\nextend 8192\ncommit limit 524288\nspare limit 100\nspare percent 50\n\
         create in arena as mvff:extend-by=4096,align=8 with x=1,y\ncreate in nothing as  with x=1,y\n\
         reset with 0\nfree part 40\nfill 96\nfree part 4000\ndestroy with 256\narena destroy 0\n"
    );
    let run = json(&scratch, "run pools.txt -a ./libpools.so", 0);
    let of_pool = |index: usize| &run["pools"][index]["peak_footprint_bytes"];
    assert_eq!(
        [&run["peak_footprint_bytes"], of_pool(0), of_pool(1)],
        [4256, 4256, 100]
    );

    for (old, new, kind) in [
        ("524288", "13", "refused_limit"),
        ("size=100", "size=777", "broken_invariant"),
    ] {
        scratch.write("pools.txt", POOL_LOG.replace(old, new));
        assert_eq!(
            json(&scratch, "run pools.txt -a ./libpools.so --verify", 1)["finding"]["kind"],
            kind
        );
    }
    says(
        &scratch,
        "fit pools.txt -a ./libpools.so",
        2,
        "has no buffer to size",
    );
}

#[test]
fn a_heap_that_says_it_is_thread_safe_is_raced() {
    let calls = |thread| {
        format!(
            "thread={thread} alloc pool=0x2 address=0x10 size=24\nthread={thread} free pool=0x2 address=0x10\n"
        )
    };
    let trace = "pool-create pool=0x2\n".to_owned() + &calls(1) + &calls(2);
    let (sound, racy) = (
        with_pools(&["-DTHREADS"]),
        with_pools(&["-DTHREADS", "-DUNLOCKED"]),
    );
    [&sound, &racy]
        .iter()
        .for_each(|it| it.write("threads.txt", &trace));
    assert_eq!(
        json(&sound, "run threads.txt -a ./libpools.so --verify", 0)["mode"],
        "threads"
    );
    let check = [
        "check",
        "threads.txt",
        "-a./libpools.so",
        "--verify-only",
        "--race",
    ];
    assert!((0..10).any(|_| racy.replay(&check).status == Some(1)));
}

#[test]
fn a_sound_heap_passes_a_trace_whose_forked_child_is_larger_and_has_threads() {
    let trace = "process-start pid=100 command=server
        alloc address=0x10 size=24
        process=1 process-start pid=101 parent=0 forked command=server
        process=1 thread=1 alloc address=0x1000000 size=4000000
        process=1 thread=2 free address=0x1000000
        process=1 process-end status=0
        process=0 process-end status=0";
    let (in_buffer, with_locks) = (with_example(), with_pools(&["-DTHREADS"]));
    for (scratch, heap) in [(in_buffer, "libmine"), (with_locks, "libpools")] {
        scratch.write("forks.txt", trace);
        let check = format!("check forks.txt -a ./{heap}.so --verify-only");
        said(&scratch, &check, 0);
        if heap == "libmine" {
            let fitted = json(
                &scratch,
                "fit forks.txt -a ./libmine.so --time-limit 0.1",
                0,
            );
            let size = fitted["results"][0]["smallest_heap_bytes"]
                .as_u64()
                .unwrap();
            assert!((4_000_024..4_001_000).contains(&size), "{fitted:#}");
        }
    }
}

#[test]
fn fit_gives_the_size_that_works_where_the_next_below_fails() {
    let scratch = with_example();
    planted::write(&scratch, "churn.evlog", &planted::churn(300));
    let fitted = json(
        &scratch,
        "fit churn.evlog -a ./libmine.so -a mvff --time-limit 0.2",
        0,
    );
    for (index, (heap, unit)) in [("./libmine.so", 8), ("mvff", 4096)]
        .into_iter()
        .enumerate()
    {
        let result = &fitted["results"][index];
        let size = result["smallest_heap_bytes"].as_u64().unwrap();
        assert!(size > fitted["peak_live_bytes"].as_u64().unwrap() && size.is_multiple_of(unit));
        said(
            &scratch,
            &format!("run churn.evlog -a {heap}:heap={size}"),
            0,
        );
        let below = json(
            &scratch,
            &format!("run churn.evlog -a {heap}:heap={}", size - unit),
            1,
        );
        assert_eq!(below["finding"]["event"], result["fails_below"]["event"]);
    }
    let unrecorded = (
        "align <= HEAP_ALIGN ? heap_alloc(heap, size) : NULL",
        "(char *)heap + 16",
    );
    build_example(&scratch, "libmine.so", unrecorded, &[]);
    scratch.write(
        "two.txt",
        "alloc address=0x10 size=20\nalloc address=0x40 size=8\n",
    );
    says(
        &scratch,
        "fit two.txt -a ./libmine.so --time-limit 0.01",
        1,
        "overlaps",
    );
}
