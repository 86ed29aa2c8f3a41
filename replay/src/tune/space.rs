//! What can be tried: some allocators, and for each the settings that are worth changing.

use super::{Caveat, TuneRequest, TunedTrace};
use crate::Error;
use crate::allocator::{Allocator, Family, Identity, MappedAllocator, Setting, Target};
use crate::compare::{self, Figure, recorded_worker};
use crate::worker::{Heaps, Limits, Worker};

/// An allocator whose settings are searched.
pub(super) struct Base {
    pub(super) worker: Worker,
    pub(super) settings: Vec<&'static Setting>,
    /// The last of those are for the program's other heaps. This has the allocator of each.
    owners: Vec<Owner>,
    /// Whether the program would have to be rebuilt with it. It is then only shown, as it is.
    pub(super) needs_rebuild: bool,
}

/// The allocator of another heap: one in the trace, or one that a live run was found to have.
#[derive(Clone, PartialEq)]
enum Owner {
    Recorded(Identity),
    Mapped(MappedAllocator),
}

impl Base {
    fn unchanged(worker: Worker) -> Base {
        Base {
            worker,
            settings: Vec::new(),
            owners: Vec::new(),
            needs_rebuild: false,
        }
    }

    /// If the worker is `named` by the user, the settings that it is given stay as they are.
    fn new(worker: Worker, is_named: bool, has_threads: bool) -> Base {
        let (allocator, identity) = (&worker.allocator, worker.setup.identity());
        let matters = |setting: &Setting, is_changed: bool| {
            !setting.useful.is_empty()
                && (has_threads || !setting.is_for_threads)
                && (is_changed || !setting.is_reset)
        };
        let linked = worker.linked_heap();
        let mut settings = linked.map_or_else(
            || allocator.settings(identity),
            |(heap, installed)| heap.settings_on(installed),
        );
        settings.retain(|setting| {
            let (is_set, is_built_in) = (
                allocator.sets(identity, setting),
                linked.is_some_and(|it| it.0.has_built_in(setting)),
            );
            matters(setting, is_set || is_built_in) && !(is_named && is_set)
        });
        let (mut owners, fixed) = (Vec::<Identity>::new(), allocator.beside());
        for other in worker.heaps.beside.iter().filter(|it| it.is_notable) {
            let (heap, family) = (&other.heap, other.heap.identity.family);
            let is_taken = owners.iter().any(|it| it.family == family)
                || fixed.iter().any(|it| it.library() == Some(family.name()))
                || heap.shares_variables(identity.map(|it| it.family), worker.heaps.main.as_ref());
            let own = other
                .installed()
                .filter(|_| !is_taken && allocator.library().is_some())
                .map(|it| heap.settings_on(it));
            for setting in own
                .into_iter()
                .flatten()
                .filter(|it| matters(it, heap.has_built_in(it)))
            {
                settings.push(setting);
                owners.push(heap.identity);
            }
        }
        Base {
            settings,
            owners: owners.into_iter().map(Owner::Recorded).collect(),
            ..Base::unchanged(worker)
        }
    }

    /// The allocator of the other heap that a setting is for, if any.
    fn owner(&self, change: SettingChange) -> Option<&Owner> {
        let index = (change.setting + self.owners.len()).checked_sub(self.settings.len())?;
        self.owners.get(index)
    }
}

/// A setting of a base and one of its useful values, each by its index.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(super) struct SettingChange {
    pub(super) setting: usize,
    pub(super) value: usize,
}

/// A base, by its index, with some of its settings changed.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(super) struct Candidate {
    pub(super) base: usize,
    /// In order, and at most one for each setting.
    pub(super) changes: Vec<SettingChange>,
}

impl Candidate {
    pub(super) fn unchanged(base: usize) -> Candidate {
        let changes = Vec::new();
        Candidate { base, changes }
    }

    pub(super) fn with(&self, change: SettingChange) -> Candidate {
        let mut changed = self.without(change);
        changed.changes.push(change);
        changed.changes.sort();
        changed
    }

    /// Itself without each one of its changes.
    pub(super) fn simpler(self) -> Vec<Candidate> {
        self.changes.iter().map(|&it| self.without(it)).collect()
    }

    /// With that setting as the base has it.
    fn without(&self, change: SettingChange) -> Candidate {
        let mut rest = self.clone();
        rest.changes.retain(|it| it.setting != change.setting);
        rest
    }
}

pub(super) struct Space {
    /// The first is the set-up that was recorded, which all others are held against.
    pub(super) bases: Vec<Base>,
    /// Whether the first is only assumed, as the trace names no allocator that we have.
    pub(super) is_recorded_assumed: bool,
    /// For each trace, whether its malloc heap was recorded on the first.
    pub(super) ran_on_first: Vec<bool>,
    pub(super) caveats: Vec<Caveat>,
    /// How many of a setting's useful values are tried.
    most_values: usize,
}

impl Space {
    pub(super) fn new(subjects: &[TunedTrace], request: &TuneRequest<'_>) -> Result<Space, Error> {
        let (first, limits) = (&subjects[0], request.limits);
        let (pool_logs, others): (Vec<_>, Vec<_>) =
            subjects.iter().partition(|it| it.is_pool_log());
        if let Some((pools, malloc)) = pool_logs.first().zip(others.first()) {
            let kinds = format!(
                "{} is a pool log and {} is not",
                pools.name(),
                malloc.name()
            );
            return Err(Error::new(kinds + "; tune each kind by itself"));
        }
        if !request.workers.iter().all(|it| it.allocator.has_memory()) {
            return Err(Error::new(
                "`null` holds no memory, so it cannot be chosen; leave it out",
            ));
        }
        if !request.varied.is_empty() && !request.workers.is_empty() {
            return Space::varying(request, subjects);
        }
        let known = recorded(first, request)?;
        let mut caveats = Vec::new();
        let mut ran_on_first = vec![known.is_some() && !first.is_pool_log()];
        for other in &subjects[1..] {
            let both = known.as_ref().zip(recorded(other, request)?);
            let is_same =
                (both.as_ref()).is_some_and(|(first, own)| own.setup.is_same_as(&first.setup));
            ran_on_first.push(is_same && !other.is_pool_log());
            if let Some((first, own)) = both.filter(|_| !is_same) {
                let [own, first] = [&own, first].map(|it| it.allocator.to_string());
                caveats.push(Caveat::OtherSetup {
                    trace: other.name().to_owned(),
                    own,
                    first,
                });
            }
        }
        let is_recorded_assumed = known.is_none();
        let heaps = Heaps::find(&first.summary().recording, limits)?;
        let recorded =
            known.unwrap_or_else(|| Worker::plain(&Allocator::system(), limits).with_heaps(&heaps));
        let is_named = !request.workers.is_empty();
        let workers = match is_named {
            true => request.workers.to_vec(),
            false => [
                vec![recorded.clone()],
                defaults(first, limits, &mut caveats)?,
            ]
            .concat(),
        };
        let has_threads = subjects.iter().any(|it| it.summary().has_threads());
        let mut workers = Vec::from_iter(workers.iter().map(|it| it.with_heaps(&heaps)));
        let is_linked = heaps.main.iter().any(|it| it.linked_into.is_some());
        let needs_rebuild = |it: &mut Worker| !is_named && is_linked && it.linked_heap().is_none();
        let rebuilt = Vec::from_iter(workers.extract_if(1.., needs_rebuild));
        let mut space = Space::of(recorded, &workers, is_named, has_threads);
        space.bases.extend(rebuilt.iter().map(|it| Base {
            needs_rebuild: true,
            ..Base::unchanged(it.with_settings(it.allocator.isolated()).quiet())
        }));
        (space.is_recorded_assumed, space.caveats) = (is_recorded_assumed, caveats);
        space.ran_on_first = ran_on_first;
        Ok(space)
    }

    /// The user's own settings on each worker. What matters is how the values compare, so they are
    /// held against the first worker, whatever the traces were recorded on.
    fn varying(request: &TuneRequest<'_>, subjects: &[TunedTrace]) -> Result<Space, Error> {
        let heaps = Heaps::find(&subjects[0].summary().recording, request.limits)?;
        let mut bases = Vec::new();
        for worker in request.workers {
            for setting in request.varied {
                for value in setting.useful {
                    let refusal = |it| Error::new(format!("--vary {}={value}: {it}", setting.name));
                    (worker.allocator.with_setting(setting.name, value)).map_err(refusal)?;
                }
            }
            bases.push(Base {
                settings: request.varied.to_vec(),
                ..Base::unchanged(worker.with_heaps(&heaps).quiet())
            });
        }
        Ok(Space {
            caveats: vec![Caveat::Varied(bases[0].worker.allocator.to_string())],
            bases,
            is_recorded_assumed: false,
            ran_on_first: vec![false; subjects.len()],
            most_values: usize::MAX,
        })
    }

    /// Whether the user named the values, and so wants to see them all.
    pub(super) fn is_varied(&self) -> bool {
        (self.caveats.iter()).any(|it| matches!(it, Caveat::Varied(_)))
    }

    /// If the workers are `named` by the user, the settings that they are given stay as they are.
    pub(super) fn of(
        recorded: Worker,
        workers: &[Worker],
        is_named: bool,
        has_threads: bool,
    ) -> Space {
        let mut bases = vec![Base::unchanged(recorded.quiet())];
        for worker in workers {
            let worker = worker.with_settings(worker.allocator.isolated()).quiet();
            let new = Base::new(worker, is_named, has_threads);
            match bases
                .iter_mut()
                .find(|it| it.worker.setup.is_same_as(&new.worker.setup))
            {
                Some(base) => (base.settings, base.owners) = (new.settings, new.owners),
                None => bases.push(new),
            }
        }
        Space {
            bases,
            is_recorded_assumed: false,
            ran_on_first: Vec::new(),
            caveats: Vec::new(),
            most_values: usize::MAX,
        }
    }

    /// Adds the settings of a program's other allocators to the first base. Live runs are slow, so for
    /// memory only the two likeliest values of the major settings are left.
    pub(super) fn make_live(
        &mut self,
        others: &[MappedAllocator],
        has_threads: bool,
        goal: Figure,
    ) {
        let is_kept = |it: &&Setting| {
            (it.is_major || goal == Figure::Time) && (has_threads || !it.is_for_threads)
        };
        self.bases
            .iter_mut()
            .for_each(|base| base.settings.retain(is_kept));
        let first = &mut self.bases[0];
        for other in others {
            for setting in other.identity.settings().filter(is_kept) {
                first.settings.push(setting);
                first.owners.push(Owner::Mapped(other.clone()));
            }
        }
        if goal != Figure::Time {
            self.most_values = 2;
        }
    }

    /// Whether a change is to an allocator that a live run was found to have.
    pub(super) fn is_for_mapped(&self, base: usize, change: SettingChange) -> bool {
        matches!(self.bases[base].owner(change), Some(Owner::Mapped(_)))
    }

    /// The workers of the bases.
    pub(super) fn workers(&self) -> impl Iterator<Item = &Worker> {
        self.bases.iter().map(|base| &base.worker)
    }

    pub(super) fn worker(&self, candidate: &Candidate) -> Worker {
        let base @ Base { worker, .. } = &self.bases[candidate.base];
        let changes = Vec::from_iter(
            candidate
                .changes
                .iter()
                .map(|&it| base.owner(it))
                .zip(self.settings(candidate)),
        );
        let (mut own, mut beside) = (worker.allocator.clone(), worker.allocator.beside());
        for changes in changes.chunk_by(|one, other| one.0 == other.0) {
            let settings = Vec::from_iter(changes.iter().map(|it| it.1));
            match changes[0].0 {
                None => own = own.with(worker.setup.identity(), &settings),
                Some(Owner::Mapped(owner)) => own = owner.set_beside(&own, &settings),
                Some(&Owner::Recorded(owner)) => beside.push(
                    Allocator::of_library(owner.family.name(), Vec::new())
                        .with(Some(owner), &settings),
                ),
            }
        }
        worker.with_settings(own.with_beside(&beside))
    }

    pub(super) fn settings(&self, candidate: &Candidate) -> Vec<(&'static Setting, &'static str)> {
        let spelt = |change: &SettingChange| {
            let setting = self.bases[candidate.base].settings[change.setting];
            (setting, setting.useful[change.value])
        };
        candidate.changes.iter().map(spelt).collect()
    }

    /// Every change that a base allows.
    pub(super) fn changes(&self, base: usize) -> Vec<SettingChange> {
        let settings = self.bases[base].settings.iter().enumerate();
        let changes = settings.flat_map(|(setting, it)| {
            (0..it.useful.len().min(self.most_values))
                .map(move |value| SettingChange { setting, value })
        });
        changes.collect()
    }

    pub(super) fn is_major(&self, base: usize, change: SettingChange) -> bool {
        self.bases[base].settings[change.setting].is_major
    }

    /// Whether a base has the library that was recorded, or is a pool like it.
    pub(super) fn keeps_library(&self, base: usize) -> bool {
        let [recorded, own] = [0, base].map(|it| self.bases[it].worker.allocator.library());
        recorded == own
    }

    /// How many things a user has to change to get a candidate.
    pub(super) fn effort(&self, candidate: &Candidate) -> usize {
        candidate.changes.len() + usize::from(candidate.base != 0)
    }
}

/// The set-up that a trace was recorded on, if it says so and we have it.
fn recorded(subject: &TunedTrace, request: &TuneRequest<'_>) -> Result<Option<Worker>, Error> {
    let limits = request.limits;
    match subject.is_pool_log() {
        true => Ok(Some(Worker::plain(&"recorded".parse()?, limits))),
        false => recorded_worker(&subject.summary().recording, request.workers, limits),
    }
}

/// The malloc libraries that this machine has.
pub(super) fn installed(limits: Limits, caveats: &mut Vec<Caveat>) -> Result<Vec<Worker>, Error> {
    let note = |error| caveats.push(Caveat::LeftOut(format!("{error}.")));
    compare::workers(&[], &Family::ALL.map(Family::name), limits, note)
}

fn defaults(
    subject: &TunedTrace,
    limits: Limits,
    caveats: &mut Vec<Caveat>,
) -> Result<Vec<Worker>, Error> {
    if subject.is_pool_log() {
        // A class stands in for every pool, and only these two can serve any pool.
        let serves_all =
            |class: &&str| subject.classes.len() == 1 || ["mvff", "mv"].contains(class);
        let mut classes: Vec<&str> = subject
            .classes
            .iter()
            .map(String::as_str)
            .filter(serves_all)
            .collect();
        classes.extend(classes.is_empty().then_some("mvff"));
        return compare::workers(&[], &classes, limits, |_| ());
    }
    let mut workers = installed(limits, caveats)?;
    let target = Target::new(&subject.summary().recording);
    let is_linked = subject.summary().recording.linked.is_some();
    let ruled_out =
        workers.extract_if(.., |it| !is_linked && target.rules_out(&it.setup).is_some());
    let obstacle = ruled_out.last().and_then(|it| target.rules_out(&it.setup));
    caveats.extend(obstacle.map(|it| Caveat::LeftOut(it.warning())));
    // jemalloc obeys a program's symbol `malloc_conf`, whatever the program was recorded on.
    let mut symbol = subject.summary().recording.settings.clone();
    symbol.retain(|(name, _)| name == "malloc_conf");
    let name = Family::Jemalloc.name();
    let jemalloc = workers
        .iter_mut()
        .find(|it| it.allocator.library() == Some(name));
    if let Some((worker, allocator)) = jemalloc.zip(Allocator::recorded(name, "", &symbol)) {
        *worker = worker.with_settings(allocator);
    }
    Ok(workers)
}
