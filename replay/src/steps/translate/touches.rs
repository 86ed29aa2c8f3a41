//! Large blocks whose use the log shows page by page. What is never touched takes no memory.

use hashbrown::HashMap;
use heapreplay_format::{Address, Event};

use super::summary::Discard;
use super::translator::{Translated, Translator};
use super::{Block, Op, Slot};

#[derive(Clone)]
pub(super) struct Touches {
    /// New blocks of the malloc heap are sparse from this size up.
    pub(super) least_size: u64,
    /// For each live sparse block.
    touched: HashMap<Slot, Touched>,
    /// The rest of the bytes of those blocks.
    pub(super) untouched_bytes: u64,
}

#[derive(Clone, Copy, Default)]
struct Touched {
    bytes: u64,
    /// The offset past the last of them.
    end: u64,
}

impl Touches {
    pub(super) fn new() -> Touches {
        Touches {
            least_size: u64::MAX,
            touched: HashMap::new(),
            untouched_bytes: 0,
        }
    }

    /// Counts a sparse block that is new, or that has been resized and keeps what it had touched.
    #[cold]
    pub(super) fn enter(&mut self, block: &Block) {
        let touched = self.touched.entry(block.slot).or_default();
        // All that a shrinking block loses is taken as touched, so that the count is never too high.
        let lost = touched.end.saturating_sub(block.size);
        (touched.bytes, touched.end) = (touched.bytes.saturating_sub(lost), touched.end - lost);
        self.untouched_bytes += block.size - touched.bytes;
    }

    /// Takes out a sparse block. If it `stays`, [`Touches::enter`] follows with its new size.
    #[cold]
    pub(super) fn leave(&mut self, block: &Block, stays: bool) {
        let touched = match stays {
            true => self.touched.get(&block.slot).copied(),
            false => self.touched.remove(&block.slot),
        };
        self.untouched_bytes -= block.size - touched.map_or(block.size, |it| it.bytes);
    }
}

impl Translator {
    pub(super) fn touch(&mut self, address: Address, offset: u64, size: u64) -> Translated {
        let heap = self.malloc_heap.map(|pool| &self.pools.entries[pool]);
        let block = heap.and_then(|heap| heap.blocks.starts.get(address, &self.blocks));
        let Some(block) = block.filter(|block| block.sparse && offset < block.size) else {
            return self.discard(Discard::Detail);
        };
        let size = size.min(block.size - offset);
        let touched = self.touches.touched.entry(block.slot).or_default();
        touched.end = touched.end.max(offset + size);
        let fresh = size.min(touched.end - touched.bytes);
        touched.bytes += fresh;
        self.touches.untouched_bytes -= fresh;
        self.reach(&block)?;
        self.emit(Op::Touch {
            block,
            offset,
            size,
        });
        Ok(())
    }

    /// Whether this very block of the malloc heap is live.
    pub(super) fn has_block(&self, block: &Block) -> bool {
        let starts = self
            .malloc_heap
            .map(|it| &self.pools.entries[it].blocks.starts);
        starts.and_then(|it| it.get(block.address, &self.blocks)) == Some(*block)
    }

    /// Finds the blocks in some pages by trying each word, as the map of starts has no order.
    pub(super) fn rewrite(
        &mut self,
        named: Address,
        offset: u64,
        size: u64,
        is_dense: bool,
    ) -> Translated {
        let Some(pool) = self.malloc_heap else {
            return self.discard(Discard::Detail);
        };
        let start = named.0.saturating_add(offset);
        let end = start.saturating_add(size.min(Event::MAX_REWRITE_BYTES));
        let mut address = named.0;
        while address < end {
            let starts = &self.pools.entries[pool].blocks.starts;
            let block = starts.get(Address(address), &self.blocks);
            let reached = block.map_or(address, |it| it.end());
            if let Some(block) = block.filter(|_| reached > start) {
                // The next record will not name a small block that reaches into its pages.
                let is_whole = is_dense && block.size < Event::MAX_REWRITE_BYTES;
                let offset = start.saturating_sub(address);
                let size = if is_whole { reached } else { reached.min(end) } - address - offset;
                self.emit(Op::Rewrite {
                    block,
                    offset,
                    size,
                });
                if !is_dense {
                    break;
                }
            }
            let next_word = ((reached.max(address + 1) - 1) | 7).saturating_add(1);
            address = next_word.max(start);
        }
        Ok(())
    }
}
