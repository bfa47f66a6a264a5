//! ListConfigResources lists the things that have settings.

use crate::protocol::{ApiKey, ErrorCode, Request, Str, messages};

impl Request for ListConfigResourcesRequest {
    const KEY: ApiKey = ApiKey::ListConfigResources;
    type Response = ListConfigResourcesResponse;
}

messages! {
    /// What a client sends to call ListConfigResources.
    pub struct ListConfigResourcesRequest {
        resource_types: Vec<i8> [1..],
    }

    /// A broker's answer to ListConfigResources.
    pub struct ListConfigResourcesResponse {
        throttle_time_ms: i32,
        error_code: ErrorCode,
        config_resources: Vec<ConfigResource>,
    }

    /// One of the `config_resources` of [`ListConfigResourcesResponse`].
    pub struct ConfigResource {
        resource_name: Str,
        resource_type: i8 [1..] = 16,
    }
}
