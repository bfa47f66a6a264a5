//! AddOffsetsToTxn names a group whose offsets a transaction will commit.

use crate::protocol::{ApiKey, ErrorCode, Request, Str, messages};

impl Request for AddOffsetsToTxnRequest {
    const KEY: ApiKey = ApiKey::AddOffsetsToTxn;
    type Response = AddOffsetsToTxnResponse;
}

messages! {
    /// What a client sends to call AddOffsetsToTxn.
    pub struct AddOffsetsToTxnRequest {
        transactional_id: Str,
        producer_id: i64,
        producer_epoch: i16,
        group_id: Str,
    }

    /// A broker's answer to AddOffsetsToTxn.
    pub struct AddOffsetsToTxnResponse {
        throttle_time_ms: i32,
        error_code: ErrorCode,
    }
}
