//! The rules for requests about the cluster as a whole, and for those that need no leave.

use std::collections::BTreeSet;

use super::{DENIED, Verdict, rules, unless, whole};
use crate::protocol::ErrorCode;
use crate::protocol::alter_client_quotas::*;
use crate::protocol::alter_partition_reassignments::AlterPartitionReassignmentsRequest;
use crate::protocol::alter_replica_log_dirs::*;
use crate::protocol::alter_user_scram_credentials::*;
use crate::protocol::api_versions::ApiVersionsRequest;
use crate::protocol::create_acls::*;
use crate::protocol::delete_acls::*;
use crate::protocol::describe_acls::DescribeAclsRequest;
use crate::protocol::describe_client_quotas::DescribeClientQuotasRequest;
use crate::protocol::describe_cluster::DescribeClusterRequest;
use crate::protocol::describe_log_dirs::DescribeLogDirsRequest;
use crate::protocol::describe_quorum::DescribeQuorumRequest;
use crate::protocol::describe_user_scram_credentials::DescribeUserScramCredentialsRequest;
use crate::protocol::elect_leaders::*;
use crate::protocol::find_coordinator::FindCoordinatorRequest;
use crate::protocol::list_config_resources::ListConfigResourcesRequest;
use crate::protocol::list_partition_reassignments::ListPartitionReassignmentsRequest;
use crate::protocol::sasl_authenticate::SaslAuthenticateRequest;
use crate::protocol::sasl_handshake::SaslHandshakeRequest;
use crate::protocol::unregister_broker::UnregisterBrokerRequest;
use crate::security::Operation::{self, *};
use crate::security::{Resource, acl};
use crate::server::api::Call;

fn need(call: &Call, operation: Operation) -> Result<(), ErrorCode> {
    call.client.need(operation, Resource::Cluster, acl::CLUSTER)
}

rules! {
    ApiVersionsRequest => |_, _| Verdict::Pass;
    SaslHandshakeRequest => |_, _| Verdict::Pass;
    SaslAuthenticateRequest => |_, _| Verdict::Pass;
    DescribeClusterRequest => |_, _| Verdict::Pass;
    // Its handler checks each key.
    FindCoordinatorRequest => |_, _| Verdict::Pass;

    DescribeLogDirsRequest => |_, call| whole!(need(call, Describe));
    DescribeQuorumRequest => |_, call| whole!(need(call, Describe));
    DescribeAclsRequest => |_, call| whole!(need(call, Describe));
    DescribeUserScramCredentialsRequest => |_, call| whole!(need(call, Describe));
    ListPartitionReassignmentsRequest => |_, call| whole!(need(call, Describe));
    DescribeClientQuotasRequest => |_, call| whole!(need(call, DescribeConfigs));
    ListConfigResourcesRequest => |_, call| whole!(need(call, DescribeConfigs));
    AlterPartitionReassignmentsRequest => |_, call| whole!(need(call, Alter));
    UnregisterBrokerRequest => |_, call| whole!(need(call, Alter));

    ElectLeadersRequest => |request, call| unless(need(call, Alter), |error_code| {
        let results = request.topic_partitions.iter().flatten().map(|topic| {
            let results = topic.partitions.iter().map(|&partition_id| {
                PartitionResult { partition_id, error_code, error_message: DENIED }
            });
            ReplicaElectionResult { topic: topic.topic.clone(), partition_result: results.collect() }
        });
        ElectLeadersResponse { throttle_time_ms: 0, error_code, replica_election_results: results.collect() }
    });
    AlterReplicaLogDirsRequest => |request, call| unless(need(call, Alter), |error_code| {
        let results = request.dirs.iter().flat_map(|it| &it.topics).map(|topic| {
            let partitions = topic.partitions.iter().map(|&partition_index| {
                AlterReplicaLogDirPartitionResult { partition_index, error_code }
            });
            AlterReplicaLogDirTopicResult { topic_name: topic.name.clone(), partitions: partitions.collect() }
        });
        AlterReplicaLogDirsResponse { throttle_time_ms: 0, results: results.collect() }
    });
    CreateAclsRequest => |request, call| unless(need(call, Alter), |error_code| {
        let result = AclCreationResult { error_code, error_message: DENIED };
        CreateAclsResponse { throttle_time_ms: 0, results: vec![result; request.creations.len()] }
    });
    DeleteAclsRequest => |request, call| unless(need(call, Alter), |error_code| {
        let result = DeleteAclsFilterResult { error_code, error_message: DENIED, matching_acls: Vec::new() };
        DeleteAclsResponse { throttle_time_ms: 0, filter_results: vec![result; request.filters.len()] }
    });
    AlterClientQuotasRequest => |request, call| unless(need(call, AlterConfigs), |error_code| {
        let entries = request.entries.drain(..);
        let entries = entries.map(|it| EntryResult { error_code, error_message: DENIED, entity: it.entity });
        AlterClientQuotasResponse { throttle_time_ms: 0, entries: entries.collect() }
    });
    AlterUserScramCredentialsRequest => |request, call| unless(need(call, Alter), |error_code| {
        let deleted = request.deletions.drain(..).map(|it| it.name);
        let users: BTreeSet<_> = deleted.chain(request.upsertions.drain(..).map(|it| it.name)).collect();
        let results = users.into_iter().map(|user| {
            AlterUserScramCredentialsResult { user, error_code, error_message: DENIED }
        });
        AlterUserScramCredentialsResponse { throttle_time_ms: 0, results: results.collect() }
    });
}
