//! Versions that are older than an error code get one that they know, and that they retry on.

use kafka_protocol::messages::DeleteRecordsRequest;
use kafka_protocol::messages::delete_records_request::{
    DeleteRecordsPartition, DeleteRecordsTopic,
};

use crate::support::{LATEST, Launch, batch};

const NOT_LEADER: i16 = 6;
const STORAGE: i16 = 56;

#[test]
fn a_missing_drive_is_a_change_of_leader_to_versions_that_know_no_storage_error() {
    let launch = Launch::new();
    let broker = launch.clone().flag("--data-dir", "second").start();
    let topic = broker.client().create_topic("t", 8, &[]);
    broker.stop();
    let broker = launch.start();
    let mut client = broker.client();
    let lost = (0..8).find(|it| client.fetch(&topic, *it, 0).error_code != 0).unwrap();

    let fetch = topic.fetch([(lost, 0)]);
    let codes = [4, 5, 6].map(|it| client.call_version(it, &fetch).responses.remove(0));
    assert_eq!(codes.map(|it| it.partitions[0].error_code), [NOT_LEADER, NOT_LEADER, STORAGE]);

    let produce = topic.produce([(lost, batch::of(["a"]))]);
    let codes = [3, 4].map(|it| client.call_version(it, &produce).responses.remove(0));
    assert_eq!(codes.map(|it| it.partition_responses[0].error_code), [NOT_LEADER, STORAGE]);

    let list = topic.list_offsets([(lost, LATEST)]);
    let codes = [1, 2, 3].map(|it| client.call_version(it, &list).topics.remove(0));
    assert_eq!(codes.map(|it| it.partitions[0].error_code), [NOT_LEADER, NOT_LEADER, STORAGE]);

    let partitions = vec![DeleteRecordsPartition::default().with_partition_index(lost)];
    let topics = DeleteRecordsTopic::default().with_name(topic.name).with_partitions(partitions);
    let delete = DeleteRecordsRequest::default().with_topics(vec![topics]);
    let codes = [0, 1].map(|it| client.call_version(it, &delete).topics.remove(0));
    assert_eq!(codes.map(|it| it.partitions[0].error_code), [NOT_LEADER, STORAGE]);
}
