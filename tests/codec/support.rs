//! What the tests share: the list of APIs, seeds, and frames as plain bytes.

use bytes::Bytes;
use corelog::protocol::{
    DecodeError, Encoder, Request, decode_request, encode_request, encode_response, split_request,
};
use fastrand::Rng;

pub const CORRELATION_ID: i32 = 0x0102_0304;
pub const CLIENT_ID: &str = "test";

/// Hands every API's module and request to a macro.
macro_rules! with_every_api {
    ($callback:ident) => {
        $callback! {
            produce::ProduceRequest
            fetch::FetchRequest
            list_offsets::ListOffsetsRequest
            metadata::MetadataRequest
            offset_commit::OffsetCommitRequest
            offset_fetch::OffsetFetchRequest
            find_coordinator::FindCoordinatorRequest
            join_group::JoinGroupRequest
            heartbeat::HeartbeatRequest
            leave_group::LeaveGroupRequest
            sync_group::SyncGroupRequest
            describe_groups::DescribeGroupsRequest
            list_groups::ListGroupsRequest
            sasl_handshake::SaslHandshakeRequest
            api_versions::ApiVersionsRequest
            create_topics::CreateTopicsRequest
            delete_topics::DeleteTopicsRequest
            delete_records::DeleteRecordsRequest
            init_producer_id::InitProducerIdRequest
            offset_for_leader_epoch::OffsetForLeaderEpochRequest
            add_partitions_to_txn::AddPartitionsToTxnRequest
            add_offsets_to_txn::AddOffsetsToTxnRequest
            end_txn::EndTxnRequest
            write_txn_markers::WriteTxnMarkersRequest
            txn_offset_commit::TxnOffsetCommitRequest
            describe_acls::DescribeAclsRequest
            create_acls::CreateAclsRequest
            delete_acls::DeleteAclsRequest
            describe_configs::DescribeConfigsRequest
            alter_configs::AlterConfigsRequest
            alter_replica_log_dirs::AlterReplicaLogDirsRequest
            describe_log_dirs::DescribeLogDirsRequest
            sasl_authenticate::SaslAuthenticateRequest
            create_partitions::CreatePartitionsRequest
            delete_groups::DeleteGroupsRequest
            elect_leaders::ElectLeadersRequest
            incremental_alter_configs::IncrementalAlterConfigsRequest
            alter_partition_reassignments::AlterPartitionReassignmentsRequest
            list_partition_reassignments::ListPartitionReassignmentsRequest
            offset_delete::OffsetDeleteRequest
            describe_client_quotas::DescribeClientQuotasRequest
            alter_client_quotas::AlterClientQuotasRequest
            describe_user_scram_credentials::DescribeUserScramCredentialsRequest
            alter_user_scram_credentials::AlterUserScramCredentialsRequest
            describe_quorum::DescribeQuorumRequest
            describe_cluster::DescribeClusterRequest
            describe_producers::DescribeProducersRequest
            unregister_broker::UnregisterBrokerRequest
            describe_transactions::DescribeTransactionsRequest
            list_transactions::ListTransactionsRequest
            consumer_group_heartbeat::ConsumerGroupHeartbeatRequest
            consumer_group_describe::ConsumerGroupDescribeRequest
            list_config_resources::ListConfigResourcesRequest
            describe_topic_partitions::DescribeTopicPartitionsRequest
        }
    };
}
pub(crate) use with_every_api;

/// Runs `case` once for each seed, and names the case that panics.
pub fn for_each_seed(version: i16, seeds: u64, case: &dyn Fn(&mut Rng)) {
    struct Report(i16, u64);
    impl Drop for Report {
        fn drop(&mut self) {
            if std::thread::panicking() {
                eprintln!("failed in version {} with seed {}", self.0, self.1);
            }
        }
    }
    for seed in 0..seeds {
        let _report = Report(version, seed);
        case(&mut Rng::with_seed(seed));
    }
}

pub fn request_frame<R: Request>(request: &R, version: i16) -> Bytes {
    let mut encoder = Encoder::new();
    encode_request(&mut encoder, CORRELATION_ID, Some(CLIENT_ID), version, request);
    without_length(encoder.into_bytes())
}

pub fn response_frame<R: Request>(response: &R::Response, version: i16) -> Bytes {
    let mut encoder = Encoder::new();
    encode_response::<R>(&mut encoder, CORRELATION_ID, version, response);
    without_length(encoder.into_bytes())
}

pub fn read_request<R: Request>(frame: Bytes) -> Result<R, DecodeError> {
    let (header, body) = split_request(frame)?;
    decode_request(body, header.version)
}

/// Checks a frame's length prefix and takes it off.
pub fn without_length(frame: Bytes) -> Bytes {
    assert_eq!(frame[..4], (frame.len() as i32 - 4).to_be_bytes());
    frame.slice(4..)
}

/// Bytes from hexadecimal digits, which spaces may group.
pub fn hex(text: &str) -> Bytes {
    let digits: Vec<u32> = text.chars().filter_map(|digit| digit.to_digit(16)).collect();
    digits.chunks(2).map(|pair| (pair[0] * 16 + pair[1]) as u8).collect()
}
