//! DescribeProducers lists the producers that a partition keeps state for.

use crate::protocol::{ApiKey, ErrorCode, Request, Str, messages};

impl Request for DescribeProducersRequest {
    const KEY: ApiKey = ApiKey::DescribeProducers;
    type Response = DescribeProducersResponse;
}

messages! {
    /// What a client sends to call DescribeProducers.
    pub struct DescribeProducersRequest {
        topics: Vec<TopicRequest>,
    }

    /// One of the `topics` of [`DescribeProducersRequest`].
    pub struct TopicRequest {
        name: Str,
        partition_indexes: Vec<i32>,
    }

    /// A broker's answer to DescribeProducers.
    pub struct DescribeProducersResponse {
        throttle_time_ms: i32,
        topics: Vec<TopicResponse>,
    }

    /// One of the `topics` of [`DescribeProducersResponse`].
    pub struct TopicResponse {
        name: Str,
        partitions: Vec<PartitionResponse>,
    }

    /// One of the `partitions` of [`TopicResponse`].
    pub struct PartitionResponse {
        partition_index: i32,
        error_code: ErrorCode,
        error_message: Option<Str>,
        active_producers: Vec<ProducerState>,
    }

    /// One of the `active_producers` of [`PartitionResponse`].
    pub struct ProducerState {
        producer_id: i64,
        producer_epoch: i32,
        last_sequence: i32 = -1,
        last_timestamp: i64 = -1,
        coordinator_epoch: i32,
        current_txn_start_offset: i64 = -1,
    }
}
