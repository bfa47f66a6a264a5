//! Kafka's four codecs. Each thread keeps its decoders and one output buffer, so decompressing
//! allocates nothing in the steady state, and never more than the caller's limit.

mod gzip;
mod lz4;
mod output;
mod snappy;
mod zstandard;

use std::borrow::Cow;
use std::cell::RefCell;
use std::fmt;

use bytes::Bytes;

use self::output::{Failure, Output};
use super::{Batch, BatchError};

/// A codec, numbered as in a batch's attributes.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub enum Compression {
    #[default]
    None = 0,
    Gzip = 1,
    Snappy = 2,
    Lz4 = 3,
    Zstd = 4,
}

impl Compression {
    pub const ALL: [Self; 5] = [Self::None, Self::Gzip, Self::Snappy, Self::Lz4, Self::Zstd];

    pub(super) fn from_id(id: i16) -> Option<Self> {
        Self::ALL.get(id as usize).copied()
    }

    /// What decoding a byte may cost beyond what it expands to, in bytes of ordinary records. A gzip
    /// stream can make its decoder build new tables every few bytes.
    pub fn weight(self) -> usize {
        if self == Self::Gzip { 16 } else { 1 }
    }

    /// The name that a producer's `compression.type` gives it.
    pub fn name(self) -> &'static str {
        ["none", "gzip", "snappy", "lz4", "zstd"][self as usize]
    }
}

/// A codec and how hard it tries, in the levels of Kafka's `compression.*.level`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Codec {
    pub compression: Compression,
    pub level: i32,
}

impl Codec {
    /// What encoding a byte may cost, in bytes of ordinary records.
    pub fn weight(self) -> usize {
        match (self.compression, self.level) {
            (Compression::None, _) => 1,
            (Compression::Snappy, _) | (Compression::Lz4, lz4::FAST_LEVEL) => 8,
            (Compression::Zstd, ..=3) => 32,
            (Compression::Zstd | Compression::Lz4, 10..) => 4096,
            _ => 256,
        }
    }
}

impl From<Compression> for Codec {
    /// At Kafka's default level.
    fn from(compression: Compression) -> Self {
        let level = match compression {
            Compression::Lz4 => lz4::FAST_LEVEL,
            Compression::Zstd => 3,
            _ => -1,
        };
        Self { compression, level }
    }
}

impl fmt::Display for Compression {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.pad(self.name())
    }
}

thread_local! {
    static OUTPUT: RefCell<Output> = RefCell::default();
}

/// A batch's records without compression, if they take at most `limit` bytes. An uncompressed batch
/// shares its body, whatever the limit.
pub fn decompress(batch: &Batch, limit: usize) -> Result<Bytes, BatchError> {
    match batch.header.compression() {
        Compression::None => Ok(batch.body.clone()),
        _ => with_plain(batch, limit, Bytes::copy_from_slice),
    }
}

/// Lends `read` the batch's records without compression. `read` must not decompress another batch.
pub(super) fn with_plain<T>(
    batch: &Batch,
    limit: usize,
    read: impl FnOnce(&[u8]) -> T,
) -> Result<T, BatchError> {
    let compression = batch.header.compression();
    let decode: fn(&Bytes, &mut Output) -> Result<(), Failure> = match compression {
        Compression::None => return Ok(read(&batch.body)),
        Compression::Gzip => gzip::decode,
        Compression::Snappy => snappy::decode,
        Compression::Lz4 => lz4::decode,
        Compression::Zstd => zstandard::decode,
    };
    OUTPUT.with_borrow_mut(|output| {
        output.begin(limit);
        let result = decode(&batch.body, output).map(|()| read(output.filled()));
        output.release_excess();
        result.map_err(|failure| match failure {
            Failure::Limit => BatchError::Oversized { limit },
            Failure::Invalid(reason) => BatchError::Compressed { compression, reason },
        })
    })
}

pub(super) fn compress(Codec { compression, level }: Codec, plain: Cow<'_, [u8]>) -> Vec<u8> {
    let encoded = match compression {
        Compression::None => return plain.into_owned(),
        Compression::Gzip => gzip::encode(&plain, level),
        Compression::Snappy => snappy::encode(&plain),
        Compression::Lz4 => lz4::encode(&plain, level),
        Compression::Zstd => zstandard::encode(&plain, level),
    };
    encoded.expect("compressing from memory to memory cannot fail")
}
