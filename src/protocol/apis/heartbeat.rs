//! Heartbeat keeps a member in its group, and tells it of a rebalance.

use crate::protocol::{ApiKey, ErrorCode, Request, Str, messages};

impl Request for HeartbeatRequest {
    const KEY: ApiKey = ApiKey::Heartbeat;
    type Response = HeartbeatResponse;
}

messages! {
    /// What a client sends to call Heartbeat.
    pub struct HeartbeatRequest {
        group_id: Str,
        generation_id: i32,
        member_id: Str,
        group_instance_id: Option<Str> [3..],
    }

    /// A broker's answer to Heartbeat.
    pub struct HeartbeatResponse {
        throttle_time_ms: i32 [1..],
        error_code: ErrorCode,
    }
}
