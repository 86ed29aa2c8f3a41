//! Numbers the stacks that threads send, so that the log holds each frame and stack once.

use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;

use hashbrown::HashMap;
use heapreplay_format::{Address, Event, Text};

use crate::collector::proc::{Pid, working_folder};
use crate::collector::ring_reader::Raw;
use crate::unwind::message::{
    ADDRESS_BITS, HIDDEN, MAX_DEPTH, MODULE, MODULE_FIELDS, MODULE_SLOTS,
};

/// The most stacks that a process gets, counting each caller's as one. They take about 200 MB.
const MAX_STACKS: usize = 1 << 22;
/// The most modules that a process gets, counting one for each address that it is loaded at.
const MAX_MODULES: usize = 1 << 16;
/// Stands for a stack that got no number.
const PAST_LIMIT: u32 = u32::MAX;

#[derive(Clone, PartialEq, Eq, Hash)]
struct LoggedModule {
    address: u64,
    size: u64,
    bias: u64,
    build_id: Text,
    path: Text,
}

impl LoggedModule {
    fn decode(message: Raw<'_>, thread_id: Pid) -> Option<LoggedModule> {
        let [_, address, size, bias, id_length, path_length] = message.fields();
        let words = (MODULE_FIELDS as u64..message.words() - 1).map(|at| message.field(at));
        let text: Vec<u8> = words.flat_map(u64::to_ne_bytes).collect();
        let (build_id, path) = text.split_at_checked(id_length as usize)?;
        let build_id: String = build_id.iter().map(|byte| format!("{byte:02x}")).collect();
        Some(LoggedModule {
            address,
            size,
            bias,
            build_id: build_id.into(),
            path: absolute(path.get(..path_length as usize)?, thread_id),
        })
    }

    fn overlaps(&self, address: u64, size: u64) -> bool {
        self.address < address.saturating_add(size)
            && address < self.address.saturating_add(self.size)
    }
}

/// The loader keeps a library's path as it was given, which may be relative. A name with no slash
/// at all is the vdso's, which has no file.
fn absolute(path: &[u8], thread_id: Pid) -> Text {
    let is_relative = !path.starts_with(b"/") && path.contains(&b'/');
    match is_relative.then(|| working_folder(thread_id)) {
        Some(Ok(folder)) => folder
            .join(OsStr::from_bytes(path))
            .as_os_str()
            .as_bytes()
            .into(),
        _ => path.into(),
    }
}

/// What one thread's next message builds on.
#[derive(Default)]
pub(super) struct ThreadStacks {
    /// The number of the module in each slot.
    slots: Vec<u32>,
    /// The stack's number at each depth, from the outermost.
    path: Vec<u32>,
    current: u32,
}

impl ThreadStacks {
    /// The stack that the thread sent last, or 0.
    pub(super) fn current(&self) -> u32 {
        self.current
    }
}

/// The numbers of one process. A forked child starts with a clone of its parent's.
#[derive(Clone, Default)]
pub(super) struct Interner {
    /// Numbered from 1; 0 is code in no module.
    modules: Vec<LoggedModule>,
    module_numbers: HashMap<LoggedModule, u32>,
    /// The modules that the log now says are loaded.
    loaded: Vec<u32>,
    /// By module and address, so that a module at a reused address gets new frames.
    frames: HashMap<(u32, u64), u32>,
    /// By caller's stack, module and address.
    stacks: HashMap<(u32, u32, u64), u32>,
    /// The keys of those, by number less one.
    keys: Vec<(u32, u32, u64)>,
    is_full: bool,
    /// Each further heap has numbers of its own. These are they, with what ours are there, by its pool.
    heaps: HashMap<u64, (Interner, HashMap<u32, u32>)>,
}

impl Interner {
    /// Takes in a message from a thread's walker, and emits the events that define what is new.
    /// The program can write over its rings, so a message may be anything.
    pub(super) fn receive(
        &mut self,
        thread: &mut ThreadStacks,
        thread_id: Pid,
        message: Raw<'_>,
        emit: &mut impl FnMut(Event),
    ) {
        let first = message.field(0);
        if first & MODULE != 0 {
            thread.slots.resize(MODULE_SLOTS, 0);
            let module = LoggedModule::decode(message, thread_id)
                .and_then(|module| self.number_module(module));
            thread.slots[first as usize % MODULE_SLOTS] = module.unwrap_or(0);
            return;
        }
        thread.path.truncate(first as usize);
        let mut stack = thread.path.last().copied().unwrap_or(0);
        let frames = (1..message.words() - 1).map(|at| message.field(at));
        for frame in frames.rev().take(MAX_DEPTH - thread.path.len()) {
            let slot = (frame >> ADDRESS_BITS) as usize;
            if slot != HIDDEN && stack != PAST_LIMIT {
                let module = thread.slots.get(slot).copied().unwrap_or(0);
                let key = (stack, module, frame & ((1 << ADDRESS_BITS) - 1));
                let known = self.stacks.get(&key).copied();
                stack = known.unwrap_or_else(|| self.number_stack(key, emit));
            }
            thread.path.push(stack);
        }
        thread.current = if stack == PAST_LIMIT { 0 } else { stack };
    }

    /// The number that a stack has in a further heap. It emits the events that define it there.
    pub(super) fn number_in_heap(
        &mut self,
        pool: u64,
        stack: u32,
        emit: &mut impl FnMut(Event),
    ) -> u32 {
        if let Some(&number) = self.heaps.get(&pool).and_then(|it| it.1.get(&stack)) {
            return number;
        }
        let Some(&(caller, module, address)) = self.keys.get((stack as usize).wrapping_sub(1))
        else {
            return 0;
        };
        let caller = self.number_in_heap(pool, caller, emit);
        let (heap, numbers) = self.heaps.entry(pool).or_default();
        let module = self.modules.get((module as usize).wrapping_sub(1)).cloned();
        let module = module.and_then(|it| heap.number_module(it)).unwrap_or(0);
        *numbers
            .entry(stack)
            .or_insert(heap.number_stack((caller, module, address), emit))
    }

    fn number_module(&mut self, module: LoggedModule) -> Option<u32> {
        let known = self.module_numbers.get(&module).copied();
        if known.is_some() || self.modules.len() == MAX_MODULES {
            return known;
        }
        self.modules.push(module.clone());
        let number = self.modules.len() as u32;
        self.module_numbers.insert(module, number);
        Some(number)
    }

    #[cold]
    fn number_stack(&mut self, key: (u32, u32, u64), emit: &mut impl FnMut(Event)) -> u32 {
        if self.stacks.len() == MAX_STACKS {
            if !std::mem::replace(&mut self.is_full, true) {
                let text =
                    format!("Calls have no stack if it was new after the first {MAX_STACKS}.");
                emit(Event::note(text));
            }
            return PAST_LIMIT;
        }
        let (caller, module, address) = key;
        let next_frame = self.frames.len() as u32 + 1;
        let frame = *self.frames.entry((module, address)).or_insert(next_frame);
        if frame == next_frame {
            self.load(module, address, emit);
            let (id, address) = (frame, Address(address));
            emit(Event::Frame { id, address });
        }
        let id = self.stacks.len() as u32 + 1;
        self.stacks.insert(key, id);
        self.keys.push(key);
        emit(Event::Stack { id, frame, caller });
        id
    }

    /// Before a frame at `address` is logged, logs the load of its module `number`, and the unload
    /// of any other module that the log has in that place.
    fn load(&mut self, number: u32, address: u64, emit: &mut impl FnMut(Event)) {
        if self.loaded.contains(&number) {
            return;
        }
        let module = number.checked_sub(1).map(|it| &self.modules[it as usize]);
        let call = (address.wrapping_sub(1), 1);
        let (start, size) = module.map_or(call, |module| (module.address, module.size));
        self.loaded.retain(|&other| {
            let other = &self.modules[other as usize - 1];
            let is_gone = other.overlaps(start, size);
            if is_gone {
                let address = Address(other.address);
                emit(Event::ModuleUnload { address });
            }
            !is_gone
        });
        if let Some(module) = module {
            self.loaded.push(number);
            emit(Event::ModuleLoad {
                address: Address(module.address),
                size: module.size,
                bias: Address(module.bias),
                build_id: module.build_id.clone(),
                path: module.path.clone(),
            });
        }
    }
}
