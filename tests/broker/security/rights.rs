//! What a connected client keeps, loses and gains as its rights change.

use corelog::client::Connection;
use corelog::protocol::{self as p, Uuid};

use super::{cli_as, connect, login, wait_until_parked, with_users};
use crate::cli::Cli;
use crate::support::{Broker, PATIENCE};

const DENIED: &str = "AUTHORIZATION_FAILED";

fn it() -> p::Str {
    "it".into()
}

/// A broker with the topic "it", its super user, and a user with no rights yet.
fn start() -> (Broker, Cli, Connection) {
    let launch = with_users("SASL_PLAINTEXT")
        .cores(1)
        .set("memory", "64MiB")
        .set("group.consumer.assignment.interval.ms", "0")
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
    let (broker, admin, mut ann) = start();
    admin.run("acl allow ann read --topic it");
    let partition = some!(fetch::FetchPartition { partition_max_bytes: 1000 });
    let topics = vec![some!(fetch::FetchTopic { topic: it(), partitions: vec![partition] })];
    let request = some!(fetch::FetchRequest { min_bytes: 1, max_wait_ms: 600_000, topics: topics });
    let parked = std::thread::spawn(move || format!("{:?}", ann.call(&request, PATIENCE).unwrap()));
    wait_until_parked(&broker);
    admin.run("acl remove ann read --topic it");
    admin.spawn("produce it", "private\n").succeeds();
    let reply = parked.join().unwrap();
    assert!(reply.contains(DENIED) && !reply.contains("private"), "{reply}");
}

/// A member of the group "g", which takes whatever it is given.
struct Member {
    connection: Connection,
    request: p::consumer_group_heartbeat::ConsumerGroupHeartbeatRequest,
}

impl Member {
    fn join(broker: &Broker, user: &str, regex: &str, names: &[&str]) -> Self {
        let mut connection = connect(broker.address(), &login(user));
        let find = some!(find_coordinator::FindCoordinatorRequest { key: "g".into() });
        connection.call(&find, PATIENCE).unwrap();
        let mut request = some!(consumer_group_heartbeat::ConsumerGroupHeartbeatRequest {
            group_id: "g".into(),
            member_id: user.into(),
            rebalance_timeout_ms: 60_000,
            topic_partitions: Some(Vec::new()),
            subscribed_topic_regex: Some(regex.into()),
            subscribed_topic_names: Some(names.iter().map(|it| (*it).into()).collect()),
        });
        (request.instance_id, request.rack_id, request.server_assignor) = Default::default();
        Self { connection, request }
    }

    /// How many partitions it has after a heartbeat.
    fn beat(&mut self) -> usize {
        let reply = self.connection.call(&self.request, PATIENCE).unwrap();
        assert_eq!(reply.error_code, p::ErrorCode::NONE);
        self.request.member_epoch = reply.member_epoch;
        let owned = reply.assignment.unwrap().topic_partitions;
        self.request.topic_partitions.insert(owned).iter().map(|it| it.partitions.len()).sum()
    }
}

#[track_caller]
fn assert_shares<const N: usize>(members: &mut [Member; N], expected: [usize; N]) {
    let mut round = || members.each_mut().map(Member::beat);
    let rounds = Vec::from_iter((0..6).map(|_| round()));
    assert_eq!(rounds[5], expected, "{rounds:?}");
}

#[test]
fn a_member_is_assigned_only_what_it_may_read_as_its_rights_change() {
    for (regex, names) in [("wi.*", &[][..]), ("", &["wide"])] {
        let (broker, admin, _) = start();
        admin.run("topic create wide --partitions 4");
        admin.run("acl allow ann read --group g");
        if regex.is_empty() {
            admin.run("acl allow ann describe --topic wide");
        }
        let mut members = ["admin", "ann"].map(|user| Member::join(&broker, user, regex, names));
        assert_shares(&mut members, [4, 0]);
        admin.run("acl allow ann read --topic wide");
        assert_shares(&mut members, [2, 2]);
        admin.run("acl remove ann read --topic wide");
        assert_shares(&mut members, [4, 0]);
    }
}

#[test]
fn a_lone_member_gets_a_topic_that_it_names_so_that_its_fetch_says_what_it_lacks() {
    let (broker, admin, _) = start();
    admin.run("topic create wide --partitions 4");
    admin.run("acl allow ann read --group g");
    admin.run("acl allow ann describe --topic it");
    assert_shares(&mut [Member::join(&broker, "ann", "wi.*", &["it"])], [1]);
}

#[test]
fn denials_are_logged_escaped_and_at_a_bounded_rate_and_a_filtered_list_is_none() {
    let (broker, _admin, mut ann) = start();
    let lines = || broker.log().matches("denied a request").count();
    ann.call(&some!(metadata::MetadataRequest { topics: None }), PATIENCE).unwrap();
    assert_eq!(lines(), 0);
    let request = some!(heartbeat::HeartbeatRequest { group_id: "a\nforged\x1b[2J".into() });
    (0..500).for_each(|_| _ = ann.call(&request, PATIENCE).unwrap());
    let log = broker.log();
    assert!(log.contains("User:ann") && log.contains(r"a\nforged"), "{log}");
    assert!(!log.contains("\nforged") && !log.contains('\x1b') && (1..100).contains(&lines()));
}

#[test]
fn every_right_on_the_cluster_is_enough_to_delete_a_topic() {
    let (_broker, admin, mut ann) = start();
    admin.run("acl allow ann all --cluster");
    let topics = vec![some!(delete_topics::DeleteTopicState { name: Some(it()) })];
    let request = some!(delete_topics::DeleteTopicsRequest { topics: topics, timeout_ms: 9000 });
    assert_eq!(ann.call(&request, PATIENCE).unwrap().responses[0].error_code, p::ErrorCode::NONE);
}

#[test]
fn an_open_connection_and_a_running_coordinator_follow_changed_settings() {
    let (broker, admin, _) = start();
    admin.run("topic create wide --partitions 4");
    admin.run("acl allow ann read --group g");
    let mut members = ["admin", "ann"].map(|user| Member::join(&broker, user, "wi.*", &[]));
    assert_shares(&mut members, [4, 0]);
    admin.run("cluster config --set super.users=User:admin;User:ann");
    assert_shares(&mut members, [2, 2]);
    let list = some!(metadata::MetadataRequest { topics: None });
    let topics = members[1].connection.call(&list, PATIENCE).unwrap().topics;
    assert!(topics.iter().any(|it| it.name.as_deref() == Some("wide")));
}
