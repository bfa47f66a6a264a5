//! The fixed 61 bytes at the front of a batch.

use bytes::{Buf, BufMut};

use super::{BatchError, Compression, LeaderEpoch, Offset};

pub const HEADER_BYTES: usize = 61;
/// The timestamp of a record that has none.
pub const NO_TIMESTAMP: i64 = -1;

/// The base offset and the length itself, which `length` does not count.
pub(super) const PREFIX_BYTES: usize = 12;
/// The CRC covers everything from here on, so not the base offset or the leader epoch.
pub(super) const CHECKED_FROM: usize = 21;
const MAGIC_POSITION: usize = 16;
const MAGIC: i8 = 2;

pub(super) const COMPRESSION_MASK: i16 = 0x07;
pub(super) const LOG_APPEND_TIME: i16 = 0x08;
pub(super) const TRANSACTIONAL: i16 = 0x10;
pub(super) const CONTROL: i16 = 0x20;
pub(super) const DELETE_HORIZON: i16 = 0x40;

/// A batch's header, decoded: its offsets, its producer and its checksum.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct BatchHeader {
    pub base_offset: Offset,
    /// The bytes that follow this field; see [`BatchHeader::size`].
    pub length: i32,
    pub leader_epoch: LeaderEpoch,
    pub crc: u32,
    pub attributes: i16,
    pub last_offset_delta: i32,
    pub base_timestamp: i64,
    pub max_timestamp: i64,
    /// Negative unless the producer is idempotent.
    pub producer_id: i64,
    pub producer_epoch: i16,
    pub base_sequence: i32,
    pub record_count: i32,
}

impl BatchHeader {
    /// Reads the header at the front of `bytes`. It does not check the CRC, but no method of a
    /// parsed header can overflow.
    pub fn parse(bytes: &[u8]) -> Result<Self, BatchError> {
        let header = Self::read(bytes)?;
        header.check_fields()?;
        Ok(header)
    }

    /// Reads the fields, checking only those that frame the batch: magic and length.
    pub(super) fn read(mut bytes: &[u8]) -> Result<Self, BatchError> {
        // Older formats keep their magic in the same place, and may be shorter than our header.
        if let Some(magic) = bytes.get(MAGIC_POSITION).map(|&byte| byte as i8)
            && magic != MAGIC
        {
            return Err(BatchError::Magic(magic));
        }
        if bytes.len() < HEADER_BYTES {
            return Err(BatchError::Truncated { needed: HEADER_BYTES, available: bytes.len() });
        }
        let base_offset = Offset(bytes.get_i64());
        let length = bytes.get_i32();
        let sane = (HEADER_BYTES - PREFIX_BYTES) as i32..=i32::MAX - PREFIX_BYTES as i32;
        if !sane.contains(&length) {
            return Err(BatchError::Length(length));
        }
        let leader_epoch = LeaderEpoch(bytes.get_i32());
        bytes.advance(size_of_val(&MAGIC));
        Ok(Self {
            base_offset,
            length,
            leader_epoch,
            crc: bytes.get_u32(),
            attributes: bytes.get_i16(),
            last_offset_delta: bytes.get_i32(),
            base_timestamp: bytes.get_i64(),
            max_timestamp: bytes.get_i64(),
            producer_id: bytes.get_i64(),
            producer_epoch: bytes.get_i16(),
            base_sequence: bytes.get_i32(),
            record_count: bytes.get_i32(),
        })
    }

    pub(super) fn check_fields(&self) -> Result<(), BatchError> {
        let (base, last_delta) = (self.base_offset.0, self.last_offset_delta);
        let offsets = i64::from(last_delta) + 1;
        if base < 0 || last_delta < 0 || base.checked_add(offsets).is_none() {
            return Err(BatchError::Offsets { base, last_delta });
        }
        if !(0..=offsets).contains(&i64::from(self.record_count)) {
            return Err(BatchError::Count { count: self.record_count, offsets });
        }
        let id = self.attributes & COMPRESSION_MASK;
        Compression::from_id(id).map(drop).ok_or(BatchError::UnknownCompression(id))
    }

    pub fn to_bytes(self) -> [u8; HEADER_BYTES] {
        let mut bytes = [0; HEADER_BYTES];
        let mut rest = &mut bytes[..];
        rest.put_i64(self.base_offset.0);
        rest.put_i32(self.length);
        rest.put_i32(self.leader_epoch.0);
        rest.put_i8(MAGIC);
        rest.put_u32(self.crc);
        rest.put_i16(self.attributes);
        rest.put_i32(self.last_offset_delta);
        rest.put_i64(self.base_timestamp);
        rest.put_i64(self.max_timestamp);
        rest.put_i64(self.producer_id);
        rest.put_i16(self.producer_epoch);
        rest.put_i32(self.base_sequence);
        rest.put_i32(self.record_count);
        bytes
    }

    /// The bytes of the whole batch, header included.
    pub fn size(&self) -> usize {
        self.length as usize + PREFIX_BYTES
    }

    /// The last offset that the batch spans, though compaction may have removed its record.
    pub fn last_offset(&self) -> Offset {
        self.base_offset + i64::from(self.last_offset_delta)
    }

    pub fn next_offset(&self) -> Offset {
        self.last_offset() + 1
    }

    /// The sequence of the last offset, wrapping from `i32::MAX` to 0; -1 if the batch has none.
    pub fn last_sequence(&self) -> i32 {
        if self.base_sequence < 0 {
            return -1;
        }
        self.base_sequence.wrapping_add(self.last_offset_delta) & i32::MAX
    }

    pub fn compression(&self) -> Compression {
        // `parse` refuses an unknown id.
        Compression::from_id(self.attributes & COMPRESSION_MASK).unwrap_or_default()
    }

    pub fn is_transactional(&self) -> bool {
        self.attributes & TRANSACTIONAL != 0
    }

    pub fn is_control(&self) -> bool {
        self.attributes & CONTROL != 0
    }

    pub fn is_log_append_time(&self) -> bool {
        self.attributes & LOG_APPEND_TIME != 0
    }

    /// The time after which compaction may drop the batch's tombstones or marker.
    pub fn delete_horizon(&self) -> Option<i64> {
        (self.attributes & DELETE_HORIZON != 0).then_some(self.base_timestamp)
    }
}
