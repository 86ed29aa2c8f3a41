//! `replay diff`.

use std::fs;

use serde_json::{Value, json};

use crate::support::{Ran, Scratch};

/// `make` and `keep` are stacks 2 and 3, under `main`. Each build has them at other offsets and lines.
fn code(build: u64) -> String {
    let place = |(id, function): (u64, &str)| {
        let offset = build * 0x100 + id * 0x10;
        format!(
            "frame id={id} address={}\nstack id={id} frame={id} caller={}\n\
             place-name module=ABC{build} offset={offset} function={function} file=a.c line={offset}\n",
            0x7000 + offset,
            u64::from(id > 1)
        )
    };
    let make = if build == 1 { "make" } else { "make.isra.0" };
    let places = [(1, "main"), (2, make), (3, "\"<keep|\"")].map(place);
    format!("module-load address=0x7000 size=4096 bias=0x7000 build_id=abc{build} path=/none/app\n")
        + &places.concat()
}

fn diff(before: &str, after: &str, flags: &[&str]) -> (Scratch, Ran) {
    let scratch = Scratch::new();
    scratch.write("before.txt", code(1) + before);
    scratch.write("after.txt", code(2) + after);
    let ran = scratch.replay(&[&["diff", "before.txt", "after.txt"], flags].concat());
    (scratch, ran)
}

/// Each site's name, and its change in one figure.
fn changes(shown: &Value, figure: &str) -> Value {
    let change = |it: &Value| {
        let [old, new] = ["before", "after"].map(|side| it[side][figure].as_i64().unwrap());
        json!([it["name"], new - old])
    };
    shown["sites"]
        .as_array()
        .unwrap()
        .iter()
        .map(change)
        .collect()
}

#[test]
fn a_commit_is_blamed_on_the_functions_that_it_changed() {
    let scratch = Scratch::new();
    for (log, flags) in [("old", &[][..]), ("again", &[]), ("new", &["-DAFTER"])] {
        scratch.compile("stacks/one_commit.c", "app", flags);
        (scratch.replay(&["record", "--stacks", "-o", log, "./app"])).expect(0);
    }
    fs::remove_file(scratch.path("app")).unwrap();
    let gate = |after| scratch.replay(&["diff", "old", after, "--fail-over", "0", "--json"]);
    assert_eq!(gate("again").expect(0).json()["sites"], json!([]));
    let shown = gate("new").expect(1).json();
    let expected = json!([["reply", 40_000], ["entry", 16_000]]);
    assert_eq!(changes(&shown, "peak_bytes"), expected);

    let since = scratch.replay(&["profile", "new", "--since", "old", "--json"]);
    let sites = since.expect(0).json()["sites"]["by_bytes"].clone();
    assert_eq!(
        changes(&json!({ "sites": sites }), "bytes"),
        json!([["entry", 64_000]])
    );
}

const SMALL: &str = "alloc address=0x10 size=1000 stack=2\nalloc address=0x20 size=100 stack=3\nfree address=0x10\n";

#[test]
fn the_bound_holds_at_the_peak_and_at_the_end() {
    for (old, new, percent, status) in [
        ("size=1000", "size=1110", "10", 0),
        ("size=1000", "size=1111", "10%", 1),
        ("size=100 ", "size=111 ", "10", 1),
        ("size=1000", "size=1", "0", 0),
        ("free", "incomplete reason=cut\nfree", "10", 2),
        (
            "free",
            "note text=\"the calls of the x were not recorded\"\nfree",
            "10",
            2,
        ),
        ("alloc", "# alloc", "10", 2),
    ] {
        let (_, ran) = diff(SMALL, &SMALL.replace(old, new), &["--fail-over", percent]);
        assert_eq!(ran.status, Some(status), "{new}: {ran:?}");
    }
    let [ended, crashed] = ["status=0", "signal=11"].map(|it| format!("{SMALL}process-end {it}"));
    diff(&ended, &crashed, &["--fail-over", "10"]).1.expect(2);
    diff(&crashed, &ended, &["--fail-over", "10"]).1.expect(2);
    diff(&ended, &crashed, &[]).1.expect(0);
}

#[test]
fn a_trace_that_lacks_more_of_its_run_gets_no_verdict() {
    let scratch = Scratch::new();
    scratch.compile("parked.c", "app", &[]);
    scratch.compile("parked.c", "static", &["-static"]);
    scratch.compile("unseen_calls.c", "bypass", &[]);
    scratch.compile("unseen_calls.c", "own", &["-DOWN_MALLOC"]);
    fs::copy(scratch.path("static"), scratch.path("static2")).unwrap();
    let record = |name, flags: &[&str], script| {
        let args = [&["record", "-o", name], flags, &["sh", "-c", script]].concat();
        scratch.replay(&args).expect(0);
    };
    record("whole", &[], "true");
    record("program", &[], "./static; ./app");
    record("programs", &[], "./static; ./static2; ./app");
    record("calls", &[], "./bypass; true");
    record("heap", &[], "./own; true");
    record("end", &["--time-limit", "0.1"], "sleep 2; true");
    record("child", &[], "sleep 10 >&- 2>&- & true");
    let gate = |before, after| scratch.replay(&["diff", before, after, "--fail-over", "1000000"]);
    for lacking in ["program", "calls", "heap", "end", "child"] {
        assert!(gate("whole", lacking).expect(2).stderr.contains(lacking));
    }
    gate("calls", "calls").expect(0);
    let refusal = gate("program", "programs").expect(2).stderr;
    assert!(refusal.contains("programs lacks more"), "{refusal}");
}

#[test]
fn a_site_that_grew_most_at_the_end_comes_first() {
    let trace = |made, kept| {
        format!(
            "alloc address=0x10 size={made} stack=2\nfree address=0x10\nalloc address=0x20 size={kept} stack=3\n"
        )
    };
    let shown = diff(&trace(1000, 10), &trace(1001, 500), &["--json"])
        .1
        .json();
    assert_eq!(changes(&shown, "leaked_bytes")[0], json!(["<keep|", 490]));
}

#[test]
fn a_deeper_queue_between_threads_fails() {
    let [first, second] = [1, 2].map(|block| {
        ["thread=1 alloc size=500", "thread=2 free"]
            .map(|it| format!("time=1 {it} address={block}000\n"))
    });
    let shallow = first.concat() + &second.concat();
    let deep = [&first[0], &second[0], &first[1], &second[1]].map(String::as_str);
    let (_, ran) = diff(&shallow, &deep.concat(), &["--fail-over", "10"]);
    ran.expect(1);
}

#[test]
fn a_block_that_forks_pass_on_counts_once_and_a_child_has_its_own_stacks() {
    let tree = |inherited: u64, own: u64| {
        format!(
            "alloc address=0x10 size={inherited} stack=2
            process=1 process-start parent=0 forked
            process=2 process-start parent=0 forked
            process=1 stack id=4 frame=3 caller=1
            process=2 stack id=4 frame=2 caller=1
            process=1 free address=0x10
            process=1 alloc address=0x20 size={own} stack=4
            process=1 process-end
            process=2 alloc address=0x20 size=1 stack=4"
        )
    };
    let shown = diff(&tree(1000, 50), &tree(700, 550), &["--json"]).1.json();
    for figure in ["peak_bytes", "leaked_bytes"] {
        assert_eq!(
            changes(&shown, figure),
            json!([["<keep|", 500], ["make", -300]])
        );
    }
    assert_eq!(shown["after"]["peak_live_bytes"], 1250);
}

#[test]
fn code_without_names_matches_by_offset_only_in_the_same_build() {
    let scratch = Scratch::new();
    for (name, build, size) in [
        ("old", 1, "1000"),
        ("same", 1, "1200"),
        ("other", 2, "1200"),
    ] {
        let text = code(build).replace("place-name", "#") + &SMALL.replace("1000", size);
        scratch.write(name, text);
    }
    for (after, site) in [("same", "app+0x120"), ("other", "(unnamed code in app)")] {
        let shown = scratch.replay(&["diff", "old", after, "--json"]).json();
        assert_eq!(changes(&shown, "peak_bytes"), json!([[site, 200]]));
        let text = scratch.replay(&["diff", "old", after]).stdout;
        assert_eq!(text.contains("symbols"), after == "other");
    }
}

#[test]
fn pools_match_by_label_wherever_they_are() {
    let pools = |[one, other]: [u64; 2], size: u64| {
        format!(
            "pool-create pool=0xa\npool-create pool=0xb
            label address={one} text=nodes\nlabel address={other} text=strings
            extent-grant pool={other} address=0x1000 size={}
            alloc pool={one} address=0x10 size=64\nalloc pool={other} address=0x1000 size={size}",
            size * 2
        )
    };
    let shown = diff(&pools([10, 11], 100), &pools([11, 10], 300), &["--json"])
        .1
        .json();
    let sums = |bytes: u64| json!({"count": 1, "peak_live_bytes": bytes, "logged_footprint_bytes": 2 * bytes});
    let expected = json!({"name": "strings", "before": sums(100), "after": sums(300)});
    assert_eq!(shown["pools"][0], expected);
    assert_eq!(shown["pools"][1]["before"], shown["pools"][1]["after"]);
}

#[test]
fn every_form_tells_the_same_and_keeps_a_name_as_text() {
    let after = SMALL
        .replace("size=100 ", "size=300 ")
        .replace("size=1000", "size=900");
    let flags = ["--fail-over", "5", "-o", "d.html", "--markdown", "d.md"];
    let (scratch, ran) = diff(SMALL, &after, &flags);
    let [page, markdown] =
        ["d.html", "d.md"].map(|it| fs::read_to_string(scratch.path(it)).unwrap());
    insta::assert_snapshot!("text", ran.expect(1).stdout);
    insta::assert_snapshot!("markdown", markdown);
    assert!(!page.contains("<keep"));
    let data = page.split("id=\"data\">").nth(1).unwrap();
    let data: Value = serde_json::from_str(data.split("</script>").next().unwrap()).unwrap();
    let (names, nodes) = (
        &data["flame"]["names"],
        data["flame"]["nodes"].as_array().unwrap(),
    );
    let weights = |name: &str| {
        let node = nodes
            .iter()
            .find(|it| names[it["name"].as_u64().unwrap() as usize] == name);
        node.unwrap()["weights"].clone()
    };
    assert_eq!(
        [weights("(grew)"), weights("<keep|")],
        [json!([200, 200, 0]), json!([200, 200, 0])]
    );
    assert_eq!(
        [weights("(shrank)"), weights("make")],
        [json!([100, 0, 0]), json!([100, 0, 0])]
    );

    for flags in [["-o", "after.txt"], ["--markdown", "--json"]] {
        diff(SMALL, SMALL, &flags).1.expect(2);
    }
}

#[test]
fn a_pass_says_when_most_of_the_real_memory_was_outside_the_heaps() {
    let said = |other: u64| {
        let scratch = Scratch::new();
        let sample =
            format!("resident heap=1000000 heap_share=1000000 other={other} other_share={other}");
        scratch.write(
            "t.txt",
            format!("{sample}\nalloc address=0x10 size=8\ntime=1 free address=0x10\n"),
        );
        let args = ["diff", "t.txt", "t.txt", "--fail-over=5"];
        scratch.replay(&args).expect(0).stdout
    };
    assert!(said(9_000_000).contains("only 10% of its real memory"));
    assert!(!said(100_000).contains("of its real memory"));
}
