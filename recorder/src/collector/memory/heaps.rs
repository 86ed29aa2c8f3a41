//! The allocators that are linked into one process.
//!
//! One that is not the process's malloc has a *further heap*. From its first call on, that is logged
//! as a process image of its own, with the same pid. So it has its own allocator, settings and
//! resident memory, and is forked when the process is.

use std::sync::Arc;

use hashbrown::HashSet;
use heapreplay_format::{Event, Text};

use super::residency::Residency;
use crate::collector::blind_spots::BlindSpots;
use crate::collector::output::Output;
use crate::collector::proc::Pid;
use crate::collector::ring_reader::Raw;
use crate::collector::sampler::differs_much;
use crate::linked::{LoadedCopy, Role};
use crate::wire::hooks::{copy_of, outcome};

/// With less memory outside its heaps, a process has no heap there that is worth a warning.
const NOTABLE_BYTES: u64 = 32 << 20;

#[derive(Clone)]
pub(super) struct FurtherHeap {
    pub(super) copy: Arc<LoadedCopy>,
    /// Its number in the log, once it has had a call.
    pub(super) process: Option<u32>,
    pub(super) options: Options,
    /// The running threads that have used it.
    pub(super) threads: HashSet<u32>,
    /// Its resident bytes at the last census, and how many of those were shared.
    pub(super) counted: [u64; 2],
    /// The bytes of small blocks made, and of large ones used, since then.
    pub(super) growth: u64,
    logged: [u64; 2],
    pub(super) peak: u64,
}

/// The options of an allocator that have been logged.
#[derive(Clone, Default)]
pub(super) struct Options(pub(super) Vec<Event>);

impl Options {
    /// Takes in an [`OPTION`](crate::wire::kind::OPTION) record. Returns the event, if it is news.
    pub(super) fn set(&mut self, raw: Raw<'_>) -> Option<Event> {
        let (number, fixed, list) = (raw.field(1), raw.field(2) != 0, raw.list(3));
        let name = String::from_utf8_lossy(list.first()?);
        let value: Text = match list.get(1).filter(|it| !it.is_empty()) {
            Some(word) => word.as_slice().into(),
            None if name == "release_rate" => f64::from_bits(number).to_string().into(),
            None => (number as i64).to_string().into(),
        };
        let name = Text::from(name.trim_start_matches("opt."));
        let is_same_option =
            |it: &Event| matches!(it, Event::AllocatorOption { name: own, .. } if *own == name);
        let old = self.0.iter().position(is_same_option);
        let new = Event::AllocatorOption {
            name,
            value: value.clone(),
            fixed,
        };
        match old.map(|index| &mut self.0[index]) {
            Some(Event::AllocatorOption { value: own, .. }) if *own == value => return None,
            Some(old) => *old = new.clone(),
            None => self.0.push(new.clone()),
        }
        // No allocator has nearly so many.
        self.0.truncate(200);
        Some(new)
    }
}

impl FurtherHeap {
    /// Logs its start. `described` are the events that describe its process.
    pub(super) fn begin(
        &mut self,
        pid: Pid,
        owner: u32,
        described: &[Event],
        output: &mut Output<'_>,
    ) {
        let (process, copy) = (output.new_heap_of(owner), &self.copy);
        let start = Event::ProcessStart {
            pid: pid.into(),
            parent: self.process.or(Some(owner)),
            forked: self.process.is_some(),
            command: format!("{} in {}", copy.allocator.name, copy.path).into(),
        };
        let own = [start]
            .into_iter()
            .chain(describe(copy))
            .chain(self.options.0.clone());
        for event in own.chain(described.iter().filter_map(|it| self.version_of(it))) {
            output.write(process, 0, event);
        }
        (self.process, self.logged, self.peak) = (Some(process), [0; 2], 0);
        self.threads.clear();
    }

    /// What an event that describes its process says of this heap.
    pub(super) fn version_of(&self, event: &Event) -> Option<Event> {
        match event {
            Event::Variable { name, value } | Event::AllocatorSetting { name, value } => {
                setting(&self.copy, name, value)
            }
            Event::Machine { .. }
            | Event::Host { .. }
            | Event::Environment { .. }
            | Event::Linkage { .. }
            | Event::TouchTracking { .. } => Some(event.clone()),
            _ => None,
        }
    }
}

/// The events that name a copy as a heap's allocator.
pub(super) fn describe(copy: &LoadedCopy) -> [Event; 2] {
    let allocator = Event::Allocator {
        name: copy.allocator.name.into(),
        version: copy.allocator.version.as_str().into(),
        path: copy.path.clone(),
    };
    let linked = Event::LinkedIn {
        variable: copy.allocator.variable.as_str().into(),
        further: copy.role == Role::FurtherHeap,
    };
    [allocator, linked]
}

/// The setting that a variable is, if this copy reads it. It has its usual name there.
pub(super) fn setting(copy: &LoadedCopy, name: &Text, value: &Text) -> Option<Event> {
    let start = format!("{}_", copy.allocator.name);
    let name = match copy.allocator.variable.as_bytes() {
        b"" if name.to_string().to_lowercase().starts_with(&start) => name.clone(),
        own if own == name.as_bytes() => "MALLOC_CONF".into(),
        _ => return None,
    };
    Some(Event::AllocatorSetting {
        name,
        value: value.clone(),
    })
}

#[derive(Clone, Default)]
pub(super) struct Heaps {
    pub(super) further: Vec<FurtherHeap>,
    /// The copies that could not be hooked, and why.
    refused: Vec<(Arc<LoadedCopy>, String)>,
    /// The most that the malloc heap has had resident, and the most outside all heaps.
    pub(super) malloc_peak: u64,
    other_peak: u64,
}

impl Heaps {
    /// Takes in what came of hooking a copy.
    pub(super) fn add(&mut self, copy: &Arc<LoadedCopy>, outcome: u64) {
        let refusal = copy.refusal.as_deref().or(match outcome {
            outcome::PLACED => None,
            outcome::RUNNING => Some("its code may have been running before it could be hooked"),
            outcome::FORBIDDEN => {
                Some("the process may not change its code, or is under a seccomp filter")
            }
            outcome::CHANGED => Some("its file has changed, or cannot be opened"),
            outcome::SCATTERED => Some("its entry points lie in several segments"),
            outcome::UNANSWERED => Some("its file was too slow to read, or one of too many"),
            _ => Some("there was no room for its hooks"),
        });
        // A file may be unloaded and loaded again.
        let is_known = self.further.iter().any(|it| it.copy.number == copy.number);
        match (refusal, copy.role) {
            (_, Role::LoadedMalloc) => {}
            (Some(reason), _) => {
                self.refused.retain(|it| it.0.number != copy.number);
                self.refused.push((copy.clone(), reason.to_owned()));
            }
            (None, Role::FurtherHeap) if !is_known => self.further.push(FurtherHeap {
                copy: copy.clone(),
                process: None,
                options: Options::default(),
                threads: HashSet::new(),
                counted: [0; 2],
                growth: 0,
                logged: [0; 2],
                peak: 0,
            }),
            (None, _) => {}
        }
    }

    /// The index of the further heap that a record's pool stands for.
    pub(super) fn index_of(&self, pool: u64) -> Option<usize> {
        let number = copy_of(pool)?;
        self.further.iter().position(|it| it.copy.number == number)
    }

    /// Divides a sample of all the heaps among them, and logs the further ones' parts. Returns the rest.
    pub(super) fn divide(
        &mut self,
        mut sample: Event,
        all: &Residency,
        output: &mut Output,
    ) -> Event {
        let ((counted, growth), shared_fraction) = (all.since_census(), all.shared_fraction);
        let Event::Resident {
            heap,
            heap_share,
            other,
            ..
        } = &mut sample
        else {
            return sample;
        };
        let (all, part) = (*heap, |bytes: u64, of: u64, whole: u64| {
            (u128::from(bytes) * u128::from(of.min(whole)) / u128::from(whole.max(1))) as u64
        });
        for it in &mut self.further {
            let Some(process) = it.process else { continue };
            // A rise since the census goes to the heaps that have grown, and a fall to them all.
            let own = match all.checked_sub(counted).filter(|_| growth > 0) {
                Some(rise) => it.counted[0] + part(rise, it.growth, growth),
                None => part(all, it.counted[0], counted),
            };
            let (own, shared) = (own.min(*heap), it.counted[1].min(own).min(*heap));
            let share = own - shared + (shared as f64 * shared_fraction) as u64;
            (*heap, *heap_share) = (*heap - own, heap_share.saturating_sub(share));
            it.peak = it.peak.max(own);
            if differs_much(own, it.logged[0]) || differs_much(share, it.logged[1]) {
                it.logged = [own, share];
                let event = Event::Resident {
                    heap: own,
                    other: 0,
                    heap_share: share,
                    other_share: 0,
                };
                output.write(process, 0, event);
            }
        }
        (self.malloc_peak, self.other_peak) =
            (self.malloc_peak.max(*heap), self.other_peak.max(*other));
        sample
    }

    /// Those that have had a call, and so are in the log.
    pub(super) fn in_use(&mut self) -> impl Iterator<Item = &mut FurtherHeap> {
        self.further.iter_mut().filter(|it| it.process.is_some())
    }

    /// Tells of the copies whose calls are not in the log, and the most memory that they can have had.
    pub(super) fn report_unseen(&self, blind_spots: &mut BlindSpots) {
        const SILENT: &str = "none reached its entry points: it was idle, or they were inlined";
        for (copy, reason) in &self.refused {
            blind_spots.missed_heap(copy, reason, self.other_peak);
        }
        for FurtherHeap { copy, .. } in &self.further {
            let is_used = |it: &FurtherHeap| it.process.is_some() && it.copy.path == copy.path;
            if self.other_peak >= NOTABLE_BYTES && !self.further.iter().any(is_used) {
                blind_spots.missed_heap(copy, SILENT, self.other_peak);
            }
        }
    }
}
