//! The replies that refuse a JoinGroup or a SyncGroup.

use crate::protocol::join_group::JoinGroupResponse;
use crate::protocol::sync_group::SyncGroupResponse;
use crate::protocol::{ErrorCode, Str};

pub fn join_refusal(member_id: &Str, error_code: ErrorCode) -> JoinGroupResponse {
    let member_id = member_id.clone();
    JoinGroupResponse { error_code, member_id, protocol_name: None, ..Default::default() }
}

pub fn sync_refusal(error_code: ErrorCode) -> SyncGroupResponse {
    SyncGroupResponse { error_code, ..Default::default() }
}
