//! Confirms that a library has taken malloc's place.

use std::ffi::c_void;

use serde::{Deserialize, Serialize};

use super::{Job, Task};
use crate::Error;
use crate::allocator::library::object_of;

/// Asks a worker which object defines each of the functions that it would call.
#[derive(Serialize, Deserialize)]
pub(super) struct Identify;

impl Identify {
    pub(super) const FUNCTIONS: [&str; 5] =
        ["malloc", "free", "calloc", "realloc", "posix_memalign"];
}

impl Job for Identify {
    const NAME: &str = "identify";
    type Reply = [String; 5];

    fn run(self, _: &Task) -> Result<Self::Reply, Error> {
        let functions = [
            libc::malloc as *const c_void,
            libc::free as *const c_void,
            libc::calloc as *const c_void,
            libc::realloc as *const c_void,
            libc::posix_memalign as *const c_void,
        ];
        Ok(functions.map(|function| object_of(function).unwrap_or_default()))
    }
}
