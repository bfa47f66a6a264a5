//! SyncGroup takes the assignments from a group's leader and hands each member its own.

use bytes::Bytes;

use crate::protocol::{ApiKey, ErrorCode, Request, Str, messages};

impl Request for SyncGroupRequest {
    const KEY: ApiKey = ApiKey::SyncGroup;
    type Response = SyncGroupResponse;
}

messages! {
    /// What a client sends to call SyncGroup.
    pub struct SyncGroupRequest {
        group_id: Str,
        generation_id: i32,
        member_id: Str,
        group_instance_id: Option<Str> [3..],
        protocol_type: Option<Str> [5..],
        protocol_name: Option<Str> [5..],
        assignments: Vec<SyncGroupRequestAssignment>,
    }

    /// One of the `assignments` of [`SyncGroupRequest`].
    pub struct SyncGroupRequestAssignment {
        member_id: Str,
        assignment: Bytes,
    }

    /// A broker's answer to SyncGroup.
    pub struct SyncGroupResponse {
        throttle_time_ms: i32 [1..],
        error_code: ErrorCode,
        protocol_type: Option<Str> [5..],
        protocol_name: Option<Str> [5..],
        assignment: Bytes,
    }
}
