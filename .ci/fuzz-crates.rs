//! For `slow/fuzz-crates`: fuzzes one crate for some seconds, and expects some words in the report.

use std::alloc::Layout;
use std::ptr::NonNull;
use std::time::Duration;

use allocator_api2::alloc::Allocator;
use heapreplay::Gate;
use heapreplay_pools::{Error, FreeSupport, Heap};

fn padded(layout: Layout) -> Layout {
    Layout::from_size_align(layout.size().max(1), layout.align()).unwrap()
}

fn region(bytes: usize) -> *mut u8 {
    vec![0_u128; bytes / 16].leak().as_mut_ptr().cast()
}

struct LinkedList(linked_list_allocator::Heap);

// SAFETY, for all three: the blocks are the crate's, and the promises are passed on.
unsafe impl Heap for LinkedList {
    fn alloc(&mut self, layout: Layout) -> Result<NonNull<u8>, Error> {
        (self.0.allocate_first_fit(padded(layout))).map_err(|()| Error::OutOfMemory)
    }

    unsafe fn free(&mut self, block: NonNull<u8>, layout: Layout) {
        unsafe { self.0.deallocate(block, padded(layout)) }
    }
}

struct Talc(talc::base::Talc<talc::source::Manual, talc::base::binning::DefaultBinning>);

unsafe impl Heap for Talc {
    fn alloc(&mut self, layout: Layout) -> Result<NonNull<u8>, Error> {
        unsafe { self.0.allocate(padded(layout)) }.ok_or(Error::OutOfMemory)
    }

    unsafe fn free(&mut self, block: NonNull<u8>, layout: Layout) {
        unsafe { self.0.deallocate(block.as_ptr(), padded(layout)) }
    }
}

struct Bump(bumpalo::Bump);

unsafe impl Heap for Bump {
    fn alloc(&mut self, layout: Layout) -> Result<NonNull<u8>, Error> {
        self.0.try_alloc_layout(layout).or(Err(Error::OutOfMemory))
    }

    unsafe fn free(&mut self, block: NonNull<u8>, layout: Layout) {
        unsafe { (&self.0).deallocate(block, layout) }
    }

    unsafe fn realloc(&mut self, block: NonNull<u8>, old: Layout, new: Layout) -> Result<NonNull<u8>, Error> {
        let resized = match new.size() < old.size() {
            true => unsafe { (&self.0).shrink(block, old, new) },
            false => unsafe { (&self.0).grow(block, old, new) },
        };
        resized.map(NonNull::cast).or(Err(Error::OutOfMemory))
    }

    fn free_support(&self) -> FreeSupport {
        FreeSupport::None
    }
}

fn main() {
    let [_, name, seconds, expected] = &std::env::args().collect::<Vec<_>>()[..] else {
        panic!("give a crate, the seconds, and the words to expect");
    };
    let gate = match name.as_str() {
        "bumpalo" => Gate::new(name, || Bump(bumpalo::Bump::new())),
        "talc" => Gate::new(name, || {
            let mut talc = talc::base::Talc::new(talc::source::Manual);
            unsafe { talc.claim(region(16 << 20), 16 << 20) }.unwrap();
            Talc(talc)
        }),
        _ => Gate::new(name, || {
            LinkedList(unsafe { linked_list_allocator::Heap::new(region(1 << 20), 1 << 20) })
        }),
    };
    let report = gate.fuzz(Duration::from_secs(seconds.parse().unwrap())).to_string();
    println!("{report}");
    assert!(report.contains(expected), "no `{expected}` in the report");
}
