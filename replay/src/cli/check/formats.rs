//! The results of a check for CI servers and pull requests.

use heapreplay_format::Text;
use itertools::{Itertools, chain};

use crate::gate::{CheckedCorpus, Standing};
use crate::report::escape::{self, xml};
use crate::report::table::{Table, figure, words};

pub(super) const UNFINISHED_JUNIT: &str = r#"<?xml version="1.0" encoding="UTF-8"?>
<testsuites name="replay check" tests="1" failures="0" errors="1">
  <testsuite name="replay check" tests="1" failures="0" errors="1">
    <testcase classname="replay check" name="the whole check"><error message="it did not finish"/></testcase>
  </testsuite>
</testsuites>"#;

pub(super) const UNFINISHED_MARKDOWN: &str = "## replay check did not finish";

pub(super) fn junit(account: &CheckedCorpus) -> String {
    let (suite, tests) = (xml(&account.allocator), account.traces.len());
    let failures = account.count(Standing::Failed) + account.count(Standing::New);
    let errors = account.count(Standing::Error);
    let seconds = account.traces.iter().fold(0.0, |sum, it| sum + it.seconds);
    let counts =
        format!(r#"tests="{tests}" failures="{failures}" errors="{errors}" time="{seconds:.3}""#);
    let mut lines = vec![
        r#"<?xml version="1.0" encoding="UTF-8"?>"#.to_owned(),
        format!(r#"<testsuites name="replay check" {counts}>"#),
        format!(r#"  <testsuite name="{suite}" {counts}>"#),
    ];
    for trace in &account.traces {
        let (name, seconds, details) = (xml(&trace.name()), trace.seconds, trace.details());
        let gist = xml(details.lines().next().unwrap_or_default());
        let details = details.lines().map(xml).join("\n");
        let body = match trace.standing {
            Standing::Failed | Standing::New => {
                format!(r#"<failure message="{gist}">{details}</failure>"#)
            }
            Standing::Error => format!(r#"<error message="{gist}">{details}</error>"#),
            _ if details.is_empty() => details,
            _ => format!("<system-out>{details}</system-out>"),
        };
        lines.push(format!(
            r#"    <testcase classname="{suite}" name="{name}" time="{seconds:.3}">{body}</testcase>"#
        ));
    }
    lines.join("\n") + "\n  </testsuite>\n</testsuites>"
}

pub(super) fn markdown(account: &CheckedCorpus) -> String {
    let verdict = if account.passed { "passed" } else { "FAILED" };
    let headline = escape::markdown(&chain!([account.headline()], account.hint()).join(" "));
    let mut parts = vec![format!("## replay check {verdict}"), headline];
    for trace in account.traces.iter().filter(|it| !it.details().is_empty()) {
        let name = escape::markdown(&trace.name());
        parts.push(format!("### {}: {name}", trace.standing.label()));
        let changes = Table::new(trace.changes.iter().map(|it| {
            let [name, before, after, change, judgement] = it.cells();
            [
                words("figure", name),
                figure("before", before),
                figure("after", after),
                figure("change", change),
                words("", judgement),
            ]
        }));
        parts.extend((!changes.is_empty()).then(|| changes.markdown()));
        // Nothing can end an indented block from inside it.
        let indented = |line| format!("    {}", Text::from(line));
        let prose = trace.prose();
        parts.extend(prose.iter().map(|it| it.lines().map(indented).join("\n")));
    }
    parts.join("\n\n")
}
