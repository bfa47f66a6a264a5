//! DescribeTransactions gives the state of transactional ids.

use crate::protocol::{ApiKey, ErrorCode, Request, Str, messages};

impl Request for DescribeTransactionsRequest {
    const KEY: ApiKey = ApiKey::DescribeTransactions;
    type Response = DescribeTransactionsResponse;
}

messages! {
    /// What a client sends to call DescribeTransactions.
    pub struct DescribeTransactionsRequest {
        transactional_ids: Vec<Str>,
    }

    /// A broker's answer to DescribeTransactions.
    pub struct DescribeTransactionsResponse {
        throttle_time_ms: i32,
        transaction_states: Vec<TransactionState>,
    }

    /// One of the `transaction_states` of [`DescribeTransactionsResponse`].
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

    /// One of the `topics` of [`TransactionState`].
    pub struct TopicData {
        topic: Str,
        partitions: Vec<i32>,
    }
}
