//! FindCoordinator.

use super::{Answer, Call};
use crate::group;
use crate::metadata::{Image, OFFSETS_TOPIC, TRANSACTIONS_TOPIC};
use crate::protocol::find_coordinator::{
    Coordinator, FindCoordinatorRequest, FindCoordinatorResponse,
};
use crate::protocol::peer::AutoCreateRequest;
use crate::protocol::{ApiError, ErrorCode, Str};
use crate::security::{Operation, Resource};

const GROUP: i8 = 0;
const TRANSACTION: i8 = 1;

pub async fn find_coordinator(
    call: Call,
    request: FindCoordinatorRequest,
) -> Answer<FindCoordinatorRequest> {
    let (resource, topic) = match request.key_type {
        GROUP => (Resource::Group, OFFSETS_TOPIC),
        _ => (Resource::TransactionalId, TRANSACTIONS_TOPIC),
    };
    let check = |key: &Str| {
        let denied = |code| ApiError::new(code, "No ACL allows this.");
        call.client.need(Operation::Describe, resource, key).map_err(denied)
    };
    let keys = if call.version() < 4 {
        std::slice::from_ref(&request.key)
    } else {
        &request.coordinator_keys
    };
    let found = match request.key_type {
        GROUP | TRANSACTION if keys.iter().all(|key| check(key).is_err()) => Ok(topic),
        GROUP | TRANSACTION => ensure_topic(&call, topic).await,
        _ => Err(ApiError::new(
            ErrorCode::INVALID_REQUEST,
            "Only groups and transactions have coordinators here.",
        )),
    };
    let (image, listener) = (call.shard().image(), &call.client.gate.name);
    let coordinator = |key: Str| match check(&key)
        .and(found.clone())
        .and_then(|topic| leader_for(&image, (topic, &key), listener))
    {
        Ok((node_id, (host, port))) => Coordinator {
            key,
            node_id,
            host: host.clone(),
            port,
            error_code: ErrorCode::NONE,
            error_message: None,
        },
        Err(ApiError { code, message }) => Coordinator {
            key,
            node_id: -1,
            host: Str::default(),
            port: -1,
            error_code: code,
            error_message: Some(message.into()),
        },
    };
    let Coordinator { node_id, host, port, error_code, error_message, .. } =
        coordinator(request.key);
    let coordinators = request.coordinator_keys.into_iter().map(coordinator).collect();
    Ok(FindCoordinatorResponse {
        throttle_time_ms: 0,
        error_code,
        error_message,
        node_id,
        host,
        port,
        coordinators,
    })
}

/// The broker's id, and its address on the listener.
fn leader_for<'a>(
    image: &'a Image,
    (topic, key): (&str, &str),
    listener: &str,
) -> Result<(i32, (&'a Str, i32)), ApiError> {
    let leader = image.topic(topic).and_then(|topic| {
        let leader =
            topic.partition(group::partition_for(key, topic.partitions.len() as i32))?.leader;
        Some((leader, image.broker(leader)?.address(listener)?))
    });
    leader.ok_or_else(|| {
        ApiError::new(
            ErrorCode::COORDINATOR_NOT_AVAILABLE,
            "The coordinator's partition has no leader.",
        )
    })
}

pub(super) async fn ensure_topic(
    call: &Call,
    name: &'static str,
) -> Result<&'static str, ApiError> {
    if call.shard().image().topic(name).is_some() {
        return Ok(name);
    }
    let request = AutoCreateRequest { names: vec![Str::from_static(name)], internal: true };
    let (refused, committed) = call.shard().controller().forward(request, 0).await;
    let refusal = refused.topics.first().map(|refusal| refusal.error_message.to_string());
    let cause = committed.err().map(|error| error.message).or(refusal);
    cause.map_or(Ok(name), |cause| Err(ApiError::new(ErrorCode::COORDINATOR_NOT_AVAILABLE, cause)))
}
