//! DeleteGroups deletes empty groups with their positions.

use crate::protocol::{ApiKey, ErrorCode, Request, Str, messages};

impl Request for DeleteGroupsRequest {
    const KEY: ApiKey = ApiKey::DeleteGroups;
    type Response = DeleteGroupsResponse;
}

messages! {
    /// What a client sends to call DeleteGroups.
    pub struct DeleteGroupsRequest {
        groups_names: Vec<Str>,
    }

    /// A broker's answer to DeleteGroups.
    pub struct DeleteGroupsResponse {
        throttle_time_ms: i32,
        results: Vec<DeletableGroupResult>,
    }

    /// One of the `results` of [`DeleteGroupsResponse`].
    pub struct DeletableGroupResult {
        group_id: Str,
        error_code: ErrorCode,
        error_message: Option<Str> [3..],
    }
}
