//! `replay run --verify`, and the histories that come with a failure.

use crate::planted;
use crate::support::Scratch;

/// `.ci/slow/planted-faults` does the same with a million events.
fn is_caught_and_shrunk(fault: &str) {
    let scratch = planted::with_library();
    let trigger = planted::write_deep_trace(&scratch, 3000, fault == "lost_contents");
    let allocator = format!("./libplanted.so:FAULT={fault}");
    let kind = if fault == "wild" { "crash" } else { fault };
    let timeout = if fault == "hang" { "2" } else { "60" };
    let on_faulty = |args: &[&str]| {
        scratch.replay(&[args, &["-a", &allocator, "--timeout", timeout, "--json"]].concat())
    };

    let caught = on_faulty(&["deep.evlog", "--verify"]).expect(1).json();
    assert_eq!(caught["finding"]["kind"], kind, "{caught:#}");
    assert_eq!(caught["finding"]["event"], trigger, "{caught:#}");

    let shrunk = on_faulty(&["shrink", "deep.evlog", "-o", "small.txt"])
        .expect(0)
        .json();
    assert_eq!(
        shrunk["events"],
        if fault == "lost_contents" { 5 } else { 4 },
        "{shrunk:#}"
    );
    assert_eq!(shrunk["finished"], true);
    let again = on_faulty(&["small.txt", "--verify"]).expect(1).json();
    assert_eq!(again["finding"]["kind"], kind);
    scratch
        .replay(&["small.txt", "--verify", "-a", "./libplanted.so"])
        .expect(0);
}

macro_rules! each_fault {
    ($($fault:ident)*) => {
        mod is_caught_at_its_event_and_shrunk {
            $(#[test]
            fn $fault() {
                super::is_caught_and_shrunk(stringify!($fault));
            })*
        }
    };
}

each_fault!(overlap misaligned not_zeroed lost_contents overwritten failed_call crash wild hang);

const POOLS: &str = "\
evlog-text 1
arena-create arena=0xa class=vm size=268435456
pool-create pool=0xb arena=0xa class=mvff
point-create point=0xc pool=0xb
alloc pool=0xb address=0x1000 size=800
alloc pool=0xb address=0x2000
free pool=0xb address=0x1100 size=544
reserve point=0xc address=0x1100 size=64
commit point=0xc
point-destroy point=0xc
point-create point=0xd pool=0xb
buffer-span point=0xd address=0x10000 size=4096 needed=64
free pool=0xb address=0x10400 size=1024
alloc pool=0xb address=0x10400 size=1000 zeroed
realloc pool=0xb old=0x1000 address=0x100000 size=100000000
point-destroy point=0xd
pool-destroy pool=0xb
";

#[test]
fn sound_allocators_verify_with_truncations_spans_and_empty_and_huge_blocks() {
    let scratch = Scratch::new();
    scratch.write("pools.txt", POOLS);
    for allocator in ["recorded", "mvff:fit=last", "mv", "slab", "bump", "system"] {
        let ran = scratch
            .replay(&["pools.txt", "--verify", "-a", allocator])
            .expect(0);
        assert!(
            ran.stdout.ends_with("Verified: no faults.\n"),
            "{}",
            ran.stdout
        );
    }
    let ran = scratch
        .replay(&["pools.txt", "--verify", "-a", "null"])
        .expect(2);
    assert!(ran.stderr.contains("no memory to verify"), "{}", ran.stderr);
}

#[test]
fn the_verifiers_own_tables_do_not_count_against_the_budget() {
    let scratch = Scratch::new();
    let allocs = (1..=40_000).map(|n| format!("alloc address={:#x} size=16\n", n * 16));
    scratch.write("small.txt", allocs.collect::<String>());
    let args = ["small.txt", "--verify", "-asystem", "--memory-budget=4M"];
    scratch.replay(&args).expect(0);
}

#[test]
fn a_fault_comes_with_the_histories_of_its_blocks_and_thread() {
    let scratch = planted::with_library();
    scratch.write(
        "trace.txt",
        "evlog-text 1\nalloc address=0x10 size=8\nfree address=0x10\n\
         alloc address=0x10 size=1111\nthread=1 alloc address=0x2000 size=2222\n\
         thread=1 free address=0x2000\nthread=1 alloc address=0x2000 size=3333\nfree address=0x10\n",
    );
    let ran = scratch.replay(&[
        "trace.txt",
        "--verify",
        "-a",
        "./libplanted.so:FAULT=overwritten",
    ]);
    let printed = ran.expect(1).stdout;
    assert_eq!(
        printed.split_once("FAILED: ").unwrap().1,
        "\
event 6 at 0.000000 s: this call wrote over byte 1000 of the live 1111-byte block 0x10
History of 0x2000, newest first:
  event 6  thread=1 alloc address=0x2000 size=3333
History of 0x10, newest first:
  event 3  alloc address=0x10 size=1111
History of thread 1, newest first:
  event 6  thread=1 alloc address=0x2000 size=3333
  event 5  thread=1 free address=0x2000
  event 4  thread=1 alloc address=0x2000 size=2222
"
    );
}

#[test]
fn a_crash_in_a_threads_first_call_names_its_block() {
    let scratch = planted::with_library();
    scratch.write(
        "trace.txt",
        "alloc address=0x10 size=1111\nalloc address=0x2000 size=2222\nfree address=0x2000\n\
         thread=1 alloc address=0x3000 size=3333\n",
    );
    let ran = scratch.replay(&["trace.txt", "--verify", "-a./libplanted.so:FAULT=crash"]);
    let printed = ran.expect(1).stdout;
    assert!(printed.contains("History of 0x3000"), "{printed}");
}

#[test]
fn a_crash_that_only_a_dealt_race_reaches_names_its_call_and_its_code() {
    let scratch = planted::with_library();
    let pair = |thread, size| {
        format!(
            "thread={thread} alloc address=0x10 size={size}\nthread={thread} free address=0x10\n"
        )
    };
    let small = [pair(1, 24), pair(2, 24)].concat().repeat(20);
    scratch.write(
        "trace.txt",
        [&small, &pair(2, 3333), &small]
            .map(String::as_str)
            .concat(),
    );
    let ran = scratch.replay(&[
        "trace.txt",
        "--verify",
        "-a./libplanted.so:FAULT=late_crash",
    ]);
    let printed = ran.expect(1).stdout;
    for part in ["dealt out", "event 81", "allocate"] {
        assert!(printed.contains(part), "{printed}");
    }
}

#[test]
fn a_contradiction_comes_with_the_history_of_its_address() {
    let scratch = Scratch::new();
    let free = "free pool=0xb address=0x1000\n";
    let start =
        "evlog-text 1\npool-create pool=0xb class=mvff\nalloc pool=0xb address=0x1000 size=8\n";
    scratch.write("twice.txt", [start, free, free].concat());
    let history =
        format!("History of 0x1000, newest first:\n  event 4  {free}  event 3  {free}  event 2");
    for command in ["run", "compare"] {
        let said = scratch.replay(&[command, "twice.txt"]).expect(2).stderr;
        assert!(
            said.contains("double free") && said.contains(&history),
            "{said}"
        );
    }
}

#[test]
fn a_programs_own_pool_is_held_to_the_addresses_that_it_gave_out() {
    let scratch = Scratch::new();
    let start = "alloc address=0x1000 size=4096\npool-create pool=0xb\n\
                 alloc pool=0xb address=0x1000 size=100 align=16\n";
    for (last, kind) in [
        ("address=0x1050 size=100 align=16", Some("overlap")),
        ("address=0x1073 size=100 align=16", Some("misaligned")),
        ("address=0x1064 size=100", None),
    ] {
        scratch.write("own.txt", format!("{start}alloc pool=0xb {last}\n"));
        let ran = scratch.replay(&["own.txt", "--verify", "--json"]);
        let ran = ran.expect(kind.is_some().into()).json();
        assert_eq!(ran["finding"]["kind"].as_str(), kind, "{ran:#}");
        // The pool's blocks lie in the block from malloc.
        assert_eq!(ran["peak_live_bytes"], 4096);
    }
}

#[test]
fn tables_that_would_pass_the_budget_are_refused_and_the_allocator_is_not_blamed() {
    let scratch = Scratch::new();
    let allocs = (1..=450_000).map(|n| format!("alloc address={:#x} size=16\n", n * 16));
    scratch.write("many.txt", allocs.collect::<String>());
    let args = ["many.txt", "--verify", "-asystem", "--memory-budget=45M"];
    let said = scratch.replay(&args).expect(2).stderr;
    assert!(said.contains("too little memory to verify"), "{said}");
}

#[test]
fn what_the_program_never_touched_counts_against_no_budget() {
    let scratch = Scratch::new();
    let allocs = (1..=200_u64).map(|n| format!("alloc address={:#x} size=30000000\n", n << 25));
    let trace = "touch-tracking min_size=131072\n".to_owned() + &allocs.collect::<String>();
    scratch.write("sparse.txt", trace);
    let args = [
        "check",
        "sparse.txt",
        "--verify-only",
        "-asystem",
        "--memory-budget=4M",
    ];
    scratch.replay(&args).expect(0);
}
