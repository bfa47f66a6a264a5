//! Topic and cluster ids, and the 22-character text in which Kafka prints them.

use std::fmt;
use std::str::FromStr;

use base64::Engine;
use base64::engine::general_purpose::URL_SAFE_NO_PAD;

/// A 128-bit id. Its text is unpadded base64url.
#[derive(Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Uuid(pub [u8; 16]);

/// The text is not an id.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{0:?} is not an id: expected 22 base64url characters, such as 3q2-7wAAQACAAAAAAAAAAQ")]
pub struct ParseUuidError(String);

impl Uuid {
    /// On the wire, "no id".
    pub const ZERO: Self = Self([0; 16]);

    /// A version 4 UUID made of random bits. The version keeps it clear of the ids that Kafka
    /// reserves, and its text never starts with `-`, which a command line would take for a flag.
    pub fn from_random(high: u64, low: u64) -> Self {
        const BASE64_DASH: u8 = 62;
        let mut bytes = (u128::from(high) << 64 | u128::from(low)).to_be_bytes();
        bytes[6] = bytes[6] & 0x0f | 0x40;
        bytes[8] = bytes[8] & 0x3f | 0x80;
        if bytes[0] >> 2 == BASE64_DASH {
            bytes[0] &= 0x7f;
        }
        Self(bytes)
    }
}

impl FromStr for Uuid {
    type Err = ParseUuidError;

    fn from_str(text: &str) -> Result<Self, ParseUuidError> {
        let bytes = URL_SAFE_NO_PAD.decode(text).ok().and_then(|bytes| bytes.try_into().ok());
        bytes.map(Self).ok_or_else(|| ParseUuidError(text.to_owned()))
    }
}

impl fmt::Display for Uuid {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.pad(&URL_SAFE_NO_PAD.encode(self.0))
    }
}

impl fmt::Debug for Uuid {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(self, formatter)
    }
}
