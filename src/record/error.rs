//! What can be wrong with a batch's bytes.

use super::Compression;

/// Why some bytes are not a sound batch.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum BatchError {
    #[error("the batch is cut off: it needs {needed} bytes and has {available}")]
    Truncated { needed: usize, available: usize },
    #[error("the batch has magic {0}; only magic 2 (Kafka 0.11 and later) is supported")]
    Magic(i8),
    #[error("the batch claims an impossible length of {0} bytes")]
    Length(i32),
    #[error("the batch has impossible offsets: base {base}, last delta {last_delta}")]
    Offsets { base: i64, last_delta: i32 },
    #[error("the batch claims {count} records in {offsets} offsets")]
    Count { count: i32, offsets: i64 },
    #[error("the batch names unknown compression type {0}")]
    UnknownCompression(i16),
    #[error("the batch is corrupt: its CRC is {stored:#010x} but its bytes give {computed:#010x}")]
    Checksum { stored: u32, computed: u32 },
    #[error("the batch is not valid {compression}: {reason}")]
    Compressed { compression: Compression, reason: String },
    #[error("the batch decompresses to more than {limit} bytes; send smaller batches")]
    Oversized { limit: usize },
    #[error("record {index} of the batch is malformed: {reason}")]
    Record { index: i32, reason: &'static str },
}
