//! Which malloc library a process has, and in which version.

use std::ffi::{CStr, c_char};
use std::fmt;
use std::ptr::{null, null_mut};

use serde::{Deserialize, Serialize};

use super::Family;
use super::library::object_of;
use super::optional::{GLIBC_VERSION, MALLCTL, MI_VERSION, TC_VERSION};
use crate::steps::RecordedAllocator;

/// Major, minor and patch numbers.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub(crate) struct Version(pub(crate) u32, pub(crate) u32, pub(crate) u32);

impl Version {
    /// What jemalloc reports if it was built without its version.
    pub(crate) const UNKNOWN: Version = Version(0, 0, 0);

    /// Reads the first numbers of a text such as `5.3.0-0-g54eaed1d` or `gperftools 2.10`.
    fn within(text: &str) -> Version {
        let text = text.trim_start_matches(|c: char| !c.is_ascii_digit());
        let end = text.find(|c: char| !c.is_ascii_digit() && c != '.');
        let mut numbers = text[..end.unwrap_or(text.len())].split('.');
        let mut next = || numbers.next().and_then(|it| it.parse().ok()).unwrap_or(0);
        Version(next(), next(), next())
    }

    /// mimalloc has widened its number twice: 209 is 2.0.9, 3207 is 3.2.7, and 30401 is 3.4.1.
    fn of_mimalloc(number: u32) -> Version {
        match number {
            ..1000 => Version(number / 100, number / 10 % 10, number % 10),
            1000..10_000 => Version(number / 1000, number / 100 % 10, number % 100),
            _ => Version(number / 10_000, number / 100 % 100, number % 100),
        }
    }
}

impl fmt::Display for Version {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match *self {
            Version(major, minor, 0) => write!(f, "{major}.{minor}"),
            Version(major, minor, patch) => write!(f, "{major}.{minor}.{patch}"),
        }
    }
}

/// A library's family and version.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Identity {
    pub(crate) family: Family,
    pub(crate) version: Version,
}

impl Identity {
    /// Identifies the library that defines this process's `malloc`, if we know its family.
    pub(crate) fn of_this_process() -> Option<Identity> {
        let library = super::malloc::library()?;
        let is_in_library = |function| object_of(function).as_ref() == Some(&library);
        let (family, version) = if let Some(mallctl) = MALLCTL
            && is_in_library(mallctl as _)
        {
            let (mut text, mut size) = (null::<c_char>(), size_of::<*const c_char>());
            let out = (&raw mut text).cast();
            // SAFETY: this control writes one pointer, to a static string, or else nothing.
            let version = unsafe {
                mallctl(c"version".as_ptr(), out, &raw mut size, null_mut(), 0);
                version_at(text)
            };
            (Family::Jemalloc, version)
        } else if let Some(number) = MI_VERSION
            && is_in_library(number as _)
        {
            // SAFETY: it takes no arguments.
            let number = unsafe { number() }.unsigned_abs();
            (Family::Mimalloc, Version::of_mimalloc(number))
        } else if let Some(text) = TC_VERSION
            && is_in_library(text as _)
        {
            // SAFETY: each argument may be null, and the result is a static string.
            (Family::Tcmalloc, unsafe {
                version_at(text(null_mut(), null_mut(), null_mut()))
            })
        } else {
            return Identity::of_c_library()
                .filter(|_| GLIBC_VERSION.is_some_and(|it| is_in_library(it as _)));
        };
        Some(Identity { family, version })
    }

    /// Identifies the library that a log names, if we know its family.
    pub(super) fn recorded(it: &RecordedAllocator) -> Option<Identity> {
        let family =
            Family::named(&it.name.to_string()).or(Family::of_file(&it.path.to_string()))?;
        let version = match (family, Version::within(&it.version.to_string())) {
            // Older logs have 32.0.8 for 3.2.8.
            (Family::Mimalloc, Version(major @ 10..100, minor @ ..10, patch @ ..10)) => {
                Version::of_mimalloc(100 * major + 10 * minor + patch)
            }
            (_, version) => version,
        };
        Some(Identity { family, version })
    }

    /// How many variables it looks through for its settings, if an environment may well have more.
    pub(super) fn variable_limit(self) -> Option<usize> {
        let is_old = matches!(self.version, Version(1, ..8, _) | Version(2, 0, _));
        (self.family == Family::Mimalloc && is_old).then_some(256)
    }

    /// Identifies the C library's malloc, whatever this process has preloaded.
    pub(crate) fn of_c_library() -> Option<Identity> {
        Some(Identity {
            family: Family::Glibc,
            // SAFETY: it takes no arguments, and the result is a static string.
            version: unsafe { version_at(GLIBC_VERSION?()) },
        })
    }

    /// The version as the library's makers write it.
    pub(crate) fn version_text(self) -> String {
        let Version(major, minor, patch) = self.version;
        match self.family {
            Family::Glibc | Family::Tcmalloc => self.version.to_string(),
            Family::Jemalloc | Family::Mimalloc => format!("{major}.{minor}.{patch}"),
        }
    }
}

/// # Safety
///
/// `text` is null or a C string.
unsafe fn version_at(text: *const c_char) -> Version {
    if text.is_null() {
        return Version::UNKNOWN;
    }
    // SAFETY: the caller's promise.
    Version::within(&unsafe { CStr::from_ptr(text) }.to_string_lossy())
}

impl fmt::Display for Identity {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.version {
            Version::UNKNOWN => self.family.fmt(f),
            _ => write!(f, "{} {}", self.family, self.version_text()),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_librarys_way_of_giving_its_version_is_read() {
        assert_eq!(Version::within("5.3.0-0-g54eaed1d8b"), Version(5, 3, 0));
        assert_eq!(Version::within("gperftools 2.10"), Version(2, 10, 0));
        assert_eq!(Version::within("gperftools 2.18.1"), Version(2, 18, 1));
        assert_eq!(Version::within("none"), Version::UNKNOWN);
        let versions = [Version(2, 0, 9), Version(3, 2, 7), Version(3, 4, 1)];
        assert_eq!([209, 3207, 30401].map(Version::of_mimalloc), versions);
    }

    #[test]
    fn a_process_with_nothing_preloaded_has_glibc() {
        let identity = Identity::of_this_process().unwrap();
        assert!(identity.family == Family::Glibc && identity.version > Version(2, 17, 0));
    }
}
