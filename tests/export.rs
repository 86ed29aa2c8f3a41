//! `replay export`. `.ci/slow/pprof` has pprof itself read that format.

use serde_json::{Value, json};

use crate::report::{TWO_SITES, with_trace};
use crate::support::Scratch;

fn export(scratch: &Scratch, format: &str) -> String {
    scratch
        .replay(&["export", "t.txt", "--to", format, "-o", "-"])
        .expect(0)
        .stdout
}

/// The times and values of a Perfetto counter, which is named for its event and its argument.
fn counter(timeline: &Value, name: &str) -> Vec<(u64, u64)> {
    let (name, argument) = name.split_once(' ').unwrap();
    let events = timeline["traceEvents"].as_array().unwrap().iter();
    let reading = |it: &Value| {
        (
            it["ts"].as_u64().unwrap(),
            it["args"][argument].as_u64().unwrap(),
        )
    };
    events
        .filter(|event| event["ph"] == "C" && event["name"] == name)
        .map(reading)
        .collect()
}

#[test]
fn folded_stacks_start_at_the_outermost_frame_and_sum_the_bytes() {
    let scratch = with_trace(&format!(
        "{TWO_SITES}
        stack id=3 frame=2 caller=1
        alloc address=0x10000 size=10 stack=3
        alloc address=0x10010 size=5 stack=1
        realloc old=0x10000 address=0x10100 size=30 stack=3
        alloc address=0x10200 size=7"
    ));
    assert_eq!(
        export(&scratch, "folded"),
        "(no stack) 7\napp+0x10 5\napp+0x10;app+0x20 40\n"
    );
}

#[test]
fn the_first_mapping_of_a_pprof_profile_is_the_program() {
    let scratch = with_trace(&format!(
        r#"{TWO_SITES}
        module-load address=0x7000 size=4096 bias=0x7000 path="/gone/libearly.so.1"
        frame id=3 address=0x7010
        stack id=3 frame=3 caller=1
        alloc address=0x10000 size=10 stack=3"#
    ));
    scratch
        .replay(&["export", "t.txt", "--to", "pprof", "-o", "out"])
        .expect(0);
    let mut profile = Vec::new();
    let mut packed =
        flate2::read::GzDecoder::new(std::fs::File::open(scratch.path("out")).unwrap());
    std::io::copy(&mut packed, &mut profile).unwrap();
    // The table of strings gets the mappings' paths in the order of the mappings.
    let text = String::from_utf8_lossy(&profile);
    let places = ["/gone/app", "/gone/libearly", "peak_space"].map(|it| text.find(it).unwrap());
    assert!(places.is_sorted(), "{places:?}");
}

#[test]
fn formats_made_of_stacks_say_how_to_get_them() {
    let scratch = with_trace("alloc address=0x10000 size=10");
    for format in ["pprof", "folded"] {
        let ran = scratch
            .replay(&["export", "t.txt", "--to", format, "-o", "out"])
            .expect(2);
        assert!(ran.stderr.contains("record --stacks"), "{}", ran.stderr);
        assert!(!scratch.path("out").exists());
    }
}

#[test]
fn csv_has_a_row_for_each_block_freed_or_not() {
    let scratch = with_trace(&format!(
        "{TWO_SITES}
        time=0.5 alloc address=0x10000 size=10 stack=1
        time=1 alloc address=0x10010 size=5
        time=1 realloc old=0x10000 address=0x10100 size=30 stack=2
        time=2.25 thread=1 free address=0x10100"
    ));
    let expected = "\
address,size,final_size,alloc_event,alloc_seconds,alloc_thread,free_event,free_seconds,free_thread,function,site
0x10000,10,30,6,0.500000,0,9,2.250000,1,\"app+0x10\",\"app+0x10\"
0x10010,5,5,7,1.000000,0,,,,,
";
    assert_eq!(export(&scratch, "csv"), expected);
}

#[test]
fn no_name_becomes_a_formula_or_a_second_cell() {
    for (module, cell) in [
        ("=1+1", "\"'=1+1+0x10\""),
        (" @x", "\"' @x+0x10\""),
        ("a;-1", "\"a;'-1+0x10\""),
        (r#"a\",=1"#, "\"a\"\",'=1+0x10\""),
    ] {
        let sites = TWO_SITES.replace("/gone/app", module);
        let csv = export(
            &with_trace(&(sites + "alloc address=0x10000 size=1 stack=1")),
            "csv",
        );
        assert!(csv.ends_with(&format!(",{cell},{cell}\n")), "{csv}");
    }
}

#[test]
fn the_timeline_keeps_a_peak_between_two_ticks_of_the_clock() {
    let scratch = with_trace(
        r#"time=0.001 alloc address=0x10000 size=10
        time=0.002 alloc address=0x20000 size=500
        time=0.002 free address=0x20000
        time=0.003 mark text="a \"phase\"""#,
    );
    let timeline: Value = serde_json::from_str(&export(&scratch, "perfetto")).unwrap();
    assert_eq!(
        counter(&timeline, "live bytes"),
        [(1000, 10), (2000, 510), (2001, 10), (3000, 10)]
    );
    let mark = json!({"ph": "i", "s": "p", "pid": 1, "ts": 3000, "name": "a \"phase\""});
    assert!(timeline["traceEvents"].as_array().unwrap().contains(&mark));
}

#[test]
fn a_long_timeline_is_thinned_and_needs_no_clock() {
    let alloc = |block: u64| format!("alloc address={:#x} size=1\n", 0x10000 + 16 * block);
    let scratch = with_trace(&(0..100_000).map(alloc).collect::<String>());
    let timeline: Value = serde_json::from_str(&export(&scratch, "perfetto")).unwrap();
    let blocks = counter(&timeline, "live blocks");
    assert_eq!(
        (blocks.len(), blocks.last()),
        (20_000, Some(&(100_000, 100_000)))
    );
}
