//! EndTxn commits or aborts a transaction. From version 5 it also gives the producer a new epoch.

use crate::protocol::{ApiKey, ErrorCode, Request, Str, messages};

impl Request for EndTxnRequest {
    const KEY: ApiKey = ApiKey::EndTxn;
    type Response = EndTxnResponse;
}

messages! {
    /// What a client sends to call EndTxn.
    pub struct EndTxnRequest {
        transactional_id: Str,
        producer_id: i64,
        producer_epoch: i16,
        committed: bool,
    }

    /// A broker's answer to EndTxn.
    pub struct EndTxnResponse {
        throttle_time_ms: i32,
        error_code: ErrorCode,
        producer_id: i64 [5..] = -1,
        producer_epoch: i16 [5..] = -1,
    }
}
