//! The calls by which a program tells its allocator how to keep and return memory.

use std::ffi::c_int;
use std::ops::RangeInclusive;
use std::ptr::null_mut;

use super::optional::{MALLCTL, MALLOC_TRIM, MALLOPT, MI_COLLECT, TC_RELEASE};
use crate::steps::Control;

/// The parameters of `mallopt` that are replayed: `M_MXFAST`, `M_TRIM_THRESHOLD`, `M_TOP_PAD`,
/// `M_MMAP_THRESHOLD`, `M_MMAP_MAX`, `M_ARENA_TEST` and `M_ARENA_MAX`.
const PARAMETERS: [c_int; 7] = [1, -1, -2, -3, -4, -7, -8];

/// jemalloc's number for all arenas at once, and the highest that one arena can have.
const ALL_ARENAS: u32 = 4096;
const LAST_ARENA: u32 = 4094;

impl Control {
    /// Makes the call, unless it is one that a trace may not ask for. It never allocates.
    ///
    /// The loader picks the function, as it would for the live program. So under jemalloc or
    /// mimalloc `mallopt` reaches glibc's unused heap, under tcmalloc it reaches a stub, and
    /// each of the others is called only where its library is loaded.
    pub(crate) fn apply(&self) {
        match *self {
            Control::Mallopt { parameter, value } => {
                if let (Some(mallopt), Ok(parameter), Ok(value)) =
                    (MALLOPT, parameter.try_into(), value.try_into())
                    && PARAMETERS.contains(&parameter)
                {
                    // SAFETY: it takes no pointers, and checks the value itself.
                    unsafe { mallopt(parameter, value) };
                }
            }
            Control::MallocTrim { pad } => {
                if let Some(trim) = MALLOC_TRIM {
                    // SAFETY: it takes no pointers. No heap is larger than `isize::MAX`.
                    unsafe { trim(pad.min(isize::MAX as u64) as usize) };
                }
            }
            Control::Mallctl {
                ref name,
                value,
                width,
            } => match name.as_str() {
                // SAFETY: it takes any flag.
                "mi_collect" => _ = MI_COLLECT.map(|it| unsafe { it(value != 0) }),
                // SAFETY: it takes any count.
                "ReleaseToSystem" => _ = TC_RELEASE.map(|it| unsafe { it(value as usize) }),
                _ if is_allowed(name, value, width) => mallctl(name, value, width),
                _ => {}
            },
        }
    }
}

/// Before 5.3.1, jemalloc makes its first arena before it reads `oversize_threshold`.
pub(crate) fn lift_first_oversize_threshold() {
    mallctl("arena.0.oversize_threshold", i64::MAX, 8);
}

/// `width` is 0, 1 or 8.
fn mallctl(name: &str, value: i64, width: u64) {
    let mut c_name = [0u8; 64];
    let Some(mallctl) = MALLCTL else { return };
    if name.len() >= c_name.len() {
        return;
    }
    c_name[..name.len()].copy_from_slice(name.as_bytes());
    let (mut flag, mut number) = (value != 0, value);
    let new = match width {
        0 => null_mut(),
        1 => (&raw mut flag).cast(),
        _ => (&raw mut number).cast(),
    };
    // SAFETY: the name ends in a zero, and `new` points to `width` bytes, which is 0, 1 or 8.
    // The call fails for an arena that this process lacks, and that is no fault.
    unsafe {
        mallctl(
            c_name.as_ptr().cast(),
            null_mut(),
            null_mut(),
            new,
            width as usize,
        )
    };
}

/// Other controls write files, take pointers or destroy arenas, so a trace may not reach them.
fn is_allowed(name: &str, value: i64, width: u64) -> bool {
    let takes = |size: u64, values: RangeInclusive<i64>| width == size && values.contains(&value);
    let of_arena = name.strip_prefix("arena.").and_then(|rest| {
        let (number, control) = rest.split_once('.')?;
        Some((number.parse::<u32>().ok()?, control))
    });
    match (name, of_arena) {
        ("thread.tcache.flush" | "thread.idle", _)
        | (_, Some((..=LAST_ARENA | ALL_ARENAS, "purge" | "decay"))) => width == 0,
        ("background_thread" | "thread.tcache.enabled", _) => takes(1, 0..=1),
        // jemalloc 5.3.0 divides by this number.
        ("max_background_threads", _) => takes(8, 1..=i64::MAX),
        // For all arenas at once, jemalloc 5.3.0 reads past the end of its table of arenas.
        ("arenas.dirty_decay_ms" | "arenas.muzzy_decay_ms", _)
        | (_, Some((..=LAST_ARENA, "dirty_decay_ms" | "muzzy_decay_ms"))) => {
            takes(8, -1..=i64::MAX)
        }
        _ => false,
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_trace_reaches_only_the_controls_of_decay_caches_and_background_threads() {
        for (name, value, width) in [
            ("background_thread", 1, 1),
            ("arena.4096.purge", 0, 0),
            ("arena.0.dirty_decay_ms", -1, 8),
            ("arenas.muzzy_decay_ms", 0, 8),
            ("thread.tcache.flush", 0, 0),
        ] {
            assert!(is_allowed(name, value, width), "{name}");
        }
        for (name, value, width) in [
            ("prof.dump", 0, 0),
            ("arena.0.destroy", 0, 0),
            ("arena.0.extent_hooks", 8, 8),
            ("arena.4097.purge", 0, 0),
            ("arena.4096.dirty_decay_ms", 0, 8),
            ("arena.0.dirty_decay_ms", 0, 4096),
            ("max_background_threads", 0, 8),
            ("background_thread", 2, 1),
            ("background_thread\0", 1, 1),
        ] {
            assert!(!is_allowed(name, value, width), "{name}");
        }
    }
}
