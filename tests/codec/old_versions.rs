//! Versions that clients still send but that Kafka 4, and so the other codec, has dropped.

use std::fmt::Debug;

use corelog::protocol::create_topics::{
    CreatableTopic, CreatableTopicResult, CreateTopicsRequest, CreateTopicsResponse,
};
use corelog::protocol::delete_topics::{DeletableTopicResult, DeleteTopicsResponse};
use corelog::protocol::describe_configs::DescribeConfigsResourceResult;
use corelog::protocol::offset_commit::{
    OffsetCommitRequest, OffsetCommitRequestPartition, OffsetCommitRequestTopic,
};
use corelog::protocol::offset_for_leader_epoch::EpochEndOffset;
use corelog::protocol::{ErrorCode, Message, Version};

use crate::support::hex;

fn assert_layout<M: Message + Debug + PartialEq>(message: M, version: i16, bytes: &str) {
    assert_eq!(message.to_bytes(Version::classic(version)), hex(bytes));
    assert_eq!(M::from_bytes(&hex(bytes), Version::classic(version)), Ok(message));
}

#[test]
fn create_topics_0_has_no_dry_run_message_or_throttle() {
    let topic = CreatableTopic {
        name: "t".into(),
        num_partitions: 3,
        replication_factor: 1,
        ..Default::default()
    };
    let request = CreateTopicsRequest { topics: vec![topic], timeout_ms: 9, ..Default::default() };
    assert_layout(request, 0, "00000001 000174 00000003 0001 00000000 00000000 00000009");

    let error_code = ErrorCode::TOPIC_ALREADY_EXISTS;
    let topics = vec![CreatableTopicResult { name: "t".into(), error_code, ..Default::default() }];
    let response = CreateTopicsResponse { topics, ..Default::default() };
    assert_layout(response.clone(), 0, "00000001 000174 0024");
    assert_layout(response, 1, "00000001 000174 0024 0000");
}

#[test]
fn delete_topics_0_has_no_throttle() {
    let responses = vec![DeletableTopicResult { name: Some("t".into()), ..Default::default() }];
    assert_layout(
        DeleteTopicsResponse { responses, throttle_time_ms: 0 },
        0,
        "00000001 000174 0000",
    );
}

#[test]
fn offset_commit_1_has_a_timestamp_for_each_partition() {
    let partitions = vec![OffsetCommitRequestPartition {
        partition_index: 2,
        committed_offset: 5,
        commit_timestamp: 9,
        committed_metadata: None,
        ..Default::default()
    }];
    let request = OffsetCommitRequest {
        group_id: "g".into(),
        generation_id_or_member_epoch: 4,
        member_id: "m".into(),
        topics: vec![OffsetCommitRequestTopic {
            name: "t".into(),
            partitions,
            ..Default::default()
        }],
        ..Default::default()
    };
    let bytes = "000167 00000004 00016d 00000001 000174 00000001 \
                 00000002 0000000000000005 0000000000000009 ffff";
    assert_layout(request, 1, bytes);
}

#[test]
fn describe_configs_0_has_a_default_flag_in_place_of_the_source() {
    let config = DescribeConfigsResourceResult {
        name: "k".into(),
        value: Some("v".into()),
        is_default: true,
        ..Default::default()
    };
    assert_layout(config, 0, "00016b 000176 00 01 00");
}

#[test]
fn offset_for_leader_epoch_0_does_not_echo_the_epoch() {
    let end = EpochEndOffset { partition: 2, end_offset: 5, ..Default::default() };
    assert_layout(end, 0, "0000 00000002 0000000000000005");
}
