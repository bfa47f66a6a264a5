//! What a connected client keeps, loses and gains as its rights change.

use corelog::client::Connection;
use corelog::protocol::{self as p, Uuid};

use super::{cli_as, connect, login, with_users};
use crate::cli::Cli;
use crate::support::{Broker, PATIENCE, wait_for};

const DENIED: &str = "AUTHORIZATION_FAILED";

fn it() -> p::Str {
    "it".into()
}

/// A broker with the topic "it", its super user, and a user with no rights yet.
fn start() -> (Broker, Cli, Connection) {
    let launch = with_users("SASL_PLAINTEXT")
        .cores(1)
        .set("memory", "64MiB")
        .set("acl.enable", "true")
        .set("super.users", "User:admin");
    let broker = launch.start();
    let (admin, ann) =
        (cli_as(&launch, broker.address(), "admin"), connect(broker.address(), &login("ann")));
    admin.run("topic create it --partitions 1");
    (broker, admin, ann)
}

#[test]
fn an_open_fetch_session_loses_a_topic_with_its_acl_and_an_unknown_id_is_said_to_be_so() {
    let (_broker, admin, mut ann) = start();
    admin.run("acl allow ann read --topic it");
    let partition = some!(fetch::FetchPartition { partition_max_bytes: 1000 });
    let topic = some!(fetch::FetchTopic { topic: it(), partitions: vec![partition] });
    let opened = ann
        .call(&some!(fetch::FetchRequest { session_epoch: 0, topics: vec![topic] }), PATIENCE)
        .unwrap();
    assert_ne!(opened.session_id, 0);
    admin.run("acl remove ann read --topic it");
    admin.spawn("produce it", "private\n").succeeds();
    let next = some!(fetch::FetchRequest { session_id: opened.session_id, session_epoch: 1 });
    let next = format!("{:?}", ann.call(&next, PATIENCE).unwrap());
    assert!(next.contains(DENIED) && !next.contains("private"), "{next}");

    let topic = some!(delete_topics::DeleteTopicState { topic_id: Uuid([7; 16]) });
    let refused =
        ann.call(&some!(delete_topics::DeleteTopicsRequest { topics: vec![topic] }), PATIENCE);
    assert_eq!(refused.unwrap().responses[0].error_code, p::ErrorCode::UNKNOWN_TOPIC_ID);
}

#[test]
fn a_parked_fetch_gets_nothing_that_is_written_after_its_acl_has_gone() {
    let (_broker, admin, mut ann) = start();
    admin.run("acl allow ann read --topic it");
    let partition = some!(fetch::FetchPartition { partition_max_bytes: 1000 });
    let topics = vec![some!(fetch::FetchTopic { topic: it(), partitions: vec![partition] })];
    let request = some!(fetch::FetchRequest { min_bytes: 1, max_wait_ms: 600_000, topics: topics });
    let parked = std::thread::spawn(move || format!("{:?}", ann.call(&request, PATIENCE).unwrap()));
    admin.run("topic list");
    admin.run("acl remove ann read --topic it");
    admin.spawn("produce it", "private\n").succeeds();
    let reply = parked.join().unwrap();
    assert!(reply.contains(DENIED) && !reply.contains("private"), "{reply}");
}

#[test]
fn a_pattern_gains_a_topic_when_its_member_may_know_of_it() {
    let (_broker, admin, mut ann) = start();
    admin.run("acl allow ann read --group g");
    let mut beat = some!(consumer_group_heartbeat::ConsumerGroupHeartbeatRequest {
        group_id: "g".into(),
        member_id: "m".into()
    });
    (beat.instance_id, beat.rack_id, beat.server_assignor, beat.topic_partitions) =
        Default::default();
    (beat.subscribed_topic_names, beat.subscribed_topic_regex) = Default::default();
    let mut join = beat.clone();
    (join.rebalance_timeout_ms, join.topic_partitions) = (9000, Some(Vec::new()));
    join.subscribed_topic_regex = Some("i.*".into());
    let find = some!(find_coordinator::FindCoordinatorRequest {
        key: "g".into(),
        coordinator_keys: vec!["g".into()]
    });
    let joined = wait_for("a coordinator", || {
        ann.call(&find, PATIENCE).unwrap();
        Some(ann.call(&join, PATIENCE).unwrap()).filter(|it| it.error_code.is_ok())
    });
    assert_eq!(joined.assignment.unwrap().topic_partitions, []);
    beat.member_epoch = joined.member_epoch;
    let mut told =
        || ann.call(&beat, PATIENCE).unwrap().assignment.map(|it| it.topic_partitions.len());
    assert_eq!(told(), None);
    admin.run("acl allow ann read --topic it");
    assert_eq!([told(), told()], [Some(1), None]);
}

#[test]
fn every_right_on_the_cluster_is_enough_to_delete_a_topic() {
    let (_broker, admin, mut ann) = start();
    admin.run("acl allow ann all --cluster");
    let topics = vec![some!(delete_topics::DeleteTopicState { name: Some(it()) })];
    let request = some!(delete_topics::DeleteTopicsRequest { topics: topics, timeout_ms: 9000 });
    assert_eq!(ann.call(&request, PATIENCE).unwrap().responses[0].error_code, p::ErrorCode::NONE);
}
