//! How values pass between our own processes. Both ends are the same build, so nothing here is a
//! stored format. The modules are for `#[serde(with)]`, on types from other crates.

use serde::de::{DeserializeOwned, Error as _};
use serde::{Deserialize, Deserializer, Serialize, Serializer};

#[derive(Debug, thiserror::Error)]
#[error("a message between replay and its worker is garbled: {0}")]
pub(crate) struct Garbled(pub(crate) postcard::Error);

pub(crate) fn encode(value: &impl Serialize) -> Result<Vec<u8>, Garbled> {
    postcard::to_stdvec(value).map_err(Garbled)
}

pub(crate) fn decode<T: DeserializeOwned>(bytes: &[u8]) -> Result<T, Garbled> {
    postcard::from_bytes(bytes).map_err(Garbled)
}

/// Declares a module that sends a type as another, which serde knows.
macro_rules! send_as {
    ($name:ident, $own:ty, $sent:ty, $pack:expr, $unpack:expr) => {
        pub(crate) mod $name {
            use super::*;

            type Own = $own;

            pub(crate) fn serialize<S: Serializer>(value: &Own, to: S) -> Result<S::Ok, S::Error> {
                let pack: fn(&Own) -> $sent = $pack;
                pack(value).serialize(to)
            }

            pub(crate) fn deserialize<'a, D: Deserializer<'a>>(from: D) -> Result<Own, D::Error> {
                let unpack: fn($sent) -> Option<Own> = $unpack;
                unpack(Deserialize::deserialize(from)?)
                    .ok_or_else(|| D::Error::custom(stringify!($name)))
            }
        }
    };
}

use std::alloc::Layout;

use heapreplay_format::Address;
use heapreplay_pools::Class;

send_as!(address, Address, u64, |address| address.0, |number| Some(
    Address(number)
));
send_as!(
    addresses,
    Vec<Address>,
    Vec<u64>,
    |list| list.iter().map(|address| address.0).collect(),
    |list| Some(list.into_iter().map(Address).collect())
);
send_as!(
    layout,
    Layout,
    (usize, usize),
    |layout| (layout.size(), layout.align()),
    |(size, align)| Layout::from_size_align(size, align).ok()
);
send_as!(class, Class, String, Class::to_string, |text| text
    .parse()
    .ok());
send_as!(
    optional_class,
    Option<Box<Class>>,
    Option<String>,
    |class| class.as_ref().map(ToString::to_string),
    |text| text.map(|text| text.parse().map(Box::new)).transpose().ok()
);
