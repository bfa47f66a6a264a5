//! Produce appends record batches to partitions. From version 13, topics go by id alone.

use bytes::Bytes;

use crate::protocol::{ApiKey, ErrorCode, Request, Str, Uuid, messages};

impl Request for ProduceRequest {
    const KEY: ApiKey = ApiKey::Produce;
    type Response = ProduceResponse;
}

messages! {
    /// What a client sends to call Produce.
    pub struct ProduceRequest {
        transactional_id: Option<Str>,
        acks: i16,
        timeout_ms: i32,
        topic_data: Vec<TopicProduceData>,
    }

    /// One of the `topic_data` of [`ProduceRequest`].
    pub struct TopicProduceData {
        name: Str [0..=12],
        topic_id: Uuid [13..],
        partition_data: Vec<PartitionProduceData>,
    }

    /// One of the `partition_data` of [`TopicProduceData`].
    pub struct PartitionProduceData {
        index: i32,
        /// Once decoded, a slice of the frame.
        records: Option<Bytes>,
    }

    /// A broker's answer to Produce.
    pub struct ProduceResponse {
        responses: Vec<TopicProduceResponse>,
        throttle_time_ms: i32,
        node_endpoints: Vec<NodeEndpoint> [10.., tag 0],
    }

    /// One of the `responses` of [`ProduceResponse`].
    pub struct TopicProduceResponse {
        name: Str [0..=12],
        topic_id: Uuid [13..],
        partition_responses: Vec<PartitionProduceResponse>,
    }

    /// One of the `partition_responses` of [`TopicProduceResponse`].
    pub struct PartitionProduceResponse {
        index: i32,
        error_code: ErrorCode,
        base_offset: i64,
        log_append_time_ms: i64 = -1,
        log_start_offset: i64 [5..] = -1,
        record_errors: Vec<BatchIndexAndErrorMessage> [8..],
        error_message: Option<Str> [8..],
        current_leader: LeaderIdAndEpoch [10.., tag 0],
    }

    /// One of the `record_errors` of [`PartitionProduceResponse`].
    pub struct BatchIndexAndErrorMessage {
        batch_index: i32,
        batch_index_error_message: Option<Str>,
    }

    /// The `current_leader` of [`PartitionProduceResponse`].
    pub struct LeaderIdAndEpoch {
        leader_id: i32 = -1,
        leader_epoch: i32 = -1,
    }

    /// One of the `node_endpoints` of [`ProduceResponse`].
    pub struct NodeEndpoint {
        node_id: i32,
        host: Str,
        port: i32,
        rack: Option<Str>,
    }
}
