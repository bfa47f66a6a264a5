//! Producer ids and the transaction APIs. Each goes to the core that hosts its id's coordinator.

use std::sync::Arc;

use super::coordinator::ensure_topic;
use super::groups::{distinct, run_buffered};
use super::{Answer, Call};
use crate::group;
use crate::metadata::OFFSETS_TOPIC;
use crate::protocol::add_offsets_to_txn::{AddOffsetsToTxnRequest, AddOffsetsToTxnResponse};
use crate::protocol::add_partitions_to_txn::{
    AddPartitionsToTxnPartitionResult, AddPartitionsToTxnRequest, AddPartitionsToTxnResponse,
    AddPartitionsToTxnTopicResult,
};
use crate::protocol::describe_transactions::{
    DescribeTransactionsRequest, DescribeTransactionsResponse, TransactionState,
};
use crate::protocol::end_txn::{EndTxnRequest, EndTxnResponse};
use crate::protocol::init_producer_id::{InitProducerIdRequest, InitProducerIdResponse};
use crate::protocol::list_transactions::{ListTransactionsRequest, ListTransactionsResponse};
use crate::protocol::peer::{Ending, PartitionKey};
use crate::protocol::txn_offset_commit::TxnOffsetCommitRequest;
use crate::protocol::write_txn_markers::{
    WritableTxnMarker, WritableTxnMarkerPartitionResult, WritableTxnMarkerResult,
    WritableTxnMarkerTopicResult, WriteTxnMarkersRequest, WriteTxnMarkersResponse,
};
use crate::protocol::{ErrorCode, Str, Uuid};
use crate::transaction::{End, Filter, Identity, NEEDS_PRODUCER_ID};

/// Clients know PRODUCER_FENCED only from some version of each API on.
fn as_known(code: ErrorCode, call: &Call, since_version: i16) -> ErrorCode {
    let is_unknown = code == ErrorCode::PRODUCER_FENCED && call.version() < since_version;
    if is_unknown { ErrorCode::INVALID_PRODUCER_EPOCH } else { code }
}

pub async fn init_producer_id(
    call: Call,
    request: InitProducerIdRequest,
) -> Answer<InitProducerIdRequest> {
    let InitProducerIdRequest { producer_id: id, producer_epoch: epoch, .. } = request;
    let (sender, timeout_ms) =
        ((id != -1).then_some(Identity { id, epoch }), request.transaction_timeout_ms);
    let given = match &request.transactional_id {
        _ if (id == -1) != (epoch == -1) => Err(ErrorCode::INVALID_REQUEST),
        Some(name) if name.is_empty() => Err(ErrorCode::INVALID_REQUEST),
        Some(name) => {
            call.shard()
                .transactions()
                .transact(name, move |access, name| {
                    access.check_in_sync()?;
                    access.coordinator.init(name, timeout_ms, sender, access.now)
                })
                .await
        }
        None => {
            let id = call.shard().producer_ids().generate().await;
            id.map(|id| Identity { id, epoch: 0 }).or(Err(NEEDS_PRODUCER_ID))
        }
    };
    let Identity { id: producer_id, epoch: producer_epoch } =
        given.unwrap_or(Identity { id: -1, epoch: -1 });
    let error_code = as_known(given.err().unwrap_or_default(), &call, 4);
    Ok(InitProducerIdResponse { throttle_time_ms: 0, error_code, producer_id, producer_epoch })
}

async fn add(call: &Call, id: &Str, sender: Identity, partitions: Vec<(Str, i32)>) -> ErrorCode {
    let added = call.shard().transactions().transact(id, move |access, id| {
        access.check_in_sync()?;
        access.coordinator.add(id, sender, &partitions, access.now)
    });
    as_known(added.await.err().unwrap_or_default(), call, 2)
}

/// Adds all of the partitions, or none.
pub async fn add_partitions(
    call: Call,
    request: AddPartitionsToTxnRequest,
) -> Answer<AddPartitionsToTxnRequest> {
    let (image, topics) = (call.shard().image(), request.v3_and_below_topics);
    let fault = |name: &Str, index| match image.topic(name) {
        Some(topic) if topic.internal => Some(ErrorCode::TOPIC_AUTHORIZATION_FAILED),
        Some(topic) if topic.partition(index).is_some() => None,
        _ => Some(ErrorCode::UNKNOWN_TOPIC_OR_PARTITION),
    };
    let asked = topics
        .iter()
        .flat_map(|topic| topic.partitions.iter().map(|index| (topic.name.clone(), *index)));
    let sender = Identity {
        id: request.v3_and_below_producer_id,
        epoch: request.v3_and_below_producer_epoch,
    };
    let code = match asked.clone().all(|(name, index)| fault(&name, index).is_none()) {
        true => add(&call, &request.v3_and_below_transactional_id, sender, asked.collect()).await,
        false => ErrorCode::OPERATION_NOT_ATTEMPTED,
    };
    let results = topics.iter().map(|topic| {
        let results = topic.partitions.iter().map(|&index| AddPartitionsToTxnPartitionResult {
            partition_index: index,
            partition_error_code: fault(&topic.name, index).unwrap_or(code),
        });
        AddPartitionsToTxnTopicResult {
            name: topic.name.clone(),
            results_by_partition: results.collect(),
        }
    });
    Ok(AddPartitionsToTxnResponse {
        results_by_topic_v3_and_below: results.collect(),
        ..Default::default()
    })
}

pub async fn add_offsets(
    call: Call,
    request: AddOffsetsToTxnRequest,
) -> Answer<AddOffsetsToTxnRequest> {
    // A producer sends this before it looks for the group's coordinator.
    let made = ensure_topic(&call, OFFSETS_TOPIC).await.ok();
    let sender = Identity { id: request.producer_id, epoch: request.producer_epoch };
    let error_code = match made.zip(call.shard().groups().locate(&request.group_id).ok()) {
        Some((topic, (partition, _))) => {
            add(
                &call,
                &request.transactional_id,
                sender,
                vec![(Str::from_static(topic), partition)],
            )
            .await
        }
        None => ErrorCode::COORDINATOR_NOT_AVAILABLE,
    };
    Ok(AddOffsetsToTxnResponse { throttle_time_ms: 0, error_code })
}

pub async fn offset_commit(
    call: Call,
    request: TxnOffsetCommitRequest,
) -> Answer<TxnOffsetCommitRequest> {
    let (shard, version) = (call.shard(), call.version());
    Ok(match shard.groups().locate(&request.group_id) {
        Ok((partition, core)) => {
            shard
                .call(core, move |shard| {
                    shard.transactional_writer().commit_offsets(partition, request, version)
                })
                .await
        }
        Err(code) => group::refuse_txn_offset_commit(&request, code),
    })
}

/// It answers once the decision is committed. The markers follow.
pub async fn end(call: Call, request: EndTxnRequest) -> Answer<EndTxnRequest> {
    let sender = Identity { id: request.producer_id, epoch: request.producer_epoch };
    let end = End { committed: request.committed, raises_epoch: call.version() >= 5 };
    let ended =
        call.shard().transactions().transact(&request.transactional_id, move |access, id| {
            access.check_in_sync()?;
            access.coordinator.end(id, sender, end, access.now)
        });
    Ok(match ended.await {
        Ok(Identity { id, epoch }) => {
            EndTxnResponse { producer_id: id, producer_epoch: epoch, ..Default::default() }
        }
        Err(code) => EndTxnResponse { error_code: as_known(code, &call, 2), ..Default::default() },
    })
}

pub async fn write_markers(
    call: Call,
    request: WriteTxnMarkersRequest,
) -> Answer<WriteTxnMarkersRequest> {
    let markers = request.markers.into_iter().map(|marker| write_marker(&call, marker));
    Ok(WriteTxnMarkersResponse { markers: run_buffered(markers).await })
}

/// Coordinators do not use this API, so it is an administrator's, who may only abort.
async fn write_marker(call: &Call, marker: WritableTxnMarker) -> WritableTxnMarkerResult {
    let (image, WritableTxnMarker { producer_id, producer_epoch, coordinator_epoch, .. }) =
        (call.shard().image(), &marker);
    let keys = marker.topics.iter().flat_map(|topic| {
        let topic_id = image.topic(&topic.name).map_or(Uuid::ZERO, |topic| topic.id);
        let indexes = topic.partition_indexes.iter();
        indexes.map(move |&partition| PartitionKey { topic_id, partition, leader_epoch: -1 })
    });
    let ending = Ending {
        producer_id: *producer_id,
        producer_epoch: *producer_epoch,
        committed: false,
        raises_epoch: marker.transaction_version >= 2,
        coordinator_epoch: *coordinator_epoch,
        decision: -1,
    };
    let mut codes = match marker.transaction_result || *producer_id < 0 || *producer_epoch < 0 {
        true => vec![ErrorCode::INVALID_REQUEST; keys.count()].into_iter(),
        false => call.shard().marker_writer().write(ending, keys.collect()).await.into_iter(),
    };
    let topics = marker.topics.iter().map(|topic| {
        let results = topic.partition_indexes.iter().zip(&mut codes);
        let results = results.map(|(&partition_index, error_code)| {
            WritableTxnMarkerPartitionResult { partition_index, error_code }
        });
        WritableTxnMarkerTopicResult { name: topic.name.clone(), partitions: results.collect() }
    });
    WritableTxnMarkerResult { producer_id: *producer_id, topics: topics.collect() }
}

pub async fn describe(
    call: Call,
    request: DescribeTransactionsRequest,
) -> Answer<DescribeTransactionsRequest> {
    let states = distinct(request.transactional_ids).map(async |transactional_id| {
        let described = match transactional_id.is_empty() {
            true => Err(ErrorCode::INVALID_REQUEST),
            false => call.shard().transactions().describe(transactional_id.clone()).await,
        };
        described.unwrap_or_else(|error_code| TransactionState {
            error_code,
            transactional_id,
            ..Default::default()
        })
    });
    Ok(DescribeTransactionsResponse {
        throttle_time_ms: 0,
        transaction_states: run_buffered(states).await,
    })
}

pub async fn list(call: Call, request: ListTransactionsRequest) -> Answer<ListTransactionsRequest> {
    let listed = async {
        let filter = Arc::new(Filter::new(request)?);
        let unknown_state_filters = filter.unknown_states.clone();
        let transaction_states = call.shard().transactions().list(filter).await?;
        Ok(ListTransactionsResponse {
            unknown_state_filters,
            transaction_states,
            ..Default::default()
        })
    };
    Ok(listed
        .await
        .unwrap_or_else(|error_code| ListTransactionsResponse { error_code, ..Default::default() }))
}
