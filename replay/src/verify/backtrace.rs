//! Names the frames that an allocator had on its stack when it crashed.

use crate::engine::CodeAddress;

/// A line for each frame. Where the allocator is a library, they end at its caller, which is us.
pub(super) fn lines(backtrace: &[CodeAddress]) -> Vec<String> {
    // The loader knows a worker's own file only by the name that the worker was given.
    let is_ours = |address: &CodeAddress| address.file == "replay";
    let in_library = backtrace.iter().take_while(|it| !is_ours(it));
    let shown = match in_library.count() {
        0 => backtrace,
        count => &backtrace[..count],
    };
    let lines = shown.chunk_by(|a, b| a.file == b.file).flat_map(|run| {
        let offsets: Vec<u64> = run.iter().map(|address| address.offset).collect();
        match is_ours(&run[0]) {
            true => name("/proc/self/exe", &offsets),
            false => name(&run[0].file, &offsets),
        }
    });
    lines.collect()
}

#[cfg(feature = "cli")]
fn name(file: &str, offsets: &[u64]) -> Vec<String> {
    let frames = crate::sites::frames_in_file(file, offsets);
    frames.iter().map(ToString::to_string).collect()
}

/// Without the command's readers of debug information, this is what `addr2line` takes.
#[cfg(not(feature = "cli"))]
fn name(file: &str, offsets: &[u64]) -> Vec<String> {
    let line = |offset: &u64| format!("{file}+{:#x}", offset.saturating_sub(1));
    offsets.iter().map(line).collect()
}
