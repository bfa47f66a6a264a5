//! A consumer group's own settings, and the times that they govern.

use kafka_protocol::ResponseError;
use kafka_protocol::messages::describe_configs_request::DescribeConfigsResource;
use kafka_protocol::messages::incremental_alter_configs_request::{
    AlterConfigsResource, AlterableConfig,
};
use kafka_protocol::messages::{
    ConsumerGroupHeartbeatRequest, ConsumerGroupHeartbeatResponse, DescribeConfigsRequest,
    FindCoordinatorRequest, GroupId, IncrementalAlterConfigsRequest,
};

use super::{Server, new_topic, unique_name};
use crate::support::{Client, Launch, Topic, assert_error, wait_for};

const GROUP: i8 = 32;
const HEARTBEAT: &str = "consumer.heartbeat.interval.ms";

fn set(client: &mut Client, group: &str, name: &'static str, value: &'static str) -> i16 {
    let config = AlterableConfig::default().with_name(name.into()).with_value(Some(value.into()));
    let resource = AlterConfigsResource::default()
        .with_resource_type(GROUP)
        .with_resource_name(group.to_owned().into())
        .with_configs(vec![config]);
    let request = IncrementalAlterConfigsRequest::default().with_resources(vec![resource]);
    client.call_version(1, &request).responses[0].error_code
}

/// The value of the heartbeat's interval, and its source.
fn describe(client: &mut Client, group: &str) -> (String, i8) {
    let resource = DescribeConfigsResource::default()
        .with_resource_type(GROUP)
        .with_resource_name(group.to_owned().into())
        .with_configuration_keys(Some(vec![HEARTBEAT.into()]));
    let request = DescribeConfigsRequest::default().with_resources(vec![resource]);
    let config = client.call_version(4, &request).results.remove(0).configs.remove(0);
    (config.value.unwrap().to_string(), config.config_source)
}

/// Epoch 0 joins, and -1 leaves.
fn heartbeat(
    client: &mut Client,
    (group, topic): (&str, &Topic),
    member: &'static str,
    epoch: i32,
) -> ConsumerGroupHeartbeatResponse {
    let request = ConsumerGroupHeartbeatRequest::default()
        .with_group_id(GroupId(group.to_owned().into()))
        .with_member_id(member.into())
        .with_member_epoch(epoch)
        .with_rebalance_timeout_ms(60_000)
        .with_subscribed_topic_names(Some(vec![topic.name.clone()]))
        .with_topic_partitions(Some(Vec::new()));
    let response = wait_for("the coordinator", || {
        client
            .call_version(3, &FindCoordinatorRequest::default().with_key(group.to_owned().into()));
        let response = client.call_version(1, &request);
        ResponseError::try_from_code(response.error_code)
            .is_none_or(|it| !it.is_retriable())
            .then_some(response)
    });
    assert_eq!(response.error_code, 0, "{response:?}");
    response
}

#[test]
fn a_group_has_its_own_times_within_the_broker_s_bounds() {
    let server = Server::start();
    let (mut client, group, other) = (server.client(), unique_name(), unique_name());
    let topic = new_topic(&mut client, 1, &[]);
    assert_error!(set(&mut client, &group, HEARTBEAT, "16000"), InvalidConfig);
    assert_error!(set(&mut client, &group, "consumer.heartbeat.ms", "6000"), InvalidConfig);
    assert_eq!(set(&mut client, &group, HEARTBEAT, "6000"), 0);
    wait_for("the change", || (describe(&mut client, &group) == ("6000".into(), 8)).then_some(()));
    let intervals = [group, other]
        .map(|it| heartbeat(&mut client, (&it, &topic), "a", 0).heartbeat_interval_ms);
    assert_eq!(intervals, [6000, 5000]);
}

#[test]
fn a_group_s_settings_outlast_a_kill() {
    let launch = Launch::new();
    let broker = launch.start();
    assert_eq!(set(&mut broker.client(), "g", HEARTBEAT, "7000"), 0);
    broker.kill();
    assert_eq!(describe(&mut launch.start().client(), "g").0, "7000");
}

#[test]
fn the_first_member_of_a_group_that_has_just_emptied_gets_its_partitions_at_once() {
    let broker = Launch::new().set("group.consumer.assignment.interval.ms", "10min").start();
    let mut client = broker.client();
    let topic = new_topic(&mut client, 2, &[]);
    for member in ["a", "b"] {
        let assignment = heartbeat(&mut client, ("g", &topic), member, 0).assignment.unwrap();
        assert_eq!(assignment.topic_partitions[0].partitions.len(), 2, "{member}");
        heartbeat(&mut client, ("g", &topic), member, -1);
    }
}
