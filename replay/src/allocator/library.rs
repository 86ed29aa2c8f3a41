//! Finding a malloc library.

use std::ffi::{CStr, c_void};
use std::fs::File;
use std::os::fd::AsRawFd;
use std::path::Path;
use std::sync::Arc;

use crate::Error;

/// A library that has a name of its own.
pub(crate) struct Known {
    name: &'static str,
    /// The loader looks for each where this distribution keeps libraries.
    pub(crate) files: &'static [&'static str],
    debian_package: &'static str,
    fedora_package: &'static str,
}

const KNOWN: [Known; 3] = [
    Known {
        name: "jemalloc",
        files: &["libjemalloc.so.2", "libjemalloc.so.1", "libjemalloc.so"],
        debian_package: "libjemalloc2",
        fedora_package: "jemalloc",
    },
    Known {
        name: "mimalloc",
        files: &["libmimalloc.so.3", "libmimalloc.so.2", "libmimalloc.so"],
        debian_package: "libmimalloc-dev",
        fedora_package: "mimalloc",
    },
    Known {
        name: "tcmalloc",
        files: &[
            "libtcmalloc_minimal.so.4",
            "libtcmalloc.so.4",
            "libtcmalloc.so",
        ],
        debian_package: "libtcmalloc-minimal4",
        fedora_package: "gperftools-libs",
    },
];

#[derive(Debug, thiserror::Error)]
#[error(
    "{name} is not installed: install {debian_package} (Debian, Ubuntu) or {fedora_package} \
     (Fedora), or give -a the path of its library"
)]
struct NotInstalled {
    name: &'static str,
    debian_package: &'static str,
    fedora_package: &'static str,
}

impl Known {
    pub(crate) fn named(name: &str) -> Option<&'static Known> {
        KNOWN.iter().find(|known| known.name == name)
    }

    pub(crate) fn missing(&self) -> Error {
        let Known {
            name,
            debian_package,
            fedora_package,
            ..
        } = *self;
        NotInstalled {
            name,
            debian_package,
            fedora_package,
        }
        .into()
    }
}

/// A value for `LD_PRELOAD`.
#[derive(Clone)]
pub(crate) struct Preload {
    pub(crate) name: String,
    /// The library, if workers must reach it through a descriptor that they inherit.
    pub(crate) file: Option<Arc<File>>,
    /// The runtime of the sanitizer that the library was built with.
    pub(crate) sanitizer: Option<String>,
}

impl Preload {
    pub(crate) fn of_path(path: &str) -> Result<Preload, Error> {
        let file = File::open(path).map_err(Error::io(path))?;
        let absolute = std::path::absolute(path).map_err(Error::io(path))?;
        // The loader splits its list at spaces and colons, and expands what follows a dollar.
        let name = (absolute.to_str()).filter(|name| !name.contains([' ', ':', '$']));
        Ok(Preload {
            name: name.map_or(format!("/proc/self/fd/{}", file.as_raw_fd()), str::to_owned),
            sanitizer: sanitizer_of(&file),
            file: name.is_none().then(|| Arc::new(file)),
        })
    }

    /// Whether the loader's name for an object is this library's.
    pub(crate) fn is(&self, object: &str) -> bool {
        Path::new(object).ends_with(&self.name)
    }
}

#[cfg(feature = "cli")]
fn sanitizer_of(library: &File) -> Option<String> {
    use object::{Object, ObjectSection};
    const RUNTIMES: [&str; 4] = [
        "libasan.so",
        "libtsan.so",
        "libclang_rt.asan",
        "libclang_rt.tsan",
    ];
    let contents = object::ReadCache::new(library);
    let elf = object::File::parse(&contents).ok()?;
    // Among these strings are the names of the libraries that it needs.
    let strings = elf.section_by_name(".dynstr")?.data().ok()?;
    let mut names = strings
        .split(|&byte| byte == 0)
        .filter_map(|it| str::from_utf8(it).ok());
    let runtime = names.find(|name| RUNTIMES.iter().any(|it| name.starts_with(it)));
    runtime.map(str::to_owned)
}

/// Only the command preloads libraries.
#[cfg(not(feature = "cli"))]
fn sanitizer_of(_: &File) -> Option<String> {
    None
}

/// The loader's name for the object that defines a function.
pub(crate) fn object_of(function: *const c_void) -> Option<String> {
    // SAFETY: the structure is all pointers, which may be null.
    let mut info: libc::Dl_info = unsafe { std::mem::zeroed() };
    // SAFETY: dladdr only compares the address, and fills in the live structure.
    let found = unsafe { libc::dladdr(function, &raw mut info) } != 0 && !info.dli_fname.is_null();
    // SAFETY: the name is a C string that lives as long as its object.
    let name = found.then(|| unsafe { CStr::from_ptr(info.dli_fname) })?;
    Some(name.to_string_lossy().into_owned())
}
