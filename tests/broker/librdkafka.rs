//! Round trips through librdkafka, the library behind most clients that are not Java.

use std::fs;
use std::sync::Mutex;
use std::time::Duration;

use kafka_protocol::records::Compression;
use rdkafka::consumer::{BaseConsumer, Consumer};
use rdkafka::error::KafkaResult;
use rdkafka::message::{Header, Headers, OwnedHeaders, OwnedMessage};
use rdkafka::producer::{BaseProducer, BaseRecord, DeliveryResult, Producer, ProducerContext};
use rdkafka::{ClientConfig, ClientContext, Message, Offset, Timestamp, TopicPartitionList};

use crate::support::batch::{self, CODECS, now_ms};
use crate::support::{Broker, Launch, PATIENCE, wait_for};

pub type NewRecord<'a> = BaseRecord<'a, str, str>;

/// Collects the offset of each acknowledged record.
#[derive(Default)]
struct Deliveries(Mutex<Vec<KafkaResult<i64>>>);

impl ClientContext for Deliveries {}

impl ProducerContext for Deliveries {
    type DeliveryOpaque = ();

    fn delivery(&self, result: &DeliveryResult<'_>, (): ()) {
        let outcome = result.as_ref().map(Message::offset).map_err(|(error, _)| error.clone());
        self.0.lock().unwrap().push(outcome);
    }
}

pub fn config(broker: &Broker, settings: &[(&str, &str)]) -> ClientConfig {
    let mut config = ClientConfig::new();
    config.set("bootstrap.servers", broker.address());
    for (key, value) in settings {
        config.set(*key, *value);
    }
    config
}

/// Sends records and returns their offsets, in the order of acknowledgement.
pub fn produce<'a>(
    broker: &Broker,
    settings: &[(&str, &str)],
    records: impl IntoIterator<Item = NewRecord<'a>>,
) -> Vec<i64> {
    let producer: BaseProducer<_> =
        config(broker, settings).create_with_context(Deliveries::default()).unwrap();
    for record in records {
        producer.send(record).map_err(|(error, _)| error).unwrap();
    }
    producer.flush(PATIENCE).unwrap();
    producer.context().0.lock().unwrap().drain(..).map(Result::unwrap).collect()
}

fn consumer(broker: &Broker) -> BaseConsumer {
    // The library wants a group id before it assigns, though it never joins the group.
    let settings =
        [("group.id", "unused"), ("enable.auto.commit", "false"), ("check.crcs", "true")];
    config(broker, &settings).create().unwrap()
}

fn consume(broker: &Broker, topic: &str, partitions: i32, count: usize) -> Vec<OwnedMessage> {
    let mut assignment = TopicPartitionList::new();
    for partition in 0..partitions {
        assignment.add_partition_offset(topic, partition, Offset::Beginning).unwrap();
    }
    let consumer = consumer(broker);
    consumer.assign(&assignment).unwrap();
    let next = || {
        wait_for("a record", || Some(consumer.poll(Duration::from_millis(100))?.unwrap().detach()))
    };
    std::iter::repeat_with(next).take(count).collect()
}

pub fn values(messages: &[OwnedMessage]) -> Vec<&str> {
    messages.iter().map(|message| message.payload_view().unwrap().unwrap()).collect()
}

/// The codec of each batch in a partition's segment files.
fn stored_codecs(launch: &Launch, topic: &str) -> Vec<Compression> {
    let files = launch.segments(topic, 0).into_iter().map(|file| fs::read(file).unwrap());
    files.flat_map(|bytes| batch::decode(bytes.into())).map(|batch| batch.compression).collect()
}

#[test]
fn every_codec_makes_the_round_trip_and_is_what_the_segment_holds() {
    let launch = Launch::new();
    let broker = launch.start();
    // The library sends a batch as it is unless compression makes it smaller.
    let sent: Vec<_> =
        (0..500).map(|index| format!("{index} {}", "padding ".repeat(100))).collect();
    for (name, _) in CODECS {
        broker.client().create_topic(name, 1, &[]);
        let settings = [("compression.type", name), ("batch.num.messages", "100")];
        let records = sent.iter().map(|value| NewRecord::to(name).payload(value));
        assert_eq!(produce(&broker, &settings, records), Vec::from_iter(0..500), "{name}");
        assert_eq!(values(&consume(&broker, name, 1, sent.len())), sent, "{name}");
    }
    broker.stop();

    let broker = launch.start();
    for (name, codec) in CODECS {
        let stored = stored_codecs(&launch, name);
        assert!(
            stored.len() >= 5 && stored.iter().all(|each| *each == codec),
            "{name}: {stored:?}"
        );
        assert_eq!(values(&consume(&broker, name, 1, sent.len())), sent, "{name} from its segment");
    }
}

#[test]
fn keys_values_and_headers_keep_null_apart_from_empty() {
    let broker = Launch::new().start();
    let choices = [None, Some(""), Some("text")];
    let sent: Vec<_> = choices.iter().flat_map(|key| choices.map(|value| (*key, value))).collect();
    let headers = choices.map(|value| Header { key: "repeated", value });
    let records = sent.iter().map(|&(key, payload)| {
        let headers = headers.iter().cloned().fold(OwnedHeaders::new(), OwnedHeaders::insert);
        NewRecord { key, payload, ..NewRecord::to("created-by-use").headers(headers) }
    });
    produce(&broker, &[], records);

    for (message, (key, value)) in
        consume(&broker, "created-by-use", 1, sent.len()).iter().zip(sent)
    {
        assert_eq!(message.key(), key.map(str::as_bytes));
        assert_eq!(message.payload(), value.map(str::as_bytes));
        let received = message.headers().unwrap();
        let received: Vec<_> =
            (0..received.count()).map(|at| received.get_as(at).unwrap()).collect();
        assert_eq!(received, headers);
    }
}

#[test]
fn a_topic_keeps_the_producers_time_or_stamps_its_own() {
    let broker = Launch::new().start();
    let round_trip = |timestamp_type| {
        let configs = [("message.timestamp.type", timestamp_type)];
        broker.client().create_topic(timestamp_type, 1, &configs);
        produce(&broker, &[], [NewRecord::to(timestamp_type).payload("a").timestamp(1234)]);
        consume(&broker, timestamp_type, 1, 1)[0].timestamp()
    };
    assert_eq!(round_trip("CreateTime"), Timestamp::CreateTime(1234));
    let before = now_ms();
    let stamped = round_trip("LogAppendTime");
    assert!(
        matches!(stamped, Timestamp::LogAppendTime(time) if (before..=now_ms()).contains(&time)),
        "{stamped:?}"
    );
}

#[test]
fn records_arrive_at_every_level_of_acknowledgement() {
    let broker = Launch::new().start();
    let sent: Vec<_> = (0..100).map(|index| index.to_string()).collect();
    for acks in ["0", "1", "all"] {
        broker.client().create_topic(acks, 1, &[]);
        let records = sent.iter().map(|value| NewRecord::to(acks).payload(value));
        let offsets = produce(&broker, &[("acks", acks), ("batch.num.messages", "10")], records);
        if acks != "0" {
            assert_eq!(offsets, Vec::from_iter(0..100));
        }
        assert_eq!(values(&consume(&broker, acks, 1, sent.len())), sent, "acks={acks}");
    }
}

#[test]
fn an_idempotent_producer_keeps_each_key_in_order_across_partitions() {
    let broker = Launch::new().start();
    broker.client().create_topic("keyed", 8, &[]);
    let sent: Vec<_> =
        (0..2000).map(|index| ((index % 20).to_string(), index.to_string())).collect();
    let records = sent.iter().map(|(key, value)| NewRecord::to("keyed").key(key).payload(value));
    produce(&broker, &[("enable.idempotence", "true"), ("batch.num.messages", "10")], records);

    let mut received = consume(&broker, "keyed", 8, sent.len());
    let mut expected = sent.clone();
    // Both sorts are stable, so they keep the order within a key.
    received.sort_by(|a, b| a.key().cmp(&b.key()));
    expected.sort_by(|a, b| a.0.cmp(&b.0));
    assert_eq!(values(&received), expected.iter().map(|(_, value)| value).collect::<Vec<_>>());

    let consumer = consumer(&broker);
    let ends = (0..8).map(|index| consumer.fetch_watermarks("keyed", index, PATIENCE).unwrap().1);
    assert_eq!(ends.sum::<i64>(), 2000);
}
