//! FindCoordinator.

use super::{Answer, Call};
use crate::group;
use crate::metadata::{Broker, Image, OFFSETS_TOPIC, TRANSACTIONS_TOPIC};
use crate::protocol::find_coordinator::{
    Coordinator, FindCoordinatorRequest, FindCoordinatorResponse,
};
use crate::protocol::peer::AutoCreateRequest;
use crate::protocol::{ApiError, ErrorCode, Str};

const GROUP: i8 = 0;
const TRANSACTION: i8 = 1;

pub async fn find_coordinator(
    call: Call,
    request: FindCoordinatorRequest,
) -> Answer<FindCoordinatorRequest> {
    let found = match request.key_type {
        GROUP => ensure_topic(&call, OFFSETS_TOPIC).await,
        TRANSACTION => ensure_topic(&call, TRANSACTIONS_TOPIC).await,
        _ => Err(ApiError::new(
            ErrorCode::INVALID_REQUEST,
            "Only groups and transactions have coordinators here.",
        )),
    };
    let image = call.shard().image();
    let coordinator =
        |key: Str| match found.clone().and_then(|topic| leader_for(&image, topic, &key)) {
            Ok(Broker { node_id, host, port, .. }) => Coordinator {
                key,
                node_id: *node_id,
                host: host.clone(),
                port: *port,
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

fn leader_for<'a>(image: &'a Image, topic: &str, key: &str) -> Result<&'a Broker, ApiError> {
    let leader = image.topic(topic).and_then(|topic| {
        image.broker(
            topic.partition(group::partition_for(key, topic.partitions.len() as i32))?.leader,
        )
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
    let (refused, committed) = call.shard().ask(request, 0).await;
    let refusal = refused.topics.first().map(|refusal| refusal.error_message.to_string());
    let cause = committed.err().map(|error| error.message).or(refusal);
    cause.map_or(Ok(name), |cause| Err(ApiError::new(ErrorCode::COORDINATOR_NOT_AVAILABLE, cause)))
}
