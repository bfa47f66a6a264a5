//! FindCoordinator names the broker in charge of a group or a transactional id; of several from
//! version 4.

use crate::protocol::{ApiKey, ErrorCode, Request, Str, messages};

impl Request for FindCoordinatorRequest {
    const KEY: ApiKey = ApiKey::FindCoordinator;
    type Response = FindCoordinatorResponse;
}

messages! {
    /// What a client sends to call FindCoordinator.
    pub struct FindCoordinatorRequest {
        key: Str [0..=3],
        key_type: i8 [1..],
        coordinator_keys: Vec<Str> [4..],
    }

    /// A broker's answer to FindCoordinator.
    pub struct FindCoordinatorResponse {
        throttle_time_ms: i32 [1..],
        error_code: ErrorCode [0..=3],
        error_message: Option<Str> [1..=3] = Some(Str::default()),
        node_id: i32 [0..=3],
        host: Str [0..=3],
        port: i32 [0..=3],
        coordinators: Vec<Coordinator> [4..],
    }

    /// One of the `coordinators` of [`FindCoordinatorResponse`].
    pub struct Coordinator {
        key: Str,
        node_id: i32,
        host: Str,
        port: i32,
        error_code: ErrorCode,
        error_message: Option<Str> = Some(Str::default()),
    }
}
