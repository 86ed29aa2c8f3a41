//! A *census* lists a process's anonymous pages, so that the heap's can be told from the rest.

use std::io;
use std::ops::Range;

use procfs_core::process::{MMPermissions, MMapPath, MemoryMap};

use crate::collector::proc::{self, Holders, Pagemap, Pid};

/// A read-only mapping of a file has anonymous pages only where the loader has filled in addresses,
/// and that part is no larger than this.
const MAX_RELOCATED_BYTES: u64 = 16 << 20;

pub(crate) struct Census {
    pub(crate) mappings: Vec<MemoryMap>,
    /// The runs of resident anonymous pages, in order, each within one mapping.
    pub(crate) runs: Vec<(Range<u64>, Holders)>,
}

impl Census {
    /// Fails unless the thread's process has the shared memory with this id. In another pid
    /// namespace, the thread's id leads to some other process.
    pub(super) fn take(thread: Pid, segment_id: u64) -> io::Result<Census> {
        let mappings = proc::mappings(thread)?;
        if !has_segment(&mappings, segment_id) {
            return Err(io::Error::other("the process is in another pid namespace"));
        }
        let (mut pagemap, mut runs) = (Pagemap::open(thread)?, Vec::new());
        for mapping in mappings.iter().filter(|it| may_have_anonymous_pages(it)) {
            runs.extend(pagemap.runs(mapping.address.0..mapping.address.1)?);
        }
        Ok(Census { mappings, runs })
    }

    pub(crate) fn shared_runs(&self) -> Vec<Range<u64>> {
        let shared = self.runs.iter().filter(|run| run.1 == Holders::Several);
        shared.map(|(run, _)| run.clone()).collect()
    }
}

fn has_segment(mappings: &[MemoryMap], id: u64) -> bool {
    (mappings.iter())
        .any(|it| it.inode == id && it.perms.contains(MMPermissions::SHARED) && it.dev.0 == 0)
}

/// Our pid for the recorded process that has this one in a namespace of its own, unless several have.
pub(super) fn outer_pid(inner: Pid, segment_id: u64) -> Option<Pid> {
    let is_recorded = |&pid: &Pid| proc::mappings(pid).is_ok_and(|it| has_segment(&it, segment_id));
    let mut found = proc::with_inner_pid(inner).filter(is_recorded);
    found.next().filter(|_| found.next().is_none())
}

fn may_have_anonymous_pages(mapping: &MemoryMap) -> bool {
    let (start, end) = mapping.address;
    let has = |permission| mapping.perms.contains(permission);
    let may_be_relocated = !has(MMPermissions::EXECUTE) && end - start <= MAX_RELOCATED_BYTES;
    has(MMPermissions::PRIVATE | MMPermissions::READ)
        && mapping.pathname != MMapPath::Vsyscall
        && (has(MMPermissions::WRITE) || mapping.inode == 0 || may_be_relocated)
}
