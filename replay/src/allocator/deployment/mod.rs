//! The one decision on how a recorded program gets an allocator: a line of variables that will take
//! effect, or the reason why there is none.

mod line;
mod obstacle;
#[cfg(test)]
mod tests;

use std::process::Command;

pub(crate) use self::line::VariableLine;
pub(crate) use self::obstacle::Obstacle;
use super::library::{C_LIBRARY, CPP_LIBRARY, file_name, is_preloadable, loaders_name};
use super::settings::{Review, Variable};
use super::setup::own_variables;
use super::{Family, Identity, RecordedHeap, Setup, Version};
use crate::steps::{Environment, Linkage, Recording};

const PRELOAD: &str = "LD_PRELOAD";

/// The recorded program, as far as a line must suit it. The default is a plain one on glibc.
#[derive(Clone, Debug, Default)]
pub(crate) struct Target {
    /// The allocator of its largest heap, if we know the family.
    identity: Option<Identity>,
    heap: Option<RecordedHeap>,
    /// Its other heaps.
    beside: Vec<Target>,
    /// That allocator's file, unless it is the C library.
    library: Option<String>,
    /// What it had in the variables that any allocator reads.
    variables: Vec<Variable>,
    linkage: Option<Linkage>,
    environment: Option<Environment>,
    is_libc_bound: bool,
    foreign_system: Option<String>,
    /// Whether there is no trace, and it is a command that we run in our own environment.
    is_live: bool,
}

impl Target {
    pub(crate) fn new(recording: &Recording) -> Target {
        let identity = recording.allocator.as_ref().and_then(Identity::recorded);
        let is_glibc = identity.is_some_and(|it| it.family == Family::Glibc);
        let others = &recording.other_variables;
        let is_whole = |(name, _): &&Variable| others.iter().all(|it| it.0 != *name);
        let settings = recording.settings.iter().filter(is_whole);
        let heap = RecordedHeap::new(recording);
        let settings = settings.map(|it| renamed(heap.as_ref(), it));
        Target {
            identity,
            beside: recording.beside.iter().map(Target::new).collect(),
            library: (recording.allocator.as_ref().map(|it| it.path.to_string()))
                .filter(|_| !is_glibc),
            variables: settings.chain(others.iter().cloned()).collect(),
            heap,
            linkage: recording.linkage,
            environment: recording.environment.clone(),
            is_libc_bound: recording.is_libc_bound,
            foreign_system: recording.foreign_system.clone(),
            is_live: false,
        }
    }

    /// The program of several recordings. What bars a line in any of them bars it.
    pub(crate) fn of_all<'a>(recordings: impl IntoIterator<Item = &'a Recording>) -> Target {
        let join = |mut all: Target, one: Target| {
            all.is_libc_bound |= one.is_libc_bound;
            all.foreign_system = all.foreign_system.or(one.foreign_system);
            if let Some(one) = one.linkage {
                let linkage = all.linkage.get_or_insert(one);
                linkage.has_linked_malloc |= one.has_linked_malloc;
                linkage.is_tied |= one.is_tied;
                linkage.is_privileged |= one.is_privileged;
            }
            all
        };
        let targets = recordings.into_iter().map(Target::new);
        targets.reduce(join).unwrap_or_default()
    }

    /// A command of the user's, as it runs in our own environment.
    pub(crate) fn live() -> Target {
        let variables = own_variables();
        Target {
            environment: Some(Environment {
                preloads: std::env::var(PRELOAD).unwrap_or_default(),
                variables: variables.len() as u64,
            }),
            variables,
            is_live: true,
            ..Target::default()
        }
    }

    /// Its largest heap, if the allocator of that is linked in.
    fn linked(&self) -> Option<&RecordedHeap> {
        self.heap.as_ref().filter(|it| it.linked_into.is_some())
    }

    /// Whether a set-up names the library that the program has, which then stays in its place.
    fn has_library_of(&self, setup: &Setup) -> bool {
        match (&self.library, setup.allocator().family()) {
            _ if self.linked().is_some() => setup.family() == self.identity.map(|it| it.family),
            (None, family) => family == Some(Family::Glibc),
            (Some(_), Some(family)) => self.identity.is_some_and(|it| it.family == family),
            (Some(path), None) => setup.loads(path),
        }
    }

    /// Whether the program got its allocator from `LD_PRELOAD`, ahead of any that it is linked with.
    fn preloaded_its_library(&self) -> bool {
        let both = self.library.as_ref().zip(self.environment.as_ref());
        both.is_some_and(|(library, environment)| {
            (environment.preloads.split([':', ' '])).any(|it| file_name(it) == file_name(library))
        })
    }

    /// Why the program cannot have a set-up's library, whatever the settings.
    pub(crate) fn rules_out(&self, setup: &Setup) -> Option<Obstacle> {
        let is_tied = self.linkage.is_some_and(|it| it.is_tied);
        let is_bound = self.is_libc_bound && setup.path().is_some();
        let linked = self.linked().map(|it| Obstacle::LinkedIn(it.to_string()));
        let obstacle = linked
            .or(is_tied.then_some(Obstacle::Tied))
            .or(is_bound.then_some(Obstacle::LibcBound));
        obstacle.filter(|_| !self.has_library_of(setup))
    }
}

/// A variable under the name that a heap has for it, or the other way.
fn renamed(heap: Option<&RecordedHeap>, (name, value): &Variable) -> Variable {
    let name = heap.map_or(name.as_str(), |it| it.rename(name));
    (name.to_owned(), value.clone())
}

/// How a program gets one set-up.
#[derive(Clone)]
pub(crate) struct Deployment {
    pub(crate) line: Result<VariableLine, Obstacle>,
    target: Target,
    setup: Setup,
    keeps_library: bool,
}

impl Deployment {
    /// None unless `setup` is of a malloc library.
    pub(crate) fn new(target: &Target, setup: &Setup) -> Option<Deployment> {
        let mut deployment = setup.allocator().is_malloc().then(|| Deployment {
            line: Ok(VariableLine::default()),
            target: target.clone(),
            setup: setup.clone(),
            keeps_library: target.has_library_of(setup),
        })?;
        deployment.line = deployment.decide();
        Some(deployment)
    }

    fn decide(&self) -> Result<VariableLine, Obstacle> {
        let (target, setup) = (&self.target, &self.setup);
        if let Some(system) = &target.foreign_system {
            return Err(Obstacle::Foreign(system.clone()));
        }
        target.rules_out(setup).map_or(Ok(()), Err)?;
        let kept = (self.versions()).and_then(|[own, _]| self.keeps_library.then_some(own));
        if let Some(own) = kept.filter(|_| target.linked().is_none())
            && setup.ineffective().is_empty()
            && !Review::new(own, &setup.variables(), false)
                .ineffective
                .is_empty()
        {
            return Err(Obstacle::OtherVersion(own));
        }

        let library = setup.path().map(|path| match setup.allocator().family() {
            Some(_) => loaders_name(path),
            None => path,
        });
        let present = target.environment.as_ref().map(|it| it.preloads.as_str());
        let stays = self.keeps_library && setup.allocator().family().is_some();
        let preloads = match present {
            Some(present) if stays => present.to_owned(),
            None if kept.is_some() => target.library.clone().unwrap_or_default(),
            _ => self.preloads(library, present.unwrap_or_default())?,
        };
        let has_preloads = !preloads.is_empty() || present.is_some_and(|it| !it.is_empty());
        let line = self.line_from(|it| &it.variables, has_preloads.then_some(preloads));
        if target.linkage.is_some_and(|it| it.is_privileged) && !line.variables.is_empty() {
            return Err(Obstacle::Privileged);
        }
        let present = target.environment.as_ref().map_or(0, |it| it.variables);
        self.check_room(kept, present as usize, &line)?;
        Ok(line)
    }

    /// The program's library and the measured one, if they are two versions of one family.
    fn versions(&self) -> Option<[Identity; 2]> {
        let both = [self.target.identity?, self.setup.identity()?];
        let are_known = both.iter().all(|it| it.version != Version::UNKNOWN);
        (are_known && both[0].family == both[1].family && both[0] != both[1]).then_some(both)
    }

    /// A log that does not show the linkage may be of a program that links its allocator.
    fn hides_linked(&self) -> bool {
        let (linkage, has_library) = (self.target.linkage, self.target.library.is_some());
        linkage.map_or(has_library, |it| it.has_linked_malloc) && !self.keeps_library
    }

    /// The value of `LD_PRELOAD` that has `library`, or else the C library, take over from the
    /// program's allocator. `present` is its value so far.
    fn preloads(&self, library: Option<&str>, present: &str) -> Result<String, Obstacle> {
        if library.is_some_and(|it| !is_preloadable(it)) {
            return Err(Obstacle::UnloadablePath);
        }
        let is_malloc = |path: &str| {
            Family::of_file(path).is_some()
                || self.target.library.as_deref().map(file_name) == Some(file_name(path))
        };
        let others = present.split([':', ' ']).filter(|it| !is_malloc(it));
        // A linked allocator would still serve whatever the new one lacks, such as `new` or
        // `reallocarray`. These two come before it, and pass such calls to the new `malloc`.
        let hiding = self.hides_linked().then_some([C_LIBRARY, CPP_LIBRARY]);
        let mut all = Vec::new();
        for path in library
            .into_iter()
            .chain(others)
            .chain(hiding.into_iter().flatten())
        {
            if !path.is_empty() && !all.contains(&path) {
                all.push(path);
            }
        }
        Ok(all.join(":"))
    }

    /// What takes a program to this set-up from the variables that are `present` for each heap.
    fn line_from<'a>(
        &'a self,
        present: impl Fn(&'a Target) -> &'a Vec<Variable>,
        preloads: Option<String>,
    ) -> VariableLine {
        let mut line = VariableLine::default();
        let preloads = preloads.filter(|_| self.target.linked().is_none());
        line.variables
            .extend(preloads.map(|it| (PRELOAD.to_owned(), it)));
        let (family, linked) = (self.setup.family(), self.target.linked());
        let main = (&self.target, linked, family, self.setup.variables());
        let beside = self.target.beside.iter().filter_map(|target| {
            let heap = target.heap.as_ref()?;
            let wanted = heap.changed_by(self.setup.allocator())?;
            let is_apart = !heap.shares_variables(family, linked);
            is_apart.then_some((target, Some(heap), Some(heap.identity.family), wanted))
        });
        for (target, heap, family, mut wanted) in [main].into_iter().chain(beside) {
            let present = Vec::from_iter(present(target).iter().map(|it| renamed(heap, it)));
            let removed = family.map(|it| it.carry_over(&present, &mut wanted));
            (line.removed).extend(removed.into_iter().flatten().map(|it| renamed(heap, it).0));
            line.variables
                .extend(wanted.iter().map(|it| renamed(heap, it)));
        }
        line
    }

    /// The library and the number of variables that it reads, if it has settings that it could miss.
    fn variable_limit(&self, kept: Option<Identity>) -> Option<(Identity, usize)> {
        let library = kept.or(self.setup.identity())?;
        let limit = library.variable_limit()?;
        (!self.setup.variables().is_empty()).then_some((library, limit))
    }

    fn check_room(
        &self,
        kept: Option<Identity>,
        present: usize,
        line: &VariableLine,
    ) -> Result<(), Obstacle> {
        match self.variable_limit(kept) {
            Some((library, limit)) if present.saturating_add(line.variables.len()) > limit => {
                Err(Obstacle::CrowdedEnvironment(library, limit))
            }
            _ => Ok(()),
        }
    }

    /// Gives a live run this set-up, or says why it cannot. The libraries and settings are those that
    /// were measured, beside the user's own, since a trace never chooses code for us to run.
    pub(crate) fn configure(&self, command: &mut Command) -> Result<(), Obstacle> {
        let (target, linked) = (&self.target, self.target.linked());
        linked
            .and(target.rules_out(&self.setup))
            .map_or(Ok(()), Err)?;
        let is_linked = (target.linkage).is_some_and(|it| it.has_linked_malloc || it.is_tied);
        let is_linked = is_linked && !target.preloaded_its_library() || linked.is_some();
        let library = (self.setup.path()).filter(|_| !(self.keeps_library && is_linked));
        let preloads = match std::env::var(PRELOAD).unwrap_or_default() {
            own if target.is_live && self.keeps_library => own,
            own => self.preloads(library, &own)?,
        };
        let present = own_variables();
        let line = self.line_from(|_| &present, Some(preloads));
        self.check_room(linked.map(|it| it.identity), present.len(), &line)?;
        for name in line.removed {
            command.env_remove(name);
        }
        command.envs(line.variables);
        Ok(())
    }

    /// Why there is no line, or what the user must know of its version.
    pub(crate) fn warning(&self) -> Option<String> {
        if let Err(obstacle) = &self.line {
            return Some(obstacle.warning());
        }
        let [own, measured] = self.versions().filter(|it| it[0].family != Family::Glibc)?;
        Some(match self.keeps_library {
            true => format!(
                "The program has {own} and keeps it, but the figures are of {measured}. Give -a the \
                 path of its own version to measure that."
            ),
            false => format!(
                "To deploy {} takes the program from {own} to {measured}.",
                self.setup.name()
            ),
        })
    }

    /// What the user must do or know besides the variables, a sentence each.
    pub(crate) fn other_steps(&self) -> Vec<String> {
        let name = self.setup.name();
        let line = match &self.line {
            Ok(line) => line,
            Err(obstacle) => return vec![format!("No line can deploy {name}, as {obstacle}.")],
        };
        let mut steps = Vec::new();
        if !line.removed.is_empty() {
            steps.push(format!("Unset {}.", line.removed.join(" and ")));
        }
        if self.hides_linked() {
            steps.push(format!(
                "{C_LIBRARY} and {CPP_LIBRARY} keep calls from any malloc that the program is linked with."
            ));
        }
        let kept = self.target.identity.filter(|_| self.keeps_library);
        steps.extend(self.variable_limit(kept).map(|(library, limit)| {
            format!(
                "{library} reads only the first {limit} variables, so keep the environment smaller."
            )
        }));
        steps
    }

    /// The sentences that end a verdict.
    pub(crate) fn text(&self, is_as_recorded: bool) -> String {
        let (name, mut sentences) = (self.setup.name(), self.other_steps());
        sentences.extend(self.line.iter().map(|line| match line.for_shell() {
            line if line.is_empty() && self.target.library.is_some() => {
                format!("To deploy {name}, which the program has: set no variable.")
            }
            line if line.is_empty() => {
                format!("To deploy {name}: preload nothing, and set no variable.")
            }
            line if is_as_recorded => {
                format!("To deploy {name}, which is what was recorded: {line} COMMAND")
            }
            line => format!("To deploy {name}: {line} COMMAND"),
        }));
        sentences.join("\n")
    }
}
