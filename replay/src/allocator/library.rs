//! Finding and loading a library.

use std::ffi::{CStr, CString, c_void};
use std::fs::File;
use std::os::fd::AsRawFd;
use std::path::Path;
use std::sync::Arc;

use object::{Object, ObjectSymbol};

use super::sanitizer;
use crate::Error;

/// As the loader finds them.
pub(crate) const C_LIBRARY: &str = "libc.so.6";
pub(crate) const CPP_LIBRARY: &str = "libstdc++.so.6";

/// A library for a worker to load.
#[derive(Clone)]
pub(crate) struct Library {
    /// As the loader takes it.
    pub(crate) name: String,
    /// The library, if workers must reach it through a descriptor that they inherit.
    pub(crate) file: Option<Arc<File>>,
    pub(crate) loading: Loading,
}

#[derive(Clone)]
pub(crate) enum Loading {
    Preloaded,
    /// Opened once the worker has started, with this sanitizer's runtime preloaded.
    Opened(Option<String>),
}

impl Library {
    /// A library that the loader searches for.
    pub(crate) fn named(name: &str) -> Library {
        Library {
            name: name.to_owned(),
            file: None,
            loading: Loading::Preloaded,
        }
    }

    pub(crate) fn of_path(path: &str) -> Result<Library, Error> {
        let file = File::open(path).map_err(Error::io(path))?;
        let absolute = std::path::absolute(path).map_err(Error::io(path))?;
        let name = absolute.to_str().filter(|name| is_preloadable(name));
        Ok(Library {
            name: name.map_or(format!("/proc/self/fd/{}", file.as_raw_fd()), str::to_owned),
            loading: sanitizer::runtime_of(&file)
                .map_or(Loading::Preloaded, |it| Loading::Opened(Some(it))),
            file: name.is_none().then(|| Arc::new(file)),
        })
    }

    /// Whether the loader's name for an object is this library's.
    pub(crate) fn is(&self, object: &str) -> bool {
        Path::new(object).ends_with(&self.name)
    }
}

/// Loads a library without giving its functions to the rest of the process. The error is the loader's.
///
/// # Safety
///
/// The process is a worker, whose supervisor answers for whatever the library does.
pub(super) unsafe fn open(library: &str) -> Result<*mut c_void, String> {
    let name = CString::new(library).map_err(|error| error.to_string())?;
    // The library's calls of its own functions must not go to the process's malloc. Sanitizers
    // refuse that flag in `dlopen`, and let `dlmopen` by.
    let flags = libc::RTLD_NOW | libc::RTLD_DEEPBIND;
    // SAFETY: the caller's promise, and the name and the loader's error are C strings.
    unsafe {
        match libc::dlmopen(libc::LM_ID_BASE, name.as_ptr(), flags) {
            handle if handle.is_null() => {
                Err(CStr::from_ptr(libc::dlerror()).to_string_lossy().into())
            }
            handle => Ok(handle),
        }
    }
}

/// The rest of each name that a library exports with this prefix. None if it cannot be read.
pub(super) fn exports_after(path: &str, prefix: &str) -> Vec<String> {
    let file = Path::new(path).is_file().then(|| File::open(path).ok());
    let Some(contents) = file.flatten().map(object::ReadCache::new) else {
        return Vec::new();
    };
    let Ok(elf) = object::File::parse(&contents) else {
        return Vec::new();
    };
    let defined = elf.dynamic_symbols().filter(|it| !it.is_undefined());
    let names = defined.filter_map(|it| Some(it.name().ok()?.strip_prefix(prefix)?.to_owned()));
    names.collect()
}

/// The loader splits `LD_PRELOAD` at spaces and colons, and expands what follows a dollar.
pub(super) fn is_preloadable(path: &str) -> bool {
    !path.contains([' ', ':', '$'])
}

pub(super) fn file_name(path: &str) -> &str {
    path.rsplit('/').next().unwrap_or(path)
}

/// How to name a library that the loader found at `path`, so that it does on any machine. One that
/// it found only through our `LD_LIBRARY_PATH` keeps its path, as a service may lack that variable.
pub(super) fn loaders_name(path: &str) -> &str {
    let folders = std::env::var_os("LD_LIBRARY_PATH").unwrap_or_default();
    let folders = std::env::split_paths(&folders).filter_map(|it| std::path::absolute(it).ok());
    match Vec::from_iter(folders)
        .iter()
        .any(|it| Path::new(path).parent() == Some(it))
    {
        true => path,
        false => file_name(path),
    }
}

/// Whether this machine preloads libraries into every process. One of them may replace malloc.
pub(crate) fn has_global_preloads() -> bool {
    std::fs::metadata("/etc/ld.so.preload").is_ok_and(|file| file.len() > 0)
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
