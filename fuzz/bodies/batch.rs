//! Batch validation: a batch that is accepted can be read and compacted, as the broker later will.

use bytes::{Bytes, BytesMut};
use corelog::record::{self, BatchBuilder, Compression, HEADER_BYTES, Header, Records, Rules};

use super::reseal;

const LIMIT_BYTES: usize = 1 << 20;
const NOW_MS: i64 = 1_800_000_000_000;
const CODECS: [Compression; 5] = [
    Compression::None,
    Compression::Gzip,
    Compression::Snappy,
    Compression::Lz4,
    Compression::Zstd,
];

/// The first byte chooses the topic's rules and how the rest becomes a batch. The second chooses
/// a codec.
pub fn batch(input: &[u8]) {
    let [flags, codec, rest @ ..] = input else { return };
    let flag = |bit: u8| flags >> bit & 1 == 1;
    let mut bytes = match flag(0) {
        true => overlaid(CODECS[usize::from(*codec) % CODECS.len()], rest),
        false => rest.to_vec(),
    };
    if flag(1) && bytes.len() >= HEADER_BYTES {
        let length = bytes.len() as i32 - 12;
        bytes[8..12].copy_from_slice(&length.to_be_bytes());
        reseal::batch(&mut bytes);
    }
    let rules = Rules {
        max_batch_bytes: LIMIT_BYTES,
        max_decompressed_bytes: LIMIT_BYTES,
        require_keys: flag(2),
        log_append_time: flag(3),
        timestamp_before_max_ms: if flag(4) { 1000 } else { i64::MAX },
        timestamp_after_max_ms: if flag(5) { 1000 } else { i64::MAX },
        allow_zstd: true,
        codec: None,
    };
    let Ok(batch) = record::validate(Some(bytes.into()), &rules, NOW_MS) else { return };
    let count = batch.header.record_count as usize;
    assert_eq!(count_records(&batch), count);
    let odd = record::retain(&batch, LIMIT_BYTES, Some(NOW_MS), |record| record.offset.0 % 2 == 1);
    assert_eq!(count_records(&odd.expect("an accepted batch can be compacted")), count / 2);
}

fn encode(batch: &record::Batch) -> Bytes {
    let mut bytes = BytesMut::new();
    batch.write_to(&mut bytes);
    bytes.freeze()
}

fn count_records(batch: &record::Batch) -> usize {
    record::verify(&encode(batch)).expect("its checksum is right");
    let plain = record::decompress(batch, 8 * LIMIT_BYTES).expect("it decompresses");
    Records::new(&batch.header, &plain).inspect(|record| assert!(record.is_ok())).count()
}

/// A valid batch with `changes` XORed over it, so that the fuzzer starts inside each codec.
fn overlaid(compression: Compression, changes: &[u8]) -> Vec<u8> {
    let mut builder = BatchBuilder::new(compression);
    builder.push(NOW_MS, Some(b"key"), Some(&[7; 40]), &[Header { key: b"name", value: None }]);
    builder.push(NOW_MS + 1, Some(b"key"), None, &[]);
    let mut bytes = encode(&builder.finish()).to_vec();
    bytes.resize(bytes.len().max(changes.len()), 0);
    bytes.iter_mut().zip(changes).for_each(|(byte, change)| *byte ^= change);
    bytes
}
