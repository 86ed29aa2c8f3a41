//! The fast path: logs a run of one thread's calls that no other thread's records come between.

use std::mem::ManuallyDrop;

use prefetch_index::prefetch_index;

use super::thread::ThreadRing;
use crate::collector::memory::Memory;
use crate::collector::output::Output;
use crate::wire::hooks::copy_of;
use crate::wire::kind;

/// How far ahead the ring is prefetched. Its words are still in the cache of the core that wrote
/// them.
const PREFETCH_WORDS: u64 = 256;

/// Writes whole calls while their tickets are below `bound`. No realloc may be under way.
/// Returns the last ticket, if it wrote any.
#[inline(never)]
pub(super) fn write_calls(
    ring: &mut ThreadRing<'_>,
    bound: u64,
    process: u32,
    memory: &mut Memory,
    output: &mut Output<'_>,
) -> Option<u64> {
    let (thread, stack) = (ring.thread?, ring.stacks.current());
    // The event is built twice, on purpose. Keeping one across `before_call` would make the
    // compiler store it on the stack, which takes longer than the rest of this loop.
    macro_rules! log {
        ($call:expr) => {{
            memory.before_call(&ManuallyDrop::new($call), None, output);
            output.write_call(process, thread, $call);
        }};
    }
    let (mut ahead, mut last) = (ring.reader.clone(), None);
    while let Ok(Some(mut raw)) = ahead.front()
        && raw.ticket() < bound
    {
        prefetch_index(std::slice::from_ref(raw.word(PREFETCH_WORDS)), 0);
        if raw.kind() == kind::FREE {
            log!(raw.free());
        } else if raw.kind() == kind::MALLOC {
            log!(raw.malloc(stack));
        } else if raw.kind() == kind::ALLOC && copy_of(raw.field(0)).is_none() {
            log!(raw.alloc(stack));
        } else if raw.kind() == kind::REALLOC && copy_of(raw.field(0)).is_none() {
            log!(raw.realloc(raw.address(1), stack));
        } else if raw.kind() == kind::RESIZING
            && copy_of(raw.field(0)).is_none()
            && let Ok(Some(end)) = ahead.after(raw)
            && end.ticket() < bound
            && end.ends_resize(raw.address(0), raw.address(1))
        {
            ahead.pop(raw);
            raw = end;
            log!(raw.realloc(raw.address(1), stack));
        } else {
            break;
        }
        ahead.pop(raw);
        last = Some(raw.ticket());
    }
    ring.reader = ahead;
    last
}
