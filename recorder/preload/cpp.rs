//! C++'s `new` and `delete`.
//!
//! The C++ library's operators call malloc and free, or the program's replacements, so calls are
//! just passed on to them. An allocator's own operators bypass malloc; these are served by its
//! malloc and free instead, and only reached when that fails, to run the new-handler and throw.
//! The same goes for a C program that loads C++ privately, where there is nothing to pass on to.

use core::ffi::{CStr, c_void};
use core::mem::transmute;
use core::ptr::null_mut;
use core::sync::atomic::{AtomicBool, AtomicPtr, Ordering};

use crate::malloc;
use crate::real::{self, Block, c_name};
use crate::session::{self, Session};

/// Any of the operators: those with fewer arguments ignore the registers of the others.
type Function = unsafe extern "C" fn(usize, usize, usize) -> Block;

static RESOLVED: AtomicBool = AtomicBool::new(false);

struct Operator {
    name: &'static CStr,
    /// Where to pass calls on to, or null.
    onward: AtomicPtr<c_void>,
}

impl Operator {
    #[inline(always)]
    fn onward(&self) -> Option<Function> {
        if !RESOLVED.load(Ordering::Acquire) {
            session::unrecorded(resolve);
        }
        // SAFETY: the address is null or that of an operator.
        unsafe { transmute(self.onward.load(Ordering::Relaxed)) }
    }

    /// Lets the real operator deal with a request that malloc refused.
    #[cold]
    unsafe fn out_of_memory(&self, arguments: [usize; 3], align: usize) -> Block {
        let libraries = [c"libstdc++.so.6", c"libc++.so.1"].into_iter();
        let mut places = core::iter::once(real::next(self.name))
            .chain(libraries.map(|library| real::in_library(library, self.name)));
        let Some(address) = places.find(|address| !address.is_null()) else {
            // With nothing that could throw, only the nothrow forms can report it.
            let nothrow = self.name.to_bytes().ends_with(b"nothrow_t");
            return if nothrow { null_mut() } else { crate::abort() };
        };
        let [size, second, third] = arguments;
        // SAFETY: it is the operator that the caller meant, with the caller's arguments.
        let block = unsafe { transmute::<*mut c_void, Function>(address)(size, second, third) };
        // A new-handler made room, and the retry may or may not have come through malloc.
        if let Some(session) = Session::current()
            && !block.is_null()
            && session.local.last_block.get() != block
        {
            malloc::record(session, block, size, align, false);
        }
        block
    }
}

#[inline(always)]
unsafe fn new(operator: &Operator, arguments: [usize; 3], aligned: bool) -> Block {
    let [size, second, third] = arguments;
    if let Some(onward) = operator.onward() {
        // SAFETY: these are the caller's arguments.
        return unsafe { onward(size, second, third) };
    }
    let align = if aligned { second } else { 0 };
    let block = if aligned {
        malloc::memalign(align, size)
    } else {
        malloc::malloc(size)
    };
    if block.is_null() {
        // SAFETY: as above.
        unsafe { operator.out_of_memory(arguments, align) }
    } else {
        block
    }
}

#[inline(always)]
unsafe fn delete(operator: &Operator, [block, second, third]: [usize; 3], _aligned: bool) -> Block {
    // SAFETY: the caller gives a block from `new`, which took the same path.
    unsafe {
        match operator.onward() {
            Some(onward) => return onward(block, second, third),
            None => malloc::free(block as Block),
        }
    }
    null_mut()
}

macro_rules! operators {
    ($($name:ident: $work:ident, aligned = $aligned:literal;)*) => {
        #[repr(usize)]
        #[expect(non_camel_case_types, reason = "they are named as the symbols are")]
        enum Index { $($name),* }

        static OPERATORS: [Operator; [$(Index::$name),*].len()] =
            [$(Operator { name: c_name!($name), onward: AtomicPtr::new(null_mut()) }),*];

        $(#[unsafe(no_mangle)]
        unsafe extern "C" fn $name(first: usize, second: usize, third: usize) -> Block {
            // SAFETY: the caller keeps the operator's contract.
            unsafe { $work(&OPERATORS[Index::$name as usize], [first, second, third], $aligned) }
        })*
    };
}

operators! {
    _Znwm: new, aligned = false;
    _Znam: new, aligned = false;
    _ZnwmRKSt9nothrow_t: new, aligned = false;
    _ZnamRKSt9nothrow_t: new, aligned = false;
    _ZnwmSt11align_val_t: new, aligned = true;
    _ZnamSt11align_val_t: new, aligned = true;
    _ZnwmSt11align_val_tRKSt9nothrow_t: new, aligned = true;
    _ZnamSt11align_val_tRKSt9nothrow_t: new, aligned = true;
    _ZdlPv: delete, aligned = false;
    _ZdaPv: delete, aligned = false;
    _ZdlPvm: delete, aligned = false;
    _ZdaPvm: delete, aligned = false;
    _ZdlPvRKSt9nothrow_t: delete, aligned = false;
    _ZdaPvRKSt9nothrow_t: delete, aligned = false;
    _ZdlPvSt11align_val_t: delete, aligned = true;
    _ZdaPvSt11align_val_t: delete, aligned = true;
    _ZdlPvmSt11align_val_t: delete, aligned = true;
    _ZdaPvmSt11align_val_t: delete, aligned = true;
    _ZdlPvSt11align_val_tRKSt9nothrow_t: delete, aligned = true;
    _ZdaPvSt11align_val_tRKSt9nothrow_t: delete, aligned = true;
}

/// Finds the operators now if the program starts with a C++ library. Later, the search would take
/// the loader's lock and free a message that the program has from `dlerror`. In a C program it
/// would fail, and a failure allocates, so there it waits for the first use of an operator.
pub(crate) fn resolve_if_linked() {
    if !crate::x86_64::weak_symbol!(__gxx_personality_v0).is_null() {
        resolve();
    }
}

/// Finds the operators to pass calls on to.
#[cold]
fn resolve() {
    let allocator = real::file_of(real::next(c"malloc"));
    for operator in &OPERATORS {
        let address = real::next(operator.name);
        if real::file_of(address) != allocator {
            operator.onward.store(address, Ordering::Relaxed);
        }
    }
    RESOLVED.store(true, Ordering::Release);
}
