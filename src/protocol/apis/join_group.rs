//! JoinGroup enters a member in a group's next generation.

use bytes::Bytes;

use crate::protocol::{ApiKey, ErrorCode, Request, Str, messages};

impl Request for JoinGroupRequest {
    const KEY: ApiKey = ApiKey::JoinGroup;
    type Response = JoinGroupResponse;
}

messages! {
    /// What a client sends to call JoinGroup.
    pub struct JoinGroupRequest {
        group_id: Str,
        session_timeout_ms: i32,
        rebalance_timeout_ms: i32 [1..] = -1,
        member_id: Str,
        group_instance_id: Option<Str> [5..],
        protocol_type: Str,
        protocols: Vec<JoinGroupRequestProtocol>,
        reason: Option<Str> [8..],
    }

    /// One of the `protocols` of [`JoinGroupRequest`].
    pub struct JoinGroupRequestProtocol {
        name: Str,
        metadata: Bytes,
    }

    /// A broker's answer to JoinGroup.
    pub struct JoinGroupResponse {
        throttle_time_ms: i32 [2..],
        error_code: ErrorCode,
        generation_id: i32 = -1,
        protocol_type: Option<Str> [7..],
        protocol_name: Option<Str> [0.., null 7..] = Some(Str::default()),
        leader: Str,
        skip_assignment: bool [9..],
        member_id: Str,
        members: Vec<JoinGroupResponseMember>,
    }

    /// One of the `members` of [`JoinGroupResponse`].
    pub struct JoinGroupResponseMember {
        member_id: Str,
        group_instance_id: Option<Str> [5..],
        metadata: Bytes,
    }
}
