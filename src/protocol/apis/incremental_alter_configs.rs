//! IncrementalAlterConfigs changes single settings of a topic or a broker.

use crate::protocol::{ApiKey, ErrorCode, Request, Str, messages};

impl Request for IncrementalAlterConfigsRequest {
    const KEY: ApiKey = ApiKey::IncrementalAlterConfigs;
    type Response = IncrementalAlterConfigsResponse;
}

messages! {
    /// What a client sends to call IncrementalAlterConfigs.
    pub struct IncrementalAlterConfigsRequest {
        resources: Vec<AlterConfigsResource>,
        validate_only: bool,
    }

    /// One of the `resources` of [`IncrementalAlterConfigsRequest`].
    pub struct AlterConfigsResource {
        resource_type: i8,
        resource_name: Str,
        configs: Vec<AlterableConfig>,
    }

    /// One of the `configs` of [`AlterConfigsResource`].
    pub struct AlterableConfig {
        name: Str,
        config_operation: i8,
        value: Option<Str> = Some(Str::default()),
    }

    /// A broker's answer to IncrementalAlterConfigs.
    pub struct IncrementalAlterConfigsResponse {
        throttle_time_ms: i32,
        responses: Vec<AlterConfigsResourceResponse>,
    }

    /// One of the `responses` of [`IncrementalAlterConfigsResponse`].
    pub struct AlterConfigsResourceResponse {
        error_code: ErrorCode,
        error_message: Option<Str> = Some(Str::default()),
        resource_type: i8,
        resource_name: Str,
    }
}
