//! The allocator that `-a` names.

pub(crate) mod adapter;
mod backend;
mod catalogue;
mod choice;
pub(crate) mod control;
mod deployment;
mod entry;
mod global;
mod heaps;
mod identity;
pub(crate) mod library;
pub(crate) mod malloc;
#[cfg(feature = "cli")]
mod mapped;
mod null;
mod optional;
pub(crate) mod sanitizer;
mod settings;
mod setup;
mod variants;

use std::fmt;
use std::str::FromStr;

use self::adapter::Adapter;
pub(crate) use self::backend::Backend;
pub(crate) use self::catalogue::Family;
pub(crate) use self::choice::{ClassChoice, DEFAULT_GRAIN};
pub(crate) use self::deployment::{Deployment, Target};
pub(crate) use self::entry::{Answer, Arguments, Entry};
pub(crate) use self::heaps::RecordedHeap;
pub(crate) use self::identity::{Identity, Version};
pub(crate) use self::malloc::Malloc;
#[cfg(feature = "cli")]
pub(crate) use self::mapped::MappedAllocator;
pub(crate) use self::null::Null;
pub(crate) use self::settings::Setting;
use self::settings::Variable;
pub(crate) use self::setup::Setup;
use crate::Error;

const CLASSES: [&str; 5] = ["mvff", "mv", "mfs", "slab", "bump"];

/// An allocator with its settings, as in `mvff:extend-by=16K,fit=last`.
#[derive(Clone, Debug)]
pub(crate) struct Allocator {
    /// As the user gave it.
    name: String,
    kind: AllocatorKind,
    /// The size of its buffer, from the setting `heap`.
    buffer: Option<u64>,
    /// Whether the variables of the user's own environment are kept from it.
    is_isolated: bool,
}

#[derive(Clone, Debug)]
enum AllocatorKind {
    Pools(ClassChoice),
    /// The control: it does nothing, and its blocks have no memory behind them.
    Null,
    Adapter(Adapter),
    /// A malloc library, by name or path.
    Library {
        library: String,
        settings: Vec<Variable>,
    },
}

impl FromStr for Allocator {
    type Err = Error;

    fn from_str(text: &str) -> Result<Allocator, Error> {
        let text = text.trim();
        let (own, rest) = text.split_once(heaps::BESIDE).unzip();
        let own = own.unwrap_or(text);
        if let Some(rest) = rest
            && rest.parse::<Allocator>()?.family().is_none()
        {
            let advice = "after ` + `, name the family of another heap, as in ` + system:MALLOC_ARENA_MAX=1`";
            return Err(Error::new(advice));
        }
        let (name, settings) = own.split_once(':').unwrap_or((own, ""));
        let library = |library: &str| {
            let library = library.to_owned();
            let settings = environment(settings)?;
            refuse_unread(&library, &settings)?;
            Ok::<_, Error>(AllocatorKind::Library { library, settings })
        };
        let (size, others) = split_buffer_size(settings);
        let kind = match name.trim().to_ascii_lowercase().as_str() {
            "recorded" if others.trim().is_empty() => AllocatorKind::Pools(ClassChoice::Recorded),
            "recorded" | "null" if !settings.trim().is_empty() => {
                let advice = format!("name a class, as in mvff:{settings}");
                return Err(Error::new(format!("`{name}` takes no settings; {advice}")));
            }
            "null" => AllocatorKind::Null,
            known if CLASSES.contains(&known) => {
                let class = joined(name, [others.as_str()]).parse()?;
                AllocatorKind::Pools(ClassChoice::Swap {
                    class,
                    settings: others,
                })
            }
            known if Family::named(known).is_some() => library(known)?,
            _ if name.contains('/') || name.contains(".so") => match Adapter::at(name, others)? {
                Some(adapter) if size.is_some() && !adapter.has_buffer() => {
                    return Err(Error::new(
                        "only a heap over a buffer has a size, and this library exports no heapreplay_heap_init",
                    ));
                }
                Some(adapter) => AllocatorKind::Adapter(adapter),
                None => library(name)?,
            },
            _ => {
                let [classes, families] =
                    [&CLASSES[..], &Family::ALL.map(Family::name)].map(|it| it.join(", "));
                let known =
                    format!("recorded, {classes}, null, {families}, or the path of a library");
                return Err(Error::new(format!("not one of {known}")));
            }
        };
        let size = size.filter(|_| !matches!(kind, AllocatorKind::Library { .. }));
        Ok(Allocator {
            name: text.to_owned(),
            buffer: size.map(heapreplay_pools::parse_size).transpose()?,
            kind,
            is_isolated: false,
        })
    }
}

/// The value of the setting `heap`, which is ours, and the other settings.
fn split_buffer_size(settings: &str) -> (Option<&str>, String) {
    let (mut size, mut others) = (None, Vec::new());
    for setting in settings.split(',') {
        match setting.split_once('=') {
            Some((name, value)) if name.trim().eq_ignore_ascii_case("heap") => size = Some(value),
            _ => others.push(setting),
        }
    }
    (size, others.join(","))
}

/// An allocator's name with its settings, of which any may be empty.
fn joined<'a>(name: &str, settings: impl IntoIterator<Item = &'a str>) -> String {
    let given = Vec::from_iter(settings.into_iter().filter(|it| !it.trim().is_empty()));
    match given.is_empty() {
        true => name.to_owned(),
        false => format!("{name}:{}", given.join(",")),
    }
}

/// Refuses a variable whose name lacks the library's prefix. Smaller mistakes only get a warning.
fn refuse_unread(library: &str, variables: &[Variable]) -> Result<(), Error> {
    let Some(family) = Family::named(library) else {
        return Ok(());
    };
    let Some(unread @ (name, _)) = variables.iter().find(|(name, _)| !family.reads(name)) else {
        return Ok(());
    };
    let example = (family.respell(unread)).unwrap_or(family.facts().example.to_owned());
    Err(Error::new(format!(
        "{library} does not read `{name}`; its settings are environment variables, as in \
         {library}:{example}. To pass any variable, give the library's path"
    )))
}

/// Reads `A=x,B=y`. A comma that no `NAME=` follows is part of a value, as `MALLOC_CONF` needs.
fn environment(settings: &str) -> Result<Vec<Variable>, Error> {
    const PRELOAD: &str = "give the library's path as the allocator, not LD_PRELOAD";
    const NO_VARIABLE: &str = "a malloc library's settings are environment variables, as in \
        jemalloc:MALLOC_CONF=narenas:1,dirty_decay_ms:0";
    let is_in_name = |c: char| c.is_ascii_alphanumeric() || c == '_';
    let mut variables: Vec<Variable> = Vec::new();
    for piece in settings.split(',').filter(|it| !it.trim().is_empty()) {
        let (name, value) = piece.split_once('=').unwrap_or_default();
        match (name.trim(), variables.last_mut()) {
            ("LD_PRELOAD", _) => return Err(Error::new(PRELOAD)),
            (name, _) if !name.is_empty() && name.chars().all(is_in_name) => {
                variables.push((name.to_owned(), value.trim().to_owned()));
            }
            (_, Some((_, value))) => value.extend([",", piece.trim()]),
            (_, None) => return Err(Error::new(NO_VARIABLE)),
        }
    }
    Ok(variables)
}

impl fmt::Display for Allocator {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(&self.name)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_setting_that_a_known_library_would_ignore_is_refused() {
        for ignored in [
            "jemalloc:narenas=1",
            "jemalloc:malloc_conf=narenas:1",
            "system:MALLOC_ARENA_MAX=1,top_pad=0",
            "mimalloc:MALLOC_CONF=narenas:1",
        ] {
            let refusal = ignored.parse::<Allocator>().unwrap_err().to_string();
            assert!(refusal.contains("does not read"), "{refusal}");
        }
        for read in ["JEMALLOC:MALLOC_CONF=narenas:1", "./libmine.so:narenas=1"] {
            read.parse::<Allocator>().unwrap();
        }
    }

    #[test]
    fn a_comma_starts_a_new_variable_only_before_a_name() {
        let variables =
            environment("MALLOC_CONF=narenas:1, tcache:false,B = x.y=1:x.z=2,").unwrap();
        let expected = [
            ("MALLOC_CONF", "narenas:1,tcache:false"),
            ("B", "x.y=1:x.z=2"),
        ];
        assert_eq!(
            variables,
            expected.map(|(name, value)| (name.to_owned(), value.to_owned()))
        );
        assert!(environment("narenas:1").is_err() && environment("LD_PRELOAD=a.so").is_err());
    }
}
