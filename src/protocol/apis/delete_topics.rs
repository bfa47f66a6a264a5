//! DeleteTopics deletes topics by name, or from version 6 by id.

use crate::protocol::{ApiKey, ErrorCode, Request, Str, Uuid, messages};

impl Request for DeleteTopicsRequest {
    const KEY: ApiKey = ApiKey::DeleteTopics;
    type Response = DeleteTopicsResponse;
}

messages! {
    /// What a client sends to call DeleteTopics.
    pub struct DeleteTopicsRequest {
        topics: Vec<DeleteTopicState> [6..],
        topic_names: Vec<Str> [0..=5],
        timeout_ms: i32,
    }

    /// One of the `topics` of [`DeleteTopicsRequest`].
    pub struct DeleteTopicState {
        name: Option<Str>,
        topic_id: Uuid,
    }

    /// A broker's answer to DeleteTopics.
    pub struct DeleteTopicsResponse {
        throttle_time_ms: i32 [1..],
        responses: Vec<DeletableTopicResult>,
    }

    /// One of the `responses` of [`DeleteTopicsResponse`].
    pub struct DeletableTopicResult {
        name: Option<Str> [0.., null 6..] = Some(Str::default()),
        topic_id: Uuid [6..],
        error_code: ErrorCode,
        error_message: Option<Str> [5..],
    }
}
