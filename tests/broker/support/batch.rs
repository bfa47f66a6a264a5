//! Builds record batches, damages them, and reads them back.

use std::time::UNIX_EPOCH;

use bytes::Bytes;
use kafka_protocol::records::{
    Compression, Record, RecordBatchDecoder, RecordBatchEncoder, RecordEncodeOptions, RecordSet,
    TimestampType,
};

/// Every codec, with its name in client settings.
pub const CODECS: [(&str, Compression); 5] = [
    ("none", Compression::None),
    ("gzip", Compression::Gzip),
    ("snappy", Compression::Snappy),
    ("lz4", Compression::Lz4),
    ("zstd", Compression::Zstd),
];

/// Byte positions of the fields of a batch's header.
pub mod field {
    pub const BASE_OFFSET: usize = 0;
    pub const LENGTH: usize = 8;
    pub const LEADER_EPOCH: usize = 12;
    pub const MAGIC: usize = 16;
    pub const CRC: usize = 17;
    pub const ATTRIBUTES: usize = 21;
    pub const LAST_OFFSET_DELTA: usize = 23;
    pub const MAX_TIMESTAMP: usize = 35;
    pub const RECORD_COUNT: usize = 57;
    pub const RECORDS: usize = 61;
}

pub fn now_ms() -> i64 {
    UNIX_EPOCH.elapsed().unwrap().as_millis() as i64
}

#[derive(Clone)]
pub struct Batch {
    pub records: Vec<Record>,
    compression: Compression,
}

impl Batch {
    /// Keyless records with the given values, stamped with the present time.
    pub fn of<V: Into<Bytes>>(values: impl IntoIterator<Item = V>) -> Self {
        let timestamp = now_ms();
        let record = |(index, value): (usize, V)| Record {
            transactional: false,
            control: false,
            delete_horizon: false,
            partition_leader_epoch: -1,
            producer_id: -1,
            producer_epoch: -1,
            timestamp_type: TimestampType::Creation,
            offset: index as i64,
            // The encoder derives the batch's base sequence, here -1, from its records.
            sequence: index as i32 - 1,
            timestamp,
            key: None,
            value: Some(value.into()),
            headers: Default::default(),
        };
        let records = values.into_iter().enumerate().map(record).collect();
        Self { records, compression: Compression::None }
    }

    /// A record for each timestamp.
    pub fn at_times(timestamps: &[i64]) -> Self {
        let mut batch = Self::of(timestamps.iter().map(i64::to_string));
        for (record, timestamp) in batch.records.iter_mut().zip(timestamps) {
            record.timestamp = *timestamp;
        }
        batch
    }

    pub fn compressed(self, compression: Compression) -> Self {
        Self { compression, ..self }
    }

    pub fn by_producer(mut self, id: i64, epoch: i16, base_sequence: i32) -> Self {
        for record in &mut self.records {
            (record.producer_id, record.producer_epoch) = (id, epoch);
            record.sequence = base_sequence.wrapping_add(record.offset as i32);
        }
        self
    }

    pub fn encode(&self) -> Bytes {
        let mut bytes = Vec::new();
        let options = RecordEncodeOptions { version: 2, compression: self.compression };
        RecordBatchEncoder::encode(&mut bytes, &self.records, &options).unwrap();
        bytes.into()
    }
}

/// An encoded batch of keyless records.
pub fn of<V: Into<Bytes>>(values: impl IntoIterator<Item = V>) -> Bytes {
    Batch::of(values).encode()
}

/// Overwrites part of a batch, and makes its length and CRC right again.
pub fn patched(batch: &[u8], position: usize, replacement: &[u8]) -> Bytes {
    let mut bytes = batch.to_vec();
    bytes[position..][..replacement.len()].copy_from_slice(replacement);
    resealed(&bytes)
}

/// Makes a batch's length and CRC match its bytes.
pub fn resealed(batch: &[u8]) -> Bytes {
    let mut bytes = batch.to_vec();
    let length = (bytes.len() - field::LEADER_EPOCH) as i32;
    bytes[field::LENGTH..][..4].copy_from_slice(&length.to_be_bytes());
    let crc = crc32c::crc32c(&bytes[field::ATTRIBUTES..]);
    bytes[field::CRC..][..4].copy_from_slice(&crc.to_be_bytes());
    bytes.into()
}

/// Decodes batches and checks their CRCs. A fetch may end in part of a batch, which is left out.
pub fn decode(mut bytes: Bytes) -> Vec<RecordSet> {
    let mut batches = Vec::new();
    while let Some(length) = bytes.get(field::LENGTH..field::LEADER_EPOCH) {
        let size = field::LEADER_EPOCH + u32::from_be_bytes(length.try_into().unwrap()) as usize;
        assert!(size >= field::RECORDS, "a batch of {size} bytes: are these stale zeros?");
        if size > bytes.len() {
            break;
        }
        batches.push(RecordBatchDecoder::decode(&mut bytes.split_to(size)).unwrap());
    }
    batches
}

/// The records in a partition's part of a fetch response, which must not be null.
pub fn records(bytes: &Option<Bytes>) -> Vec<Record> {
    let batches = decode(bytes.clone().expect("librdkafka cannot parse null records"));
    batches.into_iter().flat_map(|batch| batch.records).collect()
}

pub fn offsets(bytes: &Option<Bytes>) -> Vec<i64> {
    records(bytes).iter().map(|record| record.offset).collect()
}
