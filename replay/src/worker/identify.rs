//! Confirms that a library has taken malloc's place.

use std::ffi::c_void;

use serde::{Deserialize, Serialize};

use super::{Job, Task};
use crate::Error;
use crate::allocator::Identity;
use crate::allocator::library::object_of;
use crate::engine::Outcome;

/// Asks a worker which object defines each of the functions that it would call.
#[derive(Serialize, Deserialize)]
pub(super) struct Identify;

impl Identify {
    pub(super) const FUNCTIONS: [&str; 5] =
        ["malloc", "free", "calloc", "realloc", "posix_memalign"];
}

impl Job for Identify {
    const NAME: &str = "identify";
    type Seen = ([String; 5], Option<Identity>);

    fn run(self, _: &Task<'_, '_>) -> Result<Outcome<Self::Seen>, Error> {
        let functions = [
            libc::malloc as *const c_void,
            libc::free as *const c_void,
            libc::calloc as *const c_void,
            libc::realloc as *const c_void,
            libc::posix_memalign as *const c_void,
        ];
        let objects = functions.map(|function| object_of(function).unwrap_or_default());
        Ok(Outcome::<()>::default().with((objects, Identity::of_this_process())))
    }
}
