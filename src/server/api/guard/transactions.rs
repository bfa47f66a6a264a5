//! The rules for producer ids and transactions.

use super::{CLUSTER_DENIED, Verdict, adding, amending, rules, unless, whole, withhold};
use crate::protocol::ErrorCode;
use crate::protocol::add_offsets_to_txn::AddOffsetsToTxnRequest;
use crate::protocol::add_partitions_to_txn::*;
use crate::protocol::describe_transactions::*;
use crate::protocol::end_txn::EndTxnRequest;
use crate::protocol::init_producer_id::*;
use crate::protocol::list_transactions::ListTransactionsRequest;
use crate::protocol::txn_offset_commit::*;
use crate::protocol::write_txn_markers::*;
use crate::security::Operation::*;
use crate::security::Resource::{Group, Topic, TransactionalId};
use crate::server::api::Call;

rules! {
    InitProducerIdRequest => |request, Call { client, .. }| {
        let check = match &request.transactional_id {
            Some(id) => client.need(Write, TransactionalId, id),
            None if client.may_on_cluster(IdempotentWrite) || client.may_write_to_some_topic() => Ok(()),
            None => Err(CLUSTER_DENIED),
        };
        unless(check, |error_code| InitProducerIdResponse { error_code, producer_epoch: -1, ..Default::default() })
    };
    AddPartitionsToTxnRequest => |request, Call { client, .. }| {
        let id = client.need(Write, TransactionalId, &request.v3_and_below_transactional_id);
        let check = |topic: &AddPartitionsToTxnTopic| id.and(client.need(Write, Topic, &topic.name));
        let topics = &request.v3_and_below_topics;
        unless(id.and(topics.iter().try_for_each(check)), |_| {
            let results = topics.iter().map(|topic| {
                let partition_error_code = check(topic).err().unwrap_or(ErrorCode::OPERATION_NOT_ATTEMPTED);
                let results = topic.partitions.iter().map(|&partition_index| {
                    AddPartitionsToTxnPartitionResult { partition_index, partition_error_code }
                });
                AddPartitionsToTxnTopicResult { name: topic.name.clone(), results_by_partition: results.collect() }
            });
            AddPartitionsToTxnResponse { results_by_topic_v3_and_below: results.collect(), ..Default::default() }
        })
    };
    AddOffsetsToTxnRequest => |request, Call { client, .. }| {
        let id = client.need(Write, TransactionalId, &request.transactional_id);
        whole!(id.and(client.need(Read, Group, &request.group_id)))
    };
    EndTxnRequest => |request, call| whole!(call.client.need(Write, TransactionalId, &request.transactional_id));
    TxnOffsetCommitRequest => |request, call| {
        let id = call.client.need(Write, TransactionalId, &request.transactional_id);
        let both = id.and(call.client.need(Read, Group, &request.group_id));
        let may = |it: &TxnOffsetCommitRequestTopic| both.is_ok() && call.may_on_either(Read, &it.name, it.topic_id);
        let topics = withhold(&mut request.topics, may, |topic| {
            let partitions = topic.partitions.iter().map(|it| TxnOffsetCommitResponsePartition {
                partition_index: it.partition_index,
                error_code: both.err().unwrap_or(call.denial(topic.topic_id)),
            });
            TxnOffsetCommitResponseTopic { name: topic.name, topic_id: topic.topic_id, partitions: partitions.collect() }
        });
        match request.topics.is_empty() {
            true => Verdict::Refuse(TxnOffsetCommitResponse { throttle_time_ms: 0, topics }),
            false => adding(topics, |it: &mut Self::Response| &mut it.topics),
        }
    };
    WriteTxnMarkersRequest => |request, Call { client, .. }| {
        let may = client.may_on_cluster(Alter) || client.may_on_cluster(ClusterAction);
        let denied = withhold(&mut request.markers, |_| may, |marker| {
            let topics = marker.topics.into_iter().map(|topic| {
                let partitions = topic.partition_indexes.iter().map(|&partition_index| {
                    WritableTxnMarkerPartitionResult { partition_index, error_code: CLUSTER_DENIED }
                });
                WritableTxnMarkerTopicResult { name: topic.name, partitions: partitions.collect() }
            });
            WritableTxnMarkerResult { producer_id: marker.producer_id, topics: topics.collect() }
        });
        adding(denied, |it: &mut Self::Response| &mut it.markers)
    };
    DescribeTransactionsRequest => |request, call| {
        let ids = &mut request.transactional_ids;
        let denied = withhold(ids, |id| call.client.may(Describe, TransactionalId, id), |transactional_id| {
            let error_code = ErrorCode::TRANSACTIONAL_ID_AUTHORIZATION_FAILED;
            TransactionState { transactional_id, error_code, ..Default::default() }
        });
        amending(call, |call, response: &mut Self::Response| {
            for state in &mut response.transaction_states {
                state.topics.retain(|it| call.may_on_topic(Describe, &it.topic));
            }
            response.transaction_states.extend(denied);
        })
    };
    ListTransactionsRequest => |_, call| amending(call, |call, response: &mut Self::Response| {
        response.transaction_states.retain(|it| call.client.may(Describe, TransactionalId, &it.transactional_id));
    });
}
