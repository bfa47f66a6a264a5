//! Makes batches: new ones, and compacted copies of stored ones.

use super::header::{COMPRESSION_MASK, CONTROL, DELETE_HORIZON, PREFIX_BYTES, TRANSACTIONAL};
use super::{
    Batch, BatchError, BatchHeader, Codec, Compression, HEADER_BYTES, Header, LeaderEpoch,
    NO_TIMESTAMP, Offset, Record, Records, checksum, compression, decompress, varint,
};

/// Builds a batch as a producer does, at base offset 0. The caller keeps it under 2 GiB.
pub struct BatchBuilder {
    header: BatchHeader,
    plain: Vec<u8>,
}

impl BatchBuilder {
    pub fn new(compression: Compression) -> Self {
        Self::with_capacity(compression, 0)
    }

    /// A builder with room for `plain_bytes` of uncompressed records.
    pub fn with_capacity(compression: Compression, plain_bytes: usize) -> Self {
        let header = BatchHeader {
            base_offset: Offset(0),
            length: 0,
            leader_epoch: LeaderEpoch(-1),
            crc: 0,
            attributes: compression as i16,
            last_offset_delta: 0,
            base_timestamp: NO_TIMESTAMP,
            max_timestamp: NO_TIMESTAMP,
            producer_id: -1,
            producer_epoch: -1,
            base_sequence: -1,
            record_count: 0,
        };
        Self { header, plain: Vec::with_capacity(plain_bytes) }
    }

    /// Makes the batch an idempotent producer's.
    pub fn producer(mut self, id: i64, epoch: i16, base_sequence: i32) -> Self {
        self.header.producer_id = id;
        self.header.producer_epoch = epoch;
        self.header.base_sequence = base_sequence;
        self
    }

    /// Makes the batch a part of its producer's transaction.
    pub fn transactional(mut self) -> Self {
        self.header.attributes |= TRANSACTIONAL;
        self
    }

    pub(super) fn control(mut self) -> Self {
        self.header.attributes |= CONTROL;
        self
    }

    /// Makes a batch with no records span offsets, up to this one after its base.
    pub fn span(&mut self, last_offset_delta: i32) {
        self.header.last_offset_delta = last_offset_delta;
    }

    pub fn push(
        &mut self,
        timestamp: i64,
        key: Option<&[u8]>,
        value: Option<&[u8]>,
        headers: &[Header<'_>],
    ) {
        let delta = self.header.record_count;
        self.header.last_offset_delta = delta;
        self.append(delta.into(), timestamp, key, value, headers.iter().copied());
    }

    fn append<'a>(
        &mut self,
        offset_delta: i64,
        timestamp: i64,
        key: Option<&[u8]>,
        value: Option<&[u8]>,
        headers: impl ExactSizeIterator<Item = Header<'a>> + Clone,
    ) {
        if self.is_empty() {
            self.header.base_timestamp = self.header.delete_horizon().unwrap_or(timestamp);
            self.header.max_timestamp = NO_TIMESTAMP;
        }
        self.header.max_timestamp = self.header.max_timestamp.max(timestamp);
        self.header.record_count += 1;

        let timestamp_delta = timestamp.wrapping_sub(self.header.base_timestamp);
        let header_count = headers.len() as i64;
        let pair_size = |key, value| varint::field_size(key) + varint::field_size(value);
        let size = 1
            + varint::size(timestamp_delta)
            + varint::size(offset_delta)
            + pair_size(key, value)
            + varint::size(header_count)
            + headers.clone().map(|each| pair_size(Some(each.key), each.value)).sum::<usize>();

        let plain = &mut self.plain;
        plain.reserve(varint::size(size as i64) + size);
        varint::write(plain, size as i64);
        // A record's attributes are unused.
        plain.push(0);
        varint::write(plain, timestamp_delta);
        varint::write(plain, offset_delta);
        varint::write_field(plain, key);
        varint::write_field(plain, value);
        varint::write(plain, header_count);
        for header in headers {
            varint::write_field(plain, Some(header.key));
            varint::write_field(plain, header.value);
        }
    }

    /// The number of records.
    pub fn len(&self) -> usize {
        self.header.record_count as usize
    }

    pub fn is_empty(&self) -> bool {
        self.len() == 0
    }

    /// The bytes of the whole batch before compression.
    pub fn size(&self) -> usize {
        HEADER_BYTES + self.plain.len()
    }

    pub fn finish(self) -> Batch {
        let Self { mut header, plain } = self;
        if header.record_count == 0 {
            // Kafka's empty batch is a bare header.
            header.attributes &= !(COMPRESSION_MASK | DELETE_HORIZON);
            header.base_timestamp = NO_TIMESTAMP;
        }
        seal(header, compression::compress(header.compression().into(), plain.into()))
    }
}

/// The batch of a header's records in another codec.
pub(super) fn recode(mut header: BatchHeader, plain: &[u8], codec: Codec) -> Batch {
    header.attributes = header.attributes & !COMPRESSION_MASK | codec.compression as i16;
    seal(header, compression::compress(codec, plain.into()))
}

fn seal(mut header: BatchHeader, body: Vec<u8>) -> Batch {
    let size = i32::try_from(HEADER_BYTES + body.len()).expect("a batch is under 2 GiB");
    header.length = size - PREFIX_BYTES as i32;
    header.crc = checksum::compute(&header, &body);
    Batch { header, body: body.into() }
}

/// The batch with only the records that `keep` accepts, which it is asked once each, in order.
///
/// The result spans the same offsets and has the same epoch, producer and compression, except that
/// one with no records left is not compressed. `delete_horizon` is stamped if the batch has none
/// yet and keeps a tombstone or a marker. If nothing changes, the result shares the batch's bytes.
pub fn retain(
    batch: &Batch,
    limit: usize,
    delete_horizon: Option<i64>,
    mut keep: impl FnMut(&Record<'_>) -> bool,
) -> Result<Batch, BatchError> {
    let mut header = batch.header;
    let plain = decompress(batch, limit)?;
    let mut verdicts = Vec::new();
    let mut expires = false;
    for record in Records::new(&header, &plain) {
        let record = record?;
        let kept = keep(&record);
        expires |= kept && (record.value.is_none() || header.is_control());
        verdicts.push(kept);
    }
    match delete_horizon {
        Some(horizon) if expires && header.delete_horizon().is_none() => {
            header.attributes |= DELETE_HORIZON;
            header.base_timestamp = horizon;
        }
        _ if !verdicts.contains(&false) => return Ok(batch.clone()),
        _ => {}
    }

    header.record_count = 0;
    let mut builder = BatchBuilder { header, plain: Vec::new() };
    for (record, kept) in Records::new(&batch.header, &plain).zip(verdicts) {
        let Record { offset, timestamp, key, value, headers } = record?;
        if kept {
            builder.append(offset - header.base_offset, timestamp, key, value, headers);
        }
    }
    Ok(builder.finish())
}
