//! AddPartitionsToTxn names partitions that a transaction will write to. Versions from 4 on are
//! what Kafka's brokers send each other.

use crate::protocol::{ApiKey, ErrorCode, Request, Str, messages};

impl Request for AddPartitionsToTxnRequest {
    const KEY: ApiKey = ApiKey::AddPartitionsToTxn;
    type Response = AddPartitionsToTxnResponse;
}

messages! {
    /// What a client sends to call AddPartitionsToTxn.
    pub struct AddPartitionsToTxnRequest {
        transactions: Vec<AddPartitionsToTxnTransaction> [4..],
        v3_and_below_transactional_id: Str [0..=3],
        v3_and_below_producer_id: i64 [0..=3],
        v3_and_below_producer_epoch: i16 [0..=3],
        v3_and_below_topics: Vec<AddPartitionsToTxnTopic> [0..=3],
    }

    /// One of the `transactions` of [`AddPartitionsToTxnRequest`].
    pub struct AddPartitionsToTxnTransaction {
        transactional_id: Str,
        producer_id: i64,
        producer_epoch: i16,
        verify_only: bool,
        topics: Vec<AddPartitionsToTxnTopic>,
    }

    /// One of the `v3_and_below_topics` of [`AddPartitionsToTxnRequest`].
    pub struct AddPartitionsToTxnTopic {
        name: Str,
        partitions: Vec<i32>,
    }

    /// A broker's answer to AddPartitionsToTxn.
    pub struct AddPartitionsToTxnResponse {
        throttle_time_ms: i32,
        error_code: ErrorCode [4..],
        results_by_transaction: Vec<AddPartitionsToTxnResult> [4..],
        results_by_topic_v3_and_below: Vec<AddPartitionsToTxnTopicResult> [0..=3],
    }

    /// One of the `results_by_transaction` of [`AddPartitionsToTxnResponse`].
    pub struct AddPartitionsToTxnResult {
        transactional_id: Str,
        topic_results: Vec<AddPartitionsToTxnTopicResult>,
    }

    /// One of the `results_by_topic_v3_and_below` of [`AddPartitionsToTxnResponse`].
    pub struct AddPartitionsToTxnTopicResult {
        name: Str,
        results_by_partition: Vec<AddPartitionsToTxnPartitionResult>,
    }

    /// One of the `results_by_partition` of [`AddPartitionsToTxnTopicResult`].
    pub struct AddPartitionsToTxnPartitionResult {
        partition_index: i32,
        partition_error_code: ErrorCode,
    }
}
