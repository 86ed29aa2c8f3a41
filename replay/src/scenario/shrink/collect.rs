//! Reads a trace as calls. It goes by the steps, which have settled what each logged address means.

use hashbrown::HashMap;
use heapreplay_format::{Address, Event};

use crate::Error;
use crate::scenario::call::{Call, next_object};
use crate::steps::{Attempt, Batches, Control, Directive, Op, Source, Step, Steps, Via};
use crate::units::Count;

/// Shrinking holds the trace in memory, at about 300 bytes for each event.
const MAX_CALLS: usize = 1 << 25;

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
enum Name {
    Block(u32),
    Arena(u32),
    Pool(u32),
    Point(u32),
    /// What this point has reserved.
    Reserved(u32),
    /// The latest point of this pool. A span's step does not say which it came through.
    PointOfPool(u32),
}

#[derive(Default)]
struct Collector {
    /// Whether the blocks of a destroyed pool go with it, rather than being freed one by one.
    own_pools: bool,
    objects: HashMap<Name, Address>,
    via: Option<Via>,
    calls: Vec<Call>,
}

/// The calls of the chosen process, up to and including event `last`.
pub(super) fn collect(source: &Source, last: u64, own_pools: bool) -> Result<Vec<Call>, Error> {
    let mut collector = Collector {
        own_pools,
        ..Collector::default()
    };
    let mut steps = Steps::new(source, None)?;
    while let batch @ [first, ..] = steps.next_batch()?
        && first.at.event <= last
    {
        let wanted = batch.iter().filter(|step| step.at.event <= last);
        wanted.for_each(|step| _ = collector.take(step));
        if collector.calls.len() > MAX_CALLS {
            let (file, most) = (source.trace.name(), Count(MAX_CALLS as u64));
            return Err(Error::new(format!(
                "{file}: more than {most} events to shrink, which is the limit"
            )));
        }
    }
    Ok(collector.calls)
}

impl Collector {
    /// Gives a name to the object that the next call makes.
    fn make(&mut self, name: Name) -> Address {
        self.objects.insert(name, next_object(&self.calls));
        self.find(name)
    }

    fn find(&self, name: Name) -> Address {
        self.objects.get(&name).copied().unwrap_or_default()
    }

    fn is_span(&self, block: Address) -> bool {
        let maker = self.calls.get((block.0 as usize).wrapping_sub(1));
        maker.is_some_and(|it| matches!(it.event, Event::BufferSpan { .. }))
    }

    /// None if the step is no call.
    fn take(&mut self, step: &Step) -> Option<()> {
        use Name::{Arena, Block, Point, PointOfPool, Pool, Reserved};
        let (own, owner) = match step.op {
            Op::Release(_) if self.own_pools => return None,
            // What is left of a span cannot be freed in one call.
            Op::Free(it) | Op::Release(it) if self.is_span(self.find(Block(it.slot))) => {
                return None;
            }
            Op::Alloc { block, .. } => (self.make(Block(block.slot)), Some(Pool(block.pool))),
            Op::Span { block, .. } => (self.make(Block(block.slot)), Some(PointOfPool(block.pool))),
            Op::Realloc { block, .. }
            | Op::Truncate { block, .. }
            | Op::Touch { block, .. }
            | Op::FreePart { block, .. }
            | Op::Free(block)
            | Op::Release(block) => (self.find(Block(block.slot)), Some(Pool(block.pool))),
            Op::Reserve { point, .. } => (self.make(Reserved(point)), Some(Point(point))),
            Op::Commit { point, block } => {
                self.objects
                    .insert(Block(block.slot), self.find(Reserved(point)));
                (self.find(Reserved(point)), Some(Point(point)))
            }
            Op::ArenaCreate { arena, .. } => (self.make(Arena(arena)), None),
            Op::ArenaExtend { arena, .. }
            | Op::ArenaDestroy { arena }
            | Op::CommitLimit { arena, .. }
            | Op::SpareLimit { arena, .. }
            | Op::SpareFraction { arena, .. } => (self.find(Arena(arena)), None),
            // The malloc heap is always there.
            Op::PoolCreate { pool, address, .. } if address.is_null() => {
                return self.objects.remove(&Pool(pool)).and(None);
            }
            Op::PoolCreate { pool, arena, .. } => (self.make(Pool(pool)), arena.map(Arena)),
            Op::PoolReset { pool }
            | Op::PoolDestroy { pool }
            | Op::Directive(Directive::Exhaust { pool, .. }) => (self.find(Pool(pool)), None),
            Op::PointCreate { point, pool } => {
                self.make(PointOfPool(pool));
                (self.make(Point(point)), Some(Pool(pool)))
            }
            Op::PointDestroy { point } | Op::Empty { point } => (self.find(Point(point)), None),
            Op::Directive(Directive::Via(via)) => return self.via.replace(via).and(None),
            _ => (Address::NULL, None),
        };
        let needs_object = !matches!(step.op, Op::ThreadEnd | Op::Control(_) | Op::Directive(_));
        if needs_object && own.is_null() {
            return None;
        }
        let owner = owner.map_or(Address::NULL, |it| self.find(it));
        let mut call = Call::after(&self.calls, step.at, event_of(&step.op, own, owner)?);
        match step.op {
            Op::Alloc { block, .. } | Op::Realloc { block, .. } => call.is_sparse = block.sparse,
            Op::Truncate { block, .. } => call.offset = block.size,
            Op::FreePart { offset, .. } => call.offset = offset,
            _ => {}
        }
        call.via = self.via.take_if(|_| !matches!(step.op, Op::Directive(_)));
        self.calls.push(call);
        Some(())
    }
}

/// The event of a step on its `own` object, which belongs to an `owner`.
fn event_of(op: &Op, own: Address, owner: Address) -> Option<Event> {
    let (address, arena, stack) = (own, own, 0);
    let (size, align) = op.placed().map_or((0, 0), |it| {
        (it.size, it.align() * u64::from(it.names_alignment))
    });
    Some(match *op {
        Op::Alloc { zeroed, .. } => Event::Alloc {
            pool: owner,
            address,
            size,
            align,
            zeroed,
            stack,
        },
        Op::Realloc { .. } => Event::Realloc {
            pool: owner,
            old: own,
            address,
            size,
            align,
            stack,
        },
        Op::Free(_) | Op::Release(_) | Op::Truncate { .. } => Event::Free {
            pool: owner,
            address,
            size: 0,
        },
        Op::FreePart { size, .. } => Event::Free {
            pool: owner,
            address,
            size,
        },
        Op::Touch { offset, size, .. } => Event::Touch {
            address,
            offset,
            size,
        },
        Op::Reserve { block, .. } => Event::Reserve {
            point: owner,
            address,
            size: block.size,
            stack,
        },
        Op::Commit { .. } => Event::Commit {
            point: owner,
            address,
            size: 0,
        },
        // A failed reserve makes a point give up its buffer.
        Op::Empty { .. } => Event::Reserve {
            point: own,
            address: Address::NULL,
            size: 0,
            stack,
        },
        Op::Span { needed, .. } => Event::BufferSpan {
            point: owner,
            address,
            size,
            needed,
        },
        Op::ArenaCreate {
            kind, size, grain, ..
        } => Event::ArenaCreate {
            arena,
            class: <&str>::from(kind).into(),
            size,
            grain,
        },
        Op::ArenaExtend { size, .. } => Event::ArenaExtend { arena, size },
        Op::ArenaDestroy { .. } => Event::ArenaDestroy { arena },
        Op::CommitLimit { limit, .. } => Event::CommitLimit {
            arena,
            limit,
            refused: false,
        },
        Op::SpareLimit { limit, .. } => Event::SpareLimit { arena, limit },
        Op::SpareFraction { fraction, .. } => Event::SpareFraction { arena, fraction },
        Op::PoolCreate { ref logged, .. } => Event::PoolCreate {
            pool: own,
            arena: owner,
            class: logged.as_ref().into(),
        },
        Op::PoolReset { .. } => Event::PoolReset { pool: own },
        Op::PoolDestroy { .. } => Event::PoolDestroy { pool: own },
        Op::PointCreate { .. } => Event::PointCreate {
            point: own,
            pool: owner,
            rank: None,
        },
        Op::PointDestroy { .. } => Event::PointDestroy { point: own },
        Op::ThreadEnd => Event::ThreadEnd {},
        Op::Control(ref control) => match **control {
            Control::Mallopt { parameter, value } => Event::Mallopt { parameter, value },
            Control::MallocTrim { pad } => Event::MallocTrim { pad },
            Control::Mallctl {
                ref name,
                value,
                width,
            } => Event::Mallctl {
                name: name.as_str().into(),
                value,
                width,
            },
        },
        Op::Directive(directive) => match directive {
            Directive::Attempt {
                attempt:
                    Attempt {
                        function,
                        size,
                        argument,
                        from,
                    },
                ..
            } => Event::Attempt {
                function: function.name().into(),
                size,
                argument,
                from,
            },
            Directive::Exhaust { size, align, .. } => Event::Exhaust {
                pool: own,
                size,
                align,
            },
            Directive::Largest { size, .. } => Event::Largest { size },
            Directive::Fork => Event::Fork {},
            Directive::Repeat { times } => Event::Repeat { times },
            Directive::Race => Event::Race {},
            Directive::UsableSizes => Event::UsableSizes {},
            Directive::MayRunOut => Event::MayRunOut {},
            Directive::Via(_) => return None,
        },
        _ => return None,
    })
}
