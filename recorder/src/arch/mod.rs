//! All that is particular to a processor. Each processor's module has the same items.
//!
//! The preload library includes this folder by path, so it uses nothing but `core`. Only
//! `patch.rs` and `no_patch.rs` may use more, as only `lib.rs` includes those.

#[allow(dead_code, reason = "most are the preload library's")]
pub(crate) mod call;
#[cfg_attr(target_arch = "x86_64", path = "x86_64/mod.rs")]
#[cfg_attr(target_arch = "aarch64", path = "aarch64/mod.rs")]
#[cfg_attr(
    not(any(target_arch = "x86_64", target_arch = "aarch64")),
    path = "other.rs"
)]
mod processor;

pub(crate) use processor::*;

/// Defines an exported function that is nothing but this assembly code.
#[allow(unused, reason = "only the preload library has entry points")]
macro_rules! exported {
    ($name:ident: $($code:tt)*) => {
        #[unsafe(naked)]
        #[unsafe(no_mangle)]
        unsafe extern "C" fn $name() {
            core::arch::naked_asm!($($code)*)
        }
    };
}
#[allow(unused, reason = "as above")]
pub(crate) use exported;
