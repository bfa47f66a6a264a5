//! The traits of encodable values, and Kafka's primitive types.

use std::sync::Arc;

use bytes::Bytes;
use smallvec::SmallVec;

use super::decoder::{DecodeError, Decoder};
use super::encoder::Encoder;
use super::error_code::ErrorCode;
use super::string::Str;
use super::uuid::Uuid;
use crate::io::Chunk;

/// Which fields a message has, and how they are encoded.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Version {
    pub number: i16,
    /// Lengths are varints, and each struct ends with its tagged fields.
    pub flexible: bool,
}

impl Version {
    pub const fn classic(number: i16) -> Self {
        Self { number, flexible: false }
    }

    pub const fn flexible(number: i16) -> Self {
        Self { number, flexible: true }
    }
}

/// A value that can be a field of a message.
pub trait Field: Default {
    fn encode(&self, encoder: &mut Encoder, version: Version);

    fn decode(decoder: &mut Decoder<'_>, version: Version) -> Result<Self, DecodeError>;

    /// For property tests: a value that is random in all that `version` carries.
    #[cfg(feature = "unstable-internals")]
    fn random(_: &mut fastrand::Rng, _: Version) -> Self {
        Self::default()
    }
}

/// A struct declared with `messages!`.
pub trait Message: Field {
    /// The message alone, with no length, header or version number.
    fn to_bytes(&self, version: Version) -> Bytes {
        let mut encoder = Encoder::new();
        self.encode(&mut encoder, version);
        encoder.into_bytes()
    }

    /// The reverse of `to_bytes`. Trailing bytes are ignored, as Kafka ignores them.
    fn from_bytes(bytes: &Bytes, version: Version) -> Result<Self, DecodeError> {
        Self::decode(&mut Decoder::new(bytes), version)
    }
}

/// A type whose encoding has a null, so that an `Option` of it is a field.
pub trait Nullable: Field {
    fn encode_nullable(value: Option<&Self>, encoder: &mut Encoder, version: Version);

    fn decode_nullable(
        decoder: &mut Decoder<'_>,
        version: Version,
    ) -> Result<Option<Self>, DecodeError>;
}

/// The node ids of a partition's replicas. The usual few take no allocation.
pub type Nodes = SmallVec<[i32; 4]>;

/// The batches of a Fetch response. It is never encoded as null, which librdkafka cannot parse,
/// and null decodes as empty. Decoding gives at most one chunk, in memory.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Records(pub Vec<Chunk>);

impl Records {
    /// The size in bytes.
    pub(crate) fn len(&self) -> usize {
        self.0.iter().map(Chunk::len).sum()
    }
}

/// Implements `Field` for a type of fixed width, from its conversions to and from bytes.
macro_rules! fixed_width {
    ($type:ty, $to_bytes:expr, $from_bytes:expr, $random:expr) => {
        impl Field for $type {
            #[inline]
            fn encode(&self, encoder: &mut Encoder, _: Version) {
                encoder.put(&$to_bytes(*self));
            }

            #[inline]
            fn decode(decoder: &mut Decoder<'_>, _: Version) -> Result<Self, DecodeError> {
                decoder.fixed().map($from_bytes)
            }

            #[cfg(feature = "unstable-internals")]
            fn random(rng: &mut fastrand::Rng, _: Version) -> Self {
                $random(rng.u128(..))
            }
        }
    };
    ($($type:ty)*) => {$(
        fixed_width!($type, <$type>::to_be_bytes, <$type>::from_be_bytes, |bits| bits as $type);
    )*};
}

fixed_width!(i8 i16 i32 i64 u16 u32 u64);
fixed_width!(f64, f64::to_be_bytes, f64::from_be_bytes, |bits| f64::from(bits as u32));
fixed_width!(bool, |flag| [u8::from(flag)], |[byte]| byte != 0, |bits| bits & 1 == 1);
fixed_width!(Uuid, |Uuid(bytes)| bytes, Uuid, |bits| Uuid(u128::to_be_bytes(bits)));

/// Implements `Field` for a type whose `Nullable` encoding starts with a length.
macro_rules! length_prefixed {
    ($(<$element:ident>)? for $type:ty, $random:expr) => {
        impl$(<$element: Field>)? Field for $type {
            #[inline]
            fn encode(&self, encoder: &mut Encoder, version: Version) {
                Self::encode_nullable(Some(self), encoder, version);
            }

            #[inline]
            fn decode(decoder: &mut Decoder<'_>, version: Version) -> Result<Self, DecodeError> {
                Self::decode_nullable(decoder, version)?.ok_or(DecodeError::UnexpectedNull)
            }

            #[cfg(feature = "unstable-internals")]
            fn random(rng: &mut fastrand::Rng, version: Version) -> Self {
                $random(rng, version)
            }
        }
    };
}

length_prefixed!(for Str, random::string);
length_prefixed!(for Bytes, random::bytes);
length_prefixed!(for Nodes, random::nodes);
length_prefixed!(<T> for Vec<T>, random::array);

impl Field for ErrorCode {
    #[inline]
    fn encode(&self, encoder: &mut Encoder, _: Version) {
        encoder.put_error_code(*self);
    }

    #[inline]
    fn decode(decoder: &mut Decoder<'_>, version: Version) -> Result<Self, DecodeError> {
        i16::decode(decoder, version).map(Self)
    }

    #[cfg(feature = "unstable-internals")]
    fn random(rng: &mut fastrand::Rng, version: Version) -> Self {
        Self(i16::random(rng, version))
    }
}

impl Nullable for Str {
    #[inline]
    fn encode_nullable(value: Option<&Self>, encoder: &mut Encoder, version: Version) {
        encoder.put_string(value.map(Str::as_str), version.flexible);
    }

    #[inline]
    fn decode_nullable(
        decoder: &mut Decoder<'_>,
        version: Version,
    ) -> Result<Option<Self>, DecodeError> {
        decoder.string(version.flexible)
    }
}

impl Nullable for Bytes {
    #[inline]
    fn encode_nullable(value: Option<&Self>, encoder: &mut Encoder, version: Version) {
        encoder.put_length(value.map(Bytes::len), version.flexible);
        if let Some(bytes) = value {
            encoder.put_bytes(bytes);
        }
    }

    #[inline]
    fn decode_nullable(
        decoder: &mut Decoder<'_>,
        version: Version,
    ) -> Result<Option<Self>, DecodeError> {
        decoder.bytes(version.flexible)
    }
}

#[inline]
fn encode_array<T: Field>(elements: Option<&[T]>, encoder: &mut Encoder, version: Version) {
    encoder.put_length(elements.map(<[T]>::len), version.flexible);
    for element in elements.unwrap_or_default() {
        element.encode(encoder, version);
    }
}

impl<T: Field> Nullable for Vec<T> {
    fn encode_nullable(value: Option<&Self>, encoder: &mut Encoder, version: Version) {
        encode_array(value.map(Vec::as_slice), encoder, version);
    }

    fn decode_nullable(
        decoder: &mut Decoder<'_>,
        version: Version,
    ) -> Result<Option<Self>, DecodeError> {
        const FIRST_RESERVATION: usize = 16;
        let Some(count) = decoder.count(version.flexible)? else { return Ok(None) };
        decoder.charge::<T>(count)?;
        let mut elements = Vec::new();
        for index in 0..count {
            // Capacity doubles with what has really been decoded, and stops at what was charged.
            if index == elements.capacity() {
                elements.reserve_exact(index.max(FIRST_RESERVATION).min(count - index));
            }
            elements.push(T::decode(decoder, version)?);
        }
        Ok(Some(elements))
    }
}

impl Nullable for Nodes {
    #[inline]
    fn encode_nullable(value: Option<&Self>, encoder: &mut Encoder, version: Version) {
        encode_array(value.map(Nodes::as_slice), encoder, version);
    }

    fn decode_nullable(
        decoder: &mut Decoder<'_>,
        version: Version,
    ) -> Result<Option<Self>, DecodeError> {
        let Some(count) = decoder.count(version.flexible)? else { return Ok(None) };
        let mut nodes = Nodes::new();
        if count > nodes.inline_size() {
            decoder.charge::<i32>(count)?;
        }
        for _ in 0..count {
            nodes.push(i32::decode(decoder, version)?);
        }
        Ok(Some(nodes))
    }
}

impl<T: Message> Nullable for T {
    fn encode_nullable(value: Option<&Self>, encoder: &mut Encoder, version: Version) {
        value.map_or(-1i8, |_| 1).encode(encoder, version);
        if let Some(message) = value {
            message.encode(encoder, version);
        }
    }

    fn decode_nullable(
        decoder: &mut Decoder<'_>,
        version: Version,
    ) -> Result<Option<Self>, DecodeError> {
        (i8::decode(decoder, version)? >= 0).then(|| T::decode(decoder, version)).transpose()
    }
}

impl<T: Nullable> Field for Option<T> {
    #[inline]
    fn encode(&self, encoder: &mut Encoder, version: Version) {
        T::encode_nullable(self.as_ref(), encoder, version);
    }

    #[inline]
    fn decode(decoder: &mut Decoder<'_>, version: Version) -> Result<Self, DecodeError> {
        T::decode_nullable(decoder, version)
    }

    #[cfg(feature = "unstable-internals")]
    fn random(rng: &mut fastrand::Rng, version: Version) -> Self {
        (rng.u8(..4) > 0).then(|| T::random(rng, version))
    }
}

/// A large value that few messages have, and that copies of them share.
impl<T: Field> Field for Arc<T> {
    fn encode(&self, encoder: &mut Encoder, version: Version) {
        T::encode(self, encoder, version);
    }

    fn decode(decoder: &mut Decoder<'_>, version: Version) -> Result<Self, DecodeError> {
        T::decode(decoder, version).map(Self::new)
    }
}

impl<T: Nullable> Nullable for Arc<T> {
    fn encode_nullable(value: Option<&Self>, encoder: &mut Encoder, version: Version) {
        T::encode_nullable(value.map(|it| &**it), encoder, version);
    }

    fn decode_nullable(
        decoder: &mut Decoder<'_>,
        version: Version,
    ) -> Result<Option<Self>, DecodeError> {
        Ok(T::decode_nullable(decoder, version)?.map(Self::new))
    }
}

impl Field for Records {
    fn encode(&self, encoder: &mut Encoder, version: Version) {
        encoder.put_length(Some(self.len()), version.flexible);
        for chunk in &self.0 {
            encoder.put_chunk(chunk);
        }
    }

    fn decode(decoder: &mut Decoder<'_>, version: Version) -> Result<Self, DecodeError> {
        match decoder.bytes(version.flexible)? {
            Some(bytes) if !bytes.is_empty() => {
                decoder.charge::<Chunk>(1)?;
                Ok(Self(vec![Chunk::Memory(bytes)]))
            }
            _ => Ok(Self::default()),
        }
    }

    #[cfg(feature = "unstable-internals")]
    fn random(rng: &mut fastrand::Rng, version: Version) -> Self {
        let bytes = random::bytes(rng, version);
        Self(if bytes.is_empty() { Vec::new() } else { vec![Chunk::Memory(bytes)] })
    }
}

/// Values are mostly short. A few need a two-byte varint, or are large enough to be shared.
#[cfg(feature = "unstable-internals")]
mod random {
    use fastrand::Rng;

    use super::{Bytes, Field, Nodes, Str, Version};

    pub fn string(rng: &mut Rng, _: Version) -> Str {
        let len = if rng.u8(..16) == 0 { rng.usize(100..200) } else { rng.usize(..8) };
        let character = |_| if rng.u8(..16) == 0 { 'é' } else { rng.alphanumeric() };
        (0..len).map(character).collect::<String>().into()
    }

    pub fn bytes(rng: &mut Rng, _: Version) -> Bytes {
        let len = if rng.u8(..16) == 0 { rng.usize(2000..2200) } else { rng.usize(..8) };
        (0..len).map(|_| rng.u8(..)).collect()
    }

    pub fn nodes(rng: &mut Rng, _: Version) -> Nodes {
        (0..rng.usize(..7)).map(|_| rng.i32(..)).collect()
    }

    pub fn array<T: Field>(rng: &mut Rng, version: Version) -> Vec<T> {
        (0..rng.usize(..4)).map(|_| T::random(rng, version)).collect()
    }
}
