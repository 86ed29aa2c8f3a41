//! Derives [`Event`](crate::Event), and all that the encodings need, from the declarations.

/// What the encodings need to know of one kind of event.
pub(crate) struct EventKind {
    pub(crate) code: u64,
    pub(crate) name: &'static str,
    pub(crate) fields: &'static [&'static str],
}

macro_rules! events {
    ($($(#[$doc:meta])* $code:literal $name:literal $variant:ident {
        $($(#[$field_doc:meta])* $field:ident: $sort:ty,)*
    })*) => {
        /// Something that a program did, or that a trace says about itself.
        ///
        /// You can build any variant, so none will ever gain a field. New information comes as new
        /// events, which an older reader of `.evlog` takes as [`Event::Unknown`].
        ///
        /// In the text form, a variant's name is in lower case with hyphens, as in `pool-create`.
        /// Its fields have the names that they have here.
        #[derive(Clone, Debug, PartialEq)]
        #[non_exhaustive]
        pub enum Event {
            $($(#[$doc])* $variant { $($(#[$field_doc])* $field: $sort,)* },)*
        }

        impl Event {
            /// The event's name in the text form.
            pub fn name(&self) -> &'static str {
                match self { $(Event::$variant { .. } => $name,)* }
            }

            pub(crate) fn code(&self) -> u64 {
                match self { $(Event::$variant { .. } => $code,)* }
            }

            /// Shows `visit` each field's name and value, in order.
            pub(crate) fn for_each_field(&self, mut visit: impl FnMut(&'static str, Value<'_>)) {
                match self {
                    $(Event::$variant { $($field,)* } => {
                        $(visit(stringify!($field), $field.into());)*
                    })*
                }
            }

            /// Lets `visit` change each of its fields that is an address.
            pub fn for_each_address(&mut self, mut visit: impl FnMut(&mut Address)) {
                match self {
                    $(Event::$variant { $($field,)* } => {
                        $(if let ValueMut::Address(address) = $field.into() { visit(address) })*
                    })*
                }
            }

            /// Builds the event that has this code, if any has. `read` sets each field, in order.
            pub(crate) fn from_fields<E>(
                code: u64,
                mut read: impl FnMut(&'static str, ValueMut<'_>) -> Result<(), E>,
            ) -> Result<Option<Event>, E> {
                Ok(match code {
                    $($code => {
                        $(let mut $field = <$sort>::default();
                        read(stringify!($field), (&mut $field).into())?;)*
                        Some(Event::$variant { $($field,)* })
                    })*
                    _ => None,
                })
            }
        }

        pub(crate) const KINDS: &[EventKind] = &[
            $(EventKind { code: $code, name: $name, fields: &[$(stringify!($field),)*] },)*
        ];
    };
}

pub(crate) use events;
