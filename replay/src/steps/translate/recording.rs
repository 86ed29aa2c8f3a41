//! What a log says of the live run: its allocator, its machine and what it really used.

use heapreplay_format::{Event, Text};

use crate::system::machine::Machine;
use crate::system::timeline::Timeline;

/// How many settings of the allocator are kept.
const MAX_SETTINGS: usize = 100;

/// The allocator that the program ran on.
#[derive(Clone, Debug)]
pub(crate) struct RecordedAllocator {
    pub(crate) name: Text,
    pub(crate) version: Text,
    pub(crate) path: Text,
}

/// The fields of [`Event::Linkage`], which says what each means.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct Linkage {
    pub(crate) has_linked_malloc: bool,
    pub(crate) is_tied: bool,
    pub(crate) is_privileged: bool,
}

/// What the program's environment had, besides its allocator's settings.
#[derive(Clone, Debug, Default)]
pub(crate) struct Environment {
    pub(crate) preloads: String,
    pub(crate) variables: u64,
}

/// What tells heaps apart. All the heaps of one kind read the same variables.
#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct HeapKind {
    /// The allocator's name.
    pub(crate) allocator: Text,
    /// If that is linked in: its own variable, which may be empty.
    pub(crate) linked: Option<Text>,
}

/// The circumstances of the chosen process. Older logs and other tools' traces have none of them.
#[derive(Clone, Debug, Default)]
pub(crate) struct Recording {
    pub(crate) allocator: Option<RecordedAllocator>,
    /// That allocator's settings, by name.
    pub(crate) settings: Vec<(String, String)>,
    /// As in its [`HeapKind`].
    pub(crate) linked: Option<Text>,
    /// Whether the image stands for a heap beside its process's malloc heap.
    pub(crate) is_further_heap: bool,
    /// The options that the allocator really had, unless a variable were to set them.
    pub(crate) options: Vec<(String, String)>,
    /// Those that the program set, whatever the variables.
    pub(crate) fixed_options: Vec<(String, String)>,
    /// In a tree, the largest of each kind of heap that the allocator on trial does not serve.
    pub(crate) beside: Vec<Recording>,
    /// The variables that another allocator would read, with all of `GLIBC_TUNABLES`.
    pub(crate) other_variables: Vec<(String, String)>,
    /// What the trace is from, if not from a program on Linux with glibc.
    pub(crate) foreign_system: Option<String>,
    pub(crate) linkage: Option<Linkage>,
    pub(crate) environment: Option<Environment>,
    /// Whether some of its code calls the C library's own malloc, whatever is preloaded.
    pub(crate) is_libc_bound: bool,
    pub(crate) machine: Machine,
    /// Whether the log shows which pages of large blocks were used.
    pub(crate) has_touches: bool,
    /// Whether those are only the resident pages of blocks from 128 KiB up, as before there were probes.
    pub(crate) is_by_residency: bool,
    /// Whether the trace starts with blocks already live, and does not show the calls that led to
    /// them.
    pub(crate) lacks_history: bool,
    /// Whether the program had libstdc++ loaded for its own use.
    pub(crate) has_cpp_library: bool,
    /// The size of the largest zeroed block whose use the log shows page by page.
    pub(crate) largest_sparse_calloc: u64,
    pub(crate) cpu_micros: Option<u64>,
    pub(crate) usable_size_calls: u64,
    /// What the heap really had resident.
    pub(crate) resident: Timeline,
    /// All the anonymous memory that the process had resident, in its heap or not.
    pub(crate) held: Timeline,
}

fn set(variables: &mut Vec<(String, String)>, name: &Text, value: &Text) {
    let name = name.to_string();
    variables.retain(|(other, _)| *other != name);
    if variables.len() < MAX_SETTINGS {
        variables.push((name, value.to_string()));
    }
}

impl Recording {
    pub(crate) fn note(&mut self, event: &Event, micros: u64) {
        match event {
            Event::Allocator {
                name,
                version,
                path,
            } => {
                let [name, version, path] = [name, version, path].map(Text::clone);
                self.allocator = Some(RecordedAllocator {
                    name,
                    version,
                    path,
                });
            }
            Event::AllocatorSetting { name, value } => set(&mut self.settings, name, value),
            Event::LinkedIn { variable, further } => {
                (self.linked, self.is_further_heap) = (Some(variable.clone()), *further);
            }
            Event::AllocatorOption { name, value, fixed } => match fixed {
                true => set(&mut self.fixed_options, name, value),
                false => set(&mut self.options, name, value),
            },
            Event::Variable { name, value } => set(&mut self.other_variables, name, value),
            Event::Foreign { system } => self.foreign_system = Some(system.to_string()),
            Event::Machine { .. } | Event::Host { .. } => self.machine.note(event),
            &Event::Linkage {
                libstdcxx,
                linked_malloc,
                tied,
                privileged,
            } => {
                self.has_cpp_library = libstdcxx;
                self.linkage = Some(Linkage {
                    has_linked_malloc: linked_malloc,
                    is_tied: tied,
                    is_privileged: privileged,
                });
            }
            Event::Environment {
                preloads,
                variables,
            } => {
                self.environment = Some(Environment {
                    preloads: preloads.to_string(),
                    variables: *variables,
                });
            }
            Event::LibcBound {} => self.is_libc_bound = true,
            // This is how logs said it before they had a linkage.
            Event::ModuleLoad { path, size: 0, .. } => {
                self.has_cpp_library |= path.as_bytes() == b"libstdc++.so.6";
            }
            Event::Resident { heap, other, .. } => {
                self.resident.set(micros, *heap);
                self.held.set(micros, heap.saturating_add(*other));
            }
            Event::Usage {
                peak_heap,
                cpu_micros,
                usable_size_calls,
            } => {
                self.resident.reach(*peak_heap);
                self.cpu_micros = Some(*cpu_micros).filter(|&micros| micros > 0);
                self.usable_size_calls = *usable_size_calls;
            }
            _ => {}
        }
        // Where it is mimalloc that turns huge pages off, another allocator would have them.
        let may_tell = matches!(
            event,
            Event::Machine { .. }
                | Event::Allocator { .. }
                | Event::AllocatorOption { .. }
                | Event::AllocatorSetting { .. }
        );
        if may_tell && self.machine.refuses_huge_pages {
            self.machine.refuses_huge_pages = !self.allocator_refuses_huge_pages();
        }
    }

    /// Whether it is a mimalloc that turns transparent huge pages off for its whole process.
    pub(crate) fn allocator_refuses_huge_pages(&self) -> bool {
        let is_off = |ending: &str| {
            let mut all = self.settings.iter().chain(&self.options);
            let (_, value) = all.rfind(|it| it.0.to_lowercase().ends_with(ending))?;
            Some(["0", "false", "no", "off"].contains(&&*value.to_lowercase()))
        };
        let mimalloc = (self.allocator.as_ref()).filter(|it| it.name.as_bytes() == b"mimalloc");
        let version = mimalloc.map_or(String::new(), |it| it.version.to_string());
        // Until it had an option for that, one option served for all huge pages.
        match Vec::from_iter(version.split('.').flat_map(str::parse::<u32>))[..] {
            [1, 8, 4..8] | [2, 1, 4..8] => is_off("large_os_pages").unwrap_or(true),
            [1, 8, 8..10] | [1, 9, ..6] | [2, 1, 8..10] | [2, 2, ..6] | [3, 0, _] | [3, 1, ..6] => {
                is_off("large_os_pages") == Some(true)
            }
            _ => is_off("allow_thp") == Some(true),
        }
    }

    pub(crate) fn heap_kind(&self) -> HeapKind {
        HeapKind {
            allocator: (self.allocator.as_ref()).map_or(Text::default(), |it| it.name.clone()),
            linked: self.linked.clone(),
        }
    }

    /// Adds other processes, apart from their memory.
    pub(super) fn add(&mut self, own: Recording) {
        self.lacks_history |= own.lacks_history;
        // A line to deploy reaches every process, so it must suit them all.
        self.foreign_system = self.foreign_system.take().or(own.foreign_system);
        self.is_libc_bound |= own.is_libc_bound;
        if let Some(own) = own.linkage {
            let all = self.linkage.get_or_insert(own);
            all.has_linked_malloc |= own.has_linked_malloc;
            all.is_tied |= own.is_tied;
        }
        self.usable_size_calls = self.usable_size_calls.saturating_add(own.usable_size_calls);
        let times = [self.cpu_micros, own.cpu_micros].into_iter().flatten();
        self.cpu_micros = times.reduce(u64::saturating_add);
    }

    /// The most that the heap really had resident, if the log says.
    pub(crate) fn peak_bytes(&self) -> Option<u64> {
        Some(self.resident.peak()).filter(|&bytes| bytes > 0)
    }

    /// The mean of the heap's resident bytes between the process's first and last logged times.
    pub(crate) fn mean_bytes(&self, [start, end]: [u64; 2]) -> Option<u64> {
        let is_known = start < end && self.resident.highest_sample().is_some();
        is_known.then(|| self.resident.mean(start..end))
    }
}
