//! Creating, growing and deleting topics.

use std::collections::BTreeMap;

use crate::config::Durability;
use crate::metadata::controller::*;
use crate::metadata::testing::{Cluster, NODE, topic};
use crate::metadata::{OFFSETS_TOPIC, Partition};
use crate::protocol::create_partitions::*;
use crate::protocol::create_topics::*;
use crate::protocol::delete_topics::*;
use crate::protocol::{ErrorCode as Code, Str, Uuid};

fn assigned(assignments: &[(i32, &[i32])]) -> CreatableTopic {
    let assignments = assignments.iter().map(|&(partition_index, replicas)| {
        CreatableReplicaAssignment { partition_index, broker_ids: replicas.to_vec() }
    });
    CreatableTopic { assignments: assignments.collect(), ..topic("t", -1, &[]) }
}

fn grow(cluster: &mut Cluster, name: &str, count: i32, replicas: Option<&[i32]>) -> Code {
    let assignment = |&node| CreatePartitionsAssignment { broker_ids: vec![node] };
    let assignments = replicas.map(|nodes| nodes.iter().map(assignment).collect());
    let topics = vec![CreatePartitionsTopic { name: name.into(), count, assignments }];
    let request = CreatePartitionsRequest { topics, ..Default::default() };
    cluster.run(|image, context| create_partitions(image, context, &request)).results[0].error_code
}

#[test]
fn a_new_topic_gets_the_brokers_defaults_and_is_described_in_the_reply() {
    let mut cluster = Cluster::new(&[("num.partitions", "3")]);
    let topics = vec![topic("t", -1, &[("segment.bytes", "1MiB")])];
    let mut request = CreateTopicsRequest { topics, validate_only: true, ..Default::default() };
    let reply = cluster.run(|image, context| create_topics(image, context, &request));
    assert!(reply.topics[0].error_code.is_ok() && cluster.log.is_empty());

    request.validate_only = false;
    let reply = &cluster.run(|image, context| create_topics(image, context, &request)).topics[0];
    assert_eq!((reply.topic_id, reply.num_partitions), (cluster.id("t"), 3));
    assert_eq!((reply.replication_factor, &reply.error_message), (1, &None));
    let set: Vec<_> = reply.configs.iter().flatten().filter(|c| c.config_source != 5).collect();
    assert_eq!((set.len(), set[0].value.as_deref()), (1, Some("1048576")));
    let created = cluster.image.topic("t").unwrap();
    assert_eq!(created.config.segment_bytes, 1 << 20);
    let Partition { replicas, isr, leader, .. } = &*created.partitions[2];
    assert_eq!((&replicas[..], &isr[..], *leader), (&[NODE][..], &[NODE][..], NODE));
}

#[test]
fn a_bad_topic_gets_kafkas_code_and_leaves_no_record() {
    let mut cluster = Cluster::new(&[]);
    cluster.create(topic("a.b", 1, &[]));
    let factor = |replication_factor| CreatableTopic { replication_factor, ..topic("t", 1, &[]) };
    let null = vec![CreatableTopicConfig { name: "retention.ms".into(), value: None }];
    let lags = [("min.compaction.lag.ms", "2"), ("max.compaction.lag.ms", "1")];
    let names = ["", ".", "..", "../x", "a/b", "a b", "é", "a\0", "a_b", &"x".repeat(250)];
    let names = names.map(|name| (topic(name, 1, &[]), Code::INVALID_TOPIC_EXCEPTION));
    for (request, code) in names.into_iter().chain([
        (topic("a.b", 0, &[]), Code::TOPIC_ALREADY_EXISTS),
        (topic(OFFSETS_TOPIC, 1, &[]), Code::INVALID_REQUEST),
        (topic("__consumer.offsets", 1, &[]), Code::INVALID_REQUEST),
        (topic("t", 0, &[]), Code::INVALID_PARTITIONS),
        (topic("t", -2, &[]), Code::INVALID_PARTITIONS),
        (topic(&"x".repeat(249), 100_001, &[]), Code::INVALID_PARTITIONS),
        (topic("t", i32::MAX, &[]), Code::POLICY_VIOLATION),
        (factor(0), Code::INVALID_REPLICATION_FACTOR),
        (factor(2), Code::INVALID_REPLICATION_FACTOR),
        (topic("t", 0, &[("no.such", "1")]), Code::INVALID_CONFIG),
        (topic("t", 1, &[("log.segment.bytes", "1MiB")]), Code::INVALID_CONFIG),
        (topic("t", 1, &[("compression.type", "brotli")]), Code::INVALID_CONFIG),
        (topic("t", 1, &lags), Code::INVALID_CONFIG),
        (CreatableTopic { configs: null, ..topic("t", 1, &[]) }, Code::INVALID_CONFIG),
        (CreatableTopic { num_partitions: 1, ..assigned(&[(0, &[NODE])]) }, Code::INVALID_REQUEST),
        (assigned(&[(1, &[NODE])]), Code::INVALID_REPLICA_ASSIGNMENT),
        (assigned(&[(0, &[NODE]), (0, &[NODE])]), Code::INVALID_REPLICA_ASSIGNMENT),
        (assigned(&[(0, &[NODE, NODE])]), Code::INVALID_REPLICA_ASSIGNMENT),
        (assigned(&[(0, &[7])]), Code::INVALID_REPLICA_ASSIGNMENT),
        (assigned(&[(0, &[])]), Code::INVALID_REPLICA_ASSIGNMENT),
    ]) {
        assert_eq!(cluster.create(request.clone()), code, "{request:?}");
    }
    assert_eq!(cluster.log.len(), 1);
    assert_eq!(cluster.create(assigned(&[(1, &[NODE]), (0, &[NODE])])), Code::NONE);
    cluster.directories.clear();
    cluster.start();
    assert_eq!(cluster.create(topic("u", 1, &[])), Code::KAFKA_STORAGE_ERROR);
}

#[test]
fn the_topics_of_one_request_are_judged_together() {
    let mut cluster = Cluster::new(&[("max.partitions", "5")]);
    let topics = ["twice", "a.b", "a_b", "twice", "c", "d"].map(|name| topic(name, 2, &[]));
    let request = CreateTopicsRequest { topics: topics.into(), ..Default::default() };
    let reply = cluster.run(|image, context| create_topics(image, context, &request));
    assert_eq!(
        reply.topics.iter().map(|topic| (&*topic.name, topic.error_code)).collect::<Vec<_>>(),
        [
            ("twice", Code::INVALID_REQUEST),
            ("a.b", Code::NONE),
            ("a_b", Code::INVALID_TOPIC_EXCEPTION),
            ("c", Code::NONE),
            ("d", Code::POLICY_VIOLATION),
        ]
    );
    assert_eq!(cluster.image.partition_count(), 4);
}

#[test]
fn partitions_are_added_after_those_that_exist() {
    let mut cluster = Cluster::new(&[("max.partitions", "6")]);
    cluster.create(topic("t", 2, &[]));
    cluster.start();
    let before = cluster.image.topic("t").unwrap().partitions.clone();
    for (name, count, replicas, code) in [
        ("u", 3, None, Code::UNKNOWN_TOPIC_OR_PARTITION),
        ("t", 2, None, Code::INVALID_PARTITIONS),
        ("t", -1, None, Code::INVALID_PARTITIONS),
        ("t", 7, None, Code::POLICY_VIOLATION),
        ("t", 4, Some(&[NODE][..]), Code::INVALID_REPLICA_ASSIGNMENT),
        ("t", 3, Some(&[7]), Code::INVALID_REPLICA_ASSIGNMENT),
        ("t", 3, Some(&[NODE]), Code::NONE),
        ("t", 6, None, Code::NONE),
    ] {
        assert_eq!(grow(&mut cluster, name, count, replicas), code, "{name} {count}");
    }
    let after = &cluster.image.topic("t").unwrap().partitions;
    assert_eq!(after[..2], before);
    assert!(after.iter().map(|partition| partition.slot).eq(0..6));
}

/// The difference between the fullest and the emptiest of `places` places.
fn spread<K: Ord>(keys: impl Iterator<Item = K>, places: usize) -> usize {
    let counts: BTreeMap<_, _> = count_each(keys);
    let least = if counts.len() < places { 0 } else { *counts.values().min().unwrap() };
    counts.values().max().unwrap() - least
}

#[test]
fn partitions_are_spread_over_drives_and_over_pairs_of_core_and_drive() {
    for (cores, drives) in [(1, 3), (2, 2), (4, 2), (2, 4), (4, 4), (3, 2), (8, 6)] {
        for size in [1, 2, 3, 4, 8, 50] {
            let mut cluster = Cluster::new(&[]);
            cluster.cores = cores;
            cluster.directories = (0..drives).map(|drive| Uuid([drive as u8; 16])).collect();
            cluster.start();
            cluster.create(topic("first", 1, &[]));
            for number in 0..200 / size {
                cluster.create(topic(&format!("t{number}"), size, &[]));
            }
            let case = format!("{cores} cores, {drives} drives, topics of {size}");
            let pair = |each: &std::sync::Arc<Partition>| {
                (each.directories[0], each.slot as usize % cores)
            };
            for topic in cluster.image.topics() {
                let on = topic.partitions.iter().map(|partition| partition.directories[0]);
                assert!(spread(on, drives) <= 1, "{case}");
                assert!(spread(topic.partitions.iter().map(pair), cores * drives) <= 2, "{case}");
            }
            let all = || cluster.image.topics().flat_map(|topic| &topic.partitions);
            assert!(spread(all().map(|partition| partition.directories[0]), drives) <= 2, "{case}");
            assert!(spread(all().map(pair), cores * drives) <= 3, "{case}");
        }
    }
}

#[test]
fn a_new_drive_takes_new_topics_until_it_has_caught_up() {
    let mut cluster = Cluster::new(&[]);
    cluster.create(topic("old", 4, &[]));
    let new = Uuid([2; 16]);
    cluster.directories.push(new);
    cluster.start();
    for name in ["a", "b", "c", "d"] {
        cluster.create(topic(name, 1, &[]));
        assert_eq!(cluster.image.topic(name).unwrap().partitions[0].directories[0], new);
    }
}

#[test]
fn a_name_that_is_created_again_inherits_nothing() {
    let mut cluster = Cluster::new(&[]);
    cluster.create(topic("a.b", 1, &[("retention.ms", "1")]));
    let first = cluster.id("a.b");
    assert_eq!(cluster.delete("a.b"), Code::NONE);
    assert_eq!(cluster.delete("a.b"), Code::UNKNOWN_TOPIC_OR_PARTITION);
    assert_eq!(cluster.create(topic("a.b", 1, &[])), Code::NONE);
    assert_ne!(cluster.id("a.b"), first);
    assert!(cluster.image.topic("a.b").unwrap().overrides.is_empty());
}

#[test]
fn topics_are_deleted_by_name_or_by_id_but_not_both() {
    let mut cluster = Cluster::new(&[]);
    for name in ["a", "b", "c", "d"] {
        cluster.create(topic(name, 1, &[]));
    }
    let topics = [
        (Some("a"), Uuid::ZERO),
        (None, cluster.id("b")),
        (Some("c"), cluster.id("c")),
        (None, Uuid::ZERO),
        (None, Uuid([9; 16])),
        (Some("d"), Uuid::ZERO),
        (None, cluster.id("d")),
    ];
    let topics =
        topics.map(|(name, topic_id)| DeleteTopicState { name: name.map(Str::from), topic_id });
    let request = DeleteTopicsRequest { topics: topics.into(), ..Default::default() };
    let reply = cluster.run(|image, context| delete_topics(image, context, &request, 6));
    assert_eq!(
        reply.responses.iter().map(|r| (r.name.as_deref(), r.error_code)).collect::<Vec<_>>(),
        [
            (Some("a"), Code::NONE),
            (Some("b"), Code::NONE),
            (Some("c"), Code::INVALID_REQUEST),
            (None, Code::INVALID_REQUEST),
            (None, Code::UNKNOWN_TOPIC_ID),
            (Some("d"), Code::INVALID_REQUEST),
        ]
    );
    assert!(cluster.image.topics().map(|topic| &*topic.name).eq(["c", "d"]));
}

#[test]
fn deletion_can_be_switched_off() {
    let mut cluster = Cluster::new(&[("delete.topic.enable", "false")]);
    cluster.create(topic("t", 1, &[]));
    assert_eq!(cluster.delete("t"), Code::TOPIC_DELETION_DISABLED);
    let request = DeleteTopicsRequest { topic_names: vec!["t".into()], ..Default::default() };
    let reply = cluster.run(|image, context| delete_topics(image, context, &request, 2));
    assert_eq!((reply.responses[0].error_code, cluster.log.len()), (Code::INVALID_REQUEST, 1));
}

#[test]
fn topics_are_created_on_first_mention_if_the_broker_allows() {
    let names = ["t", "t", "a/b", OFFSETS_TOPIC].map(Str::from).into();
    let request = crate::protocol::peer::AutoCreateRequest { names, internal: false };
    let refusals = |cluster: &mut Cluster| -> Vec<_> {
        let refused = cluster.run(|image, context| auto_create_topics(image, context, &request));
        refused.topics.iter().map(|refusal| refusal.error_code).collect()
    };
    let mut cluster = Cluster::new(&[("num.partitions", "4")]);
    assert_eq!(refusals(&mut cluster), [Code::INVALID_TOPIC_EXCEPTION]);
    assert_eq!(cluster.image.topic("t").unwrap().partitions.len(), 4);
    assert!(cluster.image.topic(OFFSETS_TOPIC).unwrap().internal);

    let mut cluster = Cluster::new(&[("auto.create.topics.enable", "false")]);
    assert_eq!(refusals(&mut cluster)[0], Code::UNKNOWN_TOPIC_OR_PARTITION);
    assert!(cluster.log.is_empty());
}

#[test]
fn the_offsets_topic_is_safe_from_defaults_and_from_clients() {
    let mut cluster = Cluster::new(&[("durability", "relaxed"), ("max.partitions", "1")]);
    for _ in 0..2 {
        cluster.create_internal_topics();
    }
    assert_eq!(cluster.delete(OFFSETS_TOPIC), Code::INVALID_REQUEST);
    assert_eq!(grow(&mut cluster, OFFSETS_TOPIC, 51, None), Code::INVALID_REQUEST);
    assert_eq!((cluster.log.len(), cluster.image.partition_count()), (2, 100));
    let config = &cluster.image.topic(OFFSETS_TOPIC).unwrap().config;
    assert_eq!((config.durability, config.segment_bytes), (Durability::Fsync, 100 << 20));
    assert!(config.cleanup_compact && !config.cleanup_delete);
}
