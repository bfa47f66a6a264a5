//! The settings that a cluster's nodes share, and changes to them while they run.

use kafka_protocol::messages::describe_configs_request::DescribeConfigsResource;
use kafka_protocol::messages::incremental_alter_configs_request::{
    AlterConfigsResource, AlterableConfig,
};
use kafka_protocol::messages::{DescribeConfigsRequest, IncrementalAlterConfigsRequest};
use serde_json::json;

use super::{form, free_address, lone, member, produce, start_all, until_whole, voters};
use crate::cli::Cli;
use crate::support::{Broker, Launch, assert_error, wait_for};

const TOPIC: i8 = 2;
pub const BROKER: i8 = 4;
const LOGGERS: i8 = 8;

/// A setting's value and source, and then those of its synonyms, as `VALUE/SOURCE`.
fn described(broker: &Broker, (kind, name): (i8, &str), key: &str) -> String {
    let resource = DescribeConfigsResource::default()
        .with_resource_type(kind)
        .with_resource_name(name.to_owned().into())
        .with_configuration_keys(Some(vec![key.to_owned().into()]));
    let request = DescribeConfigsRequest::default()
        .with_resources(vec![resource])
        .with_include_synonyms(true);
    let result = broker.client().call_version(4, &request).results.remove(0);
    let lines = result.configs.iter().flat_map(|it| {
        let synonyms = it.synonyms.iter().skip(1).map(|it| (&it.value, it.source));
        [(&it.value, it.config_source)].into_iter().chain(synonyms)
    });
    let lines = lines.map(|(value, source)| format!("{}/{source}", value.as_deref().unwrap()));
    lines.collect::<Vec<_>>().join(" ")
}

fn until_described(brokers: &[Broker], resource: (i8, &str), key: &str, expected: &str) {
    for broker in brokers {
        wait_for(expected, || (described(broker, resource, key) == expected).then_some(()));
    }
}

/// Sets a setting, or deletes it if there is no value, and gives the error code.
pub fn alter(broker: &Broker, (kind, name): (i8, &str), key: &str, value: Option<&str>) -> i16 {
    let config = AlterableConfig::default()
        .with_name(key.to_owned().into())
        .with_config_operation(value.is_none().into())
        .with_value(value.map(|it| it.to_owned().into()));
    let resource = AlterConfigsResource::default()
        .with_resource_type(kind)
        .with_resource_name(name.to_owned().into())
        .with_configs(vec![config]);
    let request = IncrementalAlterConfigsRequest::default().with_resources(vec![resource]);
    broker.client().call_version(1, &request).responses[0].error_code
}

#[test]
fn one_node_with_a_short_retention_deletes_nothing_until_every_node_has_it() {
    let voters = voters();
    let eager = || lone().set("log.retention.check.interval.ms", "20");
    let launches = [(1, "1"), (2, "-1"), (3, "-1")]
        .map(|(id, retention)| member(eager(), id, &voters).set("retention.ms", retention));
    let mut brokers = start_all(&launches);
    let cli = Cli::at(brokers[0].address());
    until_whole(&cli, 3);
    cli.run("topic create t --partitions 1 --replication-factor 3");
    cli.run("topic create brief --partitions 3 --replication-factor 3 --set retention.ms=1");
    produce(&cli, "kept\n");
    // Each node leads one of these, so each has enforced retention since the record was written.
    for partition in 0..3 {
        cli.spawn(&format!("produce brief --partition {partition}"), "gone\n").succeeds();
    }
    let is_emptied = |topic: &str| {
        let described = cli.json(&format!("topic describe {topic}"));
        described["partitions"].as_array().unwrap().iter().all(|it| it["start_offset"] == 1)
    };
    wait_for("retention", || is_emptied("brief").then_some(()));
    assert!(!is_emptied("t"), "one node has deleted what the others keep");
    until_described(&brokers, (TOPIC, "t"), "retention.ms", "-1/4 604800000/5");
    assert!(brokers[0].log().contains("log.retention.ms"), "the node has not said so");

    for index in [1, 2] {
        assert!(!is_emptied("t"));
        brokers.remove(index).stop();
        brokers.insert(index, launches[index].clone().set("retention.ms", "1").start());
        until_whole(&cli, 3);
    }
    wait_for("the new default", || is_emptied("t").then_some(()));
}

#[test]
fn a_node_that_is_added_without_acls_enforces_the_clusters() {
    let voters = voters();
    let closed = || lone().set("acl.enable", "true").set("super.users", "User:ANONYMOUS");
    let launches = [1, 2, 3].map(|id| member(closed(), id, &voters));
    let brokers = start_all(&launches);
    let cli = Cli::at(brokers[0].address());
    let topic = brokers[0].client().create_topic("t", 1, &[]);
    cli.run("acl allow ANONYMOUS describe --topic t");
    let fourth = member(lone(), 4, &voters).flag("--peer-listen", &free_address()).start();
    assert_eq!(described(&fourth, (BROKER, "4"), "acl.enable"), "true/4 false/5");

    // A connection that is open already is held to the change too.
    let mut client = fourth.client();
    assert_eq!(client.describe("t").error_code, 0);
    assert_eq!(alter(&fourth, (BROKER, ""), "super.users", Some("User:admin")), 0);
    assert_error!(client.call(&topic.deletion()).responses[0].error_code, TopicAuthorizationFailed);
    assert!(fourth.log().contains("acl.enable"), "the node has not said so");
}

#[test]
fn editing_every_file_undoes_a_live_change_that_has_locked_everyone_out() {
    let launch = Launch::new().set("acl.enable", "true").set("super.users", "User:ANONYMOUS");
    let broker = launch.start();
    assert_eq!(alter(&broker, (BROKER, ""), "super.users", Some("User:nobody")), 0);
    assert_error!(alter(&broker, (BROKER, ""), "super.users", None), ClusterAuthorizationFailed);
    broker.stop();
    let broker = launch.set("super.users", "User:ANONYMOUS;User:ann").start();
    assert_eq!(described(&broker, (BROKER, ""), "super.users"), "");
    Cli::of(broker).run("topic create t");
}

#[test]
fn defaults_change_live_for_the_cluster_or_for_a_node_and_outlast_a_restart() {
    let (_, launches, mut brokers) = form();
    let cli = Cli::at(brokers[0].address());
    cli.run("topic create t --partitions 1");
    let size = "max.message.bytes";
    assert_eq!(alter(&brokers[1], (BROKER, ""), "message.max.bytes", Some("200")), 0);
    until_described(&brokers, (TOPIC, "t"), size, "200/3 1048588/5");
    until_described(&brokers, (BROKER, ""), "message.max.bytes", "200/3");
    cli.spawn("produce t", "x".repeat(300)).fails_with("MESSAGE_TOO_LARGE");

    assert_eq!(alter(&brokers[0], (BROKER, "3"), "message.max.bytes", Some("900")), 0);
    until_described(&brokers[2..], (BROKER, "3"), "message.max.bytes", "900/2 200/3 1048588/5");
    until_described(&brokers[..2], (TOPIC, "t"), size, "200/3 1048588/5");
    brokers.remove(2).kill();
    brokers.push(launches[2].start());
    assert_eq!(described(&brokers[2], (TOPIC, "t"), size), "900/2 200/3 1048588/5");
    assert_eq!(alter(&brokers[0], (BROKER, ""), "message.max.bytes", None), 0);
    until_described(&brokers[..2], (TOPIC, "t"), size, "1048588/5");
    cli.spawn("produce t", "x".repeat(300)).succeeds();

    let refused = |name, key, value| alter(&brokers[0], (BROKER, name), key, Some(value));
    assert_error!(refused("2", "log.retention.ms", "1"), InvalidRequest);
    // Too small a value of these would keep out the request that undoes it.
    for key in
        ["socket.request.max.bytes", "connections.max.idle.ms", "connection.handshake.timeout.ms"]
    {
        assert_error!(refused("", key, "1"), InvalidRequest);
    }
    assert_error!(refused("", "log.retention.ms", "soon"), InvalidConfig);
    assert_error!(refused("", "group.min.session.timeout.ms", "2h"), InvalidConfig);
    assert_error!(refused("", "acl.enable", "true"), InvalidConfig);
}

#[test]
fn the_command_line_shows_and_changes_the_settings() {
    let cli = Cli::of(Launch::new().set("num.partitions", "2").start());
    cli.run("cluster config --set retention.ms=1h --set group.max.size=5");
    cli.run("cluster config --node 1 --set fetch.max.bytes=1MiB");
    cli.run("cluster config --unset group.max.size");
    let shown = cli.json("cluster config --node 1");
    let find = |name: &str| shown.as_array().unwrap().iter().find(|it| it["name"] == name).cloned();
    for (name, value, source) in [
        ("log.retention.ms", "3600000", "cluster"),
        ("fetch.max.bytes", "1048576", "node"),
        ("num.partitions", "2", "file"),
    ] {
        assert_eq!(find(name), Some(json!({ "name": name, "value": value, "source": source })));
    }
    assert_eq!(find("group.max.size"), None);
    assert!(cli.run("cluster config --all").contains("group.max.size"));
    cli.refuses("cluster config --set retension.ms=1", "the nearest is retention.ms");
}

#[test]
fn a_log_level_changes_live() {
    let broker = Launch::new().start();
    let is_logged = || {
        let mut client = broker.client();
        client.write(&(-1_i32).to_be_bytes()).unwrap();
        assert!(client.is_closed_by_broker());
        broker.log().contains("closed a connection")
    };
    assert_eq!(described(&broker, (LOGGERS, "1"), "corelog.server"), "INFO/6");
    assert_eq!(alter(&broker, (LOGGERS, "1"), "root", Some("ERROR")), 0);
    assert_eq!(described(&broker, (LOGGERS, "1"), "corelog.server"), "ERROR/6");
    assert!(!is_logged());
    assert_eq!(alter(&broker, (LOGGERS, "1"), "corelog.server", Some("DEBUG")), 0);
    wait_for("a line in the log", || is_logged().then_some(()));
    assert_eq!(described(&broker, (LOGGERS, "1"), "corelog.storage"), "ERROR/6");
    assert_eq!(alter(&broker, (LOGGERS, "1"), "corelog.server", None), 0);
    assert_eq!(described(&broker, (LOGGERS, "1"), "corelog.server"), "ERROR/6");
    assert_error!(alter(&broker, (LOGGERS, "1"), "kafka.log", Some("DEBUG")), InvalidConfig);
    assert_error!(alter(&broker, (LOGGERS, "1"), "root", Some("LOUD")), InvalidConfig);
    assert_error!(alter(&broker, (LOGGERS, "2"), "root", Some("INFO")), InvalidRequest);
}

#[test]
fn three_nodes_keep_three_copies_and_need_two_by_default() {
    let (_, _, brokers) = form();
    let cli = Cli::at(brokers[0].address());
    produce(&cli, "a\n");
    assert_eq!(cli.run("consume t --group g --count 1"), "a\n");
    for topic in ["t", "__consumer_offsets"] {
        assert_eq!(cli.json(&format!("topic describe {topic}"))["replication_factor"], 3);
        until_described(&brokers, (TOPIC, topic), "min.insync.replicas", "2/5");
    }
    assert_eq!(described(&brokers[0], (BROKER, "1"), "default.replication.factor"), "3/5");
    cli.run("cluster config --set default.replication.factor=1 --set min.insync.replicas=1");
    assert_eq!(cli.json("topic create u")["replication_factor"], 1);
    until_described(&brokers, (TOPIC, "t"), "min.insync.replicas", "1/3 2/5");
}
