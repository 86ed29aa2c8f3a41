//! Gives calls fresh addresses, so that they make a trace. Calls on objects that are no longer made
//! are left out.

use hashbrown::HashMap;
use heapreplay_format::{Address, Event, Record};

use super::call::Call;
use crate::steps::{Function, Via, malloc_alignment};

/// Addresses are multiples of this, to be easy to tell apart.
const SPACING: u64 = 0x1000;

#[derive(Clone, Copy, Default)]
struct Alive {
    address: Address,
    size: u64,
    is_sparse: bool,
    /// For a block of an allocation or a resize: the function that made it, and its alignment.
    origin: Option<(Function, u64)>,
}

#[derive(Default)]
struct Renderer {
    /// By life.
    alive: HashMap<u64, Alive>,
    last_address: u64,
    /// The size from which new blocks are sparse, or 0 if none are.
    sparse_from: u64,
}

/// Returns the records. It removes from `calls` those that give no record, and sets the `event` of
/// the rest.
pub(super) fn render(calls: &mut Vec<Call>) -> Vec<Record> {
    let mut renderer = Renderer::default();
    let mut threads = HashMap::new();
    let mut records = Vec::with_capacity(calls.len());
    calls.retain_mut(|call| {
        let old = renderer.alive.get(&call.life).copied().unwrap_or_default();
        let Some(event) = renderer.event(call, old) else {
            return false;
        };
        let next = threads.len() as u32;
        let thread = *threads.entry(call.at.thread).or_insert(next);
        let via = renderer.via(call, old).map(|via| Event::Via {
            function: via.function.name().into(),
            count: via.count,
        });
        let events = renderer
            .tracking(call)
            .into_iter()
            .chain(via)
            .chain([event]);
        records.extend(events.map(|event| Record {
            thread,
            micros: call.at.micros,
            ..event.into()
        }));
        call.at.event = records.len() as u64;
        true
    });
    records
}

impl Renderer {
    /// None if the call can no longer be made. `old` is its object so far.
    fn event(&mut self, call: &Call, old: Alive) -> Option<Event> {
        let (mut event, fresh) = (call.event.clone(), self.last_address.wrapping_add(SPACING));
        let (mut is_new, mut is_orphan) = (false, false);
        event.for_each_address(|object| match self.alive.get(&object.0) {
            Some(alive) => *object = alive.address,
            None if object.0 == call.id => (*object, is_new) = (Address(fresh), true),
            None => is_orphan |= !object.is_null(),
        });
        match &mut event {
            _ if is_orphan => return None,
            Event::Realloc { address, .. } => (*address, is_new) = (Address(fresh), true),
            Event::Free { size: 0, .. } if call.offset == 0 => drop(self.alive.remove(&call.life)),
            Event::Free { address, size, .. } => {
                address.0 = address.0.wrapping_add(call.offset);
                if *size == 0 {
                    *size = old.size.checked_sub(call.offset).filter(|&cut| cut > 0)?;
                    self.alive.get_mut(&call.life)?.size = call.offset;
                }
            }
            Event::Touch { offset, size, .. } => {
                *size = old
                    .size
                    .checked_sub(*offset)
                    .filter(|_| old.is_sparse)?
                    .min(*size);
            }
            _ => {}
        }
        if is_new {
            let size = match event {
                Event::Reserve { size, .. } | Event::BufferSpan { size, .. } => size,
                _ => call.request().unwrap_or_default().0,
            };
            self.last_address = fresh.wrapping_add(size / SPACING * SPACING);
            let alive = self.alive.entry(call.life).or_default();
            (alive.address, alive.size) = (Address(fresh), size);
            alive.is_sparse = call.is_sparse && size > 0;
        }
        Some(event)
    }

    /// The event that makes a call's new block sparse or not, unless it would be anyway.
    fn tracking(&mut self, call: &Call) -> Option<Event> {
        let (size, _) = call.request()?;
        let is_sparse = call.is_sparse && size > 0;
        (is_sparse != (1..=size).contains(&self.sparse_from)).then(|| {
            self.sparse_from = if is_sparse { size } else { 0 };
            Event::TouchTracking {
                min_size: self.sparse_from,
            }
        })
    }

    /// The function to name for a call. However the calls have been changed, a block is never given
    /// to a function that may not have it.
    fn via(&mut self, call: &Call, old: Alive) -> Option<Via> {
        if matches!(call.event, Event::Free { size: 0, .. }) && call.offset == 0 {
            let (maker, align) = old.origin?;
            let named = (call.via).filter(|it| it.function.can_release(maker, old.size, align));
            return named.or(maker.deleter().map(|function| Via { function, count: 0 }));
        }
        let (size, align) = match call.request()? {
            (size, 0) => (size, malloc_alignment(size)),
            request => request,
        };
        let zeroed = matches!(call.event, Event::Alloc { zeroed: true, .. });
        let via = (call.via).filter(|it| it.function.can_make(size, align, zeroed));
        let maker = via.map_or(Function::usual(size, align, zeroed), |via| via.function);
        self.alive.get_mut(&call.life)?.origin = Some((maker, align));
        via
    }
}
