//! What a producer is told about each kind of batch.

use super::super::validate::MAX_RECORD_ERRORS;
use super::*;

#[test]
fn a_good_batch_is_kept_as_sent_without_a_copy() {
    for_each_case(3, |rng, compression| {
        let bytes = wire(&build(compression, &random_records(rng)));
        let batch = validate(Some(bytes.clone()), &RULES, NOW).unwrap();
        assert_eq!(wire(&batch), bytes);
        assert_eq!(batch.body.as_ptr(), bytes[HEADER_BYTES..].as_ptr());
    });
}

#[test]
fn a_partition_takes_exactly_one_whole_batch_of_magic_2() {
    let good = wire(&at_times(&[NOW])).to_vec();
    let with = |position: usize, byte| [&good[..position], &[byte], &good[position + 1..]].concat();
    let code = |bytes: Vec<u8>| validate(Some(bytes.into()), &RULES, NOW).unwrap_err().code;
    assert_eq!(validate(None, &RULES, NOW).unwrap_err().code, ErrorCode::INVALID_RECORD);
    for end in 0..good.len() {
        assert_eq!(code(good[..end].to_vec()), ErrorCode::INVALID_RECORD);
    }
    assert_eq!(code(good.repeat(2)), ErrorCode::INVALID_RECORD);
    assert_eq!(code([&good[..], &[0]].concat()), ErrorCode::INVALID_RECORD);
    assert_eq!(code(with(16, 1)), ErrorCode::INVALID_RECORD);
    assert_eq!(code(with(16, 3)), ErrorCode::CORRUPT_MESSAGE);
    assert_eq!(code(with(11, 5)), ErrorCode::CORRUPT_MESSAGE);
    assert_eq!(code(with(23, 0xff)), ErrorCode::CORRUPT_MESSAGE);
}

#[test]
fn a_batch_that_contradicts_itself_is_an_invalid_record() {
    type Edit = fn(&mut BatchHeader, &mut Vec<u8>);
    // Each record is 12 bytes: length, attributes, time, offset, key, value (6), header count.
    let edits: [(&str, Edit); 14] = [
        ("base offset", |header, _| header.base_offset = Offset(1)),
        ("count below the offsets", |header, _| header.last_offset_delta = 2),
        ("count above the offsets", |header, _| header.record_count = 3),
        ("no records", |header, body| (header.record_count, *body) = (0, vec![])),
        ("control", |header, _| header.attributes = 0x20),
        ("transaction without producer", |header, _| header.attributes = 0x10),
        ("producer without sequence", |header, _| header.producer_id = 0),
        ("missing record", |_, body| body.truncate(12)),
        ("surplus byte", |_, body| body.push(0)),
        ("repeated offset", |_, body| body[15] = 0),
        ("key length -2", |_, body| body[4] = 3),
        ("value past its record", |_, body| body[5] = 20),
        ("missing header", |_, body| body[11] = 2),
        ("negative header count", |_, body| body[11] = 1),
    ];
    for (name, edit) in edits {
        let batch = edited(&at_times(&[NOW, NOW]), edit);
        assert_eq!(produce(&batch, &RULES), Err(ErrorCode::INVALID_RECORD), "{name}");
    }
}

#[test]
fn the_size_limit_is_inclusive() {
    let batch = at_times(&[NOW]);
    let within = |max_batch_bytes| produce(&batch, &Rules { max_batch_bytes, ..RULES });
    assert!(within(batch.header.size()).is_ok());
    assert_eq!(within(batch.header.size() - 1), Err(ErrorCode::MESSAGE_TOO_LARGE));
}

#[test]
fn zstd_from_an_old_client_and_unknown_codecs_are_unsupported() {
    let zstd = build(Compression::Zstd, &read(&at_times(&[NOW])));
    let unsupported = Err(ErrorCode::UNSUPPORTED_COMPRESSION_TYPE);
    assert_eq!(produce(&zstd, &Rules { allow_zstd: false, ..RULES }), unsupported);
    assert_eq!(produce(&edited(&zstd, |header, _| header.attributes = 5), &RULES), unsupported);
}

#[test]
fn a_wrong_max_timestamp_and_the_brokers_own_attributes_are_corrected() {
    let good = at_times(&[NOW - 1, NOW + 9, NOW]);
    for (max_timestamp, attributes) in [(-1, 0), (i64::MAX, 0), (NOW, 0x08), (NOW + 9, 0x40)] {
        let sent = edited(&good, |header, _| {
            (header.max_timestamp, header.attributes) = (max_timestamp, attributes);
        });
        assert_eq!(produce(&sent, &RULES).as_ref(), Ok(&good));
    }
}

#[test]
fn timestamps_outside_the_window_are_named() {
    let rules = Rules { timestamp_before_max_ms: 10, timestamp_after_max_ms: 20, ..RULES };
    let batch = at_times(&[NOW - 11, NOW - 10, NO_TIMESTAMP, NOW + 20, NOW + 21]);
    let rejection = validate(Some(wire(&batch)), &rules, NOW).unwrap_err();
    assert_eq!(rejection.code, ErrorCode::INVALID_TIMESTAMP);
    let [(0, early), (4, late)] = &rejection.record_errors[..] else { panic!("{rejection:?}") };
    assert!(early.contains("before.max.ms") && late.contains("after.max.ms"));
}

#[test]
fn log_append_time_overrides_the_producers_clock() {
    let rules = Rules { log_append_time: true, ..RULES };
    let stamped = produce(&at_times(&[NOW + 2 * HOUR]), &rules).unwrap();
    assert_eq!(verify(&wire(&stamped)), Ok(stamped.header));
    assert_eq!(read(&stamped)[0].timestamp, NOW);
    assert_eq!(produce(&stamped, &rules), Err(ErrorCode::INVALID_TIMESTAMP));
}

#[test]
fn a_compacted_topic_refuses_keyless_records_in_a_bounded_reply() {
    let rules = Rules { require_keys: true, ..RULES };
    let rejection = validate(Some(wire(&at_times(&[NOW; 100]))), &rules, NOW).unwrap_err();
    assert_eq!(rejection.code, ErrorCode::INVALID_RECORD);
    assert_eq!(rejection.record_errors.len(), MAX_RECORD_ERRORS);

    let mut empty_key = BatchBuilder::new(Compression::None);
    empty_key.push(NOW, Some(b""), None, &[]);
    assert!(produce(&empty_key.finish(), &rules).is_ok());
}

#[test]
fn checking_a_batch_allocates_nothing_once_the_thread_is_warm() {
    for_each_case(3, |rng, compression| {
        let bytes = wire(&build(compression, &random_records(rng)));
        let check = || drop(validate(Some(bytes.clone()), &RULES, NOW).unwrap());
        check();
        assert_eq!(allocation_counter::measure(check).count_total, 0);
    });
}
