//! Requests about replicas, leaders and nodes, which the controller decides.

use std::time::Duration;

use super::admin::{decide, spoil};
use super::{Answer, Call};
use crate::metadata::Image;
use crate::metadata::controller::{UNCLEAN, awaits_log_ends};
use crate::protocol::alter_partition_reassignments::AlterPartitionReassignmentsRequest as Reassign;
use crate::protocol::alter_replica_log_dirs::AlterReplicaLogDirsRequest;
use crate::protocol::describe_quorum::DescribeQuorumRequest;
use crate::protocol::elect_leaders::ElectLeadersRequest;
use crate::protocol::list_partition_reassignments::ListPartitionReassignmentsRequest as ListMoves;
use crate::protocol::peer::TransferRequest;
use crate::protocol::unregister_broker::UnregisterBrokerRequest;

const REPORTS_TIMEOUT: Duration = Duration::from_secs(5);

pub async fn elect_leaders(
    call: Call,
    request: ElectLeadersRequest,
) -> Answer<ElectLeadersRequest> {
    // Replicas report their logs a moment after they start, and an unclean election needs them all.
    let shard = call.shard();
    let deadline = shard.runtime.now() + REPORTS_TIMEOUT;
    let is_early = |image: &Image| {
        let mut partitions = image.topics().flat_map(|topic| &topic.partitions);
        request.election_type == UNCLEAN && partitions.any(|it| awaits_log_ends(image, it))
    };
    while is_early(&shard.image()) && shard.runtime.now() < deadline {
        shard.runtime.sleep(REPORTS_TIMEOUT / 50).await;
    }
    decide(&call, request, |response, error| {
        let results =
            response.replica_election_results.iter_mut().flat_map(|it| &mut it.partition_result);
        results.for_each(|it| spoil(&mut it.error_code, &mut it.error_message, error));
        response.error_code = error.code;
    })
    .await
}

pub async fn reassign(call: Call, request: Reassign) -> Answer<Reassign> {
    decide(&call, request, |response, error| {
        response.responses.clear();
        spoil(&mut response.error_code, &mut response.error_message, error);
    })
    .await
}

pub async fn list_reassignments(call: Call, request: ListMoves) -> Answer<ListMoves> {
    decide(&call, request, |response, error| {
        response.topics.clear();
        spoil(&mut response.error_code, &mut response.error_message, error);
    })
    .await
}

pub async fn describe_quorum(
    call: Call,
    request: DescribeQuorumRequest,
) -> Answer<DescribeQuorumRequest> {
    decide(&call, request, |response, error| {
        response.topics.clear();
        spoil(&mut response.error_code, &mut response.error_message, error);
    })
    .await
}

pub async fn unregister_broker(
    call: Call,
    request: UnregisterBrokerRequest,
) -> Answer<UnregisterBrokerRequest> {
    decide(&call, request, |response, error| {
        (response.error_code, response.error_message) =
            (error.code, Some(error.message.as_str().into()));
    })
    .await
}

/// It answers once the moves are in the metadata. The copying follows.
pub async fn move_replicas(
    call: Call,
    request: AlterReplicaLogDirsRequest,
) -> Answer<AlterReplicaLogDirsRequest> {
    let AlterReplicaLogDirsRequest { dirs, is_unpinned } = request;
    let request = TransferRequest { node_id: call.shard().node_id(), dirs, is_unpinned };
    let (mut response, committed) = call.shard().controller().forward(request, 0).await;
    if let Err(error) = committed {
        let results = response.results.iter_mut().flat_map(|topic| &mut topic.partitions);
        results.for_each(|it| spoil(&mut it.error_code, &mut None, &error));
    }
    Ok(response)
}
