//! Produce. The connection's core validates each batch in place, and sends each owning core one
//! message.

use std::rc::Rc;
use std::time::Duration;

use bytes::Bytes;
use futures_util::future::Either;
use smallvec::SmallVec;

use super::sequence_doubt::SequenceDoubt;
use super::validation::{ByOwner, Interruption, Tag, Validation, appends_of, refuse};
use super::{Answer, Call, Client, new_leaders};
use crate::io::LocalFuture;
use crate::io::sync::{Permit, Promise};
use crate::protocol::peer::Verification;
use crate::protocol::produce::{ProduceRequest, ProduceResponse, TopicProduceResponse};
use crate::protocol::{ErrorCode, Str};
use crate::security::quota::Direction;
use crate::security::{Operation, Resource};
use crate::server::connection::Close;
use crate::shard::{Acks, Append, Outcomes};

/// A request that was checked in slices is appended in slices too, of this many batches.
const APPENDS_PER_SLICE: usize = 4096;

/// What is left of a request once its batches have been taken out.
#[derive(Clone, Copy)]
struct Terms {
    version: i16,
    awaited: Acks,
    wants_reply: bool,
    throttle_time_ms: i32,
}

/// Appends before it returns, or else holds back the connection's next request until it has, so
/// that a connection's requests keep their order.
pub fn produce(
    call: Call,
    request: ProduceRequest,
) -> impl Future<Output = Answer<ProduceRequest>> {
    let parts = request.topic_data.iter().flat_map(|topic| &topic.partition_data);
    let bytes = || parts.flat_map(|part| &part.records).map(Bytes::len).sum();
    let terms = Terms {
        version: call.version(),
        awaited: match request.acks {
            -1 => Acks::All(Duration::from_millis(request.timeout_ms.max(0) as u64)),
            _ => Acks::Leader,
        },
        wants_reply: request.acks != 0,
        throttle_time_ms: call.client.charge(call.allowance(Direction::Produce), bytes),
    };
    let transactional_id = request.transactional_id.clone();
    let mut validation = Validation::new(&call, request);
    let interruption = validation.advance(&call).err();
    if interruption.is_some() || call.shard().owners.holds_any(validation.logs()) {
        let rest = (validation, interruption);
        return Either::Right(produce_in_slices(call, rest, transactional_id, terms));
    }
    let (mut responses, mut by_owner, memory) = validation.finish();
    let verification = find_verification(&call, transactional_id, &mut by_owner, &mut responses);
    let doubt = SequenceDoubt::new(call.shard());
    let calls =
        by_owner.into_iter().map(|(core, it)| append(&call, core, it, &verification, terms));
    Either::Left(respond((call.client.clone(), doubt), calls.collect(), responses, memory, terms))
}

/// It runs as a task, because a connection polls only the oldest of its requests.
fn produce_in_slices(
    call: Call,
    (mut validation, interruption): (Validation, Option<Interruption>),
    transactional_id: Option<Str>,
    terms: Terms,
) -> impl Future<Output = Answer<ProduceRequest>> {
    let (shard, appended) = (call.shard().clone(), Promise::new());
    call.client.pace.hold(appended.clone().take());
    shard.detach(Box::pin(async move {
        if let Some(interruption) = interruption {
            validation.resume(&call, interruption).await;
        }
        let (mut responses, mut by_owner, memory) = validation.finish();
        let verification =
            find_verification(&call, transactional_id, &mut by_owner, &mut responses);
        let (mut calls, doubt) = (SmallVec::new(), SequenceDoubt::new(call.shard()));
        for (core, appends) in by_owner {
            let mut rest = appends.into_iter();
            while rest.len() > 0 {
                let slice = rest.by_ref().take(APPENDS_PER_SLICE).collect();
                for (core, appends) in route_again(&call, core, slice).await {
                    calls.push(append(&call, core, appends, &verification, terms));
                }
                call.shard().runtime.yield_now().await;
            }
        }
        appended.fulfil(());
        let client = call.client.clone();
        drop(call);
        respond((client, doubt), calls, responses, memory, terms).await
    }))
}

/// Waits for those of the partitions that are moving, and finds out where they have gone.
async fn route_again(call: &Call, core: usize, appends: Vec<Append<Tag>>) -> ByOwner {
    let (shard, mut by_owner) = (call.shard(), ByOwner::new());
    shard.owners.until_released(|| appends.iter().map(|append| append.log)).await;
    for append in appends {
        appends_of(&mut by_owner, shard.find_owner(append.log).unwrap_or(core), 0).push(append);
    }
    by_owner
}

fn append(
    call: &Call,
    core: usize,
    appends: Vec<Append<Tag>>,
    verification: &Option<Box<Verification>>,
    Terms { awaited, .. }: Terms,
) -> LocalFuture<Outcomes<Tag>> {
    let verification = verification.clone();
    // It is large, and would be copied at each step of its way into the connection.
    Box::pin(call.shard().call(core, move |shard| match verification {
        None => Either::Left(shard.partitions().append(appends, awaited)),
        Some(verification) => Either::Right(Box::pin(shard.transactional_writer().append(
            *verification,
            appends,
            awaited,
        ))),
    }))
}

#[expect(clippy::manual_async_fn, reason = "an async fn would hold its arguments twice")]
fn respond(
    (client, doubt): (Rc<Client>, SequenceDoubt),
    calls: SmallVec<[LocalFuture<Outcomes<Tag>>; 1]>,
    mut responses: Vec<TopicProduceResponse>,
    memory: Option<Permit>,
    Terms { version, wants_reply, throttle_time_ms, .. }: Terms,
) -> impl Future<Output = Answer<ProduceRequest>> {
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
        drop(memory);
        if wants_reply && doubt.concerns(&responses) {
            Box::pin(doubt.settle(&client.shard, &mut responses)).await;
        }
        if wants_reply {
            let mut response =
                ProduceResponse { responses, throttle_time_ms, ..Default::default() };
            new_leaders::name_in_produce(&client, &mut response);
            return Ok(response);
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
fn find_verification(
    call: &Call,
    transactional_id: Option<Str>,
    by_owner: &mut ByOwner,
    responses: &mut [TopicProduceResponse],
) -> Option<Box<Verification>> {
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
            return Some(Box::new(Verification {
                transactional_id,
                producer_id,
                producer_epoch,
                adds,
            }));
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
