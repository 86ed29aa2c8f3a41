//! Many lines of C as a table of their numbers, with one statement for each form of line.

use std::fmt::Write;

use hashbrown::HashMap;

/// The table, and a function `call` that runs one of its lines.
pub(super) fn of_calls<'a>(lines: impl Iterator<Item = &'a str>) -> String {
    let mut forms = HashMap::new();
    let (mut rows, mut cases, mut width) = (String::new(), String::new(), 1);
    for line in lines {
        let (form, numbers) = split(line);
        let count = forms.len();
        let case = *forms.entry(form).or_insert_with_key(|form| {
            let _ = writeln!(cases, "    case {count}: {form} break;");
            count
        });
        width = width.max(1 + numbers.len());
        let _ = writeln!(rows, "{{{case},{}}},", numbers.join(","));
    }
    format!(
        "\n/* Each step's case, and then its numbers. */\n\
         static const size_t table[][{width}] = {{\n{rows}}};\n\n\
         static void call(int step) {{\n    const size_t *n = table[step];\n    switch (n[0]) {{\n\
         {cases}    }}\n}}\n"
    )
}

/// A line with `n[1]`, `n[2]` and so on in place of its numbers, and those numbers.
fn split(line: &str) -> (String, Vec<&str>) {
    let (mut form, mut numbers) = (String::new(), Vec::new());
    let ends_word = |c: char| !c.is_alphanumeric() && c != '_';
    for piece in line.split_inclusive(ends_word) {
        let word = piece.trim_end_matches(ends_word);
        if word.starts_with(|c: char| c.is_ascii_digit()) {
            numbers.push(word);
            let _ = write!(form, "n[{}]{}", numbers.len(), &piece[word.len()..]);
        } else {
            form += piece;
        }
    }
    (form, numbers)
}
