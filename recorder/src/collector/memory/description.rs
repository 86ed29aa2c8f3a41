//! What a process runs with: its allocator, the settings of that, and the machine.

use heapreplay_format::Event;

/// The logged events that describe the allocator and the machine. They are logged again for each
/// forked child.
#[derive(Clone, Default)]
pub(super) struct Description {
    allocator: Vec<Event>,
    machine: Option<Event>,
}

impl Description {
    /// Takes in the allocator's name, version and path, and returns the event to log.
    pub(super) fn set_allocator(&mut self, list: &[Vec<u8>]) -> Option<Event> {
        let [name, version, path] = list else {
            return None;
        };
        self.allocator = vec![Event::Allocator {
            name: name.as_slice().into(),
            version: plain_version(name, &String::from_utf8_lossy(version)).into(),
            path: path.as_slice().into(),
        }];
        self.allocator.last().cloned()
    }

    /// Takes in a setting's name and the parts of its value, and returns the event to log.
    pub(super) fn add_setting(&mut self, list: &[Vec<u8>]) -> Option<Event> {
        let (name, parts) = list.split_first()?;
        let (name, value) = (name.as_slice().into(), parts.join(&b':').as_slice().into());
        self.allocator.push(Event::AllocatorSetting { name, value });
        self.allocator.last().cloned()
    }

    /// Stores the machine's description, and returns it to be logged if it has changed.
    pub(super) fn set_machine(&mut self, machine: Event) -> Option<Event> {
        (self.machine.replace(machine.clone()).as_ref() != Some(&machine)).then_some(machine)
    }

    /// The events that describe the allocator and the machine. `machine` is called only if the
    /// machine is not known yet.
    pub(super) fn events(
        &mut self,
        machine: impl FnOnce() -> Event,
    ) -> impl Iterator<Item = Event> {
        self.machine.get_or_insert_with(machine);
        self.allocator.iter().chain(&self.machine).cloned()
    }
}

/// A version as its makers write it, from what the allocator's own function gives.
fn plain_version(allocator: &[u8], given: &str) -> String {
    match (allocator, given.parse::<u32>()) {
        // mimalloc has 209 for 2.0.9 and, in later releases, 30301 for 3.3.1.
        (b"mimalloc", Ok(number)) => {
            let base = if number < 10000 { 10 } else { 100 };
            format!(
                "{}.{}.{}",
                number / base / base,
                number / base % base,
                number % base
            )
        }
        (b"jemalloc", _) => given.split('-').next().unwrap_or(given).into(),
        _ => given.trim_start_matches("gperftools ").into(),
    }
}

#[test]
fn versions_are_written_as_their_makers_write_them() {
    for (allocator, given, plain) in [
        ("mimalloc", "209", "2.0.9"),
        ("mimalloc", "30301", "3.3.1"),
        ("jemalloc", "5.3.0-0-g54eaed1d", "5.3.0"),
        ("tcmalloc", "gperftools 2.10", "2.10"),
    ] {
        assert_eq!(plain_version(allocator.as_bytes(), given), plain);
    }
}
