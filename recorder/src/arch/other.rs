//! Any other processor. The rings work the same, only slower. No call gets a stack, and there is no
//! preload library.

use core::sync::atomic::AtomicU64;

pub(crate) const LARGEST_PAGE: usize = 64 << 10;

pub(crate) mod register {
    pub(crate) const BASE: u64 = u64::MAX;
    pub(crate) const STACK: u64 = u64::MAX - 1;
    pub(crate) const RETURN_ADDRESS: u64 = u64::MAX - 2;
    pub(crate) const IN_SIGNAL_CONTEXT: [u64; 3] = [0; 3];
    pub(crate) const SIGNAL_RETURN: &[u8] = b"";
    pub(crate) const LINK_IN_SIGNAL_CONTEXT: Option<u64> = None;
    pub(crate) use core::convert::identity as without_signature;

    /// No code is at this address, so every walk ends at once.
    pub(crate) fn here() -> [u64; 3] {
        [0; 3]
    }
}

macro_rules! weak_symbol {
    ($name:ident) => {
        core::ptr::null_mut::<core::ffi::c_void>()
    };
}
pub(crate) use weak_symbol;

pub(crate) fn thread_pointer() -> u64 {
    0
}

pub(crate) unsafe fn load(_: u64) -> u64 {
    0
}

pub(crate) fn count_if_alone(_: &AtomicU64) -> Option<u64> {
    None
}

pub(crate) fn prefetch_to_write(_: &AtomicU64) {}
