//! Keeps a running program's files open, so that they can be read after a rebuild has replaced them.

use std::fs::File;
use std::os::unix::fs::MetadataExt;
use std::path::PathBuf;
use std::sync::{Arc, Mutex};
use std::time::SystemTime;

use hashbrown::HashMap;
use heapreplay_format::Text;
use rustix::process::{Resource, getrlimit};

use super::Module;
use super::debug_files::{self, ObjectFile};
use crate::system::descendants::code_files;
use crate::system::locked;

type Handle = (PathBuf, Arc<File>);

pub(super) struct HeldFiles {
    /// By their module's key.
    files: Mutex<HashMap<Text, Vec<Handle>>>,
    /// When the recording began, in nanoseconds since 1970.
    began: i128,
}

impl HeldFiles {
    pub(super) fn new() -> HeldFiles {
        let now = SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default();
        HeldFiles {
            files: Mutex::default(),
            began: now.as_nanos() as i128,
        }
    }

    /// Opens the files of a module or, given none, of all that a process has as it starts. A module is
    /// logged only with its first frame, which may come long after its file was replaced.
    pub(super) fn hold(&self, pid: u64, module: Option<Module>) {
        let Some(module) = module else {
            let paths = code_files(pid as u32).into_iter();
            let paths = paths.map(|path| format!("/proc/{pid}/root{}", path.display()));
            for path in paths.chain([format!("/proc/{pid}/exe")]) {
                if let Some(build_id) = debug_files::build_id_of(&path) {
                    self.hold(pid, Some(Module::new(build_id.as_bytes(), path.as_bytes())));
                }
            }
            return;
        };
        let has_id = !module.build_id.as_bytes().is_empty();
        if has_id && locked(self.files.lock()).contains_key(module.key()) {
            return;
        }
        // The process may see other files than we do, as in a container.
        let seen = [
            format!("/proc/{pid}/root").as_bytes(),
            module.path.as_bytes(),
        ]
        .concat();
        let itself = [&seen[..], module.path.as_bytes()]
            .into_iter()
            .find_map(|path| ObjectFile::of(&module, path))
            .filter(|it| has_id || self.is_unchanged(&it.handle().1));
        let found = itself.map_or(Vec::new(), |it| debug_files::beside(&module, Some(it)));
        let mut files = locked(self.files.lock());
        files.remove(module.key());
        // The collector needs descriptors too. Past this share, files are opened when they are read.
        let most = getrlimit(Resource::Nofile).current.unwrap_or(u64::MAX) / 4;
        if !found.is_empty() && (files.len() as u64) < most {
            let handles = found.iter().map(ObjectFile::handle);
            files.insert(module.key().clone(), handles.collect());
        }
    }

    /// The files that describe a module, as far as they still hold that build.
    pub(super) fn of(&self, module: &Module) -> Vec<ObjectFile> {
        let has_id = !module.build_id.as_bytes().is_empty();
        let held = locked(self.files.lock()).get(module.key()).cloned();
        let found: Vec<_> = (held.into_iter().flatten())
            .filter(|(_, file)| has_id || self.is_unchanged(file))
            .filter_map(|(path, file)| ObjectFile::new(path, file, &module.build_id.to_string()))
            .collect();
        match found.is_empty() {
            true => debug_files::find(module),
            false => found,
        }
    }

    /// Without a build id, only its age shows that a file is the one that was loaded. Deleting it
    /// changes that time, but not its contents.
    fn is_unchanged(&self, file: &File) -> bool {
        file.metadata().is_ok_and(|it| {
            let changed = i128::from(it.ctime()) * 1_000_000_000 + i128::from(it.ctime_nsec());
            changed < self.began || it.nlink() == 0
        })
    }
}
