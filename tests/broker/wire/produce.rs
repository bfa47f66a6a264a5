//! Which batches are accepted, and what the broker changes in them.

use bytes::Bytes;
use kafka_protocol::ResponseError;
use kafka_protocol::records::Compression;

use super::{scenario, scenario_with};
use crate::support::batch::{self, Batch, CODECS, field, now_ms, patched, resealed};
use crate::support::{Client, Topic, assert_error};

/// Checks the error, and that the batch left nothing behind.
#[track_caller]
fn assert_refused(
    client: &mut Client,
    topic: &Topic,
    what: &str,
    batch: Bytes,
    error: ResponseError,
) {
    let end_offset = client.end_offset(topic, 0);
    let response = client.try_append(topic, 0, batch);
    assert_eq!(ResponseError::try_from_code(response.error_code), Some(error), "{what}");
    assert_eq!(response.base_offset, -1, "{what}");
    assert_eq!(client.append(topic, 0, batch::of(["next"])), end_offset, "{what}");
}

fn stored(client: &mut Client, topic: &Topic, offset: i64) -> Bytes {
    client.fetch(topic, 0, offset).records.unwrap()
}

fn max_timestamp(batch: &[u8]) -> i64 {
    i64::from_be_bytes(batch[field::MAX_TIMESTAMP..][..8].try_into().unwrap())
}

#[test]
fn batches_are_stored_as_they_were_sent() {
    let (_server, mut client, topic) = scenario(1);
    for (name, codec) in CODECS {
        let sent = Batch::of(["a", "b", "c"]).compressed(codec).encode();
        let offset = client.append(&topic, 0, sent.clone());
        let stored = stored(&mut client, &topic, offset);
        assert_eq!(stored[..field::LENGTH], offset.to_be_bytes(), "{name}");
        assert_eq!(stored[field::MAGIC..], sent[field::MAGIC..], "{name}");
    }
}

#[test]
fn a_batch_that_breaks_the_rules_is_an_invalid_record() {
    let (_server, mut client, topic) = scenario(1);
    let good = batch::of(["a", "b"]);
    let count = |count: i32| patched(&good, field::RECORD_COUNT, &count.to_be_bytes());
    let claiming = |records: i32| {
        patched(&count(records), field::LAST_OFFSET_DELTA, &(records - 1).to_be_bytes())
    };
    let cases = [
        ("no batch", Bytes::new()),
        ("two batches", [&good[..], &good[..]].concat().into()),
        ("a base offset", patched(&good, field::BASE_OFFSET, &5_i64.to_be_bytes())),
        ("magic 1", patched(&good, field::MAGIC, &[1])),
        ("no records", resealed(&claiming(0)[..field::RECORDS])),
        ("a negative count", count(-1)),
        ("a count that is not the last offset delta + 1", count(1)),
        ("fewer records than claimed", claiming(3)),
        ("two billion records claimed", claiming(i32::MAX)),
        ("more records than claimed", claiming(1)),
        ("a control batch", patched(&good, field::ATTRIBUTES, &[0, 0x20])),
        ("a record cut short", resealed(&good[..good.len() - 1])),
        ("a record longer than the batch", patched(&good, field::RECORDS, &[0x7e])),
    ];
    for (what, batch) in cases {
        assert_refused(&mut client, &topic, what, batch, ResponseError::InvalidRecord);
    }
}

#[test]
fn a_wrong_checksum_is_a_corrupt_message() {
    let (_server, mut client, topic) = scenario(1);
    for (name, codec) in CODECS {
        let mut damaged = Batch::of(["a"]).compressed(codec).encode().to_vec();
        *damaged.last_mut().unwrap() ^= 1;
        assert_refused(&mut client, &topic, name, damaged.into(), ResponseError::CorruptMessage);
    }
}

#[test]
fn compressed_records_are_checked_too() {
    let (_server, mut client, topic) = scenario(1);
    for (name, codec) in &CODECS[1..] {
        let good = Batch::of(["a", "b"]).compressed(*codec).encode();
        let claiming_one = patched(&good, field::RECORD_COUNT, &1_i32.to_be_bytes());
        let claiming_one = patched(&claiming_one, field::LAST_OFFSET_DELTA, &0_i32.to_be_bytes());
        assert_refused(&mut client, &topic, name, claiming_one, ResponseError::InvalidRecord);

        // Kafka's code for this depends on which exception the codec's library throws.
        let noise = resealed(&[&good[..field::RECORDS], &[0x5a; 40]].concat());
        let end_offset = client.end_offset(&topic, 0);
        assert_ne!(client.try_append(&topic, 0, noise).error_code, 0, "{name}");
        assert_eq!(client.end_offset(&topic, 0), end_offset, "{name}");
    }
}

#[test]
fn a_bad_batch_does_not_hold_back_the_other_partitions_of_its_request() {
    let (_server, mut client, topic) = scenario(2);
    let bad = patched(&batch::of(["bad"]), field::ATTRIBUTES, &[0, 0x20]);
    client.call(&topic.produce([(0, bad), (1, batch::of(["good"]))]));
    assert_eq!(client.end_offset(&topic, 0), 0);
    assert_eq!(client.read_values(&topic, 1), ["good"]);
}

#[test]
fn zstd_needs_version_7() {
    let (_server, mut client, topic) = scenario(1);
    let request = topic.produce([(0, Batch::of(["a"]).compressed(Compression::Zstd).encode())]);
    let mut send = |version| client.call_version(version, &request).responses.remove(0);
    assert_error!(send(6).partition_responses[0].error_code, UnsupportedCompressionType);
    assert_eq!(send(7).partition_responses[0].base_offset, 0);
}

fn batch_of_size(bytes: usize) -> Bytes {
    let overhead = batch::of([vec![1; bytes - 100]]).len() - (bytes - 100);
    let batch = batch::of([vec![1; bytes - overhead]]);
    assert_eq!(batch.len(), bytes);
    batch
}

#[test]
fn a_batch_may_be_a_mebibyte_and_12_bytes_or_what_the_topic_allows() {
    for (configs, limit) in [(&[][..], (1 << 20) + 12), (&[("max.message.bytes", "2000")], 2000)] {
        let (_server, mut client, topic) = scenario_with(1, configs);
        assert_eq!(client.append(&topic, 0, batch_of_size(limit)), 0);
        let over = batch_of_size(limit + 1);
        assert_refused(&mut client, &topic, "a byte over", over, ResponseError::MessageTooLarge);
    }
}

#[test]
fn acks_must_be_0_1_or_all() {
    let (_server, mut client, topic) = scenario(1);
    let request = |acks| topic.produce([(0, batch::of(["a"]))]).with_acks(acks);
    let mut send = |acks| client.call(&request(acks)).responses[0].partition_responses.remove(0);
    assert_error!(send(2).error_code, InvalidRequiredAcks);
    assert_error!(send(-2).error_code, InvalidRequiredAcks);
    assert_eq!([send(1).base_offset, send(-1).base_offset], [0, 1]);
}

#[test]
fn the_leader_epoch_is_overwritten_whatever_it_was() {
    let (_server, mut client, topic) = scenario(1);
    let epoch = client.describe(&topic.name).partitions[0].leader_epoch;
    for sent in [-1_i32, 0, 77] {
        let batch = patched(&batch::of(["a"]), field::LEADER_EPOCH, &sent.to_be_bytes());
        client.append(&topic, 0, batch);
    }
    let records = client.read_all(&topic, 0);
    let epochs: Vec<_> = records.iter().map(|record| record.partition_leader_epoch).collect();
    assert_eq!(epochs, [epoch; 3]);
}

#[test]
fn the_largest_timestamp_is_recomputed_from_the_records() {
    let (_server, mut client, topic) = scenario(1);
    let now = now_ms();
    for (name, codec) in CODECS {
        let honest = Batch::at_times(&[now - 20, now, now - 10]).compressed(codec).encode();
        for claimed in [-1, now - 10, now + 10] {
            let sent = patched(&honest, field::MAX_TIMESTAMP, &claimed.to_be_bytes());
            let offset = client.append(&topic, 0, sent);
            assert_eq!(max_timestamp(&stored(&mut client, &topic, offset)), now, "{name}");
        }
    }
    // Decoding checks that each CRC was recomputed too.
    assert_eq!(client.read_all(&topic, 0).len(), CODECS.len() * 9);
}

#[test]
fn log_append_time_stamps_the_batch_and_the_response() {
    let (_server, mut client, topic) =
        scenario_with(1, &[("message.timestamp.type", "LogAppendTime")]);
    for (name, codec) in CODECS {
        let before = now_ms();
        let sent = Batch::at_times(&[1000, 2000]).compressed(codec).encode();
        let response = client.try_append(&topic, 0, sent);
        assert!((before..=now_ms()).contains(&response.log_append_time_ms), "{response:?}");

        let stored = stored(&mut client, &topic, response.base_offset);
        assert_eq!(max_timestamp(&stored), response.log_append_time_ms, "{name}");
        assert_eq!(stored[field::ATTRIBUTES + 1], 0x08 | codec as u8, "{name}");
        assert_eq!(batch::decode(stored).len(), 1);
    }
}

#[test]
fn create_time_may_be_up_to_an_hour_ahead() {
    let (_server, mut client, topic) = scenario(1);
    let in_minutes = |minutes: i64| Batch::at_times(&[now_ms() + minutes * 60_000]).encode();
    let accepted = client.try_append(&topic, 0, in_minutes(55));
    assert_eq!((accepted.error_code, accepted.log_append_time_ms), (0, -1));
    assert_eq!(accepted.log_start_offset, 0);
    assert_refused(
        &mut client,
        &topic,
        "65 minutes",
        in_minutes(65),
        ResponseError::InvalidTimestamp,
    );
}

#[test]
fn null_keys_and_values_are_not_empty_ones() {
    let (_server, mut client, topic) = scenario(1);
    let choices = [None, Some(Bytes::new())];
    let mut batch = Batch::of([""; 4]);
    for (index, record) in batch.records.iter_mut().enumerate() {
        (record.key, record.value) = (choices[index / 2].clone(), choices[index % 2].clone());
    }
    client.append(&topic, 0, batch.encode());
    let stored = client.read_all(&topic, 0);
    assert_eq!(stored.len(), 4);
    for (stored, sent) in stored.iter().zip(&batch.records) {
        assert_eq!((&stored.key, &stored.value), (&sent.key, &sent.value));
    }
}

#[test]
fn a_compacted_topic_needs_keys() {
    let (_server, mut client, topic) = scenario_with(1, &[("cleanup.policy", "compact")]);
    let mut batch = Batch::of(["a"]);
    assert_error!(client.try_append(&topic, 0, batch.encode()).error_code, InvalidRecord);
    batch.records[0].key = Some(Bytes::new());
    assert_eq!(client.append(&topic, 0, batch.encode()), 0);
}
