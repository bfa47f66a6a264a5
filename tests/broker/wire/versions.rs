//! Version negotiation, and that every advertised version works.

use std::ops::RangeInclusive;

use bytes::Buf;
use kafka_protocol::messages::offset_for_leader_epoch_request::{
    OffsetForLeaderPartition, OffsetForLeaderTopic,
};
use kafka_protocol::messages::*;
use kafka_protocol::protocol::{Decodable, Request};

use super::{Server, scenario, unique_name};
use crate::support::{Client, LATEST, assert_error, batch, creation, frame, metadata_request};

fn advertised(client: &mut Client, key: i16) -> RangeInclusive<i16> {
    let apis = client.call(&api_versions_request()).api_keys;
    let api = apis.iter().find(|api| api.api_key == key).expect("the API is advertised");
    api.min_version..=api.max_version
}

/// The advertised versions that the test client can speak.
fn shared_versions<R: Request>(client: &mut Client) -> RangeInclusive<i16> {
    let theirs = advertised(client, R::KEY);
    let shared = R::VERSIONS.min.max(*theirs.start())..=R::VERSIONS.max.min(*theirs.end());
    assert!(!shared.is_empty());
    shared
}

fn api_versions_request() -> ApiVersionsRequest {
    ApiVersionsRequest::default()
        .with_client_software_name("test".into())
        .with_client_software_version("1".into())
}

#[test]
fn the_versions_that_clients_look_for_are_advertised() {
    let server = Server::start();
    let mut client = server.client();
    let needs: [(ApiKey, &[i16]); 8] = [
        // Without Produce 0 or FindCoordinator 0, older librdkafka quietly stops compressing.
        (ApiKey::Produce, &[0, 3, 7, 13]),
        (ApiKey::FindCoordinator, &[0]),
        (ApiKey::Fetch, &[4, 10, 13]),
        (ApiKey::ListOffsets, &[1, 7]),
        (ApiKey::Metadata, &[0, 1, 6, 12]),
        (ApiKey::InitProducerId, &[0]),
        (ApiKey::CreateTopics, &[2]),
        (ApiKey::DeleteTopics, &[1]),
    ];
    for (key, versions) in needs {
        let range = advertised(&mut client, key as i16);
        assert!(versions.iter().all(|version| range.contains(version)), "{key:?} has {range:?}");
    }
}

#[test]
fn api_versions_from_the_future_gets_a_version_0_answer_and_may_retry() {
    let server = Server::start();
    let mut client = server.client();
    // Key 18, version 999, correlation id 7, no client id, no tags, and a body of unknown shape.
    client.write(&frame(&[0, 18, 3, 231, 0, 0, 0, 7, 255, 255, 0, 1, 2, 3])).unwrap();

    let mut payload = client.read_frame().unwrap();
    assert_eq!(payload.get_i32(), 7);
    let response = ApiVersionsResponse::decode(&mut payload, 0).unwrap();
    assert_eq!(payload.len(), 0);
    assert_error!(response.error_code, UnsupportedVersion);
    let [own] = &response.api_keys[..] else { panic!("expected one entry: {response:?}") };
    assert_eq!(own.api_key, ApiKey::ApiVersions as i16);
    assert_eq!(own.min_version..=own.max_version, advertised(&mut client, own.api_key));
}

#[test]
fn the_api_versions_header_has_no_tags_at_any_version() {
    let server = Server::start();
    let mut client = server.client();
    for version in shared_versions::<ApiVersionsRequest>(&mut client) {
        let (request, _) = client.encode(version, &api_versions_request());
        client.write(&request).unwrap();
        let mut body = client.read_frame().unwrap().split_off(4);
        let response = ApiVersionsResponse::decode(&mut body, version).unwrap();
        assert_eq!((response.error_code, body.len()), (0, 0), "version {version}");
        assert!(response.api_keys.len() >= 10, "version {version}");
    }
}

#[test]
fn every_version_of_produce_is_read_by_every_version_of_fetch_and_list_offsets() {
    let (_server, mut client, topic) = scenario(1);
    let mut written = Vec::new();
    for version in shared_versions::<ProduceRequest>(&mut client) {
        let request = topic.produce([(0, batch::of([version.to_string()]))]);
        let response = &client.call_version(version, &request).responses[0].partition_responses[0];
        assert_eq!((response.error_code, response.base_offset), (0, written.len() as i64));
        written.push(Some(version.to_string().into()));
    }
    for version in shared_versions::<FetchRequest>(&mut client) {
        let response = client.call_version(version, &topic.fetch([(0, 0)]));
        let records = batch::records(&response.responses[0].partitions[0].records);
        let values: Vec<_> = records.into_iter().map(|record| record.value).collect();
        assert_eq!(values, written, "version {version}");
    }
    for version in shared_versions::<ListOffsetsRequest>(&mut client) {
        let response = client.call_version(version, &topic.list_offsets([(0, LATEST)]));
        let offset = response.topics[0].partitions[0].offset;
        assert_eq!(offset, written.len() as i64, "version {version}");
    }
}

#[test]
fn every_version_of_metadata_describes_a_topic() {
    let (_server, mut client, topic) = scenario(3);
    for version in shared_versions::<MetadataRequest>(&mut client) {
        let response = client.call_version(version, &metadata_request(&[&topic.name]));
        let described = &response.topics[0];
        assert_eq!((described.error_code, described.partitions.len()), (0, 3), "version {version}");
        assert_eq!(described.partitions[0].leader_id, response.brokers[0].node_id);
    }
}

#[test]
fn every_version_creates_and_deletes_topics() {
    let server = Server::start();
    let mut client = server.client();
    for version in shared_versions::<CreateTopicsRequest>(&mut client) {
        let request = creation(&unique_name(), 1, &[]);
        assert_eq!(client.call_version(version, &request).topics[0].error_code, 0);
        assert_error!(
            client.call_version(version, &request).topics[0].error_code,
            TopicAlreadyExists
        );
    }
    for version in shared_versions::<DeleteTopicsRequest>(&mut client) {
        let topic = client.create_topic(&unique_name(), 1, &[]);
        let mut request = topic.deletion();
        if version >= 6 {
            let state = delete_topics_request::DeleteTopicState::default();
            request.topics.push(state.with_name(request.topic_names.pop()));
        }
        assert_eq!(client.call_version(version, &request).responses[0].error_code, 0);
        let again = client.call_version(version, &request);
        assert_error!(again.responses[0].error_code, UnknownTopicOrPartition, "version {version}");
    }
}

#[test]
fn every_version_of_init_producer_id_gives_a_new_id() {
    let server = Server::start();
    let mut client = server.client();
    let mut ids = vec![client.new_producer_id()];
    for version in shared_versions::<InitProducerIdRequest>(&mut client) {
        let request = InitProducerIdRequest::default().with_transactional_id(None);
        let response = client.call_version(version, &request);
        assert_eq!((response.error_code, response.producer_epoch), (0, 0), "version {version}");
        assert!(response.producer_id.0 >= 0 && !ids.contains(&response.producer_id.0));
        ids.push(response.producer_id.0);
    }
}

#[test]
fn every_version_of_offset_for_leader_epoch_finds_the_end_of_the_current_epoch() {
    let (_server, mut client, topic) = scenario(1);
    client.append(&topic, 0, batch::of(["a", "b"]));
    let epoch = client.describe(&topic.name).partitions[0].leader_epoch;
    for version in shared_versions::<OffsetForLeaderEpochRequest>(&mut client) {
        let mut ask = |current: i32, wanted: i32| {
            let partition = OffsetForLeaderPartition::default()
                .with_current_leader_epoch(current)
                .with_leader_epoch(wanted);
            let topic = OffsetForLeaderTopic::default()
                .with_topic(topic.name.clone())
                .with_partitions(vec![partition]);
            let request = OffsetForLeaderEpochRequest::default().with_topics(vec![topic]);
            let answer = client.call_version(version, &request).topics[0].partitions.remove(0);
            (answer.error_code, answer.leader_epoch, answer.end_offset)
        };
        assert_eq!(ask(epoch, epoch), (0, epoch, 2), "version {version}");
        assert_eq!(ask(-1, epoch + 1), (0, -1, -1), "version {version}");
        assert_error!(ask(epoch + 1, epoch).0, UnknownLeaderEpoch);
    }
}

#[test]
fn every_version_of_find_coordinator_names_a_broker_or_asks_for_a_retry() {
    let server = Server::start();
    let mut client = server.client();
    for version in shared_versions::<FindCoordinatorRequest>(&mut client) {
        let request = FindCoordinatorRequest::default();
        let (error_code, host, port) = if version < 4 {
            let found = client.call_version(version, &request.with_key("group".into()));
            (found.error_code, found.host, found.port)
        } else {
            let request = request.with_coordinator_keys(vec!["group".into()]);
            let found = client.call_version(version, &request).coordinators.remove(0);
            assert_eq!(&found.key, "group");
            (found.error_code, found.host, found.port)
        };
        match error_code {
            0 => assert_eq!(format!("{host}:{port}"), server.address),
            _ => assert_error!(error_code, CoordinatorNotAvailable, "version {version}"),
        }
    }
}
