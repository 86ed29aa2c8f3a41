//! `--apart`: the blocks of one function in a pool of their own.

use serde_json::Value;

use crate::support::Scratch;

const MIB: f64 = 1024.0 * 1024.0;

/// Has `app.evlog`, a recording of `lifetimes.c` with stacks.
pub(crate) fn with_lifetimes(arguments: &[&str]) -> Scratch {
    let scratch = Scratch::new();
    scratch.compile("lifetimes.c", "app", &[]);
    let record = [&["record", "--stacks", "--", "./app"], arguments].concat();
    scratch.replay(&record).expect(0);
    scratch
}

fn json(scratch: &Scratch, line: &str) -> Value {
    let args: Vec<&str> = line.split(' ').chain(["--json"]).collect();
    scratch.replay(&args).expect(0).json()
}

fn mebibytes(object: &Value, key: &str) -> f64 {
    object[key].as_f64().unwrap() / MIB
}

#[test]
fn survivors_in_their_own_pool_pin_no_pages_and_still_count() {
    let scratch = with_lifetimes(&[]);
    let [mixed, apart, both] = [
        "",
        " --apart cache_entry",
        " --apart cache_entry --apart main",
    ]
    .map(|flag| json(&scratch, &format!("run app.evlog -a slab --rss{flag}")));
    for key in ["peak_rss_bytes", "peak_footprint_bytes"] {
        assert!(mebibytes(&mixed, key) > 15.0, "{mixed}");
        for routed in [&apart, &both] {
            let floor = mebibytes(routed, "peak_live_bytes");
            assert!(
                (0.95 * floor..11.0).contains(&mebibytes(routed, key)),
                "{routed}"
            );
        }
    }
    assert_eq!(apart["apart"][0], "cache_entry");
}

#[test]
fn on_real_threads_blocks_move_between_the_pools_and_the_allocator() {
    let scratch = with_lifetimes(&["threads"]);
    // This library doubles each block, so its peak shows which blocks it was given.
    scratch.compile("planted_malloc.c", "lib.so", &["-shared", "-fPIC"]);
    let peak = |functions: &str| {
        let line = format!("compare app.evlog --memory-only -a ./lib.so:WASTE=100 {functions}");
        let compared = json(&scratch, &line);
        assert_eq!(compared["results"][0]["mode"], "threads");
        assert_eq!(compared["self_check"]["allocator"], "system");
        mebibytes(&compared["results"][0], "peak_rss_bytes")
    };
    assert!(peak("--apart cache_entry --apart grow_entry") > 20.0);
    assert!((6.0..12.0).contains(&peak("--apart parse_field --apart grow_entry")));
}

#[test]
fn a_function_that_matches_nothing_is_an_error_with_near_names() {
    let scratch = with_lifetimes(&[]);
    let ran = scratch
        .replay(&["app.evlog", "--apart", "cache_entyr"])
        .expect(2);
    let expected = "under `cache_entyr`; the nearest names are `cache_entry`, ";
    assert!(ran.stderr.contains(expected), "{}", ran.stderr);
    scratch.write("plain.txt", "alloc address=0x10 size=8\n");
    let ran = scratch
        .replay(&["compare", "plain.txt", "--apart", "main"])
        .expect(2);
    assert!(ran.stderr.contains("record --stacks"), "{}", ran.stderr);
}

#[test]
fn each_process_of_a_tree_has_its_own_stacks() {
    let scratch = Scratch::new();
    scratch.compile("lifetimes.c", "app", &[]);
    let record = [
        "record",
        "--stacks",
        "-o",
        "t.evlog",
        "--",
        "sh",
        "-c",
        "./app; true",
    ];
    scratch.replay(&record).expect(0);
    let peak = |flag| {
        let line = format!("run t.evlog --process all -a slab{flag}");
        mebibytes(&json(&scratch, &line), "peak_rss_bytes")
    };
    assert!(peak("") > 15.0 && peak(" --apart cache_entry") < 11.0);
}

#[test]
fn forked_processes_keep_their_inherited_blocks_in_the_right_pool() {
    let scratch = with_lifetimes(&["forks"]);
    let peak = |flag| {
        let line = format!("run app.evlog --process all -a slab{flag}");
        mebibytes(&json(&scratch, &line), "peak_rss_bytes")
    };
    let mixed = peak("");
    // A parent that spoils its child's tables does so only by chance.
    for _ in 0..4 {
        let apart = peak(" --apart cache_entry --apart grow_entry");
        assert!(apart < 0.8 * mixed, "{apart} of {mixed}");
    }
    json(
        &scratch,
        "run app.evlog --process all -a system --apart grow_entry",
    );
}
