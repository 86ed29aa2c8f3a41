//! The lives of arenas and pools.

use std::collections::BTreeSet;

use heapreplay_format::{Address, Event, Text};
use heapreplay_pools::{Class, FreeSupport, ParseError};

use super::blocks::BlockMap;
use super::calls::MALLOC_ALIGN;
use super::points::Spans;
use super::refusal::Refusal;
use super::summary::PoolUsage;
use super::translator::{Translated, Translator};
use super::{ArenaId, ArenaKind, MAX_LISTED_POOLS, Op, PoolId};

/// What a program's own pool is taken to promise where a call names no alignment.
const OWN_POOL_ALIGN: u64 = 8;

#[derive(Clone)]
pub(super) struct ArenaEntry {
    kind: ArenaKind,
    pools: BTreeSet<Address>,
}

#[derive(Clone)]
pub(super) struct PoolEntry {
    pub(super) address: Address,
    arena: Option<ArenaId>,
    /// Its place in the summary's list of pools, which may be past the end.
    pub(super) serial: usize,
    pub(super) align: u64,
    pub(super) has_class: bool,
    pub(super) truncates: bool,
    pub(super) live_bytes: u64,
    /// Whether its blocks lie in other blocks. A program's own pool shows that with its first.
    pub(super) is_carved: Option<bool>,
    /// The bytes of its logged extents, and whether those lie in another pool's.
    pub(super) held_bytes: u64,
    pub(super) host_has_extents: bool,
    pub(super) blocks: BlockMap,
    pub(super) spans: Spans,
    pub(super) points: BTreeSet<Address>,
}

impl PoolEntry {
    /// A size as the pool sees it. A free may give either that or the size first requested.
    pub(super) fn rounded(&self, size: u64) -> u64 {
        size.checked_next_multiple_of(self.align)
            .unwrap_or(u64::MAX)
    }
}

impl Translator {
    pub(super) fn create_arena(
        &mut self,
        address: Address,
        class: &Text,
        size: u64,
        grain: u64,
    ) -> Translated {
        if address.is_null() {
            return self.fail();
        }
        let Ok(kind) = class.to_string().parse::<ArenaKind>() else {
            let cause = format_args!("arena class `{class}` is not vm, vm-unzoned or client");
            return Err(Refusal::new(address, cause));
        };
        if grain != 0 && !(grain.is_power_of_two() && (16..=1 << 30).contains(&grain)) {
            let cause =
                format_args!("the arena's grain, {grain}, is not a power of two from 16 to 1G");
            return Err(Refusal::new(address, cause));
        }
        let arena = self.arenas.create(
            address,
            ArenaEntry {
                kind,
                pools: BTreeSet::new(),
            },
        )?;
        self.emit(Op::ArenaCreate {
            arena,
            kind,
            size,
            grain,
        });
        Ok(())
    }

    pub(super) fn adjust_arena(
        &mut self,
        address: Address,
        op: impl FnOnce(ArenaId) -> Op,
    ) -> Translated {
        self.emit(op(self.arenas.find(address)?));
        Ok(())
    }

    pub(super) fn extend_arena(&mut self, address: Address, size: u64) -> Translated {
        let arena = self.arenas.find(address)?;
        if self.arenas.entries[arena].kind != ArenaKind::Client {
            let cause =
                format_args!("arena {address} is extended, which only a client arena can be");
            return Err(Refusal::new(address, cause));
        }
        self.emit(Op::ArenaExtend { arena, size });
        Ok(())
    }

    pub(super) fn destroy_arena(&mut self, address: Address) -> Translated {
        let arena = self.arenas.find(address)?;
        for pool in std::mem::take(&mut self.arenas.entries[arena].pools) {
            let id = self.pools.find(pool)?;
            for point in self.pools.entries[id].points.clone() {
                self.destroy_point(point)?;
            }
            self.destroy_pool(pool)?;
        }
        self.arenas.remove(address);
        self.emit(Op::ArenaDestroy { arena });
        Ok(())
    }

    #[inline(always)]
    pub(super) fn pool_id(&mut self, address: Address) -> Result<PoolId, Box<Refusal>> {
        match self.malloc_heap {
            Some(pool) if address.is_null() => Ok(pool),
            _ => self.find_pool(address),
        }
    }

    fn find_pool(&mut self, address: Address) -> Result<PoolId, Box<Refusal>> {
        if !address.is_null() {
            if self.is_lenient && self.pools.get(address).is_none() {
                return self.add_pool(address, None, "");
            }
            return self.pools.find(address);
        }
        let pool = self.add_pool(address, None, "")?;
        self.malloc_heap = Some(pool);
        Ok(pool)
    }

    pub(super) fn create_pool(
        &mut self,
        pool: Address,
        arena: Address,
        class: &Text,
    ) -> Translated {
        if pool.is_null() {
            return self.fail();
        }
        let arena = (!arena.is_null())
            .then(|| self.arenas.find(arena))
            .transpose()?;
        self.add_pool(pool, arena, &class.to_string())?;
        Ok(())
    }

    fn add_pool(
        &mut self,
        address: Address,
        arena: Option<ArenaId>,
        logged: &str,
    ) -> Result<PoolId, Box<Refusal>> {
        let class = (!logged.is_empty()).then(|| class_for(logged)).transpose();
        let class = class.map_err(|bad| Refusal::new(address, format_args!("{bad}")))?;
        let default_align = if address.is_null() {
            MALLOC_ALIGN
        } else {
            OWN_POOL_ALIGN
        };
        let entry = PoolEntry {
            address,
            arena,
            serial: self.summary.pools_created,
            align: class
                .as_ref()
                .map_or(default_align, |class| class.alignment() as u64),
            has_class: class.is_some(),
            truncates: class
                .as_ref()
                .is_none_or(|c| c.free_support() == FreeSupport::Truncate),
            live_bytes: 0,
            is_carved: (address.is_null() || class.is_some()).then_some(false),
            held_bytes: 0,
            host_has_extents: false,
            blocks: BlockMap::default(),
            spans: Spans::default(),
            points: BTreeSet::new(),
        };
        let pool = self.pools.create(address, entry)?;
        self.summary.pools_created += 1;
        if let Some(arena) = arena {
            self.arenas.entries[arena].pools.insert(address);
        }
        if self.summary.pools.len() < MAX_LISTED_POOLS {
            self.summary.pools.push(PoolUsage {
                address,
                has_class: class.is_some(),
                ..PoolUsage::default()
            });
        }
        self.emit(Op::PoolCreate {
            pool,
            address,
            arena,
            class: class.map(Box::new),
            logged: logged.into(),
        });
        if let Some(bytes) = self.footprints.early.remove(&address) {
            self.set_held(address, |_| bytes);
        }
        Ok(pool)
    }

    pub(super) fn destroy_pool(&mut self, address: Address) -> Translated {
        let pool = self.pools.find(address)?;
        self.set_held(address, |_| 0);
        let entry = &mut self.pools.entries[pool];
        if let Some(point) = entry.points.first() {
            let cause = format_args!("pool {address} is destroyed under allocation point {point}");
            return Err(Refusal::new(address, cause));
        }
        if let Some(arena) = entry.arena {
            self.arenas.entries[arena].pools.remove(&address);
        }
        let mut slots = entry.blocks.drain(&self.blocks);
        slots.extend(entry.spans.drain());
        self.live_bytes -= entry.live_bytes;
        if entry.is_carved == Some(true) {
            self.summary.carved_bytes -= entry.live_bytes;
        }
        self.summary.leftovers.blocks_destroyed_with_pool += slots.len() as u64;
        for slot in slots {
            let block = self.blocks[slot];
            self.blocks.vacate(slot);
            if block.sparse {
                self.touches.leave(&block, false);
            }
            self.emit(Op::Release(block));
        }
        self.pools.remove(address);
        self.malloc_heap = self.malloc_heap.filter(|&heap| heap != pool);
        self.emit(Op::PoolDestroy { pool });
        Ok(())
    }

    pub(super) fn reset_pool(&mut self, address: Address) -> Translated {
        let pool = self.pools.find(address)?;
        for point in self.pools.entries[pool].points.clone() {
            self.abandon_buffer(self.points.find(point)?);
        }
        for slot in self.pools.entries[pool].blocks.drain(&self.blocks) {
            let block = self.blocks[slot];
            self.end_block(&block);
            self.emit(Op::Free(block));
        }
        self.free_all_spans(pool)?;
        self.emit(Op::PoolReset { pool });
        Ok(())
    }

    pub(super) fn label(&mut self, address: Address, text: &Text) {
        let serial = self
            .pools
            .get(address)
            .map(|pool| self.pools.entries[pool].serial);
        if let Some(usage) = serial.and_then(|serial| self.summary.pools.get_mut(serial)) {
            usage.label = Some(text.clone());
        }
    }

    pub(super) fn remark_on_placement(&mut self, remark: &Event) {
        let (&Event::PoolSettings { pool, .. } | &Event::PoolUnpredictable { pool, .. }) = remark
        else {
            return;
        };
        let Some(pool) = self.pools.get(pool) else {
            return;
        };
        let (all, serial) = (&mut self.summary.placement, self.pools.entries[pool].serial);
        let remarks = all.entry(serial).or_default();
        match remark {
            Event::PoolSettings { settings, .. } => remarks.settings = settings.clone(),
            Event::PoolUnpredictable { reason, .. } => {
                (remarks.unpredictable).get_or_insert_with(|| (self.at.event, reason.clone()));
            }
            _ => {}
        }
    }
}

/// The class of ours that a logged one is replayed on.
fn class_for(logged: &str) -> Result<Class, ParseError> {
    let (name, settings) = logged.split_once(':').unwrap_or((logged, ""));
    if !name.trim().eq_ignore_ascii_case("mvt") {
        return logged.parse();
    }
    // The MPS's MVT takes segments that hold its largest block. It takes no more of them while more
    // than its fragmentation limit is free. The first values are its defaults.
    let mut mvff = "mvff:extend-by=8192,spare=0.3,align=8".to_owned();
    for setting in settings.split(',') {
        let (name, value) = setting.split_once('=').unwrap_or((setting, ""));
        let name = match name.trim() {
            "max-size" => "extend-by",
            "frag-limit" => "spare",
            "min-size" | "mean-size" | "reserve-depth" | "" => continue,
            other => other,
        };
        mvff += &format!(",{name}={value}");
    }
    mvff.parse()
}
