//! Creating and deleting topics, and the names that they may have.

use super::{Server, scenario, unique_name, wait_for_leaders};
use crate::support::{assert_error, batch, creation, metadata_request};

#[test]
fn illegal_names_are_refused() {
    let server = Server::start();
    let mut client = server.client();
    let too_long = "a".repeat(250);
    for name in ["", ".", "..", "../up", "a/b", "a\\b", "a b", "a\0b", "a\nb", "é", &too_long] {
        let created = client.try_create(&creation(name, 1, &[]));
        assert_error!(created.error_code, InvalidTopicException, "{name:?}");
        let described = client.call(&metadata_request(&[name])).topics.remove(0);
        assert_error!(described.error_code, InvalidTopicException, "{name:?}");
    }
}

#[test]
fn the_longest_name_and_odd_legal_ones_work() {
    let server = Server::start();
    let mut client = server.client();
    let unique = unique_name();
    for name in [format!("{unique:a<249}"), format!("..{unique}"), format!("-{unique}_A.log-0")] {
        let topic = client.create_topic(&name, 1, &[]);
        wait_for_leaders(&mut client, &topic, 1);
        client.append(&topic, 0, batch::of(["a"]));
        assert_eq!(client.read_values(&topic, 0), ["a"]);
        assert_eq!(client.call(&topic.deletion()).responses[0].error_code, 0);
    }
}

#[test]
fn a_topic_that_cannot_be_made_gets_kafkas_error() {
    let (_server, mut client, existing) = scenario(1);
    let name = unique_name();
    let mut error = |request| client.try_create(&request).error_code;
    assert_error!(error(creation(&existing.name, 1, &[])), TopicAlreadyExists);
    assert_error!(error(creation(&name, 0, &[])), InvalidPartitions);
    assert_error!(error(creation(&name, -2, &[])), InvalidPartitions);
    assert_error!(error(creation(&name, 1, &[("no.such.setting", "1")])), InvalidConfig);
    assert_error!(error(creation(&name, 1, &[("segment.bytes", "many")])), InvalidConfig);
    for replication_factor in [0, 2] {
        let mut request = creation(&name, 1, &[]);
        request.topics[0].replication_factor = replication_factor;
        assert_error!(error(request), InvalidReplicationFactor);
    }
    assert_ne!(error(creation(&name, i32::MAX, &[])), 0);
    assert_error!(client.describe(&name).error_code, UnknownTopicOrPartition);
}

#[test]
fn minus_one_asks_for_the_brokers_defaults() {
    let server = Server::start();
    let mut request = creation(&unique_name(), -1, &[]);
    request.topics[0].replication_factor = -1;
    let created = server.client().try_create(&request);
    assert_eq!((created.error_code, created.num_partitions, created.replication_factor), (0, 1, 1));
}

#[test]
fn validating_creates_nothing() {
    let server = Server::start();
    let mut client = server.client();
    let request = creation(&unique_name(), 1, &[]);
    assert_eq!(client.try_create(&request.clone().with_validate_only(true)).error_code, 0);
    assert_eq!(client.try_create(&request).error_code, 0);
}

#[test]
fn deleting_a_topic_answers_the_fetches_parked_on_it() {
    let (server, mut client, topic) = scenario(1);
    let parked = client.send(&topic.long_poll([(0, 0)])).unwrap();
    assert!(client.stays_silent());
    assert_eq!(server.client().call(&topic.deletion()).responses[0].error_code, 0);
    assert_ne!(client.receive(parked).unwrap().responses[0].partitions[0].error_code, 0);
}
