//! How a process reaches the rings, and keeps its way to them as it gives up its rights.
//!
//! The rings are a file in memory. A new program opens that among `record`'s descriptors in `/proc`,
//! which Linux allows only to the same user with the same rights. So a process that is about to change
//! its user or its namespaces first opens the file, a sealed copy of this library, and the answers about
//! hooks. Those descriptors are *carried*: its programs inherit them, and nobody else gains anything.

use core::ffi::c_void;
use core::ops::RangeInclusive;

use crate::files::{O_RDONLY, O_RDWR, close, control, first_words, with_path};
use crate::wire::hooks::Answers;
use crate::wire::segment::Segment;
use crate::wire::sys;

unsafe extern "C" {
    fn shmdt(at: *const c_void) -> core::ffi::c_int;
}

/// The carried descriptors. They are out of most programs' way, and under the usual limit.
const RINGS: u64 = 1000;
const LIBRARY: u64 = 1001;
const ANSWERS: u64 = 1002;

pub(crate) const CARRIED: RangeInclusive<u32> = RINGS as u32..=ANSWERS as u32;

/// The fields of the session's variable.
#[derive(Clone, Copy)]
pub(crate) struct Pass<'a> {
    /// Each of these two is a path, or else the id of a System V segment.
    rings: &'a [u8],
    answers: &'a [u8],
    sealed_library: &'a [u8],
    key: u64,
    pub(crate) library: &'a [u8],
}

fn number<T: core::str::FromStr>(field: &[u8]) -> Option<T> {
    str::from_utf8(field).ok()?.parse().ok()
}

/// Whether the program of this name, in the first of the `folders` that has it, needs no loader.
pub(crate) fn is_static(name: &[u8], folders: Option<&[u8]>) -> bool {
    const PT_INTERP: u32 = 3;
    let lacks_loader = |file| {
        let words = first_words::<64>(file);
        let headers = words.iter().skip(words[4] as usize / 8).step_by(7);
        let mut kinds = headers.take(words[7] as u16 as usize).map(|&it| it as u32);
        Some(words[0].to_le_bytes().starts_with(b"\x7fELF\x02") && kinds.all(|it| it != PT_INTERP))
    };
    let found = match folders.filter(|_| !name.contains(&b'/')) {
        None => with_path(&[name], O_RDONLY, lacks_loader),
        Some(folders) => (folders.split(|&byte| byte == b':'))
            .find_map(|folder| with_path(&[folder, b"/", name], O_RDONLY, lacks_loader)),
    };
    found == Some(true)
}

/// Only a file in memory has seals, so this holds for none that a program opened by its name.
fn has_seal(file: u64, seal: i64) -> bool {
    const F_GET_SEALS: u64 = 1034;
    control(file, F_GET_SEALS, 0).max(0) & seal != 0
}

/// Copies a descriptor to this number, if that is free. The copy outlasts an exec.
fn copy_to(file: u64, place: u64) -> Option<()> {
    const F_DUPFD: u64 = 0;
    let copy = u64::try_from(control(file, F_DUPFD, place)).ok()?;
    (copy == place).then_some(()).or_else(|| {
        close(copy);
        None
    })
}

impl<'a> Pass<'a> {
    pub(crate) fn read(value: &'a [u8]) -> Option<Pass<'a>> {
        let mut fields = value.split(|&byte| byte == b':');
        Some(Pass {
            rings: fields.next()?,
            answers: fields.next()?,
            sealed_library: fields.next()?,
            key: number(fields.next()?)?,
            library: fields.next()?,
        })
    }

    /// Whether it is the rings or the answers, which both begin with the key. In another pid namespace,
    /// their paths may lead to anything.
    fn has_key(self, file: u64) -> bool {
        const F_SEAL_SHRINK: i64 = 2;
        has_seal(file, F_SEAL_SHRINK) && first_words(file) == [self.key]
    }

    /// Maps the rings and the answers, which are never unmapped.
    pub(crate) fn attach(self) -> Option<(&'static Segment, &'static Answers)> {
        let map = |place, carried, size| {
            let (is_writable, mode) = (carried == RINGS, mode_of(carried));
            let Some(id) = number(place) else {
                let map = |file| {
                    self.has_key(file)
                        .then(|| sys::map_file(file as _, size, is_writable))?
                };
                return map(carried).or_else(|| with_path(&[place], mode, map));
            };
            let address = sys::attach(id, is_writable)?;
            // SAFETY: any segment has a first word.
            if unsafe { address.cast::<u64>().read() } == self.key {
                return Some(address);
            }
            // SAFETY: it is someone else's, and nothing of ours refers to it.
            unsafe { shmdt(address) };
            None
        };
        let rings = map(self.rings, RINGS, size_of::<Segment>())?;
        let answers = map(self.answers, ANSWERS, size_of::<Answers>())?;
        // SAFETY: the key shows what they are.
        Some(unsafe { (&*rings.cast(), &*answers.cast()) })
    }

    /// Whether the descriptors are there, and the program has not put others in their places.
    pub(crate) fn is_carried(self) -> bool {
        const F_SEAL_WRITE: i64 = 8;
        self.has_key(RINGS) && has_seal(LIBRARY, F_SEAL_WRITE) && self.has_key(ANSWERS)
    }

    /// A program may have marked all its descriptors to be closed at an exec.
    pub(crate) fn keep_through_exec(self) {
        const F_SETFD: u64 = 2;
        if self.is_carried() {
            CARRIED.for_each(|file| _ = control(file.into(), F_SETFD, 0));
        }
    }

    pub(crate) fn carry(self) {
        if self.sealed_library.is_empty() || self.has_key(RINGS) {
            return;
        }
        // Once the rings have shown the key, the other paths are known to lead to `record` too.
        let all = [self.rings, self.sealed_library, self.answers];
        all.into_iter().zip(RINGS..).try_for_each(|(path, place)| {
            with_path(&[path], mode_of(place), |file| {
                (place != RINGS || self.has_key(file)).then(|| copy_to(file, place))?
            })
        });
    }
}

fn mode_of(carried: u64) -> u64 {
    if carried == RINGS { O_RDWR } else { O_RDONLY }
}
