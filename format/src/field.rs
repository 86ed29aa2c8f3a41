//! The types that an event's fields can have. `.evlog` and the text form both encode these, and
//! know nothing of particular events.

use crate::{Address, Text};

/// The contents of one field.
#[derive(Clone, Copy)]
pub(crate) enum Value<'a> {
    Number(u64),
    Signed(i64),
    Id(u32),
    Address(Address),
    Flag(bool),
    Optional(Option<u32>),
    Fraction(f64),
    Text(&'a Text),
}

/// Supplies an event's fields, which are asked for in order. One that is absent has its default.
pub(crate) trait FieldSource {
    type Error;
    fn number(&mut self, name: &str) -> Result<u64, Self::Error>;
    fn signed(&mut self, name: &str) -> Result<i64, Self::Error>;
    fn id(&mut self, name: &str) -> Result<u32, Self::Error>;
    fn address(&mut self, name: &str) -> Result<Address, Self::Error>;
    fn flag(&mut self, name: &str) -> Result<bool, Self::Error>;
    fn optional(&mut self, name: &str) -> Result<Option<u32>, Self::Error>;
    fn fraction(&mut self, name: &str) -> Result<f64, Self::Error>;
    fn text(&mut self, name: &str) -> Result<Text, Self::Error>;
}

/// A type that a field may have.
pub(crate) trait Field: Sized {
    fn value(&self) -> Value<'_>;
    fn read<S: FieldSource>(source: &mut S, name: &str) -> Result<Self, S::Error>;
}

macro_rules! fields {
    ($($sort:ty: $read:ident, $field:ident => $value:expr;)*) => {$(
        impl Field for $sort {
            fn value(&self) -> Value<'_> {
                let $field = self;
                $value
            }

            fn read<S: FieldSource>(source: &mut S, name: &str) -> Result<Self, S::Error> {
                source.$read(name)
            }
        }
    )*};
}

fields! {
    u64: number, field => Value::Number(*field);
    i64: signed, field => Value::Signed(*field);
    u32: id, field => Value::Id(*field);
    Address: address, field => Value::Address(*field);
    bool: flag, field => Value::Flag(*field);
    Option<u32>: optional, field => Value::Optional(*field);
    f64: fraction, field => Value::Fraction(*field);
    Text: text, field => Value::Text(field);
}

/// Refuses an event with more text than a reader accepts.
pub(crate) fn check_limits(event: &crate::Event) -> std::io::Result<()> {
    let mut bytes = 0;
    event.for_each_field(|_, value| {
        if let Value::Text(text) = value {
            bytes += text.as_bytes().len();
        }
    });
    if bytes <= Text::MAX_BYTES {
        return Ok(());
    }
    let (name, limit) = (event.name(), Text::MAX_BYTES);
    Err(std::io::Error::new(
        std::io::ErrorKind::InvalidInput,
        format!("a {name} event has {bytes} bytes of text; the limit is {limit}"),
    ))
}
