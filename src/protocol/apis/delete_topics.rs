//! DeleteTopics deletes topics by name, or from version 6 by id.

use crate::protocol::{ApiKey, ErrorCode, Request, Str, Uuid, messages};

impl Request for DeleteTopicsRequest {
    const KEY: ApiKey = ApiKey::DeleteTopics;
    type Response = DeleteTopicsResponse;
}

messages! {
    pub struct DeleteTopicsRequest {
        topics: Vec<DeleteTopicState> [6..],
        topic_names: Vec<Str> [0..=5],
        timeout_ms: i32,
    }

    pub struct DeleteTopicState {
        name: Option<Str>,
        topic_id: Uuid,
    }

    pub struct DeleteTopicsResponse {
        throttle_time_ms: i32 [1..],
        responses: Vec<DeletableTopicResult>,
    }

    pub struct DeletableTopicResult {
        name: Option<Str> [0.., null 6..] = Some(Str::default()),
        topic_id: Uuid [6..],
        error_code: ErrorCode,
        error_message: Option<Str> [5..],
    }
}
