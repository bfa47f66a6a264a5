//! Request decoding: any frame is refused, or decodes to something that encodes and decodes again.

use bytes::Bytes;
use corelog::protocol::*;

pub fn request(input: &[u8]) {
    let Ok((header, body)) = split_request(Bytes::copy_from_slice(input)) else { return };
    let Some(key) = ApiKey::from_i16(header.api_key) else { return };
    let decode = match key {
        ApiKey::Produce => decode::<produce::ProduceRequest>,
        ApiKey::Fetch => decode::<fetch::FetchRequest>,
        ApiKey::ListOffsets => decode::<list_offsets::ListOffsetsRequest>,
        ApiKey::Metadata => decode::<metadata::MetadataRequest>,
        ApiKey::OffsetCommit => decode::<offset_commit::OffsetCommitRequest>,
        ApiKey::OffsetFetch => decode::<offset_fetch::OffsetFetchRequest>,
        ApiKey::FindCoordinator => decode::<find_coordinator::FindCoordinatorRequest>,
        ApiKey::JoinGroup => decode::<join_group::JoinGroupRequest>,
        ApiKey::Heartbeat => decode::<heartbeat::HeartbeatRequest>,
        ApiKey::LeaveGroup => decode::<leave_group::LeaveGroupRequest>,
        ApiKey::SyncGroup => decode::<sync_group::SyncGroupRequest>,
        ApiKey::DescribeGroups => decode::<describe_groups::DescribeGroupsRequest>,
        ApiKey::ListGroups => decode::<list_groups::ListGroupsRequest>,
        ApiKey::ApiVersions => decode::<api_versions::ApiVersionsRequest>,
        ApiKey::CreateTopics => decode::<create_topics::CreateTopicsRequest>,
        ApiKey::DeleteTopics => decode::<delete_topics::DeleteTopicsRequest>,
        ApiKey::DeleteRecords => decode::<delete_records::DeleteRecordsRequest>,
        ApiKey::InitProducerId => decode::<init_producer_id::InitProducerIdRequest>,
        ApiKey::OffsetForLeaderEpoch => {
            decode::<offset_for_leader_epoch::OffsetForLeaderEpochRequest>
        }
        ApiKey::DescribeConfigs => decode::<describe_configs::DescribeConfigsRequest>,
        ApiKey::AlterConfigs => decode::<alter_configs::AlterConfigsRequest>,
        ApiKey::DescribeLogDirs => decode::<describe_log_dirs::DescribeLogDirsRequest>,
        ApiKey::CreatePartitions => decode::<create_partitions::CreatePartitionsRequest>,
        ApiKey::DeleteGroups => decode::<delete_groups::DeleteGroupsRequest>,
        ApiKey::IncrementalAlterConfigs => {
            decode::<incremental_alter_configs::IncrementalAlterConfigsRequest>
        }
        ApiKey::ElectLeaders => decode::<elect_leaders::ElectLeadersRequest>,
        ApiKey::AlterPartitionReassignments => {
            decode::<alter_partition_reassignments::AlterPartitionReassignmentsRequest>
        }
        ApiKey::ListPartitionReassignments => {
            decode::<list_partition_reassignments::ListPartitionReassignmentsRequest>
        }
        ApiKey::DescribeQuorum => decode::<describe_quorum::DescribeQuorumRequest>,
        ApiKey::UnregisterBroker => decode::<unregister_broker::UnregisterBrokerRequest>,
        ApiKey::OffsetDelete => decode::<offset_delete::OffsetDeleteRequest>,
        ApiKey::DescribeCluster => decode::<describe_cluster::DescribeClusterRequest>,
        ApiKey::DescribeProducers => decode::<describe_producers::DescribeProducersRequest>,
        ApiKey::ConsumerGroupHeartbeat => {
            decode::<consumer_group_heartbeat::ConsumerGroupHeartbeatRequest>
        }
        ApiKey::ConsumerGroupDescribe => {
            decode::<consumer_group_describe::ConsumerGroupDescribeRequest>
        }
        ApiKey::AddPartitionsToTxn => decode::<add_partitions_to_txn::AddPartitionsToTxnRequest>,
        ApiKey::AddOffsetsToTxn => decode::<add_offsets_to_txn::AddOffsetsToTxnRequest>,
        ApiKey::EndTxn => decode::<end_txn::EndTxnRequest>,
        ApiKey::WriteTxnMarkers => decode::<write_txn_markers::WriteTxnMarkersRequest>,
        ApiKey::TxnOffsetCommit => decode::<txn_offset_commit::TxnOffsetCommitRequest>,
        ApiKey::DescribeTransactions => {
            decode::<describe_transactions::DescribeTransactionsRequest>
        }
        ApiKey::ListTransactions => decode::<list_transactions::ListTransactionsRequest>,
        ApiKey::SaslHandshake => decode::<sasl_handshake::SaslHandshakeRequest>,
        ApiKey::DescribeAcls => decode::<describe_acls::DescribeAclsRequest>,
        ApiKey::CreateAcls => decode::<create_acls::CreateAclsRequest>,
        ApiKey::DeleteAcls => decode::<delete_acls::DeleteAclsRequest>,
        ApiKey::AlterReplicaLogDirs => decode::<alter_replica_log_dirs::AlterReplicaLogDirsRequest>,
        ApiKey::SaslAuthenticate => decode::<sasl_authenticate::SaslAuthenticateRequest>,
        ApiKey::DescribeClientQuotas => {
            decode::<describe_client_quotas::DescribeClientQuotasRequest>
        }
        ApiKey::AlterClientQuotas => decode::<alter_client_quotas::AlterClientQuotasRequest>,
        ApiKey::DescribeUserScramCredentials => {
            decode::<describe_user_scram_credentials::DescribeUserScramCredentialsRequest>
        }
        ApiKey::AlterUserScramCredentials => {
            decode::<alter_user_scram_credentials::AlterUserScramCredentialsRequest>
        }
        ApiKey::ListConfigResources => decode::<list_config_resources::ListConfigResourcesRequest>,
        ApiKey::DescribeTopicPartitions => {
            decode::<describe_topic_partitions::DescribeTopicPartitionsRequest>
        }
    };
    decode(body, header.version);
}

fn decode<R: Request>(body: Bytes, version: i16) {
    let Ok(request) = decode_request::<R>(body, version) else { return };
    let encode = |request: &R| request.to_bytes(R::KEY.version(version));
    let encoded = encode(&request);
    let again = decode_request::<R>(encoded.clone(), version).expect("our own encoding decodes");
    assert_eq!(encode(&again), encoded);
}
