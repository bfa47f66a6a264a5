//! The macro that turns a list of fields into a struct and its codec.

/// Declares public structs that are [`Message`](super::Message)s, with `Clone`, `Debug`,
/// `PartialEq` and `Default`. Fields are encoded in the order given:
///
/// ```text
/// messages! {
///     pub struct Example {
///         name: Str,                          // in every version
///         epoch: i32 [3..] = -1,              // from version 3; -1 by default and before that
///         rack: Option<Str> [0..=7],          // up to version 7, and may be null
///         host: Option<Str> [1.., null 5..],  // below version 5, None is sent as empty
///         leader: Leader [9.., tag 0],        // a tagged field, sent unless it is the default
///     }
/// }
/// ```
///
/// A field that the version lacks is left out, whatever it holds. Tags must ascend, and exist only
/// in flexible versions. Unknown tags are skipped.
macro_rules! messages {
    ($(
        $(#[$meta:meta])*
        $visibility:vis struct $name:ident {$(
            $(#[$field_meta:meta])*
            $field:ident: $type:ty $([$($rule:tt)*])? $(= $default:expr)?
        ),* $(,)?}
    )*) => {$(
        $(#[$meta])*
        #[derive(Clone, Debug, PartialEq)]
        $visibility struct $name {
            $($(#[$field_meta])* pub $field: $type,)*
        }

        const _: () = {
            use $crate::protocol::{DecodeError, Decoder, Encoder, Field, Message, Version};
            use $crate::protocol::schema::field;

            impl Default for $name {
                #[inline]
                fn default() -> Self {
                    Self { $($field: field!(default $type $(, $default)?),)* }
                }
            }

            impl Message for $name {}

            impl Field for $name {
                #[inline]
                fn encode(&self, encoder: &mut Encoder, version: Version) {
                    $(field!(encode [$($($rule)*)?] self.$field, encoder, version);)*
                    if version.flexible {
                        encoder.put_varint(0 $(+ field!(
                            count_tag [$($($rule)*)?] self.$field, version, $type $(, $default)?
                        ))*);
                        $(field!(
                            encode_tag [$($($rule)*)?]
                            self.$field, encoder, version, $type $(, $default)?
                        );)*
                    }
                }

                #[inline]
                fn decode(
                    decoder: &mut Decoder<'_>,
                    version: Version,
                ) -> Result<Self, DecodeError> {
                    let mut message = Self {$(
                        $field: field!(
                            read [$($($rule)*)?] version,
                            Field::decode(decoder, version)?,
                            field!(default $type $(, $default)?)
                        ),
                    )*};
                    if version.flexible {
                        // The underscores are for structs that have no tagged field.
                        let _message = &mut message;
                        decoder.tagged_fields(|_tag, _decoder| {
                            $(field!(
                                read_tag [$($($rule)*)?] _message.$field, version,
                                |tag| tag == _tag, Field::decode(_decoder, version)?
                            );)*
                            Ok(())
                        })?;
                    }
                    Ok(message)
                }

                #[cfg(feature = "unstable-internals")]
                #[inline]
                fn random(rng: &mut fastrand::Rng, version: Version) -> Self {
                    let mut message = Self {$(
                        $field: field!(
                            read [$($($rule)*)?] version,
                            Field::random(rng, version),
                            field!(default $type $(, $default)?)
                        ),
                    )*};
                    let _message = &mut message;
                    $(field!(
                        read_tag [$($($rule)*)?] _message.$field, version,
                        |tag| version.flexible && tag < $crate::protocol::balance::OWN_TAGS && rng.bool(),
                        Field::random(rng, version)
                    );)*
                    message
                }
            }
        };
    )*};
}

/// One step of `messages!` for one field, chosen by the rule in the field's brackets.
macro_rules! field {
    (default $type:ty) => { <$type>::default() };
    (default $type:ty, $default:expr) => { $default };

    (encode [$versions:pat, tag $tag:literal] $($unused:tt)*) => {};
    (encode [$versions:pat, null $nullable:pat] $value:expr, $encoder:ident, $version:ident) => {
        if matches!($version.number, $versions) {
            match &$value {
                value if matches!($version.number, $nullable) => value.encode($encoder, $version),
                Some(value) => value.encode($encoder, $version),
                none => none.clone().unwrap_or_default().encode($encoder, $version),
            }
        }
    };
    (encode [$versions:pat] $value:expr, $encoder:ident, $version:ident) => {
        if matches!($version.number, $versions) {
            Field::encode(&$value, $encoder, $version);
        }
    };
    (encode [] $value:expr, $encoder:ident, $version:ident) => {
        Field::encode(&$value, $encoder, $version)
    };

    (count_tag [$versions:pat, tag $tag:literal] $value:expr, $version:ident, $($default:tt)*) => {
        usize::from(
            matches!($version.number, $versions)
                && PartialEq::ne(&$value, &field!(default $($default)*))
        )
    };
    (count_tag $($unused:tt)*) => { 0 };

    (
        encode_tag [$versions:pat, tag $tag:literal]
        $value:expr, $encoder:ident, $version:ident, $($default:tt)*
    ) => {
        if field!(count_tag [$versions, tag $tag] $value, $version, $($default)*) == 1 {
            $encoder.put_tagged($tag, |encoder| Field::encode(&$value, encoder, $version));
        }
    };
    (encode_tag $($unused:tt)*) => {};

    (read [$versions:pat, tag $tag:literal] $version:ident, $read:expr, $default:expr) => {
        $default
    };
    (read [$versions:pat, null $nullable:pat] $version:ident, $read:expr, $default:expr) => {
        if !matches!($version.number, $versions) {
            $default
        } else if matches!($version.number, $nullable) {
            $read
        } else {
            Some($read)
        }
    };
    (read [$versions:pat] $version:ident, $read:expr, $default:expr) => {
        if matches!($version.number, $versions) { $read } else { $default }
    };
    (read [] $version:ident, $read:expr, $default:expr) => { $read };

    (
        read_tag [$versions:pat, tag $tag:literal]
        $place:expr, $version:ident, |$name:ident| $wanted:expr, $read:expr
    ) => {
        let $name: u32 = $tag;
        if matches!($version.number, $versions) && $wanted {
            $place = $read;
        }
    };
    (read_tag $($unused:tt)*) => {};
}

pub(crate) use {field, messages};
