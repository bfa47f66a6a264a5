//! Whole batches: checking one, holding one, and splitting a run of them.

use bytes::{Buf, Bytes, BytesMut};

use super::header::{CHECKED_FROM, LOG_APPEND_TIME};
use super::{BatchError, BatchHeader, HEADER_BYTES, checksum};

/// Checks that the batch at the front of `bytes` is whole and that its CRC is right.
pub fn verify(bytes: &[u8]) -> Result<BatchHeader, BatchError> {
    let header = BatchHeader::parse(bytes)?;
    check_crc(&header, whole(&header, bytes)?)?;
    Ok(header)
}

/// The part of `bytes` that `header` spans.
pub(super) fn whole<'a>(header: &BatchHeader, bytes: &'a [u8]) -> Result<&'a [u8], BatchError> {
    let needed = header.size();
    bytes.get(..needed).ok_or(BatchError::Truncated { needed, available: bytes.len() })
}

pub(super) fn check_crc(header: &BatchHeader, batch: &[u8]) -> Result<(), BatchError> {
    let computed = super::crc_append(0, &batch[CHECKED_FROM..]);
    if computed != header.crc {
        return Err(BatchError::Checksum { stored: header.crc, computed });
    }
    Ok(())
}

/// A batch whose header is apart from its body, so that the base offset and the leader epoch (which
/// the CRC does not cover) can be set while the body stays a slice of shared memory.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Batch {
    pub header: BatchHeader,
    /// The records, compressed if the header says so.
    pub body: Bytes,
}

impl Batch {
    /// The verified batch at the front of `bytes`.
    pub fn from_bytes(bytes: Bytes) -> Result<Self, BatchError> {
        Ok(Self::within(verify(&bytes)?, bytes))
    }

    pub(super) fn within(header: BatchHeader, mut bytes: Bytes) -> Self {
        bytes.truncate(header.size());
        bytes.advance(HEADER_BYTES);
        Self { header, body: bytes }
    }

    pub fn write_to(&self, buffer: &mut BytesMut) {
        buffer.extend_from_slice(&self.header.to_bytes());
        buffer.extend_from_slice(&self.body);
    }

    /// Gives every record the broker's time. It does not read the body.
    pub fn stamp_log_append_time(&mut self, now_ms: i64) {
        self.restamp(self.header.attributes | LOG_APPEND_TIME, now_ms);
    }

    pub(super) fn restamp(&mut self, attributes: i16, max_timestamp: i64) {
        let header = BatchHeader { attributes, max_timestamp, ..self.header };
        if header != self.header {
            self.header = BatchHeader { crc: checksum::patch(&self.header, &header), ..header };
        }
    }
}

/// The verified batches in fetched bytes. A fetch may cut its last batch off, so that is no error;
/// any other fault is the last item.
pub struct Batches(Bytes);

impl Batches {
    pub fn new(bytes: Bytes) -> Self {
        Self(bytes)
    }
}

impl Iterator for Batches {
    type Item = Result<Batch, BatchError>;

    fn next(&mut self) -> Option<Self::Item> {
        match verify(&self.0) {
            Ok(header) => Some(Ok(Batch::within(header, self.0.split_to(header.size())))),
            Err(BatchError::Truncated { .. }) => None,
            Err(error) => {
                self.0.clear();
                Some(Err(error))
            }
        }
    }
}
