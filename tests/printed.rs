//! The text that each command prints. `corpora.rs` has that of a plain `run`.

use crate::support::{Scratch, repository};

/// Puts `#` for each figure, and one space for several, in output whose figures are measured.
fn without_figures(printed: &str) -> String {
    let is_figure =
        |word: &str| word.contains(|c: char| c.is_ascii_digit() || "▁▂▃▄▅▆▇█".contains(c));
    let is_unit = |word: &&str| {
        ["B", "KiB", "MiB", "s", "ms", "µs", "ns"].contains(&word.trim_end_matches([',', '.']))
    };
    let line = |line: &str| {
        let words = line.split_whitespace().filter(|word| !is_unit(word));
        Vec::from_iter(words.map(|word| if is_figure(word) { "#" } else { word })).join(" ")
    };
    Vec::from_iter(printed.lines().map(line)).join("\n")
}

fn printed(line: &str, status: i32) -> String {
    let scratch = Scratch::new();
    for (sample, name) in [
        ("interpreter.evlog", "pools.evlog"),
        ("formats/version-1.evlog", "small.evlog"),
    ] {
        std::fs::copy(repository("corpora").join(sample), scratch.path(name)).unwrap();
    }
    scratch.write(
        "t.txt",
        "alloc address=0x1000 size=9000000\ntime=1 free address=0x1000\ntime=2 process-end\n",
    );
    scratch.write(
        "limited.txt",
        "arena-create arena=0xa class=vm size=1048576\n\
        commit-limit arena=0xa limit=4096\npool-create pool=0xb arena=0xa class=mvff\n\
        alloc pool=0xb address=0x1000 size=8\nalloc pool=0xb address=0x2000 size=90000\n",
    );
    let ran = scratch
        .replay(&Vec::from_iter(line.split(' ')))
        .expect(status);
    ran.stdout + &ran.stderr
}

#[test]
fn commands_whose_figures_repeat_print_the_same() {
    for (name, line, status) in [
        ("stats", "stats small.evlog", 0),
        ("dump", "dump small.evlog --address 0x1000", 0),
        ("convert", "convert t.txt -o t.evlog", 0),
        ("check-bless", "check pools.evlog --bless", 0),
        ("check-fault", "check limited.txt", 1),
        ("export", "export t.txt --to csv -o -", 0),
        ("profile", "profile small.evlog", 0),
        ("shrink", "shrink limited.txt -o -", 0),
    ] {
        insta::assert_snapshot!(name, printed(line, status), line);
    }
}

#[test]
fn commands_that_measure_print_the_same_words() {
    for (name, line) in [
        ("record", "record -o ls.evlog -- ls -d ."),
        ("run", "run t.txt -a system --verify"),
        ("run-placement", "run pools.evlog --check-placement"),
        ("compare", "compare t.txt -a system -a null --runs 2"),
        (
            "compare-ranges",
            "compare t.txt t.txt -a system -a system:MALLOC_ARENA_MAX=1 --memory-only",
        ),
        ("report", "report pools.evlog"),
    ] {
        insta::assert_snapshot!(name, without_figures(&printed(line, 0)), line);
    }
}
