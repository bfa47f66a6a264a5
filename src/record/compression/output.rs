//! The bounded buffer that decoders fill, and the small readers that they share.

use std::fmt::Display;

const FIRST_BYTES: usize = 64 << 10;
/// A thread keeps a buffer of up to this size between batches.
const RETAINED_BYTES: usize = 4 << 20;

/// Why a batch could not be decompressed.
#[derive(Debug, PartialEq)]
pub(super) enum Failure {
    Limit,
    Invalid(String),
}

#[cold]
pub(super) fn invalid(reason: impl Display) -> Failure {
    Failure::Invalid(reason.to_string())
}

pub(super) fn take<'a>(input: &mut &'a [u8], len: usize) -> Result<&'a [u8], Failure> {
    input.split_off(..len).ok_or_else(|| invalid("the stream is cut off"))
}

pub(super) fn take_array<const N: usize>(input: &mut &[u8]) -> Result<[u8; N], Failure> {
    let mut array = [0; N];
    array.copy_from_slice(take(input, N)?);
    Ok(array)
}

/// Where decompressed bytes go, up to a limit.
/// The buffer stays initialised between batches, so that it is zeroed only when it grows.
#[derive(Default)]
pub(super) struct Output {
    buffer: Vec<u8>,
    len: usize,
    limit: usize,
}

impl Output {
    pub fn begin(&mut self, limit: usize) {
        (self.len, self.limit) = (0, limit);
    }

    pub fn filled(&self) -> &[u8] {
        &self.buffer[..self.len]
    }

    /// The free space, which ends at the limit at the latest.
    pub fn room(&mut self) -> &mut [u8] {
        let end = self.buffer.len().min(self.limit);
        &mut self.buffer[self.len..end]
    }

    pub fn advance(&mut self, bytes: usize) {
        self.len += bytes;
    }

    /// Doubles the buffer, as far as the limit.
    pub fn grow(&mut self) -> Result<(), Failure> {
        if self.buffer.len() >= self.limit {
            return Err(Failure::Limit);
        }
        let size = (self.buffer.len() * 2).max(FIRST_BYTES).min(self.limit);
        self.buffer.reserve_exact(size - self.buffer.len());
        self.buffer.resize(size, 0);
        Ok(())
    }

    /// Adds `bytes` to what is filled and returns them to be written.
    pub fn extend(&mut self, bytes: usize) -> Result<&mut [u8], Failure> {
        if bytes > self.limit - self.len {
            return Err(Failure::Limit);
        }
        while self.room().len() < bytes {
            self.grow()?;
        }
        self.advance(bytes);
        Ok(&mut self.buffer[self.len - bytes..self.len])
    }

    pub fn release_excess(&mut self) {
        if self.buffer.len() > RETAINED_BYTES {
            *self = Self::default();
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_buffer_stops_at_the_limit_and_only_a_small_one_is_kept() {
        for (limit, kept) in [(100_000, 100_000), (RETAINED_BYTES + 1, 0)] {
            let mut output = Output::default();
            output.begin(limit);
            while output.grow().is_ok() {}
            assert_eq!(output.buffer.capacity(), limit);
            output.release_excess();
            assert_eq!(output.buffer.capacity(), kept);
        }
    }

    #[test]
    fn a_claim_past_the_limit_allocates_nothing() {
        let mut output = Output::default();
        output.begin(1 << 20);
        assert_eq!(output.extend(usize::MAX), Err(Failure::Limit));
        assert_eq!(output.buffer.capacity(), 0);
    }
}
