//! Reads memory that may not be there.

use core::arch::asm;
use core::sync::atomic::{AtomicU64, Ordering::Relaxed};

use super::image::getauxval;

pub(super) const PAGE: u64 = 4096;

/// Makes a system call without touching `errno`.
///
/// # Safety
/// The call must be sound with these arguments.
pub(super) unsafe fn system_call(number: u64, arguments: [u64; 4]) -> i64 {
    let result;
    // SAFETY: this is the kernel's calling convention, and the caller answers for the call.
    unsafe {
        asm!(
            "syscall",
            inlateout("rax") number => result,
            in("rdi") arguments[0],
            in("rsi") arguments[1],
            in("rdx") arguments[2],
            in("r10") arguments[3],
            out("rcx") _,
            out("r11") _,
            options(nostack),
        );
    }
    result
}

/// Whether the page that holds `address` can be read.
pub(super) fn is_readable(address: u64) -> bool {
    const RT_SIGPROCMASK: u64 = 14;
    const EINVAL: i64 = 22;
    let page = address & !(PAGE - 1);
    // SAFETY: the kernel copies the mask in, failing with EFAULT if it cannot, and then refuses
    // the operation, which does not exist. Nothing changes either way.
    page != 0 && unsafe { system_call(RT_SIGPROCMASK, [u64::MAX, page, 0, 8]) } == -EINVAL
}

/// Reads a word whatever owns it, which a Rust read may not.
///
/// # Safety
/// The eight bytes must be readable.
#[inline(always)]
pub(super) unsafe fn load(address: u64) -> u64 {
    let word;
    // SAFETY: the caller says that it is readable.
    unsafe {
        asm!("mov {}, [{}]", lateout(reg) word, in(reg) address, options(nostack, readonly, preserves_flags));
    }
    word
}

/// The thread pointer of the process's first thread, or 0 if that is not known.
static FIRST_THREAD: AtomicU64 = AtomicU64::new(0);

pub(super) fn remember_first_thread() {
    const GETPID: u64 = 39;
    const GETTID: u64 = 186;
    // SAFETY: these take no arguments.
    if unsafe { system_call(GETPID, [0; 4]) == system_call(GETTID, [0; 4]) } {
        FIRST_THREAD.store(thread_pointer(), Relaxed);
    }
}

fn thread_pointer() -> u64 {
    let pointer;
    // SAFETY: the ABI keeps the thread pointer in the first word that it points to.
    unsafe {
        asm!("mov {}, fs:[0]", out(reg) pointer, options(nostack, readonly, preserves_flags))
    };
    pointer
}

/// An address at the top of the stack that the calling thread was born on.
fn top_of_own_stack(pointer: u64) -> u64 {
    /// The kernel puts these bytes on the first stack.
    const AT_RANDOM: u64 = 25;
    let first_top = getauxval(AT_RANDOM);
    if thread_pointer() == FIRST_THREAD.load(Relaxed)
        || first_top.wrapping_sub(pointer) < LARGEST_STEP
    {
        return first_top;
    }
    // The C library puts the record of any later thread just above its stack.
    thread_pointer()
}

/// The stack pages that are known to be readable. All zero is none.
///
/// Only the thread's own stack is remembered from one walk to the next. Any other, such as a
/// coroutine's, may be unmapped at any time, and so may the memory beside it.
#[derive(Clone, Copy)]
pub(super) struct StackPages {
    /// The pages that this walk may read without asking.
    start: u64,
    length: u64,
    /// As much of the thread's own stack as it has been seen to use.
    own_start: u64,
    own_end: u64,
    /// The highest page below the thread's own stack that was found unreadable.
    gap: u64,
}

/// A stack pointer this far below the thread's known stack is taken to be on another one.
const LARGEST_STEP: u64 = 16 << 20;

impl StackPages {
    /// Begins a walk at the stack pointer `pointer`.
    #[inline(always)]
    pub(super) fn enter(&mut self, pointer: u64) {
        self.start = pointer & !(PAGE - 1);
        let is_own =
            (self.own_start..self.own_end).contains(&pointer) || self.extend_own(self.start);
        self.length = if is_own {
            self.own_end - self.start
        } else {
            PAGE
        };
    }

    /// Takes `page` as part of the thread's own stack, if no gap lies between. Returns whether so.
    #[cold]
    fn extend_own(&mut self, page: u64) -> bool {
        if self.own_end == 0 {
            self.own_start = top_of_own_stack(page) & !(PAGE - 1);
            self.own_end = self.own_start + PAGE;
        }
        if page <= self.gap || self.own_start.wrapping_sub(page) > LARGEST_STEP {
            return false;
        }
        match (page..self.own_start)
            .step_by(PAGE as usize)
            .find(|&page| !is_readable(page))
        {
            Some(gap) => self.gap = gap,
            None => self.own_start = page,
        }
        self.own_start == page
    }

    /// The word at `address`, if that is aligned and readable.
    #[inline(always)]
    pub(super) fn read(&mut self, address: u64) -> Option<u64> {
        let is_there = address.is_multiple_of(8) && (self.holds(address) || self.reach(address));
        // SAFETY: an aligned word lies in one page, and that page was found readable.
        is_there.then(|| unsafe { load(address) })
    }

    #[inline(always)]
    fn holds(&self, address: u64) -> bool {
        address.wrapping_sub(self.start) < self.length
    }

    /// Asks whether the page of `address` is readable, and if so trusts it for this walk.
    #[cold]
    fn reach(&mut self, address: u64) -> bool {
        if !is_readable(address) {
            return false;
        }
        let page = address & !(PAGE - 1);
        if page == self.start + self.length {
            self.length += PAGE;
        } else {
            (self.start, self.length) = (page, PAGE);
        }
        true
    }
}
