//! Compaction, as readers see it and as it leaves the files.

use std::fs;
use std::path::Path;

use bytes::{Buf, Bytes};
use corelog::record::{BatchHeader, Batches};
use kafka_protocol::records::Record;
use rdkafka::Message;
use rdkafka::message::{Header, Headers, OwnedHeaders};

use crate::admin::Admin;
use crate::groups::{eager, member, read};
use crate::librdkafka::{NewRecord, produce, values};
use crate::lifecycle_retention::bounds;
use crate::support::batch::{self, Batch, CODECS, now_ms};
use crate::support::{Client, Topic, wait_for};

const HOUR_MS: i64 = 3_600_000;

/// A topic that is compacted, newest segment included, as soon as anything is written.
fn compacted(client: &mut Client, name: &str, settings: &[(&str, &str)]) -> Topic {
    let usual =
        [("cleanup.policy", "compact"), ("segment.ms", "1"), ("min.cleanable.dirty.ratio", "0")];
    let usual = usual.into_iter().filter(|(name, _)| settings.iter().all(|given| given.0 != *name));
    client.create_topic(name, 1, &Vec::from_iter(usual.chain(settings.iter().copied())))
}

fn keyed<K: ToString>(
    timestamp: i64,
    pairs: impl IntoIterator<Item = (K, Option<&'static str>)>,
) -> Batch {
    let pairs: Vec<_> = pairs.into_iter().collect();
    let mut batch = Batch::of(vec![""; pairs.len()]);
    for (record, (key, value)) in batch.records.iter_mut().zip(pairs) {
        (record.key, record.value) = (Some(key.to_string().into()), value.map(Bytes::from));
        record.timestamp = timestamp;
    }
    batch
}

fn put(client: &mut Client, topic: &Topic, key: &str, value: Option<&'static str>) {
    client.append(topic, 0, keyed(now_ms(), [(key, value)]).encode());
}

/// Appends two values of one key, an hour old.
fn put_twice(client: &mut Client, topic: &Topic) {
    let both = keyed(now_ms() - HOUR_MS, [("key", Some("old")), ("key", Some("new"))]);
    client.append(topic, 0, both.encode());
}

fn headers(bytes: Bytes) -> Vec<BatchHeader> {
    Batches::new(bytes).map(|batch| batch.unwrap().header).collect()
}

/// The records of partition 0. Every fetch must lead on towards the end, and none may hold two
/// empty batches in a row, on which kafka-go panics.
pub fn survivors(client: &mut Client, topic: &Topic) -> Vec<Record> {
    let ((mut offset, end), mut records) = (bounds(client, topic), Vec::new());
    while offset < end {
        let fetched = client.fetch(topic, 0, offset);
        assert_eq!(fetched.error_code, 0);
        let batches = headers(fetched.records.clone().unwrap());
        let both_empty = |pair: &[BatchHeader]| pair.iter().all(|it| it.record_count == 0);
        assert!(!batches.windows(2).any(both_empty), "{batches:?}");
        records
            .extend(batch::records(&fetched.records).into_iter().filter(|it| it.offset >= offset));
        offset = batches.last().expect("a fetch below the end gives a batch").next_offset().0;
    }
    records
}

fn offsets(client: &mut Client, topic: &Topic) -> Vec<i64> {
    survivors(client, topic).iter().map(|record| record.offset).collect()
}

#[track_caller]
fn await_offsets(client: &mut Client, topic: &Topic, expected: &[i64]) {
    wait_for("compaction", || (offsets(client, topic) == expected).then_some(()));
}

/// Returns once the cleaner has looked at every log since the call. The broker must have one core.
fn await_cleaner(client: &mut Client) {
    let witness = compacted(client, "witness", &[]);
    for round in 0..2 {
        put_twice(client, &witness);
        await_offsets(client, &witness, &[round * 2 + 1]);
    }
}

#[test]
fn five_updates_of_a_key_compact_to_the_last() {
    let launch = eager();
    let broker = launch.start();
    let topic = compacted(&mut broker.client(), "prices", &[]);
    let updates =
        ["1", "2", "3", "4", "5"].map(|value| NewRecord::to("prices").key("tea").payload(value));
    produce(&broker, &[("batch.num.messages", "2")], updates);
    await_offsets(&mut broker.client(), &topic, &[4]);
    broker.kill();

    let broker = launch.start();
    let messages = read(&member(&broker, "readers", "prices", &[]), 1);
    assert_eq!((messages[0].offset(), values(&messages)), (4, vec!["5"]));
    assert_eq!(bounds(&mut broker.client(), &topic), (0, 5));
}

#[test]
fn survivors_keep_their_codec_time_and_headers() {
    let (broker, padding) = (eager().start(), "padding ".repeat(100));
    for (name, codec) in CODECS {
        let mut client = broker.client();
        let topic = compacted(&mut client, name, &[]);
        let records = ["a", "b", "a", "c", "c"].into_iter().zip(0i64..).map(|(key, offset)| {
            let mark = offset.to_string();
            let headers = [Some(&mark), None].map(|value| Header { key: "mark", value });
            let headers = headers.into_iter().fold(OwnedHeaders::new(), OwnedHeaders::insert);
            NewRecord::to(name).key(key).payload(&padding).headers(headers).timestamp(1000 + offset)
        });
        produce(&broker, &[("compression.type", name)], records);
        await_offsets(&mut client, &topic, &[1, 2, 4]);
        let stored = batch::decode(client.fetch(&topic, 0, 0).records.unwrap());
        assert!(stored.iter().all(|batch| batch.compression == codec), "{name}");
        for message in read(&member(&broker, name, name, &[("check.crcs", "true")]), 3) {
            let marks: Vec<_> =
                message.headers().unwrap().iter().map(|header| header.value).collect();
            assert_eq!(marks, [Some(message.offset().to_string().as_bytes()), None], "{name}");
            assert_eq!(message.timestamp().to_millis(), Some(1000 + message.offset()), "{name}");
            assert_eq!(message.payload(), Some(padding.as_bytes()), "{name}");
        }
    }
}

#[test]
fn a_tombstone_removes_its_key_and_stays_for_delete_retention_ms() {
    let broker = eager().start();
    let mut client = broker.client();
    let [lasting, brief] = [("lasting", "3600000"), ("brief", "1")].map(|(name, retention_ms)| {
        let topic = compacted(&mut client, name, &[("delete.retention.ms", retention_ms)]);
        for (key, value) in [("gone", Some("1")), ("kept", Some("2")), ("gone", None)] {
            put(&mut client, &topic, key, value);
        }
        topic
    });
    await_offsets(&mut client, &brief, &[1]);
    await_offsets(&mut client, &lasting, &[1, 2]);
    put(&mut client, &lasting, "kept", Some("3"));
    await_offsets(&mut client, &lasting, &[2, 3]);
    assert_eq!(survivors(&mut client, &lasting)[0].value, None);
}

#[test]
fn a_log_that_is_emptied_again_and_again_holds_one_empty_batch() {
    let broker = eager().start();
    let mut client = broker.client();
    let topic = compacted(&mut client, "emptied", &[("delete.retention.ms", "0")]);
    for _ in 0..4 {
        let producer = client.new_producer_id();
        client.append(
            &topic,
            0,
            keyed(now_ms(), [("key", None)]).by_producer(producer, 0, 0).encode(),
        );
        await_offsets(&mut client, &topic, &[]);
        assert_eq!(headers(client.fetch(&topic, 0, 0).records.unwrap()).len(), 1);
    }
    put(&mut client, &topic, "key", Some("back"));
    assert_eq!(read(&member(&broker, "readers", "emptied", &[]), 1)[0].offset(), 4);
}

#[test]
fn the_lag_settings_hold_compaction_back_and_force_it() {
    let broker = eager().cores(1).start();
    let (mut client, admin) = (broker.client(), Admin::new(&broker));
    let young = compacted(&mut client, "young", &[("min.compaction.lag.ms", "7200000")]);
    let open = compacted(&mut client, "open", &[("segment.ms", "604800000")]);
    put_twice(&mut client, &young);
    put_twice(&mut client, &open);
    await_cleaner(&mut client);
    assert_eq!([&young, &open].map(|topic| offsets(&mut client, topic)), [[0, 1]; 2]);

    admin.set("young", "min.compaction.lag.ms", "30000");
    admin.set("open", "max.compaction.lag.ms", "1");
    await_offsets(&mut client, &young, &[1]);
    await_offsets(&mut client, &open, &[1]);
}

#[test]
fn a_log_waits_until_enough_of_it_is_dirty() {
    let broker = eager().cores(1).start();
    let mut client = broker.client();
    let topic = compacted(&mut client, "ratio", &[("min.cleanable.dirty.ratio", "0.5")]);
    let many = keyed(now_ms() - HOUR_MS, (0..=100).map(|key| (key.max(1), Some("value"))));
    client.append(&topic, 0, many.encode());
    await_offsets(&mut client, &topic, &Vec::from_iter(1..=100));
    client.append(&topic, 0, keyed(now_ms() - HOUR_MS, [(1, Some("newer"))]).encode());
    await_cleaner(&mut client);
    assert_eq!(offsets(&mut client, &topic), Vec::from_iter(1..=101));
    client.append(&topic, 0, many.encode());
    await_offsets(&mut client, &topic, &Vec::from_iter(103..=202));
}

#[test]
fn compact_and_delete_both_apply() {
    let broker = eager().start();
    let mut client = broker.client();
    let topic = compacted(&mut client, "both", &[("cleanup.policy", "compact,delete")]);
    put_twice(&mut client, &topic);
    await_offsets(&mut client, &topic, &[1]);
    Admin::new(&broker).set("both", "retention.ms", "60000");
    wait_for("retention", || (bounds(&mut client, &topic) == (2, 2)).then_some(()));
}

#[test]
fn more_keys_than_the_key_map_holds_are_compacted_and_indexed() {
    // A core's map has at most 6% of its 16 MiB, which is room for 28,672 keys.
    const KEYS: i64 = 40_000;
    let launch = eager().set("memory", "32MiB");
    let broker = launch.start();
    let (mut client, start_ms) = (broker.client(), now_ms() - HOUR_MS);
    let topic = client.create_topic("wide", 1, &[("segment.bytes", "200000")]);
    // Every key, then the even ones again.
    let keys: Vec<_> = (0..KEYS).chain((0..KEYS).step_by(2)).collect();
    for (keys, time_ms) in keys.chunks(500).zip(start_ms..) {
        client.append(
            &topic,
            0,
            keyed(time_ms, keys.iter().map(|key| (key, Some("value")))).encode(),
        );
    }
    Admin::new(&broker).set("wide", "segment.ms", "1");
    Admin::new(&broker).set("wide", "cleanup.policy", "compact");
    let expected: Vec<_> = (1..KEYS).step_by(2).chain(KEYS..keys.len() as i64).collect();
    await_offsets(&mut client, &topic, &expected);
    assert_eq!(client.list_offset(&topic, 0, start_ms + 3).offset, 1501);
    broker.stop();

    let entries: Vec<_> = launch.segments("wide", 0).iter().map(|log| check_indexes(log)).collect();
    assert!(entries.len() > 1 && entries.iter().all(|count| *count > 0), "{entries:?}");
    assert_eq!(offsets(&mut launch.start().client(), &topic), expected);
}

/// Checks that each entry names a batch as Kafka's would, and returns the number of entries.
fn check_indexes(log: &Path) -> usize {
    let base: i64 = log.file_stem().unwrap().to_str().unwrap().parse().unwrap();
    let bytes = Bytes::from(fs::read(log).unwrap());
    let batches = headers(bytes.clone());
    assert_eq!(batches.iter().map(BatchHeader::size).sum::<usize>(), bytes.len(), "{log:?}");
    let [index, times] = ["index", "timeindex"].map(|it| fs::read(log.with_extension(it)).unwrap());
    let offsets = index.chunks(8).map(|mut entry| {
        let offset = base + i64::from(entry.get_u32());
        let header = BatchHeader::parse(&bytes[entry.get_u32() as usize..]).unwrap();
        assert_eq!(header.last_offset().0, offset, "{log:?}");
        offset
    });
    assert!(offsets.is_sorted_by(|a, b| a < b), "{log:?}");
    let timestamps = times.chunks(12).map(|mut entry| {
        let (timestamp, offset) = (entry.get_i64(), base + i64::from(entry.get_u32()));
        let header = batches.iter().find(|header| header.last_offset().0 >= offset).unwrap();
        assert_eq!((header.max_timestamp, header.last_offset().0), (timestamp, offset), "{log:?}");
        timestamp
    });
    assert!(timestamps.is_sorted_by(|a, b| a < b), "{log:?}");
    index.len() / 8 + times.len() / 12
}
