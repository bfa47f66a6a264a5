//! Produce. The connection's core validates each batch in place, and sends each owning core one
//! message.

use std::time::Duration;

use bytes::Bytes;
use futures_util::future::Either;
use smallvec::SmallVec;

use super::{Answer, Call};
use crate::metadata::Topic;
use crate::protocol::peer::Claim;
use crate::protocol::produce::{
    BatchIndexAndErrorMessage, PartitionProduceResponse, ProduceRequest, ProduceResponse,
    TopicProduceResponse,
};
use crate::protocol::{ErrorCode, Str};
use crate::record::{self, Batch, Rejection, Rules};
use crate::security::quota::Direction;
use crate::security::{Operation, Resource};
use crate::server::connection::Close;
use crate::shard::{Acks, Append};
use crate::storage::LogId;

/// Where in the response a batch's outcome goes, and whether the broker stamps its time.
type Tag = (u32, u32, bool);
type ByOwner = SmallVec<[(usize, Vec<Append<Tag>>); 2]>;

/// Appends before it returns, so that a connection's requests keep their order.
pub fn produce(
    call: Call,
    request: ProduceRequest,
) -> impl Future<Output = Answer<ProduceRequest>> {
    let acks = request.acks;
    let awaited = if acks == -1 {
        Acks::All(Duration::from_millis(request.timeout_ms.max(0) as u64))
    } else {
        Acks::Leader
    };
    let (version, transactional_id) = (call.version(), request.transactional_id.clone());
    let parts = request.topic_data.iter().flat_map(|topic| &topic.partition_data);
    let bytes = || parts.flat_map(|part| &part.records).map(Bytes::len).sum();
    let throttle_time_ms = call.client.charge(call.allowance(Direction::Produce), bytes);
    let (mut responses, mut by_owner) = validate_all(&call, request);
    let claim = find_claim(&call, transactional_id, &mut by_owner, &mut responses);
    let append = |(core, appends)| {
        let claim = claim.clone();
        call.shard().call(core, move |shard| match claim {
            None => Either::Left(shard.append(appends, awaited)),
            Some(claim) => {
                Either::Right(Box::pin(shard.append_in_transaction(*claim, appends, awaited)))
            }
        })
    };
    let calls: SmallVec<[_; 1]> = by_owner.into_iter().map(append).collect();
    async move {
        for call in calls {
            for ((topic, partition, stamped), outcome) in call.await {
                let response =
                    &mut responses[topic as usize].partition_responses[partition as usize];
                match outcome {
                    Ok(acknowledged) => {
                        response.base_offset = acknowledged.base_offset.0;
                        response.log_start_offset = acknowledged.log_start.0;
                        response.log_append_time_ms =
                            if stamped { acknowledged.max_timestamp } else { -1 };
                    }
                    Err(error)
                        if error.code == ErrorCode::TRANSACTION_ABORTABLE && version < 11 =>
                    {
                        refuse(response, ErrorCode::INVALID_TXN_STATE, &error.message)
                    }
                    Err(error) => refuse(response, error.code, &error.message),
                }
            }
        }
        if acks != 0 {
            return Ok(ProduceResponse { responses, throttle_time_ms, ..Default::default() });
        }
        // With no reply to carry an error, closing is what makes the client look again.
        let mut partitions = responses.iter().flat_map(|topic| &topic.partition_responses);
        let failed = partitions.find(|partition| !partition.error_code.is_ok());
        Err(failed.map(|failed| {
            Close::BadRequest(format!("a produce with acks=0 failed: {}", failed.error_code))
        }))
    }
}

/// The transaction that the request's batches are in, if any are in one. If that cannot be told,
/// they are all refused.
fn find_claim(
    call: &Call,
    transactional_id: Option<Str>,
    by_owner: &mut ByOwner,
    responses: &mut [TopicProduceResponse],
) -> Option<Box<Claim>> {
    let headers = by_owner.iter().flat_map(|(_, appends)| appends).map(|it| &it.batch.header);
    let mut producers =
        headers.filter(|it| it.is_transactional()).map(|it| (it.producer_id, it.producer_epoch));
    let first @ (producer_id, producer_epoch) = producers.next()?;
    let (code, message) = match transactional_id {
        None => (
            ErrorCode::TRANSACTIONAL_ID_AUTHORIZATION_FAILED,
            "A transactional batch needs a transactional id in its request.",
        ),
        Some(id) if !call.client.may(Operation::Write, Resource::TransactionalId, &id) => (
            ErrorCode::TRANSACTIONAL_ID_AUTHORIZATION_FAILED,
            "No ACL allows this transactional id.",
        ),
        Some(_) if producers.any(|other| other != first) => (
            ErrorCode::INVALID_PRODUCER_ID_MAPPING,
            "A request's transactional batches must have one producer id and epoch.",
        ),
        Some(id) => {
            let (transactional_id, adds) = (id.detached(), call.version() >= 12);
            return Some(Box::new(Claim { transactional_id, producer_id, producer_epoch, adds }));
        }
    };
    for Append { tag: (topic, partition, _), .. } in by_owner.drain(..).flat_map(|(_, it)| it) {
        refuse(
            &mut responses[topic as usize].partition_responses[partition as usize],
            code,
            message,
        );
    }
    None
}

fn refuse(response: &mut PartitionProduceResponse, code: ErrorCode, message: &str) {
    response.error_code = code;
    response.error_message = (!message.is_empty()).then(|| message.into());
}

fn validate_all(call: &Call, request: ProduceRequest) -> (Vec<TopicProduceResponse>, ByOwner) {
    let (shard, by_id) = (call.shard(), call.version() >= 13);
    let (image, now_ms) = (shard.image(), shard.runtime.wall_ms());
    let (mut responses, mut by_owner) =
        (Vec::with_capacity(request.topic_data.len()), ByOwner::new());
    for data in request.topic_data {
        let topic = if by_id { image.topic_by_id(data.topic_id) } else { image.topic(&data.name) };
        let name = topic.map(|topic| &topic.name).or((!by_id).then_some(&data.name));
        let is_denied =
            name.is_some_and(|name| !call.client.may(Operation::Write, Resource::Topic, name));
        let mut partition_responses = Vec::with_capacity(data.partition_data.len());
        let expected = data.partition_data.len().div_ceil(shard.node.cores());
        for part in data.partition_data {
            let mut response = PartitionProduceResponse {
                index: part.index,
                base_offset: -1,
                ..Default::default()
            };
            match topic.map(|topic| (topic, topic.partition(part.index))) {
                _ if is_denied => response.error_code = ErrorCode::TOPIC_AUTHORIZATION_FAILED,
                None if by_id => response.error_code = ErrorCode::UNKNOWN_TOPIC_ID,
                None | Some((_, None)) => {
                    response.error_code = ErrorCode::UNKNOWN_TOPIC_OR_PARTITION
                }
                Some(_) if !(-1..=1).contains(&request.acks) => {
                    response.error_code = ErrorCode::INVALID_REQUIRED_ACKS
                }
                Some((topic, Some(partition))) => match validate(call, topic, part.records, now_ms)
                {
                    Ok(batch) => {
                        let core = shard.owner(partition);
                        let index = by_owner
                            .iter()
                            .position(|known| known.0 == core)
                            .unwrap_or_else(|| {
                                by_owner.push((core, Vec::with_capacity(expected)));
                                by_owner.len() - 1
                            });
                        let tag = (
                            responses.len() as u32,
                            partition_responses.len() as u32,
                            topic.config.log_append_time,
                        );
                        let log = LogId { topic: topic.id, partition: part.index };
                        by_owner[index].1.push(Append { tag, log, batch });
                    }
                    Err(rejection) => reject(&mut response, rejection),
                },
            }
            partition_responses.push(response);
        }
        // Detached, so that the request's memory is free as soon as its batches are copied.
        let name = topic.map_or_else(|| data.name.detached(), |topic| topic.name.clone());
        responses.push(TopicProduceResponse { name, topic_id: data.topic_id, partition_responses });
    }
    (responses, by_owner)
}

fn validate(
    call: &Call,
    topic: &Topic,
    records: Option<Bytes>,
    now_ms: i64,
) -> Result<Batch, Rejection> {
    let rejection = |code, message: &str| Rejection {
        code,
        message: message.to_owned(),
        record_errors: Vec::new(),
    };
    if topic.internal {
        return Err(rejection(
            ErrorCode::INVALID_TOPIC_EXCEPTION,
            "Only the broker writes to an internal topic.",
        ));
    }
    let config = &topic.config;
    let rules = Rules {
        max_batch_bytes: config.max_message_bytes,
        max_decompressed_bytes: call.shard().settings().max_decompressed_bytes,
        require_keys: config.cleanup_compact,
        log_append_time: config.log_append_time,
        timestamp_before_max_ms: config.timestamp_before_max_ms,
        timestamp_after_max_ms: config.timestamp_after_max_ms,
        allow_zstd: call.version() >= 7,
    };
    let batch = record::validate(records, &rules, now_ms)?;
    if batch.header.size() as u64 > config.segment_bytes {
        return Err(rejection(
            ErrorCode::RECORD_LIST_TOO_LARGE,
            "The batch is larger than the topic's segment.bytes.",
        ));
    }
    Ok(batch)
}

fn reject(response: &mut PartitionProduceResponse, rejection: Rejection) {
    refuse(response, rejection.code, &rejection.message);
    let describe = |(batch_index, message): (i32, String)| BatchIndexAndErrorMessage {
        batch_index,
        batch_index_error_message: Some(message.into()),
    };
    response.record_errors = rejection.record_errors.into_iter().map(describe).collect();
}
