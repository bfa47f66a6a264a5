//! Consumer groups, as librdkafka's consumers live in them.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use rdkafka::admin::NewPartitions;
use rdkafka::consumer::{BaseConsumer, CommitMode, Consumer};
use rdkafka::error::{KafkaError, RDKafkaErrorCode};
use rdkafka::message::OwnedMessage;
use rdkafka::{Message, Offset, TopicPartitionList};

use crate::admin::{Admin, finish};
use crate::librdkafka::{NewRecord, config, produce, values};
use crate::lifecycle_compaction::survivors;
use crate::support::batch::{self, Batch, now_ms};
use crate::support::{Broker, EARLIEST, Launch, PATIENCE, Topic, assert_error, wait_for};

const POLL: Duration = Duration::from_millis(10);

/// A broker whose groups and background work do not wait.
pub fn eager() -> Launch {
    Launch::new()
        .set("group.initial.rebalance.delay.ms", "0")
        .set("group.min.session.timeout.ms", "100")
        .set("offsets.topic.num.partitions", "2")
        .set("log.retention.check.interval.ms", "10")
        .set("log.cleaner.backoff.ms", "10")
}

fn consumer(broker: &Broker, group: &str, settings: &[(&str, &str)]) -> BaseConsumer {
    let usual = [
        ("group.id", group),
        ("enable.auto.commit", "false"),
        ("auto.offset.reset", "earliest"),
        ("heartbeat.interval.ms", "50"),
        ("fetch.wait.max.ms", "20"),
    ];
    config(broker, &[&usual, settings].concat()).create().unwrap()
}

pub fn member(
    broker: &Broker,
    group: &str,
    topic: &str,
    settings: &[(&str, &str)],
) -> BaseConsumer {
    let consumer = consumer(broker, group, settings);
    consumer.subscribe(&[topic]).unwrap();
    consumer
}

pub fn read(consumer: &BaseConsumer, count: usize) -> Vec<OwnedMessage> {
    let next = || wait_for("a record", || Some(consumer.poll(POLL)?.unwrap().detach()));
    std::iter::repeat_with(next).take(count).collect()
}

/// Commits offsets of partition 0, one by one, without joining the group.
pub fn commit(broker: &Broker, group: &str, topic: &str, offsets: impl IntoIterator<Item = i64>) {
    let consumer = consumer(broker, group, &[]);
    for offset in offsets {
        let mut list = TopicPartitionList::new();
        list.add_partition_offset(topic, 0, Offset::Offset(offset)).unwrap();
        consumer.commit(&list, CommitMode::Sync).unwrap();
    }
}

/// A group's offset in partition 0.
pub fn committed(broker: &Broker, group: &str, topic: &str) -> Option<i64> {
    let mut list = TopicPartitionList::new();
    list.add_partition(topic, 0);
    let list = consumer(broker, group, &[]).committed_offsets(list, PATIENCE).unwrap();
    list.elements()[0].offset().to_raw().filter(|offset| *offset >= 0)
}

/// Polls until the broker counts every member and they share three partitions, at most one each.
fn shares(broker: &Broker, members: &[BaseConsumer]) -> Vec<Option<i32>> {
    let observer = consumer(broker, "observer", &[]);
    wait_for("the group to settle", || {
        let groups = observer.fetch_group_list(Some("team"), PATIENCE).unwrap();
        let is_stable = groups
            .groups()
            .iter()
            .any(|group| group.state() == "Stable" && group.members().len() == members.len());
        let shares = members.iter().map(|member| {
            assert!(member.poll(POLL).is_none());
            member.assignment().unwrap().elements().iter().map(|it| it.partition()).collect()
        });
        let shares: Vec<Vec<i32>> = shares.collect();
        let mut all = shares.concat();
        all.sort();
        let is_even = all == [0, 1, 2] && shares.iter().all(|share| share.len() <= 1);
        (is_stable && is_even).then(|| shares.iter().map(|share| share.first().copied()).collect())
    })
}

#[test]
fn of_four_members_on_three_partitions_one_is_idle_until_another_leaves() {
    for strategy in ["range", "cooperative-sticky"] {
        let broker = eager().start();
        let topic = broker.client().create_topic("work", 3, &[]);
        let join =
            |_| member(&broker, "team", "work", &[("partition.assignment.strategy", strategy)]);
        let mut members: Vec<_> = (0..4).map(join).collect();
        let before = shares(&broker, &members);
        assert_eq!(before.iter().filter(|share| share.is_none()).count(), 1, "{strategy}");

        drop(members.remove(before.iter().position(Option::is_some).unwrap()));
        let after = shares(&broker, &members);
        for (member, partition) in members.iter().zip(after) {
            let partition = partition.expect("nobody is idle now");
            broker.client().append(&topic, partition, batch::of(["job"]));
            assert_eq!(read(member, 1)[0].partition(), partition, "{strategy}");
        }
    }
}

#[test]
fn two_groups_read_independently() {
    let broker = eager().start();
    let topic = broker.client().create_topic("news", 1, &[]);
    broker.client().append(&topic, 0, batch::of(["a", "b", "c"]));
    for (group, expected) in [("fast", &["a", "b", "c"][..]), ("slow", &["a"])] {
        let member = member(&broker, group, "news", &[]);
        assert_eq!(values(&read(&member, expected.len())), expected);
        member.commit_consumer_state(CommitMode::Sync).unwrap();
    }
    broker.client().append(&topic, 0, batch::of(["d"]));
    assert_eq!(values(&read(&member(&broker, "slow", "news", &[]), 3)), ["b", "c", "d"]);
    assert_eq!(values(&read(&member(&broker, "fast", "news", &[]), 1)), ["d"]);
}

#[test]
fn a_group_resumes_at_its_commit_after_the_broker_is_killed() {
    let launch = eager();
    let broker = launch.start();
    let topic = broker.client().create_topic("orders", 1, &[]);
    broker.client().append(&topic, 0, batch::of(["a", "b", "c", "d"]));
    // The first member never leaves, so the second must outwait its session.
    let first = member(&broker, "billing", "orders", &[("session.timeout.ms", "3000")]);
    read(&first, 2);
    first.commit_consumer_state(CommitMode::Sync).unwrap();
    assert_eq!(values(&read(&first, 1)), ["c"]);
    broker.kill();

    let broker = launch.cores(1).start();
    assert_eq!(values(&read(&member(&broker, "billing", "orders", &[]), 2)), ["c", "d"]);
}

/// Sends each of twenty keys once for each round, with the round as its value.
fn send_rounds(broker: &Broker, rounds: std::ops::Range<u32>) {
    let pairs =
        rounds.flat_map(|round| (0..20).map(move |key| (format!("key {key}"), round.to_string())));
    let pairs: Vec<_> = pairs.collect();
    let records = pairs.iter().map(|(key, value)| NewRecord::to("keyed").key(key).payload(value));
    produce(broker, &[("enable.idempotence", "true"), ("batch.num.messages", "7")], records);
}

#[test]
fn one_key_stays_in_one_partition_in_order() {
    let broker = eager().start();
    broker.client().create_topic("keyed", 3, &[]);
    send_rounds(&broker, 0..10);
    let mut by_key = BTreeMap::<_, Vec<_>>::new();
    for message in read(&member(&broker, "readers", "keyed", &[]), 200) {
        by_key.entry(message.key().unwrap().to_vec()).or_default().push(message);
    }
    for messages in by_key.values() {
        assert_eq!(values(messages).concat(), "0123456789");
        assert!(messages.iter().all(|message| message.partition() == messages[0].partition()));
    }
    let used: BTreeSet<_> = by_key.values().map(|messages| messages[0].partition()).collect();
    assert_eq!(used.len(), 3);
}

#[test]
fn after_partitions_are_added_old_records_stay_where_they_were() {
    let broker = eager().start();
    let mut client = broker.client();
    let topic = client.create_topic("keyed", 2, &[]);
    send_rounds(&broker, 0..2);
    let before = [0, 1].map(|partition| client.read_all(&topic, partition));
    let admin = Admin::new(&broker);
    let growth = NewPartitions::new("keyed", 5);
    finish(admin.client.create_partitions([&growth], &admin.options)).remove(0).unwrap();

    assert_eq!([0, 1].map(|partition| client.read_all(&topic, partition)), before);
    assert_eq!([2, 3, 4].map(|partition| client.end_offset(&topic, partition)), [0; 3]);
    send_rounds(&broker, 2..3);
    let messages = read(&member(&broker, "readers", "keyed", &[]), 60);
    let in_new: Vec<_> = messages.into_iter().filter(|message| message.partition() >= 2).collect();
    assert_eq!(BTreeSet::from_iter(values(&in_new)), BTreeSet::from(["2"]));
}

#[test]
fn a_consumer_that_fell_behind_retention_gets_out_of_range_and_resets() {
    let broker = eager().start();
    let mut client = broker.client();
    let topic = client.create_topic("brief", 1, &[("retention.ms", "3600000")]);
    commit(&broker, "late", "brief", [1]);
    client.append(&topic, 0, Batch::at_times(&[now_ms() - 7_200_000; 3]).encode());
    wait_for("retention", || (client.list_offset(&topic, 0, EARLIEST).offset == 3).then_some(()));
    client.append(&topic, 0, batch::of(["fresh"]));
    assert_error!(client.fetch(&topic, 0, 1).error_code, OffsetOutOfRange);

    let strict = member(&broker, "late", "brief", &[("auto.offset.reset", "error")]);
    let error = wait_for("an error", || strict.poll(POLL).map(|result| result.unwrap_err()));
    assert_eq!(error, KafkaError::MessageConsumption(RDKafkaErrorCode::AutoOffsetReset));
    drop(strict);
    let message = read(&member(&broker, "late", "brief", &[]), 1).remove(0);
    assert_eq!((message.offset(), message.payload()), (3, Some(&b"fresh"[..])));
}

#[test]
fn the_offsets_topic_is_compacted_and_loads_again() {
    let launch =
        eager().set("offsets.topic.num.partitions", "1").set("offsets.topic.segment.bytes", "1024");
    let broker = launch.start();
    broker.client().create_topic("read", 1, &[]);
    for group in ["quiet", "deleted"] {
        commit(&broker, group, "read", [7]);
    }
    let admin = Admin::new(&broker);
    finish(admin.client.delete_groups(&["deleted"], &admin.options)).remove(0).unwrap();
    commit(&broker, "busy", "read", 1..=200);
    let mut client = broker.client();
    let described = client.describe("__consumer_offsets");
    let log = Topic { name: described.name.unwrap(), id: described.topic_id };
    assert!(client.end_offset(&log, 0) > 200);
    wait_for("compaction", || (survivors(&mut client, &log).len() < 40).then_some(()));
    broker.kill();

    let broker = launch.start();
    let offsets = ["quiet", "deleted", "busy"].map(|group| committed(&broker, group, "read"));
    assert_eq!(offsets, [Some(7), None, Some(200)]);
}
