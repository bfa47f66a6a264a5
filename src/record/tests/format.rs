//! The byte format, against the `kafka-protocol` crate and against damage.

use kafka_protocol::protocol::StrBytes;
use kafka_protocol::records as oracle;

use super::*;

fn to_oracle(record: &Owned) -> oracle::Record {
    let bytes = |field: &Option<Vec<u8>>| field.clone().map(Bytes::from);
    let text = |key: &[u8]| StrBytes::from_utf8(Bytes::copy_from_slice(key)).unwrap();
    oracle::Record {
        transactional: false,
        control: false,
        delete_horizon: false,
        partition_leader_epoch: -1,
        producer_id: 7,
        producer_epoch: 1,
        timestamp_type: oracle::TimestampType::Creation,
        offset: record.offset,
        sequence: 40 + record.offset as i32,
        timestamp: record.timestamp,
        key: bytes(&record.key),
        value: bytes(&record.value),
        headers: record.headers.iter().map(|(key, value)| (text(key), bytes(value))).collect(),
    }
}

#[test]
fn another_implementation_reads_our_batches_and_we_read_its() {
    for_each_case(20, |rng, compression| {
        use oracle::Compression::{Gzip, Lz4, None, Snappy, Zstd};
        let records = random_records(rng);
        let theirs: Vec<_> = records.iter().map(to_oracle).collect();
        let codec = [None, Gzip, Snappy, Lz4, Zstd][compression as usize];

        let decoded = oracle::RecordBatchDecoder::decode(&mut wire(&build(compression, &records)));
        let decoded = decoded.unwrap();
        assert_eq!((decoded.compression, &decoded.records), (codec, &theirs));

        let mut encoded = BytesMut::new();
        let options = oracle::RecordEncodeOptions { version: 2, compression: codec };
        oracle::RecordBatchEncoder::encode(&mut encoded, &theirs, &options).unwrap();
        let batch = validate(Some(encoded.clone().freeze()), &RULES, NOW).unwrap();
        assert_eq!(read(&batch), records);
        assert_eq!(wire(&batch), encoded);
    });
}

/// The CRC is repaired after the damage, so that it reaches the parsers behind it.
#[test]
fn a_damaged_batch_is_refused_or_fully_readable() {
    for_each_case(10, |rng, compression| {
        let original = wire(&build(compression, &random_records(rng)));
        for _ in 0..100 {
            let mut bytes = original.to_vec();
            for _ in 0..rng.u8(1..4) {
                let position = rng.usize(..bytes.len());
                bytes[position] = [0, 1, 0x7f, 0x80, 0xff, rng.u8(..)][rng.usize(..6)];
            }
            if let Ok(header) = BatchHeader::read(&bytes) {
                let mut body = bytes.split_off(HEADER_BYTES);
                body.truncate(if rng.u8(..8) == 0 { rng.usize(..body.len()) } else { usize::MAX });
                bytes = wire(&edited(&Batch { header, body: body.into() }, |_, _| ())).to_vec();
            }
            if let Ok(batch) = validate(Some(bytes.into()), &RULES, NOW) {
                assert_eq!(verify(&wire(&batch)), Ok(batch.header));
                let offsets = read(&batch).into_iter().map(|record| record.offset);
                assert!(offsets.eq(0..batch.header.next_offset().0));
            }
        }
    });
}

#[test]
fn the_crc_covers_every_byte_but_the_offset_and_the_epoch() {
    let bytes = wire(&at_times(&[NOW]));
    for position in 0..bytes.len() {
        let mut flipped = bytes.to_vec();
        flipped[position] ^= 1;
        assert_eq!(verify(&flipped).is_ok(), matches!(position, 0..8 | 12..16), "byte {position}");
    }
}

#[test]
fn a_header_whose_arithmetic_could_overflow_does_not_parse() {
    let header = at_times(&[NOW, NOW]).header;
    let parses = |header: BatchHeader| BatchHeader::parse(&header.to_bytes()).is_ok();
    assert!(parses(BatchHeader { base_offset: Offset(i64::MAX - 2), ..header }));
    assert!(!parses(BatchHeader { base_offset: Offset(i64::MAX - 1), ..header }));
    assert!(!parses(BatchHeader { base_offset: Offset(-1), ..header }));
    assert!(!parses(BatchHeader { last_offset_delta: -1, record_count: 0, ..header }));
    assert!(!parses(BatchHeader { record_count: -1, ..header }));
    for length in [-1, 48, i32::MAX] {
        assert!(!parses(BatchHeader { length, ..header }));
    }
}

#[test]
fn sequences_wrap_to_zero() {
    let header = at_times(&[NOW; 3]).header;
    let last = |base_sequence| BatchHeader { base_sequence, ..header }.last_sequence();
    assert_eq!([-1, 0, i32::MAX - 2, i32::MAX - 1, i32::MAX].map(last), [-1, 2, i32::MAX, 0, 1]);
}

#[test]
fn repeated_headers_and_extreme_timestamps_survive() {
    let headers = vec![(b"a".to_vec(), None), (b"a".to_vec(), Some(vec![]))];
    let records = [(0, i64::MAX), (1, i64::MIN), (2, -1)].map(|(offset, timestamp)| Owned {
        offset,
        timestamp,
        key: None,
        value: None,
        headers: headers.clone(),
    });
    assert_eq!(read(&build(Compression::None, &records)), records);
}

#[test]
fn stamping_the_append_time_keeps_the_crc_right_and_shares_the_body() {
    for_each_case(10, |rng, compression| {
        let original = build(compression, &random_records(rng));
        let mut batch = original.clone();
        batch.stamp_log_append_time(NOW + 5);
        assert_eq!(Batch::from_bytes(wire(&batch)).as_ref(), Ok(&batch));
        assert_eq!(batch.body.as_ptr(), original.body.as_ptr());
        assert!(read(&batch).iter().all(|record| record.timestamp == NOW + 5));
    });
}

#[test]
fn splitting_ignores_a_cut_off_batch_and_stops_at_a_corrupt_one() {
    let (first, second) = (at_times(&[1]), at_times(&[2, 3]));
    let mut bytes = [wire(&first), wire(&second)].concat();
    let split = |bytes: &[u8]| Batches::new(Bytes::copy_from_slice(bytes)).collect::<Vec<_>>();
    assert_eq!(split(&bytes), [Ok(first.clone()), Ok(second)]);
    for end in first.header.size()..bytes.len() {
        assert_eq!(split(&bytes[..end]), [Ok(first.clone())]);
    }
    bytes[HEADER_BYTES] ^= 1;
    assert!(matches!(split(&bytes)[..], [Err(BatchError::Checksum { .. })]));
}
