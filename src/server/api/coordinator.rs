//! FindCoordinator.

use super::produce::NO_TRANSACTIONS;
use super::{Answer, Call};
use crate::metadata::{OFFSETS_TOPIC, controller};
use crate::protocol::find_coordinator::{
    Coordinator, FindCoordinatorRequest, FindCoordinatorResponse,
};
use crate::protocol::{ApiError, ErrorCode, Str};

const GROUP: i8 = 0;
const TRANSACTION: i8 = 1;

pub async fn find_coordinator(
    call: Call,
    request: FindCoordinatorRequest,
) -> Answer<FindCoordinatorRequest> {
    let found = match request.key_type {
        GROUP => ensure_offsets_topic(&call).await,
        TRANSACTION => Err(ApiError::new(ErrorCode::INVALID_REQUEST, NO_TRANSACTIONS)),
        _ => Err(ApiError::new(
            ErrorCode::INVALID_REQUEST,
            "Only consumer groups have coordinators here.",
        )),
    };
    let endpoint = &call.client.endpoint;
    let (node_id, host, port, error_code, error_message) = match found {
        Ok(()) => (
            call.shard().settings().node_id,
            endpoint.host.clone(),
            endpoint.port,
            ErrorCode::NONE,
            None,
        ),
        Err(error) => (-1, Str::default(), -1, error.code, Some(Str::from(error.message))),
    };
    let coordinator = |key| Coordinator {
        key,
        node_id,
        host: host.clone(),
        port,
        error_code,
        error_message: error_message.clone(),
    };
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

async fn ensure_offsets_topic(call: &Call) -> Result<(), ApiError> {
    if call.shard().image().topic(OFFSETS_TOPIC).is_some() {
        return Ok(());
    }
    let create = call.shard().change_metadata(|image, context| {
        match controller::create_offsets_topic(image, context) {
            Ok(records) => (records, Ok(())),
            Err(error) => (Vec::new(), Err(error)),
        }
    });
    let (decided, stored) = create.await;
    decided
        .and(stored)
        .map_err(|error| ApiError::new(ErrorCode::COORDINATOR_NOT_AVAILABLE, error.message))
}
