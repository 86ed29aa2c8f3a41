//! The other end of `heapreplay.h`.

use core::ffi::{c_char, c_int};

use crate::c_strings::bytes;
use crate::session::Session;
use crate::wire::kind;

/// The operations' numbers are compiled into users' programs, so they never change.
#[unsafe(no_mangle)]
unsafe extern "C" fn heapreplay_event_v1(
    operation: c_int,
    pool: u64,
    pointer: *const c_char,
    size: u64,
    align: u64,
) {
    let Some(session) = Session::current() else {
        return;
    };
    // SAFETY: where the header passes a name, it is a C string or null.
    let name = || unsafe { bytes(pointer) };
    match operation {
        1 => {
            session.log().write_text(kind::POOL_CREATE, [pool, 0], b"");
            if !name().is_empty() {
                session.log().write_text(kind::LABEL, [pool], name());
            }
        }
        2 => _ = session.write(kind::POOL_DESTROY, [pool]),
        3 => _ = session.write(kind::POOL_RESET, [pool]),
        4 => session
            .log()
            .write_allocation(kind::ALLOC, [pool, pointer as u64, size, align, 0]),
        5 => _ = session.write(kind::POOL_FREE, [pool, pointer as u64, size]),
        6 => session.log().write_text(kind::MARK, [], name()),
        7 if !pointer.is_null() => {
            let block = pointer as u64;
            session
                .log()
                .write_allocation(kind::REALLOC, [pool, block, block, size, align]);
        }
        8 => _ = session.write(kind::POOL_SAVE, [pool, size]),
        9 => _ = session.write(kind::POOL_REWIND, [pool, size]),
        10 => _ = session.write(kind::EXTENT_GRANT, [pool, pointer as u64, size]),
        11 => _ = session.write(kind::EXTENT_RETURN, [pool, pointer as u64, size]),
        _ => {}
    }
}
