//! Real allocators that are linked in, or called by their own names.

use serde_json::json;

use crate::support::Scratch;

/// Builds and records the program, and holds its log to the count that it prints.
fn record(flags: &[&str]) -> Scratch {
    let scratch = Scratch::new();
    scratch.compile("record/own_interfaces.cc", "app", flags);
    let ran = scratch.replay(&["record", "./app"]).expect(0);
    assert_eq!(ran.stderr.lines().count(), 2, "{flags:?}: {}", ran.stderr);
    let dump = scratch.replay(&["dump", "app.evlog"]).expect(0).stdout;
    let mut marked = Vec::new();
    let (mut made, mut freed) = (0, 0);
    for line in dump.lines() {
        let address = line.split(' ').find(|it| it.starts_with("address="));
        if line.contains("alloc ") && line.split(' ').any(|it| it == "size=1001") {
            made += 1;
            marked.push(address);
        } else if line.contains("free ") {
            freed += marked.extract_if(.., |it| *it == address).count();
        }
    }
    assert_eq!(
        [made, freed].map(|it| it.to_string()),
        [ran.stdout.as_str(); 2],
        "{flags:?}"
    );
    scratch
}

#[test]
fn each_call_of_a_loaded_jemallocs_own_interface_is_logged_once() {
    record(&["-DJEMALLOC", "-ljemalloc"]);
}

#[test]
fn the_options_that_a_program_sets_are_replayed_and_override_its_variables() {
    let keeps = "tcmalloc:TCMALLOC_AGGRESSIVE_DECOMMIT=false";
    for (name, library, allocator) in [
        (
            "-DMIMALLOC",
            "-lmimalloc",
            "mimalloc:MIMALLOC_DECOMMIT_DELAY=100000",
        ),
        ("-DTCMALLOC", "-ltcmalloc_minimal", keeps),
        ("-DTCMALLOC", "-l:libtcmalloc_minimal.a", keeps),
    ] {
        let scratch = record(&[name, "-DSETS_OPTIONS", library]);
        let dump = scratch.replay(&["dump", "app.evlog"]).expect(0).stdout;
        for line in [r#""release_rate" value="2.5" fixed"#, "ReleaseToSystem"] {
            assert_eq!(
                dump.contains(line),
                name == "-DTCMALLOC",
                "{library}: {line}"
            );
        }
        let others = dump.lines().filter(|it| !it.ends_with(" fixed"));
        scratch.write("plain.txt", Vec::from_iter(others).join("\n"));
        let kept = ["app.evlog", "plain.txt"].map(|log| {
            let args = ["compare", log, "-a", allocator, "--memory-only", "--json"];
            let compared = scratch.replay(&args).expect(0).json();
            compared["results"][0]["final_rss_bytes"].as_u64().unwrap() >> 20
        });
        assert!(kept[0] < 16 && kept[1] > 32, "{library}: {kept:?}");
    }
}

#[test]
fn a_linked_in_jemalloc_is_replayed_as_built_and_tuned_through_its_own_variable() {
    let scratch = record(&["-DJEMALLOC", "-DDECAYS_AT_ONCE", "-l:libjemalloc_pic.a"]);
    let means = |allocators: &[&str]| {
        let mut args = vec!["compare", "prefixed.evlog", "--memory-only", "--json"];
        args.extend(allocators.iter().flat_map(|it| ["-a", it]));
        scratch.replay(&args).expect(0).json()
    };
    // Debian's build has no prefix, so the log is given one.
    let dump = scratch.replay(&["dump", "app.evlog"]).expect(0).stdout;
    scratch.write(
        "prefixed.evlog",
        dump.replace(r#"variable="MALLOC_CONF""#, r#"variable="JE_MALLOC_CONF""#),
    );
    let slow = "jemalloc:MALLOC_CONF=dirty_decay_ms:10000";
    let compared = means(&["jemalloc", slow]);
    let mean = |row: usize| compared["results"][row]["mean_rss_bytes"].as_u64().unwrap() >> 20;
    assert!(2 * mean(0) < mean(1), "{compared:#}");
    let line = &means(&[slow, slow])["deploy"]["environment"];
    assert_eq!(*line, json!({"JE_MALLOC_CONF": "dirty_decay_ms:10000"}));
    let other = means(&["mimalloc", "mimalloc"]);
    assert!(other["deploy"].is_null() && other["warnings"].to_string().contains("needs a rebuild"));
}

/// A service with 32 MiB in the C library's heap, and as much in a mimalloc 3 that is linked in.
#[test]
fn every_heap_is_replayed_on_its_own_allocator_and_gets_advice_in_its_own_versions_terms() {
    let mut log = String::from(
        "evlog-text 1\nprocess-start pid=7 command=\"app\"\nallocator name=\"system\"\nresident heap=34500000 heap_share=34500000\n\
         process=1 process-start pid=7 parent=0 command=\"mimalloc\"\n\
         process=1 allocator name=\"mimalloc\" version=\"3.4.1\" path=\"/lib/libdata.so\"\n\
         process=1 linked-in further\nprocess=1 resident heap=33600000 heap_share=33600000\n\
         process=1 allocator-option name=\"purge_delay\" value=\"100000\"\n",
    );
    for (process, event) in [
        (0, "alloc size=1048576"),
        (1, "alloc size=1048576"),
        (1, "free"),
    ] {
        log.extend(
            (1..=32).map(|block| format!("process={process} {event} address=0x{block}00000\n")),
        );
    }
    let scratch = Scratch::new();
    scratch.write(
        "t.txt",
        log + "time=10 process=1 alloc address=0x8 size=8\n",
    );
    let tuned = scratch.replay(&[
        "tune",
        "t.txt",
        "--process=all",
        "-a",
        "system",
        "--max-slowdown=100",
        "--json",
    ]);
    let tuned = tuned.expect(0).json();
    assert_eq!(
        tuned["best"]["environment"],
        json!({"MIMALLOC_PURGE_DELAY": "0"}),
        "{tuned:#}"
    );
    let mean = |row: &str| tuned[row]["mean_rss_bytes"].as_u64().unwrap() >> 20;
    assert!(
        (64..72).contains(&mean("recorded")) && (32..40).contains(&mean("best")),
        "{tuned:#}"
    );
    assert!(
        tuned["warnings"]
            .to_string()
            .contains("mimalloc 3.4.1 in libdata.so, for which")
    );
}

#[test]
fn hooks_are_placed_for_every_user_of_a_recording() {
    let scratch = Scratch::new();
    let toy = crate::support::repository("tests/programs/record/toy_allocator.c");
    scratch.compile("record/linked.c", "app", &[toy.to_str().unwrap()]);
    let script = "chmod 755 .; setpriv --reuid=65534 ./app; ./app";
    let record = ["record", "-o", "x.evlog", "sh", "-c", script];
    scratch.replay(&record).expect(0);
    let dump = scratch.replay(&["dump", "x.evlog"]).expect(0).stdout;
    let marked = |it: &&str| it.contains(" alloc ") && it.contains("size=1001");
    assert_eq!(dump.lines().filter(marked).count(), 2 * 106);
}

#[test]
fn an_older_jemalloc_keeps_a_main_threads_oversize_block_as_the_recorded_one_would() {
    let scratch = Scratch::new();
    scratch.write(
        "t.txt",
        "allocator name=jemalloc version=5.4.0 path=/bin/app\nlinked-in variable=MALLOC_CONF\n\
             allocator-option name=background_thread value=true\nalloc address=0x1000 size=67108864\n\
             free address=0x1000\ntime=0.5 alloc address=0x8 size=8\n",
    );
    let args = [
        "compare",
        "t.txt",
        "-a",
        "jemalloc",
        "--memory-only",
        "--json",
    ];
    let compared = scratch.replay(&args).expect(0).json();
    assert!(
        compared["results"][0]["mean_rss_bytes"].as_u64() > Some(50 << 20),
        "{compared:#}"
    );
}
