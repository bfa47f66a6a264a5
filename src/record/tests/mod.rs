//! Scenarios and seeded properties for batches, and the fixtures that they share.

mod compaction;
mod compression;
mod format;
mod validation;

use bytes::{Bytes, BytesMut};
use fastrand::Rng;

use super::header::PREFIX_BYTES;
use super::*;
use crate::protocol::ErrorCode;

const NOW: i64 = 1_800_000_000_000;
const HOUR: i64 = 3_600_000;
const LIMIT: usize = 1 << 20;
const RULES: Rules = Rules {
    max_batch_bytes: LIMIT,
    max_decompressed_bytes: LIMIT,
    require_keys: false,
    log_append_time: false,
    timestamp_before_max_ms: i64::MAX,
    timestamp_after_max_ms: HOUR,
    allow_zstd: true,
    codec: None,
};

/// A record that owns its bytes.
#[derive(Clone, Debug, PartialEq)]
struct Owned {
    offset: i64,
    timestamp: i64,
    key: Option<Vec<u8>>,
    value: Option<Vec<u8>>,
    headers: Vec<(Vec<u8>, Option<Vec<u8>>)>,
}

/// Runs `property` with each seed and codec. The last line printed names the one that failed.
fn for_each_case(seeds: u64, property: impl Fn(&mut Rng, Compression)) {
    for seed in 0..seeds {
        for compression in Compression::ALL {
            println!("seed {seed}, {compression}");
            property(&mut Rng::with_seed(seed), compression);
        }
    }
}

fn random_records(rng: &mut Rng) -> Vec<Owned> {
    let field = |rng: &mut Rng| {
        let len = [0, 1, 63, 64, 300][rng.usize(..5)];
        (rng.u8(..4) > 0).then(|| (0..len).map(|_| rng.u8(b'a'..b'e')).collect())
    };
    (0..rng.i64(1..12))
        .map(|offset| Owned {
            offset,
            timestamp: NOW + rng.i64(-HOUR..=HOUR),
            key: field(rng),
            value: field(rng),
            headers: (0..rng.u8(..3)).map(|n| (vec![b'a' + n], field(rng))).collect(),
        })
        .collect()
}

fn build(compression: Compression, records: &[Owned]) -> Batch {
    let mut builder = BatchBuilder::new(compression).producer(7, 1, 40);
    for record in records {
        let headers = record.headers.iter();
        let headers: Vec<_> =
            headers.map(|(key, value)| Header { key, value: value.as_deref() }).collect();
        builder.push(record.timestamp, record.key.as_deref(), record.value.as_deref(), &headers);
    }
    builder.finish()
}

/// An uncompressed batch with a keyless record at each timestamp.
fn at_times(timestamps: &[i64]) -> Batch {
    let mut builder = BatchBuilder::new(Compression::None);
    for &timestamp in timestamps {
        builder.push(timestamp, None, Some(b"value"), &[]);
    }
    builder.finish()
}

fn read(batch: &Batch) -> Vec<Owned> {
    let owned = |field: Option<&[u8]>| field.map(<[u8]>::to_vec);
    Records::new(&batch.header, &decompress(batch, LIMIT).unwrap())
        .map(Result::unwrap)
        .map(|record| Owned {
            offset: record.offset.0,
            timestamp: record.timestamp,
            key: owned(record.key),
            value: owned(record.value),
            headers: record.headers.map(|each| (each.key.to_vec(), owned(each.value))).collect(),
        })
        .collect()
}

fn wire(batch: &Batch) -> Bytes {
    let mut buffer = BytesMut::new();
    batch.write_to(&mut buffer);
    buffer.freeze()
}

/// The batch after `edit`, with its length and CRC made right again.
fn edited(batch: &Batch, edit: impl FnOnce(&mut BatchHeader, &mut Vec<u8>)) -> Batch {
    let (mut header, mut body) = (batch.header, batch.body.to_vec());
    edit(&mut header, &mut body);
    header.length = (HEADER_BYTES - PREFIX_BYTES + body.len()) as i32;
    header.crc = checksum::compute(&header, &body);
    Batch { header, body: body.into() }
}

fn produce(batch: &Batch, rules: &Rules) -> Result<Batch, ErrorCode> {
    validate(Some(wire(batch)), rules, NOW).map_err(|rejection| rejection.code)
}
