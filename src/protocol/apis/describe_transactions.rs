//! DescribeTransactions gives the state of transactional ids.

use crate::protocol::{ApiKey, ErrorCode, Request, Str, messages};

impl Request for DescribeTransactionsRequest {
    const KEY: ApiKey = ApiKey::DescribeTransactions;
    type Response = DescribeTransactionsResponse;
}

messages! {
    pub struct DescribeTransactionsRequest {
        transactional_ids: Vec<Str>,
    }

    pub struct DescribeTransactionsResponse {
        throttle_time_ms: i32,
        transaction_states: Vec<TransactionState>,
    }

    pub struct TransactionState {
        error_code: ErrorCode,
        transactional_id: Str,
        transaction_state: Str,
        transaction_timeout_ms: i32,
        transaction_start_time_ms: i64,
        producer_id: i64,
        producer_epoch: i16,
        topics: Vec<TopicData>,
    }

    pub struct TopicData {
        topic: Str,
        partitions: Vec<i32>,
    }
}
