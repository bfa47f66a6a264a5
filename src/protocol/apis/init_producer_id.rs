//! InitProducerId gives an idempotent or transactional producer its id and epoch.

use crate::protocol::{ApiKey, ErrorCode, Request, Str, messages};

impl Request for InitProducerIdRequest {
    const KEY: ApiKey = ApiKey::InitProducerId;
    type Response = InitProducerIdResponse;
}

messages! {
    /// What a client sends to call InitProducerId.
    pub struct InitProducerIdRequest {
        transactional_id: Option<Str> = Some(Str::default()),
        transaction_timeout_ms: i32,
        producer_id: i64 [3..] = -1,
        producer_epoch: i16 [3..] = -1,
    }

    /// A broker's answer to InitProducerId.
    pub struct InitProducerIdResponse {
        throttle_time_ms: i32,
        error_code: ErrorCode,
        producer_id: i64 = -1,
        producer_epoch: i16,
    }
}
