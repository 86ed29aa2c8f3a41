//! MPS logs that leave settings out. Our pools write them, in the MPS's text form.

use std::alloc::Layout;
use std::fmt::Write;
use std::sync::{Arc, Mutex};

use heapreplay_pools::{Arena, ArenaSettings, Class, Observer, Operation};
use serde_json::Value;

use crate::support::{Ran, Scratch};

/// The records of version 1.6 that make a pool at 200, from the one that gives its class.
fn opening(grain: usize, class: &str, is_fenced: bool) -> String {
    let tags = "17 10 F00 C0;44 F00 1 1000 1 28;15 F00 1 0;";
    let tags = if is_fenced { tags } else { "" };
    format!(
        "74 1 6 1 88 13 40 F4240;44 360 1 {grain:X} 0 30;15 360 1 0;5 1 4000000 4000000;\
         17 10 200 360;44 2A8 1 1000 1 28;15 2A8 1 0;{class};{tags}15 200 1 0;"
    )
}

/// Runs `replay` on records, each a code and its fields and ended by `;`.
fn replay(records: &str, flags: &[&str]) -> Ran {
    let mut log = String::new();
    for (clock, record) in records.split_terminator(';').enumerate() {
        writeln!(log, "{clock:016X} {record}").unwrap();
        if clock % 1000 == 999 {
            writeln!(log, "{clock:016X} 75 0").unwrap();
        }
    }
    let scratch = Scratch::new();
    scratch.write("mps.txt", log + "00000000FFFFFFFF 75 0\n");
    scratch.replay(&[&["mps.txt"], flags].concat())
}

#[derive(Default)]
struct Telemetry(Mutex<String>);

impl Telemetry {
    fn log(&self, record: String) {
        self.0.lock().unwrap().push_str(&record);
    }
}

impl Observer for Telemetry {
    fn observe(&self, operation: &Operation<'_>) {
        match *operation {
            Operation::ExtentGrant { address, size, .. } => {
                self.log(format!("65 1 0 {address:X} {size:X} 200;"));
            }
            Operation::ExtentReturn { address, size, .. } => {
                self.log(format!("66 1 {address:X} {size:X};"));
            }
            _ => {}
        }
    }
}

/// The records of a heap that grows and shrinks, with blocks of up to `max_size`, and its peak
/// footprint. There are 600 allocations.
fn workload(class: &str, grain: usize, max_size: usize, seed: u64) -> (String, usize) {
    let telemetry = Arc::new(Telemetry::default());
    let settings = ArenaSettings::default().grain(grain).size(64 << 20);
    let arena = Arena::new(settings.observer(telemetry.clone())).unwrap();
    let mut heap = class.parse::<Class>().unwrap().create(&arena).unwrap();
    let mut state = seed;
    let mut below = |limit: usize| {
        state = state
            .wrapping_mul(6_364_136_223_846_793_005)
            .wrapping_add(1);
        (state >> 33) as usize % limit
    };
    let (mut blocks, mut peak) = (Vec::new(), 0);
    for _ in 0..6 {
        for _ in 0..100 {
            let most = (max_size >> below(8)).max(1);
            let layout = Layout::from_size_align(1 + below(most), 1).unwrap();
            let block = heap.alloc(layout).unwrap();
            telemetry.log(format!("17 200 {:X} {:X};", block.addr(), layout.size()));
            blocks.push((block, layout));
        }
        peak = peak.max(arena.in_use());
        for _ in 0..blocks.len() - below(blocks.len() / 3) {
            let (block, layout) = blocks.swap_remove(below(blocks.len()));
            // SAFETY: the block is live, and has this layout.
            unsafe { heap.free(block, layout) };
            telemetry.log(format!("18 200 {:X} {:X};", block.addr(), layout.size()));
        }
    }
    drop(heap);
    telemetry.log("16 200;".into());
    (telemetry.0.lock().unwrap().clone(), peak)
}

#[track_caller]
fn assert_exact(log: &str, peak: usize, class: &str) {
    let run = replay(log, &["--check-placement", "--json"]);
    let run = run.expect(0).json();
    assert_eq!(run["placements"], 600, "{class}");
    assert_eq!(
        run["placement_left_out"],
        Value::Array(Vec::new()),
        "{class}"
    );
    assert_eq!(run["peak_footprint_bytes"], peak, "{class}");
}

const MVFF: &str = "42 200 1 10000 20 10 0 0 1";

#[test]
fn mvff_is_exact_with_any_spare_fence_and_grain() {
    let spares = [
        0.0, 0.003, 0.1, 0.28371, 0.5, 0.64001, 0.75, 0.9, 0.9993, 1.0,
    ];
    for (seed, spare) in spares.into_iter().enumerate() {
        let (grain, fence, high) = (4096 << (seed % 4 * 2), seed % 3 * 16, seed % 2);
        let class = format!("mvff:spare={spare},fence={fence},slot-high={high}");
        let (calls, peak) = workload(&class, grain, 300_000, seed as u64);
        let logged = format!("42 200 1 10000 20 10 {high} 0 1");
        assert_exact(&(opening(grain, &logged, fence > 0) + &calls), peak, &class);
    }
}

#[test]
fn mv_is_exact_with_any_alignment_and_fence() {
    for (align, fence) in [(1, 15), (2, 0), (8, 4), (32, 0), (512, 4), (4096, 0)] {
        let class = format!("mv:align={align},fence={fence},newest-first");
        let (calls, peak) = workload(&class, 4096, 100_000, align);
        let log = opening(4096, "43 200 1 10000 20 10000", fence > 0) + &calls;
        assert_exact(&log, peak, &class);
        replay(&log, &["--verify"]).expect(0);
    }
}

#[test]
fn mfs_is_exact_with_and_without_a_header() {
    for (unit, header) in [(48, 0), (48, 16), (2048, 0), (2048, 16)] {
        let class = format!("mfs:extend-by=4096,unit-size={unit},header={header}");
        let (calls, peak) = workload(&class, 4096, unit, 1);
        let log = opening(4096, &format!("44 200 1 1000 1 {unit:X}"), false) + &calls;
        assert_exact(&log, peak, &class);
        let run = replay(&log, &["--json"]).expect(0).json();
        assert_eq!(run["peak_footprint_bytes"], peak, "{class}");
    }
}

/// More records than the importer looks ahead.
fn long_wait() -> String {
    "77 1 0 0;".repeat(140_000)
}

#[test]
fn a_spare_that_shows_late_is_exact_in_the_check_and_noted_in_a_replay() {
    let (calls, peak) = workload("mvff:spare=0.3", 4096, 300_000, 1);
    let log = opening(4096, MVFF, false) + &long_wait() + &calls;
    assert_exact(&log, peak, "mvff");
    let said = replay(&log, &[]).expect(0).stdout;
    assert!(
        said.contains("approximate") && said.contains("too late"),
        "{said}"
    );
}

#[test]
fn a_wrong_fit_policy_fails_whatever_the_spare() {
    let (calls, _) = workload("mvff:spare=0.4,fit=last", 4096, 300_000, 1);
    let log = opening(4096, MVFF, false) + &calls;
    let run = replay(&log, &["--check-placement", "--json"]);
    assert_eq!(run.expect(1).json()["finding"]["kind"], "misplaced");
}

#[test]
fn mvff_is_left_out_once_it_strays_for_want_of_a_node() {
    // With the block at 1F000 free there are three ranges. The next block is not the first fit.
    let log = |third_node| {
        opening(4096, MVFF, false)
            + "65 1 0 10000 10000 200;17 2A8 900 28;17 2A8 928 28;17 200 10000 F000;\
               17 200 1F000 10;17 200 1F010 10;"
            + third_node
            + "18 200 1F000 10;17 200 1F020 10;"
    };
    replay(&log("17 2A8 950 28;"), &["--check-placement"]).expect(1);
    let said = replay(&log(""), &["--check-placement"]).expect(0).stdout;
    assert!(said.contains("Compared 3 placements"), "{said}");
    assert!(
        said.contains("Left out pool 1 at 0x200 from event"),
        "{said}"
    );
    assert!(said.contains("no memory for its tree"), "{said}");
}

#[test]
fn mvff_is_left_out_once_it_strays_after_a_failed_call() {
    let calls = "65 1 0 10000 20000 200;66 1 10000 20000;65 1 0 80000 10000 200;17 200 80000 10;";
    let run = replay(
        &(opening(4096, MVFF, false) + calls),
        &["--check-placement"],
    );
    let said = run.expect(0).stdout;
    assert!(said.contains("for a call that then failed"), "{said}");
}

/// An MVT pool aligned to 64, which uses a block again once it is freed without its padding.
fn mvt_log(wait: &str, free: &str) -> String {
    opening(4096, "4D 200 8 20 1000 400 1E", false)
        + "36 400 200 1;"
        + wait
        + "65 1 0 10000 1000 200;39 400 40 10000 1000;3A 400 F40;"
        + free
        + "39 400 40 10040 40;3A 400 0;37 400;16 200;"
}

#[test]
fn mvt_frees_take_their_padding_and_the_pool_is_left_out_by_name() {
    for wait in [String::new(), long_wait()] {
        let log = mvt_log(&wait, "18 200 10040 21;");
        replay(&log, &["--verify"]).expect(0);
        let said = replay(&log, &["--check-placement"]).expect(0).stdout;
        assert!(
            said.contains("Left out pool 1 at 0x200: it is an MVT pool"),
            "{said}"
        );
    }
}

#[test]
fn a_log_that_contradicts_itself_is_still_refused() {
    for (free, cause) in [
        ("", "overlaps a live one"),
        ("18 200 10040 21;18 200 10040 21;", "double free"),
    ] {
        let said = replay(&mvt_log("", free), &[]).expect(2).stderr;
        assert!(said.contains(cause), "{said}");
    }
}
