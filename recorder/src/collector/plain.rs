//! The fast path: logs a run of one thread's calls that no other thread's records come between.

use prefetch_index::prefetch_index;

use super::memory::Memory;
use super::output::Output;
use super::ring_reader::RingReader;
use crate::wire::kind;

/// How far ahead the ring is prefetched. Its words are still in the cache of the core that wrote
/// them.
const PREFETCH_WORDS: u64 = 256;

/// Writes whole calls while their tickets are below `bound`. No realloc may be under way.
/// Returns the last ticket, if it wrote any.
#[inline(never)]
pub(super) fn write_calls(
    reader: &mut RingReader<'_>,
    bound: u64,
    (process, thread): (u32, u32),
    stack: u32,
    memory: &mut Memory,
    output: &mut Output<'_>,
) -> Option<u64> {
    let (mut ahead, mut last) = (reader.clone(), None);
    while let Ok(Some(mut raw)) = ahead.front()
        && raw.ticket() < bound
    {
        prefetch_index(std::slice::from_ref(raw.word(PREFETCH_WORDS)), 0);
        if raw.kind() == kind::FREE {
            memory.write_call(process, thread, raw.free(), output);
        } else if raw.kind() == kind::MALLOC {
            memory.write_call(process, thread, raw.malloc(stack), output);
        } else if raw.kind() == kind::ALLOC {
            memory.write_call(process, thread, raw.alloc(stack), output);
        } else if raw.kind() == kind::REALLOC {
            memory.write_call(process, thread, raw.realloc(raw.address(1), stack), output);
        } else if raw.kind() == kind::RESIZING
            && let Ok(Some(end)) = ahead.after(raw)
            && end.ticket() < bound
            && end.ends_resize(raw.address(0), raw.address(1))
        {
            ahead.pop(raw);
            raw = end;
            memory.write_call(process, thread, raw.realloc(raw.address(1), stack), output);
        } else {
            break;
        }
        ahead.pop(raw);
        last = Some(raw.ticket());
    }
    *reader = ahead;
    last
}
