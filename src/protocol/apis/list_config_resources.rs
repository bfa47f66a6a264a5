//! ListConfigResources lists the things that have settings.

use crate::protocol::{ApiKey, ErrorCode, Request, Str, messages};

impl Request for ListConfigResourcesRequest {
    const KEY: ApiKey = ApiKey::ListConfigResources;
    type Response = ListConfigResourcesResponse;
}

messages! {
    pub struct ListConfigResourcesRequest {
        resource_types: Vec<i8> [1..],
    }

    pub struct ListConfigResourcesResponse {
        throttle_time_ms: i32,
        error_code: ErrorCode,
        config_resources: Vec<ConfigResource>,
    }

    pub struct ConfigResource {
        resource_name: Str,
        resource_type: i8 [1..] = 16,
    }
}
