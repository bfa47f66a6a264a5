//! Each stated limit gives a prompt refusal, and leaves the broker serving in little memory.

use kafka_protocol::messages::join_group_request::JoinGroupRequestProtocol;
use kafka_protocol::messages::offset_commit_request::{
    OffsetCommitRequestPartition, OffsetCommitRequestTopic,
};
use kafka_protocol::messages::offset_fetch_request::OffsetFetchRequestGroup;
use kafka_protocol::messages::{
    FindCoordinatorRequest, GroupId, JoinGroupRequest, OffsetCommitRequest, OffsetFetchRequest,
    TopicName,
};
use kafka_protocol::records::Compression;

use crate::support::batch::{self, Batch};
use crate::support::{Broker, Launch, Topic, assert_error, creation, frame};

fn with_limit(key: &str, value: &str, exceed: impl FnOnce(&Broker, &Topic)) {
    let broker = Launch::new().cores(1).set("memory", "64MiB").set(key, value).start();
    let mut client = broker.client();
    let topic = client.create_topic("limited", 1, &[]);
    exceed(&broker, &topic);
    client.append(&topic, 0, batch::of(["still serving"]));
    assert!(broker.peak_memory_bytes() < 192 << 20, "{} bytes", broker.peak_memory_bytes());
}

#[test]
fn request_size() {
    with_limit("socket.request.max.bytes", "1MiB", |broker, _| {
        let mut client = broker.client();
        client.write(&((1 << 20) + 1_i32).to_be_bytes()).unwrap();
        assert!(client.is_closed_by_broker());
        crate::support::wait_for("the cause", || {
            broker.log().contains("socket.request.max.bytes").then_some(())
        });
    });
}

/// A Metadata request of version 1, whose topics are two bytes each on the wire.
#[test]
fn array_counts() {
    with_limit("socket.request.max.bytes", "100MiB", |broker, _| {
        for (claimed, sent) in [(i32::MAX, 0), (10_000_000, 10_000_000)] {
            let header = [0, 3, 0, 1, 0, 0, 0, 1, 0, 0];
            let mut client = broker.client();
            client
                .write(&frame(&[&header[..], &claimed.to_be_bytes(), &vec![0; 2 * sent]].concat()))
                .unwrap();
            assert!(client.is_closed_by_broker());
        }
    });
}

#[test]
fn decompressed_size() {
    with_limit("message.max.decompressed.bytes", "4MiB", |broker, topic| {
        let bomb = Batch::of([vec![0; 300 << 20]]).compressed(Compression::Zstd).encode();
        assert_error!(broker.client().try_append(topic, 0, bomb).error_code, MessageTooLarge);
    });
}

#[test]
fn partitions() {
    with_limit("max.partitions", "100", |broker, _| {
        for count in [100, i32::MAX] {
            let refused = broker.client().try_create(&creation("more", count, &[]));
            assert_error!(refused.error_code, PolicyViolation);
        }
        broker.client().create_topic("fits", 99, &[]);
    });
}

#[test]
fn fetch_sessions() {
    with_limit("max.incremental.fetch.session.cache.slots", "2", |broker, topic| {
        let mut clients: Vec<_> = (0..3).map(|_| broker.client()).collect();
        let request = topic.fetch([(0, 0)]).with_session_epoch(0);
        let answers = clients.iter_mut().map(|client| client.call(&request));
        let granted: Vec<_> =
            answers.map(|answer| (answer.error_code, answer.session_id != 0)).collect();
        assert_eq!(granted, [(0, true), (0, true), (0, false)]);
    });
}

#[test]
fn names_in_a_fetch_session() {
    with_limit("max.incremental.fetch.session.cache.slots", "2", |broker, topic| {
        let (mut client, request) = (broker.client(), topic.fetch([(0, 0)]));
        let id = client.call_version(7, &request.clone().with_session_epoch(0)).session_id;
        let mut add_names = |epoch: i32| {
            let named = |index| {
                let name = format!("{epoch}-{index:032000}");
                request.topics[0].clone().with_topic(TopicName(name.into()))
            };
            let more = request.clone().with_topics((0..20).map(named).collect());
            client.call_version(7, &more.with_session_id(id).with_session_epoch(epoch)).error_code
        };
        let refusal = (1..20).map(&mut add_names).find(|code| *code != 0);
        assert_error!(refusal.unwrap(), FetchSessionIdNotFound);
    });
}

#[test]
fn connections() {
    with_limit("max.connections", "3", |broker, _| {
        let mut clients: Vec<_> = (0..3).map(|_| broker.client()).collect();
        assert!(clients[2].is_closed_by_broker());
        assert_eq!(clients[1].describe("limited").error_code, 0);
    });
}

fn group(broker: &Broker, name: &str) -> GroupId {
    let found = broker
        .client()
        .call_version(3, &FindCoordinatorRequest::default().with_key(name.to_owned().into()));
    assert_eq!(found.error_code, 0);
    GroupId(name.to_owned().into())
}

#[test]
fn groups() {
    with_limit("max.groups", "2", |broker, topic| {
        let commit = |name| {
            let partitions = vec![OffsetCommitRequestPartition::default()];
            let topics = vec![
                OffsetCommitRequestTopic::default()
                    .with_name(topic.name.clone())
                    .with_partitions(partitions),
            ];
            let request = OffsetCommitRequest::default()
                .with_group_id(group(broker, name))
                .with_topics(topics);
            broker.client().call_version(8, &request).topics[0].partitions[0].error_code
        };
        assert_eq!(["a", "b"].map(commit), [0, 0]);
        assert_error!(commit("c"), InvalidCommitOffsetSize);
        assert!(broker.log().contains("max.groups"));
        assert_eq!(commit("a"), 0);
    });
}

#[test]
fn mentions_of_a_group_in_one_request() {
    with_limit("max.groups", "2", |broker, _| {
        let mention = OffsetFetchRequestGroup::default()
            .with_group_id(group(broker, "a"))
            .with_topics(Some(Vec::new()));
        let request = OffsetFetchRequest::default().with_groups(vec![mention; 2]);
        let answers = broker.client().call_version(8, &request).groups;
        assert_eq!(answers[0].error_code, 0);
        assert_error!(answers[1].error_code, InvalidRequest);
    });
}

#[test]
fn members_of_a_group() {
    with_limit("group.max.size", "1", |broker, _| {
        let request = JoinGroupRequest::default()
            .with_group_id(group(broker, "small"))
            .with_session_timeout_ms(60_000)
            .with_rebalance_timeout_ms(1)
            .with_protocol_type("consumer".into())
            .with_protocols(vec![JoinGroupRequestProtocol::default().with_name("range".into())]);
        let mut first = broker.client();
        let (bytes, _) = first.encode(3, &request.clone().with_rebalance_timeout_ms(60_000));
        first.write(&bytes).unwrap();
        let mut second = broker.client();
        let refused = crate::support::wait_for("the first to join", || {
            Some(second.call_version(5, &request).error_code).filter(|code| *code != 79)
        });
        assert_error!(refused, GroupMaxSizeReached);
    });
}
