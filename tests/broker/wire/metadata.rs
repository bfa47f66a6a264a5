//! Metadata, topic ids and leader epochs.

use kafka_protocol::messages::metadata_request::MetadataRequestTopic;
use kafka_protocol::messages::{MetadataRequest, MetadataResponse};

use super::{Server, scenario, unique_name, wait_for_leaders};
use crate::support::{LATEST, Topic, assert_error, batch, metadata_request, wait_for};

#[test]
fn null_means_all_topics_and_empty_means_none_except_in_version_0() {
    let (_server, mut client, topic) = scenario(1);
    let lists_it = |response: MetadataResponse| {
        response.topics.iter().any(|listed| listed.name.as_ref() == Some(&topic.name))
    };
    for version in [1, 12] {
        assert!(lists_it(
            client.call_version(version, &MetadataRequest::default().with_topics(None))
        ));
        assert_eq!(client.call_version(version, &metadata_request(&[])).topics, []);
    }
    assert!(lists_it(client.call_version(0, &metadata_request(&[]))));
}

#[test]
fn the_broker_is_the_controller_and_leads_every_partition() {
    let (server, mut client, topic) = scenario(3);
    let mut response = client.call(&metadata_request(&[&topic.name]));
    let [broker] = &response.brokers[..] else { panic!("expected one broker: {response:?}") };
    assert_eq!(format!("{}:{}", broker.host, broker.port), server.address);
    assert_eq!(response.controller_id, broker.node_id);
    assert_eq!(response.cluster_id.map(|id| id.len()), Some(22));

    let partitions = &mut response.topics[0].partitions;
    partitions.sort_by_key(|partition| partition.partition_index);
    assert_eq!(partitions.len(), 3);
    for (index, partition) in (0..).zip(partitions) {
        assert_eq!((partition.partition_index, partition.error_code), (index, 0));
        assert_eq!(partition.leader_id, broker.node_id);
        assert_eq!(partition.replica_nodes, [broker.node_id]);
        assert_eq!(partition.isr_nodes, [broker.node_id]);
        assert!(partition.leader_epoch >= 0);
    }
}

#[test]
fn a_topic_is_created_automatically_only_if_the_request_allows_it() {
    let server = Server::start();
    let mut client = server.client();
    let (refused, allowed) = (unique_name(), unique_name());
    assert_error!(client.describe(&refused).error_code, UnknownTopicOrPartition);

    let first_answer = client.call(&metadata_request(&[&allowed])).topics.remove(0);
    assert_error!(first_answer.error_code, UnknownTopicOrPartition);
    let created = wait_for("the topic", || {
        Some(client.describe(&allowed)).filter(|topic| topic.error_code == 0)
    });
    assert_eq!(created.partitions.len(), 1);
    assert_error!(client.describe(&refused).error_code, UnknownTopicOrPartition);
}

#[test]
fn a_topic_can_be_described_by_its_id() {
    let (_server, mut client, topic) = scenario(2);
    assert!(!topic.id.is_nil());
    assert_eq!(client.describe(&topic.name).topic_id, topic.id);
    let mut describe = |id| {
        let by_id = MetadataRequestTopic::default().with_topic_id(id).with_name(None);
        client.call(&MetadataRequest::default().with_topics(Some(vec![by_id]))).topics.remove(0)
    };
    let known = describe(topic.id);
    assert_eq!((known.name, known.partitions.len()), (Some(topic.name), 2));
    let unknown = describe(Topic::absent().id);
    assert_error!(unknown.error_code, UnknownTopicId);
    assert_eq!(unknown.topic_id, Topic::absent().id);
}

#[test]
fn produce_and_fetch_by_id_echo_the_id() {
    let (_server, mut client, topic) = scenario(1);
    let unknown = kafka_protocol::ResponseError::UnknownTopicId.code();
    for (topic, error_code) in [(topic, 0), (Topic::absent(), unknown)] {
        let produced = client.call_version(13, &topic.produce([(0, batch::of(["a"]))]));
        assert_eq!(produced.responses[0].topic_id, topic.id);
        assert_eq!(produced.responses[0].partition_responses[0].error_code, error_code);

        let fetched = client.call_version(13, &topic.fetch([(0, 0)]));
        assert_eq!(fetched.responses[0].topic_id, topic.id);
        assert_eq!(fetched.responses[0].partitions[0].error_code, error_code);
    }
}

#[test]
fn a_topic_made_again_has_a_new_id_and_none_of_the_old_records() {
    let (_server, mut client, old) = scenario(1);
    client.append(&old, 0, batch::of(["old"]));
    assert_eq!(client.call(&old.deletion()).responses[0].error_code, 0);
    wait_for("the deletion", || (client.describe(&old.name).error_code != 0).then_some(()));

    let new = client.create_topic(&old.name, 1, &[]);
    wait_for_leaders(&mut client, &new, 1);
    assert_ne!(new.id, old.id);
    assert_eq!(client.append(&new, 0, batch::of(["new"])), 0);
    assert_eq!(client.read_values(&new, 0), ["new"]);
    let stale = client.call_version(13, &old.fetch([(0, 0)]));
    assert_error!(stale.responses[0].partitions[0].error_code, UnknownTopicId);
}

#[test]
fn a_leader_epoch_in_a_request_is_checked_unless_it_is_minus_one() {
    let (_server, mut client, topic) = scenario(1);
    let epoch = client.describe(&topic.name).partitions[0].leader_epoch;
    let unknown = kafka_protocol::ResponseError::UnknownLeaderEpoch.code();
    for (sent, error_code) in [(-1, 0), (epoch, 0), (epoch + 1, unknown)] {
        let mut fetch = topic.fetch([(0, 0)]);
        fetch.topics[0].partitions[0].current_leader_epoch = sent;
        assert_eq!(client.call(&fetch).responses[0].partitions[0].error_code, error_code, "{sent}");

        let mut list = topic.list_offsets([(0, LATEST)]);
        list.topics[0].partitions[0].current_leader_epoch = sent;
        assert_eq!(client.call(&list).topics[0].partitions[0].error_code, error_code, "{sent}");
    }
}
