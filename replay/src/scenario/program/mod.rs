//! Writes a trace as a test that an allocator's author can keep.

mod c;
mod table;

use heapreplay_format::Record;

#[cfg(feature = "cli")]
pub(crate) use self::c::in_c;
pub(super) use self::c::in_c_for;

/// A test for `cargo test`, named after the kind of fault.
pub(super) fn in_rust(kind: &str, records: &[Record]) -> String {
    let line = |record: &Record| format!("        {}\\n\\\n", record.to_string().escape_default());
    let trace: String = records.iter().map(line).collect();
    format!(
        "// Put this where `gate()` returns the `heapreplay::Gate` of your allocator.\n\
         #[test]\n\
         fn there_is_no_{kind}_fault() {{\n    \
             let trace = \"\\\n{trace}    \";\n    \
             gate().verify_text(trace).assert_passed();\n\
         }}\n"
    )
}
