//! Tells a program's own frames from those that only pass a request on to the allocator.

use super::Frame;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Role {
    /// The recorder, and the compiler's shims that call it. Never shown, nor is what it calls.
    Entry,
    /// A language's allocation functions and containers. A site starts after them.
    Plumbing,
    Program,
}

const ENTRY: &[&str] = &[
    "heapreplay_recorder::",
    "heapreplay_pools::observer::notify",
    "__rustc::__rust_",
    "__rust_",
];
/// Only a `__rust_` function that ends like this is an allocation shim. Others start threads, say.
const SHIM_ENDINGS: &[&str] = &["alloc", "alloc_zeroed"];

const PLUMBING: &[&str] = &["operator new", "std::", "__gnu_cxx::"];
/// These apply to Rust functions only, as a C++ program may have its own `core` or `alloc`.
const RUST_PLUMBING: &[&str] = &[
    "alloc::",
    "core::",
    "hashbrown::",
    "allocator_api2::",
    "bumpalo::",
    "heapreplay_pools::",
    "__rdl_",
    "__rustc::__rdl_",
];
/// Parts of Rust's `std` that allocate for themselves and not for a caller, so they are sites.
const NOT_PLUMBING: &[&str] = &["std::rt::", "std::thread::", "std::sys::thread::"];
const THREAD_LOCALS: &str = "std::thread::local::";

/// Inlined functions may be known only by a bare name, so we go by their source file.
const PLUMBING_SOURCES: &[&str] = &[
    "/library/alloc/src/",
    "/library/core/src/",
    "/library/std/src/alloc.rs",
    "/library/std/src/sys/alloc/",
    "/library/std/src/collections/",
    "/hashbrown-",
    "/allocator-api2-",
    "/bumpalo-",
    "/heapreplay-pools-",
    "/pools/src/",
    "/include/c++/",
];

const ENTRY_SOURCES: &[&str] = &[
    "/heapreplay-recorder-",
    "/recorder/src/library/",
    "/recorder/src/wire/",
];

pub(super) fn role(frame: &Frame) -> Role {
    let function = frame.function.as_deref().unwrap_or_default();
    let file = frame.file.as_deref().unwrap_or_default();
    let owner = owner(function);
    let is_in = |prefixes: &[&str]| prefixes.iter().any(|prefix| owner.starts_with(prefix));
    let is_shim = SHIM_ENDINGS.iter().any(|ending| owner.ends_with(ending));
    let is_from = |parts: &[&str]| parts.iter().any(|part| file.contains(part));
    // Only C++ names end with their parameters.
    let is_cpp = [")", " const", "&", "]"]
        .iter()
        .any(|end| function.ends_with(end));
    if is_in(ENTRY) && (is_shim || !owner.starts_with("__")) || is_from(ENTRY_SOURCES) {
        Role::Entry
    } else if is_in(PLUMBING) && (!is_in(NOT_PLUMBING) || owner.starts_with(THREAD_LOCALS))
        || is_in(RUST_PLUMBING) && !is_cpp
        || is_from(PLUMBING_SOURCES)
    {
        Role::Plumbing
    } else {
        Role::Program
    }
}

/// The part of a function's name that starts with its namespace.
fn owner(function: &str) -> &str {
    if let Some(implementor) = function.strip_prefix('<') {
        // A blanket implementation, `<T as alloc::Trait>::f`, belongs to the trait's crate.
        return match implementor.split_once(" as ") {
            Some((sort, with_trait)) if !sort.contains("::") => with_trait,
            _ => implementor.trim_start_matches(['&', '<']),
        };
    }
    // A C++ template function starts with its return type.
    let (mut depth, mut start) = (0_usize, 0);
    for (index, character) in function.char_indices() {
        match character {
            '<' => depth += 1,
            '>' => depth = depth.saturating_sub(1),
            '(' if depth == 0 => break,
            ' ' if depth == 0 && !function[..index].ends_with("operator") => start = index + 1,
            _ => {}
        }
    }
    &function[start..]
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::sites::Place;

    #[test]
    fn a_function_is_judged_by_its_own_namespace() {
        use Role::*;
        for (function, expected) in [
            ("operator new[](unsigned long)", Plumbing),
            (
                "void std::vector<Node>::_M_realloc_insert<Node>(Node&&)",
                Plumbing,
            ),
            (
                "std::vector<int, std::allocator<int> > load<int>(int)",
                Program,
            ),
            ("parse(std::string const&)", Program),
            ("alloc::raw_vec::RawVec<T,A>::grow_one", Plumbing),
            ("<T as alloc::string::ToString>::to_string", Plumbing),
            ("<app::Tree as core::clone::Clone>::clone", Program),
            ("std::thread::local::LocalKey<T>::with", Plumbing),
            ("alloc_node", Program),
            ("core::Table::grow(unsigned long)", Program),
            ("alloc::Cache::copy() const", Program),
            ("__rustc::__rust_realloc", Entry),
            ("__rust_try", Program),
            (
                "<heapreplay_recorder::A<B> as core::alloc::C>::alloc",
                Entry,
            ),
        ] {
            let (module, offset) = (None, 1);
            let mut frame = Frame::unnamed(Place { module, offset });
            frame.function = Some(function.to_owned());
            assert_eq!(role(&frame), expected, "{function}");
        }
    }
}
