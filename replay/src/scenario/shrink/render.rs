//! Turns calls back into records, with fresh addresses and without those that have lost their cause.

use hashbrown::HashMap;
use heapreplay_format::{Address, Event, Record};

use super::call::{Action, Call, Life};
use crate::steps::{ArenaKind, Op};

/// Addresses are multiples of this, to be easy to tell apart.
const SPACING: u64 = 0x1000;

#[derive(Clone, Copy, Default)]
struct Alive {
    address: Address,
    size: u64,
    /// The pool that its blocks come from: its own, or itself.
    pool: Address,
    is_span: bool,
}

#[derive(Default)]
struct Renderer {
    alive: HashMap<Life, Alive>,
    last_address: u64,
}

/// The records, and leaves in `calls` one call for each.
pub(super) fn render(calls: &mut Vec<Call>) -> Vec<Record> {
    let mut renderer = Renderer::default();
    let mut threads = HashMap::new();
    let mut records = Vec::with_capacity(calls.len());
    calls.retain(|call| {
        let Some(event) = renderer.event(call) else {
            return false;
        };
        let next = threads.len() as u32;
        let thread = *threads.entry(call.thread).or_insert(next);
        records.push(Record {
            thread,
            ..event.into()
        });
        true
    });
    records
}

impl Renderer {
    fn place(&mut self, life: Life, pool: Address, size: u64) -> &mut Alive {
        let address = Address(self.last_address.wrapping_add(SPACING));
        self.last_address = address.0.wrapping_add(size / SPACING * SPACING);
        self.alive
            .entry(life)
            .insert(Alive {
                address,
                size,
                pool,
                is_span: false,
            })
            .into_mut()
    }

    fn event(&mut self, call: &Call) -> Option<Event> {
        let life = call.life;
        let parent = match call.parent {
            Some(parent) => *self.alive.get(&parent)?,
            None => Alive::default(),
        };
        let own = if call.action.is_birth() {
            parent
        } else {
            *self.alive.get(&life)?
        };
        let (pool, point, stack) = (own.pool, parent.address, 0);
        Some(match call.action {
            Action::Alloc {
                size,
                align,
                zeroed,
            } => {
                let address = self.place(life, pool, size).address;
                Event::Alloc {
                    pool,
                    address,
                    size,
                    align: align.into(),
                    zeroed,
                    stack,
                }
            }
            Action::Realloc { size, align } => {
                let address = self.place(life, pool, size).address;
                Event::Realloc {
                    pool,
                    old: own.address,
                    address,
                    size,
                    align: align.into(),
                    stack,
                }
            }
            Action::Truncate { size } => {
                let freed = own
                    .size
                    .checked_sub(size)
                    .filter(|&freed| freed > 0 && size > 0)?;
                self.alive.insert(life, Alive { size, ..own });
                Event::Free {
                    pool,
                    address: own.at(size),
                    size: freed,
                }
            }
            // What is left of a span cannot be freed in one call.
            Action::Free if own.is_span => return None,
            Action::Free => {
                self.alive.remove(&life);
                Event::Free {
                    pool,
                    address: own.address,
                    size: 0,
                }
            }
            Action::Reserve { size } => Event::Reserve {
                point,
                address: self.place(life, pool, size).address,
                size,
                stack,
            },
            Action::Commit => Event::Commit {
                point,
                address: own.address,
                size: 0,
            },
            Action::Span { size, needed } => {
                let span = self.place(life, pool, size);
                span.is_span = true;
                Event::BufferSpan {
                    point,
                    address: span.address,
                    size,
                    needed,
                }
            }
            Action::FreePart { offset, size } => Event::Free {
                pool,
                address: own.at(offset),
                size,
            },
            Action::Object(ref op) if call.action.is_birth() => self.creation(life, op, parent),
            Action::Object(ref op) => adjustment(op, own.address)?,
        })
    }

    fn creation(&mut self, life: Life, op: &Op, parent: Alive) -> Event {
        let made = self.place(life, parent.pool, 0);
        let address = made.address;
        match *op {
            Op::ArenaCreate {
                kind, size, grain, ..
            } => {
                let class = match kind {
                    ArenaKind::Zoned => "vm",
                    ArenaKind::Unzoned => "vm-unzoned",
                    ArenaKind::Client => "client",
                };
                Event::ArenaCreate {
                    arena: address,
                    class: class.into(),
                    size,
                    grain,
                }
            }
            Op::PoolCreate { ref class, .. } => {
                made.pool = address;
                let class = class.as_ref().map(ToString::to_string).unwrap_or_default();
                Event::PoolCreate {
                    pool: address,
                    arena: parent.address,
                    class: class.into(),
                }
            }
            Op::PointCreate { .. } => Event::PointCreate {
                point: address,
                pool: parent.address,
                rank: None,
            },
            _ => Event::ThreadEnd {},
        }
    }
}

impl Alive {
    fn at(&self, offset: u64) -> Address {
        Address(self.address.0.wrapping_add(offset))
    }
}

fn adjustment(op: &Op, object: Address) -> Option<Event> {
    let (arena, pool, point) = (object, object, object);
    Some(match *op {
        Op::ArenaExtend { size, .. } => Event::ArenaExtend { arena, size },
        Op::ArenaDestroy { .. } => Event::ArenaDestroy { arena },
        Op::CommitLimit { limit, .. } => Event::CommitLimit {
            arena,
            limit,
            refused: false,
        },
        Op::SpareLimit { limit, .. } => Event::SpareLimit { arena, limit },
        Op::SpareFraction { fraction, .. } => Event::SpareFraction { arena, fraction },
        Op::PoolReset { .. } => Event::PoolReset { pool },
        Op::PoolDestroy { .. } => Event::PoolDestroy { pool },
        Op::PointDestroy { .. } => Event::PointDestroy { point },
        // A failed reserve makes a point give up its buffer.
        Op::Empty { .. } => Event::Reserve {
            point,
            address: Address::NULL,
            size: 0,
            stack: 0,
        },
        _ => return None,
    })
}
