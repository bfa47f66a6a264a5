//! Reads one message from a frame, within bounds that the sender cannot choose.

use bytes::Bytes;

use super::string::Str;

/// The most memory that the arrays of one decoded message may take. A million partitions fit in
/// any message.
pub const DECODE_BUDGET_BYTES: usize = 256 << 20;

/// The least that an array element is charged, as even a bare partition number gets an entry of
/// about this size in the reply. It caps a message at about four million elements.
pub const MIN_ELEMENT_BYTES: usize = 64;

/// Why some bytes are not the message that they claim to be.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
pub enum DecodeError {
    #[error("the message ends in the middle of a field")]
    Truncated,
    #[error("an array claims {count} elements, but only {bytes_left} bytes are left")]
    CountTooLarge { count: u32, bytes_left: u32 },
    #[error("the message names too many items; split it into several")]
    OverBudget,
    #[error("a field is null in a version that does not allow it")]
    UnexpectedNull,
    #[error("a string is longer than {} bytes", Str::MAX_WIRE_BYTES)]
    StringTooLong,
    #[error("a varint does not fit in 32 bits")]
    VarintTooLong,
    #[error("version {0} of this message is not supported")]
    UnsupportedVersion(i16),
}

/// A cursor over one message. Strings and bytes come out as slices of the frame.
pub struct Decoder<'a> {
    frame: &'a Bytes,
    rest: &'a [u8],
    budget_bytes: usize,
}

impl<'a> Decoder<'a> {
    #[inline]
    pub fn new(frame: &'a Bytes) -> Self {
        Self { frame, rest: frame, budget_bytes: DECODE_BUDGET_BYTES }
    }

    /// A decoder whose arrays may take no more than `budget_bytes`.
    pub fn within(frame: &'a Bytes, budget_bytes: usize) -> Self {
        Self { frame, rest: frame, budget_bytes: budget_bytes.min(DECODE_BUDGET_BYTES) }
    }

    /// How much more memory its arrays may take.
    pub fn budget_bytes(&self) -> usize {
        self.budget_bytes
    }

    /// How many bytes are unread.
    #[inline]
    pub fn remaining(&self) -> usize {
        self.rest.len()
    }

    #[inline]
    pub(super) fn fixed<const N: usize>(&mut self) -> Result<[u8; N], DecodeError> {
        let (head, rest) = self.rest.split_first_chunk().ok_or(DecodeError::Truncated)?;
        self.rest = rest;
        Ok(*head)
    }

    #[inline]
    pub(super) fn varint(&mut self) -> Result<u32, DecodeError> {
        let mut value = 0u64;
        for shift in [0, 7, 14, 21, 28] {
            let [byte] = self.fixed()?;
            value |= u64::from(byte & 0x7f) << shift;
            if byte < 0x80 {
                return u32::try_from(value).map_err(|_| DecodeError::VarintTooLong);
            }
        }
        Err(DecodeError::VarintTooLong)
    }

    /// The length of bytes or of an array; `None` is null.
    #[inline]
    pub(super) fn length(&mut self, flexible: bool) -> Result<Option<u32>, DecodeError> {
        if flexible {
            Ok(self.varint()?.checked_sub(1))
        } else {
            Ok(u32::try_from(i32::from_be_bytes(self.fixed()?)).ok())
        }
    }

    /// The length of an array. Every element takes a byte at least, which bounds it.
    #[inline]
    pub(super) fn count(&mut self, flexible: bool) -> Result<Option<usize>, DecodeError> {
        match self.length(flexible)? {
            Some(count) if count as usize > self.rest.len() => {
                Err(DecodeError::CountTooLarge { count, bytes_left: self.rest.len() as u32 })
            }
            count => Ok(count.map(|count| count as usize)),
        }
    }

    /// Takes the memory for `count` elements from the budget.
    #[inline]
    pub(super) fn charge<T>(&mut self, count: usize) -> Result<(), DecodeError> {
        self.charge_bytes(count.saturating_mul(size_of::<T>().max(MIN_ELEMENT_BYTES)))
    }

    #[inline]
    fn charge_bytes(&mut self, bytes: usize) -> Result<(), DecodeError> {
        self.budget_bytes = self.budget_bytes.checked_sub(bytes).ok_or(DecodeError::OverBudget)?;
        Ok(())
    }

    #[inline]
    fn take(&mut self, len: u32) -> Result<&'a [u8], DecodeError> {
        self.rest.split_off(..len as usize).ok_or(DecodeError::Truncated)
    }

    #[inline]
    pub(super) fn bytes(&mut self, flexible: bool) -> Result<Option<Bytes>, DecodeError> {
        let Some(len) = self.length(flexible)? else { return Ok(None) };
        Ok(Some(self.frame.slice_ref(self.take(len)?)))
    }

    pub(super) fn string(&mut self, flexible: bool) -> Result<Option<Str>, DecodeError> {
        let len = if flexible {
            self.length(true)?
        } else {
            u32::try_from(i16::from_be_bytes(self.fixed()?)).ok()
        };
        let Some(len) = len else { return Ok(None) };
        if len as usize > Str::MAX_WIRE_BYTES {
            return Err(DecodeError::StringTooLong);
        }
        let bytes = self.take(len)?;
        Str::try_from(self.frame.slice_ref(bytes)).or_else(|_| self.repair(bytes)).map(Some)
    }

    /// Kafka replaces invalid UTF-8, and clients do put raw bytes in offset metadata.
    #[cold]
    fn repair(&mut self, bytes: &[u8]) -> Result<Str, DecodeError> {
        let text = String::from_utf8_lossy(bytes);
        if text.len() > Str::MAX_WIRE_BYTES {
            return Err(DecodeError::StringTooLong);
        }
        self.charge_bytes(text.len() + MIN_ELEMENT_BYTES)?;
        Ok(Str::from(&*text))
    }

    /// Reads a struct's tagged fields. `read` gets each tag with the decoder confined to its
    /// value, and whatever it leaves unread is skipped.
    #[inline]
    pub(crate) fn tagged_fields(
        &mut self,
        mut read: impl FnMut(u32, &mut Self) -> Result<(), DecodeError>,
    ) -> Result<(), DecodeError> {
        for _ in 0..self.varint()? {
            let (tag, len) = (self.varint()?, self.varint()?);
            let value = self.take(len)?;
            let after = std::mem::replace(&mut self.rest, value);
            read(tag, self)?;
            self.rest = after;
        }
        Ok(())
    }
}
