//! DescribeConfigs reads the settings of topics and brokers.

use crate::protocol::{ApiKey, ErrorCode, Request, Str, messages};

impl Request for DescribeConfigsRequest {
    const KEY: ApiKey = ApiKey::DescribeConfigs;
    type Response = DescribeConfigsResponse;
}

messages! {
    /// What a client sends to call DescribeConfigs.
    pub struct DescribeConfigsRequest {
        resources: Vec<DescribeConfigsResource>,
        include_synonyms: bool [1..],
        include_documentation: bool [3..],
    }

    /// One of the `resources` of [`DescribeConfigsRequest`].
    pub struct DescribeConfigsResource {
        resource_type: i8,
        resource_name: Str,
        configuration_keys: Option<Vec<Str>> = Some(Vec::new()),
    }

    /// A broker's answer to DescribeConfigs.
    pub struct DescribeConfigsResponse {
        throttle_time_ms: i32,
        results: Vec<DescribeConfigsResult>,
    }

    /// One of the `results` of [`DescribeConfigsResponse`].
    pub struct DescribeConfigsResult {
        error_code: ErrorCode,
        error_message: Option<Str> = Some(Str::default()),
        resource_type: i8,
        resource_name: Str,
        configs: Vec<DescribeConfigsResourceResult>,
    }

    /// One of the `configs` of [`DescribeConfigsResult`].
    pub struct DescribeConfigsResourceResult {
        name: Str,
        value: Option<Str> = Some(Str::default()),
        read_only: bool,
        is_default: bool [0],
        config_source: i8 [1..] = -1,
        is_sensitive: bool,
        synonyms: Vec<DescribeConfigsSynonym> [1..],
        config_type: i8 [3..],
        documentation: Option<Str> [3..] = Some(Str::default()),
    }

    /// One of the `synonyms` of [`DescribeConfigsResourceResult`].
    pub struct DescribeConfigsSynonym {
        name: Str,
        value: Option<Str> = Some(Str::default()),
        source: i8,
    }
}
