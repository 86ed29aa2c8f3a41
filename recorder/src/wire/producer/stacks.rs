//! Writes a call's stack ahead of its record.

use core::iter::empty;
use core::ptr::NonNull;

use super::{Producer, Thread};
use crate::unwind::{self, Registers, Walker};
use crate::wire::segment::RINGS;
use crate::wire::{kind, sys};

/// A stack walker for each ring, mapped at its first use. A walker sends each stack as a change
/// from the one before, so it must stay with the ring that carried that one.
pub(super) struct Walkers(NonNull<[Option<NonNull<Walker>>; RINGS]>);

// SAFETY: each entry is used only by the thread that holds its ring.
unsafe impl Sync for Walkers {}
// SAFETY: the mappings belong to no thread.
unsafe impl Send for Walkers {}

impl Walkers {
    pub(super) fn new() -> Option<Walkers> {
        unwind::prepare();
        map().map(Walkers)
    }

    /// Readies the walker of a ring for its new owner.
    ///
    /// # Safety
    /// The calling thread must have just taken the ring.
    pub(super) unsafe fn reset(&self, ring: usize) {
        // SAFETY: the entry is the caller's alone, and all zeros is a new walker.
        unsafe {
            let entry = &raw mut (*self.0.as_ptr())[ring];
            match *entry {
                Some(walker) => walker.write_bytes(0, 1),
                None => *entry = map(),
            }
        }
    }

    fn get(&self, ring: usize) -> Option<NonNull<Walker>> {
        // SAFETY: the table is mapped, and only the ring's owner writes this entry.
        unsafe { (*self.0.as_ptr())[ring] }
    }
}

impl Drop for Walkers {
    fn drop(&mut self) {
        // SAFETY: these are our mappings, and nothing borrows them now.
        unsafe {
            for walker in (0..RINGS).filter_map(|ring| self.get(ring)) {
                sys::munmap(walker.as_ptr().cast(), size_of::<Walker>());
            }
            sys::munmap(self.0.as_ptr().cast(), size_of_val(self.0.as_ref()));
        }
    }
}

fn map<T>() -> Option<NonNull<T>> {
    NonNull::new(sys::map(size_of::<T>())?.cast())
}

impl Producer {
    /// As [`write`](Producer::write), for a call that makes a block or begins to resize one. If
    /// the recording wants stacks, the caller's goes first, and with `hide_module` it leaves out
    /// every frame of the module that holds this code.
    #[inline(always)]
    pub(crate) fn write_allocation<const N: usize>(
        &self,
        thread: &Thread,
        kind: u8,
        fields: [u64; N],
        hide_module: bool,
    ) {
        match &self.walkers {
            None => drop(self.write(thread, kind, fields)),
            Some(walkers) => self.write_with_stack(walkers, thread, kind, fields, hide_module),
        }
    }

    #[inline(never)]
    fn write_with_stack<const N: usize>(
        &self,
        walkers: &Walkers,
        thread: &Thread,
        kind: u8,
        fields: [u64; N],
        hide_module: bool,
    ) {
        // The stack and the call use one writer, so that a signal handler cannot put its own stack
        // between them.
        let Some(writer) = self.take_writer(thread) else {
            return;
        };
        if self.has_room(thread, writer, 1)
            && let Some(mut walker) = walkers.get(writer.index.get() as usize)
        {
            let mut send = |message: &[u64]| {
                self.put(
                    thread,
                    writer,
                    kind::STACK,
                    [],
                    message.len(),
                    message.iter().copied(),
                );
            };
            // SAFETY: this thread holds the walker's ring, and its busy writer keeps handlers off.
            let walker = unsafe { walker.as_mut() };
            if let Some(message) = walker.capture(&Registers::here(), hide_module, &mut send) {
                send(message);
            }
        }
        self.put(thread, writer, kind, fields, 0, empty());
        self.release_writer(writer);
    }
}
