//! LeaveGroup removes a member from a group; several from version 3.

use crate::protocol::{ApiKey, ErrorCode, Request, Str, messages};

impl Request for LeaveGroupRequest {
    const KEY: ApiKey = ApiKey::LeaveGroup;
    type Response = LeaveGroupResponse;
}

messages! {
    /// What a client sends to call LeaveGroup.
    pub struct LeaveGroupRequest {
        group_id: Str,
        member_id: Str [0..=2],
        members: Vec<MemberIdentity> [3..],
    }

    /// One of the `members` of [`LeaveGroupRequest`].
    pub struct MemberIdentity {
        member_id: Str,
        group_instance_id: Option<Str>,
        reason: Option<Str> [5..],
    }

    /// A broker's answer to LeaveGroup.
    pub struct LeaveGroupResponse {
        throttle_time_ms: i32 [1..],
        error_code: ErrorCode,
        members: Vec<MemberResponse> [3..],
    }

    /// One of the `members` of [`LeaveGroupResponse`].
    pub struct MemberResponse {
        member_id: Str,
        group_instance_id: Option<Str> = Some(Str::default()),
        error_code: ErrorCode,
    }
}
