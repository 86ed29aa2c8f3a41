//! The parts of the manual that need a distribution's packages.

#[path = "../docs/pages.rs"]
mod pages;

use pages::{Page, shell};

use crate::support::{Scratch, repository};

#[test]
fn the_examples_with_malloc_libraries_run() {
    assert!(pages::run_examples(true) >= 2);
}

/// A repository as the workflow expects one: a Makefile, a blessed corpus, and two commits.
fn allocators_repository() -> Scratch {
    let scratch = Scratch::new();
    scratch.compile("app.c", "app", &[]);
    scratch.write("mine.c", include_str!("../programs/planted_malloc.c"));
    scratch.write(
        "Makefile",
        "libmine.so: mine.c\n\tcc -O1 -fno-builtin -shared -fPIC -o $@ $<\n",
    );
    let setup = "set -e
        mkdir -p repository/corpus
        mv mine.c Makefile repository
        cd repository
        replay record -o corpus/first.evlog -- ../app
        cp corpus/first.evlog corpus/second.evlog
        make libmine.so
        replay check corpus -a ./libmine.so --bless
        rm libmine.so
        git init
        git add .
        for subject in base change; do
            git -c user.name=test -c user.email=test@example.com commit --allow-empty -m $subject
        done";
    shell(&scratch, setup).expect(0);
    scratch
}

#[test]
fn the_commands_of_the_github_workflow_run() {
    let page = Page::read(repository("docs/regression-testing.md"));
    let (_, workflow) = page.blocks().find(|&(kind, _)| kind == "yaml").unwrap();
    let scratch = allocators_repository();
    for (_, command) in workflow.lines().filter_map(|line| line.split_once("run: ")) {
        // Our own `replay` stands in for the one that it installs. `.ci/slow/install` tests that.
        if let Some(folder) = command.strip_prefix("cargo install --locked --path heapreplay/") {
            assert!(repository(folder).join("src/main.rs").exists(), "{command}");
            continue;
        }
        let runner = "cd repository && export SHARD=2/2 GITHUB_STEP_SUMMARY=../summary.md";
        shell(&scratch, &format!("{runner} && {command}")).expect(0);
    }
    let summary = std::fs::read_to_string(scratch.path("summary.md")).unwrap();
    assert_eq!(summary.matches(": 1 passed.").count(), 2, "{summary}");
    assert!(summary.contains("corpus/second.evlog"), "{summary}");
}

#[test]
fn the_manual_page_renders_without_a_warning() {
    let ran = shell(
        &Scratch::new(),
        "replay man | groff -man -ww -Tutf8 -P-cbou",
    )
    .expect(0);
    assert_eq!(ran.stderr, "");
    assert!(ran.stdout.contains("REPLAY COMPARE"), "{}", ran.stdout);
}

#[test]
fn bash_completes_a_flag() {
    let script = "source <(replay completions bash); COMP_WORDS=(replay compare --se); \
                  COMP_CWORD=2; _replay replay --se compare; echo $COMPREPLY";
    let ran = shell(&Scratch::new(), &format!("bash -c '{script}'"));
    assert_eq!(ran.expect(0).stdout, "--serial\n");
}
