//! ListGroups lists the groups that a broker coordinates.

use crate::protocol::{ApiKey, ErrorCode, Request, Str, messages};

impl Request for ListGroupsRequest {
    const KEY: ApiKey = ApiKey::ListGroups;
    type Response = ListGroupsResponse;
}

messages! {
    /// What a client sends to call ListGroups.
    pub struct ListGroupsRequest {
        states_filter: Vec<Str> [4..],
        types_filter: Vec<Str> [5..],
    }

    /// A broker's answer to ListGroups.
    pub struct ListGroupsResponse {
        throttle_time_ms: i32 [1..],
        error_code: ErrorCode,
        groups: Vec<ListedGroup>,
    }

    /// One of the `groups` of [`ListGroupsResponse`].
    pub struct ListedGroup {
        group_id: Str,
        protocol_type: Str,
        group_state: Str [4..],
        group_type: Str [5..],
    }
}
