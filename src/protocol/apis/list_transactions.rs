//! ListTransactions lists the transactional ids that a broker coordinates.

use crate::protocol::{ApiKey, ErrorCode, Request, Str, messages};

impl Request for ListTransactionsRequest {
    const KEY: ApiKey = ApiKey::ListTransactions;
    type Response = ListTransactionsResponse;
}

messages! {
    /// What a client sends to call ListTransactions.
    pub struct ListTransactionsRequest {
        state_filters: Vec<Str>,
        producer_id_filters: Vec<i64>,
        duration_filter: i64 [1..] = -1,
        transactional_id_pattern: Option<Str> [2..],
    }

    /// A broker's answer to ListTransactions.
    pub struct ListTransactionsResponse {
        throttle_time_ms: i32,
        error_code: ErrorCode,
        unknown_state_filters: Vec<Str>,
        transaction_states: Vec<TransactionState>,
    }

    /// One of the `transaction_states` of [`ListTransactionsResponse`].
    pub struct TransactionState {
        transactional_id: Str,
        producer_id: i64,
        transaction_state: Str,
    }
}
