//! CreateTopics creates topics, with their partitions and settings.

use crate::protocol::{ApiKey, ErrorCode, Request, Str, Uuid, messages};

impl Request for CreateTopicsRequest {
    const KEY: ApiKey = ApiKey::CreateTopics;
    type Response = CreateTopicsResponse;
}

messages! {
    /// What a client sends to call CreateTopics.
    pub struct CreateTopicsRequest {
        topics: Vec<CreatableTopic>,
        timeout_ms: i32 = 60000,
        validate_only: bool [1..],
        /// corelog's own, for one of the topics.
        restoration: Option<crate::protocol::remote::Restoration> [5.., tag 10_000],
    }

    /// One of the `topics` of [`CreateTopicsRequest`].
    pub struct CreatableTopic {
        name: Str,
        num_partitions: i32,
        replication_factor: i16,
        assignments: Vec<CreatableReplicaAssignment>,
        configs: Vec<CreatableTopicConfig>,
    }

    /// One of the `assignments` of [`CreatableTopic`].
    pub struct CreatableReplicaAssignment {
        partition_index: i32,
        broker_ids: Vec<i32>,
    }

    /// One of the `configs` of [`CreatableTopic`].
    pub struct CreatableTopicConfig {
        name: Str,
        value: Option<Str> = Some(Str::default()),
    }

    /// A broker's answer to CreateTopics.
    pub struct CreateTopicsResponse {
        throttle_time_ms: i32 [2..],
        topics: Vec<CreatableTopicResult>,
    }

    /// One of the `topics` of [`CreateTopicsResponse`].
    pub struct CreatableTopicResult {
        name: Str,
        topic_id: Uuid [7..],
        error_code: ErrorCode,
        error_message: Option<Str> [1..] = Some(Str::default()),
        topic_config_error_code: ErrorCode [5.., tag 0],
        num_partitions: i32 [5..] = -1,
        replication_factor: i16 [5..] = -1,
        configs: Option<Vec<CreatableTopicConfigs>> [5..] = Some(Vec::new()),
    }

    /// One of the `configs` of [`CreatableTopicResult`].
    pub struct CreatableTopicConfigs {
        name: Str,
        value: Option<Str> = Some(Str::default()),
        read_only: bool,
        config_source: i8 = -1,
        is_sensitive: bool,
    }
}
