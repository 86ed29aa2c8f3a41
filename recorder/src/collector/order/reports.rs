//! Deals with the records that are not calls of the allocator.

use std::ffi::OsString;
use std::os::unix::ffi::OsStringExt;

use heapreplay_format::{Address, Event};

use super::calls::Calls;
use super::family::Family;
use super::thread::ThreadRing;
use crate::collector::blind_spots::Gap;
use crate::collector::decode;
use crate::collector::memory::Memory;
use crate::collector::output::Output;
use crate::collector::proc::Pid;
use crate::collector::ring_reader::{Damaged, Raw};
use crate::linked::{LoadedFile, Role};
use crate::wire::hooks::Question;
use crate::wire::kind;
use crate::wire::segment::ImageId;

const UNSEEN_FREES: &str = "the program emptied a mimalloc heap or a jemalloc arena at once, and the log cannot show which blocks that freed";

/// A record, where it comes from, and all that it may act on.
pub(super) struct Report<'a, 'output> {
    pub(super) raw: Raw<'a>,
    pub(super) image: ImageId,
    pub(super) process: u32,
    pub(super) thread: u32,
    pub(super) ring: &'a ThreadRing<'a>,
    pub(super) calls: &'a mut Calls,
    pub(super) memory: &'a mut Memory,
    pub(super) family: &'a mut Family,
    pub(super) output: &'a mut Output<'output>,
}

impl Report<'_, '_> {
    /// Acts on the record, and logs its event if it has one.
    #[inline(never)]
    pub(super) fn act(&mut self) -> Result<(), Damaged> {
        let (raw, memory, output) = (self.raw, &mut *self.memory, &mut *self.output);
        let (pid, pool, family) = (raw.field(0) as Pid, raw.address(0), &mut *self.family);
        let mut log = |event| output.write(self.process, self.thread, event);
        match raw.kind() {
            kind::START | kind::FORKED | kind::FORK_FAILED | kind::NOTHING => {}
            kind::ALLOCATOR => _ = memory.set_allocator(raw.field(0), &raw.list(1)).map(log),
            kind::SETTING | kind::LINKAGE | kind::ENVIRONMENT | kind::LIBC_BOUND => {
                memory.describe(raw, output);
            }
            kind::QUESTION => family.planner.ask(LoadedFile {
                question: Question::from_words(raw.fields()),
                path: OsString::from_vec(raw.bytes(8)).into(),
                thread: self.ring.thread_id(),
            }),
            kind::HOOKED => self.take_in_hooks(),
            kind::OPTION => memory.set_option(raw, output),
            kind::HEAP_MADE => _ = self.calls.aligned.get_or_insert_default(),
            kind::UNSEEN_FREES => log(Event::approximation(UNSEEN_FREES)),
            kind::MALLCTL => {
                let process = memory.process_of(raw.field(2), output);
                let event = decode::event(raw, 0).ok_or(Damaged)?;
                output.write(process.unwrap_or(self.process), self.thread, event);
            }
            kind::LARGE => memory.place_in_group(raw, self.thread, output),
            kind::LOOK => memory.take_in_look(decode::look(raw), output),
            kind::LAST_STATUS => memory.take_in_last_status(raw, self.ring.thread_id(), output),
            kind::POOL_SAVE => self.calls.marks.save(pool, raw.field(1)),
            kind::POOL_REWIND => self.rewind(pool, raw.field(1)),
            kind::POOL_RESET => {
                self.calls.marks.reset(pool);
                log(Event::PoolReset { pool });
            }
            kind::POOL_DESTROY => {
                self.calls.marks.destroy(pool);
                log(Event::PoolDestroy { pool });
            }
            kind::LAUNCH => family.launch(self.image, pid, raw.text(2), raw.field(1) != 0),
            kind::LAUNCH_FAILED => {
                memory.resume();
                family.launch_failed(self.image, pid);
            }
            kind::EXITING => family.exiting(self.image, raw.field(0) as u32),
            kind::CHILD_KILLED => family.killed(pid, raw.field(1) as u32),
            _ => log(decode::event(raw, self.ring.stacks.current()).ok_or(Damaged)?),
        }
        Ok(())
    }

    fn take_in_hooks(&mut self) {
        let [file, malloc, is_program, outcome, bias] = self.raw.fields();
        let copies = match self.family.planner.copies((file, malloc, is_program != 0)) {
            Ok(copies) => copies,
            Err(name) => return self.family.blind_spots.add(Gap::Unread, name.as_bytes()),
        };
        for copy in copies {
            (self.memory).add_allocator(&copy, outcome, malloc.wrapping_add(bias), self.output);
            if copy.role == Role::LinkedMalloc {
                let command = self.family.command(self.image).to_vec();
                self.family.blind_spots.knows_own_malloc(&command);
            }
        }
    }

    fn rewind(&mut self, pool: Address, mark: u64) {
        let Some(blocks) = self.calls.marks.rewind(pool, mark) else {
            if !std::mem::replace(&mut self.calls.has_bad_rewind, true) {
                self.output.warn(format!("pool {pool} was rewound to mark {mark}, which was never saved, so no block was released; call heapreplay_pool_save first"));
            }
            return;
        };
        for address in blocks {
            let free = Event::Free {
                pool,
                address,
                size: 0,
            };
            self.output.write_call(self.process, self.thread, free);
        }
    }
}
