//! AlterConfigs replaces all the settings of a topic or a broker.

use crate::protocol::{ApiKey, ErrorCode, Request, Str, messages};

impl Request for AlterConfigsRequest {
    const KEY: ApiKey = ApiKey::AlterConfigs;
    type Response = AlterConfigsResponse;
}

messages! {
    /// What a client sends to call AlterConfigs.
    pub struct AlterConfigsRequest {
        resources: Vec<AlterConfigsResource>,
        validate_only: bool,
    }

    /// One of the `resources` of [`AlterConfigsRequest`].
    pub struct AlterConfigsResource {
        resource_type: i8,
        resource_name: Str,
        configs: Vec<AlterableConfig>,
    }

    /// One of the `configs` of [`AlterConfigsResource`].
    pub struct AlterableConfig {
        name: Str,
        value: Option<Str> = Some(Str::default()),
    }

    /// A broker's answer to AlterConfigs.
    pub struct AlterConfigsResponse {
        throttle_time_ms: i32,
        responses: Vec<AlterConfigsResourceResponse>,
    }

    /// One of the `responses` of [`AlterConfigsResponse`].
    pub struct AlterConfigsResourceResponse {
        error_code: ErrorCode,
        error_message: Option<Str> = Some(Str::default()),
        resource_type: i8,
        resource_name: Str,
    }
}
