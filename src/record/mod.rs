//! Kafka's record batches (magic 2): their header, records and compression, and the checks that a
//! produced batch must pass. Nothing here does I/O or reads a clock.

mod batch;
mod builder;
mod checksum;
mod compression;
mod error;
mod header;
mod marker;
mod offset;
mod records;
#[cfg(test)]
mod tests;
mod validate;
mod varint;

pub use batch::{Batch, Batches, verify};
pub use builder::{BatchBuilder, retain};
pub use checksum::crc_append;
pub use compression::{Codec, Compression, decompress};
pub use error::BatchError;
pub use header::{BatchHeader, HEADER_BYTES, NO_TIMESTAMP};
pub use marker::Marker;
pub use offset::{LeaderEpoch, Offset};
pub use records::{Header, Record, Records};
#[cfg(any(test, feature = "unstable-internals"))]
pub use validate::validate;
pub use validate::{Rejection, Rules, validate_measured, weights};
