//! DeleteGroups deletes empty groups with their positions.

use crate::protocol::{ApiKey, ErrorCode, Request, Str, messages};

impl Request for DeleteGroupsRequest {
    const KEY: ApiKey = ApiKey::DeleteGroups;
    type Response = DeleteGroupsResponse;
}

messages! {
    pub struct DeleteGroupsRequest {
        groups_names: Vec<Str>,
    }

    pub struct DeleteGroupsResponse {
        throttle_time_ms: i32,
        results: Vec<DeletableGroupResult>,
    }

    pub struct DeletableGroupResult {
        group_id: Str,
        error_code: ErrorCode,
        error_message: Option<Str> [3..],
    }
}
